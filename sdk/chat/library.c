/* The filters, tests, methods and functions that a template may call. */
#include "jinja.h"
#include <ctype.h>
#include <time.h>

enum { MOST_RANGE = 100000 }; /* as in Jinja's sandbox */
enum { LOWER, UPPER, CAPITAL };
enum { KEYS, VALUES, PAIRS };
enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static bool is_given(value argument)
{
    return argument.type != ABSENT && argument.type != NONE;
}

static value argument(struct run *run, const struct call *c, int place, int types)
{
    return expect_type(run, c->builtin->name, c->arguments[place], types);
}

static int64_t integer_or(struct run *run, const struct call *c, int place, int64_t otherwise)
{
    return c->arguments[place].type == ABSENT ? otherwise : argument(run, c, place, WHOLE).integer;
}

/* A filter makes a string of anything; a method must be given one. */
static value text_of(struct run *run, const struct call *c, value v)
{
    v = expect_type(run, c->builtin->name, v, c->builtin->role == FILTER ? ANY : STRING);
    v = to_string(run, v);
    spend(run, v.count);
    return v;
}

static value stringify(struct run *run, const struct call *c)
{
    return to_string(run, c->self);
}

static value stripped(struct run *run, const struct call *c)
{
    return strip(run, text_of(run, c, c->self), c->arguments[0], (enum side)c->builtin->variant);
}

static value pieces(struct run *run, const struct call *c)
{
    return split(run, text_of(run, c, c->self), c->arguments[0], integer_or(run, c, 1, -1));
}

static value replaced(struct run *run, const struct call *c)
{
    return replace(run, text_of(run, c, c->self), text_of(run, c, c->arguments[0]),
                   text_of(run, c, c->arguments[1]), integer_or(run, c, 2, -1));
}

static value has_affix(struct run *run, const struct call *c)
{
    value text = text_of(run, c, c->self), given = c->arguments[0];
    for (int64_t i = 0; i < (given.type == TUPLE ? given.count : 1); i++) {
        value affix = text_of(run, c, given.type == TUPLE ? given.items[i] : given);
        spend(run, STEP_COST);
        if (c->builtin->variant == LEFT ? starts_with(text, affix) : ends_with(text, affix))
            return boolean(true);
    }
    return boolean(false);
}

static value recased(struct run *run, const struct call *c)
{
    value text = text_of(run, c, c->self);
    char *result = allocate(run, text.count, 1);
    for (int64_t i = 0; i < text.count; i++) {
        int letter = (unsigned char)text.text[i];
        if (letter >= 0x80)
            refuse(run, "%s beyond ASCII", c->builtin->name);
        bool upper = c->builtin->variant == UPPER || (c->builtin->variant == CAPITAL && i == 0);
        result[i] = (char)(upper ? toupper(letter) : tolower(letter));
    }
    return string(result, text.count);
}

static value joined(struct run *run, const struct call *c)
{
    bool filter = c->builtin->role == FILTER;
    value glue = filter ? c->arguments[0] : c->self;
    value list = as_list(run, filter ? c->self : c->arguments[0]);
    glue = glue.type == ABSENT ? word("") : text_of(run, c, glue);
    struct buffer result = {0};
    for (int64_t i = 0; i < list.count; i++) {
        spend(run, STEP_COST);
        append(run, &result, i ? glue : word(""));
        append(run, &result, text_of(run, c, list.items[i]));
    }
    return contents(result);
}

static value json(struct run *run, const struct call *c)
{
    struct json_style style = {is_true(c->arguments[0]), is_true(c->arguments[3]), -1, word(", "),
                               word(": ")};
    if (is_given(c->arguments[1])) {
        style.indent = th_max(0, argument(run, c, 1, WHOLE).integer);
        style.comma = word(",");
    }
    if (is_given(c->arguments[2])) {
        value pair = argument(run, c, 2, ARRAY);
        if (pair.count != 2)
            fail(run, "tojson takes two separators");
        style.comma = expect_type(run, "use as a separator", pair.items[0], STRING);
        style.colon = expect_type(run, "use as a separator", pair.items[1], STRING);
    }
    return to_json(run, c->self, &style);
}

