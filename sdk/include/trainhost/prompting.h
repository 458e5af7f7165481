/* What all that generate from a user's text have in common: the settings, a prompt's tokens, tools,
 * and finding where the generated text ends. */
#ifndef TRAINHOST_PROMPTING_H
#define TRAINHOST_PROMPTING_H

#include <trainhost/generation.h>
#include <trainhost/tokenizer.h>

/* Rows for a table of keys. The flags of the first are or-ed into each key's. */
// clang-format off
#define TH_STOPPING_KEYS(flags)                                                                    \
    {"max_tokens", TH_INTEGER, TH_KEY_NOT_NEGATIVE | (flags), "256",                               \
     .help = "The most tokens to add."},                                                           \
    {"stop", TH_STRING | TH_LIST, (flags),                                                         \
     .help = "End before this text, which is left out. Repeat the flag for several."},             \
    {"ignore_eos", TH_BOOL, (flags), "false", .help = "Go on past the end token."}
#define TH_SAMPLING_KEYS                                                                           \
    {"temperature", TH_NUMBER, TH_KEY_NOT_NEGATIVE,                                                \
     .help = "0 always takes the likeliest. If unset, an evaluation's is 0. Elsewhere it is 1, "   \
             "and a published model's own values replace the defaults of this and the next "       \
             "three."},                                                                            \
    {"top_k", TH_INTEGER, TH_KEY_NOT_NEGATIVE, .help = "Draw from this many likeliest; 0: all."},  \
    {"top_p", TH_NUMBER, TH_KEY_POSITIVE,                                                          \
     .help = "Draw from the fewest likeliest that hold this much probability.", .maximum = 1},     \
    {"repetition_penalty", TH_NUMBER, TH_KEY_POSITIVE,                                             \
     .help = "Above 1, the tokens that the text has already, the prompt's too, are less likely."}
// clang-format on

/* Sets those keys of a checked section that it leaves unset, from `text`: a model's
 * TH_GENERATION_ASSET, or null. */
TH_API th_status th_take_model_settings(const th_host *host, th_arena *arena, const char *text,
                                        th_config *section, th_error *error);
/* Fills in what those keys say, and leaves the rest alone. A chat's `closing`, or null, may take
 * several tokens, so it becomes a stop string. */
TH_API th_status th_read_generation(th_arena *arena, const th_config *section, const char *closing,
                                    th_generation *request, th_error *error);

/* Replaces the ids with those of a text that is to be continued, and there is at least one. Unless
 * a chat template has `rendered` it, it gets the start token that the model expects. */
TH_API th_status th_encode_prompt(const th_open_tokenizer *tokenizer, const char *text,
                                  int64_t bytes, bool rendered, th_ids *ids, th_error *error);

/* Reads a JSON file's list of tools, which the caller releases. It is null after a failure. */
struct json_t;
TH_API th_status th_read_tools(const char *path, struct json_t **tools, th_error *error);
/* The name of the list's first tool, or null. */
TH_API const char *th_first_tool(const struct json_t *tools);
/* What to say if a rendered conversation lacks that name. */
#define TH_TOOLS_LEFT_OUT                                                                          \
    "the chat template leaves them out; write each as {\"type\": \"function\", \"function\": "     \
    "...}, or give a chat_template that has a place for tools, such as chatml-tools"

/* How much of a growing text is final: all before its first stop string, which sets `stopped`, or
 * else before an end that may grow into one. `from` is the last call's result, at first 0. */
TH_API int64_t th_text_before_stop(const char *text, int64_t from, int64_t bytes,
                                   const char *const *stops, bool *stopped);

#define TH_REPLACEMENT_CHARACTER "\xEF\xBF\xBD"
/* The length of a text's first character. If it is not `valid` UTF-8, that of the bytes which one
 * U+FFFD replaces. 0 if the text is empty, or ends in the middle of the character. */
TH_API int th_utf8_next(const char *text, int64_t bytes, bool *valid);

#endif
