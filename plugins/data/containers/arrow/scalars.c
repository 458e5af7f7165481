/* Writes strings, numbers and times as JSON. Most bytes of a data set pass through add_string. */
#include "scalars.h"

#include "batches.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <trainhost/json.h>

enum { SECONDS_A_DAY = 86400 };

static bool grow(struct text *text, int64_t more)
{
    if (!text->status && more > MOST_TEXT_BYTES - text->count)
        text->status = TH_BAD_INPUT;
    if (text->status)
        return false;
    int64_t room = th_min(2 * (text->count + more) + 256, MOST_TEXT_BYTES);
    char *bytes = realloc(text->bytes, (size_t)room);
    if (!bytes) {
        text->status = TH_FAILED;
        return false;
    }
    text->bytes = bytes;
    text->room = room;
    return true;
}

void add_bytes(struct text *text, const char *bytes, int64_t count)
{
    if (count == 0 || (count > text->room - text->count && !grow(text, count)))
        return;
    memcpy(text->bytes + text->count, bytes, (size_t)count);
    text->count += count;
}

void add_byte(struct text *text, char byte)
{
    if (text->count < text->room || grow(text, 1))
        text->bytes[text->count++] = byte;
}

void add_word(struct text *text, const char *word)
{
    add_bytes(text, word, (int64_t)strlen(word));
}

TH_PRINTF(2, 3) static void add_formatted(struct text *text, const char *format, ...)
{
    char formatted[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    add_word(text, formatted);
}

/* ---- Strings */

/* Whether eight bytes are all ASCII that needs no escape. Subtracting sets the top bit of a byte
 * that is below the subtrahend, and exclusive or turns the byte that is sought into zero. */
static bool are_plain(const char *bytes)
{
    const uint64_t each = 0x0101010101010101;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    uint64_t found =
        word | (word - ' ' * each) | ((word ^ '"' * each) - each) | ((word ^ '\\' * each) - each);
    return (found & 0x80 * each) == 0;
}

/* The length of the character that starts with a byte over 127, or 0 if it is not UTF-8. */
static int character_bytes(const unsigned char *at, int64_t left)
{
    int count = at[0] < 0xC2 ? 0 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : at[0] < 0xF5 ? 4 : 0;
    if (count == 0 || count > left)
        return 0;
    /* The second byte's range rules out overlong forms, surrogates and all past U+10FFFF. */
    int lowest = at[0] == 0xE0 ? 0xA0 : at[0] == 0xF0 ? 0x90 : 0x80;
    int highest = at[0] == 0xED ? 0x9F : at[0] == 0xF4 ? 0x8F : 0xBF;
    for (int i = 2; i < count; i++)
        if ((at[i] & 0xC0) != 0x80)
            return 0;
    return at[1] >= lowest && at[1] <= highest ? count : 0;
}

static void add_escape(struct text *text, char byte)
{
    static const char special[] = "\n\"\\\t\r", letters[] = "n\"\\tr";
    const char *found = byte ? strchr(special, byte) : NULL;
    if (found)
        add_bytes(text, (char[]){'\\', letters[found - special]}, 2);
    else
        add_formatted(text, "\\u%04x", (unsigned)byte);
}

bool add_string(struct text *text, struct span string)
{
    int64_t before = text->count, copied = 0, at = 0;
    add_byte(text, '"');
    while (at < string.count) {
        const unsigned char *byte = (const unsigned char *)string.bytes + at;
        int step = 1;
        if (*byte > 127) {
            if (!(step = character_bytes(byte, string.count - at))) {
                text->count = before;
                return false;
            }
        } else if (string.count - at >= 8 && are_plain(string.bytes + at)) {
            step = 8;
        } else if (*byte < ' ' || *byte == '"' || *byte == '\\') {
            add_bytes(text, string.bytes + copied, at - copied);
            add_escape(text, (char)*byte);
            copied = at + 1;
        }
        at += step;
    }
    add_bytes(text, string.bytes + copied, at - copied);
    add_byte(text, '"');
    return true;
}

void add_binary(struct text *text, struct span bytes)
{
    if (!add_string(text, bytes))
        add_formatted(text, "{\"binary_bytes\":%" PRId64 "}", bytes.count);
}

bool add_json(struct text *text, struct span document)
{
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_t *value = th_json_parse(document.bytes, (size_t)document.count, flags, NULL);
    if (!value && errno == ENOMEM)
        text->status = TH_FAILED;
    if (!value)
        return false;
    json_decref(value);
    int64_t at = text->count;
    add_bytes(text, document.bytes, document.count);
    /* In sound JSON, a line break can only be white space. */
    for (; at < text->count; at++)
        if (text->bytes[at] == '\n' || text->bytes[at] == '\r')
            text->bytes[at] = ' ';
    return true;
}

void add_uuid(struct text *text, const char *bytes)
{
    add_byte(text, '"');
    for (int i = 0; i < UUID_BYTES; i++)
        add_formatted(text, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                      (unsigned char)bytes[i]);
    add_byte(text, '"');
}

/* ---- Numbers */

void add_integer(struct text *text, uint64_t magnitude, bool negative)
{
    char digits[24], *end = digits + sizeof digits, *first = end;
    do
        *--first = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative)
        *--first = '-';
    add_bytes(text, first, end - first);
}

