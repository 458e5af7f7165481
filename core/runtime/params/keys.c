/* The core's keys. */
#include "keys.h"

#include "../base/context.h"
#include "../loader/loader.h"

#include <trainhost/lora.h>
#include <trainhost/private/learner.h>
#include <trainhost/private/optimizer.h>
#include <trainhost/runtime.h>

#define MAX_STEPS (INT64_C(1) << 40)

const th_key section_keys[] = {
    {"model"}, {"objective"}, {"optimizer"}, {"train_input"}, {"eval_input"}, {"runconfig"}, {0}};

const th_key run_keys[] = {
    {"mode", TH_STRING, .help = "train_and_eval if unset and there is an eval_input, else train.",
     .choices = "train|eval|train_and_eval|eval_all"},
    {"model_dir", TH_STRING, 0, "model_dir", .help = "Where output goes. A rerun resumes there."},
    {"backend", TH_STRING, .help = "A backend's name or path. It wins over target_device."},
    {"target_device", TH_STRING, 0, "CPU", "The backend that has this alias.",
     .choices = "CPU|GPU|CSX"},
    {"validate_only", TH_BOOL, 0, "false", .help = "Check the params, graph and data, and stop."},
    {"compile_only", TH_BOOL, 0, "false", .help = "Also compile, report the memory, and stop."},
    {"synthetic", TH_BOOL, 0, "false",
     .help = "Replace every input with random samples of its shape."},
    {"stage", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "Run only this one, from 1, of a file's list of runs or trainers."},
    {TH_HOST_OPS_FLAG},
    {"check_against", TH_STRING,
     .help = "Run every node on this backend too, and stop at the first that differs. Slow."},
    {"dump_graph", TH_STRING,
     .help = "Write the programs to this file, before and after lowering: as Graphviz if it ends "
             "in .dot or .gv, else as text."},
    {"dump_scope", TH_STRING,
     .help = "Dump only the nodes whose scope starts with this, such as block/0/."},
    {"profile", TH_BOOL, 0, "false",
     .help = "Log the time of each op, and write performance/trace.json."},
    {"recompute", TH_BOOL | TH_STRING, 0, "auto",
     "Save memory by computing activations again in the backward pass; auto does if micro-batches "
     "of 512 tokens do not fit.",
     .choices = "auto"},
    {"seed", TH_INTEGER, 0, "0", .help = "For initial weights, the order of data, and dropout."},
    {"max_steps", TH_INTEGER, TH_KEY_POSITIVE, .help = "Train until this global step.",
     .maximum = MAX_STEPS},
    {"num_steps", TH_INTEGER, TH_KEY_POSITIVE, .help = "Train this many more steps.",
     .maximum = MAX_STEPS},
    {"num_epochs", TH_INTEGER, TH_KEY_POSITIVE, .help = "Train this many epochs in all.",
     .maximum = 1 << 20},
    {"steps_per_epoch", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The steps that num_epochs counts as one; the data's batches if unset.",
     .maximum = MAX_STEPS},
    {"eval_steps", TH_INTEGER, TH_KEY_POSITIVE, .help = "Evaluate on at most this many batches."},
    {"generation_batch_size", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "How many sequences each process generates at once, in a training or an evaluation. "
             "If unset, as many as fit and make the backend faster.",
     .maximum = 4096},
    {"eval_frequency", TH_INTEGER | TH_NUMBER, TH_KEY_POSITIVE,
     .help = "Steps between evaluations, or a share of the run. There is always one at the end.",
     .maximum = MAX_STEPS},
    {"eval_on_start", TH_BOOL,
     .help = "Evaluate before the first step, as a baseline. If unset, true for a fine-tune."},
    {"best_metric", TH_STRING,
     .help = "Keep checkpoint_best.mdl by this metric of the evaluation: the lowest loss, "
             "perplexity, divergence, mse or mae, or the highest of any other."},
    {"early_stopping_patience", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "Stop after this many evaluations in a row with no better best_metric, or else loss."},
    {"log_steps", TH_INTEGER, TH_KEY_POSITIVE, "1",
     .help = "Steps between logged steps. The last is always logged."},
    {"logging", TH_INTEGER | TH_STRING, TH_KEY_NOT_NEGATIVE, "INFO",
     "The lowest level logged; as numbers 5, 10, 15, 20, 30, 40 and 50.", .choices = TH_LOG_LEVELS},
    {"chief_logging_level", TH_INTEGER | TH_STRING, TH_KEY_NOT_NEGATIVE,
     .help = "Rank 0's level, in place of logging.", .choices = TH_LOG_LEVELS},
    {"streamer_logging_level", TH_INTEGER | TH_STRING, TH_KEY_NOT_NEGATIVE,
     .help = "The other ranks' level. If unset, they show that they have joined, and then only "
             "their own warnings and errors.",
     .choices = TH_LOG_LEVELS},
    {"checkpoint_steps", TH_INTEGER, TH_KEY_NOT_NEGATIVE,
     .help = "Steps between checkpoints; every 30 minutes if unset; 0 for none, even at the end."},
    {"max_checkpoints", TH_INTEGER, TH_KEY_POSITIVE, .help = "Keep only this many, the newest."},
    {"save_initial_checkpoint", TH_BOOL, 0, "false", .help = "Save before the first step."},
    {"checkpoint_path", TH_STRING,
     .help = "A checkpoint, model_dir, safetensors file, Hugging Face folder or hf://owner/name to "
             "start from or evaluate."},
    {"checkpoint_paths", TH_STRING | TH_LIST,
     .help = "For eval_all: checkpoints, or patterns of them, in place of a folder's."},
    {"load_checkpoint_states", TH_STRING | TH_LIST, 0, "all",
     .help = "What to take from checkpoint_path, with commas between: model, optimizer, "
             "lr_scheduler, dataloader, global_step, or all."},
    {"autoload_last_checkpoint", TH_BOOL, 0, "true",
     .help = "Resume from model_dir's newest checkpoint."},
    {"disable_strict_checkpoint_loading", TH_BOOL, 0, "false",
     .help =
         "Let the starting weights lack tensors, have extra ones, or be of another architecture."},
    {"save_stream", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0",
     .help = "Write this many first batches of each input to model_dir/stream."},
    {"num_replicas", TH_INTEGER, 0, "1",
     "Copies of the model that share each batch, or -1 for the backend's best number. Under a "
     "launcher, its count.",
     .maximum = 1 << 16},
    {"multireplica", TH_BOOL, 0, "false", .help = "The same as num_replicas: -1."},
    {"enable_distributed", TH_BOOL, 0, "false", .help = "The same as num_replicas: -1."},
    {"shard_optimizer", TH_BOOL, 0, "false",
     .help = "Divide the optimizer's state and work among the processes."},
    {"collective_timeout", TH_NUMBER, TH_KEY_POSITIVE, "300",
     "Seconds to wait for a silent peer, or for all to join; 1 at least.", .maximum = 1 << 20},
    {0},
};

