/* Samples. A passage that is too long for one is cut into windows that overlap, and each of its
 * words belongs to the window in which it has the most context. */
#include "dataset.h"

#include "../common/lost.h"

#include <string.h>
#include <xxhash.h>

enum { USUAL_STRIDE = 128 };

struct survey {
    int64_t words, longest;
    struct tally tokenless;  /* words */
    struct tally misaligned; /* rows with a span that starts or ends inside a word */
    struct unknown_tokens unknown;
    uint64_t fingerprint;
};

static void count_in(th_dataset *d, struct tally *tally, const struct passage *p, bool belongs)
{
    if (belongs && tally->count++ == 0)
        tally->first = th_arena_printf(&d->arena, "%s", place_text(p->path, p->line).text);
}

static bool spans_fit_words(const struct passage *p)
{
    const struct word *w = p->words, *end = w + p->word_count;
    for (const struct entity *span = p->spans; span && span < p->spans + p->span_count; span++) {
        while (w < end && w->end <= span->start)
            w++;
        if (w == end || w->start < span->start || w->start >= span->end)
            return false;
        while (w < end && w->end <= span->end)
            w++;
        if (w < end && w->start < span->end)
            return false;
    }
    return true;
}

static th_status survey_passage(th_dataset *d, const struct passage *p, int64_t vocabulary,
                                struct survey *s, th_error *error)
{
    TH_TRY(check_row_ids(&d->request, p->path, p->line, p->ids, p->id_count, vocabulary, error));
    count_unknown_tokens(d->request.tokenizer, p->ids, p->id_count, &s->unknown);
    s->fingerprint =
        XXH3_64bits_withSeed(p->ids, (size_t)p->id_count * sizeof *p->ids, s->fingerprint);
    for (const struct word *w = p->words; w && w < p->words + p->word_count; w++) {
        const int32_t label[] = {w->token, w->tag};
        s->fingerprint = XXH3_64bits_withSeed(label, sizeof label, s->fingerprint);
        count_in(d, &s->tokenless, p, w->token < 0);
    }
    s->words += p->word_count;
    count_in(d, &s->misaligned, p, !spans_fit_words(p));
    return TH_OK;
}

/* The last token in (first, latest] that starts a word, or else `latest`. */
static int word_start_by(const struct passage *p, int word, int first, int latest)
{
    int start = latest;
    while (word > 0 && (p->words[word - 1].token < 0 || p->words[word - 1].token > first))
        word--;
    for (; word < p->word_count && p->words[word].token <= latest; word++)
        start = p->words[word].token > first ? p->words[word].token : start;
    return start;
}

static th_status add_windows(th_dataset *d, const struct passage *p, int room, int stride,
                             struct survey *s, th_error *error)
{
    for (int first = 0, word = 0;;) {
        struct window window = {p, first, (int)th_min(room, p->id_count - first), word};
        bool is_last = first + room >= p->id_count, wanted = is_last && d->request.predicting;
        int next = is_last ? p->id_count : word_start_by(p, word, first, first + room - stride);
        /* The two windows share the overlap's words. A decoder sees only what is to their left. */
        int end = next + (d->request.unframed ? stride : stride / 2);
        for (; word < p->word_count && p->words[word].token < end; word++)
            wanted |=
                p->words[word].token >= 0 && (d->request.predicting || p->words[word].tag >= 0);
        window.word_count = word - window.first_word;
        if (wanted) {
            if (!(d->windows =
                      th_arena_grow(&d->arena, d->windows, d->window_count, sizeof window)))
                return th_out_of_memory(error);
            d->windows[d->window_count++] = window;
            s->longest = th_max(s->longest, samples_length(d, d->window_count - 1));
        }
        if (is_last)
            return TH_OK;
        first = next;
    }
}

static th_status report(th_dataset *d, const struct survey *s, th_error *error)
{
    const th_data_request *request = &d->request;
    TH_TRY(check_unknown_tokens(d->host, request, s->unknown, error));
    if (s->misaligned.count && request->training)
        TH_TRY(check_lost_rows(
            d->host, request, s->misaligned.count, d->chosen_count,
            th_path_of("a span starts or ends inside a word, first at %s; count Unicode characters "
                       "from 0, with end one past the last, or set aggregation_strategy: simple to "
                       "tag parts of words",
                       s->misaligned.first)
                .text,
            error));
    d->host->log(TH_INFO, "%s: %s rows with %s words in %s windows; %d tags in the scheme %s: %s",
                 th_config_path(request->params).text, th_count_text(d->chosen_count).text,
                 th_count_text(s->words).text, th_count_text(d->window_count).text, d->tags.count,
                 scheme_name(&d->scheme), names_text(&d->arena, d->tags));
    tally_warn(
        d->host, request->params, s->misaligned,
        "row(s) have a span that starts or ends inside a word, and the whole word is tagged");
    tally_warn(d->host, request->params, s->tokenless,
               "word(s) give no token, so the model cannot tag them");
    return d->arena.failed ? th_out_of_memory(error) : TH_OK;
}

