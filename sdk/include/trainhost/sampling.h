/* Drawing the next token from a language model's logits. */
#ifndef TRAINHOST_SAMPLING_H
#define TRAINHOST_SAMPLING_H

#include <trainhost/base.h>

/* As in transformers. Zeros choose the likeliest token, and turn each other setting off. */
typedef struct th_sampling {
    double temperature;
    int64_t top_k;
    double top_p;
    double repetition_penalty;
    uint64_t seed;
    /* Requests with one seed draw different numbers if their keys differ: {row, answer, step}, say.
     */
    uint32_t key[3];
    TH_RESERVED(6);
} th_sampling;

/* The draw is a pure function of the seed, the key and `number`, which counts the tokens drawn
 * before. `context` has the tokens that the penalty applies to. Fails if a logit is not finite. */
TH_API th_status th_sample_token(const th_sampling *sampling, int64_t number, const float *logits,
                                 int64_t vocabulary, const int32_t *context, int64_t context_count,
                                 int32_t *token, th_error *error);

#endif
