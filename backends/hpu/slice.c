/* Choosing a bundle's slices: large ones start the engines less often and load shared operands
 * less, and small ones fit, and fill the pipeline sooner. */
#include "compiler.h"

#include <math.h>
#include <string.h>

/* More would make recipes too long to hold. */
enum { MOST_ROW_SLICES = 1 << 12, MOST_TILES = 1 << 18, MAX_STEPS = 64 };

struct search {
    struct draft draft, *best;
    struct schedule *schedule;
    bool failed; /* for want of memory */
    /* A first pass finds the most promising slices, whose time then rules most others out. */
    bool scouting;
    double promise;
    int64_t promising[LOOPS];
};

static void time_draft(struct search *s)
{
    s->failed |= !schedule_draft(&s->draft, s->schedule);
    if (!s->failed && s->draft.bundle.seconds < s->best->bundle.seconds)
        memcpy(s->best, &s->draft, sizeof s->draft);
}

static void try_slices(struct search *s, const int64_t each[LOOPS])
{
    if (!slice_draft(&s->draft, each))
        return;
    double least = least_seconds(&s->draft);
    if (s->scouting && least < s->promise) {
        s->promise = least;
        memcpy(s->promising, each, sizeof s->promising);
    }
    if (!s->scouting && least < s->best->bundle.seconds &&
        memcmp(each, s->promising, sizeof s->promising) != 0)
        time_draft(s);
}

/* The steps that cut a loop into 1, 2, 3, 4, 6, 8, 12... parts, in whole tiles where they hold any.
 */
static int list_steps(int64_t units, int64_t tile, int64_t most_parts, int64_t steps[MAX_STEPS])
{
    int count = 0;
    for (int64_t parts = 1; parts <= most_parts && (count == 0 || steps[count - 1] > 1);
         parts = parts & (parts - 1) ? parts / 3 * 4 : th_divide_up(3 * parts, 2)) {
        int64_t each = th_divide_up(units, parts);
        each = each > tile ? th_min(th_round_up(each, tile), units) : each;
        if (count == 0 || each < steps[count - 1])
            steps[count++] = each;
    }
    return count;
}

/* Finer slices than these spend longer on starting than the best takes in all. */
static double most_slices(const struct search *s, double multiplying)
{
    double starting = (s->scouting ? s->promise : s->best->bundle.seconds) - multiplying;
    return fmin(MOST_TILES, starting / s->draft.chip->slice_start);
}

/* Steps come coarsest first, so an inner loop ends at its first that is too fine. */
static void try_all(struct search *s)
{
    const struct bundle *b = &s->draft.bundle;
    int64_t steps[LOOPS][MAX_STEPS];
    int counts[LOOPS];
    for (int i = 0; i < LOOPS; i++)
        counts[i] = list_steps(b->loops[i].units, b->tiled ? s->draft.chip->tiles[0].rows : 1,
                               b->tiled ? MOST_TILES : MOST_ROW_SLICES, steps[i]);
    double multiplying = least_multiplying(&s->draft);
    for (int outer = 0; outer < counts[0] * counts[1]; outer++) {
        int64_t each[LOOPS] = {steps[0][outer / counts[1]], steps[1][outer % counts[1]]};
        double slices = (double)th_divide_up(b->loops[0].units, each[0]) *
                        (double)th_divide_up(b->loops[1].units, each[1]);
        for (int inner = 0; inner < counts[2]; inner++) {
            each[2] = steps[2][inner];
            if (slices * (double)th_divide_up(b->loops[2].units, each[2]) >
                most_slices(s, multiplying))
                break;
            try_slices(s, each);
        }
    }
}

static void search(struct search *s)
{
    s->scouting = true;
    s->promise = s->best->bundle.seconds;
    s->promising[0] = 0;
    try_all(s);
    if (s->promising[0] == 0)
        return;
    s->scouting = false;
    slice_draft(&s->draft, s->promising);
    time_draft(s);
    try_all(s);
}

/* Any node can work in HBM, in its finest slices, which needs no SRAM. */
static void leave_in_hbm(struct search *s)
{
    struct bundle *b = &s->draft.bundle;
    int64_t steps[MAX_STEPS];
    int count = list_steps(b->loops[0].units, 1, MOST_ROW_SLICES, steps);
    for (struct slot *slot = b->slots; slot < b->slots + b->slot_count; slot++) {
        slot->home = IN_HBM;
        slot->loaded = slot->stored = false;
    }
    slice_draft(&s->draft, (int64_t[LOOPS]){steps[count - 1], 1, 1});
    if (least_seconds(&s->draft) < s->best->bundle.seconds)
        time_draft(s);
}

th_status best_bundle(const struct survey *survey, int first, int count, struct schedule *schedule,
                      struct draft *best, th_error *error)
{
    struct search s = {.best = best, .schedule = schedule};
    bool tiled = false;
    best->bundle.seconds = INFINITY;
    for (int order = 0; count == 1 && order < 2; order++)
        if ((tiled = draft_tiles(survey, first, order, &s.draft)))
            search(&s);
    for (int sliced = 1; !tiled && sliced >= 0; sliced--)
        if (draft_rows(survey, first, count, sliced, &s.draft))
            search(&s);
    if (count == 1 && (draft_rows(survey, first, 1, true, &s.draft) ||
                       draft_rows(survey, first, 1, false, &s.draft)))
        leave_in_hbm(&s);
    return s.failed ? th_out_of_memory(error) : TH_OK;
}
