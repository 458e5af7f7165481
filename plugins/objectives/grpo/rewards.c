/* Reading objective.reward, and scoring completions with it. */
#include "rewards.h"

#include "../../answers/answers.h"
#include "command.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

enum kind { EXACT_MATCH, NUMBER, REGEX, JSON, COMMAND };
static const char *const kind_names[] = {"exact_match", "number", "regex", "json", "command"};

const th_key reward_keys[] = {
    {"name", TH_STRING, .help = "A built-in reward. A pattern alone means regex.",
     .choices = BUILT_IN_REWARDS},
    {"column", TH_STRING,
     .help = "For exact_match and number: the column with the right answer, or a list of right "
             "ones. If unset, answer."},
    {"pattern", TH_STRING,
     .help = "A regular expression. For regex, the completion must hold a match. For the others, "
             "only its last match is judged, or that match's first group."},
    {"command", TH_STRING | TH_LIST,
     .help = "A program and its arguments, run without a shell. It reads a line of JSON for each "
             "completion, and writes a line with its reward."},
    {"timeout", TH_NUMBER, TH_KEY_POSITIVE, "120",
     .help = "The seconds that the command may take for a batch."},
    {"keep_running", TH_BOOL, 0, "false",
     .help = "The command is started once, and not for each batch. It must then flush each line."},
    {"weight", TH_NUMBER, 0, "1", .help = "Its factor in the sum of the rewards.",
     .maximum = 1000000},
    {0},
};

struct reward {
    const th_config *params; /* a map, or only the name */
    enum kind kind;
    th_text name;
    double weight;
    const char *column; /* or null */
    pcre2_code *pattern;
    pcre2_match_data *match;
    struct command *command;
};

struct rewards {
    int count;
    struct reward all[MAX_REWARDS];
};

/* ---- From the params */

static bool compares(const struct reward *r)
{
    return r->kind == EXACT_MATCH || r->kind == NUMBER;
}

static th_status choose_kind(struct reward *r, const th_config *map, th_error *error)
{
    const char *name = map ? th_config_string(map, "name") : r->params->text;
    bool has_pattern = th_config_get(map, "pattern"), has_command = th_config_get(map, "command");
    if (!name && !has_pattern && !has_command)
        return th_config_fail(error, r->params, NULL, "needs a name, a pattern or a command");
    if (has_command && (name || has_pattern))
        return th_config_fail(error, map, name ? "name" : "pattern",
                              "is for a built-in reward, and this one is a command; for both, make "
                              "objective.reward a list of two");
    r->kind = has_command ? COMMAND : REGEX;
    for (int kind = 0; name && kind < COMMAND; kind++)
        r->kind = strcmp(name, kind_names[kind]) == 0 ? (enum kind)kind : r->kind;
    if (r->kind == REGEX && !has_pattern)
        return th_config_fail(error, r->params, NULL,
                              "regex needs a pattern; write {name: regex, pattern: '...'}");
    const char *idle = r->column && !compares(r)                             ? "column"
                       : !has_command && th_config_written(map, "timeout")   ? "timeout"
                       : !has_command && th_config_bool(map, "keep_running") ? "keep_running"
                                                                             : NULL;
    return idle ? th_config_fail(error, map, idle, "means nothing to %s; leave it out",
                                 kind_names[r->kind])
                : TH_OK;
}

static th_status compile_pattern(struct reward *r, const char *pattern, th_error *error)
{
    int cause;
    PCRE2_SIZE offset;
    r->pattern =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &cause, &offset, NULL);
    if (!r->pattern) {
        PCRE2_UCHAR message[200];
        pcre2_get_error_message(cause, message, sizeof message);
        return th_config_fail(error, r->params, "pattern",
                              "is no regular expression: %s, after %zu bytes; correct it",
                              (const char *)message, offset);
    }
    r->match = pcre2_match_data_create_from_pattern(r->pattern, NULL);
    return r->match ? TH_OK : th_out_of_memory(error);
}

