# Teaches a small chat model to answer a customer from an order's record, and not to guess.
# docs/guides/preferences.md walks through it.
# The rows of orders.jsonl are made up, from sentence patterns.
model:
  pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  lora_params: {r: 16, alpha: 32}
  mixed_precision: true
objective: {name: dpo, beta: 0.1}
optimizer: {learning_rate: 7e-4, eps: 1e-8, warmup: 2, decay: linear, max_gradient_norm: 1}
train_input: {data_dir: examples/orders.jsonl, validation_split: 0.2, batch_size: 8}
runconfig: {num_epochs: 1, eval_frequency: 0.5, best_metric: loss}
