/* Indexing CSV files, and reading a row by its index. A row is one line, as Python's literals have
 * no line breaks. */
#include "rows.h"

#include "../common/reader.h"
#include "../table/delimited.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <trainhost/files.h>
#include <trainhost/progress.h>
#include <unistd.h>
#include <xxhash.h>

/* The index has one more at its end, whose offset is the fingerprint. */
struct entry {
    int64_t offset;
    int32_t bytes, tokens;
};

struct sheet {
    int64_t start;           /* its first row, among all */
    int places[MAX_COLUMNS]; /* of the form's columns, or -1 */
    int width;
};

th_status rows_create(const th_host *host, const th_data_request *request, size_t bytes,
                      th_dataset **dataset, char *model_defaults, th_error *error)
{
    if (!request->tokenizer->assumed)
        TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(th_pass_to_model(request, "dynamic_mlm_scale", model_defaults, error));
    TH_TRY(th_pass_to_model(request, "disable_nsp", model_defaults, error));
    return language_create(host, request, bytes, dataset, error);
}

void rows_destroy(th_dataset *dataset)
{
    struct rows *rows = (struct rows *)dataset;
    if (rows->map)
        munmap(rows->map, rows->map_bytes);
    language_destroy(dataset);
}

th_status rows_match(struct rows *rows, const th_field *fields, int field_count,
                     const th_field *offered, int count, th_error *error)
{
    TH_TRY(th_match_fields(rows->data.request.params, fields, field_count, offered, count,
                           rows->numbers, error));
    rows->fields = fields;
    rows->field_count = count;
    rows->data.length = th_elements(fields[rows->numbers[PAIR_IDS]].shape);
    rows->data.vocabulary = rows_limit(rows, PAIR_IDS);
    return TH_OK;
}

th_status rows_match_masked(struct rows *rows, const th_field *fields, int field_count,
                            th_error *error)
{
    return rows_match(rows, fields, field_count, masked_offer,
                      field_count == MASKED_FIELDS ? MASKED_FIELDS : MASKED_NEXT, error);
}

th_status rows_fill_pair(const struct rows *rows, struct row *row, struct cell ids,
                         struct cell mask, struct cell types, int64_t *size, int64_t *tokens,
                         th_error *error)
{
    struct numbers words, real, kinds = {0};
    TH_TRY(cell_numbers(&row->arena, ids, rows->data.vocabulary, &words, error));
    TH_TRY(cell_numbers_like(&row->arena, mask, 2, ids, words.count, &real, error));
    if (types.text)
        TH_TRY(cell_numbers_like(&row->arena, types, rows_limit(rows, PAIR_TYPES), ids, words.count,
                                 &kinds, error));
    *size = words.count;
    for (*tokens = 0; *tokens < real.count && real.items[*tokens];)
        ++*tokens;
    bool sound = *tokens > 0;
    for (int64_t i = *tokens; i < real.count; i++)
        sound &= !real.items[i];
    if (!sound)
        return th_fail(error, TH_BAD_INPUT,
                       "column %s: expected a 1 for each token, and then a 0 for each pad",
                       mask.column);
    if (*tokens > rows->data.length)
        return th_fail(error, TH_BAD_INPUT,
                       "column %s: has %lld tokens, but max_sequence_length is %lld", ids.column,
                       (long long)*tokens, (long long)rows->data.length);
    for (int64_t i = 0; i < *tokens; i++) {
        ((int32_t *)row->fields[PAIR_IDS])[i] = words.items[i];
        ((float *)row->fields[PAIR_MASK])[i] = 1;
        ((int32_t *)row->fields[PAIR_TYPES])[i] = kinds.items ? kinds.items[i] : 0;
    }
    return TH_OK;
}

/* ---- One line */

