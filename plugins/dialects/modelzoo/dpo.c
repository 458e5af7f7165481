/* The Model Zoo's dpo is a decoder under the objective dpo. Its policy's keys move up into `model`.
 */
#include "zoo.h"

const struct rule dpo_rules[] = {
    {"model", "policy_model", CONVERT, "its keys are the model's"},
    {"model", "loss_scaling loss_weight", IGNORE, "DPO's loss does not read them"},
    {"dpo", "beta reference_free", MOVE, "objective.*"},
    {"dpo", "loss_type", MOVE, "objective.loss"},
    {"dpo", "dpop_penalty_weight", IGNORE, "only the loss `dpop` reads it, which is refused"},
    {"dpo", "disable_dropout", REFUSE, "dpo always turns dropout off; remove it", "true"},
    {0},
};

static void apply_dpo_rules(struct zoo *z, th_config *map, const char *place)
{
    for (th_config *value = map->first, *next; value; value = next) {
        next = value->next;
        apply_rule(z, dpo_rules, place, value);
    }
}

/* Before release 2.4 the policy's keys are in `model` already, with its name as model_name. */
static th_status lift_policy(struct zoo *z, th_config *model)
{
    th_config *policy = th_config_find(model, "policy_model");
    if (is_among("dpo", th_config_string(model, "name")))
        th_config_put(model, "name", NULL);
    if (!policy)
        return TH_OK;
    if (policy->type != TH_MAP)
        return th_config_fail(z->error, policy, NULL, "expected a section with a decoder's keys");
    th_config_put(policy, "compute_eval_metrics", NULL); /* only the outer one counts there */
    for (const th_config *value = policy->first; value; value = value->next)
        put_copy(z, model, value->key, value);
    th_config_put(model, "policy_model", NULL);
    return TH_OK;
}

static void convert_loss(struct zoo *z, th_config *loss)
{
    if (loss->type != TH_MAP) {
        th_config_fail(z->error, loss, NULL, "expected a section, as in dpo: {beta: 0.1}");
        return;
    }
    if (is_among("dpop", th_config_string(loss, "loss_type")))
        th_config_fail(z->error, loss, "loss_type",
                       "dpop is not supported; choose sigmoid, hinge or ipo");
    apply_dpo_rules(z, loss, "dpo");
    for (const th_config *value = loss->first; value; value = value->next)
        th_config_fail(z->error, value, NULL,
                       "unknown key; this section has beta, loss_type and reference_free");
}

th_status convert_dpo(struct zoo *z)
{
    th_config *model = th_config_find(z->root, "model"), *loss = th_config_find(model, "dpo");
    const char *name = th_config_string(model, "name");
    const char *processor =
        th_config_string(th_config_get(z->root, "train_input"), "data_processor");
    if (!model || model->type != TH_MAP ||
        !(loss || is_among("dpo", name) || is_among(DPO_PROCESSOR, processor)))
        return TH_OK;
    z->is_dpo = true;
    TH_TRY(lift_policy(z, model));
    apply_dpo_rules(z, model, "model");
    if (loss && loss->type != TH_NULL)
        convert_loss(z, loss);
    th_config_put(model, "dpo", NULL);
    put_default(z, section_of(z, "objective"), "name", "dpo");
    return z->error->status;
}
