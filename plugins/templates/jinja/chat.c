/* The template plugin for the Jinja that Hugging Face models carry: its table, and the jobs that
 * each slot runs. */
#include "conversation.h"
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <trainhost/json.h>
#include <trainhost/system.h>
#include <trainhost/tokenizer.h>

enum { BUDGET_PER_BYTE = 256, MOST_TEMPLATE_BYTES = 1 << 20, MOST_SCRATCH_BYTES = 1 << 18 };

value render_messages(struct job *job, value messages, int64_t count, bool prompts)
{
    messages.count = (int32_t)count;
    job->spent += job->budget - job->run.budget;
    job->run.budget = job->budget;
    value variables = with_entry(&job->run, job->variables, word("messages"), messages);
    variables = with_entry(&job->run, variables, word("add_generation_prompt"), boolean(prompts));
    return render(&job->run, &job->chat->tree, variables);
}

/* An arena's first block is costly to clear, so a few renderings share it. */
void forget(struct job *job)
{
    if (job->spent < MOST_SCRATCH_BYTES)
        return;
    th_arena_free(&job->scratch);
    job->spent = 0;
}

void *allocate_result(struct job *job, int64_t count, size_t item_bytes)
{
    th_arena *arena = job->run.arena;
    job->run.arena = job->result;
    void *memory = allocate(&job->run, count, item_bytes);
    job->run.arena = arena;
    return memory;
}

value keep(struct job *job, value text)
{
    return string(memcpy(allocate_result(job, text.count + 1, 1), text.text, (size_t)text.count),
                  text.count);
}

/* Where a failure of the work lands. */
static th_status attempt(struct job *job, void (*work)(struct job *, void *), void *context)
{
    switch (setjmp(job->run.escape)) {
    case TH_OK:
        work(job, context);
        return TH_OK;
    case TH_BAD_INPUT:
        return TH_BAD_INPUT;
    default:
        return TH_FAILED;
    }
}

static th_status run_job(const th_template *chat, th_arena *result,
                         void (*work)(struct job *, void *), void *context, th_error *error)
{
    TH_IN_C_LOCALE();
    struct job job = {.chat = chat, chat->variables, BUDGET, result};
    job.run = (struct run){&job.scratch, error, .origin = chat->origin, .budget = BUDGET,
                           .now = chat->now};
    th_status status = attempt(&job, work, context);
    if (status != TH_FAILED && job.scratch.failed) {
        *error = (th_error){0};
        status = th_out_of_memory(error);
    }
    th_arena_free(&job.scratch);
    return status;
}

/* The result points into the JSON. The job's budget grows with what it is given. */
static value from_json(struct job *job, json_t *json)
{
    struct run *run = &job->run;
    int64_t allowance = BUDGET_PER_BYTE * (int64_t)(json_string_length(json) + sizeof(value));
    job->budget += allowance;
    run->budget += allowance;
    check_size(run, (int64_t)json_string_length(json));
    if (json_is_string(json))
        return string(json_string_value(json), (int64_t)json_string_length(json));
    if (json_is_integer(json))
        return integer(json_integer_value(json));
    if (json_is_real(json))
        return (value){FLOAT, .real = json_real_value(json)};
    if (!json_is_array(json) && !json_is_object(json))
        return json_is_boolean(json) ? boolean(json_is_true(json)) : (value){NONE};
    value *items =
        allocate(run, (int64_t)(json_array_size(json) + 2 * json_object_size(json)), sizeof *items);
    value result = {json_is_array(json) ? LIST : DICT, .items = items};
    const char *key;
    json_t *item;
    descend(run);
    for (size_t i = 0; i < json_array_size(json); i++)
        items[result.count++] = from_json(job, json_array_get(json, i));
    json_object_foreach (json, key, item) {
        items[2 * result.count] = word(key);
        items[2 * result.count++ + 1] = from_json(job, item);
    }
    run->depth--;
    return result;
}

