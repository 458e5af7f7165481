/* Running a case's trials in each placement, twice, and comparing what they leave. */
#include "stage.h"

#include <math.h>
#include <string.h>

/* Above this many elements, a trial runs in fewer placements. */
enum { LARGE = 20000, FENCE_BYTES = 1024 };

struct blocks {
    char *inputs, *outputs, *state;
};

void drop_declined(struct check *c)
{
    for (struct trial **link = &c->trials; *link;) {
        const th_node *node = &(*link)->node;
        if (th_is_primitive(node->op) && !c->options->allow_host_ops)
            require_accepted(c, node);
        if ((*link)->lowered || th_device_claims(&c->device, node))
            link = &(*link)->next;
        else
            *link = (*link)->next;
    }
    if (!c->trials)
        skip(c, "%s",
             th_is_primitive(c->which->op) ? "declined, so the host runs it" : "not claimed");
}

static bool is_too_long(const struct check *c, const th_node *node)
{
    for (int i = 0; c->options->max_axis && i <= TH_MAX_INPUTS; i++) {
        th_value x = i < TH_MAX_INPUTS ? node->inputs[i] : node->outputs[0];
        for (int axis = 0; x && axis < x->shape.rank; axis++)
            if (x->shape.dims[axis] > c->options->max_axis)
                return true;
    }
    return false;
}

static bool is_large(const th_node *node)
{
    int64_t elements = 0;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        elements += node->inputs[i] ? operand_of(node->inputs[i])->count : 0;
    return elements + (node->outputs[0] ? th_elements(node->outputs[0]->shape) : 0) > LARGE;
}

static void stage_in_place(struct check *c, struct stage *stage, const struct trial *trial,
                           th_space space)
{
    const th_node *node = &trial->node;
    struct placement placement = place_all(space, space);
    for (int i = 0; i < TH_MAX_INPUTS && node->inputs[i]; i++) {
        placement.overwritten = i;
        if ((i == 0 || node->inputs[i]->buffer != node->inputs[0]->buffer) &&
            th_can_reuse(node, 0, node->inputs[i]->buffer))
            stage_trial(c, stage, trial, placement);
    }
}

/* The least aligned offset at which the backend takes the node's inputs as slices, or 0. */
static int64_t accepted_offset(struct check *c, const th_node *node)
{
    for (int64_t offset = 3; offset <= 3 * TH_MAX_ALIGNMENT; offset *= 2) {
        bool accepted = false;
        for (int i = 0; i < TH_MAX_INPUTS; i++) {
            if (!node->inputs[i] || node->inputs[i]->type != TH_F32)
                continue;
            th_tensor x = *node->inputs[i], y = th_dense_tensor(TH_F32, x.shape);
            x.offset = offset;
            accepted = th_device_claims(
                &c->device, &(th_node){TH_OP_SLICE, .inputs = {&x}, .outputs = {&y}, .scope = ""});
            if (!accepted)
                break;
        }
        if (accepted)
            return offset;
    }
    return 0;
}

static void stage_placements(struct check *c, struct stage *stage, const struct trial *trial,
                             int number)
{
    static const th_space readable[] = {TH_CONSTANT, TH_STATE, TH_INPUT, TH_TEMPORARY};
    bool large = is_large(&trial->node);
    if (!large || trial->lowered)
        stage_trial(c, stage, trial, place_all(TH_INPUT, TH_OUTPUT));
    if (trial->lowered)
        return;
    struct placement temporaries = place_all(TH_TEMPORARY, TH_TEMPORARY);
    temporaries.primed = !large;
    stage_trial(c, stage, trial, temporaries);
    struct placement mixed = place_all(TH_STATE, number % 2 ? TH_STATE : TH_TEMPORARY);
    for (int i = 0; i < TH_MAX_INPUTS && number % 5; i++)
        mixed.inputs[i] = readable[(number / 2 + i) % TH_COUNT(readable)];
    if (!large)
        stage_trial(c, stage, trial, mixed);
    if (!large && number % 3 == 1 && (mixed.offset = accepted_offset(c, &trial->node)))
        stage_trial(c, stage, trial, mixed);
    stage_in_place(c, stage, trial, number % 2 ? TH_TEMPORARY : TH_STATE);
}

