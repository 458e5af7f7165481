/* What goes into each kind of input port. */
#include <string.h>
#include <trainhost/graph.h>
#include <trainhost/private/feeding.h>
#include <trainhost/private/packing.h>

/* ---- Fields */

/* Drops the axis of rows. A sample with several sequences keeps an axis for those. */
static th_shape sample_shape(const th_port *port, int sequences)
{
    th_shape shape = port->shape;
    if (port->axis == TH_PER_TOKEN && sequences > 1) {
        shape.dims[0] = sequences;
        return shape;
    }
    memmove(shape.dims, shape.dims + 1, (size_t)--shape.rank * sizeof *shape.dims);
    return shape;
}

th_status th_list_fields(th_arena *arena, const th_program *program, th_build request,
                         th_field **fields, int *count, th_error *error)
{
    *count = 0;
    if (!(*fields = th_arena_alloc(arena, (size_t)program->input_count * sizeof **fields)))
        return th_out_of_memory(error);
    for (int i = 0; i < program->input_count; i++) {
        const th_port *port = program->inputs[i];
        bool is_own = port->source == TH_FROM_SAMPLE_WEIGHTS;
        if (is_own && port->shape.rank != 1)
            return th_fail(error, TH_BAD_INPUT, "the model's field %s is %s, but must be [rows]",
                           port->name, th_shape_text(port->shape).text);
        if (port->source == TH_FROM_DATA)
            (*fields)[(*count)++] =
                (th_field){th_arena_printf(arena, "%s", port->name), port->role,
                           sample_shape(port, request.sequences), port->limit, port->axis};
    }
    return TH_OK;
}

int64_t th_field_bytes(const th_field *field)
{
    return th_elements(field->shape) * 4;
}

/* -1 for the one field that the data does not give: TH_SAMPLE_WEIGHT. */
static int field_number(const th_rows *batch, const char *name)
{
    int number = batch->field_count - 1;
    while (number >= 0 && strcmp(batch->fields[number].name, name) != 0)
        number--;
    return number;
}

double th_field_total(const th_rows *batch, const char *field)
{
    int number = field_number(batch, field);
    return number < 0 ? (double)batch->global_count : batch->totals[number];
}

static bool weighs_anything(const float *weights, int64_t count)
{
    while (count > 0 && weights[count - 1] == 0)
        count--;
    return count > 0;
}

const th_field *th_unshareable_field(const th_rows *batch, int64_t row)
{
    const int64_t *lengths = batch->lengths + row * batch->sequences;
    for (int number = 0; number < batch->field_count; number++) {
        const th_field *field = &batch->fields[number];
        const char *first = batch->data[number] + row * th_field_bytes(field);
        for (int sequence = 1; field->axis == TH_PER_TOKEN && sequence < batch->sequences;
             sequence++) {
            int64_t stride = th_field_bytes(field) / batch->sequences;
            int64_t bytes = th_shared_tokens(lengths, batch->prefixes[row], sequence) *
                            (stride / field->shape.dims[1]);
            if (memcmp(first, first + sequence * stride, (size_t)bytes) != 0 ||
                (field->role == TH_ROLE_WEIGHTS &&
                 weighs_anything((const float *)first, bytes / 4)))
                return field;
        }
    }
    return NULL;
}

void *th_bound(const th_binding *bindings, const char *name)
{
    while (bindings && bindings->name && strcmp(bindings->name, name) != 0)
        bindings++;
    return bindings && bindings->name ? bindings->data : NULL;
}

/* ---- Ports. Sequences count from the first of the micro-batch. */

/* How many of a packed sequence's first tokens are left out, as its sample's first one has them. */
static int64_t shared_by(const th_micro_batch *m, int64_t sequence)
{
    int sequences = m->batch.sequences;
    if (!m->batch.prefixes || sequence >= m->count * sequences)
        return 0;
    int64_t row = m->first + sequence / sequences;
    return th_shared_tokens(m->batch.lengths + row * sequences, m->batch.prefixes[row],
                            (int)(sequence % sequences));
}

static int64_t packed_span(const th_micro_batch *m, int64_t sequence)
{
    int sequences = m->batch.sequences;
    if (sequence >= m->count * sequences)
        return 0;
    return m->batch.lengths[m->first * sequences + sequence] - shared_by(m, sequence);
}

int64_t th_packed_tokens(const th_micro_batch *m)
{
    int64_t tokens = 0;
    for (int64_t sequence = 0; sequence < m->count * m->batch.sequences; sequence++)
        tokens += packed_span(m, sequence);
    return tokens;
}

/* How many tokens a sequence takes up in a port with this many in all. */
static int64_t span_of(const th_micro_batch *m, int64_t sequence, int64_t tokens)
{
    return m->tokens ? packed_span(m, sequence) : tokens / (m->slots * m->batch.sequences);
}

/* A sequence's place in the global batch. */
static int64_t place_of(const th_micro_batch *m, int64_t sequence)
{
    return (m->batch.first + m->first) * m->batch.sequences + sequence;
}

/* `rows` has a part for each sample, and the micro-batch's start at `first`. */
static void copy_rows(const th_micro_batch *m, const th_port *port, const char *rows, int64_t first,
                      char *to)
{
    int64_t each = port->bytes / m->slots;
    if (m->count > 0)
        memcpy(to, rows + first * each, (size_t)(m->count * each));
    memset(to + m->count * each, 0, (size_t)((m->slots - m->count) * each));
}

