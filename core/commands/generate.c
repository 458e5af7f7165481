/* trainhost generate CHECKPOINT --prompt TEXT */
#include "../loader/host.h"
#include "../loader/tokenizers.h"
#include "../log.h"
#include "../params/flags.h"
#include "../params/keys.h"
#include "../run/run.h"
#include "commands.h"
#include "sample.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/tokenizer.h>

struct generator {
    const th_config *options;
    struct checkpoint checkpoint;
    struct setup setup;
    const th_open_tokenizer *tokenizer;
    th_job *job;
    char *inputs, *outputs; /* one allocation */
    int64_t vocabulary;     /* the ids that both the model and the tokenizer have */

    int32_t *context;
    int64_t length, fed; /* the tokens in it, and how many of them the model has seen */
};

/* A checkpoint may come from anyone, so it can name an installed plugin but never a file to run. */
static th_status expect_installed(const struct generator *gen, const char *name, th_error *error)
{
    if (!strpbrk(name, "/."))
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "%s: names the plugin %s by path, so it is not loaded",
                   gen->checkpoint.file.path, name);
}

static th_status open_model(struct generator *gen, const char *path, th_error *error)
{
    struct setup *setup = &gen->setup;
    TH_TRY(checkpoint_open_any(&gen->checkpoint, path, error));
    if (gen->checkpoint.foreign)
        return th_fail(error, TH_BAD_INPUT, "%s: trainhost did not write it, so it names no model",
                       path);
    setup->root = th_config_new(setup->arena, TH_MAP, NULL, path);
    th_config_put(
        setup->root, "model",
        th_config_copy(setup->arena, th_config_get(gen->checkpoint.facts.params, "model")));
    const char *name = gen->checkpoint.facts.model;
    TH_TRY(expect_installed(gen, name, error));
    th_config_put(setup_section(setup, "model", error), "name",
                  th_config_new(setup->arena, TH_STRING, name, NULL));
    if (!model_find(setup, error) || !model_create(setup, error) || error->status != TH_OK)
        return error->status != TH_OK ? error->status : th_out_of_memory(error);
    if (!setup->model.info.decodes)
        return th_fail(error, TH_BAD_INPUT, "%s: holds a %s model, which does not generate text",
                       path, gen->checkpoint.facts.model);
    return TH_OK;
}

static th_status open_tokenizer(struct generator *gen, th_error *error)
{
    TH_TRY(checkpoint_restore_assets(&gen->checkpoint, error));
    TH_TRY(tokenizer_of_assets(gen->checkpoint.file.path, &gen->tokenizer, error));
    return gen->tokenizer ? TH_OK : tokenizer_assumed(&gen->tokenizer, error);
}

static th_status compile(struct generator *gen, th_error *error)
{
    struct setup *setup = &gen->setup;
    TH_TRY(setup_open_device(setup, th_config_string(gen->options, "backend"), error));
    th_graph *g = th_graph_create(gen->job = th_job_create());
    if (!g)
        return th_out_of_memory(error);
    setup->model.table->build(setup->model.handle, g,
                              (th_build){TH_DECODE, 1, setup->model.info.max_length});
    th_status status = th_finish_program(g, "decode", device_claims, &setup->device, error);
    th_graph_destroy(g);
    TH_TRY(status);
    const th_program *program = gen->job->programs[0];
    const th_port *logits = th_find_output(program, TH_DECODE_LOGITS);
    if (!logits)
        return th_fail(error, TH_BAD_INPUT, "the model has no output named " TH_DECODE_LOGITS);
    gen->vocabulary = th_min(th_elements(logits->shape), gen->tokenizer->info.vocab_size);
    gen->inputs =
        aligned_alloc(TH_BLOCK_ALIGNMENT, (size_t)(program->input_bytes + program->output_bytes));
    if (!gen->inputs)
        return th_out_of_memory(error);
    gen->outputs = gen->inputs + program->input_bytes;
    th_compile_report report;
    TH_TRY(device_compile(&setup->device, gen->job, &report, error));
    return check_fit(&report, error);
}

static th_status forget(struct generator *gen, th_error *error)
{
    static const char zeros[1 << 16];
    for (int i = 0; i < gen->job->state_count; i++) {
        const th_state *state = gen->job->states[i];
        for (int64_t done = 0; state->kind == TH_STATE_SCRATCH && done < state->bytes;
             done += (int64_t)sizeof zeros)
            TH_TRY(device_write(&gen->setup.device, i, done,
                                th_min(sizeof zeros, state->bytes - done), zeros, error));
    }
    gen->fed = 0;
    return TH_OK;
}

static void set_input(const struct generator *gen, const char *name, int32_t value)
{
    const th_port *port = th_find_input(gen->job->programs[0], name);
    if (port)
        memcpy(gen->inputs + port->offset, &value, sizeof value);
}

