/* A small stand-in for the core. */
#include "rig.h"

#include "../../core/runtime/base/log.h"
#include "../../core/runtime/loader/host.h"

#include <dlfcn.h>
#include <trainhost/files.h>

const struct target reference_target = {"tests/.libs/backend-primitives.so", "{}", "1"};

/* One host serves all of a program's tests. */
__attribute__((constructor)) static void adopt_main_thread(void)
{
    const th_host *own = th_host_create(NULL);
    own->adopt_thread(own);
}

const void *plugin_table(const char *file)
{
    void *library = dlopen(th_path_of("%s/%s", BUILD_FOLDER, file).text, RTLD_NOW);
    require(library, "%s", dlerror());
    const th_plugin *(*entry)(void);
    void *address = dlsym(library, "trainhost_plugin");
    memcpy(&entry, &address, sizeof entry);
    return entry();
}

const th_config *rig_section(struct rig *rig, const th_key *keys, const char *yaml)
{
    th_error error = {0};
    th_config *params;
    require_ok(th_config_parse(&rig->arena, yaml, "test", &params, &error), error);
    th_config_check(&rig->arena, params, (const th_key *[]){keys, NULL}, &error);
    require_ok(error.status, error);
    return params;
}

bool rig_open(struct rig *rig, struct target target)
{
    const th_backend *backend = plugin_table(target.file);
    th_error error = {0};
    *rig = (struct rig){0};
    th_set_log_level(host(), th_config_putf(&rig->arena, NULL, NULL, "{logging: 30}"));
    setenv("OMP_NUM_THREADS", target.threads, 1);
    if (th_device_open(quiet_host(), &rig->device, backend,
                       rig_section(rig, backend->plugin.keys, target.params), &error)) {
        require_says(error, "this processor lacks");
        th_arena_free(&rig->arena);
        return false;
    }
    rig->job = th_job_create();
    rig->g = th_graph_create(rig->job);
    return true;
}

void rig_check_against(struct rig *rig, struct target other)
{
    const th_backend *backend = plugin_table(other.file);
    th_error error = {0};
    require_ok(th_device_check_against(quiet_host(), &rig->device, backend,
                                       rig_section(rig, backend->plugin.keys, other.params),
                                       &error),
               error);
}

void rig_compile(struct rig *rig)
{
    th_error error = {0};
    require_ok(th_finish_program(rig->g, "test", th_device_claims, &rig->device, &error), error);
    require_ok(th_device_compile(&rig->device, rig->job, &rig->report, &error), error);
    rig->program = rig->job->programs[0];
}

void rig_replace_job(struct rig *rig, const th_job *job)
{
    th_error error = {0};
    require_ok(th_device_compile(&rig->device, job, &rig->report, &error), error);
    rig->program = job->programs[0];
}

/* Rows are numbered from 5 and the key is arbitrary, so that a kernel must use both. */
static void fill_random_inputs(const struct rig *rig)
{
    const th_port *key = th_find_input(rig->program, TH_RANDOM_KEY_INPUT);
    const th_port *rows = th_find_input(rig->program, TH_RANDOM_ROWS_INPUT);
    if (key)
        memcpy(rig->inputs + key->offset, (int32_t[]){-1234567, 89}, (size_t)key->bytes);
    for (int32_t row = 0; rows && row < rows->shape.dims[0]; row++)
        memcpy(rig->inputs + rows->offset + row * (int64_t)sizeof row, &(int32_t){5 + row},
               sizeof row);
}

void rig_load(struct rig *rig)
{
    rig_compile(rig);
    rig_start(rig);
}

void rig_start(struct rig *rig)
{
    th_error error = {0};
    require_ok(th_device_load(&rig->device, &error), error);
    rig->inputs = th_arena_alloc(&rig->arena, (size_t)rig->program->input_bytes);
    rig->outputs = th_arena_alloc(&rig->arena, (size_t)rig->program->output_bytes);
    fill_random_inputs(rig);
    for (int i = 0; i < rig->job->state_count; i++) {
        const th_state *state = rig->job->states[i];
        int64_t count = th_elements(state->shape);
        float *values = th_arena_alloc(&rig->arena, (size_t)th_round_up(count, TH_QUANTIZED_BLOCK) *
                                                        sizeof *values);
        th_initialize(&state->initializer, 1, state->name, 0, count, values);
        th_from_floats(state->type, values, count, values);
        rig_write(rig, i, values);
    }
}

void rig_step(struct rig *rig)
{
    th_error error = {0};
    require_ok(th_device_run(&rig->device, 0, rig->inputs, rig->outputs, &error), error);
}

void require_close(const th_state *state, const float *got, const float *expected, double share,
                   uint32_t seed)
{
    float largest = 0;
    for (int64_t at = 0; at < th_elements(state->shape); at++)
        largest = fmaxf(largest, fabsf(expected[at]));
    for (int64_t at = 0; at < th_elements(state->shape); at++)
        require(fabsf(got[at] - expected[at]) <= share * largest, "seed %u: %s has %g, not %g",
                seed, state->name, got[at], expected[at]);
}

void rig_require_same_step(struct rig *a, struct rig *b, double share, uint32_t seed)
{
    rig_start(a);
    rig_start(b);
    rig_step(a);
    rig_step(b);
    for (int i = 0; i < a->job->state_count; i++) {
        const th_state *state = a->job->states[i];
        int twin = th_find_state(b->job, state->name);
        require(twin >= 0, "seed %u: %s is missing", seed, state->name);
        require_close(state, rig_read(b, twin), rig_read(a, i), share, seed);
    }
}

void rig_close(struct rig *rig)
{
    th_device_close(&rig->device);
    th_graph_destroy(rig->g);
    th_job_destroy(rig->job);
    th_arena_free(&rig->arena);
}

const float *rig_output(const struct rig *rig, const char *name)
{
    const th_port *port = th_find_output(rig->program, name);
    require(port, "no output %s", name);
    return (const void *)(rig->outputs + port->offset);
}

float *rig_read(struct rig *rig, int state)
{
    th_error error = {0};
    int64_t bytes = rig->job->states[state]->bytes;
    float *values = th_arena_alloc(&rig->arena, (size_t)bytes);
    require_ok(th_device_read(&rig->device, state, 0, bytes, values, &error), error);
    return values;
}

void rig_write(struct rig *rig, int state, const float *values)
{
    th_error error = {0};
    int64_t bytes = rig->job->states[state]->bytes;
    require_ok(th_device_write(&rig->device, state, 0, bytes, values, &error), error);
}
