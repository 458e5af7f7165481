/* How other processors pass tagged text on to the one that reads it. */
#ifndef PLUGINS_DATA_COMMON_TAGGED_H
#define PLUGINS_DATA_COMMON_TAGGED_H

#include <trainhost/data.h>

#define TAG_PROCESSOR "TagDataProcessor"

/* A data table's slot `recommend`, or a part of one. It names that processor if the params leave
 * the objective open and the data is tagged. */
static inline th_status recommend_tagging(const th_host *host, const th_data_request *request,
                                          const char **name, th_text *reason, th_error *error)
{
    const th_plugin *plugin;
    th_data_request settled = *request;
    settled.open_task = false; /* or it would pass other data back */
    if (!request->open_task || request->from_first_release ||
        th_config_get(request->params, "label_column") ||
        th_config_get(request->params, "text_columns") ||
        th_config_written(request->model, "problem_type"))
        return TH_OK;
    TH_TRY(host->find(TH_PLUGIN_DATA, TAG_PROCESSOR, &plugin, error));
    return ((const th_data_table *)plugin)->recommend(host, &settled, name, reason, error);
}

#endif
