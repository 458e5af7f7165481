/* trainhost init TASK [FILE] */
#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <trainhost/command.h>
#include <trainhost/files.h>

#define OPERANDS                                                                                   \
    "pretrain|chat|classify|text|embed|rerank|tag|dpo|grpo|distill|multiple_choice [FILE]"

static const struct task {
    const char *name, *summary, *params;
    bool only_evaluates;
} tasks[] = {
    {"pretrain", "A small GPT from scratch, on your own text",
     "model:\n"
     "  name: gpt2\n"
     "  num_hidden_layers: 4 # or give a preset, such as gpt2-124m, in place of these sizes\n"
     "  hidden_size: 256\n"
     "  num_heads: 4\n"
     "  filter_size: 1024\n"
     "  max_position_embeddings: 256 # the length of a sample\n"
     "  dropout_rate: 0\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "optimizer:\n"
     "  learning_rate: 1e-3\n"
     "  warmup: 0.05 # of the steps\n"
     "  decay: cosine\n"
     "  weight_decay: 0.1\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  data_dir: corpus # a file or folder of plain text, or of rows with a column text\n"
     "  validation_split: 0.02 # of each file, held out to evaluate on\n"
     "  tokenizer: bytes # or a published one, such as hf://openai-community/gpt2\n"
     "  batch_size: 16\n"
     "runconfig:\n"
     "  max_steps: 2000\n"
     "  log_steps: 10\n"
     "  eval_frequency: 250\n"
     "  eval_steps: 20\n"
     "# Then: trainhost generate run --prompt 'Once'\n"},
    {"text", "Fine-tune a published model on your own plain text",
     "model:\n"
     "  pretrained: hf://HuggingFaceTB/SmolLM2-135M # or a Hugging Face folder\n"
     "  lora_params: {r: 16, alpha: 32} # without this, all weights train: lower the rate\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "optimizer:\n"
     "  learning_rate: 5e-4\n"
     "  warmup: 0.05 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  data_dir: corpus # a file or folder of plain text, or of rows with a column text\n"
     "  max_sequence_length: 512 # tokens in a sample; unset, it is all that the model can see\n"
     "  validation_split: 0.05 # of each file, held out to evaluate on\n"
     "  batch_size: 4\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  eval_steps: 20\n"
     "  best_metric: loss\n"
     "# Then: trainhost generate run --prompt 'Once'\n"},
    {"chat", "Fine-tune a chat model on your own conversations",
     "model:\n"
     "  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct # or a Hugging Face folder\n"
     "  lora_params: {r: 16, alpha: 32} # without this, all weights train: lower the rate\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "optimizer:\n"
     "  learning_rate: 1e-3\n"
     "  warmup: 0.05 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  # Messages, prompts and completions, Alpaca's or ShareGPT's columns; in JSON, JSON Lines,\n"
     "  # CSV, Parquet or xlsx, or as hf://datasets/owner/name\n"
     "  data_dir: chats.jsonl\n"
     "  # columns: {prompt: question, completion: answer} # for any other names\n"
     "  max_sequence_length: 1024 # tokens; longer conversations are cut, and the log says so\n"
     "  validation_split: 0.1 # held out to evaluate on\n"
     "  batch_size: 8\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: loss\n"
     "# First, to see what is learned: trainhost preview params.yaml\n"
     "# Then: trainhost generate run --chat\n"},
    {"distill", "Train a small model on a larger one's predictions",
     "model:\n"
     "  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct # the student\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: distill\n"
     "  teacher: # a language model or a classifier, with the student's tokenizer\n"
     "    pretrained: hf://HuggingFaceTB/SmolLM2-360M-Instruct # or checkpoint_path: a run\n"
     "    # quantize: nf4 # for a teacher that does not fit\n"
     "  temperature: 1 # higher gives the unlikely answers more weight\n"
     "  teacher_weight: 0.5 # its share of the loss; the labels have the rest\n"
     "optimizer:\n"
     "  learning_rate: 5e-5\n"
     "  warmup: 0.05 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  data_dir: chats.jsonl # or plain text; for a classifier, a table of texts and labels\n"
     "  max_sequence_length: 512 # tokens\n"
     "  validation_split: 0.1 # held out to evaluate on\n"
     "  batch_size: 8\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: loss\n"
     "# Then: trainhost generate run --chat\n"},
    {"grpo", "Train a chat model on rewards for its own answers",
     "model:\n"
     "  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct # or a Hugging Face folder\n"
     "  lora_params: {r: 16, alpha: 32} # without this, all weights train: lower the rate to 1e-6\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: grpo\n"
     "  # Or exact_match, json, {pattern: '...'}, {command: [python3, reward.py]}, or a list\n"
     "  reward: number # 1 if the completion's last number is the row's answer\n"
     "  generations: 8 # completions for each prompt\n"
     "  # beta: 0.04 # keeps the model near its start\n"
     "  log_completions: true # to run/completions.jsonl: read what is being rewarded\n"
     "optimizer:\n"
     "  learning_rate: 1e-4\n"
     "  warmup: 0.05 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  data_dir: prompts.jsonl # prompt, as a text or messages; other columns go to the reward\n"
     "  # columns: {prompt: question, answer: solution} # for any other names\n"
     "  max_tokens: 128 # in a completion\n"
     "  validation_split: 0.1 # held out to evaluate on\n"
     "  batch_size: 4 # prompts\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  log_steps: 1\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: reward\n"
     "# Then: trainhost generate run --chat\n"},
    {"classify", "Fine-tune BERT to label the rows of a table",
     "model:\n"
     "  pretrained: hf://google-bert/bert-base-uncased # or a language model, or its folder\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: classify\n"
     "optimizer:\n"
     "  learning_rate: 5e-5\n"
     "  warmup: 0.1 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  data_dir: train.csv # or TSV, JSON, JSON Lines, Parquet or xlsx\n"
     "  text_columns: text # or a list of two, for pairs\n"
     "  label_column: label\n"
     "  validation_split: 0.1 # held out to evaluate on; or add eval_input: {data_dir: dev.csv}\n"
     "  batch_size: 32\n"
     "runconfig:\n"
     "  num_epochs: 3\n"
     "  log_steps: 10\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: accuracy\n"
     "# Then: trainhost predict run new.csv\n"},
    {"embed", "Fine-tune an embedding model for search, on pairs of texts",
     "model:\n"
     "  pretrained: hf://sentence-transformers/all-MiniLM-L6-v2 # or any encoder or decoder\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: embed\n"
     "  # dimensions: [384, 128, 64] # Matryoshka sizes, so that embeddings can be cut short\n"
     "optimizer:\n"
     "  learning_rate: 2e-5\n"
     "  eps: 1e-8 # as in PyTorch\n"
     "  warmup: 0.1 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  # The columns anchor, positive and any negative; or sentence1, sentence2 and score\n"
     "  data_dir: pairs.jsonl\n"
     "  # columns: {anchor: question, positive: answer} # for any other names\n"
     "  validation_split: 0.1 # of the anchors, held out to evaluate on\n"
     "  batch_size: 64 # the batch's other rows are the negatives, so more is better\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  log_steps: 10\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: ndcg@10 # for scored pairs, spearman\n"
     "# Then: trainhost predict run texts.txt --output embeddings.npy\n"},
    {"rerank", "Fine-tune a cross-encoder to score passages for a query",
     "model:\n"
     "  pretrained: hf://cross-encoder/ms-marco-MiniLM-L6-v2 # or any encoder or decoder\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: rerank\n"
     "optimizer:\n"
     "  learning_rate: 2e-5\n"
     "  eps: 1e-8 # as in PyTorch\n"
     "  warmup: 0.1 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  data_dir: judged.jsonl # the columns query, passage and label, which is from 0 to 1\n"
     "  # columns: {query: question, passage: answer, label: relevant} # for any other names\n"
     "  validation_split: 0.1 # of the queries, held out to evaluate on\n"
     "  batch_size: 16\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  log_steps: 10\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: ndcg@10\n"
     "# Then: trainhost predict run candidates.csv --output scored.csv\n"},
    {"tag", "Fine-tune BERT to find entities in text",
     "model:\n"
     "  pretrained: hf://google-bert/bert-base-cased # or any encoder or decoder\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: tag\n"
     "optimizer:\n"
     "  learning_rate: 5e-5\n"
     "  eps: 1e-8 # as in PyTorch\n"
     "  warmup: 0.1 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  # A CoNLL file; or rows with the columns tokens and tags, or text and entities\n"
     "  data_dir: train.conll\n"
     "  validation_split: 0.1 # held out to evaluate on; or add eval_input: {data_dir: dev.conll}\n"
     "  batch_size: 16\n"
     "runconfig:\n"
     "  num_epochs: 3\n"
     "  log_steps: 10\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: f1\n"
     "# Then: trainhost predict run new.txt\n"},
    {"dpo", "Tune a chat model on pairs of a better and a worse answer",
     "model:\n"
     "  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct # or a Hugging Face folder\n"
     "  lora_params: {r: 16, alpha: 32} # without this, all weights train: lower the rate to 1e-6\n"
     "  mixed_precision: true # bf16 matmuls, where the hardware has them\n"
     "objective:\n"
     "  name: dpo\n"
     "  beta: 0.1 # higher keeps the model nearer to how it started\n"
     "optimizer:\n"
     "  learning_rate: 5e-5\n"
     "  eps: 1e-8 # as in PyTorch\n"
     "  warmup: 0.1 # of the steps\n"
     "  decay: linear\n"
     "  max_gradient_norm: 1\n"
     "train_input:\n"
     "  # The columns prompt, chosen and rejected, as texts or messages; or LLaMA-Factory's or "
     "HH's\n"
     "  data_dir: preferences.jsonl\n"
     "  # columns: {prompt: question, chosen: better, rejected: worse} # for any other names\n"
     "  max_sequence_length: 1024 # tokens of a prompt and one answer; the log says what is cut\n"
     "  validation_split: 0.1 # held out to evaluate on\n"
     "  batch_size: 8 # pairs\n"
     "runconfig:\n"
     "  num_epochs: 1\n"
     "  eval_frequency: 0.25 # of the run\n"
     "  best_metric: loss\n"
     "# First, to see what is compared: trainhost preview params.yaml\n"
     "# Then: trainhost generate run --chat\n"},
    {"multiple_choice", "Score a language model on questions with choices, such as HellaSwag",
     "model:\n"
     "  pretrained: hf://HuggingFaceTB/SmolLM2-135M # or a Hugging Face folder\n"
     "  # For a run's model, give the folder that trainhost export RUN --to FOLDER writes\n"
     "objective:\n"
     "  name: multiple_choice\n"
     "eval_input: # this section also fits in the params of any language model's training\n"
     "  # The columns prompt, choices and label (a place, letter or text); or HellaSwag's own\n"
     "  data_dir: questions.jsonl\n"
     "  # columns: {prompt: question, choices: [A, B, C, D], label: answer} # for any other names\n"
     "  batch_size: 8\n"
     "# For each row's choice: trainhost predict MODEL questions.jsonl\n",
     .only_evaluates = true},
};

