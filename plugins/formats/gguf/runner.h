/* What llama.cpp and Ollama need beside the network: the tokenizer, and the Modelfile. Both are
 * made before anything is written, so either may refuse the export. */
#ifndef PLUGINS_FORMATS_GGUF_RUNNER_H
#define PLUGINS_FORMATS_GGUF_RUNNER_H

#include "metadata.h"

#include <trainhost/format.h>

/* The model, as the file describes it. */
struct exported {
    const th_host *host;
    const th_export *request; /* its tokenizer may be null */
    th_arena *arena;          /* lasts until the files are written; the caller checks `failed` */
    const char *architecture; /* llama.cpp's name: "llama", "bert" */
    int64_t vocabulary;       /* the rows of the token table, which llama.cpp wants a token for */
    int64_t context_length;
    bool generates; /* otherwise it gives embeddings */
};

/* Adds general.name and the keys under `tokenizer.`, but for token_type_count. An adapter's file
 * has none of them. */
th_status put_tokenizer(const struct exported *model, struct metadata *m, th_error *error);

/* The text of NAME.Modelfile, in the arena; or null to write none. */
th_status make_modelfile(const struct exported *model, const char **text, th_error *error);
/* Whether the file is a Modelfile just as an export wrote it. */
bool is_unedited_modelfile(const char *path, th_arena *arena);

#endif
