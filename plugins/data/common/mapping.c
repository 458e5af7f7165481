/* Reading and applying the key `columns`. */
#include "mapping.h"

#include "values.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>

#define JOINT "\n\n"

enum { MOST_TYPOS = 2 };

static const th_config *first_entry(const th_config *params)
{
    const th_config *map = th_config_get(params, "columns");
    return map && map->type == TH_MAP ? map->first : NULL;
}

static th_status check_entry(const th_config *entry, bool headless, th_error *error)
{
    if (entry->type == TH_NULL || (entry->type == TH_LIST && !entry->first))
        return th_config_fail(error, entry, NULL, "names no column; give the file's name for it");
    for (const th_config *column = th_config_first(entry); column;
         column = th_config_next(entry, column)) {
        if (column->type & (TH_NULL | TH_LIST | TH_MAP) ||
            (column->type == TH_INTEGER && column->integer < 0))
            return th_config_fail(
                error, entry, NULL,
                "expected a column's name, its position from 0, or a list of them");
        if (headless && column->type != TH_INTEGER)
            return th_config_fail(error, entry, NULL,
                                  "is a name, but others are positions, which are for a file with "
                                  "no header; give only names or only positions");
    }
    return TH_OK;
}

static th_status refuse_unknown(const th_config *entry, struct names ours, th_error *error)
{
    th_arena arena = {0};
    th_key *keys = th_arena_alloc(&arena, ((size_t)ours.count + 1) * sizeof *keys);
    for (int i = 0; keys && i < ours.count; i++)
        keys[i].name = ours.items[i];
    int edits;
    const th_key *nearest = th_key_nearest((const th_key *[]){keys, NULL}, entry->key, &edits);
    if (nearest && edits <= MOST_TYPOS && (size_t)edits * 2 < strlen(entry->key))
        th_config_fail(error, entry, NULL, "unknown; did you mean %s?", nearest->name);
    else
        th_config_fail(error, entry, NULL,
                       "unknown; write our name first and the file's after it. Ours are %s",
                       names_text(&arena, ours));
    th_arena_free(&arena);
    return TH_BAD_INPUT;
}

th_status mapping_check(const th_config *params, struct names ours, th_error *error)
{
    for (const th_config *entry = first_entry(params); entry; entry = entry->next) {
        TH_TRY(check_entry(entry, mapping_denies_header(params), error));
        int at = 0;
        while (at < ours.count && strcmp(ours.items[at], entry->key) != 0)
            at++;
        if (at == ours.count)
            return refuse_unknown(entry, ours, error);
    }
    return TH_OK;
}

bool mapping_has(const th_config *params, const char *ours)
{
    return first_entry(params) && th_config_get(th_config_get(params, "columns"), ours);
}

bool mapping_denies_header(const th_config *params)
{
    const th_config *given = th_config_get(params, "columns");
    for (const th_config *entry = first_entry(params); entry; entry = entry->next)
        if (th_config_first(entry) && th_config_first(entry)->type == TH_INTEGER)
            return true;
    return given && given->type != TH_MAP;
}

/* A flag gives "a,b" as one string. */
struct names mapping_header(th_arena *arena, const th_config *params)
{
    const th_config *given = th_config_get(params, "columns");
    struct names names = {0};
    if (given && given->type == TH_LIST)
        for (const th_config *name = given->first; name; name = name->next)
            names_add(arena, &names, name->text ? name->text : "");
    else if (given && given->type != TH_MAP)
        names_split(arena, &names, given->text, ",");
    return names;
}

void mapping_add_theirs(th_arena *arena, const th_config *params, struct names *names)
{
    for (const th_config *entry = first_entry(params); entry; entry = entry->next)
        for (const th_config *column = th_config_first(entry); column;
             column = th_config_next(entry, column))
            names_add(arena, names, column->text);
}

static json_t *at_position(json_t *row, int64_t position)
{
    void *item = json_object_iter(row);
    while (item && position-- > 0)
        item = json_object_iter_next(row, item);
    return item ? json_object_iter_value(item) : NULL;
}

/* A name with a dot in it may be a column's own, so the whole is tried first. */
static json_t *at_path(json_t *value, const char *path)
{
    char *end;
    json_t *found = row_get(value, path);
    if (!found && json_is_array(value) && *path >= '0' && *path <= '9') {
        json_t *item = json_array_get(value, strtoul(path, &end, 10));
        found = *end ? NULL : item;
    }
    const char *dot = strchr(path, '.');
    if (found || !dot)
        return found;
    json_t *inner = at_path(value, th_path_of("%.*s", (int)(dot - path), path).text);
    return inner ? at_path(inner, dot + 1) : NULL;
}

json_t *mapping_source(json_t *row, const th_config *column)
{
    return column->type == TH_INTEGER ? at_position(row, column->integer)
                                      : at_path(row, column->text);
}

/* The texts of those columns that have one, as paragraphs. */
static json_t *joined(json_t *row, const th_config *columns)
{
    th_arena arena = {0};
    const char *all = "";
    for (const th_config *column = columns->first; column; column = column->next) {
        const char *text = value_text(&arena, mapping_source(row, column));
        if (*text)
            all = th_arena_printf(&arena, "%s%s%s", all, *all ? JOINT : "", text);
    }
    json_t *value = arena.failed ? NULL : json_string(all);
    th_arena_free(&arena);
    return value;
}

static void remove_column(json_t *row, const json_t *value, const char *name)
{
    for (void *item = json_object_iter(row); item; item = json_object_iter_next(row, item))
        if (json_object_iter_value(item) == value &&
            strcasecmp(json_object_iter_key(item), name) == 0) {
            json_object_del(row, json_object_iter_key(item));
            return;
        }
}

static bool has_any(json_t *row, const th_config *columns)
{
    const th_config *column = columns->first;
    while (column && !mapping_source(row, column))
        column = column->next;
    return column;
}

/* All are looked up before any is renamed, so that two columns can swap names. */
static bool apply(const th_config *params, json_t *row, bool joins_absent)
{
    if (!first_entry(params))
        return true;
    json_t *ours = json_object();
    int failed = !ours;
    for (const th_config *entry = first_entry(params); entry && !failed; entry = entry->next) {
        bool several = entry->type == TH_LIST;
        if (several && !joins_absent && !has_any(row, entry))
            continue;
        json_t *value = several ? joined(row, entry) : json_incref(mapping_source(row, entry));
        if (value || several)
            failed = json_object_set_new(ours, entry->key, value);
    }
    for (const th_config *entry = first_entry(params); entry && !failed; entry = entry->next)
        for (const th_config *column = th_config_first(entry); column;
             column = th_config_next(entry, column))
            remove_column(row, row_get(row, column->text), column->text);
    failed = failed || json_object_update(row, ours);
    json_decref(ours);
    return !failed;
}

bool mapping_apply(const th_config *params, json_t *row)
{
    return apply(params, row, true);
}

bool mapping_apply_present(const th_config *params, json_t *row)
{
    return apply(params, row, false);
}
