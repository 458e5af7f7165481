/* A dataset's chat templates, and the form in which each wants a conversation. */
#ifndef PLUGINS_DATA_CHAT_FORMAT_H
#define PLUGINS_DATA_CHAT_FORMAT_H

#include "../common/language.h"

/* For the table of a processor that opens a chat_format. */
// clang-format off
#define CHAT_FORMAT_KEYS                                                                           \
    {"chat_template", TH_STRING, TH_KEY_INHERITED,                                                 \
     .help = TH_CHAT_BUILT_INS                                                                     \
     ", a Jinja file or its text. If unset, train_input's, or else the tokenizer's."},             \
    {TH_CHAT_VARIABLES_KEY, TH_MAP, TH_KEY_INHERITED,                                              \
     .help = "Variables for the template, such as {enable_thinking: false}. A row's own come "     \
             "first."}
// clang-format on

struct template
{
    th_chat *chat;
    /* Where it reads the reasoning of an answer, and of one that calls a tool. If null, that goes
     * into the content. */
    const char *reasoning_key, *call_reasoning_key;
    bool nests_calls;    /* it reads a call only under the key "function" */
    bool nests_tools;    /* the same for a tool's definition */
    bool text_arguments; /* it takes a call's arguments only as JSON in a string */
    bool needs_call_ids;
};

/* Starts zeroed. */
struct chat_format {
    const struct language *data;
    th_chat_format usual;
    struct template plain;
    struct template with_tools; /* its chat is null unless the tokenizer has one named tool_use */
    th_chat *printer;           /* writes the variable `value` as transformers' tojson does */
    bool assumed; /* there is no template, so a prompt and its completion are simply joined */
    int32_t end;  /* follows the last answer, where the format has no closing; else -1 */
    int32_t stop; /* the one token that ends an answer, or -1 */
    /* Set before opening. Texts then stay texts if there is no template, so none is kept. */
    bool is_optional;
    const char *description; /* for the cache's recipe */
};

/* Also keeps the format with the checkpoints. Close even after a failure. */
th_status format_open(struct chat_format *format, struct language *data, th_error *error);
void format_close(struct chat_format *format);

/* The recipe's parts that every release has had, after the name. */
const char *format_describe(th_arena *arena, const struct chat_format *format);

#endif
