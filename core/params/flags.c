/* Parsing flags into overrides of the params. */
#include "flags.h"

#include <string.h>

struct parser {
    th_arena *arena;
    char **rest;
    const struct flag_rules *rules;
    struct flags *flags;
    struct override **end;
    th_error *error;
};

struct flag {
    const char *written; /* as typed, without its value */
    const char *name;    /* without dashes in front, and with underscores for the others */
    const char *value;   /* after an "=", or null */
};

static struct flag split_flag(th_arena *arena, const char *argument)
{
    int length = (int)strcspn(argument, "=");
    char name[128];
    snprintf(name, sizeof name, "%.*s", length, argument);
    char *bare = name + (name[1] == '-' ? 2 : 1);
    for (char *dash = strchr(bare, '-'); dash; dash = strchr(dash, '-'))
        *dash = '_';
    return (struct flag){th_arena_printf(arena, "%.*s", length, argument),
                         th_arena_printf(arena, "%s", bare),
                         argument[length] ? argument + length + 1 : NULL};
}

static const char *take_value(struct parser *p, struct flag flag)
{
    if (flag.value)
        return flag.value;
    if (*p->rest && strncmp(*p->rest, "--", 2) != 0)
        return *p->rest++;
    th_fail(p->error, TH_BAD_INPUT, "%s: needs a value%s", flag.written,
            *p->rest ? "; write one that starts with -- after an =" : "");
    return NULL;
}

/* A switch stands alone, or before the word true or false. */
static const char *take_switch(struct parser *p, struct flag flag)
{
    const char *next = *p->rest;
    if (flag.value || (next && (strcasecmp(next, "true") == 0 || strcasecmp(next, "false") == 0)))
        return take_value(p, flag);
    return "true";
}

static void add_override(struct parser *p, const char *path, const char *text, bool is_yaml,
                         const char *origin)
{
    th_config *value = NULL;
    if (!text)
        return;
    if (!is_yaml)
        value = th_config_new(p->arena, TH_STRING, text, origin);
    else if (th_config_parse(p->arena, text, origin, &value, p->error) != TH_OK)
        return;
    if ((*p->end = th_arena_alloc(p->arena, sizeof **p->end))) {
        **p->end = (struct override){path, value, NULL};
        p->end = &(*p->end)->next;
    }
}

static void parse_set(struct parser *p, struct flag flag)
{
    const char *setting = take_value(p, flag), *equals = setting ? strchr(setting, '=') : NULL;
    if (equals)
        add_override(p, th_arena_printf(p->arena, "%.*s", (int)(equals - setting), setting),
                     equals + 1, true, "--set");
    else if (setting)
        th_fail(p->error, TH_BAD_INPUT, "--set %s: expected KEY=VALUE, as in model.hidden_size=256",
                setting);
}

static bool parse_shortcut(struct parser *p, struct flag flag)
{
    const struct shortcut *shortcut = p->rules->shortcuts;
    while (shortcut && shortcut->flag && strcmp(shortcut->flag, flag.written) != 0)
        shortcut++;
    if (!shortcut || !shortcut->flag)
        return false;
    if (shortcut->path)
        add_override(p, shortcut->path, take_value(p, flag), false, flag.written);
    else
        p->flags->params = take_value(p, flag);
    return true;
}

static void report_unknown(struct parser *p, struct flag flag)
{
    const th_key *nearest = th_key_nearest(p->rules->tables, flag.name, NULL);
    th_fail(p->error, TH_BAD_INPUT, "%s: unknown flag; %s%s%strainhost --help lists all",
            flag.written, nearest ? "the nearest is --" : "", nearest ? nearest->name : "",
            nearest ? ", and " : "");
    if (!flag.value && *p->rest && **p->rest != '-')
        p->rest++; /* most likely its value */
}

static void parse_flag(struct parser *p, struct flag flag)
{
    if (parse_shortcut(p, flag))
        return;
    const th_key *key = th_key_find(p->rules->tables, flag.name);
    if (p->rules->takes_set && strcmp(flag.name, "set") == 0) {
        parse_set(p, flag);
    } else if (key) {
        const char *section = p->rules->section;
        const char *path =
            section ? th_arena_printf(p->arena, "%s.%s", section, key->name) : key->name;
        const char *text = key->types == TH_BOOL ? take_switch(p, flag) : take_value(p, flag);
        /* Paths and prompts are taken as typed. */
        bool is_yaml = !(key->types & TH_STRING) || (key->types & TH_LIST && text && *text == '[');
        add_override(p, path, text, is_yaml, flag.written);
    } else {
        report_unknown(p, flag);
    }
}

th_status flags_parse(th_arena *arena, char **arguments, const struct flag_rules *rules,
                      struct flags *flags, th_error *error)
{
    *flags = (struct flags){0};
    struct parser p = {arena, arguments, rules, flags, &flags->overrides, error};
    while (*p.rest) {
        const char *argument = *p.rest++;
        if (argument[0] == '-' && argument[1])
            parse_flag(&p, split_flag(arena, argument));
        else if (rules->operand && !flags->operand)
            flags->operand = argument;
        else if (rules->second_operand && !flags->second_operand)
            flags->second_operand = argument;
        else
            th_fail(error, TH_BAD_INPUT, "%s: unexpected argument; see trainhost --help", argument);
    }
    if (rules->needs_operand && !flags->operand)
        th_fail(error, TH_BAD_INPUT, "%s is missing; see trainhost --help", rules->operand);
    else if (rules->second_operand && !flags->second_operand)
        th_fail(error, TH_BAD_INPUT, "%s is missing; see trainhost --help", rules->second_operand);
    return arena->failed ? th_out_of_memory(error) : error->status;
}

th_status flags_apply(th_arena *arena, const struct flags *flags, th_config *root, th_error *error)
{
    for (const struct override *item = flags->overrides; item; item = item->next)
        th_config_set(arena, root, item->path, item->value, error);
    return error->status;
}

th_status flags_read(th_arena *arena, char **arguments, const struct flag_rules *rules,
                     const char **operand, th_config **options, th_error *error)
{
    struct flags flags;
    TH_TRY(flags_parse(arena, arguments, rules, &flags, error));
    *operand = flags.operand;
    *options = th_config_new(arena, TH_MAP, NULL, "trainhost");
    TH_TRY(flags_apply(arena, &flags, *options, error));
    th_config_check(arena, *options, rules->tables, error);
    return arena->failed ? th_out_of_memory(error) : error->status;
}
