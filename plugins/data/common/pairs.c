/* Framing texts with special tokens. */
#include "pairs.h"

#include <string.h>

const th_field masked_offer[MASKED_FIELDS] = {PAIR_OFFER,
                                              {"labels", TH_ROLE_IDS},
                                              {"masked_lm_mask", TH_ROLE_WEIGHTS},
                                              {"next_sentence_label", TH_ROLE_IDS}};
const th_field span_offer[SPAN_FIELDS] = {
    PAIR_OFFER,
    {"labels", TH_ROLE_IDS, {.rank = 1, .dims = {2}}},
    {"label_weights", TH_ROLE_WEIGHTS, {.rank = 1, .dims = {2}}}};
const th_field tag_offer[TAG_FIELDS] = {
    PAIR_OFFER, {"labels", TH_ROLE_IDS}, {"label_weights", TH_ROLE_WEIGHTS}};

th_random_run masking_run(uint64_t seed, bool training, int64_t index, int64_t epoch)
{
    return (th_random_run){
        {th_random_seed(seed), th_random_stream(training ? "masking" : "evaluation masking")},
        {(uint32_t)index, (uint32_t)(index >> 32), (uint32_t)epoch}};
}

bool pair_lacks_vocabulary(const th_data_request *request)
{
    return request->tokenizer->assumed && th_config_get(request->params, "vocab_file");
}

th_status pair_check_tokenizer(const th_data_request *request, th_error *error)
{
    if (pair_lacks_vocabulary(request)) {
        th_config_fail(error, request->params, "vocab_file",
                       "the data cannot be read without it; paths count from the current folder");
        return TH_NOT_FOUND;
    }
    if (request->tokenizer->info.frame.between > 0)
        return TH_OK;
    return th_config_fail(
        error, request->params, "tokenizer",
        "%s has no tokens such as [CLS] and [SEP] to put around a text; give BERT's or RoBERTa's",
        request->tokenizer->origin);
}

th_frame pair_frame(const th_data_request *request)
{
    const th_tokenizer_info *info = &request->tokenizer->info;
    if (request->unframed && (info->raw_bytes || info->frame.between == 0))
        return (th_frame){.open = info->begin,
                          .separator = -1,
                          .mask = -1,
                          .close = info->frame.close,
                          .closes = info->frame.closes,
                          .close_pads = info->frame.close_pads};
    return info->frame;
}

/* transformers classifies by the last token that is not padding. */
static bool closes_text(const th_frame *frame, bool is_last)
{
    return frame->closes && !(is_last && frame->close_pads);
}

int64_t pair_overhead(const th_frame *frame, bool two)
{
    if (frame->separator < 0)
        return (frame->open < 0 ? 0 : 1 + two) + (two && closes_text(frame, false)) +
               closes_text(frame, true);
    return 2 + (two ? frame->between : 0);
}

int64_t pair_second_start(const th_frame *frame, int64_t first_count)
{
    return 1 + first_count + frame->between;
}

void pair_truncate(const th_frame *frame, struct pair *pair, int64_t length)
{
    int64_t room = th_max(0, length - pair_overhead(frame, pair->ids[1] != NULL)),
            *counts = pair->counts;
    int longer = pair->ids[1] && counts[1] >= counts[0];
    if (counts[0] + counts[1] <= room)
        return;
    counts[!longer] = th_min(counts[!longer], room / 2);
    counts[longer] = room - counts[!longer];
}

void pair_write(const th_frame *frame, struct pair pair, int64_t length, const int *numbers,
                void *const *buffers)
{
    int32_t *ids = buffers[numbers[PAIR_IDS]];
    int32_t *types = numbers[PAIR_TYPES] < 0 ? NULL : buffers[numbers[PAIR_TYPES]];
    float *mask = buffers[numbers[PAIR_MASK]];
    bool separates = frame->separator >= 0;
    int64_t end = 0;
    for (int text = 0; text < (pair.ids[1] ? 2 : 1); text++) {
        if (separates ? text == 0 : frame->open >= 0)
            ids[end++] = frame->open;
        if (pair.counts[text] > 0)
            memmove(ids + end, pair.ids[text], (size_t)pair.counts[text] * sizeof *ids);
        end += pair.counts[text];
        for (int i = 0; separates && i < (text == 0 && pair.ids[1] ? frame->between : 1); i++)
            ids[end++] = frame->separator;
        if (closes_text(frame, text == 1 || !pair.ids[1]))
            ids[end++] = frame->close;
    }
    for (int64_t i = 0; i < length; i++) {
        ids[i] = i < end ? ids[i] : 0;
        mask[i] = i < th_max(1, end) ? 1 : 0; /* a row with no token at all is read as the id 0 */
        if (types)
            types[i] = i < end && i >= pair.counts[0] + 2 ? frame->second_type : 0;
    }
}

th_status pair_view(const th_frame *frame, struct pair pair, th_arena *arena, th_sample_view *view,
                    th_error *error)
{
    static const int numbers[PAIR_FIELDS] = {PAIR_IDS, PAIR_MASK, PAIR_TYPES};
    void *buffers[PAIR_FIELDS];
    view->count = pair_overhead(frame, pair.ids[1] != NULL) + pair.counts[0] + pair.counts[1];
    view->count = th_max(1, view->count);
    for (int i = 0; i < PAIR_FIELDS; i++)
        if (!(buffers[i] = th_arena_alloc(arena, (size_t)view->count * sizeof(int32_t))))
            return th_out_of_memory(error);
    pair_write(frame, pair, view->count, numbers, buffers);
    view->ids = buffers[PAIR_IDS];
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}
