/* Which choice a label means. "3" may be a choice's text, or its place from 0 or from 1, so every
 * reading is kept until the rows have ruled out all but one, or all that are left agree. */
#include "dataset.h"

#include "../common/values.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *meaning;
} formats[LABEL_FORMATS] = {
    [AS_TEXT] = {"text", "a choice's text"},
    [FROM_0] = {"from_0", "a place from 0"},
    [FROM_1] = {"from_1", "a place from 1"},
    [AS_LETTER] = {"letter", "a capital letter"},
};

/* pandas writes 3 as 3.0. -1 for any other text. */
static double whole_number(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    const char *rest = text + digits;
    bool is_whole = digits && (!*rest || (*rest == '.' && !rest[1 + strspn(rest + 1, "0")]));
    return is_whole ? strtod(text, NULL) : -1;
}

static int find_text(th_arena *arena, struct names choices, const char *label)
{
    int same_number = -1;
    double number = whole_number(label);
    for (int i = 0; i < choices.count; i++) {
        const char *text = trimmed(arena, choices.items[i], strlen(choices.items[i]));
        if (strcmp(text, label) == 0)
            return i;
        if (same_number < 0 && number >= 0 && whole_number(text) == number)
            same_number = i;
    }
    return same_number;
}

static int choice_by(int format, th_arena *arena, struct names choices, const char *label)
{
    if (format == AS_TEXT)
        return find_text(arena, choices, label);
    bool is_letter = *label >= 'A' && *label <= 'Z' && !label[1];
    double place = format != AS_LETTER ? whole_number(label) - (format == FROM_1)
                   : is_letter         ? *label - 'A'
                                       : -1;
    return place >= 0 && place < choices.count ? (int)place : -1;
}

/* -1 if it is left to the rows. */
static int given_format(const th_dataset *d)
{
    for (int f = 0; f < LABEL_FORMATS; f++)
        if (th_config_is(d->request.params, "label_format", formats[f].name))
            return f;
    return -1;
}

/* Returns whether any format fits all the rows so far. If none does, nothing changes. */
static bool narrow(th_dataset *d, const struct question *q, const char *place)
{
    bool any = false;
    for (int f = 0; f < LABEL_FORMATS; f++)
        any |= !d->ruled_out[f] && q->labels[f] >= 0;
    for (int f = 0; any && f < LABEL_FORMATS; f++) {
        if (q->labels[f] < 0 && !d->ruled_out[f])
            d->ruled_out[f] = th_arena_printf(&d->arena, "%s", place);
        for (int other = f + 1; other < LABEL_FORMATS; other++)
            if (q->labels[f] != q->labels[other] && !d->differ[f][other])
                d->differ[f][other] = th_arena_printf(&d->arena, "%s", place);
    }
    return any;
}

th_status labels_read(th_dataset *d, struct question *q, const char *label, struct names names,
                      bool is_hellaswag, th_arena *scratch, th_error *error)
{
    th_path place = place_text(q->path, q->line);
    const char *text = trimmed(scratch, label, strlen(label));
    int shown = (int)th_utf8_length(label, (int64_t)strnlen(label, 40));
    int known = given_format(d) < 0 && is_hellaswag ? FROM_0 : given_format(d), fitting = -1;
    for (int f = 0; f < LABEL_FORMATS; f++) {
        int choice = names.count ? names_find(scratch, names, label)
                                 : choice_by(known < 0 ? f : known, scratch, q->choices, text);
        q->labels[f] = choice < q->choices.count ? choice : -1;
        fitting = fitting < 0 && q->labels[f] >= 0 ? f : fitting;
    }
    if (narrow(d, q, place.text))
        return d->arena.failed ? th_out_of_memory(error) : TH_OK;
    th_path start = th_path_of("%s: the label \"%.*s\"", place.text, shown, label);
    if (names.count)
        return th_fail(error, TH_BAD_INPUT, "%s names none of the choices; give one of %s",
                       start.text, names_text(scratch, names));
    if (known >= 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s names none of the %d choices as %s; correct it, or label_format",
                       start.text, q->choices.count, formats[known].meaning);
    if (fitting >= 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s can be %s, but that of %s cannot; write all the labels in one way",
                       start.text, formats[fitting].meaning, d->ruled_out[fitting]);
    return th_fail(error, TH_BAD_INPUT,
                   "%s names none of the %d choices; give the right one's place, or its capital "
                   "letter, or its text",
                   start.text, q->choices.count);
}

th_status labels_settle(th_dataset *d, th_error *error)
{
    int first = 0;
    while (d->ruled_out[first]) /* `narrow` always leaves one */
        first++;
    d->label_format = first;
    const char *place = NULL, *open = "";
    for (int f = first; f < LABEL_FORMATS; f++) {
        if (d->ruled_out[f])
            continue;
        place = place ? place : d->differ[first][f];
        open = th_arena_printf(&d->arena, "%s%s%s (%s)", open, *open ? " or " : "", formats[f].name,
                               formats[f].meaning);
    }
    if (!place)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: the label could mean more than one choice, and no other row settles it; "
                   "set %s.label_format to %s",
                   place, th_config_path(d->request.params).text, open);
}
