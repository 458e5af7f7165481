/* Reading "features" from data_params.json. */
#include "order.h"

#include <jansson.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>

static int place_among(const json_t *names, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, wanted) == 0)
            return (int)i;
    }
    return -1;
}

th_status order_features(const char *folder, const th_field *features, int count, const char *model,
                         int *rows, th_error *error)
{
    th_path path = th_path_of("%s/data_params.json", folder);
    json_t *params = NULL;
    if (th_path_exists(path.text))
        TH_TRY(th_json_read(path.text, &params, error));
    const json_t *names = json_object_get(params, "features");
    th_status status = TH_OK;
    for (int f = 0; f < count && json_array_size(names) && status == TH_OK; f++)
        if ((rows[f] = place_among(names, features[f].name)) < 0)
            status = th_fail(error, TH_BAD_INPUT,
                             "%s: \"features\" lacks %s; give data that was prepared for %s",
                             path.text, features[f].name, model);
    json_decref(params);
    return status;
}
