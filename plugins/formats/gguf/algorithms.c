/* Which of llama.cpp's algorithms gives a tokenizer's ids. Each takes the steps of the pipeline
 * that it performs itself, and a step that is left over is refused. */
#include "vocabulary.h"

#include <stdlib.h>

enum { MOST_STEPS = 16 };

/* The normalizers and then the pre-tokenizers, without their Sequences. */
struct pipeline {
    const json_t *model, *steps[MOST_STEPS + 1];
    int count, taken;
};

static void list_steps(struct pipeline *p, const json_t *step, const char *members)
{
    const json_t *list = json_object_get(step, members);
    for (size_t i = 0; i < json_array_size(list); i++)
        list_steps(p, json_array_get(list, i), members);
    if (json_is_object(step) && !says(step, "type", "Sequence") && p->count < MOST_STEPS)
        p->steps[p->count++] = step;
}

static const json_t *take_if(struct pipeline *p, const char *type, bool fits)
{
    return fits && says(p->steps[p->taken], "type", type) ? p->steps[p->taken++] : NULL;
}

static const json_t *take(struct pipeline *p, const char *type)
{
    return take_if(p, type, true);
}

static bool next_says(const struct pipeline *p, const char *key, const char *text)
{
    return says(p->steps[p->taken], key, text);
}

/* `kind` is String or Regex. */
static bool next_matches(const struct pipeline *p, const char *kind, const char *pattern)
{
    return says(json_object_get(p->steps[p->taken], "pattern"), kind, pattern);
}

static th_status refuse_rest(const struct vocabulary *v, const struct pipeline *p,
                             const char *algorithm, th_error *error)
{
    if (p->taken == p->count)
        return TH_OK;
    return refuse_tokenizer(v, error, "its %s has no such %s step", algorithm,
                            string_of(p->steps[p->taken], "type"));
}

/* ---- Byte-level BPE */

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SIGNS "| ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+" SIGNS "|\\s+(?!\\S)|\\s+"
#define LLAMA3_WORDS CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}" SIGNS "[\\r\\n]*" SPACES

/* What each value of tokenizer.ggml.pre does. */
static const struct splitting {
    const char *name, *regex;
    bool digits_apart;  /* before the regex */
    bool ignore_merges; /* a word that is a token stays whole */
    bool by_case;       /* where llama.cpp knows only the case of ASCII */
} splittings[] = {
    {"gpt-2", GPT2_WORDS},
    {"smollm", GPT2_WORDS, .digits_apart = true},
    {"dbrx", LLAMA3_WORDS},
    {"llama-bpe", LLAMA3_WORDS, .ignore_merges = true},
    {"qwen2", CONTRACTION "|" LEAD "\\p{L}+|\\p{N}" SIGNS "[\\r\\n]*" SPACES},
    {"qwen35",
     CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES},
    {"tekken", LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}" SIGNS "[\\r\\n/]*" SPACES,
     .ignore_merges = true, .by_case = true},
    {"gpt-4o",
     LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION
                "?|\\p{N}{1,3}" SIGNS "[\\r\\n/]*" SPACES,
     .by_case = true},
};

/* GPT-2 gives the bytes that do not print the code points from 256 on. */
static const char *spelled_byte(th_arena *arena, int byte)
{
    int point = byte <= ' '                    ? 256 + byte
                : byte >= 0x7F && byte <= 0xA0 ? 256 + 33 + byte - 0x7F
                : byte == 0xAD                 ? 256 + 67
                                               : byte;
    return point < 0x80 ? th_arena_printf(arena, "%c", point)
                        : th_arena_printf(arena, "%c%c", 0xC0 | point >> 6, 0x80 | (point & 0x3F));
}

/* These regexes match every character, so to drop what lies between matches drops nothing. */
static const char *take_regex(struct pipeline *p)
{
    bool inverted = flag_of(p->steps[p->taken], "invert", false);
    bool isolates =
        next_says(p, "behavior", "Isolated") || (inverted && next_says(p, "behavior", "Removed"));
    const json_t *pattern = json_object_get(p->steps[p->taken], "pattern");
    return take_if(p, "Split", isolates && *string_of(pattern, "Regex"))
               ? string_of(pattern, "Regex")
               : NULL;
}

