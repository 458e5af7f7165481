/* Finding the tokens of the data that the base model never trained, so that LoRA trains their rows.
 *
 * A base model often has tokens that its training never saw, such as a chat's markers. Their rows
 * in the output layer lie at the centre of all rows, or on top of each other, so no hidden state
 * makes one of them the likeliest. If those rows stayed frozen, the loss would fall and all would
 * look well, but the model would never stop. */
#include "untrained.h"

#include <jansson.h>
#include <stdlib.h>
#include <trainhost/format.h>
#include <trainhost/lora.h>

/* Distances, as shares of a typical row's distance from the mean row. The markers of
 * SmolLM2-135M-Instruct are 0.7 from the centre and over 0.15 from any other row. Those of its base
 * are 0.02 from others, and with those frozen it often does not stop when sampled.
 */
#define NEAR_CENTRE 0.1
#define NEAR_TWIN 0.01
#define NEAR_NEIGHBOUR 0.05

enum { PROBED_SAMPLES = 1024, MOST_NAMED = 8 };

struct table {
    float *values;
    int64_t rows, width;
    float *mean, *zeros;
    double spread; /* the mean of the squared distances from the mean row */
};

struct check {
    const th_host *host;
    const th_start *start;
    th_arena arena;
    struct table table;
    int32_t stops[TH_MAX_STOPS]; /* the training data's is first */
    int stop_count;
    int probed;
    struct lesson {
        int samples, last_sample; /* in how many of the probed samples it is learned */
        bool used;                /* one of them has it, learned or not */
    } * lessons;                  /* by token */
};

static const float *row_of(const struct table *table, int64_t token)
{
    return table->values + token * table->width;
}

static void measure(struct table *table)
{
    double squares = 0;
    for (int64_t token = 0; token < table->rows; token++)
        for (int64_t i = 0; i < table->width; i++)
            table->mean[i] += row_of(table, token)[i] / (float)table->rows;
    for (int64_t token = 0; token < table->rows; token++)
        for (int64_t i = 0; i < table->width; i++) {
            double gap = row_of(table, token)[i] - table->mean[i];
            squares += gap * gap;
        }
    table->spread = squares / (double)table->rows;
}

/* Most pairs are told apart by their first few elements. */
static bool are_near(const struct table *table, const float *a, const float *b, double share)
{
    double room = share * share * table->spread;
    for (int64_t i = 0; i < table->width && room >= 0; i++)
        room -= (double)(a[i] - b[i]) * (a[i] - b[i]);
    return room >= 0;
}

static bool is_stop(const struct check *c, int64_t token)
{
    for (int i = 0; i < c->stop_count; i++)
        if (c->stops[i] == token)
            return true;
    return false;
}

/* What shows that a token's row was never trained, or null. One stop token may be a copy of
 * another, since either ends the text. With `near_other` 0, other rows are not searched. */
static const char *symptom(struct check *c, int32_t token, double near_other)
{
    const struct table *table = &c->table;
    const float *row = row_of(table, token);
    if (are_near(table, row, table->mean, NEAR_CENTRE))
        return "the mean of all rows";
    if (are_near(table, row, table->zeros, NEAR_CENTRE))
        return "zero";
    for (int64_t other = 0; near_other > 0 && other < table->rows; other++)
        if (other != token && are_near(table, row, row_of(table, other), near_other) &&
            !(is_stop(c, token) && is_stop(c, other)))
            return th_arena_printf(&c->arena, "that of id %lld", (long long)other);
    return NULL;
}

static th_status read_stops(struct check *c, th_error *error)
{
    size_t bytes;
    const char *kept = c->host->asset(TH_SETTINGS_ASSET, &bytes);
    json_t *settings = json_loads(kept ? kept : "{}", JSON_ALLOW_NUL, NULL);
    const json_t *stops = json_object_get(settings, "stop_token_ids");
    c->stop_count = (int)th_min(TH_MAX_STOPS, (int64_t)json_array_size(stops));
    for (int i = 0; i < c->stop_count; i++)
        c->stops[i] = (int32_t)json_integer_value(json_array_get(stops, (size_t)i));
    json_decref(settings);
    return settings ? TH_OK : th_out_of_memory(error);
}

