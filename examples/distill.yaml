# A small Llama learns from SmolLM2 on a few pages of Tiny Shakespeare: input.txt from
# github.com/karpathy/char-rnn, under data/tinyshakespeare. Put it in the current folder.
# docs/guides/distillation.md walks through it.
model:
  name: llama
  num_hidden_layers: 2
  num_heads: 2
  hidden_size: 64
  filter_size: 192
  max_position_embeddings: 64
  share_embedding_weights: false
  mixed_precision: true
objective:
  name: distill
  teacher: hf://HuggingFaceTB/SmolLM2-135M-Instruct
optimizer: {learning_rate: 3e-3, warmup: 0.1, decay: linear, max_gradient_norm: 1}
train_input:
  data_dir: input.txt
  data_subset: 0.01-0.03
  tokenizer: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  batch_size: 4
eval_input: {data_dir: input.txt, data_subset: 0.03-0.035, batch_size: 8}
runconfig: {max_steps: 200, log_steps: 20, eval_frequency: 0.5, best_metric: perplexity}
