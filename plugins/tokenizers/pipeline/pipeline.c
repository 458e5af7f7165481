/* Tokenizers that a tokenizer.json describes, with the ids of Hugging Face's `tokenizers`.
 *
 * A text passes through: raw added tokens, the normalizer, normalized added tokens, the
 * pre-tokenizer, and the model. files/ reads any layout into one definition, steps/ has the
 * normalizers and pre-tokenizers, models/ has BPE, WordPiece and Unigram, and text/ what they all
 * use. */
#include "files/source.h"
#include "offsets.h"
#include "stages.h"

#include <pthread.h>
#include <stdlib.h>

/* What one call needs. It is kept for the next, so that short texts gain from known words too. */
struct worker {
    const struct stages *stages;
    struct workbench normalizing, splitting;
    struct merger merger;
    struct cutter cutter;
    struct lattice lattice;
    th_ids *ids;
    struct locator *locator; /* null if no offsets are wanted */
    pthread_t last_user;
    struct worker *next;
};

struct pool {
    pthread_mutex_t lock;
    struct worker *idle;
};

struct th_tokenizer {
    th_arena arena;
    struct stages stages;
    struct pool *pool;
};

static void worker_free(struct worker *worker)
{
    workbench_close(&worker->normalizing);
    workbench_close(&worker->splitting);
    merger_close(&worker->merger);
    free(worker->cutter.word.data);
    free(worker->lattice.nodes.data);
    free(worker->lattice.extents.data);
    free(worker);
}

static struct worker *worker_create(const struct stages *stages)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->stages = stages;
    worker->cutter.wordpiece = &stages->wordpiece;
    worker->lattice.unigram = &stages->unigram;
    if (workbench_open(&worker->normalizing) && workbench_open(&worker->splitting) &&
        merger_open(&worker->merger, &stages->bpe))
        return worker;
    worker_free(worker);
    return NULL;
}

/* A thread prefers the worker that it had last, which is still in its core's cache. */
static struct worker *borrow(const th_tokenizer *tokenizer)
{
    struct pool *pool = tokenizer->pool;
    pthread_mutex_lock(&pool->lock);
    struct worker **link = &pool->idle;
    while (*link && (*link)->next && !pthread_equal((*link)->last_user, pthread_self()))
        link = &(*link)->next;
    struct worker *worker = *link;
    if (worker)
        *link = worker->next;
    pthread_mutex_unlock(&pool->lock);
    return worker ? worker : worker_create(&tokenizer->stages);
}

static void give_back(struct pool *pool, struct worker *worker)
{
    worker->last_user = pthread_self();
    pthread_mutex_lock(&pool->lock);
    worker->next = pool->idle;
    pool->idle = worker;
    pthread_mutex_unlock(&pool->lock);
}

/* Adds the ids of the set's tokens, and leaves the text around them to `between`. */
static th_status around_added(struct worker *worker, const struct added_set *set,
                              struct piece piece,
                              th_status (*between)(struct worker *, struct piece))
{
    for (struct added_match match = {0};;) {
        int64_t done = match.end;
        added_next(set, piece.span, &match);
        if (match.start > done)
            TH_TRY(between(worker, piece_part(piece, done, match.start)));
        if (match.id < 0)
            return TH_OK;
        if (!th_ids_reserve(worker->ids, 1) ||
            (worker->locator &&
             !locate_added(worker->locator, piece_part(piece, match.start, match.end))))
            return th_out_of_memory(worker->splitting.error);
        worker->ids->items[worker->ids->count++] = match.id;
    }
}

static th_status run_model(struct worker *worker, const struct span *words, int count)
{
    if (worker->stages->wordpiece.vocabulary)
        return known_encode(worker->merger.known, words, count,
                            (struct encoder){wordpiece_encode, &worker->cutter}, worker->ids,
                            worker->splitting.error);
    if (worker->stages->unigram.vocabulary)
        return known_encode(worker->merger.known, words, count,
                            (struct encoder){unigram_encode, &worker->lattice}, worker->ids,
                            worker->splitting.error);
    return bpe_encode(&worker->merger, words, count, worker->ids, worker->splitting.error);
}

static th_status encode_and_locate(struct worker *worker, struct piece word)
{
    th_ids *ids = worker->ids;
    th_error *error = worker->splitting.error;
    int64_t first = ids->count;
    bool located;
    TH_TRY(run_model(worker, &word.span, 1));
    if (worker->stages->unigram.vocabulary) {
        TH_TRY(unigram_measure(&worker->lattice, word.span, ids, first, error));
        located =
            locate_extents(worker->locator, word, ids->items + first,
                           (const struct extent *)worker->lattice.extents.data, ids->count - first);
    } else {
        located = locate_word(worker->locator, word, ids->items + first, ids->count - first);
    }
    return located ? TH_OK : th_out_of_memory(error);
}

static th_status encode_words(void *context, const struct piece *whole, const struct span *words,
                              int count)
{
    struct worker *worker = context;
    if (!worker->locator)
        return run_model(worker, words, count);
    for (int i = 0; i < count; i++) {
        int64_t start = words[i].text - whole->span.text;
        TH_TRY(encode_and_locate(worker, piece_part(*whole, start, start + words[i].bytes)));
    }
    return TH_OK;
}

static th_status encode_normalized(struct worker *worker, struct piece piece)
{
    return pre_tokenize(&worker->stages->pre_tokenizer, &worker->splitting, piece,
                        (struct word_sink){encode_words, worker});
}

static th_status encode_raw(struct worker *worker, struct piece piece)
{
    TH_TRY(normalize(&worker->stages->normalizer, &worker->normalizing, &piece));
    return around_added(worker, &worker->stages->added.normalized, piece, encode_normalized);
}

