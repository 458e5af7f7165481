/* How evenly a mixture of experts spreads its tokens, as the reporters show it. */
#ifndef PLUGINS_REPORTERS_EXPERT_LOAD_H
#define PLUGINS_REPORTERS_EXPERT_LOAD_H

#include <trainhost/reporter.h>

#define BUSIEST_EXPERT "expert_load_max"
#define IDLEST_EXPERT "expert_load_min"
enum { LOAD_NUMBERS = 2 };

/* Each expert's tokens if all had as many; 0 for a layer without experts. */
double even_share(const th_expert_load *load, int64_t layer);

/* The most and the fewest tokens of any expert in any layer, as multiples of an even share. Returns
 * how many numbers it wrote, which is 0 for a null load. */
int summarize_load(const th_expert_load *load, th_named_number numbers[LOAD_NUMBERS]);

#endif
