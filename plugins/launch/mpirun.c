/* The hostfile and the command line for Open MPI. */
#include "launch.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>

enum { HABANA_SSH_PORT = 3022 };

/* ssh starts from a bare environment. Habana's choice comes first, then what trainhost reads. */
static const char forwarded[] =
    "*PATH* *LD_* *TF_* *TPC_* *GC_* *HABANA* *HBN* *HOROVOD* *SYN* *HCL* *HCCL* *NCCL* "
    "*LOG_LEVEL* *ENABLE_* VIRTUAL_ENV MULTI_HLS_IPS "
    "TRAINHOST_* TORCHELASTIC_* MASTER_ADDR MASTER_PORT HF_* XDG_CACHE_HOME OMP_* GLOO_* CUDA_* "
    "PYTHON* USE_SHORT_INFO_LOGGING *SAN_OPTIONS";

/* mpirun takes 127.0.1.1, where Debian puts a machine's own name, for another host. */
static const char *name_for_mpirun(const struct launch *l, int host)
{
    return host == 0 && is_loopback_name(l->hosts[0].name) ? "localhost" : l->hosts[host].name;
}

/* Or null. */
static const char *chosen_interface(const struct launch *l)
{
    const char *given = th_config_string(l->flags, "interface");
    return given && *given ? given : variable("MPI_TCP_INCLUDE");
}

/* mpirun hands the interface to the other hosts' shells, in double quotes. */
th_status mpirun_check(const struct launch *l, th_error *error)
{
    const char *port = variable("DOCKER_SSHD_PORT"), *interface = chosen_interface(l);
    if (port && word_number(port, MOST_PORT) < 1)
        return th_fail(error, TH_BAD_INPUT, "DOCKER_SSHD_PORT: expected a port, not '%s'", port);
    if (interface && strpbrk(interface, "$`\"\\\n"))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: expected interfaces or subnets, such as eth0 or 10.0.0.0/24, not '%s'",
                       interface == variable("MPI_TCP_INCLUDE") ? "MPI_TCP_INCLUDE" : "--interface",
                       interface);
    return TH_OK;
}

th_status mpirun_write_hostfile(struct launch *l, th_error *error)
{
    if (!l->logs || l->kubernetes)
        return TH_OK;
    struct words lines = {0};
    for (int i = 0; i < l->host_count; i++)
        words_add(
            l->arena, &lines,
            th_arena_printf(l->arena, "%s slots=%d", name_for_mpirun(l, i), l->hosts[i].workers));
    const char *text = words_join(l->arena, lines, "\n");
    l->hostfile = journal_path(l, "mpi_hostfile");
    journal(l, FOR_LOG, "%s:\n%s", l->hostfile, text);
    if (l->dry_run)
        return TH_OK;
    th_draft draft;
    TH_TRY(th_draft_open(&draft, l->hostfile, error));
    fprintf(draft.stream, "%s\n", text);
    return th_draft_commit(&draft, error);
}

/* The user's own OMPI_MCA_ variable stands. */
static void set(const struct launch *l, struct words *command, const char *name, const char *value)
{
    if (!variable(th_arena_printf(l->arena, "OMPI_MCA_%s", name)))
        WORDS_ADD(l->arena, command, "--mca", name, value);
}

/* Those that this process may use, each counted by the first of its hardware threads. */
static int count_cores(void)
{
    cpu_set_t allowed;
    int cores = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char first[16];
        th_path path =
            th_path_of("/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
        FILE *file = CPU_ISSET(cpu, &allowed) ? fopen(path.text, "re") : NULL;
        if (!file)
            continue;
        cores += fgets(first, sizeof first, file) && strtoul(first, NULL, 10) == cpu;
        fclose(file);
    }
    return cores;
}

/* mpirun binds within a cgroup's processors, but takes no notice of taskset's. */
static bool is_under_taskset(void)
{
    cpu_set_t allowed, widest;
    memset(&widest, 0xFF, sizeof widest);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        sched_setaffinity(0, sizeof widest, &widest) != 0)
        return false;
    sched_getaffinity(0, sizeof widest, &widest);
    sched_setaffinity(0, sizeof allowed, &allowed);
    return !CPU_EQUAL(&allowed, &widest);
}

static void add_hosts(const struct launch *l, struct words *command)
{
    struct words hosts = {0};
    for (int i = 0; i < l->host_count; i++)
        words_add(l->arena, &hosts,
                  th_arena_printf(l->arena, "%s:%d", name_for_mpirun(l, i), l->hosts[i].workers));
    if (l->hostfile)
        WORDS_ADD(l->arena, command, "--hostfile", l->hostfile);
    else if (hosts.count)
        WORDS_ADD(l->arena, command, "--host", words_join(l->arena, hosts, ","));
}

