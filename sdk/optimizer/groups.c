/* Which rate and decay each weight has: tags choose a scheduler, and the model's groups a scale. */
#include "internal.h"

#include <ctype.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct names {
    const char *ours;
    th_path theirs; /* the Model Zoo's, if the model knows it; else ours again */
};

/* What follows an alias's `ours` in a name, or null. `number` gets that of its first "#". */
static const char *after(const char *pattern, const char *name, int *number)
{
    for (const char *first = strchr(pattern, '#'); *pattern; pattern++) {
        if (*pattern == '#' && isdigit((unsigned char)*name)) {
            *number = pattern == first ? (int)strtol(name, NULL, 10) : *number;
            name += strspn(name, "0123456789");
        } else if (*pattern != *name++) {
            return NULL;
        }
    }
    return !*name || strrchr(name, '/') == name ? name : NULL;
}

static struct names names_of(const th_model_info *model, const th_state *weight)
{
    const char *ours = th_scope_of(weight);
    for (const th_alias *alias = model->aliases; alias && alias->ours; alias++) {
        int number = 0;
        const char *rest = after(alias->ours, ours, &number);
        if (rest)
            return (struct names){ours,
                                  th_path_of("%s%s%s", th_module_name(alias->theirs, number).text,
                                             *rest ? "." : "", *rest ? rest + 1 : "")};
    }
    return (struct names){ours, th_path_of("%s", ours)};
}

static bool matches(const char *glob, const struct names *names)
{
    return fnmatch(glob, names->theirs.text, FNM_NOESCAPE) == 0 ||
           fnmatch(glob, names->ours, FNM_NOESCAPE) == 0;
}

/* ---- Tags */

/* As in the Model Zoo, it need not match from the start. */
static bool picks(const th_config *glob, const struct names *names)
{
    return matches(th_path_of("*%s", glob->text).text, names);
}

/* The set of a weight's tags, or with null names of all that are declared; as the keys of an
 * object. Null if memory runs out. */
static json_t *tags_of(const th_config *optimizer, const struct names *names)
{
    const th_config *entries = th_config_get(optimizer, "params");
    json_t *tags = json_object();
    FOR_EACH (entry, entries) {
        const th_config *globs = th_config_get(entry, "params");
        bool tagged = !names;
        FOR_EACH (glob, globs)
            tagged = tagged || picks(glob, names);
        if (tagged &&
            json_object_set_new_nocheck(tags, th_config_string(entry, "tag"), json_true())) {
            json_decref(tags);
            return NULL;
        }
    }
    return tags;
}

static bool applies(const th_config *scheduler, const json_t *tags)
{
    const th_config *wanted = th_config_get(scheduler, "param_group_tags");
    FOR_EACH (tag, wanted)
        if (tag->type == TH_NULL ? json_object_size(tags) == 0
                                 : json_object_get(tags, tag->text) != NULL)
            return true;
    return !wanted;
}

/* Null tags stand for a weight that has none. */
static struct group sources_of(const th_config *optimizer, const json_t *tags, bool decays)
{
    decays = decays && th_config_number(optimizer, "weight_decay") > 0;
    struct group group = {th_config_get(optimizer, "learning_rate") ? PLAIN_SOURCE : NO_SOURCE,
                          decays ? PLAIN_SOURCE : NO_SOURCE, 1};
    const th_config *schedulers = th_config_get(optimizer, "schedulers");
    int source = PLAIN_SOURCE;
    FOR_EACH (scheduler, schedulers) {
        source++;
        if (applies(scheduler, tags))
            *(schedules_decay(scheduler) ? &group.decay_source : &group.rate_source) = source;
    }
    return group;
}

int untagged_rate_source(const th_config *optimizer)
{
    return sources_of(optimizer, NULL, false).rate_source;
}

/* A file may hold a rate that its schedulers replace, as the Model Zoo's do. A flag is given to
 * take effect. */
