/* From a definition to its stages. Decoding undoes their steps, so the file's decoder is unread. */
#include "stages.h"

/* What the steps do to the look of a token. */
struct spelling {
    bool byte_level;
    struct span mark; /* stands for a space */
};

static void note_spelling(const struct steps *steps, struct spelling *spelling)
{
    for (const struct step *step = steps->items; step < steps->items + steps->count; step++) {
        spelling->byte_level |= step->kind == SPELL_BYTES;
        if (step->kind == MARK_WORDS ||
            (step->kind == REPLACE && step->pattern.literal.bytes == 1 &&
             *step->pattern.literal.text == ' '))
            spelling->mark = step->text;
    }
}

/* Writes from `out` on. The result is never longer than the token. */
static struct span decode_token(struct spelling spelling, struct span token, char *out)
{
    int64_t bytes = 0;
    for (int64_t at = 0, start = 0; at < token.bytes; start = at) {
        if (spelling.mark.bytes && token.text[at] == *spelling.mark.text &&
            span_starts(span_part(token, at, token.bytes), spelling.mark)) {
            at += spelling.mark.bytes;
            out[bytes++] = ' ';
            continue;
        }
        int32_t character = next_character(token, &at);
        int byte = spelling.byte_level && character >= 0x80 ? byte_of_character(character) : -1;
        if (byte >= 0)
            out[bytes++] = (char)byte;
        while (byte < 0 && start < at)
            out[bytes++] = token.text[start++];
    }
    return (struct span){out, bytes};
}

static th_status decode_all(struct reader *reader, struct spelling spelling, struct stages *stages)
{
    const struct vocabulary *vocabulary = &stages->vocabulary;
    struct span *decoded = stages->decoded =
        th_arena_alloc(reader->arena, (size_t)vocabulary->size * sizeof *decoded);
    int64_t bytes = 0;
    if (decoded && stages->wordpiece.vocabulary)
        return wordpiece_decode(reader, &stages->wordpiece, decoded);
    for (int32_t id = 0; id < vocabulary->size; id++)
        bytes += vocabulary->texts[id].bytes;
    char *room = th_arena_alloc(reader->arena, (size_t)bytes);
    if (!decoded || !room)
        return th_out_of_memory(reader->error);
    for (int32_t id = 0; id < vocabulary->size; room += decoded[id++].bytes)
        decoded[id] = decode_token(spelling, vocabulary->texts[id], room);
    const int32_t *byte_ids =
        stages->unigram.vocabulary ? stages->unigram.byte_ids : stages->bpe.byte_ids;
    for (int byte = 0; byte < 256; byte++)
        if (byte_ids[byte] >= 0)
            decoded[byte_ids[byte]] = keep_text(reader, (struct span){&(char){(char)byte}, 1});
    const struct added_set *sets[] = {&stages->added.raw, &stages->added.normalized};
    for (int i = 0; i < TH_COUNT(sets); i++)
        for (int j = 0; j < sets[i]->count; j++)
            decoded[sets[i]->items[j].id] = vocabulary->texts[sets[i]->items[j].id];
    return reader->status;
}

/* Older files do not name their model's type. */
static const char *model_type(struct reader *reader, const json_t *model)
{
    const char *type = name_member(reader, model, "type");
    return *type                                       ? type
           : member(model, "merges")                   ? "BPE"
           : member(model, "max_input_chars_per_word") ? "WordPiece"
           : json_is_array(member(model, "vocab"))     ? "Unigram"
                                                       : "";
}

static void read_trimming(struct reader *reader, const json_t *processor, struct trimming *trimming)
{
    const char *type = name_member(reader, processor, "type");
    const json_t *list = member(processor, "processors");
    for (size_t i = 0; i < json_array_size(list); i++)
        read_trimming(reader, json_array_get(list, i), trimming);
    if ((strcmp(type, "ByteLevel") == 0 || strcmp(type, "RobertaProcessing") == 0) &&
        flag_member(reader, processor, "trim_offsets", true))
        *trimming =
            (struct trimming){true, flag_member(reader, processor, "add_prefix_space", true)};
}

static th_status read_bpe(struct reader *reader, const json_t *model, const struct bulk *bulk,
                          struct span mark, struct stages *stages)
{
    struct steps *steps = &stages->pre_tokenizer;
    /* The model takes over a last step that spells bytes, and spares it the words that it knows. */
    bool spells_bytes = steps->count && steps->items[steps->count - 1].kind == SPELL_BYTES;
    steps->count -= spells_bytes;
    stages->bpe = (struct bpe){&stages->vocabulary, spells_bytes, mark};
    return bpe_read(reader, model, bulk, &stages->bpe);
}

th_status stages_read(struct reader *reader, const struct source *source, struct stages *stages)
{
    const json_t *definition = source->definition;
    const json_t *model = typed_member(reader, definition, "model", JSON_OBJECT);
    const json_t *added = typed_member(reader, definition, "added_tokens", JSON_ARRAY);
    const char *version = name_member(reader, definition, "version");
    if (!member(model, "vocab"))
        return refuse(reader, "has no model with a vocab; give a tokenizer.json");
    if (*version && strcmp(version, "1.0") != 0)
        return refuse_feature(reader, "format version", version);
    const char *type = model_type(reader, model);
    bool bpe = strcmp(type, "BPE") == 0, unigram = strcmp(type, "Unigram") == 0;
    if (!bpe && !unigram && strcmp(type, "WordPiece") != 0)
        return refuse_feature(reader, "model", type);
    if (!typed_member(reader, model, "vocab", unigram ? JSON_ARRAY : JSON_OBJECT) ||
        !source->bulk.vocab.text || unigram != lists_scores(&source->bulk))
        return refuse(reader, "vocab: is missing; fetch or export the tokenizer again");
    TH_TRY(read_normalizer(reader, member(definition, "normalizer"), &stages->normalizer));
    TH_TRY(read_pre_tokenizer(reader, member(definition, "pre_tokenizer"), &stages->pre_tokenizer));
    struct spelling spelling = {0};
    note_spelling(&stages->normalizer, &spelling);
    note_spelling(&stages->pre_tokenizer, &spelling);
    read_trimming(reader, member(definition, "post_processor"), &stages->trimming);
    stages->vocabulary = source->vocabulary;
    TH_TRY(bpe       ? read_bpe(reader, model, &source->bulk, spelling.mark, stages)
           : unigram ? unigram_read(reader, model, &stages->vocabulary, &stages->unigram)
                     : wordpiece_read(reader, model, &stages->vocabulary, &stages->wordpiece));
    TH_TRY(added_read(reader, added, &stages->normalizer, &stages->vocabulary, &stages->added));
    stages->added.raw.splits_special = stages->added.normalized.splits_special =
        flag_member(reader, source->config, SPLIT_KEY, false);
    return decode_all(reader, spelling, stages);
}
