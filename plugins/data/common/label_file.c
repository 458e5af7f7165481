/* Reading lists and maps of labels. */
#include "label_file.h"

#include "lines.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static long number_of(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    return *end || end == text ? -1 : number;
}

bool label_names_of(th_arena *arena, const th_config *value, struct names *names)
{
    int count = value && value->type & (TH_LIST | TH_MAP) ? th_config_length(value) : 0, filled = 0;
    const char **items = th_arena_alloc(arena, (size_t)count * sizeof *items);
    json_t *seen = json_object();
    arena->failed |= !seen;
    for (const th_config *item = count && items ? value->first : NULL; item && item->text;
         item = item->next) {
        bool by_name = item->key && item->type == TH_INTEGER;
        const char *name = composed(arena, by_name ? item->key : item->text);
        long number = item->key ? number_of(by_name ? item->text : item->key) : filled;
        if (number < 0 || number >= count || items[number] || !*name ||
            json_object_get(seen, name) || json_object_set_new(seen, name, json_null()) != 0)
            break;
        items[number] = name;
        filled++;
    }
    json_decref(seen);
    *names = (struct names){items, filled == count ? count : 0};
    return names->count > 0;
}

th_status label_file_read(th_arena *arena, const th_config *key, struct names *names,
                          th_error *error)
{
    const char *text;
    int64_t bytes;
    th_config *value = NULL;
    th_error problem = {0};
    *names = (struct names){0};
    if (th_read_file(arena, key->text, &text, &bytes, &problem) == TH_OK &&
        check_utf8(key->text, 1, text, bytes, &problem) == TH_OK) {
        text += strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
        text += strspn(text, " \t\r\n");
        if (*text == '{' || (*text == '[' && strchr(text, '"'))) {
            th_config_parse(arena, text, key->text, &value, &problem);
        } else {
            names_split(arena, names, text, "\n");
            value = names_list(arena, *names);
        }
    }
    if (problem.status != TH_OK) {
        th_config_fail(error, key, NULL, "%s", problem.message);
        return problem.status;
    }
    if (label_names_of(arena, value, names))
        return TH_OK;
    return arena->failed
               ? th_out_of_memory(error)
               : th_config_fail(error, key, NULL,
                                "%s must have each label once: one on each line, or as JSON, a "
                                "list or a map to the numbers from 0",
                                key->text);
}
