/* From the `trainer:` layout to the five sections. */
#include "zoo.h"

#include <string.h>

#define FLAGS "init.callbacks.GlobalFlags init.callbacks.Scoped*Flags"
#define MICRO_BATCH "csx.performance.micro_batch_size"

const struct rule trainer_rules[] = {
    {"init", "model_dir seed", MOVE, "runconfig.*"},
    {"init", "device", MOVE, "runconfig.target_device"},
    {"init", "model", CONVERT, "`model`"},
    {"init", "sparsity", CONVERT, "`sparsity`, which is refused"},
    {"init", "optimizer", CONVERT, "`optimizer`, with its name as `optimizer_type`"},
    {"init", "schedulers", CONVERT, "`optimizer.learning_rate` if there is one, else `schedulers`"},
    {"init", "autorestart", IGNORE, "running the command again resumes"},
    {"init.backend", "backend_type", MOVE, "runconfig.target_device"},
    {"init.backend",
     "compile_dir compile_only validate_only enable_distributed main_process_id dist_backend "
     "init_method sync_batchnorm drop_data",
     MOVE, "runconfig.*"},
    {"init.backend", "artifact_dir max_checkpoints retrace_every_iteration mixed_precision", IGNORE,
     "the trainer's own settings count"},
    {"init.backend", "csx.*", IGNORE, "the Model Zoo reads these only in callbacks"},
    {"init.backend.cluster_config", "num_csx", MOVE, "runconfig.*"},
    {"init.backend.cluster_config", "*", IGNORE, "they are for the cluster"},
    {"init.precision", "enabled", MOVE, "model.mixed_precision"},
    {"init.precision", "fp16_type", MOVE, "model.*"},
    {"init.precision",
     "max_gradient_norm max_gradient_value loss_scaling_factor initial_loss_scale min_loss_scale "
     "max_loss_scale steps_per_increase",
     MOVE, "optimizer.*"},
    {"init.precision", "precision_opt_level log_loss_scale", IGNORE, "bf16 has one form here"},
    {"init.loop", "max_steps num_steps num_epochs steps_per_epoch eval_frequency eval_steps", MOVE,
     "runconfig.*"},
    {"init.loop", "grad_accum_steps", MOVE, "optimizer.*"},
    {"init.checkpoint", "steps", MOVE, "runconfig.checkpoint_steps"},
    {"init.checkpoint",
     "autoload_last_checkpoint disable_strict_checkpoint_loading save_initial_checkpoint", MOVE,
     "runconfig.*"},
    {"init.checkpoint", "checkpoint_name checkpoint_root", ADVISE,
     "checkpoints are always checkpoint_STEP.mdl in model_dir", "'checkpoint_{step}.mdl'"},
    {"init.checkpoint", "strict_version", IGNORE, "it is for Cerebras's checkpoints"},
    {"init.logging", "log_steps", MOVE, "runconfig.*"},
    {"init.logging", "log_level", MOVE, "runconfig.logging"},
    {"init.logging", "wsc_log_level enable_act_frequency", IGNORE, "they are for the cluster"},

    {"init.callbacks.KeepNCheckpoints", "n", MOVE, "runconfig.max_checkpoints"},
    {"init.callbacks.LoadCheckpointStates", "load_checkpoint_states", MOVE, "runconfig.*"},
    {"init.callbacks.Lora", "lora_params", MOVE, "model.*"},
    {FLAGS, MICRO_BATCH, CONVERT, "`micro_batch_size` of the inputs in that scope"},
    {FLAGS, "csx.debug.drop_data", MOVE, "runconfig.drop_data"},
    {FLAGS, "csx.*", IGNORE, "they steer Cerebras's compiler and cluster"},
    {"init.callbacks",
     "CheckLoss NaNChecker ComputeNorm ModelEvalMetrics RateProfiler DurationProfiler CountParams "
     "FlopUtilization SavePerformanceData SamplesStreamedInfo ModelZooParamsMetadata",
     IGNORE, "every run checks and logs as much"},
    {"init.callbacks",
     "DebugArgsPath HFCacheDir LogInputSummaries LogOptimizerParamGroup "
     "LogSparsity",
     IGNORE, "they are for the cluster, or add to the log"},
    {"init.callbacks",
     "Dump* *Listener OpProfiler ComputeNormGNS *Notification SaveCheckpointState", ADVISE,
     "has no effect: its files and messages are not made"},
    {"init.callbacks", "WeightCompression SelectiveGrad", REFUSE,
     "sparsity and compression are not supported; remove it"},
    {"init.callbacks", "SkipSamples", REFUSE, "is not supported; remove it, or set data_subset"},
    {"init.callbacks", "*EvalHarness *EvalHarnessFlags", REFUSE,
     "evaluation harnesses are not supported; remove it, and run the harness on what trainhost "
     "export writes"},
    {"init.loggers.TensorBoardLogger", "summary_dir legacy_event_dirs", MOVE, "runconfig.*"},
    {"init.loggers", "ProgressLogger TelemetryLogger", IGNORE, "progress is always logged"},
    {"init.loggers", "WandbLogger", ADVISE,
     "nothing is sent to Weights & Biases; TensorBoard's events are written"},

    {"fit", "train_dataloader", CONVERT, "`train_input`"},
    {"fit validate", "val_dataloader", CONVERT, "`eval_input`, in that mode"},
    {"validate_all", "val_dataloaders", CONVERT, "`eval_input`, in mode `eval_all`"},
    {"fit validate", "ckpt_path", CONVERT, "`runconfig.checkpoint_path`, in that mode"},
    {"validate_all", "ckpt_paths", CONVERT, "`runconfig.checkpoint_paths`, in mode `eval_all`"},
    {0},
};

