/* What the stages know of Unicode: utf8proc's tables, and the ranges in which versions differ. */
#include "unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

struct range {
    int32_t first, last;
};

/* These two bring Unicode 14 up to 16. */
static const struct range new_letters[] = {
    {0x1C89, 0x1C8A},   {0xA7CB, 0xA7CD},   {0xA7DA, 0xA7DC},   {0x105C0, 0x105F3},
    {0x10D4A, 0x10D65}, {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x1123F, 0x11240},
    {0x11380, 0x11389}, {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x113B5},
    {0x113B7, 0x113B7}, {0x113D1, 0x113D1}, {0x113D3, 0x113D3}, {0x11BC0, 0x11BE0},
    {0x11F02, 0x11F02}, {0x11F04, 0x11F10}, {0x11F12, 0x11F33}, {0x1342F, 0x1342F},
    {0x13441, 0x13446}, {0x13460, 0x143FA}, {0x16100, 0x1611D}, {0x16D40, 0x16D6C},
    {0x18CFF, 0x18CFF}, {0x1B132, 0x1B132}, {0x1B155, 0x1B155}, {0x1DF25, 0x1DF2A},
    {0x1E030, 0x1E06D}, {0x1E4D0, 0x1E4EB}, {0x1E5D0, 0x1E5ED}, {0x1E5F0, 0x1E5F0},
    {0x2B739, 0x2B739}, {0x2EBF0, 0x2EE5D}, {0x31350, 0x323AF}};
static const struct range new_numbers[] = {
    {0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9}, {0x11F50, 0x11F59},
    {0x16130, 0x16139}, {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9}, {0x1D2C0, 0x1D2D3},
    {0x1E4F0, 0x1E4F9}, {0x1E5F1, 0x1E5FA}};

/* The letters and numbers of Unicode 17, which patterns do not know. */
static const struct range too_new[] = {{0x88F, 0x88F},     {0xC5C, 0xC5C},     {0xCDC, 0xCDC},
                                       {0xA7CE, 0xA7CF},   {0xA7D2, 0xA7D2},   {0xA7D4, 0xA7D4},
                                       {0xA7F1, 0xA7F1},   {0x10940, 0x10959}, {0x10EC5, 0x10EC7},
                                       {0x11DB0, 0x11DE9}, {0x16EA0, 0x16ED3}, {0x16FF2, 0x16FF6},
                                       {0x187F8, 0x187FF}, {0x18D09, 0x18DF2}, {0x1E6C0, 0x1E6FF},
                                       {0x2B73A, 0x2B73F}, {0x2CEA2, 0x2CEAD}, {0x323B0, 0x33479}};

/* Normal forms leave these alone in Unicode 9, but change some in 10 to 17. U+11A7 is here because
 * utf8proc 2.8 loses it after a syllable. */
