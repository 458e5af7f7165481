# Teaches a small model to pick the largest or the smallest of some numbers.
# docs/guides/multiple-choice.md walks through it.
# The rows of comparisons.jsonl are made up, from one sentence pattern.
model:
  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  lora_params: {r: 16, alpha: 32}
  mixed_precision: true
objective: {name: multiple_choice}
optimizer: {learning_rate: 1e-3, warmup: 2, decay: linear, max_gradient_norm: 1}
train_input: {data_dir: examples/comparisons.jsonl, validation_split: 0.25, batch_size: 8}
runconfig: {num_epochs: 1, eval_frequency: 0.5, best_metric: acc}
