# The llama-135m workload of torch_speed.py.
model:
  name: llama
  preset: llama-135m

optimizer:
  optimizer_type: AdamW
  learning_rate: 1e-4
  weight_decay: 0.01
  eps: 1e-8
  eps_after_correction: true
  max_gradient_norm: 1

train_input:
  data_processor: SyntheticDataProcessor
  batch_size: 4
  max_sequence_length: 256

runconfig:
  checkpoint_steps: 0
