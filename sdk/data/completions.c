/* Completions on their way to other processes, to the log and the report, and to their dataset. A
 * model's text is only ever data, so it reaches neither a terminal nor a page unescaped. */
#include <trainhost/private/rollouts.h>

#include <stdlib.h>
#include <string.h>

/* Slots stand idle at the end of each run of the scheduler, so it gets many prompts for each. */
enum { PROMPTS_PER_SLOT = 128 };
enum { MOST_LOGGED = 3, LOGGED_BYTES = 200, REPORTED_BYTES = 2000 };

/* ---- A block has the structs, and then each one's ids and text. */

static int64_t id_bytes(const th_completion *c)
{
    return c->count * (int64_t)sizeof *c->ids;
}

static int64_t content_bytes(const th_completion *c)
{
    return c->text ? th_round_up(id_bytes(c) + c->bytes + 1, sizeof *c->ids) : 0;
}

char *th_pack_completions(th_arena *arena, const th_completion *completions, int64_t count,
                          int64_t *bytes)
{
    int64_t at = *bytes = count * (int64_t)sizeof *completions;
    for (int64_t i = 0; i < count; i++)
        *bytes += content_bytes(&completions[i]);
    char *block = th_arena_alloc(arena, (size_t)*bytes);
    for (int64_t i = 0; block && i < count; i++) {
        const th_completion *c = &completions[i];
        memcpy(block + i * (int64_t)sizeof *c, c, sizeof *c);
        if (c->text && c->count > 0)
            memcpy(block + at, c->ids, (size_t)id_bytes(c));
        if (c->text)
            memcpy(block + at + id_bytes(c), c->text, (size_t)c->bytes);
        at += content_bytes(c);
    }
    return block;
}

void th_unpack_completions(const char *block, th_completion *completions, int64_t count)
{
    const char *at = block + count * (int64_t)sizeof *completions;
    memcpy(completions, block, (size_t)count * sizeof *completions);
    for (th_completion *c = completions; c < completions + count; at += content_bytes(c++)) {
        c->ids = (const void *)at;
        c->text = c->text ? at + id_bytes(c) : NULL;
    }
}

/* ---- Showing */

/* A UTF-8 text on one line, with its control characters spelled out. */
static const char *on_one_line(th_arena *arena, const char *text, int64_t bytes)
{
    int64_t end = th_utf8_length(text, bytes);
    char *line = th_arena_alloc(arena, (size_t)(4 * end) + sizeof "..."), *to = line;
    if (!line)
        return "";
    for (int64_t at = 0; at < end; at++) {
        int control = text[at] ? th_control_bytes(text + at) : 1;
        if (text[at] == '\n' || text[at] == '\t')
            to = stpcpy(to, text[at] == '\n' ? "\\n" : "\\t");
        else if (control)
            to += snprintf(to, sizeof "\\x00", "\\x%02X", (unsigned char)text[at += control - 1]);
        else
            *to++ = text[at];
    }
    stpcpy(to, end < bytes ? "..." : "");
    return line;
}

/* A text that is too long loses its middle, since an answer's result comes last. */
static int64_t start_of_end(const char *text, int64_t bytes, int64_t most)
{
    int64_t start = bytes - most / 2;
    while (start < bytes && ((unsigned char)text[start] & 0xC0) == 0x80)
        start++;
    return start;
}

static const char *spell_out(th_arena *arena, const char *text, int64_t bytes)
{
    if (bytes <= REPORTED_BYTES)
        return on_one_line(arena, text, bytes);
    int64_t end = start_of_end(text, bytes, REPORTED_BYTES);
    return th_arena_printf(arena, "%s ... %s",
                           on_one_line(arena, text, th_utf8_length(text, REPORTED_BYTES / 2)),
                           on_one_line(arena, text + end, bytes - end));
}

static const char *spell_out_if_given(th_arena *arena, const char *text)
{
    return text ? spell_out(arena, text, (int64_t)strlen(text)) : NULL;
}

/* A prompt gives one answer, but a view all that are right. */
static const char *answers_of(th_showcase *showcase, int64_t sample, const th_prompt *prompt)
{
    th_sample_view view = {0};
    bool has_view = prompt->answer && showcase->table->view &&
                    showcase->table->view(showcase->dataset, sample, &showcase->arena, &view,
                                          &(th_error){0}) == TH_OK;
    return has_view && view.target ? view.target : prompt->answer;
}

void th_showcase_offer(th_showcase *showcase, int64_t sample, const th_prompt *prompt,
                       const th_completion *completion, const char *verdict)
{
    th_arena *arena = &showcase->arena;
    int count = showcase->count;
    if (count == MOST_SHOWN || (count > 0 && showcase->items[count - 1].row == prompt->row))
        return;
    showcase->items[count].row = prompt->row;
    showcase->items[count].prompt = spell_out_if_given(arena, prompt->text ? prompt->text : "");
    showcase->items[count].completion = spell_out(arena, completion->text, completion->bytes);
    showcase->items[count].answer = spell_out_if_given(arena, answers_of(showcase, sample, prompt));
    showcase->items[count].verdict = spell_out_if_given(arena, verdict);
    showcase->count++;
}

static void log_text(const th_host *host, const char *label, const char *text)
{
    if (!text)
        return;
    int64_t bytes = (int64_t)strlen(text);
    if (bytes <= LOGGED_BYTES)
        host->log(TH_INFO, "  %-11s %s", label, text);
    else
        host->log(TH_INFO, "  %-11s %.*s ... %s", label,
                  (int)th_utf8_length(text, LOGGED_BYTES / 2), text,
                  text + start_of_end(text, bytes, LOGGED_BYTES));
}

