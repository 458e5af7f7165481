/* What a session shares with its plugins: the log, assets, figures and the process group.
 *
 * The slots of th_host take no handle, so each thread knows the context that it is working for.
 * That pointer is the library's only variable outside a session. */
#ifndef CORE_BASE_CONTEXT_H
#define CORE_BASE_CONTEXT_H

#include <locale.h>
#include <stdatomic.h>
#include <trainhost/group.h>
#include <trainhost/private/tokenizers.h>
#include <trainhost/runtime.h>

/* What belongs to the program, and so to all the sessions that one host opens. */
struct shared {
    th_client client;
    locale_t locale; /* "C", whatever the program or a plugin's library has set */
    double started;  /* on th_seconds' clock */
    struct log *log;
    struct plugins *plugins;
    atomic_int peer_signal;       /* another process of the job has had it */
    th_path moved_from, moved_to; /* the last model_dir that was renamed during its run */
};

struct reporters;

struct th_context {
    th_host host;
    th_host quiet;  /* it drops figures, and never profiles */
    th_host silent; /* it logs nothing either */
    struct shared *shared;
    bool owns_shared;
    th_arena arena;

    struct asset *assets;
    struct asset_block *asset_blocks;
    struct figure *figures;
    th_path caption; /* of the figures that are attached from now on */
    th_tokenizers tokenizers;
    th_group group;            /* one process, until the run fills it in */
    struct replicas *replicas; /* null unless it has joined other processes */

    bool profiles; /* set before the device is opened, as the backend asks then */
    /* Who gets the backend's spans, once the reporters are open. */
    void (*take_span)(const struct reporters *reporters, const th_span *span);
    const struct reporters *reporters;
};

/* This thread's. Null only on a plugin's thread that has not been adopted. */
struct th_context *context(void);

static inline const th_host *host(void)
{
    return &context()->host;
}

static inline th_tokenizers *tokenizers(void)
{
    return &context()->tokenizers;
}

#define host_group (context()->group)

/* What a thread had before it entered a context. */
struct caller {
    struct th_context *context;
    locale_t locale;
};

/* Each function of the library's interface starts and ends with these. */
struct caller context_enter(struct th_context *entered);
th_status context_leave(struct caller caller, th_status status);

#endif
