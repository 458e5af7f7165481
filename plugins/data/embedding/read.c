/* From files to rows of texts: pairs to train or evaluate on, or single texts, which are a corpus
 * or are to be embedded. */
#include "dataset.h"

#include "../common/headless.h"
#include "../common/lost.h"
#include "../common/pair_columns.h"
#include "../common/tally.h"
#include "../common/walk.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define NEGATIVE "negative"
/* Where a single text is looked for, in a row with no column `text`. */
#define QUERY_COLUMNS "anchor", "query", "question"
#define PASSAGE_COLUMNS "document", "passage", "context", "positive"
static const char *const text_columns[] = {"sentence", QUERY_COLUMNS, PASSAGE_COLUMNS, NULL};
static const char *const query_columns[] = {"sentence", QUERY_COLUMNS, NULL};
static const char *const passage_columns[] = {"sentence", PASSAGE_COLUMNS, NULL};

const char *const document_prompts[] = {"document", "passage", "corpus", NULL};

struct reading {
    th_dataset *d;
    const char *const *single; /* one of those lists; null if the rows are pairs */
    int64_t number;            /* of the rows so far, with the skipped ones */
    struct tally blank;
    bool told; /* the log has named the column that this file's texts are in */

    /* Of the row at hand */
    th_arena scratch;
    struct row row;
    struct names texts;
};

static bool is_negative(const char *column)
{
    return strncasecmp(column, NEGATIVE, strlen(NEGATIVE)) == 0;
}

struct names known_columns(th_arena *arena, const th_config *params)
{
    const th_config *columns = th_config_get(params, "columns");
    struct names names = {0};
    names_split(arena, &names,
                "anchor positive negative negatives sentence1 sentence2 score label text query",
                " ");
    for (const th_config *entry = columns ? columns->first : NULL; entry; entry = entry->next)
        if (entry->key && is_negative(entry->key))
            names_add(arena, &names, entry->key);
    return names;
}

TH_PRINTF(3, 4)
static th_status fail(const struct reading *r, th_error *error, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return th_fail(error, TH_BAD_INPUT, "%s: %s", place_text(r->row.path, r->row.line).text, cause);
}

/* The file's name for a column. */
static const char *their_name(const struct reading *r, const char *ours)
{
    const th_config *map = th_config_get(r->d->request.params, "columns");
    const th_config *theirs = map && map->type == TH_MAP ? th_config_get(map, ours) : NULL;
    return theirs && theirs->text ? theirs->text : ours;
}

static void begin_row(struct reading *r, const char *path, int64_t line)
{
    th_arena_free(&r->scratch);
    r->row = (struct row){path, line, r->number++};
    r->texts = (struct names){0};
}

static th_status keep_row(struct reading *r, th_error *error)
{
    struct records *rows = &r->d->rows;
    if (r->scratch.failed)
        return th_out_of_memory(error);
    r->row.count = r->texts.count;
    r->d->sequences = (int)th_max(r->d->sequences, r->row.count);
    TH_TRY(spool_add(&rows->content, &r->row, sizeof r->row, error));
    for (int i = 0; i < r->texts.count; i++)
        TH_TRY(spool_add(&rows->content, r->texts.items[i], (int64_t)strlen(r->texts.items[i]) + 1,
                         error));
    return records_end(rows, error);
}

static th_status add_text(struct reading *r, const char *column, const json_t *value,
                          th_error *error)
{
    if (json_is_array(value) || json_is_object(value))
        return fail(r, error, "%s is %s, and not a text; give one text in it", column,
                    json_is_array(value) ? "a list" : "an object");
    names_add(&r->scratch, &r->texts,
              th_arena_printf(&r->scratch, "%s", value_text(&r->scratch, value)));
    return TH_OK;
}

/* ---- Pairs */

/* A column has one negative, a list of them, or none. */
static th_status add_negatives(struct reading *r, const char *column, const json_t *value,
                               th_error *error)
{
    json_t *parsed = NULL;
    if (strcasecmp(column, "negatives") == 0)
        TH_TRY(value_parse(value, &parsed, error));
    const json_t *list = parsed ? parsed : value;
    bool several = json_is_array(list);
    th_status status = TH_OK;
    for (size_t i = 0; status == TH_OK && i < (several ? json_array_size(list) : 1); i++) {
        const json_t *item = several ? json_array_get(list, i) : value;
        if (!value_is_blank(item))
            status = add_text(r, several ? "a negative" : column, item, error);
    }
    json_decref(parsed);
    return status;
}

/* The columns negative, negatives, negative_1 and so on, but not negative_score. */
static bool holds_negatives(const char *column)
{
    const char *rest = is_negative(column) ? column + strlen(NEGATIVE) : NULL;
    return rest && (strcasecmp(rest, "s") == 0 || !rest[strspn(rest, "_- .0123456789")]);
}