th_status samples_make(th_dataset *d, int64_t vocabulary, th_data_info *info, th_error *error)
{
    const th_config *params = d->request.params;
    int64_t room = th_min(INT32_MAX / 4, d->length - pair_overhead(&d->frame, false));
    int64_t stride = th_config_get(params, "doc_stride") ? th_config_integer(params, "doc_stride")
                                                         : th_min(USUAL_STRIDE, room / 4);
    struct survey survey = {0};
    if (room < 1)
        return th_config_fail(error, params, "max_sequence_length",
                              "leaves no room for text between the special tokens; raise it");
    if (stride >= room)
        return th_config_fail(
            error, params, "doc_stride",
            "a window has only %lld tokens of text; lower it, or raise max_sequence_length",
            (long long)room);
    for (int i = 0; i < d->chosen_count; i++) {
        TH_TRY(survey_passage(d, d->chosen[i], vocabulary, &survey, error));
        TH_TRY(add_windows(d, d->chosen[i], (int)room, (int)stride, &survey, error));
    }
    TH_TRY(report(d, &survey, error));
    info->samples = d->window_count;
    info->fingerprint = survey.fingerprint;
    info->length = d->length = th_max(1, survey.longest);
    info->concurrent = true;
    return TH_OK;
}

static struct pair pair_of(const struct window *window)
{
    const int32_t *ids = window->passage->ids;
    return (struct pair){{ids ? ids + window->first_token : NULL}, {window->token_count}};
}

static const struct word *word_of(const struct window *window, int index)
{
    return &window->passage->words[window->first_word + index];
}

/* Where a word's tag is in the sample, or -1 if it has none. */
static int position_of(const th_dataset *d, const struct window *window, const struct word *w)
{
    return w->token < 0 || w->tag < 0 ? -1 : opening_tokens(d) + w->token - window->first_token;
}

th_status samples_read(const th_dataset *d, int64_t index, int64_t epoch, void *const *buffers,
                       th_error *error)
{
    (void)epoch, (void)error;
    const struct window *window = &d->windows[index];
    int32_t *labels =
        memset(buffers[d->numbers[TAG_LABELS]], 0, (size_t)d->length * sizeof *labels);
    float *weights =
        memset(buffers[d->numbers[TAG_WEIGHTS]], 0, (size_t)d->length * sizeof *weights);
    pair_write(&d->frame, pair_of(window), d->length, d->numbers, buffers);
    for (int i = 0; i < window->word_count; i++) {
        int position = position_of(d, window, word_of(window, i));
        if (position >= 0) {
            labels[position] = word_of(window, i)->tag;
            weights[position] = 1;
        }
    }
    return TH_OK;
}

int64_t samples_length(const th_dataset *d, int64_t index)
{
    return pair_overhead(&d->frame, false) + d->windows[index].token_count;
}

th_status samples_view(const th_dataset *d, int64_t index, th_arena *arena, th_sample_view *view,
                       th_error *error)
{
    const struct window *window = &d->windows[index];
    TH_TRY(pair_view(&d->frame, pair_of(window), arena, view, error));
    size_t bytes = 1;
    for (int i = 0; i < window->word_count; i++)
        bytes +=
            word_of(window, i)->tag < 0 ? 0 : strlen(d->tags.items[word_of(window, i)->tag]) + 1;
    bool *learned = th_arena_alloc(arena, (size_t)view->count);
    char *target = th_arena_alloc(arena, bytes), *end = target;
    if (!learned || !target)
        return th_out_of_memory(error);
    for (int i = 0; i < window->word_count; i++) {
        int position = position_of(d, window, word_of(window, i));
        if (position < 0)
            continue;
        learned[position] = true;
        end = stpcpy(stpcpy(end, end > target ? " " : ""), d->tags.items[word_of(window, i)->tag]);
    }
    view->row = window->passage->row;
    view->learned = learned;
    view->target = target;
    return TH_OK;
}