static th_status split(th_arena *arena, const char *line, int64_t bytes, struct names *cells,
                       th_error *error)
{
    int64_t valid;
    TH_TRY(check_utf8(line, bytes, &valid, error));
    if (memchr(line, '\0', (size_t)bytes))
        return th_fail(error, TH_BAD_INPUT, "a NUL byte is not text");
    struct scanner scanner = {line, .delimiter = ',', .quoting = true};
    if (scan_record(&scanner, arena, cells).broken)
        return th_fail(error, TH_BAD_INPUT,
                       "field %d or one before it opens with a quote that is not closed, as in a "
                       "file that was cut short",
                       cells->count);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status fill_row(const struct rows *rows, const struct sheet *sheet, const char *line,
                          int64_t bytes, struct row *row, th_error *error)
{
    struct names cells = {0};
    TH_TRY(split(&row->arena, line, bytes, &cells, error));
    if (cells.count != sheet->width)
        return th_fail(error, TH_BAD_INPUT, "%d field(s), but the header has %d", cells.count,
                       sheet->width);
    for (int i = 0; i < MAX_COLUMNS; i++)
        row->cells[i] = (struct cell){rows->form.columns[i],
                                      sheet->places[i] < 0 ? NULL : cells.items[sheet->places[i]]};
    return rows->form.fill((const th_dataset *)rows, row, error);
}

static size_t field_size(const struct rows *rows, int field)
{
    return (size_t)th_elements(rows->fields[rows->numbers[field]].shape) * sizeof(int32_t);
}

/* ---- A file's lines */

struct lines {
    const char *path;
    FILE *stream;
    char *text;
    size_t room;
    int64_t number, offset, bytes, next; /* `bytes` leaves out the line's end */
};

/* Skips blank ones. */
static bool next_line(struct lines *l)
{
    for (ssize_t got; (got = getline(&l->text, &l->room, l->stream)) > 0;) {
        l->number++;
        l->offset = l->next;
        l->next += got;
        for (l->bytes = got;
             l->bytes > 0 && (l->text[l->bytes - 1] == '\n' || l->text[l->bytes - 1] == '\r');)
            l->text[--l->bytes] = '\0';
        if ((int64_t)strspn(l->text, " \t,") < l->bytes)
            return true;
    }
    return false;
}

static th_status open_lines(const char *path, struct lines *l, th_error *error)
{
    *l = (struct lines){path, fopen(path, "re")};
    return l->stream ? TH_OK : th_fail_errno(error, TH_BAD_INPUT, path, "open");
}

static th_status close_lines(struct lines *l, th_status status, th_error *error)
{
    if (status == TH_OK && ferror(l->stream))
        status = th_fail_errno(error, TH_FAILED, l->path, "read");
    fclose(l->stream);
    free(l->text);
    return status;
}

static th_status read_header(const struct form *form, struct lines *l, th_arena *arena,
                             struct sheet *sheet, th_error *error)
{
    struct names header = {0};
    th_error problem = {0};
    if (!next_line(l))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is empty; copy it again, or take it out of meta.dat", l->path);
    int mark = strncmp(l->text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (split(arena, l->text + mark, l->bytes - mark, &header, &problem) != TH_OK)
        return th_fail(error, TH_BAD_INPUT, "%s:%lld: %s", l->path, (long long)l->number,
                       l->bytes >= 8 && other_format(l->text)
                           ? other_format(l->text)
                           : "is not a header in UTF-8; give an uncompressed CSV file, as the "
                             "Model Zoo writes it");
    sheet->width = header.count;
    for (int i = 0; i < MAX_COLUMNS; i++) {
        sheet->places[i] = form->columns[i] ? names_find(arena, header, form->columns[i]) : -1;
        if (sheet->places[i] < 0 && i < form->required)
            return th_fail(error, TH_BAD_INPUT,
                           "%s:%lld: no column \"%s\" among %s; is this the data_processor that "
                           "the file was written for, and is disable_nsp right?",
                           l->path, (long long)l->number, form->columns[i],
                           names_text(arena, header));
    }
    return TH_OK;
}

/* ---- The index */

struct indexing {
    const struct rows *rows;
    id_sink *sink;
    void *context;
    th_progress_bar bar;
    int64_t done; /* bytes, in the files before */
    uint64_t fingerprint;
};

static th_status check_line(const struct rows *rows, const struct sheet *sheet,
                            const struct lines *l, int32_t *tokens, th_error *error)
{
    struct row row = {.epoch = -1};
    for (int f = 0; f < rows->field_count; f++)
        row.fields[f] = th_arena_alloc(&row.arena, field_size(rows, f));
    th_status status = row.arena.failed || l->bytes > INT32_MAX
                           ? th_out_of_memory(error)
                           : fill_row(rows, sheet, l->text, l->bytes, &row, error);
    for (int64_t i = 0; status == TH_OK && i < rows->data.length; i++)
        *tokens += ((const float *)row.fields[PAIR_MASK])[i] != 0;
    th_arena_free(&row.arena);
    return status;
}

static th_status index_file(struct indexing *x, int file, struct lines *l, th_error *error)
{
    const struct listing *listing = &x->rows->listings[file];
    th_error problem = {0};
    int64_t count = 0;
    for (next_line(l); next_line(l); count++) {
        struct entry entry = {l->offset, (int32_t)l->bytes};
        if (check_line(x->rows, &x->rows->sheets[file], l, &entry.tokens, &problem) != TH_OK)
            return th_fail(error, problem.status, "%s:%lld: %s", l->path, (long long)l->number,
                           problem.message);
        x->fingerprint = XXH3_64bits_withSeed(l->text, (size_t)l->bytes, x->fingerprint);
        TH_TRY(x->sink(x->context, &entry, sizeof entry, error));
        th_bar_show(&x->bar, x->done + l->next);
    }
    x->done += l->next;
    if (count == listing->rows || ferror(l->stream))
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: says that %s has %lld rows, but it has %lld below its header; correct the "
                   "count, or copy the file again",
                   listing->place, l->path, (long long)listing->rows, (long long)count);
}

static th_status index_files(const struct recipe *recipe, id_sink *sink, void *context,
                             th_error *error)
{
    struct indexing x = {recipe->context, sink, context,
                         th_bar_start(recipe->host, "Indexing", 0, recipe->files->bytes)};
    th_status status = TH_OK;
    for (int i = 0; status == TH_OK && i < recipe->files->count; i++) {
        struct lines l;
        if ((status = open_lines(recipe->files->items[i].path, &l, error)) == TH_OK)
            status = close_lines(&l, index_file(&x, i, &l, error), error);
    }
    th_bar_end(&x.bar);
    TH_TRY(status);
    return sink(context, &(struct entry){(int64_t)x.fingerprint}, sizeof(struct entry), error);
}

static th_status map_index(struct rows *rows, uint64_t counts, th_error *error)
{
    struct language *data = &rows->data;
    struct recipe recipe = {
        data->host,
        &data->request,
        &data->files,
        th_arena_printf(&data->stream.arena, "csv %s %d %lld %lld %lld %llx", rows->form.columns[0],
                        rows->form.required, (long long)data->length, (long long)data->vocabulary,
                        (long long)rows_limit(rows, PAIR_TYPES), (unsigned long long)counts),
        1,
        .context = rows,
        .index = index_files};
    TH_TRY(cache_open(&recipe, &data->stream, error));
    const struct segment *index = data->stream.segments;
    rows->map_bytes = (size_t)(index->offset + index->count);
    void *map = mmap(NULL, rows->map_bytes, PROT_READ, MAP_SHARED, index->descriptor, 0);
    if (map == MAP_FAILED)
        return th_fail_errno(error, TH_FAILED, index->path, "map");
    rows->map = map;
    rows->entries = (const void *)((const char *)map + index->offset);
    return TH_OK;
}

th_status rows_load(struct rows *rows, struct form form, th_data_info *info, th_error *error)
{
    struct language *data = &rows->data;
    th_arena *arena = &data->stream.arena;
    uint64_t counts = 0;
    rows->form = form;
    TH_TRY(
        meta_read(data->host, data->request.params, arena, &data->files, &rows->listings, error));
    if (!(rows->sheets = th_arena_alloc(arena, (size_t)data->files.count * sizeof *rows->sheets)))
        return th_out_of_memory(error);
    for (int i = 0; i < data->files.count; i++) {
        struct lines l;
        TH_TRY(open_lines(data->files.items[i].path, &l, error));
        TH_TRY(close_lines(&l, read_header(&form, &l, arena, &rows->sheets[i], error), error));
        rows->sheets[i].start = info->samples;
        info->samples += rows->listings[i].rows;
        counts = XXH3_64bits_withSeed(&info->samples, sizeof info->samples, counts);
    }
    TH_TRY(map_index(rows, counts, error));
    info->fingerprint = (uint64_t)rows->entries[info->samples].offset;
    info->concurrent = true;
    data->host->log(TH_INFO, "%s: %s rows in %d file(s)", data->request.params->key,
                    th_count_text(info->samples).text, data->files.count);
    return TH_OK;
}

/* ---- Samples */

static th_status read_row(const struct rows *rows, int file, struct row *row, th_error *error)
{
    const char *path = rows->data.files.items[file].path;
    struct entry entry = rows->entries[row->index];
    char *line = th_arena_alloc(&row->arena, (size_t)entry.bytes + 1);
    if (!line)
        return th_out_of_memory(error);
    TH_TRY(segment_read(&(struct segment){path, entry.offset, .width = 1, .descriptor = -1}, 0,
                        entry.bytes, line, error));
    th_error problem = {0};
    if (fill_row(rows, &rows->sheets[file], line, entry.bytes, row, &problem) == TH_OK)
        return TH_OK;
    return th_fail(error, problem.status, "%s, row %lld: %s", path,
                   (long long)(row->index - rows->sheets[file].start) + 1, problem.message);
}

th_status rows_read(const th_dataset *dataset, int64_t index, int64_t epoch, void *const *buffers,
                    th_error *error)
{
    const struct rows *rows = (const struct rows *)dataset;
    struct row row = {.index = index, .epoch = epoch};
    int file = 0;
    for (int count = rows->data.files.count; count > 1; count -= count / 2)
        file += rows->sheets[file + count / 2].start <= index ? count / 2 : 0;
    for (int f = 0; f < rows->field_count; f++)
        row.fields[f] = memset(buffers[rows->numbers[f]], 0, field_size(rows, f));
    th_status status = read_row(rows, file, &row, error);
    th_arena_free(&row.arena);
    return status;
}

int64_t rows_length(const th_dataset *dataset, int64_t index)
{
    return ((const struct rows *)dataset)->entries[index].tokens;
}
