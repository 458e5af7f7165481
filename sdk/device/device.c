/* One wrapper for each slot of a backend's table. */
#include "layer.h"

#include <stdlib.h>
#include <string.h>

static th_status checked(const th_backend *backend, const char *slot, th_status status,
                         th_error *error)
{
    if (status != TH_OK && error->message[0] == '\0')
        th_fail(error, status, "backend %s: %s failed, and gave no reason", backend->plugin.name,
                slot);
    return status;
}

/* The highest layer that has the slot, or else the backend. */
#define LAYER_FOR(device, slot) layer_for(device, offsetof(th_backend, slot))

static struct layer layer_for(const struct device *device, size_t offset)
{
    const struct layer *layer = device->layers + device->layer_count - 1;
    for (void (*slot)(void); layer > device->layers; layer--) {
        memcpy(&slot, (const char *)layer->slots + offset, sizeof slot);
        if (slot)
            break;
    }
    return *layer;
}

th_status th_backend_devices(const th_backend *backend, th_device_info *devices, int capacity,
                             int *count, th_error *error)
{
    *count = 0;
    TH_TRY(checked(backend, "devices", backend->devices(devices, capacity, count, error), error));
    return *count > 0 ? TH_OK : th_fail(error, TH_UNAVAILABLE, "it found no device");
}

static const char *broken_rule(const th_traits *t, uint32_t required)
{
    if ((t->types & required) != required)
        return "types must include fp32 and int32";
    if (t->alignment < 4 || t->alignment > TH_MAX_ALIGNMENT || t->alignment & (t->alignment - 1))
        return "alignment must be a power of two from 4 to 4096";
    if (t->product_bits < 8 || t->product_bits > 24)
        return "product_bits must be from 8 to 24";
    if (t->mixed_product_bits < 8 || t->mixed_product_bits > t->product_bits)
        return "mixed_product_bits must be from 8 to product_bits";
    return t->ample_tokens < 0 ? "ample_tokens must not be negative" : NULL;
}

static th_status read_traits(struct device *device, th_error *error)
{
    const uint32_t required = TH_TYPE_BIT(TH_F32) | TH_TYPE_BIT(TH_I32);
    th_traits *t = &device->traits;
    *t = (th_traits){required, .alignment = 4, .product_bits = 24};
    if (device->backend->describe)
        device->backend->describe(device->handle, t);
    t->mixed_product_bits = t->mixed_product_bits ? t->mixed_product_bits : t->product_bits;
    const char *rule = broken_rule(t, required);
    return rule ? th_fail(error, TH_UNAVAILABLE, "backend %s: mend its `describe`: %s",
                          device->backend->plugin.name, rule)
                : TH_OK;
}

th_status th_device_open(const th_host *host, struct device *device, const th_backend *backend,
                         const th_config *params, th_error *error)
{
    *device = (struct device){.backend = backend};
    th_status status = backend->open(host, params, &device->handle, error);
    TH_TRY(checked(backend, "open", status, error));
    device->open = true;
    device->layers[device->layer_count++] = (struct layer){backend, device->handle};
    TH_TRY(read_traits(device, error));
    TH_TRY(add_parts_layer(device, host, error));
    return add_widening_layer(device, device->traits.types, error);
}

/* From the backend up, as each holds the job of the layer above it. */
void th_device_close(struct device *device)
{
    for (int i = 0; device->open && i < device->layer_count; i++)
        device->layers[i].slots->close(device->layers[i].handle);
    device->open = false;
}

void *add_layer(struct device *device, const th_backend *slots, size_t bytes)
{
    struct device *below = calloc(1, bytes);
    if (below) {
        *below = *device;
        device->layers[device->layer_count++] = (struct layer){slots, (void *)below};
    }
    return below;
}

th_job *replace_job(struct rewritten *rewritten, th_job *job)
{
    th_job_destroy(rewritten->previous);
    *rewritten = (struct rewritten){job, rewritten->job};
    return job;
}

void free_jobs(struct rewritten *rewritten)
{
    th_job_destroy(rewritten->job);
    th_job_destroy(rewritten->previous);
}

/* Such an operand is widened to fp32, which the kernel for it would not expect. */
static bool reads_lacking_blocks(const struct device *device, const th_node *node)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (x && th_is_quantized(x->type) && !(device->traits.types & TH_TYPE_BIT(x->type)))
            return true;
    }
    return false;
}

bool th_device_claims(void *context, const th_node *node)
{
    const struct device *device = context;
    const th_backend *backend = device->backend;
    bool listed = th_is_primitive(node->op);
    if (!listed && reads_lacking_blocks(device, node))
        return false;
    for (const th_claim *claim = backend->claims; claim && claim->op; claim++)
        listed |= claim->op == node->op && (node->flags & ~claim->flags) == 0;
    return listed && (!backend->accepts || backend->accepts(device->handle, node));
}

