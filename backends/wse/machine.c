/* Executing a schedule, tick by tick. The host computes in fp32 what the wafer holds in 16 bits, so
 * under mixed precision every address in a kernel's working memory is doubled.
 *
 * Copies differ only in their parcels, and in their terms of a sum. The host computes and holds all
 * else, such as the weights and their update, in the first copy alone. */
#include "machine.h"

#include <stdlib.h>
#include <trainhost/system.h>

static int64_t stretch_of(const struct layout *layout, int place)
{
    return place >= 0 && layout->flows->job->mixed_precision ? 2 : 1;
}

static int64_t working_bytes(const struct layout *layout, int place)
{
    return layout->memories[place].working_bytes * stretch_of(layout, place);
}

static const struct site *site_of(const struct schedule *s, const struct step *step, int operand)
{
    return step->sites[operand] == NO_SITE ? NULL : &s->sites[step->sites[operand]];
}

/* The room that an operand may need in the scratch memory. */
static int64_t scratch_bytes(const struct layout *layout, const struct schedule *s,
                             const struct step *step, int operand)
{
    const struct site *site = site_of(s, step, operand);
    if (!site || step->kind != RUN)
        return 0;
    bool is_term = step->pace == BY_PARCEL && operand >= TO && !site->split && s->parcels > 1;
    bool is_gathered = step->pace == GATHERED && site->split && layout->copies > 1;
    return is_term || is_gathered ? th_round_up(buffer_at(s, site)->bytes, SITE_ALIGNMENT) : 0;
}

int64_t machine_bytes(const struct layout *layout)
{
    int64_t shared = memory_bytes(layout->memories[SERVERS]), own = 0, scratch = 0;
    for (int place = 0; place < layout->places; place++) {
        shared += layout->memories[place].state_bytes;
        own += working_bytes(layout, place);
    }
    for (int p = 0; p < layout->flows->job->program_count; p++) {
        const struct schedule *s = &layout->schedules[p];
        for (const struct step *step = s->steps; step < s->steps + s->step_count; step++) {
            int64_t needed = 0;
            for (int i = 0; i < OPERANDS; i++)
                needed += scratch_bytes(layout, s, step, i);
            scratch = th_max(scratch, needed);
        }
    }
    return shared + th_min(own, INT64_MAX / 4 / layout->copies) * layout->copies + scratch;
}

/* The servers, every kernel's state, each copy's working memories, and the scratch. */
static void divide_mapping(struct machine *m)
{
    const struct layout *layout = m->layout;
    char *next = m->servers + memory_bytes(layout->memories[SERVERS]);
    for (int place = 0; place < layout->places; place++) {
        m->places[place].state = next;
        next += layout->memories[place].state_bytes;
    }
    for (int place = 0; place < layout->places; place++) {
        m->places[place].working = next + m->copy_bytes;
        m->copy_bytes += working_bytes(layout, place);
    }
    m->scratch = next + m->copy_bytes * layout->copies;
}

th_status machine_load(struct machine *m, const struct layout *layout, th_error *error)
{
    TH_TRY(computer_load(&m->computer, layout->flows->job->mixed_precision, error));
    m->layout = layout;
    if (!(m->places = calloc((size_t)layout->places, sizeof *m->places)))
        return th_out_of_memory(error);
    m->bytes = machine_bytes(layout);
    if (m->bytes > th_usable_memory() || !(m->servers = map_memory(m->bytes)))
        return th_fail(error, TH_FAILED,
                       "simulating this job takes %s of this host's memory, which has %s; use "
                       "--compile_only, or lower micro_batch_size",
                       th_bytes_text(m->bytes).text, th_bytes_text(th_usable_memory()).text);
    divide_mapping(m);
    return TH_OK;
}

void machine_close(struct machine *m)
{
    unmap_memory(m->servers, m->bytes);
    free(m->places);
    computer_close(&m->computer);
}

static char *working_address(const struct machine *m, int place, int copy)
{
    return place == SERVERS ? m->servers + m->layout->memories[SERVERS].state_bytes
                            : m->places[place].working + copy * m->copy_bytes;
}

