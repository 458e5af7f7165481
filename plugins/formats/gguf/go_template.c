/* A chat's turns as a Go template, which is what Ollama takes. All text goes into string literals,
 * so none of it can be read as an action, or end the Modelfile's quotation. Ollama has no functions
 * for strings, so the template trims and searches by slicing. */
#include "turns.h"

#include <string.h>
#include <utf8proc.h>

struct go {
    const struct turns *turns;
    FILE *out;
    int depth;
};

int printable_bytes(const char *text)
{
    utf8proc_int32_t point;
    int bytes = (int)utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
    if (bytes < 1)
        return 0;
    utf8proc_category_t category = utf8proc_category(point);
    bool prints = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO;
    return prints || point == ' ' ? bytes : 0;
}

static void write_literal(struct go *go, const char *text, size_t bytes)
{
    fputc('"', go->out);
    for (const char *at = text; at < text + bytes;) {
        int plain = printable_bytes(at);
        if (*at == '\n')
            fputs("\\n", go->out);
        else if (*at == '"' || *at == '\\')
            fprintf(go->out, "\\%c", *at);
        else if (plain && plain < 4) /* Go's Unicode may be too old for an emoji */
            fwrite(at, 1, (size_t)plain, go->out);
        else
            fprintf(go->out, "\\x%02x", (unsigned char)*at);
        at += plain && plain < 4 ? plain : 1;
    }
    fputc('"', go->out);
}

static void start_action(struct go *go)
{
    fprintf(go->out, "%*s{{- ", 2 * go->depth, "");
}

static void end_action(struct go *go)
{
    fputs(" -}}\n", go->out);
}

/* A line, indented by the blocks that it is in. */
static void TH_PRINTF(2, 3) action(struct go *go, const char *format, ...)
{
    bool continues = strncmp(format, "else", 4) == 0;
    va_list arguments;
    go->depth -= continues || strcmp(format, "end") == 0;
    start_action(go);
    va_start(arguments, format);
    vfprintf(go->out, format, arguments);
    va_end(arguments);
    end_action(go);
    go->depth += continues || strncmp(format, "if ", 3) == 0 || strncmp(format, "range ", 6) == 0;
}

/* Calling a string is an error, whose message quotes it. */
static void fail(struct go *go, const char *message)
{
    action(go, "call \"%s\"", message);
}

static void write_text(struct go *go, const char *text)
{
    static const char *const fields[FIELDS] = {
        "$system",          "slice currentDate 0 4", "$month",
        "slice $month 0 3", "slice currentDate 5 7", "slice currentDate 8 10"};
    while (*text) {
        size_t bytes = strcspn(text, (char[]){FIELD_MARK, 0});
        if (bytes == 0) {
            action(go, "%s", fields[text[1] - FIELD_LETTER(0)]);
            text += 2;
            continue;
        }
        start_action(go);
        write_literal(go, text, bytes);
        end_action(go);
        text += bytes;
    }
}

static bool are_same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void write_either(struct go *go, const char *condition, const char *then,
                         const char *otherwise)
{
    if (are_same(then, otherwise)) {
        write_text(go, then);
        return;
    }
    action(go, "if %s", condition);
    write_text(go, then);
    action(go, "else");
    write_text(go, otherwise);
    action(go, "end");
}

/* The other row stands in for one that the template refuses, as that is never reached. */
static const char *gap_of(const struct go *go, bool has_system, enum gap gap)
{
    return go->turns->gaps[go->turns->gaps[has_system][ENDING] ? has_system : !has_system][gap];
}

static void write_gap(struct go *go, enum gap gap)
{
    write_either(go, "$instructed", gap_of(go, true, gap), gap_of(go, false, gap));
}

static void write_question_gap(struct go *go, enum gap last, enum gap earlier)
{
    if (are_same(gap_of(go, true, last), gap_of(go, true, earlier)) &&
        are_same(gap_of(go, false, last), gap_of(go, false, earlier))) {
        write_gap(go, last);
        return;
    }
    action(go, "if eq $i $last");
    write_gap(go, last);
    action(go, "else");
    write_gap(go, earlier);
    action(go, "end");
}

static void write_strip(struct go *go, const char *variable, const char *spaces, bool left)
{
    if (!*spaces)
        return;
    action(go, "range len %s", variable);
    if (!left)
        action(go, "$end := len (slice %s 1)", variable);
    start_action(go);
    fprintf(go->out, "if not (eq (slice %s %s)", variable, left ? "0 1" : "$end");
    for (; *spaces; spaces++) {
        fputc(' ', go->out);
        write_literal(go, spaces, 1);
    }
    fputs(") }}{{ break }}{{ end", go->out);
    end_action(go);
    action(go, "%s = slice %s %s", variable, variable, left ? "1" : "0 $end");
    action(go, "end");
}

