/* The forms of optimizers and schedulers that a table cannot say. */
#include "zoo.h"

/* Of `{Name: {arguments}}`: a map of the arguments, with the name under `key`. */
static th_config *flatten(struct zoo *z, const th_config *named, const char *key)
{
    const th_config *only = named->type == TH_MAP ? named->first : NULL;
    if (only && th_config_string(named, key))
        return th_config_copy(z->arena, named);
    if (!only || only->next || !(only->type & (TH_MAP | TH_NULL))) {
        th_config_fail(z->error, named, NULL, "expected one name, with its arguments under it");
        return NULL;
    }
    th_config *flat =
        only->type == TH_MAP ? th_config_copy(z->arena, only) : value_like(z, only, "{}");
    th_config *name = value_like(z, only, "name");
    if (name)
        name->text = only->key;
    th_config_put(flat, key, name);
    return flat;
}

static th_config *convert_scheduler(struct zoo *z, const th_config *named);

static th_config *convert_schedulers(struct zoo *z, const th_config *all)
{
    th_config *phases = value_like(z, all, "[]");
    for (const th_config *item = th_config_first(all); item; item = th_config_next(all, item))
        th_config_put(phases, NULL, convert_scheduler(z, item));
    return phases;
}

/* Rates are always scaled by group here, so ScalePerParamLR adds nothing to what it wraps. */
static th_config *convert_scheduler(struct zoo *z, const th_config *named)
{
    const th_config *wrapper = th_config_get(named, "ScalePerParamLR");
    if (th_config_get(wrapper, "scheduler")) {
        th_config *wrapped = convert_scheduler(z, th_config_get(wrapper, "scheduler"));
        for (const th_config *other = wrapper->first; other; other = other->next)
            if (other != th_config_get(wrapper, "scheduler"))
                put_copy(z, wrapped, other->key, other);
        return wrapped;
    }
    th_config *phase = flatten(z, named, "scheduler");
    const th_config *parts = th_config_get(phase, "schedulers");
    if (parts)
        th_config_put(phase, "schedulers", convert_schedulers(z, parts));
    return phase;
}

/* A lone schedule takes the five sections' form, so that --set reaches it by the same path. */
void convert_optimizer(struct zoo *z, const th_config *init)
{
    const th_config *named = th_config_get(init, "optimizer");
    const th_config *schedulers = th_config_get(init, "schedulers");
    th_config *optimizer = named ? flatten(z, named, "optimizer_type") : NULL;
    th_config_put(z->root, "optimizer", optimizer);
    th_config *phases = optimizer && schedulers ? convert_schedulers(z, schedulers) : NULL;
    th_config *lone = phases ? phases->first : NULL;
    if (!lone)
        return;
    const char *name = th_config_string(lone, "scheduler");
    if (lone->next || th_config_get(lone, "param_group_tags") || is_among("*WD", name)) {
        th_config_put(optimizer, "schedulers", phases);
        return;
    }
    th_config *parts = th_config_find(lone, "schedulers");
    bool is_plain_list = parts && is_among("SequentialLR", name) && th_config_length(lone) == 2;
    for (const th_config *key = optimizer->first; key; key = key->next)
        if (is_among("lr learning_rate", key->key) && is_flag(key))
            warn_of(z, key, "has no effect beside a scheduler; --learning_rate replaces that");
    th_config_put(optimizer, "lr", NULL);
    th_config_put(optimizer, "learning_rate", is_plain_list ? parts : lone);
}

static void join(struct zoo *z, th_config *optimizer, const char *pair, const char *const names[2],
                 const char *const defaults[2])
{
    const th_config *halves[] = {th_config_get(optimizer, names[0]),
                                 th_config_get(optimizer, names[1])};
    const th_config *given = halves[0] ? halves[0] : halves[1];
    if (!given)
        return;
    const th_config *whole = th_config_get(optimizer, pair);
    bool is_pair = whole && whole->type == TH_LIST && th_config_length(whole) == 2;
    th_config *list = value_like(z, given, "[]");
    for (int i = 0; i < 2; i++) {
        const th_config *half = halves[i];
        if (!half && is_pair)
            half = i == 0 ? whole->first : whole->first->next;
        th_config_put(list, NULL,
                      half ? th_config_copy(z->arena, half) : value_like(z, given, defaults[i]));
        th_config_put(optimizer, names[i], NULL);
    }
    put_copy(z, optimizer, pair, list);
}

void join_pairs(struct zoo *z, th_config *optimizer)
{
    const char *type = th_config_string(optimizer, "optimizer_type");
    if (is_among("Adafactor", type)) /* whose beta1 is its own */
        join(z, optimizer, "eps", (const char *[]){"eps1", "eps2"},
             (const char *[]){"1e-30", "1e-3"});
    else
        join(z, optimizer, "betas", (const char *[]){"beta1", "beta2"},
             (const char *[]){"0.9", is_among("Lion", type) ? "0.99" : "0.999"});
}

void prefer_steps(struct zoo *z, th_config *phases)
{
    for (th_config *phase = phases && phases->type == TH_LIST ? phases->first : phases; phase;
         phase = phase == phases ? NULL : phase->next) {
        const th_config *steps = th_config_get(phase, "steps");
        const th_config *other = th_config_get(phase, "decay_steps");
        if (!steps || !other || !other->line || th_config_equal(steps, other))
            continue;
        warn_of(z, other, "has no effect beside steps, as in the Model Zoo; keep one");
        th_config_put(phase, "decay_steps", NULL);
    }
}
