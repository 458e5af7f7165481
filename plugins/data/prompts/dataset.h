/* A dataset of prompts. read.c makes a record of each row, processor.c chooses the samples among
 * them, and results.c scores or writes their completions. */
#ifndef PLUGINS_DATA_PROMPTS_DATASET_H
#define PLUGINS_DATA_PROMPTS_DATASET_H

#include "../chat/format.h"
#include "../common/sheet.h"

/* A row's record starts with this. Then come its ids, and then texts that each end with a NUL: the
 * prompt for people, the columns as JSON, and the answers that count as right. */
struct row_header {
    int64_t line; /* as for place_text */
    int32_t file, count, answers;
    bool is_chat, is_blank;
};

struct row {
    struct row_header about;
    const int32_t *ids;
    const char *text, *columns, *answers;
};

struct sample {
    int64_t row, tokens; /* of its prompt */
    int64_t completion;  /* its number among those that are kept, from 1; or 0 */
};

struct th_dataset {
    struct language data;
    struct chat_format format;
    struct names columns;
    json_t *tools;                    /* the key's, or null */
    th_generation for_text, for_chat; /* the settings */
    const th_field *fields;
    int field_count;
    int64_t field_length; /* as the fields were offered */

    struct records rows;
    struct sample *samples;
    int64_t sample_count;
    bool has_answers; /* some of them do */
    bool has_numbers; /* most answers do */

    struct sheet sheet;
    struct records completions;
    struct {
        int64_t rows, matches;
    } texts, numbers;
    int64_t cut_short;
    int64_t overflowed; /* completions during which the context lost its first half */
};

/* read.c */
th_status read_rows(th_dataset *d, th_error *error);
th_status row_at(const th_dataset *d, int64_t number, th_arena *arena, struct row *row,
                 th_error *error);
const char *row_place(const th_dataset *d, const struct row *row, th_arena *arena);

/* results.c */
bool expects_number(const struct row *row);
/* The data table's slots. */
th_status results_complete(th_dataset *d, int64_t index, const th_completion *completion,
                           th_error *error);
th_status results_score(th_dataset *d, double *values, th_error *error);
th_status results_lines(const th_dataset *d, FILE *stream, th_error *error);
th_status results_sheet(const th_dataset *d, const char *format, FILE *stream, th_error *error);

#endif
