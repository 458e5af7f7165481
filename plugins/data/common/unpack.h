/* A file's bytes, a piece at a time: unpacked if it is gzip or zstd, and turned into text by a
 * container plugin if it is Parquet, a workbook or the like. */
#ifndef PLUGINS_DATA_COMMON_UNPACK_H
#define PLUGINS_DATA_COMMON_UNPACK_H

#include <trainhost/container.h>

struct unpacker;

/* What a file turned out to be. */
struct packing {
    bool compressed;
    bool contained; /* a container plugin reads it, and gives `form` */
    th_container_form form;
    const char *features; /* as in container.h; they last until the file is closed or rewound */
};

/* Close even after a failure. */
th_status unpack_open(const th_host *host, const th_config *params, const char *path,
                      struct unpacker **unpacker, struct packing *packing, th_error *error);
void unpack_close(struct unpacker *unpacker);

/* `got` is 0 only at the end. */
th_status unpack_read(struct unpacker *unpacker, char *data, int64_t room, int64_t *got,
                      th_error *error);

/* How many bytes of the file itself have been read. */
int64_t unpack_progress(const struct unpacker *unpacker);

/* Fails, naming the format and the remedy, if these first 8 bytes are a known binary format's. */
th_status refuse_binary(const char *path, const char *head, th_error *error);

#endif
