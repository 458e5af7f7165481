/* Unquoted scalars. They follow YAML 1.1 as PyYAML reads it, except that 1e-4 is a number and that
 * there are no octal or base-60 integers. */
#include "scalar.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/system.h>

static bool is_one_of(const char *text, const char *const *words)
{
    for (; *words; words++)
        if (strcasecmp(text, *words) == 0)
            return true;
    return false;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Copies a candidate number without the underscores of 10_000. */
static bool bare_digits(const char *text, char *digits, size_t size)
{
    if (strlen(text) >= size || text[strspn(text, "0123456789+-.eE_")] != '\0')
        return false;
    for (size_t i = 0; text[i]; i++) {
        if (text[i] != '_')
            *digits++ = text[i];
        else if (i == 0 || !is_digit(text[i - 1]) || !is_digit(text[i + 1]))
            return false;
    }
    *digits = '\0';
    return true;
}

static void classify_number(th_config *node)
{
    char digits[64], *end;
    if (!bare_digits(node->text, digits, sizeof digits))
        return;
    double number = strtod(digits, &end);
    if (*end || end == digits || !isfinite(number))
        return;
    errno = 0;
    int64_t integer = strtoll(digits, &end, 10);
    bool whole = *end == '\0' && errno == 0;
    node->type = whole ? TH_INTEGER : TH_NUMBER;
    node->integer = whole ? integer : 0;
    node->number = number;
}

void scalar_classify(th_config *node)
{
    TH_IN_C_LOCALE();
    static const char *const nulls[] = {"", "~", "null", NULL};
    static const char *const trues[] = {"true", "yes", "on", NULL};
    static const char *const falses[] = {"false", "no", "off", NULL};
    node->type = TH_STRING;
    if (is_one_of(node->text, nulls)) {
        node->type = TH_NULL;
    } else if (is_one_of(node->text, trues) || is_one_of(node->text, falses)) {
        node->type = TH_BOOL;
        node->integer = is_one_of(node->text, trues);
    } else {
        classify_number(node);
    }
}
