/* Running the normalizer's and the pre-tokenizer's steps. */
#include "steps.h"

#include "../models/known.h"
#include "../text/unicode.h"
#include "bert.h"
#include "metaspace.h"

#include <stdlib.h>

bool workbench_open(struct workbench *bench)
{
    *bench = (struct workbench){0};
    return matcher_open(&bench->matcher);
}

void workbench_close(struct workbench *bench)
{
    matcher_close(&bench->matcher);
    for (int i = 0; i < MAX_STEPS; i++) {
        free(bench->buffers[i].data);
        free(bench->origins[i].data);
    }
}

static struct piece strip(const struct step *step, struct piece piece)
{
    int64_t start = step->left && !piece.continues ? leading_space(piece.span) : 0;
    int64_t end = piece.span.bytes - (step->right ? trailing_space(piece.span) : 0);
    return piece_part(piece, start, th_max(start, end));
}

static bool takes_prefix(const struct step *step, struct piece piece)
{
    return !piece.continues && (piece.head || !step->first_only) &&
           !(step->unless_present && span_starts(piece.span, step->text));
}

static void convert(const struct step *step, struct piece piece, struct buffer *out)
{
    struct span text = piece.span;
    out->bytes = 0;
    if (step->kind == NORMAL_FORM) {
        add_normal_form(out, text, step->composed, step->compatible);
    } else if (step->kind == CHARSMAP) {
        add_substituted(out, step->charsmap, text);
    } else if (step->kind == MARK_WORDS) {
        add_marked_words(out, text, piece.continues);
    } else if (step->map) {
        step->map(out, text);
    } else {
        buffer_add(out, step->text);
        buffer_add(out, text);
    }
}

/* A replacement counts as coming from the last character that it replaces. */
static th_status replace(const struct step *step, struct workbench *bench, struct piece piece,
                         struct buffer *out, struct buffer *origins, int64_t *head)
{
    struct match match = {0};
    do {
        int64_t done = match.end;
        TH_TRY(pattern_next(&step->pattern, &bench->matcher, piece.span, &match, bench->error));
        struct piece kept = piece_part(piece, done, match.start);
        buffer_add(out, kept.span);
        *head += kept.head;
        if (piece.origins)
            trace_replacement(piece, done, match, step->text, origins);
        if (match.found) {
            buffer_add(out, step->text);
            *head += piece.head && match.end <= piece.head ? step->text.bytes : 0;
        }
    } while (match.found);
    return TH_OK;
}

static th_status rewrite(const struct steps *steps, int number, struct workbench *bench,
                         struct piece *piece)
{
    const struct step *step = &steps->items[number];
    struct buffer *out = &bench->buffers[number], *origins = &bench->origins[number];
    int64_t head = 0;
    if (step->kind == STRIP)
        *piece = strip(step, *piece);
    if (step->kind == STRIP || (step->kind == PREFIX && !takes_prefix(step, *piece)))
        return TH_OK;
    *out = (struct buffer){out->data, .capacity = out->capacity};
    *origins = (struct buffer){origins->data, .capacity = origins->capacity};
    if (step->kind == REPLACE) {
        TH_TRY(replace(step, bench, *piece, out, origins, &head));
    } else {
        if (piece->head) {
            convert(step, piece_part(*piece, 0, piece->head), out);
            /* What a charsmap drops from the start leaves its origin to the next character. */
            head = th_max(out->bytes, step->kind == CHARSMAP);
        }
        convert(step, *piece, out);
        if (piece->origins)
            trace_conversion(step, *piece, buffer_span(out), origins);
    }
    struct span text = buffer_span(out);
    /* Composing may have joined the head to what follows it. */
    while (head < text.bytes && continues_character(text.text[head]))
        head++;
    *piece = (struct piece){text, th_min(head, text.bytes), piece->continues,
                            piece->origins ? (const struct origin *)origins->data : NULL};
    return out->failed || origins->failed ? th_out_of_memory(bench->error) : TH_OK;
}