static double from_float16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31  ? NAN
                       : exponent == 0 ? ldexp(fraction, -24)
                                       : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

void add_float(struct text *text, const char *bytes, int64_t width)
{
    union {
        uint16_t float16;
        float float32;
        double float64;
    } stored = {0};
    memcpy(&stored, bytes, (size_t)width);
    double value = width == 8   ? stored.float64
                   : width == 4 ? stored.float32
                                : from_float16(stored.float16);
    if (!isfinite(value)) {
        add_word(text, "null");
        return;
    }
    char digits[SHORTEST_BYTES + 1] = "";
    add_bytes(text, digits, shortest_text(value, width < 8, digits));
    if (!strpbrk(digits, ".e"))
        add_word(text, ".0");
}

/* Divides an integer, whose lowest byte is first, by ten. Returns the remainder. */
static int divide_by_ten(unsigned char *integer, int64_t width, bool *is_zero)
{
    int rest = 0;
    *is_zero = true;
    for (int64_t i = width - 1; i >= 0; i--) {
        rest = rest * 256 + integer[i];
        integer[i] = (unsigned char)(rest / 10);
        rest %= 10;
        *is_zero &= integer[i] == 0;
    }
    return rest;
}

void add_decimal(struct text *text, const char *bytes, int64_t width, int64_t places)
{
    enum { MOST_BYTES = 32, MOST_PLACES = 76 };
    unsigned char magnitude[MOST_BYTES];
    bool negative = (unsigned char)bytes[width - 1] > 127, is_zero = false;
    for (int i = 0, carry = negative; i < width; i++, carry >>= 8) {
        carry += (unsigned char)(negative ? ~bytes[i] : bytes[i]);
        magnitude[i] = (unsigned char)carry;
    }
    int64_t point = places > 0 && places <= MOST_PLACES ? places : 0;
    char digits[MOST_PLACES + 8], *end = digits + sizeof digits, *first = end;
    for (int64_t count = 1; !is_zero || count <= point + 1; count++) {
        *--first = (char)('0' + divide_by_ten(magnitude, width, &is_zero));
        if (count == point)
            *--first = '.';
    }
    if (negative)
        *--first = '-';
    add_bytes(text, first, end - first);
    if (point != places)
        add_formatted(text, "e%" PRId64, -places);
}

/* ---- Times */

/* Rounds down, so that `rest` is not negative before 1970 either. */
static int64_t divide(int64_t count, int64_t unit, int64_t *rest)
{
    *rest = count % unit + (count % unit < 0 ? unit : 0);
    return count / unit - (count % unit < 0);
}

static void add_day(struct text *text, int64_t day)
{
    /* The limits, five million years away, keep the seconds from overflowing. */
    time_t seconds = th_max(INT32_MIN, th_min(day, INT32_MAX)) * SECONDS_A_DAY;
    struct tm date = {0};
    gmtime_r(&seconds, &date);
    add_formatted(text, "%04d-%02d-%02d", date.tm_year + 1900, date.tm_mon + 1, date.tm_mday);
}

static void add_fraction(struct text *text, int64_t count, int64_t per_second)
{
    if (count)
        add_byte(text, '.');
    for (; count; count = count * 10 % per_second)
        add_byte(text, (char)('0' + count * 10 / per_second));
}

static void add_clock(struct text *text, int64_t count, int64_t per_second)
{
    int64_t fraction, seconds = divide(count, per_second, &fraction);
    add_formatted(text, "%02" PRId64 ":%02" PRId64 ":%02" PRId64, seconds / 3600, seconds / 60 % 60,
                  seconds % 60);
    add_fraction(text, fraction, per_second);
}

void add_date(struct text *text, int64_t count, int64_t per_day)
{
    add_byte(text, '"');
    add_day(text, divide(count, per_day, &(int64_t){0}));
    add_byte(text, '"');
}

void add_time(struct text *text, int64_t count, int64_t per_second)
{
    add_byte(text, '"');
    add_clock(text, count, per_second);
    add_byte(text, '"');
}

void add_timestamp(struct text *text, int64_t count, int64_t per_second, bool is_utc)
{
    int64_t since_midnight, day = divide(count, per_second * SECONDS_A_DAY, &since_midnight);
    add_byte(text, '"');
    add_day(text, day);
    add_byte(text, 'T');
    add_clock(text, since_midnight, per_second);
    add_word(text, is_utc ? "Z\"" : "\"");
}

void add_duration(struct text *text, int64_t count, int64_t per_second)
{
    uint64_t magnitude = count < 0 ? -(uint64_t)count : (uint64_t)count;
    add_word(text, count < 0 ? "\"-PT" : "\"PT");
    add_integer(text, magnitude / (uint64_t)per_second, false);
    add_fraction(text, (int64_t)(magnitude % (uint64_t)per_second), per_second);
    add_word(text, "S\"");
}
