/* What a classifier's or a tagger's outputs stand for. They are a checkpoint asset, so a run starts
 * with those of its checkpoint or pretrained classifier, and an export writes them. */
#ifndef TRAINHOST_LABELS_H
#define TRAINHOST_LABELS_H

#include <trainhost/plugin.h>

#define TH_CLASSIFY_TASK "classify"
#define TH_TAG_TASK "tag"

#define TH_SINGLE_LABEL "single_label_classification"
#define TH_MULTI_LABEL "multi_label_classification"
#define TH_REGRESSION "regression"
#define TH_TAGGING "token_classification" /* a tagger's; no value of model.problem_type */

/* Kept if a byte-level tokenizer was trained with a space before each text, which its definition
 * does not add. An export then sets add_prefix_space. */
#define TH_PREFIX_SPACE_ASSET "add_prefix_space"

typedef struct th_labels {
    const char *problem_type; /* one of the four */
    int count;                /* 0 if there are none */
    const char **names;       /* UTF-8 */
    TH_RESERVED(4);
} th_labels;

/* The names live in the arena. */
TH_API th_status th_labels_get(const th_host *host, th_arena *arena, th_labels *labels,
                               th_error *error);
/* The outputs of a classifier with this `model` section, without names: its num_labels and
 * problem_type, or where those are unset, the kept labels'. */
TH_API th_status th_labels_of_model(const th_host *host, const th_config *params, th_labels *labels,
                                    th_error *error);
/* Null drops them. */
TH_API th_status th_labels_keep(const th_host *host, const th_labels *labels, th_error *error);

#endif
