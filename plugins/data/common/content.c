/* A first pass finds a file's encoding and its line ends. Then a window slides over it. */
#include "content.h"

#include "lines.h"
#include "reader.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/tokenizer.h>

enum { PIECE_BYTES = 1 << 16, LONGEST_CHARACTER = 4, WINDOW_BYTES = MOST_ROW_BYTES + (4 << 20) };

struct content_window {
    struct reader *reader;
    char piece[PIECE_BYTES];
    int64_t held;         /* of the piece */
    const char *encoding; /* null for UTF-8 */
    iconv_t converter;
    bool has_newline; /* otherwise a CR ends a line */
    bool moved;       /* the text no longer starts where the file does */
    char *text;
    int64_t bytes;
};

static th_status too_long(const struct content *c, int64_t line, th_error *error)
{
    return th_fail(error, TH_BAD_INPUT,
                   "%s:%lld: the row is over %d MiB; shorten it, or check that the file is a table",
                   c->path, (long long)line, MOST_ROW_BYTES >> 20);
}

static th_status reopen(struct content *c, th_error *error)
{
    struct content_window *w = c->window;
    reader_close(w->reader);
    w->held = w->bytes = 0;
    c->ends = w->moved = false;
    c->at = w->text;
    return reader_open(c->path, &w->reader, error);
}

/* Adds to what is left of the piece: the start of a character at most. */
static th_status read_piece(struct content *c, th_error *error)
{
    struct content_window *w = c->window;
    int64_t got = 0;
    TH_TRY(reader_read(w->reader, w->piece + w->held, PIECE_BYTES - w->held, &got, error));
    w->held += got;
    c->ends = got == 0;
    return TH_OK;
}

static void drop(struct content_window *w, int64_t bytes)
{
    memmove(w->piece, w->piece + bytes, (size_t)(w->held -= bytes));
}

/* ---- The first pass */

struct findings {
    int64_t line, line_bytes;
    int64_t faulty_line; /* the first that is not UTF-8, or 0 */
    bool beyond_ascii;   /* before that */
};

static th_status look_at_piece(struct content *c, struct findings *f, th_error *error)
{
    struct content_window *w = c->window;
    int64_t valid = f->faulty_line ? 0 : th_utf8_length(w->piece, w->held);
    for (int64_t i = 0; i < valid; i++)
        f->beyond_ascii |= (unsigned char)w->piece[i] >= 0x80;
    if (!f->faulty_line && w->held - valid >= (c->ends ? 1 : LONGEST_CHARACTER))
        f->faulty_line = f->line + count_newlines(w->piece, valid);
    int64_t seen = f->faulty_line ? w->held : valid, newlines = count_newlines(w->piece, seen);
    f->line += newlines;
    f->line_bytes = newlines || memchr(w->piece, '\r', (size_t)seen) ? 0 : f->line_bytes + seen;
    w->has_newline |= newlines > 0;
    drop(w, seen);
    return f->line_bytes > MOST_ROW_BYTES ? too_long(c, f->line, error) : TH_OK;
}

static th_status choose_encoding(const th_host *host, const th_config *params, struct content *c,
                                 struct findings f, th_error *error)
{
    const char *given = th_config_string(params, "encoding"),
               *encoding = given ? given : "Windows-1252";
    if (!given && f.beyond_ascii)
        return th_fail(error, TH_BAD_INPUT,
                       "%s:%lld: this line is not UTF-8, though the text before it is; correct it, "
                       "or set encoding",
                       c->path, (long long)f.faulty_line);
    if (!given)
        host->log(TH_WARNING,
                  "%s:%lld: the text is not UTF-8, so the file is read as %s; if it is in another "
                  "encoding, set the key encoding",
                  c->path, (long long)f.faulty_line, encoding);
    c->window->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)c->window->converter == -1)
        return th_config_fail(error, params, "encoding", "%s is unknown; iconv -l lists the names",
                              encoding);
    c->window->encoding = encoding;
    return TH_OK;
}

/* ---- The window */

static long long line_at(const struct content *c, const char *place)
{
    return c->line + count_newlines(c->at, place - c->at);
}

