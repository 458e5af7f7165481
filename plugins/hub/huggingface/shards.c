/* The safetensors files of a folder: one, or those that an index lists. */
#include "huggingface.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>
#include <xxhash.h>

th_status shards_add(struct shards *shards, const char *path, th_arena *arena, th_error *error)
{
    for (int i = 0; i < shards->count; i++)
        if (strcmp(shards->items[i].file.path, path) == 0)
            return TH_OK;
    struct shard *items = th_arena_grow(arena, shards->items, shards->count, sizeof *items);
    if (!items)
        return th_out_of_memory(error);
    shards->items = items;
    struct shard *shard = &items[shards->count++];
    th_error problem = {0};
    if (th_safetensors_open(&shard->file, path, &problem) != TH_OK)
        return th_fail(error, problem.status,
                       "%s; get the file again (in a git clone, with git lfs pull)",
                       problem.message);
    shard->used = th_arena_alloc(arena, (size_t)shard->file.tensor_count + 1);
    return shard->used ? TH_OK : th_out_of_memory(error);
}

static th_status add_listed(struct shards *shards, const char *folder, const char *index,
                            th_arena *arena, th_error *error)
{
    json_t *root, *file;
    TH_TRY(th_json_read(index, &root, error));
    json_t *map = json_object_get(root, "weight_map");
    th_status status = TH_OK;
    if (json_object_size(map) == 0)
        status = th_fail(error, TH_BAD_INPUT, "%s: has no weight_map; get the file again", index);
    const char *name;
    json_object_foreach (map, name, file) {
        if (status == TH_OK && !json_is_string(file))
            status = th_fail(error, TH_BAD_INPUT, "%s: names no file for %s", index, name);
        if (status == TH_OK && strstr(th_path_of("/%s/", json_string_value(file)).text, "/../"))
            status =
                th_fail(error, TH_BAD_INPUT, "%s: %s is outside the folder; get the file again",
                        index, json_string_value(file));
        if (status == TH_OK)
            status = shards_add(shards, th_path_of("%s/%s", folder, json_string_value(file)).text,
                                arena, error);
    }
    json_decref(root);
    return status;
}

static th_status refuse(const char *folder, th_arena *arena, th_error *error)
{
    const char **names;
    int count;
    TH_TRY(th_list_folder(arena, folder, &names, &count, error));
    for (int i = 0; i < count; i++)
        if (fnmatch("@(pytorch_model*.bin|*.pt|*.pth|*.ckpt)", names[i], FNM_EXTMATCH) == 0)
            return th_fail(
                error, TH_BAD_INPUT,
                "%s/%s: is a Python pickle, which trainhost does not read; load the model "
                "in transformers and call save_pretrained, which writes " WEIGHTS_FILE,
                folder, names[i]);
    return th_fail(error, TH_NOT_FOUND,
                   "%s: has no " WEIGHTS_FILE " and no " INDEX_FILE "; add the weights", folder);
}

th_status shards_open(struct shards *shards, const char *folder, th_arena *arena, th_error *error)
{
    th_path single = th_path_of("%s/" WEIGHTS_FILE, folder),
            index = th_path_of("%s/" INDEX_FILE, folder);
    *shards = (struct shards){0};
    if (th_path_exists(single.text))
        return shards_add(shards, single.text, arena, error);
    return th_path_exists(index.text) ? add_listed(shards, folder, index.text, arena, error)
                                      : refuse(folder, arena, error);
}

th_status shards_fingerprint(const struct shards *shards, uint64_t *fingerprint, th_error *error)
{
    char start[1 << 12];
    *fingerprint = 0;
    for (const struct shard *shard = shards->items; shard < shards->items + shards->count; shard++)
        for (int i = 0; i < shard->file.tensor_count; i++) {
            int64_t bytes = th_min(sizeof start, shard->file.tensors[i].bytes);
            TH_TRY(
                th_safetensors_read(&shard->file, &shard->file.tensors[i], 0, bytes, start, error));
            *fingerprint += XXH3_64bits(start, (size_t)bytes);
        }
    return TH_OK;
}

