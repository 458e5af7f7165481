/* Small programs that reach each kernel and library call the way that a model does. The reference
 * runs them too, an element at a time, so none is larger than it must be to span two tiles. */
#include "cases.h"

#include <math.h>
#include <trainhost/experts.h>
#include <trainhost/layers.h>
#include <trainhost/model.h>
#include <trainhost/passes.h>

enum { ROWS = 72, WIDTH = 32 };

static th_value weight(th_graph *g, const char *name, th_shape shape)
{
    return th_weight(g, name, shape, (th_initializer){0});
}

static th_value rows(th_graph *g, const char *name)
{
    return weight(g, name, TH_SHAPE(ROWS, WIDTH));
}

/* The kernel that makes their gradient then also sums it, for the bias. */
static th_value biased_rows(th_graph *g)
{
    return th_add(g, rows(g, "unbiased"), weight(g, "row bias", TH_SHAPE(WIDTH)));
}

static th_value ids(th_graph *g)
{
    return th_input(g, "ids", TH_I32, TH_SHAPE(ROWS));
}

static void output_gradients(th_graph *g, th_value loss)
{
    th_weights_field(g, "rows", TH_SHAPE(ROWS)); /* a loss must name one */
    th_loss(g, loss, "rows");
    th_gradients gradients = th_differentiate(g, false);
    for (int i = 0; i < gradients.count; i++)
        th_output(g, gradients.items[i].state->name, gradients.items[i].gradient);
}

/* Outputs y, and the gradients behind it. */
static void judge(th_graph *g, th_value y)
{
    th_output(g, "y", y);
    output_gradients(g, th_sum_all(g, th_mul(g, y, th_input(g, "dy", TH_F32, y->shape))));
}

static void arithmetic(th_graph *g)
{
    th_value a = rows(g, "a"), b = th_exp(g, rows(g, "b"));
    th_value x = th_select(g, th_less(g, a, b), th_erf(g, a), th_log(g, th_shift(g, b, 1)));
    x = th_div(g, th_add(g, x, th_largest(g, a, -1)), th_sqrt(g, th_sum(g, b, 0)));
    judge(g, th_mul(g, x, th_random(g, x->shape)));
}

static void embedding(th_graph *g)
{
    judge(g, th_gather(g, weight(g, "table", TH_SHAPE(CLASSES, WIDTH)), ids(g)));
}

static void matmuls(th_graph *g)
{
    th_value a = weight(g, "a", TH_SHAPE(2, 2, 9, WIDTH)), b = weight(g, "b", a->shape);
    th_value batched = th_scale(g, th_matmul(g, a, th_transpose(g, b)), 0.75);
    th_value strided = th_matmul(g, th_permute(g, batched, TH_SHAPE(1, 0, 2, 3)), b);
    judge(g,
          th_matmul(g, th_reshape(g, strided, TH_SHAPE(36, WIDTH)), th_transpose(g, rows(g, "c"))));
}

static th_value layer(th_graph *g, const char *name, th_value x)
{
    th_enter(g, "%s", name);
    return th_leave(g, th_linear(g, x, weight(g, "weight", TH_SHAPE(WIDTH, WIDTH)),
                                 weight(g, "bias", TH_SHAPE(WIDTH))));
}

static void linear(th_graph *g)
{
    th_value x = rows(g, "x");
    judge(g, th_add(g, layer(g, "down", layer(g, "up", x)), x));
}

static void epilogues(th_graph *g)
{
    judge(g, layer(g, "down", th_activation(g, layer(g, "up", rows(g, "x")), TH_GELU_TANH)));
}

static void norms(th_graph *g)
{
    th_value x = biased_rows(g), gain = weight(g, "gain", TH_SHAPE(WIDTH));
    x = th_add(g, x, th_norm(g, x, gain, weight(g, "bias", TH_SHAPE(WIDTH)), 1e-5, 0));
    judge(g, th_norm(g, x, gain, NULL, 1e-5, TH_NORM_RMS));
}

