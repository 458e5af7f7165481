/* Every multiplier that this processor has, and the bf16 ones on emulated instructions, against
 * sums in double precision. */
#include "../../backends/common/kernels/gemm/gemm.h"
#include "unit.h"

extern const struct multiplier emulated_dot_multiplier, emulated_amx_multiplier;

enum { TRIALS = 60, THIN_TRIALS = 24, GAP = 3, MAX_THREADS = 64 };

/* Exactly as large as it must be, so that the sanitizers see any overrun. */
static float *random_floats(struct dice *dice, int64_t count)
{
    float *values = malloc((size_t)count * sizeof *values);
    require(values, "out of memory");
    th_random_uniform((th_random_run){{dice->seed, (uint32_t)++dice->rolls}}, 0, count, values);
    for (int64_t i = 0; i < count; i++)
        values[i] -= 0.5F;
    return values;
}

static double element(struct source x, int64_t at)
{
    return x.type == TH_BF16 ? th_bf16_to_float(((const uint16_t *)x.data)[at])
                             : ((const float *)x.data)[at];
}

static double rounded(double value)
{
    return th_bf16_to_float(th_float_to_bf16((float)value));
}

static th_type random_type(struct dice *dice, bool bf16)
{
    return bf16 && roll(dice, 2) ? TH_BF16 : TH_F32;
}

static struct source random_source(struct dice *dice, int64_t count, bool bf16)
{
    float *values = random_floats(dice, count);
    if (random_type(dice, bf16) == TH_F32)
        return (struct source){values};
    uint16_t *halves = malloc((size_t)count * sizeof *halves);
    require(halves, "out of memory");
    for (int64_t i = 0; i < count; i++)
        halves[i] = th_float_to_bf16(values[i]);
    free(values);
    return (struct source){halves, TH_BF16};
}

static struct matrix random_matrix(struct dice *dice, int64_t rows, int64_t columns, bool bf16)
{
    bool by_rows = roll(dice, 2);
    int64_t gap = roll(dice, 2) * GAP, stride = (by_rows ? columns : rows) + gap;
    struct source x = random_source(dice, (by_rows ? rows : columns) * stride - gap, bf16);
    return (struct matrix){x.data, by_rows ? stride : 1, by_rows ? 1 : stride, x.type};
}

/* Mostly small; and in turn, one side past a block of it. The results have only their types, and
 * the addend is the epilogue's, until `multiply` places them. */
static struct gemm random_gemm(struct dice *dice, bool bf16)
{
    int64_t sides[3];
    for (int i = 0; i < 3; i++)
        sides[i] = 1 + (roll(dice, 5) ? roll(dice, dice->seed % 4 == (uint32_t)i ? 1700 : 70) : 0);
    struct gemm p = {sides[0], sides[1], sides[2], .c_stride = sides[1] + GAP};
    struct epilogue *e = &p.epilogue;
    p.a = random_matrix(dice, p.m, p.k, bf16);
    p.b = random_matrix(dice, p.k, p.n, bf16);
    p.bias = roll(dice, 2) ? random_floats(dice, p.n) : NULL;
    e->stride = p.c_stride;
    if (roll(dice, 2))
        e->addend = random_source(dice, p.m * e->stride, bf16);
    e->activation = roll(dice, 2) ? TH_RELU : 0;
    if (e->activation && roll(dice, 2))
        e->slope_at = random_source(dice, p.m * e->stride, bf16);
    e->result.type = random_type(dice, bf16);
    e->activated.type = random_type(dice, bf16);
    return p;
}

static double operand(struct matrix x, int64_t row, int64_t column, bool rounds)
{
    double value = element(matrix_at(x, row, column), 0);
    return rounds ? rounded(value) : value;
}

static double expected_at(const struct gemm *p, int64_t i, int64_t j, bool rounds)
{
    const struct epilogue *e = &p->epilogue;
    int64_t at = i * e->stride + j;
    double sum = (p->bias ? p->bias[j] : 0) + (e->addend.data ? element(e->addend, at) : 0);
    for (int64_t k = 0; k < p->k; k++)
        sum += operand(p->a, i, k, rounds) * operand(p->b, k, j, rounds);
    return e->slope_at.data && element(e->slope_at, at) <= 0 ? 0 : sum;
}

static float *new_nans(int64_t count, bool filled)
{
    float *values = malloc((size_t)count * sizeof *values + 1);
    require(values, "out of memory");
    return memset(values, 0xFF, filled ? (size_t)count * sizeof *values : 0);
}

/* The result, and in the second half the activation's. Gaps hold NaN, as does all scratch memory.
 */
