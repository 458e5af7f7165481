/* A text file's content, a piece at a time: unpacked if it is gzip or zstd, without its byte-order
 * mark, and as UTF-8 if that mark says UTF-16 or UTF-32. */
#ifndef PLUGINS_DATA_COMMON_READER_H
#define PLUGINS_DATA_COMMON_READER_H

#include <trainhost/base.h>

struct reader;

/* Refuses formats that are not text, such as Parquet. Close even after a failure. */
th_status reader_open(const char *path, struct reader **reader, th_error *error);
void reader_close(struct reader *reader);

/* `got` is 0 only at the end. `room` is at least 4. */
th_status reader_read(struct reader *reader, char *data, int64_t room, int64_t *got,
                      th_error *error);

/* How much of the file itself has been read. */
int64_t reader_progress(const struct reader *reader);
/* Where the content starts if it stands in the file as it is; else -1. */
int64_t reader_offset(const struct reader *reader);

/* Why a file that starts with these 8 bytes is not for reading as it is, or null. */
const char *other_format(const char *head);

#endif
