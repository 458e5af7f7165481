/* The mode eval_all: one evaluation for each of many checkpoints. */
#include "../base/log.h"
#include "../replicas/replicas.h"
#include "loop.h"

/* One that is damaged, or that a training has pruned meanwhile, leaves the source closed. If the
 * training has pruned all, its newest stands for them. */
static th_status open_for_evaluation(struct loop *loop, struct start *start,
                                     th_checkpoint_paths all, int index, th_error *error)
{
    const struct origin *origin = loop->origin;
    th_checkpoint_close(origin->source);
    th_status status = th_checkpoint_open(host(), origin->source, all.names[index], error);
    if (status == TH_NOT_FOUND && index == all.count - 1 && loop->performance.samples == 0 &&
        th_checkpoint_open_newest(host(), origin->source, all.origin, &(th_error){0}) == TH_OK &&
        origin->source->open) {
        status = TH_OK;
        th_error_clear(error);
    }
    if (status == TH_DAMAGED || status == TH_NOT_FOUND) {
        log_line(TH_WARNING, "%s; it is not evaluated", error->message);
        th_error_clear(error);
        return TH_OK;
    }
    TH_TRY(status);
    start->states = STATE_MODEL;
    th_run_start run = describe_start(start);
    TH_TRY(th_check_same_model(&run, run.source, error));
    TH_TRY(th_match_source(&run, error));
    log_line(TH_INFO, "Loading checkpoint %s", origin->source->path);
    return TH_OK;
}

th_status evaluate_all(struct loop *loop, struct start *start, th_checkpoint_paths all,
                       th_error *error)
{
    TH_TRY(replicas_broadcast(&all.count, sizeof all.count, 0, error));
    for (int i = 0; i < all.count && !replicas_signal(); i++) {
        if (all.names)
            TH_TRY(open_for_evaluation(loop, start, all, i, error));
        int64_t step = loop->origin->source->open ? loop->origin->source->facts.position.step : -1;
        TH_TRY(replicas_broadcast(&step, sizeof step, 0, error));
        if (step < 0)
            continue;
        loop->progress->position.step = step;
        TH_TRY(load_source(start, error));
        TH_TRY(prepare_reference(loop, start, false, error));
        record_weights(loop);
        TH_TRY(evaluate(loop, &(bool){false}, error));
    }
    if (is_chief() && loop->performance.samples == 0 && !replicas_signal())
        return th_fail(error, TH_DAMAGED, "%s: no checkpoint there is good", all.origin);
    return TH_OK;
}
