/* The names that Hugging Face's Trainer, TRL and PEFT give to our keys. They are refused, not
 * translated, since few mean exactly the same. The table is consulted only for a name that nothing
 * declares, so a plugin is free to have a key of any of these names. */
#include "suggest.h"
#include <fnmatch.h>
#include <string.h>

/* The first row that fits counts. */
static const struct counterpart {
    const char *theirs; /* globs, with bars between */
    const char *ours;   /* a dotted path, or the flag of a command; null if we have none */
    const char *note;   /* or null */
} counterparts[] = {
    /* The model */
    {"model_name_or_path|pretrained_model_name_or_path|base_model_name_or_path|base_model",
     "model.pretrained", "a folder, or hf://owner/name"},
    {"model_revision", "model.pretrained", "as hf://owner/name@revision"},
    {"bf16|fp16|bf16_full_eval|fp16_full_eval|torch_dtype", "model.mixed_precision"},
    {"label_smoothing_factor", "model.label_smoothing", "for the objective masked_lm"},
    {"num_attention_heads|n_head", "model.num_heads"},
    {"intermediate_size", "model.filter_size"},
    {"num_key_value_heads", "model.extra_attention_params.num_kv_groups"},
    {"tie_word_embeddings", "model.share_embedding_weights"},
    {"sliding_window", "model.attention_sliding_window_length"},
    {"num_?(local_)experts", "model.moe_params.num_experts"},
    {"num_experts_per_tok", "model.moe_params.top_k"},
    {"moe_intermediate_size", "model.moe_params.expert_filter_size"},
    {"norm_topk_prob", "model.moe_params.expert_weighting_normalization"},
    {"router_aux_loss_coef|output_router_logits", "model.moe_params.load_balancing_loss_coef"},

    /* LoRA */
    {"use_peft|peft_config|lora_config|peft|lora", "model.lora_params", "as in {r: 16, alpha: 32}"},
    {"r|lora_r|lora_rank", "model.lora_params.r"},
    {"lora_alpha", "model.lora_params.alpha"},
    {"lora_dropout", "model.lora_params.dropout"},
    {"target_modules|lora_target_modules", "model.lora_params.target_modules"},
    {"load_in_[48]bit|bnb_4bit_*|quantization_config|use_bnb_nested_quant", "model.quantize",
     "nf4 or int8"},
    {"llm_int8_skip_modules", "model.quantize_skip_modules"},
    {"task_type|lora_task_type|peft_type|inference_mode", NULL,
     "it follows from the model; remove it"},
    {"use_dora|use_rslora|?(lora_)modules_to_save|init_lora_weights|rank_pattern|alpha_pattern|"
     "layers_to_transform|neftune_noise_alpha",
     NULL, "it is not supported; remove it"},

    /* The optimizer */
    {"learning_rate|lr", "optimizer.learning_rate"},
    {"weight_decay", "optimizer.weight_decay"},
    {"lr_scheduler_type|lr_scheduler", "optimizer.decay",
     "cosine or linear, or unset for constant"},
    {"lr_scheduler_kwargs", "optimizer.learning_rate", "as a map with a scheduler"},
    {"warmup_ratio|warmup_steps", "optimizer.warmup", "in steps, or as a share of the run"},
    {"optim", "optimizer.optimizer_type", "with optimizer.state_bits: 8 for an 8-bit one"},
    {"adam_beta[12]", "optimizer.betas", "a list of both"},
    {"adam_epsilon", "optimizer.eps"},
    {"max_grad_norm", "optimizer.max_gradient_norm"},
    {"gradient_accumulation_steps", "optimizer.grad_accum_steps"},

    /* The data */
    {"per_@(device|gpu)_train_batch_size|train_batch_size", "train_input.batch_size",
     "the batch of all devices together"},
    {"per_@(device|gpu)_eval_batch_size|eval_batch_size", "eval_input.batch_size",
     "the batch of all devices together"},
    {"auto_find_batch_size", "train_input.micro_batch_size", "it is auto already"},
    {"max_length|max_seq_length|model_max_length|block_size", "train_input.max_sequence_length"},
    {"dataset_name|train_file|train_dataset|data_files", "train_input.data_dir",
     "files, or hf://datasets/owner/name"},
    {"validation_file|eval_dataset", "eval_input.data_dir"},
    {"dataset_train_split", "train_input.split"},
    {"dataset_test_split", "eval_input.split"},
    {"validation_split_percentage|test_size", "train_input.validation_split",
     "a share, such as 0.1"},
    {"dataset_text_field", "train_input.columns", "as in {text: NAME}"},
    {"tokenizer_name?(_or_path)", "train_input.tokenizer"},
    {"chat_template_path", "train_input.chat_template"},
    {"data_seed", "train_input.shuffle_seed"},
    {"shuffle_dataset", "train_input.shuffle"},
    {"dataloader_drop_last", "train_input.drop_last"},
    {"dataloader_num_workers", "train_input.num_workers"},
    {"?(eval_)packing|padding_free|group_by_length", NULL,
     "rows are computed without their padding already; remove it"},
    {"assistant_only_loss|completion_only_loss", NULL,
     "only a chat's answers are learned, as trainhost preview shows; remove it"},

    /* The run */
    {"output_dir|logging_dir|run_name", "runconfig.model_dir"},
    {"num_train_epochs", "runconfig.num_epochs"},
    {"max_steps", "runconfig.max_steps"},
    {"seed", "runconfig.seed"},
    {"do_train|do_eval", "runconfig.mode"},
    {"eval_strategy|evaluation_strategy|eval_steps", "runconfig.eval_frequency",
     "in steps, or as a share of the run; runconfig.eval_steps limits an evaluation's batches"},
    {"logging_steps|logging_strategy", "runconfig.log_steps"},
    {"log_level", "runconfig.logging"},
    {"save_steps|save_strategy", "runconfig.checkpoint_steps"},
    {"save_total_limit", "runconfig.max_checkpoints"},
    {"load_best_model_at_end|metric_for_best_model|greater_is_better", "runconfig.best_metric"},
    {"early_stopping_patience", "runconfig.early_stopping_patience"},
    {"resume?(_from_checkpoint)", "runconfig.checkpoint_path", "or just rerun, which resumes"},
    {"gradient_checkpointing?(_kwargs)", "runconfig.recompute"},
    {"use_cpu|no_cuda", "runconfig.backend"},
    {"ddp_backend", "runconfig.dist_backend"},
    {"ddp_timeout", "runconfig.collective_timeout"},
    {"deepspeed|fsdp?(_config)", "runconfig.shard_optimizer", "with runconfig.num_replicas"},
    {"report_to", NULL,
     "a run always writes metrics.jsonl, report.html and TensorBoard's events in "
     "runconfig.model_dir; remove it"},
    {"push_to_hub|hub_model_id|hub_strategy|hub_private_repo", NULL,
     "nothing is uploaded; trainhost export writes a folder for the hub"},
    {"hub_token", NULL, "set HF_TOKEN in the environment"},
    {"overwrite_output_dir", NULL,
     "a rerun resumes; to start again, give a new runconfig.model_dir"},
    {"remove_unused_columns|dataloader_pin_memory|ddp_find_unused_parameters|dataset_num_proc|"
     "torch_compile*|use_liger_kernel|attn_implementation|trust_remote_code|disable_tqdm|"
     "save_safetensors|eval_accumulation_steps",
     NULL, "nothing here needs it; remove it"},

    /* Generating */
    {"max_new_tokens|max_length", "max_tokens"},
    {"do_sample", "temperature", "0 is greedy"},
    {"stop_strings", "stop"},
};

