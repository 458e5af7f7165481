/* From a row to its record in the cache. */
#include "row.h"

#include "dialog.h"
#include "records.h"

#include <string.h>

static bool has_answer(const struct dialog *d)
{
    return d->learned && memchr(d->learned, true, json_array_size(d->messages));
}

static th_status add_samples(struct dialog *d, json_t *row, th_ids *ids)
{
    bool resumes = d->format->data->request.from_first_release;
    const th_conversation *parts;
    int count;
    TH_TRY(dialog_read(d, row));
    if (d->arena.failed || d->notes & NOTE_UNASKED || !json_array_size(d->messages) ||
        (d->notes & NOTE_BLANK && !has_answer(d)))
        return TH_OK;
    const th_chat *chat = d->template->chat;
    th_status status =
        th_chat_split(chat, d->conversation, d->learned, 0, &d->arena, &parts, &count, d->error);
    if (status == TH_BAD_INPUT && resumes) {
        d->notes |= NOTE_INCOMPLETE;
        status = th_chat_split(chat, d->conversation, d->learned, TH_CHAT_UNCHECKED, &d->arena,
                               &parts, &count, d->error);
    }
    TH_TRY(status);
    d->notes |= count > 1 ? NOTE_SPLIT : 0;
    return encode_parts(d, parts, count, ids);
}

th_status convert_chat(const void *context, json_t *row, struct row_place place, th_ids *ids,
                       th_error *error)
{
    const struct chat_format *format = context;
    if (!th_ids_reserve(ids, ROW_HEADER))
        return th_out_of_memory(error);
    int64_t header = ids->count;
    th_error problem = {0};
    struct dialog d = {format, place.padded, &problem, .owned = json_array()};
    ids->count += ROW_HEADER;
    th_status status = add_samples(&d, row, ids);
    bool exhausted = d.arena.failed;
    th_arena_free(&d.arena);
    json_decref(d.owned);
    if (exhausted)
        return th_out_of_memory(error);
    if (status == TH_BAD_INPUT && format->data->request.from_first_release) {
        d.notes = NOTE_REFUSED;
        ids->count = header + ROW_HEADER;
    } else if (status != TH_OK) {
        return th_fail(error, status, "%s", problem.message);
    }
    return end_row(ids, header, place, d.notes, error);
}
