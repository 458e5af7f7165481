/* A few rows times a matrix of weights, as in decoding a batch. Packing the weights would cost more
 * than using them. So the rows lie across the lanes, and each weight is broadcast as it streams by.
 * Every sum has the order that driver.c gives it, and so the same bits. */
#include "../vector/quantized.h"
#include "blocks.h"

/* The kernel holds the sums of BAND columns, for one or two vectors of rows. */
enum { BAND = 12, MOST_VECTORS = LANES == 16 ? 2 : 1, GROUP = MOST_VECTORS * LANES };

/* One band of b's columns, and one block of their depth. */
struct piece {
    const struct gemm *p;
    int64_t left, columns;
    int64_t k, depth, words;
    bool rounds;
};

/* To [rows / LANES][words][LANES]. */
static void pack_rows(float *to, struct lines a, int64_t words)
{
    for (int64_t top = 0; top < a.count; top += LANES) {
        for (int64_t word = 0; word < words; word += LANES, to += LANES * LANES) {
            bool whole = top + LANES <= a.count && (word + LANES) * PER_WORD <= a.depth;
            vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = words_along(&a, top + i, word, whole);
            transpose_square(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                store(to + i * LANES, square[i], LANES);
        }
    }
}

/* ---- The piece's weights as words, [BAND][DEPTH], in the first-level cache */

INLINE void copy_columns(float *band, struct lines b, int64_t words, bool whole)
{
    for (int64_t column = 0; column < BAND; column++)
#pragma GCC unroll 2
        for (int64_t word = 0; word < words; word += LANES)
            store(band + column * DEPTH + word, words_along(&b, column, word, whole), LANES);
}

/* The words of a block from element `at` on. */
INLINE vec block_words(const void *block, th_type type, unsigned at)
{
#if PER_WORD == 2
    return (vec)_mm512_cvtne2ps_pbh(block_values(block, type, at + LANES),
                                    block_values(block, type, at));
#else
    return block_values(block, type, at);
#endif
}

/* For columns of whole blocks. The piece may start and end inside one. */
INLINE void expand_columns(float *band, const struct piece *piece, th_type type)
{
    enum { STEP = LANES * PER_WORD };
    for (int64_t column = 0; column < BAND; column++) {
        struct quantized from = quantized_matrix_at(piece->p->b, piece->k, piece->left + column);
        from.type = type;
        const char *block = first_block(from);
        float *to = band + column * DEPTH, *end = to + piece->words;
        for (unsigned at = (unsigned)from.first % BLOCK; to < end;
             at = 0, block += block_bytes(type)) {
            if (at == 0 && to + BLOCK / PER_WORD <= end) {
#pragma GCC unroll 16
                for (unsigned i = 0; i < BLOCK; i += STEP, to += LANES)
                    store(to, block_words(block, type, i), LANES);
            } else {
                for (; at < BLOCK && to < end; at += STEP, to += LANES)
                    store(to, block_words(block, type, at), LANES);
            }
        }
    }
}

/* For a piece at an edge, or one that an emulation rounds. */
static __attribute__((noinline)) void take_slowly(float *band, const struct piece *piece)
{
    _Alignas(64) float values[DEPTH * PER_WORD];
    struct matrix from = piece->p->b;
    for (int64_t column = 0; column < BAND; column++) {
        struct lines b = {{values}, column < piece->columns, piece->depth, 0, 1, piece->rounds};
        if (b.count && th_is_quantized(from.type))
            dequantize(values, quantized_matrix_at(from, piece->k, piece->left + column), b.depth);
        else if (b.count)
            b.from = matrix_at(from, piece->k, piece->left + column);
        for (int64_t word = 0; word < piece->words; word += LANES)
            store(band + column * DEPTH + word, words_along(&b, 0, word, false), LANES);
    }
}

static bool is_whole(const struct piece *piece)
{
    return !piece->rounds && piece->columns == BAND && piece->depth == piece->words * PER_WORD;
}

/* Weights that are stored as words need no copy, unless their columns share cache sets. */
static bool is_usable(const struct piece *piece)
{
    struct matrix b = piece->p->b;
    return is_whole(piece) && b.type == (PER_WORD == 2 ? TH_BF16 : TH_F32) &&
           b.column_stride * element_bytes(b.type) % 4096 != 0;
}

/* Each type gets a loop of its own, with the type a constant in it. */
static void take_weights(float *band, const struct piece *piece)
{
    struct matrix b = piece->p->b;
    bool quantized = th_is_quantized(b.type);
    ASSUME_PRESENT(b.data);
    if (!is_whole(piece) || (quantized && (b.first % BLOCK || b.column_stride % BLOCK))) {
        take_slowly(band, piece);
        return;
    }
    const void *data = quantized ? NULL : matrix_at(b, piece->k, piece->left).data;
    if (b.type == TH_NF4)
        expand_columns(band, piece, TH_NF4);
    else if (b.type == TH_Q8)
        expand_columns(band, piece, TH_Q8);
    else if (b.type == TH_BF16)
        copy_columns(band, (struct lines){{data, TH_BF16}, .stride = b.column_stride}, piece->words,
                     true);
    else
        copy_columns(band, (struct lines){{data, TH_F32}, .stride = b.column_stride}, piece->words,
                     true);
}

/* ---- Multiplying */

/* sums: a vector of the rows from `top` on, for each column of the band. */
static void add_to_result(const struct piece *piece, int64_t top, const float *sums)
{
    const struct gemm *p = piece->p;
    const float *bias = piece->k ? NULL : p->bias, *addend = piece->k ? p->c : p->addend;
    int64_t rows = th_min(LANES, p->m - top);
    for (int64_t column = 0; column < piece->columns; column += LANES) {
        int64_t left = piece->left + column, count = th_min(LANES, piece->columns - column);
        vec square[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = column + i < BAND ? load(sums + (column + i) * LANES, LANES) : splat(0);
        transpose_square(square);
#pragma GCC unroll 16
        for (int row = 0; row < LANES; row++) {
            int64_t at = (top + row) * p->c_stride + left;
            if (row >= rows)
                break;
            vec sum = bias ? square[row] + load(bias + left, count) : square[row];
            store(p->c + at, addend ? sum + load(addend + at, count) : sum, count);
        }
    }
}

/* The kernel's operands, as words. */
struct factors {
    const float *rows;
    int64_t apart; /* floats, from one vector of the rows to the next */
    const char *band;
    int64_t stride; /* bytes, from one column to the next */
    int64_t words;
};

INLINE void multiply(float *sums, struct factors f, struct ahead *weights, unsigned vectors)
{
    vec held[MOST_VECTORS][BAND] = {0};
    struct ahead next = *weights;
#pragma GCC unroll 2
    for (const char *end = f.band + 4 * f.words; f.band < end; f.band += 4, f.rows += LANES) {
        fetch(next.at);
        next.at += (uintptr_t)next.step;
#pragma GCC unroll 24
        for (unsigned i = 0; i < BAND * vectors; i++)
            held[i % vectors][i / vectors] = multiply_add(
                held[i % vectors][i / vectors], load(f.rows + i % vectors * f.apart, LANES),
                spread(f.band + i / vectors * f.stride));
    }
    *weights = next;
#pragma GCC unroll 24
    for (unsigned i = 0; i < BAND * vectors; i++)
        store(sums + i * LANES, held[i / BAND][i % BAND], LANES);
}

static void run_piece(const struct piece *piece, const float *packed, int64_t all_words,
                      struct ahead *weights)
{
    _Alignas(64) float band[BAND * DEPTH], sums[BAND * GROUP];
    const struct gemm *p = piece->p;
    struct factors f = {NULL, all_words * LANES, (const char *)band, 4 * DEPTH, piece->words};
    if (is_usable(piece)) {
        f.band = matrix_at(p->b, piece->k, piece->left).data;
        f.stride = p->b.column_stride * element_bytes(p->b.type);
    } else {
        take_weights(band, piece);
    }
    for (int64_t top = 0; top < p->m; top += GROUP) {
        f.rows = packed + top * all_words + piece->k / PER_WORD * LANES;
        if (MOST_VECTORS > 1 && p->m - top > LANES)
            multiply(sums, f, weights, MOST_VECTORS);
        else
            multiply(sums, f, weights, 1);
        for (int64_t row = 0; row < GROUP && top + row < p->m; row += LANES)
            add_to_result(piece, top + row, sums + row * BAND);
    }
}

static uintptr_t column_address(struct matrix b, int64_t column)
{
    int64_t first = b.first + column * b.column_stride;
    return (uintptr_t)b.data + (uintptr_t)(th_is_quantized(b.type)
                                               ? first / BLOCK * block_bytes(b.type)
                                               : first * element_bytes(b.type));
}

void KERNEL(thin_gemm)(const struct gemm *p, float *packed, bool rounds)
{
    int64_t each = block_depth(p->k) * PER_WORD, words = padded_words(p->k);
    pack_rows(packed, (struct lines){matrix_at(p->a, 0, 0), p->m, p->k, p->a.row_stride, 1, rounds},
              words);
    /* The next band arrives at an even pace while this one is multiplied. */
    int64_t band_bytes = (int64_t)(column_address(p->b, BAND) - column_address(p->b, 0));
    int64_t step = th_divide_up(band_bytes, words * th_divide_up(p->m, GROUP));
    for (int64_t left = 0; left < p->n; left += BAND) {
        struct ahead weights = {column_address(p->b, left + BAND), step};
        for (int64_t k = 0; k < p->k; k += each) {
            int64_t depth = th_min(each, p->k - k);
            struct piece piece = {
                p, left, th_min(BAND, p->n - left), k, depth, padded_words(depth), rounds};
            run_piece(&piece, packed, words, &weights);
        }
    }
    run_epilogue(p, p->c, 0, p->m);
}
