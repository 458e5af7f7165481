/* The key max_lost_share: no run goes ahead on data of which too much does not reach the model. */
#ifndef PLUGINS_DATA_COMMON_LOST_H
#define PLUGINS_DATA_COMMON_LOST_H

#include <trainhost/data.h>

/* `rows` leaves out those that the file itself excludes. `cause` says why the others are lost,
 * where the first is, and the remedy. */
th_status check_lost_rows(const th_host *host, const th_data_request *request, int64_t lost,
                          int64_t rows, const char *cause, th_error *error);

/* Refuses a row's id that is not below `vocabulary`. `line` is as for place_text. */
th_status check_row_ids(const th_data_request *request, const char *path, int64_t line,
                        const int32_t *ids, int64_t count, int64_t vocabulary, th_error *error);

/* Starts zeroed. */
struct unknown_tokens {
    int64_t unknown, all;
};

void count_unknown_tokens(const th_open_tokenizer *tokenizer, const int32_t *ids, int64_t count,
                          struct unknown_tokens *tally);
th_status check_unknown_tokens(const th_host *host, const th_data_request *request,
                               struct unknown_tokens tally, th_error *error);

#endif