static th_status take_score(struct reading *r, const char *column, const json_t *value,
                            th_error *error)
{
    const char *text = value_text(&r->scratch, value);
    char *end = NULL;
    double score = json_is_boolean(value) ? json_is_true(value) : strtod(text, &end);
    if ((end && end[strspn(end, " \t")]) || !(fabs(score) <= FLT_MAX))
        return fail(r, error, "the %s \"%.40s\" is not a number; give one, such as 0.8", column,
                    text);
    r->row.score = (float)score;
    return TH_OK;
}

/* Every positive is learned as one, so a label beside it may only agree. */
static th_status check_unscored(struct reading *r, const struct pair_columns *c, json_t *row,
                                th_error *error)
{
    static const char *const judgements[] = {"label", "score", "relevance", "relevant"};
    for (int i = 0; i < TH_COUNT(judgements); i++) {
        const json_t *value = row_get(row, judgements[i]);
        const char *text = value_text(&r->scratch, value), *name = their_name(r, judgements[i]);
        if (value && !json_is_null(value) &&
            !is_named(folded(&r->scratch, text), "@(1?(.*(0))|true|yes)"))
            return fail(r, error,
                        "the %s \"%.40s\" would be ignored, and the row taken as a true pair. To "
                        "learn from it, set columns: {sentence1: %s, sentence2: %s, score: %s}; or "
                        "keep only the true pairs, without that column",
                        name, text, their_name(r, c->first), their_name(r, c->second), name);
    }
    return TH_OK;
}

static th_status take_pair(struct reading *r, json_t *row, th_error *error)
{
    const struct pair_columns *c = find_pair_columns(row);
    if (!c)
        return fail(r, error,
                    "the row has neither anchor and positive, nor sentence1, sentence2 and score; "
                    "its columns are %s. Say which is which, as in columns: {anchor: question, "
                    "positive: answer}",
                    row_keys(row).text);
    if (r->d->rows.count > 0 && r->d->scored != (c->score != NULL))
        return fail(r, error, "the rows before have %s, and this has %s; keep one kind in an input",
                    c->score ? "no score" : "a score", c->score ? "one" : "none");
    r->d->scored = c->score != NULL;
    json_t *first = row_get(row, c->first), *second = row_get(row, c->second), *value;
    if (value_is_blank(first) || value_is_blank(second) ||
        (c->score && value_is_blank(row_get(row, c->score)))) {
        if (r->blank.count++ == 0)
            r->blank.first =
                th_arena_printf(&r->d->arena, "%s", place_text(r->row.path, r->row.line).text);
        return TH_OK;
    }
    TH_TRY(add_text(r, c->first, first, error));
    TH_TRY(add_text(r, c->second, second, error));
    TH_TRY(c->score ? take_score(r, c->score, row_get(row, c->score), error)
                    : check_unscored(r, c, row, error));
    const char *column;
    json_object_foreach (row, column, value)
        if (!c->score && holds_negatives(column))
            TH_TRY(add_negatives(r, column, value, error));
    if (r->texts.count == 2 && !r->d->first_bare_pair)
        r->d->first_bare_pair =
            th_arena_printf(&r->d->arena, "%s", place_text(r->row.path, r->row.line).text);
    return keep_row(r, error);
}

/* ---- Single texts */

/* For a row with no column `text`: its only column, or the only one that suits. */
static th_status choose_column(struct reading *r, json_t *row, const char **name, th_error *error)
{
    *name = json_object_size(row) == 1 ? json_object_iter_key(json_object_iter(row)) : NULL;
    for (const char *const *column = r->single; *column && json_object_size(row) > 1; column++) {
        if (!row_get(row, *column))
            continue;
        if (*name)
            return fail(r, error,
                        "the row has both %s and %s; say which to embed, as in columns: {text: %s}",
                        their_name(r, *name), their_name(r, *column), their_name(r, *column));
        *name = *column;
    }
    if (!*name)
        return fail(r, error,
                    "the row has no text; its columns are %s. Say which to embed, as in columns: "
                    "{text: title}",
                    row_keys(row).text);
    if (!r->told) /* predict shows only warnings */
        r->d->host->log(r->d->request.predicting ? TH_WARNING : TH_INFO,
                        "%s: has no column text, so the column \"%.80s\" is embedded", r->row.path,
                        their_name(r, *name));
    r->told = true;
    return TH_OK;
}

static th_status take_single(struct reading *r, json_t *row, th_error *error)
{
    const char *name = "text";
    if (!row_get(row, name))
        TH_TRY(choose_column(r, row, &name, error));
    TH_TRY(add_text(r, name, row_get(row, name), error));
    return keep_row(r, error);
}

/* ---- Files */

static th_status take_row(void *context, struct walked_row row, th_error *error)
{
    struct reading *r = context;
    begin_row(r, row.path, row.line);
    return r->single ? take_single(r, row.columns, error) : take_pair(r, row.columns, error);
}

