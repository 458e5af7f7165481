/* Finding each of a job's weights among a folder's tensors, and reading it in our layout. */
#include "sentence/sentence.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/group.h>
#include <trainhost/hub.h>
#include <trainhost/lora.h>

enum { MOST_LISTED = 48 };

/* What transformers saves beside the weights, and computes again when it loads. */
#define BUFFERS "*.@(@(attn|attention).?(masked_)bias|inv_freq|position_ids|decoder.bias)"
/* What a folder may hold beside its language model: vision, and multi-token prediction. */
#define OTHER_MODELS "?(model.)@(vision_tower|multi_modal_projector|visual|mtp).*"

struct source {
    struct shard *shard;
    const th_stored_tensor *tensor; /* null if the weight is new */
    const th_module *module;
    bool renamed; /* it was found by the module's other name */
    int layer;    /* of experts, which may have a tensor each and are found again when read */
    int64_t first_row, rows; /* where the weight starts in the tensor, and all its parts' rows */
};

struct th_import {
    th_arena arena;
    const th_host *host;
    const char *folder;
    th_built built;
    th_published published;
    bool tied; /* by its config */
    bool multimodal;
    bool whole; /* nothing may be newly initialised */
    struct peft_folder peft;
    int64_t first_new, new_tokens; /* the ids that the folder's tokenizer lacks */
    struct shards shards;
    struct shards *dense; /* the file of each of an embedder's dense layers */
    int dense_count;
    struct source *sources; /* by state */
};

struct list {
    const char *text;
    int count;
};

static void list_add(th_arena *arena, struct list *list, const char *name)
{
    if (list->count++ < MOST_LISTED)
        list->text = list->text ? th_arena_printf(arena, "%s, %s", list->text, name)
                                : th_arena_printf(arena, "%s", name);
    else if (list->count == MOST_LISTED + 1)
        list->text = th_arena_printf(arena, "%s and more", list->text);
}

static struct source find_as_theirs(const th_import *im, const th_module *module, int number,
                                    const char *leaf)
{
    bool is_dense = module == *dense_family.modules;
    const th_family *family = is_dense ? &dense_family : im->published.family;
    const struct shards *shards = is_dense ? &im->dense[number] : &im->shards;
    /* Norms that came from TensorFlow have its names. */
    const char *leaves[] = {leaf, strcmp(leaf, "weight") == 0 ? "gamma" : "beta"};
    /* A bare trunk has no prefix, and the rest are those of multimodal folders. */
    const char *own = module->flags & TH_MODULE_UNPREFIXED ? "" : family->prefix;
    const char *prefixes[] = {own, "", "model.language_model.", "language_model.model.",
                              "language_model."};
    int count = im->multimodal ? TH_COUNT(prefixes) : 2;
    for (int i = 0; i < count * TH_COUNT(leaves); i++) {
        th_path usual = their_name(family, module, number, leaves[i / count]);
        th_path name = th_path_of("%s%s", prefixes[i % count], usual.text + strlen(own));
        for (struct shard *shard = shards->items; shard < shards->items + shards->count; shard++) {
            const th_stored_tensor *tensor = th_safetensors_find(&shard->file, name.text);
            if (tensor)
                return (struct source){shard, tensor, module};
        }
    }
    return (struct source){.module = module};
}

static struct source find(const th_import *im, const th_module *module, int number,
                          const char *leaf)
{
    struct source source = find_as_theirs(im, module, number, leaf);
    if (!source.tensor && module->also) {
        th_module renamed = *module;
        renamed.theirs = module->also;
        source = find_as_theirs(im, &renamed, number, leaf);
        source.module = module;
        /* transformers loads a block's modules, such as routers, under either name. */
        source.renamed = source.tensor && !strchr(module->ours, '#');
    }
    return source;
}

static void mark_used(struct source source)
{
    source.shard->used[source.tensor - source.shard->file.tensors] = true;
}

