/* Continuous batching, with prefix caching.
 *
 * Requests start in the order of their prompts, so that those which share a prefix are neighbours.
 * Each takes its prefix from the slot that has most of it, be that slot free or busy. A recurrent
 * state cannot be rewound to a prefix, so it is copied to a snapshot where the prompts part. */
#include "completion.h"
#include "slots.h"

#include <stdlib.h>
#include <trainhost/system.h>

/* Fewer tokens are prefilled again, unless a copy leaves nothing to prefill. */
enum { TOKENS_WORTH_COPYING = 8 };

/* What a slot is working on. */
struct task {
    bool busy;
    int64_t request;
    struct draft_completion draft;
};

struct th_scheduler {
    struct slots slots;
    const th_open_tokenizer *tokenizer;
    struct task *tasks; /* by slot */
    int64_t *rows;      /* the slots of a step */

    /* Of all its runs. */
    int64_t prompt_tokens, reused_tokens, drawn_tokens, steps;
    double seconds;
};

/* The part of a request's prompt that fits the window. */
struct prompt {
    const int32_t *ids;
    int64_t count, request;
};

/* One call of th_scheduler_run. */
struct run {
    th_scheduler *scheduler;
    struct slots *slots;
    const th_requests *requests;
    th_arena *arena;
    th_completion *completions;
    struct prompt *next, *end; /* those that wait */
    int64_t busy, finished;
    bool interrupted;
};

th_status th_scheduler_create(const struct device *device, const th_job *job,
                              const th_decoding *decoding, const th_open_tokenizer *tokenizer,
                              th_scheduler **scheduler, th_error *error)
{
    th_scheduler *s = calloc(1, sizeof *s);
    *scheduler = NULL;
    if (!s)
        return th_out_of_memory(error);
    s->tokenizer = tokenizer;
    th_status status = slots_open(&s->slots, device, job, decoding, error);
    if (status == TH_OK && (!(s->tasks = calloc((size_t)decoding->slots, sizeof *s->tasks)) ||
                            !(s->rows = calloc((size_t)decoding->slots, sizeof *s->rows))))
        status = th_out_of_memory(error);
    if (status == TH_OK)
        *scheduler = s;
    else
        th_scheduler_destroy(s);
    return status;
}

void th_scheduler_destroy(th_scheduler *s)
{
    if (!s)
        return;
    for (int64_t i = 0; s->tasks && i < s->slots.decoding.slots; i++)
        completion_free(&s->tasks[i].draft);
    slots_close(&s->slots);
    free(s->tasks);
    free(s->rows);
    free(s);
}

void th_scheduler_forget(th_scheduler *s)
{
    for (int64_t i = 0; i < s->slots.count; i++)
        s->slots.items[i].fed = 0;
}

static bool goes_on(struct run *r)
{
    const th_requests *requests = r->requests;
    r->interrupted =
        r->interrupted || (requests->goes_on && !requests->goes_on(requests->data, r->finished));
    return !r->interrupted;
}

static th_status prefill(struct run *r, int64_t slot, int64_t until, th_error *error)
{
    while (r->slots->items[slot].fed < until && goes_on(r))
        TH_TRY(slot_prefill(r->slots, slot, until, error));
    return TH_OK;
}

static th_status finish(struct run *r, struct task *task, th_error *error)
{
    task->busy = false;
    r->busy--;
    r->finished++;
    return completion_copy(&task->draft, r->arena, &r->completions[task->request], error);
}

/* ---- Starting a request */

static bool is_worth_copying(int64_t offered, int64_t held, const struct prompt *prompt)
{
    return offered >= held + TOKENS_WORTH_COPYING ||
           (offered > held && offered == prompt->count - 1);
}