static void spell(th_arena *arena, th_config *value, const char *path)
{
    int position = 0;
    value->spelling = value->line ? path : NULL;
    for (th_config *child = value->first; child; child = child->next, position++)
        spell(arena, child,
              child->key ? th_arena_printf(arena, "%s.%s", path, child->key)
                         : th_arena_printf(arena, "%s.%d", path, position));
}

static bool is_place(const char *place)
{
    const struct rule *rule = trainer_rules;
    while (rule->place && !is_among(rule->place, place))
        rule++;
    return rule->place != NULL;
}

static void consider(struct zoo *z, const char *names, const char *prefix, const char *key,
                     const char **nearest, int *least)
{
    for (int length; *names; names += length + (names[length] != '\0')) {
        length = (int)strcspn(names, " ");
        const char *name = th_arena_printf(z->arena, "%.*s", length, names);
        if (strncmp(name, prefix, strlen(prefix)) != 0 || strchr(name, '*'))
            continue;
        int distance;
        name += strlen(prefix);
        th_key_nearest((const th_key *[]){(const th_key[]){{name}, {0}}, NULL}, key, &distance);
        if (distance < *least) {
            *least = distance;
            *nearest = name;
        }
    }
}

static void report_unknown(struct zoo *z, const char *place, const char *prefix,
                           const th_config *value)
{
    const char *nearest = NULL;
    int least = 4;
    for (const struct rule *rule = trainer_rules; rule->place; rule++) {
        consider(z, rule->place, prefix, value->key, &nearest, &least);
        if (is_among(rule->place, place))
            consider(z, rule->keys, "", value->key, &nearest, &least);
    }
    if (nearest)
        th_config_fail(z->error, value, NULL, "unknown key; did you mean %s?", nearest);
    else
        th_config_fail(z->error, value, NULL, "unknown key; trainhost params --keys lists all");
}

/* Callbacks and loggers are lists of maps, which count as one map. */
static void walk(struct zoo *z, th_config *map, const char *place)
{
    const char *prefix = *place ? th_arena_printf(z->arena, "%s.", place) : "";
    if (!(map->type & (TH_MAP | TH_LIST | TH_NULL)))
        th_config_fail(z->error, map, NULL, "expected indented \"key: value\" lines");
    for (th_config *value = map->first, *next; value; value = next) {
        next = value->next;
        const char *inner = value->key ? th_arena_printf(z->arena, "%s%s", prefix, value->key) : "";
        if (!value->key)
            walk(z, value, place);
        else if (is_place(inner) && !is_among("*EvalHarnessFlags", inner))
            walk(z, value, inner);
        else if (has_rule(trainer_rules, place, value->key))
            apply_rule(z, trainer_rules, place, value);
        else if (value->type != TH_NULL)
            report_unknown(z, place, prefix, value);
    }
}

/* Null is a value here: it means that the batch is never split. */
static const th_config *micro_batch_flag(const th_config *init, const char *callback)
{
    const th_config *callbacks = th_config_get(init, "callbacks"), *found = NULL;
    for (const th_config *item = th_config_first(callbacks); item;
         item = th_config_next(callbacks, item))
        if (th_config_find(th_config_get(item, callback), MICRO_BATCH))
            found = th_config_find(th_config_get(item, callback), MICRO_BATCH);
    return found;
}

static void add_input(struct zoo *z, const th_config *init, const char *section, const char *scope,
                      const th_config *loaders)
{
    const th_config *micro = micro_batch_flag(init, scope);
    micro = micro ? micro : micro_batch_flag(init, "GlobalFlags");
    if (loaders && loaders->type == TH_LIST && th_config_length(loaders) <= 1)
        loaders = loaders->first;
    put_copy(z, z->root, section, loaders);
    th_config *all = th_config_find(z->root, section);
    for (th_config *input = all && all->type == TH_LIST ? all->first : all; input && micro;
         input = all->type == TH_LIST ? input->next : NULL)
        if (input->type == TH_MAP)
            put_copy(z, input, "micro_batch_size", micro);
}

