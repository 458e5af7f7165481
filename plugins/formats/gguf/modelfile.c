/* NAME.Modelfile: what Ollama needs to prompt, sample and stop as `trainhost generate` does. */
#include "turns.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <xxhash.h>

/* As for `generate`: a cache for all of a model's positions can take gigabytes. */
enum { USUAL_CONTEXT = 8192 };

struct modelfile {
    const struct exported *model;
    FILE *out;
    json_t *generation; /* the published model's generation_config.json */
    struct turns turns;
    json_t *stops; /* those written, as keys */
};

/* A Modelfile has no escapes, and Ollama drops the characters that do not print. */
static bool can_quote(const char *text)
{
    for (const char *at = text; *at; at += th_max(1, printable_bytes(at)))
        if (!printable_bytes(at) && !strchr("\t\n\r", *at))
            return false;
    return *text && !strstr(text, "\"\"\"");
}

static void write_quoted(struct modelfile *f, const char *instruction, const char *text)
{
    const char *quote = strchr(text, '"') ? "\"\"\"" : "\"";
    fprintf(f->out, "%s %s%s%s\n", instruction, quote, text, quote);
}

/* Ollama takes a path from the Modelfile's folder. */
static th_status write_files(struct modelfile *f, th_error *error)
{
    const th_export *request = f->model->request;
    const char *slash = strrchr(request->path, '/');
    const char *file = th_arena_printf(f->model->arena, "./%s", slash ? slash + 1 : request->path);
    if (f->model->arena->failed)
        return th_out_of_memory(error);
    if (!can_quote(file))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: a Modelfile cannot spell this name; choose a plainer one",
                       request->path);
    if (!request->adapter) {
        write_quoted(f, "FROM", file);
        return TH_OK;
    }
    const char *base =
        th_arena_printf(f->model->arena, "%.*s.base.gguf", (int)(strrchr(file, '.') - file), file);
    fputs("# Export the model that the adapter was trained on to this file, or name your own.\n",
          f->out);
    write_quoted(f, "FROM", base);
    write_quoted(f, "ADAPTER", file);
    f->model->host->log(TH_INFO, "For Ollama, export the base model to %s beside the adapter",
                        base + 2);
    return TH_OK;
}

static void write_template(struct modelfile *f)
{
    const struct turns *turns = &f->turns;
    const th_host *host = f->model->host;
    if (!turns->format.source) {
        fputs("TEMPLATE \"{{ .Prompt }}\"\n", f->out);
        return;
    }
    fputs("TEMPLATE \"\"\"\n", f->out);
    write_go_template(turns, f->out);
    fputs("\"\"\"\n", f->out);
    if (turns->problem) {
        host->log(TH_WARNING,
                  "Ollama cannot run the chat template, so the Modelfile refuses all but raw "
                  "prompts: %s. llama.cpp uses the template in the GGUF file",
                  turns->problem);
        return;
    }
    if (turns->freezes_time)
        host->log(TH_WARNING, "Ollama has only the date, so the prompt keeps this export's time");
    if (turns->trims_otherwise)
        host->log(TH_INFO, "Ollama's prompt can differ for white space at the ends of a message");
    if (strstr(turns->format.source, "tools"))
        host->log(TH_INFO, "The Modelfile has no tool calls; llama-server has them");
}