th_status th_device_compile(const struct device *device, const th_job *job,
                            th_compile_report *report, th_error *error)
{
    struct layer top = LAYER_FOR(device, compile);
    *report = (th_compile_report){0};
    th_status status = top.slots->compile(top.handle, job, report, error);
    report->device[sizeof report->device - 1] = '\0';
    return checked(device->backend, "compile", status, error);
}

th_status th_device_explain(const struct device *device, th_trace *trace, th_error *error)
{
    const th_backend *backend = device->backend;
    if (!backend->explain)
        return TH_OK;
    return checked(backend, "explain", backend->explain(device->handle, trace, error), error);
}

th_status th_device_load(const struct device *device, th_error *error)
{
    struct layer top = LAYER_FOR(device, load);
    return checked(device->backend, "load", top.slots->load(top.handle, error), error);
}

void *th_device_block(int64_t bytes)
{
    size_t size = (size_t)th_round_up(th_max(1, bytes), TH_MAX_ALIGNMENT);
    void *block = aligned_alloc(TH_MAX_ALIGNMENT, size);
    return block ? memset(block, 0, size) : NULL;
}

char *largest_output_block(const th_job *job)
{
    int64_t bytes = 0;
    for (int i = 0; i < job->program_count; i++)
        bytes = th_max(bytes, job->programs[i]->output_bytes);
    return th_device_block(bytes);
}

th_status th_device_start(const struct device *device, int program, const void *inputs,
                          void *outputs, th_ticket *ticket, th_error *error)
{
    struct layer top = LAYER_FOR(device, start);
    *ticket = 0;
    th_status status = top.slots->start(top.handle, program, inputs, outputs, ticket, error);
    return checked(device->backend, "start", status, error);
}

bool th_device_ready(const struct device *device, th_ticket ticket)
{
    struct layer top = LAYER_FOR(device, ready);
    return top.slots->ready && top.slots->ready(top.handle, ticket);
}

th_status th_device_wait(const struct device *device, th_ticket ticket, th_error *error)
{
    struct layer top = LAYER_FOR(device, wait);
    return checked(device->backend, "wait", top.slots->wait(top.handle, ticket, error), error);
}

th_status th_device_run(const struct device *device, int program, const void *inputs, void *outputs,
                        th_error *error)
{
    th_ticket ticket;
    TH_TRY(th_device_start(device, program, inputs, outputs, &ticket, error));
    return th_device_wait(device, ticket, error);
}

/* In any type, 64 elements take a multiple of 4 bytes. So a unit is a multiple of TH_MAX_ALIGNMENT.
 */
int64_t th_piece_bytes(th_type type, int64_t limit)
{
    int64_t unit = th_bytes_of(type, (int64_t)TH_QUANTIZED_BLOCK * TH_MAX_ALIGNMENT / 4);
    return limit / unit * unit;
}

th_status th_device_read(const struct device *device, int state, int64_t offset, int64_t bytes,
                         void *data, th_error *error)
{
    struct layer top = LAYER_FOR(device, read_state);
    th_status status = top.slots->read_state(top.handle, state, offset, bytes, data, error);
    return checked(device->backend, "read_state", status, error);
}

th_status th_device_write(const struct device *device, int state, int64_t offset, int64_t bytes,
                          const void *data, th_error *error)
{
    struct layer top = LAYER_FOR(device, write_state);
    th_status status = top.slots->write_state(top.handle, state, offset, bytes, data, error);
    return checked(device->backend, "write_state", status, error);
}

th_status th_device_plan_replicas(const struct device *device, int wanted, th_replica_plan *plan,
                                  th_error *error)
{
    const th_backend *backend = device->backend;
    *plan = (th_replica_plan){1, 1};
    if (backend->plan_replicas)
        return checked(backend, "plan_replicas",
                       backend->plan_replicas(device->handle, wanted, plan, error), error);
    plan->processes = (int)th_max(1, wanted);
    return TH_OK;
}

bool th_claims_all(void *context, const th_node *node)
{
    (void)context, (void)node;
    return true;
}

th_status th_check_fit(const th_compile_report *report, const char *remedies, th_error *error)
{
    if (report->peak_bytes <= report->limit_bytes)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "the job does not fit in memory: it needs %s, and there is %s, which is %s too "
                   "little; %s",
                   th_bytes_text(report->peak_bytes).text, th_bytes_text(report->limit_bytes).text,
                   th_bytes_text(report->peak_bytes - report->limit_bytes).text, remedies);
}
