/* Classes, sets of labels and numbers. */
#include "targets.h"

#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#define DIGITS "0123456789"

/* From here on, integers are classes only if most of them occur. */
enum { MANY_CLASSES = 1000, MOST_CLASSES = 1 << 20 };
enum { STRAY_RATIO = 10 };

/* With a decimal point or comma. NaN for anything else. */
static double number(const char *text)
{
    char copy[64], *end;
    size_t bytes = strlen(text);
    if (bytes == 0 || bytes >= sizeof copy || text[strspn(text, DIGITS "+-.,eE")])
        return NAN;
    memcpy(copy, text, bytes + 1);
    if ((end = strchr(copy, ',')))
        *end = '.';
    double value = strtod(copy, &end);
    return *end || fabs(value) > FLT_MAX ? NAN : value;
}

static double flag(const char *text)
{
    return strcasecmp(text, "true") == 0 ? 1 : strcasecmp(text, "false") == 0 ? 0 : number(text);
}

/* The kinds of value in the label columns, each with its first. */
enum { WORD, NUMERAL, FRACTION, NEGATIVE, NOT_FLAG, GROUPED, COMMA, POINT, KINDS };

struct survey {
    struct {
        int64_t count;
        const struct row *row;
        const char *text;
    } kinds[KINDS];
    int64_t values;
    double largest;
    int width; /* the values in each row, or 0 if that varies */
};

static void survey_value(struct survey *s, const struct row *row, const char *text)
{
    double value = number(text);
    const char *comma = isnan(value) ? NULL : strchr(text, ',');
    bool grouped = comma && strlen(comma) == 4 && fabs(value) >= 1 && fabs(value) < 1000;
    const bool is[KINDS] = {
        [WORD] = isnan(value),
        [NUMERAL] = !isnan(value) ||
                    (strpbrk(text, DIGITS) && !text[strspn(text, DIGITS "+-.,'%$€£ \xC2\xA0")]),
        [FRACTION] = value > floor(value),
        [NEGATIVE] = value < 0,
        [NOT_FLAG] = flag(text) != 0 && flag(text) != 1,
        [GROUPED] = grouped,
        [COMMA] = comma != NULL,
        [POINT] = !isnan(value) && strchr(text, '.'),
    };
    for (int kind = 0; kind < KINDS; kind++)
        if (is[kind] && s->kinds[kind].count++ == 0)
            s->kinds[kind].row = row, s->kinds[kind].text = text;
    s->largest = fmax(s->largest, value);
    s->values++;
}

static th_status survey(const struct table *table, struct survey *s, th_error *error)
{
    struct names columns = table->columns.labels;
    *s = (struct survey){.width = table->rows[0].labels.count};
    for (const struct row *row = table->rows; row < table->rows + table->count; row++) {
        s->width = row->labels.count == s->width ? s->width : 0;
        for (int i = 0; i < row->labels.count; i++) {
            if (!*row->labels.items[i])
                return row_fail(error, row,
                                "the label is empty in the column \"%s\"; fill it in, or remove "
                                "the row",
                                columns.items[i < columns.count ? i : 0]);
            survey_value(s, row, row->labels.items[i]);
        }
    }
    return TH_OK;
}

static th_status refuse(const struct survey *s, int kind, const char *cause, th_error *error)
{
    return row_fail(error, s->kinds[kind].row, "the label \"%.80s\" %s", s->kinds[kind].text,
                    cause);
}

static th_status check_commas(const struct survey *s, th_error *error)
{
    int64_t grouped = s->kinds[GROUPED].count;
    if (grouped && (grouped == s->kinds[COMMA].count || s->kinds[POINT].count))
        return refuse(s, GROUPED,
                      "may have a decimal comma or a thousands separator; write the numbers with "
                      "a decimal point and no separator",
                      error);
    return TH_OK;
}

/* Whether a row has a number for each label, rather than the names of those that apply. */
static bool is_vector(const struct table *table, const struct survey *s, const char *type,
                      int64_t count)
{
    if (strcmp(type, TH_MULTI_LABEL) != 0)
        return strcmp(type, TH_REGRESSION) == 0;
    return table->columns.labels.count > 1 ||
           (!s->kinds[NOT_FLAG].count && s->width && (count ? count == s->width : s->width > 1));
}

static bool uses_positions(const struct table *table, const struct survey *s,
                           const th_labels *labels)
{
    bool worded = true;
    for (int i = 0; i < labels->count; i++)
        worded &= isnan(number(labels->names[i]));
    return worded && table->positions && !s->kinds[WORD].count;
}

