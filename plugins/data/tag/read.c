/* From files to rows: CoNLL, anything that the row reader takes, and plain lines to predict on. */
#include "../common/headless.h"
#include "../common/lost.h"
#include "../common/prose.h"
#include "columns.h"
#include "conll.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

enum {
    ROWS_TO_RECOGNISE = 100, /* the first few may have no entity */
    LONE_WORDS = 4           /* so many rows of one word each are a table of words */
};

/* A row, and those of its cells that hold lists, parsed. */
struct row {
    json_t *object;
    json_t *cells; /* as the file has them, if it is to be predicted on */
    int64_t line;
    struct columns names;
    json_t *words, *tags, *entities;
};

static th_status take_list(json_t *object, const char *name, json_t **list, th_error *error)
{
    json_t *value = name ? row_get(object, name) : NULL;
    TH_TRY(value_parse(value, list, error));
    *list = *list ? *list : json_incref(value);
    return TH_OK;
}

/* Close even after a failure. */
static th_status row_open(const struct row_format *format, struct raw_row raw, struct row *r,
                          th_error *error)
{
    const th_data_request *request = format->request->request;
    *r = (struct row){.line = raw.line};
    if (request->predicting)
        TH_TRY(row_parse_unmapped(format, raw, &r->cells, error));
    TH_TRY(row_parse(format, raw, &r->object, error));
    r->names = columns_of(request->params, r->object);
    TH_TRY(take_list(r->object, r->names.words, &r->words, error));
    TH_TRY(take_list(r->object, r->names.tags, &r->tags, error));
    return take_list(r->object, r->names.entities, &r->entities, error);
}

static void row_close(struct row *r)
{
    json_t *values[] = {r->object, r->cells, r->words, r->tags, r->entities};
    for (int i = 0; i < TH_COUNT(values); i++)
        json_decref(values[i]);
}

static bool is_nested(const json_t *value)
{
    return json_is_array(value) || json_is_object(value);
}

/* A list's items, or a string's words. A null among them stays one. False if one is nested. */
static bool items_of(th_arena *arena, const json_t *value, struct names *items)
{
    *items = (struct names){0};
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (is_nested(item))
            return false;
        names_add(arena, items, json_is_null(item) ? NULL : value_text(arena, item));
    }
    for (const char *at = is_nested(value) ? "" : value_text(arena, value);
         *(at += strspn(at, SPACES)); at += strcspn(at, SPACES))
        names_add(arena, items, trimmed(arena, at, strcspn(at, SPACES)));
    return !json_is_object(value);
}

static bool is_word_of_sentence(const struct row *r)
{
    return r->names.sentence && r->words && !is_nested(r->tags) &&
           !(json_is_array(r->words) && !r->tags);
}

static bool has_spans(const th_config *params, const struct row *r)
{
    if (!r->names.text || !r->entities || mapping_has(params, "tags") ||
        mapping_has(params, "ner_tags"))
        return false;
    if (r->names.tags && strcmp(r->names.tags, r->names.entities) == 0)
        return spans_are_in(r->entities) ||
               (!r->words && json_is_array(r->entities) && !json_array_size(r->entities));
    return !r->words || !r->tags || mapping_has(params, "entities");
}

/* ---- Rows */

