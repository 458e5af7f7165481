/* Rotary positions. A plain loop, which the compiler turns into vectors. */
#include "vector.h"

void KERNEL(rope)(float *y, const float *x, const float *cos, const float *sin, float direction,
                  int64_t heads, int64_t pairs)
{
    for (int64_t head = 0; head < heads; head++, x += 2 * pairs, y += 2 * pairs) {
#pragma omp simd /* y may be x, but no pair reads another */
        for (int64_t i = 0; i < pairs; i++) {
            float first = x[2 * i], second = x[2 * i + 1], c = cos[i], s = direction * sin[i];
            y[2 * i] = first * c - second * s;
            y[2 * i + 1] = second * c + first * s;
        }
    }
}
