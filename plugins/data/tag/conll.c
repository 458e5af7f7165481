/* Finding a CoNLL file's columns, and reading its sentences. */
#include "conll.h"

#include "columns.h"

#include <string.h>

#define CONLL_NAMES "*.@(conll*([!./])|iob?([12])|bio?(es)|bmes)" PACKED
#define DOCUMENT_MARK "-DOCSTART-"
#define BLANKS " \t\r"

enum { SURVEY_BYTES = 1 << 16, MOST_COLUMNS = 32, FIELD_BYTES = 256 };
enum { CONLLU_COLUMNS = 10, CONLLU_UPOS = 3 };

struct field {
    const char *text;
    int64_t bytes;
};

/* `count` may exceed the fields that are kept. */
struct line {
    struct field fields[MOST_COLUMNS];
    int count;
};

struct short_text {
    char text[FIELD_BYTES];
};

static struct short_text text_of(struct field field)
{
    struct short_text copy;
    int64_t bytes = th_utf8_length(field.text, th_min(field.bytes, FIELD_BYTES - 1));
    *(char *)mempcpy(copy.text, field.text, (size_t)bytes) = '\0';
    return copy;
}

static bool is_blank(char byte)
{
    return byte && strchr(BLANKS, byte);
}

static struct field without_blanks(struct field f)
{
    while (f.bytes && is_blank(f.text[f.bytes - 1]))
        f.bytes--;
    while (f.bytes && is_blank(*f.text))
        f.text++, f.bytes--;
    return f;
}

/* A spreadsheet may have quoted every field. A quote by itself is an ordinary word. */
static void unquote(struct line *line)
{
    int64_t left = 0;
    if (line->count < 2 || line->count > MOST_COLUMNS)
        return;
    for (const struct field *f = line->fields; f < line->fields + line->count; f++)
        if (f->bytes < 2 || *f->text != '"' || f->text[f->bytes - 1] != '"')
            return;
    for (struct field *f = line->fields; f < line->fields + line->count; f++) {
        bool is_quote = f->bytes == 4 && memcmp(f->text, "\"\"\"\"", 4) == 0;
        *f = (struct field){f->text + 1, is_quote ? 1 : f->bytes - 2};
        left += f->bytes;
    }
    line->count = left ? line->count : 0;
}

/* At each tab, which lets a word hold spaces or be empty; or else at each run of blanks. */
static void split(struct field text, bool tabs, struct line *line)
{
    struct field inner = without_blanks(text);
    const char *at = tabs && inner.bytes ? text.text : inner.text, *end = inner.text + inner.bytes;
    for (line->count = 0; at < end; line->count++) {
        const char *stop = at;
        while (stop < end && !(tabs ? *stop == '\t' : is_blank(*stop)))
            stop++;
        if (line->count < MOST_COLUMNS)
            line->fields[line->count] = without_blanks((struct field){at, stop - at});
        for (at = stop + (stop < end); !tabs && at < end && is_blank(*at);)
            at++;
    }
    unquote(line);
}

static bool starts_with(struct field field, const char *start)
{
    return field.bytes >= (int64_t)strlen(start) && memcmp(field.text, start, strlen(start)) == 0;
}

static bool is_entity_tag(struct field field)
{
    struct short_text tag = text_of(field);
    return is_outside(tag.text) || (has_role(tag.text) && !strchr(tag.text, ' '));
}

/* ---- The layout */

/* Counts of lines. */
struct survey {
    int words, breaks, tabbed, spaced, numbered;
    int with_columns[MOST_COLUMNS + 1];
    int entity_tags[MOST_COLUMNS], typed_tags[MOST_COLUMNS]; /* by column; O is not typed */
    bool has_documents, at_break;
};

static void survey_line(struct survey *s, struct field text)
{
    struct field inner = without_blanks(text);
    bool tabbed = memchr(inner.text, '\t', (size_t)inner.bytes);
    struct line line;
    s->at_break |= !inner.bytes && s->words;
    s->has_documents |= starts_with(inner, DOCUMENT_MARK);
    if (!inner.bytes || *inner.text == '#' || starts_with(inner, DOCUMENT_MARK))
        return;
    split(text, tabbed, &line);
    if (line.count > MOST_COLUMNS)
        line.count = 0;
    s->words++;
    s->breaks += s->at_break;
    s->at_break = false;
    s->tabbed += tabbed;
    s->spaced += memchr(inner.text, ' ', (size_t)inner.bytes) != NULL;
    s->numbered +=
        (int64_t)strspn(inner.text, "0123456789-.") == (line.count ? line.fields->bytes : -1);
    s->with_columns[line.count]++;
    for (int i = 0; i < line.count; i++) {
        bool fits = is_entity_tag(line.fields[i]);
        s->entity_tags[i] += fits;
        s->typed_tags[i] += fits && !is_outside(text_of(line.fields[i]).text);
    }
}

