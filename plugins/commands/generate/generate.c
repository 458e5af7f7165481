/* trainhost generate CHECKPOINT --prompt TEXT, or --chat */
#include "output.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <trainhost/command.h>
#include <trainhost/data.h>
#include <trainhost/json.h>
#include <trainhost/prompting.h>
#include <trainhost/runtime.h>
#include <unistd.h>

/* A conversation's length is not known ahead, and a cache for all positions can take gigabytes. */
enum { LONGEST_CONVERSATION = 8192 };

static const th_key keys[] = {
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
    TH_STOPPING_KEYS(0),
    TH_SAMPLING_KEYS,
    {"seed", TH_INTEGER, 0, "0", .help = "The same seed gives the same text."},
    {TH_QUANTIZE_FLAG},
    {TH_BACKEND_FLAG},
    {TH_BACKEND_SETTINGS_FLAG},
    {TH_HOST_OPS_FLAG},
    {TH_TOKENIZER_FLAG},
    {TH_LOGGING_FLAG("INFO")},
    {0},
};

struct generator {
    const th_host *host;
    th_config *options;
    th_arena *arena;
    th_checkpoint checkpoint;
    th_session *session;
    th_generation request;
    const th_open_tokenizer *tokenizer;
    th_chat *chat;
    th_config *conversation; /* {"messages": [...]} */
    const char *tool;        /* the name of the first of --tools, or null */
    th_ids prompt;
    char *answer; /* the last one */
    size_t answer_bytes;
};

static th_status encode_text(struct generator *gen, const char *text, th_error *error)
{
    return th_encode_prompt(gen->tokenizer, text, (int64_t)strlen(text), false, &gen->prompt,
                            error);
}

static void say(struct generator *gen, const char *role, const char *content)
{
    int64_t bytes = (int64_t)strlen(content);
    content = th_chat_bare_content(gen->chat, false, content, &bytes);
    th_config *message = th_config_new(gen->arena, TH_MAP, NULL, NULL);
    th_config_put(message, "role", th_config_new(gen->arena, TH_STRING, role, NULL));
    th_config_put(message, "content", th_config_new(gen->arena, TH_STRING, content, NULL));
    th_config_put(th_config_find(gen->conversation, "messages"), NULL, message);
}

static th_status encode_turn(struct generator *gen, const char *text, th_error *error)
{
    th_conversation rendered;
    if (th_utf8_length(text, (int64_t)strlen(text)) < (int64_t)strlen(text))
        return th_fail(error, TH_BAD_INPUT,
                       "the prompt is not UTF-8; convert it with iconv -t UTF-8");
    say(gen, "user", text);
    TH_TRY(th_chat_render(gen->chat, th_config_json(gen->arena, gen->conversation), true,
                          gen->arena, &rendered, error));
    if (gen->tool && !strstr(rendered.text, gen->tool))
        return th_config_fail(error, gen->options, "tools", TH_TOOLS_LEFT_OUT);
    return th_encode_prompt(gen->tokenizer, rendered.text, rendered.bytes, true, &gen->prompt,
                            error);
}

/* The file's list becomes the template's variable `tools`. */
static th_status offer_tools(struct generator *gen, const char *path, th_chat_format *format,
                             th_error *error)
{
    json_t *tools;
    TH_TRY(th_read_tools(path, &tools, error));
    gen->tool = th_arena_printf(gen->arena, "%s", th_first_tool(tools));
    json_t *variables = json_loads(format->variables, JSON_ALLOW_NUL, NULL);
    bool added = json_object_set_new(variables, "tools", tools) == 0;
    char *text = added ? th_json_text(variables, JSON_COMPACT) : NULL;
    format->variables = text ? th_arena_printf(gen->arena, "%s", text) : NULL;
    free(text);
    json_decref(variables);
    return format->variables && !gen->arena->failed ? TH_OK : th_out_of_memory(error);
}

static th_status start_chat(struct generator *gen, th_error *error)
{
    const th_config *options = gen->options;
    th_chat_format format;
    TH_TRY(th_choose_chat_format(gen->arena, options, gen->tokenizer, &format, error));
    const char *tools = th_config_string(options, "tools");
    if (tools && gen->tokenizer->info.tool_template && !th_config_get(options, "chat_template"))
        format.source = gen->tokenizer->info.tool_template;
    if (tools)
        TH_TRY(offer_tools(gen, tools, &format, error));
    if (!format.source)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has no chat template; leave out --chat, or give "
                       "--chat_template: " TH_CHAT_BUILT_INS " or a Jinja file",
                       gen->checkpoint.path);
    format.now = time(NULL);
    gen->conversation = th_config_putf(gen->arena, NULL, NULL, "{messages: []}");
    TH_TRY(th_chat_create(&format, &gen->chat, error));
    if (th_config_get(options, "system"))
        say(gen, "system", th_config_string(options, "system"));
    return TH_OK;
}

/* An answer on its way out. */
struct answering {
    struct generator *gen;
    struct text_printer *printer;
    FILE *answer;
    int64_t shown;
    bool stopped, failed;
};

/* What could be the start of a stop string is held back until the next tokens tell. */
static bool take_token(void *data, int32_t token)
{
    struct answering *a = data;
    const struct generator *gen = a->gen;
    int64_t bytes;
    const char *text = gen->tokenizer->table->decode(gen->tokenizer->handle, token, &bytes);
    fwrite(text ? text : "", 1, (size_t)bytes, a->answer);
    if ((a->failed = fflush(a->answer) != 0))
        return false;
    int64_t ready = th_text_before_stop(gen->answer, a->shown, (int64_t)gen->answer_bytes,
                                        gen->request.stops, &a->stopped);
    print_text(a->printer, gen->answer + a->shown, ready - a->shown);
    a->shown = ready;
    return true;
}

