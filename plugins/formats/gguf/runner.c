/* A file without a tokenizer, which llama.cpp's library runs on token ids. */
#include "runner.h"

th_status put_tokenizer(const struct exported *model, struct metadata *m, th_error *error)
{
    (void)error;
    model->host->log(TH_WARNING, "The file has no tokenizer, so it runs only on token ids");
    put_string(m, "tokenizer.ggml.model", "none");
    return TH_OK;
}

th_status make_modelfile(const struct exported *model, const char **text, th_error *error)
{
    (void)model;
    (void)error;
    *text = NULL;
    return TH_OK;
}