/* Real files have a few stray lines, which get their own message when they are read. */
static bool is_usual(const struct survey *s, int lines)
{
    return lines > 0 && 4 * lines >= 3 * s->words;
}

/* CoNLL-2003 has its entities after its chunks. Numbered files have the outer entities first. */
static void choose_columns(const struct survey *s, struct conll_layout *l)
{
    l->tags = l->columns - 1;
    for (int i = 0; i < l->columns; i++)
        if (is_usual(s, s->entity_tags[i]) && !(l->has_roles && l->numbered)) {
            l->tags = i;
            l->has_roles = true;
        }
    if (l->numbered && l->columns == CONLLU_COLUMNS && !l->has_roles)
        l->tags = CONLLU_UPOS;
    l->words = l->numbered || (l->tags == 0 && l->columns > 1);
}

/* A header with a column of sentences is a table's, whose rows the row reader takes. */
static void read_header(const th_config *params, struct field text, struct conll_layout *l)
{
    struct line line;
    split(text, l->tabs, &line);
    json_t *row = json_object();
    for (int i = 0; i < th_min(line.count, MOST_COLUMNS); i++)
        json_object_set_new_nocheck(row, text_of(line.fields[i]).text, json_integer(i));
    if (!mapping_denies_header(params))
        mapping_apply(params, row);
    struct columns names = columns_of(params, row);
    if (names.words && names.tags && line.count == l->columns) {
        l->has_header = true;
        l->evident &= !names.sentence;
        l->words = (int)json_integer_value(row_get(row, names.words));
        l->tags = (int)json_integer_value(row_get(row, names.tags));
    }
    json_decref(row);
}

static void follow_key(const th_config *params, struct conll_layout *l)
{
    const th_config *map = th_config_get(params, "columns");
    int position = 0;
    for (const th_config *entry = map ? map->first : NULL; entry; entry = entry->next, position++) {
        const char *ours = entry->key ? entry->key : entry->text;
        int column = entry->key ? (int)th_min(entry->integer, INT32_MAX) : position;
        if (!ours || (entry->key && entry->type != TH_INTEGER))
            continue;
        if (strcmp(ours, "tokens") == 0)
            l->words = column;
        if (is_named(ours, "?(ner_)tags") && column != l->tags) {
            l->tags = column;
            l->has_roles = false;
        }
    }
}

th_status conll_survey(struct content *c, struct conll_layout *l, th_error *error)
{
    struct survey s = {0};
    *l = (struct conll_layout){0};
    while (!c->ends && c->end - c->at < SURVEY_BYTES)
        TH_TRY(content_extend(c, error));
    for (const char *at = c->at, *end; at < c->end && at - c->at < SURVEY_BYTES; at = end + 1) {
        end = memchr(at, '\n', (size_t)(c->end - at));
        end = end ? end : c->end;
        survey_line(&s, (struct field){at, end - at});
    }
    for (int i = 1; i <= MOST_COLUMNS; i++)
        l->columns =
            s.with_columns[i] >= s.with_columns[l->columns] && s.with_columns[i] ? i : l->columns;
    bool even = is_usual(&s, s.with_columns[l->columns]) && l->columns > 0;
    l->tabs = 2 * s.tabbed > s.words;
    l->numbered = l->columns > 2 && is_usual(&s, s.numbered);
    l->bare = even && l->columns == 1 && s.breaks && s.words > 2 * s.breaks;
    choose_columns(&s, l);
    /* Lines of prose may all start with "I" or "E-mail", but not with "O" among them. */
    bool has_entities =
        l->has_roles && s.typed_tags[l->tags] && s.typed_tags[l->tags] < s.entity_tags[l->tags];
    bool has_sentences =
        l->tabs && s.breaks && s.words > 2 * s.breaks && is_usual(&s, s.words - s.spaced);
    bool is_conllu = l->tabs && l->numbered && l->columns == CONLLU_COLUMNS && s.breaks;
    l->evident =
        is_named(c->path, CONLL_NAMES) ||
        (even && l->columns > 1 && (s.has_documents || has_entities || has_sentences || is_conllu));
    l->evident &= l->tabs || !is_named(c->path, "*.csv" PACKED);
    const char *first = c->at + strspn(c->at, BLANKS "\n");
    read_header(c->params, (struct field){first, (int64_t)strcspn(first, "\n")}, l);
    follow_key(c->params, l);
    return TH_OK;
}

