/* BERT's normalizer and pre-tokenizer, and their kin. */
#ifndef PIPELINE_BERT_H
#define PIPELINE_BERT_H

#include "words.h"

/* Each adds the text, changed character by character. */
void add_clean_text(struct buffer *out, struct span text);
void add_spaced_chinese(struct buffer *out, struct span text);
void add_without_accents(struct buffer *out, struct span text);
void add_without_marks(struct buffer *out, struct span text);

/* For BertPreTokenizer and Whitespace. Each takes a word with the space before it. */
word_rule bert_word, word_or_signs;
/* Takes that space off, and returns how many words are left. */
int drop_space(struct span *words, int count);

#endif
