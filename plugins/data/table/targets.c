/* Classes, sets of labels and numbers. */
#include "targets.h"

#include "naming.h"

#include <math.h>
#include <stdlib.h>

enum { STRAY_RATIO = 10 };

static th_status check_commas(const struct survey *s, th_error *error)
{
    int64_t grouped = s->kinds[GROUPED].count;
    if (grouped && (grouped == s->kinds[COMMA].count || s->kinds[POINT].count))
        return example_fail(
            &s->kinds[GROUPED].first,
            "may have a decimal comma or a thousands separator; write the numbers with "
            "a decimal point and no separator",
            error);
    return TH_OK;
}

/* Whether a row has a number for each label, rather than the names of those that apply. */
static bool is_vector(const struct survey *s, const char *type, int64_t count)
{
    if (strcmp(type, TH_MULTI_LABEL) != 0)
        return strcmp(type, TH_REGRESSION) == 0;
    return s->table->columns.labels.count > 1 ||
           (!s->kinds[NOT_FLAG].count && s->width && (count ? count == s->width : s->width > 1));
}

static bool uses_positions(const struct survey *s, const th_labels *labels)
{
    bool worded = true;
    for (int i = 0; i < labels->count; i++)
        worded &= isnan(label_number(labels->names[i]));
    return worded && s->table->positions && !s->kinds[WORD].count;
}

static const char *infer_type(const struct survey *s, int64_t count)
{
    if (s->table->columns.labels.count > 1)
        return s->kinds[NOT_FLAG].count ? TH_REGRESSION : TH_MULTI_LABEL;
    if (count == 1 || (s->kinds[FRACTION].count && !s->kinds[WORD].count && s->width))
        return TH_REGRESSION;
    return s->table->lists ? TH_MULTI_LABEL : TH_SINGLE_LABEL;
}