/* ---- Sentences */

/* A line before a sentence may also be the word "#", or a hashtag, with its tags. */
static bool is_comment(const struct conll_layout *l, struct field text, const struct line *line)
{
    if (*text.text != '#' || l->numbered)
        return *text.text == '#';
    if (line->fields->bytes > 1 && !starts_with(text, "# "))
        return starts_with(text, "#begin document") || starts_with(text, "#end document");
    return line->count != l->columns || memmem(text.text, (size_t)text.bytes, " = ", 3) ||
           (l->has_roles && !is_entity_tag(line->fields[l->tags]));
}

static void split_to_fit(const struct conll_layout *l, struct field text, struct line *line)
{
    split(text, l->tabs, line);
    if (line->count != l->columns)
        split(text, false, line);
    /* Files of Chinese have a line for a space too. */
    if (line->count == l->columns - 1 && line->count && l->words == 0 && *text.text == ' ') {
        memmove(line->fields + 1, line->fields, (size_t)line->count++ * sizeof *line->fields);
        line->fields[0].bytes = 0;
    }
}

static th_status read_line(struct source *s, const struct conll_layout *l, struct field text,
                           int64_t number, th_error *error)
{
    struct line line;
    TH_TRY(check_utf8(s->path, number, text.text, text.bytes, error));
    if (memchr(text.text, '\0', (size_t)text.bytes))
        return th_fail(error, TH_BAD_INPUT,
                       "%s:%lld: a NUL byte is not text; remove it, or set encoding", s->path,
                       (long long)number);
    split_to_fit(l, text, &line);
    if (line.count == 0 || starts_with(line.fields[0], DOCUMENT_MARK))
        return s->word_count ? source_end_words(s, NULL, error) : TH_OK;
    if ((!s->word_count || l->numbered) && is_comment(l, text, &line))
        return TH_OK;
    bool predicting = s->request->predicting;
    if (predicting ? line.count <= l->words : line.count != l->columns)
        return th_fail(error, TH_BAD_INPUT,
                       "%s:%lld: %d column%s, but most lines have %d; give each word a line with "
                       "its tag, and put an empty line after each sentence",
                       s->path, (long long)number, line.count, line.count == 1 ? "" : "s",
                       l->columns);
    /* CoNLL-U has lines for contractions (1-2) beside their words, and for elided words (1.1). */
    if (l->numbered && strpbrk(text_of(line.fields[0]).text, "-."))
        return TH_OK;
    struct field word = line.fields[l->words];
    return source_add_word(s, word.text, word.bytes,
                           predicting ? NULL : text_of(line.fields[l->tags]).text, number, error);
}

static th_status check_layout(const struct source *s, const struct conll_layout *l, th_error *error)
{
    bool predicting = s->request->predicting;
    if (!predicting && l->columns < 2)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has no tags; give each word a line with its tag after it, or give rows "
                       "with tokens and tags, or with text and entities",
                       s->path);
    if (l->words < 0 || l->words >= th_max(1, l->columns) ||
        (!predicting && (l->tags < 0 || l->tags >= l->columns || l->tags == l->words)))
        return th_config_fail(error, s->request->params, "columns",
                              "%s has %d columns; give two of their positions from 0, as in "
                              "{tokens: 0, tags: 1}",
                              s->path, l->columns);
    s->host->log(TH_INFO, "%s: CoNLL in %d column(s); counting from 0, words from %d%s", s->path,
                 l->columns, l->words,
                 predicting ? "" : th_path_of(" and tags from %d", l->tags).text);
    return TH_OK;
}

th_status conll_read(struct source *s, struct content *c, struct conll_layout l, th_error *error)
{
    TH_TRY(check_layout(s, &l, error));
    TH_TRY(content_rewind(c, error));
    for (bool at_header = l.has_header;;) {
        struct field text;
        int64_t number = c->line;
        TH_TRY(content_take_line(c, MOST_RECORD_BYTES, &text.text, &text.bytes, error));
        if (!text.text)
            return s->word_count ? source_end_words(s, NULL, error) : TH_OK;
        if (at_header)
            at_header = without_blanks(text).bytes == 0;
        else
            TH_TRY(read_line(s, &l, text, number, error));
    }
}
