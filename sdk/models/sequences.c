/* From a value of each token to one of each sequence, and back. */
#include "../ops/op.h"

#include <trainhost/blocks.h>
#include <trainhost/objective.h>

/* The sequence that each packed token is of, int [tokens]; -1 for padding. Each sequence adds its
 * number plus 1 at its first token and takes it off after its last, and a running sum follows. */
static th_value packed_owners(th_graph *g, const th_tokens *tokens)
{
    int64_t count = th_sequence_count(tokens->request), total = tokens->request.tokens;
    th_value starts = th_sequence_starts(g, tokens), lengths = th_sequence_lengths(g, tokens);
    th_value ends = th_add(g, th_copy(g, starts, TH_F32), th_copy(g, lengths, TH_F32));
    th_value numbers = th_reshape(g, th_shift(g, th_iota(g, count), 1), TH_SHAPE(count, 1));
    th_value steps = th_scatter_add(g, th_zeros(g, TH_SHAPE(total, 1)), starts, numbers);
    steps = th_scatter_add(g, steps, th_copy(g, ends, TH_I32), th_scale(g, numbers, -1));
    th_value owners = th_shift(g, running_sums(g, steps), -1);
    return th_reshape(g, th_copy(g, owners, TH_I32), TH_SHAPE(total));
}

th_value th_sequence_sums(th_graph *g, const th_tokens *tokens, th_value x)
{
    th_shape leading = x->shape, expected = th_token_shape(tokens->request);
    leading.rank -= leading.rank == 3;
    if (!th_same_shape(leading, expected))
        return th_graph_fail(g, "sequence_sums: x is %s, but must be %s, or that and one more axis",
                             th_shape_text(x->shape).text, th_shape_text(expected).text);
    int64_t count = th_sequence_count(tokens->request);
    int64_t width = x->shape.rank == 3 ? th_dim(x, 2) : 1;
    th_shape shape = x->shape.rank == 3 ? TH_SHAPE(count, width) : TH_SHAPE(count);
    if (!tokens->request.tokens)
        return th_reshape(g, th_sum(g, x, 1), shape);
    th_value rows = th_reshape(g, x, TH_SHAPE(tokens->request.tokens, width));
    th_value zeros = th_zeros(g, TH_SHAPE(count, width));
    return th_reshape(g, th_scatter_add(g, zeros, packed_owners(g, tokens), rows), shape);
}

th_value th_spread_over_tokens(th_graph *g, const th_tokens *tokens, th_value x)
{
    int64_t count = th_sequence_count(tokens->request);
    if (th_elements(x->shape) != count)
        return th_graph_fail(g, "spread_over_tokens: x is %s, but there are %lld sequences",
                             th_shape_text(x->shape).text, (long long)count);
    th_shape shape = th_token_shape(tokens->request);
    x = th_reshape(g, x, TH_SHAPE(count, 1));
    return tokens->request.tokens ? th_reshape(g, th_gather(g, x, packed_owners(g, tokens)), shape)
                                  : th_broadcast(g, x, shape);
}
