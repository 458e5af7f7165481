model: {name: gpt2, vocab_size: 16, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 4}
optimizer: {optimizer_type: sgd, learning_rate: 0.1, momentum: 0.9}
train_input: {data_processor: TokenDataProcessor, data_dir: tokens.bin, batch_size: 2}
runconfig: {max_steps: 4, checkpoint_steps: 2}
