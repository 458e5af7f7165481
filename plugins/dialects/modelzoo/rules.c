/* Finding a key's rule, and carrying it out. */
#include "zoo.h"

#include <fnmatch.h>
#include <string.h>
#include <trainhost/files.h>

static bool fits(const char *patterns, const char *name, int flags)
{
    while (name && patterns && *patterns) {
        int length = (int)strcspn(patterns, " ");
        if (fnmatch(th_path_of("%.*s", length, patterns).text, name, flags) == 0)
            return true;
        patterns += length + (patterns[length] != '\0');
    }
    return false;
}

bool is_among(const char *patterns, const char *name)
{
    return fits(patterns, name, FNM_CASEFOLD);
}

const th_config *key_among(const th_config *map, const char *patterns)
{
    const th_config *value = map && map->type == TH_MAP ? map->first : NULL;
    while (value && !is_among(patterns, value->key))
        value = value->next;
    return value;
}

static const struct rule *next_rule(const struct rule *rule, const char *place, const char *key)
{
    while (rule->place && !(is_among(rule->place, place) && fits(rule->keys, key, 0)))
        rule++;
    return rule->place ? rule : NULL;
}

bool has_rule(const struct rule *rules, const char *place, const char *key)
{
    return next_rule(rules, place, key) != NULL;
}

bool is_flag(const th_config *value)
{
    return value->file && value->line == 0;
}

static const char *name_of(const struct zoo *z, const th_config *value)
{
    if (value->spelling)
        return value->spelling;
    if (!value->parent || !value->parent->parent)
        return value->key;
    const char *outer = name_of(z, value->parent);
    return value->key ? th_arena_printf(z->arena, "%s.%s", outer, value->key) : outer;
}

void put_copy(struct zoo *z, th_config *map, const char *key, const th_config *value)
{
    const th_config *present = th_config_find(map, key);
    if (!value || (present && is_flag(present) && !is_flag(value)))
        return;
    if (present && present->line && value->line && present->type != TH_NULL &&
        !th_config_equal(present, value))
        th_config_fail(z->error, value, NULL, "contradicts %s; keep one", name_of(z, present));
    th_config_put(map, key, th_config_copy(z->arena, value));
}

void put_default(struct zoo *z, th_config *section, const char *key, const char *yaml)
{
    if (section && !th_config_get(section, key))
        th_config_putf(z->arena, section, key, "%s", yaml);
}

th_config *value_like(struct zoo *z, const th_config *like, const char *yaml)
{
    th_config *value = th_config_putf(z->arena, NULL, NULL, "%s", yaml);
    if (value) {
        value->file = like->file;
        value->line = like->line;
        value->spelling = name_of(z, like);
    }
    return value;
}

th_config *section_of(struct zoo *z, const char *name)
{
    if (!th_config_get(z->root, name))
        th_config_putf(z->arena, z->root, name, "{}");
    th_config *section = th_config_find(z->root, name);
    return section && section->type == TH_MAP ? section : NULL;
}

th_remark *remark(struct zoo *z, th_level level, const char *text)
{
    th_remark **end = &z->run->remarks;
    while (*end)
        end = &(*end)->next;
    if ((*end = th_arena_alloc(z->arena, sizeof **end)))
        **end = (th_remark){level, text};
    return *end;
}

void warn_of(struct zoo *z, const th_config *value, const char *text)
{
    th_error placed = {0};
    th_config_fail(&placed, value, NULL, "%s", text);
    remark(z, TH_WARNING, th_arena_printf(z->arena, "%s", placed.message));
}

/* The map that a rule's text points into, and the key there. */
static th_config *destination(struct zoo *z, const char *text, const th_config *value,
                              const char **key)
{
    int length = (int)strcspn(text, ":"), stem = (int)strcspn(text, ".:");
    int start = stem < length ? stem + 1 : 0;
    *key = text[start] == '*' ? value->key
                              : th_arena_printf(z->arena, "%.*s", length - start, text + start);
    return start ? section_of(z, th_arena_printf(z->arena, "%.*s", stem, text)) : value->parent;
}

static void carry_out(struct zoo *z, const struct rule *rule, th_config *value)
{
    const char *key = NULL;
    bool goes_on = rule->action == MOVE || rule->action == SET;
    th_config *map = goes_on ? destination(z, rule->text, value, &key) : NULL;
    const th_config *present = th_config_find(map, key);
    value->spelling = name_of(z, value);
    if (rule->action == MOVE)
        put_copy(z, map, key, value);
    else if (rule->action == SET && !(present && is_flag(present)))
        th_config_put(map, key, value_like(z, value, strchr(rule->text, ':') + 1));
    else if (rule->action == ADVISE)
        warn_of(z, value, rule->text);
    else if (rule->action == REFUSE)
        th_config_fail(z->error, value, NULL, "%s", rule->text);
}

static bool is_harmless(struct zoo *z, const struct rule *rule, const th_config *value)
{
    return value->type == TH_NULL ||
           (rule->harmless && th_config_equal(value, value_like(z, value, rule->harmless)));
}

void apply_rule(struct zoo *z, const struct rule *rules, const char *place, th_config *value)
{
    const struct rule *first = next_rule(rules, place, value->key), *rule = first;
    if (!first)
        return;
    z->has_old_keys |= first->old && !is_flag(value);
    if (first->action == CONVERT)
        return;
    while (rule && is_harmless(z, rule, value))
        rule = next_rule(rule + 1, place, value->key);
    if (rule)
        carry_out(z, rule, value);
    if (rule ? rule->action == IGNORE || rule->action == ADVISE : value->type != TH_NULL)
        z->run->ignored = th_arena_printf(z->arena, "%s%s%s", z->run->ignored,
                                          *z->run->ignored ? ", " : "", name_of(z, value));
    th_config_put(value->parent, value->key, NULL);
}
