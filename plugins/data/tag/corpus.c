/* Building a corpus, word by word and row by row. */
#include "corpus.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TEXT_BYTES = 1 << 30 };

th_status source_intern(struct source *s, struct seen *seen, const char *name, int64_t line,
                        int32_t *number, th_error *error)
{
    const json_t *known = json_object_get(seen->numbers, name);
    *number = known ? (int32_t)json_integer_value(known) : seen->names.count;
    if (known)
        return TH_OK;
    th_path place = place_text(s->path, line);
    if (seen->names.count == MOST_TAGS)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: there are over %d different tags; say which column has them, as in "
                       "columns: {tags: NAME}",
                       place.text, MOST_TAGS);
    names_add(s->arena, &seen->names, composed(s->arena, th_arena_printf(s->arena, "%s", name)));
    names_add(s->arena, &seen->places, th_arena_printf(s->arena, "%s", place.text));
    if (!seen->numbers)
        seen->numbers = json_object();
    bool failed = json_object_set_new_nocheck(seen->numbers, name, json_integer(*number)) != 0;
    return failed || s->arena->failed ? th_out_of_memory(error) : TH_OK;
}

static bool is_named_so(struct names names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}

/* Replaces a number by its name. A negative one, such as transformers' -100, means no tag. */
static th_status name_number(struct source *s, const char **tag, int64_t line, th_error *error)
{
    char *end;
    long long number = strtoll(*tag, &end, 10);
    if (*end)
        return TH_OK;
    if (number < 0) {
        *tag = NULL;
        return TH_OK;
    }
    if (!s->numbering.count)
        TH_TRY(numbering_find(s, error));
    if (!s->numbering.count && strcmp(*tag, "0") == 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the tag 0 is a zero; if the letter O was meant, correct it%s",
                       place_text(s->path, line).text,
                       s->corpus->tags.names.count
                           ? ""
                           : ". If the tags are numbers, list their names in order, as in "
                             "tag_names: [O, B-PER, I-PER]");
    if (!s->numbering.count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the tag %.40s is a number, and nothing gives its name; list the names "
                       "in order, as in tag_names: [O, B-PER, I-PER]",
                       place_text(s->path, line).text, *tag);
    if (is_named_so(s->numbering, *tag))
        return TH_OK;
    if (number >= s->numbering.count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the tag %.40s is unknown, as numbers from 0 stand for only %d names: "
                       "%s; correct it, or set tag_names",
                       place_text(s->path, line).text, *tag, s->numbering.count,
                       names_text(s->arena, s->numbering));
    *tag = s->numbering.items[number];
    return TH_OK;
}

/* Null if memory has run out; the old block is then still the caller's. */
static void *with_room(void *items, int64_t *room, int64_t needed, size_t item_bytes)
{
    void *grown = needed > *room ? realloc(items, 2 * (size_t)needed * item_bytes) : items;
    *room = grown && needed > *room ? 2 * needed : *room;
    return grown;
}

th_status source_add_word(struct source *s, const char *word, int64_t bytes, const char *tag,
                          int64_t line, th_error *error)
{
    int64_t start = s->word_count ? s->bytes + 1 : 0;
    if (start + bytes > MOST_TEXT_BYTES)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the sentence is over 1 GiB; put an empty line after each",
                       place_text(s->path, line).text);
    if (tag && !*tag)
        return th_fail(error, TH_BAD_INPUT, "%s: the word \"%.*s\" has an empty tag; give it one",
                       place_text(s->path, line).text, (int)th_utf8_length(word, th_min(bytes, 80)),
                       word);
    struct word added = {(int32_t)start, (int32_t)(start + bytes), -1, -1, -1};
    if (tag)
        TH_TRY(name_number(s, &tag, line, error));
    if (tag)
        TH_TRY(source_intern(s, &s->corpus->tags, tag, line, &added.tag, error));
    char *text = with_room(s->text, &s->text_room, added.end + 1, 1);
    s->text = text ? text : s->text;
    struct word *words = with_room(s->words, &s->word_room, s->word_count + 1, sizeof *words);
    s->words = words ? words : s->words;
    if (!text || !words)
        return th_out_of_memory(error);
    text[s->bytes] = ' ';
    memcpy(text + start, word, (size_t)bytes);
    s->bytes = added.end;
    s->line = s->word_count ? s->line : line;
    words[s->word_count++] = added;
    return TH_OK;
}

static th_status add_to_sheet(struct sheet *sheet, const struct passage *p, json_t *cells,
                              th_error *error)
{
    json_t *row =
        cells ? json_incref(cells) : json_pack("{s:s%}", "text", p->text, (size_t)p->bytes);
    th_status status = sheet_add(sheet, row, error);
    json_decref(row);
    return status;
}

th_status source_add_text(struct source *s, struct passage p, json_t *cells, th_error *error)
{
    struct corpus *c = s->corpus;
    char *text = th_arena_alloc(s->arena, (size_t)p.bytes + 2);
    c->passages = th_arena_grow(s->arena, c->passages, c->count, sizeof p);
    if (!text || !c->passages || s->arena->failed)
        return th_out_of_memory(error);
    *text = ' ';
    p.text = memcpy(text + 1, p.text, (size_t)p.bytes);
    p.path = s->path;
    p.row = s->rows++;
    c->passages[c->count++] = p;
    return s->request->predicting ? add_to_sheet(&c->sheet, &p, cells, error) : TH_OK;
}

th_status source_end_words(struct source *s, json_t *cells, th_error *error)
{
    struct passage p = {s->bytes ? s->text : "", (int32_t)s->bytes, .split = true, .line = s->line,
                        .word_count = (int)s->word_count};
    if (p.word_count)
        p.words = th_arena_copy(s->arena, s->words, (size_t)p.word_count * sizeof *p.words);
    s->bytes = s->word_count = 0;
    return source_add_text(s, p, cells, error);
}

void corpus_close(struct corpus *c)
{
    json_decref(c->tags.numbers);
    json_decref(c->types.numbers);
    sheet_close(&c->sheet);
    *c = (struct corpus){0};
}