static value length(struct run *run, const struct call *c)
{
    value v = expect_type(run, "length", c->self, SEQUENCE | VIEW);
    if (v.type != STRING)
        return integer(v.type == UNDEFINED ? 0 : v.count);
    int64_t characters = 0;
    spend(run, v.count);
    for (int64_t i = 0; i < v.count; i++)
        characters += (v.text[i] & 0xc0) != 0x80;
    return integer(characters);
}

static value listed(struct run *run, const struct call *c)
{
    return as_list(run, c->self);
}

static value outermost(struct run *run, const struct call *c)
{
    if (c->builtin->variant == RIGHT)
        expect_type(run, "last", c->self, SEQUENCE | VIEW);
    return get_item(run, as_list(run, c->self), integer(c->builtin->variant == RIGHT ? -1 : 0));
}

static value reversed(struct run *run, const struct call *c)
{
    const value bounds[] = {{NONE}, {NONE}, integer(-1)};
    if (expect_type(run, "reverse", c->self, SEQUENCE | VIEW).type == STRING)
        return get_slice(run, c->self, bounds);
    return with_state(run, GENERATOR, get_slice(run, as_list(run, c->self), bounds));
}

static value defaulted(struct run *run, const struct call *c)
{
    (void)run;
    if (c->self.type != UNDEFINED && (is_true(c->self) || !is_true(c->arguments[1])))
        return c->self;
    return c->arguments[0].type == ABSENT ? word("") : c->arguments[0];
}

static value entry(struct run *run, const struct call *c)
{
    value key = argument(run, c, 0, UNDEFINED | NONE | NUMBER | STRING);
    value found = lookup(run, expect_type(run, "get", c->self, DICT), key);
    if (found.type == ABSENT)
        found = c->arguments[1];
    return found.type == ABSENT ? (value){NONE} : found;
}

static value entries(struct run *run, const struct call *c)
{
    bool filter = c->builtin->role == FILTER;
    int which = c->builtin->variant;
    value dict = expect_type(run, c->builtin->name, c->self, filter ? DICT | UNDEFINED : DICT);
    value list = {filter ? LIST : VIEW};
    for (int64_t i = 0; dict.type == DICT && i < dict.count; i++) {
        const value *pair = &dict.items[2 * i];
        push(run, &list, which == PAIRS ? (value){TUPLE, .count = 2, .items = pair} : pair[which]);
    }
    return filter ? with_state(run, GENERATOR, list) : list;
}

static value item_attribute(struct run *run, value item, value name)
{
    expect_type(run, "use as an attribute", name, STRING);
    if (find(name, word(".")) >= 0 || (name.count && !isalpha((unsigned char)name.text[0])))
        refuse(run, "the attribute '%.*s' in a filter", (int)name.count, name.text);
    return get_item(run, expect_type(run, "a filter's attribute", item, ANY & ~(NAMESPACE | LOOP)),
                    name);
}

/* Calls the filter or test that the argument at `place` names, with the arguments after it. */
static value delegate(struct run *run, const struct call *c, int place, enum role role, value item)
{
    value name = argument(run, c, place, STRING);
    struct call inner = {find_builtin(role, name), item};
    if (!inner.builtin)
        refuse(run, "the %s '%.*s'", role == TEST ? "test" : "filter", (int)name.count, name.text);
    for (int i = place + 1; i < MOST_ARGUMENTS && c->arguments[i].type != ABSENT; i++) {
        if (i - place > inner.builtin->most)
            refuse(run, "argument %d of %s", i - place, inner.builtin->name);
        inner.arguments[i - place - 1] = c->arguments[i];
    }
    return invoke(run, &inner);
}