static const char *infer_type(const struct table *table, const struct survey *s, int64_t count)
{
    if (table->columns.labels.count > 1)
        return s->kinds[NOT_FLAG].count ? TH_REGRESSION : TH_MULTI_LABEL;
    if (count == 1 || (s->kinds[FRACTION].count && !s->kinds[WORD].count && s->width))
        return TH_REGRESSION;
    return table->lists ? TH_MULTI_LABEL : TH_SINGLE_LABEL;
}

th_status labels_number(th_arena *arena, th_labels *labels, th_error *error)
{
    labels->names = th_arena_alloc(arena, (size_t)labels->count * sizeof *labels->names);
    for (int i = 0; labels->names && i < labels->count; i++)
        labels->names[i] = th_arena_printf(arena, "%d", i);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* `seen` maps each folded label to its first spelling. */
static th_status gather_words(th_arena *arena, const struct table *table, json_t *seen,
                              struct names *words, th_error *error)
{
    for (const struct row *row = table->rows; row < table->rows + table->count; row++)
        for (int i = 0; i < row->labels.count; i++) {
            const char *word = row->labels.items[i], *key = folded(arena, word),
                       *first = json_string_value(json_object_get(seen, key));
            if (first && strcmp(first, word) != 0)
                return row_fail(error, row,
                                "the label \"%.80s\" differs from \"%.80s\" only in case or in the "
                                "form of its letters; spell them alike",
                                word, first);
            if (!first && json_object_set_new(seen, key, json_string(word)) != 0)
                return th_out_of_memory(error);
            if (!first)
                names_add(arena, words, word);
        }
    if (words->count)
        qsort(words->items, (size_t)words->count, sizeof *words->items, compare_names);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

#define OR_SET_TYPE                                                                                \
    "set model.problem_type to regression for numbers, or to " TH_SINGLE_LABEL " for names"

static th_status name_classes(th_arena *arena, const struct table *table, const struct survey *s,
                              struct problem asked, th_labels *labels, th_error *error)
{
    struct names words = {0};
    json_t *seen = json_object();
    th_status status = gather_words(arena, table, seen, &words, error);
    json_decref(seen);
    TH_TRY(status);
    bool integers = words.count && !s->kinds[WORD].count && !s->kinds[FRACTION].count,
         huge = s->largest >= (double)th_max(th_max(MANY_CLASSES, 2L * words.count), asked.count);
    if (integers && !huge && !s->kinds[NEGATIVE].count) {
        labels->count = (int)th_max((int64_t)s->largest + 1, asked.count);
        return labels_number(arena, labels, error);
    }
    *labels = (th_labels){labels->problem_type, words.count, words.items};
    if (asked.type)
        return TH_OK;
    if (integers && !huge)
        return refuse(s, NEGATIVE, "is negative, but classes count from 0; " OR_SET_TYPE, error);
    for (const struct row *row = table->rows; integers && row < table->rows + table->count; row++)
        for (int i = 0; i < row->labels.count; i++)
            if (number(row->labels.items[i]) == s->largest)
                return row_fail(error, row,
                                "the label \"%s\" is too large for a class's number; " OR_SET_TYPE,
                                row->labels.items[i]);
    if (s->kinds[WORD].count && 2 * s->kinds[NUMERAL].count > s->values)
        return refuse(s, WORD,
                      "is not a plain number, though most labels look like numbers; correct it, or "
                      "set model.problem_type if they are names",
                      error);
    return TH_OK;
}

static th_status name_labels(th_arena *arena, const struct table *table, const struct survey *s,
                             struct problem asked, th_labels *labels, th_error *error)
{
    if (!is_vector(table, s, labels->problem_type, asked.count))
        return name_classes(arena, table, s, asked, labels, error);
    labels->count = table->rows[0].labels.count;
    labels->names = table->columns.labels.items;
    return table->lists ? labels_number(arena, labels, error) : TH_OK;
}

/* A few numbers that are no classes may be slips, so they do not make a regression unasked. */
static th_status check_strays(const struct table *table, const struct survey *s, th_error *error)
{
    int kind = table->columns.labels.count > 1 ? NOT_FLAG : FRACTION;
    if (s->kinds[kind].count * STRAY_RATIO >= s->values)
        return TH_OK;
    return refuse(s, kind,
                  "is unlike most, which could be classes; correct it, or set model.problem_type "
                  "to regression",
                  error);
}

/* Integers cover words only if there is one for each. */
static bool cover(th_arena *arena, const struct table *table, const struct survey *s,
                  const th_labels *labels)
{
    float *targets;
    if (uses_positions(table, s, labels) && s->largest + 1 != labels->count &&
        !is_vector(table, s, labels->problem_type, labels->count))
        return false;
    return targets_encode(arena, table, labels, &targets, &(th_error){0}) == TH_OK;
}

bool table_has_words(const struct table *table)
{
    struct survey s;
    return survey(table, &s, &(th_error){0}) == TH_OK && s.kinds[WORD].count;
}

th_status labels_choose(th_arena *arena, const struct table *table, struct problem asked,
                        th_labels *labels, th_error *error)
{
    struct survey s;
    TH_TRY(survey(table, &s, error));
    if (asked.count > MOST_CLASSES)
        asked.count = 0;
    const char *type = asked.type ? asked.type : infer_type(table, &s, asked.count);
    if (labels->count && labels_are(labels, type) &&
        (!asked.count || asked.count == labels->count) && cover(arena, table, &s, labels))
        return TH_OK;
    if (!asked.type && asked.count != 1 && strcmp(type, TH_REGRESSION) == 0)
        TH_TRY(check_strays(table, &s, error));
    *labels = (th_labels){type};
    TH_TRY(name_labels(arena, table, &s, asked, labels, error));
    if (labels->count < (labels_are(labels, TH_SINGLE_LABEL) ? 2 : 1))
        return row_fail(error, table->rows,
                        "all rows have the same label as this one; a classifier needs two or more");
    return TH_OK;
}

int labels_find(const th_labels *labels, const char *text)
{
    for (int i = 0; i < labels->count; i++)
        if (strcmp(labels->names[i], text) == 0)
            return i;
    double value = number(text);
    for (int i = 0; i < labels->count; i++)
        if (number(labels->names[i]) == value || strcasecmp(labels->names[i], text) == 0)
            return i;
    return -1;
}

static int position(const th_labels *labels, const char *text)
{
    double value = number(text);
    return value >= 0 && value < labels->count && value == floor(value) ? (int)value : -1;
}

static th_status encode_vector(th_arena *arena, const struct table *table, const struct row *row,
                               const th_labels *labels, float *targets, th_error *error)
{
    bool flags = labels_are(labels, TH_MULTI_LABEL);
    struct names known = {labels->names, labels->count}, columns = table->columns.labels;
    if (row->labels.count != labels->count)
        return row_fail(error, row, "%d label value(s), but the model has %d; correct label_column",
                        row->labels.count, labels->count);
    for (int i = 0; i < labels->count; i++) {
        const char *text = row->labels.items[i];
        int at = columns.count == labels->count && columns.count > 1
                     ? names_find(arena, known, columns.items[i])
                     : i;
        double value = flags ? flag(text) : number(text);
        if (at < 0)
            return row_fail(error, row, "the column \"%s\" is not among the labels %s; rename it",
                            columns.items[i], names_text(arena, known));
        if (flags ? value != 0 && value != 1 : isnan(value))
            return row_fail(error, row, "the label \"%.80s\" is not %s; correct it", text,
                            flags ? "0 or 1" : "a plain number, which a regression needs");
        targets[at] = (float)value;
    }
    return TH_OK;
}

static th_status encode_names(th_arena *arena, const struct row *row, const th_labels *labels,
                              bool positions, float *targets, th_error *error)
{
    bool single = labels_are(labels, TH_SINGLE_LABEL);
    if (single && row->labels.count != 1)
        return row_fail(error, row, "%d labels, but " TH_SINGLE_LABEL " takes one for each row",
                        row->labels.count);
    for (int i = 0; i < row->labels.count; i++) {
        int at = (positions ? position : labels_find)(labels, row->labels.items[i]);
        if (at < 0)
            return row_fail(error, row,
                            "the label \"%.80s\" is not among the model's, %s; correct it, or add "
                            "such rows to the training data",
                            row->labels.items[i],
                            names_text(arena, (struct names){labels->names, labels->count}));
        targets[single ? 0 : at] = single ? (float)at : 1;
    }
    return TH_OK;
}

th_status targets_encode(th_arena *arena, const struct table *table, const th_labels *labels,
                         float **targets, th_error *error)
{
    struct survey s;
    TH_TRY(survey(table, &s, error));
    TH_TRY(check_commas(&s, error));
    int64_t width = targets_width(labels);
    bool vector = is_vector(table, &s, labels->problem_type, labels->count),
         positions = uses_positions(table, &s, labels);
    if (!(*targets = th_arena_alloc(arena, (size_t)(table->count * width) * sizeof **targets)))
        return th_out_of_memory(error);
    for (int i = 0; i < table->count; i++)
        TH_TRY(vector ? encode_vector(arena, table, &table->rows[i], labels, *targets + i * width,
                                      error)
                      : encode_names(arena, &table->rows[i], labels, positions,
                                     *targets + i * width, error));
    return TH_OK;
}
