/* A request to generate text, and its result. */
#ifndef TRAINHOST_GENERATION_H
#define TRAINHOST_GENERATION_H

#include <trainhost/sampling.h>

typedef struct th_generation {
    const int32_t *prompt;
    int64_t prompt_tokens; /* at least 1 */
    int64_t max_tokens;
    /* For a session: tokens to make room for in the KV cache; 0 for the prompt and max_tokens. A
     * later prompt that adds to what the cache holds is not computed again. */
    int64_t cache_tokens;
    th_sampling sampling;
    int64_t first_draw; /* the number of the first random draw, to go on where another call ended */
    bool ignore_eos;
    /* May be null. Gets each new token but the end token, and returns false to stop. */
    bool (*take)(void *data, int32_t token);
    void *data;
    const char *const *stops; /* stop strings, with a null after the last; or null */
    TH_RESERVED(7);
} th_generation;

typedef enum th_finish {
    TH_FINISH_LENGTH, /* it reached max_tokens */
    TH_FINISH_END_TOKEN,
    TH_FINISH_STOP /* a stop string, or `take` */
} th_finish;

typedef struct th_completion {
    /* Every token that was drawn, so with the end token or those that spell the stop string. */
    const int32_t *ids;
    int64_t count;
    /* Without those. It is UTF-8, with U+FFFD for bytes that are not. A NUL follows it, and it may
     * hold others. */
    const char *text;
    int64_t bytes;
    th_finish finish;
    TH_RESERVED(4);
} th_completion;

#endif
