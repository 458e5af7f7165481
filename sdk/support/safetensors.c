/* Reading and writing safetensors headers.
 *
 * The format has no quantised types. Such a tensor is written as U8, and an entry of the metadata
 * gives its real type and shape, as in "quantized/NAME": "NF4 11 37". Callers never see that. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <trainhost/json.h>
#include <trainhost/safetensors.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 * 1000 * 1000 }; /* the format's own limit */

#define QUANTIZED_PREFIX "quantized/"

/* The quantised type with this name, or else TH_F32. */
static th_type quantized_type(const char *name)
{
    return strcmp(name, "NF4") == 0 ? TH_NF4 : strcmp(name, "Q8") == 0 ? TH_Q8 : TH_F32;
}

bool th_holds_floats(const th_stored_tensor *tensor)
{
    return strcmp(tensor->type, "F32") == 0 || strcmp(tensor->type, "F16") == 0 ||
           strcmp(tensor->type, "BF16") == 0 || th_is_quantized(quantized_type(tensor->type));
}

static int64_t element_bytes(const char *type)
{
    static const struct {
        const char *name;
        int bytes;
    } types[] = {{"F32", 4}, {"BF16", 2}, {"F16", 2},  {"F64", 8},     {"I64", 8},
                 {"U64", 8}, {"I32", 4},  {"U32", 4},  {"I16", 2},     {"U16", 2},
                 {"I8", 1},  {"U8", 1},   {"BOOL", 1}, {"F8_E4M3", 1}, {"F8_E5M2", 1}};
    for (int i = 0; i < TH_COUNT(types); i++)
        if (strcmp(types[i].name, type) == 0)
            return types[i].bytes;
    return 0;
}

/* This avoids json_unpack, whose lack of memory would look like a damaged file. */
static bool read_entry(th_arena *arena, const json_t *entry, th_stored_tensor *tensor)
{
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    if (!type || element_bytes(type) == 0 || !json_is_array(shape) ||
        json_array_size(offsets) != 2 || !json_is_integer(json_array_get(offsets, 0)) ||
        !json_is_integer(json_array_get(offsets, 1)))
        return false;
    int64_t begin = json_integer_value(json_array_get(offsets, 0));
    int64_t end = json_integer_value(json_array_get(offsets, 1));
    if (begin < 0 || end < begin)
        return false;
    int64_t bytes = element_bytes(type);
    tensor->shape.rank = (int)json_array_size(shape);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const json_t *dim = json_array_get(shape, (size_t)axis);
        tensor->shape.dims[axis] = json_integer_value(dim);
        if (!json_is_integer(dim) || tensor->shape.dims[axis] < 0 ||
            __builtin_mul_overflow(bytes, tensor->shape.dims[axis], &bytes))
            return false;
    }
    tensor->type = th_arena_printf(arena, "%s", type);
    tensor->offset = begin;
    tensor->bytes = end - begin;
    return bytes == tensor->bytes;
}

/* Gives a tensor of bytes the type and shape that `text` states. False if they do not match. */
static bool read_quantized(th_arena *arena, const char *text, th_stored_tensor *tensor)
{
    size_t length = strcspn(text, " ");
    const char *name = th_arena_printf(arena, "%.*s", (int)length, text);
    th_shape shape = TH_SCALAR;
    int64_t count = 1;
    char *end;
    for (text += length; *text == ' ' && shape.rank < TH_MAX_RANK; text = end) {
        int64_t dim = shape.dims[shape.rank++] = strtoll(text, &end, 10);
        if (dim < 1 || __builtin_mul_overflow(count, dim, &count) || count > INT64_MAX / 4)
            return false;
    }
    th_type type = quantized_type(name);
    if (*text || !th_is_quantized(type) || strcmp(tensor->type, "U8") != 0)
        return false;
    tensor->type = name;
    tensor->shape = shape;
    return tensor->bytes == th_bytes_of(type, count);
}

static th_status damaged(const th_safetensors *file, const char *cause, th_error *error)
{
    return th_fail(error, TH_DAMAGED, "%s: damaged, or not a safetensors file: %s", file->path,
                   cause);
}

static th_status read_entries(th_safetensors *file, json_t *header, th_error *error)
{
    th_arena *arena = &file->arena;
    json_t *metadata = json_object_get(header, "__metadata__"), *value;
    file->tensors = th_arena_alloc(arena, json_object_size(header) * sizeof *file->tensors);
    file->metadata = th_arena_alloc(arena, json_object_size(metadata) * sizeof *file->metadata);
    if (arena->failed)
        return th_out_of_memory(error);
    const char *key;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return damaged(file, "its metadata is not all text", error);
        file->metadata[file->metadata_count++] =
            (th_metadata){th_arena_printf(arena, "%s", key),
                          th_arena_printf(arena, "%s", json_string_value(value))};
    }
    json_object_foreach (header, key, value) {
        if (value == metadata)
            continue;
        th_stored_tensor *tensor = &file->tensors[file->tensor_count++];
        tensor->name = th_arena_printf(arena, "%s", key);
        if (json_array_size(json_object_get(value, "shape")) > TH_MAX_RANK)
            return th_fail(error, TH_DAMAGED,
                           "%s: %s has more than %d axes, which no model here has", file->path, key,
                           TH_MAX_RANK);
        if (!read_entry(arena, value, tensor))
            return damaged(file, th_arena_printf(arena, "the entry of %s is wrong", key), error);
    }
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static int by_offset(const void *a, const void *b)
{
    const th_stored_tensor *x = a, *y = b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->bytes > y->bytes) - (x->bytes < y->bytes);
}

