/* Finding a key in its tables, and saying what it takes. */
#include "suggest.h"
#include <ctype.h>
#include <math.h>
#include <string.h>

enum { MAX_NAME = 64 };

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

/* The letters to add, drop, change or swap with a neighbour, ignoring case. */
static int edits_between(const char *a, const char *b)
{
    int a_length = (int)strnlen(a, MAX_NAME), b_length = (int)strnlen(b, MAX_NAME);
    int edits[MAX_NAME + 1][MAX_NAME + 1]; /* between the first i letters and the first j */
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            int64_t best =
                th_min(edits[i - 1][j - 1] + differ, th_min(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = th_min(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = (int)best;
        }
    }
    return edits[a_length][b_length];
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

/* A longer name has room for more slips before it becomes another word. */
static int slips_allowed(const char *name)
{
    size_t length = strlen(name);
    return length < 3 ? 0 : length < 10 ? 1 : length < 20 ? 2 : 3;
}

/* Whether the name is the key with its end cut off, or without its first words. */
static bool shortens(const char *name, const char *key)
{
    enum { SHORTEST = 4 };
    size_t length = strlen(name);
    for (const char *word = key; length >= SHORTEST && word; word = strchr(word, '_')) {
        word += *word == '_';
        if (word == key ? strncasecmp(word, name, length) == 0 : strcasecmp(word, name) == 0)
            return true;
    }
    return false;
}

/* A key with a default goes before one without, so "layers" means num_hidden_layers, and not
 * no_rope_layers. */
static int commonness(const th_key *key)
{
    return key && (key->fallback || key->flags & TH_KEY_REQUIRED);
}

const th_key *th_key_near(const th_key *const *tables, const char *name, bool *mistyped)
{
    const th_key *spelt = NULL, *shortened = NULL;
    int fewest = slips_allowed(name) + 1;
    bool ambiguous = false;
    for (; *tables; tables++) {
        for (const th_key *key = *tables; key->name; key++) {
            int edits = edits_between(name, key->name);
            if (edits < fewest) {
                fewest = edits;
                spelt = key;
            }
            if (shortens(name, key->name) && commonness(key) >= commonness(shortened)) {
                ambiguous = shortened && commonness(key) == commonness(shortened) &&
                            (ambiguous || strcmp(shortened->name, key->name) != 0);
                shortened = key;
            }
        }
    }
    if (mistyped)
        *mistyped = spelt != NULL;
    return spelt ? spelt : ambiguous ? NULL : shortened;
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
