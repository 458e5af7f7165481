/* The WordPiece model. */
#include "wordpiece.h"

th_status wordpiece_read(struct reader *reader, const json_t *model,
                         const struct vocabulary *vocabulary, struct wordpiece *wordpiece)
{
    struct span unknown = text_member(reader, model, "unk_token");
    *wordpiece =
        (struct wordpiece){vocabulary, vocabulary->size, vocabulary_find(vocabulary, unknown),
                           text_member(reader, model, "continuing_subword_prefix"),
                           read_id(member(model, "max_input_chars_per_word"))};
    if (wordpiece->unknown < 0)
        return refuse(reader, "the WordPiece vocabulary lacks its unk_token, %.*s; add it",
                      SHOWN(unknown));
    if (wordpiece->most_characters < 0)
        return refuse(reader, "max_input_chars_per_word: expected a whole number under %d",
                      MAX_IDS);
    for (int32_t id = 0; id < vocabulary->size; id++)
        wordpiece->longest_token = th_max(wordpiece->longest_token, vocabulary->texts[id].bytes);
    return reader->status;
}

th_status wordpiece_decode(struct reader *reader, const struct wordpiece *wordpiece,
                           struct span *decoded)
{
    for (int32_t id = 0; id < wordpiece->vocabulary->size; id++) {
        struct span token = wordpiece->vocabulary->texts[id];
        if (!token.text) {
            decoded[id] = span_of("");
        } else if (span_starts(token, wordpiece->prefix)) {
            decoded[id] = span_part(token, wordpiece->prefix.bytes, token.bytes);
        } else {
            char *text = th_arena_alloc(reader->arena, (size_t)token.bytes + 1);
            if (!text)
                return check_memory(reader, false);
            *text = ' ';
            memcpy(text + 1, token.text, (size_t)token.bytes);
            decoded[id] = (struct span){text, token.bytes + 1};
        }
    }
    return TH_OK;
}

/* The longest token that starts the text and is longer than `least`, or -1. */
static int32_t longest_start(const struct wordpiece *wordpiece, struct span text, int64_t least)
{
    for (int64_t end = th_min(text.bytes, wordpiece->longest_token); end > least; end--) {
        if (end < text.bytes && continues_character(text.text[end]))
            continue;
        int32_t id = vocabulary_find(wordpiece->vocabulary, span_part(text, 0, end));
        if (id >= 0 && id < wordpiece->size)
            return id;
    }
    return -1;
}

/* The prefix is written before each later piece, over what is done with. */
static bool add_pieces(const struct wordpiece *wordpiece, char *word, int64_t bytes, th_ids *ids)
{
    for (int64_t at = 0; at < bytes;) {
        int64_t marked = at ? wordpiece->prefix.bytes : 0;
        at -= marked;
        memcpy(word + at, wordpiece->prefix.text, (size_t)marked);
        int32_t id = longest_start(wordpiece, (struct span){word + at, bytes - at}, marked);
        if (id < 0)
            return false;
        ids->items[ids->count++] = id;
        at += wordpiece->vocabulary->texts[id].bytes;
    }
    return true;
}

th_status wordpiece_encode(void *context, struct span word, th_ids *ids, th_error *error)
{
    struct cutter *cutter = context;
    const struct wordpiece *wordpiece = cutter->wordpiece;
    int64_t characters = 0, first = ids->count;
    for (int64_t at = 0; at < word.bytes; at++)
        characters += !continues_character(word.text[at]);
    char *room = buffer_room(&cutter->word, wordpiece->prefix.bytes + word.bytes);
    if (!room || !th_ids_reserve(ids, characters))
        return th_out_of_memory(error);
    char *copy = memcpy(room + wordpiece->prefix.bytes, word.text, (size_t)word.bytes);
    if (characters > wordpiece->most_characters || !add_pieces(wordpiece, copy, word.bytes, ids)) {
        ids->items[first] = wordpiece->unknown;
        ids->count = first + 1;
    }
    return TH_OK;
}