static th_status print_help(void)
{
    puts("usage: trainhost init TASK [FILE]\n\n"
         "Writes a params file to start from: params.yaml, or FILE. It never replaces one.\n");
    for (int i = 0; i < TH_COUNT(tasks); i++)
        printf("  %-16s %s\n", tasks[i].name, tasks[i].summary);
    return TH_OK;
}

/* So that the command can be pasted, whatever the file's name. */
static void print_shell_word(const char *word)
{
    bool quoted = false;
    for (const char *c = word; *c; c++)
        quoted |= !isalnum((unsigned char)*c) && !strchr("_-./", *c);
    fputs(quoted ? "'" : "", stdout);
    for (const char *c = word; *c; c++)
        printf(*c == '\'' ? "'\\%c'" : "%c", iscntrl((unsigned char)*c) ? '?' : *c);
    fputs(quoted ? "'" : "", stdout);
}

static th_status write_params(const struct task *task, const char *path, th_error *error)
{
    FILE *file = fopen(path, "wxe");
    if (!file && errno == EEXIST)
        return th_fail(error, TH_BAD_INPUT, "%s: is there already; name another file after %s",
                       path, task->name);
    if (!file)
        return th_fail_errno(error, TH_BAD_INPUT, path, "create");
    fprintf(file, "# %s. trainhost --help SECTION lists a section's keys.\n%s", task->summary,
            task->params);
    if (fclose(file) != 0) {
        th_fail_errno(error, TH_FAILED, path, "write");
        remove(path);
        return TH_FAILED;
    }
    fputs("Wrote ", stdout);
    print_shell_word(path);
    printf(". In it, point data_dir at your data, and run: trainhost %s ",
           task->only_evaluates ? "eval" : "train");
    print_shell_word(path);
    puts(" -o run");
    return TH_OK;
}

static th_status run(const th_host *host, char *const *arguments, int *exit_status, th_error *error)
{
    (void)host, (void)exit_status;
    int count = 0;
    for (; arguments[count]; count++)
        if (strcmp(arguments[count], "--help") == 0 || strcmp(arguments[count], "-h") == 0)
            return print_help();
    const char *path = count == 2 ? arguments[1] : "params.yaml";
    for (int i = 0; i < TH_COUNT(tasks) && count >= 1 && count <= 2 && path[0] != '-'; i++)
        if (strcmp(arguments[0], tasks[i].name) == 0)
            return write_params(&tasks[i], path, error);
    return th_fail(error, TH_BAD_INPUT, "usage: trainhost init " OPERANDS);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_command_table table = {{TH_PLUGIN_HEADER(th_command_table, TH_PLUGIN_COMMAND),
                                            .name = "init",
                                            .summary = "write a params file to start from"},
                                           run,
                                           "TASK [FILE]"};
    return &table.plugin;
}
