/* The files that a section's `data_dir` names. */
#ifndef PLUGINS_DATA_COMMON_FILES_H
#define PLUGINS_DATA_COMMON_FILES_H

#include <sys/stat.h>
#include <trainhost/data.h>

struct data_file {
    const char *path;
    struct stat about;
    bool rows; /* it is read as rows, not as plain text; the processor decides */
};

struct data_files {
    struct data_file *items;
    int count;
    int64_t bytes;
};

/* In order; a folder's go by name, and only those that match the fnmatch pattern, with its
 * extensions. Empty files are left out. Of a data set, on a hub or in a folder, they are those of
 * the split that suits the request. */
th_status files_find(const th_host *host, const th_data_request *request, const char *pattern,
                     th_arena *arena, struct data_files *files, th_error *error);

/* Refuses a file that is named as an evaluation's, and that came with the training's folder. */
th_status files_check_for_training(const th_config *params, const struct data_files *files,
                                   const char *path, th_error *error);

/* Tells the core which files a dataset has. */
th_status files_report(const struct data_files *files, th_arena *arena, th_data_info *info,
                       th_error *error);

/* The file, or "the data" if there are several. */
const char *files_name(const struct data_files *files);

#endif
