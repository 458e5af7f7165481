/* Finding a string or a regular expression. */
#include "pattern.h"

#include <stdlib.h>

enum { SMALL_STACK = 32 << 10, LARGE_STACK = 1 << 30 };

th_status pattern_compile(struct reader *reader, struct span regex, struct pattern *pattern)
{
    struct buffer translated = {0};
    int problem = 0;
    if (translate_regex(reader, regex, &translated) == TH_OK)
        pattern->code = pcre2_compile((PCRE2_SPTR)translated.data, (size_t)translated.bytes,
                                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &problem,
                                      &(PCRE2_SIZE){0}, NULL);
    free(translated.data);
    if (!pattern->code) {
        PCRE2_UCHAR cause[256];
        pcre2_get_error_message(problem, cause, sizeof cause);
        return refuse(reader, "the pattern %.*s is not valid: %s", SHOWN(regex), (char *)cause);
    }
    pattern->compiled = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return TH_OK;
}

bool matcher_open(struct matcher *matcher)
{
    *matcher = (struct matcher){pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL)};
    if (matcher->context)
        pcre2_set_match_limit(matcher->context, UINT32_MAX);
    return matcher->data && matcher->context;
}

void matcher_close(struct matcher *matcher)
{
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    pcre2_jit_stack_free(matcher->stack);
}

/* PCRE2's own check of the UTF-8 would read the whole text for every match. */
static int run(const struct pattern *pattern, struct matcher *matcher, struct span text,
               int64_t from)
{
    int result = (pattern->compiled ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.text, (size_t)text.bytes, (size_t)from, PCRE2_NO_UTF_CHECK,
        matcher->data, matcher->context);
    if (result != PCRE2_ERROR_JIT_STACKLIMIT || matcher->stack ||
        !(matcher->stack = pcre2_jit_stack_create(SMALL_STACK, LARGE_STACK, NULL)))
        return result;
    pcre2_jit_stack_assign(matcher->context, NULL, matcher->stack);
    return run(pattern, matcher, text, from);
}

static th_status search(const struct pattern *pattern, struct matcher *matcher, struct span text,
                        int64_t from, struct match *match, th_error *error)
{
    int result = run(pattern, matcher, text, from);
    if (result < PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR cause[256];
        pcre2_get_error_message(result, cause, sizeof cause);
        return th_fail(error, TH_FAILED,
                       "the tokenizer's pattern gave up: %s; break up the text's longest runs",
                       (char *)cause);
    }
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(matcher->data);
    *match = result >= 0 ? (struct match){(int64_t)ends[0], (int64_t)ends[1], true}
                         : (struct match){text.bytes, text.bytes};
    return TH_OK;
}

th_status pattern_next(const struct pattern *pattern, struct matcher *matcher, struct span text,
                       struct match *match, th_error *error)
{
    int64_t from = match->end;
    bool follows_match = match->found;
    if (follows_match && from == text.bytes) {
        *match = (struct match){from, from};
    } else if (!pattern->code) {
        int64_t start = span_find(text, from, pattern->literal);
        *match = (struct match){start, th_min(start + pattern->literal.bytes, text.bytes),
                                start < text.bytes};
    } else {
        TH_TRY(search(pattern, matcher, text, from, match, error));
        if (follows_match && match->end == from) { /* an empty match may not touch the last */
            next_character(text, &from);
            return search(pattern, matcher, text, from, match, error);
        }
    }
    return TH_OK;
}
