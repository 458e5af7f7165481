/* Whether a cut changes the ids depends on the tokenizer, so each likely place is tried on a window
 * around it. */
#include "cut.h"

#include "lines.h"

#include <stdlib.h>
#include <string.h>

static bool is_clean_cut(const th_open_tokenizer *t, const char *text, int64_t cut, int64_t reach)
{
    int64_t first = cut - reach, end = cut + reach;
    while (first < cut && !starts_character(text[first]))
        first++;
    while (end > cut && !starts_character(text[end]))
        end--;
    if (th_utf8_length(text + first, end - first) < end - first)
        return true; /* the worker will refuse it */
    th_ids whole = {0}, halves = {0};
    th_error error = {0};
    t->table->encode(t->handle, text + first, end - first, TH_TEXT_CONTINUES, &whole, &error);
    t->table->encode(t->handle, text + first, cut - first, TH_TEXT_CONTINUES, &halves, &error);
    t->table->encode(t->handle, text + cut, end - cut, TH_TEXT_CONTINUES, &halves, &error);
    bool same = error.status == TH_OK && whole.count == halves.count && whole.count > 0 &&
                memcmp(whole.items, halves.items, (size_t)whole.count * sizeof *whole.items) == 0;
    free(whole.items);
    free(halves.items);
    return same;
}

/* White space ends a word in any script that has it, and every script has
 * lines. */
int64_t find_cut(const th_open_tokenizer *tokenizer, const char *text, int64_t bytes)
{
    enum { REACH = 256, MOST_TRIES = 64 };
    if (tokenizer->info.raw_bytes)
        return bytes;
    for (int64_t cut = bytes - REACH - 1, tries = 0; cut > REACH && tries < MOST_TRIES; cut--) {
        const unsigned char *at = (const unsigned char *)text + cut;
        bool likely =
            (at[0] == ' ' && at[-1] > ' ' && at[1] > ' ') || (at[-1] == '\n' && at[0] > ' ');
        tries += likely;
        if (likely && is_clean_cut(tokenizer, text, cut, REACH))
            return cut;
    }
    return 0;
}
