/* Choosing the checkpoint to start from. With several processes the chief chooses, and sends the
 * others its assets, so the hosts need no shared folder. */
#include "origin.h"

#include "../base/log.h"
#include "../replicas/replicas.h"

#include <string.h>
#include <trainhost/private/checkpoint.h>

/* The rules by which a run's first samples were made: "1" for those of release 0.1, whose own
 * checkpoints lack this asset. */
#define RULES_ASSET "data_rules"
#define PRESENT_RULES "2"

/* What a process has found. It travels as bytes. */
struct found_checkpoint {
    bool found, own; /* own: it is model_dir's */
    int64_t step;
    uint64_t checksum;
};

/* Whether the params file's checkpoint_path is what model_dir's training began from. Evaluating
 * such a file means the trained weights, not their base. A flag always means what it names. */
static bool is_base_of_model_dir(const struct settings *settings)
{
    const th_config *given = th_config_get(settings->run, "checkpoint_path");
    if (!given->line)
        return false;
    th_checkpoint own = {0};
    th_checkpoint_peek(host(), &own, settings->model_dir, true);
    const th_config *earlier = th_config_get(own.facts.params, "runconfig");
    bool same = own.open && th_config_equal(given, th_config_get(earlier, "checkpoint_path"));
    th_checkpoint_close(&own);
    return same;
}

/* Whether model_dir's own checkpoints come before checkpoint_path. */
static bool may_resume(const struct settings *settings)
{
    return settings->model_dir && settings->autoload_last_checkpoint &&
           (settings->trains || !settings->checkpoint_path || is_base_of_model_dir(settings));
}

static th_status open_own(struct origin *origin, th_error *error)
{
    const struct settings *settings = origin->settings;
    th_path best = th_best_checkpoint_path(settings->model_dir);
    origin->newest_step = th_newest_step(host(), settings->model_dir);
    TH_TRY(th_checkpoint_open_newest(host(), origin->source, settings->model_dir, error));
    if (settings->trains || !th_path_exists(best.text))
        return TH_OK;
    if (!origin->source->open)
        return th_checkpoint_open(host(), origin->source, best.text, error);
    log_line(TH_INFO, "The newest checkpoint is evaluated; --checkpoint_path %s takes the best",
             settings->model_dir);
    return TH_OK;
}

static void open_given(struct origin *origin)
{
    const char *given = origin->settings->checkpoint_path;
    if (given && !th_is_address(given))
        th_checkpoint_open_any(host(), origin->source, given, &origin->problem);
}

/* Reads only the facts and the assets. Returns whether the checkpoint is model_dir's. */
static bool peek(const struct settings *settings, th_checkpoint *checkpoint)
{
    const char *given = settings->checkpoint_path;
    if (may_resume(settings))
        th_checkpoint_peek(host(), checkpoint, settings->model_dir, false);
    if (!checkpoint->open && !settings->trains && !given && settings->model_dir)
        th_checkpoint_peek(host(), checkpoint, settings->model_dir, true);
    bool own = checkpoint->open;
    if (!own && given)
        th_checkpoint_peek(host(), checkpoint, given, true);
    return own;
}

static struct found_checkpoint find(struct origin *origin, bool opens)
{
    th_checkpoint *source = origin->source;
    if (opens && !source->open && may_resume(origin->settings)) {
        origin->own_failed = open_own(origin, &origin->problem) != TH_OK;
        origin->resumed = source->open;
    }
    if (opens && !source->open && origin->problem.status == TH_OK)
        open_given(origin);
    /* A damaged checkpoint still gives its assets, or a lack of those would be blamed first. */
    bool peeks = !opens || origin->problem.status != TH_OK;
    bool own = peeks ? peek(origin->settings, source) : origin->resumed;
    if (!source->open || source->foreign)
        return (struct found_checkpoint){0};
    return (struct found_checkpoint){true, own, source->facts.position.step,
                                     th_metadata_checksum(&source->file)};
}

