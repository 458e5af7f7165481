/* Finding the plugin that reads a tokenizer. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/data.h>
#include <trainhost/hub.h>
#include <trainhost/private/checkpoint.h>
#include <trainhost/private/learner.h>
#include <trainhost/private/tokenizers.h>

struct opened_tokenizer {
    th_open_tokenizer tokenizer;
    struct opened_tokenizer *next;
};

th_status tokenizer_create(th_tokenizers *all, const th_plugin *plugin, th_tokenizer_source source,
                           const char *origin, const th_open_tokenizer **tokenizer, th_error *error)
{
    struct opened_tokenizer *known = all->first;
    while (known && strcmp(known->tokenizer.origin, origin) != 0)
        known = known->next;
    if (!known) {
        th_open_tokenizer fresh = {(const th_tokenizer_table *)plugin,
                                   .origin = th_arena_printf(&all->arena, "%s", origin),
                                   .assumed = !*origin, .host = all->host};
        if (!(known = th_arena_alloc(&all->arena, sizeof *known)) || all->arena.failed)
            return th_out_of_memory(error);
        TH_TRY(fresh.table->create(all->host, &source, &fresh.handle, &fresh.info, error));
        *known = (struct opened_tokenizer){fresh, all->first};
        all->first = known;
    }
    *tokenizer = &known->tokenizer;
    return TH_OK;
}

static const th_plugin *reader_of(const th_tokenizers *all, const char *path)
{
    for (const th_plugin_file *file = all->host->files(TH_PLUGIN_TOKENIZER); file;
         file = file->next) {
        const th_tokenizer_table *table = (const th_tokenizer_table *)file->table;
        if (table && table->reads && table->reads(path))
            return file->table;
    }
    return NULL;
}

static th_status open_folder(th_tokenizers *all, const char *address, th_path *path,
                             const th_open_tokenizer **tokenizer, th_error *error)
{
    *tokenizer = NULL;
    TH_TRY(th_fetch(all->host, address, TH_PART_TOKENIZER, path, error));
    if (!th_path_exists(path->text))
        return th_fail(error, TH_NOT_FOUND,
                       "%s: no such tokenizer; give bytes, a tokenizer.json, a model's folder or "
                       "hf://owner/name",
                       address);
    const th_plugin *plugin = reader_of(all, path->text);
    return plugin ? tokenizer_create(all, plugin, (th_tokenizer_source){path->text}, address,
                                     tokenizer, error)
                  : TH_OK;
}

/* An adapter without a tokenizer has its base's. */
th_status th_tokenizer_of_model(th_tokenizers *all, const char *address,
                                const th_open_tokenizer **tokenizer, th_error *error)
{
    th_path path, base = {""};
    TH_TRY(open_folder(all, address, &path, tokenizer, error));
    const th_format_table *format = *tokenizer ? NULL : th_format_of(all->host, path.text);
    if (format && format->find_base)
        TH_TRY(format->find_base(path.text, &base, error));
    return *base.text ? open_folder(all, base.text, &path, tokenizer, error) : TH_OK;
}

th_status th_tokenizer_open(th_tokenizers *all, const char *name,
                            const th_open_tokenizer **tokenizer, th_error *error)
{
    const th_plugin *plugin;
    if (!strpbrk(name, "/.") &&
        all->host->find(TH_PLUGIN_TOKENIZER, name, &plugin, &(th_error){0}) == TH_OK &&
        !((const th_tokenizer_table *)plugin)->reads)
        return tokenizer_create(all, plugin, (th_tokenizer_source){0}, name, tokenizer, error);
    TH_TRY(th_tokenizer_of_model(all, name, tokenizer, error));
    for (const th_plugin_file *file = all->host->files(TH_PLUGIN_TOKENIZER); !*tokenizer && file;
         file = file->next)
        if (!file->table)
            th_fail(error, TH_BAD_INPUT, "cannot load tokenizer plugin %s: %s", file->name,
                    file->problem);
    return *tokenizer
               ? TH_OK
               : th_fail(error, TH_BAD_INPUT,
                         "%s: holds no tokenizer that trainhost reads; give a tokenizer.json "
                         "or a folder that has one",
                         name);
}

