/* The values of the five sections that the Model Zoo writes in another form. */
#include "zoo.h"

#include <stdlib.h>
#include <string.h>

#define ROOT_VARIABLE "$MODELZOO_ROOT"

static void expand_root(struct zoo *z, th_config *value)
{
    for (th_config *child = value->first; child; child = child->next)
        expand_root(z, child);
    if (!value->text || strncmp(value->text, ROOT_VARIABLE, strlen(ROOT_VARIABLE)) != 0)
        return;
    const char *folder = getenv(&ROOT_VARIABLE[1]);
    if (folder)
        value->text =
            th_arena_printf(z->arena, "%s%s", folder, value->text + strlen(ROOT_VARIABLE));
    else if (!th_config_bool(th_config_get(z->root, "runconfig"), "synthetic"))
        warn_of(z, value, "set the variable MODELZOO_ROOT to a checkout's src/cerebras/modelzoo");
}

static void convert_init_method(struct zoo *z, th_config *run)
{
    const th_config *method = th_config_find(run, "init_method");
    if (!method)
        return;
    th_config *address =
        is_among("tcp://*", method->text) ? th_config_copy(z->arena, method) : NULL;
    if (address) {
        address->text += strlen("tcp://");
        th_config_put(run, "dist_addr", address);
    } else if (method->type != TH_NULL && !is_among("env://", method->text)) {
        th_config_fail(z->error, method, NULL, "expected env:// or tcp://HOST:PORT");
    }
    th_config_put(run, "init_method", NULL);
}

/* Releases 1.x turn clipping off with a 0. */
static void drop_zero(th_config *optimizer, const char *key)
{
    const th_config *limit = th_config_get(optimizer, key);
    if (limit && limit->line && limit->type & (TH_INTEGER | TH_NUMBER) && limit->number == 0)
        th_config_put(optimizer, key, NULL);
}

/* The limits of a search for the best size are for Cerebras's compiler. */
static void convert_search(struct zoo *z, th_config *input)
{
    for (th_config *set = input && input->type == TH_LIST ? input->first : NULL; set;
         set = set->next)
        convert_search(z, set);
    const th_config *micro = th_config_get(input, "micro_batch_size");
    if (th_config_find(micro, "explore"))
        th_config_put(input, "micro_batch_size", value_like(z, micro, "explore"));
}

/* Python's logging has other names for some levels. */
static void convert_levels(struct zoo *z, th_config *run)
{
    static const char *const twins[][2] = {
        {"WARN", "WARNING"}, {"FATAL", "CRITICAL"}, {"NOTSET", "0"}};
    static const char *const keys[] = {"logging", "chief_logging_level", "streamer_logging_level"};
    for (int k = 0; k < TH_COUNT(keys); k++)
        for (int i = 0; i < TH_COUNT(twins); i++)
            if (is_among(twins[i][0], th_config_string(run, keys[k])))
                th_config_put(run, keys[k],
                              value_like(z, th_config_get(run, keys[k]), twins[i][1]));
}

void convert_values(struct zoo *z)
{
    th_config *optimizer = th_config_find(z->root, "optimizer");
    th_config *run = th_config_find(z->root, "runconfig");
    join_pairs(z, optimizer);
    drop_zero(optimizer, "max_gradient_norm");
    drop_zero(optimizer, "max_gradient_value");
    convert_search(z, th_config_find(z->root, "train_input"));
    convert_search(z, th_config_find(z->root, "eval_input"));
    convert_init_method(z, run);
    convert_levels(z, run);
    expand_root(z, z->root);
}
