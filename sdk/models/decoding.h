/* What running.c needs of decoding.c. */
#ifndef SDK_MODELS_DECODING_H
#define SDK_MODELS_DECODING_H

#include <trainhost/model.h>

/* Declares the inputs of a decoding program. */
th_tokens decoded_tokens(th_graph *g, th_build request);

#endif
