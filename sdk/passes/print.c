/* Programs as text and as Graphviz. */

#include <stdlib.h>
#include <string.h>
#include <trainhost/print.h>
#include <trainhost/system.h>

static const char *port_at(const th_port *const *ports, int64_t offset)
{
    while ((*ports)->offset != offset)
        ports++;
    return (*ports)->name;
}

/* Null for a buffer that has none. */
static const char *name_of(const th_job *job, const th_program *program, th_value x)
{
    const th_buffer *buffer = program->buffers[x->buffer];
    if (buffer->space == TH_STATE)
        return job->states[buffer->position]->name;
    if (buffer->space == TH_INPUT)
        return port_at(program->inputs, buffer->position);
    return buffer->space == TH_OUTPUT ? port_at(program->outputs, buffer->position) : NULL;
}

static bool is_scalar_constant(const th_program *program, th_value x, float *value)
{
    const th_buffer *buffer = program->buffers[x->buffer];
    bool is = buffer->space == TH_CONSTANT && x->type == TH_F32 && buffer->bytes == sizeof *value;
    if (is)
        memcpy(value, (const char *)program->constants + buffer->position, sizeof *value);
    return is;
}

static void print_shape(FILE *stream, th_value x)
{
    fputs(th_shape_text(x->shape).text, stream);
    if (x->type != TH_F32)
        fprintf(stream, " %s", th_type_name(x->type));
}

static void print_value(FILE *stream, const th_job *job, const th_program *program, th_value x)
{
    float number;
    if (is_scalar_constant(program, x, &number)) {
        fprintf(stream, "%.7g", number);
        return;
    }
    if (name_of(job, program, x))
        fputs(name_of(job, program, x), stream);
    else
        fprintf(stream, "%s%d",
                program->buffers[x->buffer]->space == TH_CONSTANT ? "constant" : "%", x->buffer);
    print_shape(stream, x);
    th_shape strides = {x->shape.rank, {0}};
    memcpy(strides.dims, x->strides, sizeof strides.dims);
    if (!th_is_dense(x))
        fprintf(stream, " strides %s", th_shape_text(strides).text);
    if (x->offset)
        fprintf(stream, " offset %lld", (long long)x->offset);
}

/* A "-" stands for a null before the last. */
static void print_values(FILE *stream, const th_job *job, const th_program *program,
                         const th_value *values, int count)
{
    while (count > 0 && !values[count - 1])
        count--;
    for (int i = 0; i < count; i++) {
        fputs(i ? ", " : "", stream);
        if (values[i])
            print_value(stream, job, program, values[i]);
        else
            fputc('-', stream);
    }
}

static void print_options(FILE *stream, const th_node *node)
{
    const th_flag_info *flags = th_describe_op(node->op)->flags;
    for (int bit = 0; flags && flags[bit].name; bit++)
        if (node->flags >> bit & 1)
            fprintf(stream, " %s", flags[bit].name);
    int count = TH_COUNT(node->numbers);
    while (count > 0 && node->numbers[count - 1] == 0)
        count--;
    for (int i = 0; i < count; i++)
        fprintf(stream, " %.7g", node->numbers[i]);
}

void th_print_node(FILE *stream, const th_job *job, const th_program *program, const th_node *node)
{
    TH_IN_C_LOCALE();
    print_values(stream, job, program, node->outputs, TH_MAX_OUTPUTS);
    fprintf(stream, " = %s(", th_op_name(node->op));
    print_values(stream, job, program, node->inputs, TH_MAX_INPUTS);
    fputc(')', stream);
    print_options(stream, node);
}

static bool starts_scope(const th_program *program, int n)
{
    const th_node *node = program->nodes[n], *before = n ? program->nodes[n - 1] : NULL;
    return !before || before->phase != node->phase || strcmp(before->scope, node->scope) != 0;
}

static bool is_within(const th_node *node, const char *scope)
{
    size_t length = strlen(scope);
    /* "block/1/" takes block/1 itself too. */
    bool is_parent = length > 0 && scope[length - 1] == '/' && strlen(node->scope) == length - 1;
    return strncmp(node->scope, scope, length - is_parent) == 0;
}

