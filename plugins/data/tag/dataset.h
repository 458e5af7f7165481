/* TagDataProcessor's dataset: labels.c settles its tags, words.c tokenizes its rows, samples.c
 * makes samples of them, and results.c reads the model's logits. */
#ifndef PLUGINS_DATA_TAG_DATASET_H
#define PLUGINS_DATA_TAG_DATASET_H

#include "../common/pairs.h"
#include "corpus.h"

/* One sample: a run of a passage's tokens, and the words that it alone learns and scores. */
struct window {
    const struct passage *passage;
    int first_token, token_count, first_word, word_count;
    bool observed;
};

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    struct corpus corpus;
    struct names tags; /* the model's */
    struct scheme scheme;
    int *tag_numbers, *type_numbers; /* the model's, for each of the corpus's */
    th_frame frame;
    int numbers[TAG_FIELDS];
    int64_t length;

    struct passage **chosen; /* those that the section takes */
    int chosen_count;
    th_arena *arenas; /* with the ids: one for each batch of passages that a thread takes */
    int arena_count;
    struct window *windows;
    int window_count;
};

/* The special tokens before a window's own. */
static inline int opening_tokens(const th_dataset *d)
{
    return d->frame.open >= 0;
}

/* ---- labels.c */

/* Replaces the starting model's tags, unless the corpus has none but those. */
th_status labels_choose(th_dataset *d, th_error *error);
/* Sets the scheme and the two lists of numbers. Refuses a tag that the model lacks. */
th_status labels_match(th_dataset *d, th_error *error);

/* ---- words.c */

/* Whether a tokenizer.json has GPT-2's pre-tokenizer, but adds no space before a text. */
bool lacks_prefix_space(const th_open_tokenizer *tokenizer);
/* Gives the chosen passages their ids and their words, and the model's tags and types. */
th_status words_tokenize(th_dataset *d, th_error *error);

/* ---- samples.c */

/* Ids must be below `vocabulary`. */
th_status samples_make(th_dataset *d, int64_t vocabulary, th_data_info *info, th_error *error);
th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error);
int64_t samples_length(const th_dataset *d, int64_t index);
th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error);

/* ---- results.c */

th_status results_name_metrics(th_dataset *d, th_data_info *info, th_error *error);
th_status results_observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                          th_error *error);
th_status results_score(th_dataset *d, double *values, th_error *error);
th_status results_predict(const th_dataset *d, FILE *stream, th_error *error);
th_status results_predict_as(const th_dataset *d, const char *format, FILE *stream,
                             th_error *error);

#endif
