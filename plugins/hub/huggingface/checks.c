/* What any family's config.json may say, that an import must not pass over in silence. */
#include "huggingface.h"

/* transformers takes these names in every config, over the family's own, such as n_head. */
static void check_common_names(const th_published *published, const th_config *config,
                               th_error *error)
{
    static const char *const names[][2] = {{"hidden_size", "hidden_size"},
                                           {"num_attention_heads", "num_heads"},
                                           {"num_hidden_layers", "num_hidden_layers"},
                                           {"max_position_embeddings", "max_position_embeddings"}};
    for (int i = 0; i < TH_COUNT(names); i++) {
        const th_setting *own = th_find_setting(published->family, NULL, names[i][1]);
        const th_config *value = th_config_get(config, names[i][0]);
        if (own && value && !th_config_equal(value, th_config_get(config, own->theirs)))
            th_config_fail(error, value, NULL, "contradicts %s; give the value under that name",
                           own->theirs);
    }
}

/* Here a bad value still has the file's own key and line. */
static void check_row(const th_host *host, const th_published *published, const th_setting *row,
                      th_arena *arena, const th_config *config, th_error *error)
{
    const th_task *task = th_find_task(published->model, published->family->task);
    const th_config *value = th_config_get(config, row->theirs);
    const th_key *ours =
        value && row->ours ? th_find_model_key(host, published->model, task, row->ours) : NULL;
    if (!ours || !th_config_equal(value, th_config_get(published->params, row->ours)))
        return;
    th_key keys[2] = {*ours};
    keys[0].name = row->theirs;
    th_config *section = th_config_new(arena, TH_MAP, NULL, NULL);
    th_config_put(section, row->theirs, th_config_copy(arena, value));
    if (section)
        th_config_check(arena, section, (const th_key *[]){keys, NULL}, error);
}

void check_imported_config(const th_host *host, const th_published *published, th_arena *arena,
                           const th_config *config, th_error *error)
{
    check_common_names(published, config, error);
    if (published->model->causal && th_config_get(config, "is_causal") &&
        !th_config_bool(config, "is_causal"))
        th_config_fail(error, config, "is_causal", "a bidirectional decoder is not implemented");
    for (const th_setting *const *table = published->family->settings; *table; table++)
        for (const th_setting *row = *table; row->theirs && error->status == TH_OK; row++)
            check_row(host, published, row, arena, config, error);
}
