/* BERT's normalizer and pre-tokenizer, and their kin. */
#include "bert.h"

#include "../text/unicode.h"

static inline bool is_space(int32_t c)
{
    return c < 0x80 ? c == ' ' || within(c, '\t', '\r') : category_of(c) == WHITE_SPACE;
}

/* The rule gives what replaces a character, or null to keep it. It keeps printable ASCII. */
static inline void add_replaced(struct buffer *out, struct span text, const char *(*rule)(int32_t))
{
    int64_t done = 0;
    for (int64_t at = 0; at < text.bytes;) {
        if (text.bytes - at >= 8) {
            uint64_t others = bytes_within(eight_bytes(text.text + at), ' ', '~') ^ EACH_BYTE(0x80);
            at += others ? bytes_before(others) : 8;
            if (!others)
                continue;
        }
        int64_t start = at;
        const char *replacement = rule(next_character(text, &at));
        if (replacement) {
            buffer_add(out, span_part(text, done, start));
            buffer_add(out, span_of(replacement));
            done = at;
        }
    }
    buffer_add(out, span_part(text, done, text.bytes));
}

static const char *cleaned(int32_t c)
{
    if (c == '\t' || c == '\n' || c == '\r')
        return " ";
    return c == 0xFFFD || is_control(c) ? "" : is_space(c) ? " " : NULL;
}

static const char *unless_accent(int32_t c)
{
    return is_accent(c) ? "" : NULL;
}

static const char *unless_mark(int32_t c)
{
    return is_mark(c) ? "" : NULL;
}

void add_clean_text(struct buffer *out, struct span text)
{
    add_replaced(out, text, cleaned);
}

void add_without_accents(struct buffer *out, struct span text)
{
    add_replaced(out, text, unless_accent);
}

void add_without_marks(struct buffer *out, struct span text)
{
    add_replaced(out, text, unless_mark);
}

void add_spaced_chinese(struct buffer *out, struct span text)
{
    int64_t done = 0;
    for (int64_t at = 0, start = 0; at < text.bytes; start = at) {
        int32_t character = next_character(text, &at);
        if (character < 0x80 || !is_chinese(character))
            continue;
        buffer_add(out, span_part(text, done, start));
        buffer_add(out, span_of(" "));
        buffer_add(out, span_part(text, start, at));
        buffer_add(out, span_of(" "));
        done = at;
    }
    buffer_add(out, span_part(text, done, text.bytes));
}

static inline bool is_sign(int32_t c)
{
    return c >= 0x80 ? is_punctuation(c)
                     : !within(c | 0x20, 'a', 'z') && !within(c, '0', '9') && within(c, '!', '~');
}

/* The first character that is not space, or else the last. */
static inline int32_t take_first(struct span text, int64_t *at)
{
    int32_t character;
    do
        character = next_character(text, at);
    while (*at < text.bytes && is_space(character));
    return character;
}

const char *bert_word(const char *at, const char *end)
{
    struct span text = {at, end - at};
    int64_t bytes = 0;
    if (is_sign(take_first(text, &bytes)))
        return at + bytes;
    for (int64_t next = bytes; next < text.bytes; bytes = next) {
        int32_t character = next_character(text, &next);
        if (is_sign(character) || is_space(character))
            break;
    }
    return at + bytes;
}

const char *word_or_signs(const char *at, const char *end)
{
    struct span text = {at, end - at};
    int64_t bytes = 0;
    bool word = is_word_character(take_first(text, &bytes));
    for (int64_t next = bytes; next < text.bytes; bytes = next) {
        int32_t character = next_character(text, &next);
        if (is_word_character(character) != word || is_space(character))
            break;
    }
    return at + bytes;
}

int drop_space(struct span *words, int count)
{
    int kept = 0;
    for (int i = 0; i < count; i++) {
        int64_t start = 0;
        for (int64_t at = 0; at < words[i].bytes && is_space(next_character(words[i], &at));)
            start = at;
        if (start < words[i].bytes)
            words[kept++] = span_part(words[i], start, words[i].bytes);
    }
    return kept;
}
