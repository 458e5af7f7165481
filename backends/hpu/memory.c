/* What fills a card's HBM, and how sharding would change that. */
#include "model.h"

#include <trainhost/text.h>

static enum use use_of(const th_job *job, const th_state *state)
{
    if (state->kind == TH_STATE_SCRATCH)
        return job->workload.trains ? GRADIENTS : WORKING;
    return th_is_weight(state) ? WEIGHTS : OPTIMIZER;
}

struct holdings {
    int64_t bytes[USES], largest[USES];
};

/* The states on so many cards. Each holds two whole tensors of what is sharded: one in use, and one
 * on the links. */
static struct holdings states_on(const struct model *model, int cards, enum sharding sharding)
{
    static const enum sharding sharded_from[] = {WEIGHTS_SHARDED, OPTIMIZER_SHARDED,
                                                 GRADIENTS_SHARDED};
    const th_job *job = model->job;
    struct holdings h = {.bytes[RUNTIME] = model->chip->reserved_bytes};
    for (int i = 0; i < job->state_count; i++) {
        enum use use = use_of(job, job->states[i]);
        h.bytes[use] += th_round_up(job->states[i]->bytes, ALIGNMENT);
        h.largest[use] = th_max(h.largest[use], use == OPTIMIZER ? 0 : job->states[i]->bytes);
    }
    h.bytes[OPTIMIZER] *= job->workload.shards_optimizer ? model->cluster->cards : 1;
    for (int use = WEIGHTS; use <= GRADIENTS; use++)
        if (sharding >= sharded_from[use])
            h.bytes[use] =
                th_min(h.bytes[use], th_divide_up(h.bytes[use], cards) + 2 * h.largest[use]);
    for (int i = 0; i < job->program_count; i++)
        h.bytes[RUNTIME] += job->programs[i]->constant_bytes;
    return h;
}

static int64_t block_bytes(const th_program *program)
{
    return program->input_bytes + program->output_bytes;
}

struct usage hbm_usage(const struct model *model)
{
    struct holdings h = states_on(model, model->cluster->cards, model->sharding);
    int64_t arena = 0, gradients = 0;
    for (int i = 0; i < model->job->program_count; i++) {
        const struct recipe_sizes *sizes = &model->recipes[i].sizes;
        int64_t own = sizes->arena_bytes + block_bytes(model->job->programs[i]);
        gradients = own > arena ? sizes->gradient_bytes : gradients;
        arena = th_max(arena, own);
    }
    return (struct usage){model->chip->hbm_bytes,
                          {{"weights", h.bytes[WEIGHTS]},
                           {"optimizer", h.bytes[OPTIMIZER]},
                           {"gradients", h.bytes[GRADIENTS] + gradients},
                           {"activations", h.bytes[WORKING] + arena - gradients},
                           {"runtime", h.bytes[RUNTIME]}}};
}

int64_t usage_bytes(const struct usage *usage)
{
    int64_t bytes = 0;
    for (int use = 0; use < USES; use++)
        bytes += usage->uses[use].bytes;
    return bytes;
}

/* An estimate from above, for a job that has not been compiled. Beside the activations, a card
 * holds its shards of the summed gradients and of the new weights, and whole gradients that await
 * the links. */
static int64_t bytes_if_sharded(const struct model *model, int cards, enum sharding sharding)
{
    enum { IN_FLIGHT = 3 };
    struct holdings h = states_on(model, cards, sharding);
    int64_t bytes = 0;
    for (int i = 0; i < model->job->program_count; i++)
        bytes = th_max(bytes, model->recipes[i].sizes.activation_bytes +
                                  block_bytes(model->job->programs[i]));
    for (int use = 0; use < USES; use++)
        bytes += h.bytes[use];
    return bytes + 2 * th_divide_up(4 * th_job_trained_parameters(model->job), cards) +
           IN_FLIGHT * h.largest[WEIGHTS];
}

/* The fewest cards, and on them the least sharding. A few percent are spared for gaps in the arena.
 */
const char *find_remedy(const struct model *model, th_arena *arena)
{
    enum { MOST_CARDS = 1 << 12 };
    static const char *const settings[] = {"", "", " --set hpu.shard=gradients",
                                           " --set hpu.shard=weights"};
    for (int cards = (int)th_max(2, model->cluster->cards);
         model->job->workload.trains && cards <= MOST_CARDS; cards *= 2) {
        for (int sharding = OPTIMIZER_SHARDED; sharding <= WEIGHTS_SHARDED; sharding++) {
            int64_t bytes = bytes_if_sharded(model, cards, (enum sharding)sharding);
            bool is_new = cards > model->cluster->cards || sharding > (int)model->sharding;
            if (is_new && bytes <= model->chip->hbm_bytes / 100 * 97)
                return th_arena_printf(
                    arena, "with --num_replicas %d --shard_optimizer%s, a card would need about %s",
                    cards, settings[sharding], th_bytes_text(bytes).text);
        }
    }
    return NULL;
}