static th_status compare(struct source a, struct source b, bool *same, th_error *error)
{
    enum { RUN = 1 << 13 };
    float these[RUN], those[RUN];
    int64_t count = th_elements(a.tensor->shape);
    *same = th_same_shape(a.tensor->shape, b.tensor->shape);
    for (int64_t done = 0; *same && done < count; done += RUN) {
        int64_t some = th_min(RUN, count - done);
        TH_TRY(shard_read(a.shard, a.tensor, done, some, these, error));
        TH_TRY(shard_read(b.shard, b.tensor, done, some, those, error));
        for (int64_t i = 0; i < some; i++)
            *same &= these[i] == those[i];
    }
    return TH_OK;
}

/* Tied weights may be stored under either name, or both. */
static th_status consider_twin(th_import *im, struct source *own, th_error *error)
{
    int number;
    const th_module *module = th_find_module(im->published.family, own->module->twin, &number);
    struct source twin = module ? find(im, module, number, "weight") : (struct source){0};
    if (!twin.tensor || !im->tied)
        return TH_OK;
    if (!own->tensor)
        *own = twin;
    if (own->tensor == twin.tensor ||
        th_find_state(im->built.job, our_name(module, number, "weight").text) >= 0)
        return TH_OK;
    bool same;
    TH_TRY(compare(*own, twin, &same, error));
    mark_used(twin);
    return same ? TH_OK
                : th_fail(error, TH_BAD_INPUT,
                          "%s: its config ties %s to %s, but they differ; set "
                          "model.share_embedding_weights to false, or tie_word_embeddings there",
                          im->folder, twin.tensor->name, own->tensor->name);
}

static bool is_transposed(struct source source)
{
    return source.module->flags & TH_MODULE_TRANSPOSED && source.tensor->shape.rank == 2 &&
           !is_packed(source.shard, source.tensor);
}

/* The parts of a fused tensor may differ in size, as queries do from shared keys. */
static void place_among_parts(const th_import *im, struct located at, const th_state *state,
                              struct source *source)
{
    const th_job *job = im->built.job;
    for (int part = 0; part < th_max(1, at.module->parts); part++) {
        const th_module *module = at.module - at.module->part + part;
        int other = th_find_state(job, our_name(module, at.number, at.leaf).text);
        if (module == at.module)
            source->first_row = source->rows;
        source->rows +=
            (other < 0 || module == at.module ? state : job->states[other])->shape.dims[0];
    }
}

static th_status check_shape(const th_import *im, struct source source, const th_state *state,
                             th_error *error)
{
    th_shape wanted = state->shape, found = source.tensor->shape;
    wanted.dims[0] = source.rows;
    if (is_transposed(source) && wanted.rank == 2)
        wanted = TH_SHAPE(wanted.dims[1], wanted.dims[0]);
    int64_t rows = wanted.dims[0];
    if (source.module->flags & TH_MODULE_TABLE && found.rank > 0)
        wanted.dims[0] = found.dims[0];
    if (!th_same_shape(found, wanted))
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: %s is %s, but the config and the params make it %s; leave out the model "
            "keys that change its shape",
            source.shard->file.path, source.tensor->name, th_shape_text(found).text,
            th_shape_text(wanted).text);
    if (rows == im->first_new + im->new_tokens && is_token_table(source.module))
        rows = found.dims[0]; /* import_read adds the rest */
    if (rows > found.dims[0] && im->whole)
        return th_fail(error, TH_BAD_INPUT, "%s: %s has %lld rows, not %lld; train the rest first",
                       im->folder, source.tensor->name, (long long)found.dims[0], (long long)rows);
    if (rows != found.dims[0])
        im->host->log(TH_WARNING, "%s has %lld rows, and %s has %lld: the rest are %s",
                      source.tensor->name, (long long)found.dims[0], state->name, (long long)rows,
                      rows > found.dims[0] ? "newly initialised" : "unused");
    return shard_read(source.shard, source.tensor, 0, 0, &(float){0}, error);
}

