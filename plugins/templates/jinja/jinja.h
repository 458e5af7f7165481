/* An interpreter for the Jinja that chat templates use, as transformers configures it. Whatever it
 * cannot do exactly as Jinja and Python would, it refuses.
 *
 * All memory is an arena's, so a failure just jumps to the call that began the run. */
#ifndef CHAT_JINJA_H
#define CHAT_JINJA_H

#include <setjmp.h>
#include <string.h>
#include <trainhost/arena.h>

struct run {
    th_arena *arena;
    th_error *error;
    jmp_buf escape;
    const char *origin;
    int line; /* 0 outside the template */
    int depth;
    int64_t budget; /* in bytes made or read */
    int64_t now;
    bool early; /* computing now what Jinja would compute on demand */
};

/* One bit each, so that a set of types is a mask. */
enum type {
    ABSENT = 0, /* an argument that was not given */
    UNDEFINED = 1 << 0,
    NONE = 1 << 1,
    BOOLEAN = 1 << 2,
    INTEGER = 1 << 3,
    FLOAT = 1 << 4,
    STRING = 1 << 5,
    LIST = 1 << 6,
    TUPLE = 1 << 7,
    DICT = 1 << 8,
    RANGE = 1 << 9,
    VIEW = 1 << 10,
    GENERATOR = 1 << 11,
    NAMESPACE = 1 << 12,
    LOOP = 1 << 13,
    FUNCTION = 1 << 14,
    MACRO = 1 << 15,
    WHOLE = BOOLEAN | INTEGER,
    NUMBER = WHOLE | FLOAT,
    ARRAY = LIST | TUPLE,
    SEQUENCE = UNDEFINED | STRING | ARRAY | DICT | RANGE,
    ANY = 2 * MACRO - 1
};

/* Sixteen bytes, so that it is passed in registers, which makes rendering twice as fast. */
typedef struct value {
    uint16_t type; /* an enum type */
    bool safe;     /* Python's Markup: a string that escapes for HTML whatever is added to it */
    int32_t count; /* of bytes, items or pairs; check_size keeps it in range */
    union {
        int64_t integer;
        double real;
        const char *text;          /* valid UTF-8, with no terminator; the name of an UNDEFINED */
        const struct value *items; /* a DICT's alternate: key, value */
        struct state *state;       /* GENERATOR, NAMESPACE, LOOP */
        const struct builtin *function; /* null for a method that was named but not called */
        const struct closure *macro;
    };
} value;

struct state {
    value content;
    int64_t place; /* of a loop; 1 in a generator that is used up */
};

struct buffer {
    char *text;
    int64_t count, capacity;
};

static inline value string(const char *text, int64_t bytes)
{
    return (value){STRING, .count = (int32_t)bytes, .text = text};
}

static inline value word(const char *text)
{
    return string(text, (int64_t)strlen(text));
}

static inline value part(value text, int64_t first, int64_t end)
{
    return string(text.text + first, end - first);
}

static inline value integer(int64_t number)
{
    return (value){INTEGER, .integer = number};
}

static inline value boolean(bool truth)
{
    return (value){BOOLEAN, .integer = truth};
}

static inline value undefined(value name)
{
    return (value){UNDEFINED, .count = name.count, .text = name.text};
}

/* The text, marked as safe if the original is. */
static inline value as_safe_as(value original, value text)
{
    text.safe = original.safe;
    return text;
}

static inline bool starts_with(value text, value start)
{
    return text.count >= start.count && !memcmp(text.text, start.text, (size_t)start.count);
}

static inline bool same(value a, value b)
{
    return a.count == b.count && starts_with(a, b);
}

static inline bool is_true(value v)
{
    if (v.type & NUMBER)
        return v.type == FLOAT ? v.real != 0 : v.integer != 0;
    if (v.type & (GENERATOR | NAMESPACE | LOOP | FUNCTION | MACRO))
        return true;
    return v.type != UNDEFINED && v.count > 0;
}

static inline double as_real(value number)
{
    return number.type == FLOAT ? number.real : (double)number.integer;
}

