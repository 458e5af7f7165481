/* What the stages know of Unicode.
 *
 * `tokenizers` 0.23 has several versions of it: 16 in patterns, 17 in Digits, Lowercase and
 * graphemes, and 9 in normal forms; BERT's stages have 8. These functions follow it with any
 * utf8proc that has Unicode 14 to 17. */
#ifndef PIPELINE_UNICODE_H
#define PIPELINE_UNICODE_H

#include "text.h"

/* \p{L}, \p{N}, \s, and the rest. */
enum category { LETTER, NUMBER, WHITE_SPACE, OTHER };

enum category category_of(int32_t character);
bool is_numeral(int32_t character);        /* to Digits */
bool is_word_character(int32_t character); /* in utf8proc's version */

/* To BERT's stages, but for is_mark, which is to StripAccents. */
bool is_control(int32_t character);
bool is_chinese(int32_t character);
bool is_accent(int32_t character);
bool is_mark(int32_t character);
bool is_punctuation(int32_t character);

int64_t leading_space(struct span text);
int64_t trailing_space(struct span text);

/* Moves `*at` back to the start of its extended grapheme cluster, and returns that cluster's end.
 * A cluster is known to start at `known`, which is no later. */
int64_t find_grapheme(struct span text, int64_t known, int64_t *at);

void add_lowercase(struct buffer *out, struct span text);
void add_normal_form(struct buffer *out, struct span text, bool composed, bool compatible);

#endif