/* Rows longer than a head have another kernel for their gradient. */
static void wide_norm(th_graph *g)
{
    th_shape row = TH_SHAPE(260);
    th_value x = th_add(g, weight(g, "x", TH_SHAPE(12, 260)), weight(g, "row bias", row));
    judge(g, th_add(g, x, th_norm(g, x, weight(g, "gain", row), weight(g, "bias", row), 1e-5, 0)));
}

static void activations(th_graph *g)
{
    th_value x = th_scale(g, rows(g, "x"), 4);
    th_value sum = th_add(g, x, th_activation(g, biased_rows(g), TH_GELU));
    for (uint32_t kind = TH_RELU; kind <= TH_TANH; kind *= 2)
        sum = th_add(g, sum, th_activation(g, x, kind));
    judge(g, th_mul(g, rows(g, "up"), th_activation(g, sum, TH_SILU)));
}

static void dropout(th_graph *g)
{
    judge(g, th_dropout(g, biased_rows(g), 0.25));
}

static void attend(th_graph *g, int64_t length, int64_t groups, int64_t size, double rate)
{
    th_shape keys = TH_SHAPE(1, length, groups, size);
    judge(g, th_attention(g, weight(g, "query", TH_SHAPE(1, length, 2, size)),
                          weight(g, "key", keys), weight(g, "value", keys),
                          (th_attention_options){0.5, rate, .causal = true}));
}

static void attention(th_graph *g)
{
    attend(g, ROWS, 1, 8, 0.25);
}

static void fused_attention(th_graph *g)
{
    attend(g, 128, 2, 64, 0);
}

/* q, k and v with RoPE, and then SwiGLU. */
static void merged_matmuls(th_graph *g)
{
    th_value x = th_scale(g, rows(g, "x"), 0.25), heads[3];
    th_shape angles = TH_SHAPE(ROWS, WIDTH / 4);
    th_value cosines = th_input(g, "cos", TH_F32, angles),
             sines = th_input(g, "sin", TH_F32, angles);
    for (int i = 0; i < 3; i++) {
        const char *name = (const char *[]){"query", "key", "value"}[i];
        heads[i] = th_reshape(g, layer(g, name, x), TH_SHAPE(1, ROWS, 2, WIDTH / 2));
        heads[i] = i < 2 ? th_rope(g, heads[i], cosines, sines) : heads[i];
    }
    x = th_attention(g, heads[0], heads[1], heads[2], (th_attention_options){0.25, .causal = true});
    x = th_reshape(g, x, TH_SHAPE(ROWS, WIDTH));
    th_value up = layer(g, "up", x);
    judge(g, layer(g, "down", th_mul(g, up, th_activation(g, layer(g, "gate", x), TH_SILU))));
}

/* Each compiled head size is a kernel of its own. Two heads share their keys. */
static void flash(th_graph *g, int64_t length, int64_t size, th_attention_options options)
{
    th_shape keys = TH_SHAPE(1, length, 1, size);
    options.scale = 0.25;
    judge(g, th_attention(g, weight(g, "query", TH_SHAPE(1, length, 2, size)),
                          weight(g, "key", keys), weight(g, "value", keys), options));
}

static th_value slopes(th_graph *g)
{
    return th_constant(g, TH_F32, TH_SHAPE(2), (float[]){0.25F, 0.0625F});
}

/* Two packed rows, of which the second shares the start of the first. */
static void flash_32(th_graph *g)
{
    enum { FIRST_ROW = 45, SHARED = 19 };
    int32_t positions[ROWS], prefixes[ROWS][2] = {{0}};
    for (int32_t i = 0; i < ROWS; i++) {
        prefixes[i][1] = i < FIRST_ROW ? 0 : SHARED;
        positions[i] = i < FIRST_ROW ? i : i - FIRST_ROW + SHARED;
    }
    flash(g, ROWS, 24,
          (th_attention_options){.dropout = 0.25,
                                 .causal = true,
                                 .positions = th_constant(g, TH_I32, TH_SHAPE(ROWS), positions),
                                 .slopes = slopes(g),
                                 .prefixes = th_constant(g, TH_I32, TH_SHAPE(ROWS, 2), prefixes)});
}

