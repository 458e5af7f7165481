/* `rerank`: a cross-encoder scores a query with a passage. It is a classifier with one output and
 * binary cross-entropy, whose labels may lie anywhere from 0 to 1. */
#include "head.h"

static const th_key model_keys[] = {
    {"score_activation", TH_STRING, 0, "sigmoid",
     .help = "What predict applies to the logit. The loss always takes the logit itself.",
     .choices = "sigmoid|linear"},
    {"max_text_length", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The tokens of a pair that are read, where an input sets no max_sequence_length."},
    {TASK_DROPOUT_KEY},
    {0},
};

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    (void)host;
    return head_create(request->model, RERANKER_LABELS, objective, info, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "rerank",
         .summary = "A cross-encoder's score for a query and a passage."},
        .create = create,
        .destroy = head_destroy,
        .build = head_build,
        .task = "rerank",
        .data_processor = "RerankDataProcessor",
        .model_keys = model_keys,
    };
    return &table.plugin;
}
