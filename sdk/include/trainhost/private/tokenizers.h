/* Opening tokenizers: by name, path or address, or from a checkpoint's assets. */
#ifndef TRAINHOST_PRIVATE_TOKENIZERS_H
#define TRAINHOST_PRIVATE_TOKENIZERS_H

#include <trainhost/checkpoint.h>

/* Those that have been opened. Each is opened once, and lives until they are all freed. It starts
 * zeroed, but for the host. */
typedef struct th_tokenizers {
    const th_host *host;
    th_arena arena;
    struct opened_tokenizer *first;
} th_tokenizers;

TH_API th_status th_tokenizer_open(th_tokenizers *all, const char *name,
                                   const th_open_tokenizer **tokenizer, th_error *error);
/* That of a published model, or null if it has none. */
TH_API th_status th_tokenizer_of_model(th_tokenizers *all, const char *address,
                                       const th_open_tokenizer **tokenizer, th_error *error);
/* A vocab.txt that exists. Without `lowercase`, a bool, the tokenizer decides that itself. */
TH_API th_status th_tokenizer_of_vocabulary(th_tokenizers *all, const char *path,
                                            const th_config *lowercase,
                                            const th_open_tokenizer **tokenizer, th_error *error);
/* The one in the host's assets, or null if there is none. `origin` is the checkpoint. */
TH_API th_status th_tokenizer_of_assets(th_tokenizers *all, const char *origin,
                                        const th_open_tokenizer **tokenizer, th_error *error);
/* That of an open checkpoint or published model, or null if it has none. */
th_status th_tokenizer_of_checkpoint(th_tokenizers *all, const th_checkpoint *source,
                                     const th_open_tokenizer **tokenizer, th_error *error);
/* Replaces a tokenizer by one that also has the special tokens of a list, unless it has them all.
 * It then keeps TH_NEW_TOKENS_ASSET. */
TH_API th_status th_tokenizer_with_tokens(th_tokenizers *all, const th_config *tokens,
                                          const th_open_tokenizer **tokenizer, th_error *error);
/* Gives the one that has this origin already, if there is one. */
th_status tokenizer_create(th_tokenizers *all, const th_plugin *plugin, th_tokenizer_source source,
                           const char *origin, const th_open_tokenizer **tokenizer,
                           th_error *error);
/* For when nothing names one. */
TH_API th_status th_tokenizer_assumed(th_tokenizers *all, const th_open_tokenizer **tokenizer,
                                      th_error *error);

/* By the ids of a sample text, since one tokenizer can be written down in many ways. */
TH_API bool th_tokenizers_alike(const th_open_tokenizer *a, const th_open_tokenizer *b);

TH_API void th_tokenizers_free(th_tokenizers *all);

#endif