/* Long enough for a tile that needs no mask. */
static void flash_64(th_graph *g)
{
    flash(g, 128, 64, (th_attention_options){.causal = true});
}

static void flash_96(th_graph *g)
{
    flash(g, 40, 88, (th_attention_options){.causal = true});
}

static void flash_128(th_graph *g)
{
    th_value count = th_constant(g, TH_I32, TH_SHAPE(1), &(int32_t){ROWS - 5});
    flash(g, ROWS, 128, (th_attention_options){.dropout = 0.25, .key_count = count});
}

static void flash_256(th_graph *g)
{
    flash(g, 40, 256, (th_attention_options){.window = 20, .slopes = slopes(g)});
}

/* The cap is near the size of a score, so that it bends most of them. */
static void capped(th_graph *g, int64_t length, int64_t size)
{
    flash(g, length, size,
          (th_attention_options){.causal = true, .window = 30, .slopes = slopes(g), .cap = 0.25});
}

/* A head of this size never runs on tensor cores. */
static void attention_with_cap(th_graph *g)
{
    capped(g, ROWS, 4);
}

static void flash_with_cap_64(th_graph *g)
{
    capped(g, ROWS, 16);
}

static void flash_with_cap_128(th_graph *g)
{
    capped(g, 40, 72);
}

static void flash_with_cap_256(th_graph *g)
{
    capped(g, 24, 136);
}

/* Both biases, with distances past the last bucket. */
static void biased(th_graph *g, int64_t length, int64_t size)
{
    static const int32_t buckets[] = {3, 3, 5, 5, 1, 0, 2, 4, 4, 4, 6};
    flash(g, length, size,
          (th_attention_options){.buckets =
                                     th_constant(g, TH_I32, TH_SHAPE(TH_COUNT(buckets)), buckets),
                                 .query_bias = weight(g, "query bias", TH_SHAPE(1, 2, length, 7)),
                                 .key_bias = weight(g, "key bias", TH_SHAPE(1, 2, length, 7))});
}

/* A head of this size never runs on tensor cores. */
static void attention_with_bias(th_graph *g)
{
    biased(g, ROWS, 4);
}

static void flash_with_bias_64(th_graph *g)
{
    biased(g, ROWS, 16);
}

static void flash_with_bias_128(th_graph *g)
{
    biased(g, 40, 72);
}

/* The queries and keys come from matmuls, and so are bf16, as their gradients are. */
static void flash_with_rope(th_graph *g, int64_t length, int64_t size)
{
    th_shape angles = TH_SHAPE(length, size / 2);
    th_value cosines = th_input(g, "cos", TH_F32, angles);
    th_value sines = th_input(g, "sin", TH_F32, angles);
    th_value x = weight(g, "x", TH_SHAPE(length, 8)), heads[2];
    for (int i = 0; i < 2; i++) {
        th_value y = th_linear(g, x, weight(g, i ? "key" : "query", TH_SHAPE(size, 8)), NULL);
        heads[i] = th_rope(g, th_reshape(g, y, TH_SHAPE(1, length, 1, size)), cosines, sines);
    }
    judge(g, th_attention(g, heads[0], heads[1], weight(g, "value", heads[1]->shape),
                          (th_attention_options){0.125, .causal = true}));
}

static void flash_with_rope_64(th_graph *g)
{
    flash_with_rope(g, ROWS, 64);
}

/* Two blocks share the gradient of a key this wide. */
static void flash_with_rope_136(th_graph *g)
{
    flash_with_rope(g, 40, 136);
}

