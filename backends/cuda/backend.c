/* The cuda backend's table. */
#include "device.h"

#include <stdlib.h>
#include <strings.h>

/* The tests build these sources for a stand-in too, under another name. */
#ifdef CUDA_BACKEND_NAME
static const char *const aliases[] = {NULL};
#else
#define CUDA_BACKEND_NAME "cuda"
static const char *const aliases[] = {"GPU", NULL};
#endif

#define USUAL_MEMORY INT64_C(80000000000)

enum {
    ATTENTION_OPTIONS = TH_ATTENTION_CAUSAL | TH_ATTENTION_DROPOUT | TH_ATTENTION_WINDOW |
                        TH_ATTENTION_PACKED | TH_ATTENTION_ALIBI | TH_ATTENTION_TWO_SIDED |
                        TH_ATTENTION_SHARED_PREFIX | TH_ATTENTION_BIAS | TH_ATTENTION_SOFT_CAP
};

static const th_claim claims[] = {
    {TH_OP_LINEAR, TH_LINEAR_QUANTIZED | TH_LINEAR_TRANSPOSED},
    {TH_OP_NORM, TH_NORM_RMS},
    {TH_OP_NORM_GRADIENT, TH_NORM_RMS},
    {TH_OP_ACTIVATION, TH_RELU | TH_GELU | TH_GELU_TANH | TH_SILU | TH_TANH},
    {TH_OP_ACTIVATION_GRADIENT, TH_RELU | TH_GELU | TH_GELU_TANH | TH_SILU | TH_TANH},
    {TH_OP_DROPOUT, 0},
    {TH_OP_ATTENTION, ATTENTION_OPTIONS | TH_ATTENTION_CACHED},
    {TH_OP_ATTENTION_GRADIENT, ATTENTION_OPTIONS},
    {TH_OP_OUTPUT_LOSS, TH_LOSS_SOFT_CAP | TH_LOSS_BY_ROW | TH_LOSS_TEACHER},
    {TH_OP_SUM_SQUARES, 0},
    {TH_OP_ADAM, TH_ADAM_8BIT},
    {TH_OP_ROPE, 0},
    {TH_OP_SLICE, 0},
    {TH_OP_CONCATENATE, 0},
    {TH_OP_SCATTER, 0},
    {TH_OP_CAUSAL_CONV, TH_CONV_SILU},
    {TH_OP_CAUSAL_CONV_GRADIENT, TH_CONV_SILU},
    {TH_OP_DELTA_RULE, 0},
    {TH_OP_DELTA_RULE_GRADIENT, 0},
    {TH_OP_ROUTE, 0},
    {TH_OP_GATHER_SUM, 0},
    {TH_OP_GROUPED_LINEAR, TH_LINEAR_QUANTIZED | TH_LINEAR_TRANSPOSED},
    {TH_OP_GROUPED_LINEAR_GRADIENT, 0},
    {TH_OP_ALL_REDUCE, 0},
    {TH_OP_REDUCE_SCATTER, 0},
    {TH_OP_ALL_GATHER, 0},
    {TH_OP_BROADCAST, 0},
    {0},
};

static const th_key keys[] = {
    {"device", TH_INTEGER, TH_KEY_NOT_NEGATIVE,
     .help = "The visible GPU to use; this host's further replicas take those after it.",
     .maximum = 1 << 20},
    {"memory", TH_STRING, 0,
     .help = "Plan for a GPU of this size, such as 80GB or 24GiB, not for the one at hand."},
    {"tf32", TH_BOOL, 0, "false", .help = "Let fp32 products keep only 11 bits of each operand."},
    {"cudnn", TH_BOOL, 0, "true", .help = "Use cuDNN's attention where it suits."},
    {"graphs", TH_BOOL, 0, "true", .help = "Replay steps as CUDA graphs."},
    {"epilogues", TH_BOOL | TH_STRING, 0, "auto",
     "Let cuBLASLt fuse GELU and bias gradients into bf16 matmuls; auto does on sm_90 and sm_100.",
     .choices = "auto"},
    {"merges", TH_BOOL, 0, "true",
     .help =
         "In bf16, run the linear layers that share an input, such as q, k and v, as one matmul."},
    {"composites", TH_BOOL, 0, "true", .help = "False lowers every composite to primitives."},
    {"check", TH_STRING, 0, "auto",
     "When to test the kernels against the reference; auto is once for each GPU model, driver and "
     "library version.",
     .choices = "auto|always|never"},
    {0},
};

static th_status read_memory(const th_config *params, int64_t *bytes, th_error *error)
{
    const char *text = th_config_string(params, "memory");
    if (!text || (*bytes = th_parse_bytes(text)) > 0)
        return TH_OK;
    return th_config_fail(error, params, "memory",
                          "expected a size in MB, MiB, GB or GiB, such as 80GB, not %s", text);
}

