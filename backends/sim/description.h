/* A simulated device is a YAML file: one figure a line, with its source in a comment. */
#ifndef BACKENDS_SIM_DESCRIPTION_H
#define BACKENDS_SIM_DESCRIPTION_H

#include <trainhost/config.h>

struct catalogue {
    const char *const *names; /* of the installed descriptions; null-terminated */
    /* The tail of the backend's own keys, so that its section can override any. A file must have
     * them all, so none has a default. */
    const th_key *figures;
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

#endif
