/* Finding and reading a corpus's files. */
#include "corpus.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <trainhost/files.h>
#include <unistd.h>

enum { MAX_OPEN_FILES = 64, MAX_FOLDER_DEPTH = 16 };

/* Formats that would otherwise be trained on as if they were text. */
static const char *other_format(const char *path, const char *head)
{
    static const struct {
        const char *magic, *remedy;
    } formats[] = {
        {"\x1F\x8B", "is compressed; unpack it with gunzip"},
        {"\x28\xB5\x2F\xFD", "is compressed; unpack it with unzstd"},
        {"PK\x03\x04", "is a zip archive; unpack it"},
        {"\xFF\xFE", "is UTF-16; convert it with iconv -f UTF-16 -t UTF-8"},
        {"\xFE\xFF", "is UTF-16; convert it with iconv -f UTF-16 -t UTF-8"},
        {"PAR1\x15", "is Parquet; write its text to a plain file"},
        {"\x89HDF", "is HDF5; give plain text"},
        {"\x93NUMPY", "is a NumPy array; give plain text"},
    };
    for (int i = 0; i < TH_COUNT(formats); i++)
        if (strncmp(head, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].remedy;
    const char *suffix = strrchr(path, '.');
    if (suffix && strcasecmp(suffix, ".jsonl") == 0)
        return "is JSON Lines; write its text to a plain file, as with jq -r .text";
    return NULL;
}

static th_status add_file(struct corpus *corpus, const char *path, int64_t bytes, th_error *error)
{
    struct corpus_file *files =
        th_arena_grow(&corpus->arena, corpus->files, corpus->count, sizeof *files);
    if (!files)
        return th_out_of_memory(error);
    corpus->files = files;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return th_fail_errno(error, TH_BAD_INPUT, path, "open");
    char head[9] = "";
    th_status status = th_read_at(descriptor, path, head, th_min(bytes, sizeof head - 1), 0, error);
    if (corpus->count >= MAX_OPEN_FILES) {
        close(descriptor);
        descriptor = -1;
    }
    files[corpus->count++] = (struct corpus_file){path, corpus->bytes, bytes, descriptor};
    corpus->bytes += bytes;
    if (status == TH_OK && other_format(path, head))
        return th_fail(error, TH_BAD_INPUT, "%s: %s", path, other_format(path, head));
    return status;
}

static th_status add_path(struct corpus *corpus, const char *path, int depth, th_error *error)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return th_fail_errno(error, errno == ENOENT ? TH_NOT_FOUND : TH_BAD_INPUT, path, "open");
    if (S_ISREG(about.st_mode))
        return about.st_size > 0 ? add_file(corpus, path, about.st_size, error) : TH_OK;
    if (!S_ISDIR(about.st_mode))
        return th_fail(error, TH_BAD_INPUT, "%s: is not a file or a folder; save it to a file",
                       path);
    if (about.st_dev == corpus->model_dir.st_dev && about.st_ino == corpus->model_dir.st_ino)
        return depth > 0 ? TH_OK
                         : th_fail(error, TH_BAD_INPUT,
                                   "%s is also model_dir; choose another with -o", path);
    if (depth == MAX_FOLDER_DEPTH)
        return th_fail(error, TH_BAD_INPUT, "%s: over %d folders deep; is a link in a loop?", path,
                       depth);
    const char **names;
    int count;
    TH_TRY(th_list_folder(&corpus->arena, path, &names, &count, error));
    for (int i = 0; i < count; i++)
        TH_TRY(add_path(corpus, th_arena_printf(&corpus->arena, "%s/%s", path, names[i]), depth + 1,
                        error));
    return TH_OK;
}

th_status corpus_open(struct corpus *corpus, const th_data_request *request, th_error *error)
{
    const th_config *paths = th_config_get(request->params, "data_dir");
    if (stat(request->model_dir, &corpus->model_dir) != 0)
        corpus->model_dir = (struct stat){0};
    for (const th_config *path = th_config_first(paths); path; path = th_config_next(paths, path)) {
        int64_t before = corpus->bytes;
        th_error problem = {0};
        th_status status = add_path(corpus, path->text, 0, &problem);
        if (status == TH_OK && corpus->bytes == before)
            status = th_fail(&problem, TH_BAD_INPUT, "%s is empty; give it some text", path->text);
        if (status != TH_OK) {
            th_config_fail(error, path, NULL, "%s%s", problem.message,
                           status == TH_NOT_FOUND ? "; paths count from the current folder" : "");
            return status;
        }
    }
    return TH_OK;
}

void corpus_close(struct corpus *corpus)
{
    for (int i = 0; i < corpus->count; i++)
        if (corpus->files[i].descriptor >= 0)
            close(corpus->files[i].descriptor);
    th_arena_free(&corpus->arena);
}

static const struct corpus_file *file_at(const struct corpus *corpus, int64_t offset)
{
    int low = 0, high = corpus->count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (corpus->files[middle].start <= offset)
            low = middle;
        else
            high = middle - 1;
    }
    return &corpus->files[low];
}

th_status corpus_read(const struct corpus *corpus, int64_t offset, int64_t bytes, char *data,
                      th_error *error)
{
    for (int64_t done = 0, some; done < bytes; done += some) {
        const struct corpus_file *file = file_at(corpus, offset + done);
        int64_t within = offset + done - file->start;
        some = th_min(bytes - done, file->bytes - within);
        int descriptor =
            file->descriptor >= 0 ? file->descriptor : open(file->path, O_RDONLY | O_CLOEXEC);
        if (descriptor < 0)
            return th_fail_errno(error, TH_FAILED, file->path, "open");
        th_status status = th_read_at(descriptor, file->path, data + done, some, within, error);
        if (descriptor != file->descriptor)
            close(descriptor);
        TH_TRY(status);
    }
    return TH_OK;
}

const char *corpus_place(struct corpus *corpus, int64_t offset)
{
    const struct corpus_file *file = file_at(corpus, offset);
    char piece[1 << 14] = "";
    int64_t line = 1;
    for (int64_t at = file->start; at < offset; at += (int64_t)sizeof piece) {
        int64_t some = th_min(sizeof piece, offset - at);
        if (corpus_read(corpus, at, some, piece, &(th_error){0}) != TH_OK)
            return file->path;
        for (int64_t i = 0; i < some; i++)
            line += piece[i] == '\n';
    }
    return th_arena_printf(&corpus->arena, "%s:%lld", file->path, (long long)line);
}
