/* Comparing a completion with what is expected of it, for rewards and for evaluations. */
#ifndef PLUGINS_ANSWERS_ANSWERS_H
#define PLUGINS_ANSWERS_ANSWERS_H

#include <trainhost/base.h>

/* It need not end with a NUL, and may hold some. */
struct span {
    const char *text;
    size_t bytes;
};

/* But for white space at their ends. */
bool same_text(struct span a, struct span b);
/* Finds the last of such as 12, -3.5, .5, 1,200, 2e-3 and 3/4. False if there is none. */
bool last_number(struct span text, double *number);
bool same_last_number(struct span a, struct span b);
/* One object or array, and nothing else. A model would soon learn that "1" is JSON too. */
bool is_json(struct span text);

#endif