static th_status add_words(struct source *s, const struct row *r, th_arena *scratch,
                           th_error *error)
{
    const th_config *mapped = th_config_get(s->request->params, "columns");
    const char *name = r->words ? r->names.words : r->names.text;
    bool predicting = s->request->predicting, lone = is_word_of_sentence(r);
    struct names words, tags = {0};
    if (!items_of(scratch, r->words && !lone ? r->words : row_get(r->object, name), &words) ||
        (!predicting && !items_of(scratch, r->tags, &tags)))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: %s and %s must be plain lists, as in [\"Ada\", \"wrote\"] and "
                       "[\"B-PER\", \"O\"]",
                       place_text(s->path, r->line).text, name,
                       predicting ? "tags" : r->names.tags);
    const char *whole = lone ? value_text(scratch, row_get(r->object, name)) : "";
    whole = trimmed(scratch, whole, strlen(whole));
    if (lone && tags.count == 1)
        words = (struct names){&whole, 1};
    if (scratch->failed)
        return th_out_of_memory(error);
    if (!predicting && words.count != tags.count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: %d word(s) in %s, but %d tag(s) in %s; give each word one tag",
                       place_text(s->path, r->line).text, words.count, name, tags.count,
                       r->names.tags);
    if (!predicting) {
        const th_config *own = th_config_first(th_config_get(mapped, r->names.tags));
        s->column = own && own->text ? own->text : r->names.tags;
    }
    s->line = s->word_count ? s->line : r->line;
    for (int i = 0; i < words.count; i++) {
        const char *word = words.items[i] ? words.items[i] : "";
        const char *tag = predicting ? NULL : tags.items[i];
        TH_TRY(source_add_word(s, word, (int64_t)strlen(word),
                               tag ? trimmed(scratch, tag, strlen(tag)) : NULL, r->line, error));
    }
    return lone ? TH_OK : source_end_words(s, r->cells, error);
}

static th_status add_text(struct source *s, const struct row *r, th_arena *scratch, th_error *error)
{
    const json_t *value = row_get(r->object, r->names.text);
    const char *text = value_text(scratch, value);
    struct passage p = {text, (int32_t)strlen(text), .line = r->line};
    if (is_nested(value) || strlen(text) < json_string_length(value))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: %s must be a string without NULs; a list of words goes in tokens",
                       place_text(s->path, r->line).text, r->names.text);
    if (!s->request->predicting)
        TH_TRY(spans_read(s, r->entities, &p, error));
    return source_add_text(s, p, r->cells, error);
}

static th_status refuse_columns(const struct source *s, const struct row *r, th_error *error)
{
    return th_fail(error, TH_BAD_INPUT,
                   "%s: needs %s; its columns are %s. Say which is which, as in columns: %s",
                   place_text(s->path, r->line).text,
                   s->request->predicting ? "text or tokens"
                                          : "tokens and tags, or text and entities",
                   row_keys(r->object).text,
                   s->request->predicting ? "{text: NAME}" : "{tokens: NAME, tags: NAME}");
}

/* In a table with a row for each word, a blank cell stands for the sentence above. */
static th_status follow_sentence(struct source *s, const struct row *r, json_t **sentence,
                                 th_error *error)
{
    json_t *own = is_word_of_sentence(r) ? row_get(r->object, r->names.sentence) : NULL;
    if (own && (value_is_blank(own) || json_equal(own, *sentence)))
        return TH_OK;
    json_decref(*sentence);
    *sentence = json_incref(own);
    return s->word_count ? source_end_words(s, NULL, error) : TH_OK;
}

static th_status add_row(struct source *s, const struct row *r, th_arena *scratch, th_error *error)
{
    const th_config *params = s->request->params;
    bool lone = is_word_of_sentence(r);
    if (s->request->predicting) {
        bool as_text = r->names.text && !lone && !(r->words && mapping_has(params, "tokens"));
        return as_text    ? add_text(s, r, scratch, error)
               : r->words ? add_words(s, r, scratch, error)
                          : refuse_columns(s, r, error);
    }
    bool spans = has_spans(params, r);
    if (!spans && !(r->tags && (r->words || r->names.text)))
        return refuse_columns(s, r, error);
    if (lone || !value_is_blank(spans ? r->entities : r->tags))
        return spans ? add_text(s, r, scratch, error) : add_words(s, r, scratch, error);
    if (s->unlabelled.count++ == 0)
        s->unlabelled.first = th_arena_printf(s->arena, "%s", place_text(s->path, r->line).text);
    s->rows++;
    return TH_OK;
}