static th_status find_splitting(struct vocabulary *v, struct splitting own, th_error *error)
{
    for (const struct splitting *s = splittings; s < splittings + TH_COUNT(splittings); s++) {
        if (strcmp(s->regex, own.regex) != 0 || s->digits_apart != own.digits_apart ||
            s->ignore_merges != own.ignore_merges)
            continue;
        if (s->by_case)
            tell_of_difference(v, "capitals and combining marks beyond ASCII");
        v->splitting = s->name;
        return TH_OK;
    }
    return refuse_tokenizer(v, error, "it has no pre-tokenizer with %sthe regex %s and %s",
                            own.digits_apart ? "Digits, " : "", own.regex,
                            own.ignore_merges ? "ignore_merges" : "without ignore_merges");
}

static th_status choose_byte_level(struct vocabulary *v, struct pipeline *p, th_error *error)
{
    bool composes = take(p, "NFC");
    struct splitting own = {.ignore_merges = flag_of(p->model, "ignore_merges", false)};
    own.digits_apart =
        take_if(p, "Digits", flag_of(p->steps[p->taken], "individual_digits", false));
    own.regex = take_regex(p);
    const json_t *bytes = take(p, "ByteLevel");
    TH_TRY(refuse_rest(v, p, "byte-level BPE", error));
    if (flag_of(bytes, "add_prefix_space", true))
        return refuse_tokenizer(v, error, "its byte-level BPE has no add_prefix_space");
    if (flag_of(bytes, "use_regex", true) == (own.regex != NULL))
        return refuse_tokenizer(v, error, "its byte-level BPE splits by exactly one regex");
    for (int byte = 0; v->tokenizer->info.has_unknown && byte < 256; byte++)
        if (id_of(v, spelled_byte(v->model->arena, byte)) < 0)
            return refuse_tokenizer(v, error, "it drops the byte 0x%02X, which is unk_token here",
                                    byte);
    own.regex = own.regex ? own.regex : GPT2_WORDS;
    TH_TRY(find_splitting(v, own, error));
    if (composes)
        tell_of_difference(v, "text that is not in Unicode's composed form, NFC");
    v->algorithm = "gpt2";
    v->merges = json_object_get(p->model, "merges");
    return TH_OK;
}

/* The `bytes` tokenizer, or its export. */
static bool is_plain_bytes(const struct vocabulary *v, const struct pipeline *p)
{
    bool plain = p->count == 0 && v->count >= 256 && flag_of(p->model, "byte_fallback", false) &&
                 json_object_size(json_object_get(p->model, "vocab")) == 256;
    for (int32_t id = 0; plain && id < 256; id++) {
        int64_t bytes;
        const char *text = v->tokenizer->table->decode(v->tokenizer->handle, id, &bytes);
        plain = bytes == 1 && (unsigned char)*text == id;
    }
    return plain;
}

/* Without merges, it does not matter how a text is split. */
static void choose_plain_bytes(struct vocabulary *v)
{
    for (int byte = 0; byte < 256; byte++)
        v->tokens[byte] = (struct token){spelled_byte(v->model->arena, byte), NORMAL};
    v->algorithm = "gpt2";
    v->splitting = "gpt-2";
}

/* ---- SentencePiece's BPE and Unigram */

static const json_t *take_metaspace(struct vocabulary *v, struct pipeline *p)
{
    const json_t *step = take_if(p, "Metaspace", next_says(p, "replacement", SPACE_MARK));
    if (step && flag_of(step, "add_prefix_space", true) && !says(step, "prepend_scheme", "never"))
        v->prefix = says(step, "prepend_scheme", "first") ? PREFIX_AT_START : PREFIX_UNLESS_PRESENT;
    return step;
}

static th_status mark_byte_tokens(struct vocabulary *v, th_error *error)
{
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        int32_t id = id_of(v, name);
        if (id >= 0)
            v->tokens[id] = (struct token){v->tokens[id].text, BYTE};
        else if (id_of(v, (char[]){(char)byte, 0}) < 0)
            return refuse_tokenizer(v, error, "its SentencePiece BPE needs the token %s", name);
    }
    return TH_OK;
}

/* llama.cpp has no list of merges here, but joins the neighbours that make the best-scored token.
 */
