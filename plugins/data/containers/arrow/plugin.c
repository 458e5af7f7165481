/* The container plugin for Parquet, Arrow IPC files (Feather 2) and Arrow IPC streams. It gives
 * their rows as JSON Lines. */
#include "batches.h"
#include "values.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/container.h>
#include <trainhost/files.h>
#include <unistd.h>

/* A mapped file's pages are dropped after this much text, or this many rows. */
enum { DROP_BYTES = 1 << 20, DROP_ROWS = 1024 };

struct th_container {
    th_arena arena;
    const char *path;
    struct batches *batches;
    struct ArrowSchema schema;
    struct column row;
    const char *features;

    struct ArrowArray batch;
    int64_t next;         /* the index of the batch's next row */
    double earlier_share; /* of the file, before this batch */
    bool ended;

    struct line line;
    int64_t given;           /* bytes of the line */
    int64_t rows, undropped; /* the rows so far, and their bytes since pages were last dropped */
};

static const struct signature {
    const char *start;
    enum file_kind kind;
    const char *refusal;
} signatures[] = {
    {"PAR1", PARQUET_FILE},
    {"ARROW1", IPC_FILE},
    {"\xff\xff\xff\xff", IPC_STREAM},
    {"PARE", PARQUET_FILE, "is encrypted; save it again as plain Parquet"},
    {"FEA1", IPC_FILE, "is Feather version 1, which is not read; save it again as version 2"},
};

static const struct signature *signature_of(const char *head)
{
    for (int i = 0; i < TH_COUNT(signatures); i++)
        if (strncmp(head, signatures[i].start, strlen(signatures[i].start)) == 0)
            return &signatures[i];
    return NULL;
}

static bool reads(const char *path, const char *head)
{
    (void)path;
    return signature_of(head) != NULL;
}

static th_status find_kind(const char *path, enum file_kind *kind, th_error *error)
{
    char head[TH_CONTAINER_HEAD_BYTES] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool readable = file >= 0 && read(file, head, sizeof head) >= 0;
    th_status status = readable ? TH_OK : th_fail_errno(error, TH_BAD_INPUT, path, "read");
    if (file >= 0)
        close(file);
    TH_TRY(status);
    const struct signature *signature = signature_of(head);
    if (!signature || signature->refusal)
        return th_fail(error, TH_BAD_INPUT, "%s: %s", path,
                       signature ? signature->refusal : "is neither Parquet nor Arrow");
    *kind = signature->kind;
    return TH_OK;
}

static void release_batch(th_container *c)
{
    if (c->batch.release)
        c->batch.release(&c->batch);
    c->batch = (struct ArrowArray){0};
    c->next = 0;
}

static void close_file(th_container *c)
{
    release_batch(c);
    if (c->schema.release)
        c->schema.release(&c->schema);
    batches_close(c->batches);
    free(c->line.text.bytes);
    th_arena_free(&c->arena);
    free(c);
}

static th_status start(th_container *c, const char *path, th_error *error)
{
    enum file_kind kind = PARQUET_FILE;
    TH_TRY(find_kind(path, &kind, error));
    if (!(c->path = th_arena_copy(&c->arena, path, strlen(path) + 1)))
        return th_out_of_memory(error);
    TH_TRY(batches_open(c->path, kind, &c->batches, &c->schema, error));
    c->features = describe_features(&c->arena, &c->schema);
    return describe_columns(&c->arena, path, &c->schema, &c->row, error);
}

static th_status open_file(const th_host *host, const th_config *params, const char *path,
                           th_container **container, th_container_form *form, th_error *error)
{
    (void)host, (void)params;
    th_container *c = calloc(1, sizeof *c);
    if (!c)
        return th_out_of_memory(error);
    th_status status = start(c, path, error);
    if (status != TH_OK) {
        close_file(c);
        return status;
    }
    *container = c;
    *form = TH_CONTAINER_JSON_LINES;
    return TH_OK;
}

static th_status next_batch(th_container *c, th_error *error)
{
    release_batch(c);
    c->earlier_share = batches_progress(c->batches);
    TH_TRY(batches_next(c->batches, &c->batch, error));
    c->ended = !c->batch.release;
    return TH_OK;
}

static th_status next_line(th_container *c, th_error *error)
{
    write_row(&c->line, &c->row, &c->batch, c->next++);
    c->given = 0;
    long long row = ++c->rows;
    if (c->line.text.status == TH_FAILED)
        return th_out_of_memory(error);
    if (c->line.text.status != TH_OK)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: row %lld takes over %d MiB as JSON; save the file without its largest "
                       "column",
                       c->path, row, MOST_TEXT_BYTES >> 20);
    if (c->line.problem)
        return th_fail(error, TH_BAD_INPUT, "%s: row %lld: column \"%s\" %s", c->path, row,
                       c->line.column, c->line.problem);
    c->undropped += c->line.text.count;
    if (c->undropped >= DROP_BYTES || row % DROP_ROWS == 0) {
        batches_drop_pages(c->batches);
        c->undropped = 0;
    }
    return TH_OK;
}

static th_status read_text(th_container *c, char *text, int64_t room, int64_t *got, th_error *error)
{
    for (*got = 0; *got < room && !c->ended;) {
        int64_t some = th_min(room - *got, c->line.text.count - c->given);
        if (some == 0) {
            TH_TRY(c->next < c->batch.length ? next_line(c, error) : next_batch(c, error));
            continue;
        }
        memcpy(text + *got, c->line.text.bytes + c->given, (size_t)some);
        c->given += some;
        *got += some;
    }
    return TH_OK;
}

static double progress(const th_container *c)
{
    double of_batch = (double)c->next / (double)th_max(1, c->batch.length);
    double share = c->earlier_share + of_batch * (batches_progress(c->batches) - c->earlier_share);
    return c->ended ? 1 : share;
}

static const char *features(const th_container *c)
{
    return c->features;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_container_table table = {
        {TH_PLUGIN_HEADER(th_container_table, TH_PLUGIN_CONTAINER), "arrow",
         "Parquet, Arrow and Feather files, through Apache Arrow."},
        .reads = reads,
        .open = open_file,
        .read = read_text,
        .close = close_file,
        .progress = progress,
        .features = features,
    };
    return &table.plugin;
}