static th_status run(const th_tokenizer *tokenizer, struct piece whole, struct locator *locator,
                     th_ids *ids, th_error *error)
{
    if (!whole.span.bytes)
        return TH_OK;
    if (!whole.continues)
        next_character(whole.span, &whole.head);
    struct worker *worker = borrow(tokenizer);
    if (!worker)
        return th_out_of_memory(error);
    worker->ids = ids;
    worker->locator = locator;
    worker->normalizing.error = worker->splitting.error = error;
    th_status status = around_added(worker, &tokenizer->stages.added.raw, whole, encode_raw);
    give_back(tokenizer->pool, worker);
    return status;
}

static th_status encode(const th_tokenizer *tokenizer, const char *text, int64_t bytes,
                        unsigned flags, th_ids *ids, th_error *error)
{
    struct piece whole = {{text, bytes}, .continues = flags & TH_TEXT_CONTINUES};
    return run(tokenizer, whole, NULL, ids, error);
}

static th_status locate(const th_tokenizer *tokenizer, const char *text, int64_t bytes, th_ids *ids,
                        th_ids *offsets, th_error *error)
{
    struct locator locator = {&tokenizer->stages, {text, bytes}, offsets};
    struct buffer origins = {0};
    if (bytes > INT32_MAX)
        return th_fail(error, TH_BAD_INPUT, "a text of over 2 GiB has no offsets; break it up");
    for (int64_t at = 0, start = 0; at < bytes; start = at) {
        next_character(locator.text, &at);
        add_origins(&origins, (struct origin){(int32_t)start, (int32_t)at}, at - start);
    }
    struct piece whole = {locator.text, .origins = (const struct origin *)origins.data};
    th_status status =
        origins.failed ? th_out_of_memory(error) : run(tokenizer, whole, &locator, ids, error);
    free(origins.data);
    free(locator.spelled.data);
    free(locator.origins.data);
    return status;
}

static const char *decode(const th_tokenizer *tokenizer, int32_t id, int64_t *bytes)
{
    const struct stages *stages = &tokenizer->stages;
    struct span text = id >= 0 && id < stages->vocabulary.size ? stages->decoded[id] : span_of("");
    *bytes = text.bytes;
    return text.text;
}

static void destroy(th_tokenizer *tokenizer)
{
    while (tokenizer->pool && tokenizer->pool->idle) {
        struct worker *worker = tokenizer->pool->idle;
        tokenizer->pool->idle = worker->next;
        worker_free(worker);
    }
    steps_free(&tokenizer->stages.normalizer);
    steps_free(&tokenizer->stages.pre_tokenizer);
    th_arena_free(&tokenizer->arena);
    free(tokenizer);
}

/* -1 if the model names no token for what it does not know, or spells that in bytes. */
static int32_t unknown_id(const struct stages *stages)
{
    const struct bpe *bpe = &stages->bpe;
    if (stages->wordpiece.vocabulary)
        return stages->wordpiece.unknown;
    if (stages->unigram.vocabulary)
        return stages->unigram.byte_fallback ? -1 : stages->unigram.unknown;
    return bpe->unknown.text && !bpe->byte_fallback
               ? vocabulary_find(&stages->vocabulary, bpe->unknown)
               : -1;
}

static th_status load(struct reader *reader, const th_tokenizer_source *from, struct source *source,
                      th_tokenizer *tokenizer, th_tokenizer_info *info)
{
    if (!(tokenizer->pool = th_arena_alloc(reader->arena, sizeof *tokenizer->pool)))
        return th_out_of_memory(reader->error);
    *tokenizer->pool = (struct pool){PTHREAD_MUTEX_INITIALIZER};
    TH_TRY(source_read(reader, from, source));
    TH_TRY(stages_read(reader, source, &tokenizer->stages));
    TH_TRY(describe(reader, source, &tokenizer->stages.vocabulary, info));
    info->unknown = unknown_id(&tokenizer->stages);
    info->has_unknown = info->unknown >= 0;
    if (from->definition && from->settings)
        info->settings = keep_text(reader, span_of(from->settings)).text;
    info->definition = source->text;
    if (!source->text)
        TH_TRY(print_definition(reader, source->definition, &source->bulk, &info->definition));
    /* Token caches are named by the definition, and this setting gives other ids. */
    if (tokenizer->stages.added.raw.splits_special && !from->definition)
        info->definition = th_arena_printf(reader->arena, "%s\n", info->definition);
    return check_memory(reader, !reader->arena->failed);
}

static th_status create(const th_host *host, const th_tokenizer_source *from,
                        th_tokenizer **tokenizer, th_tokenizer_info *info, th_error *error)
{
    if (!(*tokenizer = calloc(1, sizeof **tokenizer)))
        return th_out_of_memory(error);
    struct reader reader = {&(*tokenizer)->arena, from->path ? from->path : "the tokenizer", error};
    struct source source = {0};
    th_status status = load(&reader, from, &source, *tokenizer, info);
    if (status == TH_OK && source.guess && host)
        host->log(TH_INFO,
                  "%s: taken as %s; do_lower_case in a tokenizer_config.json beside it would "
                  "overrule that",
                  reader.origin, source.guess);
    json_decref(source.definition);
    json_decref(source.config);
    if (status != TH_OK) {
        destroy(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_tokenizer_table table = {
        {TH_PLUGIN_HEADER(th_tokenizer_table, TH_PLUGIN_TOKENIZER), .name = "pipeline",
         .summary =
             "BPE, WordPiece or Unigram from a tokenizer.json, GPT-2's files or a vocab.txt."},
        .create = create,
        .destroy = destroy,
        .encode = encode,
        .decode = decode,
        .reads = source_exists,
        .locate = locate,
    };
    return &table.plugin;
}