static void add_placement(const struct launch *l, const struct step *step, struct words *command)
{
    int most = 0, each = (int)th_config_integer(l->flags, "nproc_per_node"), cores = 0;
    for (int i = 0; i < l->host_count; i++)
        most = (int)th_max(most, l->hosts[i].workers);
    if (most && !step->title && !l->attached && th_config_bool(l->flags, "bind_to_cores"))
        cores = is_under_taskset() ? 0 : count_cores() / most;
    if (most > count_cores()) /* or a rank that waits would keep a core from one that works */
        set(l, command, "mpi_yield_when_idle", "1");
    const char *map = "slot";
    if (step->title || (l->kubernetes && each))
        map = th_arena_printf(l->arena, "ppr:%d:node", step->title ? 1 : each);
    else if (cores)
        map = th_arena_printf(l->arena, "slot:PE=%d", cores);
    if (!step->title && !l->kubernetes)
        WORDS_ADD(l->arena, command, "-np", th_arena_printf(l->arena, "%d", hosts_workers(l)));
    WORDS_ADD(l->arena, command, "--map-by", map, "--bind-to", cores ? "core" : "none");
}

/* The port follows the user's own arguments, so ssh prefers one among those. */
static const char *ssh_arguments(const struct launch *l)
{
    const char *own = variable("OMPI_MCA_plm_rsh_args");
    int port = (int)th_config_number_or(l->flags, "ssh_port",
                                        word_number(variable("DOCKER_SSHD_PORT"), MOST_PORT));
    if (port < 0 && !th_config_get(l->flags, "hosts") && !th_config_get(l->flags, "hostfile"))
        port = HABANA_SSH_PORT;
    return th_arena_printf(l->arena, "%s%s", own ? own : "-o BatchMode=yes -o ConnectTimeout=20",
                           port < 0 ? "" : th_arena_printf(l->arena, " -p %d", port));
}

/* Open MPI refuses a list of interfaces to use beside a list to avoid. The user's list to avoid
 * wins over the launcher's guess, and loses to a `chosen` interface. */
static void set_interface(const struct launch *l, struct words *command, const char *layer,
                          const char *chosen)
{
    const char *avoided = th_arena_printf(l->arena, "OMPI_MCA_%s_tcp_if_exclude", layer);
    if (chosen)
        unsetenv(avoided);
    if (chosen || (l->subnet && !variable(avoided)))
        set(l, command, th_arena_printf(l->arena, "%s_tcp_if_include", layer),
            chosen ? chosen : l->subnet);
}

/* By default mpirun drops a name's domain, and packs names in a way that allows no _ or @. */
static void keep_names(const struct launch *l, struct words *command)
{
    bool is_odd = false;
    for (int i = 0; i < l->host_count; i++)
        is_odd |= strpbrk(l->hosts[i].name, "_@") != NULL;
    if (is_odd)
        set(l, command, "regx", "naive");
    if (!l->kubernetes)
        set(l, command, "orte_keep_fqdn_hostnames", "1");
}

static void add_network(const struct launch *l, struct words *command)
{
    set_interface(l, command, "btl", chosen_interface(l));
    set_interface(l, command, "oob", chosen_interface(l));
    keep_names(l, command);
    if (!l->kubernetes || th_config_get(l->flags, "ssh_port"))
        WORDS_ADD(l->arena, command, "--mca", "plm_rsh_args", ssh_arguments(l));
    set(l, command, "plm_rsh_no_tree_spawn", "1"); /* so only this host needs keys */
    /* A host that is cut off ends its ranks after two minutes, not the usual eight. */
    set(l, command, "oob_tcp_keepalive_time", "30");
    set(l, command, "oob_tcp_keepalive_intvl", "10");
    struct words names = variables_matching(l->arena, forwarded);
    for (int i = 0; i < names.count; i++)
        WORDS_ADD(l->arena, command, "-x", names.items[i]);
}

static void confine_to_machine(const struct launch *l, struct words *command)
{
    set(l, command, "plm", "isolated");
    set(l, command, "ras", "^slurm"); /* whose count of tasks would limit the ranks */
    set(l, command, "btl", "self,vader");
    set_interface(l, command, "oob", "lo");
}

struct words mpirun_command(const struct launch *l, const struct step *step, const char *door)
{
    th_arena *arena = l->arena;
    struct words command = {0};
    const char *root = variable("MPI_ROOT");
    if (root)
        WORDS_ADD(arena, &command, th_arena_printf(arena, "%s/bin/mpirun", root), "--prefix", root);
    else
        words_add(arena, &command, "mpirun");
    WORDS_ADD(arena, &command, "--allow-run-as-root", "--stdin", "none");
    WORDS_ADD(arena, &command, "--mca", "orte_allowed_exit_without_sync", "1");
    add_hosts(l, &command);
    add_placement(l, step, &command);
    (l->one_machine ? confine_to_machine : add_network)(l, &command);
    words_extend(arena, &command, rank_command(l, step, door).items);
    return command;
}
