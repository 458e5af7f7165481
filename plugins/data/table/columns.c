/* The keys text_columns and label_column, and what stands in for them. */
#include "columns.h"

#include <string.h>

static const char *usual_labels[] = {"gold_label", "label", "labels", "Quality"};
static const char *usual_texts[][2] = {
    {"sentence1", "sentence2"},
    {"#1 String", "#2 String"},
    {"premise", "hypothesis"},
    {"question", "sentence"},
    {"question1", "question2"},
    {"text"},
    {"sentence"},
};

/* A flag gives "a,b" as one string, which is two names unless the header has it as one. */
static struct names given(th_arena *arena, const struct wishes *w, const char *key,
                          struct names header)
{
    const th_config *value = th_config_get(w->params, key);
    struct names names = {0};
    for (const th_config *item = th_config_first(value); item; item = th_config_next(value, item))
        if (item == value && names_find(arena, header, item->text) < 0)
            names_split(arena, &names, item->text, ",");
        else
            names_add(arena, &names, item->text);
    return names;
}

struct names columns_expected(th_arena *arena, const struct wishes *w)
{
    struct names names = given(arena, w, "text_columns", (struct names){0}),
                 labels = given(arena, w, "label_column", (struct names){0});
    if (names.count == 0) {
        for (int i = 0; i < w->trained.count; i++)
            names_add(arena, &names, w->trained.items[i]);
        for (int i = 0; i < 2 * TH_COUNT(usual_texts); i++)
            if (usual_texts[i / 2][i % 2])
                names_add(arena, &names, usual_texts[i / 2][i % 2]);
    }
    if (labels.count == 0)
        labels = (struct names){usual_labels, TH_COUNT(usual_labels)};
    for (int i = 0; i < labels.count; i++)
        names_add(arena, &names, labels.items[i]);
    return names;
}

static bool has_all(th_arena *arena, struct names header, struct names wanted)
{
    for (int i = 0; i < wanted.count; i++)
        if (names_find(arena, header, wanted.items[i]) < 0)
            return false;
    return wanted.count > 0;
}

/* None unless there is just one. */
static struct names recognise_label(th_arena *arena, struct names header)
{
    struct names found = {0};
    for (int i = 0; i < TH_COUNT(usual_labels); i++)
        if (names_find(arena, header, usual_labels[i]) >= 0)
            names_add(arena, &found, usual_labels[i]);
    return found.count == 1 ? found : (struct names){0};
}

static struct names recognise_texts(th_arena *arena, const struct wishes *w, struct names header,
                                    struct names labels)
{
    if (has_all(arena, header, w->trained))
        return w->trained;
    struct names found = {0}, left = {0};
    for (int i = 0; i < TH_COUNT(usual_texts); i++) {
        struct names usual = {usual_texts[i], usual_texts[i][1] ? 2 : 1};
        if (!has_all(arena, header, usual) || has_all(arena, found, usual))
            continue;
        if (found.count)
            return (struct names){0};
        found = usual;
    }
    for (int i = 0; i < header.count; i++)
        if (*header.items[i] && names_find(arena, labels, header.items[i]) < 0)
            names_add(arena, &left, header.items[i]);
    if (!found.count && left.count == 1 && has_all(arena, header, labels))
        found = left;
    return !w->trained.count || found.count == w->trained.count ? found : (struct names){0};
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
                             th_error *error)
{
    for (int i = 0; i < c->texts.count; i++)
        for (int j = 0; j < c->labels.count; j++)
            if (strcmp(c->texts.items[i], c->labels.items[j]) == 0)
                return th_fail(error, TH_BAD_INPUT,
                               "\"%s\" holds the labels; take it out of text_columns",
                               c->texts.items[i]);
    if (w->trained.count && c->texts.count != w->trained.count)
        return th_fail(
            error, TH_BAD_INPUT,
            "the model was trained on %s; give as many text_columns, with commas between",
            names_text(arena, w->trained));
    return TH_OK;
}

th_status columns_choose(th_arena *arena, const struct wishes *w, struct names header,
                         struct columns *columns, th_error *error)
{
    struct names texts = given(arena, w, "text_columns", header),
                 labels = given(arena, w, "label_column", header);
    *columns = (struct columns){0};
    if (texts.count > 2)
        return th_fail(error, TH_BAD_INPUT, "text_columns names %d columns; give one or two",
                       texts.count);
    if (labels.count == 0)
        labels = recognise_label(arena, header);
    if (w->labelled)
        TH_TRY(spell(arena, header, labels, "label_column", &columns->labels, error));
    if (texts.count == 0)
        texts = recognise_texts(arena, w, header, labels);
    TH_TRY(spell(arena, header, texts, "text_columns", &columns->texts, error));
    return check_texts(arena, w, columns, error);
}
