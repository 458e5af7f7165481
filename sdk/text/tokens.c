/* What tokenizers and their callers share. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/tokenizer.h>
#include <utf8proc.h>

bool th_ids_reserve(th_ids *ids, int64_t more)
{
    if (ids->items && ids->count + more <= ids->capacity)
        return true;
    int64_t capacity = th_max(256, th_max(2 * ids->capacity, ids->count + more));
    int32_t *items = realloc(ids->items, (size_t)capacity * sizeof *items);
    if (items)
        *ids = (th_ids){items, ids->count, capacity};
    return items != NULL;
}

static bool is_ascii_block(const char *text)
{
    uint64_t block;
    memcpy(&block, text, sizeof block);
    return !(block & 0x8080808080808080);
}

int64_t th_utf8_length(const char *text, int64_t bytes)
{
    const utf8proc_uint8_t *data = (const utf8proc_uint8_t *)text;
    int64_t at = 0;
    while (at < bytes) {
        if (bytes - at >= 8 && is_ascii_block(text + at)) {
            at += 8;
            continue;
        }
        while (at < bytes - 1 && data[at] < 0x80)
            at++;
        utf8proc_int32_t point;
        int64_t length = data[at] < 0x80 ? 1 : utf8proc_iterate(data + at, bytes - at, &point);
        if (length < 1)
            break;
        at += length;
    }
    return at;
}