static float *multiply(struct team team, struct gemm p, bool in_place)
{
    struct epilogue *e = &p.epilogue;
    float *results = new_nans(2 * p.m * e->stride, true);
    float *scratch = new_nans(team.threads * gemm_scratch(p.m, p.n), team.threads == 1);
    team.packed = new_nans(team.threads * gemm_room(team.multiplier), team.threads == 1);
    struct sink result = {results, e->result.type};
    if (in_place && e->addend.data && e->addend.type == result.type) {
        for (int64_t at = 0; at < p.m * e->stride; at += e->stride)
            team.kernels->convert(sink_at(result, at), source_at(e->addend, at), p.n);
        e->addend.data = results;
    }
    p.c = result.type == TH_F32 ? results : scratch;
    e->result.data = result.type == TH_F32 ? NULL : results;
    if (result.type == TH_F32 && e->addend.type == TH_F32) {
        p.addend = e->addend.data;
        e->addend.data = NULL;
    }
    e->activated.data = e->activation && !e->slope_at.data ? results + p.m * e->stride : NULL;
    gemm_run(&team, &p);
    free(team.packed);
    free(scratch);
    return results;
}

/* A bf16 result must be the rounding of a sum that is right to fp32's precision. */
static bool is_right(struct source got, int64_t at, double expected, int64_t k)
{
    double allowed = 1e-6 * sqrt((double)k), low = expected - allowed, high = expected + allowed;
    double value = element(got, at);
    return got.type == TH_BF16 ? value >= rounded(low) && value <= rounded(high)
                               : value > low && value < high;
}

static void require_right(const struct gemm *p, const float *results, const struct multiplier *m,
                          uint32_t seed)
{
    const struct epilogue *e = &p->epilogue;
    struct source c = {results, e->result.type};
    struct source activated = {results + p->m * e->stride, e->activated.type};
    bool one_row =
        p->m == 1 && p->a.type == TH_F32 && p->a.column_stride == 1 && p->b.row_stride == 1;
    for (int64_t at = 0; at < p->m * e->stride; at++) {
        int64_t i = at / e->stride, j = at % e->stride;
        double expected = j < p->n ? expected_at(p, i, j, m->bits == 8 && !one_row) : NAN;
        require(j < p->n ? is_right(c, at, expected, p->k) : isnan(element(c, at)),
                "%s, seed %u: [%d, %d] is %g, not %g", m->name, seed, (int)i, (int)j,
                element(c, at), expected);
        if (e->activation && !e->slope_at.data && j < p->n)
            assert_true(is_right(activated, at, fmax(expected, 0), p->k));
    }
}

static void discard(const void *memory)
{
    void *own;
    memcpy(&own, &memory, sizeof own);
    free(own);
}

static void check_gemm(const struct kernels *kernels, const struct multiplier *m, struct gemm p,
                       uint32_t seed)
{
    float *alone = multiply((struct team){m, kernels, 1}, p, false);
    float *shared = multiply((struct team){m, kernels, seed % 7 ? 3 : MAX_THREADS}, p, true);
    require_right(&p, alone, m, seed);
    require(memcmp(alone, shared, 2 * (size_t)(p.m * p.c_stride) * sizeof(float)) == 0,
            "%s, seed %u: the threads change the bits", m->name, seed);
    const void *all[] = {alone,
                         shared,
                         p.a.data,
                         p.b.data,
                         p.bias,
                         p.epilogue.addend.data,
                         p.epilogue.slope_at.data};
    for (int i = 0; i < TH_COUNT(all); i++)
        discard(all[i]);
}

/* Weights of each type in turn, whose columns are whole blocks or not. */
static void check_thin(const struct kernels *kernels, const struct multiplier *m, uint32_t seed)
{
    static const th_type types[] = {TH_F32, TH_BF16, TH_Q8, TH_NF4};
    static const int64_t depths[] = {101, 128, 203, 576, 1024, 1100};
    struct dice dice = {seed};
    th_type type = types[seed % TH_COUNT(types)];
    struct gemm p = {5 + roll(&dice, 45), 12 + roll(&dice, 40),
                     depths[seed / TH_COUNT(types) % TH_COUNT(depths)]};
    float *x = random_floats(&dice, p.m * p.k), *values = random_floats(&dice, p.n * p.k);
    float *bias = random_floats(&dice, p.n);
    void *weights = malloc((size_t)th_bytes_of(type, p.n * p.k));
    require(weights, "out of memory");
    th_from_floats(type, values, p.n * p.k, weights);
    p.a = (struct matrix){x, p.k, 1};
    p.b = (struct matrix){weights, 1, p.k, type};
    p.bias = bias;
    p.c_stride = p.epilogue.stride = p.n;
    struct multiplier packing = *m;
    packing.run_thin = NULL;
    float *thin = multiply((struct team){m, kernels, 1}, p, false);
    float *packed = multiply((struct team){&packing, kernels, 1}, p, false);
    require(memcmp(thin, packed, (size_t)(p.m * p.n) * sizeof *thin) == 0,
            "%s, seed %u: a few rows get other bits than they would among many", m->name, seed);
    void *all[] = {x, values, bias, weights, thin, packed};
    for (int i = 0; i < TH_COUNT(all); i++)
        free(all[i]);
}

