/* Timelines, as files in Chrome's trace format, which Perfetto and chrome://tracing show. */
#ifndef TRAINHOST_TRACE_H
#define TRAINHOST_TRACE_H

#include <trainhost/ops.h>

/* A stretch of time on one track: a thread, a queue or an engine. */
typedef struct th_span {
    const char *track;
    const th_node *node; /* null for other work, such as a transfer */
    const char *name;    /* null for the name of the node's op */
    double start;        /* in seconds, on any clock that the track's other spans share */
    double seconds;
    TH_RESERVED(4);
} th_span;

TH_API const char *th_span_name(const th_span *span);

/* Belongs to one thread at a time. */
typedef struct th_trace th_trace;

/* The file appears whole when it is closed. */
TH_API th_status th_trace_open(const char *path, th_trace **trace, th_error *error);
/* Keeps nothing of the span. A failure is reported by th_trace_close. */
TH_API void th_trace_add(th_trace *trace, const th_span *span);
/* Frees the trace, whatever it returns. Takes null. */
TH_API th_status th_trace_close(th_trace *trace, th_error *error);

#endif