void th_showcase_log(const th_showcase *showcase, const th_host *host)
{
    for (int i = 0; i < th_min(showcase->count, MOST_LOGGED); i++) {
        log_text(host, "Prompt:", showcase->items[i].prompt);
        log_text(host, "Completion:", showcase->items[i].completion);
        log_text(host, "Answer:", showcase->items[i].answer);
        log_text(host, "Result:", showcase->items[i].verdict);
    }
}

static void write_cell(FILE *html, const char *tag, const char *text)
{
    fprintf(html, "<%s class='text'>", tag);
    for (; text && *text; text++)
        fprintf(html, strchr("<>&'\"", *text) ? "&#%d;" : "%c", *text);
}

static void write_table(FILE *html, const th_showcase *showcase)
{
    bool has_answers = false, has_verdicts = false;
    for (int i = 0; i < showcase->count; i++) {
        has_answers |= showcase->items[i].answer != NULL;
        has_verdicts |= showcase->items[i].verdict != NULL;
    }
    fputs("<div class='wide'><table class='figures'>", html);
    for (int i = -1; i < showcase->count; i++) {
        const char *tag = i < 0 ? "th" : "td";
        fputs("\n<tr>", html);
        write_cell(html, tag, i < 0 ? "prompt" : showcase->items[i].prompt);
        write_cell(html, tag, i < 0 ? "completion" : showcase->items[i].completion);
        if (has_answers)
            write_cell(html, tag, i < 0 ? "answer" : showcase->items[i].answer);
        if (has_verdicts)
            write_cell(html, tag, i < 0 ? "result" : showcase->items[i].verdict);
    }
    fputs("\n</table></div>", html);
}

th_status th_showcase_attach(const th_showcase *showcase, const th_host *host, const char *title,
                             th_error *error)
{
    if (showcase->count == 0)
        return TH_OK;
    char *table = NULL;
    size_t bytes;
    FILE *html = open_memstream(&table, &bytes);
    if (html)
        write_table(html, showcase);
    bool written = html && fclose(html) == 0 && table && !showcase->arena.failed;
    th_status status = written ? host->attach(title, table, error) : th_out_of_memory(error);
    free(table);
    return status;
}

/* ---- A dataset's prompts */

/* This process's progress stands for that of the others. */
static bool keeps_going(void *data, int64_t finished)
{
    const th_completing *work = data;
    return work->goes_on(th_min(work->samples, work->done + finished * work->processes),
                         work->samples);
}

/* Its verdict is its score as an evaluation of its own, which the dataset then forgets. So this
 * must come before the dataset takes the evaluation's first completion. */
static th_status show_scored(th_showcase *s, int64_t sample, const th_prompt *prompt,
                             const th_completion *completion, th_error *error)
{
    int count = s->scored && s->table->score && prompt->answer ? s->scored->metric_count : 0;
    const char *verdict = NULL;
    if (count > 0) {
        double *values = th_arena_alloc(&s->arena, (size_t)count * sizeof *values);
        if (!values)
            return th_out_of_memory(error);
        TH_TRY(s->table->complete(s->dataset, sample, completion, error));
        TH_TRY(s->table->score(s->dataset, values, error));
        for (int i = 0; i < count; i++)
            verdict = th_arena_printf(&s->arena, "%s%s%s %.4g", i ? verdict : "", i ? ", " : "",
                                      s->scored->metrics[i].name, values[i]);
    }
    th_showcase_offer(s, sample, prompt, completion, verdict);
    return TH_OK;
}

/* `done` does not move if the work is interrupted. */
static th_status complete_some(th_completing *work, int64_t count, th_arena *arena, th_error *error)
{
    int64_t *samples = th_arena_alloc(arena, (size_t)count * sizeof *samples);
    th_prompt *prompts = th_arena_alloc(arena, (size_t)count * sizeof *prompts);
    th_generation *items = th_arena_alloc(arena, (size_t)count * sizeof *items);
    th_completion *completions = th_arena_alloc(arena, (size_t)count * sizeof *completions);
    if (!samples || !prompts || !items || !completions)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < count; i++) {
        samples[i] = work->order ? th_order_sample(work->order, 0, work->done + i) : work->done + i;
        TH_TRY(work->table->prompt(work->dataset, samples[i], arena, &prompts[i], error));
        items[i] = prompts[i].request;
    }
    th_requests requests = {items, count, keeps_going, work};
    TH_TRY(work->generate(work->context, &requests, arena, completions, error));
    for (int64_t i = 0; i < count; i++)
        if (!completions[i].text)
            return TH_OK;
    for (int64_t i = 0; work->showcase && work->done == 0 && i < th_min(count, MOST_SHOWN); i++)
        TH_TRY(show_scored(work->showcase, samples[i], &prompts[i], &completions[i], error));
    for (int64_t i = 0; i < count; i++, work->done++)
        TH_TRY(work->table->complete(work->dataset, samples[i], &completions[i], error));
    return TH_OK;
}

th_status th_complete_prompts(th_completing *work, th_error *error)
{
    int64_t most = PROMPTS_PER_SLOT * work->slots * work->processes;
    for (int64_t before = -1; before < work->done && work->done < work->samples;) {
        th_arena arena = {0};
        before = work->done;
        th_status status =
            complete_some(work, th_min(most, work->samples - work->done), &arena, error);
        th_arena_free(&arena);
        TH_TRY(status);
    }
    return TH_OK;
}
