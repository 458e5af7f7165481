/* The Unigram model, by the Viterbi algorithm. Ties and sums go as in `tokenizers`. */
#include "unigram.h"

#include <math.h>

enum { UNKNOWN_PENALTY = 10 }; /* SentencePiece's: it scores this much below the rarest piece */
enum { IS_PIECE = 1, GOES_ON = 2 };

/* Extends the hash of a text by the character at `*at`. */
static inline uint64_t hash_on(uint64_t hash, struct span text, int64_t *at)
{
    return (hash + (hash >> 29) + (uint64_t)next_character(text, at) + 1) * 0x9E3779B97F4A7C15;
}

/* A byte of the filter has the flags of four hashes. */
static inline void set_flag(struct unigram *unigram, uint64_t hash, unsigned flag)
{
    uint64_t place = hash >> unigram->filter_shift;
    unigram->filter[place / 4] |= (uint8_t)(flag << place % 4 * 2);
}

static inline unsigned flags_of(const struct unigram *unigram, uint64_t hash)
{
    uint64_t place = hash >> unigram->filter_shift;
    return (unsigned)unigram->filter[place / 4] >> place % 4 * 2;
}

static th_status index_pieces(struct reader *reader, struct unigram *unigram)
{
    size_t bytes = 2 * ((size_t)table_mask((size_t)unigram->size) + 1);
    unigram->filter_shift = 64 - __builtin_ctzll(4 * bytes);
    if (!(unigram->filter = th_arena_alloc(reader->arena, bytes)))
        return check_memory(reader, false);
    for (int32_t id = 0; id < unigram->size; id++) {
        struct span piece = unigram->vocabulary->texts[id];
        uint64_t hash = 0;
        for (int64_t at = 0; at < piece.bytes;) {
            hash = hash_on(hash, piece, &at);
            set_flag(unigram, hash, at < piece.bytes ? GOES_ON : IS_PIECE);
        }
        unigram->longest_piece = th_max(unigram->longest_piece, piece.bytes);
    }
    return reader->status;
}

th_status unigram_read(struct reader *reader, const json_t *model,
                       const struct vocabulary *vocabulary, struct unigram *unigram)
{
    *unigram = (struct unigram){vocabulary, vocabulary->size, read_id(member(model, "unk_id")),
                                INFINITY, flag_member(reader, model, "byte_fallback", false)};
    if (!unigram->size)
        return refuse(reader, "vocab: has no pieces; fetch or export the tokenizer again");
    if (member(model, "unk_id") && !within(unigram->unknown, 0, unigram->size - 1))
        return refuse(reader, "unk_id: expected the id of a piece, from 0 to %d",
                      unigram->size - 1);
    for (int32_t id = 0; id < unigram->size; id++)
        if (vocabulary->scores[id] < unigram->unknown_score)
            unigram->unknown_score = vocabulary->scores[id];
    unigram->unknown_score -= UNKNOWN_PENALTY;
    for (int byte = 0; byte < 256; byte++)
        unigram->byte_ids[byte] = unigram->byte_fallback ? vocabulary_byte(vocabulary, byte) : -1;
    return index_pieces(reader, unigram);
}

/* The best way to reach a place in the word. */
struct node {
    double score;
    int32_t id;
    int32_t bytes; /* of its last piece; 0 until it is reached */
};

static inline bool offer(struct node *from, int64_t bytes, int32_t id, double score)
{
    struct node *to = from + bytes;
    bool better = !to->bytes || from->score + score > to->score;
    if (better)
        *to = (struct node){from->score + score, id, (int32_t)bytes};
    return better;
}

static int32_t piece_id(const struct unigram *unigram, struct span text)
{
    int32_t id = vocabulary_find(unigram->vocabulary, text);
    return id < unigram->size ? id : -1;
}

/* Offers each piece that starts the text. Returns whether its first character is one. */
static bool offer_pieces(const struct unigram *unigram, struct span text, struct node *from)
{
    bool single = false;
    uint64_t hash = 0;
    unsigned flags = GOES_ON;
    int64_t limit = th_min(text.bytes, unigram->longest_piece);
    for (int64_t at = 0; at < limit && flags & GOES_ON;) {
        bool first = !at;
        flags = flags_of(unigram, hash = hash_on(hash, text, &at));
        int32_t id = flags & IS_PIECE ? piece_id(unigram, span_part(text, 0, at)) : -1;
        if (id >= 0) {
            offer(from, at, id, unigram->vocabulary->scores[id]);
            single |= first;
        }
    }
    return single;
}