/* They replace those of the same names. with_entry would copy the whole dict for each. */
static void add_variables(struct job *job, json_t *object)
{
    if (!json_is_object(object))
        return;
    value added = from_json(job, object), earlier = job->variables;
    value *items = allocate(&job->run, 2 * ((int64_t)added.count + earlier.count), sizeof *items);
    int32_t count = 0;
    for (const value *old = earlier.items; old < earlier.items + 2 * earlier.count; old += 2)
        if (!json_object_getn(object, old->text, (size_t)old->count))
            memcpy(items + 2 * count++, old, 2 * sizeof *items);
    memcpy(items + 2 * count, added.items, 2 * (size_t)added.count * sizeof *items);
    job->variables = (value){DICT, .count = count + added.count, .items = items};
}

/* ---- Making a chat */

struct creation {
    th_template *chat;
    const th_chat_format *format;
    const char *roles;
    bool lists_tools;
};

static value checked_text(struct job *job, const char *text, const char *name)
{
    if (text && th_utf8_length(text, word(text).count) < word(text).count)
        fail(&job->run, "%s is not UTF-8", name);
    return text ? keep(job, word(text)) : (value){ABSENT};
}

static void compile(struct job *job, void *context)
{
    const struct creation *c = context;
    th_template *chat = c->chat;
    job->run.arena = job->result;
    if (strlen(c->format->source) > MOST_TEMPLATE_BYTES)
        fail(&job->run, "is over %d MiB, so it is not a chat template", MOST_TEMPLATE_BYTES >> 20);
    chat->bos_token = checked_text(job, c->format->bos_token, "bos_token");
    chat->eos_token = checked_text(job, c->format->eos_token, "eos_token");
    chat->tree = parse(&job->run, checked_text(job, c->format->source, "the template"));
    const value defaults[] = {
        word("tools"),     {NONE},          word("documents"), {NONE},
        word("bos_token"), chat->bos_token, word("eos_token"), chat->eos_token};
    job->variables = (value){DICT};
    for (int i = 0; i < TH_COUNT(defaults); i += 2)
        job->variables = with_entry(&job->run, job->variables, defaults[i], defaults[i + 1]);
    add_variables(job, chat->given);
    chat->variables = job->variables;
}

static void probe(struct job *job, void *context)
{
    const struct creation *c = context;
    if (c->lists_tools)
        job->variables = with_entry(&job->run, job->variables, word("tools"), (value){LIST});
    struct framing found = find_framing(job, c->roles);
    value *texts[] = {&found.before_earlier, &found.after_answer, &found.before_answer, &found.lead,
                      &found.ending,         &found.closing,      &found.trailer};
    for (int i = 0; i < TH_COUNT(texts); i++)
        *texts[i] = keep(job, *texts[i]);
    c->chat->framing = found;
    c->chat->unframed = NULL;
}

/* A template may insist on a system message, on one exchange or on a list of tools. One that takes
 * no probe at all can still give prompts, so its failure waits until answers are asked for. */
static th_status frame(struct creation *c, th_error *error)
{
    static const char *const probes[] = {"uaua", "suaua", "ua", "sua"};
    for (int i = 0; i < 2 * TH_COUNT(probes) && (i == 0 || c->chat->unframed); i++) {
        th_error cause = {0};
        c->roles = probes[i / 2];
        c->lists_tools = i % 2;
        th_status status = run_job(c->chat, &c->chat->arena, probe, c, &cause);
        if (status != TH_OK && i == 0)
            c->chat->unframed = th_arena_printf(&c->chat->arena, "%s", cause.message);
        if (status == TH_FAILED || c->chat->arena.failed)
            return th_out_of_memory(error);
    }
    return TH_OK;
}

static th_status load_object(const char *text, const char *name, json_t **json, th_error *error)
{
    json_error_t problem;
    if ((*json = th_json_parse(text, strlen(text), JSON_ALLOW_NUL, &problem)))
        return TH_OK;
    return errno == ENOMEM ? th_out_of_memory(error)
                           : th_fail(error, TH_BAD_INPUT, "%s is not JSON: %s", name, problem.text);
}

static void destroy(th_template *chat)
{
    th_arena_free(&chat->arena);
    json_decref(chat->given);
    free(chat);
}

