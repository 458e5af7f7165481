/* From the files' rows to questions. A faulty row is refused and not skipped, since a score on
 * fewer rows could not be compared with another's. */
#include "dataset.h"

#include "../common/choice_columns.h"
#include "../common/headless.h"

#include <string.h>

enum { MOST_CHOICES = 1024 };

struct reading {
    th_dataset *d;
    th_arena scratch; /* for the row at hand */
    struct question q;
    struct names names; /* what the row calls its choices, if it says */
};

struct row_request wanted_rows(th_dataset *d)
{
    struct row_request wanted = {d->host, &d->request, .json_flags = JSON_REJECT_DUPLICATES};
    names_split(&d->arena, &wanted.ours, CHOICE_COLUMNS, " ");
    return wanted;
}

TH_PRINTF(3, 4)
static th_status refuse(const struct reading *r, th_error *error, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return th_fail(error, TH_BAD_INPUT, "%s: %s", place_text(r->q.path, r->q.line).text, cause);
}

static bool is_text(const json_t *value)
{
    return !json_is_null(value) && !json_is_array(value) && !json_is_object(value);
}

/* Of a value that is no text. */
static const char *kind_of(const json_t *value)
{
    return json_is_null(value) ? "missing" : "a list or an object";
}

/* ---- Choices */

/* A list in the key `columns` usually joins texts, but that of `choices` has a column for each.
 * `gathered` is null if the key has no such list. */
static th_status gather_columns(const struct reading *r, const th_config *params, json_t *row,
                                json_t **gathered, th_error *error)
{
    const th_config *columns = th_config_get(th_config_get(params, "columns"), "choices");
    if (!columns || columns->type != TH_LIST)
        return TH_OK;
    if (!(*gathered = json_array()))
        return th_out_of_memory(error);
    for (const th_config *column = columns->first; column; column = column->next) {
        json_t *value = mapping_source(row, column);
        if (!value && column == columns->first)
            return refuse(r, error,
                          "the row has no \"%s\"; its columns are %s. Correct the key columns",
                          column->text, row_keys(row).text);
        if (json_array_append(*gathered, value_is_blank(value) ? json_null() : value) != 0)
            return th_out_of_memory(error);
    }
    return TH_OK;
}

/* A table pads a short list with nulls. */
static th_status take_list(struct reading *r, const json_t *list, th_error *error)
{
    size_t count = json_array_size(list);
    if (!json_is_array(list))
        return refuse(r, error,
                      "the choices are not a list; give one such as [\"yes\", \"no\"], or a column "
                      "for each, as in columns: {choices: [A, B, C]}");
    while (count > 0 && json_is_null(json_array_get(list, count - 1)))
        count--;
    if (count < 2 || count > MOST_CHOICES)
        return refuse(r, error, "the row has %zu choice(s); give it from 2 to %d", count,
                      MOST_CHOICES);
    for (size_t i = 0; i < count; i++) {
        const json_t *choice = json_array_get(list, i);
        if (!is_text(choice))
            return refuse(r, error, "choice %zu, counted from 0, is %s; give a text", i,
                          kind_of(choice));
        names_add(&r->scratch, &r->q.choices,
                  th_arena_printf(&r->scratch, "%s", value_text(&r->scratch, choice)));
    }
    return r->scratch.failed ? th_out_of_memory(error) : TH_OK;
}

/* ARC, CommonsenseQA and OpenBookQA have {"text": [...], "label": [...]}, the choices' names. */
static th_status take_choices(struct reading *r, json_t *value, th_error *error)
{
    json_t *parsed = NULL;
    TH_TRY(value_parse(value, &parsed, error));
    value = parsed ? parsed : value;
    const json_t *texts = row_get(value, "text"), *names = row_get(value, "label");
    for (size_t i = 0; i < json_array_size(names); i++)
        names_add(
            &r->scratch, &r->names,
            th_arena_printf(&r->scratch, "%s", value_text(&r->scratch, json_array_get(names, i))));
    th_status status = take_list(r, texts ? texts : value, error);
    json_decref(parsed);
    return status;
}

/* ---- The label */

static th_status take_label(struct reading *r, json_t *row, bool hellaswag, th_error *error)
{
    const json_t *value = row_get(row, "label");
    if (value_is_blank(value))
        return refuse(
            r, error,
            "the row has no label; its columns are %s. Say which has the right choice, as in "
            "columns: {label: answer}, or give rows without one to trainhost predict",
            row_keys(row).text);
    return labels_read(r->d, &r->q, value_text(&r->scratch, value), r->names, hellaswag,
                       &r->scratch, error);
}