/* Another host may lack the checkpoint, or keep an older one from when it was rank 0. */
static th_status check_against_chief(const char *path, struct found_checkpoint mine,
                                     struct found_checkpoint chiefs, th_error *error)
{
    bool outdated = chiefs.own && (!mine.own || mine.step < chiefs.step);
    if (!mine.found || outdated || mine.checksum == chiefs.checksum)
        return TH_OK;
    th_path theirs = chiefs.found ? th_path_of("another, of step %lld", (long long)chiefs.step)
                                  : th_path_of("none");
    return th_fail(error, TH_BAD_INPUT,
                   "its starting checkpoint is %s, of step %lld, and rank 0 has %s; copy the right "
                   "one to rank 0's host, or remove this one",
                   path, (long long)mine.step, theirs.text);
}

static th_status send_assets(th_error *error)
{
    th_status status = TH_OK;
    const struct asset *asset = is_chief() ? context()->assets : NULL;
    for (bool more = true; more && status == TH_OK; asset = asset ? asset->next : NULL) {
        th_arena arena = {0};
        struct asset copy = asset ? *asset : (struct asset){0};
        status = replicas_send_text(&arena, &copy.name, error);
        more = copy.name != NULL;
        if (status == TH_OK && more)
            status = replicas_send(&arena, &copy.data, &copy.bytes, error);
        if (status == TH_OK && more && !is_chief())
            status = host()->keep_asset(copy.name, copy.data, copy.bytes, error);
        th_arena_free(&arena);
    }
    return status;
}

/* Gives all processes the chief's choice, with its params and assets. */
static th_status share_choice(struct origin *origin, struct found_checkpoint mine, th_error *error)
{
    const th_checkpoint *source = origin->source;
    th_arena *arena = origin->settings->arena;
    struct found_checkpoint chiefs = mine;
    TH_TRY(replicas_broadcast(&chiefs, sizeof chiefs, 0, error));
    TH_TRY(replicas_all_reduce(check_against_chief(source->path, mine, chiefs, error), NULL, 0,
                               error));
    if (!chiefs.found)
        return TH_OK;
    const char *params = NULL;
    origin->own = chiefs.own;
    if (is_chief()) {
        origin->path = th_arena_printf(arena, "%s", source->path);
        params = th_config_json(arena, source->facts.params);
        TH_TRY(th_checkpoint_restore_assets(host(), source, error));
    }
    if (replicas_joined()) {
        TH_TRY(replicas_send_text(arena, &origin->path, error));
        TH_TRY(replicas_send_text(arena, &params, error));
        TH_TRY(send_assets(error));
    }
    return th_config_parse(arena, params, origin->path, &origin->params, error);
}

static th_status load_data_rules(struct origin *origin, th_error *error)
{
    const char *rules = host()->asset(RULES_ASSET, &(size_t){0});
    origin->has_first_fingerprint = origin->own && !rules;
    origin->from_first_release = origin->own && (!rules || strcmp(rules, "1") == 0);
    return host()->keep_asset(RULES_ASSET, origin->from_first_release ? "1" : PRESENT_RULES, 1,
                              error);
}

th_status origin_choose(struct origin *origin, bool loads, th_error *error)
{
    const struct settings *settings = origin->settings;
    bool opens = loads && is_chief() && settings->mode != MODE_EVAL_ALL;
    TH_TRY(share_choice(origin, find(origin, opens), error));
    if (!opens || origin->problem.status != TH_OK) /* it was only peeked at */
        th_checkpoint_close(origin->source);
    if (origin->resumed && origin_stages_ahead(origin) < 0) { /* each stage is a new job */
        origin->resumed = false;
        if (settings->checkpoint_path)
            th_checkpoint_close(origin->source);
        open_given(origin);
    }
    return load_data_rules(origin, error);
}

int64_t origin_stages_ahead(const struct origin *origin)
{
    const struct settings *settings = origin->settings;
    int64_t theirs = th_config_integer(th_config_get(origin->params, "runconfig"), "stage");
    return settings->trains && origin->own && theirs && settings->stage ? theirs - settings->stage
                                                                        : 0;
}

bool origin_has_same(const struct origin *origin, const th_config *section, const char *key)
{
    bool is_set = !section->key; /* one of eval_input's list */
    const th_config *whole = is_set ? section->parent : section;
    const th_config *all = th_config_get(origin->params, whole->key);
    const th_config *earlier = th_config_first(all);
    for (const th_config *set = whole->first; is_set && set != section && earlier; set = set->next)
        earlier = th_config_next(all, earlier);
    return earlier && th_config_equal(th_config_get(earlier, key), th_config_get(section, key));
}