/* The free slot that offers most of the prompt, and the slot to take its prefix from. */
static void choose_slots(const struct run *r, const struct prompt *prompt, int64_t *target,
                         int64_t *source)
{
    int64_t held = -1, most = -1;
    for (int64_t slot = 0; slot < r->slots->count; slot++) {
        int64_t offered = slot_offer(r->slots, slot, prompt->ids, prompt->count);
        bool is_free = slot < r->slots->decoding.slots && !r->scheduler->tasks[slot].busy;
        if (is_free && offered > held) {
            held = offered;
            *target = slot;
        }
        if (offered > most) {
            most = offered;
            *source = slot;
        }
    }
    if (!is_worth_copying(most, held, prompt))
        *source = *target;
}

/* One has what all the waiting prompts share, such as a system message. The other has what the next
 * prompt shares, such as the question of a group of answers. */
static th_status take_snapshots(struct run *r, int64_t slot, const struct prompt *prompt,
                                th_error *error)
{
    const th_decoding *decoding = &r->slots->decoding;
    for (int i = 0; i < decoding->snapshots && r->next < r->end; i++) {
        const struct prompt *other = i == 0 ? r->end - 1 : r->next;
        int64_t shared =
            common_prefix(prompt->ids, other->ids, th_min(prompt->count, other->count) - 1);
        if (!is_worth_copying(shared, r->slots->items[slot].fed, other))
            continue;
        TH_TRY(prefill(r, slot, shared, error));
        TH_TRY(slot_assign(r->slots, decoding->slots + i, slot, prompt->ids, prompt->count, error));
    }
    return TH_OK;
}

static th_status start_next(struct run *r, th_error *error)
{
    const struct prompt *prompt = r->next++;
    int64_t slot = 0, source = 0;
    choose_slots(r, prompt, &slot, &source);
    struct task *task = &r->scheduler->tasks[slot];
    task->busy = true;
    task->request = prompt->request;
    r->busy++;
    completion_begin(&task->draft, &r->requests->items[prompt->request]);
    if (task->draft.finished)
        return finish(r, task, error);
    TH_TRY(slot_assign(r->slots, slot, source, prompt->ids, prompt->count, error));
    r->scheduler->prompt_tokens += prompt->count;
    r->scheduler->reused_tokens += r->slots->items[slot].fed;
    TH_TRY(take_snapshots(r, slot, prompt, error));
    return prefill(r, slot, prompt->count - 1, error);
}

/* ---- A token for each request */

static th_status draw(struct run *r, int64_t slot, const float *logits, th_error *error)
{
    const th_open_tokenizer *tokenizer = r->scheduler->tokenizer;
    const th_ids *context = &r->slots->items[slot].context;
    struct task *task = &r->scheduler->tasks[slot];
    const th_generation *request = task->draft.request;
    int32_t token;
    TH_TRY(th_sample_token(&request->sampling, request->first_draw + task->draft.ids.count, logits,
                           th_min(r->slots->vocabulary, tokenizer->info.vocab_size), context->items,
                           context->count, &token, error));
    TH_TRY(completion_add(&task->draft, tokenizer, token, error));
    return task->draft.finished ? finish(r, task, error)
                                : slot_append(r->slots, slot, token, error);
}

static th_status step(struct run *r, th_error *error)
{
    int64_t *rows = r->scheduler->rows, count = 0;
    for (int64_t slot = 0; slot < r->slots->decoding.slots; slot++)
        if (r->scheduler->tasks[slot].busy)
            rows[count++] = slot;
    for (int64_t i = 0; i < count; i++) /* a context may have had to start again */
        TH_TRY(prefill(r, rows[i], r->slots->items[rows[i]].context.count - 1, error));
    if (!goes_on(r))
        return TH_OK;
    const float *logits;
    TH_TRY(slots_step(r->slots, rows, count, &logits, error));
    r->scheduler->steps++;
    r->scheduler->drawn_tokens += count;
    for (int64_t i = 0; i < count; i++)
        TH_TRY(draw(r, rows[i], logits + i * r->slots->vocabulary, error));
    return TH_OK;
}

/* ---- All the requests */

