/* The cost table, for --profile and the compile report: what one step launches, computes and moves,
 * by kernel. It is modelled from the programs as they are run. A launch counts each operand once,
 * since its repeated reads are meant to hit the cache. */
#include "device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What an H100 sustains: in bf16, in TF32 at half of that, and without tensor cores at its peak. */
#define BF16_FLOPS 620e12
#define TF32_FLOPS 310e12
#define FP32_FLOPS 67e12
#define BYTES_A_SECOND 2.6e12

enum { MOST_LINES = 64 };

struct costs {
    th_kernel_cost *lines; /* MOST_LINES, and an empty one */
    int count;
    double micro_batches;
    th_duty duty;          /* of the program being counted */
    double flops_a_second; /* of the node being counted */
};

static void add_to(th_kernel_cost *line, const th_kernel_cost *more, double times)
{
    line->launches += times * more->launches;
    line->flops += times * more->flops;
    line->bytes += times * more->bytes;
    line->seconds += times * more->seconds;
}

void add_cost(struct costs *costs, const char *name, struct cost cost)
{
    th_kernel_cost *line = costs->lines;
    while (line < costs->lines + costs->count && strcmp(line->name, name) != 0)
        line++;
    if (line == costs->lines + MOST_LINES)
        return;
    if (line == costs->lines + costs->count) {
        snprintf(line->name, sizeof line->name, "%s", name);
        costs->count++;
    }
    double seconds = fmax(cost.flops / costs->flops_a_second, cost.bytes / BYTES_A_SECOND);
    add_to(line, &(th_kernel_cost){"", cost.launches, cost.flops, cost.bytes, seconds},
           (double)costs->duty.runs);
}

struct cost reduction_cost(th_tensor layout, int64_t term_bytes)
{
    int64_t terms = th_elements(layout.shape), results = terms / th_dim(&layout, -1);
    return (struct cost){reduce_launches(layout), 0,
                         (double)(terms * term_bytes + 4 * results + 8 * reduce_scratch(layout))};
}

/* Only a step's first micro-batch clears the sum. */
void count_clearing(struct costs *costs, th_value sum)
{
    double bytes = (double)th_bytes_of(TH_F32, th_elements(sum->shape));
    add_cost(costs, "clear", (struct cost){1, 0, bytes / costs->micro_batches});
}

/* Packed rows are taken to be of one length. */
struct cost operand_cost(const struct costs *costs, const th_node *node)
{
    struct cost cost = {1, th_node_cost(node).flops, th_node_cost(node).bytes};
    if (!is_attention(node) || !(node->flags & TH_ATTENTION_PACKED))
        return cost;
    th_node unpacked = *node;
    th_tensor keys = *node->inputs[TH_ATTENTION_KEY];
    keys.shape.dims[1] = th_divide_up(keys.shape.dims[1], th_max(1, costs->duty.rows));
    unpacked.inputs[TH_ATTENTION_KEY] = &keys;
    unpacked.flags &= ~(uint32_t)TH_ATTENTION_PACKED;
    cost.flops = th_node_cost(&unpacked).flops;
    return cost;
}

static int slowest_first(const void *a, const void *b)
{
    const th_kernel_cost *x = a, *y = b;
    return x->seconds != y->seconds ? (x->seconds < y->seconds) - (x->seconds > y->seconds)
                                    : strcmp(x->name, y->name);
}

static double matmul_rate(const th_device *d)
{
    return d->job->mixed_precision ? BF16_FLOPS : d->choices.tf32 ? TF32_FLOPS : FP32_FLOPS;
}

static bool works_in_place(const struct routine *r, int number)
{
    th_value x = r->program->nodes[number]->inputs[0], y = r->program->nodes[number]->outputs[0];
    if (!x || !y)
        return false;
    const th_buffer *from = r->program->buffers[x->buffer], *to = r->program->buffers[y->buffer];
    return th_same_state(from, to) || (from->space == TH_TEMPORARY && to->space == TH_TEMPORARY &&
                                       r->plan.offsets[x->buffer] == r->plan.offsets[y->buffer]);
}

/* Our own kernels have no TF32. */
static bool lacks_tensor_cores(const th_device *d, const th_node *node)
{
    return is_quantized_layer(node) ||
           (is_attention(node) && !attention_has_tensor_cores(d, node)) ||
           (is_grouped(node) && !grouped_has_tensor_cores(d, node)) ||
           (is_delta_rule(node) && !delta_has_tensor_cores(d, node));
}

static void count_routine(const th_device *d, const struct routine *r, struct costs *costs)
{
    for (int n = 0; n < r->program->node_count; n++) {
        const th_node *node = r->program->nodes[n];
        costs->flops_a_second = lacks_tensor_cores(d, node) ? FP32_FLOPS : matmul_rate(d);
        count_node(node, works_in_place(r, n), costs);
    }
}

th_status list_costs(th_device *d, th_error *error)
{
    const th_duty *duties = d->job->workload.duties;
    if (!duties)
        return TH_OK;
    struct costs costs = {th_arena_alloc(&d->compiled, (MOST_LINES + 1) * sizeof *costs.lines)};
    if (!(d->costs = costs.lines))
        return th_out_of_memory(error);
    for (int i = 0; i < d->routine_count; i++)
        costs.micro_batches += (double)duties[i].runs;
    for (int i = 0; i < d->routine_count; i++) {
        costs.duty = duties[i];
        if (duties[i].runs > 0)
            count_routine(d, &d->routines[i], &costs);
    }
    qsort(costs.lines, (size_t)costs.count, sizeof *costs.lines, slowest_first);
    return TH_OK;
}

/* ---- The log */

static void log_line(const th_device *d, const th_kernel_cost *line)
{
    d->host->log(TH_INFO, "  %-30s %9.0f %12.1f %12.1f %9.2f", line->name, line->launches,
                 line->flops / 1e9, line->bytes / 1e6, line->seconds * 1e3);
}

static void log_memory(const th_device *d)
{
    int64_t arena = 0, workspace = 0;
    for (int i = 0; i < d->routine_count; i++) {
        const struct routine *r = &d->routines[i];
        if (d->job->workload.duties[i].runs == 0)
            continue;
        arena = th_max(arena, r->plan.arena_bytes);
        for (int n = 0; n < r->program->node_count; n++)
            workspace = th_max(workspace, node_workspace(d, r->program->nodes[n]));
    }
    d->host->log(TH_INFO, "That step plans %.1f MB for activations, and %.1f MB of workspace",
                 (double)arena / 1e6, (double)workspace / 1e6);
}

void log_costs(const th_device *d)
{
    if (!d->costs || !d->host->profiling())
        return;
    th_kernel_cost rest = {"outside matmuls and attention"}, all = {"total"};
    d->host->log(TH_INFO,
                 "Modelled cost of one step on an H100, at %g TFLOP/s and %g TB/s, with no time "
                 "for launches:",
                 matmul_rate(d) / 1e12, BYTES_A_SECOND / 1e12);
    d->host->log(TH_INFO, "  %-30s %9s %12s %12s %9s", "op", "launches", "GFLOP", "MB", "ms");
    for (const th_kernel_cost *line = d->costs; line->name[0]; line++) {
        log_line(d, line);
        add_to(&all, line, 1);
        if (line->flops == 0)
            add_to(&rest, line, 1);
    }
    log_line(d, &rest);
    log_line(d, &all);
    log_memory(d);
}
