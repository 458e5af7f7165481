/* A completion while its tokens are drawn. */
#ifndef SDK_TEXT_COMPLETION_H
#define SDK_TEXT_COMPLETION_H

#include <trainhost/prompting.h>

/* Starts zeroed. Its memory serves one request after another. */
struct draft_completion {
    const th_generation *request;
    th_ids ids;
    char *text;
    int64_t bytes, capacity;
    int64_t settled; /* the bytes in which no stop string can start */
    bool finished;
    th_finish finish;
};

void completion_begin(struct draft_completion *draft, const th_generation *request);
/* Sets `finished` if the token is the last. */
th_status completion_add(struct draft_completion *draft, const th_open_tokenizer *tokenizer,
                         int32_t token, th_error *error);
th_status completion_copy(const struct draft_completion *draft, th_arena *arena,
                          th_completion *completion, th_error *error);
void completion_free(struct draft_completion *draft);

#endif
