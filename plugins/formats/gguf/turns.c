/* Finds a chat template's turns by rendering placeholders, and checks them on real text. */
#include "turns.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <trainhost/data.h>

#define WHITE_SPACE " \t\n\r\v\f"
#define REASONING "<think>\nHm.\n" END_OF_REASONING "\n\n"

enum { MOST_MESSAGES = 8 };

/* Two days that differ in every field, and the day of the export. */
enum { SOME_DAY, OTHER_DAY, TODAY, DAYS };
static const struct {
    int year, month, day;
    const char *fields[FIELDS];
} days[] = {{1987, 11, 23, {NULL, "1987", "November", "Nov", "11", "23"}},
            {2031, 2, 5, {NULL, "2031", "February", "Feb", "02", "05"}}};

struct prober {
    th_arena *arena;
    struct turns *turns;
    th_chat *chats[DAYS];
    const char *refusal; /* the template's last */
};

struct conversation {
    const char *roles; /* a letter for each message: s, u or a */
    const char *contents[MOST_MESSAGES];
};

static enum role role_at(const struct conversation *c, int i)
{
    return c->roles[i] == 's' ? SYSTEM : c->roles[i] == 'u' ? USER : ASSISTANT;
}

static struct conversation of_placeholders(struct prober *p, const char *roles)
{
    struct conversation c = {roles};
    for (int i = 0; roles[i]; i++)
        c.contents[i] = th_arena_printf(p->arena, "\uE000%c%d\uE001", roles[i], i);
    return c;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void note_refusal(struct prober *p, const th_error *problem)
{
    p->arena->failed |= problem->status == TH_FAILED;
    p->refusal =
        th_arena_printf(p->arena, "%.*s", (int)strcspn(problem->message, "\n"), problem->message);
}

/* The prompt, or null if the template refuses the conversation. */
static const char *render(struct prober *p, int day, const struct conversation *c)
{
    static const char *const names[ROLES] = {"system", "user", "assistant"};
    th_arena *arena = p->arena;
    const char *messages = "";
    th_conversation rendered;
    th_error problem = {0};
    for (int i = 0; c->roles[i]; i++)
        messages = th_arena_printf(
            arena, "%s%s{\"role\": \"%s\", \"content\": %s}", messages, i ? ", " : "",
            names[role_at(c, i)],
            th_config_json(arena, th_config_new(arena, TH_STRING, c->contents[i], NULL)));
    if (th_chat_render(p->chats[day], th_arena_printf(arena, "{\"messages\": [%s]}", messages),
                       true, arena, &rendered, &problem) == TH_OK)
        return rendered.text;
    note_refusal(p, &problem);
    return NULL;
}

/* ---- Finding the gaps */

/* One rendering, with a mark wherever the other day's has another date. Null if they differ in
 * more than that. */
static char *mark_dates(th_arena *arena, const char *some, const char *other)
{
    char *marked = th_arena_alloc(arena, strlen(some) + 1), *out = marked;
    while (marked && (*some || *other)) {
        enum field field = YEAR;
        while (field < FIELDS && !(starts_with(some, days[SOME_DAY].fields[field]) &&
                                   starts_with(other, days[OTHER_DAY].fields[field])))
            field++;
        if (field == FIELDS && *some != *other)
            return NULL;
        if (field == FIELDS) {
            *out++ = *some++;
            other++;
            continue;
        }
        *out++ = FIELD_MARK;
        *out++ = FIELD_LETTER(field);
        some += strlen(days[SOME_DAY].fields[field]);
        other += strlen(days[OTHER_DAY].fields[field]);
    }
    return marked;
}

/* The prompt with its fields marked, or null. */
static const char *render_marked(struct prober *p, const struct conversation *c)
{
    const char *text = render(p, SOME_DAY, c), *other = render(p, OTHER_DAY, c);
    if (!text || !other)
        return NULL;
    if (!(text = mark_dates(p->arena, text, other))) {
        p->turns->freezes_time = true;
        text = render(p, TODAY, c);
    }
    const char *system = c->roles[0] == 's' && !p->arena->failed ? c->contents[0] : NULL;
    for (const char *at; text && system && (at = strstr(text, system));)
        text = th_arena_printf(p->arena, "%.*s%c%c%s", (int)(at - text), text, FIELD_MARK,
                               FIELD_LETTER(SYSTEM_MESSAGE), at + strlen(system));
    return text;
}

/* `roles` starts with the system message, which is left out unless `has_system`. `gaps` gets the
 * text before each other message, and the ending. They are null if it fails. */
static void cut_at_messages(struct prober *p, const char *roles, bool has_system, const char **gaps)
{
    struct conversation c = of_placeholders(p, roles + !has_system);
    const char *rest = render_marked(p, &c), *found[MOST_MESSAGES];
    int count = 0;
    for (int i = has_system; rest && c.roles[i]; i++) {
        const char *at = strstr(rest, c.contents[i]);
        if (!at) {
            p->refusal = "it leaves out a message, or changes its text";
            return;
        }
        found[count++] = th_arena_printf(p->arena, "%.*s", (int)(at - rest), rest);
        rest = at + strlen(c.contents[i]);
    }
    found[count] = rest;
    if (rest)
        memcpy(gaps, found, (size_t)(count + 1) * sizeof *gaps);
}

static void find_gaps(struct prober *p, bool has_system)
{
    const char *greeted[3] = {0}, *single[2] = {0}, *several[6] = {0};
    const char **gaps = p->turns->gaps[has_system];
    cut_at_messages(p, "sau", has_system, greeted);
    cut_at_messages(p, "su", has_system, single);
    cut_at_messages(p, "suauau", has_system, several);
    if (!single[0] || !several[0])
        return;
    gaps[ONLY_QUESTION] = single[0];
    gaps[FIRST_QUESTION] = several[0];
    gaps[LATER_ANSWER] = several[1];
    gaps[LATER_QUESTION] = several[2];
    gaps[LAST_QUESTION] = several[4];
    gaps[ENDING] = several[5];
    gaps[FIRST_ANSWER] = greeted[0];
}

/* ---- Finding what happens to a message */

static bool is_ignored(struct prober *p, enum role role, const char *before, const char *after)
{
    bool has_system = role == SYSTEM || !p->turns->gaps[false][ENDING];
    struct conversation c = of_placeholders(p, has_system ? "suau" : "uau");
    int at = (int)(strrchr(c.roles, "sua"[role]) - c.roles);
    const char *plain = render(p, SOME_DAY, &c);
    c.contents[at] = th_arena_printf(p->arena, "%s%s%s", before, c.contents[at], after);
    const char *padded = render(p, SOME_DAY, &c);
    return plain && padded && strcmp(plain, padded) == 0;
}

static void find_trimming(struct prober *p, enum role role)
{
    char *left = p->turns->trimming[role].left, *right = p->turns->trimming[role].right;
    for (const char *space = WHITE_SPACE; *space; space++) {
        if (is_ignored(p, role, (char[]){*space, 0}, ""))
            *left++ = *space;
        if (is_ignored(p, role, "", (char[]){*space, 0}))
            *right++ = *space;
    }
}

/* ---- Checking. These functions do what go_template.c's template does. */

static const char *cleaned(struct prober *p, enum role role, const char *text)
{
    const struct trimming *trimming = &p->turns->trimming[role];
    const char *end;
    while (role == ASSISTANT && p->turns->drops_reasoning && (end = strstr(text, END_OF_REASONING)))
        text = end + strlen(END_OF_REASONING) + strspn(end + strlen(END_OF_REASONING), "\n");
    text += strspn(text, trimming->left);
    size_t bytes = strlen(text);
    while (bytes > 0 && strchr(trimming->right, text[bytes - 1]))
        bytes--;
    return th_arena_printf(p->arena, "%.*s", (int)bytes, text);
}

static const char *filled(struct prober *p, const char *gap, const char *system)
{
    const char *text = "";
    for (const char *at; (at = strchr(gap, FIELD_MARK)); gap = at + 2) {
        int field = at[1] - FIELD_LETTER(0);
        text = th_arena_printf(p->arena, "%s%.*s%s", text, (int)(at - gap), gap,
                               field == SYSTEM_MESSAGE ? system : days[OTHER_DAY].fields[field]);
    }
    return th_arena_printf(p->arena, "%s%s", text, gap);
}

/* Whether the turns give the template's prompt, if there is one. */
static bool agrees(struct prober *p, const struct conversation *c)
{
    bool has_system = c->roles[0] == 's';
    const char *const *gaps = p->turns->gaps[has_system];
    const char *wanted = render(p, p->turns->freezes_time ? TODAY : OTHER_DAY, c), *text = "";
    if (!wanted || !gaps[ENDING])
        return !wanted;
    const char *system = has_system ? cleaned(p, SYSTEM, c->contents[0]) : "";
    for (int i = has_system; c->roles[i]; i++) {
        bool first = i == has_system, last = !c->roles[i + 1];
        enum gap gap = role_at(c, i) == ASSISTANT ? LATER_ANSWER
                       : first                    ? last ? ONLY_QUESTION : FIRST_QUESTION
                       : last                     ? LAST_QUESTION
                                                  : LATER_QUESTION;
        text = th_arena_printf(p->arena, "%s%s%s", text, filled(p, gaps[gap], system),
                               cleaned(p, role_at(c, i), c->contents[i]));
    }
    return starts_with(wanted, text) &&
           strcmp(wanted + strlen(text), filled(p, gaps[ENDING], system)) == 0;
}

static bool agrees_on_all(struct prober *p, const char *padding)
{
    static const char *const shapes[] = {"su", "suau", "suauau", "suauauau",
                                         "u",  "uau",  "uauau",  "uauauau"};
    for (int shape = 0; shape < TH_COUNT(shapes); shape++) {
        struct conversation c = {shapes[shape]};
        for (int i = 0; c.roles[i]; i++)
            c.contents[i] = th_arena_printf(
                p->arena, "%sCaf\u00E9 %d: \"it's\" {{ <b> & \\ }}\n\n\t  \u4F60\u597D.%s", padding,
                i, padding);
        if (!agrees(p, &c))
            return false;
    }
    return true;
}

/* A template that writes no BOS token was trained without one, whatever the tokenizer does. */
static void find_sample(struct prober *p, const th_open_tokenizer *tokenizer)
{
    static const char *const shapes[] = {"suau", "uau", "su", "u"};
    struct turns *turns = p->turns;
    for (int i = 0; i < TH_COUNT(shapes) && !turns->sample; i++) {
        struct conversation c = of_placeholders(p, shapes[i]);
        turns->sample = render(p, TODAY, &c);
    }
    const char *begin = tokenizer->info.bos_token;
    th_ids ids = {0};
    if (turns->sample && begin && starts_with(turns->sample, begin)) {
        p->arena->failed |=
            tokenizer->table->encode(tokenizer->handle, begin, (int64_t)strlen(begin), 0, &ids,
                                     &(th_error){0}) != TH_OK;
        if (ids.count == 1 && ids.items[0] == tokenizer->info.begin)
            turns->begin_bytes = strlen(begin);
    }
    free(ids.items);
}

/* llama.cpp adds the BOS token itself. False if only some prompts start with it. */
static bool leave_out_begin(struct turns *turns)
{
    static const enum gap firsts[] = {ONLY_QUESTION, FIRST_QUESTION, FIRST_ANSWER};
    for (int has_system = 0; has_system < 2 && turns->begin_bytes; has_system++) {
        for (int i = 0; i < TH_COUNT(firsts); i++) {
            const char **gap = &turns->gaps[has_system][firsts[i]];
            if (*gap && strncmp(*gap, turns->sample, turns->begin_bytes) == 0)
                *gap += turns->begin_bytes;
            else if (*gap && firsts[i] != FIRST_ANSWER)
                return false;
        }
    }
    return true;
}

/* Returns why the turns cannot stand for the template, or null. */
static const char *probe(struct prober *p)
{
    struct turns *turns = p->turns;
    find_gaps(p, true);
    find_gaps(p, false);
    if (!turns->gaps[false][ENDING] && !turns->gaps[true][ENDING])
        return p->refusal;
    for (enum role role = 0; role < ROLES; role++)
        find_trimming(p, role);
    turns->drops_reasoning = is_ignored(p, ASSISTANT, REASONING, "");
    if (!agrees_on_all(p, ""))
        return "what it writes depends on the messages' text or number";
    turns->trims_otherwise = !agrees_on_all(p, " \n");
    return leave_out_begin(turns) ? NULL : "only some of its prompts start with the BOS token";
}

static int64_t time_on(int day)
{
    return mktime(&(struct tm){.tm_year = days[day].year - 1900,
                               .tm_mon = days[day].month - 1,
                               .tm_mday = days[day].day,
                               .tm_hour = day == SOME_DAY ? 9 : 15,
                               .tm_min = day,
                               .tm_sec = day});
}

th_status find_turns(const struct exported *model, struct turns *turns, th_error *error)
{
    const th_open_tokenizer *tokenizer = model->request->tokenizer;
    struct prober p = {model->arena, turns};
    th_error problem = {0};
    *turns = (struct turns){0};
    if (!model->generates || !tokenizer->info.chat_template)
        return TH_OK;
    TH_TRY(th_choose_chat_format(model->arena, NULL, tokenizer, &turns->format, error));
    for (int day = 0; day < DAYS && problem.status == TH_OK; day++) {
        turns->format.now = day == TODAY ? time(NULL) : time_on(day);
        th_chat_create(&turns->format, &p.chats[day], &problem);
    }
    if (problem.status == TH_OK) {
        turns->closing = th_arena_printf(model->arena, "%s", th_chat_closing(p.chats[TODAY]));
        find_sample(&p, tokenizer);
        turns->problem = probe(&p);
    } else {
        note_refusal(&p, &problem);
        turns->problem = p.refusal;
    }
    for (int day = 0; day < DAYS; day++)
        th_chat_destroy(p.chats[day]);
    return model->arena->failed ? th_out_of_memory(error) : TH_OK;
}
