/* config.json to a `model` section and back, by a family's tables. */
#include "sentence/sentence.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/hub.h>
#include <trainhost/lora.h>

/* LlamaForCausalLM and LlamaModel are classes of the type llama; LlamaMoeForCausalLM is not.
 * A class may leave out the hyphens and underscores of its type, as GPTNeoXModel does. */
static bool is_class_of(const char *architecture, const char *type)
{
    static const char *const endings[] = {"For", "Model", "LMHead", "DoubleHeads"};
    for (; *type; type++)
        if (strncasecmp(architecture, type, 1) == 0)
            architecture++;
        else if (*type != '-' && *type != '_')
            return false;
    for (int i = 0; i < TH_COUNT(endings); i++)
        if (strncmp(architecture, endings[i], strlen(endings[i])) == 0)
            return true;
    return false;
}

static bool equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static const char *class_of(const th_config *config)
{
    const th_config *first = th_config_first(th_config_get(config, "architectures"));
    return first ? first->text : NULL;
}

bool has_sequence_head(const th_config *config)
{
    return class_of(config) && strstr(class_of(config), "ForSequenceClassification");
}

/* The best way so far to take a folder. */
struct candidate {
    const th_model_table *model;
    const th_family *family;
    const th_class *class;
    int64_t score;
};

static bool takes(const th_family *family, const char *type, const char *class)
{
    if (equal(type, family->multimodal_type))
        return !class || is_class_of(class, type);
    return (type || class) && (!type || equal(type, family->model_type)) &&
           (!class || is_class_of(class, family->model_type) ||
            equal(class, family->classes->architecture));
}

/* Whether a folder's class is this one of the family's, or its multimodal form: as
 * Gemma3ForSequenceClassification is of Gemma3TextForSequenceClassification. */
static bool is_form_of(const th_family *family, const char *own_class, const char *architecture)
{
    return equal(own_class, architecture) ||
           (own_class && family->multimodal_type &&
            is_class_of(own_class, family->multimodal_type) &&
            equal(strstr(own_class, "For"), strstr(architecture, "For")));
}

/* The folder's trunk can go under any class of its family. Its own wins where all else is equal.
 * That is the first of its name, unless the wish has the task from other files. A bare trunk has
 * no head, and so no task. An embedder's modules give way to generation, and in a run to the data.
 */
static void consider(const th_host *host, struct candidate next, const char *own_class,
                     th_wish wish, struct candidate *best)
{
    bool data_decides = wish.params && !wish.predicts;
    if (equal(wish.published_task, "embed") && (wish.generates || data_decides))
        wish.published_task = next.model->tasks->name;
    for (const th_class *class = next.family->classes; class->architecture; class ++)
        if (!wish.published_task && is_form_of(next.family, own_class, class->architecture) &&
            !equal(class->task, "embed"))
            wish.published_task = class->task;
    for (next.class = next.family->classes; next.class->architecture; next.class ++) {
        const th_task *task = th_find_task(next.model, next.class->task);
        next.score =
            2 * th_fitness(host, next.model, task, wish) +
            (wish.published_task && is_form_of(next.family, own_class, next.class->architecture));
        if (!best->model || next.score > best->score)
            *best = next;
    }
}

static th_status find_family(const th_host *host, const th_config *config, th_wish wish,
                             th_arena *arena, th_published *published, th_error *error)
{
    const char *type = th_config_string(config, "model_type"), *class = class_of(config),
               *known = "";
    const th_model_table *model;
    struct candidate best = {0};
    for (int i = 0; (model = (const void *)host->installed(TH_PLUGIN_MODEL, i)); i++)
        for (const th_family *const *family = model->families; family && *family; family++) {
            known =
                th_arena_printf(arena, "%s%s%s", known, *known ? ", " : "", (*family)->model_type);
            if (takes(*family, type, class))
                consider(host, (struct candidate){model, *family}, class, wish, &best);
        }
    if (best.model) {
        *published = (th_published){best.model, th_join_class(arena, best.family, best.class)};
        return published->family ? TH_OK : th_out_of_memory(error);
    }
    return th_config_fail(error, config, "model_type", "%s%s%s%s; trainhost imports %s",
                          type ? type : "none", class ? " (" : "", class ? class : "",
                          class ? ") is not implemented" : " is not implemented", known);
}

