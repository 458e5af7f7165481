/* A simulated device is a YAML file: one figure a line, with its source in a comment. */
#ifndef BACKENDS_COMMON_SIM_DESCRIPTION_H
#define BACKENDS_COMMON_SIM_DESCRIPTION_H

#include <trainhost/backend.h>

/* Figures, for a table of keys. None has a default, which would override the description's. */
// clang-format off
#define COUNT(name, most, text) {name, TH_INTEGER, TH_KEY_POSITIVE, .help = (text), .maximum = (most)}
#define FIGURE(name, text) {name, TH_NUMBER, TH_KEY_POSITIVE, .help = (text), .maximum = 1 << 30}
#define SHARE(name, text) {name, TH_NUMBER, TH_KEY_POSITIVE, .help = (text), .maximum = 1}
// clang-format on

struct catalogue {
    const char *const *names; /* of the installed descriptions; null-terminated */
    /* The backend's keys. Those from `first_figure` on are the figures, so that its section can
     * override any. Users' files must stay valid, so a figure added after the first release has to
     * be optional. */
    const th_key *keys;
    const char *first_figure;
    int64_t (*memory_bytes)(const th_config *figures);
};

struct description {
    const char *name; /* "gaudi2", or a user's file without its folder and ending */
    const th_config *figures;
    bool as_shipped; /* every figure is that of the installed description of this name */
    uint64_t hash;   /* of the figures' values */
};

/* Reads the one that the section's `device` names, and applies the section's overrides. Null params
 * are no section; `name`, if it is not null, stands for `device`. */
th_status description_read(th_arena *arena, const struct catalogue *catalogue,
                           const th_config *params, const char *name,
                           struct description *description, th_error *error);

/* The `devices` slot: the installed descriptions. */
th_status catalogue_list(const struct catalogue *catalogue, th_device_info *devices, int capacity,
                         int *count, th_error *error);

#endif
