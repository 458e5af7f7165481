/* A hub brings a published model or data set to this machine. Its name is the scheme of the
 * addresses that it serves: the hub `hf` serves hf://owner/name.
 *
 * Order:   either slot, any number of times, for the same things or others.
 * Threads: all calls come from the main thread. Other processes may be fetching the same model.
 * Errors and memory are as plugin.h says. */
#ifndef TRAINHOST_HUB_H
#define TRAINHOST_HUB_H

#include <trainhost/files.h>
#include <trainhost/plugin.h>

/* The parts of a model. A dry run needs no weights, and a data processor only the tokenizer. */
enum {
    TH_PART_CONFIG = 1 << 0,
    TH_PART_TOKENIZER = 1 << 1,
    TH_PART_WEIGHTS = 1 << 2,
    /* The config has this if it can be had. Asked for apart, it must be there or known not to be.
     */
    TH_PART_POOLING = 1 << 3
};

typedef enum th_data_use { TH_FOR_TRAINING, TH_FOR_EVALUATION, TH_FOR_PREDICTION } th_data_use;

/* What an input wants of a data set. */
typedef struct th_data_wish {
    const char *location; /* an address with its scheme, or a path on this machine */
    const char *split;    /* null for the one that suits the use */
    th_data_use use;
    const char *model_dir; /* the run's output, which is never its data; or null */
    TH_RESERVED(4);
} th_data_wish;

/* The paths are on this machine, and last as long as the process. */
typedef struct th_data_files {
    int count;
    const char *const *paths;
    bool named; /* the location is the name of the one file */
    TH_RESERVED(4);
} th_data_files;

typedef struct th_hub_table {
    th_plugin plugin;

    /* `address` includes the scheme. Gives a folder that holds those parts. Within a process, an
     * address always gives the same revision. A model without a tokenizer is no failure. One that
     * is not there, or cannot be reached and is not cached, is TH_NOT_FOUND. */
    th_status (*fetch)(const th_host *host, const char *address, unsigned parts, th_path *folder,
                       th_error *error);

    /* Gives the files of one split, in order, and logs them the first time. Each hub is also shown
     * the local paths that are not files, and gives no files unless it knows the layout. What is
     * not there, or out of reach, is TH_NOT_FOUND. It may be null. */
    th_status (*find_data)(const th_host *host, const th_data_wish *wish, th_data_files *files,
                           th_error *error);
} th_hub_table;

/* Whether a text starts with a scheme, as hf://owner/name does. */
TH_API bool th_is_address(const char *text);
/* Has an address's hub bring those parts, and gives their folder. A path stays as it is. */
TH_API th_status th_fetch(const th_host *host, const char *address, unsigned parts, th_path *path,
                          th_error *error);

#endif
