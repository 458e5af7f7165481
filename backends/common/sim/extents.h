/* Stretches of one memory, each in use for a time. The work follows the gaps between those in use,
 * which are few, not their number, which grows with a model's depth. */
#ifndef BACKENDS_COMMON_SIM_EXTENTS_H
#define BACKENDS_COMMON_SIM_EXTENTS_H

#include <trainhost/base.h>

struct extent {
    int64_t offset, bytes;
    int64_t first, last; /* the times of its first use and its last */
};

/* Both take them in order of first use. */

/* Gives each the lowest offset at which it fits. */
th_status extents_place(struct extent *extents, int count, th_error *error);
/* `found` gets the first that overlaps one that is still in use, or -1. */
th_status extents_find_overlap(const struct extent *extents, int count, int *found,
                               th_error *error);

#endif
