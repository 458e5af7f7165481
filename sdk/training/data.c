/* What data processors share: the model's fields, and data_subset. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/data.h>
#include <trainhost/random.h>

static bool serves(const th_field *offer, const th_field *field)
{
    return strcmp(offer->name, field->name) == 0 && offer->role == field->role &&
           (offer->shape.rank == 0 || th_elements(offer->shape) == th_elements(field->shape));
}

th_status th_match_fields(const th_config *params, const th_field *fields, int field_count,
                          const th_field *offered, int count, int *numbers, th_error *error)
{
    const char *processor = th_config_string(params, "data_processor");
    for (int f = 0; f < field_count; f++) {
        int n = 0;
        while (n < count && !serves(&offered[n], &fields[f]))
            n++;
        if (n == count)
            return th_config_fail(error, params, "data_processor",
                                  "the model needs %s %s, which %s does not give; choose another",
                                  fields[f].name, th_shape_text(fields[f].shape).text, processor);
        numbers[n] = f;
    }
    if (field_count != count)
        return th_config_fail(error, params, "data_processor",
                              "%s gives fields that the model does not take; choose another",
                              processor);
    return TH_OK;
}

th_status th_pass_to_model(const th_data_request *request, const char *key, char *model_defaults,
                           th_error *error)
{
    size_t used = strlen(model_defaults);
    const th_config *value = th_config_get(request->params, key),
                    *held = th_config_get(request->model, key);
    if (value && held && !th_config_equal(value, held))
        return th_config_fail(error, value, NULL,
                              "the model has %s for it; set it once, as model.%s", held->text, key);
    if (value)
        snprintf(model_defaults + used, TH_MODEL_DEFAULTS_BYTES - used, "\n%s: %s", key,
                 value->text);
    return TH_OK;
}

/* Reads a number and the spaces after it; NaN if there is none. */
static double read_share(const char **text)
{
    char *end;
    double share = strtod(*text, &end);
    if (end == *text)
        return NAN;
    *text = end + strspn(end, " ");
    return share;
}

static bool parse_subset(const char *text, th_subset *subset)
{
    double previous = 0;
    while (subset->count < TH_COUNT(subset->ranges)) {
        double from = read_share(&text);
        if (*text++ != '-')
            return false;
        double to = read_share(&text);
        if (!(previous <= from && from < to && to <= 1))
            return false;
        subset->ranges[subset->count].from = from;
        subset->ranges[subset->count++].to = previous = to;
        if (*text != ',')
            return *text == '\0';
        text++;
    }
    return false;
}

th_status th_subset_read(const th_config *params, th_subset *subset, th_error *error)
{
    const char *text = th_config_string(params, "data_subset");
    subset->count = 0;
    if (parse_subset(text ? text : "0-1", subset))
        return TH_OK;
    return th_config_fail(error, params, "data_subset",
                          "\"%s\" is not a range such as 0.0-0.9, or up to %d of them in rising "
                          "order, between 0 and 1",
                          text, TH_COUNT(subset->ranges));
}

/* The small term keeps a share such as 0.29 of 100 from falling one short. */
static int64_t boundary(double share, int64_t total)
{
    return (int64_t)(share * (double)total + 1e-6);
}

int64_t th_subset_size(const th_subset *subset, int64_t total)
{
    int64_t size = 0;
    for (int i = 0; i < subset->count; i++)
        size += boundary(subset->ranges[i].to, total) - boundary(subset->ranges[i].from, total);
    return size;
}

int64_t th_subset_item(const th_subset *subset, int64_t total, int64_t index, int64_t *run)
{
    for (int i = 0;; i++) {
        int64_t first = boundary(subset->ranges[i].from, total);
        int64_t size = boundary(subset->ranges[i].to, total) - first;
        if (index < size || i + 1 == subset->count) {
            if (run)
                *run = size - index;
            return first + index;
        }
        index -= size;
    }
}

int64_t th_subset_row(const th_subset *subset, int64_t total, int64_t index)
{
    if (th_subset_size(subset, total) == total)
        return index;
    return th_shuffled(0, 0, total, th_subset_item(subset, total, index, NULL));
}
