/* An objective's other model reads the main model's ids, and its outputs are compared with the main
 * model's. So their tokens and their labels must mean the same. */
#include "../data/labels.h"
#include "tasks.h"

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

static bool has_label(const th_labels *labels, const char *name)
{
    for (int i = 0; i < labels->count; i++)
        if (strcmp(labels->names[i], name) == 0)
            return true;
    return false;
}

/* Whether a label is only a number, which the other side does not give to another output. */
static bool stands_for_any(const th_labels *labels, int number, const th_labels *other)
{
    return is_placeholder(labels->names[number], number) &&
           !has_label(other, labels->names[number]);
}

static th_status check_labels(const th_learner *l, const th_learner *other, th_error *error)
{
    const char *path = other->source->path;
    th_labels ours, theirs;
    TH_TRY(th_labels_get(l->host, l->arena, &ours, error));
    TH_TRY(labels_of_checkpoint(other->source, l->arena, &theirs, error));
    if (ours.count && theirs.count && ours.count != theirs.count)
        return th_fail(error, TH_BAD_INPUT,
                       "%s has %d labels and the model %d; name a model with the same labels", path,
                       theirs.count, ours.count);
    /* One output has no order, whatever it is called. */
    for (int i = 0; ours.count > 1 && i < theirs.count; i++)
        if (strcasecmp(ours.names[i], theirs.names[i]) != 0 && !stands_for_any(&ours, i, &theirs) &&
            !stands_for_any(&theirs, i, &ours))
            return th_fail(error, TH_BAD_INPUT,
                           "%s has other labels: label %d is \"%s\" there and \"%s\" here; name a "
                           "model with the same labels in the same order, or give the data's "
                           "labels as its numbers, from 0",
                           path, i, theirs.names[i], ours.names[i]);
    return TH_OK;
}

th_status check_agreement(const th_learner *l, const th_learner *other, th_error *error)
{
    th_tokenizers all = {l->host};
    th_status status = check_tokens(l, other, &all, error);
    th_tokenizers_free(&all);
    return status == TH_OK && key_in(l->model.keys, "num_labels") ? check_labels(l, other, error)
                                                                  : status;
}