const th_key model_keys[] = {
    {"name", TH_STRING,
     .help = "A model plugin's name or path; recognised from the keys if unset."},
    {"preset", TH_STRING, .help = "A known shape. Other keys override it."},
    {"pretrained", TH_STRING,
     .help = "A Hugging Face folder or hf://owner/name[@revision]. It gives the architecture, "
             "weights and tokenizer; other keys override it."},
    {"lora_params", TH_MAP, .help = "Freeze the model, and train low-rank adapters.",
     .members = th_lora_keys},
    {"quantize", TH_STRING,
     .help = "Hold the frozen linear layers in 4 or 8 bits; with lora_params, nf4 is QLoRA. A "
             "bitsandbytes folder sets it.",
     .choices = TH_QUANTIZE_CHOICES},
    {"quantize_skip_modules", TH_STRING | TH_LIST,
     .help = "Layers that quantize leaves alone, as transformers' llm_int8_skip_modules. It never "
             "takes embeddings, routers or the output layer."},
    {"new_tokens", TH_STRING | TH_LIST,
     .help = "Special tokens to add to the tokenizer, such as a chat's markers. A published "
             "model's tables grow by the mean of their rows."},
    {"mixed_precision", TH_BOOL, 0, "false",
     .help = "Matrix products in bf16, where the backend has it, over fp32 weights and sums. "
             "Frozen weights are held in bf16."},
    {"allow_multireplica", TH_BOOL,
     .help = "False runs one replica, with a warning, however many are asked for."},
    {"fp16_type", TH_STRING, .help = "Each runs as bfloat16.",
     .choices = "float16|bfloat16|cbfloat16"},
    {0},
};

