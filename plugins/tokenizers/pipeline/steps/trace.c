/* Where in the first text each byte comes from, once a step has rewritten it. */
#include "steps.h"

#include "../text/unicode.h"
#include "metaspace.h"

#include <stdlib.h>

void add_origins(struct buffer *origins, struct origin origin, int64_t count)
{
    struct origin *room = buffer_room(origins, count * (int64_t)sizeof origin);
    if (!room)
        return;
    for (int64_t i = 0; i < count; i++)
        room[i] = origin;
    origins->bytes += count * (int64_t)sizeof origin;
}

static void copy_origins(struct buffer *origins, struct piece piece)
{
    buffer_add(origins, (struct span){(const char *)piece.origins,
                                      piece.span.bytes * (int64_t)sizeof *piece.origins});
}

/* What is put in comes from the character before `at`. */
static struct origin origin_before(struct piece piece, int64_t at)
{
    return at ? piece.origins[at - 1] : (struct origin){piece.origins->first, piece.origins->first};
}

void trace_replacement(struct piece piece, int64_t done, struct match match, struct span text,
                       struct buffer *origins)
{
    copy_origins(origins, piece_part(piece, done, match.start));
    if (match.found)
        add_origins(origins, origin_before(piece, match.end), text.bytes);
}

static void trace_characters(const struct step *step, struct piece piece, struct buffer *scratch,
                             struct buffer *origins)
{
    for (int64_t at = 0, start = 0; at < piece.span.bytes; start = at) {
        next_character(piece.span, &at);
        scratch->bytes = 0;
        step->map(scratch, span_part(piece.span, start, at));
        add_origins(origins, piece.origins[start], scratch->bytes);
    }
}

/* Part of a character's decomposition. */
struct part {
    int32_t character; /* -1 once the normal form has used it */
    int32_t leads;     /* 1 if it is the first part */
};

static struct span decompose(struct span text, int64_t *at, bool compatible, struct buffer *scratch)
{
    int64_t start = *at;
    next_character(text, at);
    scratch->bytes = 0;
    add_normal_form(scratch, span_part(text, start, *at), false, compatible);
    return buffer_span(scratch);
}

/* Uses up the parts of one character, and counts those that lead. */
static int use_parts(struct span decomposed, struct part **unused, const struct part *end)
{
    int leaders = 0;
    for (int64_t at = 0; at < decomposed.bytes;) {
        int32_t character = next_character(decomposed, &at);
        struct part *part = *unused;
        while (part < end && part->character != character)
            part++;
        if (part < end) {
            leaders += part->leads;
            part->character = -1;
        }
    }
    while (*unused < end && (*unused)->character < 0)
        ++*unused;
    return leaders;
}

/* As in `tokenizers`, origins stay in order when marks move: a new character takes the next one for
 * each leading part that it has, and keeps the first of them. */
static void trace_normal_form(const struct step *step, struct piece piece, struct span normal,
                              struct buffer *scratch, struct buffer *origins)
{
    struct buffer parts = {0};
    for (int64_t at = 0; at < piece.span.bytes;) {
        struct span decomposed = decompose(piece.span, &at, step->compatible, scratch);
        for (int64_t within = 0, leads = 1; within < decomposed.bytes; leads = 0) {
            struct part part = {next_character(decomposed, &within), (int32_t)leads};
            buffer_add(&parts, (struct span){(const char *)&part, sizeof part});
        }
    }
    origins->failed |= parts.failed || !parts.data;
    struct part *unused = (struct part *)parts.data;
    for (int64_t at = 0, start = 0, taken = 0; at < normal.bytes && !origins->failed; start = at) {
        int leaders = use_parts(decompose(normal, &at, false, scratch), &unused,
                                (struct part *)(parts.data + parts.bytes));
        add_origins(origins, origin_before(piece, taken + (leaders > 0)), at - start);
        while (leaders--)
            next_character(piece.span, &taken);
    }
    free(parts.data);
}

static void trace_marks(const struct step *step, struct piece piece, struct buffer *origins)
{
    struct span word;
    for (int64_t at = 0; (word = next_word(piece.span, &at)).bytes;) {
        if (needs_mark(piece.span, word, piece.continues))
            add_origins(origins, piece.origins[at - word.bytes], step->text.bytes);
        copy_origins(origins, piece_part(piece, at - word.bytes, at));
    }
}

/* As in `tokenizers`, each new character uses up some old ones, and has the origin of the first.
 * One that uses none has the origin of the old character before. */
struct tracer {
    struct piece piece;
    struct buffer *origins;
    int64_t used;        /* bytes of the piece */
    int64_t bytes, uses; /* of the latest new character, whose origin is yet to be added */
};

static void trace_next(struct tracer *tracer, int64_t bytes, int64_t uses)
{
    struct piece piece = tracer->piece;
    if (tracer->bytes)
        add_origins(tracer->origins, origin_before(piece, tracer->used + (tracer->uses > 0)),
                    tracer->bytes);
    for (; tracer->uses > 0; tracer->uses--)
        next_character(piece.span, &tracer->used);
    tracer->bytes = bytes;
    tracer->uses = uses;
}

/* The latest new character takes the old ones that are left over. If there is none yet, all later
 * origins lag behind, as they do in `tokenizers`. */
static void trace_part(struct tracer *tracer, struct span old, struct span new)
{
    int64_t unused = 0;
    for (int64_t at = 0; at < old.bytes; at++)
        unused += !continues_character(old.text[at]);
    for (int64_t at = 0, start = 0; at < new.bytes; start = at, unused--) {
        next_character(new, &at);
        trace_next(tracer, at - start, unused > 0);
    }
    if (tracer->bytes && unused > 0)
        tracer->uses += unused;
}

static void trace_charsmap(const struct step *step, struct piece piece, struct buffer *origins)
{
    struct tracer tracer = {piece, origins};
    for (struct substitution found = {0}; found.end < piece.span.bytes;) {
        int64_t done = found.end;
        charsmap_next(step->charsmap, piece.span, &found);
        struct span kept = span_part(piece.span, done, found.start);
        trace_part(&tracer, kept, kept);
        trace_part(&tracer, span_part(piece.span, found.start, found.end), found.text);
    }
    trace_next(&tracer, 0, 0);
}

void trace_conversion(const struct step *step, struct piece piece, struct span converted,
                      struct buffer *origins)
{
    struct buffer scratch = {0};
    if (step->kind == PREFIX) {
        add_origins(origins, *piece.origins, step->text.bytes);
        copy_origins(origins, piece);
    } else if (step->kind == MARK_WORDS) {
        trace_marks(step, piece, origins);
    } else if (step->map) {
        trace_characters(step, piece, &scratch, origins);
    } else if (span_equals(piece.span, converted)) {
        copy_origins(origins, piece);
    } else if (step->kind == CHARSMAP) {
        trace_charsmap(step, piece, origins);
    } else {
        trace_normal_form(step, piece, converted, &scratch, origins);
    }
    origins->failed |= scratch.failed;
    free(scratch.data);
}
