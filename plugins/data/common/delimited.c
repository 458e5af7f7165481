/* A dialect is found by trying it on the text. */
#include "delimited.h"

#include "lines.h"

#include <string.h>

enum { HEADER_CANDIDATES = 30 };

static const char *closing_quote(const char *text)
{
    while ((text = strchr(text, '"')) && text[1] == '"')
        text += 2;
    return text;
}

static const char *unquoted(th_arena *arena, const char *from, const char *end)
{
    char *text = th_arena_alloc(arena, (size_t)(end - from) + 1), *to = text;
    for (; text && from < end; from += *from == '"' ? 2 : 1)
        *to++ = *from;
    return text ? trimmed(arena, text, (size_t)(to - text)) : "";
}

/* False, with nothing read, unless a well-formed quoted field is next. */
static bool scan_quoted(struct scanner *s, struct record *r, th_arena *arena, struct names *fields)
{
    if (!s->quoting || *s->at != '"')
        return false;
    const char *first = s->at + 1, *end = closing_quote(first),
               *after = end ? end + 1 + strspn(end + 1, " ") : NULL;
    if (!after || (*after && *after != '\n' && *after != s->delimiter)) {
        r->broken = true;
        return false;
    }
    r->needs_quotes |= end == first || first + strcspn(first, "\",;\t\n") < end;
    r->filled = end > first ? r->count : r->filled;
    if (fields)
        names_add(arena, fields, unquoted(arena, first, end));
    s->line += count_newlines(first, end - first);
    s->at = after;
    return true;
}

static void scan_plain(struct scanner *s, struct record *r, th_arena *arena, struct names *fields)
{
    size_t bytes = strcspn(s->at, (char[]){'\n', s->delimiter, '\0'});
    r->bare_quote |= memchr(s->at, '"', bytes) != NULL;
    r->filled = strspn(s->at, " \t") < bytes ? r->count : r->filled;
    if (fields)
        names_add(arena, fields, trimmed(arena, s->at, bytes));
    s->at += bytes;
}

struct record scan_record(struct scanner *s, th_arena *arena, struct names *fields)
{
    struct record record = {s->line};
    for (;; s->at++) {
        record.count++;
        s->at += strspn(s->at, " ");
        if (!scan_quoted(s, &record, arena, fields))
            scan_plain(s, &record, arena, fields);
        if (*s->at == '\n' || !*s->at)
            break;
    }
    s->at += *s->at == '\n';
    s->line++;
    return record;
}

bool record_fits(struct record r, int columns)
{
    return !r.broken && (r.filled == 0 || (r.filled <= columns && r.count >= columns));
}

static struct header read_header(th_arena *arena, struct scanner *s, struct names expected)
{
    struct header h = {.quoted = *s->at == '"'};
    struct record record = scan_record(s, arena, &h.names), next = {0};
    h.names.count = (int)th_min(h.names.count, record.filled);
    h.line = record.line;
    h.rows = *s;
    for (int i = 0; i < expected.count; i++)
        h.known += names_find(arena, h.names, expected.items[i]) >= 0;
    for (struct scanner ahead = *s; record.filled > 1 && *ahead.at && next.filled == 0;)
        next = scan_record(&ahead, NULL, NULL);
    h.even = next.count == record.count;
    if (record.count == 1)
        h.rows.delimiter = '\n';
    return h;
}

/* More of the expected names; then the look of a table; then the earlier; then the wider. */
static bool likelier(const struct header *a, const struct header *b)
{
    return a->known != b->known              ? a->known > b->known
           : a->even != b->even && !a->known ? a->even
           : a->line != b->line              ? a->line < b->line
                                             : a->names.count > b->names.count;
}

struct header find_header(th_arena *arena, const char *text, char delimiter, struct names expected)
{
    struct scanner start = {text, 1, .quoting = true};
    const char *hint = text + (*text == '"');
    if (strncasecmp(hint, "sep=", 4) == 0 && hint[4] && !strchr("\n\" ", hint[4])) {
        delimiter = (char)(delimiter ? delimiter : hint[4]);
        start = (struct scanner){strchrnul(text, '\n'), 1, .quoting = true};
    }
    struct header best = {.line = INT64_MAX};
    const char given[] = {delimiter, '\0'};
    for (const char *tried = delimiter ? given : "\t;,|"; *tried; tried++) {
        struct scanner s = start;
        s.delimiter = *tried;
        for (int seen = 0; *s.at && seen < HEADER_CANDIDATES;) {
            struct header header = read_header(arena, &s, expected);
            header.titled = seen > 0;
            header.bytes = s.at - text;
            seen += header.names.count > 0;
            if (header.names.count > 0 && likelier(&header, &best))
                best = header;
        }
    }
    return best;
}

th_status seek_rows(struct content *c, const struct header *h, th_error *error)
{
    TH_TRY(content_rewind(c, error));
    return content_pass(c, c->at + h->bytes, h->rows.line, error);
}

th_status take_record(struct content *c, const struct header *h, th_arena *arena,
                      struct names *fields, struct record *record, th_error *error)
{
    struct scanner s = {c->at, c->line, h->rows.delimiter, h->rows.quoting};
    *record = scan_record(&s, arena, fields);
    return content_pass(c, s.at, s.line, error);
}

th_status try_rows(struct content *c, struct header header, bool quoting, struct trial *trial,
                   th_error *error)
{
    *trial = (struct trial){INT64_MAX};
    header.rows.quoting = quoting;
    TH_TRY(seek_rows(c, &header, error));
    while (trial->first_misfit == INT64_MAX && content_next(c, error)) {
        struct record record;
        TH_TRY(take_record(c, &header, NULL, NULL, &record, error));
        trial->bare_quote |= record.bare_quote;
        trial->needs_quotes |= record.needs_quotes;
        trial->spans_lines |= c->line > record.line + 1;
        if (!record_fits(record, header.names.count))
            trial->first_misfit = record.line;
    }
    return c->status;
}

/* Between tabs, a spreadsheet quotes and GLUE does not. The reading that fits for longer wins. If
 * both fit, quotes count only if all of them stand where a spreadsheet would put them. */
th_status choose_quoting(struct content *c, struct header *h, th_error *error)
{
    bool single = h->rows.delimiter == '\n';
    if (h->quoted || (h->rows.delimiter != '\t' && !single))
        return TH_OK;
    struct trial with, without;
    TH_TRY(try_rows(c, *h, true, &with, error));
    TH_TRY(try_rows(c, *h, false, &without, error));
    if (with.first_misfit != without.first_misfit)
        h->rows.quoting = with.first_misfit > without.first_misfit;
    else
        h->rows.quoting = !with.bare_quote && with.needs_quotes && (single || !with.spans_lines);
    if (single && h->rows.quoting && with.spans_lines && !strcasestr(c->path, ".csv"))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: a quote opens on one line and closes on another; set quoting to true "
                       "if that is one text, or to false if each line is one",
                       c->path);
    return TH_OK;
}
