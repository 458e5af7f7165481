/* The flags of generate. A published model says how it is best sampled, and its fine-tunes keep
 * that as an asset. */
#include "settings.h"

#include <trainhost/chat.h>
#include <trainhost/runtime.h>

const th_key generate_keys[] = {
    {"prompt", TH_STRING, 0, "''",
     .help = "The text to go on from, or with --chat the user's message."},
    {"chat", TH_BOOL, 0, "false",
     .help = "Answer in the model's chat format. Without --prompt, each line of standard input is "
             "a message."},
    {"system", TH_STRING, .help = "A chat's system message."},
    {"chat_template", TH_STRING,
     .help = "In place of the model's: " TH_CHAT_BUILT_INS ", or a Jinja file."},
    {TH_CHAT_VARIABLES_KEY, TH_MAP,
     .help = "Variables for the template, such as {enable_thinking: false}, over those that the "
             "model was trained with."},
    {"tools", TH_STRING, .help = "A JSON file with the list of tools that a chat may call."},
    {"max_tokens", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "256", .help = "The most tokens to add."},
    {"stop", TH_STRING | TH_LIST,
     .help = "End before this text, which is not printed. Repeat the flag for several."},
    {"ignore_eos", TH_BOOL, 0, "false", .help = "Go on past the end token."},
    {"temperature", TH_NUMBER, TH_KEY_NOT_NEGATIVE, "1",
     .help = "0 always takes the likeliest. A published model's own value replaces the default "
             "of this flag and of the next three."},
    {"top_k", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0",
     .help = "Draw from this many likeliest; 0: all."},
    {"top_p", TH_NUMBER, TH_KEY_POSITIVE, "1",
     "Draw from the fewest likeliest that hold this much probability.", .maximum = 1},
    {"repetition_penalty", TH_NUMBER, TH_KEY_POSITIVE, "1",
     .help = "Above 1, the tokens that the text has already, the prompt's too, are less likely."},
    {"seed", TH_INTEGER, 0, "0", .help = "The same seed gives the same text."},
    {TH_QUANTIZE_FLAG},
    {TH_BACKEND_FLAG},
    {TH_BACKEND_SETTINGS_FLAG},
    {TH_HOST_OPS_FLAG},
    {TH_TOKENIZER_FLAG},
    {TH_LOGGING_FLAG("INFO")},
    {0},
};

#define ORIGIN "the model's generation_config.json"

static const struct {
    const char *theirs, *ours;
} settings[] = {{"temperature", "temperature"},
                {"top_k", "top_k"},
                {"top_p", "top_p"},
                {"repetition_penalty", "repetition_penalty"},
                {"stop_strings", "stop"}};

/* A flag that narrows the draw asks for sampling, whatever the model prefers. */
static bool is_greedy(const th_config *published, const th_config *options)
{
    const th_config *samples = th_config_get(published, "do_sample");
    return samples && samples->type == TH_BOOL && !samples->integer &&
           !th_config_written(options, "top_k") && !th_config_written(options, "top_p");
}

static void tell_of_unused(const th_host *host, const th_config *published)
{
    static const char *const unused[] = {"min_p", "typical_p", "no_repeat_ngram_size", "num_beams"};
    for (int i = 0; i < TH_COUNT(unused); i++) {
        double value = th_config_number(published, unused[i]);
        if (value != 0 && value != 1)
            host->log(TH_INFO, "The model's %s is not implemented, and so not applied", unused[i]);
    }
}

th_status take_model_settings(const th_host *host, th_arena *arena, const char *text,
                              th_config *options, th_error *error)
{
    const char *taken = "";
    th_config *published;
    if (!text)
        return TH_OK;
    TH_TRY(th_config_parse(arena, text, ORIGIN, &published, error));
    if (is_greedy(published, options))
        th_config_putf(arena, published, "temperature", "0");
    for (int i = 0; i < TH_COUNT(settings); i++) {
        const th_config *value = th_config_get(published, settings[i].theirs);
        if (!value || th_config_written(options, settings[i].ours))
            continue;
        th_config_put(options, settings[i].ours, th_config_copy(arena, value));
        taken = th_arena_printf(arena, "%s --%s %s", taken, settings[i].ours,
                                value->text ? value->text : th_config_json(arena, value));
    }
    th_config_check(arena, options, (const th_key *[]){generate_keys, NULL}, error);
    if (arena->failed)
        return th_out_of_memory(error);
    if (error->status != TH_OK)
        return th_fail(error, error->status, "Give that setting as a flag, which replaces it");
    if (*taken)
        host->log(TH_INFO, "Sampling with the model's own settings:%s", taken);
    tell_of_unused(host, published);
    return TH_OK;
}
