/* A mixture of experts: routing tokens, moving their rows, and a matmul for each expert. */
#include "nodes.h"

#include <math.h>
#include <string.h>

/* ---- Routing */

static float comparable(float score)
{
    return isnan(score) ? -INFINITY : score;
}

/* By insertion, as most scores lose at once to the last of those that are kept. */
static void choose_experts(int32_t *best, int64_t active, const float *scores, int64_t experts)
{
    for (int32_t expert = 0; expert < experts; expert++) {
        int64_t place = th_min(expert, active);
        for (; place > 0 && scores[expert] > comparable(scores[best[place - 1]]); place--)
            if (place < active)
                best[place] = best[place - 1];
        if (place < active)
            best[place] = expert;
    }
}

static void choose_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value scores = call->node->inputs[0];
    int64_t experts = th_dim(scores, 1), active = th_dim(call->node->outputs[0], 1);
    struct span span = span_of(task, rows_per_task(experts), th_dim(scores, 0));
    for (int64_t i = span.first; i < span.first + span.count; i++)
        choose_experts((int32_t *)call->at.outputs[TH_ROUTE_EXPERTS] + i * active, active,
                       (const float *)call->at.inputs[0] + i * experts, experts);
}

/* A counting sort, in which each expert's start moves on until it is its end. */
void run_route(const struct call *call)
{
    int64_t n = th_dim(call->node->inputs[0], 0), experts = th_dim(call->node->inputs[0], 1);
    int64_t active = th_dim(call->node->outputs[0], 1);
    parallel_for(call->threads, th_divide_up(n, rows_per_task(experts)), choose_task, call);
    const int32_t *choices = call->at.outputs[TH_ROUTE_EXPERTS];
    int32_t *rows = call->at.outputs[TH_ROUTE_ROWS], *tokens = call->at.outputs[TH_ROUTE_TOKENS];
    int32_t *next = call->at.outputs[TH_ROUTE_ENDS];
    memset(next, 0, (size_t)experts * sizeof *next);
    for (int64_t i = 0; i < n * active; i++)
        next[choices[i]]++;
    for (int32_t expert = 0, start = 0; expert < experts; expert++) {
        int32_t count = next[expert];
        next[expert] = start;
        start += count;
    }
    for (int64_t i = 0; i < n * active; i++) {
        rows[i] = next[choices[i]]++;
        tokens[rows[i]] = (int32_t)(i / active);
    }
}

/* ---- Dispatching and combining rows */

/* `count` columns of one row of the result, from `column` on. */
static void sum_run(const struct call *call, struct sink y, const int32_t *ids, int64_t terms,
                    int64_t width, struct span columns)
{
    _Alignas(64) float buffer[BUFFER_FLOATS], sum_buffer[BUFFER_FLOATS];
    float *sums = floats_for(y, sum_buffer);
    struct source table = input_at(call, 0, columns.first), first = source_at(table, *ids * width);
    if (terms == 1) {
        call->kernels->convert(y, first, columns.count);
        return;
    }
    const float *operands[3] = {read_floats(call->kernels, first, columns.count, sums)};
    for (int64_t i = 1; i < terms; i++, operands[0] = sums) {
        operands[1] =
            read_floats(call->kernels, source_at(table, ids[i] * width), columns.count, buffer);
        call->kernels->map(TH_OP_ADD, sums, operands, columns.count);
    }
    write_floats(call->kernels, y, sums, columns.count);
}

static void gather_sum_task(const void *context, int64_t task)
{
    const struct call *call = context;
    th_value y = call->node->outputs[0];
    int64_t width = th_dim(y, 1), terms = th_dim(call->node->inputs[1], 1);
    struct span span = span_of(task, rows_per_task(width), th_dim(y, 0));
    for (int64_t i = span.first; i < span.first + span.count; i++)
        for (int64_t run = 0; run * BUFFER_FLOATS < width; run++)
            sum_run(call, output_at(call, 0, i * width + run * BUFFER_FLOATS),
                    (const int32_t *)call->at.inputs[1] + i * terms, terms, width,
                    span_of(run, BUFFER_FLOATS, width));
}

void run_gather_sum(const struct call *call)
{
    th_value y = call->node->outputs[0];
    parallel_for(call->threads, th_divide_up(th_dim(y, 0), rows_per_task(th_dim(y, 1))),
                 gather_sum_task, call);
}

