/* The one reader of rows. Whatever holds them, be it JSON Lines, a JSON array, CSV, TSV or a file
 * that a container plugin reads, each comes as a JSON object, and memory does not grow with them.
 *
 * Finding where a row ends is apart from parsing it, so that many threads can parse. */
#ifndef PLUGINS_DATA_COMMON_ROWS_H
#define PLUGINS_DATA_COMMON_ROWS_H

#include "delimited.h"
#include "lines.h"
#include "mapping.h"
#include "objects.h"
#include "values.h"

#include <trainhost/data.h>

/* For fnmatch: the names of files of rows. */
#define PACKED "?(.gz|.zst|.zstd)"
#define JSON_PATTERN "*.@(jsonl|ndjson|json)" PACKED
#define DELIMITED_PATTERN "*.@(csv|tsv)" PACKED
#define ROWS_PATTERN "*.@(jsonl|ndjson|json|csv|tsv|parquet|pq|arrow|feather|xlsx|xlsm)" PACKED

bool is_named(const char *path, const char *pattern);

/* How a processor wants its files read. */
struct row_request {
    const th_host *host;
    const th_data_request *request;
    struct names ours;     /* the columns that it knows; they mark a line as the header */
    size_t json_flags;     /* Jansson's */
    bool keeps_blank_rows; /* those with all their delimiters; an empty line is still no row */
    bool needs_mapped;     /* even a file to predict on must have what `columns` names */
};

/* Checks the keys of ROW_FILE_KEYS. */
th_status rows_check_keys(const struct row_request *request, th_error *error);
/* What those keys say, for a cache's recipe; "" if none is set. */
const char *rows_describe(th_arena *arena, const th_config *params);

/* What parsing a file's rows takes. It stays good after the file is closed. */
struct row_format {
    const struct row_request *request;
    const char *path;
    bool delimited;
    bool padded; /* an object has a null for each field that only other rows' objects have */
    struct scanner dialect;
    struct names names; /* of a delimited file's columns, all different */
};

/* A row that has been found but not parsed. */
struct raw_row {
    const char *text; /* null after the last */
    int64_t bytes;
    int64_t line; /* as for place_text */
};

struct row_reader {
    struct row_format format;
    struct content content;
    struct header header; /* of a delimited file */
    struct object_walk walk;
    bool contained, settled;
    int64_t records; /* passed so far in a workbook, where a record and not a line is a row */
};

/* The format's names live in the arena. Close even after a failure. */
th_status rows_open(const struct row_request *request, const char *path, th_arena *arena,
                    struct row_reader *reader, th_error *error);
void rows_close(struct row_reader *reader);

/* Skips empty rows and repeated headers. The text lasts until the next call. */
th_status rows_next(struct row_reader *reader, struct raw_row *raw, th_error *error);

/* On any thread. The first keeps the file's own names for the columns; the second applies the key
 * `columns`. The caller releases the row, which is null after a failure. */
th_status row_parse_unmapped(const struct row_format *format, struct raw_row raw, json_t **row,
                             th_error *error);
th_status row_parse(const struct row_format *format, struct raw_row raw, json_t **row,
                    th_error *error);

/* A delimited file's row as its fields, which live in the arena. There may be fewer than names. */
th_status row_fields(const struct row_format *format, struct raw_row raw, th_arena *arena,
                     struct names *fields, th_error *error);

/* A file's first row, for its columns alone: the values of a delimited file's are empty. Null if it
 * has none. */
th_status rows_peek(const struct row_request *request, const char *path, json_t **row,
                    th_error *error);

#endif
