/* Questions for bert/qa. A sample is a question and one window on its context, as in transformers.
 */
#include "squad.h"

#include "../common/keys.h"
#include "../common/lines.h"
#include "../common/lost.h"
#include "../common/tagged.h"
#include "../common/tally.h"

#include <stdlib.h>
#include <xxhash.h>

/* Kept if the training data had unanswerable questions, as a file without answers cannot say. */
#define NEGATIVES_ASSET "squad_negatives"

enum { USUAL_STRIDE = 128, USUAL_QUERY = 64 };

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "SQuAD's JSON, or files of rows with a question each, or folders of them."},
    {"data_subset", TH_STRING,
     .help = "Shares of a fixed random order of the contexts, such as 0.0-0.9."},
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {"doc_stride", TH_INTEGER, TH_KEY_NOT_NEGATIVE | TH_KEY_INHERITED,
     .help =
         "The tokens that neighbouring windows share. If unset, 128, or half of a short window."},
    {"max_query_length", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED,
     .help = "Questions are cut to this many tokens. If unset, 64, or half of a short sample."},
    {"max_answer_length", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED, "30",
     "The most tokens in a predicted answer."},
    {"version_2_with_negative", TH_BOOL, TH_KEY_INHERITED,
     .help = "Allow \"no answer\". If unset, whether this data or the training data has an "
             "unanswerable question."},
    {0},
};

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(corpus_check_keys(host, request, error));
    if (th_config_get(request->params, "data_subset") && request->predicting)
        return th_config_fail(error, request->params, "data_subset",
                              "would part the answers from their rows; leave it out");
    TH_TRY(pair_check_tokenizer(request, error));
    if (!request->tokenizer->table->locate)
        return th_config_fail(error, request->params, "tokenizer",
                              "%s cannot tell where its tokens are in a text; choose another",
                              request->tokenizer->origin);
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    return language_create(host, request, sizeof **dataset, dataset, error);
}

static void destroy(th_dataset *d)
{
    sheet_close(&d->corpus.sheet);
    free(d->ids.items);
    free(d->offsets.items);
    language_destroy(d);
}

static th_status choose_negatives(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->data.request;
    size_t bytes;
    bool unlabelled = request->predicting && d->corpus.unanswerable == d->corpus.question_count;
    bool found = d->corpus.unanswerable > 0 && !unlabelled;
    if (request->training)
        TH_TRY(d->data.host->keep_asset(NEGATIVES_ASSET, found ? "1" : NULL, found, error));
    d->negatives = th_config_get(request->params, "version_2_with_negative")
                       ? th_config_bool(request->params, "version_2_with_negative")
                       : found || d->data.host->asset(NEGATIVES_ASSET, &bytes);
    return TH_OK;
}

static th_status tokenize(th_dataset *d, struct passage *passage, bool located, th_error *error)
{
    const th_open_tokenizer *t = d->data.request.tokenizer;
    struct text text = passage->text;
    passage->first = d->ids.count;
    TH_TRY(located ? t->table->locate(t->handle, text.data, text.bytes, &d->ids, &d->offsets, error)
                   : t->table->encode(t->handle, text.data, text.bytes, 0, &d->ids, error));
    passage->count = d->ids.count - passage->first;
    return TH_OK;
}

static th_status choose_contexts(th_dataset *d, th_error *error)
{
    const struct selection *selection = &d->data.selection;
    int total = d->corpus.context_count;
    int64_t chosen = selection_size(selection);
    if (chosen == 0)
        return th_config_fail(error, d->data.request.params,
                              selection->side ? "data_subset"
                              : total         ? "validation_split"
                                              : "data_dir",
                              "gives no question: %s has %d context(s) with any; %s",
                              files_name(&d->data.files), total, selection_remedy(selection));
    if (!th_ids_reserve(&d->ids, 1) || !th_ids_reserve(&d->offsets, 1))
        return th_out_of_memory(error);
    for (int64_t i = 0; i < chosen; i++) {
        struct passage *context = &d->corpus.contexts[selection_row(selection, i)];
        context->chosen = true;
        TH_TRY(tokenize(d, context, true, error));
    }
    return TH_OK;
}

struct survey {
    struct tally moved, lost, cut;
    struct tally split; /* no window has the whole answer */
    struct unknown_tokens unknown;
    int unanswerable;
    uint64_t fingerprint;
};

static void count_in(struct tally *tally, const struct question *q, bool belongs)
{
    if (belongs && tally->count++ == 0)
        tally->first = q->place;
}