/* ---- Rows */

static th_status take_question(struct reading *r, json_t *row, json_t *gathered, th_error *error)
{
    struct question *q = &r->q;
    bool hellaswag = !gathered && is_hellaswag(row);
    json_t *choices = gathered ? gathered : row_get(row, hellaswag ? "endings" : "choices");
    const json_t *prompt = row_get(row, "prompt");
    const json_t *context = row_get(row, row_get(row, "ctx_a") ? "ctx_a" : "ctx");
    bool composes = hellaswag && !prompt;
    if (!choices || !(composes ? context : prompt))
        return refuse(
            r, error,
            "the row has neither prompt and choices, nor HellaSwag's ctx and endings; its columns "
            "are %s. Say which is which, as in columns: {prompt: question, choices: options}",
            row_keys(row).text);
    if (!is_text(composes ? context : prompt))
        return refuse(r, error, "the prompt is %s; give it as one text",
                      kind_of(composes ? context : prompt));
    q->prompt = composes ? hellaswag_prompt(&r->scratch, row) : value_text(&r->scratch, prompt);
    TH_TRY(take_choices(r, choices, error));
    if (!r->d->request.predicting)
        TH_TRY(take_label(r, row, hellaswag, error));
    for (int i = 0; i < q->choices.count; i++) {
        if (r->d->request.predicting) {
            const char *text = q->choices.items[i];
            TH_TRY(spool_add(&r->d->texts.content, text, (int64_t)strlen(text) + 1, error));
            TH_TRY(records_end(&r->d->texts, error));
        }
        if (composes)
            q->choices.items[i] = hellaswag_clean(&r->scratch, q->choices.items[i]);
    }
    return r->scratch.failed ? th_out_of_memory(error) : samples_add(r->d, q, &r->scratch, error);
}

static th_status take_row(struct reading *r, const th_config *params, json_t *row, th_error *error)
{
    json_t *gathered = NULL;
    if (r->d->request.predicting)
        TH_TRY(sheet_add(&r->d->sheet, row, error));
    th_status status = gather_columns(r, params, row, &gathered, error);
    if (status == TH_OK)
        status = mapping_apply(params, row) ? take_question(r, row, gathered, error)
                                            : th_out_of_memory(error);
    json_decref(gathered);
    return status;
}

static th_status read_rows(th_dataset *d, struct row_reader *reader, th_error *error)
{
    if (d->request.predicting && reader->format.delimited)
        TH_TRY(sheet_add_header(&d->sheet, reader, error));
    for (int64_t count = 0;; count++) {
        struct raw_row raw;
        json_t *row;
        TH_TRY(rows_next(reader, &raw, error));
        if (!raw.text)
            return selection_add_rows(&d->arena, &d->selection, count, error);
        TH_TRY(row_parse_unmapped(&reader->format, raw, &row, error));
        struct reading r = {d, .q = {reader->format.path, raw.line}};
        th_status status = take_row(&r, reader->format.request->request->params, row, error);
        th_arena_free(&r.scratch);
        json_decref(row);
        TH_TRY(status);
    }
}

static th_status read_file(th_dataset *d, const char *path, th_error *error)
{
    struct row_request wanted = wanted_rows(d);
    struct row_reader reader = {0};
    th_data_request fitted;
    TH_TRY(headless_fit(&wanted, path, &d->arena, &fitted, error));
    wanted.request = &fitted;
    th_status status = rows_open(&wanted, path, &d->arena, &reader, error);
    if (status == TH_OK)
        status = read_rows(d, &reader, error);
    rows_close(&reader);
    return status;
}

th_status read_questions(th_dataset *d, th_error *error)
{
    TH_TRY(files_find(d->host, &d->request, ROWS_PATTERN, &d->arena, &d->files, error));
    for (int i = 0; i < d->files.count; i++) {
        if (d->request.training)
            TH_TRY(files_check_for_training(d->request.params, &d->files, d->files.items[i].path,
                                            error));
        TH_TRY(read_file(d, d->files.items[i].path, error));
    }
    TH_TRY(labels_settle(d, error));
    return selection_check(&d->selection, files_name(&d->files), error);
}
