/* Kernels snake through a region in strips: down the first, up the second, and so on. */
#include "floorplan.h"

#include <math.h>
#include <stdlib.h>

/* Rounding wastes PEs along a region's edges, so the best grid has the most away from them. */
struct rectangle replica_region(const struct wafer *wafer, int copies, int copy)
{
    struct rectangle best = {0};
    int64_t most = -1;
    for (int across = 1; across <= copies && across <= wafer->columns; across++) {
        int width = wafer->columns / across;
        int height = wafer->rows / (int)th_divide_up(copies, across);
        int64_t inner = (int64_t)(width - 1) * (height - 1);
        if (height > 0 && inner > most) {
            most = inner;
            best = (struct rectangle){copy % across * width, copy / across * height, width, height};
        }
    }
    return best;
}

static int64_t strip_height(const int64_t *needs, int count, int64_t width)
{
    int64_t height = 0;
    for (int k = 0; k < count; k++)
        height += th_divide_up(needs[k], width);
    return height;
}

/* The least for which the kernels, no more of them than `height`, stack within it. */
static int64_t strip_width(const int64_t *needs, int count, int height)
{
    int64_t low = 1, high = strip_height(needs, count, 1);
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (strip_height(needs, count, middle) <= height)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* So many that equal kernels would be square. */
static int64_t count_strips(struct rectangle region, int count)
{
    int64_t strips = lround(sqrt((double)count * region.width / region.height));
    return th_max(th_min(strips, th_min(count, region.width)), th_divide_up(count, region.height));
}

int64_t pack_kernels(struct rectangle region, const int64_t *needs, int count,
                     struct rectangle *kernels)
{
    int64_t strips = count_strips(region, count), x = 0;
    for (int strip = 0; strip < strips; strip++) {
        int first = (int)((int64_t)count * strip / strips);
        int end = (int)((int64_t)count * (strip + 1) / strips);
        int64_t width = strip_width(needs + first, end - first, region.height);
        for (int k = first, y = 0; k < end && x + width <= INT32_MAX; k++) {
            int height = (int)th_divide_up(needs[k], width);
            kernels[k] = (struct rectangle){(int)x, strip % 2 ? region.height - y - height : y,
                                            (int)width, height};
            y += height;
        }
        x += width;
    }
    return x;
}

int route_hops(const struct rectangle *kernels, struct route route)
{
    struct rectangle a = kernels[route.from], b = kernels[route.to];
    return abs(a.x + a.width / 2 - b.x - b.width / 2) +
           abs(a.y + a.height / 2 - b.y - b.height / 2);
}
