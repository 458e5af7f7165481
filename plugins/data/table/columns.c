/* The keys text_columns, label_column and columns, and what stands in for them. */
#include "columns.h"

#include "../common/rows.h"

#include <string.h>

/* A JSON list with an item for each text: its column's name, or a list of several. */
#define ASSET "text_columns"

static const char *usual_labels[] = {"gold_label", "label", "labels", "Quality"};

static bool has_all(th_arena *arena, struct names header, struct names wanted)
{
    for (int i = 0; i < wanted.count; i++)
        if (names_find(arena, header, wanted.items[i]) < 0)
            return false;
    return wanted.count > 0;
}

static void add_all(th_arena *arena, struct names *names, struct names more)
{
    for (int i = 0; i < more.count; i++)
        names_add(arena, names, more.items[i]);
}

/* Adds a name, or a list's names. */
static void add_given(th_arena *arena, struct names *names, const th_config *value)
{
    for (const th_config *item = th_config_first(value); item; item = th_config_next(value, item))
        names_add(arena, names, item->text ? item->text : "");
}

static struct names usual_text(int number)
{
    return (struct names){table_kind.texts[number], table_kind.texts[number][1] ? 2 : 1};
}

static struct names all_usual_texts(th_arena *arena)
{
    struct names names = {0};
    for (int i = 0; i < table_kind.text_count; i++)
        for (int k = 0; k < usual_text(i).count; k++)
            if (!has_all(arena, names, (struct names){&table_kind.texts[i][k], 1}))
                names_add(arena, &names, table_kind.texts[i][k]);
    return names;
}

/* Two columns are a pair, and any other number is one text. */
static struct columns as_texts(struct names names)
{
    return (struct columns){names, .second = names.count == 2};
}

/* ---- What the keys say */

/* A flag gives "a,b" as one string, which is two names unless the header has it as one. */
static struct names given(th_arena *arena, const th_config *params, const char *key,
                          struct names header)
{
    const th_config *value = th_config_get(params, key);
    struct names names = {0};
    if (value && value->type != TH_LIST && names_find(arena, header, value->text) < 0)
        names_split(arena, &names, value->text, ",");
    else
        add_given(arena, &names, value);
    return names;
}

static int count_mapped(const th_config *params, struct names ours)
{
    int count = 0;
    for (int i = 0; i < ours.count; i++)
        count += mapping_has(params, ours.items[i]);
    return count;
}

/* Our names for the text or pair that `columns` speaks of; or none. */
static struct names mapped_kind(const th_config *params)
{
    struct names partly = {0};
    for (int i = 0; i < table_kind.text_count; i++) {
        int count = count_mapped(params, usual_text(i));
        if (count == usual_text(i).count)
            return usual_text(i);
        partly = count ? usual_text(i) : partly;
    }
    return partly;
}

static struct columns mapped(th_arena *arena, const th_config *params)
{
    const th_config *map = th_config_get(params, "columns");
    struct names ours = mapped_kind(params);
    struct columns c = {0};
    for (int i = 0; i < ours.count; i++) {
        c.second = c.texts.count;
        if (mapping_has(params, ours.items[i]))
            add_given(arena, &c.texts, th_config_get(map, ours.items[i]));
        else
            names_add(arena, &c.texts, ours.items[i]);
    }
    for (int i = 0; i < TH_COUNT(usual_labels); i++)
        if (mapping_has(params, usual_labels[i]))
            add_given(arena, &c.labels, th_config_get(map, usual_labels[i]));
    return c;
}