static void score_by_merges(struct vocabulary *v, const json_t *merges)
{
    th_arena scratch = {0};
    for (size_t rank = json_array_size(merges); rank-- > 0;) {
        const json_t *merge = json_array_get(merges, rank);
        const char *left =
            json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
        const char *right = json_string_value(json_array_get(merge, 1));
        int bytes = (int)(right ? strlen(left) : strcspn(left, " "));
        right = right ? right : left + bytes + (left[bytes] != 0);
        int32_t id = id_of(v, th_arena_printf(&scratch, "%.*s%s", bytes, left, right));
        if (id >= 0)
            v->tokens[id].score = -(double)rank;
    }
    v->model->arena->failed |= scratch.failed;
    th_arena_free(&scratch);
}

/* The two ways agree unless the merges leave some token's own text in two parts. */
static th_status check_joins(const struct vocabulary *v, th_error *error)
{
    th_ids ids = {0};
    th_status status = TH_OK;
    for (const struct token *t = v->tokens; status == TH_OK && t < v->tokens + v->count; t++) {
        if (t->type != NORMAL || t->added || strchr(t->text, ' '))
            continue;
        ids.count = 0;
        status =
            v->tokenizer->table->encode(v->tokenizer->handle, t->text, (int64_t)strlen(t->text),
                                        TH_TEXT_CONTINUES, &ids, error);
        bool parted = status == TH_OK && ids.count == 2;
        for (int i = 0; parted && i < 2; i++)
            parted = ids.items[i] < v->count && v->tokens[ids.items[i]].type == NORMAL &&
                     !v->tokens[ids.items[i]].added;
        if (parted)
            status = refuse_tokenizer(v, error, "it joins \"%s\" and \"%s\", which stay apart here",
                                      v->tokens[ids.items[0]].text, v->tokens[ids.items[1]].text);
    }
    free(ids.items);
    return status;
}

static th_status choose_sentencepiece(struct vocabulary *v, struct pipeline *p, th_error *error)
{
    if (take_if(p, "Prepend", next_says(p, "prepend", SPACE_MARK)))
        v->prefix = PREFIX_ALWAYS;
    bool marks = take_if(p, "Replace",
                         next_matches(p, "String", " ") && next_says(p, "content", SPACE_MARK));
    if (marks) /* Gemma's, which finds no space left */
        take_if(p, "Split",
                next_matches(p, "String", " ") && !flag_of(p->steps[p->taken], "invert", false));
    else if (v->prefix == PREFIX_NEVER)
        marks = take_metaspace(v, p);
    TH_TRY(refuse_rest(v, p, "SentencePiece BPE", error));
    if (!marks || id_of(v, SPACE_MARK) < 0 || !flag_of(p->model, "byte_fallback", false) ||
        flag_of(p->model, "ignore_merges", false))
        return refuse_tokenizer(v, error,
                                "a BPE needs ByteLevel, or else " SPACE_MARK
                                " for spaces, byte_fallback and no ignore_merges");
    TH_TRY(mark_byte_tokens(v, error));
    score_by_merges(v, json_object_get(p->model, "merges"));
    /* Gemma lists its runs of spaces as added tokens, though it is the merges that make them. */
    for (struct token *t = v->tokens; t < v->tokens + v->count; t++)
        if (t->type == USER_DEFINED && strstr(t->text, SPACE_MARK) && t->score < 0)
            t->type = NORMAL;
    v->algorithm = "llama";
    v->scored = true;
    return check_joins(v, error);
}