/* A merged weight lies close to the code that QLoRA began from, and would round back to it. */
static th_status check_not_merged(struct source source, const th_state *state, th_error *error)
{
    const char *kind = th_safetensors_metadata(&source.shard->file, QUANTIZE_KEY);
    if (!kind || !th_is_quantized(state->type) ||
        strcmp(kind, state->type == TH_NF4 ? "nf4" : "int8") != 0)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: has LoRA merged into %s weights, and quantising it to %s again would round "
                   "the tuning away; set quantize to none, or use the run or its --adapter export",
                   source.shard->file.path, kind, kind);
}

/* Whether a folder in 4 bits gives a quantised weight unchanged. Splitting a tensor, joining
 * experts or reordering heads moves rows, and their blocks survive that only if each lies in one
 * row. */
static th_status check_blocks(const th_import *im, struct source source, const th_state *state,
                              th_error *error)
{
    const th_module *module = source.module;
    const th_config *params = im->built.instance->params;
    TH_TRY(check_not_merged(source, state, error));
    if (state->type != TH_NF4)
        return TH_OK;
    bool is_asked =
        !th_config_get(im->published.params, "quantize") ||
        (im->peft.config && th_safetensors_metadata(&im->peft.weights.items->file, QUANTIZE_KEY)) ||
        th_config_written(params, "quantize") || th_config_written(params, "quantize_skip_modules");
    if (!is_packed(source.shard, source.tensor))
        return is_asked
                   ? TH_OK
                   : th_fail(error, TH_BAD_INPUT,
                             "%s: %s is not in 4 bits, though the quantization_config says so; set "
                             "quantize to nf4 to quantise it too, or to none to expand the rest",
                             source.shard->file.path, source.tensor->name);
    int64_t width = state->shape.dims[state->shape.rank - 1];
    bool moves_rows = module->parts > 1 || module->stacked || module->flags & TH_MODULE_HALVES;
    if (!moves_rows || width % TH_QUANTIZED_BLOCK == 0)
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        "%s: %s has a width of %lld, which its blocks of %d do not divide; set "
        "model.quantize: none, which expands them, or use the model that it was made from",
        source.shard->file.path, source.tensor->name, (long long)width, TH_QUANTIZED_BLOCK);
}

/* No task adds a matrix to a layer that the config has, so one that is missing there is lost. */
static bool is_promised(const th_import *im, struct located at, const th_state *state)
{
    return strchr(at.module->ours, '#') && state->shape.rank == 2 &&
           at.number < th_config_integer(im->published.params, "num_hidden_layers");
}

/* The tensor that holds one expert: its own, or that of all. */
static struct source find_expert(const th_import *im, struct located at, int expert)
{
    th_path name;
    th_module own = expert_module(at.module, expert, &name), all = stacked_module(at.module);
    struct source source = find_as_theirs(im, &own, at.number, "weight");
    if (!source.tensor)
        source = find_as_theirs(im, &all, at.number, "weight");
    source.module = at.module;
    source.layer = at.number;
    return source;
}

static th_status match_experts(const th_import *im, struct located at, const th_state *state,
                               struct source *source, th_error *error)
{
    const int64_t *dims = state->shape.dims;
    for (int expert = 0; expert < dims[0]; expert++) {
        *source = find_expert(im, at, expert);
        if (!source->tensor) {
            th_path name;
            th_module own = expert_module(at.module, expert, &name);
            return th_fail(error, TH_BAD_INPUT, "%s: lacks %s; it is not a whole %s", im->folder,
                           their_name(im->published.family, &own, at.number, "weight").text,
                           im->published.family->architecture);
        }
        bool is_own = has_tensor_per_expert(at.module) && source->tensor->shape.rank != 3;
        th_state whole = {.name = state->name, .shape = TH_SHAPE(dims[1], dims[2])};
        if (!is_own)
            whole.shape = TH_SHAPE(dims[0], dims[1] * th_max(1, at.module->parts), dims[2]);
        struct source plain = {source->shard, source->tensor, &(th_module){""},
                               .rows = whole.shape.dims[0]};
        mark_used(plain);
        TH_TRY(check_shape(im, plain, &whole, error));
        TH_TRY(check_blocks(im, *source, state, error));
    }
    return TH_OK;
}

