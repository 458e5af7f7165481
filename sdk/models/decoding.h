/* What the rest of the SDK needs of decoding.c. */
#ifndef SDK_MODELS_DECODING_H
#define SDK_MODELS_DECODING_H

#include <trainhost/model.h>

/* Declares the inputs of a decoding program. */
th_tokens decoded_tokens(th_graph *g, th_build request);
/* Of a job that only decodes: whether it has no recurrent state, nor any other besides. */
bool keeps_only_kv_caches(const th_job *job);

#endif