/* Looks at samples from all over the data, if its processor can show them. */
static th_status probe_samples(struct check *c, th_error *error)
{
    const th_start *start = c->start;
    c->probed = start->data->view ? (int)th_min(PROBED_SAMPLES, start->samples) : 0;
    for (int sample = 1; sample <= c->probed; sample++) {
        th_sample_view view = {0};
        th_arena arena = {0};
        th_status status = start->data->view(
            start->dataset, (sample - 1) * start->samples / c->probed, &arena, &view, error);
        for (int64_t i = 0; status == TH_OK && view.ids && i < view.count; i++) {
            if (view.ids[i] < 0 || view.ids[i] >= c->table.rows)
                continue;
            struct lesson *lesson = &c->lessons[view.ids[i]];
            lesson->used = true;
            if (view.learned && view.learned[i])
                *lesson = (struct lesson){lesson->samples + (lesson->last_sample != sample), sample,
                                          true};
        }
        th_arena_free(&arena);
        TH_TRY(status);
    }
    return TH_OK;
}

static bool ends_texts(const struct check *c, int32_t token)
{
    return c->stop_count > 0 && token == c->stops[0];
}

/* A stray token that the base never saw does no harm, so other tokens count only if they are in
 * over a quarter of the samples. */
static bool matters(const struct check *c, int32_t token)
{
    int samples = c->lessons[token].samples;
    return ends_texts(c, token) ? samples > 0 || c->probed == 0 : 4 * samples > c->probed;
}

static const char *text_of(const struct check *c, int32_t token, int64_t *bytes)
{
    const th_open_tokenizer *tokenizer = c->start->tokenizer;
    const char *text = tokenizer->table->decode(tokenizer->handle, token, bytes);
    *bytes = text ? *bytes : 0;
    return text ? text : "";
}

static const char *name_of(struct check *c, int32_t token)
{
    int64_t bytes = 0;
    const char *text = text_of(c, token, &bytes);
    th_config *name =
        th_config_new(&c->arena, TH_STRING, th_path_of("%.*s", (int)bytes, text).text, NULL);
    return th_arena_printf(&c->arena, "%s (id %d)", th_config_json(&c->arena, name), token);
}

/* Such as <|im_start|> and [INST]. */
static bool is_marker(const struct check *c, int32_t token)
{
    int64_t bytes = 0;
    const char *text = text_of(c, token, &bytes);
    return bytes > 3 && ((text[0] == '<' && text[bytes - 1] == '>') ||
                         (text[0] == '[' && text[bytes - 1] == ']'));
}

static bool is_new(const struct check *c, int32_t token)
{
    const char *added = c->host->asset(TH_NEW_TOKENS_ASSET, &(size_t){0});
    char *rest = NULL;
    int64_t first = added ? strtoll(added, &rest, 10) : 0;
    return added && token >= first && token < first + strtoll(rest, NULL, 10);
}

/* Searching all rows for a twin is slow, so it is done only for markers and frequent tokens. */
static bool is_untrained(struct check *c, int32_t token)
{
    if (!c->lessons[token].used && !matters(c, token))
        return false;
    double near_other = ends_texts(c, token) || is_marker(c, token) ? NEAR_NEIGHBOUR
                        : matters(c, token)                         ? NEAR_TWIN
                                                                    : 0;
    return symptom(c, token, near_other) != NULL;
}

static th_status train_rows(struct check *c, th_ids *tokens, th_error *error)
{
    const char *names = "";
    for (int32_t token = 0; token < c->table.rows; token++) {
        if (!is_new(c, token) && !is_untrained(c, token))
            continue;
        if (!th_ids_reserve(tokens, 1))
            return th_out_of_memory(error);
        if (tokens->count < MOST_NAMED)
            names =
                th_arena_printf(&c->arena, "%s%s%s", names, *names ? ", " : "", name_of(c, token));
        tokens->items[tokens->count++] = token;
    }
    if (tokens->count > 0)
        c->host->log(TH_INFO, "%s never trained %lld token(s), so their rows are trained too: %s%s",
                     c->start->path, (long long)tokens->count, names,
                     tokens->count > MOST_NAMED ? " and more" : "");
    return TH_OK;
}