/* Three rows, of which the second is idle, write their keys to a KV cache and attend to it. */
static void attend_to_cache(th_graph *g, int64_t queries)
{
    enum { SLOTS = 2, KEYS = 140, SIZE = 40 };
    th_value ids = th_constant(g, TH_I32, TH_SHAPE(3), (int32_t[]){KEYS + 135, -1, 3});
    th_value keys = th_scatter(g, weight(g, "cache", TH_SHAPE(SLOTS * KEYS, SIZE)), ids,
                               weight(g, "key", TH_SHAPE(3, SIZE)));
    keys = th_reshape(g, keys, TH_SHAPE(SLOTS, KEYS, 1, SIZE));
    th_attention_options options = {
        .scale = 0.25,
        .causal = true,
        .offset = th_constant(g, TH_I32, TH_SHAPE(3), (int32_t[]){135, 0, 3}),
        .slopes = slopes(g),
        .cap = 2,
        .slots = th_constant(g, TH_I32, TH_SHAPE(3), (int32_t[]){1, -1, 0})};
    th_output(g, "y",
              th_attention(g, weight(g, "query", TH_SHAPE(3, queries, 2, SIZE)), keys,
                           weight(g, "value", keys->shape), options));
}

static void attention_in_decoding(th_graph *g)
{
    attend_to_cache(g, 1);
}

static void attention_in_prefill(th_graph *g)
{
    attend_to_cache(g, 2);
}

static void loss_with(th_graph *g, double cap)
{
    th_value x = rows(g, "x"), table = weight(g, "table", TH_SHAPE(CLASSES, WIDTH));
    th_cap_logits(g, table, cap);
    th_value weights = th_exp(g, th_input(g, "weights", TH_F32, TH_SHAPE(ROWS)));
    th_value loss =
        th_output_loss(g, x, table, weight(g, "bias", TH_SHAPE(CLASSES)), ids(g), weights).loss;
    th_output(g, "y", loss);
    output_gradients(g, loss);
}

static void output_loss(th_graph *g)
{
    loss_with(g, 0);
}

static void output_loss_with_cap(th_graph *g)
{
    loss_with(g, 1.5);
}

static th_output_layer output_layer(th_graph *g, const char *name, int64_t classes, double cap)
{
    th_enter(g, "%s", name);
    th_output_layer layer = {rows(g, "x"), weight(g, "table", TH_SHAPE(classes, WIDTH)),
                             .cap = cap};
    layer.bias = th_leave(g, weight(g, "bias", TH_SHAPE(classes)));
    return layer;
}

static void log_probabilities(th_graph *g)
{
    th_value weights = th_input(g, "weights", TH_F32, TH_SHAPE(ROWS));
    th_log_probs each =
        th_token_log_probs(g, output_layer(g, "head", CLASSES, 0), ids(g), weights, 1);
    th_output(g, "entropy", each.entropy);
    judge(g, each.of_labels);
}

static void distillation_with(th_graph *g, double beta)
{
    th_distillation spec = {output_layer(g, "head", CLASSES, 0), .temperature = 0.5, .beta = beta};
    spec.teacher = output_layer(g, "teacher", CLASSES - 3, 1.5);
    spec.labels = ids(g);
    spec.teacher_weights = th_exp(g, th_input(g, "weights", TH_F32, TH_SHAPE(ROWS)));
    spec.label_weights = th_scale(g, spec.teacher_weights, 0.25);
    th_distillation_sums sums = th_distillation_loss(g, spec);
    th_output(g, "y", sums.loss);
    th_output(g, "divergence", sums.divergence);
    th_freeze(g, "teacher");
    output_gradients(g, sums.loss);
}

static void forward_kl(th_graph *g)
{
    distillation_with(g, 0);
}

static void jensen_shannon(th_graph *g)
{
    distillation_with(g, 0.75);
}

static void rope(th_graph *g)
{
    th_shape angles = TH_SHAPE(9, WIDTH / 2);
    th_value x = weight(g, "x", TH_SHAPE(2, 9, 2, WIDTH));
    th_value cosines = th_input(g, "cos", TH_F32, angles);
    judge(g, th_rope(g, x, cosines, th_input(g, "sin", TH_F32, angles)));
}

