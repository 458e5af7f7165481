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
TH_API th_text th_rate_text(double rate); /* three digits at least: "0.0312", "45.6", "12,345" */

/* The bytes in a size such as "80GB" or "1.5 MiB"; or 0 if the text is not one. */
TH_API int64_t th_parse_bytes(const char *text);

/* The length of the control character that starts a text, which could steer a terminal; or 0. */
TH_API int th_control_bytes(const char *text);

#endif
