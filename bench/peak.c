/* This processor's matrix peak on all its threads: a loop of nothing but independent multiply-adds.
 * Prints GFLOP/s for each precision as JSON, with 0 for one that it lacks. */
#include <omp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

enum { ROUNDS = 1 << 22, CHAINS = 12, TRIES = 15 };

/* Each returns the operations that it did. */
typedef double loop(void);

#ifdef __x86_64__
#define IN_A_REGISTER "+v"
#else
#define IN_A_REGISTER "+w"
#endif

/* The empty assembly keeps the compiler from working the chains out ahead. */
#define MULTIPLY_ADDS(lanes, step)                                                                 \
    typedef float vec __attribute__((vector_size(4 * (lanes))));                                   \
    vec x = {0}, sums[CHAINS] = {0};                                                               \
    x += 0.37F;                                                                                    \
    __asm__ volatile("" : IN_A_REGISTER(x));                                                       \
    for (int round = 0; round < ROUNDS; round++) {                                                 \
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++)                                  \
        {                                                                                          \
            vec sum = sums[i];                                                                     \
            sum = (step);                                                                          \
            __asm__ volatile("" : IN_A_REGISTER(sum));                                             \
            sums[i] = sum;                                                                         \
        }                                                                                          \
    }

static double narrow(void)
{
    MULTIPLY_ADDS(4, sum * x + x)
    return 2.0 * 4 * CHAINS * ROUNDS;
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static double avx2(void)
{
    MULTIPLY_ADDS(8, _mm256_fmadd_ps(sum, x, x))
    return 2.0 * 8 * CHAINS * ROUNDS;
}

__attribute__((target("avx512f"))) static double avx512(void)
{
    MULTIPLY_ADDS(16, _mm512_fmadd_ps(sum, x, x))
    return 2.0 * 16 * CHAINS * ROUNDS;
}

__attribute__((target("avx512f,avx512bw,avx512bf16"))) static double avx512_bf16(void)
{
    MULTIPLY_ADDS(16, _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)x))
    return 2.0 * 32 * CHAINS * ROUNDS;
}

__attribute__((target("amx-tile,amx-bf16"))) static double amx(void)
{
    static const uint8_t layout[64] = {1, [16] = 64, 0, 64,        0,  64, 0,  64, 0, 64,
                                       0, 64,        0, [48] = 16, 16, 16, 16, 16, 16};
    uint16_t values[16 * 32]; /* zeros would draw less power, and so run faster */
    for (int i = 0; i < 16 * 32; i++)
        values[i] = (uint16_t)(0x3C00 + i * 7919 % 0x300 + i % 2 * 0x8000);
    __asm__ volatile("" : : "r"(values) : "memory");
    _tile_loadconfig(layout);
    _tile_loadd(4, values, 64);
    _tile_loadd(5, values, 64);
    for (int round = 0; round < ROUNDS / 8; round++) {
        _tile_dpbf16ps(0, 4, 5);
        _tile_dpbf16ps(1, 4, 5);
        _tile_dpbf16ps(2, 4, 5);
        _tile_dpbf16ps(3, 4, 5);
    }
    _tile_release();
    return 2.0 * 16 * 16 * 32 * 4 * ROUNDS / 8;
}

static bool has_amx(void)
{
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> 22 & 1 &&
           syscall(SYS_arch_prctl, 0x1023, 18) == 0;
}
#endif

/* The best of several tries, since other work can only slow it. */
static double gflops(loop *run)
{
    double best = 0;
    for (int try = 0; run && try < TRIES; try++) {
        double operations = 0, began = omp_get_wtime();
#pragma omp parallel reduction(+ : operations)
        operations += run();
        double rate = operations / (omp_get_wtime() - began) / 1e9;
        best = rate > best ? rate : best;
    }
    return best;
}

int main(void)
{
    loop *fp32 = narrow, *bf16 = NULL;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        fp32 = __builtin_cpu_supports("avx512f") ? avx512 : avx2;
    if (__builtin_cpu_supports("avx512bf16"))
        bf16 = has_amx() ? amx : avx512_bf16;
#endif
    printf("{\"fp32\": %.1f, \"bf16\": %.1f}\n", gflops(fp32), gflops(bf16));
    return 0;
}