static th_status check_content(th_dataset *d, const struct question *q, struct survey *s,
                               th_error *error)
{
    uint64_t *hash = &s->fingerprint;
    const struct passage *passages[] = {&q->asked, &d->corpus.contexts[q->context]};
    for (int p = 0; p < TH_COUNT(passages); p++) {
        const int32_t *ids = d->ids.items + passages[p]->first;
        for (int64_t i = 0; i < passages[p]->count; i++)
            if (ids[i] >= d->data.vocabulary)
                return language_refuse_id(&d->data, q->place, ids[i], error);
        count_unknown_tokens(d->data.request.tokenizer, ids, passages[p]->count, &s->unknown);
        *hash = XXH3_64bits_withSeed(ids, (size_t)passages[p]->count * sizeof *ids, *hash);
    }
    for (int i = 0; i < q->gold_count; i++)
        *hash = XXH3_64bits_withSeed(q->golds[i].data, (size_t)q->golds[i].bytes, *hash);
    *hash = XXH3_64bits_withSeed(&q->start, sizeof q->start, *hash);
    return TH_OK;
}

static bool has_answer(const th_dataset *d, const struct window *window, const struct question *q)
{
    const int32_t *offsets = d->offsets.items + 2 * window->first;
    return q->end > 0 && window->count > 0 && offsets[0] <= q->start &&
           offsets[2 * window->count - 1] >= q->end;
}

/* Cuts the question to its limit, and slides a window over the context in the room that is left. */
static th_status add_windows(th_dataset *d, int number, struct survey *s, th_error *error)
{
    const th_config *params = d->data.request.params;
    struct question *q = &d->corpus.questions[number];
    const struct passage *context = &d->corpus.contexts[q->context];
    int64_t room = d->data.length - pair_overhead(&d->data.request.tokenizer->info.frame, true);
    int64_t limit = th_config_integer(params, "max_query_length");
    limit = limit ? limit : th_min(USUAL_QUERY, th_max(1, room / 2));
    count_in(&s->cut, q, q->asked.count > limit);
    room -= q->asked.count = th_min(q->asked.count, limit);
    int64_t stride = th_config_get(params, "doc_stride") ? th_config_integer(params, "doc_stride")
                     : USUAL_STRIDE <= room * 3 / 4      ? USUAL_STRIDE
                                                         : room / 2;
    if (room < 1 || (context->count > room && stride >= room))
        return th_config_fail(error, params, room < 1 ? "max_query_length" : "doc_stride",
                              "too many for %s, which leaves %lld of %lld tokens for its context; "
                              "lower it, or raise max_sequence_length",
                              q->place, (long long)th_max(0, room), (long long)d->data.length);
    bool shown = q->end == 0;
    for (int64_t first = 0;; first += room - stride) {
        struct window window = {number, (int)th_min(room, context->count - first),
                                context->first + first};
        d->windows =
            th_arena_grow(&d->data.stream.arena, d->windows, d->window_count, sizeof window);
        if (!d->windows)
            return th_out_of_memory(error);
        d->windows[d->window_count++] = window;
        shown |= has_answer(d, &window, q);
        if (first + room >= context->count)
            break;
    }
    count_in(&s->split, q, !shown && d->data.request.training);
    return TH_OK;
}

static th_status choose_questions(th_dataset *d, struct survey *s, th_error *error)
{
    struct corpus *c = &d->corpus;
    int kept = 0;
    for (int i = 0; i < c->question_count; i++) {
        struct question q = c->questions[i];
        if (!c->contexts[q.context].chosen)
            continue;
        count_in(&s->moved, &q, q.moved && !d->data.request.predicting);
        count_in(&s->lost, &q, q.lost && !d->data.request.predicting);
        if (q.lost && d->data.request.training)
            continue;
        s->unanswerable += q.gold_count == 0;
        TH_TRY(tokenize(d, &q.asked, false, error));
        TH_TRY(check_content(d, &q, s, error));
        c->questions[kept] = q;
        TH_TRY(add_windows(d, kept++, s, error));
    }
    if ((c->question_count = kept) == 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: this question and all others are skipped, as no answer is near its "
                       "answer_start; count that in characters of the context, from 0",
                       s->lost.first);
    d->verdicts = th_arena_alloc(&d->data.stream.arena, (size_t)kept * sizeof *d->verdicts);
    return d->verdicts ? TH_OK : th_out_of_memory(error);
}

static void log_survey(const th_dataset *d, const struct survey *s)
{
    const th_data_request *request = &d->data.request;
    const th_host *host = d->data.host;
    host->log(TH_INFO, "%s: %s questions in %s windows; %d without an answer, %lld skipped",
              th_config_path(request->params).text, th_count_text(d->corpus.question_count).text,
              th_count_text(d->window_count).text, s->unanswerable,
              request->training ? (long long)s->lost.count : 0);
    tally_warn(host, request->params, s->cut, "question(s) are cut at max_query_length");
    tally_warn(host, request->params, s->split,
               "question(s) have their whole answer in no window, so it is not learned");
    tally_warn(host, request->params, s->moved,
               "question(s) have their answer near its answer_start, not at it");
    tally_warn(host, request->params, s->lost,
               request->training
                   ? "question(s) are skipped, as their answer is not near its answer_start"
                   : "question(s) are scored but have no loss, as their answer is not near its "
                     "answer_start");
}

