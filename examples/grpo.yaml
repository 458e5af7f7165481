# Teaches a small chat model, by reward alone, to answer word problems briefly and rightly.
# docs/guides/grpo.md walks through it.
# The rows of sums.jsonl are made up, from sentence patterns.
model:
  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  lora_params: {r: 16, alpha: 32}
  mixed_precision: true
objective: {name: grpo, reward: number, generations: 8}
optimizer: {learning_rate: 5e-4, warmup: 2, decay: linear, max_gradient_norm: 1}
train_input: {data_dir: examples/sums.jsonl, validation_split: 0.2, batch_size: 4, max_tokens: 16}
runconfig: {max_steps: 20, log_steps: 1, eval_frequency: 0.5, best_metric: reward}
