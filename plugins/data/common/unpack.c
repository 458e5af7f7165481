/* A file is known by its first bytes, not by its name. */
#include "unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <trainhost/files.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum { BUFFER_BYTES = 1 << 16, LONGEST_ZSTD_WINDOW = 31 };

struct unpacker {
    const char *path;
    int file;
    gzFile gzip; /* it then owns the file */
    ZSTD_DStream *zstd;
    ZSTD_inBuffer input;
    bool in_frame;
    const th_container_table *plugin;
    th_container *container;
    char packed[BUFFER_BYTES];
};

#define TOKEN_IDS "set data_processor: TokenDataProcessor"
#define ADD_PARQUET "; run trainhost-add-parquet to add the plugin that reads it"

static const struct binary_format {
    const char *magic, *name, *remedy;
    const char *without_plugin; /* the remedy, where a container plugin would read it */
} binary_formats[] = {
    {"PAR1\x15", "is Parquet", NULL, ADD_PARQUET},
    {"ARROW1", "is Arrow", NULL, ADD_PARQUET},
    {"\xFF\xFF\xFF\xFF", "is Arrow", NULL, ADD_PARQUET},
    {"PK\x03\x04", "is a zip archive",
     "unpack it, or if it is a spreadsheet, save it as xlsx or CSV"},
    {"\xD0\xCF\x11\xE0", "is an old or password-protected Office file",
     "save it as xlsx or CSV, with no password"},
    {"\xFD"
     "7zXZ",
     "is compressed with xz", "unpack it, or use gzip or zstd"},
    {"BZh91AY", "is compressed with bzip2", "unpack it, or use gzip or zstd"},
    {"\x89HDF", "is HDF5", "give text or rows, or set data_processor to one that reads HDF5"},
    {"\x93NUMPY", "is a NumPy array", "for token ids, " TOKEN_IDS},
    {"\x88\xD8\x34\x01\x01", "holds llm.c's token ids", TOKEN_IDS},
};

static const struct binary_format *binary_format(const char *head)
{
    for (int i = 0; i < TH_COUNT(binary_formats); i++)
        if (strncmp(head, binary_formats[i].magic, strlen(binary_formats[i].magic)) == 0)
            return &binary_formats[i];
    return NULL;
}

th_status refuse_binary(const char *path, const char *head, th_error *error)
{
    const struct binary_format *format = binary_format(head);
    if (!format)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "%s: %s; %s", path, format->name,
                   format->remedy ? format->remedy
                                  : "give it uncompressed, to a data_processor that reads rows");
}

static th_status damaged(const struct unpacker *u, const char *cause, th_error *error)
{
    return th_fail(error, TH_BAD_INPUT, "%s: damaged: %s; get the file again", u->path, cause);
}

static th_status read_plain(const struct unpacker *u, void *data, int64_t room, int64_t *got,
                            th_error *error)
{
    ssize_t count;
    do
        count = read(u->file, data, (size_t)room);
    while (count < 0 && errno == EINTR);
    *got = th_max(0, count);
    return count < 0 ? th_fail_errno(error, TH_FAILED, u->path, "read") : TH_OK;
}

static th_status read_gzip(const struct unpacker *u, void *data, int64_t room, int64_t *got,
                           th_error *error)
{
    int count = gzread(u->gzip, data, (unsigned)room), status;
    gzerror(u->gzip, &status);
    *got = th_max(0, count);
    return status == Z_OK
               ? TH_OK
               : damaged(u, status == Z_BUF_ERROR ? "it is cut short" : "gzip cannot unpack it",
                         error);
}

static th_status read_zstd(struct unpacker *u, void *data, int64_t room, int64_t *got,
                           th_error *error)
{
    ZSTD_outBuffer output = {data, (size_t)room, 0};
    while (output.pos == 0) {
        if (u->input.pos == u->input.size) {
            TH_TRY(read_plain(u, u->packed, sizeof u->packed, got, error));
            u->input = (ZSTD_inBuffer){u->packed, (size_t)*got};
        }
        if (u->input.size == 0 && !u->in_frame)
            break;
        size_t result = ZSTD_decompressStream(u->zstd, &output, &u->input);
        if (ZSTD_isError(result))
            return damaged(u, ZSTD_getErrorName(result), error);
        if ((u->in_frame = result != 0) && u->input.size == 0 && output.pos == 0)
            return damaged(u, "it is cut short", error);
    }
    *got = (int64_t)output.pos;
    return TH_OK;
}

