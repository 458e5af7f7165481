/* A matmul, as Goto and van de Geijn order it. A block of b is packed to stay in the second-level
 * cache, and strips of a are packed and run against it in turn. */
#include "blocks.h"

struct pass {
    const struct gemm *p;
    float *strip, *block;
    struct lines a; /* all the rows, at this block's depth */
    int64_t words;
    const float *bias, *addend;
    bool first, last; /* of the blocks along k */
};

INLINE void add_row(struct sink c, const float *sums, const float *bias, const float *addend,
                    int64_t width)
{
    EACH_VECTOR(width, {
        vec sum = bias ? load(sums + i, LANES) + load(bias + i, n) : load(sums + i, LANES);
        store_to(c, i, addend ? sum + load(addend + i, n) : sum, n);
    });
}

void KERNEL(add_sums)(const struct patch *patch, const float *sums)
{
    const struct patch p = *patch;
    for (int64_t row = 0, at = 0; row < p.rows; row++, at += p.stride, sums += COLUMNS) {
        struct sink c = p.bf16 ? (struct sink){p.bf16 + row * p.bf16_stride, TH_BF16}
                               : (struct sink){p.c + at, TH_F32};
        if (p.width == COLUMNS)
            add_row(c, sums, p.bias, moved(p.addend, at), COLUMNS);
        else
            add_row(c, sums, p.bias, moved(p.addend, at), p.width);
    }
}

/* The strip from row `top` on is fetched in STRIP runs, one for each call of the kernel. */
static struct ahead run_of_strip(const struct pass *pass, int64_t top, int64_t run)
{
    enum { ACROSS = (STRIP + LINE - 1) / LINE };
    const struct lines *a = &pass->a;
    int64_t length = pass->words / LINE * PER_WORD;
    int64_t row = top + (a->k_stride == 1 ? run : run % ACROSS * LINE);
    int64_t k = a->k_stride == 1 ? 0 : run / ACROSS * length;
    if (row >= th_min(a->count, top + STRIP) || k >= a->depth)
        return (struct ahead){(uintptr_t)pass->strip, 0};
    return (struct ahead){(uintptr_t)source_at(a->from, row * a->stride + k * a->k_stride).data,
                          element_bytes(a->from.type) * (a->k_stride == 1 ? LINE : a->k_stride)};
}

/* Always inline: GCC drops a call that only prefetches, as one without effect. */
INLINE void fetch_patch(const void *data, th_type type, const struct patch *patch, int64_t at,
                        int64_t stride)
{
    int64_t each = element_bytes(type);
    for (int64_t row = 0; data && row < patch->rows; row++)
        for (int64_t byte = 0; byte < patch->width * each; byte += 64)
            fetch((uintptr_t)data + (uintptr_t)((at + row * stride) * each + byte));
}

/* The epilogue's operands are not in cache, and their rows are too short for the processor to see
 * coming. They arrive while the kernel runs. */
INLINE void fetch_epilogue(const struct epilogue *e, const struct patch *patch, int64_t at)
{
    fetch_patch(e->addend.data, e->addend.type, patch, at, e->stride);
    fetch_patch(e->slope_at.data, e->slope_at.type, patch, at, e->stride);
    fetch_patch(e->result.data, e->result.type, patch, at, e->stride);
    fetch_patch(e->activated.data, e->activated.type, patch, at, e->stride);
}

/* An epilogue that only rounds to bf16 is the kernel's own to do. */
static uint16_t *only_rounds_to(const struct epilogue *e)
{
    return e->result.type == TH_BF16 && !e->addend.data && !e->activation ? e->result.data : NULL;
}

