/* Checking a section against its declared keys. */
#include "scalar.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { MAX_NAME = 64, LIKELY_TYPO = 3 };

/* A maximum this large is mentioned only to someone who passes it. */
enum { SELDOM_REACHED = 1 << 20 };

const th_key *th_key_find(const th_key *const *tables, const char *name)
{
    for (; *tables; tables++)
        for (const th_key *key = *tables; key->name; key++)
            if (strcmp(key->name, name) == 0)
                return key;
    return NULL;
}

/* Levenshtein's distance, ignoring case. */
static int edits_between(const char *a, const char *b)
{
    int row[MAX_NAME + 1], b_length = (int)strnlen(b, MAX_NAME);
    for (int j = 0; j <= MAX_NAME; j++)
        row[j] = j;
    for (int i = 0; a[i] && i < MAX_NAME; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= b_length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]);
            int best = (int)th_min(diagonal + differ, th_min(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[b_length];
}

const th_key *th_key_nearest(const th_key *const *tables, const char *name, int *distance)
{
    const th_key *nearest = NULL;
    double lowest = INFINITY;
    for (; *tables; tables++) {
        for (const th_key *key = *tables; key->name; key++) {
            /* Letters that are merely left out count little: "layers" means num_hidden_layers. */
            int edits = edits_between(name, key->name);
            double missing = (double)th_max(0, (int64_t)strlen(key->name) - (int64_t)strlen(name));
            double cost = edits - 0.75 * missing;
            if (cost < lowest) {
                lowest = cost;
                nearest = key;
            }
        }
    }
    if (distance)
        *distance = nearest ? edits_between(name, nearest->name) : MAX_NAME;
    return nearest;
}

static const char *range_of(th_arena *arena, const th_key *key)
{
    const char *range = key->flags & TH_KEY_POSITIVE       ? " above 0"
                        : key->flags & TH_KEY_NOT_NEGATIVE ? " of 0 or more"
                        : key->flags & TH_KEY_BELOW_ONE    ? " of 0 or more and under 1"
                                                           : "";
    bool shown = key->maximum && key->maximum < SELDOM_REACHED;
    return shown ? th_arena_printf(arena, "%s, at most %lld", range, (long long)key->maximum)
                 : range;
}

static const char *either(th_arena *arena, const char *so_far, const char *next)
{
    return th_arena_printf(arena, "%s%s%s", so_far, so_far[0] ? " or " : "", next);
}

const char *th_key_expects(th_arena *arena, const th_key *key)
{
    const char *text = "";
    if (key->types & TH_BOOL)
        text = "true or false";
    if (key->types & (TH_NUMBER | TH_INTEGER))
        text = either(arena, text,
                      th_arena_printf(arena, "%s%s",
                                      key->types & TH_NUMBER ? "a number" : "an integer",
                                      range_of(arena, key)));
    if (key->types & TH_STRING)
        text = either(arena, text, key->choices ? key->choices : "text");
    if (key->types & TH_MAP)
        text = either(arena, text, "a map of keys");
    if (key->types & TH_LIST)
        text = either(arena, text, "a list of them");
    return key->types & TH_NULL ? either(arena, text, "null") : text;
}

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
    if (distance >= LIKELY_TYPO) {
        th_config_fail(error, value, NULL,
                       "unknown key; the nearest is %s, and trainhost --help lists all",
                       nearest->name);
        return NULL;
    }
    th_config_fail(error, value, NULL, "unknown key; did you mean %s?", nearest->name);
    return th_config_find(value->parent, nearest->name) ? NULL : nearest;
}

static void forget_origin(th_config *value)
{
    value->file = NULL;
    for (th_config *child = value->first; child; child = child->next)
        forget_origin(child);
}

th_config *th_config_putf(th_arena *arena, th_config *parent, const char *key, const char *format,
                          ...)
{
    char yaml[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(yaml, sizeof yaml, format, arguments);
    va_end(arguments);
    th_config *value = NULL;
    if (th_config_parse(arena, yaml, "", &value, &(th_error){0}) != TH_OK)
        value = th_config_new(arena, TH_STRING, yaml, NULL);
    if (value)
        forget_origin(value);
    th_config_put(parent, key, value);
    return value;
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
