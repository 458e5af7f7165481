/* What fills a card's HBM, and how sharding would change that. */
#include "model.h"

#include <trainhost/system.h>

static enum use use_of(const th_job *job, const th_state *state)
{
    if (state->kind == TH_STATE_SCRATCH)
        return job->workload.trains ? GRADIENTS : WORKING;
    return th_is_weight(state) ? WEIGHTS : OPTIMIZER;
}

/* The job as it would be on so many cards. Each holds two whole tensors of what is sharded: one in
 * use, and one on the links. */
static struct usage usage_on(const struct model *model, int cards, enum sharding sharding)
{
    static const enum sharding sharded_from[USES] = {WEIGHTS_SHARDED, OPTIMIZER_SHARDED,
                                                     GRADIENTS_SHARDED, WEIGHTS_SHARDED + 1};
    const th_job *job = model->job;
    int64_t bytes[USES] = {0}, largest[USES] = {0}, arena = 0, gradients = 0;
    for (int i = 0; i < job->state_count; i++) {
        enum use use = use_of(job, job->states[i]);
        bytes[use] += th_round_up(job->states[i]->bytes, ALIGNMENT);
        largest[use] = th_max(largest[use], use == OPTIMIZER ? 0 : job->states[i]->bytes);
    }
    bytes[OPTIMIZER] *= job->workload.shards_optimizer ? model->cluster->cards : 1;
    for (int use = WEIGHTS; use <= GRADIENTS; use++)
        if (sharding >= sharded_from[use])
            bytes[use] = th_min(bytes[use], th_divide_up(bytes[use], cards) + 2 * largest[use]);
    for (int i = 0; i < job->program_count; i++) {
        const th_program *p = job->programs[i];
        const struct recipe_sizes *sizes = &model->recipes[i].sizes;
        int64_t own = sizes->arena_bytes + p->input_bytes + p->output_bytes;
        bytes[RUNTIME] += p->constant_bytes;
        gradients = own > arena ? sizes->gradient_bytes : gradients;
        arena = th_max(arena, own);
    }
    return (struct usage){model->chip->hbm_bytes,
                          {{"weights", bytes[WEIGHTS]},
                           {"optimizer", bytes[OPTIMIZER]},
                           {"gradients", bytes[GRADIENTS] + gradients},
                           {"activations", bytes[WORKING] + arena - gradients},
                           {"runtime", bytes[RUNTIME] + model->chip->reserved_bytes}}};
}

struct usage hbm_usage(const struct model *model)
{
    return usage_on(model, model->cluster->cards, model->sharding);
}

int64_t usage_bytes(const struct usage *usage)
{
    int64_t bytes = 0;
    for (int use = 0; use < USES; use++)
        bytes += usage->uses[use].bytes;
    return bytes;
}

/* The fewest cards, and on them the least sharding. A few percent are spared, as the job would be
 * compiled a little differently. */
const char *find_remedy(const struct model *model, th_arena *arena)
{
    enum { MOST_CARDS = 1 << 12 };
    static const char *const settings[] = {"", "", " --set hpu.shard=gradients",
                                           " --set hpu.shard=weights"};
    for (int cards = (int)th_max(2, model->cluster->cards);
         model->job->workload.trains && cards <= MOST_CARDS; cards *= 2) {
        for (int sharding = OPTIMIZER_SHARDED; sharding <= WEIGHTS_SHARDED; sharding++) {
            struct usage usage = usage_on(model, cards, (enum sharding)sharding);
            if (usage_bytes(&usage) <= usage.limit_bytes / 100 * 97)
                return th_arena_printf(
                    arena, "with --num_replicas %d --shard_optimizer%s, a card would need about %s",
                    cards, settings[sharding], th_bytes_text(usage_bytes(&usage)).text);
        }
    }
    return NULL;
}
