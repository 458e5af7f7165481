/* Python's binary operators, and Jinja's attributes, items and slices. */
#include "jinja.h"

static bool contains(struct run *run, value container, value item)
{
    if (container.type == STRING) {
        spend(run, container.count);
        return find(container, expect_type(run, "searching a string", item, STRING)) >= 0;
    }
    if (container.type & (DICT | VIEW))
        expect_type(run, "use as a key", item, UNDEFINED | NONE | NUMBER | STRING);
    if (container.type == DICT)
        return lookup(run, container, item).type != ABSENT;
    value list = as_list(run, container);
    for (int64_t i = 0; i < list.count; i++)
        if (equal(run, list.items[i], item))
            return true;
    return false;
}

static bool is_ordered(struct run *run, const char *symbol, value a, value b)
{
    expect_type(run, symbol, a, WHOLE | STRING);
    expect_type(run, symbol, b, a.type == STRING ? STRING : WHOLE);
    spend(run, a.count);
    int order = a.type == STRING ? compare_strings(a, b)
                                 : (a.integer > b.integer) - (a.integer < b.integer);
    return order == 0 ? symbol[1] == '=' : (order < 0) == (symbol[0] == '<');
}

static value calculate(struct run *run, const char *symbol, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflows = a == INT64_MIN;
    if (*symbol == '+')
        overflows = __builtin_add_overflow(a, b, &result);
    else if (*symbol == '-')
        overflows = __builtin_sub_overflow(a, b, &result);
    else if (*symbol == '*')
        overflows = __builtin_mul_overflow(a, b, &result);
    else if (b == 0)
        fail(run, "division by zero");
    else if (!overflows) {
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = *symbol == '%' ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflows)
        refuse(run, "an integer of more than 64 bits");
    return integer(result);
}

static value concatenate(struct run *run, value a, value b)
{
    if (a.type == STRING) {
        char *text = allocate(run, a.count + b.count, 1);
        memcpy(mempcpy(text, a.text, (size_t)a.count), b.text, (size_t)b.count);
        return string(text, a.count + b.count);
    }
    value list = {a.type};
    for (int64_t i = 0; i < a.count + b.count; i++)
        push(run, &list, i < a.count ? a.items[i] : b.items[i - a.count]);
    return list;
}

static value repeat(struct run *run, value text, int64_t times)
{
    struct buffer result = {0};
    if (text.count && times > run->budget / text.count)
        spend(run, run->budget + 1); /* rather than find that out a copy at a time */
    for (int64_t i = 0; text.count && i < times; i++)
        append(run, &result, text);
    return contents(result);
}

value operate(struct run *run, const char *symbol, value a, value b)
{
    if (*symbol == '=' || *symbol == '!')
        return boolean(equal(run, a, b) == (*symbol == '='));
    if (*symbol == '<' || *symbol == '>')
        return boolean(is_ordered(run, symbol, a, b));
    if (*symbol == 'i')
        return boolean(contains(run, b, a));
    if (*symbol == '~')
        return concatenate(run, to_string(run, a), to_string(run, b));
    if (*symbol == '+' && a.type & (STRING | ARRAY))
        return concatenate(run, a, expect_type(run, "+ after a string or list", b, (int)a.type));
    if (*symbol == '*' && a.type == STRING)
        return repeat(run, a, expect_type(run, symbol, b, WHOLE).integer);
    expect_type(run, symbol, a, WHOLE);
    return calculate(run, symbol, a.integer, expect_type(run, symbol, b, WHOLE).integer);
}

static value loop_attribute(struct run *run, const struct state *loop, value name)
{
    int64_t place = loop->place, left = loop->content.count - 1 - place;
    if (is_among(name, "index index0"))
        return integer(place + same(name, word("index")));
    if (is_among(name, "first last"))
        return boolean(same(name, word("first")) ? place == 0 : left == 0);
    if (is_among(name, "revindex revindex0"))
        return integer(left + same(name, word("revindex")));
    if (same(name, word("length")))
        return integer(loop->content.count);
    if (same(name, word("previtem")))
        return place ? loop->content.items[place - 1] : undefined(name);
    if (same(name, word("nextitem")))
        return left ? loop->content.items[place + 1] : undefined(name);
    refuse(run, "loop.%.*s", (int)name.count, name.text);
}

