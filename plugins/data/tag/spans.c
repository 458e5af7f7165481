/* Entities as spans of characters, in the forms that annotation tools write: objects, spaCy's and
 * doccano's [start, end, type], and the `datasets` library's object of lists. */
#include "corpus.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"
#define COUNTING "count Unicode characters from 0, with end one past the last"

static const char *const starts[] = {"start", "start_offset", "start_char", "begin", NULL};
static const char *const ends[] = {"end", "end_offset", "end_char", NULL};
static const char *const types[] = {"label", "type",   "entity_group", "entity_type",
                                    "tag",   "labels", "entity",       NULL};
static const char *const texts[] = {"text", NULL};

/* An entity as the file has it. */
struct written {
    double start, end;
    const json_t *type, *text;
};

static json_t *member(json_t *object, const char *const *names)
{
    json_t *value = NULL;
    while (!value && *names)
        value = json_object_get(object, *names++);
    return value;
}

static size_t count_of(json_t *list)
{
    return json_array_size(json_is_object(list) ? member(list, starts) : list);
}

static const json_t *part_of(json_t *list, size_t index, const char *const *names, size_t position)
{
    json_t *item = json_array_get(list, index);
    return json_is_object(list)   ? json_array_get(member(list, names), index)
           : json_is_object(item) ? member(item, names)
                                  : json_array_get(item, position);
}

static bool is_whole(const json_t *number)
{
    return json_is_number(number) && json_number_value(number) == floor(json_number_value(number));
}

static bool take(json_t *list, size_t index, struct written *w)
{
    const json_t *start = part_of(list, index, starts, 0), *end = part_of(list, index, ends, 1);
    *w = (struct written){json_number_value(start), json_number_value(end),
                          part_of(list, index, types, 2), part_of(list, index, texts, SIZE_MAX)};
    if (json_array_size(w->type) == 1) /* Label Studio's */
        w->type = json_array_get(w->type, 0);
    return is_whole(start) && is_whole(end) && !value_is_blank(w->type) &&
           (json_is_string(w->type) || json_is_integer(w->type));
}

bool spans_are_in(json_t *list)
{
    return take(list, 0, &(struct written){0});
}

static int compare_places(const void *left, const void *right)
{
    const struct written *a = left, *b = right;
    double difference = a->start != b->start ? a->start - b->start : a->end - b->end;
    return (difference > 0) - (difference < 0);
}

/* A place in a text that only moves on. */
struct cursor {
    const char *text;
    int32_t byte, bytes;
    int64_t character;
};

/* Stops at the text's end. */
static int32_t advance(struct cursor *c, double character)
{
    for (; (double)c->character < character && c->byte < c->bytes; c->character++)
        for (c->byte++; c->byte < c->bytes && !starts_character(c->text[c->byte]);)
            c->byte++;
    return c->byte;
}

static struct entity without_spaces(const char *text, struct entity span)
{
    while (span.start < span.end && strchr(SPACES, text[span.start]))
        span.start++;
    while (span.start < span.end && strchr(SPACES, text[span.end - 1]))
        span.end--;
    return span;
}

/* An entity's own copy of its text shows up offsets in bytes or in UTF-16, and inclusive ends. */
static th_status check_text(const char *place, const struct written *w, const char *text,
                            struct entity span, th_error *error)
{
    const char *own = json_string_value(w->text);
    struct entity all =
        without_spaces(own, (struct entity){0, (int32_t)json_string_length(w->text)});
    int32_t bytes = span.end - span.start;
    if (!own || (all.end - all.start == bytes &&
                 memcmp(own + all.start, text + span.start, (size_t)bytes) == 0))
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: the entity \"%.*s\" is given as %.0f to %.0f, but the text has \"%.*s\" "
                   "there; " COUNTING,
                   place, (int)th_utf8_length(own, th_min(80, all.end)), own, w->start, w->end,
                   (int)th_utf8_length(text + span.start, th_min(80, bytes)), text + span.start);
}

static th_status add_span(struct source *s, const struct written *w, struct cursor *cursor,
                          struct passage *p, th_arena *scratch, th_error *error)
{
    th_path place = place_text(s->path, p->line);
    struct entity span = {advance(cursor, w->start)};
    span.end = advance(cursor, w->end);
    if (w->start < 0 || w->end > (double)cursor->character) {
        advance(cursor, INFINITY);
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the span from %.0f to %.0f is outside its text, which has %lld "
                       "characters; " COUNTING,
                       place.text, w->start, w->end, (long long)cursor->character);
    }
    span = without_spaces(p->text, span);
    if (span.start == span.end)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the span from %.0f to %.0f holds no text; " COUNTING, place.text,
                       w->start, w->end);
    TH_TRY(check_text(place.text, w, p->text, span, error));
    const char *type = value_text(scratch, w->type);
    TH_TRY(source_intern(s, &s->corpus->types, trimmed(scratch, type, strlen(type)), p->line,
                         &span.type, error));
    p->spans[p->span_count++] = span;
    return TH_OK;
}

static th_status add_spans(struct source *s, json_t *list, struct passage *p, th_arena *scratch,
                           th_error *error)
{
    size_t count = count_of(list);
    struct written *all = th_arena_alloc(scratch, count * sizeof *all);
    struct cursor cursor = {p->text, 0, p->bytes};
    if (!all || !(p->spans = th_arena_alloc(s->arena, count * sizeof *p->spans)))
        return th_out_of_memory(error);
    for (size_t i = 0; i < count; i++)
        if (!take(list, i, &all[i]))
            return th_fail(error, TH_BAD_INPUT,
                           "%s: entity %zu needs a start and an end, as integers, and a label; "
                           "write it as {\"start\": 0, \"end\": 5, \"label\": \"PER\"}",
                           place_text(s->path, p->line).text, i + 1);
    qsort(all, count, sizeof *all, compare_places);
    for (const struct written *w = all; w < all + count; w++) {
        if (w > all && compare_places(w - 1, w) == 0 && json_equal(w[-1].type, w->type))
            continue;
        if (w > all && w->start < w[-1].end)
            return th_fail(error, TH_BAD_INPUT,
                           "%s: the spans from %.0f to %.0f and from %.0f to %.0f overlap, but a "
                           "word takes one tag; keep one of them",
                           place_text(s->path, p->line).text, w[-1].start, w[-1].end, w->start,
                           w->end);
        TH_TRY(add_span(s, w, &cursor, p, scratch, error));
    }
    return scratch->failed ? th_out_of_memory(error) : TH_OK;
}

th_status spans_read(struct source *s, json_t *list, struct passage *p, th_error *error)
{
    if (!json_is_array(json_is_object(list) ? member(list, starts) : list))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: the entities are not a list; write them as [{\"start\": 0, \"end\": 5, "
                       "\"label\": \"PER\"}]",
                       place_text(s->path, p->line).text);
    th_arena scratch = {0};
    th_status status = count_of(list) ? add_spans(s, list, p, &scratch, error) : TH_OK;
    th_arena_free(&scratch);
    return status;
}
