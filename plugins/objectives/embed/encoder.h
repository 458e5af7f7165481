/* From tokens to one vector for each text: the model, its pooling and its dense layers. */
#ifndef PLUGINS_OBJECTIVES_EMBED_ENCODER_H
#define PLUGINS_OBJECTIVES_EMBED_ENCODER_H

#include <trainhost/objective.h>

th_status check_encoder_keys(const th_instance *model, th_error *error);
/* The length of an embedding. */
th_status embedding_size(const th_instance *model, int64_t *size, th_error *error);

/* -> [rows, sequences, size]. `has_query` tells whether a sample's only text is a query; of
 * several, the first is. */
th_value encode(th_graph *g, const th_instance *model, th_build request, bool has_query);
/* To unit length, along the last axis. */
th_value normalized(th_graph *g, th_value x);

#endif
