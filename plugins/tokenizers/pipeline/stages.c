/* From a definition to its stages. Decoding undoes their steps, so the file's decoder is unread. */
#include "stages.h"

#include <stdlib.h>

/* What the steps do to the look of a token. */
struct spelling {
    bool byte_level;
    struct span mark; /* stands for a space */
};

static void note_spelling(const struct steps *steps, struct spelling *spelling)
{
    for (const struct step *step = steps->items; step < steps->items + steps->count; step++) {
        spelling->byte_level |= step->kind == SPELL_BYTES;
        if (step->kind == REPLACE && step->pattern.literal.bytes == 1 &&
            *step->pattern.literal.text == ' ')
            spelling->mark = step->text;
    }
}

static void decode_token(struct spelling spelling, struct span token, struct buffer *out)
{
    for (int64_t at = 0, start = 0; at < token.bytes; start = at) {
        if (spelling.mark.bytes && span_starts(span_part(token, at, token.bytes), spelling.mark)) {
            at += spelling.mark.bytes;
            buffer_add(out, span_of(" "));
            continue;
        }
        int byte = byte_of_character(next_character(token, &at));
        buffer_add(out, spelling.byte_level && byte >= 0 ? (struct span){&(char){(char)byte}, 1}
                                                         : span_part(token, start, at));
    }
}

static th_status decode_all(struct reader *reader, struct spelling spelling, struct stages *stages)
{
    const struct vocabulary *vocabulary = &stages->vocabulary;
    struct span *decoded = stages->decoded =
        th_arena_alloc(reader->arena, (size_t)vocabulary->size * sizeof *decoded);
    struct buffer text = {0};
    if (!decoded)
        return th_out_of_memory(reader->error);
    for (int32_t id = 0; id < vocabulary->size; id++) {
        text.bytes = 0;
        decode_token(spelling, vocabulary->texts[id], &text);
        decoded[id] = keep_text(reader, buffer_span(&text));
    }
    free(text.data);
    for (int byte = 0; byte < 256; byte++)
        if (stages->bpe.byte_ids[byte] >= 0)
            decoded[stages->bpe.byte_ids[byte]] =
                keep_text(reader, (struct span){&(char){(char)byte}, 1});
    const struct added_set *sets[] = {&stages->added.raw, &stages->added.normalized};
    for (int i = 0; i < TH_COUNT(sets); i++)
        for (int j = 0; j < sets[i]->count; j++)
            decoded[sets[i]->items[j].id] = vocabulary->texts[sets[i]->items[j].id];
    return check_memory(reader, !text.failed);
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

th_status stages_read(struct reader *reader, const json_t *definition, struct stages *stages)
{
    const json_t *model = typed_member(reader, definition, "model", JSON_OBJECT);
    const json_t *added = typed_member(reader, definition, "added_tokens", JSON_ARRAY);
    const char *version = name_member(reader, definition, "version");
    if (!member(model, "vocab"))
        return refuse(reader, "has no model with a vocab; give a tokenizer.json");
    if (*version && strcmp(version, "1.0") != 0)
        return refuse_feature(reader, "format version", version);
    if (strcmp(model_type(reader, model), "BPE") != 0)
        return refuse_feature(reader, "model", model_type(reader, model));
    TH_TRY(read_normalizer(reader, member(definition, "normalizer"), &stages->normalizer));
    TH_TRY(read_pre_tokenizer(reader, member(definition, "pre_tokenizer"), &stages->pre_tokenizer));
    struct spelling spelling = {0};
    struct steps *steps = &stages->pre_tokenizer;
    note_spelling(&stages->normalizer, &spelling);
    note_spelling(steps, &spelling);
    /* The model takes over a last step that spells bytes, and spares it the words that it knows. */
    bool spells_bytes = steps->count && steps->items[steps->count - 1].kind == SPELL_BYTES;
    steps->count -= spells_bytes;
    stages->bpe = (struct bpe){&stages->vocabulary, spells_bytes, spelling.mark};
    TH_TRY(vocabulary_read(reader, typed_member(reader, model, "vocab", JSON_OBJECT),
                           json_array_size(added), &stages->vocabulary));
    TH_TRY(bpe_read(reader, model, &stages->bpe));
    TH_TRY(added_read(reader, added, &stages->normalizer, &stages->vocabulary, &stages->added));
    return decode_all(reader, spelling, stages);
}
