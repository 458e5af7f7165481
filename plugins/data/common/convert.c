/* Workers take turns to read a chunk, convert it side by side, and take turns to hand it on. */
#include "convert.h"

#include "cut.h"
#include "reader.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/progress.h>
#include <trainhost/system.h>

enum { CHUNK_BYTES = 1 << 18, MAX_WORKERS = 256 };

struct chunk {
    char *text;
    int64_t bytes, capacity;
    struct row_place place; /* of its first byte */
    bool continues;         /* it is not the file's first */
    int64_t number, progress;
};

struct pipeline {
    const struct recipe *recipe;
    id_sink *sink;
    void *context;

    pthread_mutex_t reading; /* guards these */
    struct reader *reader;
    struct chunk rest;    /* read, but past the last cut */
    int64_t bytes_before; /* in the earlier files */
    bool exhausted;

    pthread_mutex_t writing; /* and this the rest */
    pthread_cond_t turn;
    int64_t written;
    th_progress_bar bar;
    th_error error;
};

static bool reserve(struct chunk *chunk, int64_t bytes)
{
    char *text = bytes > chunk->capacity ? realloc(chunk->text, (size_t)bytes) : chunk->text;
    if (text) {
        chunk->text = text;
        chunk->capacity = th_max(bytes, chunk->capacity);
    }
    return text != NULL;
}

/* ---- Reading */

static th_status read_more(struct pipeline *p, bool *ended, th_error *error)
{
    struct chunk *rest = &p->rest;
    int64_t goal = th_max(CHUNK_BYTES, th_min(2 * rest->bytes, MOST_LINE_BYTES + 1)), got = 1;
    if (!reserve(rest, goal + 4))
        return th_out_of_memory(error);
    for (; got > 0 && rest->bytes < goal; rest->bytes += got)
        TH_TRY(
            reader_read(p->reader, rest->text + rest->bytes, goal + 4 - rest->bytes, &got, error));
    *ended = got == 0;
    return TH_OK;
}

static th_status next_chunk(struct pipeline *p, struct chunk *chunk, th_error *error)
{
    struct chunk *rest = &p->rest;
    const struct data_file *file = &p->recipe->files->items[rest->place.file];
    if (!p->reader)
        TH_TRY(reader_open(file->path, &p->reader, error));
    int64_t cut = 0;
    bool ended = false;
    while (cut == 0 && !ended) {
        if (rest->bytes > MOST_LINE_BYTES)
            return th_fail(error, TH_BAD_INPUT, "%s:%lld: %s %d MiB; %s", file->path,
                           (long long)rest->place.line,
                           file->lines ? "the line is over" : "no word ends in the next",
                           MOST_LINE_BYTES >> 20,
                           file->lines ? "put each JSON object on a line of its own"
                                       : "break the text into lines or files");
        TH_TRY(read_more(p, &ended, error));
        const char *newline = file->lines ? memrchr(rest->text, '\n', (size_t)rest->bytes) : NULL;
        cut = ended         ? rest->bytes
              : file->lines ? (newline ? newline + 1 - rest->text : 0)
                            : find_cut(p->recipe->request->tokenizer, rest->text, rest->bytes);
    }
    if (!reserve(chunk, cut + 1))
        return th_out_of_memory(error);
    *chunk = (struct chunk){memcpy(chunk->text, rest->text, (size_t)cut),
                            cut,
                            chunk->capacity,
                            rest->place,
                            rest->continues,
                            chunk->number,
                            p->bytes_before + reader_progress(p->reader)};
    memmove(rest->text, rest->text + cut, (size_t)(rest->bytes -= cut));
    rest->place.line += count_newlines(chunk->text, cut);
    if ((rest->continues = !ended))
        return TH_OK;
    reader_close(p->reader);
    p->reader = NULL;
    p->bytes_before += file->about.st_size;
    rest->place = (struct row_place){rest->place.file + 1, 1};
    p->exhausted = rest->place.file == p->recipe->files->count;
    return TH_OK;
}

/* ---- Converting. After a failure, the chunk's place is that of the fault. */

static th_status convert_text(const struct recipe *recipe, struct chunk *chunk, th_ids *ids,
                              th_error *error)
{
    const th_open_tokenizer *tokenizer = recipe->request->tokenizer;
    int64_t valid;
    if (tokenizer->info.raw_bytes || check_utf8(chunk->text, chunk->bytes, &valid, error) == TH_OK)
        return tokenizer->table->encode(tokenizer->handle, chunk->text, chunk->bytes,
                                        chunk->continues ? TH_TEXT_CONTINUES : 0, ids, error);
    chunk->place.line += count_newlines(chunk->text, valid);
    return error->status;
}

