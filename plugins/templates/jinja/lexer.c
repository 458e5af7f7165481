/* A template as tokens, with white space cut as trim_blocks, lstrip_blocks, - and + ask. */
#include "syntax.h"
#include <ctype.h>
#include <stdlib.h>

struct lexer {
    struct run *run;
    value rest; /* has a terminator */
    bool at_line_start;
    struct token **tail;
};

static value take(struct lexer *l, int64_t bytes)
{
    value taken = part(l->rest, 0, bytes);
    for (int64_t i = 0; i < bytes; i++) {
        l->at_line_start = taken.text[i] == '\n';
        l->run->line += l->at_line_start;
    }
    l->rest = part(l->rest, bytes, l->rest.count);
    return taken;
}

static bool skip(struct lexer *l, const char *text)
{
    bool found = starts_with(l->rest, word(text));
    take(l, found ? word(text).count : 0);
    return found;
}

static void skip_space(struct lexer *l)
{
    take(l, l->rest.count - trim(l->rest, LEFT).count);
}

static void emit(struct lexer *l, struct token token, value spelling)
{
    struct buffer copy = {0};
    append(l->run, &copy, spelling);
    token.spelling = copy.text;
    token.line = l->run->line;
    *l->tail = allocate(l->run, 1, sizeof token);
    **l->tail = token;
    l->tail = &(*l->tail)->next;
}

/* The character that `least` to `most` digits spell. */
static int32_t scan_code(struct lexer *l, int base, int least, int most)
{
    char digits[9] = "";
    for (int i = 0; i < most; i++) {
        int c = (unsigned char)*l->rest.text;
        if (base == 8 ? c >= '0' && c <= '7' : isxdigit(c))
            digits[i] = *take(l, 1).text;
        else if (i < least)
            fail(l->run, "an escape has too few digits");
    }
    long long code = strtoll(digits, NULL, base);
    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        refuse(l->run, "the character U+%llX", code);
    return (int32_t)code;
}

static void scan_escape(struct lexer *l, struct buffer *text)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    int c = (unsigned char)*l->rest.text;
    const char *letter = c ? strchr(letters, c) : NULL;
    if (c == 'N' || c >= 0x80)
        refuse(l->run, "a backslash before N or a character beyond ASCII");
    if (letter || c == '\n') {
        take(l, 1);
        append(l->run, text, letter ? string(&meanings[letter - letters], 1) : word(""));
    } else if (c >= '0' && c <= '7') {
        append_character(l->run, text, scan_code(l, 8, 1, 3));
    } else if (skip(l, "x") || skip(l, "u") || skip(l, "U")) {
        int digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        append_character(l->run, text, scan_code(l, 16, digits, digits));
    } else {
        append(l->run, text, word("\\"));
    }
}

static void scan_string(struct lexer *l, const char *quote)
{
    struct buffer text = {0};
    int line = l->run->line;
    while (!skip(l, quote)) {
        if (!l->rest.count) {
            l->run->line = line;
            fail(l->run, "a string is never closed");
        }
        if (skip(l, "\\"))
            scan_escape(l, &text);
        else
            append(l->run, &text, take(l, 1));
    }
    emit(l, (struct token){LITERAL, .value = contents(text)}, word("a string"));
}

static bool is_word_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static int64_t count_digits(const char *text)
{
    return (int64_t)strspn(text, "0123456789");
}

/* The bytes of a float's fraction and exponent, which follow its first digits. */
static int64_t fraction_bytes(const char *text)
{
    int64_t bytes = *text == '.' && count_digits(text + 1) ? 1 + count_digits(text + 1) : 0;
    if (text[bytes] != 'e' && text[bytes] != 'E')
        return bytes;
    int64_t exponent = bytes + 1 + (text[bytes + 1] == '+' || text[bytes + 1] == '-');
    return count_digits(text + exponent) ? exponent + count_digits(text + exponent) : bytes;
}

static void scan_word(struct lexer *l)
{
    const char *text = l->rest.text;
    int64_t digits = count_digits(text);
    /* In a.0.1 the numbers are indices. */
    int64_t number = digits + (digits && text[-1] != '.' ? fraction_bytes(text + digits) : 0);
    int64_t bytes = number;
    while (is_word_byte(text[bytes]))
        bytes++;
    if (!digits) {
        emit(l, (struct token){NAME}, take(l, bytes));
        return;
    }
    if (number < bytes || (number == digits && (digits > 18 || (digits > 1 && *text == '0'))))
        refuse(l->run, "the number %.*s", (int)bytes, text);
    value v = number > digits ? finite_float(l->run, strtod(text, NULL))
                              : integer(strtoll(text, NULL, 10));
    emit(l, (struct token){LITERAL, .value = v}, take(l, bytes));
}

