/* The checks behind the built-in rewards. */
#include "answers.h"

#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MINUS_SIGN "\xE2\x88\x92"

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
        json_loadb(text.text, text.bytes, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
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

/* A comma belongs to it only between groups of three digits, so "1,2,3" has three numbers. */
static size_t after_number(struct span s, size_t start)
{
    size_t end = after_digits(s, start);
    bool has_groups = end - start <= 3;
    while (has_groups && at(s, end) == ',' && after_digits(s, end + 1) == end + 4)
        end += 4;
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
        if (s.text[i] != ',')
            digits[count++] = s.text[i];
    return strtod(digits, NULL);
}

/* In "10-3" the dash is no sign. In "-$3" it is. */
static bool is_negative(struct span s, size_t start)
{
    size_t end = start - (at(s, start - 1) == '$'), wide = strlen(MINUS_SIGN);
    size_t sign = at(s, end - 1) == '-' ? 1 : 0;
    if (end >= wide && memcmp(s.text + end - wide, MINUS_SIGN, wide) == 0)
        sign = wide;
    int before = at(s, end - sign - 1);
    return sign && !isalnum(before) && before != ')' && before != '-';
}

/* The point in "so...5" or "No.5" starts no decimal. */
static bool starts_number(struct span s, size_t place)
{
    int before = at(s, place - 1);
    return isdigit(at(s, place)) ||
           (at(s, place) == '.' && isdigit(at(s, place + 1)) && !isalnum(before) && before != '.');
}

bool last_number(struct span text, double *number)
{
    bool found = false;
    for (size_t place = 0; place < text.bytes;) {
        if (!starts_number(text, place)) {
            place++;
            continue;
        }
        found = true;
        double sign = is_negative(text, place) ? -1 : 1;
        *number = sign * read_unsigned(text, &place);
        if (at(text, place) == '/' && isdigit(at(text, place + 1))) {
            place++;
            *number /= read_unsigned(text, &place);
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
