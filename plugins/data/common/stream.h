/* Stretches of files as one stream of ids. They are read in place, a piece at a time, so memory
 * does not grow with them. */
#ifndef PLUGINS_DATA_COMMON_STREAM_H
#define PLUGINS_DATA_COMMON_STREAM_H

#include <trainhost/arena.h>

struct segment {
    const char *path;
    int64_t offset, count;
    int width; /* of an id, in bytes: 1, 2, 4 or 8 */
    bool is_signed;
    bool is_text;       /* so a place in it is a line */
    const char *origin; /* what the ids were made from, if not this file */

    int64_t start;  /* in the stream */
    int descriptor; /* -1 for one that is opened for each read */
};

/* Starts zeroed. */
struct stream {
    th_arena arena;
    struct segment *segments;
    int segment_count;
    int64_t count;
};

th_status stream_add(struct stream *stream, struct segment segment, th_error *error);
void stream_close(struct stream *stream);

const struct segment *stream_segment(const struct stream *stream, int64_t index);

/* These are safe on any thread. The first keeps within one segment, and gives the ids as stored. In
 * the second, an id that does not fit becomes negative. */
th_status segment_read(const struct segment *segment, int64_t first, int64_t count, void *data,
                       th_error *error);
void segment_widen(const struct segment *segment, const void *data, int64_t count, int32_t *ids);
th_status stream_read(const struct stream *stream, int64_t first, int64_t count, int32_t *ids,
                      th_error *error);

/* "FILE:LINE" of an id, or as near as can be told. */
const char *stream_place(struct stream *stream, int64_t index);

#endif
