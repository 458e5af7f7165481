/* Telling a reranker's data by its columns, where the params leave the task open. */
#ifndef PLUGINS_DATA_COMMON_RERANKING_H
#define PLUGINS_DATA_COMMON_RERANKING_H

#include <jansson.h>
#include <trainhost/data.h>

#define RERANK_PROCESSOR "RerankDataProcessor"

/* By the key `columns`, or else by the first row, which may be null. */
bool reranking_suits(const th_data_request *request, json_t *row);
/* The same, but reads that row. Data that cannot be read does not suit. */
th_status reranking_peek(const th_host *host, const th_data_request *request, bool *suits,
                         th_error *error);
/* For a processor's `recommend`. */
void reranking_recommend(const char **name, th_text *reason);

#endif