static th_status add_reward(const th_host *host, struct rewards *rewards, const th_config *params,
                            th_error *error)
{
    const th_config *map = params->type == TH_MAP ? params : NULL;
    struct reward *r = &rewards->all[rewards->count++];
    *r = (struct reward){params, .weight = th_config_number_or(map, "weight", 1),
                         .column = th_config_string(map, "column")};
    TH_TRY(choose_kind(r, map, error));
    int number = 1;
    for (const struct reward *earlier = rewards->all; earlier < r; earlier++)
        number += earlier->kind == r->kind;
    snprintf(r->name.text, sizeof r->name.text, number > 1 ? "%s_%d" : "%s", kind_names[r->kind],
             number);
    if (r->kind == COMMAND)
        return command_create(host, map, &r->command, error);
    const char *pattern = th_config_string(map, "pattern");
    return pattern ? compile_pattern(r, pattern, error) : TH_OK;
}

th_status rewards_create(const th_host *host, const th_config *given, struct rewards **rewards,
                         th_error *error)
{
    if (!(*rewards = calloc(1, sizeof **rewards)))
        return th_out_of_memory(error);
    if (!th_config_first(given) ||
        (given->type == TH_LIST && th_config_length(given) > MAX_REWARDS))
        return th_config_fail(error, given, NULL, "must list from 1 to %d rewards", MAX_REWARDS);
    th_status status = TH_OK;
    for (const th_config *each = th_config_first(given); each; each = th_config_next(given, each))
        if (add_reward(host, *rewards, each, error) != TH_OK)
            status = error->status;
    return status;
}

void rewards_destroy(struct rewards *rewards)
{
    for (int i = 0; rewards && i < rewards->count; i++) {
        pcre2_match_data_free(rewards->all[i].match);
        pcre2_code_free(rewards->all[i].pattern);
        command_destroy(rewards->all[i].command);
    }
    free(rewards);
}

int rewards_count(const struct rewards *rewards)
{
    return rewards->count;
}

const char *reward_name(const struct rewards *rewards, int number)
{
    return rewards->all[number].name.text;
}

/* ---- Rows */

/* A row without the column `answer` may still expect one, as a conversation's last turn. */
static json_t *row_of(const th_prompt *prompt)
{
    json_t *row = th_json_parse(prompt->columns, strlen(prompt->columns), JSON_ALLOW_NUL, NULL);
    if (row && prompt->answer && !json_object_get(row, "answer") &&
        json_object_set_new(row, "answer", json_string(prompt->answer)) != 0) {
        json_decref(row);
        return NULL;
    }
    return row;
}

json_t *describe_completion(const th_prompt *prompt, const th_completion *completion)
{
    json_t *row = row_of(prompt);
    json_t *text = json_stringn(completion->text, (size_t)completion->bytes);
    bool truncated = completion->finish == TH_FINISH_LENGTH;
    if (json_object_set_new(row, "completion", text) == 0 &&
        json_object_set_new(row, "truncated", json_boolean(truncated)) == 0)
        return row;
    json_decref(row);
    return NULL;
}

bool write_json_line(FILE *stream, json_t *value)
{
    char *text = value ? th_json_text(value, JSON_ENSURE_ASCII) : NULL;
    bool made = text != NULL;
    if (made)
        fprintf(stream, "%s\n", text);
    free(text);
    json_decref(value);
    return made;
}

/* ---- Built-in rewards */

static const char *column_of(const struct reward *r)
{
    return r->column ? r->column : "answer";
}

/* The right answers are a list, or else one value. Null after the last. */
static const json_t *answer_at(const json_t *answers, size_t number)
{
    return json_is_array(answers) ? json_array_get(answers, number) : number ? NULL : answers;
}

/* The text is null if the value is no scalar. */
static struct span text_of(const json_t *value, th_text *buffer)
{
    if (json_is_string(value))
        return (struct span){json_string_value(value), json_string_length(value)};
    if (json_is_integer(value))
        snprintf(buffer->text, sizeof buffer->text, "%lld", (long long)json_integer_value(value));
    else if (json_is_real(value))
        *buffer = th_number_text(json_real_value(value));
    else if (json_is_boolean(value))
        *buffer = json_is_true(value) ? (th_text){"true"} : (th_text){"false"};
    else
        return (struct span){0};
    return (struct span){buffer->text, strlen(buffer->text)};
}

/* Null if a completion could earn the reward. */
static const char *fault_in(const struct reward *r, const json_t *answers)
{
    if (!answer_at(answers, 0) || json_is_null(answers))
        return "is missing";
    for (size_t i = 0; answer_at(answers, i); i++) {
        th_text buffer;
        struct span answer = text_of(answer_at(answers, i), &buffer);
        if (!answer.text)
            return "is no text, number or list of them";
        if (same_text(answer, (struct span){"", 0}))
            return "is empty";
        if (r->kind == NUMBER && !same_last_number(answer, answer))
            return "holds no number, or ends in a formula";
    }
    return NULL;
}

