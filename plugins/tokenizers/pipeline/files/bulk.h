/* The vocab and the merges, read straight from JSON text. A tree of them would take Jansson several
 * times as long as all the rest of loading. */
#ifndef PIPELINE_BULK_H
#define PIPELINE_BULK_H

#include "reader.h"

/* Each text lies within a string of the arena, or is null if the model has none. */
struct bulk {
    struct span vocab, merges;
    size_t most_merges, most_tokens;
};

/* Unigram's vocab is a list of pieces with their scores. The others' is an object. */
static inline bool lists_scores(const struct bulk *bulk)
{
    return bulk->vocab.text && *bulk->vocab.text == '[';
}

/* The caller owns the tree, in which the vocab and the merges are empty. */
th_status parse_definition(struct reader *reader, const char *text, json_t **definition,
                           struct bulk *bulk);
/* Puts them back. */
th_status print_definition(struct reader *reader, const json_t *definition, const struct bulk *bulk,
                           const char **text);

/* Each of these skips space, and then steps over what it takes, or returns false. */

static inline bool take_sign(const char **at, char sign)
{
    while (**at == ' ' || **at == '\n' || **at == '\r' || **at == '\t')
        ++*at;
    return **at == sign && ++*at;
}

/* The string is the JSON's own bytes, or a copy if it has escapes. */
bool take_string(struct reader *reader, const char **at, struct span *string);
bool take_id(const char **at, int32_t *id);
bool take_score(const char **at, double *score);

#endif
