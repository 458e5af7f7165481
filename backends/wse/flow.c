/* Following the data's rows forwards through a program, and the gradients backwards. */
#include "flow.h"

#include "../common/sim/division.h"

static bool is_data(const th_port *port)
{
    return port->role == TH_ROLE_FEATURES || port->role == TH_ROLE_IDS ||
           port->role == TH_ROLE_WEIGHTS;
}

static int64_t bytes_of(const struct flow *flow, th_value x)
{
    return flow->program->buffers[x->buffer]->bytes;
}

bool tends_weights(const struct flow *flow, const th_node *node)
{
    bool adds = node->op == TH_OP_ADD || node->op == TH_OP_MUL || node->op == TH_OP_SELECT ||
                node->op == TH_OP_COPY || node->op == TH_OP_SCATTER_ADD;
    return node->phase == TH_UPDATE || (adds && flow->summed[node->outputs[0]->buffer]);
}

static void find_sums(const struct flow *flow)
{
    const th_program *program = flow->program;
    for (int b = 0; b < program->buffer_count; b++)
        flow->summed[b] = program->buffers[b]->space == TH_STATE;
    for (int n = program->node_count - 1; n >= 0; n--) {
        const th_node *node = program->nodes[n];
        int count = node->op == TH_OP_SCATTER_ADD ? 1 : TH_MAX_INPUTS;
        if (!tends_weights(flow, node))
            continue;
        for (int i = 0; i < OPERANDS; i++) {
            th_value x = operand_of(node, i);
            if (x && (node->phase == TH_UPDATE ||
                      (i < count && bytes_of(flow, x) == bytes_of(flow, node->outputs[0]))))
                flow->summed[x->buffer] = true;
        }
    }
}

static void find_units(struct flow *flow)
{
    const th_program *program = flow->program;
    const th_port *const *ports = program->inputs, *const *end = ports + program->input_count;
    flow->units = flow->unit_rows = 1;
    for (const th_port *const *port = ports; port < end; port++)
        if (is_data(*port))
            flow->units = th_max(flow->units, (*port)->shape.dims[0]);
    for (const th_port *const *port = ports; port < end; port++) {
        if (!is_data(*port) || (*port)->shape.dims[0] != flow->units)
            continue;
        if ((*port)->role == TH_ROLE_IDS)
            flow->unit_rows = th_max(flow->unit_rows, th_elements((*port)->shape) / flow->units);
        for (int b = 0; b < program->buffer_count; b++)
            if (program->buffers[b]->space == TH_INPUT &&
                program->buffers[b]->position == (*port)->offset)
                flow->split[b] = !flow->summed[b];
    }
}

static bool goes_by_parcel(const struct flow *flow, const struct division *division)
{
    for (int i = 0; i < OPERANDS; i++) {
        th_value x = operand_of(&division->all.node, i), cut = &division->all.operands[i];
        int8_t axis = division->axes[i];
        if (!x || (i < TH_MAX_INPUTS ? !flow->split[x->buffer] : axis == WHOLE))
            continue;
        if (axis == WHOLE || flow->summed[x->buffer] ||
            cut->strides[axis] * division->rows * th_type_bytes(x->type) != bytes_of(flow, x))
            return false;
    }
    return division->rows > 1 && division->rows % flow->units == 0;
}

/* A scatter into activations brings rows back from something smaller, such as one for each text. */
static bool meets_samples(const struct flow *flow, const th_node *node)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (node->inputs[i] && flow->split[node->inputs[i]->buffer])
            return true;
    return node->op == TH_OP_SCATTER_ADD && !flow->summed[node->outputs[0]->buffer];
}

static enum pace follow_node(const struct flow *flow, const th_node *node)
{
    if (!meets_samples(flow, node))
        return ONCE;
    struct division division = divide_node(node);
    enum pace pace = goes_by_parcel(flow, &division) ? BY_PARCEL : GATHERED;
    for (int i = 0; i < TH_MAX_OUTPUTS; i++) {
        th_value y = node->outputs[i];
        if (y && pace == BY_PARCEL)
            flow->split[y->buffer] = division.axes[TH_MAX_INPUTS + i] != WHOLE;
        else if (y)
            flow->split[y->buffer] =
                !flow->summed[y->buffer] && th_elements(y->shape) % flow->units == 0;
    }
    return pace;
}

static th_status trace_flow(th_arena *arena, const th_job *job, int number, struct flow *flow,
                            th_error *error)
{
    const th_program *program = job->programs[number];
    const th_duty *duty = job->workload.duties ? &job->workload.duties[number] : NULL;
    size_t buffers = (size_t)program->buffer_count, nodes = (size_t)program->node_count;
    *flow = (struct flow){program,
                          .runs = duty ? duty->runs : 1,
                          .split = th_arena_alloc(arena, buffers),
                          .summed = th_arena_alloc(arena, buffers),
                          .paces = th_arena_alloc(arena, nodes * sizeof *flow->paces),
                          .kernels = th_arena_alloc(arena, nodes * sizeof *flow->kernels)};
    if (arena->failed)
        return th_out_of_memory(error);
    find_sums(flow);
    find_units(flow);
    flow->samples = duty ? duty->rows : flow->units;
    for (int n = 0; n < program->node_count; n++)
        flow->paces[n] = follow_node(flow, program->nodes[n]);
    return TH_OK;
}

th_status trace_flows(th_arena *arena, const th_job *job, struct flows *flows, th_error *error)
{
    *flows = (struct flows){
        job, th_arena_alloc(arena, (size_t)job->program_count * sizeof *flows->each)};
    if (!flows->each)
        return th_out_of_memory(error);
    for (int i = 0; i < job->program_count; i++)
        TH_TRY(trace_flow(arena, job, i, &flows->each[i], error));
    return cut_kernels(arena, flows, error);
}
