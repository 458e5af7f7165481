/* Choosing the templates, and trying made-up conversations on each to learn what it can read. */
#include "format.h"

#include "../common/rows.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A template may write the date. A resumed run goes on with that of its first day. */
#define DAY_ASSET "chat_day"

/* Pieces of the made-up conversations. */
#define SOUGHT "7310582946"
#define THOUGHT "6492850137"
#define FUNCTION(name)                                                                             \
    "{\"name\": \"" name "\", \"description\": \"d\", \"parameters\": {\"type\": \"object\", "     \
    "\"properties\": {\"a\": {\"type\": \"string\", \"description\": \"d\"}}, \"required\": []}}"
#define NESTED(function) "{\"type\": \"function\", \"function\": " function "}"
#define TOOLS(tool) "\"tools\": [" tool "]"
#define OBJECT_ARGUMENTS "{\"a\": \"" SOUGHT "\"}"
#define TEXT_ARGUMENTS "\"{\\\"a\\\": \\\"" SOUGHT "\\\"}\""
#define THINKING "\"enable_thinking\": true, \"thinking\": true"
#define CALL_ID "\"id\": \"call00001\", "

struct probe {
    const th_chat *chat;
    th_arena arena;
    bool failed; /* for lack of memory */
};

/* The text of one exchange, or "" if the template fails on it. */
static const char *try_answer(struct probe *probe, const char *variables, const char *fields)
{
    th_error problem = {0};
    const th_conversation *made;
    int count;
    const char *json =
        th_arena_printf(&probe->arena,
                        "{%s, \"messages\": [{\"role\": \"user\", \"content\": \"q\"}, "
                        "{\"role\": \"assistant\", %s}]}",
                        variables, fields);
    json_t *conversation = json_loads(json, 0, NULL);
    th_status status = conversation ? th_chat_split(probe->chat, conversation, (bool[2]){false}, 0,
                                                    &probe->arena, &made, &count, &problem)
                                    : TH_FAILED;
    json_decref(conversation);
    probe->failed |= status == TH_FAILED || probe->arena.failed;
    return status == TH_OK ? made->text : "";
}

static const char *call_fields(struct probe *probe, const char *id, bool nested,
                               const char *arguments)
{
    return th_arena_printf(
        &probe->arena,
        "\"content\": \"\", \"tool_calls\": [{%s%s\"name\": \"f\", \"arguments\": %s}%s]", id,
        nested ? "\"type\": \"function\", \"function\": {" : "", arguments, nested ? "}" : "");
}

static const char *try_call(struct probe *probe, const char *id, bool nested, const char *arguments)
{
    return try_answer(probe, TOOLS(NESTED(FUNCTION("f"))),
                      call_fields(probe, id, nested, arguments));
}

/* Some templates fail with tools, and some without. */
static const char *find_reasoning_key(struct probe *probe, const char *others)
{
    static const char *const keys[] = {TH_CHAT_REASONING_KEYS};
    for (int i = 0; i < TH_COUNT(keys); i++) {
        const char *fields =
            th_arena_printf(&probe->arena, "%s, \"%s\": \"" THOUGHT "\"", others, keys[i]);
        if (strstr(try_answer(probe, THINKING ", " TOOLS(NESTED(FUNCTION("f"))), fields),
                   THOUGHT) ||
            strstr(try_answer(probe, THINKING, fields), THOUGHT))
            return keys[i];
    }
    return NULL;
}

/* A template that wants text fails on an object, or prints it as Python does. */
static void try_calls(struct probe *probe, struct template *template)
{
    const char *object = try_call(probe, CALL_ID, true, OBJECT_ARGUMENTS);
    template->text_arguments =
        (!strstr(object, SOUGHT) || strstr(object, "{'a': '" SOUGHT)) &&
        strstr(try_call(probe, CALL_ID, true, TEXT_ARGUMENTS), OBJECT_ARGUMENTS);
    const char *arguments = template->text_arguments ? TEXT_ARGUMENTS : OBJECT_ARGUMENTS;
    template->nests_calls = !strstr(try_call(probe, CALL_ID, false, arguments), SOUGHT);
    template->needs_call_ids = !strstr(try_call(probe, "", true, arguments), SOUGHT);
    template->call_reasoning_key =
        find_reasoning_key(probe, call_fields(probe, CALL_ID, true, arguments));
    template->nests_tools =
        !strstr(try_answer(probe, TOOLS(FUNCTION(SOUGHT)), "\"content\": \"a\""), SOUGHT);
}