/* Each mode has its own part of the trainer; one that lacks data to evaluate takes another's. */
static void convert_mode(struct zoo *z, const th_config *trainer, const th_config *options)
{
    const th_config *init = th_config_get(trainer, "init"), *fit = th_config_get(trainer, "fit");
    const th_config *one = th_config_get(trainer, "validate");
    const th_config *all = th_config_get(trainer, "validate_all");
    th_config *run = section_of(z, "runconfig");
    const char *mode = th_config_string(th_config_get(options, "mode") ? options : run, "mode");
    if (!mode && !fit && (one || all))
        th_config_putf(z->arena, run, "mode", "%s", mode = one ? "eval" : "eval_all");
    bool evaluates_all = is_among("eval_all", mode), trains = !is_among("eval eval_all", mode);
    const th_config *sets[] = {evaluates_all ? th_config_get(all, "val_dataloaders") : NULL,
                               trains ? NULL : th_config_get(one, "val_dataloader"),
                               th_config_get(fit, "val_dataloader"),
                               trains ? NULL : th_config_get(all, "val_dataloaders"), NULL};
    int chosen = 0;
    while (chosen + 1 < TH_COUNT(sets) && !sets[chosen])
        chosen++;
    add_input(z, init, "train_input", "ScopedTrainFlags", th_config_get(fit, "train_dataloader"));
    add_input(z, init, "eval_input", "ScopedValidateFlags", sets[chosen]);
    if (evaluates_all)
        put_copy(z, run, "checkpoint_paths", th_config_get(all, "ckpt_paths"));
    else
        put_copy(z, run, "checkpoint_path", th_config_get(trains ? fit : one, "ckpt_path"));
    const th_config *frequency = th_config_find(th_config_get(init, "loop"), "eval_frequency");
    bool turned_off =
        frequency && frequency->type == TH_NULL && !th_config_get(options, "eval_frequency");
    bool has_sets = th_config_get(z->root, "eval_input");
    if (trains && fit && (turned_off || !has_sets)) /* for settle_fit */
        th_config_put(z->root, "eval_input", value_like(z, has_sets ? frequency : fit, "null"));
}

/* To a trainer, train_and_eval is fit, which need not evaluate. The null eval_input that
 * convert_mode leaves is spelt as the key that is the reason. */
void settle_fit(struct zoo *z)
{
    const th_config *none = th_config_find(z->root, "eval_input");
    th_config *run = th_config_find(z->root, "runconfig");
    if (!none || none->type != TH_NULL || !is_among("trainer.*", none->spelling))
        return;
    if (is_among("train_and_eval", th_config_string(run, "mode"))) {
        warn_of(z, none,
                is_among("*.eval_frequency", none->spelling)
                    ? "is null, so this run only trains; give --eval_frequency to evaluate too"
                    : "has no val_dataloader, so this run only trains");
        th_config_putf(z->arena, run, "mode", "train");
    }
    th_config_put(z->root, "eval_input", NULL);
}

static void convert_trainer(struct zoo *z, th_config *trainer, const th_config *options)
{
    const th_config *init = th_config_get(trainer, "init");
    th_config *run = section_of(z, "runconfig");
    if (run && !th_config_get(run, "modelzoo_release"))
        th_config_putf(z->arena, run, "modelzoo_release", "'2.10'");
    if (run && trainer->spelling) /* for the one key that may be missing there, the run's length */
        run->spelling = th_arena_printf(z->arena, "%s.init.loop", trainer->spelling);
    put_copy(z, z->root, "model", th_config_get(init, "model"));
    put_copy(z, z->root, "sparsity", th_config_get(init, "sparsity"));
    convert_optimizer(z, init);
    convert_mode(z, trainer, options);
    const th_config *precision = th_config_get(init, "precision");
    if (precision && !th_config_get(precision, "enabled"))
        put_copy(z, section_of(z, "model"), "mixed_precision", value_like(z, precision, "true"));
    bool optimizes = th_config_get(z->root, "optimizer");
    walk(z, trainer, "");
    if (!optimizes) /* the precision's keys alone make no optimizer */
        th_config_put(z->root, "optimizer", NULL);
}

/* Any other section, such as a backend's, goes to each run. */
th_status arrange_trainers(th_translation *run, const th_config *options, th_error *error)
{
    th_config *trainers = th_config_find(run->root, "trainer");
    spell(run->arena, trainers, "trainer");
    if (!(trainers->type & (TH_MAP | TH_LIST)) || !trainers->first)
        return th_config_fail(error, trainers, NULL, "expected init and fit, or a list of such");
    for (const th_config *other = run->root->first; other; other = other->next)
        if (is_among("model optimizer train_input eval_input", other->key))
            return th_config_fail(error, other, NULL, "cannot go with trainer; move it there");
    th_config_put(run->root, "trainer", NULL);
    th_translation blank = *run; /* with the run that follows them all */
    th_config *trainer = trainers->type == TH_LIST ? trainers->first : trainers;
    while (trainer && run) {
        run->root = th_config_copy(run->arena, blank.root);
        convert_trainer(&(struct zoo){run, run->arena, run->root, error}, trainer, options);
        trainer = trainers->type == TH_LIST ? trainer->next : NULL;
        if (trainer)
            run = run->next = th_arena_copy(blank.arena, &blank, sizeof blank);
    }
    return error->status;
}
