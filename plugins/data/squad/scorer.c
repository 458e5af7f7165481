/* SQuAD's scorer is written in Python, so case, words and spaces here are Python's. */
#include "scorer.h"

#include <math.h>
#include <string.h>
#include <trainhost/arena.h>
#include <utf8proc.h>

enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

struct word {
    const int32_t *characters;
    int64_t length;
};

struct words {
    struct word *items;
    int64_t count;
};

static int64_t decode(struct text text, int64_t at, int32_t *c)
{
    return utf8proc_iterate((const utf8proc_uint8_t *)text.data + at, text.bytes - at, c);
}

static bool is_space(int32_t c)
{
    const utf8proc_property_t *about = utf8proc_get_property(c);
    return about->category == UTF8PROC_CATEGORY_ZS || about->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           about->bidi_class == UTF8PROC_BIDI_CLASS_B || about->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static bool is_alphanumeric(int32_t c)
{
    return strchr("LN", utf8proc_category_string(c)[0]) != NULL;
}

static bool is_punctuation(int32_t c)
{
    return c > ' ' && c <= '~' && !is_alphanumeric(c);
}

/* Unicode's Cased and Case_Ignorable, which utf8proc lacks. */
static bool is_cased(int32_t c)
{
    bool boxed = c >= 0x1F130 && c <= 0x1F189 && (c - 0x1F130) % 32 < 26;
    return strstr("Lu Ll Lt", utf8proc_category_string(c)) || utf8proc_tolower(c) != c ||
           utf8proc_toupper(c) != c || c == 0xAA || c == 0xBA || boxed;
}

static bool is_case_ignorable(int32_t c)
{
    static const int32_t within_words[] = {'\'',   '.',    ':',    0xB7,   0x387,  0x55F,
                                           0x5F4,  0x2018, 0x2019, 0x2024, 0x2027, 0xFE13,
                                           0xFE52, 0xFE55, 0xFF07, 0xFF0E, 0xFF1A};
    for (int i = 0; i < TH_COUNT(within_words); i++)
        if (c == within_words[i])
            return true;
    return strstr("Mn Me Cf Lm Sk", utf8proc_category_string(c)) != NULL;
}

static bool starts_cased(struct text text, int64_t at)
{
    for (int32_t c; at < text.bytes;) {
        at += decode(text, at, &c);
        if (!is_case_ignorable(c))
            return is_cased(c);
    }
    return false;
}

/* Gives the characters in lower case, without punctuation. They are no more than the bytes. */
static int64_t simplify(struct text text, int32_t *out)
{
    int64_t count = 0;
    bool after_cased = false;
    for (int64_t at = 0; at < text.bytes;) {
        int32_t c;
        at += decode(text, at, &c);
        if (c == CAPITAL_SIGMA && after_cased && !starts_cased(text, at))
            out[count++] = FINAL_SIGMA;
        else if (!is_punctuation(c))
            out[count++] = utf8proc_tolower(c);
        if (c == DOTTED_CAPITAL_I)
            out[count++] = DOT_ABOVE;
        after_cased = is_case_ignorable(c) ? after_cased : is_cased(c);
    }
    return count;
}

static bool same(struct word a, struct word b)
{
    return a.length == b.length &&
           memcmp(a.characters, b.characters, (size_t)a.length * sizeof *a.characters) == 0;
}

static void blank_articles(int32_t *characters, int64_t count)
{
    static const int32_t an[] = {'a', 'n'}, the[] = {'t', 'h', 'e'};
    static const struct word articles[] = {{an, 1}, {an, 2}, {the, 3}};
    for (int64_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && is_alphanumeric(characters[end]))
            end++;
        for (int a = 0; a < TH_COUNT(articles); a++)
            if (same(articles[a], (struct word){characters + first, end - first}))
                for (int64_t i = first; i < end; i++)
                    characters[i] = ' ';
    }
}

static struct words normalize(th_arena *arena, struct text text)
{
    int32_t *characters = th_arena_alloc(arena, (size_t)text.bytes * sizeof *characters);
    struct words words = {th_arena_alloc(arena, (size_t)text.bytes * sizeof *words.items)};
    int64_t count = characters && words.items ? simplify(text, characters) : 0;
    blank_articles(characters, count);
    for (int64_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && !is_space(characters[end]))
            end++;
        if (end > first)
            words.items[words.count++] = (struct word){characters + first, end - first};
    }
    return words;
}

static bool same_words(struct words a, struct words b)
{
    for (int64_t i = 0; a.count == b.count && i < a.count; i++)
        if (!same(a.items[i], b.items[i]))
            return false;
    return a.count == b.count;
}

/* Empties the gold words that it matches, so that each counts once. */
static double take_overlap(struct words answer, struct words gold)
{
    double shared = 0;
    for (int64_t a = 0; a < answer.count; a++)
        for (int64_t g = 0; g < gold.count; g++)
            if (same(answer.items[a], gold.items[g])) {
                gold.items[g].length = 0;
                shared++;
                break;
            }
    return shared > 0 ? 2 * shared / (double)(answer.count + gold.count) : 0;
}

th_status mark_answer(struct text answer, const struct text *golds, int gold_count, bool version_2,
                      double *sums, th_error *error)
{
    th_arena arena = {0};
    struct words said = normalize(&arena, answer);
    bool answerable = false, exact = false;
    double f1 = 0;
    for (int i = 0; i < gold_count; i++) {
        struct words gold = normalize(&arena, golds[i]);
        if (version_2 && gold.count == 0)
            continue;
        answerable = true;
        exact |= same_words(said, gold);
        f1 = fmax(f1, take_overlap(said, gold));
    }
    sums[EXACT_MATCH] += answerable ? exact : said.count == 0;
    sums[F1] += answerable ? f1 : said.count == 0;
    bool failed = arena.failed;
    th_arena_free(&arena);
    return failed ? th_out_of_memory(error) : TH_OK;
}

struct text without_leading_space(struct text text)
{
    for (int32_t c; text.bytes > 0;) {
        int64_t bytes = decode(text, 0, &c);
        if (!is_space(c))
            break;
        text = (struct text){text.data + bytes, text.bytes - bytes};
    }
    return text;
}
