/* An objective's other model reads the main model's ids, and its outputs are compared with the main
 * model's. So their tokens and their labels must mean the same. */
#include "../data/labels.h"
#include "tasks.h"

#include <ctype.h>
#include <string.h>
#include <trainhost/private/tokenizers.h>

/* ---- Tokens */

struct token {
    const char *text;
    int64_t bytes; /* 0 for an unused id */
};

static struct token token_of(const th_open_tokenizer *tokenizer, int32_t id)
{
    struct token token = {""};
    if (id < tokenizer->info.vocab_size)
        token.text = tokenizer->table->decode(tokenizer->handle, id, &token.bytes);
    return token;
}

/* A token may be part of a character, or a control code. */
static const char *quoted(th_arena *arena, struct token token)
{
    bool is_text = th_utf8_length(token.text, token.bytes) == token.bytes;
    const char *shown = "";
    for (int64_t i = 0; i < token.bytes; i++) {
        unsigned char byte = (unsigned char)token.text[i];
        bool is_plain = byte >= ' ' && (byte < 0x7F || (is_text && byte > 0x7F));
        shown = th_arena_printf(arena, is_plain ? "%s%c" : "%s\\x%02X", shown, byte);
    }
    return token.bytes ? th_arena_printf(arena, "\"%s\"", shown) : "unused";
}

/* The other may have further tokens. Ids past its embeddings are refused if the data has them. */
static th_status compare_tokens(const th_learner *other, const th_open_tokenizer *ours,
                                const th_open_tokenizer *theirs, th_error *error)
{
    static const char remedy[] =
        "name a model with the same tokenizer, or give its tokenizer as train_input.tokenizer";
    const char *path = other->source->path;
    for (int32_t id = 0; id < th_min(ours->info.vocab_size, other->model.info.vocabulary); id++) {
        struct token here = token_of(ours, id), there = token_of(theirs, id);
        if (here.bytes &&
            (here.bytes != there.bytes || memcmp(here.text, there.text, (size_t)here.bytes) != 0))
            return th_fail(error, TH_BAD_INPUT,
                           "%s has another tokenizer: id %d is %s there and %s here; %s", path, id,
                           quoted(other->arena, there), quoted(other->arena, here), remedy);
    }
    if (!th_tokenizers_alike(ours, theirs))
        return th_fail(error, TH_BAD_INPUT,
                       "%s has another tokenizer: it has the same tokens, but normalizes or splits "
                       "text differently; %s",
                       path, remedy);
    return TH_OK;
}

/* Only a train_input keeps its tokenizer as assets. If the one that is found here cannot be read,
 * the input has already said so, or does not need it. */
static const th_open_tokenizer *evaluation_tokenizer(const th_learner *l, th_tokenizers *all)
{
    const th_config *input = th_config_first(th_config_get(l->root, "eval_input"));
    const char *name = th_config_string(input, "tokenizer");
    const char *pretrained = th_config_string(l->params, "pretrained");
    const th_open_tokenizer *tokenizer = NULL;
    if (name)
        th_tokenizer_open(all, name, &tokenizer, &(th_error){0});
    else if (pretrained)
        th_tokenizer_of_model(all, pretrained, &tokenizer, &(th_error){0});
    return tokenizer;
}

static th_status check_tokens(const th_learner *l, const th_learner *other, th_tokenizers *all,
                              th_error *error)
{
    const th_open_tokenizer *ours, *theirs;
    TH_TRY(th_tokenizer_of_assets(all, "the model's tokenizer", &ours, error));
    if (!ours && !th_config_get(l->root, "train_input"))
        ours = evaluation_tokenizer(l, all);
    bool same_size = other->model.info.vocabulary == l->model.info.vocabulary;
    if (!ours && same_size) /* theirs is not needed, and may be of a kind that cannot be read */
        return TH_OK;
    TH_TRY(th_tokenizer_of_checkpoint(all, other->source, &theirs, error));
    if (ours && theirs)
        return compare_tokens(other, ours, theirs, error);
    if (same_size)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "%s has %lld tokens and the model %lld, and %s",
                   other->source->path, (long long)other->model.info.vocabulary,
                   (long long)l->model.info.vocabulary,
                   theirs ? "the data has no tokenizer to compare; set train_input.tokenizer"
                          : "it has no tokenizer to compare; if its ids are the data's, give "
                            "model.vocab_size its size");
}

/* ---- Labels */

/* transformers calls an output without a name LABEL_0, and a data file calls it 0. */
static const char *bare(const char *name)
{
    return strncmp(name, "LABEL_", 6) == 0 && isdigit((unsigned char)name[6]) ? name + 6 : name;
}

