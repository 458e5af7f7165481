/* The names of numbered tags. They come from the key tag_names, the file's or its data set's
 * metadata, the training's data or the starting model, in that order. */
#include "corpus.h"

#include "../common/label_file.h"

#include <libgen.h>
#include <string.h>

#define ASSET "tag_numbering"

/* A data set's files may lie in CONFIG/SPLIT/ under its card. */
enum { FOLDERS_UP = 3 };

th_status numbering_given(const th_config *params, th_arena *arena, struct names *names,
                          th_error *error)
{
    const th_config *value = th_config_get(params, "tag_names");
    *names = (struct names){0};
    if (value && value->type == TH_STRING && !strchr(value->text, ','))
        return label_file_read(arena, value, names, error);
    if (value && value->type == TH_STRING) { /* as a flag gives a list */
        names_split(arena, names, value->text, ",");
        value = names_list(arena, *names);
    }
    if (value && !label_names_of(arena, value, names))
        return arena->failed ? th_out_of_memory(error)
                             : th_config_fail(error, params, "tag_names",
                                              "expected a list of different names, such as [O, "
                                              "B-PER, I-PER], or a file of them");
    return TH_OK;
}

/* ---- Metadata of the `datasets` library, as JSON or as a card's YAML */

struct search {
    const char *column;
    const th_config *found;
    bool ambiguous; /* a data set's configs have different names */
};

static void search_names(struct search *s, const th_config *node, bool in_column)
{
    in_column |= (node->key && strcasecmp(node->key, s->column) == 0) ||
                 (node->type == TH_MAP && th_config_is(node, "name", s->column));
    if (in_column && node->key && strcmp(node->key, "names") == 0) {
        s->ambiguous |= s->found && !th_config_equal(s->found, node);
        s->found = node;
    }
    for (const th_config *child = node->first; child; child = child->next)
        search_names(s, child, in_column);
}

/* Metadata that cannot be read names nothing. */
static th_status search_text(struct source *s, const char *text, const char *origin,
                             th_error *error)
{
    struct search search = {s->column};
    th_config *root = NULL;
    if (text && th_config_parse(s->arena, text, origin, &root, &(th_error){0}) == TH_OK && root)
        search_names(&search, root, false);
    if (search.ambiguous)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has several lists of names for %s; give the one for %s as tag_names",
                       origin, s->column, s->path);
    if (search.found && label_names_of(s->arena, search.found, &s->numbering))
        s->host->log(TH_INFO, "%s: the tags' names come from the metadata in %s", s->path, origin);
    return s->arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status search_file(struct source *s, const char *folder, const char *name,
                             th_error *error)
{
    const char *path = th_arena_printf(s->arena, "%s/%s", folder, name), *text = NULL;
    if (th_read_file(s->arena, path, &text, &(int64_t){0}, &(th_error){0}) != TH_OK)
        return s->arena->failed ? th_out_of_memory(error) : TH_OK;
    if (is_named(name, "*.md")) {
        const char *end = strncmp(text, "---", 3) == 0 ? strstr(text, "\n---") : NULL;
        text = end ? th_arena_printf(s->arena, "%.*s", (int)(end - text), text) : NULL;
    }
    return search_text(s, text, path, error);
}

static th_status search_metadata(struct source *s, th_error *error)
{
    static const char *const files[] = {"dataset_info.json", "README.md", "dataset_infos.json"};
    th_path path = th_path_of("%s", s->path);
    char *folder = path.text;
    TH_TRY(search_text(s, s->features, s->path, error));
    for (int up = 0; up < FOLDERS_UP && strlen(folder) > 1; up++) {
        folder = dirname(folder);
        for (int i = 0; i < TH_COUNT(files) && !s->numbering.count; i++)
            TH_TRY(search_file(s, folder, files[i], error));
    }
    return TH_OK;
}

th_status numbering_find(struct source *s, th_error *error)
{
    const char *kept = s->host->asset(ASSET, &(size_t){0});
    TH_TRY(numbering_given(s->request->params, s->arena, &s->numbering, error));
    if (!s->numbering.count && s->column)
        TH_TRY(search_metadata(s, error));
    if (!s->numbering.count && kept)
        label_names_of(s->arena, th_config_putf(s->arena, NULL, NULL, "%s", kept), &s->numbering);
    if (!s->numbering.count && s->known.count) {
        s->numbering = s->known;
        s->host->log(TH_WARNING,
                     "%s: its tags are numbers, which are taken as the model's own: %s; if it "
                     "numbers them otherwise, set tag_names",
                     s->path, names_text(s->arena, s->known));
    }
    s->corpus->numbering = s->numbering;
    return s->arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status numbering_keep(const th_host *host, th_arena *arena, struct names names, th_error *error)
{
    const char *text = names.count ? th_config_json(arena, names_list(arena, names)) : NULL;
    return arena->failed ? th_out_of_memory(error)
                         : host->keep_asset(ASSET, text, text ? strlen(text) : 0, error);
}
