/* The figures of the experts' load. */
#include "expert_load.h"

#include <math.h>

double even_share(const th_expert_load *load, int64_t layer)
{
    double tokens = 0;
    for (int64_t expert = 0; expert < load->experts; expert++)
        tokens += load->tokens[layer * load->experts + expert];
    return tokens / (double)load->experts;
}

int summarize_load(const th_expert_load *load, th_named_number numbers[LOAD_NUMBERS])
{
    double most = 0, fewest = INFINITY;
    for (int64_t layer = 0; load && layer < load->layers; layer++) {
        double even = even_share(load, layer);
        for (int64_t expert = 0; even > 0 && expert < load->experts; expert++) {
            double share = load->tokens[layer * load->experts + expert] / even;
            most = fmax(most, share);
            fewest = fmin(fewest, share);
        }
    }
    if (most == 0)
        return 0;
    numbers[0] = (th_named_number){BUSIEST_EXPERT, most};
    numbers[1] = (th_named_number){IDLEST_EXPERT, fewest};
    return LOAD_NUMBERS;
}