/* The output that has this name, or else the only one that has it in another case; or -1. */
static int find_label(const th_labels *labels, const char *name)
{
    int found = -1, near = 0;
    for (int i = 0; i < labels->count; i++) {
        if (strcmp(labels->names[i], name) == 0)
            return i;
        if (strcasecmp(bare(labels->names[i]), bare(name)) == 0 && near++ == 0)
            found = i;
    }
    return near == 1 ? found : -1;
}

static const char *listed(th_arena *arena, const th_labels *labels)
{
    enum { MOST_LISTED = 8 };
    const char *list = "";
    for (int i = 0; i < th_min(labels->count, MOST_LISTED); i++)
        list = th_arena_printf(arena, "%s%s\"%.40s\"", list, i ? ", " : "", labels->names[i]);
    return th_arena_printf(arena, "[%s%s]", list, labels->count > MOST_LISTED ? ", ..." : "");
}

/* Puts the names that the params give in place of the other's own. */
static th_status rename_labels(th_arena *arena, const th_config *names, th_labels *labels,
                               th_error *error)
{
    int count = 0;
    if (!(labels->names = th_arena_alloc(arena, (size_t)labels->count * sizeof *labels->names)))
        return th_out_of_memory(error);
    if (names->type == TH_LIST && th_config_length(names) == labels->count)
        for (const th_config *name = names->first; name && name->text; name = name->next)
            labels->names[count++] = name->text;
    if (count == labels->count)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "labels must be a list of %d names, one for each of its outputs, in their order",
                   labels->count);
}

/* A number is no guide to a name: MNLI's 0 is entailment, and roberta-large-mnli's contradiction.
 */
static th_status match_labels(th_learner *other, const th_labels *ours, const th_labels *theirs,
                              th_error *error)
{
    int *order = th_arena_alloc(other->arena, (size_t)ours->count * sizeof *order);
    bool *taken = th_arena_alloc(other->arena, (size_t)ours->count * sizeof *taken);
    if (!order || !taken)
        return th_out_of_memory(error);
    for (int i = 0; i < ours->count; i++) {
        if ((order[i] = find_label(theirs, ours->names[i])) < 0 || taken[order[i]])
            return th_fail(error, TH_BAD_INPUT,
                           "%s has no label \"%.40s\": its labels are %s, and the model's %s; give "
                           "it as a map with labels: [...], the model's name for each of its "
                           "outputs, in their order",
                           other->source->path, ours->names[i], listed(other->arena, theirs),
                           listed(other->arena, ours));
        taken[order[i]] = true;
    }
    other->label_order = order;
    return TH_OK;
}

/* What the other was trained on. If it has no names for its outputs, they are numbered. */
static th_status read_labels(const th_learner *other, int usual_count, th_labels *labels,
                             th_error *error)
{
    TH_TRY(labels_of_checkpoint(other->source, other->arena, labels, error));
    if (th_config_get(other->params, "problem_type"))
        labels->problem_type = th_config_string(other->params, "problem_type");
    if (labels->count)
        return TH_OK;
    labels->count = (int)th_config_number_or(other->params, "num_labels", usual_count);
    labels->names = th_arena_alloc(other->arena, (size_t)labels->count * sizeof *labels->names);
    for (int i = 0; labels->names && i < labels->count; i++)
        labels->names[i] = th_arena_printf(other->arena, "%d", i);
    return other->arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status check_labels(const th_learner *l, th_learner *other, const th_config *names,
                              th_error *error)
{
    const char *path = other->source->path;
    th_labels ours, theirs;
    TH_TRY(th_labels_get(l->host, l->arena, &ours, error));
    if (!ours.count && !names)
        return TH_OK;
    if (!ours.count)
        return th_fail(error, TH_BAD_INPUT, "the model's labels have no names; leave labels out");
    if (other->source->format && !other->source->published.labels.count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s has no head for %s; fine-tune it first, and name that run", path,
                       l->model.task->name);
    TH_TRY(read_labels(other, ours.count, &theirs, error));
    if (ours.count != theirs.count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s has %d labels and the model %d; name a model with the same labels", path,
                       theirs.count, ours.count);
    if (strcmp(ours.problem_type, theirs.problem_type) != 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s is for %s, and the model for %s; name a model of that kind, or if it is "
                       "one, give it as a map with problem_type",
                       path, theirs.problem_type, ours.problem_type);
    if (names)
        TH_TRY(rename_labels(l->arena, names, &theirs, error));
    /* One output has no order, whatever it is called. */
    return ours.count > 1 ? match_labels(other, &ours, &theirs, error) : TH_OK;
}

th_status check_agreement(const th_learner *l, th_learner *other, const th_config *names,
                          th_error *error)
{
    th_tokenizers all = {l->host};
    th_status status = check_tokens(l, other, &all, error);
    th_tokenizers_free(&all);
    TH_TRY(status);
    if (key_in(l->model.keys, "num_labels"))
        return check_labels(l, other, names, error);
    return names ? th_fail(error, TH_BAD_INPUT, "labels is for a classifier; leave it out") : TH_OK;
}
