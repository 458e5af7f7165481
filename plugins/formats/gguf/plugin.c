/* An export to NAME.gguf, with NAME.Modelfile beside it. */
#include "network.h"
#include "runner.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/drafts.h>

#define EXTENSION ".gguf"
#define WRITER_KEY "trainhost.version"

enum { QUANTIZATION_VERSION = 2 }; /* of the blocks' layout */

struct exporter {
    const th_host *host;
    const th_export *request;
    th_arena arena;
    const struct encoding *type;
    struct network network;
    struct metadata metadata;
    th_drafts drafts;
};

/* Whether trainhost wrote the file, and as the same kind. The first three keys say so. */
static bool is_like_this_export(const th_export *request)
{
    char start[256];
    FILE *file = fopen(request->path, "rbe");
    if (!file)
        return false;
    size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    const char *mark = memmem(start, size, WRITER_KEY, strlen(WRITER_KEY));
    return mark && (memmem(start, (size_t)(mark - start), "adapter", strlen("adapter")) != NULL) ==
                       request->adapter;
}

/* Anything but an earlier export might be someone's only copy. */
static th_status check_replaceable(struct exporter *e, const char *modelfile, th_error *error)
{
    const th_export *request = e->request;
    if (request->overwrite)
        return TH_OK;
    if (th_path_exists(request->path) && !is_like_this_export(request))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: exists, and is not from an export like this one; choose another name, "
                       "or add --overwrite",
                       request->path);
    if (th_path_exists(modelfile) && !is_unedited_modelfile(modelfile, &e->arena))
        return e->arena.failed ? th_out_of_memory(error)
                               : th_fail(error, TH_BAD_INPUT,
                                         "%s: exists, and was edited or is not from an export; "
                                         "rename it, or add --overwrite",
                                         modelfile);
    return TH_OK;
}

/* llama.cpp computes with vectors only in float32. The output layer suffers most from 4 bits, so it
 * keeps 8. Returns how many tensors have rows that are not whole blocks, and so stay in float16. */
static int choose_types(struct network *n, const struct encoding *wanted)
{
    const char *head = n->generates && n->ties_head ? "token_embd.weight" : "output.weight";
    int uneven = 0;
    for (struct tensor *t = n->tensors; t < n->tensors + n->tensor_count; t++) {
        t->type =
            wanted == &encodings[Q4_0] && strcmp(t->name, head) == 0 ? &encodings[Q8_0] : wanted;
        if (t->exact || t->shape.rank == 1) {
            t->type = &encodings[FLOAT32];
        } else if (t->columns % t->type->block != 0) {
            t->type = &encodings[FLOAT16];
            uneven++;
        }
    }
    return uneven;
}

static th_status gather_metadata(struct exporter *e, const struct exported *model, th_error *error)
{
    struct metadata *m = &e->metadata;
    const struct network *n = &e->network;
    put_string(m, "general.architecture", n->is->name);
    put_string(m, "general.type", e->request->adapter ? "adapter" : "model");
    put_string(m, WRITER_KEY, th_version());
    put_uint32(m, "general.file_type", e->type->file_type);
    put_uint32(m, "general.quantization_version", QUANTIZATION_VERSION);
    if (e->request->adapter) {
        describe_adapter(n, m);
        return TH_OK;
    }
    add_bytes(m, n->metadata.bytes, n->metadata.size);
    m->count += n->metadata.count;
    return put_tokenizer(model, m, error);
}

static void report(const struct exporter *e, int uneven)
{
    const struct network *n = &e->network;
    const th_export *request = e->request;
    if (uneven)
        e->host->log(TH_WARNING,
                     "%d of %d tensors are in float16, since %s needs rows that are a multiple of "
                     "%lld wide",
                     uneven, n->tensor_count, e->type->name, (long long)e->type->block);
    if (n->shortened && !request->adapter)
        e->host->log(TH_WARNING,
                     "The file's context length is %lld, not %lld: beyond that, llama.cpp's %s "
                     "differs from this model, since %s",
                     (long long)n->context, (long long)n->info->max_length, n->is->name,
                     n->shortened);
    if (n->unlike_in_ollama)
        e->host->log(TH_WARNING,
                     "Ollama's own code for %s does not follow this model.%s; run the file with "
                     "llama.cpp",
                     n->is->name, n->unlike_in_ollama);
    if (th_config_get(n->params, "default_prompt"))
        e->host->log(TH_WARNING, "GGUF has no model.default_prompt, so put it before each text");
    if (request->adapter && th_config_is(n->params, "quantize", "nf4"))
        e->host->log(TH_WARNING, "The adapter was trained on nf4 weights, which GGUF has no type "
                                 "for; for the answers of this run, leave out --adapter");
    bool merged = th_config_get(n->params, "lora_params") && !request->adapter;
    e->host->log(TH_INFO, "Exported %sa GGUF %s model in %s%s to %s",
                 request->adapter ? "a LoRA adapter for " : "", n->is->name, e->type->name,
                 merged ? ", with LoRA merged," : "", request->path);
}

static th_status write_files(struct exporter *e, th_error *error)
{
    const th_export *request = e->request;
    struct network *n = &e->network;
    if (request->adapter)
        TH_TRY(check_adapter(e->host, request, &e->arena, error));
    TH_TRY(describe_network(request, &e->arena, n, error));
    int uneven = choose_types(n, e->type);

    struct exported model = {e->host,    request,     &e->arena, n->is->name, n->info->vocabulary,
                             n->context, n->generates};
    const char *modelfile = NULL;
    TH_TRY(gather_metadata(e, &model, error));
    TH_TRY(make_modelfile(&model, &modelfile, error));
    if (e->arena.failed)
        return th_out_of_memory(error);
    th_path beside = th_path_of("%.*s.Modelfile", (int)(strlen(request->path) - strlen(EXTENSION)),
                                request->path);
    TH_TRY(check_replaceable(e, beside.text, error));

    FILE *stream;
    if (modelfile) {
        TH_TRY(th_drafts_add(&e->drafts, beside.text, &stream, error));
        fputs(modelfile, stream);
    } else {
        TH_TRY(th_drafts_remove(&e->drafts, beside.text, error));
    }
    TH_TRY(th_drafts_add(&e->drafts, request->path, &stream, error));
    TH_TRY(write_file(e->host, n, &e->metadata, stream, error));
    TH_TRY(th_drafts_commit(&e->drafts, error));
    report(e, uneven);
    return TH_OK;
}

static th_status write_export(const th_host *host, const th_export *request, th_error *error)
{
    struct exporter e = {host, request, .type = encodings};
    while (e.type < &encodings[ENCODINGS - 1] && strcmp(e.type->name, request->dtype) != 0)
        e.type++;
    th_status status = write_files(&e, error);
    th_drafts_discard(&e.drafts);
    free(e.metadata.bytes);
    free(e.network.metadata.bytes);
    th_arena_free(&e.arena);
    return status;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_format_table table = {
        {TH_PLUGIN_HEADER(th_format_table, TH_PLUGIN_FORMAT), .name = "gguf",
         .summary = "One file that llama.cpp and Ollama run. It is only exported."},
        .write = write_export,
        .extension = EXTENSION,
        .dtypes = "float32|float16|bfloat16|q8_0|q4_0",
    };
    return &table.plugin;
}
