/* A run's failures, limits and memory, and what all of Python's values have in common. */
#include "jinja.h"
#include <stdio.h>

enum { MOST_DEPTH = 200, MESSAGE_BYTES = 2048 };

void fail(struct run *run, const char *format, ...)
{
    char cause[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (run->line)
        th_fail(run->error, TH_BAD_INPUT, "%s, line %d: %s", run->origin, run->line, cause);
    else
        th_fail(run->error, TH_BAD_INPUT, "%s: %s", run->origin, cause);
    longjmp(run->escape, TH_BAD_INPUT);
}

void refuse(struct run *run, const char *format, ...)
{
    char what[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    fail(run, "%s is not supported; give a chat template without it", what);
}

void refuse_type(struct run *run, const char *operation, value operand)
{
    static const char *const names[] = {
        "",          "none",   "a boolean", "an integer",    "a float",     "a string",    "a list",
        "a tuple",   "a dict", "a range",   "a dict's view", "a generator", "a namespace", "a loop",
        "a function"};
    if (operand.type == ABSENT)
        fail(run, "%s lacks an argument", operation);
    if (operand.type == UNDEFINED)
        fail(run, "'%.*s' is undefined", (int)th_min(operand.count, 100), operand.text);
    fail(run, "%s is not supported for %s", operation, names[__builtin_ctz(operand.type)]);
}

value expect_type(struct run *run, const char *operation, value operand, int types)
{
    if (!((int)operand.type & types))
        refuse_type(run, operation, operand);
    return operand;
}

void spend(struct run *run, int64_t work)
{
    if ((run->budget -= work) < 0)
        fail(run, "the template takes too much time or memory");
}

void descend(struct run *run)
{
    if (++run->depth > MOST_DEPTH)
        fail(run, "nested more than %d deep", MOST_DEPTH);
}

static void *checked(struct run *run, void *memory)
{
    if (!memory)
        longjmp(run->escape, (int)th_out_of_memory(run->error));
    return memory;
}

void *allocate(struct run *run, int64_t count, size_t item_bytes)
{
    spend(run, count * (int64_t)item_bytes);
    return checked(run, th_arena_alloc(run->arena, (size_t)count * item_bytes));
}

/* Keeps a terminator after the text. */
void append(struct run *run, struct buffer *buffer, value text)
{
    if (buffer->count + text.count >= buffer->capacity) {
        buffer->capacity = 2 * buffer->count + text.count + 32;
        buffer->text = memcpy(allocate(run, buffer->capacity, 1), contents(*buffer).text,
                              (size_t)buffer->count);
    }
    memcpy(buffer->text + buffer->count, text.text, (size_t)text.count);
    buffer->count += text.count;
}

value contents(struct buffer buffer)
{
    return string(buffer.text ? buffer.text : "", buffer.count);
}

void push(struct run *run, value *list, value item)
{
    union {
        const value *shared;
        value *own;
    } items = {list->items};
    spend(run, 4 * sizeof item);
    items.own = checked(run, th_arena_grow(run->arena, items.own, (int)list->count, sizeof item));
    items.own[list->count++] = item;
    list->items = items.own;
}

value with_state(struct run *run, enum type type, value content)
{
    struct state *state = allocate(run, 1, sizeof *state);
    state->content = content;
    return (value){type, .state = state};
}

/* The dict's count, if the key is not there. */
static int64_t place_of(struct run *run, value dict, value key)
{
    int64_t place = 0;
    while (place < dict.count && !(key.type == STRING && same(dict.items[2 * place], key)))
        place++;
    spend(run, (place + 1) * (key.count + 1));
    return place;
}

value lookup(struct run *run, value dict, value key)
{
    int64_t place = place_of(run, dict, key);
    return place < dict.count ? dict.items[2 * place + 1] : (value){ABSENT};
}

value with_entry(struct run *run, value dict, value key, value item)
{
    int64_t place = place_of(run, dict, expect_type(run, "use as a key", key, STRING));
    value *items = allocate(run, 2 * dict.count + 2, sizeof *items);
    for (int64_t i = 0; i < 2 * dict.count; i++)
        items[i] = dict.items[i];
    items[2 * place] = key;
    items[2 * place + 1] = item;
    dict.items = items;
    dict.count = th_max(dict.count, place + 1);
    return dict;
}

value as_list(struct run *run, value iterable)
{
    value list = {LIST};
    expect_type(run, "iteration", iterable, SEQUENCE | VIEW | GENERATOR);
    if (iterable.type == STRING) {
        for (int64_t first = 0, end = 0; end < iterable.count; first = end) {
            next_character(iterable, &end);
            push(run, &list, part(iterable, first, end));
        }
    } else if (iterable.type == DICT) {
        for (int64_t i = 0; i < iterable.count; i++)
            push(run, &list, iterable.items[2 * i]);
    } else if (iterable.type == GENERATOR) {
        if (iterable.state->place++)
            refuse(run, "a second use of a generator");
        list = iterable.state->content;
    } else if (iterable.type != UNDEFINED) {
        list.count = iterable.count;
        list.items = iterable.items;
    }
    return list;
}

bool is_true(value v)
{
    if (v.type & NUMBER)
        return v.type == FLOAT ? v.real != 0 : v.integer != 0;
    if (v.type & (GENERATOR | NAMESPACE | LOOP | FUNCTION))
        return true;
    return v.type != UNDEFINED && v.count > 0;
}

static bool equal_items(struct run *run, value a, value b)
{
    bool alike = a.count == b.count;
    descend(run);
    for (int64_t i = 0; alike && i < a.count; i++) {
        value other = a.type == DICT ? lookup(run, b, a.items[2 * i]) : b.items[i];
        alike = other.type != ABSENT && equal(run, a.items[a.type == DICT ? 2 * i + 1 : i], other);
    }
    run->depth--;
    return alike;
}

bool equal(struct run *run, value a, value b)
{
    spend(run, STEP_COST + (a.type == STRING ? th_min(a.count, b.count) : 0));
    if (a.type & WHOLE && b.type & WHOLE)
        return a.integer == b.integer;
    if (a.type & NUMBER && b.type & NUMBER)
        return (a.type == FLOAT ? a.real : (long double)a.integer) ==
               (b.type == FLOAT ? b.real : (long double)b.integer);
    if (a.type != b.type)
        return false;
    if (a.type & (UNDEFINED | NONE))
        return true;
    expect_type(run, "comparison", a, STRING | ARRAY | DICT);
    return a.type == STRING ? same(a, b) : equal_items(run, a, b);
}
