/* What tokenizers and their callers share. */
#include <endian.h>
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

/* How many of eight bytes come before the first that is not ASCII. */
static int ascii_bytes(const char *text)
{
    uint64_t block;
    memcpy(&block, text, sizeof block);
    block = le64toh(block) & 0x8080808080808080;
    return block ? __builtin_ctzll(block) / 8 : 8;
}

int64_t th_utf8_length(const char *text, int64_t bytes)
{
    const utf8proc_uint8_t *data = (const utf8proc_uint8_t *)text;
    int64_t at = 0;
    while (at < bytes) {
        utf8proc_int32_t point;
        int64_t length = data[at] >= 0x80  ? utf8proc_iterate(data + at, bytes - at, &point)
                         : bytes - at >= 8 ? ascii_bytes(text + at)
                                           : 1;
        if (length < 1)
            break;
        at += length;
    }
    return at;
}
