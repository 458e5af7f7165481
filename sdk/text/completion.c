/* From drawn tokens to text: end tokens, stop strings, and bytes that are not UTF-8. */
#include "completion.h"

#include <stdlib.h>
#include <string.h>

int64_t th_text_before_stop(const char *text, int64_t from, int64_t bytes, const char *const *stops,
                            bool *stopped)
{
    int64_t held = bytes;
    *stopped = false;
    for (int64_t at = from; stops && at < bytes; at++) {
        for (const char *const *stop = stops; *stop; stop++) {
            int64_t length = (int64_t)strlen(*stop), left = bytes - at;
            if (memcmp(text + at, *stop, (size_t)th_min(left, length)) != 0)
                continue;
            if ((*stopped = left >= length))
                return at;
            held = th_min(held, at);
        }
    }
    return held;
}

/* 0 for a byte that starts no character. */
static int character_length(unsigned char first)
{
    return first < 0x80   ? 1
           : first < 0xC2 ? 0
           : first < 0xE0 ? 2
           : first < 0xF0 ? 3
           : first < 0xF5 ? 4
                          : 0;
}

/* The second byte is narrower where it could spell an overlong form, a surrogate or too much. */
static bool continues(const unsigned char *character, int place)
{
    unsigned char first = place == 1 ? character[0] : 0;
    int low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    int high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    return character[place] >= low && character[place] <= high;
}

int th_utf8_next(const char *text, int64_t bytes, bool *valid)
{
    const unsigned char *character = (const unsigned char *)text;
    *valid = false;
    if (bytes == 0)
        return 0;
    int wanted = character_length(character[0]), length = 1;
    while (length < wanted && length < bytes && continues(character, length))
        length++;
    *valid = length == wanted;
    return length < wanted && length == bytes ? 0 : length;
}

void completion_begin(struct draft_completion *d, const th_generation *request)
{
    d->request = request;
    d->ids.count = d->bytes = d->settled = 0;
    d->finished = request->max_tokens == 0;
    d->finish = TH_FINISH_LENGTH;
}

static bool is_end_token(const th_tokenizer_info *info, int32_t token)
{
    for (int i = 0; i < info->stop_count; i++)
        if (info->stops[i] == token)
            return true;
    return false;
}

static bool append_text(struct draft_completion *d, const char *text, int64_t bytes)
{
    if (d->bytes + bytes > d->capacity) {
        char *larger = realloc(d->text, (size_t)(2 * (d->bytes + bytes)));
        if (!larger)
            return false;
        d->text = larger;
        d->capacity = 2 * (d->bytes + bytes);
    }
    if (bytes > 0)
        memcpy(d->text + d->bytes, text, (size_t)bytes);
    d->bytes += bytes;
    return true;
}

th_status completion_add(struct draft_completion *d, const th_open_tokenizer *tokenizer,
                         int32_t token, th_error *error)
{
    const th_generation *request = d->request;
    if (!th_ids_reserve(&d->ids, 1))
        return th_out_of_memory(error);
    d->ids.items[d->ids.count++] = token;
    if (!request->ignore_eos && is_end_token(&tokenizer->info, token)) {
        d->finished = true;
        d->finish = TH_FINISH_END_TOKEN;
        return TH_OK;
    }
    int64_t bytes;
    bool stopped;
    const char *text = tokenizer->table->decode(tokenizer->handle, token, &bytes);
    if (!append_text(d, text, bytes))
        return th_out_of_memory(error);
    d->settled = th_text_before_stop(d->text, d->settled, d->bytes, request->stops, &stopped);
    d->bytes = stopped ? d->settled : d->bytes;
    stopped |= request->take && !request->take(request->data, token);
    d->finish = stopped ? TH_FINISH_STOP : TH_FINISH_LENGTH;
    d->finished = stopped || d->ids.count == request->max_tokens;
    return TH_OK;
}

/* Returns the length of the valid text, and writes it unless `valid_text` is null. */
static int64_t repair(const char *text, int64_t bytes, char *valid_text)
{
    int64_t written = 0;
    for (int64_t at = 0, length; at < bytes; at += length ? length : bytes) {
        bool valid;
        length = th_utf8_next(text + at, bytes - at, &valid);
        size_t size = valid ? (size_t)length : sizeof TH_REPLACEMENT_CHARACTER - 1;
        if (valid_text)
            memcpy(valid_text + written, valid ? text + at : TH_REPLACEMENT_CHARACTER, size);
        written += (int64_t)size;
    }
    return written;
}

th_status completion_copy(const struct draft_completion *d, th_arena *arena,
                          th_completion *completion, th_error *error)
{
    int64_t bytes = repair(d->text, d->bytes, NULL);
    char *text = th_arena_alloc(arena, (size_t)bytes + 1);
    int32_t *ids = th_arena_alloc(arena, (size_t)d->ids.count * sizeof *ids);
    if (!text || !ids)
        return th_out_of_memory(error);
    repair(d->text, d->bytes, text);
    if (d->ids.count > 0)
        memcpy(ids, d->ids.items, (size_t)d->ids.count * sizeof *ids);
    *completion = (th_completion){ids, d->ids.count, text, bytes, d->finish};
    return TH_OK;
}

void completion_free(struct draft_completion *d)
{
    free(d->ids.items);
    free(d->text);
}