static th_status read_row(struct source *s, const struct row_format *format, struct raw_row raw,
                          json_t **sentence, th_error *error)
{
    th_arena scratch = {0};
    struct row row;
    th_status status = row_open(format, raw, &row, error);
    if (status == TH_OK)
        status = follow_sentence(s, &row, sentence, error);
    if (status == TH_OK)
        status = add_row(s, &row, &scratch, error);
    row_close(&row);
    th_arena_free(&scratch);
    return status;
}

static th_status refuse_lone_words(const struct source *s, int first, th_error *error)
{
    const struct corpus *c = s->corpus;
    for (int i = first; i < c->count; i++)
        if (c->passages[i].word_count != 1)
            return TH_OK;
    if (c->count - first < LONE_WORDS || s->request->predicting)
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        "%s: each row has one word, and nothing tells its sentence; name the column that "
        "does, as in columns: {sentence_id: NAME}",
        s->path);
}

static th_status read_rows(struct source *s, struct row_reader *reader, th_error *error)
{
    json_t *sentence = NULL;
    int first = s->corpus->count;
    th_status status = TH_OK;
    const char *features = reader_packing(reader->content.reader).features;
    s->features = features ? th_arena_printf(s->arena, "%s", features) : NULL;
    for (struct raw_row raw; status == TH_OK;) {
        if ((status = rows_next(reader, &raw, error)) != TH_OK || !raw.text)
            break;
        status = read_row(s, &reader->format, raw, &sentence, error);
    }
    json_decref(sentence);
    TH_TRY(status);
    if (s->word_count)
        TH_TRY(source_end_words(s, NULL, error));
    return refuse_lone_words(s, first, error);
}

static th_status read_lines(struct source *s, struct content *c, th_error *error)
{
    TH_TRY(content_rewind(c, error));
    for (bool over;;) {
        struct passage p = {.line = c->line};
        int64_t bytes;
        TH_TRY(content_is_over(c, &over, error));
        if (over)
            return TH_OK;
        TH_TRY(content_take_line(c, MOST_RECORD_BYTES, &p.text, &bytes, error));
        TH_TRY(check_utf8(c->path, p.line, p.text, bytes, error));
        p.bytes = (int32_t)bytes - (bytes && p.text[bytes - 1] == '\r');
        TH_TRY(source_add_text(s, p, NULL, error));
    }
}

/* ---- Files */

enum form { ROWS, CONLL, LINES };

struct file {
    th_data_request request; /* with keys that suit the file */
    struct row_request wanted;
    struct row_reader reader;
    struct conll_layout layout;
    enum form form;
};

/* Close the reader even after a failure. A CoNLL file may start with "[" or with the word "text",
 * so it is looked for before the row reader sees the file. */
static th_status file_open(const th_host *host, const th_data_request *request, const char *path,
                           th_arena *arena, struct file *f, th_error *error)
{
    const th_config *params = request->params;
    struct content *content = &f->reader.content;
    *f = (struct file){*request, {host, request, columns_known(arena)}, .form = CONLL};
    if (is_named(path, DELIMITED_PATTERN) || !is_named(path, ROWS_PATTERN)) {
        TH_TRY(content_open(host, params, path, content, error));
        bool is_text = !reader_packing(content->reader).contained;
        bool is_lines = is_text && request->predicting && th_config_is(params, "delimiter", "none");
        if (is_text && !is_lines)
            TH_TRY(conll_survey(content, &f->layout, error));
        f->form = is_lines ? LINES : CONLL;
        if (is_lines || f->layout.evident)
            return TH_OK;
    }
    content_close(content);
    TH_TRY(headless_fit(&f->wanted, path, arena, &f->request, error));
    f->wanted.request = &f->request;
    TH_TRY(rows_open(&f->wanted, path, arena, &f->reader, error));
    /* Positions that were for the training's CoNLL files mean nothing in JSON. */
    if (!f->reader.format.delimited && mapping_denies_header(params) && !request->training &&
        !(content->params = f->request.params = section_with(arena, params, "columns", NULL)))
        return th_out_of_memory(error);
    if (request->predicting) {
        bool prose;
        TH_TRY(find_if_prose(&f->reader, &prose, error));
        f->form = !prose ? ROWS : f->layout.bare ? CONLL : LINES;
    } else if (!f->reader.format.delimited || f->reader.contained ||
               is_named(path, DELIMITED_PATTERN) || th_config_get(params, "delimiter") ||
               f->reader.header.known > 1) {
        f->form = ROWS;
    }
    return TH_OK;
}