static th_status convert_rows(const struct recipe *recipe, struct chunk *chunk, th_ids *ids,
                              th_error *error)
{
    const char *end = chunk->text + chunk->bytes;
    for (const char *line = chunk->text; line < end; chunk->place.line++) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        int64_t bytes = (newline ? newline : end) - line;
        json_t *row;
        TH_TRY(parse_row(line, bytes, recipe->json_flags, &row, error));
        th_status status =
            row ? recipe->convert_row(recipe->context, row, chunk->place, ids, error) : TH_OK;
        json_decref(row);
        TH_TRY(status);
        line += bytes + 1;
    }
    return TH_OK;
}

static void convert_chunk(const struct recipe *recipe, struct chunk *chunk, th_ids *ids,
                          th_error *error)
{
    const struct data_file *file = &recipe->files->items[chunk->place.file];
    th_error problem = {0};
    th_status status = (file->lines ? convert_rows : convert_text)(recipe, chunk, ids, &problem);
    if (status != TH_OK)
        th_fail(error, status, "%s:%lld: %s", file->path, (long long)chunk->place.line,
                problem.message);
    for (int64_t i = 0; recipe->width == 1 && i < ids->count; i++)
        ((unsigned char *)ids->items)[i] = (unsigned char)ids->items[i];
    for (int64_t i = 0; recipe->width == 2 && i < ids->count; i++)
        memcpy((char *)ids->items + 2 * i, &(uint16_t){(uint16_t)ids->items[i]}, 2);
}

/* In turn, so that the first fault in the files is the one reported. False once any has failed. */
static bool hand_on(struct pipeline *p, const struct chunk *chunk, const th_ids *ids,
                    const th_error *error)
{
    pthread_mutex_lock(&p->writing);
    while (p->written != chunk->number)
        pthread_cond_wait(&p->turn, &p->writing);
    if (p->error.status == TH_OK && error->status != TH_OK)
        p->error = *error;
    if (p->error.status == TH_OK && ids->count > 0)
        p->sink(p->context, ids->items, ids->count * p->recipe->width, &p->error);
    th_bar_show(&p->bar, chunk->progress);
    bool sound = p->error.status == TH_OK;
    p->written++;
    pthread_cond_broadcast(&p->turn);
    pthread_mutex_unlock(&p->writing);
    return sound;
}

static void *work(void *pipeline)
{
    struct pipeline *p = pipeline;
    struct chunk chunk = {0};
    th_ids ids = {0};
    th_error error = {0};
    for (bool more = true; more; ids.count = 0) {
        pthread_mutex_lock(&p->reading);
        if ((more = !p->exhausted)) {
            chunk.number = p->rest.number++;
            if (next_chunk(p, &chunk, &error) != TH_OK)
                p->exhausted = true;
        }
        pthread_mutex_unlock(&p->reading);
        if (more && error.status == TH_OK)
            convert_chunk(p->recipe, &chunk, &ids, &error);
        more = more && hand_on(p, &chunk, &ids, &error);
    }
    free(chunk.text);
    free(ids.items);
    return NULL;
}

th_status convert_files(const struct recipe *recipe, id_sink *sink, void *context, th_error *error)
{
    struct pipeline p = {recipe,
                         sink,
                         context,
                         PTHREAD_MUTEX_INITIALIZER,
                         .rest = {.place = {0, 1}},
                         .writing = PTHREAD_MUTEX_INITIALIZER,
                         .turn = PTHREAD_COND_INITIALIZER,
                         .bar = th_bar_start(recipe->host, "Tokenizing", 0, recipe->files->bytes)};
    pthread_t helpers[MAX_WORKERS];
    int started = 0;
    json_object_seed(0);
    for (int wanted = (int)th_min(th_usable_threads(), MAX_WORKERS);
         started + 1 < wanted && pthread_create(&helpers[started], NULL, work, &p) == 0;)
        started++;
    work(&p);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    th_bar_end(&p.bar);
    reader_close(p.reader);
    free(p.rest.text);
    return p.error.status == TH_OK ? TH_OK : th_fail(error, p.error.status, "%s", p.error.message);
}
