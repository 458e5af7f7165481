/* The labels asset: {"problem_type": ..., "names": [...]}. */
#include "labels.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>
#include <trainhost/private/checkpoint.h>

#define ASSET "labels"

static th_status parse(const char *text, th_arena *arena, th_labels *labels, th_error *error)
{
    const char *type;
    json_t *root = text ? json_loads(text, 0, NULL) : NULL, *names;
    *labels = (th_labels){TH_SINGLE_LABEL};
    if (root && json_unpack(root, "{s:s, s:o}", "problem_type", &type, "names", &names) == 0) {
        labels->problem_type = th_arena_printf(arena, "%s", type);
        labels->names = th_arena_alloc(arena, json_array_size(names) * sizeof *labels->names);
        for (const char *name;
             labels->names &&
             (name = json_string_value(json_array_get(names, (size_t)labels->count)));)
            labels->names[labels->count++] = th_arena_printf(arena, "%s", name);
    }
    json_decref(root);
    return arena->failed || (text && !root) ? th_out_of_memory(error) : TH_OK;
}

th_status th_labels_get(const th_host *host, th_arena *arena, th_labels *labels, th_error *error)
{
    return parse(host->asset(ASSET, &(size_t){0}), arena, labels, error);
}

th_status labels_of_checkpoint(const th_checkpoint *source, th_arena *arena, th_labels *labels,
                               th_error *error)
{
    const char *text;
    *labels = source->published.labels;
    if (source->format)
        return TH_OK;
    TH_TRY(checkpoint_asset(source, ASSET, arena, &text, error));
    return parse(text, arena, labels, error);
}

bool is_placeholder(const char *name, int number)
{
    return strcmp(name, th_path_of("%d", number).text) == 0 ||
           strcmp(name, th_path_of("LABEL_%d", number).text) == 0;
}

th_status th_labels_of_model(const th_host *host, const th_config *params, th_labels *labels,
                             th_error *error)
{
    static const char *const types[] = {TH_SINGLE_LABEL, TH_MULTI_LABEL, TH_REGRESSION};
    th_arena arena = {0};
    th_labels kept;
    th_status status = th_labels_get(host, &arena, &kept, error);
    int count = (int)th_config_number_or(params, "num_labels", kept.count ? kept.count : 2);
    const char *type = th_config_string(params, "problem_type");
    if (!type)
        type = count == kept.count ? kept.problem_type
               : count == 1        ? TH_REGRESSION
                                   : TH_SINGLE_LABEL;
    *labels = (th_labels){TH_SINGLE_LABEL, count};
    for (int i = 0; i < TH_COUNT(types); i++)
        if (strcmp(type, types[i]) == 0)
            labels->problem_type = types[i];
    th_arena_free(&arena);
    return status;
}

th_status th_labels_keep(const th_host *host, const th_labels *labels, th_error *error)
{
    if (!labels)
        return host->keep_asset(ASSET, NULL, 0, error);
    json_t *names = json_array();
    int failed = 0;
    for (int i = 0; i < labels->count; i++)
        failed |= json_array_append_new(names, json_string(labels->names[i]));
    json_t *root = json_pack("{s:s, s:o}", "problem_type", labels->problem_type, "names", names);
    char *text = root && !failed ? th_json_text(root, JSON_COMPACT) : NULL;
    th_status status =
        text ? host->keep_asset(ASSET, text, strlen(text), error) : th_out_of_memory(error);
    free(text);
    json_decref(root);
    return status;
}
