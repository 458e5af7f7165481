/* Chrome's trace format: a JSON list of events, with times in microseconds. */

#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/system.h>
#include <trainhost/trace.h>

struct th_trace {
    th_draft draft;
    th_arena arena;
    const char **tracks;
    int track_count;
    double origin; /* the first span's start */
};

static void write_string(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            fprintf(stream, "\\u%04x", (unsigned)*text);
        else
            fputc(*text, stream);
    }
    fputc('"', stream);
}

th_status th_trace_open(const char *path, th_trace **trace, th_error *error)
{
    th_trace *t = calloc(1, sizeof *t);
    th_status status = t ? th_draft_open(&t->draft, path, error) : th_out_of_memory(error);
    *trace = status == TH_OK ? t : NULL;
    if (*trace)
        fputs("{\"traceEvents\": [\n{\"ph\": \"M\", \"pid\": 0, \"name\": \"process_name\", "
              "\"args\": {\"name\": \"trainhost\"}}",
              t->draft.stream);
    else
        free(t);
    return status;
}

/* A track is a thread, named by an event of its own. */
static int track_number(th_trace *t, const char *name)
{
    for (int i = 0; i < t->track_count; i++)
        if (strcmp(t->tracks[i], name) == 0)
            return i;
    const char **tracks = th_arena_grow(&t->arena, t->tracks, t->track_count, sizeof *tracks);
    if (!tracks)
        return 0;
    t->tracks = tracks;
    tracks[t->track_count] = th_arena_printf(&t->arena, "%s", name);
    fprintf(t->draft.stream,
            ",\n{\"ph\": \"M\", \"pid\": 0, \"tid\": %d, \"name\": \"thread_name\", "
            "\"args\": {\"name\": ",
            t->track_count);
    write_string(t->draft.stream, name);
    fputs("}}", t->draft.stream);
    return t->track_count++;
}

static void write_node(FILE *stream, const th_node *node)
{
    fprintf(stream, ", \"cat\": \"%s\", \"args\": {\"scope\": ", th_phase_name(node->phase));
    write_string(stream, node->scope);
    fputs(", \"inputs\": \"", stream);
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (node->inputs[i])
            fprintf(stream, "%s%s", i ? " " : "", th_shape_text(node->inputs[i]->shape).text);
    th_cost cost = th_node_cost(node);
    fprintf(stream, "\", \"flops\": %.0f, \"bytes\": %.0f}", cost.flops, cost.bytes);
}

void th_trace_add(th_trace *t, const th_span *span)
{
    TH_IN_C_LOCALE();
    FILE *stream = t->draft.stream;
    if (t->track_count == 0)
        t->origin = span->start;
    int track = track_number(t, span->track);
    fprintf(stream, ",\n{\"ph\": \"X\", \"pid\": 0, \"tid\": %d, \"ts\": %.3f, \"dur\": %.3f, ",
            track, (span->start - t->origin) * 1e6, span->seconds * 1e6);
    fputs("\"name\": ", stream);
    write_string(stream, th_span_name(span));
    if (span->node)
        write_node(stream, span->node);
    fputc('}', stream);
}

th_status th_trace_close(th_trace *t, th_error *error)
{
    if (!t)
        return TH_OK;
    fputs("\n]}\n", t->draft.stream);
    if (t->arena.failed)
        th_draft_discard(&t->draft);
    th_status status =
        t->arena.failed ? th_out_of_memory(error) : th_draft_commit(&t->draft, error);
    th_arena_free(&t->arena);
    free(t);
    return status;
}

const char *th_span_name(const th_span *span)
{
    return span->name ? span->name : span->node ? th_op_name(span->node->op) : "other";
}