const th_key input_keys[] = {
    {"data_processor", TH_STRING,
     .help = "A data plugin's name or path. If unset, train_input's, or else it follows from the "
             "model and the data's columns."},
    {"batch_size", TH_INTEGER, TH_KEY_REQUIRED | TH_KEY_POSITIVE | TH_KEY_INHERITED,
     .help = "The global batch. eval_input takes train_input's if unset.", .maximum = INT32_MAX},
    {"micro_batch_size", TH_INTEGER | TH_STRING | TH_NULL, TH_KEY_POSITIVE, "auto",
     "Rows computed at once; auto takes as many as fit and make the backend faster, explore lists "
     "the modelled rate of each size and takes the best, and null never splits the batch.",
     .choices = "auto|explore"},
    {"max_sequence_length", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "Tokens in a sample; the model's longest if unset."},
    {"shuffle", TH_BOOL, .help = "A new order each epoch. If unset, true for training alone."},
    {"shuffle_seed", TH_INTEGER, .help = "runconfig.seed if unset."},
    {"drop_last", TH_BOOL,
     .help = "Skip an epoch's short last batch. If unset, true for training alone."},
    {"drop_last_batch", TH_BOOL, .help = "Another name for drop_last."},
    {"shuffle_buffer", TH_INTEGER, TH_KEY_POSITIVE,
     .help =
         "Shuffle runs of this many neighbouring samples, and within each. If unset, all samples."},
    {"buckets", TH_INTEGER | TH_LIST, TH_KEY_POSITIVE,
     .help = "Lengths at which rows part into groups; a training batch is of one group where it "
             "can be."},
    {"repeat", TH_BOOL,
     .help = "False ends training after one epoch. An evaluation never repeats."},
    {"vocab_size", TH_INTEGER, TH_KEY_POSITIVE, .help = "The default of the model's key."},
    {"num_workers", TH_INTEGER, TH_KEY_NOT_NEGATIVE,
     .help = "Threads that read the Model Zoo's HDF5 and CSV files, from 1 to 8. The order never "
             "depends on it."},
    {"prefetch_factor", TH_INTEGER, TH_KEY_NOT_NEGATIVE, .help = "No effect."},
    {"persistent_workers", TH_BOOL, .help = "No effect."},
    {0},
};

th_params_layout params_layout(void)
{
    static const th_key_home homes[] = {
        {"model", model_keys, true},
        {"objective", th_objective_keys, true},
        {"optimizer", th_optimizer_keys},
        {"train_input", input_keys, true},
        {"runconfig", run_keys},
        {"model.lora_params", th_lora_keys},
        {"optimizer.learning_rate", th_schedule_keys},
        {0},
    };
    return (th_params_layout){host(), section_keys, run_keys, homes, th_key_catalog};
}

const th_key *const *run_key_tables(th_arena *arena, const th_key *more)
{
    static const th_plugin_kind kinds[] = {TH_PLUGIN_RENDEZVOUS, TH_PLUGIN_REPORTER,
                                           TH_PLUGIN_DIALECT};
    const th_key **tables = th_arena_grow(arena, NULL, 0, sizeof(th_key *));
    int count = 0;
    if (tables)
        tables[count++] = run_keys;
    for (int i = 0; i < TH_COUNT(kinds); i++)
        for (const th_plugin_file *file = loader_all(kinds[i]); tables && file; file = file->next)
            if (file->table && (tables = th_arena_grow(arena, tables, count, sizeof(th_key *))))
                tables[count++] = file->table->keys;
    if (tables && (tables = th_arena_grow(arena, tables, count, sizeof(th_key *))))
        tables[count++] = more;
    return tables ? th_arena_grow(arena, tables, count, sizeof(th_key *)) : NULL;
}
