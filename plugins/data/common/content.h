/* A table file's text, a row at a time: as UTF-8, with LF line ends, and without the blank lines at
 * its end. */
#ifndef PLUGINS_DATA_COMMON_CONTENT_H
#define PLUGINS_DATA_COMMON_CONTENT_H

#include <trainhost/plugin.h>

enum { MOST_ROW_BYTES = 16 << 20 };

struct content {
    const char *path;
    /* The next row. A NUL comes only at the file's end, or more than MOST_ROW_BYTES ahead. */
    const char *at;
    int64_t line;
    bool ends;        /* that NUL is the file's end */
    th_status status; /* of content_next */
    struct content_window *window;
};

/* Close even after a failure. */
th_status content_open(const th_host *host, const th_config *params, const char *path,
                       struct content *content, th_error *error);
void content_close(struct content *content);
th_status content_rewind(struct content *content, th_error *error);

/* Makes the next row ready, which may move the text. False at the end, and after a failure. */
bool content_next(struct content *content, th_error *error);
/* Moves past a row, to a place and its line. Refuses one that is too long. */
th_status content_pass(struct content *content, const char *end, int64_t line, th_error *error);
/* The same for a row that is one line. Gives that, without its end, until the next row is made
 * ready. */
th_status content_take_line(struct content *content, const char **line, size_t *bytes,
                            th_error *error);

#endif