static void slices(th_graph *g)
{
    th_value x = rows(g, "x");
    th_value parts[] = {th_exp(g, th_slice(g, x, 1, 8, 16)), th_slice(g, x, 1, 0, 5)};
    judge(g, th_concatenate(g, parts, 2, 1));
}

static th_value stored(th_graph *g, const char *name, th_shape shape, th_type type)
{
    return th_stored_weight(g, name, shape, type, (th_initializer){0});
}

/* The last block is not whole. */
static void quantized_copies(th_graph *g)
{
    th_shape shape = TH_SHAPE(9, 37);
    th_value rounded = th_copy(g, th_copy(g, weight(g, "x", shape), TH_Q8), TH_Q8);
    th_output(g, "y", th_add(g, th_copy(g, rounded, TH_F32), stored(g, "nf4", shape, TH_NF4)));
}

/* Blocks run on from row to row, and a warp goes twice along the first layer's. */
static th_value quantized_layers(th_graph *g, th_value x)
{
    th_value y = th_linear(g, x, stored(g, "up", TH_SHAPE(24, th_dim(x, 1)), TH_NF4),
                           weight(g, "bias", TH_SHAPE(24)));
    return th_add(g, th_linear(g, y, stored(g, "down", TH_SHAPE(th_dim(x, 1), 24), TH_Q8), NULL),
                  x);
}

static void quantized_linear(th_graph *g)
{
    judge(g, quantized_layers(g, weight(g, "x", TH_SHAPE(9, 40))));
}

static void quantized_linear_in_decoding(th_graph *g)
{
    th_output(g, "one", quantized_layers(g, weight(g, "row", TH_SHAPE(1, 264))));
    th_output(g, "three", quantized_layers(g, weight(g, "rows", TH_SHAPE(3, 264))));
}

static void merged_quantized_matmuls(th_graph *g)
{
    th_value x = weight(g, "x", TH_SHAPE(9, WIDTH));
    th_value up = th_linear(g, x, stored(g, "up", TH_SHAPE(24, WIDTH), TH_NF4), NULL);
    th_value gate = th_linear(g, x, stored(g, "gate", TH_SHAPE(24, WIDTH), TH_NF4), NULL);
    judge(g, th_linear(g, th_mul(g, up, th_activation(g, gate, TH_SILU)),
                       stored(g, "down", TH_SHAPE(WIDTH, 24), TH_NF4), NULL));
}

/* The first expert gets every token, and the third none. */
static void route_through(th_graph *g, int64_t tokens, th_type type)
{
    enum { EXPERTS = 4, IN = 24, OUT = 136 };
    th_value favour = th_constant(g, TH_F32, TH_SHAPE(EXPERTS), (float[]){3, 0, -3, 0});
    th_value scores = th_add(g, th_input(g, "scores", TH_F32, TH_SHAPE(tokens, EXPERTS)), favour);
    th_routes routes = th_route(g, scores, 2);
    th_value x = th_dispatch(g, routes, weight(g, "x", TH_SHAPE(tokens, IN)));
    th_enter(g, "experts");
    th_value matrices = th_leave(g, weight(g, "weight", TH_SHAPE(EXPERTS, OUT, IN)));
    x = th_add(g, weight(g, "addend", TH_SHAPE(2 * tokens, OUT)),
               th_grouped_linear(g, routes, x, matrices));
    th_value y = th_combine(g, routes, x);
    if (type != TH_F32) { /* th_grouped_linear would read an expanded copy of a stored weight */
        th_freeze(g, "experts");
        th_store_frozen(g, "experts", type);
    }
    judge(g, y);
}

static void experts(th_graph *g)
{
    route_through(g, 132, TH_F32);
}

static void experts_in_decoding(th_graph *g)
{
    route_through(g, 1, TH_F32);
}