static void import_setting(const th_setting *row, th_arena *arena, th_config *config,
                           th_config *params, th_error *error)
{
    const th_config *value = th_config_find(config, row->theirs);
    const th_config *fallback = th_config_putf(arena, NULL, NULL, "%s", row->fallback);
    if (!value)
        value = th_config_putf(arena, config, row->theirs, "%s", row->fallback);
    if (!value || value->type == TH_NULL || equal(row->ours, TH_CONVERTED))
        return;
    if (row->ours)
        th_config_put(params, row->ours, th_config_copy(arena, value));
    else if (!th_config_equal(value, fallback))
        th_config_fail(error, value, NULL, "%s is not implemented; only %s is",
                       th_config_json(arena, value), row->fallback);
}

void import_settings(const th_setting *const *tables, th_arena *arena, th_config *config,
                     th_config *params, th_error *error)
{
    for (; *tables; tables++)
        for (const th_setting *row = *tables; row->theirs; row++)
            import_setting(row, arena, config, params, error);
}

/* transformers leaves id2label out where it has its default of two. */
static void import_labels(const th_config *config, th_arena *arena, th_labels *labels)
{
    const th_config *names = th_config_get(config, "id2label");
    int count =
        names ? th_config_length(names)
              : (int)th_max(1,
                            th_min(1 << 20, (int64_t)th_config_number_or(config, "num_labels", 2)));
    *labels = (th_labels){th_config_string(config, "problem_type"), 0,
                          th_arena_alloc(arena, (size_t)count * sizeof(char *))};
    if (!labels->problem_type)
        labels->problem_type = count == 1 ? TH_REGRESSION : TH_SINGLE_LABEL;
    if (!labels->names)
        return;
    for (const th_config *name = names ? names->first : NULL; name; name = name->next) {
        char *end;
        long id = strtol(name->key ? name->key : "-1", &end, 10);
        if (!*end && id >= 0 && id < count && name->type != TH_NULL)
            labels->names[id] = name->text;
    }
    for (; labels->count < count; labels->count++)
        if (!labels->names[labels->count])
            labels->names[labels->count] = th_arena_printf(arena, "LABEL_%d", labels->count);
}

/* An adapter's head stands in for the base's, and only its tensors say how wide it is. */
static void import_adapter_labels(const struct peft_folder *peft, th_arena *arena,
                                  th_published *published)
{
    int64_t count = peft_label_count(peft, published->family);
    if (count > 0 && count != published->labels.count)
        import_labels(th_config_putf(arena, NULL, NULL, "{num_labels: %lld}", (long long)count),
                      arena, &published->labels);
}

/* The language model's part of a multimodal config. The whole says whether its head is tied. */
static th_status enter_text_config(th_arena *arena, th_config **config, th_error *error)
{
    th_config *text = th_config_find(*config, "text_config");
    const th_config *tied = th_config_get(*config, "tie_word_embeddings");
    if (!text || text->type != TH_MAP)
        return th_config_fail(error, *config, "text_config", "expected a map; get the file again");
    if (tied)
        th_config_put(text, "tie_word_embeddings", th_config_copy(arena, tied));
    *config = text;
    return TH_OK;
}

th_status config_import(const th_host *host, const struct peft_folder *folder, th_wish wish,
                        th_arena *arena, th_published *published, th_config **config,
                        th_error *error)
{
    const char *path = th_arena_printf(arena, "%s/" CONFIG_FILE, folder->base_folder);
    struct sentence_files sentence;
    TH_TRY(sentence_open(folder->sentence_folder, arena, &sentence, error));
    if (!th_path_exists(path))
        return sentence.modules ? sentence_refuse(&sentence, error)
                                : th_fail(error, TH_NOT_FOUND, "%s: is not there", path);
    TH_TRY(config_read(arena, path, config, error));
    if ((*config)->type != TH_MAP)
        return th_fail(error, TH_BAD_INPUT, "%s: expected a JSON object; get the file again", path);
    wish.published_task = sentence_task(&sentence, *config);
    if (!wish.published_task)
        wish.published_task = peft_task(folder);
    TH_TRY(find_family(host, *config, wish, arena, published, error));
    const th_family *family = published->family;
    if ((is_classifier(family) || is_tagger(family)) &&
        is_form_of(family, class_of(*config), family->architecture))
        import_labels(*config, arena, &published->labels);
    if (folder->config && (is_classifier(family) || is_tagger(family)))
        import_adapter_labels(folder, arena, published);
    th_config *params = published->params = th_config_putf(arena, NULL, NULL, "%s", family->fixed);
    import_quantization(*config, family, arena, params, error);
    if (equal(th_config_string(*config, "model_type"), family->multimodal_type))
        TH_TRY(enter_text_config(arena, config, error));
    if (!th_config_get(params, "name"))
        th_config_put(params, "name",
                      th_config_new(arena, TH_STRING, published->model->plugin.name, NULL));
    import_settings(family->settings, arena, *config, params, error);
    if (is_tagger(family))
        published->labels.problem_type = TH_TAGGING;
    if (is_embedder(family) && wish.params && !th_config_get(wish.params, "pooling"))
        published->parts = TH_PART_POOLING;
    if (family->read && !arena->failed)
        family->read(family, arena, *config, params, error);
    if (error->status == TH_OK && !arena->failed)
        check_imported_config(host, published, arena, *config, error);
    if (error->status == TH_OK && !arena->failed)
        TH_TRY(sentence_import(&sentence, *config, arena, published, error));
    if (folder->config && error->status == TH_OK && !arena->failed)
        TH_TRY(peft_import_config(folder, *config, arena, published, error));
    return arena->failed ? th_out_of_memory(error) : error->status;
}