char *state_address(const struct machine *m, int64_t state)
{
    int home = home_of(m->layout, state);
    return (home == SERVERS ? m->servers : m->places[home].state) + m->layout->state_offsets[state];
}

/* One run of a program. */
struct pass {
    struct machine *m;
    const struct schedule *s;
    const char *inputs;
    char *outputs;
};

/* Some of one copy's units. */
struct parcel {
    int copy, number;
    int64_t first, count; /* within the micro-batch */
};

static struct parcel parcel_of(const struct schedule *s, int copy, int number)
{
    int64_t first = copy * s->share + number * s->parcel;
    int64_t end = th_min((copy + 1) * s->share, s->flow->units);
    return (struct parcel){copy, number, first, th_min(s->parcel, end - first)};
}

static int64_t unit_bytes(const struct schedule *s, const struct site *site)
{
    return buffer_at(s, site)->bytes / s->flow->units;
}

/* Of the parcel, if the site is split, and else of all the buffer. */
static char *address(const struct pass *p, const struct site *site, struct parcel parcel)
{
    const struct layout *layout = p->m->layout;
    if (site->place == HOST)
        return p->outputs + buffer_at(p->s, site)->position;
    if (site->is_state)
        return state_address(p->m, buffer_at(p->s, site)->position);
    return working_address(p->m, site->place, parcel.copy) +
           site->offset * stretch_of(layout, site->place) +
           parcel.number % site->slots * p->s->parcel * unit_bytes(p->s, site);
}

/* What is not split is read from the first copy. */
static char *input_address(const struct pass *p, const struct site *site, struct parcel parcel)
{
    return address(p, site, site->split ? parcel : (struct parcel){0});
}

static const char *source_address(const struct pass *p, const struct site *site,
                                  struct parcel parcel)
{
    const th_buffer *buffer = buffer_at(p->s, site);
    const char *constants = p->s->flow->program->constants;
    if (site->place != HOST)
        return input_address(p, site, parcel);
    return (buffer->space == TH_INPUT ? p->inputs : constants) + buffer->position;
}

static void copy_bytes(const struct pass *p, char *to, const char *from, int64_t bytes)
{
    computer_copy(&p->m->computer, (struct transfer){to, from, 1, bytes});
}

static void move(const struct pass *p, const struct step *step, struct parcel parcel)
{
    const struct site *from = site_of(p->s, step, FROM), *to = site_of(p->s, step, TO);
    int64_t unit = step->pace == BY_PARCEL ? unit_bytes(p->s, to) : 0;
    copy_bytes(p, address(p, to, parcel) + (to->split ? 0 : parcel.first * unit),
               source_address(p, from, parcel) + (from->split ? 0 : parcel.first * unit),
               unit ? parcel.count * unit : buffer_at(p->s, to)->bytes);
}

static void add_to(const struct pass *p, const struct site *site, int copy, const void *terms)
{
    computer_add(&p->m->computer, (void *)address(p, site, (struct parcel){copy}), terms,
                 buffer_at(p->s, site)->bytes / (int64_t)sizeof(float));
}

static void sum_copies(const struct pass *p, const struct site *site)
{
    for (int copy = 1; copy < p->m->layout->copies && parcel_of(p->s, copy, 0).count > 0; copy++)
        add_to(p, site, 0, address(p, site, (struct parcel){copy}));
}

static th_status run_at(const struct pass *p, const th_node *node, char *const *operands,
                        th_error *error)
{
    th_operands at;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        at.inputs[i] = operands[i];
    for (int i = 0; i < TH_MAX_OUTPUTS; i++)
        at.outputs[i] = operands[TO + i];
    return computer_run(&p->m->computer, node, &at, error);
}

/* With `staged`, the operands that have room in the scratch memory are put there. */
static void locate(const struct pass *p, const struct step *step, struct parcel parcel, bool staged,
                   char **operands)
{
    char *scratch = p->m->scratch;
    for (int i = 0; i < OPERANDS; i++) {
        const struct site *site = site_of(p->s, step, i);
        int64_t room = staged ? scratch_bytes(p->m->layout, p->s, step, i) : 0;
        operands[i] = room     ? scratch
                      : !site  ? NULL
                      : i < TO ? input_address(p, site, parcel)
                               : address(p, site, parcel);
        scratch += room;
    }
}

