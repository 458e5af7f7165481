# The three plugins of this folder together: a small model learns to add, and is tested on sums that
# it has not seen. Build them, and then:
#
#     export TRAINHOST_PLUGIN_PATH=FOLDER_OF_THE_PLUGINS
#     trainhost --params sums.yaml -o sums
#     trainhost generate sums --prompt 27+58= --temperature 0
model:
  name: ngram
  context_size: 9

optimizer:
  optimizer_type: AdamW
  learning_rate: 1e-2
  warmup: 50
  decay: cosine
  weight_decay: 0.1

train_input:
  data_processor: SumsDataProcessor
  digits: 2
  data_subset: 0.0-0.9
  max_sequence_length: 9
  batch_size: 64

eval_input:
  data_subset: 0.9-1.0
  max_sequence_length: 9

runconfig:
  max_steps: 900
  log_steps: 100
  eval_frequency: 300
  backup_dir: sums-backup
