/* Matmuls run on a PE's lanes, at a share of their peak. All else is paid for by the element. */
#include "wafer.h"

#include "../common/sim/kinds.h"

#include <math.h>
#include <trainhost/trace.h>

struct wafer wafer_of(const th_config *figures)
{
    return (struct wafer){
        .columns = (int)th_config_integer(figures, "columns"),
        .rows = (int)th_config_integer(figures, "rows"),
        .pe_bytes = th_max(1, (int64_t)(th_config_number(figures, "pe_kib") * 0x1p10)),
        .server_bytes = th_max(1, (int64_t)(th_config_number(figures, "server_gb") * 1e9)),
        .hertz = th_config_number(figures, "clock_mhz") * 1e6,
        .lanes_16 = th_config_number(figures, "lanes_16"),
        .lanes_32 = th_config_number(figures, "lanes_32"),
        .link_bytes_per_cycle = th_config_number(figures, "link_bytes_per_cycle"),
        .io_bytes_per_sec = th_config_number(figures, "io_gbit_per_sec") * 1e9 / 8,
        .product_efficiency = th_config_number(figures, "product_efficiency"),
        .element_cycles = th_config_number(figures, "element_cycles"),
        .token_cycles = th_config_number(figures, "token_cycles"),
        .launch_seconds = th_config_number(figures, "launch_us") * 1e-6,
        .server_bytes_per_sec = th_config_number(figures, "server_gb_per_sec") * 1e9,
    };
}

bool has_matmuls(const th_node *node)
{
    return node->op == TH_OP_LINEAR || node->op == TH_OP_MATMUL || is_attention(node) ||
           node->op == TH_OP_OUTPUT_LOSS || is_grouped(node) || is_delta_rule(node);
}

static double elements(th_value x)
{
    return (double)th_elements(x->shape);
}

/* The wafer skips no masked score. */
static double scores_of(const th_node *node, int64_t samples)
{
    double queries = elements(node->inputs[0]) / (double)th_dim(node->inputs[0], -1);
    return queries * (double)th_dim(node->inputs[TH_ATTENTION_KEY], 1) /
           (node->flags & TH_ATTENTION_PACKED ? (double)samples : 1);
}

/* A softmax inside a composite costs what an op that reads and writes its elements would. */
double node_cycles(const struct wafer *wafer, const th_node *node, bool mixed_precision,
                   int64_t samples)
{
    th_value x = node->inputs[0];
    th_cost cost = th_node_cost(node);
    double matmuls = cost.flops / 2, touched = has_matmuls(node) ? 0 : cost.bytes / 4;
    if (is_attention(node)) {
        double scores = scores_of(node, samples);
        bool drops = node->inputs[TH_ATTENTION_RANDOM_KEY] != NULL;
        matmuls = scores * (double)th_dim(x, -1) * (node->op == TH_OP_ATTENTION ? 2 : 4);
        touched = scores * ((drops ? 4 : 2) + (node->flags & TH_ATTENTION_SOFT_CAP ? 2 : 0));
    } else if (node->op == TH_OP_OUTPUT_LOSS) {
        double logits = (double)th_dim(x, 0) * (double)th_dim(node->inputs[1], 0);
        touched = logits * (node->outputs[TH_LOSS_DX] ? 4 : 2);
        touched *= node->flags & TH_LOSS_SOFT_CAP ? 2 : 1;
        touched *= node->flags & TH_LOSS_TEACHER ? 3 : 1; /* two more softmaxes */
    } else if (is_delta_rule(node)) {
        touched = cost.bytes / 4;
    }
    double lanes = mixed_precision ? wafer->lanes_16 : wafer->lanes_32;
    return (matmuls / wafer->product_efficiency + touched * wafer->element_cycles) / lanes;
}

double column_fill(const struct wafer *wafer, const th_node *node)
{
    if (!has_matmuls(node) || is_attention(node) || is_delta_rule(node))
        return 1;
    double width = (double)th_dim(node->inputs[0], -1);
    if (node->op != TH_OP_OUTPUT_LOSS) {
        double across = (double)th_dim(node->outputs[0], -1);
        width = fmin(width, fmin(across, elements(node->outputs[0]) / across));
    }
    return width / (ceil(width / wafer->columns) * wafer->columns);
}
