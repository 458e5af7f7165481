model: {pretrained: model}
optimizer: {learning_rate: 0.1}
train_input: {data_processor: SyntheticDataProcessor, batch_size: 2}
runconfig: {max_steps: 1}