static th_status open_template(const th_chat_format *source, struct template *template,
                               th_error *error)
{
    TH_TRY(th_chat_create(source, &template->chat, error));
    struct probe probe = {template->chat};
    template->reasoning_key = find_reasoning_key(&probe, "\"content\": \"a\"");
    try_calls(&probe, template);
    th_arena_free(&probe.arena);
    return probe.failed ? th_out_of_memory(error) : TH_OK;
}

static th_status choose_day(const th_host *host, int64_t *noon, th_error *error)
{
    size_t bytes;
    const char *kept = host->asset(DAY_ASSET, &bytes);
    time_t now = time(NULL);
    struct tm day;
    localtime_r(&now, &day);
    day.tm_hour = 12;
    day.tm_min = day.tm_sec = 0;
    *noon = kept ? strtoll(kept, NULL, 10) : mktime(&day);
    th_path text = th_path_of("%lld", (long long)*noon);
    return host->keep_asset(DAY_ASSET, text.text, strlen(text.text), error);
}

/* Tells the checkpoints which token ends an answer, unless that takes several. */
static th_status keep_endings(struct chat_format *format, th_error *error)
{
    const struct language *data = format->data;
    const th_open_tokenizer *tokenizer = data->request.tokenizer;
    const char *closing = th_chat_closing(format->plain.chat);
    th_ids ids = {0};
    th_status status = tokenizer->table->encode(
        tokenizer->handle, closing, (int64_t)strlen(closing), TH_TEXT_CONTINUES, &ids, error);
    format->end = *closing ? -1 : tokenizer->info.end;
    int32_t stop = format->stop = ids.count == 1 ? ids.items[0] : format->end;
    free(ids.items);
    if (status != TH_OK || (format->assumed && format->is_optional))
        return status;
    if (stop < 0 && data->request.training)
        data->host->log(
            TH_WARNING,
            "The chat format closes an answer with %s, which is not one token of this tokenizer. "
            "trainhost generate stops there; other programs must be told to",
            closing);
    return th_keep_endings(data->host, &data->request, format->usual.source, stop, error);
}

static th_status choose_usual(struct chat_format *format, th_arena *arena, th_error *error)
{
    const th_data_request *request = &format->data->request;
    th_chat_format *usual = &format->usual, plain;
    TH_TRY(th_choose_chat_format(arena, request->params, request->tokenizer, usual, error));
    if ((format->assumed = !usual->source)) {
        const th_config *params = th_config_putf(arena, NULL, NULL, "{chat_template: plain}");
        TH_TRY(th_choose_chat_format(arena, params, request->tokenizer, &plain, error));
        *usual = plain;
    }
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

const char *format_describe(th_arena *arena, const struct chat_format *format)
{
    const th_chat_format *usual = &format->usual;
    return th_arena_printf(arena, "%d %d %lld %s %s %s", format->assumed, format->end,
                           (long long)usual->now, usual->bos_token ? usual->bos_token : "",
                           usual->eos_token ? usual->eos_token : "", usual->source);
}

th_status format_open(struct chat_format *format, struct language *data, th_error *error)
{
    const th_data_request *request = &data->request;
    th_arena *arena = &data->stream.arena;
    const char *for_tools = th_config_get(request->params, "chat_template")
                                ? NULL
                                : request->tokenizer->info.tool_template;
    format->data = data;
    TH_TRY(choose_usual(format, arena, error));
    if (strstr(format->usual.source, "strftime_now") ||
        (for_tools && strstr(for_tools, "strftime_now")))
        TH_TRY(choose_day(data->host, &format->usual.now, error));
    TH_TRY(open_template(&format->usual, &format->plain, error));
    th_chat_format other = format->usual;
    other.source = for_tools;
    other.origin =
        th_arena_printf(arena, "the template tool_use of %s", request->tokenizer->origin);
    if (for_tools)
        TH_TRY(open_template(&other, &format->with_tools, error));
    TH_TRY(th_chat_create(
        &(th_chat_format){"{{ value | tojson }}", "writing JSON", .host = data->host},
        &format->printer, error));
    TH_TRY(keep_endings(format, error));
    format->description =
        th_arena_printf(arena, "conversations %d %s %s %s%s", request->from_first_release,
                        format_describe(arena, format), format->usual.variables,
                        for_tools ? for_tools : "", rows_describe(arena, request->params));
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

void format_close(struct chat_format *format)
{
    th_chat_destroy(format->plain.chat);
    th_chat_destroy(format->with_tools.chat);
    th_chat_destroy(format->printer);
}
