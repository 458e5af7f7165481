/* Searching for settings with which a job would fit. A remedy is a variant that was compiled, and
 * did fit. */
#include "savings.h"

#include <math.h>

/* For a set of savings. */
#define WITH(saving) (1U << (saving))

/* A variant on its way to fitting. */
struct search {
    const th_misfit *job;
    struct levels levels;
    double fullness;
    bool rough; /* as in th_variant */
};

static double fullness_at(const struct search *s, struct levels levels)
{
    th_arena arena = {0};
    th_variant variant;
    bool made = apply_savings(&arena, s->job, levels, &variant);
    variant.rough = s->rough;
    double fullness = made ? s->job->fullness(s->job, &variant) : HUGE_VAL;
    th_arena_free(&arena);
    return fullness;
}

/* Takes a saving as far as it compiles, unless that needs more memory than before. Mixed precision
 * can, where it adds a bf16 copy of the weights. */
static bool take_saving(struct search *s, int saving)
{
    struct levels levels = s->levels;
    double fullness = HUGE_VAL;
    for (int level = highest_levels(s->job).of[saving]; level > 0 && isinf(fullness); level--) {
        levels.of[saving] = level;
        fullness = fullness_at(s, levels);
    }
    if (isinf(fullness) || fullness > s->fullness)
        return false;
    s->levels = levels;
    s->fullness = fullness;
    return true;
}

/* Bisects for the lowest level at which the variant still fits. */
static void relax_saving(struct search *s, int saving)
{
    for (int low = 0; low < s->levels.of[saving];) {
        struct levels levels = s->levels;
        levels.of[saving] = (low + levels.of[saving]) / 2;
        if (fullness_at(s, levels) <= 1)
            s->levels = levels;
        else
            low = levels.of[saving] + 1;
    }
}

/* Takes the costly savings in the set, and cheap ones beside them. It then gives back all that it
 * can, the costliest first. False if they are not enough. */
static bool search_levels(struct search *s, unsigned costly)
{
    struct levels most = highest_levels(s->job);
    for (int saving = MORE_REPLICAS; saving < SAVINGS; saving++)
        if (costly & WITH(saving) && most.of[saving] == 0)
            return false;
    for (int saving = MORE_REPLICAS; saving < SAVINGS; saving++)
        if (costly & WITH(saving) && !take_saving(s, saving))
            return false;
    for (int saving = 0; saving < MORE_REPLICAS && (costly || s->fullness > 1); saving++)
        take_saving(s, saving);
    if (s->fullness > 1)
        return false;
    for (int saving = SAVINGS - 1; saving >= 0; saving--)
        relax_saving(s, saving);
    return true;
}

static bool is_packed(const th_misfit *job)
{
    bool packed = false;
    for (int i = 0; i < job->input_count; i++)
        packed |= job->inputs[i].lengths != NULL;
    return packed;
}

/* The settings in words, or null if there are none. Packed rows have many programs, so their search
 * is rough, and is repeated in full only if what it found does not fit after all. */
static const char *find_way(th_arena *arena, const th_misfit *job, unsigned costly)
{
    struct search exact = {job, .fullness = th_job_fullness(job->report)}, rough = exact;
    rough.rough = true;
    if (is_packed(job)) {
        if (!search_levels(&rough, costly))
            return NULL;
        if (fullness_at(&exact, rough.levels) <= 1)
            return apply_savings(arena, job, rough.levels, &(th_variant){0});
    }
    return search_levels(&exact, costly) ? apply_savings(arena, job, exact.levels, &(th_variant){0})
                                         : NULL;
}

/* Each of the ways that fits, in words; or null. One that only adds to an earlier one is not tried.
 */
static const char *find_ways(th_arena *arena, const th_misfit *job, const unsigned *ways, int count)
{
    const char *words = NULL;
    unsigned found = 0; /* a bit for each of `ways` */
    for (int i = 0; i < count; i++) {
        bool is_needless = false;
        for (int earlier = 0; earlier < i; earlier++)
            is_needless |= found & 1U << earlier && !(ways[earlier] & ~ways[i]);
        const char *way = is_needless ? NULL : find_way(arena, job, ways[i]);
        if (!way)
            continue;
        found |= 1U << i;
        words = words ? th_arena_printf(arena, "%s, or %s", words, way)
                      : th_arena_printf(arena, "it fits if you set %s", way);
    }
    return words;
}

const char *th_find_remedy(th_arena *arena, const th_misfit *job)
{
    /* The user is offered the ways of the first round that has any. */
    static const struct {
        int count;
        unsigned costly[6];
    } rounds[] = {
        {1, {0}},
        {6,
         {WITH(MORE_REPLICAS), WITH(STATE_BITS), WITH(SHORTER_SEQUENCES), WITH(LORA),
          WITH(QUANTIZE), WITH(LORA) | WITH(QUANTIZE)}},
        {6,
         {WITH(SHORTER_SEQUENCES) | WITH(MORE_REPLICAS), WITH(SHORTER_SEQUENCES) | WITH(STATE_BITS),
          WITH(SHORTER_SEQUENCES) | WITH(LORA), WITH(SHORTER_SEQUENCES) | WITH(QUANTIZE),
          WITH(STATE_BITS) | WITH(QUANTIZE),
          WITH(SHORTER_SEQUENCES) | WITH(LORA) | WITH(QUANTIZE)}},
    };
    const char *remedy = NULL, *advice = job->report->modelled.remedy;
    for (int round = 0; round < TH_COUNT(rounds) && !remedy; round++)
        remedy = find_ways(arena, job, rounds[round].costly, rounds[round].count);
    if (remedy)
        return remedy;
    return th_arena_printf(arena, "no setting that was tried makes it fit, so %s%s",
                           advice ? "here is the backend's own advice: "
                                  : "it takes a smaller model or more memory",
                           advice ? advice : "");
}
