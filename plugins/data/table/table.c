/* A row as a record: its head, room for its labels' addresses, and then its strings. */
#include "table.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { AHEAD_BYTES = 1 << 17 };

struct head {
    int64_t bytes; /* of the record, which is padded so that the next head is aligned */
    struct row row;
};

th_status row_fail(th_error *error, const struct row *row, const char *format, ...)
{
    char cause[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return th_fail(error, TH_BAD_INPUT, "%s: %s", place_text(row->path, row->line).text, cause);
}

void table_close(struct table *table)
{
    records_close(&table->rows);
    sheet_close(&table->sheet);
    *table = (struct table){0};
}

static int64_t string_bytes(const char *text)
{
    return text ? (int64_t)strlen(text) + 1 : 0;
}

static void count_wordwise(struct wordwise *w, const struct row *row)
{
    int words = 0;
    for (const char *at = row->texts[0]; words <= row->labels.count && *(at += strspn(at, " \t\n"));
         words++)
        at += strcspn(at, " \t\n");
    if (words == 0 || words != row->labels.count)
        return;
    if (w->rows++ == 0) {
        w->first = place_text(row->path, row->line);
        w->count = words;
    }
    w->vary |= words != w->count || (words > 2 && !strchr("0123456789-", *row->labels.items[0]));
}

th_status table_add(struct table *table, const struct row *row, th_error *error)
{
    count_wordwise(&table->wordwise, row);
    struct spool *content = &table->rows.content;
    int64_t addresses = row->labels.count * (int64_t)sizeof(char *),
            bytes = (int64_t)sizeof(struct head) + addresses + string_bytes(row->texts[0]) +
                    string_bytes(row->texts[1]);
    for (int i = 0; i < row->labels.count; i++)
        bytes += string_bytes(row->labels.items[i]);
    struct head head = {th_round_up(bytes, alignof(struct head)), *row};
    TH_TRY(spool_add(content, &head, sizeof head, error));
    TH_TRY(spool_add(content, row->labels.items, addresses, error));
    for (int i = 0; i < TH_COUNT(row->texts); i++)
        TH_TRY(spool_add(content, row->texts[i], string_bytes(row->texts[i]), error));
    for (int i = 0; i < row->labels.count; i++)
        TH_TRY(spool_add(content, row->labels.items[i], string_bytes(row->labels.items[i]), error));
    TH_TRY(spool_add(content, (char[alignof(struct head)]){0}, head.bytes - bytes, error));
    return records_end(&table->rows, error);
}

static const char *take_string(const char **at)
{
    const char *text = *at;
    *at += strlen(text) + 1;
    return text;
}

static struct head *next_head(const struct cursor *c)
{
    return (void *)(c->data + c->used);
}

static th_status fetch(const struct table *table, struct cursor *c, int64_t index, th_error *error)
{
    int64_t offset, bytes;
    TH_TRY(records_locate(&table->rows, index, &offset, &bytes, error));
    if (index == c->next)
        bytes = th_max(bytes, th_min(AHEAD_BYTES, table->rows.content.bytes - offset));
    if (bytes > c->capacity) {
        free(c->data);
        *c = (struct cursor){malloc((size_t)bytes), bytes};
    }
    if (!c->data) {
        th_out_of_memory(error);
        return TH_FAILED;
    }
    c->held = bytes;
    c->used = 0;
    return spool_read(&table->rows.content, offset, bytes, c->data, error);
}

th_status table_row(const struct table *table, struct cursor *c, int64_t index,
                    const struct row **row, th_error *error)
{
    int64_t left = c->held - c->used;
    if (!c->data || index != c->next || left < (int64_t)sizeof(struct head) ||
        left < next_head(c)->bytes)
        TH_TRY(fetch(table, c, index, error));
    struct head *head = next_head(c);
    struct row *r = &head->row;
    c->used += head->bytes;
    c->next = index + 1;
    r->labels.items = (const char **)(head + 1);
    const char *at = (const char *)(r->labels.items + r->labels.count);
    for (int i = 0; i < TH_COUNT(r->texts) && r->texts[i]; i++)
        r->texts[i] = take_string(&at);
    for (int i = 0; i < r->labels.count; i++)
        r->labels.items[i] = take_string(&at);
    *row = r;
    return TH_OK;
}

th_status table_visit(const struct table *table, row_visitor *visit, void *context, th_error *error)
{
    struct cursor cursor = {0};
    const struct row *row;
    th_status status = TH_OK;
    for (int64_t i = 0; status == TH_OK && i < table->rows.count; i++)
        if ((status = table_row(table, &cursor, i, &row, error)) == TH_OK && !row->retired)
            status = visit(context, row, error);
    free(cursor.data);
    return status;
}
