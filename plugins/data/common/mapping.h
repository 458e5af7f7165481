/* The key `columns`. As a map, it gives our name for a column of the file's: {prompt: question}.
 * The file's column may be a path into nested values (answers.text.0), a position from 0, or a
 * list of columns, whose texts are joined. Positions say that a CSV file has no header. So does a
 * list in place of the map, which names all the columns in order. */
#ifndef PLUGINS_DATA_COMMON_MAPPING_H
#define PLUGINS_DATA_COMMON_MAPPING_H

#include "names.h"

#include <jansson.h>
#include <trainhost/config.h>

/* Checks the key's form, and that it maps to names among `ours`. */
th_status mapping_check(const th_config *params, struct names ours, th_error *error);

/* Whether the key gives this name of ours to a column. */
bool mapping_has(const th_config *params, const char *ours);
bool mapping_denies_header(const th_config *params);
/* The names of the columns of a file with no header; or none, if they go by position. */
struct names mapping_header(th_arena *arena, const th_config *params);
/* Adds the file's names that the key mentions. */
void mapping_add_theirs(th_arena *arena, const th_config *params, struct names *names);

/* The value that one of the key's entries takes from a row, or null. */
json_t *mapping_source(json_t *row, const th_config *column);

/* Gives a row's columns our names. False if memory has run out. */
bool mapping_apply(const th_config *params, json_t *row);
/* The same, but a list of columns that the row all lacks gives nothing, and not a blank text. */
bool mapping_apply_present(const th_config *params, json_t *row);

#endif
