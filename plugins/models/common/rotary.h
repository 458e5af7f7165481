/* Rotary positions: their keys, and the tables of angles. */
#ifndef PLUGINS_MODELS_COMMON_ROTARY_H
#define PLUGINS_MODELS_COMMON_ROTARY_H

#include <trainhost/model.h>

struct rotary {
    int64_t head_size, turned; /* the first `turned` elements of a head rotate */
    double theta, factor;
    /* Waves that turn fewer than `low` times in the original context are stretched by the factor,
     * and those that turn more than `high` times are kept. The two differ in the blend between. */
    enum { LINEAR_SCALING, LLAMA3_SCALING, YARN_SCALING } scaling;
    double low, high, original_length;
    double extrapolation, amplitude; /* yarn's: how far fast waves are kept, and their height */
};

struct angles {
    th_value cos, sin; /* [positions, head_size / 2] */
};

/* The members of pos_scaling_extra_args. */
extern const th_key rotary_scaling_keys[];
/* llama3 takes those before LLAMA3_END, and yarn those from YARN_FIRST on. */
enum { YARN_FIRST = 2, LLAMA3_END = 3 };

void rotary_read(const th_config *params, int64_t head_size, struct rotary *rotary,
                 th_error *error);
struct angles rotary_angles(th_graph *g, const struct rotary *rotary, int64_t positions);

#endif
