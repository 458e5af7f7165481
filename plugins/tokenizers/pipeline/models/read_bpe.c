/* From the model of a tokenizer.json to the tables of BPE. */
#include "bpe.h"

#include <stdlib.h>

static bool split_pair(struct span both, struct span pair[2])
{
    int64_t space = span_find(both, 0, span_of(" "));
    pair[0] = span_part(both, 0, space);
    pair[1] = span_part(both, th_min(space + 1, both.bytes), both.bytes);
    return !memchr(pair[1].text, ' ', (size_t)pair[1].bytes);
}

/* A merge is a list of two tokens, or one string with a space between them. */
static th_status take_merge(struct reader *reader, struct bpe *bpe, const char **at, uint32_t rank,
                            struct buffer *joined)
{
    struct span both, texts[3];
    int32_t ids[3];
    bool valid = rank == 1 || take_sign(at, ',');
    if (take_sign(at, '[')) {
        valid = valid && take_string(reader, at, &texts[0]) && take_sign(at, ',') &&
                take_string(reader, at, &texts[1]) && take_sign(at, ']');
    } else {
        valid = valid && take_string(reader, at, &both);
        if (valid && span_starts(both, span_of("#version")))
            return TH_OK;
        valid = valid && split_pair(both, texts);
    }
    if (!valid || !texts[0].bytes || !texts[1].bytes)
        return refuse(reader, "merge %u: expected two tokens", rank);
    joined->bytes = 0;
    buffer_add(joined, texts[0]);
    buffer_add(joined, texts[1]);
    TH_TRY(check_memory(reader, !joined->failed));
    texts[2] = buffer_span(joined);
    /* Most merges make the token after that of the merge before, which spares a search. */
    ids[2] = bpe->merges[rank - 1].result + 1;
    bool foreseen = ids[2] < bpe->size && span_equals(bpe->vocabulary->texts[ids[2]], texts[2]);
    for (int i = 0; i < 3 - foreseen; i++)
        if ((ids[i] = vocabulary_find(bpe->vocabulary, texts[i])) < 0)
            return refuse(reader,
                          "merge %u needs the token \"%.*s\", which the vocabulary lacks; take the "
                          "merges and the vocabulary from one tokenizer",
                          rank, SHOWN(texts[i]));
    bpe->merges[rank] = (struct merge){ids[0], ids[1], ids[2]};
    *bpe_slot(bpe, ids[0], ids[1]) = slot_tag(pair_hash(ids[0], ids[1]), bpe->mask) | rank;
    if (bpe->cuts_at_marks && span_starts(texts[1], bpe->mark))
        bpe->joins_mark[(unsigned char)texts[0].text[texts[0].bytes - 1]] = true;
    return TH_OK;
}

static th_status read_merges(struct reader *reader, const struct bulk *bulk, struct bpe *bpe)
{
    const char *at = bulk->merges.text + strlen("[");
    struct buffer joined = {0};
    if (bulk->most_merges >= MAX_IDS)
        return refuse(reader, "merges: there must be fewer than %d", MAX_IDS);
    bpe->mask = table_mask(bulk->most_merges);
    bpe->merges = th_arena_alloc(reader->arena, (bulk->most_merges + 1) * sizeof *bpe->merges);
    bpe->slots = th_arena_alloc(reader->arena, (bpe->mask + 1) * sizeof *bpe->slots);
    if (!bpe->merges || !bpe->slots)
        return check_memory(reader, false);
    for (uint32_t rank = 1; reader->status == TH_OK && !take_sign(&at, ']'); rank++)
        take_merge(reader, bpe, &at, rank, &joined);
    free(joined.data);
    return reader->status;
}

static void index_characters(struct bpe *bpe)
{
    for (int c = 0; c < COMMON_CHARACTERS; c++) {
        char text[] = {(char)(c < 0x80 ? c : 0xC0 | c >> 6), (char)(0x80 | (c & 0x3F))};
        bpe->character_ids[c] =
            vocabulary_find(bpe->vocabulary, (struct span){text, c < 0x80 ? 1 : 2});
    }
    for (int byte = 0; byte < 256; byte++) {
        bpe->spelled_ids[byte] = bpe->character_ids[character_of_byte(byte)];
        bpe->byte_ids[byte] = bpe->byte_fallback ? vocabulary_byte(bpe->vocabulary, byte) : -1;
    }
}

th_status bpe_read(struct reader *reader, const json_t *model, const struct bulk *bulk,
                   struct bpe *bpe)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const json_t *dropout = member(model, "dropout");
    if (!typed_member(reader, model, "merges", JSON_ARRAY) || !bulk->merges.text)
        return refuse(reader, "merges: is missing; fetch or export the tokenizer again");
    if (dropout && (!json_is_number(dropout) || json_number_value(dropout) != 0))
        return refuse(reader, "BPE's dropout is not supported; set it to null");
    for (int i = 0; i < TH_COUNT(affixes); i++)
        if (*name_member(reader, model, affixes[i]))
            return refuse_feature(reader, "BPE option", affixes[i]);
    if (member(model, "unk_token"))
        bpe->unknown = text_member(reader, model, "unk_token");
    bpe->size = bpe->vocabulary->size;
    bpe->ignore_merges = flag_member(reader, model, "ignore_merges", false);
    bpe->byte_fallback = flag_member(reader, model, "byte_fallback", false);
    bpe->fuse_unknown = flag_member(reader, model, "fuse_unk", false);
    bpe->cuts_at_marks = !bpe->ignore_merges && !bpe->spells_bytes && is_one_character(bpe->mark) &&
                         vocabulary_find(bpe->vocabulary, bpe->mark) >= 0;
    index_characters(bpe);
    return read_merges(reader, bulk, bpe);
}