static th_status choose_unigram(struct vocabulary *v, struct pipeline *p, th_error *error)
{
    const json_t *charsmap = take(p, "Precompiled");
    bool strips = charsmap && take_if(p, "Strip", flag_of(p->steps[p->taken], "strip_right", true));
    bool shortens =
        take_if(p, "Replace",
                next_matches(p, "Regex", " {2,}") &&
                    (next_says(p, "content", " ") || next_says(p, "content", SPACE_MARK)));
    /* llama.cpp splits only at spaces, which the charsmap makes of other white space. */
    bool splits = charsmap && take(p, "WhitespaceSplit");
    const json_t *metaspace = take_metaspace(v, p);
    TH_TRY(refuse_rest(v, p, "Unigram", error));
    v->joins_spaces = shortens || splits;
    if (v->prefix != PREFIX_UNLESS_PRESENT || (strips && !v->joins_spaces) ||
        flag_of(p->model, "byte_fallback", false) || !v->tokenizer->info.has_unknown)
        return refuse_tokenizer(v, error,
                                "its Unigram always prepends " SPACE_MARK
                                ", and has an unk_id and no byte_fallback");
    for (const struct token *t = v->tokens; t < v->tokens + v->count; t++)
        if ((splits || flag_of(metaspace, "split", true)) && t->type == NORMAL && *t->text &&
            strstr(t->text + 1, SPACE_MARK))
            return refuse_tokenizer(v, error, "it uses \"%s\", which spans two words", t->text);
    if (!splits && !strips)
        tell_of_difference(v, "spaces at the ends of a text");
    v->algorithm = "t5";
    v->charsmap = charsmap ? string_of(charsmap, "precompiled_charsmap") : NULL;
    v->scored = true;
    return TH_OK;
}

/* ---- WordPiece */

/* llama.cpp marks the pieces that start a word, where BERT marks the others. */
static th_status choose_wordpiece(struct vocabulary *v, struct pipeline *p, th_error *error)
{
    static const char *const always[] = {"lowercase", "strip_accents", "handle_chinese_chars",
                                         "clean_text"};
    const json_t *normalizer = take(p, "BertNormalizer"), *splitter = take(p, "BertPreTokenizer");
    TH_TRY(refuse_rest(v, p, "WordPiece", error));
    if (!normalizer || !splitter)
        return refuse_tokenizer(v, error, "its WordPiece has BertNormalizer and BertPreTokenizer");
    for (int i = 0; i < TH_COUNT(always); i++)
        if (!flag_of(normalizer, always[i], true))
            return refuse_tokenizer(v, error, "its WordPiece is uncased, and always has %s",
                                    always[i]);
    const char *mark = string_of(p->model, "continuing_subword_prefix");
    size_t bytes = strlen(mark = *mark ? mark : "##");
    for (struct token *t = v->tokens; t < v->tokens + v->count; t++)
        if (t->type == NORMAL)
            t->text = strncmp(t->text, mark, bytes) == 0 && t->text[bytes]
                          ? t->text + bytes
                          : th_arena_printf(v->model->arena, SPACE_MARK "%s", t->text);
    tell_of_difference(v, "combining marks, Hangul and words of over 100 characters");
    v->algorithm = "bert";
    return TH_OK;
}

/* llama.cpp finds an added token wherever the text spells it exactly. */
static th_status check_added(const struct vocabulary *v, th_error *error)
{
    bool rewrites = v->prefix == PREFIX_ALWAYS || strcmp(v->algorithm, "bert") == 0;
    for (const struct token *t = v->tokens; t < v->tokens + v->count; t++) {
        if (flag_of(t->added, "single_word", false))
            return refuse_tokenizer(v, error, "it has no single_word, as on \"%s\"", t->text);
        if (rewrites && t->type == USER_DEFINED && flag_of(t->added, "normalized", true))
            return refuse_tokenizer(v, error, "it does not normalize added tokens, such as \"%s\"",
                                    t->text);
    }
    return TH_OK;
}

th_status choose_algorithm(struct vocabulary *v, th_error *error)
{
    struct pipeline p = {json_object_get(v->definition, "model")};
    list_steps(&p, json_object_get(v->definition, "normalizer"), "normalizers");
    list_steps(&p, json_object_get(v->definition, "pre_tokenizer"), "pretokenizers");
    bool byte_level = false;
    for (int i = 0; i < p.count; i++)
        byte_level |= says(p.steps[i], "type", "ByteLevel");
    /* Older files do not name their model's type. */
    if (json_is_array(json_object_get(p.model, "vocab")))
        TH_TRY(choose_unigram(v, &p, error));
    else if (!json_object_get(p.model, "merges"))
        TH_TRY(choose_wordpiece(v, &p, error));
    else if (byte_level)
        TH_TRY(choose_byte_level(v, &p, error));
    else if (is_plain_bytes(v, &p))
        choose_plain_bytes(v);
    else
        TH_TRY(choose_sentencepiece(v, &p, error));
    return check_added(v, error);
}