th_status th_check_generation(const th_generation *request, th_error *error)
{
    const th_sampling *sampling = &request->sampling;
    if (request->prompt_tokens < 1 || request->max_tokens < 0 || request->cache_tokens < 0)
        return th_fail(error, TH_BAD_INPUT, "generating needs a prompt, and no negative count");
    if (!(sampling->temperature >= 0 && sampling->top_k >= 0 && sampling->top_p >= 0 &&
          sampling->top_p <= 1 && sampling->repetition_penalty >= 0))
        return th_fail(error, TH_BAD_INPUT,
                       "no sampling setting may be negative, and top_p is at most 1");
    for (const char *const *stop = request->stops; stop && *stop; stop++)
        if (!**stop)
            return th_fail(error, TH_BAD_INPUT, "a stop string is empty; leave it out");
    return TH_OK;
}

static th_status check_request(const th_generation *request, int64_t vocabulary, th_error *error)
{
    TH_TRY(th_check_generation(request, error));
    for (int64_t i = 0; i < request->prompt_tokens; i++)
        if (request->prompt[i] < 0 || request->prompt[i] >= vocabulary)
            return th_fail(error, TH_BAD_INPUT,
                           "the prompt has the token id %d, past the model's vocabulary of %lld; "
                           "use text like the training data",
                           request->prompt[i], (long long)vocabulary);
    return TH_OK;
}

static int by_tokens(const void *a, const void *b)
{
    const struct prompt *x = a, *y = b;
    int64_t shorter = th_min(x->count, y->count), at = common_prefix(x->ids, y->ids, shorter);
    if (at < shorter)
        return x->ids[at] < y->ids[at] ? -1 : 1;
    if (x->count != y->count)
        return x->count < y->count ? -1 : 1;
    return x->request < y->request ? -1 : 1;
}

static th_status run_all(struct run *r, th_error *error)
{
    const th_decoding *decoding = &r->slots->decoding;
    for (int64_t i = 0; i < r->requests->count; i++) {
        const th_generation *request = &r->requests->items[i];
        TH_TRY(check_request(request, r->slots->vocabulary, error));
        int64_t kept = th_min(request->prompt_tokens, decoding->window);
        *r->end++ = (struct prompt){request->prompt + request->prompt_tokens - kept, kept, i};
        r->completions[i] = (th_completion){0};
    }
    qsort(r->next, (size_t)r->requests->count, sizeof *r->next, by_tokens);
    for (int64_t slot = 0; slot < decoding->slots; slot++)
        r->scheduler->tasks[slot].busy = false;
    while (r->finished < r->requests->count && !r->interrupted)
        TH_TRY(r->next < r->end && r->busy < decoding->slots ? start_next(r, error)
                                                             : step(r, error));
    return TH_OK;
}

th_status th_scheduler_run(th_scheduler *scheduler, const th_requests *requests, th_arena *arena,
                           th_completion *completions, th_error *error)
{
    struct prompt *prompts = calloc((size_t)requests->count + 1, sizeof *prompts);
    if (!prompts)
        return th_out_of_memory(error);
    struct run r = {scheduler, &scheduler->slots, requests, arena, completions, prompts, prompts};
    double began = th_seconds();
    th_status status = run_all(&r, error);
    scheduler->seconds += th_seconds() - began;
    free(prompts);
    if (status != TH_OK) /* a run that failed may have been counted as fed */
        th_scheduler_forget(scheduler);
    return status;
}

void th_scheduler_log(const th_scheduler *s, const th_host *host, th_level level)
{
    host->log(level,
              "Generated %s tokens in %s steps, %s tokens/sec; %s of the prompts' %s tokens came "
              "from the prefix cache",
              th_count_text(s->drawn_tokens).text, th_count_text(s->steps).text,
              th_rate_text(s->drawn_tokens ? (double)s->drawn_tokens / s->seconds : 0).text,
              th_count_text(s->reused_tokens).text, th_count_text(s->prompt_tokens).text);
}
