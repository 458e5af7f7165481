/* Choosing an instruction set at run time. */
#include "kernels.h"

#include <string.h>

const struct kernels *kernels_named(const char *name)
{
    const struct kernels *usable[3] = {&portable_kernels};
    int count = 1;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        usable[count++] = &avx2_kernels;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        usable[count++] = &avx512_kernels;
#endif
    for (int i = 0; i < count; i++)
        if (strcmp(name, usable[i]->name) == 0)
            return usable[i];
    return strcmp(name, "auto") == 0 ? usable[count - 1] : NULL;
}