static void announce(struct check *c, const struct staged *staged)
{
    static const char *const spaces[] = {"temporary", "input", "output", "constant", "state"};
    const struct placement *placement = &staged->placement;
    const th_node *node = &staged->trial->node;
    const char *text = "";
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (node->inputs[i])
            text = th_arena_printf(&c->arena, "%s%s%s", text, i ? ", " : "",
                                   spaces[placement->inputs[i]]);
    text = th_arena_printf(&c->arena, "%s -> %s", text, spaces[placement->outputs]);
    if (placement->overwritten >= 0)
        text = th_arena_printf(&c->arena, "%s, in place over %s", text,
                               input_name(node, placement->overwritten).text);
    if (placement->offset)
        text = th_arena_printf(&c->arena, "%s, with fp32 inputs at offset %lld", text,
                               (long long)placement->offset);
    if (placement->primed)
        text = th_arena_printf(&c->arena, "%s, after a run on zeros", text);
    doing(c, "%s%s\n  spaces: %s", staged->trial->lowered ? "the lowering of " : "",
          node_text(c, node), text);
}

static th_text coordinates(th_shape shape, int64_t index)
{
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        int64_t length = shape.dims[axis];
        shape.dims[axis] = index % length;
        index /= length;
    }
    return th_shape_text(shape);
}

static bool is_within(double got, double expected, double allowed)
{
    if (!isfinite(expected))
        return isnan(expected) ? isnan(got) : got == expected;
    return fabs(got - expected) <= allowed;
}

/* A composite's rounding may tip a few of its int8 codes to the next. */
static bool is_next_code(const struct operand *y, const void *found, int64_t index)
{
    const th_q8_block *blocks = y->data;
    return is_within(th_read_element(TH_Q8, found, index), th_read_element(TH_Q8, blocks, index),
                     y->allowed[index] + blocks[index / TH_QUANTIZED_BLOCK].scale / 127);
}

static void compare_output(struct check *c, const th_node *node, int number, const void *found)
{
    const struct operand *y = operand_of(node->outputs[number]);
    th_type type = y->tensor.type;
    int64_t wrong = 0, first = 0;
    int64_t may_tip = type == TH_Q8 && !th_is_primitive(node->op) ? 1 + y->count / 1024 : 0;
    for (int64_t i = y->count - 1; i >= 0; i--) {
        if (is_within(th_read_element(type, found, i), th_read_element(type, y->data, i),
                      y->allowed[i]))
            continue;
        if (may_tip > 0 && is_next_code(y, found, i)) {
            may_tip--;
            continue;
        }
        wrong++;
        first = i;
    }
    if (wrong)
        fail(c, "%s at %s: got %.10g, expected %.10g, allowed %.3g; %lld of %lld are wrong",
             output_name(node, number).text, coordinates(y->tensor.shape, first).text,
             th_read_element(type, found, first), th_read_element(type, y->data, first),
             y->allowed[first], (long long)wrong, (long long)y->count);
}

static void compare_repeat(struct check *c, const th_node *node, const struct site *site,
                           const char *found)
{
    th_value y = node->outputs[site->operand];
    const char *first = site->first;
    if (memcmp(found, first, (size_t)site->buffer.bytes) == 0)
        return;
    int64_t at = 0;
    while (found[at] == first[at])
        at++;
    at = th_count_of(y->type, at);
    fail(c, "%s at %s does not repeat: %.10g, and then %.10g from the same inputs",
         output_name(node, site->operand).text, coordinates(y->shape, at).text,
         th_read_element(y->type, first, at), th_read_element(y->type, found, at));
}