static void quantized_experts(th_graph *g)
{
    route_through(g, 5, TH_Q8);
}

static void quantized_experts_in_decoding(th_graph *g)
{
    route_through(g, 1, TH_NF4);
}

/* Packed rows, of which the second starts in the middle of a chunk and goes on into the next. */
static th_value two_rows(th_graph *g)
{
    enum { FIRST_ROW = 21 };
    int32_t positions[ROWS];
    for (int32_t i = 0; i < ROWS; i++)
        positions[i] = i < FIRST_ROW ? i : i - FIRST_ROW;
    return th_constant(g, TH_I32, TH_SHAPE(ROWS), positions);
}

static void causal_conv(th_graph *g)
{
    judge(g, th_causal_conv(g, weight(g, "x", TH_SHAPE(1, ROWS, WIDTH)),
                            weight(g, "taps", TH_SHAPE(WIDTH, 4)), two_rows(g), TH_CONV_SILU));
}

/* Two heads share their keys, which are no longer than 1. */
static void fill_delta_inputs(th_graph *g, int64_t length, int64_t size, th_value *in)
{
    th_shape keys = TH_SHAPE(1, length, 1, size), gates = TH_SHAPE(1, length, 2);
    in[TH_DELTA_QUERY] = weight(g, "query", keys);
    in[TH_DELTA_KEY] = th_scale(g, weight(g, "key", keys), 1 / sqrt((double)size));
    in[TH_DELTA_VALUE] = weight(g, "value", TH_SHAPE(1, length, 2, size));
    in[TH_DELTA_LOG_DECAY] = th_scale(g, th_shift(g, weight(g, "decay", gates), 1), -0.02);
    in[TH_DELTA_BETA] = th_scale(g, th_shift(g, weight(g, "beta", gates), 1), 0.5);
}

static void delta_rule(th_graph *g, int64_t length, int64_t size, th_value positions)
{
    th_value in[TH_DELTA_STATE + 1] = {[TH_DELTA_POSITIONS] = positions};
    fill_delta_inputs(g, length, size, in);
    judge(g, th_delta_rule(g, in, NULL));
}

static void delta_rule_64(th_graph *g)
{
    delta_rule(g, ROWS, 16, two_rows(g));
}

static void delta_rule_128(th_graph *g)
{
    delta_rule(g, 5, 72, NULL);
}

static void delta_rule_256(th_graph *g)
{
    delta_rule(g, 2, 132, NULL);
}

static void delta_rule_in_decoding(th_graph *g)
{
    enum { SIZE = 40 };
    th_value in[TH_DELTA_STATE + 1] = {0}, last;
    fill_delta_inputs(g, 2, SIZE, in);
    in[TH_DELTA_STATE] = weight(g, "state", TH_SHAPE(1, 2, SIZE, SIZE));
    th_output(g, "y", th_delta_rule(g, in, &last));
    th_assign(g, in[TH_DELTA_STATE], last);
}

static void squares(th_graph *g)
{
    th_value total = th_scalar(g, 100);
    total = th_add(g, total, th_sum_squares(g, weight(g, "x", TH_SHAPE(17000))));
    judge(g, th_add(g, total, th_sum_squares(g, rows(g, "y"))));
}

/* Two weights share a launch, and the first has a bf16 copy. */
static void adam(th_graph *g)
{
    th_value in[2][TH_ADAM_L2 + 1];
    for (int w = 0; w < 2; w++) {
        th_enter(g, "%d", w);
        in[w][TH_ADAM_WEIGHT] = rows(g, "weight");
        /* A gradient this large keeps the variance above 0. */
        in[w][TH_ADAM_GRADIENT] = th_shift(g, rows(g, "gradient"), 16);
        in[w][TH_ADAM_MEAN] = rows(g, "mean");
        in[w][TH_ADAM_VARIANCE] = th_leave(g, rows(g, "variance"));
        for (int i = TH_ADAM_GRADIENT_SCALE; i <= TH_ADAM_L2; i++)
            in[w][i] = th_scalar(g, 1.0 / (i + w));
    }
    th_output(g, "y", th_matmul(g, rows(g, "x"), th_transpose(g, in[0][TH_ADAM_WEIGHT])));
    for (int w = 0; w < 2; w++)
        th_assign(g, in[w][TH_ADAM_WEIGHT], th_adam(g, in[w], 0.9, 0.5));
}

