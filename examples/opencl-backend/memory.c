/* Device memory: giving each buffer of a job a place in a block, and later taking the blocks.
 *
 * OpenCL limits one allocation, often to a quarter of the memory. So each piece of state is a
 * block, and the arena of temporaries is cut into as many as it needs. */
#include "opencl.h"

#include <trainhost/plan.h>

static struct block *add_blocks(struct layout *layout, int count)
{
    layout->block_count += count;
    return layout->blocks + layout->block_count - count;
}

static void make_room(struct block *block, int64_t bytes)
{
    block->bytes = th_max(block->bytes, th_round_up(bytes, ALIGNMENT));
}

/* A temporary gets no block yet, and its offset in an arena of any size. */
static struct place first_place(const struct layout *layout, int program, const th_buffer *buffer,
                                int64_t arena_offset)
{
    switch (buffer->space) {
    case TH_INPUT:
        return (struct place){layout->inputs, buffer->position};
    case TH_OUTPUT:
        return (struct place){layout->outputs, buffer->position};
    case TH_CONSTANT:
        return (struct place){&layout->constants[program], buffer->position};
    case TH_STATE:
        return (struct place){&layout->states[buffer->position], 0};
    default:
        return (struct place){NULL, arena_offset};
    }
}

static th_status place_program(const th_job *job, int number, struct layout *layout,
                               th_error *error)
{
    const th_program *program = job->programs[number];
    make_room(layout->inputs, program->input_bytes);
    make_room(layout->outputs, program->output_bytes);
    make_room(&layout->constants[number], program->constant_bytes);
    for (int n = 0; n < program->node_count; n++)
        make_room(layout->scratch, scratch_bytes(program->nodes[n]));

    struct place *places = layout->places[number] =
        th_arena_alloc(&layout->arena, (size_t)program->buffer_count * sizeof *places);
    if (!places)
        return th_out_of_memory(error);
    th_plan plan;
    th_status status = th_plan_create(program, ALIGNMENT, &plan, error);
    for (int i = 0; status == TH_OK && i < program->buffer_count; i++)
        places[i] = first_place(layout, number, program->buffers[i], plan.offsets[i]);
    th_plan_free(&plan);
    return status;
}

/* Makes a block of the temporaries that have none and lie within `most` bytes from `start`. One
 * that crosses the end is left whole for a later block, so blocks stand for overlapping stretches
 * of the arena. That is safe: a plan allows buffers to share memory, and never requires it.
 * Returns where the next block starts, or INT64_MAX. */
static int64_t cut_block(const th_job *job, struct layout *layout, int64_t start, int64_t most)
{
    struct block *block = add_blocks(layout, 1);
    int64_t next = INT64_MAX;
    for (int p = 0; p < job->program_count; p++) {
        for (int i = 0; i < job->programs[p]->buffer_count; i++) {
            struct place *place = &layout->places[p][i];
            if (place->block)
                continue;
            int64_t offset = place->offset - start;
            int64_t end = th_round_up(offset + job->programs[p]->buffers[i]->bytes, ALIGNMENT);
            if (end <= most || offset == 0) { /* one too large for any block is refused later */
                *place = (struct place){block, offset};
                make_room(block, end);
            } else {
                next = th_min(next, place->offset);
            }
        }
    }
    return next;
}

th_status lay_out(const th_job *job, int64_t allocation_bytes, struct layout *layout,
                  th_error *error)
{
    size_t most_blocks = (size_t)job->state_count + 4;
    for (int p = 0; p < job->program_count; p++)
        most_blocks += (size_t)job->programs[p]->buffer_count + 1;
    layout->blocks = th_arena_alloc(&layout->arena, most_blocks * sizeof(struct block));
    layout->places =
        th_arena_alloc(&layout->arena, (size_t)job->program_count * sizeof(struct place *));
    if (layout->arena.failed)
        return th_out_of_memory(error);

    layout->states = add_blocks(layout, job->state_count);
    layout->constants = add_blocks(layout, job->program_count);
    layout->inputs = add_blocks(layout, 1);
    layout->outputs = add_blocks(layout, 1);
    layout->scratch = add_blocks(layout, 1);
    for (int i = 0; i < job->state_count; i++)
        make_room(&layout->states[i], job->states[i]->bytes);
    for (int p = 0; p < job->program_count; p++)
        TH_TRY(place_program(job, p, layout, error));
    for (int64_t start = 0; start != INT64_MAX;)
        start = cut_block(job, layout, start, allocation_bytes);

    for (int i = 0; i < layout->block_count; i++) {
        int64_t bytes = layout->blocks[i].bytes;
        layout->total_bytes += th_min(bytes, INT64_MAX - layout->total_bytes);
        layout->largest_bytes = th_max(layout->largest_bytes, bytes);
    }
    return TH_OK;
}