th_status labels_number(th_arena *arena, th_labels *labels, th_error *error)
{
    labels->names = th_arena_alloc(arena, (size_t)labels->count * sizeof *labels->names);
    for (int i = 0; labels->names && i < labels->count; i++)
        labels->names[i] = th_arena_printf(arena, "%d", i);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status name_labels(th_arena *arena, const struct survey *s, struct problem asked,
                             th_labels *labels, th_error *error)
{
    if (!is_vector(s, labels->problem_type, asked.count))
        return name_classes(arena, s, asked, labels, error);
    labels->count = s->first_row.labels.count;
    labels->names = s->table->columns.labels.items;
    return s->table->lists ? labels_number(arena, labels, error) : TH_OK;
}

/* A few numbers that are no classes may be slips, so they do not make a regression unasked. */
static th_status check_strays(const struct survey *s, th_error *error)
{
    int kind = s->table->columns.labels.count > 1 ? NOT_FLAG : FRACTION;
    if (s->kinds[kind].count * STRAY_RATIO >= s->values)
        return TH_OK;
    return example_fail(
        &s->kinds[kind].first,
        "is unlike most, which could be classes; correct it, or set model.problem_type "
        "to regression",
        error);
}

/* Integers cover words only if there is one for each. */
static th_status check_cover(const struct survey *s, const th_labels *labels, bool *covered,
                             th_error *error)
{
    th_error problem = {0};
    *covered = (!uses_positions(s, labels) || s->largest + 1 == labels->count ||
                is_vector(s, labels->problem_type, labels->count)) &&
               targets_check(s, labels, &problem) == TH_OK;
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}

th_status labels_choose(th_arena *arena, const struct survey *s, struct problem asked,
                        th_labels *labels, th_error *error)
{
    if (asked.count > MOST_CLASSES)
        asked.count = 0;
    const char *type = asked.type ? asked.type : infer_type(s, asked.count);
    bool covered = false;
    if (labels->count && labels_are(labels, type) && (!asked.count || asked.count == labels->count))
        TH_TRY(check_cover(s, labels, &covered, error));
    if (covered)
        return TH_OK;
    if (!asked.type && asked.count != 1 && strcmp(type, TH_REGRESSION) == 0)
        TH_TRY(check_strays(s, error));
    *labels = (th_labels){type};
    TH_TRY(name_labels(arena, s, asked, labels, error));
    if (labels->count < (labels_are(labels, TH_SINGLE_LABEL) ? 2 : 1))
        return row_fail(error, &s->first_row,
                        "all rows have the same label as this one; a classifier needs two or more");
    return TH_OK;
}

static int compare_texts(const void *text, const void *name)
{
    return strcmp(text, *(const char *const *)name);
}

/* Our own labels are sorted: words by their bytes, and numbers by their value. */
static int find_if_sorted(const th_labels *labels, const char *text)
{
    const char **word = labels->count ? bsearch(text, labels->names, (size_t)labels->count,
                                                sizeof *word, compare_texts)
                                      : NULL;
    if (word)
        return (int)(word - labels->names);
    double value = label_number(text);
    int at = 0;
    for (int count = labels->count; count > 1; count -= count / 2)
        at += label_number(labels->names[at + count / 2]) <= value ? count / 2 : 0;
    return at < labels->count && strcmp(labels->names[at], text) == 0 ? at : -1;
}

int labels_find(const th_labels *labels, const char *text)
{
    int at = find_if_sorted(labels, text);
    if (at >= 0)
        return at;
    for (int i = 0; i < labels->count; i++)
        if (strcmp(labels->names[i], text) == 0)
            return i;
    double value = label_number(text);
    for (int i = 0; i < labels->count; i++)
        if (label_number(labels->names[i]) == value || strcasecmp(labels->names[i], text) == 0)
            return i;
    return -1;
}

static int position(const th_labels *labels, const char *text)
{
    double value = label_number(text);
    return value >= 0 && value < labels->count && value == floor(value) ? (int)value : -1;
}

static th_status encode_vector(th_arena *arena, const struct survey *s, const struct row *row,
                               const th_labels *labels, float *targets, th_error *error)
{
    bool flags = labels_are(labels, TH_MULTI_LABEL);
    struct names known = {labels->names, labels->count}, columns = s->table->columns.labels;
    if (row->labels.count != labels->count)
        return row_fail(error, row, "%d label value(s), but the model has %d; correct label_column",
                        row->labels.count, labels->count);
    for (int i = 0; i < labels->count; i++) {
        const char *text = row->labels.items[i];
        int at = columns.count == labels->count && columns.count > 1
                     ? names_find(arena, known, columns.items[i])
                     : i;
        double value = flags ? label_flag(text) : label_number(text);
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

static th_status encode_relevance(const struct row *row, float *target, th_error *error)
{
    if (row->labels.count != 1)
        return row_fail(error, row, "%d labels, but a reranker takes one; give each passage a row",
                        row->labels.count);
    double value = label_flag(row->labels.items[0]);
    if (!(value >= 0 && value <= 1))
        return row_fail(error, row,
                        "the label \"%.80s\" is not a number from 0 to 1; give 1 for a relevant "
                        "passage and 0 for another, or divide grades by the highest",
                        row->labels.items[0]);
    *target = (float)value;
    return TH_OK;
}

struct encoder encoder_of(const struct survey *s, const th_labels *labels)
{
    return (struct encoder){s, labels, is_vector(s, labels->problem_type, labels->count),
                            uses_positions(s, labels)};
}

th_status targets_encode(const struct encoder *e, const struct row *row, float *targets,
                         th_error *error)
{
    if (labels_are(e->labels, RERANKING))
        return encode_relevance(row, targets, error);
    th_arena scratch = {0};
    memset(targets, 0, (size_t)targets_width(e->labels) * sizeof *targets);
    th_status status = e->vector
                           ? encode_vector(&scratch, e->survey, row, e->labels, targets, error)
                           : encode_names(&scratch, row, e->labels, e->positions, targets, error);
    th_arena_free(&scratch);
    return status;
}

const char *targets_text(th_arena *arena, const th_labels *labels, const float *targets)
{
    if (labels_are(labels, TH_SINGLE_LABEL))
        return labels->names[(int)*targets];
    const char *text = "";
    for (int i = 0; i < labels->count; i++)
        if (labels_are_numbers(labels))
            text = th_arena_printf(arena, "%s%s%.7g", text, *text ? ", " : "", targets[i]);
        else if (targets[i] != 0)
            text = th_arena_printf(arena, "%s%s%s", text, *text ? ", " : "", labels->names[i]);
    return text;
}

struct check {
    struct encoder encoder;
    float *targets;
};

static th_status check_row(void *check, const struct row *row, th_error *error)
{
    const struct check *c = check;
    return targets_encode(&c->encoder, row, c->targets, error);
}

th_status targets_check(const struct survey *s, const th_labels *labels, th_error *error)
{
    TH_TRY(check_commas(s, error));
    struct check check = {encoder_of(s, labels),
                          malloc((size_t)targets_width(labels) * sizeof(float))};
    th_status status =
        check.targets ? table_visit(s->table, check_row, &check, error) : th_out_of_memory(error);
    free(check.targets);
    return status;
}
