/* A language model on a device of its own, with its KV cache. */
#ifndef TRAINHOST_PRIVATE_DECODER_H
#define TRAINHOST_PRIVATE_DECODER_H

#include <trainhost/private/learner.h>
#include <trainhost/private/restore.h>
#include <trainhost/tokenizer.h>

/* Starts zeroed. */
typedef struct th_decoder {
    struct device device;
    const th_host *host;
    th_job *job;
    int64_t window;     /* the most tokens that it sees; 0 until it is compiled */
    int64_t vocabulary; /* the logits that it gives */
    int64_t step;       /* that of its weights */
    char *inputs, *outputs;
    th_ids context;
    int64_t fed;                /* how many of those the cache holds */
    int64_t cache_valid_length; /* as in th_model_info */
} th_decoder;

/* Compiles for its device, which must be open, and loads the weights. */
TH_API th_status th_decoder_open(th_decoder *decoder, const th_learner *learner,
                                 const struct weights *weights, int64_t window, th_error *error);
/* It is then zeroed again. */
TH_API void th_decoder_close(th_decoder *decoder);
/* Takes the weights of a later step, and empties the cache. */
TH_API th_status th_decoder_reload(th_decoder *decoder, const struct weights *weights,
                                   th_error *error);

/* Replaces the context. The cache is kept if the new one only adds to what it holds. */
TH_API th_status th_decoder_set(th_decoder *decoder, const int32_t *ids, int64_t count,
                                th_error *error);
TH_API th_status th_decoder_add(th_decoder *decoder, int32_t token, th_error *error);
/* Those of the token after the context, valid until the next call. */
TH_API th_status th_decoder_logits(th_decoder *decoder, const float **logits, th_error *error);

#endif
