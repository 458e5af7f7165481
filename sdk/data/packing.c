/* Choosing the sizes of the programs for packed rows. */
#include <trainhost/private/packing.h>

#include <math.h>

enum { GRAIN = 8, MOST_FINE_SIZES = 14 };

#define FINE_RATIO 1.06
#define COARSE_RATIO 1.6

double th_mean_length(const th_lengths *lengths)
{
    double tokens = 0;
    for (int64_t length = 1; length <= lengths->longest; length++)
        tokens += (double)lengths->counts[length] * (double)length;
    return tokens / (double)lengths->samples;
}

static int64_t most_tokens(const th_lengths *lengths, int64_t rows)
{
    int64_t tokens = 0;
    rows *= lengths->sequences;
    for (int64_t length = lengths->longest; length > 0; length--) {
        int64_t taken = th_min(rows, lengths->counts[length]);
        tokens += taken * length;
        rows -= taken;
    }
    return tokens;
}

/* Where the tokens of most micro-batches fall. */
static void usual_tokens(const th_lengths *lengths, int64_t samples, bool buckets, double *low,
                         double *high)
{
    double mean = 0, square = 0,
           rows = (double)th_min(samples, lengths->samples) * lengths->sequences;
    for (int64_t length = 1; length <= lengths->longest; length++) {
        double share =
            (double)lengths->counts[length] / (double)(lengths->samples * lengths->sequences);
        mean += share * (double)length;
        square += share * (double)length * (double)length;
    }
    double spread = sqrt(rows * fmax(0, square - mean * mean));
    *low = fmax(rows * mean - 2 * spread, rows * mean / 4);
    *high = rows * mean + 2.5 * spread;
    if (buckets) {
        *low = rows * mean / 4;
        *high = rows * (double)lengths->longest;
    }
}

int th_packed_sizes(const th_lengths *lengths, int64_t rows, bool buckets, int64_t sizes[MAX_SIZES])
{
    int count = 1;
    double low, high;
    usual_tokens(lengths, rows, buckets, &low, &high);
    double fine = fmax(FINE_RATIO, pow(high / low, 1.0 / MOST_FINE_SIZES));
    int64_t least = th_max(rows * lengths->sequences + 1, (int64_t)(low / 3));
    int64_t size = sizes[0] = th_round_up(th_max(most_tokens(lengths, rows), least), GRAIN);
    while (count < MAX_SIZES) {
        double next = (double)size / ((double)size > low ? fine : COARSE_RATIO);
        if (next > high)
            next = fmax(high, (double)size / COARSE_RATIO);
        size = th_min(size - GRAIN, th_round_up((int64_t)next, GRAIN));
        if (size < least)
            break;
        sizes[count++] = size;
    }
    return count;
}

th_lengths *th_cut_lengths(th_arena *arena, const th_lengths *lengths, int64_t most)
{
    th_lengths cut = *lengths;
    cut.counts = th_arena_copy(arena, cut.counts, (size_t)(cut.longest + 1) * sizeof *cut.counts);
    for (; cut.counts && cut.longest > most; cut.longest--)
        cut.counts[most] += cut.counts[cut.longest];
    return th_arena_copy(arena, &cut, sizeof cut);
}
