/* Only the chief writes, but all processes call these alike. */
#include "saving.h"
#include "../base/log.h"
#include "../feed/reference.h"
#include "../replicas/replicas.h"

static th_path path_in(const struct saver *s, const char *model_dir)
{
    return s->kind == SAVE_BEST ? th_best_checkpoint_path(model_dir)
                                : th_checkpoint_path(model_dir, s->step);
}

/* The file is whole and synced. */
static th_status announce(struct saver *s, th_error *error)
{
    struct output_dir *dir = s->loop->dir;
    TH_TRY(output_dir_follow(dir, error));
    th_path path = path_in(s, dir->name.text);
    if (s->kind == SAVE_BEST)
        log_line(TH_INFO, "Saved %s: the best %s so far, at step %lld", path.text,
                 s->loop->progress->best.metric, (long long)s->step);
    else
        log_line(TH_INFO, "Saved checkpoint at global step: %lld", (long long)s->step);
    TH_TRY(report_checkpoint(&s->loop->reporters, path.text, s->step, error));
    if (s->clears_pending)
        TH_TRY(th_mark_pending(dir->stable_path.text, PENDING_EVALUATION, -1, error));
    return s->kind == SAVE_NEWEST ? th_prune_checkpoints(host(), &s->pruner, s->step, error)
                                  : TH_OK;
}

th_status saver_wait(struct saver *s, th_error *error)
{
    if (!s->async.writing)
        return TH_OK;
    TH_TRY(th_async_wait(&s->async, error));
    return announce(s, error);
}

static th_status write_checkpoint(struct saver *s, const struct device *device, th_error *error)
{
    struct loop *loop = s->loop;
    bool freezes =
        th_job_trained_parameters(loop->compiler->whole) < th_job_parameters(loop->compiler->whole);
    if (freezes && !s->frozen.format)
        TH_TRY(th_checkpoint_write_frozen(loop->dir->stable_path.text, device,
                                          loop->compiler->whole, TH_STATE_FROZEN, &s->frozen,
                                          error));
    TH_TRY(reference_keep(loop->inputs->reference, error));
    th_arena arena = {0};
    th_path path = path_in(s, loop->dir->stable_path.text);
    const th_instance *model = &loop->learner->model;
    const struct input *judged = best_set(&loop->progress->best, loop->inputs);
    th_checkpoint_facts facts = {loop->progress->position,
                                 th_saved_name(model->table, model->task),
                                 loop->inputs->train.info.fingerprint,
                                 portable_params(&arena, loop->settings->root),
                                 freezes ? s->frozen.name.text : NULL,
                                 s->kind == SAVE_BEST ? loop->progress->best.metric : NULL,
                                 loop->progress->best.value,
                                 judged->info.fingerprint,
                                 judged->samples_fingerprint,
                                 s->frozen.format};
    th_checkpoint_content content = {device, loop->compiler->whole, context()->assets, &facts};
    th_status status = arena.failed ? th_out_of_memory(error)
                       : s->goes_on ? th_async_write(host(), &s->async, path.text, content, error)
                                    : th_checkpoint_write(path.text, content, error);
    th_arena_free(&arena);
    return status;
}

static th_status save_state(void *context, const struct device *device, th_error *error)
{
    struct saver *s = context;
    if (s->kind == SAVE_NEWEST && s->step == s->pruner.spared)
        return TH_OK; /* The run starts from that file, so it stands for the initial checkpoint. */
    TH_TRY(output_dir_follow(s->loop->dir, error));
    TH_TRY(reporters_sync(&s->loop->reporters, error));
    if (s->kind == SAVE_NEWEST && s->loop->progress->evaluation_due)
        TH_TRY(th_mark_pending(s->loop->dir->stable_path.text, PENDING_EVALUATION, s->step, error));
    TH_TRY(write_checkpoint(s, device, error));
    return s->async.writing ? TH_OK : announce(s, error);
}

void saver_prepare(struct saver *s)
{
    if (is_chief())
        th_async_prepare(host(), &s->async, s->loop->compiler->whole);
}

th_status saver_save(struct saver *s, enum save kind, bool goes_on, th_error *error)
{
    TH_TRY(replicas_all_reduce(saver_wait(s, error), NULL, 0, error));
    TH_TRY(
        replicas_all_reduce(th_watch_confirm(s->loop->inputs->train.watch, error), NULL, 0, error));
    s->kind = kind;
    s->step = s->loop->progress->position.step;
    s->goes_on = goes_on;
    s->clears_pending = false;
    return with_state(s->loop->compiler, save_state, s, error);
}

th_status saver_poll(struct saver *s, th_error *error)
{
    return s->async.done ? saver_wait(s, error) : TH_OK;
}

th_status saver_clear_pending(struct saver *s, th_error *error)
{
    TH_TRY(reporters_sync(&s->loop->reporters, error));
    s->clears_pending = s->async.writing && s->kind == SAVE_BEST;
    return is_chief() && !s->clears_pending
               ? th_mark_pending(s->loop->dir->stable_path.text, PENDING_EVALUATION, -1, error)
               : TH_OK;
}

th_status saver_close(struct saver *s, th_error *error)
{
    th_status status = saver_wait(s, error);
    th_async_free(&s->async);
    th_pruner_free(&s->pruner);
    return status;
}