static th_status match(th_import *im, int number, struct list *fresh, th_error *error)
{
    th_state first_copy = *im->built.job->states[number];
    const char *second = th_within_scope(th_scope_of(&first_copy), TH_SECOND_SCOPE);
    if (second)
        first_copy.name = th_arena_printf(&im->arena, "model/%s", second);
    const th_state *state = &first_copy;
    int dense = dense_number(state);
    bool is_dense = dense >= 0 && dense < im->dense_count;
    const th_family *family = is_dense ? &dense_family : im->published.family;
    struct located at = locate(family, state);
    struct source *source = &im->sources[number];
    if (!at.module) {
        list_add(&im->arena, fresh, state->name);
        return TH_OK;
    }
    if (at.module->stacked && strcmp(at.leaf, "weight") == 0)
        return match_experts(im, at, state, source, error);
    *source = find(im, at.module, at.number, at.leaf);
    bool is_weight = strcmp(at.leaf, "weight") == 0;
    if (at.module->twin && is_weight)
        TH_TRY(consider_twin(im, source, error));
    if (source->tensor && at.module->flags & TH_MODULE_TASK &&
        !th_same_shape(source->tensor->shape, state->shape))
        source->tensor = NULL;
    if (source->tensor) {
        mark_used(*source);
        place_among_parts(im, at, state, source);
        TH_TRY(check_shape(im, *source, state, error));
        return check_blocks(im, *source, state, error);
    }
    th_path name = their_name(family, at.module, at.number, at.leaf);
    if (is_dense && is_weight)
        return th_fail(error, TH_BAD_INPUT, "%s: lacks %s; get the file again",
                       im->dense[dense].items->file.path, name.text);
    if ((at.module->flags & TH_MODULE_ESSENTIAL && is_weight) || is_promised(im, at, state))
        return th_fail(error, TH_BAD_INPUT, "%s: lacks %s%s; it is not a whole %s", im->folder,
                       name.text,
                       im->tied && at.module->twin ? ", and the head that is tied to it" : "",
                       family->architecture);
    if (at.module->part == 0)
        list_add(&im->arena, fresh, name.text);
    return TH_OK;
}

/* ---- A PEFT adapter's tensors, which come before its base's */

/* A module that says how PEFT has laid that tensor out. */
static const th_module *layout_in_adapter(th_import *im, struct located at, const th_state *state)
{
    th_module layout = *at.module;
    layout.flags &= ~(unsigned)TH_MODULE_TABLE;
    if (th_is_adapter(state))
        layout.flags &= ~(unsigned)TH_MODULE_TRANSPOSED;
    if (strcmp(at.leaf, TH_LORA_A) == 0)
        layout.flags = 0;
    layout.flags |= peft_transposes(at) ? TH_MODULE_TRANSPOSED : 0;
    layout.ours = ""; /* a table that is given whole gets no new rows */
    return th_arena_copy(&im->arena, &layout, sizeof layout);
}

static th_status match_in_adapter(th_import *im, int number, const th_stored_tensor *tensor,
                                  th_error *error)
{
    th_state state = *im->built.job->states[number];
    struct located at = locate(im->published.family, &state);
    struct source *source = &im->sources[number];
    struct source replaced = th_is_adapter(&state) || at.module->stacked
                                 ? (struct source){0}
                                 : find(im, at.module, at.number, at.leaf);
    if (replaced.tensor)
        mark_used(replaced);
    *source = (struct source){im->peft.weights.items, tensor, layout_in_adapter(im, at, &state)};
    if (!source->module)
        return th_out_of_memory(error);
    mark_used(*source);
    if (at.module->stacked)
        state.shape = peft_experts_shape(at, state.shape);
    if (at.module->stacked || strcmp(at.leaf, TH_LORA_A) == 0)
        source->rows = state.shape.dims[0];
    else
        place_among_parts(im, at, &state, source);
    return check_shape(im, *source, &state, error);
}

