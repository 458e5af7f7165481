/* What a layer of experts tells the load-balancing loss. */
#ifndef SDK_MODELS_BALANCE_H
#define SDK_MODELS_BALANCE_H

#include <trainhost/experts.h>

/* probabilities: [tokens, experts]; chosen: [tokens, active, experts], one-hot. */
void note_routing(th_graph *g, th_balance *balance, int64_t layer, th_value probabilities,
                  th_value chosen);

#endif
