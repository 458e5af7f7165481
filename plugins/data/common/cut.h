/* Where plain text can be cut without changing its ids. */
#ifndef PLUGINS_DATA_COMMON_CUT_H
#define PLUGINS_DATA_COMMON_CUT_H

#include <trainhost/tokenizer.h>

/* A place near the text's end, or 0 if there is none. */
int64_t find_cut(const th_open_tokenizer *tokenizer, const char *text, int64_t bytes);

#endif