static th_status create(const th_chat_format *format, th_template **chat, th_error *error)
{
    struct creation c = {calloc(1, sizeof *c.chat), format};
    if (!c.chat)
        return th_out_of_memory(error);
    c.chat->origin = th_arena_printf(&c.chat->arena, "%s", format->origin);
    c.chat->now = format->now;
    c.chat->framing.closing = word("");
    th_status status = format->variables ? load_object(format->variables, "the list of variables",
                                                       &c.chat->given, error)
                                         : TH_OK;
    if (status == TH_OK)
        status = run_job(c.chat, &c.chat->arena, compile, &c, error);
    if (status == TH_OK)
        status = frame(&c, error);
    if (status == TH_OK)
        *chat = c.chat;
    else
        destroy(c.chat);
    return status;
}

static const char *closing(const th_template *chat)
{
    return chat->framing.closing.text;
}

static const char *bare_content(const th_template *chat, bool answer, const char *content,
                                int64_t *bytes)
{
    value text = string(content, *bytes);
    while (chat->framing.writes_bos && starts_with(text, chat->bos_token))
        text = from(text, chat->bos_token.count);
    const value endings[] = {trim(chat->framing.closing, BOTH), chat->eos_token};
    for (int i = 0; answer && i < TH_COUNT(endings); i++) {
        /* A closing such as a full stop may well be the content's own. */
        if (endings[i].count > 1 && ends_with(trim(text, RIGHT), endings[i])) {
            text.count = trim(text, RIGHT).count - endings[i].count;
            i = -1; /* another may come before it */
        }
    }
    *bytes = text.count;
    return text.text;
}

/* ---- Conversations */

struct request {
    json_t *json;
    bool prompts, checks;
    const bool *learned;
    th_conversation *parts;
    int part_count;
};

static value take_conversation(struct job *job, json_t *json)
{
    job->run.arena = job->result;
    add_variables(job, json);
    job->run.arena = &job->scratch;
    value messages = field(job, job->variables, "messages");
    if (messages.type != LIST)
        return (value){LIST};
    for (int64_t i = 0; i < messages.count; i++)
        expect_type(&job->run, "use as a message", messages.items[i], DICT);
    return messages;
}

static void converse(struct job *job, void *context)
{
    const struct request *r = context;
    value messages = take_conversation(job, r->json);
    value whole = keep(job, render_messages(job, messages, messages.count, r->prompts));
    th_answer *answers = allocate_result(job, messages.count, sizeof *answers);
    int count = r->prompts ? 0 : find_answers(job, messages, whole, answers);
    *r->parts = (th_conversation){whole.text, whole.count, count, answers};
}

static th_status render_conversation(const th_template *chat, const char *json, bool prompts,
                                     th_arena *arena, th_conversation *conversation,
                                     th_error *error)
{
    struct request r = {.prompts = prompts, .parts = conversation};
    TH_TRY(load_object(json, "the conversation", &r.json, error));
    th_status status = run_job(chat, arena, converse, &r, error);
    json_decref(r.json);
    return status;
}

static void divide(struct job *job, void *context)
{
    struct request *r = context;
    value messages = take_conversation(job, r->json);
    r->parts = allocate_result(job, messages.count + 1, sizeof *r->parts);
    r->part_count = split_conversation(job, messages, r->learned, r->checks, r->parts);
}

static th_status split_answers(const th_template *chat, json_t *conversation, const bool *learned,
                               unsigned flags, th_arena *arena, const th_conversation **parts,
                               int *count, th_error *error)
{
    struct request r = {conversation, .checks = !(flags & TH_CHAT_UNCHECKED), learned};
    TH_TRY(run_job(chat, arena, divide, &r, error));
    *parts = r.parts;
    *count = r.part_count;
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_template_table table = {
        {TH_PLUGIN_HEADER(th_template_table, TH_PLUGIN_TEMPLATE), .name = "jinja",
         .summary = "Chat templates in Jinja, as transformers renders them."},
        .create = create,
        .destroy = destroy,
        .closing = closing,
        .render = render_conversation,
        .split = split_answers,
        .bare_content = bare_content,
    };
    return &table.plugin;
}