/* An evaluation scores every question, so it loses none. */
static th_status check_survey(const th_dataset *d, const struct survey *s, th_error *error)
{
    const th_data_request *request = &d->data.request;
    th_path cause =
        s->lost.count >= s->split.count
            ? th_path_of("the answer is not near its answer_start, first in %s; count that in "
                         "characters of the context, from 0",
                         s->lost.count ? s->lost.first : "")
            : th_path_of("no window has the whole answer, first in %s; raise max_sequence_length "
                         "or doc_stride",
                         s->split.first);
    TH_TRY(check_unknown_tokens(d->data.host, request, s->unknown, error));
    if (!request->training)
        return TH_OK;
    return check_lost_rows(d->data.host, request, s->lost.count + s->split.count,
                           s->lost.count + d->corpus.question_count, cause.text, error);
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    static const th_data_metric metrics[METRICS] = {{"exact_match"}, {"f1"}};
    struct language *data = &d->data;
    struct survey survey = {0};
    TH_TRY(th_match_fields(data->request.params, fields, field_count, span_offer, SPAN_FIELDS,
                           d->numbers, error));
    data->length = th_elements(fields[d->numbers[PAIR_IDS]].shape);
    data->vocabulary = fields[d->numbers[PAIR_IDS]].limit;
    /* Release 0.1 read only the JSON in a folder. */
    bool as_before = data->request.from_first_release && data->request.training;
    TH_TRY(language_find_files(data, as_before ? JSON_PATTERN : ROWS_PATTERN, error));
    TH_TRY(corpus_read(data->host, &data->request, &data->files, &data->stream.arena, &d->corpus,
                       &data->selection, error));
    TH_TRY(choose_negatives(d, error));
    TH_TRY(choose_contexts(d, error));
    TH_TRY(choose_questions(d, &survey, error));
    TH_TRY(check_survey(d, &survey, error));
    log_survey(d, &survey);
    *info = (th_data_info){d->window_count, survey.fingerprint, METRICS, metrics};
    return files_report(&data->files, &data->stream.arena, info, error);
}

/* The answer's first and last positions, or 0 unless the window has all of it. */
static void label(const th_dataset *d, const struct window *window, int32_t *labels)
{
    const struct question *q = &d->corpus.questions[window->question];
    const int32_t *offsets = d->offsets.items + 2 * window->first;
    int64_t last = window->count - 1, from = 0, to = last;
    labels[0] = labels[1] = 0;
    if (!has_answer(d, window, q))
        return;
    while (from < last && offsets[2 * (from + 1)] <= q->start)
        from++;
    while (to > 0 && offsets[2 * (to - 1) + 1] >= q->end)
        to--;
    /* They cross if the answer is one character of several tokens. */
    labels[0] = (int32_t)(context_position(d, window) + th_min(from, to));
    labels[1] = (int32_t)(context_position(d, window) + th_max(from, to));
}

static struct pair pair_of(const th_dataset *d, const struct window *window)
{
    const struct question *q = &d->corpus.questions[window->question];
    return (struct pair){{d->ids.items + q->asked.first, d->ids.items + window->first},
                         {q->asked.count, window->count}};
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch, (void)error;
    const struct window *window = &d->windows[index];
    const struct question *q = &d->corpus.questions[window->question];
    pair_write(&d->data.request.tokenizer->info.frame, pair_of(d, window), d->data.length,
               d->numbers, buffers);
    label(d, window, buffers[d->numbers[SPAN_LABELS]]);
    float *weights = buffers[d->numbers[SPAN_WEIGHTS]];
    weights[0] = weights[1] = q->lost ? 0 : 1;
    return TH_OK;
}

static th_status view_sample(const th_dataset *d, int64_t index, th_arena *arena,
                             th_sample_view *view, th_error *error)
{
    const struct window *window = &d->windows[index];
    const struct question *q = &d->corpus.questions[window->question];
    TH_TRY(
        pair_view(&d->data.request.tokenizer->info.frame, pair_of(d, window), arena, view, error));
    bool *learned = th_arena_alloc(arena, (size_t)view->count);
    int32_t span[2];
    label(d, window, span);
    for (int32_t i = span[0]; learned && i > 0 && i <= span[1]; i++)
        learned[i] = true;
    view->row = q->row;
    view->learned = learned;
    view->target =
        span[0] ? th_arena_printf(arena, "%.*s", (int)q->golds->bytes, q->golds->data) : "";
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static int64_t row_length(const th_dataset *d, int64_t index)
{
    return context_position(d, &d->windows[index]) + d->windows[index].count + 1;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "SquadDataProcessor",
         .summary = "Questions whose answers are spans of a context, as in SQuAD.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
        .length = row_length,
        .observe = answers_observe,
        .score = answers_score,
        .predict = answers_predict,
        .view = view_sample,
        .recommend = recommend_tagging,
        .output_formats = sheet_formats,
        .predict_as = answers_predict_as,
    };
    return &table.plugin;
}
