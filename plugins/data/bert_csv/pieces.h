/* The ids of word pieces, for files that spell them out. */
#ifndef PLUGINS_DATA_BERT_CSV_PIECES_H
#define PLUGINS_DATA_BERT_CSV_PIECES_H

#include <jansson.h>
#include <trainhost/data.h>

#define LOWER_PIECES_KEY                                                                           \
    "do_lower", TH_BOOL, TH_KEY_INHERITED, "false",                                                \
        .help = "Lowercase the word pieces and the vocabulary."

/* Starts zeroed. The owner releases `ids`. */
struct pieces {
    json_t *ids;
    bool lowers;
};

/* From the request's tokenizer. */
th_status pieces_read(const th_data_request *request, struct pieces *pieces, th_error *error);
int32_t pieces_id(const struct pieces *pieces, th_arena *arena, const char *piece,
                  int32_t otherwise);

#endif
