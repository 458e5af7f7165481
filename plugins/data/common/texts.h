/* The fields that the objective `embed` takes, for samples of several texts. */
#ifndef PLUGINS_DATA_COMMON_TEXTS_H
#define PLUGINS_DATA_COMMON_TEXTS_H

#include "pairs.h"

enum {
    PROMPT_LENGTHS = PAIR_FIELDS,
    TEXT_HASHES,
    TEXT_WEIGHTS,
    ROW_WEIGHT,
    ROW_SCORE,
    TEXT_FIELDS
};

/* As th_match_fields. */
th_status texts_match_fields(const th_config *params, const th_field *fields, int count,
                             int *numbers, th_error *error);

struct text_facts {
    uint64_t hash;         /* equal for equal texts */
    int64_t prompt_length; /* the first tokens, which are not pooled */
    float weight;          /* 0 if the text takes no part in the loss */
};

/* For the sample's text number `place`. */
void texts_write_facts(const int *numbers, void *const *buffers, int64_t place,
                       struct text_facts facts);

#endif
