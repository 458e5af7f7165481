/* Figures as people read them. */
#ifndef TRAINHOST_TEXT_H
#define TRAINHOST_TEXT_H

#include <trainhost/base.h>

typedef struct th_text {
    char text[160];
} th_text;

TH_API th_text th_bytes_text(int64_t bytes);     /* "1.5 GiB" */
TH_API th_text th_count_text(int64_t count);     /* "124,439,808" */
TH_API th_text th_number_text(double value);     /* the shortest that reads back the same */
TH_API th_text th_duration_text(double seconds); /* "1.25 ms", "3.2 days" */

#endif
