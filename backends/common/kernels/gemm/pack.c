/* Packing operands into words, a square of LANES by LANES at a time. Whatever lies past an
 * operand's edge packs as zeros. */
#include "../vector/quantized.h"
#include "blocks.h"

/* `by_line` gives a vector for each line, and otherwise there is one for each word. */
INLINE void pack_square(float *to, int64_t to_stride, const struct lines *x, int64_t line,
                        int64_t word, bool along, bool by_line, bool whole)
{
    vec square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] =
            along ? words_along(x, line + i, word, whole) : words_across(x, line, word + i, whole);
    if (along != by_line)
        transpose_square(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        store(to + i * to_stride, square[i], LANES);
}

static __attribute__((noinline)) void pack_edge(float *to, int64_t to_stride, const struct lines *x,
                                                int64_t line, int64_t word, bool by_line)
{
    vec square[LANES];
    bool along = x->k_stride == 1;
    for (int i = 0; i < LANES; i++)
        square[i] =
            along ? words_along(x, line + i, word, false) : words_across(x, line, word + i, false);
    if (along != by_line)
        transpose_square(square);
    for (int i = 0; i < LANES; i++)
        store(to + i * to_stride, square[i], LANES);
}

/* Each type of operand gets a copy of pack_square, with the type a constant in it. */
INLINE void pack_any(float *to, int64_t to_stride, const struct lines *x, int64_t line,
                     int64_t word, bool along, bool by_line)
{
    bool whole = line + LANES <= x->count && (word + LANES) * PER_WORD <= x->depth;
    struct lines fp32 = {{x->from.data, TH_F32}, x->count, x->depth, x->stride, x->k_stride};
    struct lines bf16 = {{x->from.data, TH_BF16}, x->count, x->depth, x->stride, x->k_stride};
    if (whole && x->from.type == TH_BF16)
        pack_square(to, to_stride, &bf16, line, word, along, by_line, true);
    else if (whole && !x->rounds)
        pack_square(to, to_stride, &fp32, line, word, along, by_line, true);
    else
        pack_edge(to, to_stride, x, line, word, by_line);
}

INLINE float *in_strip(float *to, int64_t line, int64_t word)
{
    return to + word / LINE * STRIP_LINE + line * LINE + word % LINE;
}

/* Both go through the source in the order that it lies, which is what prefetchers follow. */

void KERNEL(pack_strip)(float *to, struct lines a, int64_t words)
{
    int64_t lines = th_min(STRIP, th_round_up(a.count, ROWS));
    if (a.k_stride == 1)
        for (int64_t line = 0; line < lines; line += LANES)
            for (int64_t word = 0; word < words; word += LANES)
                pack_any(in_strip(to, line, word), LINE, &a, line, word, true, true);
    else
        for (int64_t word = 0; word < words; word += LANES)
            for (int64_t line = 0; line < lines; line += LANES)
                pack_any(in_strip(to, line, word), LINE, &a, line, word, false, true);
}

INLINE float *in_block(float *to, int64_t words, int64_t line, int64_t word)
{
    return to + (line / COLUMNS * words + word) * COLUMNS + line % COLUMNS;
}

void KERNEL(pack_block)(float *to, struct lines b, int64_t words)
{
    int64_t lines = th_round_up(b.count, COLUMNS);
    if (b.k_stride == 1)
        for (int64_t line = 0; line < lines; line += LANES)
            for (int64_t word = 0; word < words; word += LANES)
                pack_any(in_block(to, words, line, word), COLUMNS, &b, line, word, true, false);
    else
        for (int64_t word = 0; word < words; word += LANES)
            for (int64_t line = 0; line < lines; line += LANES)
                pack_any(in_block(to, words, line, word), COLUMNS, &b, line, word, false, false);
}

/* ---- Quantised weights. A band of a few rows is expanded into the first-level cache, and packed
 * from there. The rows are lines if those lie along k, and otherwise there is one for each k. */

enum { BAND_ROWS = LANES * PER_WORD, BAND_WIDTH = 2 * BLOCK };

/* Rows are too short for the processor to see the next band coming. */
static __attribute__((noinline)) void expand_band(float *band, struct quantized from, int64_t rows,
                                                  int64_t stride, int64_t width)
{
    for (int64_t row = 0; row < rows; row++, from.first += stride) {
        uintptr_t next = (uintptr_t)first_block(quantized_at(from, rows * stride));
        for (int64_t byte = 0; byte <= BAND_WIDTH / BLOCK * block_bytes(from.type); byte += 64)
            fetch(next + (uintptr_t)byte);
        dequantize(band + row * BAND_WIDTH, from, width);
    }
}

/* A band has `lines` by `words`, with its padding. */
INLINE void pack_bands(float *to, struct lines b, struct quantized from, int64_t all_words,
                       bool along)
{
    _Alignas(64) float band[BAND_ROWS * BAND_WIDTH];
    const int64_t lines = along ? LANES : BAND_WIDTH, words = along ? BAND_WIDTH / PER_WORD : LANES;
    int64_t all_lines = th_round_up(b.count, COLUMNS);
    int64_t down = th_divide_up(all_lines, lines), deep = th_divide_up(all_words, words);
    for (int64_t number = 0; number < down * deep; number++) {
        int64_t line = (along ? number / deep : number % down) * lines;
        int64_t word = (along ? number % deep : number / down) * words, k = word * PER_WORD;
        struct lines part = {{band, TH_F32},
                             th_min(lines, b.count - line),
                             th_min(words * PER_WORD, b.depth - k),
                             along ? BAND_WIDTH : 1,
                             along ? 1 : BAND_WIDTH,
                             b.rounds};
        expand_band(band, quantized_at(from, line * b.stride + k * b.k_stride),
                    along ? part.count : part.depth, along ? b.stride : b.k_stride,
                    along ? part.depth : part.count);
        for (int64_t i = 0; i < th_min(lines, all_lines - line); i += LANES)
            for (int64_t j = 0; j < th_min(words, all_words - word); j += LANES)
                pack_any(in_block(to, all_words, line + i, word + j), COLUMNS, &part, i, j, along,
                         false);
    }
}

void KERNEL(pack_quantized)(float *to, struct lines b, struct quantized from, int64_t words)
{
    if (b.k_stride == 1)
        pack_bands(to, b, from, words, true);
    else
        pack_bands(to, b, from, words, false);
}
