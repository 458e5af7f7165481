/* Reading questions. SQuAD's own document is read whole, and rows one by one. */
#include "corpus.h"

#include "../common/headless.h"
#include "../common/tally.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>
#include <xxhash.h>

enum { NEAR_CHARACTERS = 32, MOST_FILE_BYTES = 1 << 30 };

#define SPACES " \t\r\n"

static const char *our_columns[] = {"question", "context", "answers", "id", "is_impossible"};

struct parser {
    th_arena *arena;
    struct corpus *corpus;
    bool labelled;
    json_t *known; /* each context's number, by its hash */
    const char *path;
    int64_t line; /* as for place_text; 0 in SQuAD's own document */
    th_error *error;
    int64_t rows;            /* so far, with the skipped ones */
    struct tally unlabelled; /* rows whose answers are blank */
};

static struct text text_of(const json_t *string)
{
    return (struct text){json_string_value(string), (int64_t)json_string_length(string)};
}

static th_status keep(const struct parser *p, struct text text, struct text *kept)
{
    char *copy = th_arena_alloc(p->arena, (size_t)text.bytes);
    if (!copy)
        return th_out_of_memory(p->error);
    *kept = (struct text){memcpy(copy, text.data, (size_t)text.bytes), text.bytes};
    return TH_OK;
}

static th_status need(const struct parser *p, const char *place, json_t *object, const char *key,
                      json_type type)
{
    const json_t *value = row_get(object, key);
    if (value && json_typeof(value) == type)
        return TH_OK;
    return th_fail(p->error, TH_BAD_INPUT, "%s: needs \"%s\", as a %s; its keys are: %s", place,
                   key, type == JSON_STRING ? "string" : "list", row_keys(object).text);
}

static th_status add_context(const struct parser *p, struct text text, int *number)
{
    struct corpus *c = p->corpus;
    XXH128_hash_t hash = XXH3_128bits(text.data, (size_t)text.bytes);
    char key[40];
    snprintf(key, sizeof key, "%llx %llx", (unsigned long long)hash.high64,
             (unsigned long long)hash.low64);
    const json_t *known = json_object_get(p->known, key);
    *number = known ? (int)json_integer_value(known) : c->context_count;
    if (known)
        return TH_OK;
    c->contexts = th_arena_grow(p->arena, c->contexts, c->context_count, sizeof *c->contexts);
    if (!c->contexts || json_object_set_new(p->known, key, json_integer(*number)) != 0)
        return th_out_of_memory(p->error);
    return keep(p, text, &c->contexts[c->context_count++].text);
}

/* Takes the first gold answer's occurrence that is nearest to character number `start`. */
static void find_answer(struct question *q, struct text context, double start)
{
    struct text gold = q->golds[0];
    double nearest = NEAR_CHARACTERS + 1, distance = -start - 1;
    for (int64_t at = 0; at + gold.bytes <= context.bytes && distance < nearest; at++) {
        distance += starts_character(context.data[at]);
        if (fabs(distance) < nearest &&
            memcmp(context.data + at, gold.data, (size_t)gold.bytes) == 0) {
            nearest = fabs(distance);
            q->start = at;
            q->end = at + gold.bytes;
        }
    }
    q->lost = nearest > NEAR_CHARACTERS;
    q->moved = !q->lost && nearest > 0;
}

static th_status add_gold(const struct parser *p, struct question *q, const json_t *text,
                          const json_t *start)
{
    if (!json_is_string(text) || !json_is_number(start) ||
        json_number_value(start) != floor(json_number_value(start)))
        return th_fail(p->error, TH_BAD_INPUT,
                       "%s: each answer needs \"text\", as a string, and \"answer_start\", as an "
                       "integer",
                       q->place);
    if (json_string_length(text) == 0)
        return TH_OK;
    TH_TRY(keep(p, text_of(text), &q->golds[q->gold_count++]));
    if (q->gold_count == 1)
        find_answer(q, p->corpus->contexts[q->context].text, json_number_value(start));
    return TH_OK;
}

