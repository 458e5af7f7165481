/* An input's tokenizer: the one that its keys name, or else that of the starting model. */
#include "../base/log.h"
#include "input.h"

#include <string.h>

static th_status starting_tokenizer(struct inputs *inputs, const th_open_tokenizer **tokenizer,
                                    th_error *error)
{
    const char *published = th_config_string(inputs->learner->params, "pretrained");
    const char *given = inputs->settings->checkpoint_path;
    if (inputs->origin->path)
        TH_TRY(th_tokenizer_of_assets(tokenizers(), inputs->origin->path, tokenizer, error));
    else if (!published && given && (th_is_address(given) || th_is_folder(given)))
        published = given;
    bool recalls = inputs->origin->path &&
                   origin_has_same(inputs->origin, inputs->learner->params, "pretrained");
    if (!*tokenizer && published && !recalls && !inputs->origin->missing)
        TH_TRY(th_tokenizer_of_model(tokenizers(), published, tokenizer, error));
    return *tokenizer ? TH_OK : th_tokenizer_assumed(tokenizers(), tokenizer, error);
}

/* A new training of all the weights can learn other ids, if it is told to. */
static bool check_known_ids(struct inputs *inputs, const struct input *input, const char *key,
                            th_error *error)
{
    const struct settings *settings = inputs->settings;
    const th_open_tokenizer *known = input->training ? NULL : inputs->train.tokenizer;
    if (!known)
        starting_tokenizer(inputs, &known, &(th_error){0});
    if (!known || !input->tokenizer || (known->assumed && !inputs->train.created) ||
        known == input->tokenizer || th_tokenizers_alike(known, input->tokenizer))
        return true;
    bool may_learn = input->training && settings->trains && !inputs->origin->own;
    th_error placed = {0};
    th_config_fail(&placed, input->params, key,
                   "gives other ids than %s, which the model knows; leave the key out%s",
                   known->assumed ? "train_input's" : known->origin,
                   may_learn ? ", or teach it new ids with --disable_strict_checkpoint_loading"
                   : input->training && settings->trains ? ", or choose another model_dir with -o"
                                                         : "");
    bool is_unknown = known->assumed && !host()->asset(TH_TOKENIZER_ASSET, &(size_t){0});
    bool goes_on = is_unknown || inputs->origin->from_first_release || settings->synthetic ||
                   (may_learn && settings->disable_strict_checkpoint_loading);
    if (goes_on)
        log_line(TH_WARNING, "%s", placed.message);
    else
        th_fail(error, TH_BAD_INPUT, "%s", placed.message);
    return goes_on;
}

/* A template's file may be gone when a run resumes. The checkpoint has its text, which then stands
 * in the params of later checkpoints. */
static void use_saved_template(struct inputs *inputs, const struct input *input)
{
    const struct origin *origin = inputs->origin;
    const char *key = "chat_template", *path = th_config_string(input->params, key);
    const th_open_tokenizer *kept = NULL;
    if (!origin->own || !path || strchr(path, '{') || th_chat_built_in(path) ||
        th_path_exists(path))
        return;
    th_tokenizer_of_assets(tokenizers(), origin->path, &kept, &(th_error){0});
    const char *text = kept ? kept->info.chat_template : NULL;
    const char *earlier = th_config_string(th_config_get(origin->params, "train_input"), key);
    if (text && earlier && (strcmp(earlier, path) == 0 || strcmp(earlier, text) == 0))
        th_config_put(input->params, key,
                      th_config_new(inputs->settings->arena, TH_STRING, text, NULL));
}

/* The Model Zoo's way to name a tokenizer. Its files give one even where the data has ids, so
 * whether a missing one matters is for the processor to say. */
static const char *vocabulary_file(const struct input *input)
{
    const char *path = th_config_string(input->params, "vocab_file");
    if (!path || th_path_exists(path))
        return path;
    th_error placed = {0};
    th_config_fail(&placed, input->params, "vocab_file", "%s is not there", path);
    log_line(TH_WARNING, "%s", placed.message);
    return NULL;
}

static bool open_tokenizer(struct inputs *inputs, struct input *input, th_error *error)
{
    const char *name = th_config_string(input->params, "tokenizer");
    const char *vocabulary = name ? NULL : vocabulary_file(input);
    th_error problem = {0};
    use_saved_template(inputs, input);
    if (name)
        th_tokenizer_open(tokenizers(), name, &input->tokenizer, &problem);
    else if (vocabulary)
        th_tokenizer_of_vocabulary(tokenizers(), vocabulary,
                                   th_config_get(input->params, "do_lower"), &input->tokenizer,
                                   &problem);
    else if (!input->training && inputs->train.tokenizer)
        input->tokenizer = inputs->train.tokenizer;
    else
        starting_tokenizer(inputs, &input->tokenizer, &problem);
    if (problem.status == TH_NOT_FOUND && name &&
        origin_has_same(inputs->origin, input->params, "tokenizer") &&
        th_tokenizer_of_assets(tokenizers(), inputs->origin->path, &input->tokenizer, &problem) ==
            TH_OK &&
        input->tokenizer)
        return true;
    if (problem.status == TH_OK && (name || vocabulary))
        return check_known_ids(inputs, input, name ? "tokenizer" : "vocab_file", error);
    if (problem.status == TH_OK)
        return true;
    origin_report(inputs->origin, input->params, vocabulary ? "vocab_file" : "tokenizer", &problem,
                  error);
    return inputs->settings->dry && problem.status == TH_NOT_FOUND &&
           th_tokenizer_assumed(tokenizers(), &input->tokenizer, error) == TH_OK;
}

bool input_find_tokenizer(struct inputs *inputs, struct input *input, th_error *error)
{
    const th_config *tokens = th_config_get(inputs->learner->params, "new_tokens");
    if (!open_tokenizer(inputs, input, error))
        return false;
    return !tokens || inputs->origin->missing ||
           th_tokenizer_with_tokens(tokenizers(), tokens, &input->tokenizer, error) == TH_OK;
}

th_status input_take_kept_tokenizer(const struct inputs *inputs, const struct input *input,
                                    const th_open_tokenizer **tokenizer, th_error *error)
{
    const struct input *train = &inputs->train;
    const th_open_tokenizer *kept = NULL;
    if (has_prompts(input) && train->created && train->tokenizer &&
        input->tokenizer == train->tokenizer)
        TH_TRY(th_tokenizer_of_assets(tokenizers(), "the training's tokenizer", &kept, error));
    *tokenizer = kept ? kept : input->tokenizer;
    return TH_OK;
}

void input_grow_vocabulary(const struct inputs *inputs, const struct input *input)
{
    th_config *params = inputs->learner->params;
    const th_config *tokens = th_config_get(params, "new_tokens");
    const th_config *size = th_config_get(params, "vocab_size");
    if (!tokens || !size || size->file || !input->tokenizer ||
        size->integer >= input->tokenizer->info.vocab_size)
        return;
    th_config *grown = th_config_putf(inputs->settings->arena, params, "vocab_size", "%lld",
                                      (long long)input->tokenizer->info.vocab_size);
    if (grown) /* it counts as the user's choice, and not as a default */
        grown->file = "model.new_tokens";
}
