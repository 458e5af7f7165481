/* Finding a string or a regular expression, as `tokenizers` does with Oniguruma. */
#ifndef PIPELINE_PATTERN_H
#define PIPELINE_PATTERN_H

#include "../files/reader.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct pattern {
    struct span literal; /* if there is no code */
    pcre2_code *code;    /* the owner frees it */
    bool compiled;       /* to machine code */
};

th_status pattern_compile(struct reader *reader, struct span regex, struct pattern *pattern);
/* Adds the PCRE2 pattern that means the same, or refuses. `regex` ends in a NUL. */
th_status translate_regex(struct reader *reader, struct span regex, struct buffer *out);

/* What one thread needs for matching. */
struct matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
};

bool matcher_open(struct matcher *matcher);
void matcher_close(struct matcher *matcher);

/* Starts zeroed. */
struct match {
    int64_t start, end;
    bool found;
};

/* Moves to the next match. If none is left, it is an empty one at the text's end, not `found`. */
th_status pattern_next(const struct pattern *pattern, struct matcher *matcher, struct span text,
                       struct match *match, th_error *error);

#endif