th_status rewards_check(const struct rewards *rewards, const th_prompt *prompt, th_error *error)
{
    for (const struct reward *r = rewards->all; r < rewards->all + rewards->count; r++) {
        if (!compares(r))
            continue;
        json_t *row = row_of(prompt);
        if (!row)
            return th_out_of_memory(error);
        const char *fault = fault_in(r, json_object_get(row, column_of(r)));
        json_decref(row);
        if (fault)
            return th_fail(
                error, TH_BAD_INPUT,
                "%s: the column %s %s, and the reward %s compares with it; correct the "
                "row, or name another column, as in reward: {name: %s, column: solution}",
                prompt->place, column_of(r), fault, kind_names[r->kind], kind_names[r->kind]);
    }
    return TH_OK;
}

/* Narrows the text to the pattern's last match, or to its first group. A search that backtracks
 * past PCRE2's limit finds nothing, so no completion can stall the run. */
static bool narrow(const struct reward *r, struct span *text)
{
    const struct span whole = *text;
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(r->match);
    size_t part = pcre2_get_ovector_count(r->match) > 1 ? 2 : 0;
    bool found = false;
    for (size_t from = 0;
         pcre2_match(r->pattern, (PCRE2_SPTR)whole.text, whole.bytes, from,
                     found ? PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK : 0, r->match, NULL) > 0;
         from = ends[1]) {
        bool is_set = ends[part] != PCRE2_UNSET && ends[part] <= ends[part + 1];
        *text = is_set ? (struct span){whole.text + ends[part], ends[part + 1] - ends[part]}
                       : (struct span){whole.text, 0};
        found = true;
    }
    return found;
}

static bool earns(const struct reward *r, const json_t *row, struct span text)
{
    if (r->pattern && !narrow(r, &text))
        return false;
    if (!compares(r))
        return r->kind == REGEX || is_json(text);
    const json_t *answers = json_object_get(row, column_of(r));
    for (size_t i = 0; answer_at(answers, i); i++) {
        th_text buffer;
        struct span answer = text_of(answer_at(answers, i), &buffer);
        if (answer.text && (r->kind == NUMBER ? same_last_number : same_text)(text, answer))
            return true;
    }
    return false;
}

/* ---- Scoring */

static th_status score_built_in(const struct reward *r, const th_step *step, int each,
                                const th_completion *completions, double *values, th_error *error)
{
    for (int64_t row = 0; row < step->rows; row++) {
        json_t *columns = row_of(&step->prompts[row]);
        if (!columns)
            return th_out_of_memory(error);
        for (int64_t i = row * each; i < (row + 1) * each; i++)
            values[i] =
                earns(r, columns, (struct span){completions[i].text, (size_t)completions[i].bytes});
        json_decref(columns);
    }
    return TH_OK;
}

static th_status score_by_command(const struct reward *r, const th_step *step, int each,
                                  const th_completion *completions, double *values, th_error *error)
{
    char *lines = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&lines, &bytes);
    if (!stream)
        return th_out_of_memory(error);
    bool written = true;
    for (int64_t i = 0; written && i < step->rows * each; i++)
        written =
            write_json_line(stream, describe_completion(&step->prompts[i / each], &completions[i]));
    written &= !ferror(stream);
    written &= fclose(stream) == 0 && lines;
    th_status status =
        written ? command_score(r->command, lines, bytes, step->rows * each, values, error)
                : th_out_of_memory(error);
    free(lines);
    return status;
}

th_status rewards_score(struct rewards *rewards, const th_step *step, int each,
                        const th_completion *completions, struct score *scores, th_error *error)
{
    int64_t count = step->rows * each;
    double *values = calloc((size_t)count, sizeof *values);
    if (!values)
        return th_out_of_memory(error);
    th_status status = TH_OK;
    memset(scores, 0, (size_t)count * sizeof *scores);
    for (int number = 0; status == TH_OK && number < rewards->count; number++) {
        const struct reward *r = &rewards->all[number];
        status = (r->command ? score_by_command : score_built_in)(r, step, each, completions,
                                                                  values, error);
        for (int64_t i = 0; status == TH_OK && i < count; i++) {
            scores[i].parts[number] = values[i];
            scores[i].total += r->weight * values[i];
        }
    }
    free(values);
    return status;
}
