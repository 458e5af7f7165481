/* A container plugin reads a binary file of rows, such as Parquet, and gives its content as text:
 * JSON Lines or CSV. Every data processor that reads rows then takes that kind of file.
 *
 * Order:   reads, open, read until it gives nothing, close. If `open` fails, `close` is not called.
 * Threads: an open container is used by one thread at a time, not always the same one. Several may
 *          be open at once.
 * Errors and memory are as plugin.h says. A message starts with the file's path. */
#ifndef TRAINHOST_CONTAINER_H
#define TRAINHOST_CONTAINER_H

#include <trainhost/plugin.h>

typedef struct th_container th_container; /* each plugin defines its own */

/* Either is UTF-8, and record number n is the file's row n, counting from 1. */
typedef enum th_container_form {
    TH_CONTAINER_JSON_LINES, /* an object on each line */
    TH_CONTAINER_CSV         /* a grid of cells as in RFC 4180, with LF after each row */
} th_container_form;

#define TH_CONTAINER_HEAD_BYTES 16

typedef struct th_container_table {
    th_plugin plugin;

    /* Whether a file is of its kind. `head` has its first TH_CONTAINER_HEAD_BYTES, with zeros past
     * its end. The first plugin to say so gets the file. */
    bool (*reads)(const char *path, const char *head);
    /* `params` is the input's section, which may not have been checked yet. */
    th_status (*open)(const th_host *host, const th_config *params, const char *path,
                      th_container **container, th_container_form *form, th_error *error);
    /* Gives up to `room` more bytes of the text, cut anywhere. `got` is 0 only at the end. */
    th_status (*read)(th_container *container, char *text, int64_t room, int64_t *got,
                      th_error *error);
    void (*close)(th_container *container);

    /* The share of the file that has been read, from 0 to 1. It may be null. */
    double (*progress)(const th_container *container);
    /* The JSON in which Hugging Face's `datasets` describes the columns, such as the names of
     * numbered classes; or null. It belongs to the container. The slot may be null too. */
    const char *(*features)(const th_container *container);
} th_container_table;

#endif
