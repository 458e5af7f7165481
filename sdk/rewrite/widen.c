/* fp32 in the place of bf16. A temporary then keeps bits that it would have lost. */
#include "copier.h"

static bool is_narrow(th_value value)
{
    return value && value->type == TH_BF16;
}

static bool has_bf16(const th_job *job)
{
    for (int i = 0; i < job->state_count; i++)
        if (job->states[i]->type == TH_BF16)
            return true;
    for (int i = 0; i < job->program_count; i++)
        for (int n = 0; n < job->programs[i]->node_count; n++)
            if (is_narrow(job->programs[i]->nodes[n]->inputs[0]) ||
                is_narrow(job->programs[i]->nodes[n]->outputs[0]))
                return true;
    return false;
}

/* `room` holds the result, if that is another value. */
static th_status widen_value(struct copier *c, th_value *value, th_tensor *room, th_error *error)
{
    if (!is_narrow(*value))
        return TH_OK;
    th_buffer buffer = *c->from->buffers[(*value)->buffer];
    if (buffer.space != TH_TEMPORARY && buffer.space != TH_STATE)
        return th_fail(error, TH_BAD_INPUT,
                       "the model has an input, output or constant in bf16, which this backend "
                       "lacks; choose another backend");
    buffer.bytes *= 2;
    if (!c->numbers[(*value)->buffer])
        copier_replace(c, (*value)->buffer, buffer);
    *room = **value;
    room->type = TH_F32;
    *value = room;
    return TH_OK;
}

static th_status widen_program(th_job *wide, const th_program *program, th_error *error)
{
    struct copier c = copier_create(wide, program);
    for (int n = 0; n < program->node_count && !c.arena->failed; n++) {
        th_node node = *program->nodes[n]; /* only a copy takes bf16 */
        th_tensor x, y;
        TH_TRY(widen_value(&c, &node.inputs[0], &x, error));
        TH_TRY(widen_value(&c, &node.outputs[0], &y, error));
        copier_node(&c, &node);
    }
    return job_add_program(wide, copier_finish(&c)) ? TH_OK : th_out_of_memory(error);
}

th_status th_widen_job(const th_job *job, th_job **wide, th_error *error)
{
    *wide = NULL;
    if (!has_bf16(job))
        return TH_OK;
    if (!(*wide = th_job_create()))
        return th_out_of_memory(error);
    (*wide)->copies = job->copies;
    (*wide)->mixed_precision = job->mixed_precision;
    (*wide)->workload = job->workload;
    for (int i = 0; i < job->state_count; i++) {
        th_state state = *job->states[i];
        if (state.type == TH_BF16) {
            state.type = TH_F32;
            state.bytes *= 2;
        }
        if (job_add_state(*wide, &state) < 0)
            return th_out_of_memory(error);
    }
    for (int i = 0; i < job->program_count; i++)
        TH_TRY(widen_program(*wide, job->programs[i], error));
    return TH_OK;
}
