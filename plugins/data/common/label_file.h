/* The names of labels in the order of their numbers, as people keep them. */
#ifndef PLUGINS_DATA_COMMON_LABEL_FILE_H
#define PLUGINS_DATA_COMMON_LABEL_FILE_H

#include "names.h"

/* From a list, an id2label map or a label2id map. False, with no names, unless they all differ and
 * their numbers run from 0 without a gap. */
bool label_names_of(th_arena *arena, const th_config *value, struct names *names);

/* From the file that a key names: one of those as JSON, or a name on each line. A file that is not
 * there is TH_NOT_FOUND. */
th_status label_file_read(th_arena *arena, const th_config *key, struct names *names,
                          th_error *error);

#endif