static void examine(struct check *c, const th_node *node, struct site *site, const char *found)
{
    int64_t bytes = site->buffer.bytes;
    if (site->role == OUTPUT && site->first) {
        compare_repeat(c, node, site, found);
    } else if (site->role == OUTPUT) {
        compare_output(c, node, site->operand, found);
        site->first = memcpy(allocate(c, bytes), found, (size_t)bytes);
    } else if (site->role == INPUT && memcmp(found, site->data, (size_t)bytes) != 0) {
        th_type type = node->inputs[site->operand]->type;
        for (int64_t i = 0; i < th_count_of(type, bytes); i++)
            if (!is_within(th_read_element(type, found, i), th_read_element(type, site->data, i),
                           0))
                fail(c, "%s was changed: element %lld of its buffer is %.10g, not %.10g",
                     input_name(node, site->operand).text, (long long)i,
                     th_read_element(type, found, i), th_read_element(type, site->data, i));
    }
    for (int64_t i = 0; site->role == NEIGHBOUR && i < bytes / 4; i++)
        if (!isnan(th_read_element(TH_F32, found, i)))
            fail(c, "a neighbouring buffer was overwritten: its element %lld is now %.10g",
                 (long long)i, th_read_element(TH_F32, found, i));
}

static void prime(struct check *c, int number, const struct staged *staged, struct blocks blocks)
{
    announce(c, staged);
    step(c, number, memset(blocks.inputs, 0, (size_t)staged->program->input_bytes), blocks.outputs);
}

static void run_staged(struct check *c, int number, struct staged *staged, struct blocks blocks)
{
    const th_program *program = staged->program;
    announce(c, staged);
    memset(blocks.inputs, 0xFF, (size_t)program->input_bytes);
    memset(blocks.outputs, 0xFF, (size_t)program->output_bytes + FENCE_BYTES);
    for (const struct site *at = staged->feeds; at < staged->feeds + staged->feed_count; at++) {
        size_t bytes = (size_t)at->buffer.bytes;
        if (at->buffer.space == TH_INPUT)
            memcpy(blocks.inputs + at->buffer.position, at->data, bytes);
        if (at->buffer.space == TH_STATE)
            write_state(c, (int)at->buffer.position,
                        at->data ? at->data : memset(blocks.state, 0xFF, bytes));
    }
    step(c, number, blocks.inputs, blocks.outputs);
    for (struct site *at = staged->probes; at < staged->probes + staged->probe_count; at++) {
        const char *found = at->buffer.space == TH_INPUT ? blocks.inputs : blocks.outputs;
        if (at->buffer.space == TH_STATE)
            read_state(c, (int)at->buffer.position, blocks.state);
        examine(c, &staged->trial->node, at,
                at->buffer.space == TH_STATE ? blocks.state : found + at->buffer.position);
    }
    for (int64_t i = 0; i < FENCE_BYTES; i++)
        if (blocks.outputs[program->output_bytes + i] != (char)0xFF)
            fail(c, "host memory past the end of the output block was overwritten");
}

static struct blocks allocate_blocks(struct check *c, const struct stage *stage)
{
    int64_t inputs = 0, outputs = 0, state = 0;
    for (int i = 0; i < stage->count; i++) {
        inputs = th_max(inputs, stage->programs[i]->input_bytes);
        outputs = th_max(outputs, stage->programs[i]->output_bytes);
    }
    for (int i = 0; i < stage->state_count; i++)
        state = th_max(state, stage->states[i]->bytes);
    return (struct blocks){allocate_block(c, inputs), allocate_block(c, outputs + FENCE_BYTES),
                           allocate_block(c, state)};
}

void judge_trials(struct check *c)
{
    struct stage stage = {0};
    int count = 0;
    drop_declined(c);
    for (const struct trial *trial = c->trials; trial; trial = trial->next) {
        if (is_too_long(c, &trial->node))
            continue;
        expect(c, &trial->node, trial->exact);
        stage_placements(c, &stage, trial, count++);
    }
    if (!count)
        skip(c, "every node has an axis longer than --max_axis");
    stage_as_job(c, &stage);
    doing(c, "compiling and loading %d programs", stage.count);
    compile_and_load(c);
    struct blocks blocks = allocate_blocks(c, &stage);
    for (int i = 0; i < stage.count; i++) {
        if (stage.items[i]->placement.primed)
            prime(c, i, stage.items[i], blocks);
        run_staged(c, i, stage.items[i], blocks);
    }
    /* Backwards, so that each meets what another program left in the device's memory. */
    for (int i = stage.count - 1; i >= 0; i--)
        run_staged(c, i, stage.items[i], blocks);
    snprintf(c->outcome->text, sizeof c->outcome->text, "%d nodes", count);
}
