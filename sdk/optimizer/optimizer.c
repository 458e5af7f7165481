/* A step's update: clipping, then the rule for each weight. What changes from step to step is an
 * input, so one program serves the whole run. */
#include "../graph/internal.h"
#include "internal.h"

#include <math.h>
#include <string.h>
#include <trainhost/text.h>

th_sharding th_optimizer_sharding(const th_config *optimizer)
{
    return rule_of(optimizer)->sharding;
}

/* Outputs the norm, and returns the factor that clips it, or null. */
static th_value clip_norm(th_graph *g, th_gradients shards, th_sharing sharing, double limit)
{
    th_enter(g, "clip");
    th_value squares = th_scalar(g, 0);
    for (int i = 0; i < shards.count; i++)
        squares = th_add(g, squares, th_sum_squares(g, shards.items[i].gradient));
    th_value norm = th_sqrt(g, sum_over_shards(g, squares, sharing));
    th_output(g, TH_GRAD_NORM_OUTPUT, norm);
    if (limit == 0)
        return th_leave(g, NULL);
    th_value factor = th_div(g, th_scalar(g, limit), th_shift(g, norm, 1e-6));
    return th_leave(g, smaller(g, factor, th_scalar(g, 1)));
}

static th_value clip_values(th_graph *g, th_value gradient, double limit)
{
    if (limit == 0)
        return gradient;
    th_value raised = larger(g, gradient, th_scalar(g, -limit));
    return smaller(g, raised, th_scalar(g, limit));
}

static th_text source_name(int source)
{
    th_text name;
    snprintf(name.text, sizeof name.text, "optimizer/schedule/%d", source);
    return name;
}

static th_value source_input(th_graph *g, int source)
{
    return th_input(g, source_name(source).text, TH_F32, TH_SCALAR);
}

static struct update with_rates(struct update u, struct group group)
{
    th_graph *g = u.g;
    th_enter(g, "rates");
    u.rate = source_input(g, group.rate_source);
    if (group.scale != 1)
        u.rate = th_scale(g, u.rate, group.scale);
    u.corrected_rate = th_mul(g, u.rate, th_input(g, CORRECTION_INPUT, TH_F32, TH_SCALAR));
    if (group.decay_source != NO_SOURCE) {
        u.decay = group.decay_source == PLAIN_SOURCE
                      ? th_scalar(g, th_config_number(u.params, "weight_decay"))
                      : source_input(g, group.decay_source);
        u.shrink = th_mul(g, u.rate, u.decay);
    }
    th_leave(g, NULL);
    return u;
}

static bool same_group(struct group a, struct group b)
{
    return a.rate_source == b.rate_source && a.decay_source == b.decay_source && a.scale == b.scale;
}

/* The weights of a group share their scalars. */
static void add_rates(struct update common, const struct group *groups, int count,
                      struct update *updates)
{
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (first < i && !same_group(groups[first], groups[i]))
            first++;
        updates[i] = first < i ? updates[first] : with_rates(common, groups[i]);
    }
}

/* Rank 0 saves the optimizer state of every weight, so it must know the states that other ranks
 * own. Building the rule in a graph that is then thrown away shows what they are. */
static void declare_remote_states(th_graph *g, const th_config *optimizer, const th_state *weight,
                                  th_partition partition)
{
    th_job *job = th_job_create();
    th_graph *trial = job ? th_graph_create(job) : NULL;
    th_error error = {0};
    if (trial) {
        th_value x = th_input(trial, "weight", TH_F32, weight->shape), one = th_scalar(trial, 1);
        th_enter(trial, "%s", th_scope_of(weight));
        rule_of(optimizer)->new_weight(&(struct update){trial, optimizer, NULL, one, one}, x, x);
        job_partition_states(job, 0, partition);
    }
    bool declared = trial && th_graph_status(trial, &error) == TH_OK;
    for (int i = 0; declared && i < job->state_count; i++)
        declared = job_add_remote_state(g->job, job->states[i]);
    g->arena.failed |= !declared;
    th_graph_destroy(trial);
    th_job_destroy(job);
}

/* th_experts_layer's scope tells its stacks from other weights of three axes, such as a
 * convolution's. */
static bool has_experts(const th_state *weight)
{
    return weight->shape.rank == 3 && strstr(weight->name, "/moe/");
}

static bool is_embedding(const th_graph *g, th_value weight)
{
    for (int n = 0; n < g->node_count; n++) {
        const th_node *node = g->nodes[n];
        if (node->op == TH_OP_GATHER && node->phase == TH_FORWARD &&
            node->inputs[0]->buffer == weight->buffer)
            return true;
    }
    return false;
}

