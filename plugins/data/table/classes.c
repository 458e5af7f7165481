/* The rows of each label, and the key class_weights. */
#include "dataset.h"

void classes_log(th_dataset *d)
{
    const th_labels *labels = &d->labels;
    const int64_t *rows = d->class_rows;
    struct names absent = {0};
    const char *text = "";
    for (int i = 0; i < labels->count; i++) {
        if (strlen(text) < 2000)
            text = th_arena_printf(&d->arena, "%s%s%s: %lld", text, i ? ", " : "", labels->names[i],
                                   (long long)rows[i]);
        if (rows[i] == 0)
            names_add(&d->arena, &absent, labels->names[i]);
    }
    d->host->log(TH_INFO, "%s: rows of the %d labels: %s", th_config_path(d->request.params).text,
                 labels->count, text);
    if (absent.count && d->request.training)
        d->host->log(TH_WARNING, "%s: no row has the label %s, so the model cannot learn it",
                     th_config_path(d->request.params).text, names_text(&d->arena, absent));
}

th_status classes_weigh(th_dataset *d, const th_config *given, th_error *error)
{
    const int64_t *rows = d->class_rows;
    int count = d->labels.count, present = 0, position = 0;
    const char *names = names_text(&d->arena, (struct names){d->labels.names, count});
    bool balanced = given->type == TH_STRING && strcasecmp(given->text, "balanced") == 0;
    if (!balanced && given->type != TH_MAP &&
        (given->type != TH_LIST || th_config_length(given) != count))
        return th_config_fail(error, given, NULL,
                              "give balanced, a map by label, or a list of %d weights for %s",
                              count, names);
    if (!(d->class_weights = th_arena_alloc(&d->arena, (size_t)count * sizeof(float))))
        return th_out_of_memory(error);
    for (int i = 0; i < count; i++)
        present += rows[i] > 0;
    for (int i = 0; i < count; i++)
        d->class_weights[i] = balanced && rows[i]
                                  ? (float)((double)d->samples.count / (double)(present * rows[i]))
                                  : 1;
    for (const th_config *item = given->first; item; item = item->next) {
        int at = given->type == TH_MAP ? labels_find(&d->labels, item->key) : position++;
        if (at < 0)
            return th_config_fail(error, item, NULL, "is not among the labels %s", names);
        if (!(item->type & (TH_NUMBER | TH_INTEGER)) || !(item->number > 0 && item->number < 1e30))
            return th_config_fail(error, item, NULL, "give a weight above 0");
        d->class_weights[at] = (float)item->number;
    }
    return TH_OK;
}