/* By the file's own names or positions. */
static struct names label_columns(const struct source *s)
{
    static const char *const ours[] = {"tags", "ner_tags", "entities"};
    const th_config *map = th_config_get(s->request->params, "columns");
    struct names names = {0};
    for (int i = 0; i < TH_COUNT(ours); i++) {
        const th_config *own = th_config_first(th_config_get(map, ours[i]));
        names_add(s->arena, &names, own && own->text ? own->text : ours[i]);
    }
    return names;
}

static th_status read_content(struct source *s, struct file *f, th_error *error)
{
    if (f->form != ROWS)
        return f->form == CONLL ? conll_read(s, &f->reader.content, f->layout, error)
                                : read_lines(s, &f->reader.content, error);
    const struct names *header = &f->reader.format.names;
    TH_TRY(headless_keep(&f->reader.format, label_columns(s), s->arena, error));
    bool by_sentence = false;
    for (int i = 0; i < header->count; i++)
        by_sentence |= is_sentence_column(s->request->params, header->items[i]);
    if (s->request->predicting && !by_sentence)
        TH_TRY(sheet_add_header(&s->corpus->sheet, &f->reader, error));
    return read_rows(s, &f->reader, error);
}

static th_status read_file(struct source *s, const char *path, th_error *error)
{
    const th_data_request *request = s->request;
    struct corpus *c = s->corpus;
    struct file file;
    int before = c->count;
    s->path = path;
    s->features = s->column = NULL;
    s->numbering = (struct names){0};
    if (request->training)
        TH_TRY(files_check_for_training(request->params, &c->files, path, error));
    th_status status = file_open(s->host, request, path, s->arena, &file, error);
    s->request = &file.request;
    if (status == TH_OK)
        status = read_content(s, &file, error);
    s->request = request;
    rows_close(&file.reader);
    TH_TRY(status);
    return selection_add_rows(s->arena, &c->selection, c->count - before, error);
}

static th_status read_files(struct source *s, th_error *error)
{
    const th_data_request *request = s->request;
    struct corpus *c = s->corpus;
    TH_TRY(selection_begin(request, &c->selection, error));
    TH_TRY(files_find(s->host, request, TAG_FILES, s->arena, &c->files, error));
    for (int i = 0; i < c->files.count; i++)
        TH_TRY(read_file(s, c->files.items[i].path, error));
    if (s->unlabelled.count)
        TH_TRY(check_lost_rows(s->host, request, s->unlabelled.count, s->rows,
                               th_path_of("their tags or entities are blank, first at %s; write [] "
                                          "for a text with no entity",
                                          s->unlabelled.first)
                                   .text,
                               error));
    if (!request->held_out)
        tally_warn(s->host, request->params, s->unlabelled,
                   "rows skipped, as their tags or entities are blank");
    if (c->count == 0)
        return th_config_fail(error, request->params, "data_dir", "%s has no rows; give it some",
                              files_name(&c->files));
    return TH_OK;
}

th_status corpus_read(const th_host *host, const th_data_request *request, struct names known,
                      th_arena *arena, struct corpus *corpus, th_error *error)
{
    struct source source = {host, request, arena, corpus, known};
    th_status status = read_files(&source, error);
    free(source.text);
    free(source.words);
    return status;
}

