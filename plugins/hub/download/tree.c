/* The hub lists a commit's files in pages. The list never changes, so it is kept in the cache, in
 * the form that huggingface_hub has for it. */
#include "tree.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

enum { FORMAT_VERSION = 1, MOST_PAGES = 1000, LARGEST_PAGE = 64 << 20 };

struct page {
    char *text;
    size_t bytes;
};

static bool take(void *context, const struct answer *answer, const char *data, size_t bytes)
{
    struct page *page = context;
    (void)answer;
    char *text =
        page->bytes + bytes <= LARGEST_PAGE ? realloc(page->text, page->bytes + bytes + 1) : NULL;
    if (!text)
        return false;
    memcpy(text + page->bytes, data, bytes);
    *page = (struct page){text, page->bytes + bytes};
    return true;
}

/* `entries` is null unless the answer is JSON. */
static struct answer get_page(const struct repo *repo, const char *path, json_t **entries)
{
    for (int failures = 1;; failures++) {
        struct page page = {0};
        struct answer answer = http_get(repo->client, path, 0, take, &page);
        *entries = http_succeeded(&answer) && page.text
                       ? th_json_parse(page.text, page.bytes, 0, NULL)
                       : NULL;
        free(page.text);
        if (repo->hurried || !http_back_off(repo->client, &answer, failures))
            return answer;
    }
}

static bool add_entries(const json_t *entries, json_t *files)
{
    bool sound = json_is_array(entries);
    for (size_t i = 0; sound && i < json_array_size(entries); i++) {
        const char *type, *path, *id = "";
        json_int_t size = 0;
        json_t *large = NULL;
        sound = json_unpack(json_array_get(entries, i), "{ss ss s?s s?I s?o}", "type", &type,
                            "path", &path, "oid", &id, "size", &size, "lfs", &large) == 0;
        if (sound && strcmp(type, "file") == 0)
            sound = json_object_set_new(files, path,
                                        json_pack("{sI ss sO* sO*}", "size", size, "blob_id", id,
                                                  "lfs_sha256", json_object_get(large, "oid"),
                                                  "lfs_size", json_object_get(large, "size"))) == 0;
    }
    return sound;
}

/* Only the query of the link to the next page is followed, since a mirror may leave the hub's own
 * host in it. */
static th_status ask_hub(const struct repo *repo, json_t *files, th_error *error)
{
    th_path tree =
        th_path_of("api/%s/%s/tree/%s", repo->kind, repo->name, repo_url_revision(repo).text);
    th_path query = {"recursive=true&expand=false"};
    for (int pages = 0; *query.text; pages++) {
        json_t *entries;
        if (pages == MOST_PAGES)
            return th_fail(error, TH_BAD_INPUT,
                           "%s: its list of files has over %d pages; download those that you need, "
                           "and give their folder",
                           repo->address, MOST_PAGES);
        struct answer answer =
            get_page(repo, th_path_of("%s?%s", tree.text, query.text).text, &entries);
        bool sound = add_entries(entries, files);
        json_decref(entries);
        bool answered = answer.result == CURLE_OK && answer.status < 500 && answer.status != 429;
        if (!sound && !answered)
            return http_fail(repo->client, &answer, repo->address, error);
        if (!sound)
            return th_fail(error, TH_NOT_FOUND,
                           "%s: %s gives no list of its files (HTTP %ld); check the spelling and "
                           "HF_ENDPOINT, and set HF_TOKEN if it is private",
                           repo->address, repo->client->origin.text, answer.status);
        query = answer.next_query;
    }
    return TH_OK;
}

static json_t *read_cached(const struct repo *repo)
{
    json_t *tree = NULL;
    if (repo_trusts_cache(repo))
        th_json_read(cache_tree(&repo->cache).text, &tree, &(th_error){0});
    json_t *files = json_object_get(tree, "files");
    bool known = json_integer_value(json_object_get(tree, "format_version")) == FORMAT_VERSION;
    files = known && json_is_object(files) ? json_incref(files) : NULL;
    json_decref(tree);
    return files;
}

static void write_cached(const struct repo *repo, json_t *files)
{
    json_t *tree = json_pack("{si sO}", "format_version", FORMAT_VERSION, "files", files);
    char *text = tree ? th_json_text(tree, JSON_INDENT(1) | JSON_SORT_KEYS) : NULL;
    if (text)
        cache_write_text(cache_tree(&repo->cache), text);
    free(text);
    json_decref(tree);
}

static th_status find_files(struct repo *repo, json_t **files, th_error *error)
{
    enum presence presence;
    if (!repo->pinned) /* the answer names the commit, whether or not there is such a file */
        TH_TRY(repo_has(repo, CARD_FILE, &presence, error));
    if ((*files = read_cached(repo)))
        return TH_OK;
    if (repo->cache_only)
        return repo_fail_offline(repo, "the list of its files", error);
    if (!(*files = json_object()))
        return th_out_of_memory(error);
    TH_TRY(ask_hub(repo, *files, error));
    const char *first = json_object_iter_key(json_object_iter(*files));
    if (!repo->pinned && first && cache_is_safe_name(first))
        TH_TRY(repo_has(repo, first, &presence, error));
    if (repo->pinned)
        write_cached(repo, *files);
    return TH_OK;
}

th_status tree_list(struct repo *repo, struct names *files, th_error *error)
{
    json_t *found = NULL, *entry;
    const char *name;
    th_status status = find_files(repo, &found, error);
    *files = (struct names){0};
    json_object_foreach (status == TH_OK ? found : NULL, name, entry)
        names_add(repo->arena, files, th_arena_printf(repo->arena, "%s", name));
    json_decref(found);
    names_sort(*files);
    return status == TH_OK && repo->arena->failed ? th_out_of_memory(error) : status;
}
