/* Compiled results on disk. Many processes may share a folder. A cache never fails a run: an entry
 * that is damaged is missing, and a folder that cannot be written gets one warning. */
#ifndef BACKENDS_COMMON_SIM_CACHE_H
#define BACKENDS_COMMON_SIM_CACHE_H

#include <trainhost/files.h>
#include <trainhost/plugin.h>
#include <trainhost/program.h>

/* For a backend's table of keys. */
// clang-format off
#define CACHE_KEYS \
    {"compile_dir", TH_STRING, TH_KEY_INHERITED, \
     .help = "Where compiled programs are kept; trainhost/compiled in the user's cache if unset."}, \
    {"compile_dir_mib", TH_NUMBER, TH_KEY_NOT_NEGATIVE | TH_KEY_INHERITED, "1024", \
     "The most that they may take; those used longest ago go first. 0 keeps none.", \
     .maximum = 1 << 30}
// clang-format on

struct cache {
    const th_host *host;
    th_path folder;
    const char *ending; /* of its files, such as "recipe"; no others are ever removed */
    int64_t limit_bytes;
    bool warned;
};

struct cache_key {
    uint64_t words[2];
};

/* Touches no file. `params` has CACHE_KEYS. */
struct cache cache_open(const th_host *host, const th_config *params, const char *ending);

/* Start from zeros, and mix in all that the result depends on. The library's version and the
 * plugin's build are added. */
void cache_mix(struct cache_key *key, const void *data, size_t bytes);
/* Ops, flags, numbers, phases, operands and buffers; no name, scope or constant's value. */
void cache_mix_program(struct cache_key *key, const th_program *program);

/* The entry in the arena, or null. */
void *cache_get(struct cache *cache, struct cache_key key, th_arena *arena, size_t *bytes);
void cache_put(struct cache *cache, struct cache_key key, const void *data, size_t bytes);

#endif
