/* A template's statements as a tree. */
#include "parser.h"

static struct node *parse_body(struct parser *p, const char *endings, const char *last);

static void expect_close(struct parser *p)
{
    if (p->token->kind != CLOSE)
        unexpected(p, "the tag to end");
    next(p);
}

static struct node *tuple(struct parser *p)
{
    return make(p, COLLECTION, (value){TUPLE}, NULL);
}

/* The body of a tag that break and continue cannot leave, with the name of its end tag. */
static struct node *parse_closed_body(struct parser *p, const char *ending)
{
    int loops = p->loops;
    p->loops = 0;
    struct node *body = parse_body(p, ending, ending);
    p->loops = loops;
    next(p);
    return body;
}

static struct node *parse_assigned(struct parser *p, enum node_kind kind)
{
    if (is(p->token, "loop true True false False none None"))
        refuse(p->run, "assigning to %s", next(p)->spelling);
    return make(p, kind, expect_name(p), NULL);
}

/* A name, or names in brackets, to which a loop or `with` gives values. */
static struct node *parse_parameter(struct parser *p)
{
    if (!skip(p, "("))
        return parse_assigned(p, PARAMETER);
    descend(p->run);
    struct node *node = parse_tuple(p, parse_parameter);
    p->run->depth--;
    expect(p, ")");
    return node;
}

static struct node *parse_target(struct parser *p)
{
    struct node *target = parse_assigned(p, TARGET);
    if (!skip(p, "."))
        return target;
    target->kind = VARIABLE;
    return make(p, ATTRIBUTE, expect_name(p), target);
}

static struct node *parse_block(struct parser *p, bool filtered, const char *ending)
{
    struct node *text = wrap(p, CAPTURED, NULL);
    text = filtered ? parse_filters(p, text) : text;
    return wrap(p, BLOCK, add(p, wrap(p, SCOPE, parse_closed_body(p, ending)), text));
}

static struct node *parse_set(struct parser *p)
{
    struct node *node = wrap(p, SET, NULL), *target = parse_tuple(p, parse_target);
    add(p, node,
        skip(p, "=") ? parse_tuple(p, parse_expression) : parse_block(p, skip(p, "|"), "endset"));
    return add(p, node, target);
}

static struct node *parse_filter_block(struct parser *p)
{
    struct node *node = wrap(p, FILTER_BLOCK, NULL);
    return add(p, node, parse_block(p, true, "endfilter"));
}

static struct node *parse_if(struct parser *p)
{
    struct node *node = wrap(p, IF, NULL);
    do {
        add(p, node, parse_condition(p));
        add(p, node, parse_body(p, "elif else endif", "endif"));
    } while (skip(p, "elif"));
    if (skip(p, "else")) {
        add(p, node, constant(p, boolean(true)));
        add(p, node, parse_body(p, "endif", "endif"));
    }
    next(p);
    return node;
}

static struct node *parse_for(struct parser *p)
{
    struct parser at_target = *p;
    struct node *node = wrap(p, FOR, NULL), *condition = NULL;
    struct node *scope = wrap(p, SCOPE, parse_tuple(p, parse_parameter));
    add(p, scope, make(p, PARAMETER, word("loop"), NULL));
    expect(p, "in");
    add(p, node, parse_tuple(p, parse_condition));
    if (skip(p, "if")) {
        /* The condition is a scope of its own, so it has its own copy of the target. */
        condition = wrap(p, SCOPE, parse_tuple(&at_target, parse_parameter));
        add(p, condition, parse_expression(p));
    }
    p->loops++;
    add(p, node, add(p, scope, parse_body(p, "endfor else", "endfor")));
    p->loops--;
    add(p, node, skip(p, "else") ? wrap(p, SCOPE, parse_body(p, "endfor", "endfor")) : NULL);
    next(p);
    return add(p, node, condition);
}

static struct node *parse_with(struct parser *p)
{
    struct node *values = tuple(p), *targets = tuple(p), *node = wrap(p, WITH, values);
    while (p->token->kind != CLOSE) {
        if (targets->count)
            expect(p, ",");
        add(p, targets, parse_parameter(p));
        expect(p, "=");
        add(p, values, parse_expression(p));
    }
    add(p, node, add(p, wrap(p, SCOPE, targets), parse_body(p, "endwith", "endwith")));
    next(p);
    return node;
}

/* How a tree uses a name. */
struct uses {
    bool read_first, set;
};

static void find_uses(struct parser *p, const struct node *node, value name, struct uses *uses)
{
    descend(p->run);
    spend(p->run, STEP_COST);
    if (node->kind == VARIABLE && !uses->set && same(node->value, name))
        uses->read_first = true;
    if ((node->kind == TARGET || node->kind == PARAMETER) && same(node->value, name))
        uses->set = true;
    for (int i = 0; i < node->count; i++)
        if (node->operands[i])
            find_uses(p, node->operands[i], name, uses);
    p->run->depth--;
}

