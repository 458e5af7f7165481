/* A sweep through time, with a list of the free gaps. */
#include "extents.h"

#include <stdlib.h>
#include <string.h>

struct gap {
    int64_t start, end;
};

struct ending {
    int64_t time;
    int extent;
};

struct sweep {
    const struct extent *extents;
    struct ending *endings; /* in order, from the next on */
    struct gap *gaps;       /* in order, never touching; the last has no end */
    int gap_count;
};

static int by_time(const void *a, const void *b)
{
    const struct ending *x = a, *y = b;
    return x->time != y->time ? (x->time < y->time ? -1 : 1) : x->extent - y->extent;
}

/* The caller frees `gaps`, which the endings follow. */
static bool begin(struct sweep *s, const struct extent *extents, int count)
{
    size_t gaps = (size_t)count + 2;
    *s = (struct sweep){extents, .gaps = malloc(gaps * (sizeof *s->gaps + sizeof *s->endings)),
                        .gap_count = 1};
    if (!s->gaps)
        return false;
    s->gaps[0] = (struct gap){0, INT64_MAX};
    s->endings = (struct ending *)(s->gaps + gaps);
    for (int i = 0; i < count; i++)
        s->endings[i] = (struct ending){th_max(extents[i].first, extents[i].last), i};
    qsort(s->endings, (size_t)count, sizeof *s->endings, by_time);
    s->endings[count] = (struct ending){INT64_MAX, count};
    return true;
}

/* The first that ends past the offset. */
static int gap_after(const struct sweep *s, int64_t offset)
{
    int low = 0;
    for (int high = s->gap_count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (s->gaps[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Puts the parts that are not empty in place of the gaps from `first` up to `end`. */
static void replace(struct sweep *s, int first, int end, struct gap left, struct gap right)
{
    int parts = (left.end > left.start) + (right.end > right.start);
    memmove(s->gaps + first + parts, s->gaps + end, (size_t)(s->gap_count - end) * sizeof *s->gaps);
    s->gap_count += parts - (end - first);
    if (left.end > left.start)
        s->gaps[first++] = left;
    if (right.end > right.start)
        s->gaps[first] = right;
}

/* False unless it lies within a gap. */
static bool claim(struct sweep *s, struct extent x)
{
    if (x.bytes <= 0)
        return true;
    int at = gap_after(s, x.offset);
    struct gap gap = s->gaps[at];
    if (x.offset < gap.start || x.bytes > gap.end - x.offset)
        return false;
    replace(s, at, at + 1, (struct gap){gap.start, x.offset},
            (struct gap){x.offset + x.bytes, gap.end});
    return true;
}

static void release(struct sweep *s, struct extent x)
{
    struct gap freed = {x.offset, x.offset + x.bytes};
    int first = gap_after(s, x.offset), end = first;
    if (s->gaps[end].start == freed.end)
        freed.end = s->gaps[end++].end;
    if (first > 0 && s->gaps[first - 1].end == freed.start)
        freed.start = s->gaps[--first].start;
    replace(s, first, end, freed, (struct gap){0});
}

/* Frees those whose last use comes before the first of number `next`. */
static void advance(struct sweep *s, int next)
{
    for (; s->endings->time < s->extents[next].first && s->endings->extent < next; s->endings++)
        if (s->extents[s->endings->extent].bytes > 0)
            release(s, s->extents[s->endings->extent]);
}

th_status extents_place(struct extent *extents, int count, th_error *error)
{
    struct sweep s;
    if (!begin(&s, extents, count))
        return th_out_of_memory(error);
    for (int i = 0; i < count; i++) {
        advance(&s, i);
        const struct gap *gap = s.gaps;
        while (gap < s.gaps + s.gap_count - 1 && gap->end - gap->start < extents[i].bytes)
            gap++;
        extents[i].offset = gap->start;
        claim(&s, extents[i]);
    }
    free(s.gaps);
    return TH_OK;
}

th_status extents_find_overlap(const struct extent *extents, int count, int *found, th_error *error)
{
    struct sweep s;
    *found = -1;
    if (!begin(&s, extents, count))
        return th_out_of_memory(error);
    for (int i = 0; i < count && *found < 0; i++) {
        advance(&s, i);
        *found = claim(&s, extents[i]) ? -1 : i;
    }
    free(s.gaps);
    return TH_OK;
}
