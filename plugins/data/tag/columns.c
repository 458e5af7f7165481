/* The usual names of each column, best first. */
#include "columns.h"

#include "../common/mapping.h"
#include "../common/values.h"

#include <string.h>

static const char *const words[] = {"tokens", "words", "token", "word", NULL};
static const char *const tags[] = {"ner_tags", "tags",  "ner_tag", "tag",      "ner",
                                   "labels",   "label", "upos",    "pos_tags", NULL};
static const char *const texts[] = {"text", "sentence", NULL};
static const char *const entities[] = {"entities", "spans", "labels", "label", NULL};
static const char *const sentences[] = {"sentence_id", "sentence_idx", "sent_id",
                                        "sentence id", "Sentence #",   NULL};

/* One that the key `columns` names comes first. */
static const char *find(const th_config *params, json_t *row, const char *const *names)
{
    const char *found = NULL;
    for (; *names; names++)
        if (row_get(row, *names) && (!found || mapping_has(params, *names)))
            found = *names;
    return found;
}

struct columns columns_of(const th_config *params, json_t *row)
{
    return (struct columns){find(params, row, words), find(params, row, tags),
                            find(params, row, texts), find(params, row, entities),
                            find(params, row, sentences)};
}

bool is_sentence_column(const th_config *params, const char *name)
{
    bool found = th_config_is(th_config_get(params, "columns"), *sentences, name);
    for (const char *const *usual = sentences; *usual; usual++)
        found |= strcasecmp(*usual, name) == 0;
    return found;
}

struct names columns_ours(void)
{
    static const char *names[] = {"tokens", "tags", "ner_tags", "text", "entities", "sentence_id"};
    return (struct names){names, TH_COUNT(names)};
}

struct names columns_known(th_arena *arena)
{
    const char *const *lists[] = {words, tags, texts, entities, sentences};
    struct names all = {0};
    for (int i = 0; i < TH_COUNT(lists); i++)
        for (const char *const *name = lists[i]; *name; name++)
            if (names_find(arena, all, *name) < 0)
                names_add(arena, &all, *name);
    return all;
}
