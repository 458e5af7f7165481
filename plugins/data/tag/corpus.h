/* The rows of a tagger's files: texts with a tag for each word, or with entities as spans. */
#ifndef PLUGINS_DATA_TAG_CORPUS_H
#define PLUGINS_DATA_TAG_CORPUS_H

#include "../common/files.h"
#include "../common/selection.h"
#include "../common/sheet.h"
#include "../common/tally.h"
#include "scheme.h"

#define TAG_FILES "@(" ROWS_PATTERN "|*.@(conll*([!./])|iob?([12])|bio?(es)|bmes|txt)" PACKED ")"

enum { MOST_TAGS = 1 << 14 };

/* One row. Its tags and types are numbers in the corpus's lists until it has been tokenized, and
 * then the model's. */
struct passage {
    const char *text; /* a space stands before it, for a tokenizer that wants one */
    int32_t bytes;
    bool split; /* the row gave its words, and `text` has them with a space between */
    const char *path;
    int64_t line; /* as for place_text */
    int64_t row;  /* from 0, with the skipped ones */
    struct word *words;
    struct entity *spans; /* in order; only if it is not split */
    int32_t *ids;
    int word_count, span_count, id_count;
};

/* Different names in the order in which they first came, and where that was. */
struct seen {
    json_t *numbers;
    struct names names, places;
};

/* Starts zeroed. */
struct corpus {
    struct data_files files;
    struct selection selection;
    struct passage *passages;
    int count;
    struct seen tags, types; /* of words, and of spans */
    struct names numbering;  /* the last that a file's numbers were read by */
    struct sheet sheet;      /* all the values of rows to predict on */
};

/* One file on its way into a corpus. */
struct source {
    const th_host *host;
    const th_data_request *request;
    th_arena *arena;
    struct corpus *corpus;
    struct names known; /* the starting model's tags */
    int64_t rows;
    struct tally unlabelled;

    const char *path;
    const char *features; /* its container's, or null */
    const char *column;   /* the file's own name for that of the tags */
    struct names numbering;

    /* The words of the row at hand. */
    char *text;
    struct word *words;
    int64_t bytes, text_room, word_count, word_room, line;
};

/* ---- corpus.c */

/* `tag` is a name or a number, or null for none. `line` is as for place_text. */
th_status source_add_word(struct source *source, const char *word, int64_t bytes, const char *tag,
                          int64_t line, th_error *error);
/* Makes a row of the words so far, which may be none. `cells` are its values for a sheet; if null,
 * the sheet gets its text. */
th_status source_end_words(struct source *source, json_t *cells, th_error *error);
/* A row that is not split. The spans are in the corpus's arena. */
th_status source_add_text(struct source *source, struct passage passage, json_t *cells,
                          th_error *error);
/* Gives a name's number, adding it if it is new. */
th_status source_intern(struct source *source, struct seen *seen, const char *name, int64_t line,
                        int32_t *number, th_error *error);
void corpus_close(struct corpus *corpus);

/* ---- read.c */

th_status corpus_check_keys(const th_host *host, const th_data_request *request, th_error *error);
/* Rows to predict on need no tags. Close the corpus even after a failure. */
th_status corpus_read(const th_host *host, const th_data_request *request, struct names known,
                      th_arena *arena, struct corpus *corpus, th_error *error);
/* What shows that the first file has tagged text, as a clause for the log; or null. */
th_status corpus_recognise(const th_host *host, const th_data_request *request, const char **sign,
                           th_error *error);

/* ---- spans.c */

/* Whether a list's first item has a start, an end and a type. */
bool spans_are_in(json_t *list);
/* Gives the passage, which has its text, the list's entities. */
th_status spans_read(struct source *source, json_t *list, struct passage *passage, th_error *error);

/* ---- numbering.c */

/* The key tag_names; none if it is unset. */
th_status numbering_given(const th_config *params, th_arena *arena, struct names *names,
                          th_error *error);
/* Gives the source the names that its file's numbers stand for, if anything tells. */
th_status numbering_find(struct source *source, th_error *error);
/* Keeps a training's, for later files that have only numbers. */
th_status numbering_keep(const th_host *host, th_arena *arena, struct names names, th_error *error);

#endif
