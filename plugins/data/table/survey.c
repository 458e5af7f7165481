/* One pass over a table's labels. */
#include "survey.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

double label_number(const char *text)
{
    char copy[64], *end;
    size_t bytes = strlen(text);
    if (bytes == 0 || bytes >= sizeof copy || text[strspn(text, DIGITS "+-.,eE")])
        return NAN;
    if (bytes == 1 && isdigit((unsigned char)*text)) /* most labels, and strtod is slow */
        return *text - '0';
    memcpy(copy, text, bytes + 1);
    if ((end = strchr(copy, ',')))
        *end = '.';
    double value = strtod(copy, &end);
    return *end || fabs(value) > FLT_MAX ? NAN : value;
}

double label_flag(const char *text)
{
    return strcasecmp(text, "true") == 0    ? 1
           : strcasecmp(text, "false") == 0 ? 0
                                            : label_number(text);
}

static struct example example_of(const struct row *row, const char *text)
{
    struct example example = {{row->path, row->line}};
    memcpy(example.text, text,
           (size_t)th_utf8_length(text, (int64_t)strnlen(text, sizeof example.text - 1)));
    return example;
}

static void survey_value(struct survey *s, const struct row *row, const char *text)
{
    double value = label_number(text), flag = isnan(value) ? label_flag(text) : value;
    const char *comma = isnan(value) ? NULL : strchr(text, ',');
    bool grouped = comma && strlen(comma) == 4 && fabs(value) >= 1 && fabs(value) < 1000;
    const bool is[KINDS] = {
        [WORD] = isnan(value),
        [NUMERAL] = !isnan(value) ||
                    (strpbrk(text, DIGITS) && !text[strspn(text, DIGITS "+-.,'%$€£ \xC2\xA0")]),
        [FRACTION] = value > floor(value),
        [NEGATIVE] = value < 0,
        [NOT_FLAG] = flag != 0 && flag != 1,
        [GROUPED] = grouped,
        [COMMA] = comma != NULL,
        [POINT] = !isnan(value) && strchr(text, '.'),
    };
    for (int kind = 0; kind < KINDS; kind++)
        if (is[kind] && s->kinds[kind].count++ == 0)
            s->kinds[kind].first = example_of(row, text);
    if (value > s->largest) {
        s->largest = value;
        s->largest_label = example_of(row, text);
    }
    s->values++;
    s->trues += flag == 1;
}

static th_status survey_row(void *survey, const struct row *row, th_error *error)
{
    struct survey *s = survey;
    (void)error;
    if (!s->first_row.path) {
        s->first_row = (struct row){row->path, row->line, .labels.count = row->labels.count};
        s->width = row->labels.count;
    }
    s->width = row->labels.count == s->width ? s->width : 0;
    for (int i = 0; i < row->labels.count; i++)
        survey_value(s, row, row->labels.items[i]);
    return TH_OK;
}

th_status survey_take(const struct table *table, struct survey *survey, th_error *error)
{
    *survey = (struct survey){table};
    return table_visit(table, survey_row, survey, error);
}

th_status example_fail(const struct example *example, const char *cause, th_error *error)
{
    return row_fail(error, &example->row, "the label \"%s\" %s", example->text, cause);
}
