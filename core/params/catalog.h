/* Every declared key, by section and owner. --help, the schema and the docs are made from it. */
#ifndef CORE_PARAMS_CATALOG_H
#define CORE_PARAMS_CATALOG_H

#include <trainhost/plugin.h>

/* Stands for both train_input and eval_input. */
#define INPUT_SECTIONS "train_input, eval_input"

struct key_group {
    const char *section;
    const th_plugin *plugin; /* null for the core's and the SDK's keys */
    const th_key *keys;
    const struct key_group *next;
};

const struct key_group *catalog(th_arena *arena);

/* "model: name (aliases)" */
const char *group_title(th_arena *arena, const struct key_group *group);
/* A key's help, with what it takes and its default. */
const char *key_description(th_arena *arena, const th_key *key);
/* A model's presets with commas between, or "". */
const char *group_presets(th_arena *arena, const struct key_group *group);

#endif
