/* Telling questions with choices by their columns. */
#ifndef PLUGINS_DATA_COMMON_CHOICE_COLUMNS_H
#define PLUGINS_DATA_COMMON_CHOICE_COLUMNS_H

#include "layouts.h"
#include "mapping.h"
#include "values.h"

#define CHOICES_PROCESSOR "MultipleChoiceDataProcessor"
/* The last three are the parts from which lm-evaluation-harness makes HellaSwag's prompt. */
#define CHOICE_COLUMNS "prompt choices label ctx endings activity_label ctx_a ctx_b"

static inline bool is_hellaswag(json_t *row)
{
    return !row_get(row, "choices") && row_get(row, "endings");
}

/* By the key `columns`, or else by the first row, which may be null. A row that also has a
 * completion is a chat. */
static inline bool has_choices(const th_config *params, json_t *row)
{
    if (mapping_has(params, "choices") || mapping_has(params, "endings") ||
        mapping_has(params, "ctx"))
        return true;
    if (is_hellaswag(row))
        return row_get(row, "ctx") || row_get(row, "ctx_a");
    return row_get(row, "choices") && !layout_answer(params, row) &&
           (row_get(row, "prompt") || mapping_has(params, "prompt"));
}

#endif
