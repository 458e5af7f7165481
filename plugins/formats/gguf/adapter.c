/* What a LoRA file needs beside its tensors. llama.cpp adds alpha / rank * B A to a base model's
 * layers, and takes nothing else from the file. */
#include "network.h"

#include <string.h>
#include <trainhost/lora.h>

/* The keys that the training changed would be missing from the base's own file. */
static th_status check_base(const th_instance *model, const char *keys, th_arena *arena,
                            th_error *error)
{
    const char *base = th_config_string(model->params, "pretrained");
    th_config *published;
    TH_TRY(th_config_parse(arena, keys, base, &published, error));
    for (const th_key *key = model->keys; key->name; key++) {
        const th_config *ours = th_config_get(model->params, key->name),
                        *theirs = th_config_get(published, key->name);
        if (!theirs && key->fallback)
            theirs = th_config_putf(arena, NULL, NULL, "%s", key->fallback);
        bool shorter = strcmp(key->name, "max_position_embeddings") == 0 && ours && theirs &&
                       ours->number <= theirs->number;
        if (key->flags & (TH_KEY_IDENTITY | TH_KEY_CHANGES_OUTPUT) &&
            !th_same_identity(key, ours, theirs) && !shorter)
            th_config_fail(error, model->params, key->name,
                           "%s has %s, and an adapter cannot change that; leave out --adapter",
                           base, th_config_json(arena, theirs));
    }
    return error->status;
}

th_status check_adapter(const th_host *host, const th_export *request, th_arena *arena,
                        th_error *error)
{
    const th_instance *model = request->built.instance;
    const th_config *lora = th_config_get(model->params, "lora_params");
    const th_job *job = request->built.job;
    const char *fresh = host->asset(TH_FRESH_ASSET, &(size_t){0});
    const char *keys = host->asset(TH_PRETRAINED_ASSET, &(size_t){0});
    if (!lora)
        return th_fail(
            error, TH_BAD_INPUT,
            "--adapter: the model was trained without model.lora_params; leave the flag out");
    if (th_config_bool(lora, "use_dora"))
        return th_config_fail(error, lora, "use_dora",
                              "llama.cpp does not apply DoRA; leave out --adapter");
    if (host->asset(TH_NEW_TOKENS_ASSET, &(size_t){0}) ||
        th_find_state(job, TH_EMBEDDING_WEIGHT "/" TH_LORA_ROWS) >= 0 ||
        th_find_state(job, "model/" TH_OUTPUT_LAYER "/" TH_LORA_ROWS) >= 0)
        return th_fail(error, TH_BAD_INPUT,
                       "--adapter: some tokens' rows were trained too, which llama.cpp cannot take "
                       "from an adapter; leave the flag out");
    for (int i = 0; i < job->state_count; i++) {
        const th_state *state = job->states[i];
        bool is_new = fresh && strstr(fresh, th_path_of("\n%s\n", state->name).text);
        if (th_is_own_weight(state) && !th_is_adapter(state) &&
            (state->kind != TH_STATE_FROZEN || is_new))
            return th_fail(error, TH_BAD_INPUT,
                           "--adapter: %s is not the base model's, and llama.cpp cannot take a "
                           "whole weight from an adapter; leave the flag out",
                           state->name);
    }
    return keys && host->asset(TH_BASE_ASSET, &(size_t){0}) ? check_base(model, keys, arena, error)
                                                            : TH_OK;
}

void describe_adapter(const struct network *n, struct metadata *m)
{
    const th_config *lora = th_config_get(n->params, "lora_params");
    put_string(m, "adapter.type", "lora");
    put_float32(m, "adapter.lora.alpha", th_lora_scale(lora) * th_config_number(lora, "r"));
}
