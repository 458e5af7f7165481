/* From tags to entities, and back. */
#include "scheme.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define NO_TYPE "_" /* of a bare B or I, as in seqeval */

static const char *const kind_names[] = {"BIO", "IO", "plain"};

static enum role role_of(char letter)
{
    static const char letters[] = "BIMELSU";
    static const enum role roles[] = {BEGIN, INSIDE, INSIDE, END, END, SINGLE, SINGLE};
    const char *found = letter ? strchr(letters, toupper((unsigned char)letter)) : NULL;
    return found ? roles[found - letters] : OUTSIDE;
}

struct parts {
    enum role role; /* OUTSIDE if the name has none */
    const char *type;
    int bytes;
};

static struct parts parts_of(const char *name)
{
    int bytes = (int)strlen(name);
    if (bytes == 1 && role_of(*name))
        return (struct parts){role_of(*name), NO_TYPE, 1};
    if (bytes > 2 && strchr("-_", name[1]) && role_of(*name))
        return (struct parts){role_of(*name), name + 2, bytes - 2};
    if (bytes > 2 && name[bytes - 2] == '-' && strchr("BIES", name[bytes - 1]))
        return (struct parts){role_of(name[bytes - 1]), name, bytes - 2};
    return (struct parts){OUTSIDE, name, bytes};
}

bool is_outside(const char *name)
{
    return strcasecmp(name, "O") == 0;
}

bool has_role(const char *name)
{
    return parts_of(name).role != OUTSIDE;
}

/* Sets of parts of speech have tags such as E or NP-S too, so a prefix decides, or else that most
 * tags have a role and one of them begins an entity. */
