/* Tokenizing passages, and finding the token that carries each word's tag: its first. */
#include "dataset.h"

#include "../common/parallel.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/labels.h>
#include <unicode/uchar.h>

enum { PASSAGES_A_JOB = 512 };

struct rules {
    th_dataset *d;
    bool prefix_words, prefix_text; /* a space goes before a row of words, and before a raw text */
    bool skips_blanks; /* a token that is only the space before a word does not carry its tag */
    bool by_token;     /* in a raw text, each token counts as a word */
};

/* One passage's, with two offsets for each id. */
struct tokens {
    th_ids ids, offsets;
};

/* Whether a tokenizer.json has GPT-2's pre-tokenizer and no other. */
static bool is_byte_level(const th_open_tokenizer *tokenizer, bool *adds_space)
{
    static const char key[] = "\"pre_tokenizer\"";
    const char *definition = tokenizer->info.definition;
    const char *at = definition ? strstr(definition, key) : NULL;
    at = at ? strchr(at, ':') : NULL;
    json_t *stage = at ? json_loads(at + 1, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    const char *type = json_string_value(json_object_get(stage, "type"));
    bool found = type && strcmp(type, "ByteLevel") == 0;
    *adds_space = !json_is_false(json_object_get(stage, "add_prefix_space"));
    json_decref(stage);
    return found;
}

bool lacks_prefix_space(const th_open_tokenizer *tokenizer)
{
    bool adds_space;
    return is_byte_level(tokenizer, &adds_space) && !adds_space;
}

/* ---- Rows that give their words */

static void place_words(const struct rules *r, struct passage *p, const int32_t *offsets)
{
    int word = 0;
    for (int i = 0; i < p->id_count; i++) {
        int32_t end = offsets[2 * i + 1];
        while (word < p->word_count && p->words[word].end < end)
            word++;
        if (word == p->word_count)
            break;
        struct word *w = &p->words[word];
        if (w->token < 0 && w->start < w->end && !(r->skips_blanks && end <= w->start))
            w->token = i;
    }
}

static void renumber_tags(const th_dataset *d, struct passage *p)
{
    for (struct word *w = p->words; w && w < p->words + p->word_count; w++)
        w->tag = w->tag < 0 ? -1 : d->tag_numbers[w->tag];
}

/* ---- Raw text */

static UChar32 character_at(const struct passage *p, int32_t *at)
{
    UChar32 character;
    U8_NEXT_OR_FFFD((const uint8_t *)p->text, *at, p->bytes, character);
    return character;
}

static UChar32 character_before(const struct passage *p, int32_t *at)
{
    UChar32 character;
    U8_PREV_OR_FFFD((const uint8_t *)p->text, 0, *at, character);
    return character;
}

/* BERT's rule: punctuation, ASCII's symbols and Chinese characters stand alone. So does a token in
 * any other script that is written without spaces. */
static bool stands_alone(UChar32 character)
{
    if (character < 0x80)
        return u_isgraph(character) && !u_isalnum(character);
    int32_t breaks = u_getIntPropertyValue(character, UCHAR_LINE_BREAK);
    return u_ispunct(character) || breaks == U_LB_IDEOGRAPHIC || breaks == U_LB_COMPLEX_CONTEXT ||
           breaks == U_LB_CONDITIONAL_JAPANESE_STARTER;
}

static struct word without_spaces(const struct passage *p, struct word w)
{
    for (int32_t at = w.start; at < w.end && u_isUWhiteSpace(character_at(p, &at));)
        w.start = at;
    for (int32_t at = w.end; at > w.start && u_isUWhiteSpace(character_before(p, &at));)
        w.end = at;
    return w;
}

static bool starts_word(const struct rules *r, const struct passage *p, int32_t previous_end,
                        int32_t start)
{
    if (start < previous_end) /* the tokens share a character */
        return false;
    for (int32_t at = previous_end; at < start;)
        if (u_isUWhiteSpace(character_at(p, &at)))
            return true;
    return r->by_token || stands_alone(character_at(p, &start)) ||
           stands_alone(character_before(p, &previous_end));
}

static void find_words(const struct rules *r, struct passage *p, const int32_t *offsets)
{
    bool after_blank = false;
    struct word *last = NULL;
    for (int i = 0; i < p->id_count; i++) {
        struct word w =
            without_spaces(p, (struct word){offsets[2 * i], offsets[2 * i + 1], i, -1, -1});
        bool blank = w.start >= w.end;
        if (!blank && last && !starts_word(r, p, last->end, w.start)) {
            last->end = (int32_t)th_max(last->end, w.end);
        } else if (!blank) {
            /* As in a row of words, where such a token is the word's first. */
            w.token -= after_blank && !r->skips_blanks && offsets[2 * i] >= w.start &&
                       p->text[w.start - 1] == ' ' && !r->by_token;
            last = &p->words[p->word_count++];
            *last = w;
        }
        after_blank = blank;
    }
}

/* A word takes the tag of the first span that it touches. */
static void tag_words(const th_dataset *d, struct passage *p)
{
    struct word *w = p->words, *end = w + p->word_count;
    for (struct word *each = w; each < end; each++)
        each->tag = d->scheme.outside;
    for (struct entity *span = p->spans; span && span < p->spans + p->span_count; span++) {
        span->type = d->type_numbers[span->type];
        while (w < end && w->end <= span->start)
            w++;
        for (const struct word *first = w; w < end && w->start < span->end; w++)
            w->tag = scheme_tag(&d->scheme, span->type, w == first,
                                w + 1 == end || w[1].start >= span->end);
    }
}

/* ---- All passages */

static th_status tokenize(const struct rules *r, struct passage *p, struct tokens *t,
                          th_arena *arena, th_error *error)
{
    const th_open_tokenizer *tokenizer = r->d->request.tokenizer;
    int prefix = (p->split ? r->prefix_words : r->prefix_text) && p->bytes && *p->text != ' ';
    t->ids.count = t->offsets.count = 0;
    TH_TRY(tokenizer->table->locate(tokenizer->handle, p->text - prefix, p->bytes + prefix, &t->ids,
                                    &t->offsets, error));
    if (t->ids.count == 0)
        return TH_OK;
    for (int64_t i = 0; i < t->offsets.count; i++)
        t->offsets.items[i] = (int32_t)th_max(0, t->offsets.items[i] - prefix);
    p->id_count = (int)t->ids.count;
    p->ids = th_arena_copy(arena, t->ids.items, (size_t)p->id_count * sizeof *p->ids);
    if (!p->split)
        p->words = th_arena_alloc(arena, (size_t)p->id_count * sizeof *p->words);
    if (!p->ids || !p->words)
        return th_out_of_memory(error);
    (p->split ? place_words : find_words)(r, p, t->offsets.items);
    return TH_OK;
}

static th_status tokenize_some(void *rules, int64_t job, th_error *error)
{
    const struct rules *r = rules;
    th_dataset *d = r->d;
    struct tokens tokens = {0};
    th_status status = TH_OK;
    int64_t end = th_min(d->chosen_count, (job + 1) * PASSAGES_A_JOB);
    for (int64_t i = job * PASSAGES_A_JOB; status == TH_OK && i < end; i++) {
        struct passage *p = d->chosen[i];
        status = tokenize(r, p, &tokens, &d->arenas[job], error);
        if (status == TH_OK && !d->request.predicting)
            (p->split ? renumber_tags : tag_words)(d, p);
    }
    free(tokens.ids.items);
    free(tokens.offsets.items);
    return status;
}

th_status words_tokenize(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->request;
    bool adds_space, byte_level = is_byte_level(request->tokenizer, &adds_space);
    bool lacks = byte_level && !adds_space;
    /* A decoder that tagged a lone space would not have seen the word. GPT-2's does all the same,
     * as it does in transformers. */
    struct rules rules = {d, lacks, lacks && d->host->asset(TH_PREFIX_SPACE_ASSET, &(size_t){0}),
                          request->tokenizer->info.raw_bytes || (request->unframed && !byte_level),
                          th_config_is(request->params, "aggregation_strategy", "simple")};
    int jobs = (int)th_divide_up(d->chosen_count, PASSAGES_A_JOB);
    if (!(d->arenas = th_arena_alloc(&d->arena, (size_t)jobs * sizeof(th_arena))))
        return th_out_of_memory(error);
    d->arena_count = jobs;
    return run_in_parallel(d->host, jobs, tokenize_some, &rules, error);
}
