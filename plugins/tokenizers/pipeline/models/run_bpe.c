/* From a word to its ids. A heap of pairs keeps a long word from taking quadratic time. */
#include "bpe.h"

#include <stdlib.h>

enum { FEW_SYMBOLS = 24 }; /* a look at each costs less than a heap */

struct symbol {
    int32_t id, previous, next; /* -1 past either end */
    uint32_t rank; /* of merging with the next; 0 if it cannot, or has joined the previous */
};

struct word {
    const struct bpe *bpe;
    struct symbol *symbols;
    int32_t count;
    uint64_t *heap; /* rank, then place; it keeps pairs that have since changed */
    int64_t pairs;
};

bool merger_open(struct merger *merger, const struct bpe *bpe)
{
    *merger = (struct merger){bpe, known_create()};
    return merger->known;
}

void merger_close(struct merger *merger)
{
    free(merger->known);
    free(merger->spelled.data);
    free(merger->symbols.data);
    free(merger->heap.data);
}

static int32_t token_id(const struct bpe *bpe, struct span text)
{
    int32_t id = vocabulary_find(bpe->vocabulary, text);
    return id < bpe->size ? id : -1;
}

static int32_t character_id(const struct bpe *bpe, int32_t character, struct span text)
{
    return character < COMMON_CHARACTERS ? bpe->character_ids[character] : token_id(bpe, text);
}

static void add_symbol(struct word *word, int32_t id)
{
    word->symbols[word->count] = (struct symbol){id, word->count - 1, word->count + 1};
    word->count++;
}

static bool falls_back(const struct bpe *bpe, struct span character)
{
    for (int64_t i = 0; i < character.bytes; i++)
        if (bpe->byte_ids[(unsigned char)character.text[i]] < 0)
            return false;
    return true;
}

static bool add_bytes(struct word *word, struct span character)
{
    if (!falls_back(word->bpe, character))
        return false;
    for (int64_t i = 0; i < character.bytes; i++)
        add_symbol(word, word->bpe->byte_ids[(unsigned char)character.text[i]]);
    return true;
}

/* As in `tokenizers`, an unknown token waits, even behind characters that fall back to bytes. */
static th_status add_characters(struct word *word, struct span text, th_error *error)
{
    const struct bpe *bpe = word->bpe;
    int32_t waiting = -1;
    for (int64_t at = 0, start = 0; at < text.bytes; start = at) {
        int32_t character = next_character(text, &at);
        int32_t id = character_id(bpe, character, span_part(text, start, at));
        if (id < 0 && (add_bytes(word, span_part(text, start, at)) || !bpe->unknown.text))
            continue;
        if (waiting >= 0 && (id >= 0 || !bpe->fuse_unknown))
            add_symbol(word, waiting);
        waiting = -1;
        if (id >= 0)
            add_symbol(word, id);
        else if ((waiting = token_id(bpe, bpe->unknown)) < 0)
            return th_fail(error, TH_BAD_INPUT,
                           "the tokenizer's vocabulary has neither U+%04X nor its unk_token, %.*s; "
                           "add one of them",
                           character, SHOWN(bpe->unknown));
    }
    if (waiting >= 0)
        add_symbol(word, waiting);
    return TH_OK;
}

