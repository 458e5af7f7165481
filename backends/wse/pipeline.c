/* Pipelined mode: sizing the kernels so that the slowest is as fast as the wafer allows.
 *
 * Stages go in step, so a micro-batch of n samples takes n + kernels - 1 turns of the slowest. A
 * kernel of p PEs computes on all of them, and sends and receives on the links of one side, which
 * are the root of p. But no size makes a token pass in less than token_cycles. */
#include "plan.h"

#include <math.h>
#include <trainhost/files.h>

/* What no kernel's size changes. */
struct bounds {
    double least_seconds, input_seconds;
};

static bool add_route(struct plan *plan, struct route route)
{
    for (int i = plan->route_count - 1; i >= 0; i--) {
        if (plan->routes[i].from == route.from && plan->routes[i].to == route.to) {
            plan->routes[i].bytes += route.bytes;
            return true;
        }
    }
    plan->routes =
        th_arena_grow(&plan->layout.arena, plan->routes, plan->route_count, sizeof route);
    if (plan->routes)
        plan->routes[plan->route_count++] = route;
    return plan->routes != NULL;
}

/* `runs` of the step, which take as long as `turns` of them would without filling and draining. */
static bool add_transfer(struct plan *plan, const struct schedule *s, const struct step *step,
                         double turns, struct bounds *bounds)
{
    double bytes = step_bytes(s, step), runs = (double)s->flow->runs;
    double copies = plan->layout.copies;
    int from = step->kind == SUM ? step->place : s->sites[step->sites[FROM]].place;
    if (step->kind == SUM) /* round a ring of the replicas, twice */
        bytes *= 2 * (copies - 1) / copies;
    if (from >= 0)
        plan->loads[from].bytes_out += turns * bytes;
    if (step->place >= 0)
        plan->loads[step->place].bytes_in += turns * bytes;
    if (from == HOST)
        bounds->input_seconds += runs * bytes *
                                 (step->pace == ONCE ? 1 : step_copies(plan, s, step)) /
                                 plan->wafer->io_bytes_per_sec;
    if (from < 0 || step->place < 0 || step->pace == ONCE)
        return true;
    double samples = (double)th_max(1, plan->layout.flows->job->workload.batch_rows);
    return add_route(plan, (struct route){from, step->place,
                                          runs * bytes * step_copies(plan, s, step) / samples});
}

static bool add_program(struct plan *plan, const struct schedule *s, struct bounds *bounds)
{
    const struct flow *flow = s->flow;
    double runs = (double)flow->runs, share = (double)s->share;
    double filling = (plan->layout.places - 1) * (double)flow->units / (double)flow->samples;
    bounds->least_seconds += runs * (share + filling) * (double)flow->unit_rows *
                             plan->wafer->token_cycles / plan->wafer->hertz;
    for (const struct step *step = s->steps; step < s->steps + s->step_count; step++) {
        double idle = step->pace == ONCE ? 0 : runs * filling / share;
        if (step->kind == RUN) {
            double cycles = step_cycles(plan, s, step);
            plan->loads[step->place].cycles += runs * cycles;
            plan->loads[step->place].idle_cycles += idle * cycles;
            plan->mean_cycles += runs * cycles * step_copies(plan, s, step) / plan->layout.copies;
        } else if (!add_transfer(plan, s, step, runs + idle, bounds)) {
            return false;
        }
    }
    return true;
}

/* On one PE, and on one link. */
static double compute_seconds(const struct plan *plan, int kernel)
{
    return (plan->loads[kernel].cycles + plan->loads[kernel].idle_cycles) / plan->wafer->hertz;
}

static double link_seconds(const struct plan *plan, int kernel)
{
    return later(plan->loads[kernel].bytes_in, plan->loads[kernel].bytes_out) /
           (plan->wafer->link_bytes_per_cycle * plan->wafer->hertz);
}

/* The PEs that each kernel needs to hold its memory and finish in time. Returns their sum. */
static double find_needs(const struct plan *plan, double seconds, int64_t *needs)
{
    const double plenty = 0x1p40;
    double sum = 0;
    for (int k = 0; k < plan->layout.places; k++) {
        double side = link_seconds(plan, k) / seconds;
        double pes = later(compute_seconds(plan, k) / seconds, side * side);
        pes = later(pes,
                    (double)memory_bytes(plan->layout.memories[k]) / (double)plan->wafer->pe_bytes);
        needs[k] = (int64_t)ceil(fmin(later(pes, 1), plenty));
        sum += (double)needs[k];
    }
    return sum;
}

static bool packs(const struct plan *plan, struct rectangle region, double seconds, int64_t *needs)
{
    find_needs(plan, seconds, needs);
    return pack_kernels(region, needs, plan->layout.places, plan->kernels) <= region.width;
}

/* The kernels are known to fit, given time enough. */
static void balance(const struct plan *plan, struct rectangle region, double least, int64_t *needs)
{
    enum { HALVINGS = 24 };
    double low = later(least, 1e-12), high = low;
    while (!packs(plan, region, high, needs)) {
        low = high;
        high *= 2;
    }
    for (int i = 0; i < HALVINGS && low < high; i++) {
        double middle = (low + high) / 2;
        *(packs(plan, region, middle, needs) ? &high : &low) = middle;
    }
    /* Kernels that leave most of the region free would be slivers at its full height. */
    double scale = sqrt(find_needs(plan, high, needs) / (double)area_of(region));
    struct rectangle corner = {0, 0, (int)ceil(scale * region.width),
                               (int)ceil(scale * region.height)};
    if (scale > 0.8 ||
        pack_kernels(corner, needs, plan->layout.places, plan->kernels) > region.width)
        packs(plan, region, high, needs);
}

