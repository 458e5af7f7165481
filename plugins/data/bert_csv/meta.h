/* meta.dat: a line for each CSV file of a folder, with its name and its number of rows. */
#ifndef PLUGINS_DATA_BERT_CSV_META_H
#define PLUGINS_DATA_BERT_CSV_META_H

#include "../common/files.h"

struct listing {
    const char *place; /* "FOLDER/meta.dat:LINE" */
    int64_t rows;
};

/* The files of all of data_dir's folders, in order, and a listing for each. */
th_status meta_read(const th_host *host, const th_config *params, th_arena *arena,
                    struct data_files *files, struct listing **listings, th_error *error);

#endif
