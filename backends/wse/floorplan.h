/* Rectangles of PEs. Replicas get equal regions, and each lays its kernels out alike. */
#ifndef BACKENDS_WSE_FLOORPLAN_H
#define BACKENDS_WSE_FLOORPLAN_H

#include "wafer.h"

struct rectangle {
    int x, y, width, height;
};

static inline int64_t area_of(struct rectangle r)
{
    return (int64_t)r.width * r.height;
}

/* Its area is 0 if there are more copies than PEs. */
struct rectangle replica_region(const struct wafer *wafer, int copies, int copy);

/* Gives each kernel at least the PEs that it needs, beside the one before it, and returns the
 * columns that this takes. The rectangles count from the region's corner, and are valid if that is
 * no more than it has. No kernel that needs less makes it take more. */
int64_t pack_kernels(struct rectangle region, const int64_t *needs, int count,
                     struct rectangle *kernels);

/* A route goes from one kernel's centre along its row, and then along the other's column. */
struct route {
    int from, to;
    double bytes; /* for each sample */
};

int route_hops(const struct rectangle *kernels, struct route route);

#endif