/* What does not pack is reported as the wafer that would hold it. */
static struct outcome find_memory(const struct plan *plan, struct rectangle region, int64_t *needs)
{
    const struct layout *layout = &plan->layout;
    int64_t limit = wafer_bytes(plan->wafer);
    double bytes = 0, pes = find_needs(plan, INFINITY, needs) * layout->copies;
    for (int k = 0; k < layout->places; k++)
        bytes += (double)memory_bytes(layout->memories[k]) * layout->copies;
    double wafers =
        area_of(region) == 0
            ? pes / (double)wafer_pes(plan->wafer)
            : (double)pack_kernels(region, needs, layout->places, plan->kernels) / region.width;
    if (wafers > 1 || area_of(region) == 0)
        bytes = later(bytes, later(wafers * (double)limit, (double)limit + 1));
    return (struct outcome){0, (int64_t)fmin(bytes, 0x1p62), limit};
}

static void find_times(struct plan *plan, struct bounds bounds)
{
    th_arena *arena = &plan->layout.arena;
    int slowest = 0, busiest = 0;
    for (int k = 0; k < plan->layout.places; k++) {
        struct load *load = &plan->loads[k];
        double pes = (double)area_of(plan->kernels[k]);
        load->compute_seconds = later(compute_seconds(plan, k) / pes, bounds.least_seconds);
        load->transmission_seconds = link_seconds(plan, k) / sqrt(pes);
        if (load->compute_seconds > plan->loads[slowest].compute_seconds)
            slowest = k;
        if (load->transmission_seconds > plan->loads[busiest].transmission_seconds)
            busiest = k;
    }
    const char **names = plan->layout.flows->names;
    plan->compute_seconds = plan->loads[slowest].compute_seconds;
    plan->transmission_seconds =
        later(plan->loads[busiest].transmission_seconds, bounds.input_seconds);
    plan->outcome.seconds = later(plan->compute_seconds, plan->transmission_seconds);
    if (plan->outcome.seconds == bounds.input_seconds)
        plan->bottleneck = "the input link";
    else if (plan->outcome.seconds == bounds.least_seconds)
        plan->bottleneck = "the pace of one pipeline, whose kernels can use no more PEs";
    else if (plan->outcome.seconds == plan->compute_seconds)
        plan->bottleneck = th_arena_printf(arena, "the compute of kernel %s", names[slowest]);
    else
        plan->bottleneck = th_arena_printf(arena, "the links of kernel %s", names[busiest]);
}

th_status plan_pipeline(struct plan *plan, const struct rectangle *known, th_error *error)
{
    struct layout *layout = &plan->layout;
    TH_TRY(lay_out(layout, error));
    size_t count = (size_t)layout->places;
    int64_t *needs = th_arena_alloc(&layout->arena, count * sizeof *needs);
    plan->loads = th_arena_alloc(&layout->arena, count * sizeof *plan->loads);
    plan->kernels = th_arena_alloc(&layout->arena, count * sizeof *plan->kernels);
    struct bounds bounds = {0};
    for (int i = 0; i < layout->flows->job->program_count && !layout->arena.failed; i++)
        if (layout->schedules[i].flow->runs > 0)
            add_program(plan, &layout->schedules[i], &bounds);
    if (layout->arena.failed)
        return th_out_of_memory(error);

    struct rectangle region = replica_region(plan->wafer, layout->copies, 0);
    plan->outcome = find_memory(plan, region, needs);
    if (!fits(plan->outcome))
        return TH_OK;
    for (size_t k = 0; known && k < count; k++)
        plan->kernels[k] = known[k];
    if (!known)
        balance(plan, region, bounds.least_seconds, needs);
    find_times(plan, bounds);
    return layout->arena.failed ? th_out_of_memory(error) : TH_OK;
}

static bool overlap(struct rectangle a, struct rectangle b)
{
    return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height &&
           b.y < a.y + a.height;
}

static const char *fault_of_kernel(const struct plan *plan, struct rectangle region, int kernel)
{
    struct rectangle r = plan->kernels[kernel];
    if (r.x < 0 || r.y < 0 || r.width < 1 || r.height < 1 || r.width > region.width - r.x ||
        r.height > region.height - r.y)
        return "leaves its replica's region";
    if (th_divide_up(memory_bytes(plan->layout.memories[kernel]), area_of(r)) >
        plan->wafer->pe_bytes)
        return "overfills its PEs";
    for (int k = 0; k < kernel; k++)
        if (overlap(r, plan->kernels[k]))
            return "overlaps another";
    return NULL;
}

th_status verify_placement(const struct plan *plan, th_error *error)
{
    struct rectangle region = replica_region(plan->wafer, plan->layout.copies, 0);
    for (int k = 0; k < plan->layout.places; k++) {
        const char *fault = fault_of_kernel(plan, region, k);
        if (fault)
            return th_fail(error, TH_FAILED, "the wafer compiler has a bug: kernel %d (%s) %s", k,
                           plan->layout.flows->names[k], fault);
    }
    return TH_OK;
}

/* Each kernel's work as one span, from when the first sample reaches it. */
void trace_pipeline(const struct plan *plan, th_trace *trace)
{
    for (int k = 0; k < plan->layout.places; k++) {
        const struct load *load = &plan->loads[k];
        double busy = load->cycles / (double)area_of(plan->kernels[k]) / plan->wafer->hertz;
        th_trace_add(trace,
                     &(th_span){th_path_of("kernel %d", k).text, NULL, plan->layout.flows->names[k],
                                (plan->outcome.seconds - busy) * k / plan->layout.places, busy});
    }
}