static void run_strip(const struct pass *pass, int64_t top)
{
    const struct gemm *p = pass->p;
    const struct epilogue *e = &p->epilogue;
    struct lines strip = pass->a;
    strip.from = source_at(strip.from, top * strip.stride);
    strip.count = th_min(STRIP, strip.count - top);
    KERNEL(pack_strip)(pass->strip, strip, pass->words);
    /* Scratch sums that one block completes can all use the same rows, which stay in cache. */
    bool reuses_rows = e->result.data && pass->first && pass->last;
    uint16_t *bf16 = pass->last ? only_rounds_to(e) : NULL;
    bool finishes = pass->last && has_epilogue(p) && !bf16;
    int64_t calls = 0;
    for (int64_t row = 0; row < strip.count; row += ROWS) {
        int64_t rows = th_min(ROWS, strip.count - row);
        int64_t start = reuses_rows ? 0 : (top + row) * p->c_stride;
        for (int64_t left = 0; left < p->n; left += COLUMNS) {
            int64_t at = (top + row) * e->stride + left;
            struct patch patch = {.c = p->c + start + left,
                                  .bias = moved(pass->bias, left),
                                  .addend = moved(pass->addend, start + left),
                                  .stride = p->c_stride,
                                  .rows = rows,
                                  .width = th_min(COLUMNS, p->n - left),
                                  .bf16 = bf16 ? bf16 + at : NULL,
                                  .bf16_stride = e->stride};
            if (finishes)
                fetch_epilogue(e, &patch, at);
            KERNEL(multiply)
            (&patch, pass->strip + row * LINE, pass->block + left * pass->words, pass->words,
             run_of_strip(pass, top + STRIP, calls++));
        }
        if (finishes)
            run_epilogue(p, p->c + start, top + row, rows);
    }
}

static void pack_b(const struct pass *pass, int64_t k)
{
    struct matrix from = pass->p->b;
    struct lines b = {.count = pass->p->n,
                      .depth = pass->a.depth,
                      .stride = from.column_stride,
                      .k_stride = pass->a.depth > 1 ? from.row_stride : 1,
                      .rounds = pass->a.rounds};
    if (th_is_quantized(from.type)) {
        KERNEL(pack_quantized)(pass->block, b, quantized_matrix_at(from, k, 0), pass->words);
        return;
    }
    b.from = matrix_at(from, k, 0);
    KERNEL(pack_block)(pass->block, b, pass->words);
}

static void run_gemm(const struct gemm *p, float *packed, bool rounds)
{
    int64_t each = block_depth(p->k) * PER_WORD;
    KERNEL(begin_multiplying)();
    for (int64_t k = 0; k < p->k; k += each) {
        int64_t depth = th_min(each, p->k - k);
        struct pass pass = {p,
                            packed,
                            packed + STRIP * DEPTH,
                            {matrix_at(p->a, 0, k), p->m, depth, p->a.row_stride,
                             depth > 1 ? p->a.column_stride : 1, rounds},
                            padded_words(depth),
                            k ? NULL : p->bias,
                            k ? p->c : p->addend,
                            k == 0,
                            k + depth == p->k};
        pack_b(&pass, k);
        for (int64_t top = 0; top < p->m; top += STRIP)
            run_strip(&pass, top);
    }
    KERNEL(end_multiplying)();
}

static void run(const struct gemm *p, float *packed)
{
    run_gemm(p, packed, false);
}

#ifdef BF16_TILES
#define RUN_THIN NULL
#else
#define RUN_THIN run_thin
static void run_thin(const struct gemm *p, float *packed)
{
    KERNEL(thin_gemm)(p, packed, false);
}
#endif

#define SIZES ROWS, COLUMNS, block_depth, (int64_t)STRIP *DEPTH

/* AMX's tiles are too large for attention's blocks, so it borrows the dot products' kernels. */
#ifdef BF16_TILES
#define BF16_ATTENTION EXPAND_AND_PASTE(DOT_ISA, bf16_attention)
#else
#define BF16_ATTENTION KERNEL(bf16_attention)
#endif
extern const struct attention_kernels BF16_ATTENTION;

#if PER_WORD == 2
const struct multiplier KERNEL(multiplier) = {ISA_NAME, 8, SIZES, run, &BF16_ATTENTION, RUN_THIN};
#else
const struct multiplier KERNEL(multiplier) = {ISA_NAME, 24, SIZES, run, NULL, RUN_THIN};

static void run_rounding(const struct gemm *p, float *packed)
{
    run_gemm(p, packed, true);
}

static void run_thin_rounding(const struct gemm *p, float *packed)
{
    KERNEL(thin_gemm)(p, packed, true);
}

const struct multiplier KERNEL(rounding) = {
    "an emulation", 8, SIZES, run_rounding, &BF16_ATTENTION, run_thin_rounding};
#endif
