/* BERT's pre-training samples from word pieces, masked afresh each epoch by the Model Zoo's rule.
 */
#include "pieces.h"
#include "rows.h"

#include <math.h>
#include <string.h>

enum { TOKENS, SEGMENTS, IS_RANDOM, COLUMNS };

struct th_dataset {
    struct rows rows;
    struct pieces pieces;
    bool whole_words;
    int32_t unknown, mask;
    bool *spared; /* by id: exclude_from_masking */
    th_ids pool;  /* the other ids; it lies in the arena */
    double share;
    int64_t most;
    uint64_t seed;
};

static const th_key keys[] = {
    {FOLDERS_KEY},
    {VOCABULARY_KEY},
    {LOWER_PIECES_KEY},
    {TOKENIZER_KEY},
    {CACHE_KEY},
    {"masked_lm_prob", TH_NUMBER, TH_KEY_POSITIVE | TH_KEY_INHERITED, "0.15",
     .help = "The share of a row's tokens that is masked.", .maximum = 1},
    {"max_predictions_per_seq", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED,
     .help = "The most that are masked in a row."},
    {"mask_whole_word", TH_BOOL, 0, "false", .help = "Mask all the pieces of a word together."},
    {"mask_token", TH_STRING, TH_KEY_INHERITED, "'[MASK]'", .help = "Stands for a masked piece."},
    {"oov_token", TH_STRING, TH_KEY_INHERITED, "'[UNK]'",
     .help = "Stands for a piece that the vocabulary lacks."},
    {"exclude_from_masking", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     "['[CLS]', '[SEP]', '[PAD]', '[MASK]']",
     .help = "Pieces that are never masked, nor drawn at random."},
    {DYNAMIC_SCALE_KEY},
    {NEXT_SENTENCE_KEY},
    {0},
};

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    const th_config *params = request->params;
    TH_TRY(rows_create_sized(host, request, sizeof **dataset, dataset, model_defaults, error));
    th_dataset *d = *dataset;
    d->whole_words = th_config_bool(params, "mask_whole_word");
    d->share = th_config_number(params, "masked_lm_prob");
    d->most = th_config_get(params, "max_predictions_per_seq")
                  ? th_config_integer(params, "max_predictions_per_seq")
                  : INT64_MAX;
    d->seed = th_config_get(params, "shuffle_seed")
                  ? (uint64_t)th_config_integer(params, "shuffle_seed")
                  : request->seed;
    return TH_OK;
}

static void destroy(th_dataset *d)
{
    json_decref(d->pieces.ids);
    language_destroy(d);
}

/* ---- The vocabulary */

static th_status find_special(th_dataset *d, const char *key, int32_t *id, th_error *error)
{
    const th_data_request *request = &d->rows.data.request;
    const char *piece = th_config_string(request->params, key);
    if ((*id = pieces_id(&d->pieces, &d->rows.data.stream.arena, piece, -1)) >= 0)
        return TH_OK;
    return th_config_fail(error, request->params, key, "%s is not in %s; name a piece that is",
                          piece, request->tokenizer->origin);
}

static th_status choose_pool(th_dataset *d, th_error *error)
{
    struct language *data = &d->rows.data;
    const th_config *spared = th_config_get(data->request.params, "exclude_from_masking");
    int64_t size = data->request.tokenizer->info.vocab_size;
    if (size > data->vocabulary)
        return language_refuse_id(data, data->request.tokenizer->origin, (int32_t)size - 1, error);
    d->spared = th_arena_alloc(&data->stream.arena, (size_t)size * sizeof *d->spared);
    d->pool.items = th_arena_alloc(&data->stream.arena, (size_t)size * sizeof *d->pool.items);
    if (!d->spared || !d->pool.items)
        return th_out_of_memory(error);
    for (const th_config *piece = th_config_first(spared); piece;
         piece = th_config_next(spared, piece)) {
        int32_t id = pieces_id(&d->pieces, &data->stream.arena, piece->text, -1);
        if (id >= 0)
            d->spared[id] = true;
    }
    for (int32_t id = 0; id < size; id++)
        if (!d->spared[id])
            d->pool.items[d->pool.count++] = id;
    return d->pool.count
               ? TH_OK
               : th_config_fail(error, spared, NULL, "leaves no piece to mask; shorten it");
}

/* ---- Masking */

static bool continues(const char *piece)
{
    return strncmp(piece, "##", 2) == 0;
}

/* Takes tokens, or their words, in a random order until there are enough. A word may pass the
 * wanted count, but never the most. `words` has a random word for each token. */
