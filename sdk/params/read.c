/* YAML into a tree of params. It works from libyaml's events, so that a file past the limits is
 * refused as soon as it passes them. */
#include "scalar.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/system.h>
#include <yaml.h>

enum { MAX_DEPTH = 32, MAX_NODES = 20000, MAX_FILE_BYTES = 1 << 20, MAX_TEXT_BYTES = 8 << 20 };

#define NO_BREAK_SPACE "\u00A0"
#define PASTED_SPACE "a no-break space, as text from a web page may: retype it"

/* An entry of a tsearch tree, which finds a map's keys or a file's anchors without a scan. */
struct named {
    const char *name;
    th_config *value;
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *text, *origin;
    bool has_lines;
    int nodes;
    size_t text_bytes;
    void *anchors; /* a tree of struct named */
    th_arena *arena;
    th_error *error;
    th_error *repeats; /* null if a key that is written twice is an error */
};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct named *)a)->name, ((const struct named *)b)->name);
}

/* A new entry has no value. Null if memory runs out. */
static struct named *entry_for(th_arena *arena, void **tree, const char *name)
{
    struct named *fresh = th_arena_copy(arena, &(struct named){name}, sizeof *fresh);
    struct named **found = fresh ? tsearch(fresh, tree, by_name) : NULL;
    arena->failed |= !found;
    return found ? *found : NULL;
}

static void leave_to_arena(void *entry)
{
    (void)entry;
}

static th_status fail_at(const struct reader *r, size_t line, const char *cause)
{
    if (!r->has_lines)
        return th_fail(r->error, TH_BAD_INPUT, "%s: %s", r->origin, cause);
    return th_fail(r->error, TH_BAD_INPUT, "%s:%zu: %s", r->origin, line + 1, cause);
}

static th_status fail_here(const struct reader *r, const char *cause)
{
    return fail_at(r, r->event.start_mark.line, cause);
}

static size_t line_at(const struct reader *r, size_t offset)
{
    size_t line = 0;
    for (size_t i = 0; i < offset; i++)
        line += r->text[i] == '\n';
    return line;
}

static th_status fail_syntax(const struct reader *r)
{
    const yaml_parser_t *parser = &r->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return th_out_of_memory(r->error);
    if (parser->error == YAML_READER_ERROR)
        return fail_at(r, line_at(r, parser->problem_offset),
                       th_arena_printf(r->arena, "%s; save it as UTF-8 text", parser->problem));
    const char *hint = "", *space = strstr(r->text, NO_BREAK_SPACE);
    size_t space_line = space ? line_at(r, (size_t)(space - r->text)) : SIZE_MAX;
    if (strstr(parser->problem, "tab") || strstr(parser->problem, "cannot start any token"))
        hint = "; indent with spaces, not tabs, and quote a value that starts with a symbol";
    else if (space_line <= parser->problem_mark.line)
        hint = th_arena_printf(r->arena, "; line %zu has " PASTED_SPACE, space_line + 1);
    else if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        hint = th_arena_printf(r->arena, " (%s that starts on line %zu)", parser->context,
                               parser->context_mark.line + 1);
    return fail_at(r, parser->problem_mark.line,
                   th_arena_printf(r->arena, "not valid YAML: %s%s", parser->problem, hint));
}

static th_status advance(struct reader *r)
{
    yaml_event_delete(&r->event);
    return yaml_parser_parse(&r->parser, &r->event) ? TH_OK : fail_syntax(r);
}

static th_status check_limits(struct reader *r, int depth)
{
    if (depth > MAX_DEPTH)
        return fail_here(r, th_arena_printf(r->arena, "nested more than %d deep", MAX_DEPTH));
    if (++r->nodes > MAX_NODES)
        return fail_here(
            r, th_arena_printf(r->arena, "more than %d values, aliases included", MAX_NODES));
    if (r->text_bytes > MAX_TEXT_BYTES)
        return fail_here(
            r, th_arena_printf(r->arena, "aliases make over %d MiB of text", MAX_TEXT_BYTES >> 20));
    return TH_OK;
}

/* An alias counts as all that it stands for, where it stands. */
static th_status check_expansion(struct reader *r, const th_config *value, int depth)
{
    r->text_bytes +=
        (value->key ? strlen(value->key) : 0) + (value->text ? strlen(value->text) : 0);
    TH_TRY(check_limits(r, depth));
    for (const th_config *child = value->first; child; child = child->next)
        TH_TRY(check_expansion(r, child, depth + 1));
    return TH_OK;
}

static th_status read_value(struct reader *r, int depth, th_config **value);

static th_status read_alias(struct reader *r, int depth, th_config **value)
{
    const char *name = (const char *)r->event.data.alias.anchor;
    struct named **anchor = tfind(&(struct named){name}, &r->anchors, by_name);
    if (!anchor)
        return fail_here(r, th_arena_printf(r->arena, "*%s: no anchor &%s above it", name, name));
    TH_TRY(check_expansion(r, (*anchor)->value, depth));
    *value = th_config_copy(r->arena, (*anchor)->value);
    return *value ? TH_OK : th_out_of_memory(r->error);
}