static void export_setting(const th_setting *row, const th_family *family, const th_config *params,
                           th_arena *arena, th_config *config, th_error *error)
{
    const th_config *value = th_config_get(params, row->ours);
    const th_config *earlier = th_config_get(config, row->theirs);
    if (earlier && !th_config_equal(earlier, value))
        th_config_fail(error, params, row->ours, "%s has one %s for all, and that is %s",
                       family->architecture, row->theirs, earlier->text);
    th_config_put(config, row->theirs,
                  value ? th_config_copy(arena, value) : th_config_new(arena, TH_NULL, "", NULL));
}

bool is_classifier(const th_family *family)
{
    return equal(family->task, TH_CLASSIFY_TASK);
}

bool is_tagger(const th_family *family)
{
    return equal(family->task, TH_TAG_TASK);
}

bool is_label_key(const char *key)
{
    return equal(key, "num_labels") || equal(key, "problem_type");
}

/* list: "a|b", or null. */
static bool is_among(const char *word, const char *list)
{
    return list && strstr(th_path_of("|%s|", list).text, th_path_of("|%s|", word).text);
}

static bool is_carried(const th_family *family, const char *key)
{
    if (((is_classifier(family) || is_tagger(family)) && is_label_key(key)) ||
        is_sentence_key(family, key) || th_find_setting(family, NULL, key))
        return true;
    return is_among(key, family->written);
}

static void check_the_rest(const th_built *built, const th_family *family, th_arena *arena,
                           th_error *error)
{
    const th_config *fixed = th_config_putf(arena, NULL, NULL, "%s", family->fixed);
    for (const th_key *key = built->instance->keys; key->name; key++) {
        const th_config *value = th_config_get(built->instance->params, key->name);
        const th_config *needed = th_config_get(fixed, key->name);
        if (!needed && key->fallback)
            needed = th_config_putf(arena, NULL, NULL, "%s", key->fallback);
        if (key->flags & TH_KEY_IDENTITY && !is_carried(family, key->name) &&
            !th_config_equal(value, needed))
            th_config_fail(error, built->instance->params, key->name,
                           "%s cannot express %s; it needs %s", family->architecture,
                           th_config_json(arena, value), th_config_json(arena, needed));
    }
}

th_status config_export(const th_built *built, const th_family *family, th_arena *arena,
                        th_config **config, th_error *error)
{
    if (is_among(family->task, family->classless_tasks))
        return th_fail(
            error, TH_BAD_INPUT,
            "transformers has no %s to export this model as; `trainhost predict` runs it, and "
            "its checkpoint is a safetensors file",
            family->architecture);
    *config = th_config_putf(arena, NULL, NULL, "{architectures: [%s], model_type: %s}",
                             family->architecture, family->model_type);
    for (const th_setting *const *table = family->settings; *table; table++)
        for (const th_setting *row = *table; row->theirs; row++)
            if (row->ours && !equal(row->ours, TH_CONVERTED))
                export_setting(row, family, built->instance->params, arena, *config, error);
    if (family->write)
        family->write(family, built->instance->model, built->instance->params, arena, *config,
                      error);
    if (th_find_state(built->job, TH_OUTPUT_WEIGHT) >= 0 &&
        th_config_bool(*config, "tie_word_embeddings")) /* LoRA has made the two differ */
        th_config_putf(arena, *config, "tie_word_embeddings", "false");
    check_the_rest(built, family, arena, error);
    return arena->failed ? th_out_of_memory(error) : error->status;
}
