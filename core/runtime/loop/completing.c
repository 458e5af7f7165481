/* An evaluation that generates. It has no batches: a finished row's slot goes to the next prompt.
 */
#include "../base/log.h"
#include "../replicas/replicas.h"
#include "loop.h"

#include <string.h>
#include <trainhost/runtime.h>

struct source {
    struct queue *queue;
    const struct input *set;
};

static th_status generate(void *context, const th_requests *requests, th_arena *arena,
                          th_completion *completions, th_error *error)
{
    const struct source *source = context;
    return generate_all(source->queue, source->set, *requests, arena, completions, error);
}

bool show_generation(int64_t done, int64_t all)
{
    th_path line =
        th_path_of("Generating: %s of %s", th_count_text(done).text, th_count_text(all).text);
    if (log_terminal_width() > (int)strlen(line.text))
        log_show_status(line.text);
    return !th_stop_signal(host());
}

/* Every process takes every completion, and so comes to the same scores. */
th_status evaluate_prompts(struct loop *loop, const struct input *set, struct meter *meter,
                           th_showcase *showcase, th_error *error)
{
    th_arena arena = {0};
    th_order order = input_order(set, &arena);
    th_completing work = {set->table,
                          set->dataset,
                          evaluated_samples(loop->settings, set),
                          &order,
                          .slots = loop->inputs->decoding.slots,
                          .processes = host_group.count,
                          .generate = generate,
                          .context = &(struct source){loop->queue, set},
                          .goes_on = show_generation,
                          .showcase = showcase};
    th_performance_restart(&loop->performance);
    th_status status = arena.failed ? th_out_of_memory(error) : th_complete_prompts(&work, error);
    th_arena_free(&arena);
    log_show_status("");
    meter->samples = work.done;
    if (!loop->settings->trains)
        th_performance_count(&loop->performance, work.done, 0);
    th_performance_mark(&loop->performance);
    return status;
}
