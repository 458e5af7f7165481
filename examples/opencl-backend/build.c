/* Compiling kernels.cl for a device, with the largest work-group that it can run. */
#include "opencl.h"

#include <stdlib.h>

static const char *const names[KERNELS] = {[MAP] = "map",
                                           [GATHER] = "gather",
                                           [SCATTER_ADD] = "scatter_add",
                                           [MATMUL] = "matmul",
                                           [REDUCE] = "reduce",
                                           [DRAW] = "draw",
                                           [NORM] = "norm",
                                           [NORM_GRADIENT] = "norm_gradient",
                                           [ADAM] = "adam"};

#define NAMED(constant) #constant, constant

/* The kernels cannot include the SDK's headers, so they get these as macros. */
static const struct {
    const char *name;
    int value;
} constants[] = {{NAMED(TH_MAX_RANK)},      {NAMED(TH_F32)},      {NAMED(TH_BF16)},
                 {NAMED(TH_I32)},           {NAMED(TH_OP_COPY)},  {NAMED(TH_OP_MAX)},
                 {NAMED(TH_OP_ADD)},        {NAMED(TH_OP_MUL)},   {NAMED(TH_OP_DIV)},
                 {NAMED(TH_OP_EXP)},        {NAMED(TH_OP_LOG)},   {NAMED(TH_OP_SQRT)},
                 {NAMED(TH_OP_ERF)},        {NAMED(TH_OP_LESS)},  {NAMED(TH_OP_SELECT)},
                 {NAMED(TH_OP_ACTIVATION)}, {NAMED(TH_NORM_RMS)}, {NAMED(TH_RELU)},
                 {NAMED(TH_GELU)},          {NAMED(TH_SILU)},     {NAMED(TH_TANH)}};

static th_status fail_with_log(cl_program program, const struct hardware *hardware, cl_int code,
                               th_error *error)
{
    size_t bytes = 0;
    clGetProgramBuildInfo(program, hardware->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log)
        return th_out_of_memory(error);
    clGetProgramBuildInfo(program, hardware->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    th_fail(error, TH_FAILED,
            "opencl: the kernels do not build for %s (error %d); update the driver, or choose "
            "another opencl.device. Its compiler says:\n%s",
            hardware->info.name, code, log);
    free(log);
    return TH_FAILED;
}

static th_status compile_source(cl_program program, const struct hardware *hardware, int64_t side,
                                th_error *error)
{
    th_arena arena = {0};
    const char *options = th_arena_printf(
        &arena, "-cl-std=CL1.2 -DSIDE=%d%s", (int)side,
        hardware->rounds_correctly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    for (int i = 0; i < TH_COUNT(constants); i++)
        options =
            th_arena_printf(&arena, "%s -D%s=%d", options, constants[i].name, constants[i].value);
    cl_int code = arena.failed ? CL_OUT_OF_HOST_MEMORY
                               : clBuildProgram(program, 1, &hardware->id, options, NULL, NULL);
    th_arena_free(&arena);
    return code == CL_SUCCESS ? TH_OK : fail_with_log(program, hardware, code, error);
}

static th_status build(cl_context context, const struct hardware *hardware, struct kernels *kernels,
                       th_error *error)
{
    cl_int code;
    const char *source = kernel_source;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
    TH_TRY(check(code, "read the kernels", error));
    th_status status = compile_source(program, hardware, kernels->side, error);
    for (int i = 0; i < KERNELS && status == TH_OK; i++) {
        kernels->all[i] = clCreateKernel(program, names[i], &code);
        status = check(code, "make a kernel", error);
    }
    clReleaseProgram(program); /* the kernels keep it */
    return status;
}

/* Of local memory, matmul's two tiles take the most. */
static bool device_allows(const struct hardware *hardware, int64_t side)
{
    int64_t tile_bytes = side * (side + 1) * (int64_t)sizeof(cl_float4);
    return side * side <= hardware->group_size && 2 * tile_bytes <= hardware->local_bytes;
}

/* A kernel that needs many registers may allow a smaller group than its device does. */
static bool kernels_allow(const struct hardware *hardware, const struct kernels *kernels)
{
    for (int i = 0; i < KERNELS; i++) {
        size_t most = 0;
        clGetKernelWorkGroupInfo(kernels->all[i], hardware->id, CL_KERNEL_WORK_GROUP_SIZE,
                                 sizeof most, &most, NULL);
        if ((int64_t)most < kernels->group)
            return false;
    }
    return true;
}

th_status build_kernels(cl_context context, const struct hardware *hardware,
                        struct kernels *kernels, th_error *error)
{
    for (int64_t side = 16; side >= 1; side /= 2) {
        if (!device_allows(hardware, side))
            continue;
        *kernels = (struct kernels){.side = side, .group = side * side};
        TH_TRY(build(context, hardware, kernels, error));
        if (kernels_allow(hardware, kernels))
            return TH_OK;
        free_kernels(kernels);
    }
    return check(CL_INVALID_WORK_GROUP_SIZE, "find a size of work-group that runs", error);
}

void free_kernels(struct kernels *kernels)
{
    for (int i = 0; i < KERNELS; i++)
        if (kernels->all[i])
            clReleaseKernel(kernels->all[i]);
    *kernels = (struct kernels){0};
}
