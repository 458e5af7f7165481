/* A template as tokens, with white space cut as trim_blocks, lstrip_blocks, - and + ask. */
#include "jinja.h"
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

static void scan_word(struct lexer *l)
{
    const char *text = l->rest.text;
    int64_t bytes = 0, digits = (int64_t)strspn(text, "0123456789");
    while (isalnum((unsigned char)text[bytes]) || text[bytes] == '_' ||
           (digits && text[bytes] == '.' && isdigit((unsigned char)text[bytes + 1])))
        bytes++;
    if (!digits)
        emit(l, (struct token){NAME}, take(l, bytes));
    else if (digits < bytes || digits > 18 || (digits > 1 && *text == '0'))
        refuse(l->run, "the number %.*s", (int)bytes, text);
    else
        emit(l, (struct token){LITERAL, .value = integer(strtoll(text, NULL, 10))}, take(l, bytes));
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
        else if (isalnum(c) || c == '_')
            scan_word(l);
        else
            depth += scan_symbol(l);
    }
    emit(l, (struct token){CLOSE}, word(closing));
}

static void scan_text(struct lexer *l)
{
    const char *open = l->rest.text;
    while (*open && !(open[0] == '{' && open[1] && strchr("{%#", open[1])))
        open++;
    bool at_line_start = l->at_line_start;
    value text = take(l, open - l->rest.text);
    if (*open && open[2] == '-') {
        text = trim(text, RIGHT);
    } else if (*open && open[1] != '{' && open[2] != '+') {
        const char *newline = memrchr(text.text, '\n', (size_t)text.count);
        int64_t line = newline ? newline + 1 - text.text : 0;
        if ((newline || at_line_start) && !trim(part(text, line, text.count), LEFT).count)
            text.count = line;
    }
    if (text.count)
        emit(l, (struct token){TEXT, .value = text}, word("text"));
}

static void scan_tag(struct lexer *l)
{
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
