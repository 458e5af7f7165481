/* Decompression and encodings. */
#include "reader.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum { BUFFER_BYTES = 1 << 16, HEAD_BYTES = 8, LONGEST_ZSTD_WINDOW = 31 };

struct reader {
    const char *path;
    int file;
    gzFile gzip; /* it then owns the file */
    ZSTD_DStream *zstd;
    ZSTD_inBuffer input;
    bool in_frame, recodes;
    iconv_t encoding;
    int64_t mark;      /* the byte-order mark's length */
    size_t used, held; /* of `unpacked` */
    char packed[BUFFER_BYTES], unpacked[BUFFER_BYTES];
};

const char *other_format(const char *head)
{
    static const struct {
        const char *magic, *remedy;
    } formats[] = {
        {"PAR1\x15", "is Parquet; convert it to JSON Lines, as with duckdb -c \"COPY (FROM "
                     "'in.parquet') TO 'out.jsonl'\""},
        {"ARROW1", "is Arrow; convert it to JSON Lines, as with the datasets library's to_json"},
        {"\xFF\xFF\xFF\xFF",
         "is Arrow; convert it to JSON Lines, as with the datasets library's to_json"},
        {"PK\x03\x04", "is a zip archive; unpack it, or if it is a spreadsheet, save it as CSV"},
        {"\xFD"
         "7zXZ",
         "is compressed with xz; unpack it, or use gzip or zstd"},
        {"BZh91AY", "is compressed with bzip2; unpack it, or use gzip or zstd"},
        {"\x89HDF", "is HDF5; give text or JSON Lines"},
        {"\x93NUMPY", "is a NumPy array; for token ids, set data_processor: TokenDataProcessor"},
        {"\x88\xD8\x34\x01\x01", "holds llm.c's token ids; set data_processor: TokenDataProcessor"},
    };
    for (int i = 0; i < TH_COUNT(formats); i++)
        if (strncmp(head, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].remedy;
    return NULL;
}

static th_status damaged(const struct reader *r, const char *cause, th_error *error)
{
    return th_fail(error, TH_BAD_INPUT, "%s: damaged: %s; get the file again", r->path, cause);
}

static th_status read_plain(const struct reader *r, void *data, size_t room, size_t *got,
                            th_error *error)
{
    ssize_t count;
    do
        count = read(r->file, data, room);
    while (count < 0 && errno == EINTR);
    *got = count > 0 ? (size_t)count : 0;
    return count < 0 ? th_fail_errno(error, TH_FAILED, r->path, "read") : TH_OK;
}

static th_status read_gzip(const struct reader *r, void *data, size_t room, size_t *got,
                           th_error *error)
{
    int count = gzread(r->gzip, data, (unsigned)room), status;
    gzerror(r->gzip, &status);
    *got = count > 0 ? (size_t)count : 0;
    return status == Z_OK
               ? TH_OK
               : damaged(r, status == Z_BUF_ERROR ? "it is cut short" : "gzip cannot unpack it",
                         error);
}

static th_status read_zstd(struct reader *r, void *data, size_t room, size_t *got, th_error *error)
{
    ZSTD_outBuffer output = {data, room, 0};
    while (output.pos == 0) {
        if (r->input.pos == r->input.size) {
            r->input = (ZSTD_inBuffer){r->packed};
            TH_TRY(read_plain(r, r->packed, sizeof r->packed, &r->input.size, error));
        }
        if (r->input.size == 0 && !r->in_frame)
            break;
        size_t result = ZSTD_decompressStream(r->zstd, &output, &r->input);
        if (ZSTD_isError(result))
            return damaged(r, ZSTD_getErrorName(result), error);
        if ((r->in_frame = result != 0) && r->input.size == 0 && output.pos == 0)
            return damaged(r, "it is cut short", error);
    }
    *got = output.pos;
    return TH_OK;
}

/* Adds to what is left of `unpacked`. */
static th_status refill(struct reader *r, size_t *got, th_error *error)
{
    memmove(r->unpacked, r->unpacked + r->used, r->held -= r->used);
    r->used = 0;
    char *end = r->unpacked + r->held;
    size_t room = sizeof r->unpacked - r->held;
    TH_TRY(r->gzip   ? read_gzip(r, end, room, got, error)
           : r->zstd ? read_zstd(r, end, room, got, error)
                     : read_plain(r, end, room, got, error));
    r->held += *got;
    return TH_OK;
}

static th_status choose_decompression(struct reader *r, th_error *error)
{
    unsigned char magic[4] = {0};
    if (pread(r->file, magic, sizeof magic, 0) < 0)
        return th_fail_errno(error, TH_BAD_INPUT, r->path, "read");
    bool skippable =
        magic[0] >> 4 == 5 && memcmp(magic + 1, "\x2A\x4D\x18", 3) == 0; /* as pzstd starts */
    if (memcmp(magic, "\x1F\x8B", 2) == 0 && !(r->gzip = gzdopen(r->file, "rb")))
        return th_out_of_memory(error);
    if (memcmp(magic, "\x28\xB5\x2F\xFD", 4) != 0 && !skippable)
        return TH_OK;
    if (!(r->zstd = ZSTD_createDStream()))
        return th_out_of_memory(error);
    ZSTD_DCtx_setParameter(r->zstd, ZSTD_d_windowLogMax, LONGEST_ZSTD_WINDOW);
    return TH_OK;
}

static th_status choose_encoding(struct reader *r, th_error *error)
{
    static const struct {
        const char *mark, *name;
        size_t bytes;
    } marks[] = {{"\xEF\xBB\xBF", NULL, 3},
                 {"\xFF\xFE\0\0", "UTF-32LE", 4},
                 {"\0\0\xFE\xFF", "UTF-32BE", 4},
                 {"\xFF\xFE", "UTF-16LE", 2},
                 {"\xFE\xFF", "UTF-16BE", 2}};
    const char *head = r->unpacked;
    for (int i = 0; i < TH_COUNT(marks); i++) {
        if (r->held < marks[i].bytes || memcmp(head, marks[i].mark, marks[i].bytes) != 0)
            continue;
        r->mark = (int64_t)(r->used = marks[i].bytes);
        if (!marks[i].name)
            return TH_OK;
        r->encoding = iconv_open("UTF-8", marks[i].name);
        r->recodes = (intptr_t)r->encoding != -1;
        return r->recodes ? TH_OK : th_fail_errno(error, TH_FAILED, r->path, "convert it to UTF-8");
    }
    bool wide = r->held >= HEAD_BYTES;
    for (int i = 0; wide && i < HEAD_BYTES; i++)
        wide = !head[i] == (i % 2 == (head[0] != 0));
    if (wide)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: seems to be UTF-16 without a byte-order mark, or token ids; convert "
                       "text with iconv -f UTF-16%s -t UTF-8",
                       r->path, head[0] ? "LE" : "BE");
    return other_format(head) ? th_fail(error, TH_BAD_INPUT, "%s: %s", r->path, other_format(head))
                              : TH_OK;
}