/* A macro takes a caller, more keywords or more arguments only if its body reads them. */
static struct node *special_parameters(struct parser *p, const struct node *declared,
                                       const struct node *body)
{
    static const char *const names[] = {"caller", "kwargs", "varargs"};
    struct node *specials = tuple(p);
    for (int i = 0; i < TH_COUNT(names); i++) {
        struct uses uses = {0};
        find_uses(p, declared, word(names[i]), &uses);
        find_uses(p, body, word(names[i]), &uses);
        if (uses.read_first && uses.set)
            refuse(p->run, "setting %s after reading it", names[i]);
        add(p, specials, uses.read_first ? make(p, PARAMETER, word(names[i]), NULL) : NULL);
    }
    return specials;
}

/* Gives the parameters, and adds a default or null for each to `defaults`. */
static struct node *parse_signature(struct parser *p, struct node *defaults)
{
    struct node *parameters = tuple(p);
    expect(p, "(");
    for (bool optional = false; !skip(p, ")");) {
        if (parameters->count)
            expect(p, ",");
        struct node *parameter = parse_assigned(p, PARAMETER);
        for (int i = 0; i < parameters->count; i++)
            if (equal(p->run, parameters->operands[i]->value, parameter->value))
                fail(p->run, "the parameter '%s' is named twice", parameter->value.text);
        if (same(parameter->value, word("caller")))
            refuse(p->run, "a parameter named caller");
        add(p, parameters, parameter);
        optional |= is(p->token, "=");
        if (optional)
            expect(p, "=");
        add(p, defaults, optional ? parse_expression(p) : NULL);
    }
    return parameters;
}

static struct node *parse_definition(struct parser *p, value name, struct node *parameters,
                                     struct node *defaults, const char *ending)
{
    struct node *scope = wrap(p, SCOPE, parameters), *body = parse_closed_body(p, ending);
    add(p, scope, special_parameters(p, parameters, body));
    return make(p, DEFINITION, name, add(p, add(p, scope, defaults), body));
}

static struct node *parse_macro(struct parser *p)
{
    struct node *target = parse_assigned(p, TARGET), *defaults = tuple(p);
    struct node *parameters = parse_signature(p, defaults);
    struct node *macro = parse_definition(p, target->value, parameters, defaults, "endmacro");
    return add(p, wrap(p, SET, macro), target);
}

/* The body becomes a macro, which the call is given as `caller`. */
static struct node *parse_call_block(struct parser *p)
{
    struct node *defaults = tuple(p);
    struct node *parameters = is(p->token, "(") ? parse_signature(p, defaults) : tuple(p);
    struct node *call = parse_expression(p), *node = wrap(p, OUTPUT, call);
    if (call->kind != CALL || call->role != GLOBAL)
        fail(p->run, "call must be followed by the call of a macro");
    value name = word("caller");
    add(p, call,
        make(p, KEYWORD, name, parse_definition(p, name, parameters, defaults, "endcall")));
    return node;
}

/* transformers makes a call block of it, which differs from a plain scope only in these names. */
static struct node *parse_generation(struct parser *p)
{
    struct node *none = tuple(p), *body = parse_closed_body(p, "endgeneration");
    const struct node *specials = special_parameters(p, none, body);
    for (int i = 0; i < specials->count; i++)
        if (specials->operands[i])
            refuse(p->run, "%s inside generation", specials->operands[i]->value.text);
    return add(p, wrap(p, WITH, none), add(p, wrap(p, SCOPE, none), body));
}

static struct node *parse_tag(struct parser *p)
{
    static const struct {
        const char *name;
        struct node *(*parse)(struct parser *p);
    } tags[] = {
        {"call", parse_call_block}, {"filter", parse_filter_block},
        {"for", parse_for},         {"generation", parse_generation},
        {"if", parse_if},           {"macro", parse_macro},
        {"set", parse_set},         {"with", parse_with},
    };
    for (int i = 0; i < TH_COUNT(tags); i++)
        if (skip(p, tags[i].name))
            return tags[i].parse(p);
    if (p->loops && is(p->token, "break continue"))
        return wrap(p, is(next(p), "break") ? BREAK : CONTINUE, NULL);
    value name = expect_name(p);
    if (starts_with(name, word("end")) || is_among(name, "elif else break continue"))
        fail(p->run, "%s is out of place", name.text);
    refuse(p->run, "the tag '%s'", name.text);
}

/* Ends the tag before it, and stops at the name of a tag in `endings`. The whole template has no
 * `last` tag. */
static struct node *parse_body(struct parser *p, const char *endings, const char *last)
{
    descend(p->run);
    if (last) {
        skip(p, ":");
        expect_close(p);
    }
    struct node *body = wrap(p, BODY, NULL);
    for (const struct token *token;
         (token = next(p))->kind != OPEN_TAG || !is(p->token, endings);) {
        if (token->kind == END && last)
            fail(p->run, "expected %s before the end", last);
        if (token->kind == END)
            break;
        if (token->kind == TEXT) {
            add(p, body, wrap(p, OUTPUT, constant(p, token->value)));
            continue;
        }
        add(p, body,
            token->kind == OPEN_TAG ? parse_tag(p)
                                    : wrap(p, OUTPUT, parse_tuple(p, parse_expression)));
        expect_close(p);
    }
    p->run->depth--;
    return body;
}

struct tree parse(struct run *run, value source)
{
    struct parser p = {run, scan(run, source)};
    struct tree tree = {0};
    resolve_scopes(run, wrap(&p, SCOPE, parse_body(&p, "", NULL)), &tree);
    run->line = 0;
    return tree;
}
