/* A hub brings a published model to a folder on this machine. Its name is the scheme of the
 * addresses that it serves: the hub `hf` serves hf://owner/name.
 *
 * Order:   fetch, any number of times, for the same parts or others.
 * Threads: all calls come from the main thread. Other processes may be fetching the same model.
 * Errors and memory are as plugin.h says. */
#ifndef TRAINHOST_HUB_H
#define TRAINHOST_HUB_H

#include <trainhost/files.h>
#include <trainhost/plugin.h>

/* The parts of a model. A dry run needs no weights, and a data processor only the tokenizer. */
enum { TH_PART_CONFIG = 1 << 0, TH_PART_TOKENIZER = 1 << 1, TH_PART_WEIGHTS = 1 << 2 };

typedef struct th_hub_table {
    th_plugin plugin;

    /* `address` includes the scheme. Gives a folder that holds those parts. Within a process, an
     * address always gives the same revision. A model without a tokenizer is no failure. One that
     * is not there, or cannot be reached and is not cached, is TH_NOT_FOUND. */
    th_status (*fetch)(const th_host *host, const char *address, unsigned parts, th_path *folder,
                       th_error *error);
} th_hub_table;

#endif