/* Trainable rows may be new, as they start by changing nothing. */
static th_status match_state(th_import *im, int number, struct list *fresh, th_error *error)
{
    const th_state *state = im->built.job->states[number];
    const th_stored_tensor *tensor =
        im->peft.config ? peft_find_state(&im->peft, im->published.family, im->built.job, state)
                        : NULL;
    if (tensor)
        return match_in_adapter(im, number, tensor, error);
    if (!th_is_adapter(state))
        return match(im, number, fresh, error);
    if (!im->peft.config || strcmp(strrchr(state->name, '/') + 1, TH_LORA_ROWS) == 0)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: has nothing for %s; leave out any model.lora_params, or merge the adapter "
                   "first with trainhost export",
                   im->peft.weights.items->file.path, state->name);
}

static bool has_own_tables(const th_import *im)
{
    static const char *const tables[] = {TH_EMBEDDING_WEIGHT, TH_OUTPUT_WEIGHT};
    for (int i = 0; im->peft.config && i < TH_COUNT(tables); i++) {
        int number = th_find_state(im->built.job, tables[i]);
        if (number >= 0 && im->built.job->states[number]->kind == TH_STATE_FROZEN &&
            im->sources[number].shard == im->peft.weights.items)
            return true;
    }
    return false;
}

/* A tied table that the adapter trained apart, or null. */
static const char *retied_table(const th_import *im)
{
    static const char *const layers[] = {TH_OUTPUT_LAYER, TH_EMBEDDING_LAYER};
    const th_family *family = im->published.family;
    const th_config *saved = th_config_get(im->peft.config, "modules_to_save");
    if (strcmp(family->task, "causal_lm") != 0 ||
        th_find_state(im->built.job, TH_OUTPUT_WEIGHT) >= 0)
        return NULL;
    for (int i = 0; saved && i < TH_COUNT(layers); i++) {
        const th_module *module = th_find_module(family, layers[i], &(int){0});
        if (module && (is_listed(saved, module->theirs) ||
                       is_listed(saved, their_module(family, module, 0).text)))
            return module->theirs;
    }
    return NULL;
}

/* A module that the params leave out would be lost, now or from the next adapter. */
static th_status check_saved_modules(const th_import *im, th_error *error)
{
    const th_job *job = im->built.job;
    const th_config *lora = th_config_get(im->built.instance->params, "lora_params");
    if (!im->peft.config || !th_config_written(lora, "modules_to_save"))
        return TH_OK;
    const char *lost = retied_table(im);
    for (int i = 0; !lost && i < job->state_count; i++)
        if (im->sources[i].shard == im->peft.weights.items &&
            job->states[i]->kind == TH_STATE_FROZEN &&
            !is_token_table(locate(im->published.family, job->states[i]).module))
            lost = im->sources[i].tensor->name;
    return lost ? th_config_fail(error, lora, "modules_to_save",
                                 "leaves out %s, which the adapter has trained; add its module, or "
                                 "leave the key out",
                                 lost)
                : TH_OK;
}

/* ---- All together */

static void pass_over_unused_modules(const th_import *im)
{
    static const char *const leaves[] = {"weight", "bias"};
    for (const th_module *const *table = im->published.family->modules; *table; table++)
        for (const th_module *module = *table; module->ours; module++)
            for (int i = 0; module->flags & TH_MODULE_UNUSED && i < TH_COUNT(leaves); i++) {
                struct source source = find(im, module, 0, leaves[i]);
                if (source.tensor)
                    mark_used(source);
            }
}

static void log_unused(th_import *im)
{
    struct list weights = {0}, buffers = {0}, others = {0};
    for (const struct shard *shard = im->shards.items; shard < im->shards.items + im->shards.count;
         shard++)
        for (int i = 0; i < shard->file.tensor_count; i++) {
            const char *name = shard->file.tensors[i].name;
            if (!shard->used[i])
                list_add(&im->arena,
                         fnmatch(OTHER_MODELS, name, FNM_EXTMATCH) == 0 ? &others
                         : fnmatch(BUFFERS, name, FNM_EXTMATCH) == 0    ? &buffers
                                                                        : &weights,
                         name);
        }
    if (weights.count)
        im->host->log(TH_WARNING, "%d tensor(s) of %s are unused: %s", weights.count, im->folder,
                      weights.text);
    if (others.count)
        im->host->log(TH_INFO,
                      "Only the language model of %s is imported, so an export will lack its other "
                      "%d tensor(s)",
                      im->folder, others.count);
    if (buffers.count)
        im->host->log(TH_VERBOSE, "%d buffer(s) are unused: %s", buffers.count, buffers.text);
}

