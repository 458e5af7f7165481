/* What a dataset works out for each row, kept so that memory does not grow with the rows: past a
 * MiB, it goes to a file with no name, in TMPDIR or else /var/tmp. Once all is added, any thread
 * may read. */
#ifndef PLUGINS_DATA_COMMON_SPOOL_H
#define PLUGINS_DATA_COMMON_SPOOL_H

#include <trainhost/arena.h>

/* Starts zeroed. */
struct spool {
    int64_t bytes, stored; /* all of them, and those in the file */
    char *tail;            /* the rest */
    bool has_file;
    int file;
};

th_status spool_add(struct spool *spool, const void *data, int64_t bytes, th_error *error);
th_status spool_read(const struct spool *spool, int64_t offset, int64_t bytes, void *data,
                     th_error *error);
void spool_close(struct spool *spool);

/* Numbered runs of bytes. Add one to `content`, in any number of parts, and then end it. Starts
 * zeroed. */
struct records {
    struct spool content, ends;
    int64_t count;
};

th_status records_end(struct records *records, th_error *error);
th_status records_locate(const struct records *records, int64_t index, int64_t *offset,
                         int64_t *bytes, th_error *error);
/* Replaces `*data`, which is null or from malloc. Free it even after a failure. */
th_status records_read(const struct records *records, int64_t index, void **data, th_error *error);
void records_close(struct records *records);

#endif
