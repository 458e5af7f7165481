/* A row as a record: the struct, room for its labels' addresses, and then its strings. */
#include "table.h"

#include <stdlib.h>
#include <string.h>

th_status row_fail(th_error *error, const struct row *row, const char *format, ...)
{
    char cause[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return th_fail(error, TH_BAD_INPUT, "%s:%lld: %s", row->path, (long long)row->line, cause);
}

static th_status add_string(struct table *table, const char *text, th_error *error)
{
    return text ? spool_add(&table->rows.content, text, (int64_t)strlen(text) + 1, error) : TH_OK;
}

th_status table_add(struct table *table, const struct row *row, th_error *error)
{
    struct spool *content = &table->rows.content;
    TH_TRY(spool_add(content, row, sizeof *row, error));
    TH_TRY(
        spool_add(content, row->labels.items, row->labels.count * (int64_t)sizeof(char *), error));
    for (int i = 0; i < TH_COUNT(row->texts); i++)
        TH_TRY(add_string(table, row->texts[i], error));
    for (int i = 0; i < row->labels.count; i++)
        TH_TRY(add_string(table, row->labels.items[i], error));
    return records_end(&table->rows, error);
}

static const char *take_string(const char **at)
{
    const char *text = *at;
    *at += strlen(text) + 1;
    return text;
}

th_status table_row(const struct table *table, int64_t index, struct row **row, th_error *error)
{
    void *record = *row;
    th_status status = records_read(&table->rows, index, &record, error);
    struct row *r = *row = record;
    TH_TRY(status);
    r->labels.items = (const char **)(r + 1);
    const char *at = (const char *)(r->labels.items + r->labels.count);
    for (int i = 0; i < TH_COUNT(r->texts) && r->texts[i]; i++)
        r->texts[i] = take_string(&at);
    for (int i = 0; i < r->labels.count; i++)
        r->labels.items[i] = take_string(&at);
    return TH_OK;
}

th_status table_visit(const struct table *table, row_visitor *visit, void *context, th_error *error)
{
    struct row *row = NULL;
    th_status status = TH_OK;
    for (int64_t i = 0; status == TH_OK && i < table->rows.count; i++)
        if ((status = table_row(table, i, &row, error)) == TH_OK)
            status = visit(context, row, error);
    free(row);
    return status;
}
