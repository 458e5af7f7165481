/* Choosing the run's model and objective, with the architecture and labels of model.pretrained. A
 * checkpoint carries them, so a resume needs neither the network nor the first folder. */
#include "../base/log.h"
#include "../params/keys.h"
#include "origin.h"

void origin_report(struct origin *origin, const th_config *section, const char *key,
                   const th_error *problem, th_error *error)
{
    th_error placed = {0};
    origin->missing = true;
    th_config_fail(&placed, section, key, "%s", problem->message);
    if (origin->settings->dry && problem->status == TH_NOT_FOUND)
        log_line(TH_WARNING, "%s", placed.message);
    else
        th_fail(error, problem->status, "%s", placed.message);
}

/* A resume keeps the head that its training put on the model, whichever the folder has itself. */
static th_wish wish_of_run(const struct origin *origin, const th_learner *learner, bool has_kept)
{
    th_wish wish = th_learner_wish(learner);
    wish.predicts = origin->settings->predicts;
    if (wish.task || !has_kept || !origin->own || origin_stages_ahead(origin) != 0)
        return wish;
    const th_plugin *model;
    for (int i = 0; !wish.task && (model = host()->installed(TH_PLUGIN_MODEL, i)); i++)
        th_kept_family(host(), (const th_model_table *)model, &wish.task);
    return wish;
}

/* The keys that model.pretrained gives, as a YAML map; null if it cannot be read. */
static const char *pretrained_keys(struct origin *origin, const th_learner *learner,
                                   th_error *error)
{
    const th_config *params = learner->params;
    size_t bytes;
    const char *kept = origin_has_same(origin, params, "pretrained")
                           ? host()->asset(TH_PRETRAINED_ASSET, &bytes)
                           : NULL;
    /* A new training reads the config again, as it may put another head on the model. So does a
     * resume from a folder, whose config may have been edited. */
    bool is_settled =
        origin->from_first_release || th_is_address(th_config_string(params, "pretrained"));
    if (kept && (!origin->settings->trains || (origin->own && is_settled)))
        return kept;
    th_checkpoint folder;
    th_error problem = {0};
    if (th_checkpoint_open_published(host(), &folder, th_config_string(params, "pretrained"),
                                     wish_of_run(origin, learner, kept), TH_PART_CONFIG,
                                     &problem) == TH_OK)
        th_keep_published(host(), &folder.published, origin->settings->arena, &problem);
    th_checkpoint_close(&folder);
    bool is_gone =
        problem.status == TH_NOT_FOUND || (problem.status == TH_BAD_INPUT && origin->own);
    if (problem.status == TH_OK || (is_gone && kept))
        return host()->asset(TH_PRETRAINED_ASSET, &bytes);
    origin_report(origin, params, "pretrained", &problem, error);
    return NULL;
}

static bool find_pretrained(th_learner *learner, struct origin *origin, th_error *error)
{
    const char *keys = pretrained_keys(origin, learner, error);
    th_config *given = NULL;
    const th_plugin *plugin;
    if (th_config_get(learner->params, "preset"))
        th_config_fail(error, learner->params, "preset", "cannot go with pretrained; keep one");
    if (!keys || th_config_parse(learner->arena, keys, "model.pretrained", &given, error) != TH_OK)
        return false;
    const char *name = th_config_string(given, "name");
    return name &&
           th_find_installed(host(), TH_PLUGIN_MODEL, name, "model.pretrained", &plugin, error) ==
               TH_OK &&
           th_choose_learner(learner, given, error);
}

bool learner_find(th_learner *learner, struct origin *origin, th_error *error)
{
    const struct settings *settings = origin->settings;
    *learner = (th_learner){host(),         settings->arena,
                            settings->root, settings_section(settings, "model", error),
                            model_keys,     origin->params};
    if (th_config_string(learner->params, "pretrained"))
        return find_pretrained(learner, origin, error);
    return learner->params && th_choose_learner(learner, NULL, error);
}
