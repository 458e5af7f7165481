/* The patterns that nearly all tokenizers split by, as code. It is several times as fast as PCRE2,
 * and does not depend on the Unicode that PCRE2 has. */
#ifndef PIPELINE_WORDS_H
#define PIPELINE_WORDS_H

#include "../text/text.h"

#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define WORDS_WITH_NUMBERS(numbers)                                                                \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" numbers                          \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LLAMA3_WORDS WORDS_WITH_NUMBERS("\\p{N}{1,3}")
#define QWEN2_WORDS WORDS_WITH_NUMBERS("\\p{N}")

/* Gives the end of the match at `at`, which is before `end`. These patterns match everywhere. */
typedef const char *word_rule(const char *at, const char *end);

/* Null unless it is one of the three above. */
word_rule *rule_of_regex(struct span regex);

/* For Digits. Each takes the text up to a numeral, or else one numeral or a run of them. */
word_rule numerals_apart, numerals_together;

#endif