/* values.c */
enum { BUDGET = 1 << 28, STEP_COST = 16, MOST_DEPTH = 1000 };
_Noreturn void fail(struct run *run, const char *format, ...) TH_PRINTF(2, 3);
_Noreturn void refuse(struct run *run, const char *format, ...) TH_PRINTF(2, 3);
_Noreturn void refuse_type(struct run *run, const char *operation, value operand);
void check_size(struct run *run, int64_t bytes); /* so that the sum of two counts fits in one */
void *allocate(struct run *run, int64_t count, size_t item_bytes);
char *extend(struct run *run, struct buffer *buffer, int64_t bytes); /* gives the new bytes */
void append(struct run *run, struct buffer *buffer, value text);
value contents(struct buffer buffer);
void push(struct run *run, value *list, value item); /* onto a list that only this has filled */
value finite_float(struct run *run, double number);
value truncated(struct run *run, double number); /* to an integer */
value with_state(struct run *run, enum type type, value content);
bool is_hashable(struct run *run, value v);
value expect_key(struct run *run, value key);
value lookup(struct run *run, value dict, value key);                /* or ABSENT */
void set_entry(struct run *run, value *dict, value key, value item); /* as push, for a dict */
value with_entry(struct run *run, value dict, value key, value item);
value as_list(struct run *run, value iterable);
bool equal(struct run *run, value a, value b);
int compare_values(struct run *run, value a, value b); /* negative, zero or positive */
value sorted_by(struct run *run, value list, value keys, bool descending); /* a stable sort */

static inline value expect_type(struct run *run, const char *operation, value operand, int types)
{
    if (!((int)operand.type & types))
        refuse_type(run, operation, operand);
    return operand;
}

static inline void spend(struct run *run, int64_t work)
{
    if ((run->budget -= work) < 0)
        fail(run, "the template takes too much time or memory");
}

/* Undone by run->depth--. */
static inline void descend(struct run *run)
{
    if (++run->depth > MOST_DEPTH)
        fail(run, "nested more than %d deep", MOST_DEPTH);
}

/* strings.c */
enum side { LEFT = 1, RIGHT = 2, BOTH = 3 };
int32_t next_character(value text, int64_t *at); /* negative, if it is not UTF-8 */
int32_t previous_character(value text, int64_t *at);
int64_t count_characters(value text);
int64_t character_offset(value text, int64_t characters); /* at most the text's bytes */
void append_character(struct run *run, struct buffer *buffer, int32_t character);
void append_copies(struct run *run, struct buffer *buffer, value text, int64_t times);
value reverse_text(struct run *run, value text);
bool is_among(value name, const char *words);
bool is_white_space(int32_t character);
bool ends_with(value text, value end);
int64_t find(value text, value wanted); /* or -1 */
value trim(value text, enum side sides);
value strip(struct run *run, value text, value characters, enum side sides);
value split(struct run *run, value text, value separator, int64_t most);
value split_lines(struct run *run, value text);
value replace(struct run *run, value text, value old, value with, int64_t most);
value escape_html(struct run *run, value text); /* unless it is safe already */

/* letter_case.c */
enum letter_case { LOWER, UPPER, CAPITALIZED, JINJA_TITLE, PYTHON_TITLE };
value change_case(struct run *run, value text, enum letter_case wanted);

/* print.c */
struct json_style {
    bool ascii, sorted;
    value indent; /* ABSENT for one line */
    value comma, colon;
};
value to_string(struct run *run, value v);
value to_repr(struct run *run, value v);
value to_json(struct run *run, value v, const struct json_style *style);

/* format.c */
value format_percent(struct run *run, value format, value operand);
value format_braces(struct run *run, value format, value listed, value named);

/* operators.c */
value operate(struct run *run, const char *symbol, value a, value b);
value operate_on_all(struct run *run, const char *symbol, const value *operands, int count);

/* attributes.c */
bool is_reserved(value name); /* Python's own objects may have an attribute of this name */
value get_unreserved(struct run *run, value object, value name); /* quicker than the next two */
value get_attribute(struct run *run, value object, value name);
value get_item(struct run *run, value object, value key);
value get_slice(struct run *run, value object, const value bounds[3]);

/* parser.c */
struct tree {
    const struct node *body;
    const struct local *given; /* what the template reads from outside */
    int slots;                 /* for all variables outside macros */
};
struct tree parse(struct run *run, value source);

/* evaluate.c */
/* `variables` is a DICT from name to value. A name whose value is ABSENT is not defined. */
value render(struct run *run, const struct tree *tree, value variables);

#endif
