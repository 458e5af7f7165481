/* The columns of rows that teach an embedding model. */
#ifndef PLUGINS_DATA_COMMON_PAIR_COLUMNS_H
#define PLUGINS_DATA_COMMON_PAIR_COLUMNS_H

#include "mapping.h"
#include "values.h"

#define EMBEDDING_PROCESSOR "EmbeddingDataProcessor"

struct pair_columns {
    const char *first, *second;
    const char *score; /* null unless the pairs are scored */
};

/* Those that the row has, or null. */
static inline const struct pair_columns *find_pair_columns(json_t *row)
{
    static const struct pair_columns known[] = {{"anchor", "positive"},
                                                {"query", "positive"},
                                                {"sentence1", "sentence2", "score"},
                                                {"sentence1", "sentence2", "label"}};
    for (const struct pair_columns *c = known; c < known + TH_COUNT(known); c++)
        if (row_get(row, c->first) && row_get(row, c->second) &&
            (!c->score || row_get(row, c->score)))
            return c;
    return NULL;
}

/* Why an input and its first row, which may be null, suggest the objective `embed`; or null. A
 * `label` suggests a classifier, and a `text` a language model. */
static inline const char *reason_to_embed(const th_config *params, json_t *row)
{
    const struct pair_columns *columns = row ? find_pair_columns(row) : NULL;
    if (mapping_has(params, "positive") ||
        (mapping_has(params, "sentence2") && !mapping_has(params, "label")))
        return "columns names pairs of texts";
    if (!columns || row_get(row, "label") || row_get(row, "text"))
        return NULL;
    return columns->score ? "the rows have pairs of sentences with a score"
                          : "the rows have anchors and their positives";
}

#endif
