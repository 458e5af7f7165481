/* Reading ids of any width from files. */
#include "stream.h"

#include "lines.h"

#include <fcntl.h>
#include <string.h>
#include <trainhost/files.h>
#include <unistd.h>

enum { MAX_OPEN_FILES = 64 };

th_status stream_add(struct stream *stream, struct segment segment, th_error *error)
{
    struct segment *segments =
        th_arena_grow(&stream->arena, stream->segments, stream->segment_count, sizeof *segments);
    if (!segments || stream->arena.failed)
        return th_out_of_memory(error);
    stream->segments = segments;
    segment.start = stream->count;
    segment.descriptor = -1;
    if (stream->segment_count < MAX_OPEN_FILES &&
        (segment.descriptor = open(segment.path, O_RDONLY | O_CLOEXEC)) < 0)
        return th_fail_errno(error, TH_BAD_INPUT, segment.path, "open");
    segments[stream->segment_count++] = segment;
    stream->count += segment.count;
    return TH_OK;
}

void stream_close(struct stream *stream)
{
    for (int i = 0; i < stream->segment_count; i++)
        if (stream->segments[i].descriptor >= 0)
            close(stream->segments[i].descriptor);
    th_arena_free(&stream->arena);
}

const struct segment *stream_segment(const struct stream *stream, int64_t index)
{
    int low = 0, high = stream->segment_count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (stream->segments[middle].start <= index)
            low = middle;
        else
            high = middle - 1;
    }
    return &stream->segments[low];
}

th_status segment_read(const struct segment *s, int64_t first, int64_t count, void *data,
                       th_error *error)
{
    int file = s->descriptor >= 0 ? s->descriptor : open(s->path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        th_fail_errno(error, TH_FAILED, s->path, "open");
        return TH_FAILED;
    }
    th_status status = th_read_at(file, s->path, data, count * s->width,
                                  s->offset + (first - s->start) * s->width, error);
    if (file != s->descriptor)
        close(file);
    return status;
}

void segment_widen(const struct segment *s, const void *data, int64_t count, int32_t *ids)
{
    const uint8_t *bytes = data;
    const uint16_t *halves = data;
    const uint64_t *longs = data;
    for (int64_t i = 0; s->width == 1 && i < count; i++)
        ids[i] = bytes[i] - (s->is_signed && bytes[i] > INT8_MAX ? 1 << 8 : 0);
    for (int64_t i = 0; s->width == 2 && i < count; i++)
        ids[i] = halves[i] - (s->is_signed && halves[i] > INT16_MAX ? 1 << 16 : 0);
    if (s->width == 4)
        memcpy(ids, data, (size_t)count * sizeof *ids);
    for (int64_t i = 0; s->width == 8 && i < count; i++)
        ids[i] = longs[i] > INT32_MAX ? (int32_t)(longs[i] | UINT32_C(1) << 31) : (int32_t)longs[i];
}

th_status stream_read(const struct stream *stream, int64_t first, int64_t count, int32_t *ids,
                      th_error *error)
{
    _Alignas(uint64_t) char piece[1 << 16];
    for (int64_t done = 0, some; done < count; done += some) {
        const struct segment *segment = stream_segment(stream, first + done);
        some = th_min(th_min(count - done, segment->start + segment->count - first - done),
                      (int64_t)sizeof piece / segment->width);
        TH_TRY(segment_read(segment, first + done, some, piece, error));
        segment_widen(segment, piece, some, ids + done);
    }
    return TH_OK;
}

const char *stream_place(struct stream *stream, int64_t index)
{
    const struct segment *segment = stream_segment(stream, index);
    char piece[1 << 14] = "";
    int64_t line = 1;
    if (!segment->is_text)
        return th_arena_printf(&stream->arena, "%s, at index %lld of its tokens",
                               segment->origin ? segment->origin : segment->path,
                               (long long)(index - segment->start));
    for (int64_t at = segment->start; at < index; at += (int64_t)sizeof piece) {
        int64_t some = th_min(sizeof piece, index - at);
        if (segment_read(segment, at, some, piece, &(th_error){0}) != TH_OK)
            return segment->path;
        line += count_newlines(piece, some);
    }
    return th_arena_printf(&stream->arena, "%s:%lld", segment->path, (long long)line);
}