/* A copy's first parcel starts each sum, and the others add to it. */
static th_status run_parcel(const struct pass *p, const struct step *step, struct parcel parcel,
                            th_error *error)
{
    struct division division = divide_node(p->s->flow->program->nodes[step->node]);
    int64_t rows = division.rows / p->s->flow->units;
    struct piece piece = division_piece(&division, parcel.count * rows);
    char *operands[OPERANDS];
    locate(p, step, parcel, parcel.number > 0, operands);
    for (int i = 0; i < TO; i++) {
        th_value x = &division.all.operands[i];
        if (division.axes[i] != WHOLE && !site_of(p->s, step, i)->split)
            operands[i] +=
                parcel.first * rows * x->strides[division.axes[i]] * th_type_bytes(x->type);
    }
    TH_TRY(run_at(p, piece_node(&piece), operands, error));
    for (int i = TO; i < OPERANDS && parcel.number > 0; i++)
        if (operands[i] && !site_of(p->s, step, i)->split)
            add_to(p, site_of(p->s, step, i), parcel.copy, operands[i]);
    return TH_OK;
}

/* Between each copy's share of a split site, and the whole. */
static void exchange(const struct pass *p, const struct site *site, char *whole, bool gathers)
{
    int64_t unit = unit_bytes(p->s, site), units = p->s->flow->units;
    for (int copy = 0; copy * p->s->share < units; copy++) {
        int64_t first = copy * p->s->share;
        char *share = address(p, site, (struct parcel){copy}), *part = whole + first * unit;
        copy_bytes(p, gathers ? part : share, gathers ? share : part,
                   th_min(p->s->share, units - first) * unit);
    }
}

static th_status run_gathered(const struct pass *p, const struct step *step, th_error *error)
{
    char *operands[OPERANDS];
    locate(p, step, (struct parcel){0}, true, operands);
    for (int i = 0; i < TO; i++)
        if (scratch_bytes(p->m->layout, p->s, step, i))
            exchange(p, site_of(p->s, step, i), operands[i], true);
    TH_TRY(run_at(p, p->s->flow->program->nodes[step->node], operands, error));
    for (int i = TO; i < OPERANDS; i++)
        if (scratch_bytes(p->m->layout, p->s, step, i))
            exchange(p, site_of(p->s, step, i), operands[i], false);
    return TH_OK;
}

static th_status take_in_copy(const struct pass *p, const struct step *step, struct parcel parcel,
                              th_error *error)
{
    char *operands[OPERANDS];
    if (step->pace == BY_PARCEL && parcel.count <= 0)
        return TH_OK;
    if (step->kind == MOVE) {
        move(p, step, parcel);
        return TH_OK;
    }
    if (step->pace == BY_PARCEL)
        return run_parcel(p, step, parcel, error);
    locate(p, step, parcel, false, operands);
    return run_at(p, p->s->flow->program->nodes[step->node], operands, error);
}

static th_status take_step(const struct pass *p, const struct step *step, int number,
                           th_error *error)
{
    if (step->kind == SUM) {
        sum_copies(p, site_of(p->s, step, TO));
        return TH_OK;
    }
    if (step->pace == GATHERED)
        return run_gathered(p, step, error);
    int copies = step->pace == ONCE ? 1 : p->m->layout->copies;
    for (int copy = 0; copy < copies; copy++)
        TH_TRY(take_in_copy(p, step, parcel_of(p->s, copy, number), error));
    return TH_OK;
}

th_status machine_run(struct machine *m, int program, const void *inputs, void *outputs,
                      th_error *error)
{
    const struct schedule *s = &m->layout->schedules[program];
    struct pass pass = {m, s, inputs, outputs};
    for (int tick = 0; tick < s->ticks; tick++) {
        for (const struct step *step = s->steps; step < s->steps + s->step_count; step++) {
            int number = tick - step->tick;
            if (number >= 0 && number < (step->pace == BY_PARCEL ? s->parcels : 1))
                TH_TRY(take_step(&pass, step, number, error));
        }
    }
    return TH_OK;
}