static value selected(struct run *run, const struct call *c)
{
    value list = is_true(c->self) ? as_list(run, c->self) : (value){LIST}, kept = {LIST};
    int test = c->builtin->variant & BY_ATTRIBUTE ? 1 : 0;
    for (int64_t i = 0; i < list.count; i++) {
        spend(run, STEP_COST);
        value v = test ? item_attribute(run, list.items[i], c->arguments[0]) : list.items[i];
        if (c->arguments[test].type != ABSENT)
            v = delegate(run, c, test, TEST, v);
        if (is_true(v) != (c->builtin->variant & REJECTS))
            push(run, &kept, list.items[i]);
    }
    return with_state(run, GENERATOR, kept);
}

static value mapped(struct run *run, const struct call *c)
{
    value list = is_true(c->self) ? as_list(run, c->self) : (value){LIST}, results = {LIST};
    for (int64_t i = 0; i < list.count; i++)
        push(run, &results,
             c->arguments[0].type == ABSENT ? item_attribute(run, list.items[i], c->arguments[1])
                                            : delegate(run, c, 0, FILTER, list.items[i]));
    return with_state(run, GENERATOR, results);
}

static value has_type(struct run *run, const struct call *c)
{
    (void)run;
    return boolean((int)c->self.type & c->builtin->variant);
}

static value is_boolean(struct run *run, const struct call *c)
{
    (void)run;
    return boolean(c->self.type == BOOLEAN && c->self.integer == c->builtin->variant);
}

static value has_parity(struct run *run, const struct call *c)
{
    return boolean(operate(run, "%", c->self, integer(2)).integer == c->builtin->variant);
}

static value compared(struct run *run, const struct call *c)
{
    const char symbol[] = {(char)c->builtin->variant, '\0'};
    return operate(run, symbol, c->self, c->arguments[0]);
}

static value range(struct run *run, const struct call *c)
{
    bool from_zero = c->arguments[1].type == ABSENT;
    int64_t at = from_zero ? 0 : integer_or(run, c, 0, 0);
    int64_t stop = integer_or(run, c, !from_zero, 0), stride = integer_or(run, c, 2, 1);
    value list = {RANGE};
    if (stride == 0)
        fail(run, "a range's step cannot be zero");
    while (stride > 0 ? at < stop : at > stop) {
        if (list.count == MOST_RANGE)
            fail(run, "a range has more than %d items", MOST_RANGE);
        push(run, &list, integer(at));
        if (__builtin_add_overflow(at, stride, &at))
            break;
    }
    return list;
}

/* Its entries are keywords, which the evaluator adds. */
static value namespace(struct run *run, const struct call *c)
{
    (void)c;
    return with_state(run, NAMESPACE, (value){DICT});
}

static value raised(struct run *run, const struct call *c)
{
    value text = to_string(run, c->arguments[0]);
    fail(run, "the template refuses the conversation: %.*s", (int)text.count, text.text);
}

static value time_now(struct run *run, const struct call *c)
{
    value format = argument(run, c, 0, STRING);
    struct buffer result = {0};
    struct tm local;
    if (!localtime_r(&(time_t){run->now}, &local))
        fail(run, "the time is out of range");
    for (int64_t i = 0; i < format.count; i++) {
        char field[4] = {format.text[i]}, text[64];
        if (*field == '%' && i + 1 < format.count)
            field[1] = format.text[++i];
        if (field[1] == '-' && i + 1 < format.count)
            field[2] = format.text[++i];
        char letter = field[field[1] == '-' ? 2 : 1];
        if (!*field || (*field == '%' && !(letter && strchr("aAbBcdDeFHIjmMpRSTuwxXyY%", letter))))
            refuse(run, "'%s' in strftime_now", field);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        append(run, &result, string(text, (int64_t)strftime(text, sizeof text, field, &local)));
#pragma GCC diagnostic pop
    }
    return contents(result);
}

