/* Where in the first text each byte comes from, once a step has rewritten it. */
#include "steps.h"

#include "../text/unicode.h"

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

void trace_conversion(const struct step *step, struct piece piece, struct span converted,
                      struct buffer *origins)
{
    struct buffer scratch = {0};
    if (step->kind == PREFIX) {
        add_origins(origins, *piece.origins, step->text.bytes);
        copy_origins(origins, piece);
    } else if (step->kind != NORMAL_FORM) {
        trace_characters(step, piece, &scratch, origins);
    } else if (span_equals(piece.span, converted)) {
        copy_origins(origins, piece);
    } else {
        trace_normal_form(step, piece, converted, &scratch, origins);
    }
    origins->failed |= scratch.failed;
    free(scratch.data);
}
