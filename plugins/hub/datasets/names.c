/* Lists of file names, globs, and which files hold data. */
#include "datasets.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define PACKED "?(.gz|.zst)"
#define HIDDEN "?(*/)@(.*|__*/*)"
#define NOT_DATA                                                                                   \
    "?(*/)@(config.json|dataset_info?(s).json|" SPLITS_FILE "|" STATE_FILE                         \
    "|@(readme|licen[cs]e|notice|citation|changelog|requirements)*([!/]).txt)"

enum { MOST_LISTED = 12 };

/* In the order in which `datasets` prefers them. */
static const char *const kinds[] = {"*.@(parquet|pq)",
                                    "*.@(arrow|feather)",
                                    "*.@(jsonl|ndjson|json)" PACKED,
                                    "*.@(csv|tsv)" PACKED,
                                    "*.xlsx",
                                    "*.@(bin|npy)",
                                    "*.@(txt|conll|conllu|iob|iob2|bio)" PACKED};
enum { KINDS = TH_COUNT(kinds), TEXT_KIND = KINDS - 1 };

void names_add(th_arena *arena, struct names *names, const char *name)
{
    const char **items = th_arena_grow(arena, names->items, names->count, sizeof *items);
    if (!items)
        return;
    names->items = items;
    items[names->count++] = name;
}

static int in_byte_order(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void names_sort(struct names names)
{
    if (names.count > 0)
        qsort(names.items, (size_t)names.count, sizeof *names.items, in_byte_order);
}

bool names_have(struct names sorted, const char *name)
{
    return sorted.count > 0 &&
           bsearch(&name, sorted.items, (size_t)sorted.count, sizeof name, in_byte_order);
}

const char *names_text(th_arena *arena, struct names names)
{
    const char *text = "";
    for (int i = 0; i < th_min(names.count, MOST_LISTED); i++)
        text = th_arena_printf(arena, "%s%s%.200s", text, i ? ", " : "", names.items[i]);
    return names.count > MOST_LISTED
               ? th_arena_printf(arena, "%s and %d more", text, names.count - MOST_LISTED)
               : text;
}

static const char *next_part(const char *path)
{
    path += strcspn(path, "/");
    return *path ? path + 1 : path;
}

static th_path first_part(const char *path)
{
    return th_path_of("%.*s", (int)strcspn(path, "/"), path);
}

/* After a mismatch it is enough to let the latest two stars take one more part. */
bool glob_matches(const char *glob, const char *name)
{
    const char *after_stars = NULL, *taken = NULL;
    while (*name) {
        if (strcmp(first_part(glob).text, "**") == 0) {
            after_stars = glob = next_part(glob);
            taken = name;
        } else if (*glob &&
                   fnmatch(first_part(glob).text, first_part(name).text, FNM_NOESCAPE) == 0) {
            glob = next_part(glob);
            name = next_part(name);
        } else if (after_stars) {
            glob = after_stars;
            name = taken = next_part(taken);
        } else {
            return false;
        }
    }
    return !*glob;
}

bool is_glob(const char *text)
{
    return strpbrk(text, "*?[");
}

static bool is_like(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* KINDS for a file that is of none. */
static int kind_of(const char *name)
{
    int kind = 0;
    while (kind < KINDS && !is_like(kinds[kind], name))
        kind++;
    return kind;
}

struct names data_files_like(const struct dataset *set, const char *folder, const char *glob)
{
    struct names found = {0};
    size_t skipped = strlen(folder);
    while (strncmp(glob, "./", 2) == 0)
        glob += 2;
    const char *whole = th_arena_printf(set->arena, "%s%s", folder, glob);
    if (names_have(set->files, whole)) {
        names_add(set->arena, &found, whole);
        return found;
    }
    for (int i = 0; is_glob(glob) && i < set->files.count; i++) {
        const char *name = set->files.items[i];
        if (strncmp(name, folder, skipped) == 0 && glob_matches(glob, name + skipped) &&
            kind_of(name) < KINDS && !is_like(HIDDEN, name + skipped) && !is_like(NOT_DATA, name))
            names_add(set->arena, &found, name);
    }
    return found;
}

/* Text files beside any other kind are notes. */
struct names keep_one_kind(th_arena *arena, struct names files)
{
    int counts[KINDS + 1] = {0}, best = 0;
    for (int i = 0; i < files.count; i++)
        counts[kind_of(files.items[i])]++;
    for (int kind = 1; kind < TEXT_KIND; kind++)
        best = counts[kind] > counts[best] ? kind : best;
    if (counts[best] == 0)
        return files;
    struct names kept = {0};
    for (int i = 0; i < files.count; i++)
        if (kind_of(files.items[i]) == best)
            names_add(arena, &kept, files.items[i]);
    return kept;
}
