/* What every unit test includes. */
#ifndef TESTS_UNIT_UNIT_H
#define TESTS_UNIT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka.h needs the four above. */
#include <cmocka.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/random.h>

/* Declares a test that has no use for cmocka's state. */
#define TEST(name) static void name(__attribute__((unused)) void **state)

/* Unlike cmocka's own, this tells the compiler that a failure does not return. */
#define require(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            print_error(__VA_ARGS__);                                                              \
            print_error("\n");                                                                     \
            fail();                                                                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define require_ok(call, error) require((call) == TH_OK, "%s", (error).message)
#define require_says(error, text)                                                                  \
    require(strstr((error).message, text), "\"%s\" lacks \"%s\"", (error).message, text)

/* A seeded source of choices, for property tests. */
struct dice {
    uint32_t seed;
    int64_t rolls;
};

/* 0 to sides - 1. */
static inline int roll(struct dice *dice, int sides)
{
    uint32_t word;
    th_random_words((th_random_run){{dice->seed}}, dice->rolls++, 1, &word);
    return (int)(word % (uint32_t)sides);
}

#endif