static enum scheme_kind guess_kind(struct names tags)
{
    int with_role = 0, outside = 0;
    bool begins = false;
    for (int i = 0; i < tags.count; i++) {
        struct parts parts = parts_of(tags.items[i]);
        if (parts.type == tags.items[i] + 2 && tags.items[i][1] == '-')
            return BIO;
        with_role += parts.role != OUTSIDE;
        outside += is_outside(tags.items[i]);
        begins |= parts.role == BEGIN;
    }
    return begins && 2 * with_role > tags.count - outside ? BIO : outside ? IO : PLAIN;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Gives the type's name, or null outside. A tag without a role continues an entity, as in
 * transformers' pipeline. */
static const char *read_tag(th_arena *arena, enum scheme_kind kind, const char *name,
                            enum role *role)
{
    struct parts parts = kind == BIO ? parts_of(name) : (struct parts){OUTSIDE};
    *role = kind == PLAIN ? SINGLE : is_outside(name) ? OUTSIDE : parts.role ? parts.role : INSIDE;
    return *role == OUTSIDE ? NULL
           : parts.role     ? th_arena_printf(arena, "%.*s", parts.bytes, parts.type)
                            : name;
}

static struct names sorted_types(th_arena *arena, enum scheme_kind kind, struct names tags)
{
    struct names all = {0};
    for (int i = 0; i < tags.count; i++) {
        const char *type = read_tag(arena, kind, tags.items[i], &(enum role){OUTSIDE});
        if (type)
            names_add(arena, &all, type);
    }
    if (all.count)
        qsort(all.items, (size_t)all.count, sizeof *all.items, compare_names);
    struct names types = {all.items};
    for (int i = 0; i < all.count; i++)
        if (!types.count || strcmp(all.items[i], types.items[types.count - 1]) != 0)
            types.items[types.count++] = all.items[i];
    return types;
}

struct scheme scheme_of(th_arena *arena, struct names tags, const char *kind)
{
    struct scheme s = {guess_kind(tags), .outside = -1};
    for (int i = 0; kind && i < TH_COUNT(kind_names); i++)
        s.kind = strcmp(kind, kind_names[i]) == 0 ? (enum scheme_kind)i : s.kind;
    s.types = sorted_types(arena, s.kind, tags);
    s.tags = th_arena_alloc(arena, (size_t)tags.count * sizeof *s.tags);
    s.spelled = th_arena_alloc(arena, (size_t)s.types.count * sizeof *s.spelled);
    if (arena->failed)
        return (struct scheme){.outside = -1};
    memset(s.spelled, -1, (size_t)s.types.count * sizeof *s.spelled);
    for (int i = 0; i < tags.count; i++) {
        struct tag *tag = &s.tags[i];
        const char *type = read_tag(arena, s.kind, tags.items[i], &tag->role);
        tag->type = type ? scheme_type(&s, type) : -1;
        *(tag->type < 0 ? &s.outside : &s.spelled[tag->type][tag->role]) = i;
    }
    return s;
}

/* Where a tag that has a role has its letter. */
static size_t letter_place(const char *name)
{
    return parts_of(name).type == name ? strlen(name) - 1 : 0;
}

/* By role: the letter that the tags have for it or imply, or 0. */
static void find_letters(struct names tags, char *letters)
{
    for (int i = 0; i < tags.count; i++)
        if (has_role(tags.items[i]))
            letters[parts_of(tags.items[i]).role] = tags.items[i][letter_place(tags.items[i])];
    bool five_roles = letters[SINGLE] || (letters[BEGIN] && letters[END]);
    bool bilou = letters[END] == 'L' || letters[SINGLE] == 'U';
    const char *usual = five_roles ? (bilou ? "OBILU" : "OBIES") : letters[END] ? "O-IE-" : "OBI--";
    for (int role = BEGIN; role < ROLES; role++)
        if (!letters[role] && usual[role] != '-')
            letters[role] = usual[role];
}

void scheme_complete(th_arena *arena, const struct scheme *s, struct names *tags)
{
    char letters[ROLES] = {0};
    find_letters(*tags, letters);
    for (int type = 0; s->kind == BIO && type < s->types.count; type++) {
        const char *like = tags->items[scheme_tag(s, type, true, true)];
        int place = (int)letter_place(like);
        for (int role = BEGIN; role < ROLES; role++)
            if (letters[role] && s->spelled[type][role] < 0)
                names_add(arena, tags,
                          th_arena_printf(arena, "%.*s%c%s", place, like, letters[role],
                                          like + place + 1));
    }
}

const char *scheme_name(const struct scheme *s)
{
    return kind_names[s->kind];
}

int scheme_type(const struct scheme *s, const char *name)
{
    const char **found = s->types.count ? bsearch(&name, s->types.items, (size_t)s->types.count,
                                                  sizeof name, compare_names)
                                        : NULL;
    return found ? (int)(found - s->types.items) : -1;
}

int scheme_tag(const struct scheme *s, int type, bool first, bool last)
{
    /* By `first` and `last`: the roles that can stand there, best first. */
    static const enum role choices[2][2][ROLES - 1] = {
        {{INSIDE, BEGIN, END, SINGLE}, {END, INSIDE, BEGIN, SINGLE}},
        {{BEGIN, INSIDE, END, SINGLE}, {SINGLE, BEGIN, END, INSIDE}}};
    int tag = -1;
    for (int i = 0; tag < 0 && i < ROLES - 1; i++)
        tag = s->spelled[type][choices[first][last][i]];
    return tag;
}

int scheme_decode(const struct scheme *s, const struct word *words, int count, bool guesses,
                  struct entity *entities)
{
    struct tag previous = {OUTSIDE, -1};
    int found = 0, length = 0;
    for (const struct word *word = words; word < words + count; word++) {
        int number = guesses ? word->guess : word->tag;
        if (number < 0)
            continue;
        struct tag tag = s->tags[number];
        bool continues = tag.type == previous.type && (tag.role == INSIDE || tag.role == END) &&
                         (previous.role == BEGIN || previous.role == INSIDE);
        previous = tag;
        if (tag.role == OUTSIDE)
            continue;
        if (!continues)
            entities[found++] = (struct entity){word->start, .type = tag.type};
        struct entity *entity = &entities[found - 1];
        length = continues ? length + 1 : 1;
        entity->end = word->end;
        entity->score += (word->probability - entity->score) / (float)length;
    }
    return found;
}