static void check(const struct kernels *kernels, const struct multiplier *m)
{
    for (uint32_t seed = 0; m->run_thin && seed < THIN_TRIALS; seed++)
        check_thin(kernels, m, seed);
    for (uint32_t seed = 0; seed < TRIALS; seed++) {
        struct dice dice = {seed};
        check_gemm(kernels, m, random_gemm(&dice, m != &openblas_multiplier), seed);
    }
}

static void check_instruction_set(const char *name)
{
    const struct kernels *kernels = kernels_named(name);
    if (!kernels) {
        skip();
    } else {
        check(kernels, kernels->multiplier);
        check(kernels, kernels->rounding);
    }
}

static void check_bf16_hardware(const char *name)
{
    const struct multiplier *multiplier = bf16_multiplier_named(name);
    if (!multiplier)
        skip();
    else
        check(kernels_named("auto"), multiplier);
}

TEST(the_portable_kernels_multiply_rightly_on_any_number_of_threads)
{
    check_instruction_set("portable");
}

TEST(so_do_the_avx2_kernels)
{
    check_instruction_set("avx2");
}

TEST(so_do_the_avx512_kernels)
{
    check_instruction_set("avx512");
}

TEST(so_does_openblas)
{
    th_error error = {0};
    require_ok(openblas_load(&(const char *){NULL}, &error), error);
    check(kernels_named("auto"), &openblas_multiplier);
}

TEST(so_do_the_avx512_bf16_kernels)
{
    check_bf16_hardware("avx512");
}

TEST(so_do_the_amx_kernels)
{
    check_bf16_hardware("amx");
}

TEST(so_do_the_bf16_kernels_on_emulated_instructions)
{
#ifdef HAVE_X86_BF16
    check(kernels_named("auto"), &emulated_dot_multiplier);
    check(kernels_named("auto"), &emulated_amx_multiplier);
#else
    skip();
#endif
}

TEST(a_bf16_result_larger_than_the_scratch_memory_is_made_in_pieces)
{
    const struct kernels *kernels = kernels_named("auto");
    struct dice dice = {1};
    struct gemm p = {700, 2000, 3, .c_stride = 2000, .epilogue = {2000, .result.type = TH_BF16}};
    p.a = random_matrix(&dice, p.m, p.k, true);
    p.b = random_matrix(&dice, p.k, p.n, true);
    assert_true(gemm_scratch(p.m, p.n) < p.m * p.n);
    check_gemm(kernels, kernels->multiplier, p, dice.seed);
}

/* The matmuls of GPT-2's step on 1,024 tokens. */
TEST(sixty_four_threads_get_even_shares)
{
    static const int64_t shapes[][3] = {{1024, 768, 768}, {1024, 3072, 768}, {768, 3072, 1024},
                                        {768, 768, 1024}, {512, 50257, 768}, {512, 768, 50257},
                                        {50257, 768, 512}};
    struct team team = {kernels_named("auto")->multiplier, .threads = MAX_THREADS};
    for (int i = 0; i < TH_COUNT(shapes); i++) {
        struct gemm p = {shapes[i][0], shapes[i][1], shapes[i][2]};
        struct tiling t = gemm_tiling(&team, &p, 1);
        int64_t busiest = th_divide_up(t.count, MAX_THREADS) * t.rows * t.columns;
        require(10 * p.m * p.n >= 8 * busiest * MAX_THREADS, "shape %d: %d tiles", i, (int)t.count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_portable_kernels_multiply_rightly_on_any_number_of_threads),
        cmocka_unit_test(so_do_the_avx2_kernels),
        cmocka_unit_test(so_do_the_avx512_kernels),
        cmocka_unit_test(so_does_openblas),
        cmocka_unit_test(so_do_the_avx512_bf16_kernels),
        cmocka_unit_test(so_do_the_amx_kernels),
        cmocka_unit_test(so_do_the_bf16_kernels_on_emulated_instructions),
        cmocka_unit_test(a_bf16_result_larger_than_the_scratch_memory_is_made_in_pieces),
        cmocka_unit_test(sixty_four_threads_get_even_shares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
