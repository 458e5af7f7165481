/* What tags mean: where entities start and end, and their types. */
#ifndef PLUGINS_DATA_TAG_SCHEME_H
#define PLUGINS_DATA_TAG_SCHEME_H

#include "../common/names.h"

enum scheme_kind {
    BIO,  /* and its variants: IOB1, IOB2, IOE, BIOES, BILOU, BMES */
    IO,   /* O and bare types; a run of one type is an entity */
    PLAIN /* each word stands alone, as with parts of speech */
};
#define SCHEME_NAMES "BIO|IO|plain"

enum role { OUTSIDE, BEGIN, INSIDE, END, SINGLE, ROLES };

struct tag {
    enum role role;
    int type; /* -1 outside */
};

struct scheme {
    enum scheme_kind kind;
    struct tag *tags;
    struct names types;    /* sorted */
    int (*spelled)[ROLES]; /* by type and role: the tag, or -1 */
    int outside;           /* the tag O, or -1 */
};

/* Places are bytes of a row's text. */
struct word {
    int32_t start, end;
    int32_t token; /* the one that carries its tag; -1 if it has none */
    int32_t tag;   /* -1 if it is neither learned nor scored */
    int32_t guess; /* the model's tag, or -1 */
    float probability;
};

struct entity {
    int32_t start, end, type;
    float score; /* the mean probability of its words' tags */
};

/* Whether a tag is O, and whether it has a role's letter: B-PER, PER-B or a bare B. */
bool is_outside(const char *name);
bool has_role(const char *name);

/* `kind` is one of SCHEME_NAMES, or null to go by the names. Check the arena afterwards. */
struct scheme scheme_of(th_arena *arena, struct names tags, const char *kind);
/* Adds the tags that a type lacks, such as I-PER beside B-PER, spelled like the others. `scheme` is
 * that of the tags so far. */
void scheme_complete(th_arena *arena, const struct scheme *scheme, struct names *tags);
const char *scheme_name(const struct scheme *scheme);
/* -1 if there is none. */
int scheme_type(const struct scheme *scheme, const char *name);
/* The tag of a word in an entity of this type. */
int scheme_tag(const struct scheme *scheme, int type, bool first, bool last);

/* The entities that the words' tags, or else their guesses, spell, by the rules of conlleval and of
 * seqeval's default mode. `entities` has room for one a word. Returns their number. */
int scheme_decode(const struct scheme *scheme, const struct word *words, int count, bool guesses,
                  struct entity *entities);

#endif
