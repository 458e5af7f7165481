/* Putting sink tokens into samples. */
#include "sinks.h"

#include <string.h>

#define KEY "data_transforms"

const th_key sink_keys[] = {
    {"name", TH_STRING, TH_KEY_REQUIRED, .help = "The one transform that is built.",
     .choices = "add_sink_tokens"},
    {"sink_token_id", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0", .help = "The token to put in."},
    {"num_sink_tokens", TH_INTEGER, TH_KEY_POSITIVE, "1", .help = "How many.",
     .maximum = INT32_MAX},
    {"sink_token_start_pos", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0", .help = "Where they go."},
    {"truncate_to_original_length", TH_BOOL, 0, "false",
     .help = "Drop as many from the sample's end."},
    {0},
};

th_status sinks_read(const th_config *params, struct sinks *sinks, th_error *error)
{
    const th_config *all = th_config_get(params, KEY), *keys = th_config_first(all);
    if (!keys)
        return TH_OK;
    if (th_config_next(all, keys))
        return th_config_fail(error, all, NULL, "takes one transform; keep one");
    if (th_config_bool(params, "use_vsl"))
        return th_config_fail(error, all, NULL, "cannot go with use_vsl; remove one");
    int64_t count = th_config_integer(keys, "num_sink_tokens");
    *sinks = (struct sinks){th_config_integer(keys, "sink_token_id"), count,
                            th_config_integer(keys, "sink_token_start_pos"),
                            th_config_bool(keys, "truncate_to_original_length") ? 0 : count};
    return TH_OK;
}

th_status sinks_check(const struct sinks *sinks, const struct reading *r, int64_t longest,
                      th_error *error)
{
    const th_config *keys = th_config_first(th_config_get(r->params, KEY));
    if (sinks->token >= r->limits[INPUTS])
        return th_config_fail(error, keys, "sink_token_id", "the model takes 0 to %lld; %s",
                              (long long)r->limits[INPUTS] - 1, r->id_remedy);
    if (sinks->start > r->length)
        return th_config_fail(error, keys, "sink_token_start_pos",
                              "is past the samples' %lld tokens; lower it", (long long)r->length);
    if (r->length + sinks->growth > longest)
        return th_config_fail(
            error, keys, "num_sink_tokens",
            "with the samples' %lld tokens, these are more than the model's "
            "%lld; shorten the samples, raise model.max_position_embeddings, or set "
            "truncate_to_original_length",
            (long long)r->length, (long long)longest);
    return TH_OK;
}

void sinks_insert(const struct sinks *sinks, int feature, const int32_t *from, int64_t length,
                  int32_t *to)
{
    int64_t grown = length + sinks->growth, end = th_min(grown, sinks->start + sinks->count);
    memcpy(to, from, (size_t)sinks->start * sizeof *to);
    for (int64_t i = sinks->start; i < end; i++)
        to[i] = feature == MASK ? 0 : (int32_t)sinks->token;
    memcpy(to + end, from + sinks->start, (size_t)(grown - end) * sizeof *to);
    for (int64_t i = 0; feature == POSITIONS && sinks->count && i < grown; i++)
        to[i] = (int32_t)i; /* it is one document */
}