static double setting(const struct modelfile *f, const char *key, double otherwise)
{
    const json_t *value = json_object_get(f->generation, key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

/* Each is written, since Ollama's defaults are not ours. Its repeat_last_n of -1 turns the penalty
 * off in some releases. */
static void write_sampling(struct modelfile *f)
{
    int64_t context =
        th_min(f->model->context_length, th_max(USUAL_CONTEXT, f->model->request->length));
    bool greedy = json_is_false(json_object_get(f->generation, "do_sample"));
    fprintf(f->out,
            "PARAMETER temperature %s\nPARAMETER top_k %.0f\nPARAMETER top_p %s\n"
            "PARAMETER min_p 0\nPARAMETER repeat_penalty %s\nPARAMETER repeat_last_n %lld\n"
            "PARAMETER num_ctx %lld\n",
            th_number_text(greedy ? 0 : setting(f, "temperature", 1)).text, setting(f, "top_k", 0),
            th_number_text(setting(f, "top_p", 1)).text,
            th_number_text(setting(f, "repetition_penalty", 1)).text, (long long)context,
            (long long)context);
}

static void write_stop(struct modelfile *f, const char *text)
{
    if (!text || !*text || json_object_get(f->stops, text))
        return;
    f->model->arena->failed |= json_object_set_new_nocheck(f->stops, text, json_null()) != 0;
    if (can_quote(text))
        write_quoted(f, "PARAMETER stop", text);
    else
        f->model->host->log(
            TH_WARNING, "A Modelfile cannot spell the stop string %s, so it has none",
            th_config_json(f->model->arena, th_config_new(f->model->arena, TH_STRING, text, NULL)));
}

/* The stop tokens are spelled too, as an adapter's base may not know them, and llama.cpp takes only
 * three from a file. */
static void write_stops(struct modelfile *f)
{
    const th_open_tokenizer *tokenizer = f->model->request->tokenizer;
    const json_t *strings = json_object_get(f->generation, "stop_strings");
    write_stop(f, f->turns.closing);
    for (int i = 0; i < tokenizer->info.stop_count; i++) {
        int64_t bytes;
        const char *text =
            tokenizer->table->decode(tokenizer->handle, tokenizer->info.stops[i], &bytes);
        if (bytes > 1)
            write_stop(f, th_arena_printf(f->model->arena, "%.*s", (int)bytes, text));
    }
    write_stop(f, json_string_value(strings));
    for (size_t i = 0; i < json_array_size(strings); i++)
        write_stop(f, json_string_value(json_array_get(strings, i)));
}

/* The base's file decides whether a prompt gets a BOS token, and an adapter cannot undo that. */
static th_status check_bos(const struct modelfile *f, th_error *error)
{
    const th_export *request = f->model->request;
    if (!request->adapter || !f->turns.sample || f->turns.begin_bytes > 0 ||
        request->tokenizer->info.begin < 0)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "--adapter: the chat template has no BOS token, but the base's file may add one "
                   "to each prompt; leave the flag out, to export the merged model");
}

static th_status write_all(struct modelfile *f, th_error *error)
{
    if (f->model->generates)
        TH_TRY(find_turns(f->model, &f->turns, error));
    TH_TRY(check_bos(f, error));
    TH_TRY(write_files(f, error));
    if (!f->model->generates) {
        fprintf(f->out, "PARAMETER num_ctx %lld\n",
                (long long)th_min(f->model->context_length, f->model->request->length
                                                                ? f->model->request->length
                                                                : USUAL_CONTEXT));
        return TH_OK;
    }
    write_sampling(f);
    write_stops(f);
    write_template(f);
    return TH_OK;
}

/* The first line has a checksum of the others, as people often edit a Modelfile. */
static const char *with_checksum(th_arena *arena, const char *text)
{
    return th_arena_printf(arena, "# Written by trainhost; checksum %016llx\n%s",
                           (unsigned long long)XXH3_64bits(text, strlen(text)), text);
}

bool is_unedited_modelfile(const char *path, th_arena *arena)
{
    const char *text, *line_end;
    int64_t bytes;
    return th_read_file(arena, path, &text, &bytes, &(th_error){0}) == TH_OK &&
           (line_end = strchr(text, '\n')) && strcmp(text, with_checksum(arena, line_end + 1)) == 0;
}

th_status make_modelfile(const struct exported *model, const char **text, th_error *error)
{
    *text = NULL;
    if (!model->request->tokenizer)
        return TH_OK;
    char *written = NULL;
    size_t bytes = 0;
    const char *generation = model->host->asset(TH_GENERATION_ASSET, &(size_t){0});
    struct modelfile f = {model, open_memstream(&written, &bytes),
                          json_loads(generation ? generation : "{}", JSON_ALLOW_NUL, NULL),
                          .stops = json_object()};
    th_status status =
        f.out && f.generation && f.stops ? write_all(&f, error) : th_out_of_memory(error);
    bool complete = f.out && !ferror(f.out);
    if (f.out && fclose(f.out) == 0 && complete && written)
        *text = with_checksum(model->arena, written);
    free(written);
    json_decref(f.generation);
    json_decref(f.stops);
    return status == TH_OK && !*text ? th_out_of_memory(error) : status;
}
