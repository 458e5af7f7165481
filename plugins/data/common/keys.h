/* Rows for a processor's table of keys, which several have alike. */
#ifndef PLUGINS_DATA_COMMON_KEYS_H
#define PLUGINS_DATA_COMMON_KEYS_H

#include <trainhost/config.h>

#define ROW_SUBSET_KEY                                                                             \
    "data_subset", TH_STRING, .help = "Shares of a fixed random order of the rows, such as 0.0-0.9."
#define TOKEN_SUBSET_KEY                                                                           \
    "data_subset", TH_STRING, .help = "Stretches of the tokens, such as 0.0-0.9."

#define CACHE_KEY                                                                                  \
    "cache_dir", TH_STRING, TH_KEY_INHERITED,                                                      \
        .help = "Where token ids are kept; $XDG_CACHE_HOME/trainhost/tokens, or that under "       \
                "~/.cache, if unset."

/* The Model Zoo has this key of a model in the inputs. */
#define DYNAMIC_SCALE_KEY                                                                          \
    "dynamic_mlm_scale", TH_BOOL, 0, NULL, "For bert: sets the model's key of this name."

/* The core reads these. The last two are the Model Zoo's. */
#define TOKENIZER_KEY                                                                              \
    "tokenizer", TH_STRING,                                                                        \
        .help = "bytes, a tokenizer.json, a model's folder or hf://owner/name. If unset, "         \
                "train_input's, or the starting model's, or else bytes."
#define PAST_TOKENIZER_KEY                                                                         \
    "tokenizer", TH_STRING,                                                                        \
        .help = "The one that made the ids. It gives the default vocab_size, and goes into "       \
                "checkpoints."
#define VOCABULARY_KEY "vocab_file", TH_STRING, .help = "BERT's vocab.txt, if tokenizer is unset."
#define LOWERCASE_KEY                                                                              \
    "do_lower", TH_BOOL,                                                                           \
        .help = "Whether vocab_file is for lowercased text. If unset, true if it has no capitals."

#endif