static void check_replaced_rate(const th_config *optimizer, const th_config *scheduler,
                                const th_host *host, th_error *error)
{
    const th_config *rate = th_config_get(optimizer, "learning_rate");
    const char *name = th_config_string(scheduler, "scheduler");
    if (rate && rate->file && rate->file[0] == '-' && scheduler->line)
        th_config_fail(error, rate, NULL,
                       "has no effect, since %s in optimizer.schedulers gives every weight its "
                       "rate; change that scheduler instead",
                       name);
    else
        host->log(TH_WARNING,
                  "optimizer.schedulers: %s has no param_group_tags, so it replaces learning_rate "
                  "and every rate before it",
                  name);
}

static void check_tags(const th_config *optimizer, const json_t *declared, const th_host *host,
                       th_error *error)
{
    const th_config *schedulers = th_config_get(optimizer, "schedulers");
    bool has_rate = th_config_get(optimizer, "learning_rate");
    FOR_EACH (scheduler, schedulers) {
        const th_config *tags = th_config_get(scheduler, "param_group_tags");
        if (has_rate && !tags && !schedules_decay(scheduler))
            check_replaced_rate(optimizer, scheduler, host, error);
        has_rate |= !schedules_decay(scheduler);
        if (schedules_decay(scheduler) && is_rule(optimizer, "Adam"))
            th_config_fail(error, scheduler, "scheduler", "Adam's decay is fixed; use AdamW");
        if (tags && !th_config_first(tags))
            th_config_fail(error, tags, NULL, "the list is empty; give a tag, or remove the key");
        FOR_EACH (tag, tags)
            if (tag->type != TH_NULL && !json_object_get(declared, tag->text))
                th_config_fail(error, tag, NULL, "no entry of optimizer.params has the tag %s",
                               tag->text);
    }
    if (!has_rate)
        th_config_fail(error, optimizer, "learning_rate", "missing; set it to a rate or a phase");
}

static th_status check_glob(const th_config *glob, const th_model_info *model,
                            th_gradients gradients, th_error *error)
{
    struct names names = {""};
    for (int i = 0; i < gradients.count; i++) {
        names = names_of(model, gradients.items[i].state);
        if (picks(glob, &names))
            return TH_OK;
    }
    if (gradients.count)
        names = names_of(model, gradients.items[gradients.count / 2].state);
    return th_config_fail(error, glob, NULL,
                          "%s matches no weight that is trained; a name is like %s, or %s",
                          glob->text, names.theirs.text, names.ours);
}

/* ---- Scales */

static double scale_of(const th_config *optimizer, const th_rate_group *group)
{
    return th_config_number_or(th_config_get(optimizer, "adjust_learning_rate"), group->name,
                               group->scale);
}

static bool is_member(const th_rate_group *group, const struct names *names)
{
    for (const char *glob = group->patterns; *glob;) {
        int length = (int)strcspn(glob, "|");
        if (matches(th_path_of("%.*s", length, glob).text, names))
            return true;
        glob += length + (glob[length] != '\0');
    }
    return false;
}

static bool is_written(const th_config *optimizer, const th_rate_group *group)
{
    return th_config_get(th_config_get(optimizer, "adjust_learning_rate"), group->name) != NULL;
}

static th_status refuse_overlap(const th_config *optimizer, const char *weight,
                                const th_rate_group *a, const th_rate_group *b, th_error *error)
{
    const th_rate_group *written = is_written(optimizer, a) ? a : b, *other = written == a ? b : a;
    th_path remedy = is_written(optimizer, other)
                         ? th_path_of("scale only one of them")
                         : th_path_of("the second factor is the model's own, as under muP, so "
                                      "write %s to replace it",
                                      other->name);
    return th_config_fail(error, optimizer, "adjust_learning_rate",
                          "%s is in the groups %s (%g) and %s (%g); %s", weight, written->name,
                          scale_of(optimizer, written), other->name, scale_of(optimizer, other),
                          remedy.text);
}

