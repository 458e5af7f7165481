/* The settings that save memory, for the search for a remedy. */
#ifndef SDK_ADVICE_SAVINGS_H
#define SDK_ADVICE_SAVINGS_H

#include <trainhost/private/advice.h>

enum { MOST_BACKEND_SAVINGS = 4 };

/* The ways to save memory, from the one that costs the user least. */
enum saving {
    SMALLER_EVALUATION_BATCH,
    SMALLER_TRAINING_BATCH,
    RECOMPUTE,
    SHARD_OPTIMIZER,
    BACKEND_SAVING, /* the first line of the report's settings_to_try; the others follow */
    MIXED_PRECISION = BACKEND_SAVING + MOST_BACKEND_SAVINGS,
    /* The rest take other hardware, or change what is learned. */
    MORE_REPLICAS,
    STATE_BITS,
    SHORTER_SEQUENCES,
    LORA,
    QUANTIZE, /* int8, then nf4 */
    SAVINGS
};

/* How far each saving is taken. 0 leaves the params alone, and a size halves with each level. */
struct levels {
    int of[SAVINGS];
};

/* 0 for a saving that this job cannot make. */
struct levels highest_levels(const th_misfit *job);
/* Gives the variant, and returns its changes as in "model.mixed_precision to true and ...". Null if
 * they cannot be made. */
const char *apply_savings(th_arena *arena, const th_misfit *job, struct levels levels,
                          th_variant *variant);

#endif