static th_status keep_text(const th_import *im, const char *name, const char *text, th_error *error)
{
    return im->host->keep_asset(name, text, text ? strlen(text) : 0, error);
}

/* What an adapter for these weights depends on. */
static th_status keep_notes(const th_import *im, th_error *error)
{
    const char *name = NULL, *type = im->multimodal ? im->published.family->multimodal_type : NULL;
    th_path added = th_path_of("%lld %lld", (long long)im->first_new, (long long)im->new_tokens);
    TH_TRY(keep_text(im, MULTIMODAL_ASSET, type, error));
    TH_TRY(keep_text(im, ADAPTER_BASE_ASSET, im->peft.base, error));
    TH_TRY(keep_text(im, OWN_TABLES_ASSET, has_own_tables(im) ? "1" : NULL, error));
    TH_TRY(keep_text(im, TH_NEW_TOKENS_ASSET, im->new_tokens ? added.text : NULL, error));
    for (int i = 0; !name && i < im->built.job->state_count; i++)
        name = im->sources[i].renamed ? im->sources[i].tensor->name : NULL;
    return keep_text(im, RENAMED_ASSET, name, error);
}

static th_status match_all(th_import *im, th_error *error)
{
    const th_job *job = im->built.job;
    struct list fresh = {0};
    if (!(im->sources = th_arena_alloc(&im->arena, (size_t)job->state_count * sizeof *im->sources)))
        return th_out_of_memory(error);
    for (int i = 0; i < job->state_count; i++)
        if (th_is_own_weight(job->states[i]))
            TH_TRY(match_state(im, i, &fresh, error));
    if (im->peft.config)
        TH_TRY(peft_check_all_used(&im->peft, im->published.family, job, error));
    TH_TRY(check_saved_modules(im, error));
    if (fresh.count && im->whole)
        return th_fail(error, TH_BAD_INPUT, "%s: lacks %d tensor(s): %s; train it first",
                       im->folder, fresh.count, fresh.text);
    if (fresh.count)
        im->host->log(TH_WARNING, "%d tensor(s) that %s lacks are newly initialised: %s",
                      fresh.count, im->folder, fresh.text);
    pass_over_unused_modules(im);
    log_unused(im);
    return im->built.instance->name ? TH_OK : keep_notes(im, error);
}

static th_status open_dense(th_import *im, th_error *error)
{
    struct sentence_files files;
    TH_TRY(sentence_open(im->peft.sentence_folder, &im->arena, &files, error));
    if (!files.modules)
        im->host->log(TH_INFO, "%s has no " MODULES_FILE ", so the params say how it is pooled",
                      im->folder);
    for (const char *folder;
         (folder = sentence_dense_folder(&files, im->dense_count, &im->arena));) {
        struct shards *all = th_arena_grow(&im->arena, im->dense, im->dense_count, sizeof *all);
        if (!all)
            return th_out_of_memory(error);
        im->dense = all;
        TH_TRY(shards_open(&all[im->dense_count++], folder, &im->arena, error));
    }
    return TH_OK;
}

static th_status open_base(th_import *im, th_error *error)
{
    const char *base = im->peft.base;
    if (base && th_is_address(base) && im->host->group()->dry)
        return th_fail(error, TH_NOT_FOUND, "%s: a dry run does not download the weights of %s",
                       im->folder, base);
    if (base)
        TH_TRY(th_fetch(im->host, base, TH_PART_WEIGHTS, &(th_path){""}, error));
    return shards_open(&im->shards, im->peft.base_folder, &im->arena, error);
}

