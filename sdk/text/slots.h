/* The host's view of the KV cache: which tokens each slot holds, and the runs that change that. */
#ifndef SDK_TEXT_SLOTS_H
#define SDK_TEXT_SLOTS_H

#include <trainhost/private/scheduler.h>

struct slot {
    th_ids context;
    int64_t fed;  /* how many of those the device holds */
    bool is_long; /* they were fed as part of a context longer than cache_valid_length */
};

/* Starts zeroed. */
struct slots {
    const struct device *device;
    const th_job *job;
    th_decoding decoding;
    struct slot *items; /* those for requests, and then the snapshots */
    int64_t count;
    int64_t vocabulary; /* the logits of a row */
    char *inputs, *outputs;
    bool has_run;
};

/* Close them even after a failure. */
th_status slots_open(struct slots *slots, const struct device *device, const th_job *job,
                     const th_decoding *decoding, th_error *error);
void slots_close(struct slots *slots);

/* How many of a context's first tokens a slot could supply. That is never all of them, as the last
 * one must be fed to get logits. */
int64_t slot_offer(const struct slots *slots, int64_t slot, const int32_t *ids, int64_t count);
/* Gives the target this context, of which it takes what the source offers. They may be one slot. */
th_status slot_assign(struct slots *slots, int64_t target, int64_t source, const int32_t *ids,
                      int64_t count, th_error *error);
/* Adds a token to the context. Positions cannot slide, so one that overflows starts again from its
 * last half. */
th_status slot_append(struct slots *slots, int64_t number, int32_t token, th_error *error);

/* One run towards having fed `until` tokens, which must be more than it has. */
th_status slot_prefill(struct slots *slots, int64_t slot, int64_t until, th_error *error);
/* Feeds each of these slots its next token. The logits, [count, vocabulary], last until the next
 * run. */
th_status slots_step(struct slots *slots, const int64_t *rows, int64_t count, const float **logits,
                     th_error *error);

int64_t common_prefix(const int32_t *a, const int32_t *b, int64_t most);

#endif
