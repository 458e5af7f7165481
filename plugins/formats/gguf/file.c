/* The file's layout, from version 3 of the specification: a header, the metadata, a directory of
 * the tensors, and their data, each at a multiple of 32 bytes. */
#include "network.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/progress.h>

enum { GGUF_VERSION = 3, ALIGNMENT = 32, CHUNK = 1 << 20 /* values that are encoded at once */ };

struct output {
    FILE *stream;
    const char *path;
    float *values;  /* of one part */
    uint8_t *bytes; /* of one chunk */
    int64_t written;
    th_progress_bar bar;
};

static th_status emit(struct output *out, const void *data, int64_t bytes, th_error *error)
{
    if (fwrite(data, 1, (size_t)bytes, out->stream) != (size_t)bytes)
        return th_fail_errno(error, TH_FAILED, out->path, "write");
    out->written += bytes;
    return TH_OK;
}

static th_status align(struct output *out, th_error *error)
{
    static const char zeros[ALIGNMENT];
    return emit(out, zeros, th_round_up(out->written, ALIGNMENT) - out->written, error);
}

/* Returns the size of their data. */
static int64_t add_directory(const struct network *n, struct metadata *m)
{
    int64_t offset = 0;
    for (const struct tensor *t = n->tensors; t < n->tensors + n->tensor_count; t++) {
        add_string(m, t->name, strlen(t->name));
        add_int32(m, t->shape.rank);
        for (int axis = t->shape.rank - 1; axis >= 0; axis--)
            add_int64(m, t->shape.dims[axis]);
        add_int32(m, t->type->number);
        add_int64(m, offset);
        offset += th_round_up(encoded_bytes(t->type, th_elements(t->shape)), ALIGNMENT);
    }
    return offset;
}

static th_status write_header(struct output *out, const struct network *n, const struct metadata *m,
                              th_error *error)
{
    TH_TRY(emit(out, "GGUF", 4, error));
    TH_TRY(emit(out, &(int32_t){GGUF_VERSION}, 4, error));
    TH_TRY(emit(out, &(int64_t){n->tensor_count}, 8, error));
    TH_TRY(emit(out, &m->count, 8, error));
    TH_TRY(emit(out, m->bytes, (int64_t)m->size, error));
    return align(out, error);
}

static th_status refuse_values(const struct output *out, const struct tensor *t, int64_t first,
                               int64_t count, th_error *error)
{
    if (encode_in_parallel(&encodings[BFLOAT16], out->values + first, count, out->bytes))
        return th_fail(error, TH_BAD_INPUT, "%s has values too large for %s; use --dtype bfloat16",
                       t->name, t->type->name);
    return th_fail(error, TH_BAD_INPUT,
                   "%s has values that are infinite or NaN; export an earlier checkpoint", t->name);
}

static th_status write_tensor(struct output *out, const struct network *n, const struct tensor *t,
                              th_error *error)
{
    for (const struct part *part = t->parts; part < t->parts + t->part_count; part++) {
        TH_TRY(read_part(n, t, part, out->values, error));
        for (int64_t first = 0, all = part->rows * t->columns; first < all; first += CHUNK) {
            int64_t count = th_min(CHUNK, all - first);
            if (!encode_in_parallel(t->type, out->values + first, count, out->bytes))
                return refuse_values(out, t, first, count, error);
            TH_TRY(emit(out, out->bytes, encoded_bytes(t->type, count), error));
            th_bar_show(&out->bar, out->written);
        }
    }
    return align(out, error);
}

th_status write_file(const th_host *host, const struct network *n, struct metadata *m, FILE *stream,
                     th_error *error)
{
    int64_t room = 1, data_bytes = add_directory(n, m);
    for (const struct tensor *t = n->tensors; t < n->tensors + n->tensor_count; t++)
        for (int i = 0; i < t->part_count; i++)
            room = th_max(room, room_for(t, &t->parts[i]));
    struct output out = {stream, n->request->path, malloc((size_t)room * sizeof(float)),
                         malloc((size_t)encoded_bytes(&encodings[FLOAT32], CHUNK)),
                         .bar = th_bar_start(host, "Exporting", 0, (int64_t)m->size + data_bytes)};
    th_status status = out.values && out.bytes && !m->failed ? write_header(&out, n, m, error)
                                                             : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < n->tensor_count; i++)
        status = write_tensor(&out, n, &n->tensors[i], error);
    th_bar_end(&out.bar);
    free(out.values);
    free(out.bytes);
    return status;
}