/* What Jinja would find on the Python object itself, where any other name is undefined. */
static const char *python_attributes(enum type type)
{
    if (type == DICT)
        return "clear copy fromkeys get items keys pop popitem setdefault update values";
    if (type & ARRAY)
        return "append clear copy count extend index insert pop remove reverse sort";
    if (type & NUMBER)
        return "as_integer_ratio bit_count bit_length conjugate denominator from_bytes from_number "
               "fromhex hex imag is_integer numerator real to_bytes";
    if (type == STRING)
        return "capitalize casefold center count encode endswith expandtabs find format format_map "
               "index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
               "isprintable isspace istitle isupper join ljust lower lstrip maketrans partition "
               "removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip "
               "split splitlines startswith strip swapcase title translate upper zfill";
    return "";
}

value get_attribute(struct run *run, value object, value name)
{
    if (object.type == LOOP)
        return loop_attribute(run, object.state, name);
    expect_type(run, "an attribute", object, NONE | NUMBER | STRING | ARRAY | DICT | NAMESPACE);
    if (starts_with(name, word(object.type == NAMESPACE ? "_" : "__")) ||
        is_among(name, python_attributes(object.type)))
        refuse(run, "Python's attribute '%.*s'", (int)name.count, name.text);
    if (object.type == NAMESPACE && run->early)
        refuse(run, "a namespace in the condition of a loop or filter");
    if (object.type == NAMESPACE)
        object = object.state->content;
    value found = object.type == DICT ? lookup(run, object, name) : (value){ABSENT};
    return found.type != ABSENT ? found : undefined(name);
}

value get_item(struct run *run, value object, value key)
{
    if (key.type == STRING) {
        value found = object.type == DICT ? lookup(run, object, key) : (value){ABSENT};
        return found.type != ABSENT ? found : get_attribute(run, object, key);
    }
    if (object.type == UNDEFINED)
        refuse_type(run, "an index", object);
    if (object.type & (STRING | ARRAY | RANGE) && key.type & WHOLE) {
        value list = as_list(run, object);
        int64_t place = key.integer < 0 ? key.integer + list.count : key.integer;
        if (place >= 0 && place < list.count)
            return list.items[place];
    }
    return undefined(word("the item at that index"));
}

static int64_t slice_bound(struct run *run, value bound, int64_t count, bool backwards, bool start)
{
    int64_t low = -(int64_t)backwards, high = count - backwards;
    if (bound.type == NONE)
        return start == backwards ? high : low;
    int64_t place = expect_type(run, "use in a slice", bound, WHOLE).integer;
    return th_max(low, th_min(high, place < 0 ? place + count : place));
}

value get_slice(struct run *run, value object, const value bounds[3])
{
    value list = as_list(run, expect_type(run, "a slice", object, STRING | ARRAY | RANGE));
    int64_t stride =
        bounds[2].type == NONE ? 1 : expect_type(run, "use in a slice", bounds[2], WHOLE).integer;
    if (stride == 0)
        fail(run, "a slice's step cannot be zero");
    stride = th_min(stride, list.count + 1);
    int64_t at = slice_bound(run, bounds[0], list.count, stride < 0, true);
    int64_t stop = slice_bound(run, bounds[1], list.count, stride < 0, false);
    struct buffer text = {0};
    value items = {object.type};
    for (; stride < 0 ? at > stop : at < stop; at += stride)
        if (object.type == STRING)
            append(run, &text, list.items[at]);
        else
            push(run, &items, list.items[at]);
    return object.type == STRING ? contents(text) : items;
}
