/* Finding a key in its tables, and saying what it takes. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <trainhost/config.h>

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