static bool is_impossible(json_t *entry)
{
    const json_t *flag = row_get(entry, "is_impossible");
    return json_is_true(flag) ||
           (json_is_string(flag) && strcasecmp(json_string_value(flag), "true") == 0);
}

/* SQuAD has a list of objects, and the datasets library an object of lists. */
static th_status add_golds(const struct parser *p, struct question *q, json_t *entry,
                           const json_t *answers)
{
    const json_t *texts = json_object_get(answers, "text");
    const json_t *starts = json_object_get(answers, "answer_start");
    bool columns = json_is_array(texts), impossible = is_impossible(entry);
    if (!columns && !json_is_array(answers) && !impossible && p->labelled)
        return th_fail(
            p->error, TH_BAD_INPUT,
            "%s: needs \"answers\", as in {\"text\": [\"a cat\"], \"answer_start\": [0]}; "
            "its keys are: %s",
            q->place, row_keys(entry).text);
    size_t count = impossible ? 0 : json_array_size(columns ? texts : answers);
    if (!(q->golds = th_arena_alloc(p->arena, count * sizeof *q->golds)))
        return th_out_of_memory(p->error);
    for (size_t i = 0; i < count; i++) {
        const json_t *answer = json_array_get(answers, i);
        TH_TRY(columns ? add_gold(p, q, json_array_get(texts, i), json_array_get(starts, i))
                       : add_gold(p, q, json_object_get(answer, "text"),
                                  json_object_get(answer, "answer_start")));
    }
    p->corpus->unanswerable += q->gold_count == 0;
    return TH_OK;
}

/* A cell of CSV holds them as a string. */
static th_status add_answers(const struct parser *p, struct question *q, json_t *entry)
{
    json_t *answers = row_get(entry, "answers"), *parsed;
    TH_TRY(value_parse(answers, &parsed, p->error));
    th_status status = add_golds(p, q, entry, parsed ? parsed : answers);
    json_decref(parsed);
    return status;
}

/* A question without an id takes its number. */
static th_status name_question(const struct parser *p, struct question *q, const json_t *id)
{
    char *written = id ? th_json_text(id, JSON_ENCODE_ANY) : NULL;
    q->id = written ? th_arena_printf(p->arena, "%s", written)
                    : th_arena_printf(p->arena, "%lld", (long long)q->row);
    q->place = p->line ? th_arena_printf(p->arena, "%s", place_text(p->path, p->line).text)
                       : th_arena_printf(p->arena, "%s: question %s", p->path, q->id);
    bool failed = p->arena->failed || (id && !written);
    free(written);
    return failed ? th_out_of_memory(p->error) : TH_OK;
}

/* `paragraph` has the context. In a flat row, it is the entry itself. */
static th_status add_question(struct parser *p, json_t *paragraph, json_t *entry)
{
    struct corpus *c = p->corpus;
    struct question q = {.row = p->rows++};
    const json_t *answers = row_get(entry, "answers");
    TH_TRY(name_question(p, &q, row_get(entry, "id")));
    if (p->labelled && answers && value_is_blank(answers) && !is_impossible(entry)) {
        p->unlabelled.first = p->unlabelled.count++ ? p->unlabelled.first : q.place;
        return TH_OK;
    }
    TH_TRY(need(p, q.place, entry, "question", JSON_STRING));
    TH_TRY(need(p, q.place, paragraph, "context", JSON_STRING));
    TH_TRY(keep(p, without_leading_space(text_of(row_get(entry, "question"))), &q.asked.text));
    TH_TRY(add_context(p, text_of(row_get(paragraph, "context")), &q.context));
    TH_TRY(add_answers(p, &q, entry));
    if (!(c->questions = th_arena_grow(p->arena, c->questions, c->question_count, sizeof q)))
        return th_out_of_memory(p->error);
    c->questions[c->question_count++] = q;
    return TH_OK;
}

/* ---- Articles */