static th_status open_device(const th_host *host, const th_config *params, th_device **device,
                             th_error *error)
{
    int64_t memory = 0;
    TH_TRY(read_memory(params, &memory, error));
    th_device *d = *device = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_device){host, params,
                     .choices = {th_config_bool(params, "tf32"), th_config_bool(params, "cudnn"),
                                 th_config_bool(params, "graphs"),
                                 .merges = th_config_bool(params, "merges")},
                     .given_memory = memory};
    for (th_op op = TH_OP_LINEAR; op < TH_OP_ALL_REDUCE; op++)
        d->choices.lowered[op] = !th_config_bool(params, "composites");
    return TH_OK;
}

static void close_device(th_device *d)
{
    unload_job(d);
    forget_job(d);
    free(d);
}

/* Other GPUs run them as separate kernels, which are slower than ours. With no GPU, the plan is an
 * H100's. */
static bool wants_epilogues(const th_config *params, int architecture)
{
    if (!th_config_is(params, "epilogues", "auto"))
        return th_config_bool(params, "epilogues");
    return architecture == 0 || (architecture >= 90 && architecture < 110);
}

/* Not in `open`, where the process does not know its place yet. A dry job goes on without a GPU. */
static void seek_gpu(th_device *d)
{
    if (d->sought)
        return;
    d->sought = true;
    bool found = choose_gpu(d->params, d->host->group(), &d->gpu, &d->unusable) == TH_OK;
    if (!found)
        d->gpu = (struct gpu){.info = {"no GPU", USUAL_MEMORY}};
    d->choices.epilogues = wants_epilogues(d->params, d->gpu.architecture);
    if (found)
        check_gpu(d, &d->unusable);
    if (d->unusable.status != TH_OK && d->host->group()->dry)
        d->host->log(TH_INFO, "The job could not run here: %s", d->unusable.message);
}

static bool accepts(th_device *d, const th_node *node)
{
    seek_gpu(d);
    /* Kernels and cuDNN need operands that start at a multiple of 16 bytes, in bf16 too. */
    if (node->op == TH_OP_SLICE && node->inputs[0]->offset % 8 != 0)
        return false;
    bool lowered = d->choices.lowered[node->op] || (is_delta_rule(node) && !has_delta_kernel(node));
    d->fallbacks.declined[node->op] += lowered;
    return !lowered;
}

static void describe(th_device *d, th_traits *traits)
{
    traits->types |= TH_TYPE_BIT(TH_BF16) | TH_TYPE_BIT(TH_Q8) | TH_TYPE_BIT(TH_NF4);
    traits->product_bits = d->choices.tf32 ? 11 : 24;
    traits->mixed_product_bits = 8;
    traits->traces = true;
    traits->ample_tokens = 131072;
}

/* A launcher's processes may be on other hosts, and a job that is only sized needs no GPUs. */
static th_status plan_replicas(th_device *d, int wanted, th_replica_plan *plan, th_error *error)
{
    int gpus = wanted == 1 ? 1 : count_gpus(d->params);
    *plan = (th_replica_plan){wanted > 0 ? wanted : (int)th_max(1, gpus), 1};
    if (gpus < 1 || wanted <= gpus || d->host->group()->count > 1 || d->host->group()->dry)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%d replicas need a GPU each, and this host has %d for them; lower num_replicas",
                   wanted, gpus);
}

static th_status compile(th_device *d, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    seek_gpu(d);
    if (d->unusable.status != TH_OK && !d->host->group()->dry)
        return th_fail(error, d->unusable.status, "%s", d->unusable.message);
    TH_TRY(plan_job(d, job, error));
    list_fallbacks(d);
    report->fallbacks = d->fallbacks.list;
    TH_TRY(list_costs(d, error));
    report->costs = d->costs;
    int64_t memory = d->given_memory ? d->given_memory : d->gpu.info.memory_bytes;
    snprintf(report->device, sizeof report->device, "%.80s, planning for %.20s", d->gpu.info.name,
             th_bytes_text(memory).text);
    report->peak_bytes = d->peak_bytes;
    /* The rest is for the driver, the libraries' code and NCCL's buffers. */
    report->limit_bytes = memory - th_min(memory / 8, INT64_C(3) << 30);
    return TH_OK;
}

static th_status explain(th_device *d, th_trace *trace, th_error *error)
{
    (void)trace, (void)error;
    log_fallbacks(d);
    if (!d->job->mixed_precision)
        d->host->log(TH_INFO,
                     "This job runs in fp32, so %s no tensor cores; set model.mixed_precision to "
                     "true for bf16, which is several times faster and takes less memory",
                     d->choices.tf32 ? "its attention uses" : "its matmuls and attention use");

    log_costs(d);
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = CUDA_BACKEND_NAME,
         .summary = "NVIDIA GPUs, from Ampere on.", .aliases = aliases, .keys = keys},
        .devices = list_gpus,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load_job,
        .start = start_step,
        .wait = wait_for_step,
        .read_state = read_state,
        .write_state = write_state,
        .plan_replicas = plan_replicas,
        .describe = describe,
        .claims = claims,
        .accepts = accepts,
        .ready = step_is_ready,
        .explain = explain,
    };
    return &table.plugin;
}