/* Tensors and metadata both start with their name. */
static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static th_status check_coverage(th_safetensors *file, int64_t data_bytes, th_error *error)
{
    qsort(file->tensors, (size_t)file->tensor_count, sizeof *file->tensors, by_offset);
    int64_t end = 0;
    for (int i = 0; i < file->tensor_count; i++) {
        if (file->tensors[i].offset != end)
            return damaged(file, "its tensors overlap or leave a gap", error);
        end += file->tensors[i].bytes;
    }
    if (end != data_bytes)
        return damaged(file, end > data_bytes ? "it is cut short" : "it has bytes past its end",
                       error);
    return TH_OK;
}

/* False if memory runs out. Jansson may then drop a character and go on, which a checksum would
 * take for damage; only a second parse shows that. `*header` is null if the text is not JSON. */
static bool parse_header(const char *text, size_t length, json_t **header)
{
    *header = th_json_parse(text, length, JSON_REJECT_DUPLICATES, NULL);
    if (!*header && errno == ENOMEM)
        return false;
    json_t *again = th_json_parse(text, length, JSON_REJECT_DUPLICATES, NULL);
    bool agree = *header ? json_equal(*header, again) : !again;
    json_decref(again);
    if (!agree)
        json_decref(*header);
    return agree;
}

static th_status read_header(th_safetensors *file, int64_t size, th_error *error)
{
    uint64_t length = 0;
    if (size < LENGTH_BYTES)
        return damaged(file, size ? "it is cut short" : "it is empty", error);
    TH_TRY(th_read_at(file->file, file->path, &length, LENGTH_BYTES, 0, error));
    if (length > (uint64_t)size - LENGTH_BYTES)
        return damaged(file, "its header's length is wrong", error);
    if (length > MAX_HEADER_BYTES)
        return damaged(file, "its header is over the format's limit of 100 MB", error);
    char *text = th_arena_alloc(&file->arena, length);
    if (!text)
        return th_out_of_memory(error);
    TH_TRY(th_read_at(file->file, file->path, text, (int64_t)length, LENGTH_BYTES, error));
    file->data_start = LENGTH_BYTES + (int64_t)length;

    json_t *header;
    if (!parse_header(text, length, &header))
        return th_out_of_memory(error);
    th_status status = json_is_object(header) ? read_entries(file, header, error)
                                              : damaged(file, "its header is not JSON", error);
    json_decref(header);
    return status;
}

/* Applies the entries of quantised tensors, and takes them out of the metadata. */
static th_status find_quantized(th_safetensors *file, th_error *error)
{
    int kept = 0;
    for (int i = 0; i < file->metadata_count; i++) {
        th_metadata entry = file->metadata[i];
        const th_stored_tensor *tensor =
            strncmp(entry.key, QUANTIZED_PREFIX, strlen(QUANTIZED_PREFIX)) == 0
                ? th_safetensors_find(file, entry.key + strlen(QUANTIZED_PREFIX))
                : NULL;
        if (!tensor)
            file->metadata[kept++] = entry;
        else if (!read_quantized(&file->arena, entry.value, &file->tensors[tensor - file->tensors]))
            return file->arena.failed
                       ? th_out_of_memory(error)
                       : damaged(file, th_path_of("its metadata is wrong for %s", entry.key).text,
                                 error);
    }
    file->metadata_count = kept;
    return TH_OK;
}

th_status th_safetensors_open(th_safetensors *file, const char *path, th_error *error)
{
    *file = (th_safetensors){.file = open(path, O_RDONLY | O_CLOEXEC)};
    struct stat about;
    if (file->file < 0 || fstat(file->file, &about) != 0)
        return th_fail_errno(error, errno == ENOENT ? TH_NOT_FOUND : TH_BAD_INPUT, path, "open");
    file->path = th_arena_printf(&file->arena, "%s", path);
    TH_TRY(read_header(file, about.st_size, error));
    TH_TRY(check_coverage(file, about.st_size - file->data_start, error));
    qsort(file->tensors, (size_t)file->tensor_count, sizeof *file->tensors, by_name);
    qsort(file->metadata, (size_t)file->metadata_count, sizeof *file->metadata, by_name);
    return find_quantized(file, error);
}

void th_safetensors_close(th_safetensors *file)
{
    if (file->path && file->file >= 0)
        close(file->file);
    th_arena_free(&file->arena);
    *file = (th_safetensors){0};
}

const th_stored_tensor *th_safetensors_find(const th_safetensors *file, const char *name)
{
    return bsearch(&name, file->tensors, (size_t)file->tensor_count, sizeof *file->tensors,
                   by_name);
}

