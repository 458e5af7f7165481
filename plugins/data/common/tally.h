/* The rows of a dataset that have one kind of trouble, as one warning. */
#ifndef PLUGINS_DATA_COMMON_TALLY_H
#define PLUGINS_DATA_COMMON_TALLY_H

#include <trainhost/plugin.h>

struct tally {
    int64_t count;
    const char *first; /* its place, such as "FILE:LINE" */
};

/* "SECTION: COUNT TROUBLE; the first is PLACE", unless there are none. */
static inline void tally_warn(const th_host *host, const th_config *section, struct tally tally,
                              const char *trouble)
{
    if (tally.count)
        host->log(TH_WARNING, "%s: %lld %s; the first is %s", th_config_path(section).text,
                  (long long)tally.count, trouble, tally.first);
}

#endif