static const struct builtin builtins[] = {
    {"capitalize", recased, FILTER, 0, 0, CAPITAL},
    {"count", length, FILTER},
    {"default", defaulted, FILTER, 0, 2, .keywords = {"default_value", "boolean"}},
    {"first", outermost, FILTER, 0, 0, LEFT},
    {"items", entries, FILTER, 0, 0, PAIRS},
    {"join", joined, FILTER, 0, 1, .keywords = {"d"}},
    {"last", outermost, FILTER, 0, 0, RIGHT},
    {"length", length, FILTER},
    {"list", listed, FILTER},
    {"lower", recased, FILTER, 0, 0, LOWER},
    {"map", mapped, FILTER, 0, 1, .keywords = {NULL, "attribute"}},
    {"reject", selected, FILTER, 0, 2, REJECTS},
    {"rejectattr", selected, FILTER, 1, 3, REJECTS | BY_ATTRIBUTE},
    {"replace", replaced, FILTER, 2, 3},
    {"reverse", reversed, FILTER},
    {"select", selected, FILTER, 0, 2},
    {"selectattr", selected, FILTER, 1, 3, BY_ATTRIBUTE},
    {"string", stringify, FILTER},
    {"tojson", json, FILTER, 0, 4, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", stripped, FILTER, 0, 1, BOTH, {"chars"}},
    {"upper", recased, FILTER, 0, 0, UPPER},
    {"==", compared, TEST, 1, 1, '='},
    {"!=", compared, TEST, 1, 1, '!'},
    {"boolean", has_type, TEST, 0, 0, BOOLEAN},
    {"defined", has_type, TEST, 0, 0, ANY & ~UNDEFINED},
    {"eq", compared, TEST, 1, 1, '='},
    {"equalto", compared, TEST, 1, 1, '='},
    {"even", has_parity, TEST, 0, 0, 0},
    {"false", is_boolean, TEST, 0, 0, false},
    {"float", has_type, TEST, 0, 0, FLOAT},
    {"in", compared, TEST, 1, 1, 'i'},
    {"integer", has_type, TEST, 0, 0, INTEGER},
    {"iterable", has_type, TEST, 0, 0, SEQUENCE | VIEW | GENERATOR | LOOP},
    {"mapping", has_type, TEST, 0, 0, DICT},
    {"ne", compared, TEST, 1, 1, '!'},
    {"none", has_type, TEST, 0, 0, NONE},
    {"number", has_type, TEST, 0, 0, NUMBER},
    {"odd", has_parity, TEST, 0, 0, 1},
    {"sequence", has_type, TEST, 0, 0, SEQUENCE},
    {"string", has_type, TEST, 0, 0, STRING},
    {"true", is_boolean, TEST, 0, 0, true},
    {"undefined", has_type, TEST, 0, 0, UNDEFINED},
    {"capitalize", recased, METHOD, 0, 0, CAPITAL},
    {"endswith", has_affix, METHOD, 1, 1, RIGHT},
    {"get", entry, METHOD, 1, 2},
    {"items", entries, METHOD, 0, 0, PAIRS},
    {"join", joined, METHOD, 1, 1},
    {"keys", entries, METHOD, 0, 0, KEYS},
    {"lower", recased, METHOD, 0, 0, LOWER},
    {"lstrip", stripped, METHOD, 0, 1, LEFT},
    {"replace", replaced, METHOD, 2, 3},
    {"rstrip", stripped, METHOD, 0, 1, RIGHT},
    {"split", pieces, METHOD, 0, 2, .keywords = {"sep", "maxsplit"}},
    {"startswith", has_affix, METHOD, 1, 1, LEFT},
    {"strip", stripped, METHOD, 0, 1, BOTH},
    {"upper", recased, METHOD, 0, 0, UPPER},
    {"values", entries, METHOD, 0, 0, VALUES},
    {"namespace", namespace, GLOBAL},
    {"raise_exception", raised, GLOBAL, 1, 1},
    {"range", range, GLOBAL, 1, 3},
    {"strftime_now", time_now, GLOBAL, 1, 1},
};

const struct builtin *find_builtin(enum role role, value name)
{
    for (int i = 0; i < TH_COUNT(builtins); i++)
        if (builtins[i].role == role && same(name, word(builtins[i].name)))
            return &builtins[i];
    return NULL;
}

value invoke(struct run *run, const struct call *call)
{
    if (call->builtin->least)
        argument(run, call, call->builtin->least - 1, ANY);
    return call->builtin->apply(run, call);
}
