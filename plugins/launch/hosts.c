/* Which hosts take part, with how many workers and which devices. */
#include "launch.h"

#include <ctype.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>

enum { MOST_HOSTS = 16384, MOST_FILE_BYTES = 1 << 20 };

/* CUDA numbers the devices that it may see from 0, and stops at an entry that names none, such
 * as -1 or Slurm's NoDevFiles. */
static int count_devices(th_arena *arena)
{
    struct words visible = words_split(arena, getenv("CUDA_VISIBLE_DEVICES"), ", ");
    glob_t found = {0};
    glob("/dev/nvidia[0-9]*", 0, NULL, &found);
    int count = getenv("CUDA_VISIBLE_DEVICES") ? 0 : (int)found.gl_pathc;
    while (count < visible.count &&
           fnmatch("@([0-9]|GPU-|MIG-)*", visible.items[count], FNM_EXTMATCH) == 0)
        count++;
    globfree(&found);
    return count;
}

static th_status read_devices(struct launch *l, th_error *error)
{
    const char *given = th_config_string(l->flags, "selected_gpus");
    if (!given && l->attached)
        given = variable("FLAGS_selected_gpus");
    l->devices = words_split(l->arena, given, ", ");
    for (int i = 0; i < l->devices.count; i++)
        if (word_number(l->devices.items[i], MOST_WORKERS) < 0)
            return th_fail(error, TH_BAD_INPUT, "--selected_gpus: expected numbers, such as 0,1,2");
    int found = given || l->attached || l->kubernetes ? 0 : count_devices(l->arena);
    for (int i = 0; i < found; i++)
        words_add(l->arena, &l->devices, th_arena_printf(l->arena, "%d", i));
    return TH_OK;
}

/* A name goes to ssh and into files, so it has no room for a flag or a quote. */
static bool is_host_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && (c == name || !strchr("-._@", *c)))
            return false;
    return *name;
}

/* `workers` may be null. --nproc_per_node overrides it. */
static th_status add_host(struct launch *l, const char *origin, const char *name,
                          const char *workers, th_error *error)
{
    int count = workers ? word_number(workers, MOST_WORKERS) : (int)th_max(l->devices.count, 1);
    if (!is_host_name(name))
        return th_fail(error, TH_BAD_INPUT, "%s: '%s' is not a host's name or IPv4 address", origin,
                       name);
    if (count < 1)
        return th_fail(error, TH_BAD_INPUT, "%s: %s: expected from 1 to %d workers, not '%s'",
                       origin, name, MOST_WORKERS, workers);
    if (l->host_count == MOST_HOSTS)
        return th_fail(error, TH_BAD_INPUT, "%s: more than %d hosts; name fewer", origin,
                       MOST_HOSTS);
    for (int i = 0; i < l->host_count; i++)
        if (strcasecmp(l->hosts[i].name, name) == 0)
            return th_fail(error, TH_BAD_INPUT,
                           "%s: %s comes twice; name it once, and give its number of workers",
                           origin, name);
    if (!(l->hosts = th_arena_grow(l->arena, l->hosts, l->host_count, sizeof *l->hosts)))
        return th_out_of_memory(error);
    count = (int)th_config_number_or(l->flags, "nproc_per_node", count);
    l->hosts[l->host_count++] = (struct host){name, count};
    return TH_OK;
}

/* HOST, or for mpirun HOST:WORKERS. */
static th_status add_entry(struct launch *l, const char *origin, const char *entry, th_error *error)
{
    const char *colon = l->through_mpirun ? strrchr(entry, ':') : NULL;
    if (colon)
        entry = th_arena_printf(l->arena, "%.*s", (int)(colon - entry), entry);
    return add_host(l, origin, entry, colon ? colon + 1 : NULL, error);
}

static th_status read_list(struct launch *l, const char *origin, const char *list, th_error *error)
{
    struct words entries = words_split(l->arena, list, ", \t\r\n");
    for (int i = 0; i < entries.count; i++)
        TH_TRY(add_entry(l, origin, entries.items[i], error));
    return l->host_count ? TH_OK : th_fail(error, TH_BAD_INPUT, "%s: names no host", origin);
}

/* As with Open MPI, the limit on oversubscription stands in for slots that are not given. */
static th_status read_line(struct launch *l, const char *origin, const char *line, th_error *error)
{
    struct words words = words_split(l->arena, line, " \t\r=");
    const char *slots = NULL;
    for (int i = 1; i < words.count; i += 2) {
        const char *key = words.items[i];
        bool is_limit = strcmp(key, "max_slots") == 0 || strcmp(key, "max-slots") == 0;
        if (i + 1 == words.count || (!is_limit && strcmp(key, "slots") != 0))
            return th_fail(error, TH_BAD_INPUT, "%s: expected HOST slots=WORKERS, not '%s'", origin,
                           key);
        slots = is_limit && slots ? slots : words.items[i + 1];
    }
    if (slots)
        return add_host(l, origin, words.items[0], slots, error);
    return words.count ? add_entry(l, origin, words.items[0], error) : TH_OK;
}

