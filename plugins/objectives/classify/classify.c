/* `classify`: one label, several, or numbers, for a text or a pair. */
#include "head.h"

#include <string.h>

static const th_key model_keys[] = {
    {"num_labels", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_IDENTITY | TH_KEY_ADJUSTABLE,
     .help = "The outputs. If unset, as the data or the pretrained classifier has them, or else 2.",
     .maximum = 1 << 24},
    {"problem_type", TH_STRING, TH_KEY_IDENTITY | TH_KEY_ADJUSTABLE,
     .help =
         "Cross-entropy, a binary one for each label, or the squared error. If unset, by the data.",
     .choices = TH_SINGLE_LABEL "|" TH_MULTI_LABEL "|" TH_REGRESSION},
    {TASK_DROPOUT_KEY},
    {0},
};

static th_status create(const th_host *host, const th_objective_request *request,
                        th_objective **objective, th_objective_info *info, th_error *error)
{
    const th_instance *model = request->model;
    th_labels labels;
    TH_TRY(th_labels_of_model(host, model->params, &labels, error));
    if (strcmp(labels.problem_type, TH_SINGLE_LABEL) == 0 && labels.count < 2)
        return th_config_fail(error, model->params, "num_labels",
                              "one class leaves nothing to choose; give more, or set problem_type");
    return head_create(model, labels, objective, info, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_objective_table table = {
        {TH_PLUGIN_HEADER(th_objective_table, TH_PLUGIN_OBJECTIVE), .name = "classify",
         .summary = "One label, several labels or numbers for a text or a pair."},
        .create = create,
        .destroy = head_destroy,
        .build = head_build,
        .task = "classify",
        .data_processor = "TableDataProcessor",
        .model_keys = model_keys,
    };
    return &table.plugin;
}
