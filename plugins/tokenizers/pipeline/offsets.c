/* From the origins of a word's bytes to the offsets of its tokens. */
#include "offsets.h"

#include "text/unicode.h"

static bool is_blank(int32_t character)
{
    return character == character_of_byte(' ') || category_of(character) == WHITE_SPACE;
}

/* trim_offsets: the text loses a character for each blank at either end of the token. */
static struct origin trimmed(const struct locator *locator, struct span token, struct origin origin)
{
    int64_t leading = 0, trailing = 0, first = origin.first, end = origin.end;
    for (int64_t at = 0; at < token.bytes && is_blank(next_character(token, &at));)
        leading++;
    for (int64_t at = token.bytes; at > 0 && is_blank(previous_character(token, &at));)
        trailing++;
    if (locator->stages->trimming.spares_prefix && leading == 1 && (!locator->started || !first))
        leading = 0;
    for (; leading && first < end; leading--)
        next_character(locator->text, &first);
    for (; trailing && end > 0; trailing--)
        previous_character(locator->text, &end);
    return (struct origin){(int32_t)first, trailing ? origin.end : (int32_t)th_max(first, end)};
}

static bool add_offsets(struct locator *locator, struct span token, const struct origin *origins,
                        int64_t bytes)
{
    struct origin origin = {origins->first, origins[bytes - 1].end};
    th_ids *offsets = locator->offsets;
    if (!th_ids_reserve(offsets, 2))
        return false;
    if (locator->stages->trimming.trims)
        origin = trimmed(locator, token, origin);
    offsets->items[offsets->count++] = origin.first;
    offsets->items[offsets->count++] = origin.end;
    locator->started = true;
    return true;
}

bool locate_added(struct locator *locator, struct piece match)
{
    return add_offsets(locator, match.span, match.origins, match.span.bytes);
}

/* The word as the model sees it. */
static bool spell(struct locator *locator, struct piece *word)
{
    locator->spelled.bytes = locator->origins.bytes = 0;
    add_byte_characters(&locator->spelled, word->span);
    trace_conversion(&(struct step){SPELL_BYTES, .map = add_byte_characters}, *word,
                     buffer_span(&locator->spelled), &locator->origins);
    *word = (struct piece){buffer_span(&locator->spelled),
                           .origins = (const struct origin *)locator->origins.data};
    return !locator->spelled.failed && !locator->origins.failed;
}

bool locate_word(struct locator *locator, struct piece word, const int32_t *ids, int64_t count)
{
    const struct stages *stages = locator->stages;
    if (stages->bpe.spells_bytes && !spell(locator, &word))
        return false;
    for (int64_t i = 0, at = 0, searched = 0; i < count; i++) {
        struct span token = stages->vocabulary.texts[ids[i]];
        int64_t start = th_min(at, word.span.bytes - 1);
        if (!stages->wordpiece.vocabulary)
            at += bpe_width(&stages->bpe, ids[i], word.span, start, &searched);
        else
            at += count == 1 ? word.span.bytes
                             : token.bytes - (i ? stages->wordpiece.prefix.bytes : 0);
        at = th_max(start + 1, th_min(at, word.span.bytes));
        if (!add_offsets(locator, token, word.origins + start, at - start))
            return false;
    }
    return true;
}

bool locate_extents(struct locator *locator, struct piece word, const int32_t *ids,
                    const struct extent *extents, int64_t count)
{
    const struct stages *stages = locator->stages;
    for (int64_t i = 0; i < count; i++) {
        struct span part = span_part(word.span, extents[i].start, extents[i].end);
        struct span token =
            ids[i] == stages->unigram.unknown ? part : stages->vocabulary.texts[ids[i]];
        if (!add_offsets(locator, token, word.origins + extents[i].start, part.bytes))
            return false;
    }
    return true;
}
