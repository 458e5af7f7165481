/* Choosing the sizes of the programs for packed rows. */
#include <trainhost/private/packing.h>

#include <math.h>

enum { GRAIN = 8, MOST_FINE_SIZES = 14 };

#define FINE_RATIO 1.06
#define COARSE_RATIO 1.6

th_lengths *th_new_lengths(th_arena *arena, int64_t length, int sequences, bool shared)
{
    th_lengths all = {th_arena_alloc(arena, (size_t)(length + 1) * sizeof *all.counts),
                      .sequences = sequences};
    if (shared)
        all.shared = th_arena_alloc(arena, (size_t)(length * sequences + 1) * sizeof *all.shared);
    return arena->failed ? NULL : th_arena_copy(arena, &all, sizeof all);
}

void th_count_sample(th_lengths *all, const int64_t *lengths, int64_t prefix)
{
    int64_t tokens = 0;
    for (int sequence = 0; sequence < all->sequences; sequence++) {
        all->counts[lengths[sequence]]++;
        all->longest = th_max(all->longest, lengths[sequence]);
        tokens += lengths[sequence] - th_shared_tokens(lengths, prefix, sequence);
    }
    all->samples++;
    if (!all->shared)
        return;
    all->shared[tokens]++;
    all->largest = th_max(all->largest, tokens);
}

/* The pieces that are packed: sequences, or whole samples if their sequences share a prefix. */
struct pieces {
    const int64_t *counts;
    int64_t longest, per_sample;
};

static struct pieces pieces_of(const th_lengths *lengths)
{
    return lengths->shared ? (struct pieces){lengths->shared, lengths->largest, 1}
                           : (struct pieces){lengths->counts, lengths->longest, lengths->sequences};
}

double th_mean_length(const th_lengths *lengths)
{
    struct pieces pieces = pieces_of(lengths);
    double tokens = 0;
    for (int64_t length = 1; length <= pieces.longest; length++)
        tokens += (double)pieces.counts[length] * (double)length;
    return tokens / (double)lengths->samples;
}

static int64_t most_tokens(const th_lengths *lengths, int64_t rows)
{
    struct pieces pieces = pieces_of(lengths);
    int64_t tokens = 0;
    rows *= pieces.per_sample;
    for (int64_t length = pieces.longest; length > 0; length--) {
        int64_t taken = th_min(rows, pieces.counts[length]);
        tokens += taken * length;
        rows -= taken;
    }
    return tokens;
}

/* Where the tokens of most micro-batches fall. */
static void usual_tokens(const th_lengths *lengths, int64_t samples, bool buckets, double *low,
                         double *high)
{
    struct pieces pieces = pieces_of(lengths);
    double mean = 0, square = 0,
           rows = (double)(th_min(samples, lengths->samples) * pieces.per_sample);
    for (int64_t length = 1; length <= pieces.longest; length++) {
        double share =
            (double)pieces.counts[length] / (double)(lengths->samples * pieces.per_sample);
        mean += share * (double)length;
        square += share * (double)length * (double)length;
    }
    double spread = sqrt(rows * fmax(0, square - mean * mean));
    *low = fmax(rows * mean - 2 * spread, rows * mean / 4);
    *high = rows * mean + 2.5 * spread;
    if (buckets) {
        *low = rows * mean / 4;
        *high = rows * (double)pieces.longest;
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

/* A copy of a histogram in which no length is over `most`. */
static int64_t *cut_counts(th_arena *arena, const int64_t *counts, int64_t *longest, int64_t most)
{
    int64_t *cut = th_arena_copy(arena, counts, (size_t)(*longest + 1) * sizeof *counts);
    for (; cut && *longest > most; --*longest)
        cut[most] += cut[*longest];
    return cut;
}

/* For samples that share prefixes this is an upper bound, since a cut may shorten those too. */
th_lengths *th_cut_lengths(th_arena *arena, const th_lengths *lengths, int64_t most)
{
    th_lengths cut = *lengths;
    cut.counts = cut_counts(arena, cut.counts, &cut.longest, most);
    if (cut.shared)
        cut.shared = cut_counts(arena, cut.shared, &cut.largest, most * cut.sequences);
    return th_arena_copy(arena, &cut, sizeof cut);
}