/* A list or map that is being read. th_config_put would walk it again for every item. */
struct collection {
    th_config *node;
    th_config **end; /* where the next item is linked */
    void *keys;      /* a tree of struct named */
};

static void append(struct collection *c, const char *key, th_config *value)
{
    if (!value)
        return;
    value->key = key;
    value->parent = c->node;
    *c->end = value;
    c->end = &value->next;
}

static th_status read_list(struct reader *r, int depth, struct collection *list)
{
    for (;;) {
        TH_TRY(advance(r));
        if (r->event.type == YAML_SEQUENCE_END_EVENT)
            return TH_OK;
        th_config *item = NULL;
        TH_TRY(read_value(r, depth + 1, &item));
        append(list, NULL, item);
    }
}

/* "<<: *other" lends the keys that the map does not set itself. */
static th_status merge(struct reader *r, struct collection *map)
{
    const th_config *lenders = th_config_find(map->node, "<<");
    for (const th_config *lender = th_config_first(lenders); lender;
         lender = th_config_next(lenders, lender)) {
        if (lender->type != TH_MAP)
            return fail_at(r, (size_t)lenders->line - 1, "<< needs a map, or a list of maps");
        for (const th_config *child = lender->first; child; child = child->next) {
            struct named *entry = entry_for(r->arena, &map->keys, child->key);
            if (entry && !entry->value)
                append(map, child->key, entry->value = th_config_copy(r->arena, child));
        }
    }
    th_config_put(map->node, "<<", NULL);
    return TH_OK;
}

static bool is_plain(const struct reader *r)
{
    return r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool is_between(const char *text, const char *opening, const char *closing)
{
    size_t length = strlen(text);
    return strncmp(text, opening, strlen(opening)) == 0 && length >= strlen(closing) &&
           strcmp(text + length - strlen(closing), closing) == 0;
}

static th_status report_repeat(struct reader *r, const th_config *earlier, int line)
{
    const char *repeat = th_arena_printf(r->arena, "%s: already set on line %d; keep one",
                                         earlier->key, (int)th_max(1, earlier->line));
    if (!r->repeats)
        return fail_here(r, repeat);
    th_fail(r->repeats, TH_BAD_INPUT, "%s:%d: %s", r->origin, line, repeat);
    return TH_OK;
}

static th_status read_map(struct reader *r, int depth, struct collection *map)
{
    for (;;) {
        TH_TRY(advance(r));
        if (r->event.type == YAML_MAPPING_END_EVENT)
            return merge(r, map);
        if (r->event.type != YAML_SCALAR_EVENT)
            return fail_here(r, "a key must be a plain name");
        const char *key = th_arena_printf(r->arena, "%s", r->event.data.scalar.value);
        if (strstr(key, NO_BREAK_SPACE) && is_plain(r))
            return fail_here(r, "has " PASTED_SPACE);
        int line = r->has_lines ? (int)r->event.start_mark.line + 1 : 0;
        struct named *entry = entry_for(r->arena, &map->keys, key);
        if (r->arena->failed || !entry)
            return th_out_of_memory(r->error);
        const th_config *earlier = entry->value;
        if (earlier)
            TH_TRY(report_repeat(r, earlier, line));
        TH_TRY(advance(r));
        TH_TRY(read_value(r, depth + 1, &entry->value));
        entry->value->line = line;
        if (!earlier) {
            append(map, key, entry->value);
            continue;
        }
        th_config_put(map->node, key, entry->value);
        if (map->end == &earlier->next)
            map->end = &entry->value->next;
    }
}

static th_status read_collection(struct reader *r, int depth, th_config *node)
{
    struct collection c = {node, &node->first};
    node->type = r->event.type == YAML_MAPPING_START_EVENT ? TH_MAP : TH_LIST;
    th_status status = node->type == TH_MAP ? read_map(r, depth, &c) : read_list(r, depth, &c);
    tdestroy(c.keys, leave_to_arena);
    return status;
}

static th_status read_scalar(struct reader *r, th_config *node)
{
    const char *text = (const char *)r->event.data.scalar.value;
    const char *tag = (const char *)r->event.data.scalar.tag;
    if (strlen(text) != r->event.data.scalar.length)
        return fail_here(r, "a value holds a NUL character");
    if (tag && strncmp(tag, "tag:yaml.org,2002:", strlen("tag:yaml.org,2002:")) != 0)
        return fail_here(r, th_arena_printf(r->arena, "unknown tag %s; write the value", tag));
    if (is_plain(r) &&
        (is_between(text, "\u201C", "\u201D") || is_between(text, "\u2018", "\u2019")))
        return fail_here(r, "a value is in curly quotes; retype them as straight ones, or put "
                            "those around them if they are part of it");
    node->text = th_arena_printf(r->arena, "%s", text);
    if (tag ? strcmp(tag, YAML_STR_TAG) != 0 : is_plain(r))
        scalar_classify(node);
    return TH_OK;
}

static const yaml_char_t *anchor_of(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return event->data.scalar.anchor;
    return event->type == YAML_MAPPING_START_EVENT ? event->data.mapping_start.anchor
                                                   : event->data.sequence_start.anchor;
}

static th_status read_value(struct reader *r, int depth, th_config **value)
{
    if (r->event.type == YAML_ALIAS_EVENT)
        return read_alias(r, depth, value);
    TH_TRY(check_limits(r, depth));
    th_config *node = *value = th_config_new(r->arena, TH_STRING, NULL, r->origin);
    if (!node)
        return th_out_of_memory(r->error);
    node->line = r->has_lines ? (int)r->event.start_mark.line + 1 : 0;
    const yaml_char_t *label = anchor_of(&r->event);
    const char *name = label ? th_arena_printf(r->arena, "%s", label) : NULL;

    TH_TRY(r->event.type == YAML_SCALAR_EVENT ? read_scalar(r, node)
                                              : read_collection(r, depth, node));
    struct named *anchor = name ? entry_for(r->arena, &r->anchors, name) : NULL;
    if (anchor)
        anchor->value = node;
    return TH_OK;
}

static th_status read_stream(struct reader *r, th_config **root)
{
    *root = th_config_new(r->arena, TH_NULL, "", r->origin);
    for (bool seen = false; r->event.type != YAML_STREAM_END_EVENT;) {
        TH_TRY(advance(r));
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        size_t line = r->event.start_mark.line;
        th_config *document = NULL;
        TH_TRY(advance(r));
        TH_TRY(read_value(r, 0, &document));
        if (!document || document->type == TH_NULL)
            continue;
        if (seen)
            return fail_at(r, line, "a second YAML document starts here; remove the ---");
        seen = true;
        *root = document;
    }
    return r->arena->failed ? th_out_of_memory(r->error) : TH_OK;
}

static th_status read_text(struct reader r, size_t length, th_config **root)
{
    if (!yaml_parser_initialize(&r.parser)) {
        r.arena->failed = true;
        return th_out_of_memory(r.error);
    }
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)r.text, length);
    th_status status = read_stream(&r, root);
    r.arena->failed |= r.parser.error == YAML_MEMORY_ERROR; /* some callers look only there */
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    tdestroy(r.anchors, leave_to_arena);
    return status;
}

