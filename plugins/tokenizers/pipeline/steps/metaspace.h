/* WhitespaceSplit, and quick forms of the Metaspace that SentencePiece's tokenizers have. */
#ifndef PIPELINE_METASPACE_H
#define PIPELINE_METASPACE_H

#include "words.h"

#define USUAL_MARK "\u2581"

word_rule spaced_word; /* for WhitespaceSplit: a word, with the space before it */
word_rule marked_word; /* up to the next USUAL_MARK */

/* The next run without white space from `*at` on, which is empty if none is left. */
struct span next_word(struct span text, int64_t *at);

/* If the text `continues` an earlier one, a word at its very start has had its mark. */
static inline bool needs_mark(struct span text, struct span word, bool continues)
{
    return !(continues && word.text == text.text) && !span_starts(word, span_of(USUAL_MARK));
}

/* Adds the words of a text with no space between them, each starting with USUAL_MARK. */
void add_marked_words(struct buffer *out, struct span text, bool continues);

#endif