void th_print_program(FILE *stream, const th_job *job, const th_program *program, const char *title,
                      const char *scope)
{
    fprintf(stream, "%s: %d nodes\n", title, program->node_count);
    for (int n = 0; n < program->node_count; n++) {
        const th_node *node = program->nodes[n];
        if (!is_within(node, scope))
            continue;
        if (starts_scope(program, n))
            fprintf(stream, "  %s%s%s\n", th_phase_name(node->phase), *node->scope ? " " : "",
                    node->scope);
        fprintf(stream, "%8d  ", n);
        th_print_node(stream, job, program, node);
        fputc('\n', stream);
    }
    fputc('\n', stream);
}

/* ---- Graphviz */

static void print_quoted(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (; *text; text++)
        fprintf(stream, *text == '"' || *text == '\\' ? "\\%c" : "%c", *text);
    fputc('"', stream);
}

static void draw_nodes(FILE *stream, const th_program *program, const char *scope)
{
    bool open = false;
    static const char *const colours[] = {"#dbe9f8", "#fae6d3", "#d9f0e3"};
    for (int n = 0; n < program->node_count; n++) {
        const th_node *node = program->nodes[n];
        if (!is_within(node, scope))
            continue;
        if (starts_scope(program, n)) {
            fprintf(stream, "%s  subgraph cluster_%d {\n    label = ", open ? "  }\n" : "", n);
            open = true;
            print_quoted(stream, node->scope);
            fputc('\n', stream);
        }
        fprintf(stream, "    n%d [fillcolor=\"%s\", label=\"%d %s", n, colours[node->phase], n,
                th_op_name(node->op));
        print_options(stream, node);
        fputs("\"]\n", stream);
    }
    fputs(open ? "  }\n" : "", stream);
}

/* A state, port or constant is drawn beside each node that uses it, which spares long edges. */
static void draw_outside(FILE *stream, const th_job *job, const th_program *program, th_value x,
                         int id)
{
    float number;
    const char *name = name_of(job, program, x);
    fprintf(stream, "  v%d [shape=plaintext, style=\"\", label=", id);
    if (is_scalar_constant(program, x, &number))
        fprintf(stream, "\"%.7g\"", number);
    else if (program->buffers[x->buffer]->space == TH_TEMPORARY)
        fprintf(stream, "\"buffer %d\"", x->buffer);
    else
        print_quoted(stream, name ? name : "constant");
    fputs("]\n", stream);
}

static void draw_edges(FILE *stream, const th_job *job, const th_program *program,
                       const char *scope, int *writers)
{
    int outside = 0;
    for (int n = 0; n < program->node_count; n++) {
        const th_node *node = program->nodes[n];
        if (!is_within(node, scope))
            continue;
        for (const th_value *x = node->inputs; x < node->inputs + TH_MAX_INPUTS; x++) {
            if (!*x)
                continue;
            int writer = writers[(*x)->buffer];
            if (!writer)
                draw_outside(stream, job, program, *x, ++outside);
            fprintf(stream, "  %c%d -> n%d [label=\" ", writer ? 'n' : 'v',
                    writer ? writer - 1 : outside, n);
            print_shape(stream, *x);
            fputs("\"]\n", stream);
        }
        for (const th_value *y = node->outputs; y < node->outputs + TH_MAX_OUTPUTS; y++) {
            if (*y)
                writers[(*y)->buffer] = n + 1;
            if (*y && name_of(job, program, *y)) {
                draw_outside(stream, job, program, *y, ++outside);
                fprintf(stream, "  n%d -> v%d\n", n, outside);
            }
        }
    }
}

th_status th_draw_program(FILE *stream, const th_job *job, const th_program *program,
                          const char *title, const char *scope, th_error *error)
{
    TH_IN_C_LOCALE();
    int *writers = calloc((size_t)program->buffer_count + 1, sizeof *writers); /* node plus 1 */
    if (!writers)
        return th_out_of_memory(error);
    fputs("digraph {\n  label = ", stream);
    print_quoted(stream, title);
    fputs("\n  graph [labelloc=t, fontname=sans, color=gray]\n"
          "  node [shape=box, style=filled, fontname=sans, fontsize=11]\n"
          "  edge [fontname=sans, fontsize=9]\n",
          stream);
    draw_nodes(stream, program, scope);
    draw_edges(stream, job, program, scope, writers);
    fputs("}\n", stream);
    free(writers);
    return TH_OK;
}
