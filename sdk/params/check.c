/* Checking a section against its declared keys. */
#include "scalar.h"

#include "../support/c_locale.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { LIKELY_TYPO = 3 };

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
    th_config_fail(error, value, NULL, "expected %s, not %s", th_key_expects(arena, key), found);
    return false;
}

/* Returns the key that was surely meant, if the section does not set it too. */
static const th_key *report_unknown(const th_config *value, const th_key *const *tables,
                                    th_error *error)
{
    int distance;
    const th_key *nearest = th_key_nearest(tables, value->key, &distance);
    if (!nearest) {
        th_config_fail(error, value, NULL, "unknown key; this section takes none");
        return NULL;
    }
    if (value->type == TH_NULL && isdigit((unsigned char)value->key[0])) { /* as in {rate: 0,01} */
        th_config_fail(error, value, NULL,
                       "unknown key; write a decimal with a point, not a comma");
        return NULL;
    }
    if (distance >= LIKELY_TYPO) {
        th_config_fail(error, value, NULL,
                       "unknown key; the nearest is %s, and trainhost --help lists all",
                       nearest->name);
        return NULL;
    }
    th_config_fail(error, value, NULL, "unknown key; did you mean %s?", nearest->name);
    return th_config_find(value->parent, nearest->name) ? NULL : nearest;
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
    IN_C_LOCALE();
    if (!section)
        return false;
    bool sound = true;
    for (th_config *value = section->first, *next; value; value = next) {
        next = value->next;
        const th_key *key = th_key_find(tables, value->key);
        if (!key && (key = report_unknown(value, tables, error)))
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