th_status reader_open(const char *path, struct reader **reader, th_error *error)
{
    struct reader *r = *reader = calloc(1, sizeof *r);
    if (!r)
        return th_out_of_memory(error);
    r->path = path;
    if ((r->file = open(path, O_RDONLY | O_CLOEXEC)) < 0)
        return th_fail_errno(error, TH_BAD_INPUT, path, "open");
    TH_TRY(choose_decompression(r, error));
    for (size_t got = 1; got > 0 && r->held < HEAD_BYTES;)
        TH_TRY(refill(r, &got, error));
    return choose_encoding(r, error);
}

void reader_close(struct reader *r)
{
    if (!r)
        return;
    if (r->gzip)
        gzclose(r->gzip);
    else if (r->file >= 0)
        close(r->file);
    if (r->recodes)
        iconv_close(r->encoding);
    ZSTD_freeDStream(r->zstd);
    free(r);
}

static bool take(struct reader *r, char *data, int64_t room, int64_t *got)
{
    char *from = r->unpacked + r->used, *to = data;
    size_t left = r->held - r->used, space = (size_t)room;
    if (!r->recodes) {
        memcpy(data, from, (size_t)(*got = th_min(room, (int64_t)left)));
        r->used += (size_t)*got;
        return true;
    }
    bool valid = iconv(r->encoding, &from, &left, &to, &space) != (size_t)-1 || errno != EILSEQ;
    r->used = r->held - left;
    *got = to - data;
    return valid;
}

th_status reader_read(struct reader *r, char *data, int64_t room, int64_t *got, th_error *error)
{
    for (size_t more = 1; take(r, data, room, got);) {
        if (*got > 0 || (more == 0 && r->used == r->held))
            return TH_OK;
        if (more == 0)
            break;
        TH_TRY(refill(r, &more, error));
    }
    return damaged(r, "it is not the UTF-16 or UTF-32 that its first bytes announce", error);
}

int64_t reader_progress(const struct reader *r)
{
    return lseek(r->file, 0, SEEK_CUR);
}

int64_t reader_offset(const struct reader *r)
{
    return r->gzip || r->zstd || r->recodes ? -1 : r->mark;
}