void shards_close(struct shards *shards)
{
    while (shards->count > 0)
        th_safetensors_close(&shards->items[--shards->count].file);
}

/* ---- Writing them, as transformers' save_pretrained does */

bool is_shard_name(const char *name)
{
    return fnmatch("model-+([0-9])-of-+([0-9]).safetensors", name, FNM_EXTMATCH) == 0;
}

static th_path shard_name(const struct shard_writer *w, int number)
{
    return w->count == 1 ? th_path_of("%s", w->name)
                         : th_path_of("model-%05d-of-%05d.safetensors", number + 1, w->count);
}

/* The tensor after the last of the file that starts with `first`. */
static int end_of_shard(const struct shard_writer *w, int first)
{
    const th_stored_tensor *tensors = w->content->tensors;
    int end = first + 1;
    while (end < w->content->tensor_count &&
           tensors[end].offset + tensors[end].bytes - tensors[first].offset <= w->most_bytes)
        end++;
    return end;
}

/* Null if memory runs out. */
static char *index_text(const struct shard_writer *w)
{
    json_t *map = json_object();
    json_int_t bytes = 0, parameters = 0;
    int failed = 0;
    for (int shard = 0, i = 0; shard < w->count; shard++)
        for (int end = end_of_shard(w, i); i < end; i++) {
            const th_stored_tensor *tensor = &w->content->tensors[i];
            failed |=
                json_object_set_new(map, tensor->name, json_string(shard_name(w, shard).text));
            bytes += tensor->bytes;
            parameters += th_elements(tensor->shape);
        }
    json_t *index = json_pack("{s:{s:I, s:I}, s:o}", "metadata", "total_parameters", parameters,
                              "total_size", bytes, "weight_map", map);
    char *text = failed ? NULL : th_json_text(index, JSON_INDENT(2));
    json_decref(index);
    return text;
}

th_status shards_begin(struct shard_writer *w, th_error *error)
{
    for (int first = 0; first < w->content->tensor_count; first = end_of_shard(w, first))
        w->count++;
    if (w->count <= 1)
        return TH_OK;
    FILE *stream;
    TH_TRY(th_drafts_add(w->drafts, th_path_of("%s/" INDEX_FILE, w->folder).text, &stream, error));
    char *text = index_text(w);
    if (!text)
        return th_out_of_memory(error);
    fprintf(stream, "%s\n", text);
    free(text);
    return TH_OK;
}

static th_status begin_shard(struct shard_writer *w, th_error *error)
{
    w->path = th_path_of("%s/%s", w->folder, shard_name(w, w->begun++).text);
    w->end = end_of_shard(w, w->next);
    TH_TRY(th_drafts_add(w->drafts, w->path.text, &w->stream, error));
    const th_stored_tensor *first = &w->content->tensors[w->next];
    th_safetensors shard = {w->end - w->next, w->content->metadata_count,
                            .metadata = w->content->metadata};
    if (!(shard.tensors = malloc((size_t)shard.tensor_count * sizeof *first)))
        return th_out_of_memory(error);
    for (int i = 0; i < shard.tensor_count; i++) {
        shard.tensors[i] = first[i];
        shard.tensors[i].offset -= first->offset;
    }
    th_status status = th_safetensors_write_header(&shard, w->stream, error);
    free(shard.tensors);
    return status;
}

th_status shards_write(struct shard_writer *w, const void *data, int64_t bytes, th_error *error)
{
    for (int64_t done = 0; done < bytes; w->next++) {
        if (w->next == w->end)
            TH_TRY(begin_shard(w, error));
        size_t own = (size_t)w->content->tensors[w->next].bytes;
        if (fwrite((const char *)data + done, 1, own, w->stream) != own)
            return th_fail_errno(error, TH_FAILED, w->path.text, "write");
        done += (int64_t)own;
    }
    return TH_OK;
}