/* In a sheet, a question has its article's title and its context before its own values. */
static th_status add_to_sheet(const struct parser *p, json_t *article, json_t *paragraph,
                              json_t *entry)
{
    json_t *row = json_pack("{s:O*, s:O}", "title", json_object_get(article, "title"), "context",
                            row_get(paragraph, "context"));
    th_status status = json_object_update(row, entry) == 0
                           ? sheet_add(&p->corpus->sheet, row, p->error)
                           : th_out_of_memory(p->error);
    json_decref(row);
    return status;
}

static th_status add_article(struct parser *p, json_t *article, size_t number)
{
    const char *place = th_arena_printf(p->arena, "%s: data[%zu]", p->path, number);
    TH_TRY(need(p, place, article, "paragraphs", JSON_ARRAY));
    const json_t *paragraphs = row_get(article, "paragraphs");
    p->line = 0;
    for (size_t i = 0; i < json_array_size(paragraphs); i++) {
        json_t *paragraph = json_array_get(paragraphs, i);
        const json_t *entries = row_get(paragraph, "qas");
        if (!json_is_array(entries))
            return need(p, th_arena_printf(p->arena, "%s.paragraphs[%zu]", place, i), paragraph,
                        "qas", JSON_ARRAY);
        for (size_t k = 0; k < json_array_size(entries); k++) {
            TH_TRY(add_question(p, paragraph, json_array_get(entries, k)));
            if (!p->labelled)
                TH_TRY(add_to_sheet(p, article, paragraph, json_array_get(entries, k)));
        }
    }
    return TH_OK;
}

/* A row of a file, or an item of a document's data: a question, or an article. */
static th_status add_item(struct parser *p, const th_config *params, json_t *item, size_t number)
{
    bool asks = row_get(item, "question");
    if (!asks && (row_get(item, "paragraphs") || (!p->line && !mapping_has(params, "question"))))
        return add_article(p, item, number);
    if (!p->labelled)
        TH_TRY(sheet_add(&p->corpus->sheet, item, p->error));
    if (json_is_object(item) && !mapping_apply(params, item))
        return th_out_of_memory(p->error);
    return add_question(p, item, item);
}

/* ---- Files */

/* What follows the JSON value that starts a text, past any spaces; or null if there is none. */
static const char *past_value(const char *text, const char *end)
{
    json_error_t read;
    json_t *value = th_json_parse(text, (size_t)(end - text),
                                  JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &read);
    json_decref(value);
    return value ? text + read.position + strspn(text + read.position, SPACES) : NULL;
}

/* Whether a text opens an object with a list called "data". Only the keys before that are read. */
static bool is_document(const char *at, const char *end)
{
    at += strspn(at, SPACES);
    for (char mark = '{'; at && *at == mark; mark = ',') {
        const char *key = at + 1 + strspn(at + 1, SPACES), *colon = past_value(key, end);
        if (!colon || *colon != ':')
            return false;
        if (strncmp(key, "\"data\"", 6) == 0)
            return colon[1 + strspn(colon + 1, SPACES)] == '[';
        at = past_value(colon + 1, end);
    }
    return false;
}

/* A file of JSON that does not start as rows do is read whole too, for the parser's message. */
static bool is_read_whole(const struct row_reader *r)
{
    const struct content *c = &r->content;
    return !r->contained &&
           (is_document(c->at, c->end) || (!r->format.delimited && !starts_as_json(c->at)));
}

