# A cross-encoder from a table with the columns query, passage and label.
# docs/guides/reranker.md walks through it.
model: {pretrained: hf://cross-encoder/ms-marco-MiniLM-L6-v2, mixed_precision: true}
objective: {name: rerank}
optimizer: {learning_rate: 2e-5, eps: 1e-8, warmup: 0.1, decay: linear, max_gradient_norm: 1}
train_input:
  data_dir: judged.csv
  validation_split: 0.1 # of the queries
  batch_size: 16
runconfig: {num_epochs: 1, log_steps: 10, eval_frequency: 0.25, best_metric: ndcg@10}