/* ---- The experts' matmuls. Their tiles are the tasks of one loop. */

struct group {
    struct gemm gemm;
    struct tiling tiling;
    int64_t first_task;
};

struct groups {
    const struct call *call;
    struct group *all; /* at the start of the workspace */
    int64_t count;
    float *scratch; /* for the fp32 sums of a bf16 result */
    int64_t thread_scratch;
};

static int64_t table_floats(const th_node *node)
{
    int64_t bytes = th_dim(node->inputs[2], 0) * (int64_t)sizeof(struct group);
    return th_round_up(bytes, 64) / (int64_t)sizeof(float);
}

static int64_t thread_scratch(const th_node *node)
{
    th_value y = node->outputs[0];
    return y->type == TH_BF16 ? gemm_scratch(th_dim(y, 0), th_dim(y, 1)) : 0;
}

int64_t grouped_workspace(const struct call *call)
{
    return table_floats(call->node) + call->threads * thread_scratch(call->node);
}

static struct matrix matrix_from(struct source x, int64_t row_stride, int64_t column_stride)
{
    return (struct matrix){x.data, row_stride, column_stride, x.type};
}

static struct gemm group_gemm(const struct call *call, int64_t group, struct span rows)
{
    const th_node *node = call->node;
    int64_t width = th_dim(node->inputs[0], 1), n = th_dim(node->outputs[0], -1);
    struct source first = input_at(call, 0, rows.first * width);
    if (node->op == TH_OP_GROUPED_LINEAR_GRADIENT) {
        struct gemm p = {width,
                         n,
                         rows.count,
                         matrix_from(first, 1, width),
                         matrix_from(input_at(call, 1, rows.first * n), n, 1),
                         .packs_one_row = true};
        return with_result(call, p, group * width * n);
    }
    struct gemm p = {rows.count, n, width, matrix_from(first, width, 1),
                     weight_matrix(call, group)};
    p.packs_one_row = !is_one_token(node);
    return with_result(call, p, rows.first * n);
}

/* The gradient of an expert that had no token is only its addend. */
static void skip_group(const struct call *call, const struct gemm *p)
{
    struct source addend = p->addend ? (struct source){p->addend} : p->epilogue.addend;
    if (!addend.data)
        memset(p->c, 0, (size_t)(p->m * p->n) * sizeof *p->c);
    else if (addend.data != p->c)
        call->kernels->convert((struct sink){p->c}, addend, p->m * p->n);
}

static void group_task(const void *context, int64_t task)
{
    const struct groups *groups = context;
    const struct group *group = groups->all;
    while (group + 1 < groups->all + groups->count && group[1].first_task <= task)
        group++;
    struct gemm p = group->gemm;
    if (p.k == 0) {
        skip_group(groups->call, &p);
        return;
    }
    /* gemm_tile adds this group's scratch for each earlier thread, but another may need more. */
    if (p.epilogue.result.data)
        p.c =
            groups->scratch + parallel_thread() * (groups->thread_scratch - gemm_scratch(p.m, p.n));
    gemm_tile(groups->call->team, &p, group->tiling, task - group->first_task);
}

void run_grouped(const struct call *call)
{
    const th_node *node = call->node;
    const int32_t *ends = call->at.inputs[2];
    int64_t all_rows = th_dim(node->inputs[0], 0), tasks = 0;
    struct groups groups = {call, (struct group *)call->workspace, 0,
                            call->workspace + table_floats(node), thread_scratch(node)};
    for (int64_t g = 0, start = 0; g < th_dim(node->inputs[2], 0); start = ends[g++]) {
        int64_t rows = ends[g] - start;
        if (rows == 0 && node->op == TH_OP_GROUPED_LINEAR)
            continue;
        struct group *group = &groups.all[groups.count++];
        *group =
            (struct group){group_gemm(call, g, (struct span){start, rows}), {.count = 1}, tasks};
        /* About two tiles for each thread in all, so that uneven groups even out. */
        if (rows > 0)
            group->tiling = gemm_tiling(call->team, &group->gemm, th_divide_up(all_rows, 2 * rows));
        tasks += group->tiling.count;
    }
    struct gemm all = group_gemm(call, 0, (struct span){0, all_rows});
    parallel_for(gemm_threads(call->team, &all, 1), tasks, group_task, &groups);
}
