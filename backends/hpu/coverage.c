/* Whether a job is like the published runs that the model was checked against. */
#include "../common/sim/kinds.h"
#include "model.h"

#include <string.h>

/* What the published runs of a device span, with a little margin. */
static const struct coverage {
    const char *device;
    double fewest_parameters, most_parameters;
    int64_t fewest_tokens, most_tokens; /* in a micro-batch */
} covered[] = {
    {"gaudi1", 1.0e8, 1.7e9, 2048, 16384},
    {"gaudi2", 0.6e8, 3.7e8, 12288, 32768},
    {"gaudi3", 3.0e8, 1.7e9, 12288, 32768},
};

enum { HEAD_SIZE = 64, NARROWEST = 768, WIDEST = 1600 };

/* The first attention that the workload runs; null if there is none, or if it is not like BERT's or
 * GPT-2's. */
static const th_node *plain_attention(const th_job *job)
{
    const th_node *found = NULL;
    for (int i = 0; i < job->program_count; i++) {
        for (int n = 0; job->workload.duties[i].runs && n < job->programs[i]->node_count; n++) {
            const th_node *node = job->programs[i]->nodes[n];
            if (node->op == TH_OP_ROPE)
                return NULL;
            found = !found && node->op == TH_OP_ATTENTION ? node : found;
        }
    }
    return found && !(found->flags & ~(uint32_t)(TH_ATTENTION_CAUSAL | TH_ATTENTION_DROPOUT))
               ? found
               : NULL;
}

const char *why_unvalidated(const struct model *m)
{
    const th_job *job = m->job;
    const struct coverage *c = covered;
    while (c < covered + TH_COUNT(covered) && strcmp(c->device, m->chip->description.name) != 0)
        c++;
    if (c == covered + TH_COUNT(covered) || !m->chip->description.as_shipped)
        return "the device is not one that was checked against published runs";
    if (!job->workload.trains || !job->mixed_precision)
        return "the published runs all train, in mixed precision";
    if (m->cluster->boxes > 1 || m->cluster->switched || m->sharding == WEIGHTS_SHARDED)
        return "the published runs all use one box with no switch, and whole weights on each card";
    if (has_experts_or_linear_attention(job))
        return "no published run has experts or linear attention";
    if (!uses_op(job, TH_OP_ADAM))
        return "the published runs all use Adam";
    const th_node *attention = plain_attention(job);
    if (!attention || th_job_trained_parameters(job) < th_job_parameters(job))
        return "the published runs all train the whole of a BERT or a GPT-2, on rows of one length";
    int64_t length = th_dim(attention->inputs[0], 1),
            tokens = length * th_dim(attention->inputs[0], 0);
    int64_t width = HEAD_SIZE * th_dim(attention->inputs[0], 2);
    double parameters = (double)th_job_parameters(job);
    if (parameters < c->fewest_parameters || parameters > c->most_parameters)
        return "no published run on this device has a model of this size";
    if (th_dim(attention->inputs[0], -1) != HEAD_SIZE || width < NARROWEST || width > WIDEST)
        return "no published run has such a width or head size";
    if (length < 128 || length > 1024 || tokens < c->fewest_tokens || tokens > c->most_tokens)
        return "no published run on this device has such a length or micro-batch";
    return NULL;
}
