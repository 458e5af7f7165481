# QLoRA on Llama 3 8B's shape, for a 12 GB card. Size it with --backend cuda --compile_only.
model:
  name: llama
  preset: llama3-8b
  mixed_precision: true
  quantize: nf4
  lora_params: {r: 16, alpha: 32}

optimizer:
  learning_rate: 1e-4
  max_gradient_norm: 1

train_input:
  data_processor: SyntheticDataProcessor
  batch_size: 8
  max_sequence_length: 2048

cuda:
  memory: 12GB

runconfig:
  max_steps: 20
  checkpoint_steps: 0
