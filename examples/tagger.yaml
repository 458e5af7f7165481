# Named entities from CoNLL files, here WNUT-17's: github.com/leondz/emerging_entities_17
# docs/guides/tagger.md walks through it.
model: {pretrained: hf://distilbert/distilbert-base-uncased, mixed_precision: true}
objective: {name: tag}
optimizer: {learning_rate: 1e-4, eps: 1e-8, warmup: 0.1, decay: linear, max_gradient_norm: 1}
train_input: {data_dir: wnut17train.conll, batch_size: 16}
eval_input: {data_dir: emerging.dev.conll}
runconfig: {num_epochs: 1, log_steps: 10, best_metric: f1}
