/* Encodings, line ends, spaces and case. */
#include "content.h"

#include "lines.h"
#include "reader.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/tokenizer.h>
#include <utf8proc.h>

enum { LEAST_ROOM = 1 << 16, MOST_GROWTH = 4, NAMES_SHOWN = 20 };

static th_status read_all(struct reader *reader, char **text, int64_t *bytes, th_error *error)
{
    for (int64_t size = 0, got = 1; got > 0; *bytes += got) {
        if (size - *bytes < LEAST_ROOM) {
            char *larger = realloc(*text, (size_t)(size = 2 * size + LEAST_ROOM) + 1);
            if (!larger)
                return th_out_of_memory(error);
            *text = larger;
        }
        TH_TRY(reader_read(reader, *text + *bytes, size - *bytes, &got, error));
    }
    return TH_OK;
}

static th_status recode(iconv_t converter, const char *encoding, const char *path, char **text,
                        int64_t *bytes, th_error *error)
{
    size_t left = (size_t)*bytes, room = MOST_GROWTH * left;
    char *from = *text, *recoded = malloc(room + 1), *to = recoded;
    if (!recoded)
        return th_out_of_memory(error);
    th_status status = TH_OK;
    if (iconv(converter, &from, &left, &to, &room) == (size_t)-1)
        status = th_fail(error, TH_BAD_INPUT,
                         "%s:%lld: the text is neither UTF-8 nor %s; set encoding to the file's",
                         path, (long long)count_newlines(*text, from - *text) + 1, encoding);
    free(*text);
    *text = recoded;
    *bytes = to - recoded;
    return status;
}

static th_status make_utf8(const th_host *host, const th_config *params, const char *path,
                           char **text, int64_t *bytes, th_error *error)
{
    int64_t valid = th_utf8_length(*text, *bytes);
    if (valid == *bytes)
        return TH_OK;
    long long line = count_newlines(*text, valid) + 1;
    const char *given = th_config_string(params, "encoding"),
               *encoding = given ? given : "Windows-1252";
    for (int64_t i = 0; !given && i < valid; i++)
        if ((*text)[i] & 0x80)
            return th_fail(error, TH_BAD_INPUT,
                           "%s:%lld: this line is not UTF-8, though the text before it is; correct "
                           "it, or set encoding",
                           path, line);
    if (!given)
        host->log(TH_WARNING,
                  "%s:%lld: the text is not UTF-8, so the file is read as %s; if it is in another "
                  "encoding, set the key encoding",
                  path, line, encoding);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return th_config_fail(error, params, "encoding", "%s is unknown; iconv -l lists the names",
                              encoding);
    th_status status = recode(converter, encoding, path, text, bytes, error);
    iconv_close(converter);
    return status;
}

static th_status even_line_ends(const char *path, char *text, int64_t bytes, th_error *error)
{
    bool only_returns = !memchr(text, '\n', (size_t)bytes);
    int64_t kept = 0;
    for (int64_t i = 0; i < bytes; i++) {
        if (!text[i])
            return th_fail(error, TH_BAD_INPUT,
                           "%s:%lld: a NUL byte is not text; save the table as CSV in UTF-8", path,
                           (long long)count_newlines(text, kept) + 1);
        while (text[i] == '\n' && kept > 0 && text[kept - 1] == '\r')
            kept--;
        text[kept++] = (char)(only_returns && text[i] == '\r' ? '\n' : text[i]);
    }
    text[kept] = '\0';
    return TH_OK;
}

th_status content_read(const th_host *host, const th_config *params, const char *path, char **text,
                       th_error *error)
{
    struct reader *reader;
    int64_t bytes = 0;
    *text = NULL;
    th_status status = reader_open(path, &reader, error);
    if (status == TH_OK)
        status = read_all(reader, text, &bytes, error);
    reader_close(reader);
    if (status != TH_OK || !*text)
        return status;
    TH_TRY(make_utf8(host, params, path, text, &bytes, error));
    return even_line_ends(path, *text, bytes, error);
}

/* With the no-break and zero-width spaces, and the byte-order marks of files that were joined. */
static size_t space_at_edge(const char *text, size_t bytes, bool last)
{
    static const char *const spaces[] = {" ",        "\t",           "\n",          "\r",
                                         "\xC2\xA0", "\xE2\x80\x8B", "\xEF\xBB\xBF"};
    for (int i = 0; i < TH_COUNT(spaces); i++) {
        size_t width = strlen(spaces[i]);
        if (width <= bytes && memcmp(last ? text + bytes - width : text, spaces[i], width) == 0)
            return width;
    }
    return 0;
}

const char *trimmed(th_arena *arena, const char *text, size_t bytes)
{
    for (size_t width; (width = space_at_edge(text, bytes, false)); bytes -= width)
        text += width;
    for (size_t width; (width = space_at_edge(text, bytes, true));)
        bytes -= width;
    char *copy = th_arena_alloc(arena, bytes + 1);
    return copy ? memcpy(copy, text, bytes) : "";
}

const char *folded(th_arena *arena, const char *text)
{
    char *plain = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)text);
    const char *copy = plain ? trimmed(arena, plain, strlen(plain)) : text;
    free(plain);
    return copy;
}

void names_add(th_arena *arena, struct names *names, const char *name)
{
    const char **items = th_arena_grow(arena, names->items, names->count, sizeof *items);
    if (items)
        (names->items = items)[names->count++] = name;
}

void names_split(th_arena *arena, struct names *names, const char *text, const char *separator)
{
    while (*text) {
        const char *found = strstr(text, separator), *end = found ? found : strchr(text, '\0'),
                   *part = trimmed(arena, text, (size_t)(end - text));
        if (*part)
            names_add(arena, names, part);
        text = found ? found + strlen(separator) : end;
    }
}

int names_find(th_arena *arena, struct names names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return i;
    name = folded(arena, name);
    for (int i = 0; i < names.count; i++)
        if (strcmp(folded(arena, names.items[i]), name) == 0)
            return i;
    return -1;
}

const char *names_text(th_arena *arena, struct names names)
{
    const char *text = "";
    for (int i = 0; i < th_min(names.count, NAMES_SHOWN); i++) {
        int64_t shown =
            th_utf8_length(names.items[i], th_min(60, (int64_t)strcspn(names.items[i], "\n")));
        text =
            th_arena_printf(arena, "%s%s\"%.*s\"", text, i ? ", " : "", (int)shown, names.items[i]);
    }
    return names.count > NAMES_SHOWN
               ? th_arena_printf(arena, "%s and %d more", text, names.count - NAMES_SHOWN)
               : text;
}