static void choose_places(const th_dataset *d, struct names pieces, const uint32_t *words,
                          int *order, struct row *row)
{
    const int32_t *ids = row->fields[PAIR_IDS];
    float *chosen = row->fields[MASKED_WEIGHTS];
    int64_t wanted = th_min(d->most, th_max(1, llrint(pieces.count * d->share))), count = 0;
    for (int i = 0; i < pieces.count; i++) {
        int other = (int)((uint64_t)words[i] * (uint64_t)(i + 1) >> 32);
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < pieces.count && count < wanted; i++) {
        int first = order[i], end = first + 1;
        if (chosen[first] != 0 || d->spared[ids[first]])
            continue;
        while (d->whole_words && first > 0 && continues(pieces.items[first]))
            first--;
        while (d->whole_words && end < pieces.count && continues(pieces.items[end]))
            end++;
        if (count + end - first > d->most)
            continue;
        for (; first < end; first++, count++)
            chosen[first] = 1;
    }
}

/* Of the chosen tokens, 80% become the mask, 10% any other token, and 10% stay. */
static th_status hide_words(const th_dataset *d, struct names pieces, struct row *row,
                            th_error *error)
{
    th_random_run run = masking_run(d->seed, d->rows.data.request.training, row->index, row->epoch);
    int64_t count = pieces.count;
    uint32_t *words = th_arena_alloc(&row->arena, 3 * (size_t)count * sizeof *words);
    int *order = th_arena_alloc(&row->arena, (size_t)count * sizeof *order);
    int32_t *ids = row->fields[PAIR_IDS], *labels = row->fields[MASKED_LABELS];
    if (!words || !order || row->arena.failed)
        return th_out_of_memory(error);
    th_random_words(run, 0, 3 * count, words);
    choose_places(d, pieces, words, order, row);
    for (int64_t i = 0; i < count; i++) {
        if (((const float *)row->fields[MASKED_WEIGHTS])[i] == 0)
            continue;
        uint32_t tenth = words[count + i] % 10;
        labels[i] = ids[i];
        if (tenth < 9)
            ids[i] = tenth < 8 ? d->mask : d->pool.items[words[2 * count + i] % d->pool.count];
    }
    return TH_OK;
}

static th_status fill_next_sentence(const struct rows *rows, struct row *row, int count,
                                    th_error *error)
{
    struct numbers types;
    if (count > rows->data.length)
        return th_fail(error, TH_BAD_INPUT,
                       "column tokens: has %d, but max_sequence_length is %lld, and a pair of "
                       "texts cannot be cut",
                       count, (long long)rows->data.length);
    TH_TRY(cell_numbers_like(&row->arena, row->cells[SEGMENTS], rows_limit(rows, PAIR_TYPES),
                             row->cells[TOKENS], count, &types, error));
    memcpy(row->fields[PAIR_TYPES], types.items, (size_t)count * sizeof *types.items);
    return cell_number(&row->arena, row->cells[IS_RANDOM], 2, row->fields[MASKED_NEXT], error);
}

static th_status fill(const struct rows *rows, struct row *row, th_error *error)
{
    const th_dataset *d = (const th_dataset *)rows;
    struct names pieces;
    TH_TRY(cell_strings(&row->arena, row->cells[TOKENS], &pieces, error));
    if (pieces.count == 0)
        return th_fail(error, TH_BAD_INPUT, "column tokens: the list is empty");
    if (d->rows.field_count == MASKED_FIELDS)
        TH_TRY(fill_next_sentence(&d->rows, row, pieces.count, error));
    pieces.count = (int)th_min(pieces.count, d->rows.data.length);
    for (int i = 0; i < pieces.count; i++)
        ((float *)row->fields[PAIR_MASK])[i] = 1;
    if (row->epoch < 0)
        return TH_OK;
    for (int i = 0; i < pieces.count; i++)
        ((int32_t *)row->fields[PAIR_IDS])[i] =
            pieces_id(&d->pieces, &row->arena, pieces.items[i], d->unknown);
    return hide_words(d, pieces, row, error);
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    struct form form = {{"tokens", "segment_ids", "is_random_next"},
                        field_count == MASKED_FIELDS ? COLUMNS : SEGMENTS,
                        fill};
    TH_TRY(rows_match_masked(&d->rows, fields, field_count, error));
    TH_TRY(pair_check_tokenizer(&d->rows.data.request, error));
    TH_TRY(pieces_read(&d->rows.data.request, &d->pieces, error));
    TH_TRY(find_special(d, "oov_token", &d->unknown, error));
    TH_TRY(find_special(d, "mask_token", &d->mask, error));
    TH_TRY(choose_pool(d, error));
    return rows_load(&d->rows, form, info, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "BertCSVDynamicMaskDataProcessor",
         .summary = "The Model Zoo's CSV files of word pieces, masked afresh each epoch, for bert.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = rows_read,
        .length = rows_length,
    };
    return &table.plugin;
}