/* Returns by how much it changes the depth of brackets. */
static int scan_symbol(struct lexer *l)
{
    char c = *l->rest.text;
    int64_t bytes = 0;
    next_character(l->rest, &bytes);
    if (!strchr("+-*/%~<>=!()[]{}.,:|", c))
        fail(l->run, "unexpected character '%.*s'", (int)bytes, l->rest.text);
    bool pair = l->rest.count > 1 && is_among(part(l->rest, 0, 2), "== != <= >= // **");
    emit(l, (struct token){SYMBOL}, take(l, 1 + pair));
    return (strchr("([{", c) != NULL) - (strchr(")]}", c) != NULL);
}

/* Passes a closing such as %}, with the white space that it takes along. */
static bool skip_closing(struct lexer *l, const char *closing)
{
    bool output = *closing == '}', minus = *l->rest.text == '-';
    bool sign = minus || (!output && *l->rest.text == '+');
    if (!starts_with(part(l->rest, sign, l->rest.count), word(closing)))
        return false;
    take(l, 2 + sign);
    if (minus)
        skip_space(l);
    else if (!sign && !output)
        skip(l, "\n");
    return true;
}

static void scan_code_until(struct lexer *l, const char *closing)
{
    for (int depth = 0; skip_space(l), depth > 0 || !skip_closing(l, closing);) {
        int c = (unsigned char)*l->rest.text;
        if (!c)
            fail(l->run, "expected %s before the end", closing);
        if (skip(l, "'") || skip(l, "\""))
            scan_string(l, c == '"' ? "\"" : "'");
        else if (is_word_byte((char)c))
            scan_word(l);
        else
            depth += scan_symbol(l);
    }
    emit(l, (struct token){CLOSE}, word(closing));
}

/* Takes the text before the tag at `open`, or before the terminator there. */
static void scan_text_until(struct lexer *l, const char *open)
{
    bool at_line_start = l->at_line_start;
    value text = take(l, open - l->rest.text);
    if (*open && open[2] == '-') {
        text = trim(text, RIGHT);
    } else if (*open && open[1] != '{' && open[2] != '+') {
        const char *newline = memrchr(text.text, '\n', (size_t)text.count);
        int64_t line = newline ? newline + 1 - text.text : 0;
        if ((newline || at_line_start) && !trim(part(text, line, text.count), LEFT).count)
            text = part(text, 0, line);
    }
    if (text.count)
        emit(l, (struct token){TEXT, .value = text}, word("text"));
}

static void scan_text(struct lexer *l)
{
    const char *open = l->rest.text;
    while (*open && !(open[0] == '{' && open[1] && strchr("{%#", open[1])))
        open++;
    scan_text_until(l, open);
}

/* Passes a tag that holds only this name, up to its closing. */
static bool skip_lone_name(struct lexer *l, const char *name)
{
    value rest = part(l->rest, 2, l->rest.count);
    rest = trim(part(rest, *rest.text == '-' || *rest.text == '+', rest.count), LEFT);
    if (!starts_with(rest, word(name)))
        return false;
    rest = trim(part(rest, word(name).count, rest.count), LEFT);
    bool alone =
        starts_with(part(rest, *rest.text == '-' || *rest.text == '+', rest.count), word("%}"));
    take(l, alone ? rest.text - l->rest.text : 0);
    return alone;
}

static void scan_raw(struct lexer *l)
{
    /* Unlike other tags, this one keeps the line break that follows it. */
    if (*l->rest.text == '+')
        fail(l->run, "raw cannot end with +");
    if (!skip(l, "%}"))
        skip_closing(l, "%}");
    struct run uncounted = *l->run; /* so that looking ahead does not count lines */
    struct lexer ahead = {&uncounted, l->rest};
    const char *open;
    do {
        int64_t at = find(ahead.rest, word("{%"));
        if (at < 0)
            fail(l->run, "expected endraw before the end");
        take(&ahead, at);
        open = ahead.rest.text;
    } while (!skip_lone_name(&ahead, "endraw") && skip(&ahead, "{%"));
    scan_text_until(l, open);
    skip_lone_name(l, "endraw");
    skip_closing(l, "%}");
}

static void scan_tag(struct lexer *l)
{
    if (l->rest.text[1] == '%' && skip_lone_name(l, "raw")) {
        scan_raw(l);
        return;
    }
    value opening = take(l, 2);
    (void)(skip(l, "-") || skip(l, "+"));
    if (opening.text[1] == '#') {
        for (; !skip_closing(l, "#}"); take(l, 1))
            if (!l->rest.count)
                fail(l->run, "expected #} before the end");
        return;
    }
    bool output = opening.text[1] == '{';
    emit(l, (struct token){output ? OPEN_OUTPUT : OPEN_TAG}, opening);
    scan_code_until(l, output ? "}}" : "%}");
}

const struct token *scan(struct run *run, value source)
{
    source = replace(run, source, word("\r\n"), word("\n"), -1);
    source = replace(run, source, word("\r"), word("\n"), -1);
    struct buffer copy = {0};
    append(run, &copy, part(source, 0, source.count - ends_with(source, word("\n"))));
    struct token *first = NULL;
    struct lexer l = {run, contents(copy), true, &first};
    run->line = 1;
    for (scan_text(&l); l.rest.count; scan_text(&l))
        scan_tag(&l);
    emit(&l, (struct token){END}, word("the end"));
    return first;
}