/* Those of model.new_tokens, and those for which an adapter has rows beyond its base's. */
static void find_new_tokens(th_import *im, const th_config *config)
{
    const char *added =
        im->built.instance->name ? NULL : im->host->asset(TH_NEW_TOKENS_ASSET, &(size_t){0});
    char *rest = NULL;
    int64_t first = added ? strtoll(added, &rest, 10) : INT64_MAX;
    int64_t end = added ? first + strtoll(rest, NULL, 10) : 0;
    int64_t base_rows = th_config_integer(config, "vocab_size");
    int64_t rows = th_config_integer(im->published.params, "vocab_size");
    if (im->peft.config && base_rows > 0 && rows > base_rows) {
        first = th_min(first, base_rows);
        end = th_max(end, rows);
    }
    im->first_new = end > first ? first : 0;
    im->new_tokens = end > first ? end - first : 0;
}

th_status import_open(const th_host *host, const char *folder, const th_built *built, bool whole,
                      th_import **opened, uint64_t *fingerprint, th_error *error)
{
    th_import *im = *opened = calloc(1, sizeof *im);
    if (!im)
        return th_out_of_memory(error);
    *im = (th_import){.host = host, .folder = folder, .built = *built, .whole = whole};
    th_config *config;
    const th_task *task = built->instance->task;
    th_wish wish = {built->instance->table->plugin.name, task ? task->name : NULL};
    TH_TRY(peft_open(host, folder, &im->arena, &im->peft, error));
    TH_TRY(config_import(host, &im->peft, wish, &im->arena, &im->published, &config, error));
    if (strcmp(im->published.model->plugin.name, built->instance->table->plugin.name) != 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: holds a %s model, and the params have %s; name it as model.pretrained",
                       folder, im->published.family->architecture,
                       built->instance->table->plugin.name);
    im->multimodal = config->parent;
    im->tied = th_config_bool(config, "tie_word_embeddings");
    find_new_tokens(im, config);
    TH_TRY(open_base(im, error));
    TH_TRY(shards_find_packed(&im->shards, &im->arena, error));
    TH_TRY(shards_fingerprint(&im->shards, fingerprint, error));
    if (is_embedder(im->published.family))
        TH_TRY(open_dense(im, error));
    return match_all(im, error);
}

static th_status read_transposed(struct source source, struct matrix to, th_error *error)
{
    int64_t count = th_elements(source.tensor->shape);
    float *all = malloc((size_t)count * sizeof *all);
    if (!all)
        return th_out_of_memory(error);
    th_status status = shard_read(source.shard, source.tensor, 0, count, all, error);
    if (status == TH_OK)
        transpose(to, all + source.first_row, source.tensor->shape.dims[1]);
    free(all);
    return status;
}

static th_status read_experts(const th_import *im, struct located at, th_shape shape, float *values,
                              th_error *error)
{
    int64_t each = shape.dims[1] * shape.dims[2], parts = th_max(1, at.module->parts);
    for (int expert = 0; expert < shape.dims[0]; expert++, values += each) {
        struct source from = find_expert(im, at, expert);
        int64_t before = from.tensor->shape.rank == 3 ? expert * parts + at.module->part : 0;
        TH_TRY(shard_read(from.shard, from.tensor, before * each, each, values, error));
    }
    return TH_OK;
}

static th_status read_interleaved(struct source source, struct matrix to, int64_t head_size,
                                  th_error *error)
{
    int64_t each = head_size * to.columns;
    for (int64_t head = 0; head < to.rows / head_size; head++)
        TH_TRY(shard_read(source.shard, source.tensor,
                          (head * source.module->parts + source.module->part) * each, each,
                          to.values + head * each, error));
    return TH_OK;
}

