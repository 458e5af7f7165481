/* Labels, for the rest of the library. */
#ifndef SDK_DATA_LABELS_H
#define SDK_DATA_LABELS_H

#include <trainhost/checkpoint.h>

/* As th_labels_get, for an open checkpoint or published model that is not the run's own. */
th_status labels_of_checkpoint(const th_checkpoint *source, th_arena *arena, th_labels *labels,
                               th_error *error);
/* A number, or transformers' LABEL_0, may stand for any label. */
bool is_placeholder(const char *name, int number);

#endif
