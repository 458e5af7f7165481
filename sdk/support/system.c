/* The cores and memory that this process may use, under either version of cgroups; its clock, and
 * its locale. */
#include <locale.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <trainhost/files.h>
#include <trainhost/system.h>
#include <unistd.h>

/* The limit that one cgroup folder sets, or 0. */
typedef int64_t limit_reader(const char *folder);

static int64_t tighter(int64_t a, int64_t b)
{
    return a <= 0 || (b > 0 && b < a) ? b : a;
}

/* Word 0 or 1 of a file, or 0 if it is missing or says "max". */
static int64_t read_number(const char *folder, const char *name, int word)
{
    char line[128] = "";
    FILE *file = fopen(th_path_of("%s/%s", folder, name).text, "re");
    if (!file)
        return 0;
    const char *start = fgets(line, sizeof line, file);
    fclose(file);
    if (start && word == 1)
        start = strchr(start, ' ');
    return start ? th_max(0, strtoll(start, NULL, 10)) : 0;
}

static int64_t core_limit(const char *folder)
{
    int64_t quota = read_number(folder, "cpu.max", 0), period = read_number(folder, "cpu.max", 1);
    if (period == 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", 0);
        period = read_number(folder, "cpu.cfs_period_us", 0);
    }
    return period > 0 ? th_divide_up(quota, period) : 0;
}

static int64_t memory_limit(const char *folder)
{
    return tighter(read_number(folder, "memory.max", 0),
                   read_number(folder, "memory.limit_in_bytes", 0));
}

/* A limit may be set on any ancestor, and in a container only the top may be visible. */
static int64_t limit_along(const char *mount, char *group, limit_reader *reader)
{
    int64_t limit = 0;
    for (;;) {
        limit = tighter(limit, reader(th_path_of("%s%s", mount, group).text));
        char *slash = strrchr(group, '/');
        if (!slash)
            return limit;
        *slash = '\0';
    }
}

static int64_t cgroup_limit(const char *root, const char *controller, limit_reader *reader)
{
    FILE *file = fopen(th_path_of("%s/proc/self/cgroup", root).text, "re");
    if (!file)
        return 0;
    int64_t limit = 0;
    char line[4096];
    while (fgets(line, sizeof line, file)) { /* NUMBER:CONTROLLERS:GROUP */
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        group[strcspn(group, "\n")] = '\0';
        bool unified = controllers[0] == '\0';
        if (!unified &&
            !strstr(th_path_of(",%s,", controllers).text, th_path_of(",%s,", controller).text))
            continue;
        th_path mount = th_path_of("%s/sys/fs/cgroup/%s", root, unified ? "" : controller);
        limit = tighter(limit, limit_along(mount.text, group, reader));
    }
    fclose(file);
    return limit;
}

int th_cgroup_cores(const char *root)
{
    return (int)th_min(cgroup_limit(root, "cpu", core_limit), INT32_MAX);
}

int64_t th_cgroup_memory(const char *root)
{
    return cgroup_limit(root, "memory", memory_limit);
}

int64_t th_usable_memory(void)
{
    return tighter(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), th_cgroup_memory(""));
}

/* The line of a file in /proc that starts with `name`, such as "VmRSS: 12 kB"; or -1. */
static int64_t proc_bytes(const char *path, const char *name)
{
    FILE *file = fopen(path, "re");
    char line[256];
    int64_t bytes = -1;
    while (file && bytes < 0 && fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            bytes = 1024 * strtoll(line + strlen(name), NULL, 10);
    if (file)
        fclose(file);
    return bytes;
}

int64_t th_available_memory(void)
{
    return proc_bytes("/proc/meminfo", "MemAvailable:");
}

int64_t th_resident_memory(void)
{
    return proc_bytes("/proc/self/status", "VmRSS:");
}

/* getrusage would count the parent's memory from before the exec. */
int64_t th_peak_resident_memory(void)
{
    return proc_bytes("/proc/self/status", "VmHWM:");
}

int th_usable_threads(void)
{
    const char *text = getenv("OMP_NUM_THREADS");
    int64_t asked = text ? strtoll(text, NULL, 10) : 0;
    if (asked > 0)
        return (int)th_min(asked, INT32_MAX);
    cpu_set_t set; /* the call fails if the machine has more cores than this holds */
    int64_t cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
    return (int)tighter(cores, th_cgroup_cores(""));
}

double th_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *th_enter_c_locale(void)
{
    locale_t own = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return own ? uselocale(own) : NULL;
}

void th_leave_c_locale(void *const *previous)
{
    if (*previous)
        freelocale(uselocale(*previous));
}
