/* The keys of the update rules, and the check of the whole section. A rule has its own defaults. */
#include "internal.h"

#include <string.h>

#define RULES "SGD|Adam|AdamW|Lamb|Lion|Adafactor|Adagrad|RMSprop|Muon"

static const th_key tag_keys[] = {
    {"params", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Globs for the end of a weight's name: the Model Zoo's, or the checkpoint's."},
    {"tag", TH_STRING, TH_KEY_REQUIRED, .help = "What param_group_tags calls these weights."},
    {0},
};

/* Those from FIRST_RULE_KEY on belong to the rules that list them. */
#define FIRST_RULE_KEY "weight_decay"

const th_key th_optimizer_keys[] = {
    {"optimizer_type", TH_STRING, 0, "AdamW", "The update rule.", .choices = RULES},
    {"max_gradient_norm", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Scale all gradients down to this L2 norm."},
    {"max_gradient_value", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Cut each element of the gradients to this size."},
    {"grad_accum_steps", TH_INTEGER, TH_KEY_POSITIVE, "1",
     .help = "A step takes this many batches of train_input.batch_size.", .maximum = 1 << 20},
    {"loss_scaling_factor", TH_NUMBER | TH_STRING, TH_KEY_POSITIVE,
     .help = "No effect: neither fp32 nor bf16 needs loss scaling.", .choices = "dynamic"},
    {"params", TH_MAP | TH_LIST, .help = "Tags weights for the schedulers.", .members = tag_keys},
    {"adjust_learning_rate", TH_MAP,
     .help = "Factors of the rate for the model's groups of weights, such as {embedding: 0.1}."},
    {"state_bits", TH_INTEGER,
     .help = "Adam, AdamW: 8 keeps the moments in 8-bit blocks, but for embeddings and small "
             "tensors. 32 if unset."},

    {FIRST_RULE_KEY, TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "Spares biases and layer norms. 0 if unset, but 0.01 for Muon."},
    {"betas", TH_NUMBER | TH_LIST, TH_KEY_BELOW_ONE,
     .help = "The decay of the two moments. [0.9, 0.999] if unset, but [0.9, 0.99] for Lion."},
    {"eps", TH_NUMBER | TH_LIST, TH_KEY_POSITIVE,
     .help = "Added to the denominator. 1e-6 if unset, but 1e-8 for RMSprop, and for Adafactor "
             "the pair [1e-30, 1e-3]."},
    {"eps_after_correction", TH_BOOL,
     .help = "Adam, AdamW: add eps after the bias correction, as torch.optim does."},
    {"correct_bias", TH_BOOL,
     .help = "AdamW: correct the moments for their zero start. True if unset."},
    {"amsgrad", TH_BOOL, .help = "Adam, AdamW: divide by the largest variance so far."},
    {"momentum", TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "SGD, RMSprop, Muon: the decay of the velocity. 0 if unset, but 0.95 for Muon."},
    {"dampening", TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "SGD: the share of the gradient that the velocity leaves out."},
    {"nesterov", TH_BOOL, .help = "SGD, Muon: Nesterov momentum. Muon has it if unset."},
    {"maximize", TH_BOOL, .help = "SGD, Adagrad: raise the loss."},
    {"adam", TH_BOOL, .help = "Lamb: leave out the trust ratio."},
    {"alpha", TH_NUMBER, TH_KEY_BELOW_ONE,
     .help = "RMSprop: the decay of the average square. 0.99 if unset."},
    {"centered", TH_BOOL, .help = "RMSprop: take the squared mean from the average square."},
    {"lr_decay", TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "Adagrad: divide the rate by 1 + lr_decay times the updates so far."},
    {"initial_accumulator_value", TH_NUMBER, TH_KEY_NOT_NEGATIVE,
     .help = "Adagrad: where the sum of squares starts."},
    {"clip_threshold", TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Adafactor: the most that a change's root mean square may be. 1 if unset."},
    {"decay_rate", TH_NUMBER,
     .help = "Adafactor: update t has a share of t to this power in the averages. -0.8 if unset."},
    {"scale_parameter", TH_BOOL,
     .help = "Adafactor: scale the rate by the weight's root mean square. True if unset."},
    {"beta1", TH_NUMBER, .help = "Adafactor: refused unless null, as in the Model Zoo."},
    {"relative_step", TH_BOOL, .help = "Adafactor: refused if true, as in the Model Zoo."},
    {"warmup_init", TH_BOOL, .help = "Adafactor: refused if true, as in the Model Zoo."},
    {"ns_steps", TH_INTEGER, TH_KEY_NOT_NEGATIVE,
     .help = "Muon: the Newton-Schulz iterations. 5 if unset.", .maximum = 99},
    {0},
};

static th_status refuse_unbuilt(const th_config *optimizer, th_error *error)
{
    static const char *const unbuilt[] = {"Adadelta", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop"};
    const char *type = th_config_string(optimizer, "optimizer_type");
    for (int i = 0; type && i < TH_COUNT(unbuilt); i++)
        if (strcasecmp(type, unbuilt[i]) == 0)
            return th_config_fail(error, optimizer, "optimizer_type",
                                  "%s is not supported; choose from " RULES, unbuilt[i]);
    return TH_OK;
}

/* Adds the rule's defaults, and removes the keys of other rules. */
static void fit_to_rule(th_arena *arena, th_config *optimizer, const th_host *host)
{
    const struct rule *rule = rule_of(optimizer);
    const th_config *own = th_config_putf(arena, NULL, NULL, "%s", rule->keys);
    const th_key *key = th_key_find((const th_key *[]){th_optimizer_keys, NULL}, FIRST_RULE_KEY);
    for (; key->name; key++) {
        const th_config *given = th_config_get(optimizer, key->name);
        if (!given && th_config_get(own, key->name))
            th_config_put(optimizer, key->name,
                          th_config_copy(arena, th_config_get(own, key->name)));
        if (!given || th_config_find(own, key->name))
            continue;
        if (given->file && (given->first || given->integer || given->number != 0))
            host->log(TH_WARNING, "optimizer.%s has no meaning for %s", key->name, rule->name);
        th_config_put(optimizer, key->name, NULL);
    }
}

static void check_adafactor(const th_config *optimizer, th_error *error)
{
    if (th_config_length(th_config_get(optimizer, "eps")) != 2)
        th_config_fail(error, optimizer, "eps", "Adafactor takes two, such as [1e-30, 1e-3]");
    if (th_config_number(optimizer, "decay_rate") > 0)
        th_config_fail(error, optimizer, "decay_rate", "expected 0 or less, such as -0.8");
    if (th_config_get(optimizer, "beta1"))
        th_config_fail(error, optimizer, "beta1", "Adafactor has no momentum; remove it");
    static const char *const own_rates[] = {"relative_step", "warmup_init"};
    for (int i = 0; i < TH_COUNT(own_rates); i++)
        if (th_config_bool(optimizer, own_rates[i]))
            th_config_fail(error, optimizer, own_rates[i],
                           "not supported; give learning_rate an InverseSquareRootDecay phase");
}

static void check_state_bits(const th_config *optimizer, th_error *error)
{
    int64_t bits = th_config_integer(optimizer, "state_bits");
    if (!th_config_get(optimizer, "state_bits") || bits == 32)
        return;
    if (bits != 8)
        th_config_fail(error, optimizer, "state_bits", "expected 32 or 8, not %lld",
                       (long long)bits);
    else if (!is_rule(optimizer, "AdamW") && !is_rule(optimizer, "Adam"))
        th_config_fail(error, optimizer, "state_bits",
                       "%s has no 8-bit state; remove the key, or set optimizer_type to AdamW",
                       rule_of(optimizer)->name);
    else if (th_config_bool(optimizer, "amsgrad"))
        th_config_fail(error, optimizer, "state_bits",
                       "amsgrad has no 8-bit state; remove one of the two keys");
}

static void check_rule(const th_config *optimizer, th_error *error)
{
    const th_config *betas = th_config_get(optimizer, "betas");
    const th_config *eps = th_config_get(optimizer, "eps");
    double momentum = th_config_number(optimizer, "momentum");
    if (betas && th_config_length(betas) != 2)
        th_config_fail(error, betas, NULL, "expected two numbers, such as [0.9, 0.999]");
    if (is_rule(optimizer, "Adafactor"))
        check_adafactor(optimizer, error);
    else if (eps && eps->type == TH_LIST)
        th_config_fail(error, eps, NULL, "expected one number; only Adafactor takes two");
    if (is_rule(optimizer, "Adam") && !th_config_bool(optimizer, "correct_bias"))
        th_config_fail(error, optimizer, "correct_bias", "Adam always corrects; use AdamW");
    if (is_rule(optimizer, "SGD") && th_config_bool(optimizer, "nesterov") &&
        (momentum == 0 || th_config_number(optimizer, "dampening") != 0))
        th_config_fail(error, optimizer, "nesterov", "needs a momentum above 0 and no dampening");
    if (is_rule(optimizer, "Muon") && momentum >= 1)
        th_config_fail(error, optimizer, "momentum", "expected a number under 1, such as 0.95");
    if (th_config_get(optimizer, "max_gradient_norm") &&
        th_config_get(optimizer, "max_gradient_value"))
        th_config_fail(error, optimizer, "max_gradient_value",
                       "max_gradient_norm is set too; clip by one of them");
}

th_status th_optimizer_check(th_arena *arena, th_config *optimizer, const th_model_info *model,
                             const th_host *host, th_error *error)
{
    const th_key *tables[] = {th_optimizer_keys, th_schedule_keys, NULL};
    TH_TRY(refuse_unbuilt(optimizer, error));
    if (th_config_check(arena, optimizer, tables, error)) {
        fit_to_rule(arena, optimizer, host);
        check_rule(optimizer, error);
        check_state_bits(optimizer, error);
        if (check_schedules(arena, optimizer, host, error))
            check_groups(arena, optimizer, model, host, error);
    }
    return arena->failed ? th_out_of_memory(error) : error->status;
}