static th_status check_mapping(th_arena *arena, const th_data_request *request, th_error *error)
{
    const th_config *params = request->params;
    struct columns c = mapped(arena, params);
    if (count_mapped(params, all_usual_texts(arena)) > count_mapped(params, mapped_kind(params)))
        return th_config_fail(
            error, params, "columns",
            "names texts that are no pair; give %s. Each takes a list of columns to join",
            table_kind.usual);
    const char *twice = c.texts.count && th_config_get(params, "text_columns")    ? "text_columns"
                        : c.labels.count && th_config_get(params, "label_column") ? "label_column"
                                                                                  : NULL;
    if (twice && request->training)
        return th_config_fail(error, params, twice, "is also set by columns; keep one of the two");
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status columns_check_keys(const th_host *host, const th_data_request *request, th_error *error)
{
    th_arena arena = {0};
    struct row_request wanted = {host, request, all_usual_texts(&arena)};
    add_all(&arena, &wanted.ours, (struct names){usual_labels, TH_COUNT(usual_labels)});
    th_status status = arena.failed ? th_out_of_memory(error) : rows_check_keys(&wanted, error);
    if (status == TH_OK)
        status = check_mapping(&arena, request, error);
    th_arena_free(&arena);
    return status;
}

struct names columns_expected(th_arena *arena, const struct wishes *w)
{
    const th_config *params = w->request->params;
    struct names all = given(arena, params, "text_columns", (struct names){0}),
                 labels = given(arena, params, "label_column", (struct names){0}), names = {0};
    if (all.count == 0) {
        all = all_usual_texts(arena);
        add_all(arena, &all, w->trained.texts);
    }
    add_all(arena, &all,
            labels.count ? labels : (struct names){usual_labels, TH_COUNT(usual_labels)});
    add_all(arena, &all, mapping_header(arena, params));
    for (int i = 0; i < all.count; i++) {
        const char *name = all.items[i];
        /* In a file with no header, a row may well hold these. */
        bool is_value = mapping_denies_header(params) && (!name[strspn(name, "0123456789")] ||
                                                          names_find(arena, w->classes, name) >= 0);
        if (!is_value && names_find(arena, names, name) < 0)
            names_add(arena, &names, name);
    }
    return names;
}

/* ---- Choosing among a header's */

/* None unless there is just one. */
static struct names recognise_label(th_arena *arena, struct names header)
{
    struct names found = {0};
    for (int i = 0; i < TH_COUNT(usual_labels); i++)
        if (names_find(arena, header, usual_labels[i]) >= 0)
            names_add(arena, &found, usual_labels[i]);
    return found.count == 1 ? found : (struct names){0};
}

/* Such a column is left when the texts are missing, and must not pass for them. */
static bool is_row_number(const struct wishes *w, const char *name)
{
    return !w->request->from_first_release &&
           is_named(name, "@(id|idx|index|key|no|nr|row|#|uid|uuid|*[_ ]id|Unnamed: *)");
}

static struct columns recognise_texts(th_arena *arena, const struct wishes *w, struct names header,
                                      struct names labels)
{
    const struct columns *trained = &w->trained, none = {0};
    if (has_all(arena, header, trained->texts))
        return *trained;
    struct names found = {0}, left = {0};
    for (int i = 0; i < table_kind.text_count; i++) {
        if (!has_all(arena, header, usual_text(i)) || has_all(arena, found, usual_text(i)))
            continue;
        if (found.count)
            return none;
        found = usual_text(i);
    }
    for (int i = 0; i < header.count; i++)
        if (*header.items[i] && names_find(arena, labels, header.items[i]) < 0)
            names_add(arena, &left, header.items[i]);
    if (!found.count && left.count == 1 && has_all(arena, header, labels) &&
        !is_row_number(w, left.items[0]))
        found = left;
    /* One of the columns that the training joined cannot stand for them all. */
    bool part = found.count < trained->texts.count && has_all(arena, trained->texts, found);
    bool alike = !trained->texts.count || (found.count == 2) == (trained->second > 0);
    return alike && !part ? as_texts(found) : none;
}

/* A section's own keys come before those that it inherits, so the earlier of the two holds. */
static bool overrides_mapping(const th_config *params, const char *key)
{
    const th_config *own = th_config_get(params, key), *map = th_config_get(params, "columns");
    while (map && map != own)
        map = map->next;
    return own && !map;
}

/* Only the training's files must have the columns that `columns` names; others may use ours. */
static struct columns wished(th_arena *arena, const struct wishes *w, struct names header,
                             const char **text_key, const char **label_key)
{
    const th_config *params = w->request->params;
    struct columns map = mapped(arena, params);
    struct names labels = given(arena, params, "label_column", header);
    if (labels.count == 0)
        labels = recognise_label(arena, header);
    if (map.labels.count && !overrides_mapping(params, "label_column") &&
        (w->request->training || !labels.count || has_all(arena, header, map.labels))) {
        labels = map.labels;
        *label_key = "columns";
    }
    struct columns c = as_texts(given(arena, params, "text_columns", header));
    if (c.texts.count == 0)
        c = recognise_texts(arena, w, header, labels);
    if (map.texts.count && !overrides_mapping(params, "text_columns") &&
        (w->request->training || !c.texts.count || has_all(arena, header, map.texts))) {
        c = map;
        *text_key = "columns";
    }
    c.labels = labels;
    return c;
}

static th_status spell(th_arena *arena, struct names header, struct names wanted, const char *key,
                       struct names *spelled, th_error *error)
{
    if (wanted.count == 0)
        return th_fail(error, TH_BAD_INPUT, "cannot tell which columns to use among %s; set %s",
                       names_text(arena, header), key);
    for (int i = 0; i < wanted.count; i++) {
        int at = names_find(arena, header, wanted.items[i]);
        if (at < 0)
            return th_fail(error, TH_BAD_INPUT, "no column \"%s\" among %s; correct %s",
                           wanted.items[i], names_text(arena, header), key);
        for (int other = at + 1; other < header.count; other++)
            if (strcmp(header.items[other], header.items[at]) == 0)
                return th_fail(error, TH_BAD_INPUT, "two columns are called \"%s\"; rename one",
                               header.items[at]);
        names_add(arena, spelled, header.items[at]);
    }
    return TH_OK;
}

static th_status check_texts(th_arena *arena, const struct wishes *w, const struct columns *c,
                             const char *key, th_error *error)
{
    for (int i = 0; i < c->texts.count; i++)
        for (int j = 0; j < c->labels.count; j++)
            if (strcmp(c->texts.items[i], c->labels.items[j]) == 0)
                return th_fail(error, TH_BAD_INPUT, "\"%s\" holds the labels; take it out of %s",
                               c->texts.items[i], key);
    if (table_kind.needs_pair && !c->second)
        return th_fail(error, TH_BAD_INPUT, "%s is not a pair of texts; name %s with columns",
                       names_text(arena, c->texts), table_kind.usual);
    if (w->trained.texts.count && (c->second > 0) != (w->trained.second > 0))
        return th_fail(error, TH_BAD_INPUT, "the model was trained on %s, as %s",
                       names_text(arena, w->trained.texts),
                       w->trained.second
                           ? "a pair; give two text_columns, with a comma between"
                           : "one text, and these are a pair; give one column, or join several "
                             "with columns: {text: [a, b]}");
    return TH_OK;
}

static bool has_teacher(const th_config *params)
{
    while (params->parent)
        params = params->parent;
    return th_config_get(th_config_get(params, "objective"), "teacher") != NULL;
}

th_status columns_choose(th_arena *arena, const struct wishes *w, struct names header,
                         struct columns *columns, th_error *error)
{
    const char *text_key = "text_columns", *label_key = "label_column";
    struct columns wanted = wished(arena, w, header, &text_key, &label_key);
    *columns = (struct columns){.second = wanted.second};
    if (arena->failed)
        return th_out_of_memory(error);
    if (table_kind.needs_pair && wanted.texts.count == 0)
        return th_fail(error, TH_BAD_INPUT, "cannot tell which columns to use among %s; set %s",
                       names_text(arena, header),
                       w->request->predicting
                           ? "--text_columns QUERY,PASSAGE"
                           : "columns: {query: NAME, passage: NAME, label: NAME}");
    if (!w->request->predicting && !wanted.labels.count && !table_kind.needs_pair &&
        has_teacher(w->request->params))
        return th_fail(error, TH_BAD_INPUT,
                       "cannot tell which of %s holds the labels, which distilling needs even with "
                       "teacher_weight: 1; set label_column. If there are none, train on what this "
                       "writes: trainhost predict TEACHER FILE --output labelled.csv",
                       names_text(arena, header));
    if (!w->request->predicting)
        TH_TRY(spell(arena, header, wanted.labels, label_key, &columns->labels, error));
    TH_TRY(spell(arena, header, wanted.texts, text_key, &columns->texts, error));
    return check_texts(arena, w, columns, text_key, error);
}

/* ---- Checkpoints */

th_status columns_keep(const th_host *host, th_arena *arena, const struct columns *c,
                       th_error *error)
{
    const struct names texts[] = {{c->texts.items, c->second},
                                  {c->texts.items + c->second, c->texts.count - c->second}};
    th_config *list = th_config_new(arena, TH_LIST, NULL, NULL);
    for (int i = !c->second; i < TH_COUNT(texts); i++) {
        th_config *names = names_list(arena, texts[i]);
        th_config_put(list, NULL, names && texts[i].count == 1 ? names->first : names);
    }
    const char *text = th_config_json(arena, list);
    return arena->failed ? th_out_of_memory(error)
                         : host->keep_asset(ASSET, text, strlen(text), error);
}

th_status columns_recall(const th_host *host, th_arena *arena, struct columns *c, th_error *error)
{
    const char *text = host->asset(ASSET, &(size_t){0});
    th_config *list = NULL;
    if (text)
        TH_TRY(th_config_parse(arena, text, "the checkpoint's " ASSET, &list, error));
    for (const th_config *item = th_config_first(list); item; item = th_config_next(list, item)) {
        c->second = c->texts.count;
        add_given(arena, &c->texts, item);
    }
    return TH_OK;
}
