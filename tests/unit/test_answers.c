/* What GRPO's built-in rewards take for a number, the same text, and JSON. */
#include "unit.h"

#include "../../plugins/answers/answers.h"

#include <stdio.h>

static struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

TEST(the_last_number_is_read_as_people_write_it)
{
    static const struct {
        const char *text;
        double number;
    } cases[] = {{"It is 72.", 72},
                 {"48 + 24 = <<48+24=72>>72\n#### 73", 73},
                 {"$1,234,567.50!", 1234567.5},
                 {"1,2,3", 3},
                 {"12,34", 34},
                 {"1234,567", 567},
                 {"1,2345", 2345},
                 {"x = -5", -5},
                 {"10-3", 3},
                 {"(4)-3", 3},
                 {"so--3", 3},
                 {"-$8", -8},
                 {"\xE2\x88\x92"
                  "7",
                  -7},
                 {"about .5", 0.5},
                 {"so...5", 5},
                 {"No.5", 5},
                 {"\\boxed{3/4}", 0.75},
                 {"-1/8", -0.125},
                 {"\\boxed{\\frac{3}{4}}", 0.75},
                 {"x = -\\dfrac{1}{8}", -0.125},
                 {"\\frac{-1}{8}", -0.125},
                 {"1{,}250", 1250},
                 {"10,\\!000", 10000},
                 {"-\\$8", -8},
                 {"is \u20137", -7},
                 {"3\u20137", 7},
                 {"25 cm^2", 25},
                 {"9 \\text{ m s}^{-1}", 9},
                 {"2e-3", 0.002},
                 {"2 eggs", 2},
                 {"2e", 2},
                 {"0x1A", 1},
                 {"007", 7}};
    for (int i = 0; i < TH_COUNT(cases); i++) {
        double number = NAN;
        require(last_number(span_of(cases[i].text), &number) && number == cases[i].number,
                "\"%s\" gave %g", cases[i].text, number);
    }
    assert_false(last_number(span_of("none. -, inf nan"), &(double){0}));
}

TEST(numbers_match_only_if_they_are_equal)
{
    assert_true(same_last_number(span_of("It is 18.00"), span_of("#### 18")));
    assert_true(same_last_number(span_of("0.3/3"), span_of("0.1")));
    assert_false(same_last_number(span_of("18, or 19"), span_of("18")));
    assert_false(same_last_number(span_of("1/4"), span_of("3/4")));
    assert_false(same_last_number(span_of("1000000001"), span_of("1000000000")));
    assert_false(same_last_number(span_of("1/0"), span_of("1e999")));
    assert_false(same_last_number(span_of(""), span_of("0")));
}

TEST(a_part_of_a_formula_equals_nothing)
{
    static const char *const formulas[] = {"2\\sqrt{3}", "2^3",           "10^{-3}",
                                           "3\\pi",      "\\frac{x}{3}",  "\\frac{3}{x}",
                                           "\\frac13",   "1\\frac{1}{2}", "\\frac{1}{3x}"};
    for (int i = 0; i < TH_COUNT(formulas); i++)
        require(!same_last_number(span_of(formulas[i]), span_of(formulas[i])), "%s is a number",
                formulas[i]);
}

/* Each text has a block of its own size, so that the sanitizers see any read past it. */
TEST(a_number_is_found_after_any_text)
{
    static const char letters[] = "0123456789,.-+/e$) x^{}\\!\0\xE2\x88\x92";
    struct dice dice = {27};
    for (int trial = 0; trial < 5000; trial++) {
        char text[600];
        int noise = roll(&dice, 500), kinds = trial % 50 ? (int)sizeof letters - 1 : 10;
        for (int i = 0; i < noise; i++)
            text[i] = letters[roll(&dice, kinds)];
        int thousands = roll(&dice, 999) + 1, units = roll(&dice, 1000), sign = roll(&dice, 2);
        int bytes =
            noise + sprintf(text + noise, " %s%d,%03d.25", sign ? "-" : "", thousands, units);
        char *block = malloc((size_t)bytes);
        require(block, "no memory");
        memcpy(block, text, (size_t)bytes);
        double number;
        last_number((struct span){block, (size_t)noise}, &number);
        assert_true(last_number((struct span){block, (size_t)bytes}, &number));
        assert_true(number == (sign ? -1 : 1) * (thousands * 1000 + units + 0.25));
        free(block);
    }
}

TEST(texts_match_but_for_the_space_around_them)
{
    assert_true(same_text(span_of(" \nParis\n"), span_of("Paris ")));
    assert_false(same_text(span_of("paris"), span_of("Paris")));
    assert_false(same_text(span_of("Paris."), span_of("Paris")));
    assert_false(same_text((struct span){"Paris\0x", 7}, span_of("Paris")));
}

TEST(json_is_one_object_or_array)
{
    assert_true(is_json(span_of(" {\"a\": [1, 99999999999999999999, \"\\u0000\"]}\n")));
    assert_true(is_json(span_of("[]")));
    static const char *const others[] = {"",      "1",       "\"a\"", "{} {}", "{\"a\": 1,}",
                                         "[NaN]", "Sure: {}"};
    for (int i = 0; i < TH_COUNT(others); i++)
        require(!is_json(span_of(others[i])), "%s passed", others[i]);
    assert_false(is_json((struct span){"{}\0x", 4}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_number_is_read_as_people_write_it),
        cmocka_unit_test(numbers_match_only_if_they_are_equal),
        cmocka_unit_test(a_part_of_a_formula_equals_nothing),
        cmocka_unit_test(a_number_is_found_after_any_text),
        cmocka_unit_test(texts_match_but_for_the_space_around_them),
        cmocka_unit_test(json_is_one_object_or_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