/* A model's own factor of 1 gives way to any other, but a written one does not. */
static th_status find_scale(const th_config *optimizer, const th_model_info *model,
                            const struct names *names, double *scale, th_error *error)
{
    const th_rate_group *found = NULL;
    for (const th_rate_group *group = model->rate_groups; group && group->name; group++) {
        double own = scale_of(optimizer, group);
        if ((own == 1 && !is_written(optimizer, group)) || !is_member(group, names))
            continue;
        if (found && own != *scale)
            return refuse_overlap(optimizer, names->ours, found, group, error);
        found = group;
        *scale = own;
    }
    return TH_OK;
}

static th_status check_members(const th_config *optimizer, const th_model_info *model,
                               const th_rate_group *group, th_gradients gradients, th_error *error)
{
    if (!is_written(optimizer, group) || scale_of(optimizer, group) == 1)
        return TH_OK;
    for (int i = 0; i < gradients.count; i++) {
        struct names names = names_of(model, gradients.items[i].state);
        if (is_member(group, &names))
            return TH_OK;
    }
    return th_config_fail(error, th_config_get(optimizer, "adjust_learning_rate"), group->name,
                          "no weight that is trained is in this group; remove it, or tag the "
                          "weights in optimizer.params");
}

static void check_scales(th_arena *arena, const th_config *optimizer, const th_model_info *model,
                         const th_host *host, th_error *error)
{
    int count = 0;
    while (model->rate_groups && model->rate_groups[count].name)
        count++;
    th_key *keys = th_arena_alloc(arena, (size_t)(count + 1) * sizeof *keys);
    if (!keys)
        return;
    for (int i = 0; i < count; i++)
        keys[i] = (th_key){model->rate_groups[i].name, TH_NUMBER, TH_KEY_NOT_NEGATIVE};
    if (th_config_get(optimizer, "adjust_learning_rate"))
        th_config_check(arena, th_config_find(optimizer, "adjust_learning_rate"),
                        (const th_key *[]){keys, NULL}, error);
    const char *list = "";
    for (int i = 0; i < count; i++) {
        double scale = scale_of(optimizer, &model->rate_groups[i]);
        if (scale != 1)
            list = th_arena_printf(arena, "%s, %s %g", list, keys[i].name, scale);
    }
    if (*list && error->status == TH_OK)
        host->log(TH_INFO, "Factors of the learning rate: %s", list + 2);
}

void check_groups(th_arena *arena, const th_config *optimizer, const th_model_info *model,
                  const th_host *host, th_error *error)
{
    json_t *declared = tags_of(optimizer, NULL);
    arena->failed |= !declared;
    if (declared)
        check_tags(optimizer, declared, host, error);
    json_decref(declared);
    if (model)
        check_scales(arena, optimizer, model, host, error);
}

th_status find_groups(const th_config *optimizer, const th_model_info *model,
                      th_gradients gradients, struct group *groups, th_error *error)
{
    const th_config *entries = th_config_get(optimizer, "params");
    FOR_EACH (entry, entries) {
        const th_config *globs = th_config_get(entry, "params");
        if (!th_config_first(globs))
            return th_config_fail(error, globs, NULL, "the list is empty; give it a glob");
        FOR_EACH (glob, globs)
            TH_TRY(check_glob(glob, model, gradients, error));
    }
    for (const th_rate_group *group = model->rate_groups; group && group->name; group++)
        TH_TRY(check_members(optimizer, model, group, gradients, error));
    for (int i = 0; i < gradients.count; i++) {
        const th_state *weight = gradients.items[i].state;
        struct names names = names_of(model, weight);
        json_t *tags = tags_of(optimizer, &names);
        if (!tags)
            return th_out_of_memory(error);
        groups[i] = sources_of(optimizer, tags, weight->decays);
        json_decref(tags);
        if (groups[i].rate_source == NO_SOURCE)
            return th_config_fail(error, optimizer, "learning_rate",
                                  "missing, and no scheduler gives %s a rate; set it",
                                  names.theirs.text);
        TH_TRY(find_scale(optimizer, model, &names, &groups[i].scale, error));
    }
    return TH_OK;
}
