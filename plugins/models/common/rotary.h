/* The keys of rotary positions. */
#ifndef PLUGINS_MODELS_COMMON_ROTARY_H
#define PLUGINS_MODELS_COMMON_ROTARY_H

#include <trainhost/blocks.h>

/* The members of pos_scaling_extra_args. */
extern const th_key rotary_scaling_keys[];

/* Returns the memory of LongRoPE's factors, or null. The caller frees it, even after a failure. */
double *rotary_read(const th_config *params, int64_t head_size, th_rotary *rotary, th_error *error);

#endif