/* Leaves the next token's logits in the outputs. Positions cannot slide, so a context that has
 * overflowed starts again from its last half. */
static th_status catch_up(struct generator *gen, th_error *error)
{
    int64_t window = gen->setup.model.info.max_length;
    if (gen->length > window) {
        int64_t kept = gen->fed ? th_divide_up(window, 2) : window;
        memmove(gen->context, gen->context + gen->length - kept, (size_t)kept * sizeof(int32_t));
        gen->length = kept;
        TH_TRY(forget(gen, error));
    }
    for (; gen->fed < gen->length; gen->fed++) {
        th_ticket ticket;
        set_input(gen, TH_DECODE_TOKEN, gen->context[gen->fed]);
        set_input(gen, TH_DECODE_POSITION, (int32_t)gen->fed);
        TH_TRY(device_start(&gen->setup.device, 0, gen->inputs, gen->outputs, &ticket, error));
        TH_TRY(device_wait(&gen->setup.device, ticket, error));
    }
    return TH_OK;
}

/* An empty prompt stands for the start of a line. */
static th_status encode_prompt(struct generator *gen, const char *prompt, th_error *error)
{
    const char *text = *prompt ? prompt : "\n";
    size_t room = strlen(text) + (size_t)gen->setup.model.info.max_length + 1;
    if (!(gen->context = th_arena_alloc(gen->setup.arena, room * sizeof *gen->context)))
        return th_out_of_memory(error);
    th_ids ids = {gen->context, 0, (int64_t)room};
    TH_TRY(gen->tokenizer->table->encode(gen->tokenizer->handle, text, (int64_t)strlen(text), 0,
                                         &ids, error));
    gen->length = ids.count;
    for (int64_t i = 0; i < gen->length; i++)
        if (gen->context[i] >= gen->vocabulary)
            return th_fail(
                error, TH_BAD_INPUT,
                "--prompt: has the token id %d, past the model's vocabulary of %lld; use "
                "text like the training data",
                gen->context[i], (long long)gen->vocabulary);
    return TH_OK;
}

static th_status continue_text(struct generator *gen, const char *prompt, th_error *error)
{
    const th_port *port = th_find_output(gen->job->programs[0], TH_DECODE_LOGITS);
    const float *logits = (const void *)(gen->outputs + port->offset);
    struct candidate *scratch =
        th_arena_alloc(gen->setup.arena, (size_t)gen->vocabulary * sizeof *scratch);
    if (!scratch)
        return th_out_of_memory(error);
    struct text_printer printer = {0};
    print_text(&printer, prompt, (int64_t)strlen(prompt));
    for (int64_t number = 0; number < th_config_integer(gen->options, "max_tokens"); number++) {
        TH_TRY(catch_up(gen, error));
        int32_t token = sample_token(gen->options, number, logits, gen->vocabulary, scratch);
        if (token < 0)
            return th_fail(error, TH_FAILED,
                           "the model gave a NaN or infinity; try an earlier checkpoint");
        gen->context[gen->length++] = token;
        int64_t bytes;
        const char *text = gen->tokenizer->table->decode(gen->tokenizer->handle, token, &bytes);
        print_text(&printer, text, bytes);
    }
    print_text(&printer, "\n", 1);
    return TH_OK;
}

static th_status generate(struct generator *gen, const char *path, th_error *error)
{
    const char *prompt = th_config_string(gen->options, "prompt");
    TH_TRY(open_model(gen, path, error));
    TH_TRY(open_tokenizer(gen, error));
    TH_TRY(compile(gen, error));
    TH_TRY(encode_prompt(gen, prompt, error));
    TH_TRY(checkpoint_match(&gen->checkpoint, gen->job, STATE_MODEL, true, error));
    TH_TRY(device_load(&gen->setup.device, error));
    TH_TRY(
        checkpoint_restore(&gen->checkpoint, STATE_MODEL, &gen->setup.device, gen->job, 0, error));
    return continue_text(gen, prompt, error);
}

th_status command_generate(th_arena *arena, char **arguments, th_error *error)
{
    struct flag_rules rules = {(const th_key *[]){generate_keys, NULL}, .operand = "CHECKPOINT",
                               .needs_operand = true};
    const char *path;
    th_config *options;
    TH_TRY(flags_read(arena, arguments, &rules, &path, &options, error));
    log_set_level(options);
    struct generator gen = {.options = options, .setup = {.arena = arena}};
    th_status status = generate(&gen, path, error);
    setup_free(&gen.setup);

    free(gen.inputs);
    th_job_destroy(gen.job);
    checkpoint_close(&gen.checkpoint);
    return status;
}