static th_status find_best(const struct unigram *unigram, struct span word, struct node *nodes,
                           th_error *error)
{
    memset(nodes, 0, (size_t)(word.bytes + 1) * sizeof *nodes);
    for (int64_t at = 0, start = 0; at < word.bytes; start = at) {
        int32_t character = next_character(word, &at);
        if (!offer_pieces(unigram, span_part(word, start, word.bytes), nodes + start) &&
            offer(nodes + start, at - start, unigram->unknown, unigram->unknown_score) &&
            unigram->unknown < 0)
            return th_fail(error, TH_BAD_INPUT,
                           "the tokenizer has neither U+%04X nor an unk_id; give it an unk_id, or "
                           "take that character out of the text",
                           (unsigned)character);
    }
    return TH_OK;
}

/* The tokens of a word, which are found last to first. */
struct path {
    int32_t *ids;
    struct extent *extents;
    int64_t first;
};

static inline void put_before(struct path *path, int32_t id, struct extent extent)
{
    path->ids[--path->first] = id;
    path->extents[path->first] = extent;
}

/* A run of unknown characters is one token, or else one for each byte. */
static void put_unknown(const struct unigram *unigram, struct span word, struct extent run,
                        struct path *path)
{
    int32_t id = piece_id(unigram, span_part(word, run.start, run.end));
    bool spelled = id < 0;
    for (int64_t at = run.start; at < run.end && spelled; at++)
        spelled = unigram->byte_ids[(unsigned char)word.text[at]] >= 0;
    if (!spelled)
        put_before(path, id < 0 ? unigram->unknown : id, run);
    for (int64_t at = run.end; spelled && at-- > run.start;)
        put_before(path, unigram->byte_ids[(unsigned char)word.text[at]], run);
}

th_status unigram_encode(void *context, struct span word, th_ids *ids, th_error *error)
{
    struct lattice *lattice = context;
    const struct unigram *unigram = lattice->unigram;
    struct node *nodes = buffer_room(&lattice->nodes, (word.bytes + 1) * (int64_t)sizeof *nodes);
    struct extent *extents = buffer_room(&lattice->extents, word.bytes * (int64_t)sizeof *extents);
    if (!nodes || !extents || !th_ids_reserve(ids, word.bytes))
        return th_out_of_memory(error);
    TH_TRY(find_best(unigram, word, nodes, error));
    struct path path = {ids->items + ids->count, extents, word.bytes};
    for (int64_t at = word.bytes, end = at; at > 0; end = at) {
        while (at > 0 && nodes[at].id == unigram->unknown)
            at -= nodes[at].bytes;
        if (at < end)
            put_unknown(unigram, word, (struct extent){at, end}, &path);
        else
            put_before(&path, nodes[end].id, (struct extent){at -= nodes[end].bytes, end});
    }
    size_t count = (size_t)(word.bytes - path.first);
    memmove(path.ids, path.ids + path.first, count * sizeof *path.ids);
    memmove(extents, extents + path.first, count * sizeof *extents);
    ids->count += (int64_t)count;
    return TH_OK;
}

th_status unigram_measure(struct lattice *lattice, struct span word, th_ids *ids, int64_t first,
                          th_error *error)
{
    const struct unigram *unigram = lattice->unigram;
    struct extent *extents = buffer_room(&lattice->extents, word.bytes * (int64_t)sizeof *extents);
    if (!extents)
        return th_out_of_memory(error);
    for (int64_t i = first, at = 0; i < ids->count; i++) {
        struct span piece = unigram->vocabulary->texts[ids->items[i]];
        /* Only the search tells how much of the word these two kinds stand for. */
        if (ids->items[i] == unigram->unknown || span_starts(piece, span_of("<0x"))) {
            ids->count = first;
            return unigram_encode(lattice, word, ids, error);
        }
        extents[i - first] = (struct extent){at, at + piece.bytes};
        at += piece.bytes;
    }
    return TH_OK;
}
