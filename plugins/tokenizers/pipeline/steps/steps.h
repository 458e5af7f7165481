/* The normalizer and the pre-tokenizer. Each is a list of steps that rewrite a text or split it. */
#ifndef PIPELINE_STEPS_H
#define PIPELINE_STEPS_H

#include "charsmap.h"
#include "pattern.h"
#include "words.h"

/* The bytes of the first text that a byte stands for. */
struct origin {
    int32_t first, end;
};

/* Part of the text that is being encoded. */
struct piece {
    struct span span;
    int64_t head;   /* how many of its bytes came from the text's very first character */
    bool continues; /* it starts where an earlier text stopped */
    const struct origin *origins; /* one for each byte, or null if no offsets are wanted */
};

static inline struct piece piece_part(struct piece whole, int64_t start, int64_t end)
{
    return (struct piece){span_part(whole.span, start, end),
                          th_max(0, th_min(whole.head, end) - start), whole.continues && !start,
                          whole.origins ? whole.origins + start : NULL};
}

enum step_kind {
    NORMAL_FORM,
    MAP,
    CHARSMAP,
    STRIP,
    PREFIX,
    REPLACE,
    MARK_WORDS,
    SPELL_BYTES,
    SPLIT,
    WORDS
};
enum behavior { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS, BEHAVIORS };

struct step {
    enum step_kind kind;
    bool composed, compatible;       /* NORMAL_FORM */
    bool left, right;                /* STRIP */
    bool unless_present, first_only; /* PREFIX */
    struct span text;                /* PREFIX, REPLACE and MARK_WORDS */
    struct pattern pattern;          /* REPLACE and SPLIT */
    enum behavior behavior;          /* SPLIT */
    bool invert;
    word_rule *rule; /* WORDS */
    bool drops_space;
    void (*map)(struct buffer *out, struct span text); /* MAP and SPELL_BYTES, by character */
    const struct charsmap *charsmap;
};

enum { MAX_STEPS = 32 };

/* Starts zeroed. */
struct steps {
    int count;
    struct step items[MAX_STEPS];
};

/* `description` may be null. Free the steps even after a failure. */
th_status read_normalizer(struct reader *reader, const json_t *description, struct steps *steps);
th_status read_pre_tokenizer(struct reader *reader, const json_t *description, struct steps *steps);
void steps_free(struct steps *steps);

/* What one thread needs to run steps. Each step of a list writes to a buffer of its own. */
struct workbench {
    struct matcher matcher;
    struct buffer buffers[MAX_STEPS], origins[MAX_STEPS];
    th_error *error;
};

bool workbench_open(struct workbench *bench);
void workbench_close(struct workbench *bench);

/* The result lasts until the bench is next used. */
th_status normalize(const struct steps *steps, struct workbench *bench, struct piece *piece);

struct word_sink {
    th_status (*take)(void *context, const struct piece *whole, const struct span *words,
                      int count);
    void *context;
};

/* Gives the sink the words in batches, as known_encode takes them. */
th_status pre_tokenize(const struct steps *steps, struct workbench *bench, struct piece piece,
                       struct word_sink sink);

/* Each adds to a buffer of origins: copies of one; those of the text from `done` to a match, and of
 * what replaces the match; and those of what any other step has made of a piece. */
void add_origins(struct buffer *origins, struct origin origin, int64_t count);
void trace_replacement(struct piece piece, int64_t done, struct match match, struct span text,
                       struct buffer *origins);
void trace_conversion(const struct step *step, struct piece piece, struct span converted,
                      struct buffer *origins);

#endif