static bool is_listed(const th_config *ids, int32_t token)
{
    for (const th_config *id = th_config_first(ids); id; id = th_config_next(ids, id))
        if (id->integer == token)
            return true;
    return false;
}

/* For when the params or the starting adapter have settled which rows are trained. */
static th_status check_token(struct check *c, int32_t token, bool tied, th_error *error)
{
    const th_config *params = c->start->model->params, *lora = th_config_get(params, "lora_params");
    if (token < 0 || token >= c->table.rows || !matters(c, token) ||
        is_listed(th_config_get(lora, "trainable_output_indices"), token) ||
        (tied && is_listed(th_config_get(lora, "trainable_token_indices"), token)))
        return TH_OK;
    const char *like = symptom(c, token, NEAR_TWIN);
    if (!like)
        return TH_OK;
    return th_config_fail(
        error, params, "lora_params",
        "the training data teaches the token %s, which %s never trained: its row in the output "
        "layer is all but equal to %s. That row is not among the trainable ones, so the model "
        "cannot learn to %s. Start from a whole model, merging any adapter first, and leave "
        "trainable_token_indices and trainable_output_indices unset",
        name_of(c, token), c->start->path, like, ends_texts(c, token) ? "stop" : "give it");
}

static th_status check_tokens(struct check *c, bool tied, th_error *error)
{
    if (c->stop_count > 0) /* of several such tokens, this is the one to name */
        TH_TRY(check_token(c, c->stops[0], tied, error));
    for (int32_t token = 0; token < c->table.rows; token++)
        if (!ends_texts(c, token))
            TH_TRY(check_token(c, token, tied, error));
    return TH_OK;
}

static th_status read_table(struct check *c, const th_state *state, th_error *error)
{
    struct table *table = &c->table;
    *table = (struct table){.rows = state->shape.dims[0], .width = state->shape.dims[1]};
    size_t row_bytes = (size_t)table->width * sizeof(float);
    table->values = th_arena_alloc(&c->arena, (size_t)table->rows * row_bytes);
    table->mean = th_arena_alloc(&c->arena, row_bytes);
    table->zeros = th_arena_alloc(&c->arena, row_bytes);
    c->lessons = th_arena_alloc(&c->arena, (size_t)table->rows * sizeof *c->lessons);
    if (c->arena.failed)
        return th_out_of_memory(error);
    TH_TRY(read_stops(c, error));
    TH_TRY(probe_samples(c, error));
    TH_TRY(c->start->read(c->start, state, table->values, error));
    measure(table);
    return TH_OK;
}

static const th_state *state_named(const th_job *job, const char *name)
{
    int number = name ? th_find_state(job, name) : -1;
    return number < 0 ? NULL : job->states[number];
}

th_status check_taught_tokens(const th_host *host, const th_start *start, th_error *error)
{
    const th_state *embedding = state_named(start->job, TH_EMBEDDING_WEIGHT);
    const th_state *output = state_named(start->job, TH_OUTPUT_WEIGHT);
    if (!output || !start->model->info.output_weight)
        output = state_named(start->job, start->model->info.output_weight);
    if (!output || !start->tokenizer)
        return TH_OK;
    bool is_frozen = output->kind == TH_STATE_FROZEN &&
                     !state_named(start->job, "model/" TH_OUTPUT_LAYER "/" TH_LORA_B);
    bool adds_rows = start->trainable_tokens && embedding;
    if (!is_frozen && !adds_rows)
        return TH_OK;
    struct check c = {host, start};
    th_status status = read_table(&c, output, error);
    if (status == TH_OK)
        status = adds_rows ? train_rows(&c, start->trainable_tokens, error)
                           : check_tokens(&c, output == embedding, error);
    th_arena_free(&c.arena);
    return status;
}
