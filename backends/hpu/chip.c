/* The engines' costs. */
#include "chip.h"

#include "../common/sim/kinds.h"

#include <math.h>

enum { MOST_BLOCKS = 1 << 12 };

/* Far smaller ones would give no finite time. */
#define LEAST_FIGURE 1e-9

static void list_tiles(struct chip *chip, int64_t blocks, int64_t side)
{
    for (int64_t matmuls = 1; matmuls <= blocks; matmuls *= 2)
        for (int64_t down = 1; matmuls * down <= blocks; down *= 2)
            chip->tiles[chip->tile_count++] =
                (struct tile){matmuls, down * side, blocks / matmuls / down * side};
}

th_status chip_read(struct description description, bool mixed_precision, struct chip *chip,
                    th_error *error)
{
    const th_config *f = description.figures;
    for (const th_config *figure = f->first; figure; figure = figure->next)
        if (figure->number < LEAST_FIGURE)
            return th_config_fail(error, figure, NULL, "is under %g; check its unit", LEAST_FIGURE);
    int64_t side = th_config_integer(f, "mme_block"), rows = th_config_integer(f, "mme_rows"),
            columns = th_config_integer(f, "mme_columns");
    int64_t blocks = th_config_integer(f, "mme_count") * (rows / side) * (columns / side);
    if (rows % side || columns % side || blocks > MOST_BLOCKS)
        return th_config_fail(error, f, "mme_block",
                              "must divide mme_rows and mme_columns (%lld and %lld), into at most "
                              "%d squares in all",
                              (long long)rows, (long long)columns, MOST_BLOCKS);
    *chip = (struct chip){
        description,
        mixed_precision,
        .least_cycles = th_config_integer(f, "mme_least_cycles"),
        .mme_cycles = 1e9 * th_config_number(f, "mme_ghz") * th_config_number(f, "mme_efficiency") *
                      (mixed_precision ? 1 : th_config_number(f, "mme_fp32_share")),
        .tpc_bytes = 1e9 * th_config_number(f, "tpc_ghz") * th_config_number(f, "tpc_efficiency") *
                     th_config_number(f, "tpc_count") * th_config_number(f, "tpc_vector_bytes"),
        .sram_bytes = (int64_t)(0x1p20 * th_config_number(f, "sram_mib")),
        .hbm_bytes = (int64_t)(0x1p30 * th_config_number(f, "hbm_gib")),
        .reserved_bytes = (int64_t)(0x1p20 * th_config_number(f, "hbm_reserved_mib")),
        .sram_rate = 1e9 * th_config_number(f, "sram_gb_per_sec"),
        .hbm_rate =
            1e9 * th_config_number(f, "hbm_gb_per_sec") * th_config_number(f, "hbm_efficiency"),
        .pcie_rate = 1e9 * th_config_number(f, "pcie_gb_per_sec"),
        .dma_start = 1e-6 * th_config_number(f, "dma_start_us"),
        .slice_start = 1e-6 * th_config_number(f, "slice_start_us"),
        .recipe_start = 1e-6 * th_config_number(f, "recipe_start_us"),
    };
    list_tiles(chip, blocks, side);
    return TH_OK;
}

/* A tile takes a cycle for each step of the depth, unless its operands come more slowly. */
double matmul_seconds(const struct chip *chip, const int64_t sides[SIDES])
{
    double best = INFINITY, batch = (double)sides[BATCH], depth = (double)sides[DEPTH];
    double rows = (double)sides[ROWS], columns = (double)sides[COLUMNS];
    double cycles = (double)th_max(sides[DEPTH], chip->least_cycles);
    double element_rate = chip->sram_rate / (chip->mixed_precision ? 2 : 4);
    for (const struct tile *t = chip->tiles; t < chip->tiles + chip->tile_count; t++) {
        double down = ceil(rows / (double)t->rows), across = ceil(columns / (double)t->columns);
        double multiplying =
            ceil(batch / (double)t->matmuls) * down * across * cycles / chip->mme_cycles;
        double elements = batch * ((rows * across + columns * down) * depth + rows * columns);
        best = fmin(best, fmax(multiplying, elements / element_rate));
    }
    return best;
}

/* Assumed, from what such functions need as polynomials. A sum in fp32 of bf16 counts twice. */
double vector_instructions(const th_node *node)
{
    enum { DRAW = 4 };
    static const double by_op[TH_OP_END] = {
        [TH_OP_SUM] = 2,
        [TH_OP_DIV] = 4,
        [TH_OP_EXP] = 8,
        [TH_OP_LOG] = 10,
        [TH_OP_SQRT] = 6,
        [TH_OP_ERF] = 12,
        [TH_OP_RANDOM] = DRAW,
        [TH_OP_NORM] = 8,
        [TH_OP_NORM_GRADIENT] = 16,
        [TH_OP_ACTIVATION] = 14,
        [TH_OP_ACTIVATION_GRADIENT] = 20,
        [TH_OP_DROPOUT] = DRAW,
        [TH_OP_ATTENTION] = 18,
        [TH_OP_ATTENTION_GRADIENT] = 18,
        [TH_OP_SUM_SQUARES] = 2,
        [TH_OP_ADAM] = 20,
        [TH_OP_ROPE] = 4,
        [TH_OP_DELTA_RULE] = 12,
        [TH_OP_DELTA_RULE_GRADIENT] = 36,
    };
    bool activates = node->op == TH_OP_ACTIVATION || node->op == TH_OP_ACTIVATION_GRADIENT;
    if (activates && node->flags == TH_RELU)
        return 1;
    if (node->op == TH_OP_ROUTE) /* a pass over the scores for each choice, and a few to sort */
        return 2 * (double)th_dim(node->outputs[TH_ROUTE_EXPERTS], 1) + 8;
    if (node->op == TH_OP_GATHER_SUM)
        return (double)th_dim(node->inputs[1], 1);
    if (is_convolution(node))
        return (node->op == TH_OP_CAUSAL_CONV ? 1 : 3) *
               ((double)th_dim(node->inputs[1], 1) +
                (node->flags & TH_CONV_SILU ? by_op[TH_OP_ACTIVATION] : 0));
    bool drops = is_attention(node) && node->flags & TH_ATTENTION_DROPOUT;
    bool caps = is_attention(node) && node->flags & TH_ATTENTION_SOFT_CAP;
    return fmax(1, by_op[node->op]) + (drops ? DRAW : 0) + (caps ? by_op[TH_OP_ACTIVATION] : 0);
}