static const struct range inert[] = {
    {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
    {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x11A7, 0x11A7},   {0x1715, 0x1715},
    {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x107BA}, {0x10D24, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E},
    {0x11839, 0x11A99}, {0x11D42, 0x1612F}, {0x16D63, 0x16FF1}, {0x1CCD6, 0x1CCF9},
    {0x1E030, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

/* The capitals of Unicode 16 and 17, and the small letter of each range's first. */
static const struct {
    int32_t first, last, small;
} new_capitals[] = {{0x1C89, 0x1C89, 0x1C8A},    {0xA7CB, 0xA7CB, 0x264},
                    {0xA7CC, 0xA7CC, 0xA7CD},    {0xA7CE, 0xA7CE, 0xA7CF},
                    {0xA7D2, 0xA7D2, 0xA7D3},    {0xA7D4, 0xA7D4, 0xA7D5},
                    {0xA7DA, 0xA7DA, 0xA7DB},    {0xA7DC, 0xA7DC, 0x19B},
                    {0x10D50, 0x10D65, 0x10D70}, {0x16EA0, 0x16EB8, 0x16EBB}};

/* The marks that came after Unicode 9. */
static const struct range new_marks[] = {
    {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xAFA, 0xAFF},
    {0xB55, 0xB55},     {0xC04, 0xC3C},     {0xCF3, 0xD00},     {0xD3B, 0xD3C},
    {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x1715, 0x1715},
    {0x180F, 0x180F},   {0x1ABF, 0x1AEB},   {0x1CF7, 0x1CF7},   {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},   {0x10D24, 0x10F85}, {0x11070, 0x11074},
    {0x110C2, 0x110C2}, {0x11145, 0x11146}, {0x111C9, 0x111C9}, {0x111CE, 0x111CF},
    {0x11241, 0x11241}, {0x1133B, 0x1133B}, {0x113B8, 0x113E2}, {0x1145E, 0x1145E},
    {0x1182C, 0x11B67}, {0x11D31, 0x1612F}, {0x16F4F, 0x16F4F}, {0x16F7F, 0x16F87},
    {0x16FE4, 0x16FF1}, {0x1CF00, 0x1CF46}, {0x1E08F, 0x1E6F5}};
/* The other marks that are nonspacing now, but were not in Unicode 8. */
static const struct range new_accents[] = {
    {0x8D4, 0x8E1},     {0x1885, 0x1886},   {0x1DFB, 0x1DFB},   {0xA8C5, 0xA8C5},
    {0xA9BD, 0xA9BD},   {0x1123E, 0x1123E}, {0x11438, 0x11446}, {0x11C30, 0x11CB6},
    {0x1E000, 0x1E02A}, {0x1E944, 0x1E94A}};
/* These two came after Unicode 8. */
static const struct range new_controls[] = {{0x890, 0x8E2}, {0x110CD, 0x1343F}};
static const struct range new_punctuation[] = {
    {0x61D, 0x61D},     {0x9FD, 0xA76},     {0xC77, 0xC84},     {0x1B4E, 0x1B4F},
    {0x1B7D, 0x1B7F},   {0x2E43, 0x2E5D},   {0x10D6E, 0x10F89}, {0x113D4, 0x1145D},
    {0x11660, 0x116B9}, {0x1183B, 0x11FFF}, {0x12FF1, 0x12FF2}, {0x16D6D, 0x16FE2},
    {0x1E5FF, 0x1E95F}};

/* These join the grapheme before them since Unicode 16 or 17. */
static const struct range new_extenders[] = {
    {0x897, 0x897},     {0x1ACF, 0x1ADD},   {0x1AE0, 0x1AEB},   {0x10D69, 0x10D6D},
    {0x10EFA, 0x10EFC}, {0x113B8, 0x113C0}, {0x113C2, 0x113C2}, {0x113C5, 0x113C5},
    {0x113C7, 0x113CA}, {0x113CC, 0x113D0}, {0x113D2, 0x113D2}, {0x113E1, 0x113E2},
    {0x11B60, 0x11B67}, {0x11F5A, 0x11F5A}, {0x1611E, 0x1612F}, {0x1E5EE, 0x1E5EF},
    {0x1E6E3, 0x1E6E3}, {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5}};

static const struct range chinese[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                       {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                       {0x2F800, 0x2FA1F}};

/* The ranges are in order, and the common scripts come before nearly all of them. */
static bool among(int32_t c, const struct range *ranges, int count)
{
    for (int i = 0; i < count && c >= ranges[i].first; i++)
        if (c <= ranges[i].last)
            return true;
    return false;
}

#define AMONG(c, ranges) among(c, ranges, TH_COUNT(ranges))

enum category category_of(int32_t c)
{
    int32_t category = (int32_t)utf8proc_category(c);
    if (category == UTF8PROC_CATEGORY_CN)
        return AMONG(c, new_letters) ? LETTER : AMONG(c, new_numbers) ? NUMBER : OTHER;
    if (within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO))
        return AMONG(c, too_new) ? OTHER : LETTER;
    if (within(category, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO))
        return AMONG(c, too_new) ? OTHER : NUMBER;
    bool separator = within(category, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
    return separator || within(c, '\t', '\r') || c == 0x85 ? WHITE_SPACE : OTHER;
}

/* The ranges are the numbers of Unicode 17. */
bool is_numeral(int32_t c)
{
    return category_of(c) == NUMBER || within(c, 0x11DE0, 0x11DE9) || within(c, 0x16FF4, 0x16FF6);
}

int64_t leading_space(struct span text)
{
    int64_t end = 0;
    for (int64_t at = 0; at < text.bytes && category_of(next_character(text, &at)) == WHITE_SPACE;)
        end = at;
    return end;
}

int64_t trailing_space(struct span text)
{
    int64_t start = text.bytes;
    for (int64_t at = start; at > 0 && category_of(previous_character(text, &at)) == WHITE_SPACE;)
        start = at;
    return text.bytes - start;
}

/* \w as Unicode defines it. The ranges are the two joiners, and letters in circles and squares. */
bool is_word_character(int32_t c)
{
    int32_t category = (int32_t)utf8proc_category(c);
    return within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || within(c, 0x200C, 0x200D) ||
           within(c, 0x24B6, 0x24E9) || within(c, 0x1F130, 0x1F149) ||
           within(c, 0x1F150, 0x1F169) || within(c, 0x1F170, 0x1F189);
}

bool is_control(int32_t c)
{
    return within((int32_t)utf8proc_category(c), UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) &&
           !AMONG(c, new_controls);
}

bool is_chinese(int32_t c)
{
    return AMONG(c, chinese);
}

/* The single characters in these three have since changed their category. */
bool is_mark(int32_t c)
{
    return c == 0x1CF2 || c == 0x1CF3 ||
           (within((int32_t)utf8proc_category(c), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) &&
            !AMONG(c, new_marks));
}

bool is_accent(int32_t c)
{
    return c == 0x1734 || c == 0x1171E ||
           (utf8proc_category(c) == UTF8PROC_CATEGORY_MN && !AMONG(c, new_marks) &&
            !AMONG(c, new_accents));
}

bool is_punctuation(int32_t c)
{
    return c == 0x166D || c == 0x111C9 ||
           (within((int32_t)utf8proc_category(c), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) &&
            !AMONG(c, new_punctuation));
}

/* A character that any utf8proc treats as Unicode 17 treats this one in a grapheme. */
static int32_t grapheme_kin(int32_t c)
{
    enum { AN_EXTENDER = 0x300, A_PREFIX = 0x600 };
    return AMONG(c, new_extenders) ? AN_EXTENDER : c == 0x113D1 ? A_PREFIX : c == 0x11A3A ? 'a' : c;
}

static int64_t grapheme_end(struct span text, int64_t at)
{
    utf8proc_int32_t state = 0;
    int32_t last = grapheme_kin(next_character(text, &at));
    for (int64_t next = at; next < text.bytes; at = next) {
        int32_t character = grapheme_kin(next_character(text, &next));
        if (utf8proc_grapheme_break_stateful(last, character, &state))
            break;
        last = character;
    }
    return at;
}

/* After a mark or a joiner, the two characters alone do not tell. */
static bool surely_starts_grapheme(struct span text, int64_t at)
{
    int32_t before = grapheme_kin(previous_character(text, &(int64_t){at}));
    return utf8proc_grapheme_break('a', before) &&
           utf8proc_grapheme_break(before, grapheme_kin(next_character(text, &at)));
}

int64_t find_grapheme(struct span text, int64_t known, int64_t *at)
{
    int64_t start = *at, end;
    while (start > known && !surely_starts_grapheme(text, start))
        previous_character(text, &start);
    while ((end = grapheme_end(text, start)) <= *at)
        start = end;
    *at = start;
    return end;
}

static void add_character(struct buffer *out, int32_t character)
{
    utf8proc_uint8_t *room = buffer_room(out, 4);
    if (room)
        out->bytes += utf8proc_encode_char(character, room);
}

static int32_t lowercase(int32_t c)
{
    for (int i = 0; i < TH_COUNT(new_capitals) && c >= new_capitals[i].first; i++)
        if (c <= new_capitals[i].last)
            return new_capitals[i].small + c - new_capitals[i].first;
    return utf8proc_tolower(c);
}

void add_lowercase(struct buffer *out, struct span text)
{
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307 }; /* the one letter that becomes two */
    for (int64_t at = 0; at < text.bytes;) {
        uint64_t bytes = text.bytes - at >= 8 ? eight_bytes(text.text + at) : EACH_BYTE(0x80);
        if (!(bytes & EACH_BYTE(0x80))) {
            bytes = htole64(bytes | bytes_within(bytes, 'A', 'Z') >> 2);
            buffer_add(out, (struct span){(const char *)&bytes, sizeof bytes});
            at += 8;
            continue;
        }
        int32_t character = next_character(text, &at);
        add_character(out, lowercase(character));
        if (character == DOTTED_I)
            add_character(out, DOT_ABOVE);
    }
}

static void add_normal_run(struct buffer *out, struct span run, utf8proc_option_t options)
{
    utf8proc_uint8_t *normal;
    int64_t bytes = utf8proc_map((const utf8proc_uint8_t *)run.text, run.bytes, &normal, options);
    if (bytes < 0)
        out->failed = true;
    else
        buffer_add(out, (struct span){(const char *)normal, bytes});
    free(normal);
}

/* Nothing joins ASCII to what is before it, and nothing joins what is inert. So only the runs
 * between need utf8proc, each with the ASCII character before it. */
void add_normal_form(struct buffer *out, struct span text, bool composed, bool compatible)
{
    utf8proc_option_t options = UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
    int64_t done = 0;
    for (int64_t at = 0; at < text.bytes;) {
        if (!(text.text[at] & 0x80)) {
            at++;
            continue;
        }
        int64_t start = at > 0 && !(text.text[at - 1] & 0x80) ? at - 1 : at, end = at;
        while (at < text.bytes && text.text[at] & 0x80 && !AMONG(next_character(text, &at), inert))
            end = at;
        buffer_add(out, span_part(text, done, start));
        add_normal_run(out, span_part(text, start, end), options);
        done = end;
    }
    buffer_add(out, span_part(text, done, text.bytes));
}