th_status th_tokenizer_of_vocabulary(th_tokenizers *all, const char *path,
                                     const th_config *lowercase,
                                     const th_open_tokenizer **tokenizer, th_error *error)
{
    const th_plugin *plugin = reader_of(all, path);
    if (!plugin || !lowercase)
        return th_tokenizer_open(all, path, tokenizer, error);
    const char *value = lowercase->integer ? "true" : "false";
    th_tokenizer_source source = {path, NULL,
                                  th_arena_printf(&all->arena, "{\"do_lower_case\": %s}", value)};
    return tokenizer_create(all, plugin, source,
                            th_path_of("%s with do_lower %s", path, value).text, tokenizer, error);
}

/* `name` is the plugin's, or null if the checkpoint has no tokenizer. */
static th_status create_kept(th_tokenizers *all, const char *name, th_tokenizer_source source,
                             const th_open_tokenizer **tokenizer, th_error *error)
{
    const th_plugin *plugin;
    *tokenizer = NULL;
    if (!name)
        return TH_OK;
    TH_TRY(th_find_installed(all->host, TH_PLUGIN_TOKENIZER, name, source.path, &plugin, error));
    return tokenizer_create(all, plugin, source, source.path, tokenizer, error);
}

th_status th_tokenizer_of_assets(th_tokenizers *all, const char *origin,
                                 const th_open_tokenizer **tokenizer, th_error *error)
{
    size_t bytes;
    th_tokenizer_source source = {origin, all->host->asset(TH_DEFINITION_ASSET, &bytes),
                                  all->host->asset(TH_SETTINGS_ASSET, &bytes)};
    return create_kept(all, all->host->asset(TH_TOKENIZER_ASSET, &bytes), source, tokenizer, error);
}

th_status th_tokenizer_of_checkpoint(th_tokenizers *all, const th_checkpoint *source,
                                     const th_open_tokenizer **tokenizer, th_error *error)
{
    if (source->format)
        return th_tokenizer_of_model(all, source->path, tokenizer, error);
    const char *name;
    th_tokenizer_source kept = {source->path};
    TH_TRY(checkpoint_asset(source, TH_TOKENIZER_ASSET, &all->arena, &name, error));
    TH_TRY(checkpoint_asset(source, TH_DEFINITION_ASSET, &all->arena, &kept.definition, error));
    TH_TRY(checkpoint_asset(source, TH_SETTINGS_ASSET, &all->arena, &kept.settings, error));
    return create_kept(all, name, kept, tokenizer, error);
}

th_status th_tokenizer_assumed(th_tokenizers *all, const th_open_tokenizer **tokenizer,
                               th_error *error)
{
    const th_plugin *plugin;
    TH_TRY(all->host->find(TH_PLUGIN_TOKENIZER, "default", &plugin, error));
    return tokenizer_create(all, plugin, (th_tokenizer_source){0}, "", tokenizer, error);
}

bool th_tokenizers_alike(const th_open_tokenizer *a, const th_open_tokenizer *b)
{
    static const char sample[] = "The 12 quick foxes don't jump over Zoë's lazy dog.\n";
    th_ids these = {0}, those = {0};
    a->table->encode(a->handle, sample, sizeof sample - 1, 0, &these, &(th_error){0});
    b->table->encode(b->handle, sample, sizeof sample - 1, 0, &those, &(th_error){0});
    bool alike = these.count == those.count &&
                 (these.count == 0 ||
                  memcmp(these.items, those.items, (size_t)these.count * sizeof(int32_t)) == 0);
    free(these.items);
    free(those.items);
    return alike;
}

void th_tokenizers_free(th_tokenizers *all)
{
    for (const struct opened_tokenizer *each = all->first; each; each = each->next)
        each->tokenizer.table->destroy(each->tokenizer.handle);
    th_arena_free(&all->arena);
}
