# The bert-base workload of torch_speed.py.
model:
  name: bert/classifier
  preset: bert-base
  num_labels: 2
  dropout_rate: 0
  attention_dropout_rate: 0
  task_dropout: 0

optimizer:
  optimizer_type: AdamW
  learning_rate: 1e-4
  weight_decay: 0.01
  eps: 1e-8
  eps_after_correction: true
  max_gradient_norm: 1

train_input:
  data_processor: SyntheticDataProcessor
  batch_size: 8
  max_sequence_length: 128

runconfig:
  checkpoint_steps: 0
