/* Continuous batching. Each request gets a slot of the KV cache, all slots advance together, and a
 * finished request's slot goes to the next. A prefix that requests share is computed once.
 *
 * Order: th_add_decoding_programs on any job, which may be a training's; compile and load it;
 * th_scheduler_create; th_scheduler_run any number of times; th_scheduler_destroy. */
#ifndef TRAINHOST_PRIVATE_SCHEDULER_H
#define TRAINHOST_PRIVATE_SCHEDULER_H

#include <trainhost/generation.h>
#include <trainhost/private/learner.h>

/* A job's programs for decoding. */
typedef struct th_decoding {
    /* Set these first. */
    int64_t slots;  /* the most requests that advance together */
    int64_t window; /* the tokens that a slot holds; a longer context loses its start */

    /* The steps and then the prefills, each from the smallest up; and last the copy of a slot. */
    int first_program, program_count, steps, prefills;
    int64_t cache_valid_length; /* as in th_model_info */
    bool has_slots;             /* if not, the model takes one row and no padding; see model.h */
    bool rewinds;               /* a slot can go back to any prefix of its context */
    int snapshots;              /* more slots that hold prefixes, if it cannot */
} th_decoding;

enum { TH_SNAPSHOTS = 2 };

/* Appends them to the job. They use the weights that it has, and add the KV cache as scratch state.
 * The device is only asked what it claims. */
TH_API th_status th_add_decoding_programs(const th_learner *learner, const struct device *device,
                                          th_job *job, th_decoding *decoding, th_error *error);

typedef struct th_scheduler th_scheduler;

/* The device, the job and the tokenizer must outlive it. */
TH_API th_status th_scheduler_create(const struct device *device, const th_job *job,
                                     const th_decoding *decoding,
                                     const th_open_tokenizer *tokenizer, th_scheduler **scheduler,
                                     th_error *error);
TH_API void th_scheduler_destroy(th_scheduler *scheduler); /* which may be null */
/* Forgets what the KV cache holds. Call it whenever the weights have changed. */
TH_API void th_scheduler_forget(th_scheduler *scheduler);

/* Refuses counts and settings that are out of range, as th_scheduler_run does. */
TH_API th_status th_check_generation(const th_generation *request, th_error *error);

typedef struct th_requests {
    const th_generation *items;
    int64_t count;
    /* May be null. It is called between programs, with the number of requests that are finished. If
     * it returns false, the run ends with TH_OK, and the unfinished completions have a null text.
     */
    bool (*goes_on)(void *data, int64_t finished);
    void *data;
} th_requests;

/* Gives a completion for each request; their arrays live in the arena. A request's tokens do not
 * depend on the others or on the number of slots, beyond rounding. After th_scheduler_forget, the
 * same requests give the same bits. No ticket of the device may be out. */
TH_API th_status th_scheduler_run(th_scheduler *scheduler, const th_requests *requests,
                                  th_arena *arena, th_completion *completions, th_error *error);

/* Logs how many tokens all its runs have drawn, in how many steps, and how many they reused. */
TH_API void th_scheduler_log(const th_scheduler *scheduler, const th_host *host, th_level level);

#endif