/* Moves the piece to the text's end. */
static th_status recode(struct content *c, th_error *error)
{
    struct content_window *w = c->window;
    char *from = w->piece, *to = w->text + w->bytes;
    size_t left = (size_t)w->held, room = (size_t)LONGEST_CHARACTER * PIECE_BYTES;
    if (!w->encoding) {
        to = mempcpy(to, from, left);
        left = 0;
    } else if (iconv(w->converter, &from, &left, &to, &room) == (size_t)-1 &&
               (errno != EINVAL || c->ends)) {
        return th_fail(error, TH_BAD_INPUT,
                       "%s:%lld: the text is neither UTF-8 nor %s; set encoding to the file's",
                       c->path, line_at(c, to), w->encoding);
    } else if (c->ends) { /* some code pages hold a letter back, in case an accent follows */
        iconv(w->converter, NULL, NULL, &to, &room);
    }
    drop(w, w->held - (int64_t)left);
    w->bytes = to - w->text;
    return TH_OK;
}

static th_status even_line_ends(struct content *c, int64_t first, th_error *error)
{
    struct content_window *w = c->window;
    char *text = w->text;
    int64_t kept = first;
    for (int64_t i = first; i < w->bytes; i++) {
        char byte = text[i];
        if (!byte)
            return th_fail(error, TH_BAD_INPUT,
                           "%s:%lld: a NUL byte is not text; save the table as CSV in UTF-8",
                           c->path, line_at(c, text + kept));
        while (byte == '\n' && kept > 0 && text[kept - 1] == '\r')
            kept--;
        text[kept++] = (char)(byte == '\r' && !w->has_newline ? '\n' : byte);
    }
    w->bytes = kept;
    return TH_OK;
}

static th_status slide(struct content *c, th_error *error)
{
    struct content_window *w = c->window;
    w->moved |= c->at > w->text;
    w->bytes -= c->at - w->text;
    c->at = memmove(w->text, c->at, (size_t)w->bytes);
    while (!c->ends && w->bytes < WINDOW_BYTES) {
        int64_t first = w->bytes;
        TH_TRY(read_piece(c, error));
        TH_TRY(recode(c, error));
        TH_TRY(even_line_ends(c, first, error));
    }
    while (c->ends && w->bytes > 0 && strchr(" \n", w->text[w->bytes - 1]))
        w->bytes--;
    w->text[w->bytes] = '\0';
    return TH_OK;
}

static th_status start(struct content *c, th_error *error)
{
    TH_TRY(reopen(c, error));
    if (c->window->encoding)
        iconv(c->window->converter, NULL, NULL, NULL, NULL);
    return slide(c, error);
}

th_status content_open(const th_host *host, const th_config *params, const char *path,
                       struct content *c, th_error *error)
{
    struct findings found = {.line = 1};
    *c = (struct content){path, "", 1, .window = calloc(1, sizeof *c->window)};
    if (!c->window || !(c->window->text = malloc(WINDOW_BYTES + LONGEST_CHARACTER * PIECE_BYTES)))
        return th_out_of_memory(error);
    TH_TRY(reopen(c, error));
    while (!c->ends) {
        TH_TRY(read_piece(c, error));
        TH_TRY(look_at_piece(c, &found, error));
    }
    if (found.faulty_line)
        TH_TRY(choose_encoding(host, params, c, found, error));
    return start(c, error);
}

void content_close(struct content *c)
{
    if (!c->window)
        return;
    if (c->window->encoding)
        iconv_close(c->window->converter);
    reader_close(c->window->reader);
    free(c->window->text);
    free(c->window);
}

th_status content_rewind(struct content *c, th_error *error)
{
    c->at = c->window->text;
    c->line = 1;
    return c->window->moved ? start(c, error) : TH_OK;
}

bool content_next(struct content *c, th_error *error)
{
    if (!c->ends && c->window->text + c->window->bytes - c->at <= MOST_ROW_BYTES)
        c->status = slide(c, error);
    return c->status == TH_OK && *c->at;
}

th_status content_pass(struct content *c, const char *end, int64_t line, th_error *error)
{
    if (end - c->at > MOST_ROW_BYTES)
        return too_long(c, c->line, error);
    c->at = end;
    c->line = line;
    return TH_OK;
}

th_status content_take_line(struct content *c, const char **line, size_t *bytes, th_error *error)
{
    *line = c->at;
    *bytes = (size_t)(strchrnul(c->at, '\n') - c->at);
    return content_pass(c, c->at + *bytes + (c->at[*bytes] != '\0'), c->line + 1, error);
}
