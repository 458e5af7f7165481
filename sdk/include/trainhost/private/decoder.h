/* A job that only generates, with its own copy of a model's weights. */
#ifndef TRAINHOST_PRIVATE_DECODER_H
#define TRAINHOST_PRIVATE_DECODER_H

#include <trainhost/private/restore.h>
#include <trainhost/private/scheduler.h>

/* Starts zeroed. */
typedef struct th_decoder {
    /* Set these first. */
    struct device *device; /* open, and not yet loaded */
    th_decoding decoding;  /* it gets fewer slots if those asked for do not fit */

    const th_host *host;
    th_job *job;
    int64_t step; /* that of its weights */
    th_scheduler *scheduler;
} th_decoder;

/* Compiles, and loads the weights. Close it even after a failure. */
TH_API th_status th_decoder_open(th_decoder *decoder, const th_learner *learner,
                                 const th_open_tokenizer *tokenizer, const struct weights *weights,
                                 th_error *error);
/* Closes its device too. It is then zeroed again. */
TH_API void th_decoder_close(th_decoder *decoder);
/* Takes the weights of a later step, and empties the KV cache. */
TH_API th_status th_decoder_reload(th_decoder *decoder, const struct weights *weights,
                                   th_error *error);

/* Hands a dataset the completion of each of its prompts. `finished` is false if `goes_on`, which
 * gets the number that are done, has ended the work. */
TH_API th_status th_decoder_complete(th_decoder *decoder, const th_data_table *table,
                                     th_dataset *dataset, int64_t samples,
                                     bool (*goes_on)(int64_t done, int64_t all), bool *finished,
                                     th_error *error);

#endif