th_status corpus_check_keys(const th_host *host, const th_data_request *request, th_error *error)
{
    return rows_check_keys(&(struct row_request){host, request, columns_ours()}, error);
}

/* ---- Recognising tagged text among other data */

/* A list beside a text is more often its topics, so it must have a tag like B-PER for each word. */
static bool tags_words_of_text(const struct row *r)
{
    th_arena arena = {0};
    struct names words, tags = {0};
    bool typed = false;
    bool all = items_of(&arena, row_get(r->object, r->names.text), &words) &&
               items_of(&arena, r->tags, &tags) && words.count == tags.count && tags.count > 1;
    for (int i = 0; all && i < tags.count; i++) {
        const char *tag = tags.items[i] ? tags.items[i] : "";
        typed |= has_role(tag) && tag[1];
        all = is_outside(tag) || has_role(tag);
    }
    th_arena_free(&arena);
    return all && typed;
}

static const char *sign_in(const th_config *params, const struct row *r)
{
    if (has_spans(params, r))
        return spans_are_in(r->entities) ? "the rows have text and entities" : NULL;
    /* Pre-tokenized rows for a language model have numbers as their tokens. */
    bool lists = json_is_string(json_array_get(r->words, 0)) && json_is_array(r->tags);
    bool named = r->names.tags && strcmp(r->names.tags, "ner_tags") == 0;
    if (r->words && r->tags && (lists || named || is_word_of_sentence(r)))
        return "the rows have tokens and tags";
    return !r->words && r->tags && r->names.text && tags_words_of_text(r)
               ? "the rows have a tag for each word"
               : NULL;
}

static bool may_be_tagged(struct columns names)
{
    return (names.words || names.text) && (names.tags || names.entities);
}

/* Only the header of most tables is read, since finding their rows can take a pass over them. */
static bool has_promising_header(const struct row_format *format)
{
    json_t *row = NULL;
    bool promising = row_parse(format, (struct raw_row){""}, &row, &(th_error){0}) == TH_OK &&
                     may_be_tagged(columns_of(format->request->request->params, row));
    json_decref(row);
    return promising;
}

static th_status recognise_rows(struct row_reader *reader, const char **sign, th_error *error)
{
    bool possible = !reader->format.delimited || has_promising_header(&reader->format);
    for (int i = 0; possible && !*sign && i < ROWS_TO_RECOGNISE; i++) {
        struct raw_row raw;
        struct row row;
        TH_TRY(rows_next(reader, &raw, error));
        if (!raw.text)
            break;
        th_status status = row_open(&reader->format, raw, &row, error);
        possible = status == TH_OK && may_be_tagged(row.names);
        *sign = possible ? sign_in(reader->content.params, &row) : NULL;
        row_close(&row);
        TH_TRY(status);
    }
    return TH_OK;
}

th_status corpus_recognise(const th_host *host, const th_data_request *request, const char **sign,
                           th_error *error)
{
    th_arena arena = {0};
    th_error problem = {0};
    struct data_files files;
    struct file file = {0};
    const th_config *params = request->params;
    bool mapped = mapping_has(params, "tags") || mapping_has(params, "ner_tags") ||
                  mapping_has(params, "entities");
    *sign = mapped ? "columns names tags or entities" : NULL;
    if (!mapped && corpus_check_keys(host, request, &problem) == TH_OK &&
        files_find(host, request, TAG_FILES, &arena, &files, &problem) == TH_OK &&
        file_open(host, request, files.items->path, &arena, &file, &problem) == TH_OK) {
        if (file.form == ROWS)
            recognise_rows(&file.reader, sign, &problem);
        else if (file.layout.evident)
            *sign = "the file is in CoNLL's format";
    }
    rows_close(&file.reader);
    th_arena_free(&arena);
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}
