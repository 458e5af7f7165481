/* What an unquoted YAML scalar means. */
#ifndef SDK_PARAMS_SCALAR_H
#define SDK_PARAMS_SCALAR_H

#include <trainhost/config.h>

/* Sets the node's type and value from its text. */
void scalar_classify(th_config *node);

#endif
