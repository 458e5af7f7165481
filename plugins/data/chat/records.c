/* A pass over the cache's headers finds the rows, which can then be read in any order. */
#include "records.h"

#include <stdlib.h>

th_status cached_rows_open(struct cached_rows *rows, th_error *error)
{
    struct language *data = rows->data;
    th_arena *arena = &data->stream.arena;
    int64_t *counts = th_arena_alloc(arena, (size_t)data->files.count * sizeof *counts);
    rows->file_notes = th_arena_alloc(arena, (size_t)data->files.count * sizeof *rows->file_notes);
    if (!counts || !rows->file_notes)
        return th_out_of_memory(error);
    int32_t header[ROW_HEADER];
    for (int64_t start = 0; start < data->stream.count; start += ROW_HEADER + header[ROW_LENGTH]) {
        TH_TRY(stream_read(&data->stream, start, ROW_HEADER, header, error));
        TH_TRY(spool_add(&rows->starts, &start, sizeof start, error));
        counts[header[ROW_FILE]]++;
        rows->file_notes[header[ROW_FILE]] |= (unsigned)header[ROW_NOTES];
    }
    for (int i = 0; i < data->files.count; i++)
        TH_TRY(selection_add_rows(arena, &data->selection, counts[i], error));
    return selection_check(&data->selection, files_name(&data->files), error);
}

void cached_rows_close(struct cached_rows *rows)
{
    spool_close(&rows->starts);
    free(rows->row.items);
}

th_status cached_row_read(struct cached_rows *rows, int64_t index, th_error *error)
{
    const struct language *data = rows->data;
    int64_t bounds[] = {0, data->stream.count}, bytes = sizeof *bounds;
    rows->number = selection_row(&data->selection, index);
    TH_TRY(spool_read(&rows->starts, rows->number * bytes,
                      rows->number + 1 < data->selection.all ? 2 * bytes : bytes, bounds, error));
    rows->start = bounds[0];
    if (!th_ids_reserve(&rows->row, bounds[1] - bounds[0]))
        return th_out_of_memory(error);
    return stream_read(&data->stream, rows->start, bounds[1] - bounds[0], rows->row.items, error);
}

const char *cached_row_place(struct cached_rows *rows)
{
    const char *path = rows->data->files.items[rows->row.items[ROW_FILE]].path;
    return th_arena_printf(&rows->data->stream.arena, "%s",
                           place_text(path, rows->row.items[ROW_LINE]).text);
}

void cached_row_count_in(struct cached_rows *rows, struct trouble *trouble)
{
    if (trouble->tally.count++ > 0 && trouble->row < rows->number)
        return;
    trouble->tally.first = cached_row_place(rows);
    trouble->row = rows->number;
}

th_status end_row(th_ids *ids, int64_t header, struct row_place place, unsigned notes,
                  th_error *error)
{
    if (ids->count - header > INT32_MAX)
        return th_fail(error, TH_BAD_INPUT, "the row has over 2^31 tokens; break it up");
    ids->items[header + ROW_LENGTH] = (int32_t)(ids->count - header - ROW_HEADER);
    ids->items[header + ROW_FILE] = place.file;
    ids->items[header + ROW_LINE] = (int32_t)place.line;
    ids->items[header + ROW_NOTES] = (int32_t)notes;
    return TH_OK;
}
