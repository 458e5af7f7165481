# The mlp workload of torch_speed.py.
model:
  name: fc_mnist
  hidden_sizes: [256, 256]

optimizer:
  optimizer_type: AdamW
  learning_rate: 1e-4
  weight_decay: 0.01
  eps: 1e-8
  eps_after_correction: true
  max_gradient_norm: 1

train_input:
  data_processor: SyntheticDataProcessor
  batch_size: 128

runconfig:
  checkpoint_steps: 0