/* As bitsandbytes advises, small tensors keep fp32 moments, which cost little, and so do
 * embeddings, whose gradients differ vastly between common and rare tokens. */
static bool takes_8_bits(const th_graph *g, th_value weight)
{
    enum { FEWEST_ELEMENTS = 4096 };
    int64_t count = th_elements(weight->shape);
    return count >= FEWEST_ELEMENTS && count % TH_QUANTIZED_BLOCK == 0 && !is_embedding(g, weight);
}

static void add_update(th_graph *g, const th_config *optimizer, const struct group *groups,
                       struct update *updates, th_gradients gradients, th_sharing sharing)
{
    const struct rule *rule = rule_of(optimizer);
    bool has_8_bits = th_config_integer(optimizer, "state_bits") == 8;
    sharing.keeps_blocks = has_8_bits;
    th_shards shards = shard_gradients(g, gradients, sharing);
    th_value scale =
        clip_norm(g, shards.own, sharing, th_config_number(optimizer, "max_gradient_norm"));
    add_rates((struct update){g, optimizer, scale}, groups, shards.own.count, updates);
    for (int i = 0; i < shards.own.count; i++) {
        th_weight_gradient *item = &shards.own.items[i];
        if (!item->weight) {
            declare_remote_states(g, optimizer, item->state, shards.partitions[i]);
            continue;
        }
        updates[i].is_8bit = has_8_bits && takes_8_bits(g, gradients.items[i].weight);
        int first_state = g->job->state_count;
        updates[i].has_experts = has_experts(item->state);
        th_enter(g, "%s", th_scope_of(item->state));
        th_value gradient =
            clip_values(g, item->gradient, th_config_number(optimizer, "max_gradient_value"));
        item->weight = th_leave(g, rule->new_weight(&updates[i], item->weight, gradient));
        job_partition_states(g->job, first_state, shards.partitions[i]);
    }
    assign_shards(g, gradients, shards, sharing);
}

th_status th_optimizer_build(th_graph *g, const th_config *optimizer, const th_model_info *model,
                             th_gradients gradients, th_sharing sharing, th_error *error)
{
    TH_TRY(th_graph_status(g, error));
    th_arena arena = {0};
    struct group *groups = th_arena_alloc(&arena, (size_t)gradients.count * sizeof *groups);
    struct update *updates = th_arena_alloc(&arena, (size_t)gradients.count * sizeof *updates);
    th_status status = groups && updates ? find_groups(optimizer, model, gradients, groups, error)
                                         : th_out_of_memory(error);
    if (status == TH_OK && groups && updates)
        add_update(g, optimizer, groups, updates, gradients, sharing);
    th_arena_free(&arena);
    return status;
}

static void feed(const th_program *program, void *inputs, const char *name, double value)
{
    const th_port *port = th_find_input(program, name);
    if (port)
        memcpy((char *)inputs + port->offset, &(float){(float)value}, sizeof(float));
}

/* Multiples of the golden ratio cover 0 to 1 more evenly than random numbers do. 2531 / 4096 is its
 * fraction, and sums of such a dither and a code are exact in fp32. */
static double dither(int64_t updates_done)
{
    return ((double)((2048 + updates_done * 2531) % 4096) + 0.5) / 4096;
}

void th_optimizer_feed(const th_schedule *schedule, const th_program *program, void *inputs,
                       th_update_time when)
{
    const th_config *optimizer = schedule->optimizer;
    feed(program, inputs, source_name(PLAIN_SOURCE).text, plain_rate(schedule, when));
    for (int i = 0; i < schedule->schedulers.inner_count; i++)
        feed(program, inputs, source_name(i + 1).text,
             phase_value(&schedule->schedulers.inner[i], when.schedule_step));

    double number = (double)when.updates_done + 1, first = 1, second = 1;
    if (th_config_bool(optimizer, "correct_bias")) {
        first = 1 - pow(beta(optimizer, 1), number);
        second = sqrt(1 - pow(beta(optimizer, 2), number));
    }
    if (is_rule(optimizer, "Adagrad"))
        first = 1 + (number - 1) * th_config_number(optimizer, "lr_decay");
    double epsilon = th_config_number(optimizer, "eps");
    feed(program, inputs, CORRECTION_INPUT, second / first);
    feed(program, inputs, EPSILON_INPUT,
         th_config_bool(optimizer, "eps_after_correction") ? epsilon * second : epsilon);
    feed(program, inputs, DITHER_INPUT, dither(when.updates_done));
    feed(program, inputs, INFLOW_INPUT, pow(number, th_config_number(optimizer, "decay_rate")));
}
