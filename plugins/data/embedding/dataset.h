/* EmbeddingDataProcessor's dataset. read.c takes the texts from the files, samples.c tokenizes
 * them, metrics.c scores an evaluation, and output.c writes predictions. */
#ifndef PLUGINS_DATA_EMBEDDING_DATASET_H
#define PLUGINS_DATA_EMBEDDING_DATASET_H

#include "../common/files.h"
#include "../common/groups.h"
#include "../common/sheet.h"
#include "../common/texts.h"

/* A record of `rows`. Its texts follow it, each with its NUL. */
struct row {
    const char *path;
    int64_t line;   /* as for place_text */
    int64_t number; /* from 0, among all the files' rows */
    float score;
    int count;
};

/* One of a sample's sequences. */
struct text {
    uint64_t hash;       /* of the text without its prompt; 0 if the sample has none here */
    uint64_t token_hash; /* the same of its tokens, which are all that the model sees */
    int64_t offset;      /* of its ids, in bytes */
    int64_t row;
    int32_t count; /* of the ids, without the special tokens */
    float score;
};

struct prompt {
    const char *text;
    int64_t length;     /* the tokens at the start of a sequence that are not pooled */
    const int32_t *ids; /* of the prompt by itself */
    int64_t id_count;
};

/* An evaluation's distinct texts, and their embeddings. */
struct index {
    int64_t *slots; /* for each sequence, its distinct text or -1; the first texts are anchors */
    bool *repeated; /* for each sequence: another gives its embedding, so it is left empty */
    int64_t anchors, count;
    float *vectors;              /* [count, size] */
    bool *has_vector, *observed; /* by distinct text, and by sample */
    float *scores;               /* by sample */
};

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    th_frame frame;
    int numbers[TEXT_FIELDS];
    int64_t length, vocabulary;
    struct prompt prompts[2]; /* for a sample's first text, and for the others */

    struct data_files files;
    struct records rows; /* those of the files, and then the corpus; gone once there are samples */
    struct sheet sheet;  /* all the cells of rows to predict on */
    bool scored;
    int sequences;
    const char *first_bare_pair; /* the place of the first row with no hard negative, or null */
    int64_t corpus_size;
    struct groups chosen; /* with no rows, if the section takes them all */

    /* The selected rows come first. Each later sample holds passages of the corpus. */
    int64_t samples, row_samples;
    struct spool texts, ids;

    int64_t size; /* of an embedding; known once one has been observed */
    struct index index;
    struct spool predictions;
};

/* ---- read.c */

/* The names that a model's prompt for passages may have, best first. */
extern const char *const document_prompts[];

/* The names that the key `columns` may give. */
struct names known_columns(th_arena *arena, const th_config *params);
th_status read_rows(th_dataset *d, th_error *error);
/* Lets the rows go. */
void close_rows(th_dataset *d);

/* ---- samples.c */

th_status samples_make(th_dataset *d, th_data_info *info, th_error *error);
th_status samples_text(const th_dataset *d, int64_t sequence, struct text *text, th_error *error);
th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error);
int64_t samples_length(const th_dataset *d, int64_t index, int sequence);
th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error);

/* ---- metrics.c */

th_status metrics_prepare(th_dataset *d, th_data_info *info, th_error *error);
th_status metrics_observe(th_dataset *d, int64_t index, const float *embeddings, th_error *error);
th_status metrics_score(th_dataset *d, double *values, th_error *error);

/* ---- output.c */

extern const char *const output_formats[];

th_status output_observe(th_dataset *d, int64_t index, const float *embedding, th_error *error);
th_status output_lines(const th_dataset *d, FILE *stream, th_error *error);
th_status output_as(const th_dataset *d, const char *format, FILE *stream, th_error *error);

#endif
