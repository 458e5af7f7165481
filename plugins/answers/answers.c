/* The checks behind GRPO's built-in rewards, and the metrics of evaluations that generate. */
#include "answers.h"

#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

#define MINUS_SIGN "\xE2\x88\x92"
#define EN_DASH "\xE2\x80\x93"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { LONGEST_NUMBER = 400 };

/* 0 past either end. */
static int at(struct span s, size_t place)
{
    return place < s.bytes ? (unsigned char)s.text[place] : 0;
}

static struct span trimmed(struct span s)
{
    while (isspace(at(s, 0)))
        s = (struct span){s.text + 1, s.bytes - 1};
    while (isspace(at(s, s.bytes - 1)))
        s.bytes--;
    return s;
}

bool same_text(struct span a, struct span b)
{
    a = trimmed(a);
    b = trimmed(b);
    return a.bytes == b.bytes && memcmp(a.text, b.text, a.bytes) == 0;
}

bool is_json(struct span text)
{
    json_t *root =
        th_json_parse(text.text, text.bytes, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    bool valid = root != NULL;
    json_decref(root);
    return valid;
}

/* ---- Numbers */

static size_t after_digits(struct span s, size_t place)
{
    while (isdigit(at(s, place)))
        place++;
    return place;
}

/* The length of the first of the words that starts at `place`, or 0. */
static size_t word_at(struct span s, size_t place, const char *const *words)
{
    for (; *words; words++) {
        size_t bytes = strlen(*words);
        if (place + bytes <= s.bytes && memcmp(s.text + place, *words, bytes) == 0)
            return bytes;
    }
    return 0;
}

/* Likewise, of one that ends there. */
static size_t word_before(struct span s, size_t place, const char *const *words)
{
    for (; *words; words++) {
        size_t bytes = strlen(*words);
        if (bytes <= place && memcmp(s.text + place - bytes, *words, bytes) == 0)
            return bytes;
    }
    return 0;
}

/* A comma belongs to it only between groups of three digits, so "1,2,3" has three numbers. */
static size_t after_groups(struct span s, size_t end)
{
    for (;;) {
        size_t group = end + word_at(s, end, WORDS("{,}", ",\\!", ","));
        if (group == end || after_digits(s, group) != group + 3)
            return end;
        end = group + 3;
    }
}

static size_t after_number(struct span s, size_t start)
{
    size_t end = after_digits(s, start);
    if (end - start <= 3)
        end = after_groups(s, end);
    if (at(s, end) == '.' && isdigit(at(s, end + 1)))
        end = after_digits(s, end + 1);
    size_t exponent = end + 1 + (at(s, end + 1) == '-' || at(s, end + 1) == '+');
    return tolower(at(s, end)) == 'e' && isdigit(at(s, exponent)) ? after_digits(s, exponent) : end;
}

/* Moves `place` past it. One of absurd length is NaN, and so equals nothing. */
static double read_unsigned(struct span s, size_t *place)
{
    char digits[LONGEST_NUMBER + 1] = "";
    size_t start = *place, count = 0;
    *place = after_number(s, start);
    if (*place - start > LONGEST_NUMBER)
        return NAN;
    for (size_t i = start; i < *place; i++)
        if (!strchr("{,}\\!", s.text[i]))
            digits[count++] = s.text[i];
    return strtod(digits, NULL);
}

/* In "10-3" the dash is no sign. In "-$3" it is. */
static double sign_before(struct span s, size_t start)
{
    size_t end = start - word_before(s, start, WORDS("\\$", "$"));
    size_t sign = word_before(s, end, WORDS("-", MINUS_SIGN, EN_DASH));
    int before = at(s, end - sign - 1);
    return sign && !isalnum(before) && before != ')' && before != '-' ? -1 : 1;
}

/* The point in "so...5" or "No.5" starts no decimal. */
static bool starts_number(struct span s, size_t place)
{
    int before = at(s, place - 1);
    return isdigit(at(s, place)) ||
           (at(s, place) == '.' && isdigit(at(s, place + 1)) && !isalnum(before) && before != '.');
}

/* Of LaTeX's fraction at `start`, whose numerator ends at `place`. It takes the fraction's sign. */
static double read_denominator(struct span s, size_t start, size_t *place)
{
    if (!word_at(s, *place, WORDS("}{")) || !isdigit(at(s, *place + 2)))
        return NAN;
    *place += 2;
    double denominator = read_unsigned(s, place);
    bool is_plain = at(s, *place) == '}' && !isdigit(at(s, start - 1));
    return is_plain ? sign_before(s, start) * denominator : NAN;
}

/* `start` is before its sign. A part of a formula, such as the 3 of \sqrt{3}, is NaN. */
static double read_number(struct span s, size_t start, size_t *place)
{
    double sign = sign_before(s, *place), value = sign * read_unsigned(s, place);
    size_t fraction = word_before(s, start, WORDS("\\frac{", "\\dfrac{", "\\tfrac{"));
    if (fraction)
        return value / read_denominator(s, start - fraction, place);
    if (at(s, *place) == '/' && isdigit(at(s, *place + 1))) {
        ++*place;
        value /= read_unsigned(s, place);
    }
    bool is_part = word_before(s, start, WORDS("^", "^{", "}{", "frac", "sqrt{", "sqrt(")) ||
                   word_at(s, *place, WORDS("\\pi"));
    return is_part ? NAN : value;
}

/* As in "cm^2" or "\text{ m}^{3}". */
static bool is_power_of_unit(struct span s, size_t start)
{
    size_t caret = word_before(s, start, WORDS("^", "^{")), end = start - caret;
    return caret && isalpha(at(s, end - 1 - (at(s, end - 1) == '}')));
}

bool last_number(struct span text, double *number)
{
    bool found = false;
    for (size_t place = 0; place < text.bytes;) {
        if (!starts_number(text, place)) {
            place++;
            continue;
        }
        size_t start = place - (at(text, place - 1) == '-');
        double value = read_number(text, start, &place);
        if (!is_power_of_unit(text, start)) {
            *number = value;
            found = true;
        }
    }
    return found;
}

/* The margin is only for rounding, as between 0.1/2 and 0.05. */
bool same_last_number(struct span a, struct span b)
{
    double x, y;
    return last_number(a, &x) && last_number(b, &y) && isfinite(x) && isfinite(y) &&
           fabs(x - y) <= 4e-16 * fabs(y);
}
