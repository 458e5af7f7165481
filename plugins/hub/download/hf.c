/* The hub for hf://owner/name[@revision]: chooses between the network and the cache. */
#include "parts.h"

#include <string.h>
#include <trainhost/hub.h>
#include <unistd.h>

static th_arena arena;
static struct client client;
static struct visit {
    struct repo repo;
    bool had_weights; /* the cache had them when the process began */
    bool fell_back;   /* the hub has failed once, so it is asked only for what the cache lacks */
    struct visit *next;
} * visits;

static th_status find_visit(const char *address, struct visit **visit, th_error *error)
{
    struct repo repo;
    TH_TRY(repo_open(&repo, &client, &arena, address, error));
    for (*visit = visits; *visit; *visit = (*visit)->next)
        if (strcmp((*visit)->repo.model, repo.model) == 0 &&
            strcmp((*visit)->repo.revision, repo.revision) == 0)
            return TH_OK;
    if (!(*visit = th_arena_alloc(&arena, sizeof **visit)))
        return th_out_of_memory(error);
    **visit = (struct visit){repo, .next = visits};
    visits = *visit;
    return TH_OK;
}

static bool is_cached(struct repo repo, unsigned parts)
{
    repo.cache_only = true;
    return parts_get(&repo, parts, &(th_error){0}) == TH_OK;
}

static th_status get_online(struct visit *visit, unsigned parts, th_error *error)
{
    struct repo *repo = &visit->repo;
    visit->had_weights |= !repo->pinned && is_cached(*repo, TH_PART_WEIGHTS);
    repo->hurried = is_cached(*repo, parts);
    if (repo->hurried && visit->fell_back)
        return TH_OK;
    struct repo before = *repo;
    th_error problem = {0};
    th_status status = parts_get(repo, parts, &problem);
    if (status == TH_OK) {
        /* Offline, the ref is all there is, so it leaves a whole model only for another. */
        if (parts & TH_PART_WEIGHTS || !visit->had_weights)
            cache_write_ref(&repo->cache, repo->revision);
        return TH_OK;
    }
    bool read_only = status == TH_FAILED && access(repo->cache.folder.text, W_OK) != 0;
    if (!(status == TH_UNAVAILABLE || read_only) || !is_cached(before, parts))
        return th_fail(error, status == TH_UNAVAILABLE ? TH_NOT_FOUND : status, "%s",
                       problem.message);
    client.host->log(TH_WARNING, "Using the cached %s, which may be out of date: %s", repo->address,
                     problem.message);
    *repo = before;
    repo->pinned = visit->fell_back = true;
    return TH_OK;
}

static th_status fetch(const th_host *host, const char *address, unsigned parts, th_path *folder,
                       th_error *error)
{
    struct visit *visit;
    if (!client.curl)
        TH_TRY(client_open(&client, host, error));
    TH_TRY(find_visit(address, &visit, error));
    struct repo *repo = &visit->repo;
    repo->cache_only = client.settings.offline;
    TH_TRY(repo->cache_only ? parts_get(repo, parts, error) : get_online(visit, parts, error));
    *folder = cache_snapshot(&repo->cache);
    return th_make_folder(folder->text, error); /* it may have none of the optional files */
}

const th_plugin *trainhost_plugin(void)
{
    static const th_hub_table table = {
        {TH_PLUGIN_HEADER(th_hub_table, TH_PLUGIN_HUB), .name = "hf",
         .summary = "Models from the Hugging Face Hub, as hf://owner/name[@revision]."},
        .fetch = fetch,
    };
    return &table.plugin;
}
