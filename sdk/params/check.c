/* Checking a section against its declared keys. */
#include "scalar.h"

#include "suggest.h"
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <trainhost/system.h>

static bool pick_choice(th_arena *arena, th_config *value, const char *choices)
{
    size_t length = strlen(value->text);
    for (const char *choice = choices; *choice;) {
        size_t choice_length = strcspn(choice, "|");
        if (choice_length == length && strncasecmp(choice, value->text, length) == 0) {
            value->text = th_arena_printf(arena, "%.*s", (int)length, choice);
            return true;
        }
        choice += choice_length + (choice[choice_length] != '\0');
    }
    return false;
}

static bool in_range(double number, const th_key *key)
{
    if (key->flags & TH_KEY_POSITIVE && number <= 0)
        return false;
    if (key->flags & (TH_KEY_NOT_NEGATIVE | TH_KEY_BELOW_ONE) && number < 0)
        return false;
    if (key->flags & TH_KEY_BELOW_ONE && number >= 1)
        return false;
    return !key->maximum || number <= (double)key->maximum;
}

/* Quotes do not change what a key takes: "1e-4" serves as a number, and 2024 as a folder's name. */
static bool coerce_scalar(th_arena *arena, th_config *value, const th_key *key)
{
    if (value->type == TH_STRING && (!(key->types & TH_STRING) || key->choices))
        scalar_classify(value);
    if (value->type == TH_INTEGER && !(key->types & TH_INTEGER) && key->types & TH_NUMBER)
        value->type = TH_NUMBER;
    if (value->type == TH_NUMBER && !(key->types & TH_NUMBER) && key->types & TH_INTEGER &&
        value->number == floor(value->number) && fabs(value->number) < 0x1p53) {
        value->type = TH_INTEGER;
        value->integer = (int64_t)value->number;
    }
    if (value->type & key->types & ~(unsigned)TH_STRING)
        return !(value->type & (TH_INTEGER | TH_NUMBER)) || in_range(value->number, key);
    if (!(key->types & TH_STRING) || value->type == TH_NULL)
        return false;
    value->type = TH_STRING;
    value->integer = 0;
    value->number = 0;
    return !key->choices || pick_choice(arena, value, key->choices);
}

/* Other trainers take 0 or -1 for "no limit". */
static bool means_unset(const th_config *value, const th_key *key)
{
    return key->flags & TH_KEY_POSITIVE && !(key->flags & TH_KEY_REQUIRED) && !key->fallback &&
           value->type == TH_INTEGER && (value->integer == 0 || value->integer == -1);
}

static bool check_value(th_arena *arena, th_config *value, const th_key *key, th_error *error)
{
    bool in_list = value->parent->type == TH_LIST;
    if (value->type == TH_LIST && key->types & TH_LIST && !in_list) {
        bool sound = true;
        for (th_config *item = value->first; item; item = item->next)
            sound &= check_value(arena, item, key, error);
        return sound;
    }
    if (value->type == TH_MAP && key->types & TH_MAP)
        return !key->members ||
               th_config_check(arena, value, (const th_key *[]){key->members, NULL}, error);
    if (value->text && coerce_scalar(arena, value, key))
        return true;
    if (key->maximum && value->number > (double)key->maximum) {
        th_config_fail(error, value, NULL, "%s is too large; the most is %lld", value->text,
                       (long long)key->maximum);
        return false;
    }
    const char *found = value->text             ? th_arena_printf(arena, "\"%.80s\"", value->text)
                        : value->type == TH_MAP ? "a map"
                                                : "a list";
    th_config_fail(error, value, NULL, "expected %s, not %s%s", th_key_expects(arena, key), found,
                   !in_list && means_unset(value, key) ? "; to leave it unset, write null" : "");
    return false;
}

/* A few keys are quicker read here than looked up. */
static const char *where_keys_are(th_arena *arena, const th_config *value,
                                  const th_key *const *tables)
{
    enum { FEW = 6 };
    const char *names = "";
    int count = 0;
    for (; *tables; tables++)
        for (const th_key *key = *tables; key->name && count++ < FEW; key++)
            names = th_arena_printf(arena, "%s%s%s", names, *names ? ", " : "", key->name);
    if (count <= FEW)
        return th_arena_printf(arena, "this section takes %s", count ? names : "none");
    while (value->parent->parent)
        value = value->parent;
    bool is_section = value->key && value->first;
    return th_arena_printf(arena, "trainhost --help %s lists the keys",
                           is_section ? value->key : "all");
}

/* Returns the key that was surely meant, if the section does not set it too. */
static const th_key *report_unknown(th_arena *arena, const th_config *value,
                                    const th_key *const *tables, th_error *error)
{
    bool mistyped;
    const th_key *near = th_key_near(tables, value->key, &mistyped);
    const char *advice = foreign_key_advice(arena, value);
    if (advice)
        th_config_fail(error, value, NULL, "unknown key; %s", advice);
    else if (value->type == TH_NULL && isdigit((unsigned char)value->key[0])) /* {rate: 0,01} */
        th_config_fail(error, value, NULL,
                       "unknown key; write a decimal with a point, not a comma");
    else if (near)
        th_config_fail(error, value, NULL,
                       mistyped ? "unknown key; did you mean %s?"
                                : "unknown key; the nearest is %s",
                       near->name);
    else
        th_config_fail(error, value, NULL, "unknown key; %s", where_keys_are(arena, value, tables));
    return near && mistyped && !advice && !th_config_find(value->parent, near->name) ? near : NULL;
}

static bool add_default(th_arena *arena, th_config *section, const th_key *key, th_error *error)
{
    if (key->flags & TH_KEY_REQUIRED) {
        th_config_fail(error, section, key->name, "missing; set it to %s",
                       th_key_expects(arena, key));
        return false;
    }
    if (!key->fallback)
        return true;
    th_config *value = th_config_putf(arena, section, key->name, "%s", key->fallback);
    return value && check_value(arena, value, key, error);
}

bool th_config_check(th_arena *arena, th_config *section, const th_key *const *tables,
                     th_error *error)
{
    TH_IN_C_LOCALE();
    if (!section)
        return false;
    bool sound = true;
    for (th_config *value = section->first, *next; value; value = next) {
        next = value->next;
        const th_key *key = th_key_find(tables, value->key);
        if (!key && (key = report_unknown(arena, value, tables, error)))
            value->key = key->name;
        if (!key)
            continue;
        if (value->type != TH_NULL)
            sound &= check_value(arena, value, key, error);
        else if (!(key->types & TH_NULL))
            th_config_put(section, value->key, NULL);
    }
    for (const th_key *const *table = tables; *table; table++)
        for (const th_key *key = *table; key->name; key++)
            if (!th_config_find(section, key->name))
                sound &= add_default(arena, section, key, error);
    return sound && !arena->failed;
}