static void copy_field(const th_micro_batch *m, const th_port *port, char *to)
{
    int field = field_number(&m->batch, port->name), sequences = m->batch.sequences;
    memset(to, 0, field < 0 || port->axis == TH_PER_PACKED_TOKEN ? (size_t)port->bytes : 0);
    if (field < 0)
        return;
    if (port->axis != TH_PER_PACKED_TOKEN) {
        copy_rows(m, port, m->batch.data[field], m->first, to);
        return;
    }
    int64_t stride = th_field_bytes(&m->batch.fields[field]) / sequences;
    int64_t each = port->bytes / m->tokens;
    for (int64_t sequence = 0; sequence < m->count * sequences; sequence++) {
        const char *whole = m->batch.data[field] + (m->first * sequences + sequence) * stride;
        int64_t bytes = packed_span(m, sequence) * each;
        memcpy(to, whole + shared_by(m, sequence) * each, (size_t)bytes);
        to += bytes;
    }
}

/* Each token's position. For random draws its sequence's place goes above that, so that a token has
 * the same number wherever its row lands. */
static void number_tokens(const th_micro_batch *m, const th_port *port, bool random, uint32_t *to)
{
    enum { POSITION_BITS = 17 };
    memset(to, 0, (size_t)port->bytes);
    for (int64_t sequence = 0; sequence < m->slots * m->batch.sequences; sequence++) {
        int64_t base =
            (random ? place_of(m, sequence) << POSITION_BITS : 0) + shared_by(m, sequence);
        for (int64_t i = 0, span = span_of(m, sequence, port->shape.dims[0]); i < span; i++)
            *to++ = (uint32_t)(base + i);
    }
}

/* Each row's place in the global batch. A value may have one row for each sample, or several. */
static void number_rows(const th_micro_batch *m, const th_port *port, int32_t *to)
{
    int64_t rows = port->shape.dims[0];
    int64_t first =
        rows % m->slots == 0 ? (m->batch.first + m->first) * (rows / m->slots) : place_of(m, 0);
    for (int64_t row = 0; row < rows; row++)
        to[row] = (int32_t)(first + row);
}

static void locate_sequences(const th_micro_batch *m, const th_port *port, int32_t *to)
{
    for (int64_t sequence = 0, start = 0; sequence < th_elements(port->shape); sequence++) {
        int64_t length = span_of(m, sequence, 0);
        to[sequence] = (int32_t)(port->source == TH_FROM_STARTS && length ? start : length);
        start += length;
    }
}

/* For each token, the first token and the length of the prefix that its sequence shares. */
static void locate_prefixes(const th_micro_batch *m, const th_port *port, int32_t (*to)[2])
{
    memset(to, 0, (size_t)port->bytes);
    int64_t token = 0, sample_start = 0;
    for (int64_t sequence = 0; sequence < m->count * m->batch.sequences; sequence++) {
        int64_t shared = shared_by(m, sequence), end = token + packed_span(m, sequence);
        if (sequence % m->batch.sequences == 0)
            sample_start = token;
        for (; token < end; token++) {
            to[token][0] = shared ? (int32_t)sample_start : 0;
            to[token][1] = (int32_t)shared;
        }
    }
}

static void copy_binding(const th_micro_batch *m, const th_port *port, char *to)
{
    const char *data = th_bound(m->bindings, port->name);
    if (data && port->axis == TH_PER_SAMPLE)
        copy_rows(m, port, data, m->batch.first + m->first, to);
    else if (data)
        memcpy(to, data, (size_t)port->bytes);
}

static void fill_port(const th_micro_batch *m, const th_port *port, void *to)
{
    double total;
    switch (port->source) {
    case TH_FROM_CALLER:
    case TH_FROM_BATCH_SUM:
        copy_binding(m, port, to);
        break;
    case TH_FROM_DATA:
        copy_field(m, port, to);
        break;
    case TH_FROM_SAMPLE_WEIGHTS:
        for (int64_t row = 0; row < m->slots; row++)
            ((float *)to)[row] = row < m->count ? 1 : 0;
        break;
    case TH_FROM_SHARE:
        total = th_field_total(&m->batch, port->field);
        *(float *)to = total != 0 ? (float)(1 / total) : 0;
        break;
    case TH_FROM_POSITIONS:
    case TH_FROM_RANDOM_TOKENS:
        number_tokens(m, port, port->source == TH_FROM_RANDOM_TOKENS, to);
        break;
    case TH_FROM_STARTS:
    case TH_FROM_LENGTHS:
        locate_sequences(m, port, to);
        break;
    case TH_FROM_PREFIXES:
        locate_prefixes(m, port, to);
        break;
    case TH_FROM_RANDOM_KEY:
        memcpy(to, m->random_key, sizeof m->random_key);
        break;
    case TH_FROM_RANDOM_ROWS:
        number_rows(m, port, to);
        break;
    case TH_FROM_CONTINUES:
        *(float *)to = m->continues ? 1 : 0;
        break;
    }
}

static bool is_optimizer_input(const th_port *port)
{
    return th_within_scope(port->name, "optimizer") != NULL;
}

const th_port *th_unfed_input(const th_micro_batch *m, const th_program *program, bool updates)
{
    for (int i = 0; i < program->input_count; i++) {
        const th_port *port = program->inputs[i];
        bool needs_binding =
            port->source == TH_FROM_CALLER && !(updates && is_optimizer_input(port));
        if (needs_binding ? !th_bound(m->bindings, port->name)
                          : port->source == TH_FROM_DATA && field_number(&m->batch, port->name) < 0)
            return port;
    }
    return NULL;
}

void th_fill_inputs(const th_micro_batch *m, const th_program *program, char *block)
{
    for (int i = 0; i < program->input_count; i++)
        fill_port(m, program->inputs[i], block + program->inputs[i]->offset);
}
