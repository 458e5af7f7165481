/* The check that a template leaves out no part of a conversation.
 *
 * A long text that stands in the rendering as it is has survived. Any other part is given marks,
 * and the conversation is rendered again. Marks come through whatever trimming or escaping the
 * template does, and cannot be there by chance. */
#include "conversation.h"
#include <stdio.h>
#include <trainhost/text.h>

enum { EVIDENT_BYTES = 12 }; /* a shorter text may be found by chance */

struct marked_part {
    value marks[2]; /* at its start and its end */
    const char *name;
    int message; /* negative for the tools */
};

struct check {
    struct job *job;
    int message; /* the one that is being marked */
    value shown; /* the stretch of the text where that belongs */
    struct marked_part *parts;
    int count;
};

static value with_field(struct check *c, value object, const char *name, value item)
{
    return with_entry(&c->job->run, object, word(name), item);
}

/* Puts marks around `piece`, which is a stretch of the text. */
static value mark(struct check *c, value text, value piece, const char *name)
{
    struct run *run = &c->job->run;
    struct marked_part made = {.name = name, c->message};
    for (int i = 0; i < TH_COUNT(made.marks); i++)
        made.marks[i] = word(th_arena_printf(run->arena, MARK "%08d%d", c->count, i));
    if (!(c->parts = th_arena_grow(run->arena, c->parts, c->count, sizeof made)))
        longjmp(run->escape, (int)th_out_of_memory(run->error));
    c->parts[c->count++] = made;
    int64_t first = piece.text - text.text;
    const value pieces[] = {part(text, 0, first), made.marks[0], piece, made.marks[1],
                            from(text, first + piece.count)};
    struct buffer marked = {0};
    for (int i = 0; i < TH_COUNT(pieces); i++)
        append(run, &marked, pieces[i]);
    return contents(marked);
}

static value mark_unless_evident(struct check *c, value text, value piece, const char *name)
{
    piece = trim(piece, BOTH);
    bool evident = !piece.count || (piece.count >= EVIDENT_BYTES && find(c->shown, piece) >= 0);
    return evident ? text : mark(c, text, piece, name);
}

static value mark_arguments(struct check *c, value arguments)
{
    const char *name = "a tool call's arguments";
    if (arguments.type == STRING && arguments.count)
        return mark(c, arguments, arguments, name);
    value marked = arguments, empty = word("");
    for (int64_t i = 0; arguments.type == DICT && i < arguments.count; i++)
        marked =
            with_entry(&c->job->run, marked, arguments.items[2 * i], mark(c, empty, empty, name));
    return marked;
}

/* A tool or a call, either of which may have its name and the rest under "function". */
static value mark_function(struct check *c, value item, const char *what)
{
    value nested = field(c->job, item, "function"), name = field(c->job, item, "name");
    if (nested.type == DICT)
        return with_field(c, item, "function", mark_function(c, nested, what));
    if (name.type == STRING)
        item = with_field(c, item, "name", mark(c, name, name, what));
    value arguments = field(c->job, item, "arguments");
    return arguments.type == ABSENT
               ? item
               : with_field(c, item, "arguments", mark_arguments(c, arguments));
}

static value mark_functions(struct check *c, value object, const char *key, const char *what)
{
    value list = field(c->job, object, key), marked = {LIST};
    if (list.type != LIST)
        return object;
    for (int64_t i = 0; i < list.count; i++)
        push(&c->job->run, &marked, mark_function(c, list.items[i], what));
    return with_field(c, object, key, marked);
}

/* An answer that is only context may lose its reasoning, and a remark beside a call counts as that.
 */
static value mark_answer(struct check *c, value message, bool learned)
{
    value content = field(c->job, message, "content"), rest;
    const char *key = reasoning_key(c->job, message);
    message = mark_functions(c, message, "tool_calls", "the tool call");
    if (learned && key) {
        value thought = field(c->job, message, key);
        message =
            with_field(c, message, key, mark_unless_evident(c, thought, thought, "the reasoning"));
    }
    bool calls = is_true(field(c->job, message, "tool_calls"));
    if (content.type != STRING || (calls && !learned))
        return message;
    value thought = inline_reasoning(content, &rest);
    value marked = mark_unless_evident(c, content, rest,
                                       calls ? "the text beside the tool call" : "the content");
    if (learned && thought.count) {
        int64_t first = thought.text - content.text;
        marked = mark_unless_evident(c, marked, part(marked, first, first + thought.count),
                                     "the reasoning");
    }
    return with_field(c, message, "content", marked);
}

static value mark_message(struct check *c, value message, bool learned)
{
    struct job *job = c->job;
    value content = field(job, message, "content");
    if (has_role(job, message, "assistant"))
        return mark_answer(c, message, learned);
    if (content.type != STRING)
        return message;
    const char *name = has_role(job, message, "user")     ? "the content"
                       : has_role(job, message, "tool")   ? "the tool's result"
                       : has_role(job, message, "system") ? "the system prompt"
                                                          : "the role or the content";
    value marked = mark_unless_evident(c, content, content, name);
    return marked.text == content.text ? message : with_field(c, message, "content", marked);
}

static _Noreturn void refuse_part(struct job *job, struct marked_part lost)
{
    th_text where = {""};
    if (lost.message >= 0)
        snprintf(where.text, sizeof where.text, " in message %d", lost.message + 1);
    fail(&job->run,
         "has no place for %s%s, which would be lost; set chat_template to one that has, such as "
         "chatml-tools, or take that part out of the rows",
         lost.name, where.text);
}

void check_survival(struct job *job, value messages, int first, int end, int place,
                    struct answered shown)
{
    struct check c = {job};
    value *items = allocate(&job->run, place + 1, sizeof *items), variables = job->variables;
    memcpy(items, messages.items, (size_t)(place + 1) * sizeof *items);
    for (c.message = first; c.message < end; c.message++) {
        bool learned = c.message == place;
        c.shown = part(shown.text, learned ? shown.first : 0, learned ? shown.end : shown.first);
        items[c.message] = mark_message(&c, messages.items[c.message], learned);
    }
    c.message = -1;
    if (first == 0)
        job->variables = mark_functions(&c, variables, "tools", "the tools");
    if (c.count)
        shown = render_answer(job, (value){LIST, .count = place + 1, .items = items}, place);
    job->variables = variables;
    for (int i = 0; i < c.count; i++) {
        const struct marked_part *p = &c.parts[i];
        value text = part(shown.text, p->message == place ? shown.first : 0, shown.end);
        if (find(text, p->marks[0]) < 0 || find(text, p->marks[1]) < 0)
            refuse_part(job, *p);
    }
}