static th_status generate_tokens(struct generator *gen, int64_t most, void *answering,
                                 th_error *error)
{
    th_generation request = gen->request;
    th_completion completion;
    request.prompt = gen->prompt.items;
    request.prompt_tokens = gen->prompt.count;
    request.max_tokens = most;
    request.data = answering;
    TH_TRY(th_session_generate_batch(gen->session, &request, 1, 1, &completion, error));
    gen->request.first_draw += completion.count;
    return TH_OK;
}

static th_status continue_text(struct generator *gen, struct text_printer *printer, FILE *answer,
                               th_error *error)
{
    struct answering a = {gen, printer, answer};
    TH_TRY(generate_tokens(gen, gen->request.max_tokens, &a, error));
    if (a.failed)
        return th_out_of_memory(error);
    if (a.stopped)
        gen->answer[a.shown] = '\0';
    else if (gen->answer)
        print_text(printer, gen->answer + a.shown, (int64_t)gen->answer_bytes - a.shown);
    return TH_OK;
}

static th_status respond(struct generator *gen, const char *before, th_error *error)
{
    struct text_printer printer = {0};
    free(gen->answer);
    gen->answer = NULL;
    FILE *answer = open_memstream(&gen->answer, &gen->answer_bytes);
    if (!answer)
        return th_out_of_memory(error);
    print_text(&printer, before, (int64_t)strlen(before));
    th_status status = continue_text(gen, &printer, answer, error);
    fclose(answer);
    print_text(&printer, "\n", 1);
    return status;
}

/* Each line of standard input is the user's next message. */
static th_status converse(struct generator *gen, th_error *error)
{
    char *line = NULL;
    size_t room = 0;
    while (error->status == TH_OK) {
        fputs(isatty(STDIN_FILENO) ? "> " : "", stderr);
        if (getline(&line, &room, stdin) < 0)
            break;
        line[strcspn(line, "\r\n")] = '\0';
        if (*line && encode_turn(gen, line, error) == TH_OK && respond(gen, "", error) == TH_OK)
            say(gen, "assistant", gen->answer ? gen->answer : "");
    }
    free(line);
    return error->status;
}

static th_status generate(struct generator *gen, th_error *error)
{
    const th_config *options = gen->options;
    const char *prompt = th_config_string(options, "prompt");
    bool chats = th_config_bool(options, "chat");
    bool converses = chats && !th_config_written(options, "prompt");
    th_model_summary model;
    TH_TRY(th_session_tokenizer(gen->session, &gen->tokenizer, error));
    TH_TRY(th_session_describe(gen->session, &model, error));
    TH_TRY(th_take_model_settings(gen->host, gen->arena, model.generation, gen->options, error));
    if (chats)
        TH_TRY(start_chat(gen, error));
    TH_TRY(th_read_generation(gen->arena, options, chats ? th_chat_closing(gen->chat) : NULL,
                              &gen->request, error));
    if (!converses)
        TH_TRY(chats ? encode_turn(gen, prompt, error) : encode_text(gen, prompt, error));

    int64_t positions = model.max_length;
    gen->request.cache_tokens =
        converses ? LONGEST_CONVERSATION
                  : gen->prompt.count + th_min(positions, gen->request.max_tokens);
    gen->request.sampling.seed = (uint64_t)th_config_integer(options, "seed");
    gen->request.take = take_token;
    if (gen->prompt.count > positions)
        gen->host->log(TH_WARNING,
                       "The prompt has %lld tokens, and the model sees only the last %lld",
                       (long long)gen->prompt.count, (long long)positions);
    if (converses) /* any prompt will do to load the model */
        TH_TRY(encode_text(gen, "", error));
    if (gen->arena->failed)
        return th_out_of_memory(error);
    TH_TRY(generate_tokens(gen, 0, NULL, error)); /* a refusal comes before any text */
    return converses ? converse(gen, error) : respond(gen, chats ? "" : prompt, error);
}

static th_status generate_command(const th_host *host, th_arena *arena, char *const *arguments,
                                  th_error *error)
{
    static const char *const chat_keys[] = {"system", "tools", "chat_template",
                                            TH_CHAT_VARIABLES_KEY};
    th_flag_rules rules = {(const th_key *[]){keys, NULL}, .operand = "CHECKPOINT",
                           .needs_operand = true, .verbatim = "stop"};
    const char *path;
    th_config *options;
    TH_TRY(th_flags_read(arena, arguments, &rules, &path, &options, error));
    for (int i = 0; i < TH_COUNT(chat_keys); i++)
        if (th_config_get(options, chat_keys[i]) && !th_config_bool(options, "chat"))
            return th_config_fail(error, options, chat_keys[i], "needs --chat");
    th_set_log_level(host, options);
    TH_TRY(th_check_backend_for(host, path, options, true, error));
    struct generator gen = {host, options, arena};
    th_status status = th_open_to_generate(host, &gen.checkpoint, path, error);
    if (status == TH_OK)
        status = th_session_open_saved(&gen.session, host, &gen.checkpoint, options, error);
    if (status == TH_OK)
        status = generate(&gen, error);
    if (gen.chat)
        th_chat_destroy(gen.chat);
    th_session_close(gen.session, error);
    th_checkpoint_close(&gen.checkpoint);
    free(gen.prompt.items);
    free(gen.answer);
    return status;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)exit_status;
    return th_run_with_arena(generate_command, host, arguments, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {{TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND),
                                            .name = "generate", .summary = "sample text, or chat",
                                            .keys = keys},
                                           run,
                                           "CHECKPOINT",
                                           .has_plain_help = true,
                                           .prints_result = true};
    return &table.plugin;
}