static bool fits(th_arena *arena, const struct counterpart *row, const char *name)
{
    return fnmatch(th_arena_printf(arena, "@(%s)", row->theirs), name, FNM_EXTMATCH) == 0;
}

static const char *advise(th_arena *arena, const char *dashes, const char *ours, const char *note)
{
    if (!ours)
        return note;
    return note ? th_arena_printf(arena, "use %s%s (%s)", dashes, ours, note)
                : th_arena_printf(arena, "use %s%s", dashes, ours);
}

/* The row for a name in a params file, or among a run's flags. */
static const struct counterpart *find_in_params(th_arena *arena, const char *name)
{
    for (int i = 0; i < TH_COUNT(counterparts); i++) {
        const struct counterpart *row = &counterparts[i];
        if ((!row->ours || strchr(row->ours, '.')) && fits(arena, row, name))
            return row;
    }
    return NULL;
}

const char *foreign_key_advice(th_arena *arena, const th_config *value)
{
    const struct counterpart *row = find_in_params(arena, value->key);
    if (!row || (row->ours && strcmp(row->ours, th_config_path(value).text) == 0))
        return NULL;
    return advise(arena, "", row->ours, row->note);
}

const char *foreign_flag_advice(th_arena *arena, const char *name, const th_key *const *tables)
{
    const struct counterpart *row = tables ? NULL : find_in_params(arena, name);
    if (row)
        return advise(arena, "--", row->ours, row->note);
    for (row = counterparts; tables && row < counterparts + TH_COUNT(counterparts); row++) {
        const char *dot = row->ours ? strrchr(row->ours, '.') : NULL;
        const char *flag = dot ? dot + 1 : row->ours;
        if (flag && th_key_find(tables, flag) && fits(arena, row, name))
            return advise(arena, "--", flag, dot ? NULL : row->note);
    }
    return NULL;
}
