# A better search model from pairs of a question and the passage that answers it.
# docs/guides/embeddings.md walks through it.
model: {pretrained: hf://sentence-transformers/all-MiniLM-L6-v2, mixed_precision: true}
objective: {name: embed}
optimizer: {learning_rate: 2e-5, eps: 1e-8, warmup: 0.1, decay: linear, max_gradient_norm: 1}
train_input:
  data_dir: pairs.jsonl # with the columns anchor and positive
  batch_size: 32
eval_input: {data_dir: held-out.jsonl}
runconfig: {num_epochs: 1, log_steps: 10}