/* Any state can stand for a moment. A frozen one is the only quantised kind that a plugin can ask
 * for, and comes as a copy of it. */
static th_value moment_in_8_bits(th_graph *g, const char *name, th_shape shape)
{
    stored(g, name, shape, TH_Q8);
    return th_state_value(g, th_graph_job(g)->state_count - 1);
}

/* An odd number of blocks leaves half a warp idle. */
static void adam_in_8_bits(th_graph *g)
{
    th_shape shape = TH_SHAPE(19, TH_QUANTIZED_BLOCK);
    th_value in[TH_ADAM_DITHER + 1] = {weight(g, "weight", shape)};
    in[TH_ADAM_GRADIENT] = weight(g, "gradient", shape);
    in[TH_ADAM_MEAN] = moment_in_8_bits(g, "mean", shape);
    in[TH_ADAM_VARIANCE] = moment_in_8_bits(g, "variance", shape);
    for (int i = TH_ADAM_GRADIENT_SCALE; i <= TH_ADAM_DITHER; i++)
        in[i] = th_scalar(g, 1.0 / i);
    th_output(g, "y", th_sum_all(g, th_exp(g, in[TH_ADAM_GRADIENT])));
    th_assign(g, in[TH_ADAM_WEIGHT], th_adam(g, in, 0.9, 0.5));
}

#define FLASH .ops = {TH_OP_ATTENTION, TH_OP_ATTENTION_GRADIENT}, .uses_flash = true

#define ROPE_IN_FLASH                                                                              \
    {TH_OP_ROPE, TH_OP_ATTENTION, TH_OP_ATTENTION_GRADIENT}, .uses_flash = true,                   \
                                                             .uses_rope_in_flash = true

#define MERGED                                                                                     \
    {TH_OP_LINEAR, TH_OP_ACTIVATION, TH_OP_ACTIVATION_GRADIENT,                                    \
     TH_OP_ROPE,   TH_OP_ATTENTION,  TH_OP_ATTENTION_GRADIENT},                                    \
        .uses_merges = true

#define EXPERT_OPS                                                                                 \
    TH_OP_ROUTE, TH_OP_GATHER_SUM, TH_OP_GROUPED_LINEAR, TH_OP_GROUPED_LINEAR_GRADIENT

#define DELTA_OPS TH_OP_DELTA_RULE, TH_OP_DELTA_RULE_GRADIENT