static void push(struct word *word, uint64_t pair)
{
    int64_t at = word->pairs++;
    for (; at > 0 && word->heap[(at - 1) / 2] > pair; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = pair;
}

static uint64_t pop(struct word *word)
{
    uint64_t *heap = word->heap, least = heap[0], last = heap[--word->pairs];
    int64_t at = 0;
    for (int64_t child = 1; child < word->pairs; at = child, child = 2 * at + 1) {
        child += heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

static inline void offer_pair(struct word *word, int32_t place)
{
    const struct bpe *bpe = word->bpe;
    struct symbol *left = &word->symbols[place];
    left->rank =
        left->next < 0 ? 0 : *bpe_slot(bpe, left->id, word->symbols[left->next].id) & bpe->mask;
    if (word->count > FEW_SYMBOLS && left->rank)
        push(word, (uint64_t)left->rank << 32 | (uint32_t)place);
}

/* The place of the pair that merges next, or -1. */
static int32_t best_pair(struct word *word)
{
    if (word->count <= FEW_SYMBOLS) {
        uint64_t best = UINT64_MAX;
        for (int32_t place = 0; place < word->count; place++) {
            uint64_t pair = (uint64_t)(word->symbols[place].rank - 1) << 32 | (uint32_t)place;
            best = pair < best ? pair : best;
        }
        return best >> 32 == UINT32_MAX ? -1 : (int32_t)(best & INT32_MAX);
    }
    while (word->pairs) {
        uint64_t pair = pop(word);
        if (word->symbols[pair & INT32_MAX].rank == pair >> 32)
            return (int32_t)(pair & INT32_MAX);
    }
    return -1;
}

static void merge_all(struct word *word)
{
    if (word->count)
        word->symbols[word->count - 1].next = -1;
    for (int32_t place = 0; place < word->count; place++)
        offer_pair(word, place);
    for (int32_t place; (place = best_pair(word)) >= 0;) {
        struct symbol *left = &word->symbols[place];
        struct symbol *right = &word->symbols[left->next];
        right->rank = 0;
        left->id = word->bpe->merges[left->rank].result;
        if ((left->next = right->next) >= 0)
            word->symbols[left->next].previous = place;
        if (left->previous >= 0)
            offer_pair(word, left->previous);
        offer_pair(word, place);
    }
}

/* If so, the word need not be spelled to find its symbols. */
static bool has_bytes(const struct bpe *bpe, struct span text)
{
    bool has = true;
    for (int64_t at = 0; at < text.bytes; at++)
        has &= bpe->spelled_ids[(unsigned char)text.text[at]] >= 0;
    return has;
}

static th_status encode_new(void *context, struct span text, th_ids *ids, th_error *error)
{
    struct merger *merger = context;
    const struct bpe *bpe = merger->bpe;
    bool spelled = bpe->spells_bytes && (bpe->ignore_merges || !has_bytes(bpe, text));
    if (spelled) {
        merger->spelled = (struct buffer){merger->spelled.data, 0, merger->spelled.capacity};
        add_byte_characters(&merger->spelled, text);
        text = buffer_span(&merger->spelled);
    }
    if (text.bytes >= INT32_MAX)
        return th_fail(error, TH_BAD_INPUT, "the text has a word of over 2 GiB; break it up");
    /* There are at most as many symbols as bytes. A merge takes one pair and offers two. */
    struct word word = {
        bpe, buffer_room(&merger->symbols, text.bytes * (int64_t)sizeof *word.symbols),
        .heap = buffer_room(&merger->heap, 2 * text.bytes * (int64_t)sizeof(uint64_t))};
    if ((spelled && merger->spelled.failed) || !word.symbols || !word.heap ||
        !th_ids_reserve(ids, text.bytes))
        return th_out_of_memory(error);
    int32_t whole = bpe->ignore_merges ? token_id(bpe, text) : -1;
    if (whole >= 0) {
        ids->items[ids->count++] = whole;
        return TH_OK;
    }
    if (bpe->spells_bytes && !spelled)
        for (int64_t at = 0; at < text.bytes; at++)
            add_symbol(&word, bpe->spelled_ids[(unsigned char)text.text[at]]);
    else
        TH_TRY(add_characters(&word, text, error));
    merge_all(&word);
    for (int32_t place = word.count ? 0 : -1; place >= 0; place = word.symbols[place].next)
        ids->items[ids->count++] = word.symbols[place].id;
    return TH_OK;
}

/* No merge crosses to the mark at `at`, if the character before is a token that none joins to. */
static bool can_cut(const struct bpe *bpe, struct span word, int64_t at)
{
    int64_t start = at;
    int32_t before = previous_character(word, &start);
    return !bpe->joins_mark[(unsigned char)word.text[at - 1]] &&
           character_id(bpe, before, span_part(word, start, at)) >= 0;
}

/* Llama 2 and Mistral take a whole text as one word. Its parts are short enough to remember. */
static th_status encode_in_parts(struct merger *merger, struct span word, th_ids *ids,
                                 th_error *error)
{
    for (int64_t at = 0; at < word.bytes;) {
        struct span parts[WORD_BATCH];
        int count = 0;
        while (count < WORD_BATCH && at < word.bytes) {
            int64_t start = at;
            do
                at = span_find(word, at + 1, merger->bpe->mark);
            while (at < word.bytes && !can_cut(merger->bpe, word, at));
            parts[count++] = span_part(word, start, at);
        }
        TH_TRY(known_encode(merger->known, parts, count, (struct encoder){encode_new, merger}, ids,
                            error));
    }
    return TH_OK;
}

th_status bpe_encode(struct merger *merger, const struct span *words, int count, th_ids *ids,
                     th_error *error)
{
    if (!merger->bpe->cuts_at_marks)
        return known_encode(merger->known, words, count, (struct encoder){encode_new, merger}, ids,
                            error);
    for (int i = 0; i < count; i++)
        TH_TRY(encode_in_parts(merger, words[i], ids, error));
    return TH_OK;
}

/* The bytes of the characters that the next unknown token stands for. */
static int64_t unknown_width(const struct bpe *bpe, struct span word, int64_t *at)
{
    int64_t width = 0;
    for (int64_t start = *at; *at < word.bytes && (!width || bpe->fuse_unknown); start = *at) {
        int32_t character = next_character(word, at);
        bool known = character_id(bpe, character, span_part(word, start, *at)) >= 0;
        if (known && width)
            break;
        if (!known && !falls_back(bpe, span_part(word, start, *at)))
            width += *at - start;
    }
    return width;
}

int64_t bpe_width(const struct bpe *bpe, int32_t id, struct span word, int64_t at,
                  int64_t *searched)
{
    struct span token = bpe->vocabulary->texts[id];
    if (span_starts(span_part(word, at, word.bytes), token))
        return token.bytes;
    if (bpe->unknown.text && span_equals(token, bpe->unknown))
        return unknown_width(bpe, word, searched);
    return bpe->byte_fallback && span_starts(token, span_of("<0x")) ? 1 : token.bytes;
}
