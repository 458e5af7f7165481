/* The settings of a generation. A published model says how it is best sampled, and its fine-tunes
 * keep that as an asset. */
#include <trainhost/prompting.h>

#define ORIGIN "the model's generation_config.json"

static const th_key keys[] = {TH_STOPPING_KEYS(0), TH_SAMPLING_KEYS, {0}};

static const struct {
    const char *theirs, *ours;
} settings[] = {{"temperature", "temperature"},
                {"top_k", "top_k"},
                {"top_p", "top_p"},
                {"repetition_penalty", "repetition_penalty"},
                {"stop_strings", "stop"}};

/* A setting that narrows the draw asks for sampling, whatever the model prefers. */
static bool is_greedy(const th_config *published, const th_config *section)
{
    const th_config *samples = th_config_get(published, "do_sample");
    return samples && samples->type == TH_BOOL && !samples->integer &&
           !th_config_get(section, "top_k") && !th_config_get(section, "top_p");
}

static void tell_of_unused(const th_host *host, const th_config *published)
{
    static const char *const unused[] = {"min_p", "typical_p", "no_repeat_ngram_size", "num_beams"};
    for (int i = 0; i < TH_COUNT(unused); i++) {
        double value = th_config_number(published, unused[i]);
        if (value != 0 && value != 1)
            host->log(TH_INFO, "The model's %s is not implemented, and so not applied", unused[i]);
    }
}

th_status th_take_model_settings(const th_host *host, th_arena *arena, const char *text,
                                 th_config *section, th_error *error)
{
    const char *listed = "";
    th_config *published;
    if (!text)
        return TH_OK;
    TH_TRY(th_config_parse(arena, text, ORIGIN, &published, error));
    if (is_greedy(published, section))
        th_config_putf(arena, published, "temperature", "0");
    th_config *taken = th_config_new(arena, TH_MAP, NULL, NULL);
    for (int i = 0; i < TH_COUNT(settings); i++) {
        const th_config *value = th_config_get(published, settings[i].theirs);
        if (!value || th_config_get(section, settings[i].ours))
            continue;
        th_config_put(taken, settings[i].ours, th_config_copy(arena, value));
        listed = th_arena_printf(arena, "%s --%s %s", listed, settings[i].ours,
                                 value->text ? value->text : th_config_json(arena, value));
    }
    th_config_check(arena, taken, (const th_key *[]){keys, NULL}, error);
    for (int i = 0; i < TH_COUNT(settings); i++)
        if (th_config_get(taken, settings[i].ours))
            th_config_put(section, settings[i].ours,
                          th_config_copy(arena, th_config_get(taken, settings[i].ours)));
    if (arena->failed)
        return th_out_of_memory(error);
    if (error->status != TH_OK)
        return th_fail(error, error->status, "Give that setting as a flag, which replaces it");
    if (*listed)
        host->log(TH_INFO, "Sampling with the model's own settings:%s", listed);
    tell_of_unused(host, published);
    return TH_OK;
}

th_status th_read_generation(th_arena *arena, const th_config *section, const char *closing,
                             th_generation *request, th_error *error)
{
    const th_config *given = th_config_get(section, "stop");
    size_t count = 0;
    for (const th_config *stop = th_config_first(given); stop; stop = th_config_next(given, stop))
        count++;
    const char **stops = th_arena_alloc(arena, (count + 2) * sizeof *stops), **next = stops;
    if (!stops)
        return th_out_of_memory(error);
    for (const th_config *stop = th_config_first(given); stop; stop = th_config_next(given, stop))
        if (!*(*next++ = stop->text))
            return th_config_fail(error, stop, NULL,
                                  "is empty; for a new line, write $'\\n' in a shell, or \"\\n\" "
                                  "in YAML");
    request->ignore_eos = th_config_bool(section, "ignore_eos");
    if (closing && *closing && !request->ignore_eos)
        *next = closing;
    request->stops = stops;
    request->max_tokens = th_config_integer(section, "max_tokens");
    request->sampling.temperature = th_config_number_or(section, "temperature", 1);
    request->sampling.top_k = th_config_integer(section, "top_k");
    request->sampling.top_p = th_config_number(section, "top_p");
    request->sampling.repetition_penalty = th_config_number(section, "repetition_penalty");
    return TH_OK;
}