th_status unpack_read(struct unpacker *u, char *data, int64_t room, int64_t *got, th_error *error)
{
    return u->container ? u->plugin->read(u->container, data, room, got, error)
           : u->gzip    ? read_gzip(u, data, room, got, error)
           : u->zstd    ? read_zstd(u, data, room, got, error)
                        : read_plain(u, data, room, got, error);
}

static bool is_zstd(const char *head)
{
    bool skippable = (head[0] & 0xF0) == 0x50 && memcmp(head + 1, "\x2A\x4D\x18", 3) == 0;
    return skippable || memcmp(head, "\x28\xB5\x2F\xFD", 4) == 0; /* pzstd starts with the first */
}

static th_status open_zstd(struct unpacker *u, th_error *error)
{
    if (!(u->zstd = ZSTD_createDStream()))
        return th_out_of_memory(error);
    ZSTD_DCtx_setParameter(u->zstd, ZSTD_d_windowLogMax, LONGEST_ZSTD_WINDOW);
    return TH_OK;
}

/* Container plugins may link large libraries, so they are not loaded for text. */
static bool may_be_container(const char *head, int64_t bytes)
{
    for (int64_t i = 0; head[0] && i < bytes; i++)
        if ((unsigned char)head[i] < ' ' && (!head[i] || !strchr("\t\n\r", head[i])))
            return true;
    return binary_format(head) != NULL;
}

static th_status open_container(struct unpacker *u, const th_host *host, const th_config *params,
                                const char *head, struct packing *packing, th_error *error)
{
    const th_container_table *plugin;
    for (int i = 0; (plugin = (const th_container_table *)host->installed(TH_PLUGIN_CONTAINER, i));
         i++) {
        th_container *container;
        if (!plugin->reads(u->path, head))
            continue;
        TH_TRY(plugin->open(host, params, u->path, &container, &packing->form, error));
        u->plugin = plugin;
        u->container = container;
        packing->contained = true;
        packing->features = plugin->features ? plugin->features(container) : NULL;
        return TH_OK;
    }
    const struct binary_format *format = binary_format(head);
    if (format && format->without_plugin)
        return th_fail(error, TH_BAD_INPUT, "%s: %s%s", u->path, format->name,
                       format->without_plugin);
    return TH_OK;
}

th_status unpack_open(const th_host *host, const th_config *params, const char *path,
                      struct unpacker **unpacker, struct packing *packing, th_error *error)
{
    char head[TH_CONTAINER_HEAD_BYTES + 1] = "";
    struct unpacker *u = *unpacker = calloc(1, sizeof *u);
    *packing = (struct packing){0};
    if (!u)
        return th_out_of_memory(error);
    u->path = path;
    if ((u->file = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        return th_fail_errno(error, TH_BAD_INPUT, path, "open");
    ssize_t bytes = pread(u->file, head, TH_CONTAINER_HEAD_BYTES, 0);
    if (bytes < 0)
        return th_fail_errno(error, TH_BAD_INPUT, path, "read");
    bool gzip = memcmp(head, "\x1F\x8B", 2) == 0;
    packing->compressed = gzip || is_zstd(head);
    if (gzip)
        return (u->gzip = gzdopen(u->file, "rb")) ? TH_OK : th_out_of_memory(error);
    if (packing->compressed)
        return open_zstd(u, error);
    return may_be_container(head, bytes) ? open_container(u, host, params, head, packing, error)
                                         : TH_OK;
}

void unpack_close(struct unpacker *u)
{
    if (!u)
        return;
    if (u->container)
        u->plugin->close(u->container);
    if (u->gzip)
        gzclose(u->gzip);
    else if (u->file >= 0)
        close(u->file);
    ZSTD_freeDStream(u->zstd);
    free(u);
}

int64_t unpack_progress(const struct unpacker *u)
{
    struct stat about;
    if (u->container && u->plugin->progress && fstat(u->file, &about) == 0)
        return (int64_t)(u->plugin->progress(u->container) * (double)about.st_size);
    return lseek(u->file, 0, SEEK_CUR);
}