const char *th_safetensors_metadata(const th_safetensors *file, const char *key)
{
    const th_metadata *entry = bsearch(&key, file->metadata, (size_t)file->metadata_count,
                                       sizeof *file->metadata, by_name);
    return entry ? entry->value : NULL;
}

th_status th_safetensors_read(const th_safetensors *file, const th_stored_tensor *tensor,
                              int64_t offset, int64_t bytes, void *data, th_error *error)
{
    return th_read_at(file->file, file->path, data, bytes,
                      file->data_start + tensor->offset + offset, error);
}

/* Reads whole blocks, since `first` may lie inside one. */
static th_status read_blocks(const th_safetensors *file, const th_stored_tensor *tensor,
                             int64_t first, int64_t count, float *values, th_error *error)
{
    enum { RUN = 1 << 14 };
    th_type type = quantized_type(tensor->type);
    th_q8_block blocks[RUN / TH_QUANTIZED_BLOCK]; /* the larger kind */
    for (int64_t at = first, end = first + count; at < end;) {
        int64_t start = at - at % TH_QUANTIZED_BLOCK, stop = th_min(start + RUN, end);
        TH_TRY(th_safetensors_read(file, tensor, th_bytes_of(type, start),
                                   th_bytes_of(type, stop - start), blocks, error));
        for (; at < stop; at++)
            values[at - first] = (float)th_read_element(type, blocks, at - start);
    }
    return TH_OK;
}

th_status th_safetensors_read_floats(const th_safetensors *file, const th_stored_tensor *tensor,
                                     int64_t first, int64_t count, float *values, th_error *error)
{
    bool half = strcmp(tensor->type, "F16") == 0;
    if (strcmp(tensor->type, "F32") == 0)
        return th_safetensors_read(file, tensor, 4 * first, 4 * count, values, error);
    if (th_is_quantized(quantized_type(tensor->type)))
        return read_blocks(file, tensor, first, count, values, error);
    if (!th_holds_floats(tensor))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: %s is %s; save the model as float32, float16 or bfloat16", file->path,
                       tensor->name, tensor->type);
    enum { RUN = 1 << 15 };
    uint16_t narrow[RUN];
    for (int64_t done = 0; done < count; done += RUN) {
        int64_t some = th_min(RUN, count - done);
        TH_TRY(th_safetensors_read(file, tensor, 2 * (first + done), 2 * some, narrow, error));
        for (int64_t i = 0; half && i < some; i++)
            values[done + i] = th_f16_to_float(narrow[i]);
        for (int64_t i = 0; !half && i < some; i++)
            memcpy(values + done + i, &(uint32_t){(uint32_t)narrow[i] << 16}, sizeof(float));
    }
    return TH_OK;
}

static json_t *entry_json(const th_stored_tensor *tensor)
{
    json_t *shape = json_array();
    int failed = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        failed |= json_array_append_new(shape, json_integer(tensor->shape.dims[axis]));
    if (failed) {
        json_decref(shape);
        return NULL;
    }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->type, "shape", shape, "data_offsets",
                     (json_int_t)tensor->offset, (json_int_t)tensor->offset + tensor->bytes);
}

/* Returns nonzero if memory has run out. */
static int add_entry(json_t *header, json_t *metadata, th_stored_tensor tensor)
{
    int failed = 0;
    if (th_is_quantized(quantized_type(tensor.type))) {
        th_path text = th_path_of("%s", tensor.type);
        for (int axis = 0; axis < tensor.shape.rank; axis++)
            text = th_path_of("%s %lld", text.text, (long long)tensor.shape.dims[axis]);
        failed = json_object_set_new(metadata, th_path_of(QUANTIZED_PREFIX "%s", tensor.name).text,
                                     json_string(text.text));
        tensor.type = "U8";
        tensor.shape = TH_SHAPE(tensor.bytes);
    }
    return failed | json_object_set_new(header, tensor.name, entry_json(&tensor));
}

th_status th_safetensors_write_header(const th_safetensors *content, FILE *stream, th_error *error)
{
    json_t *header = json_object(), *metadata = json_object();
    int failed = 0;
    for (int i = 0; i < content->metadata_count; i++)
        failed |= json_object_set_new(metadata, content->metadata[i].key,
                                      json_string(content->metadata[i].value));
    failed |= json_object_set(header, "__metadata__", metadata);
    for (int i = 0; i < content->tensor_count; i++)
        failed |= add_entry(header, metadata, content->tensors[i]);
    json_decref(metadata);
    char *text = failed ? NULL : th_json_text(header, JSON_COMPACT);
    json_decref(header);
    if (!text)
        return th_out_of_memory(error);
    /* Spaces after the JSON keep the data aligned. */
    int64_t length = th_round_up((int64_t)strlen(text), LENGTH_BYTES);
    fwrite(&length, LENGTH_BYTES, 1, stream);
    fprintf(stream, "%-*s", (int)length, text);
    free(text);
    return TH_OK;
}
