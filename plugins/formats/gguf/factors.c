/* The model's factors on its embeddings, scores and logits. Whatever the architecture has no key
 * for is folded into the weights. */
#include "network.h"

#include <math.h>

static double their_embedding_factor(const struct network *n)
{
    if (has(n, MULTIPLIERS))
        return n->info->embedding_factor;
    return has(n, SCALED_EMBEDDINGS) ? sqrt((double)n->hidden) : 1;
}

static double their_score_factor(const struct network *n)
{
    if (has(n, MULTIPLIERS))
        return n->info->score_factor;
    int64_t size = n->blocks == n->is->large_layers ? n->hidden / n->heads : n->info->head_size;
    return 1 / sqrt((double)size);
}

/* A tied head takes on the token table's factor, so the final norm makes up for it. */
static double final_factor(const struct network *n)
{
    if (!n->generates)
        return n->info->hidden_factor;
    double divisor = has(n, MULTIPLIERS) ? 1 : th_config_number(n->params, "logits_scaling");
    return n->info->hidden_factor / divisor /
           (n->ties_head ? n->info->embedding_factor / their_embedding_factor(n) : 1);
}

double factor_of(const struct network *n, unsigned flags)
{
    double factor = 1;
    if (flags & EMBEDDING)
        factor = n->info->embedding_factor / their_embedding_factor(n);
    else if (flags & (th_config_get(n->params, "attention_qk_norm_layer") ? QUERY_NORM : QUERY))
        factor = n->info->score_factor / their_score_factor(n);
    else if (flags & FINAL_NORM)
        factor = final_factor(n);
    return fabs(factor - 1) < 1e-12 ? 1 : factor; /* the same factor, rounded in another order */
}

static void describe_cap(struct network *n, const char *ours, const char *theirs)
{
    if (th_config_get(n->params, ours))
        put_float32(&n->metadata, key_of(n, theirs), th_config_number(n->params, ours));
    else if (has(n, ATTENTION_CAP))
        refuse(n, n->params, ours, "a soft cap");
}

void describe_factors(struct network *n)
{
    struct metadata *m = &n->metadata;
    describe_cap(n, "attention_logit_softcapping", "attn_logit_softcapping");
    describe_cap(n, "final_logit_softcapping", "final_logit_softcapping");
    if (!has(n, MULTIPLIERS))
        return;
    put_float32(m, key_of(n, "embedding_scale"), n->info->embedding_factor);
    put_float32(m, key_of(n, "attention.scale"), n->info->score_factor);
    put_float32(m, key_of(n, "residual_scale"), th_config_number(n->params, "residual_multiplier"));
    put_float32(m, key_of(n, "logit_scale"), th_config_number(n->params, "logits_scaling"));
}