th_status th_config_parse(th_arena *arena, const char *yaml, const char *origin, th_config **value,
                          th_error *error)
{
    struct reader r = {.text = yaml, .origin = origin, .arena = arena, .error = error};
    return read_text(r, strlen(yaml), value);
}

static void forget_origin(th_config *value)
{
    value->file = NULL;
    for (th_config *child = value->first; child; child = child->next)
        forget_origin(child);
}

th_config *th_config_putf(th_arena *arena, th_config *parent, const char *key, const char *format,
                          ...)
{
    TH_IN_C_LOCALE();
    char *yaml;
    va_list arguments;
    va_start(arguments, format);
    bool printed = vasprintf(&yaml, format, arguments) >= 0;
    va_end(arguments);
    arena->failed |= !printed;
    if (!printed)
        return NULL;
    th_config *value = NULL;
    if (th_config_parse(arena, yaml, "", &value, &(th_error){0}) != TH_OK)
        value = th_config_new(arena, TH_STRING, yaml, NULL);
    free(yaml);
    if (value)
        forget_origin(value);
    th_config_put(parent, key, value);
    return value;
}

th_status th_config_load(th_arena *arena, const char *path, th_config **root, th_error *error)
{
    return th_config_load_repeats(arena, path, root, NULL, error);
}

th_status th_config_load_repeats(th_arena *arena, const char *path, th_config **root,
                                 th_error *repeats, th_error *error)
{
    char *text = th_arena_alloc(arena, MAX_FILE_BYTES + 1);
    if (!text)
        return th_out_of_memory(error);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return th_fail_errno(error, TH_BAD_INPUT, path, "open");
    size_t length = fread(text, 1, MAX_FILE_BYTES + 1, file);
    th_status status = ferror(file) ? th_fail_errno(error, TH_BAD_INPUT, path, "read") : TH_OK;
    fclose(file);
    TH_TRY(status);
    if (length > MAX_FILE_BYTES)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is over 1 MiB, which no file of settings is; check the path", path);
    struct reader r = {.text = text,
                       .origin = th_arena_printf(arena, "%s", path),
                       .has_lines = true,
                       .arena = arena,
                       .error = error,
                       .repeats = repeats};
    return read_text(r, length, root);
}