static th_status read_source(const th_import *opened, const th_state *state, float *values,
                             int64_t *filled, th_error *error)
{
    struct source source = opened->sources[th_find_state(opened->built.job, state->name)];
    int64_t count = th_elements(state->shape), rows = state->shape.dims[0];
    *filled = source.tensor ? th_min(count, th_elements(source.tensor->shape)) : 0;
    if (!source.tensor)
        return TH_OK;
    if (source.module->stacked) {
        *filled = count;
        if (th_is_adapter(state))
            return peft_read_experts(&source.shard->file, source.tensor,
                                     locate(opened->published.family, state), state->shape, values,
                                     error);
        struct located at = {source.module, source.layer};
        return read_experts(opened, at, state->shape, values, error);
    }
    struct matrix to = {values, rows, count / rows};
    const th_model_info *model = &opened->built.instance->info;
    if (is_transposed(source))
        TH_TRY(read_transposed(source, to, error));
    else if (source.module->flags & TH_MODULE_INTERLEAVED)
        TH_TRY(read_interleaved(source, to, model->head_size, error));
    else
        TH_TRY(shard_read(source.shard, source.tensor, source.first_row * to.columns, *filled,
                          values, error));
    return source.module->flags & TH_MODULE_HALVES
               ? reorder_heads(to, source.module, model, true, error)
               : TH_OK;
}

/* A new token starts from the mean of the old rows, and so has the mean of their logits. */
static void add_new_rows(const th_import *im, const th_state *state, float *values, int64_t *filled)
{
    int64_t rows = state->shape.dims[0], width = th_elements(state->shape) / rows;
    int64_t old = th_min(im->first_new, *filled / width);
    int64_t end = th_min(rows, im->first_new + im->new_tokens);
    if (old == 0 || old >= end)
        return;
    float *mean = values + old * width;
    memset(mean, 0, (size_t)width * sizeof *mean);
    for (int64_t row = 0; row < old; row++)
        for (int64_t i = 0; i < width; i++)
            mean[i] += values[row * width + i] / (float)old;
    for (int64_t row = old + 1; row < end; row++)
        memcpy(values + row * width, mean, (size_t)width * sizeof *mean);
    *filled = th_max(*filled, end * width);
}

static th_status read_with_new_rows(const th_import *im, const th_state *state, float *values,
                                    int64_t *filled, th_error *error)
{
    const th_module *module = im->sources[th_find_state(im->built.job, state->name)].module;
    TH_TRY(read_source(im, state, values, filled, error));
    if (*filled > 0 && is_token_table(module))
        add_new_rows(im, state, values, filled);
    return TH_OK;
}

/* PEFT keeps the trainable rows themselves, and we what is added to the table's. */
static th_status subtract_base_rows(const th_import *im, const th_module *module, float *values,
                                    th_error *error)
{
    const th_job *job = im->built.job;
    int own = th_find_state(job, our_name(module, 0, "weight").text);
    const th_state *table = job->states[own < 0 ? th_find_state(job, TH_EMBEDDING_WEIGHT) : own];
    int64_t width = table->shape.dims[1];
    float *base = calloc((size_t)th_elements(table->shape), sizeof *base);
    if (!base)
        return th_out_of_memory(error);
    th_status status = read_with_new_rows(im, table, base, &(int64_t){0}, error);
    const th_config *ids = trainable_tokens(&im->built, module);
    for (const th_config *id = th_config_first(ids); id; id = th_config_next(ids, id))
        for (int64_t i = 0; i < width; i++)
            *values++ -= base[id->integer * width + i];
    free(base);
    return status;
}

th_status import_read(const th_import *opened, const th_state *state, float *values,
                      int64_t *filled, th_error *error)
{
    TH_TRY(read_with_new_rows(opened, state, values, filled, error));
    struct located at = locate(opened->published.family, state);
    return *filled > 0 && at.module && strcmp(at.leaf, TH_LORA_ROWS) == 0
               ? subtract_base_rows(opened, at.module, values, error)
               : TH_OK;
}

void import_close(th_import *opened)
{
    shards_close(&opened->peft.weights);
    shards_close(&opened->shards);
    for (int i = 0; i < opened->dense_count; i++)
        shards_close(&opened->dense[i]);
    th_arena_free(&opened->arena);
    free(opened);
}