/* Many drivers take a buffer's memory only at its first use. Filling it, and waiting, makes a
 * shortage show here and not in the middle of a step. PoCL aborts if that late allocation fails,
 * but takes host memory at once when asked for it. */
static cl_int take_block(const th_device *d, struct block *block)
{
    static const cl_uint4 zeros;
    cl_int code;
    cl_event filled;
    size_t bytes = (size_t)block->bytes;
    cl_mem_flags where = d->hardware.type & CL_DEVICE_TYPE_CPU ? CL_MEM_ALLOC_HOST_PTR : 0;
    block->memory = clCreateBuffer(d->context, CL_MEM_READ_WRITE | where, bytes, NULL, &code);
    if (code == CL_SUCCESS)
        code = clEnqueueFillBuffer(d->queue, block->memory, &zeros, sizeof zeros, 0, bytes, 0, NULL,
                                   &filled);
    if (code != CL_SUCCESS)
        return code;
    code = wait_for_event(filled);
    clReleaseEvent(filled);
    return code;
}

static th_status check_sizes(const th_device *d, th_error *error)
{
    const struct hardware *hardware = &d->hardware;
    if (d->layout.total_bytes <= hardware->info.memory_bytes &&
        d->layout.largest_bytes <= hardware->allocation_bytes)
        return TH_OK;
    return th_fail(error, TH_FAILED,
                   "opencl: the job needs %s of memory, %s of it in one piece, and %s has %s, in "
                   "pieces of up to %s; lower micro_batch_size, or make the model smaller",
                   th_bytes_text(d->layout.total_bytes).text,
                   th_bytes_text(d->layout.largest_bytes).text, hardware->info.name,
                   th_bytes_text(hardware->info.memory_bytes).text,
                   th_bytes_text(hardware->allocation_bytes).text);
}

static th_status write_constants(const th_device *d, th_error *error)
{
    cl_int code = CL_SUCCESS;
    for (int p = 0; p < d->job->program_count && code == CL_SUCCESS; p++) {
        const th_program *program = d->job->programs[p];
        if (program->constant_bytes > 0)
            code = clEnqueueWriteBuffer(d->queue, d->layout.constants[p].memory, CL_TRUE, 0,
                                        (size_t)program->constant_bytes, program->constants, 0,
                                        NULL, NULL);
    }
    return check(code, "write constants", error);
}

th_status take_memory(th_device *d, th_error *error)
{
    TH_TRY(check_sizes(d, error));
    int64_t taken = 0;
    for (int i = 0; i < d->layout.block_count; i++) {
        struct block *block = &d->layout.blocks[i];
        cl_int code = block->bytes > 0 ? take_block(d, block) : CL_SUCCESS;
        if (code != CL_SUCCESS) {
            char action[600];
            snprintf(action, sizeof action, "take %s more after %s of the job's %s",
                     th_bytes_text(block->bytes).text, th_bytes_text(taken).text,
                     th_bytes_text(d->layout.total_bytes).text);
            return check(code, action, error);
        }
        taken += block->bytes;
    }
    return write_constants(d, error);
}

void free_layout(struct layout *layout)
{
    for (int i = 0; i < layout->block_count; i++)
        if (layout->blocks[i].memory)
            clReleaseMemObject(layout->blocks[i].memory);
    th_arena_free(&layout->arena);
    *layout = (struct layout){0};
}
