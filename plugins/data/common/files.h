/* The files that a section's `data_dir` names. */
#ifndef PLUGINS_DATA_COMMON_FILES_H
#define PLUGINS_DATA_COMMON_FILES_H

#include <sys/stat.h>
#include <trainhost/data.h>

struct data_file {
    const char *path;
    struct stat about;
    bool lines; /* it is JSON Lines; the processor decides */
};

struct data_files {
    struct data_file *items;
    int count;
    int64_t bytes;
};

/* In order; a folder's go by name, and only those that match the fnmatch pattern, with its
 * extensions. Empty files are left out. */
th_status files_find(const th_data_request *request, const char *pattern, th_arena *arena,
                     struct data_files *files, th_error *error);

/* The file, or "the data" if there are several. */
const char *files_name(const struct data_files *files);

#endif
