/* Joining and leaving a job, and the small exchanges of the training loop. */
#include "replicas.h"

#include "../loader/loader.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/system.h>

/* What each rank brings to an all-reduce. */
struct contribution {
    int32_t status, signal;
    double clock;
    double values[MAX_REDUCED_VALUES];
};

struct replicas {
    const th_rendezvous_table *table;
    th_rendezvous *job;
    bool failure_shared; /* all ranks know of a failure */
    int signal;
    double clock;
    struct contribution *contributions; /* by rank */
};

/* Without a plugin, a launcher's processes would each silently train alone. So that is an error. */
th_status replicas_locate(const th_config *options, const th_rendezvous_table **table,
                          th_placement *placement, th_error *error)
{
    const th_plugin_file *files = loader_all(TH_PLUGIN_RENDEZVOUS);
    *table = NULL;
    *placement = (th_placement){.count = 1};
    for (const th_plugin_file *file = files; file && !placement->launcher; file = file->next) {
        const th_rendezvous_table *each = (const th_rendezvous_table *)file->table;
        if (each)
            TH_TRY(each->locate(options, placement, error));
        *table = *table && !placement->launcher ? *table : each;
    }
    if (*table)
        return TH_OK;
    th_fail(error, TH_BAD_INPUT, "no rendezvous plugin can be used; install trainhost again");
    for (const th_plugin_file *file = files; file; file = file->next)
        th_fail(error, TH_BAD_INPUT, "cannot load %s: %s", file->path, file->problem);
    return TH_BAD_INPUT;
}

/* ---- The slots of th_group, which take no handle */

static th_status group_broadcast(void *data, int64_t bytes, th_error *error)
{
    return replicas_broadcast(data, bytes, 0, error);
}

static th_status group_send(const th_node *node, const th_operands *operands, bool last,
                            th_error *error)
{
    const struct replicas *r = context()->replicas;
    return r->table->send(r->job, node, operands, last, error);
}

static th_status group_wait(int left, th_error *error)
{
    const struct replicas *r = context()->replicas;
    return r ? r->table->wait(r->job, left, error) : TH_OK;
}

/* ---- Joining and leaving */

th_status replicas_join(const th_rendezvous_table *table, const th_config *options,
                        bool owns_process, th_error *error)
{
    th_join_request request = {host(), options, owns_process, getenv(TH_ATTACHED_VARIABLE) != NULL,
                               th_log_failure};
    th_group group = {.broadcast = group_broadcast, group_send, group_wait};
    struct replicas r = {table};
    TH_TRY(table->join(&request, &group, &r.job, error));
    th_arena *arena = &context()->arena;
    r.contributions = th_arena_alloc(arena, (size_t)group.count * sizeof *r.contributions);
    if (!r.contributions || !(context()->replicas = th_arena_copy(arena, &r, sizeof r)))
        return table->leave(r.job, th_out_of_memory(error), error);
    host_group = group;
    return TH_OK;
}

bool replicas_joined(void)
{
    return context()->replicas != NULL;
}

th_status replicas_leave(th_status status, th_error *error)
{
    const struct replicas *r = context()->replicas;
    context()->replicas = NULL;
    return r ? r->table->leave(r->job, status, error) : status;
}

/* ---- Collectives */

/* `rank` is the lowest that has failed, and `status` is this rank's own. */
static th_status share_failure(struct replicas *r, int rank, th_status status, th_error *error)
{
    th_error theirs = *error;
    r->failure_shared = true;
    TH_TRY(replicas_broadcast(theirs.message, sizeof theirs.message, rank, error));
    if (status != TH_OK)
        return status;
    return th_fail(error, (th_status)r->contributions[rank].status, "rank %d on %s failed: %s",
                   rank, r->table->host_name(r->job, rank), theirs.message);
}

/* It gathers, and sums in the order of the ranks, so that all get the same bits. */
th_status replicas_all_reduce(th_status status, double *values, int count, th_error *error)
{
    struct replicas *r = context()->replicas;
    if (!r || (status != TH_OK && r->failure_shared))
        return status;
    if (count > MAX_REDUCED_VALUES)
        return th_fail(error, TH_BAD_INPUT, "the model has over %d fields; run one replica",
                       MAX_REDUCED_VALUES);
    struct contribution *all = r->contributions, *own = &all[host_group.rank];
    *own = (struct contribution){status, th_stop_signal(host()), th_seconds()};
    for (int i = 0; i < count; i++) {
        own->values[i] = values[i];
        values[i] = 0;
    }
    th_status gathered =
        replicas_all_gather(all, sizeof *all, status == TH_OK ? error : &(th_error){0});
    if (gathered != TH_OK)
        return status != TH_OK ? status : gathered;
    r->clock = all[0].clock;
    for (int rank = 0; rank < host_group.count; rank++) {
        if (all[rank].status != TH_OK)
            return share_failure(r, rank, status, error);
        if (!r->signal && (r->signal = all[rank].signal))
            context()->shared->peer_signal = r->signal;
        for (int i = 0; i < count; i++)
            values[i] += all[rank].values[i];
    }
    return TH_OK;
}

int replicas_signal(void)
{
    return replicas_joined() ? context()->replicas->signal : th_stop_signal(host());
}

double replicas_clock(void)
{
    return replicas_joined() ? context()->replicas->clock : th_seconds();
}

th_status replicas_all_gather(void *data, int64_t bytes, th_error *error)
{
    const struct replicas *r = context()->replicas;
    return r ? r->table->all_gather(r->job, data, bytes, error) : TH_OK;
}

th_status replicas_broadcast(void *data, int64_t bytes, int root, th_error *error)
{
    const struct replicas *r = context()->replicas;
    return r ? r->table->broadcast(r->job, data, bytes, root, error) : TH_OK;
}

th_status replicas_send(th_arena *arena, const void **data, size_t *bytes, th_error *error)
{
    const void *own = is_chief() ? *data : NULL;
    int64_t length = own ? (int64_t)*bytes : -1;
    TH_TRY(replicas_broadcast(&length, sizeof length, 0, error));
    char *copy = length < 0 ? NULL : th_arena_alloc(arena, (size_t)length + 1);
    if (length >= 0 && !copy)
        return th_out_of_memory(error);
    if (copy && own)
        memcpy(copy, own, (size_t)length);
    *data = copy;
    *bytes = (size_t)th_max(0, length);
    return replicas_broadcast(copy, length, 0, error);
}

th_status replicas_send_text(th_arena *arena, const char **text, th_error *error)
{
    const void *data = *text;
    TH_TRY(replicas_send(arena, &data, &(size_t){*text ? strlen(*text) : 0}, error));
    *text = data;
    return TH_OK;
}
