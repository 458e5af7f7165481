/* What the stages know of Unicode.
 *
 * `tokenizers` 0.23 has three versions of it: 16 in patterns, 17 in Digits and Lowercase, and 9 in
 * normal forms. These functions follow it with any utf8proc that has Unicode 14 to 17. */
#ifndef PIPELINE_UNICODE_H
#define PIPELINE_UNICODE_H

#include "text.h"

/* \p{L}, \p{N}, \s, and the rest. */
enum category { LETTER, NUMBER, WHITE_SPACE, OTHER };

enum category category_of(int32_t character);
bool is_numeral(int32_t character);        /* to Digits */
bool is_word_character(int32_t character); /* in utf8proc's version */

int64_t leading_space(struct span text);
int64_t trailing_space(struct span text);

void add_lowercase(struct buffer *out, struct span text);
void add_normal_form(struct buffer *out, struct span text, bool composed, bool compatible);

#endif
