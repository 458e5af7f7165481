/* Text files as one stream of bytes. They are read in place, a piece at a time, so memory does not
 * grow with them. */
#ifndef PLUGINS_DATA_TEXT_CORPUS_H
#define PLUGINS_DATA_TEXT_CORPUS_H

#include <sys/stat.h>
#include <trainhost/data.h>

struct corpus_file {
    const char *path;
    int64_t start, bytes; /* in the stream */
    int descriptor;       /* -1 for one that is opened for each read */
};

/* Starts zeroed. */
struct corpus {
    th_arena arena;
    struct corpus_file *files;
    int count;
    int64_t bytes;
    struct stat model_dir; /* zeroed if there is none */
};

/* Adds the files of the section's `data_dir`, in order; a folder's go by name. */
th_status corpus_open(struct corpus *corpus, const th_data_request *request, th_error *error);
void corpus_close(struct corpus *corpus);

/* Safe on any thread. */
th_status corpus_read(const struct corpus *corpus, int64_t offset, int64_t bytes, char *data,
                      th_error *error);

/* "FILE:LINE" of a byte of the stream. */
const char *corpus_place(struct corpus *corpus, int64_t offset);

#endif