static th_status read_file(struct reading *r, const th_data_request *request, const char *path,
                           th_error *error)
{
    th_dataset *d = r->d;
    struct walk walk = {
        {d->host, request, known_columns(&d->arena, request->params), JSON_REJECT_DUPLICATES},
        .takes_lines = r->single != NULL,
        .sheet = d->request.predicting ? &d->sheet : NULL,
        .take = take_row,
        .context = r};
    r->told = false;
    th_status status = walk_file(&walk, path, &d->arena, error);
    th_arena_free(&r->scratch);
    return status;
}

/* Its files are read as those to predict on are, so they need not have the input's columns. */
static th_status read_corpus(th_dataset *d, const th_config *corpus, th_error *error)
{
    static const char *const of_the_rows[] = {"split", "sheet", "delimiter", "quoting"};
    struct reading r = {d, passage_columns, d->rows.count};
    struct data_files files = {0};
    int64_t before = d->rows.count;
    if (d->scored)
        return th_config_fail(error, corpus, NULL, "scored pairs search no corpus; leave it out");
    th_config *params =
        section_with(&d->arena, d->request.params, "data_dir", th_config_copy(&d->arena, corpus));
    if (!params)
        return th_out_of_memory(error);
    /* Messages must name the key that the user wrote. */
    th_config *paths = th_config_find(params, "data_dir");
    if (paths)
        paths->spelling = corpus->spelling
                              ? corpus->spelling
                              : th_arena_printf(&d->arena, "%s", th_config_path(corpus).text);
    for (th_config *path = paths ? paths->first : NULL; path; path = path->next)
        path->spelling = paths->spelling;
    for (int i = 0; i < TH_COUNT(of_the_rows); i++)
        th_config_put(params, of_the_rows[i], NULL);
    th_data_request request = d->request;
    request.params = params;
    request.predicting = true;
    TH_TRY(files_find(d->host, &request, LINES_OR_ROWS_PATTERN, &d->arena, &files, error));
    for (int i = 0; i < files.count; i++)
        TH_TRY(read_file(&r, &request, files.items[i].path, error));
    if ((d->corpus_size = d->rows.count - before) == 0)
        return th_config_fail(error, corpus, NULL, "%s has no passages; give it some",
                              files_name(&files));
    return TH_OK;
}

static const char *const *columns_to_embed(const th_config *params)
{
    for (const char *const *name = document_prompts; *name; name++)
        if (th_config_is(params, "prompt_name", *name))
            return passage_columns;
    return th_config_is(params, "prompt_name", "query") ? query_columns : text_columns;
}

/* ---- Selecting */

static th_status hash_anchors(const th_dataset *d, th_error *error)
{
    void *record = NULL;
    th_status status = TH_OK;
    for (int64_t i = 0; i < d->rows.count; i++) {
        if ((status = records_read(&d->rows, i, &record, error)) != TH_OK)
            break;
        const struct row *row = record;
        const char *anchor = (const char *)(row + 1);
        d->chosen.rows[i] =
            (struct grouped_row){i, (int64_t)XXH3_64bits(anchor, strlen(anchor)), row->path};
    }
    free(record);
    return status;
}

/* A file of triplets has the same pair in many rows, so an anchor's rows all go to one side. */
static th_status choose_rows(th_dataset *d, th_error *error)
{
    const th_config *params = d->request.params;
    if ((d->row_samples = d->rows.count) == 0)
        return th_config_fail(error, params, "data_dir", "%s has no rows; give it some",
                              files_name(&d->files));
    if (th_config_number(params, "validation_split") == 0 && !th_config_get(params, "data_subset"))
        return TH_OK;
    d->chosen =
        (struct groups){d->scored ? "groups of rows with one sentence1" : "anchors",
                        calloc((size_t)d->rows.count, sizeof *d->chosen.rows), d->rows.count};
    if (!d->chosen.rows)
        return th_out_of_memory(error);
    TH_TRY(hash_anchors(d, error));
    TH_TRY(groups_select(&d->request, files_name(&d->files), &d->chosen, error));
    d->row_samples = d->chosen.row_count;
    return TH_OK;
}

void close_rows(th_dataset *d)
{
    records_close(&d->rows);
    free(d->chosen.rows);
    d->chosen = (struct groups){0};
}

th_status read_rows(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->request;
    const th_config *corpus = th_config_get(request->params, "corpus");
    struct reading r = {d, request->predicting ? columns_to_embed(request->params) : NULL};
    TH_TRY(files_find(d->host, request, r.single ? LINES_OR_ROWS_PATTERN : ROWS_PATTERN, &d->arena,
                      &d->files, error));
    for (int i = 0; i < d->files.count; i++)
        TH_TRY(read_file(&r, request, d->files.items[i].path, error));
    th_path cause = th_path_of("a text or the score is blank, first at %s; fill it in",
                               r.blank.count ? r.blank.first : "");
    TH_TRY(check_lost_rows(d->host, request, r.blank.count, r.number, cause.text, error));
    tally_warn(d->host, request->params, r.blank, "row(s) with a blank text or score are skipped");
    TH_TRY(choose_rows(d, error));
    return corpus && !request->training ? read_corpus(d, corpus, error) : TH_OK;
}