static th_status read_hostfile(struct launch *l, const char *path, th_error *error)
{
    const char *text;
    int64_t bytes;
    TH_TRY(th_read_file(l->arena, path, &text, &bytes, error));
    if (bytes > MOST_FILE_BYTES)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is over %d MiB, which no list of hosts is; check the path", path,
                       MOST_FILE_BYTES >> 20);
    if ((int64_t)strlen(text) != bytes)
        return th_fail(error, TH_BAD_INPUT, "%s: is not plain text; save it as UTF-8", path);
    text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    for (int number = 1; *text; number++) {
        const char *line = th_arena_printf(l->arena, "%.*s", (int)strcspn(text, "#\r\n"), text);
        TH_TRY(read_line(l, th_arena_printf(l->arena, "%s:%d", path, number), line, error));
        text += strcspn(text, "\r\n");
        text += strncmp(text, "\r\n", 2) == 0 ? 2 : *text != '\0';
    }
    return l->host_count ? TH_OK : th_fail(error, TH_BAD_INPUT, "%s: names no host", path);
}

static th_status find_this_node(struct launch *l, th_error *error)
{
    const char *address = th_config_string(l->flags, "current_node_ip");
    int64_t given = (int64_t)th_config_number_or(l->flags, "node_id", -1);
    if (given >= l->host_count)
        return th_fail(error, TH_BAD_INPUT, "--node_id: must be below %d, the number of --node_ips",
                       l->host_count);
    int matches = 0;
    for (int i = 0; i < l->host_count; i++) {
        const char *name = l->hosts[i].name;
        bool fits = address ? strcmp(name, address) == 0
                            : given >= 0 || l->host_count == 1 || is_this_machine(name);
        if (fits && (given < 0 || given == i)) {
            l->node = i;
            matches++;
        }
    }
    if (matches == 1)
        return TH_OK;
    if (address)
        return th_fail(error, TH_BAD_INPUT, "--current_node_ip: %s is not %s --node_ips", address,
                       given < 0 ? "among" : "the entry that --node_id picks from");
    return th_fail(error, TH_BAD_INPUT,
                   "--node_ips: cannot tell which is this node; give --node_id");
}

static th_status read_nodes(struct launch *l, th_error *error)
{
    const char *nodes = th_config_string(l->flags, "node_ips");
    TH_TRY(read_list(l, "--node_ips", nodes ? nodes : "127.0.0.1", error));
    l->one_machine = l->host_count == 1;
    if (th_config_integer(l->flags, "started_port") + l->hosts[0].workers - 1 > MOST_PORT)
        return th_fail(error, TH_BAD_INPUT, "--started_port: leaves no room for %d workers' ports",
                       l->hosts[0].workers);
    return find_this_node(l, error);
}

/* mpirun gives its own host the first ranks, wherever that stands in a hostfile. */
static th_status put_this_machine_first(struct launch *l, th_error *error)
{
    bool found = false;
    for (int i = 0; i < l->host_count; i++) {
        struct host host = l->hosts[i];
        if (!is_this_machine(host.name))
            continue;
        if (found)
            return th_fail(error, TH_BAD_INPUT,
                           "%s and %s are both this machine; name it once, and give its number "
                           "of workers",
                           l->hosts[0].name, host.name);
        memmove(l->hosts + 1, l->hosts, (size_t)i * sizeof host);
        l->hosts[0] = host;
        found = true;
    }
    l->one_machine = found && l->host_count == 1;
    return TH_OK;
}

th_status hosts_read(struct launch *l, th_error *error)
{
    const char *list = th_config_string(l->flags, "hosts");
    const char *file = th_config_string(l->flags, "hostfile");
    TH_TRY(read_devices(l, error));
    if (!l->through_mpirun)
        return read_nodes(l, error);
    if (l->kubernetes)
        return TH_OK;
    TH_TRY(file   ? read_hostfile(l, file, error)
           : list ? read_list(l, "--hosts", list, error)
                  : read_list(l, "MULTI_HLS_IPS", variable("MULTI_HLS_IPS"), error));
    return put_this_machine_first(l, error);
}

int hosts_workers(const struct launch *l)
{
    int64_t total = 0;
    for (int i = 0; i < l->host_count; i++)
        total += l->hosts[i].workers;
    return (int)total;
}
