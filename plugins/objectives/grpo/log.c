/* completions.jsonl: a line for each completion that the training draws. */
#include "objective.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <unistd.h>

#define LINE_START "{\"step\": "

static th_path log_path(const th_objective *o)
{
    const th_config *run = th_config_get(o->params->parent, "runconfig");
    return th_path_of("%s/completions.jsonl", th_config_string(run, "model_dir"));
}

/* Cuts off the steps that are about to be taken again, and a line that a kill left unfinished. */
static th_status open_log(th_objective *o, int64_t step, th_error *error)
{
    th_path path = log_path(o);
    FILE *file = fopen(path.text, "a+e");
    if (!file)
        return th_fail_errno(error, TH_FAILED, path.text, "open");
    char *line = NULL;
    size_t capacity = 0, start = strlen(LINE_START);
    off_t kept = 0;
    bool is_ours = true;
    for (ssize_t bytes; (bytes = getline(&line, &capacity, file)) > 0; kept += bytes) {
        is_ours = strncmp(line, LINE_START, (size_t)th_min(bytes, (int64_t)start)) == 0;
        if (!is_ours || line[bytes - 1] != '\n' || strtoll(line + start, NULL, 10) >= step)
            break;
    }
    free(line);
    th_status status = TH_OK;
    if (!is_ours)
        status = th_fail(error, TH_BAD_INPUT,
                         "%s: is not a log of completions; move it, or choose another model_dir",
                         path.text);
    else if (ferror(file) || ftruncate(fileno(file), kept) != 0 || fseeko(file, 0, SEEK_END) != 0)
        status = th_fail_errno(error, TH_FAILED, path.text, "write");
    if (status == TH_OK)
        o->log = file;
    else
        fclose(file);
    return status;
}

/* Frees the list and gives null if memory runs out. It takes `item` over. */
static json_t *appended(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *id_list(const int32_t *ids, int64_t count)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        list = appended(list, json_integer(ids[i]));
    return list;
}

static json_t *line_of(const th_objective *o, int64_t step, const th_prompt *prompt,
                       const th_completion *completion, const struct sequence *s)
{
    json_t *parts = json_array();
    for (int i = 0; i < rewards_count(o->rewards); i++)
        parts = appended(parts, json_real(s->score.parts[i]));
    return json_pack("{sI ss ss% sb sf so sf sI so so}", "step", (json_int_t)step, "prompt",
                     prompt->text, "completion", completion->text, (size_t)completion->bytes,
                     "truncated", (int)s->truncated, "reward", s->score.total, "rewards", parts,
                     "advantage", s->advantage, "row", (json_int_t)prompt->row, "prompt_ids",
                     id_list(prompt->request.prompt, prompt->request.prompt_tokens),
                     "completion_ids", id_list(completion->ids, completion->count));
}

th_status log_completions(th_objective *o, const th_step *step, const struct groups *groups,
                          const th_completion *completions, th_error *error)
{
    if (!o->log)
        TH_TRY(open_log(o, step->number, error));
    for (int64_t i = 0; i < groups->rows * groups->each; i++)
        if (!write_json_line(o->log, line_of(o, step->number, &step->prompts[i / groups->each],
                                             &completions[i], &groups->sequences[i])))
            return th_out_of_memory(error);
    return fflush(o->log) == 0 && !ferror(o->log)
               ? TH_OK
               : th_fail_errno(error, TH_FAILED, log_path(o).text, "write");
}
