/* The token cache: a file of ids for each content of the data, tokenizer and recipe. docs/data.md
 * gives the format. */
#ifndef PLUGINS_DATA_COMMON_CACHE_H
#define PLUGINS_DATA_COMMON_CACHE_H

#include "convert.h"
#include "stream.h"

/* For a processor's table of keys. */
#define CACHE_KEY                                                                                  \
    "cache_dir", TH_STRING, TH_KEY_INHERITED,                                                      \
        .help = "Where token ids are kept; $XDG_CACHE_HOME/trainhost/tokens, or that under "       \
                "~/.cache, if unset."
#define TOKENIZER_KEY                                                                              \
    "tokenizer", TH_STRING,                                                                        \
        .help = "bytes, a tokenizer.json, a model's folder or hf://owner/name. If unset, "         \
                "train_input's, or the starting model's, or else bytes."

/* Adds the recipe's ids to the stream, making them first unless the cache has them. */
th_status cache_open(const struct recipe *recipe, struct stream *stream, th_error *error);

#endif
