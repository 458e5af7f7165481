model: {name: gpt2, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 32}
objective: {name: multiple_choice}
optimizer: {learning_rate: 0.01}
train_input: {data_dir: rows, batch_size: 1}
runconfig: {max_steps: 1}