const struct check_case check_cases[] = {
    {"cp.async", FLASH, .probe = probe_copy_async},
    {"ldmatrix", FLASH, .probe = probe_load_matrices},
    {"ldmatrix.trans", FLASH, .probe = probe_load_transposed},
    {"mma.sync", FLASH, .probe = probe_mma},
    {"ex2.approx", FLASH, .probe = probe_exp2},
    {"arithmetic", arithmetic},
    {"gather and scatter_add", embedding},
    {"matmul", matmuls},
    {"copy of quantised blocks", quantized_copies},
    {"linear", linear, {TH_OP_LINEAR}},
    {"quantised linear", quantized_linear, {TH_OP_LINEAR}},
    {"quantised linear in decoding", quantized_linear_in_decoding, {TH_OP_LINEAR}},
    {"norm", norms, {TH_OP_NORM, TH_OP_NORM_GRADIENT}},
    {"norm of long rows", wide_norm, {TH_OP_NORM, TH_OP_NORM_GRADIENT}},
    {"activation", activations, {TH_OP_ACTIVATION, TH_OP_ACTIVATION_GRADIENT}},
    {"cuBLASLt's epilogues",
     epilogues,
     {TH_OP_LINEAR, TH_OP_ACTIVATION, TH_OP_ACTIVATION_GRADIENT},
     .uses_epilogues = true},
    {"dropout", dropout, {TH_OP_DROPOUT}},
    {"attention", attention, {TH_OP_ATTENTION, TH_OP_ATTENTION_GRADIENT}},
    {"attention with a bias", attention_with_bias, {TH_OP_ATTENTION, TH_OP_ATTENTION_GRADIENT}},
    {"attention with a soft cap", attention_with_cap, {TH_OP_ATTENTION, TH_OP_ATTENTION_GRADIENT}},
    {"attention in decoding", attention_in_decoding, {TH_OP_SCATTER, TH_OP_ATTENTION}},
    {"attention in prefill", attention_in_prefill, {TH_OP_SCATTER, TH_OP_ATTENTION}},
    {"flash attention for heads of 32", flash_32, FLASH},
    {"flash attention for heads of 64", flash_64, FLASH},
    {"flash attention for heads of 96", flash_96, FLASH},
    {"flash attention for heads of 128", flash_128, FLASH},
    {"flash attention for heads of 256", flash_256, FLASH},
    {"flash attention with a bias for heads of 64", flash_with_bias_64, FLASH},
    {"flash attention with a bias for heads of 128", flash_with_bias_128, FLASH},
    {"flash attention with a soft cap for heads of 64", flash_with_cap_64, FLASH},
    {"flash attention with a soft cap for heads of 128", flash_with_cap_128, FLASH},
    {"flash attention with a soft cap for heads of 256", flash_with_cap_256, FLASH},
    {"output_loss", output_loss, {TH_OP_OUTPUT_LOSS}},
    {"output_loss with a soft cap", output_loss_with_cap, {TH_OP_OUTPUT_LOSS}},
    {"output_loss by row", log_probabilities, {TH_OP_OUTPUT_LOSS}},
    {"output_loss with a teacher", forward_kl, {TH_OP_OUTPUT_LOSS}},
    {"output_loss with a mixed divergence", jensen_shannon, {TH_OP_OUTPUT_LOSS}},
    {"rope", rope, {TH_OP_ROPE}},
    {"RoPE in flash attention", flash_with_rope_64, ROPE_IN_FLASH},
    {"RoPE in flash attention for wide heads", flash_with_rope_136, ROPE_IN_FLASH},
    {"concatenate", slices, {TH_OP_CONCATENATE}},
    {"experts", experts, {EXPERT_OPS}},
    {"experts in decoding", experts_in_decoding, {EXPERT_OPS}},
    {"quantised experts", quantized_experts, {EXPERT_OPS}},
    {"quantised experts in decoding", quantized_experts_in_decoding, {EXPERT_OPS}},
    {"causal_conv", causal_conv, {TH_OP_CAUSAL_CONV, TH_OP_CAUSAL_CONV_GRADIENT}},
    {"delta_rule for heads of 64", delta_rule_64, {DELTA_OPS}},
    {"delta_rule for heads of 128", delta_rule_128, {DELTA_OPS}},
    {"delta_rule for heads of 256", delta_rule_256, {DELTA_OPS}},
    {"delta_rule in decoding", delta_rule_in_decoding, {TH_OP_DELTA_RULE}},
    {"sum_squares", squares, {TH_OP_SUM_SQUARES}},
    {"adam", adam, {TH_OP_ADAM}},
    {"adam in 8 bits", adam_in_8_bits, {TH_OP_ADAM}},
    {"merging matmuls", merged_matmuls, MERGED},
    {"merging quantised matmuls", merged_quantized_matmuls, MERGED},
    {"cuDNN's attention", fused_attention, {TH_OP_ATTENTION, TH_OP_ATTENTION_GRADIENT}, true},
    {"merging matmuls for cuDNN", merged_matmuls, MERGED, .uses_cudnn = true},
    {0},
};