static th_status add_document(struct parser *p, struct content *c, int64_t file_bytes)
{
    while (!c->ends && th_max(file_bytes, c->end - c->at) <= MOST_FILE_BYTES)
        TH_TRY(content_extend(c, p->error));
    int64_t bytes = c->end - c->at;
    if (th_max(file_bytes, bytes) > MOST_FILE_BYTES)
        return th_fail(p->error, TH_BAD_INPUT,
                       "%s: is over %d GiB; divide its questions among several files", p->path,
                       MOST_FILE_BYTES >> 30);
    TH_TRY(check_utf8(p->path, 1, c->at, bytes, p->error));
    json_error_t fault;
    json_t *root =
        th_json_parse(c->at, (size_t)bytes, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &fault);
    if (!root && errno == ENOMEM)
        return th_out_of_memory(p->error);
    if (!root)
        return th_fail(p->error, TH_BAD_INPUT,
                       "%s:%d: not JSON, at column %d: %s; give SQuAD's JSON, or JSON Lines",
                       p->path, fault.line, fault.column, fault.text);
    const json_t *items = json_is_array(root) ? root : json_object_get(root, "data");
    th_status status = TH_OK;
    int64_t end = (uint32_t)fault.position;
    if (end + (int64_t)strspn(c->at + end, SPACES) < bytes)
        status = th_fail(p->error, TH_BAD_INPUT,
                         "%s:%d: more follows the JSON; put each document in a file of its own",
                         p->path, (int)count_newlines(c->at, end) + 1);
    for (size_t i = 0; status == TH_OK && i < json_array_size(items); i++)
        status = add_item(p, c->params, json_array_get(items, i), i);
    json_decref(root);
    return status;
}

static th_status add_rows(struct parser *p, struct row_reader *reader)
{
    const th_config *params = reader->content.params;
    const char *answers =
        mapping_has(params, "answers")
            ? th_config_first(th_config_get(th_config_get(params, "columns"), "answers"))->text
            : "answers";
    TH_TRY(headless_keep(&reader->format, (struct names){&answers, 1}, p->arena, p->error));
    if (!p->labelled)
        TH_TRY(sheet_add_header(&p->corpus->sheet, reader, p->error));
    for (size_t number = 0;; number++) {
        struct raw_row raw;
        json_t *row;
        TH_TRY(rows_next(reader, &raw, p->error));
        if (!raw.text)
            return TH_OK;
        TH_TRY(row_parse_unmapped(&reader->format, raw, &row, p->error));
        p->line = raw.line;
        th_status status = add_item(p, params, row, number);
        json_decref(row);
        TH_TRY(status);
    }
}

static struct row_request row_request_of(const th_host *host, const th_data_request *request)
{
    return (struct row_request){host, request, {our_columns, TH_COUNT(our_columns)}};
}

th_status corpus_check_keys(const th_host *host, const th_data_request *request, th_error *error)
{
    struct row_request wanted = row_request_of(host, request);
    return rows_check_keys(&wanted, error);
}

static th_status add_file(struct parser *p, struct row_request wanted, int64_t bytes)
{
    th_data_request fitted;
    struct row_reader reader;
    TH_TRY(headless_fit(&wanted, p->path, p->arena, &fitted, p->error));
    wanted.request = &fitted;
    th_status status = rows_open(&wanted, p->path, p->arena, &reader, p->error);
    errno = 0;
    if (status == TH_OK && is_read_whole(&reader))
        status = add_document(p, &reader.content, bytes);
    else if (status == TH_OK)
        status = errno == ENOMEM ? th_out_of_memory(p->error) : add_rows(p, &reader);
    rows_close(&reader);
    return status;
}

th_status corpus_read(const th_host *host, const th_data_request *request,
                      const struct data_files *files, th_arena *arena, struct corpus *corpus,
                      struct selection *selection, th_error *error)
{
    struct parser p = {arena, corpus, !request->predicting, json_object(), .error = error};
    th_status status = p.known ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < files->count; i++) {
        int before = corpus->context_count;
        p.path = files->items[i].path;
        p.line = 0;
        status = add_file(&p, row_request_of(host, request), files->items[i].about.st_size);
        if (status == TH_OK)
            status = selection_add_rows(arena, selection, corpus->context_count - before, error);
    }
    json_decref(p.known);
    if (status == TH_OK && !request->held_out)
        tally_warn(host, request->params, p.unlabelled, "rows skipped, as their answers are blank");
    return status;
}
