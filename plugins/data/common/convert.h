/* Text files to ids, on all cores. The result does not depend on how the work is divided. */
#ifndef PLUGINS_DATA_COMMON_CONVERT_H
#define PLUGINS_DATA_COMMON_CONVERT_H

#include "files.h"
#include "lines.h"

struct row_place {
    int file;
    int64_t line;
};

typedef th_status id_sink(void *context, const void *data, int64_t bytes, th_error *error);

/* A plain file is tokenized whole. Each row of JSON Lines goes to `convert_row`. */
struct recipe {
    const th_host *host;
    const th_data_request *request;
    const struct data_files *files;
    /* All that the ids depend on, but for the files and the tokenizer's definition. */
    const char *description;
    int width;         /* of a stored id, in bytes */
    size_t json_flags; /* Jansson's */
    /* Appends to `ids`, on any thread. Its message leaves out the file and the line. */
    th_status (*convert_row)(const void *context, json_t *row, struct row_place place, th_ids *ids,
                             th_error *error);
    const void *context;
    /* If not null, the cache holds no ids but what this hands to the sink. */
    th_status (*index)(const struct recipe *recipe, id_sink *sink, void *context, th_error *error);
};

/* Hands all the ids to the sink, in order. */
th_status convert_files(const struct recipe *recipe, id_sink *sink, void *context, th_error *error);

#endif
