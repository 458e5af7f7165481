/* The kinds of node that the simulators cost alike. */
#ifndef BACKENDS_COMMON_SIM_KINDS_H
#define BACKENDS_COMMON_SIM_KINDS_H

#include <trainhost/program.h>

static inline bool is_attention(const th_node *node)
{
    return node->op == TH_OP_ATTENTION || node->op == TH_OP_ATTENTION_GRADIENT;
}

static inline bool is_grouped(const th_node *node)
{
    return node->op == TH_OP_GROUPED_LINEAR || node->op == TH_OP_GROUPED_LINEAR_GRADIENT;
}

static inline bool is_convolution(const th_node *node)
{
    return node->op == TH_OP_CAUSAL_CONV || node->op == TH_OP_CAUSAL_CONV_GRADIENT;
}

static inline bool is_delta_rule(const th_node *node)
{
    return node->op == TH_OP_DELTA_RULE || node->op == TH_OP_DELTA_RULE_GRADIENT;
}

static inline bool uses_op(const th_job *job, th_op op)
{
    for (int i = 0; i < job->program_count; i++)
        for (int n = 0; n < job->programs[i]->node_count; n++)
            if (job->programs[i]->nodes[n]->op == op)
                return true;
    return false;
}

/* No published run that a simulator was checked against has either. */
static inline bool has_experts_or_linear_attention(const th_job *job)
{
    return uses_op(job, TH_OP_GROUPED_LINEAR) || uses_op(job, TH_OP_DELTA_RULE);
}

#endif
