/* The host table. */
#include "host.h"

#include "../base/log.h"
#include "loader.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/system.h>

/* In order of title. An evaluation may replace one each time, so their texts are on the heap. */
struct figure {
    th_attachment shown;
    char *html;
    struct figure *next;
    th_path caption;
};

/* An asset's memory. That of one which was dropped serves the next of its name, so an objective
 * may keep and drop one at every step. */
struct asset_block {
    struct asset asset;
    char *bytes;
    size_t capacity;
    bool dropped;
    struct asset_block *next;
};

static struct asset_block *block_for(const char *name, size_t bytes)
{
    th_arena *arena = &context()->arena;
    struct asset_block *block = context()->asset_blocks;
    for (; block; block = block->next)
        if (block->dropped && strcmp(block->asset.name, name) == 0) {
            if (block->capacity >= bytes)
                return block;
            bytes = (size_t)th_max((int64_t)bytes, 2 * (int64_t)block->capacity);
            break;
        }
    struct asset_block fresh = {{th_arena_printf(arena, "%s", name)},
                                th_arena_alloc(arena, bytes),
                                bytes,
                                .next = context()->asset_blocks};
    block = th_arena_copy(arena, &fresh, sizeof fresh);
    return arena->failed ? NULL : (context()->asset_blocks = block);
}

/* Adds or replaces a named copy, which ends with a NUL so that it can be text. The list is in order
 * of name, so that a resumed run writes the same checkpoint. */
static th_status keep_asset(const char *name, const void *data, size_t bytes, th_error *error)
{
    struct asset **list = &context()->assets;
    while (*list && strcmp((*list)->name, name) < 0)
        list = &(*list)->next;
    if (*list && strcmp((*list)->name, name) == 0) {
        for (struct asset_block *block = context()->asset_blocks; block; block = block->next)
            block->dropped |= !data && &block->asset == *list;
        *list = (*list)->next;
    }
    if (!data)
        return TH_OK;
    struct asset_block *block = block_for(name, bytes + 1);
    if (!block)
        return th_out_of_memory(error);
    block->dropped = false;
    block->asset =
        (struct asset){block->asset.name, memmove(block->bytes, data, bytes), bytes, *list};
    block->bytes[bytes] = '\0';
    *list = &block->asset;
    return TH_OK;
}

static th_status attach(const char *title, const char *html, th_error *error)
{
    struct figure **place = &context()->figures;
    while (*place && strcmp((*place)->shown.title, title) < 0)
        place = &(*place)->next;
    if (!*place || strcmp((*place)->shown.title, title) != 0) {
        struct figure fresh = {{th_arena_printf(&context()->arena, "%s", title), ""}, NULL, *place};
        struct figure *kept = th_arena_copy(&context()->arena, &fresh, sizeof fresh);
        if (!kept || context()->arena.failed)
            return th_out_of_memory(error);
        *place = kept;
    }
    char *copy = strdup(html);
    if (!copy)
        return th_out_of_memory(error);
    free((*place)->html);
    (*place)->shown.html = (*place)->html = copy;
    (*place)->caption = context()->caption;
    (*place)->shown.caption = (*place)->caption.text;
    return TH_OK;
}

static const void *find_asset(const char *name, size_t *bytes)
{
    const struct asset *asset = context()->assets;
    while (asset && strcmp(asset->name, name) != 0)
        asset = asset->next;
    *bytes = asset ? asset->bytes : 0;
    return asset ? asset->data : NULL;
}

static const th_plugin *installed(th_plugin_kind kind, int number)
{
    for (const th_plugin_file *file = loader_all(kind); file; file = file->next)
        if (file->table && number-- == 0)
            return file->table;
    return NULL;
}

static bool profiling(void)
{
    return context()->profiles;
}

static void trace(const th_span *span)
{
    if (profiling() && context()->take_span)
        context()->take_span(context()->reporters, span);
}

static const th_group *group(void)
{
    return &context()->group;
}

static void adopt_thread(const th_host *of)
{
    context_enter(of->context);
}

static th_status drop_figure(const char *title, const char *html, th_error *error)
{
    (void)title, (void)html, (void)error;
    return TH_OK;
}

static bool never(void)
{
    return false;
}

static void drop_line(th_level level, const char *format, ...)
{
    (void)level, (void)format;
}

const th_attachment *host_attachments(void)
{
    struct figure *first = context()->figures;
    for (struct figure *figure = first; figure; figure = figure->next)
        figure->shown.next = figure->next ? &figure->next->shown : NULL;
    return first ? &first->shown : NULL;
}

/* ---- Creating and destroying */

static struct th_context *create(struct shared *shared)
{
    struct th_context *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->shared = shared;
    c->tokenizers.host = &c->host;
    c->group = (th_group){.count = 1, .local_count = 1};
    c->host = (th_host){
        .size = sizeof(th_host),
        .abi_major = TH_ABI_MAJOR,
        .abi_minor = TH_ABI_MINOR,
        .log = log_line,
        .terminal_width = log_terminal_width,
        .show_status = log_show_status,
        .record = log_record,
        .attach = attach,
        .keep_asset = keep_asset,
        .asset = find_asset,
        .find = loader_find,
        .installed = installed,
        .profiling = profiling,
        .trace = trace,
        .group = group,
        .adopt_thread = adopt_thread,
        .context = c,
        .files = loader_all,
    };
    c->quiet = c->host;
    c->quiet.attach = drop_figure;
    c->quiet.profiling = never;
    c->silent = c->quiet;
    c->silent.log = drop_line;
    return c;
}

struct th_context *context_create(const struct th_context *parent)
{
    return create(parent->shared);
}

static void destroy_shared(struct shared *shared)
{
    loader_destroy(shared->plugins);
    log_destroy(shared->log);
    if (shared->locale)
        freelocale(shared->locale);
    free(shared);
}

const th_host *th_host_create(const th_client *client)
{
    struct shared *shared = malloc(sizeof *shared);
    if (!shared)
        return NULL;
    *shared =
        (struct shared){client ? *client : (th_client){0}, newlocale(LC_ALL_MASK, "C", (locale_t)0),
                        th_seconds(), log_create(), loader_create()};
    struct th_context *c = shared->locale && shared->log && shared->plugins ? create(shared) : NULL;
    if (!c) {
        destroy_shared(shared);
        return NULL;
    }
    c->owns_shared = true;
    return &c->host;
}

void th_host_destroy(const th_host *of)
{
    struct th_context *c = of->context;
    struct caller caller = context_enter(c);
    th_tokenizers_free(&c->tokenizers);
    context_leave(caller.context == c ? (struct caller){NULL, LC_GLOBAL_LOCALE} : caller, TH_OK);
    for (const struct figure *figure = c->figures; figure; figure = figure->next)
        free(figure->html);
    th_arena_free(&c->arena);
    if (c->owns_shared)
        destroy_shared(c->shared);
    free(c);
}

th_status th_find_tokenizer(const th_host *of, const char *name,
                            const th_open_tokenizer **tokenizer, th_error *error)
{
    struct caller caller = context_enter(of->context);
    return context_leave(caller, th_tokenizer_open(tokenizers(), name, tokenizer, error));
}

void th_limit_spinning(void)
{
    if (!getenv("OMP_WAIT_POLICY"))
        setenv("GOMP_SPINCOUNT", "3000", 0);
}
