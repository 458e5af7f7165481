/* The vocab and the merges, read straight from JSON text. */
#include "bulk.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

/* From within a string to its closing quote, or to a byte that no string may hold. */
static inline const char *string_end(const char *at, bool *escaped)
{
    for (; *at != '"' && (unsigned char)*at >= ' '; at++)
        if (*at == '\\' && at[1]) {
            *escaped = true;
            at++;
        }
    return at;
}

/* The four digits of a \u, or -1. */
static int32_t take_unit(const char **at)
{
    int32_t unit = 0;
    if ((*at)[0] != '\\' || (*at)[1] != 'u')
        return -1;
    for (int i = 2; i < 6; i++) {
        int digit = (unsigned char)(*at)[i];
        if (!isxdigit(digit))
            return -1;
        unit = 16 * unit + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    *at += 6;
    return unit;
}

/* The character, or -1. */
static int32_t take_escape(const char **at)
{
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = strchr(names, (*at)[1]);
    if (name) {
        *at += 2;
        return meanings[name - names];
    }
    int32_t high = take_unit(at);
    if (high < 0xD800 || high > 0xDFFF)
        return high;
    int32_t low = take_unit(at);
    bool paired = high < 0xDC00 && low >= 0xDC00 && low <= 0xDFFF;
    return paired ? 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00) : -1;
}

static bool unescape(struct reader *reader, struct span *string)
{
    utf8proc_uint8_t *text = th_arena_alloc(reader->arena, (size_t)string->bytes);
    int64_t bytes = 0;
    if (check_memory(reader, text) != TH_OK || !text)
        return false;
    for (const char *at = string->text; at < string->text + string->bytes;) {
        if (*at != '\\') {
            text[bytes++] = (utf8proc_uint8_t)*at++;
            continue;
        }
        int32_t character = take_escape(&at);
        if (character < 0)
            return false;
        bytes += utf8proc_encode_char(character, text + bytes);
    }
    *string = (struct span){(const char *)text, bytes};
    return true;
}

bool take_string(struct reader *reader, const char **at, struct span *string)
{
    bool escaped = false;
    if (!take_sign(at, '"'))
        return false;
    *string = (struct span){*at, string_end(*at, &escaped) - *at};
    *at += string->bytes;
    return *(*at)++ == '"' && (!escaped || unescape(reader, string));
}

bool take_id(const char **at, int32_t *id)
{
    *id = 0;
    if (take_sign(at, '0'))
        return true;
    for (; **at >= '0' && **at <= '9' && *id < MAX_IDS; ++*at)
        *id = 10 * *id + (**at - '0');
    return *id > 0 && *id < MAX_IDS;
}

static bool is_digit(char byte)
{
    return within(byte, '0', '9');
}

/* Appends digits to the number while they fit. Returns how many did not. */
static int64_t take_digits(const char **at, uint64_t *number)
{
    int64_t dropped = 0;
    for (uint64_t longer; is_digit(**at); ++*at)
        if (dropped || __builtin_mul_overflow(*number, 10, &longer) ||
            __builtin_add_overflow(longer, **at - '0', &longer))
            dropped++;
        else
            *number = longer;
    return dropped;
}

static double power_of_ten(int64_t exponent)
{
    static const double exact[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    return exponent < TH_COUNT(exact) ? exact[exponent] : pow(10, (double)exponent);
}

/* Like the JSON parser of `tokenizers`, this rounds twice where strtod rounds once. The last bit
 * decides between ways to cut a word whose scores are otherwise equal. */
bool take_score(const char **at, double *score)
{
    uint64_t digits = 0, power = 0;
    bool negative = take_sign(at, '-'), valid = is_digit(**at);
    int64_t exponent = take_digits(at, &digits);
    if (**at == '.') {
        const char *fraction = ++*at;
        valid &= is_digit(**at);
        exponent += take_digits(at, &digits);
        exponent -= *at - fraction;
    }
    if (**at == 'e' || **at == 'E') {
        bool down = *++*at == '-';
        *at += down || **at == '+';
        valid &= is_digit(**at);
        take_digits(at, &power);
        exponent += (down ? -1 : 1) * (int64_t)(power < INT32_MAX ? power : INT32_MAX);
    }
    *score = exponent < 0 ? (double)digits / power_of_ten(-exponent)
                          : (double)digits * power_of_ten(exponent);
    *score = negative ? -*score : *score;
    return valid && isfinite(*score);
}

/* It checks nothing: every byte goes either to Jansson or to the functions above. */
static struct bulk find_bulk(const char *text)
{
    enum { SECTION = 1, MEMBER, ENTRY }; /* depths */
    struct bulk bulk = {0};
    struct span keys[ENTRY] = {0};
    const char *opening = text;
    size_t depth = 0, commas = 0;
    for (const char *at = text; *at; at++) {
        if (*at == '"') {
            const char *start = at + 1;
            if (*(at = string_end(start, &(bool){false})) != '"')
                break;
            if (depth < ENTRY)
                keys[depth] = (struct span){start, at - start};
        } else if (*at == ',') {
            commas += depth == ENTRY;
        } else if ((*at == '{' || *at == '[') && ++depth == ENTRY) {
            opening = at;
            commas = 0;
        } else if ((*at == '}' || *at == ']') && depth && depth-- == ENTRY &&
                   span_equals(keys[SECTION], span_of("model"))) {
            struct span value = {opening, at + 1 - opening};
            if (span_equals(keys[MEMBER], span_of("vocab")))
                bulk = (struct bulk){value, bulk.merges, bulk.most_merges, commas + 1};
            if (span_equals(keys[MEMBER], span_of("merges")) && *opening == '[')
                bulk = (struct bulk){bulk.vocab, value, commas + 1, bulk.most_tokens};
        }
    }
    return bulk;
}

/* Copies a text with two parts of it changed, and a NUL. A null part is ignored. */
static void splice(struct buffer *out, const char *text, const struct span old[2],
                   const struct span new[2])
{
    int first = old[0].text && old[1].text && old[1].text < old[0].text;
    for (int i = 0; i < 2; i++) {
        struct span part = old[i ^ first];
        if (!part.text)
            continue;
        buffer_add(out, (struct span){text, part.text - text});
        buffer_add(out, new[i ^ first]);
        text = part.text + part.bytes;
    }
    buffer_add(out, (struct span){text, (int64_t)strlen(text) + 1});
}

th_status parse_definition(struct reader *reader, const char *text, json_t **definition,
                           struct bulk *bulk)
{
    struct buffer rest = {0};
    *bulk = find_bulk(text);
    splice(&rest, text, (struct span[]){bulk->vocab, bulk->merges},
           (struct span[]){span_of(lists_scores(bulk) ? "[]" : "{}"), span_of("[]")});
    struct reader quiet = {reader->arena, reader->origin, &(th_error){0}};
    bool parsed = !rest.failed && parse_json(&quiet, "", rest.data, 0, definition) == TH_OK;
    free(rest.data);
    if (parsed)
        return TH_OK;
    json_decref(*definition);
    return parse_json(reader, reader->origin, text, 0, definition); /* to name the right line */
}

th_status print_definition(struct reader *reader, const json_t *definition, const struct bulk *bulk,
                           const char **text)
{
    struct buffer whole = {0};
    TH_TRY(print_json(reader, definition, text));
    struct bulk empty = find_bulk(*text);
    splice(&whole, *text, (struct span[]){empty.vocab, empty.merges},
           (struct span[]){bulk->vocab, bulk->merges});
    *text = keep_text(reader, buffer_span(&whole)).text;
    free(whole.data);
    return check_memory(reader, !whole.failed);
}
