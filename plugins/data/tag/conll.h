/* CoNLL files: a word on each line, with its tags beside it, and an empty line after a sentence. */
#ifndef PLUGINS_DATA_TAG_CONLL_H
#define PLUGINS_DATA_TAG_CONLL_H

#include "corpus.h"

struct conll_layout {
    bool evident;    /* the file's name or its first lines show that it is one */
    bool bare;       /* it looks like words without tags */
    bool tabs;       /* else spaces stand between the columns */
    bool numbered;   /* the first column counts the words, as in CoNLL-U */
    bool has_roles;  /* the tags are like B-PER */
    bool has_header; /* the first line names the columns */
    int columns, words, tags;
};

/* From the start of the content, which stays where it is. The key `columns` overrules. */
th_status conll_survey(struct content *content, struct conll_layout *layout, th_error *error);
th_status conll_read(struct source *source, struct content *content, struct conll_layout layout,
                     th_error *error);

#endif