th_status normalize(const struct steps *steps, struct workbench *bench, struct piece *piece)
{
    for (int number = 0; number < steps->count && piece->span.bytes; number++)
        TH_TRY(rewrite(steps, number, bench, piece));
    return TH_OK;
}

struct run {
    const struct steps *steps;
    struct workbench *bench;
    struct word_sink sink;
};

static th_status split(const struct run *run, int number, const struct piece *piece);
static th_status cut_words(const struct run *run, int number, const struct piece *piece);

static inline th_status run_from(const struct run *run, int number, struct piece piece)
{
    for (; piece.span.bytes; number++) {
        if (number == run->steps->count)
            return run->sink.take(run->sink.context, &piece, &piece.span, 1);
        if (run->steps->items[number].kind == SPLIT)
            return split(run, number, &piece);
        if (run->steps->items[number].kind == WORDS)
            return cut_words(run, number, &piece);
        TH_TRY(rewrite(run->steps, number, run->bench, &piece));
    }
    return TH_OK;
}

static th_status cut_words(const struct run *run, int number, const struct piece *piece)
{
    word_rule *rule = run->steps->items[number].rule;
    const char *text = piece->span.text, *end = text + piece->span.bytes;
    for (const char *at = text; at < end;) {
        struct span words[WORD_BATCH];
        int count = 0;
        for (; count < WORD_BATCH && at < end; at += words[count++].bytes)
            words[count] = (struct span){at, rule(at, end) - at};
        if (run->steps->items[number].drops_space && !(count = drop_space(words, count)))
            continue;
        if (number + 1 == run->steps->count) {
            TH_TRY(run->sink.take(run->sink.context, piece, words, count));
            continue;
        }
        for (int i = 0; i < count; i++) {
            int64_t start = words[i].text - text;
            TH_TRY(run_from(run, number + 1, piece_part(*piece, start, start + words[i].bytes)));
        }
    }
    return TH_OK;
}

/* A split sees its piece as parts: the matches, and the gaps between them. */
struct parts {
    int64_t start, end; /* of those that have been joined, and not yet passed on */
    bool delimiter;     /* what the last one was */
};

static bool joins(enum behavior behavior, bool last_was_delimiter, bool delimiter)
{
    return behavior == CONTIGUOUS ? last_was_delimiter == delimiter
           : behavior == MERGED_WITH_PREVIOUS
               ? !last_was_delimiter && delimiter
               : behavior == MERGED_WITH_NEXT && last_was_delimiter && !delimiter;
}

static inline th_status add_part(const struct run *run, int number, const struct piece *piece,
                                 struct parts *parts, int64_t end, bool matched)
{
    const struct step *step = &run->steps->items[number];
    bool delimiter = matched != step->invert;
    if (!joins(step->behavior, parts->delimiter, delimiter)) {
        TH_TRY(run_from(run, number + 1, piece_part(*piece, parts->start, parts->end)));
        parts->start = step->behavior == REMOVED && delimiter ? end : parts->end;
    }
    parts->end = end;
    parts->delimiter = delimiter;
    return TH_OK;
}

static th_status split(const struct run *run, int number, const struct piece *piece)
{
    const struct pattern *pattern = &run->steps->items[number].pattern;
    struct parts parts = {0};
    struct match match = {0};
    do {
        TH_TRY(pattern_next(pattern, &run->bench->matcher, piece->span, &match, run->bench->error));
        if (match.start > parts.end)
            TH_TRY(add_part(run, number, piece, &parts, match.start, false));
        if (match.found)
            TH_TRY(add_part(run, number, piece, &parts, match.end, true));
    } while (match.found);
    return run_from(run, number + 1, piece_part(*piece, parts.start, parts.end));
}

th_status pre_tokenize(const struct steps *steps, struct workbench *bench, struct piece piece,
                       struct word_sink sink)
{
    return run_from(&(struct run){steps, bench, sink}, 0, piece);
}
