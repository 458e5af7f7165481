/* data_subset: reading its ranges, and finding an item in them. */

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/data.h>
#include <trainhost/random.h>
#include <trainhost/system.h>

/* Reads a number and the spaces after it; NaN if there is none. */
static double read_share(const char **text)
{
    char *end;
    double share = strtod(*text, &end);
    if (end == *text)
        return NAN;
    *text = end + strspn(end, " ");
    return share;
}

static bool parse_subset(const char *text, th_subset *subset)
{
    double previous = 0;
    while (subset->count < TH_COUNT(subset->ranges)) {
        double from = read_share(&text);
        if (*text++ != '-')
            return false;
        double to = read_share(&text);
        if (!(previous <= from && from < to && to <= 1))
            return false;
        subset->ranges[subset->count].from = from;
        subset->ranges[subset->count++].to = previous = to;
        if (*text != ',')
            return *text == '\0';
        text++;
    }
    return false;
}

th_status th_subset_read(const th_config *params, th_subset *subset, th_error *error)
{
    TH_IN_C_LOCALE();
    const char *text = th_config_string(params, "data_subset");
    subset->count = 0;
    if (parse_subset(text ? text : "0-1", subset))
        return TH_OK;
    return th_config_fail(error, params, "data_subset",
                          "\"%s\" is not a range such as 0.0-0.9, or up to %d of them in rising "
                          "order, between 0 and 1",
                          text, TH_COUNT(subset->ranges));
}

/* The small term keeps a share such as 0.29 of 100 from falling one short. */
static int64_t boundary(double share, int64_t total)
{
    return (int64_t)(share * (double)total + 1e-6);
}

int64_t th_subset_size(const th_subset *subset, int64_t total)
{
    int64_t size = 0;
    for (int i = 0; i < subset->count; i++)
        size += boundary(subset->ranges[i].to, total) - boundary(subset->ranges[i].from, total);
    return size;
}

int64_t th_subset_item(const th_subset *subset, int64_t total, int64_t index, int64_t *run)
{
    for (int i = 0;; i++) {
        int64_t first = boundary(subset->ranges[i].from, total);
        int64_t size = boundary(subset->ranges[i].to, total) - first;
        if (index < size || i + 1 == subset->count) {
            if (run)
                *run = size - index;
            return first + index;
        }
        index -= size;
    }
}

int64_t th_subset_row(const th_subset *subset, int64_t total, int64_t index)
{
    if (th_subset_size(subset, total) == total)
        return index;
    return th_shuffled(0, 0, total, th_subset_item(subset, total, index, NULL));
}