static void write_trimming(struct go *go, const char *variable, enum role role)
{
    write_strip(go, variable, go->turns->trimming[role].left, true);
    write_strip(go, variable, go->turns->trimming[role].right, false);
}

static void write_dropping_of_reasoning(struct go *go)
{
    size_t bytes = strlen(END_OF_REASONING);
    action(go, "range $at := len $m.Content");
    action(go, "$rest := slice $m.Content $at");
    action(go, "if and (ge (len $rest) %zu) (eq (slice $rest 0 %zu) \"" END_OF_REASONING "\")",
           bytes, bytes);
    action(go, "$text = slice $rest %zu", bytes);
    write_strip(go, "$text", "\n", true);
    action(go, "end");
    action(go, "end");
}

static bool names_month(const struct turns *turns)
{
    bool names = false;
    for (int i = 0; i < 2 * GAPS; i++) {
        const char *gap = turns->gaps[i / GAPS][i % GAPS];
        for (enum field field = MONTH_NAME; gap && field <= SHORT_MONTH_NAME; field++)
            names |= strstr(gap, (char[]){FIELD_MARK, FIELD_LETTER(field), 0}) != NULL;
    }
    return names;
}

static void write_month(struct go *go)
{
    static const char *const names[] = {"January",   "February", "March",    "April",
                                        "May",       "June",     "July",     "August",
                                        "September", "October",  "November", "December"};
    action(go, "$month := slice currentDate 5 7");
    for (int i = 0; i < TH_COUNT(names); i++) {
        start_action(go);
        fprintf(go->out, "if eq $month \"%02d\" }}{{ $month = \"%s\" }}{{ end", i + 1, names[i]);
        end_action(go);
    }
}

/* Ollama joins all system messages into .System. `$last` is the place of the last question. */
static void write_variables(struct go *go)
{
    action(go, "$system := .System");
    action(go, "$instructed := false");
    action(go, "$last := -1");
    action(go, "range $i, $m := .Messages");
    action(go, "if eq $m.Role \"system\"");
    action(go, "$instructed = true");
    action(go, "else if eq $m.Role \"user\"");
    action(go, "$last = $i");
    action(go, "else if ne $m.Role \"assistant\"");
    fail(go, "this model takes only the roles system, user and assistant");
    action(go, "end");
    action(go, "end");
    for (int has_system = 0; has_system < 2; has_system++) {
        if (go->turns->gaps[has_system][ENDING])
            continue;
        action(go, "if %s$instructed", has_system ? "" : "not ");
        fail(go, has_system ? "this model takes no system message"
                            : "this model needs a system message");
        action(go, "end");
    }
    write_trimming(go, "$system", SYSTEM);
    if (names_month(go->turns))
        write_month(go);
}

static void write_question(struct go *go)
{
    action(go, "if $previous");
    write_question_gap(go, LAST_QUESTION, LATER_QUESTION);
    action(go, "else");
    write_question_gap(go, ONLY_QUESTION, FIRST_QUESTION);
    action(go, "end");
    write_trimming(go, "$text", USER);
}

/* An answer after the last question is left open, for the model to go on with. */
static void write_answer(struct go *go, bool greets)
{
    action(go, "if not $previous");
    if (greets)
        write_gap(go, FIRST_ANSWER);
    else /* Ollama cuts a long conversation anywhere, so this is no error */
        action(go, "continue");
    action(go, "else if lt $i $last");
    write_gap(go, LATER_ANSWER);
    action(go, "else");
    write_gap(go, ENDING);
    action(go, "end");
    if (!go->turns->drops_reasoning && !*go->turns->trimming[ASSISTANT].left &&
        !*go->turns->trimming[ASSISTANT].right)
        return;
    action(go, "if lt $i $last");
    if (go->turns->drops_reasoning)
        write_dropping_of_reasoning(go);
    write_trimming(go, "$text", ASSISTANT);
    action(go, "end");
}

void write_go_template(const struct turns *turns, FILE *out)
{
    struct go go = {turns, out};
    if (turns->problem) {
        action(&go, "if .Messages");
        fail(&go, "this model's chat template has no form that Ollama runs; send raw prompts");
        action(&go, "end");
        return;
    }
    write_variables(&go);
    action(&go, "$previous := \"\"");
    action(&go, "range $i, $m := .Messages");
    action(&go, "$text := $m.Content");
    action(&go, "if eq $m.Role \"system\"");
    action(&go, "continue");
    action(&go, "else if eq $m.Role \"user\"");
    write_question(&go);
    action(&go, "else");
    write_answer(&go, gap_of(&go, false, FIRST_ANSWER) && gap_of(&go, true, FIRST_ANSWER));
    action(&go, "end");
    action(&go, "$text");
    action(&go, "$previous = $m.Role");
    action(&go, "end");
    action(&go, "if eq $previous \"user\"");
    write_gap(&go, ENDING);
    action(&go, "end");
}
