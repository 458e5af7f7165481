/* The usual patterns as code. Each function's comment has the part of the pattern that it is. */
#include "words.h"

#include "../text/unicode.h"

static inline bool is_letter(char c)
{
    return (unsigned char)((c | 0x20) - 'a') < 26;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_line_break(char c)
{
    return c == '\r' || c == '\n';
}

static int32_t take_character(const char **at, const char *end)
{
    int64_t bytes = 0;
    int32_t character = next_character((struct span){*at, end - *at}, &bytes);
    *at += bytes;
    return character;
}

static inline enum category take_category(const char **at, const char *end)
{
    if (**at & 0x80)
        return category_of(take_character(at, end));
    char c = *(*at)++;
    return is_letter(c)                           ? LETTER
           : is_digit(c)                          ? NUMBER
           : c == ' ' || (c >= '\t' && c <= '\r') ? WHITE_SPACE
                                                  : OTHER;
}

/* \p{L}* and the like */
static const char *skip(enum category category, const char *at, const char *end)
{
    for (const char *next = at; at < end && take_category(&next, end) == category;)
        at = next;
    return at;
}

/* \p{L}* again, and quicker for ASCII */
static inline const char *letters(const char *at, const char *end)
{
    for (; end - at >= 8; at += 8) {
        uint64_t others =
            bytes_within(eight_bytes(at) | EACH_BYTE(0x20), 'a', 'z') ^ EACH_BYTE(0x80);
        if (others) {
            at += bytes_before(others);
            return *at & 0x80 ? skip(LETTER, at, end) : at;
        }
    }
    return skip(LETTER, at, end);
}

/* 's|'t|'re|'ve|'m|'ll|'d from after the apostrophe, or null. A long s is a case of s. */
static const char *contraction(const char *at, const char *end, bool any_case)
{
    static const char *const endings[] = {"s", "t", "re", "ve", "m", "ll", "d"};
    if (any_case && span_starts((struct span){at, end - at}, span_of("\u017F")))
        return at + strlen("\u017F");
    for (int i = 0; i < TH_COUNT(endings); i++) {
        const char *next = at, *ending = endings[i];
        for (; *ending && next < end && (any_case ? *next | 0x20 : *next) == *ending; ending++)
            next++;
        if (!*ending)
            return next;
    }
    return NULL;
}

/* \s+(?!\S)|\s+ for the run of space from `at` to `stop` */
static const char *spaces(const char *at, const char *stop, const char *end)
{
    const char *last = stop - 1;
    while ((*last & 0xC0) == 0x80)
        last--;
    return stop == end || last == at ? stop : last;
}

static const char *gpt2_word(const char *at, const char *end)
{
    const char *next = at + ((*at == ' ') & (at + 1 < end));
    if (is_letter(*next))
        return letters(next, end);
    const char *ending = *at == '\'' ? contraction(at + 1, end, false) : NULL;
    if (ending)
        return ending;
    enum category category = take_category(&next, end);
    next = skip(category, next, end);
    return category == WHITE_SPACE ? spaces(at, next, end) : next;
}

/* \s*[\r\n]+|\s+(?!\S)|\s+ */
static const char *lines_or_spaces(const char *at, const char *end)
{
    const char *stop = skip(WHITE_SPACE, at, end);
    for (const char *next = stop; next > at; next--)
        if (is_line_break(next[-1]))
            return next;
    return spaces(at, stop, end);
}

/* \p{N}{1,most} */
static const char *numbers(const char *at, const char *end, int most)
{
    for (const char *next = at; most-- && at < end && take_category(&next, end) == NUMBER;)
        at = next;
    return at;
}

static const char *word_with_numbers(const char *at, const char *end, int most_numbers)
{
    const char *second = *at == '\'' ? contraction(at + 1, end, true) : NULL;
    if (second)
        return second;
    second = at;
    enum category category = take_category(&second, end);
    if (category == NUMBER)
        return numbers(at, end, most_numbers);
    const char *next = is_line_break(*at) ? second : letters(second, end);
    if (category == LETTER || next > second)
        return next;
    next = category == OTHER || *at == ' ' ? skip(OTHER, second, end) : second;
    if (category == WHITE_SPACE && next == second)
        return lines_or_spaces(at, end);
    while (next < end && is_line_break(*next))
        next++;
    return next;
}

static const char *llama3_word(const char *at, const char *end)
{
    return word_with_numbers(at, end, 3);
}

static const char *qwen2_word(const char *at, const char *end)
{
    return word_with_numbers(at, end, 1);
}

word_rule *rule_of_regex(struct span regex)
{
    return span_equals(regex, span_of(GPT2_WORDS))     ? gpt2_word
           : span_equals(regex, span_of(LLAMA3_WORDS)) ? llama3_word
           : span_equals(regex, span_of(QWEN2_WORDS))  ? qwen2_word
                                                       : NULL;
}

static inline bool take_numeral(const char **at, const char *end)
{
    return **at & 0x80 ? is_numeral(take_character(at, end)) : is_digit(*(*at)++);
}

const char *numerals_together(const char *at, const char *end)
{
    bool numeral = take_numeral(&at, end);
    while (!numeral && end - at >= 8 &&
           !(bytes_within(eight_bytes(at), '0', '9') | (eight_bytes(at) & EACH_BYTE(0x80))))
        at += 8;
    for (const char *next = at; at < end && take_numeral(&next, end) == numeral;)
        at = next;
    return at;
}

const char *numerals_apart(const char *at, const char *end)
{
    const char *next = at;
    return take_numeral(&next, end) ? next : numerals_together(at, end);
}
