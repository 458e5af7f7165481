/* The model's tags: those that it came with, or new ones from the training's data. */
#include "dataset.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/labels.h>

static int find(struct names names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return i;
    return -1;
}

static bool has_all(struct names names, struct names wanted)
{
    for (int i = 0; i < wanted.count; i++)
        if (find(names, wanted.items[i]) < 0)
            return false;
    return true;
}

static struct scheme scheme_for(th_dataset *d, struct names tags)
{
    return scheme_of(&d->arena, tags, th_config_string(d->request.params, "tag_scheme"));
}

static bool covers_corpus(th_dataset *d, struct names tags)
{
    const struct names types = d->corpus.types.names;
    struct scheme scheme = scheme_for(d, tags);
    for (int i = 0; i < types.count; i++)
        if (scheme.outside < 0 || scheme_type(&scheme, types.items[i]) < 0)
            return false;
    return tags.count && has_all(tags, d->corpus.tags.names);
}

/* O, and then each type's tags together. */
static int compare_tags(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    if (is_outside(a) != is_outside(b))
        return is_outside(a) ? -1 : 1;
    int by_type = strcmp(a + (*a && a[1] == '-' ? 2 : 0), b + (*b && b[1] == '-' ? 2 : 0));
    return by_type ? by_type : strcmp(a, b);
}

static void add_new(th_arena *arena, struct names *names, const char *name)
{
    if (find(*names, name) < 0)
        names_add(arena, names, name);
}

static struct names gather_tags(th_dataset *d)
{
    const struct corpus *c = &d->corpus;
    struct names tags = {0};
    for (int i = 0; i < c->tags.names.count; i++)
        add_new(&d->arena, &tags, c->tags.names.items[i]);
    struct scheme of_words = scheme_for(d, tags);
    bool bare = th_config_is(d->request.params, "tag_scheme", "IO") || of_words.kind == IO;
    bare &= of_words.types.count || th_config_get(d->request.params, "tag_scheme");
    for (int i = 0; i < c->types.names.count; i++) {
        const char *type = c->types.names.items[i];
        add_new(&d->arena, &tags, "O");
        add_new(&d->arena, &tags, bare ? type : th_arena_printf(&d->arena, "B-%s", type));
        add_new(&d->arena, &tags, bare ? type : th_arena_printf(&d->arena, "I-%s", type));
    }
    return tags;
}

/* A slip would otherwise become a class of its own. */
static th_status check_spelling(th_dataset *d, const struct seen *seen, const struct scheme *scheme,
                                th_error *error)
{
    bool of_words = seen == &d->corpus.tags;
    for (int i = 0; scheme->kind != PLAIN && i < seen->names.count; i++) {
        const char *name = seen->names.items[i], *place = seen->places.items[i];
        if (of_words && scheme->kind == BIO && !is_outside(name) && !has_role(name))
            return th_fail(
                error, TH_BAD_INPUT,
                "%s: the tag \"%.80s\" has no prefix such as B- or I-, though others "
                "have; correct it, or set tag_scheme: plain if the tags are not entities",
                place, name);
        int number = of_words ? find(d->tags, name) : -1;
        int type = number < 0 ? scheme_type(scheme, name) : scheme->tags[number].type;
        for (int other = 0; type >= 0 && other < scheme->types.count; other++)
            if (other > type &&
                strcasecmp(scheme->types.items[other], scheme->types.items[type]) == 0)
                return th_fail(
                    error, TH_BAD_INPUT,
                    "%s: the types \"%.80s\" and \"%.80s\" differ only in case; spell them alike",
                    place, scheme->types.items[type], scheme->types.items[other]);
    }
    return TH_OK;
}

static th_status make_tags(th_dataset *d, struct names given, th_error *error)
{
    const struct corpus *c = &d->corpus;
    bool declared = given.count || covers_corpus(d, c->numbering);
    d->tags = given.count ? given : declared ? c->numbering : gather_tags(d);
    struct scheme scheme = scheme_for(d, d->tags);
    if (d->arena.failed)
        return th_out_of_memory(error);
    if (d->tags.count < 2)
        return th_config_fail(error, d->request.params, "data_dir",
                              "%s has %s, which leaves nothing to learn; check its columns",
                              files_name(&c->files),
                              d->tags.count ? "only one tag" : "no tag or entity");
    if (declared)
        return TH_OK;
    TH_TRY(check_spelling(d, &c->tags, &scheme, error));
    TH_TRY(check_spelling(d, &c->types, &scheme, error));
    scheme_complete(&d->arena, &scheme, &d->tags);
    qsort(d->tags.items, (size_t)d->tags.count, sizeof *d->tags.items, compare_tags);
    return d->arena.failed ? th_out_of_memory(error) : TH_OK;
}

th_status labels_choose(th_dataset *d, th_error *error)
{
    struct names given, before = d->tags;
    TH_TRY(numbering_given(d->request.params, &d->arena, &given, error));
    TH_TRY(numbering_keep(d->host, &d->arena, d->corpus.numbering, error));
    if (covers_corpus(d, before) && has_all(before, given))
        return d->arena.failed ? th_out_of_memory(error) : TH_OK;
    TH_TRY(make_tags(d, given, error));
    if (before.count)
        d->host->log(TH_INFO, "%s: the data has other tags than the model's %s",
                     th_config_path(d->request.params).text, names_text(&d->arena, before));
    return th_labels_keep(d->host, &(th_labels){TH_TAGGING, d->tags.count, d->tags.items}, error);
}

static th_status refuse_unknown(th_dataset *d, const struct seen *seen, int index, th_error *error)
{
    bool of_words = seen == &d->corpus.tags;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: the %s \"%.80s\" is unknown; the model has %s. Correct it, or list it in "
                   "train_input.tag_names",
                   seen->places.items[index], of_words ? "tag" : "entity type",
                   seen->names.items[index],
                   names_text(&d->arena, of_words ? d->tags : d->scheme.types));
}

th_status labels_match(th_dataset *d, th_error *error)
{
    const struct seen *tags = &d->corpus.tags, *types = &d->corpus.types;
    d->scheme = scheme_for(d, d->tags);
    d->tag_numbers = th_arena_alloc(&d->arena, (size_t)tags->names.count * sizeof(int));
    d->type_numbers = th_arena_alloc(&d->arena, (size_t)types->names.count * sizeof(int));
    if (d->arena.failed)
        return th_out_of_memory(error);
    for (int i = 0; i < tags->names.count; i++)
        if ((d->tag_numbers[i] = find(d->tags, tags->names.items[i])) < 0)
            return refuse_unknown(d, tags, i, error);
    for (int i = 0; i < types->names.count; i++)
        if ((d->type_numbers[i] = scheme_type(&d->scheme, types->names.items[i])) < 0)
            return refuse_unknown(d, types, i, error);
    if (types->names.count && d->scheme.outside < 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has entities, but the model has no tag O for the words between them; "
                       "give tokens and tags",
                       types->places.items[0]);
    return TH_OK;
}
