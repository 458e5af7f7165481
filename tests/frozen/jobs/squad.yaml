model: {name: bert/qa, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 16}
optimizer: {learning_rate: 0.01}
train_input: {data_dir: squad.json, tokenizer: vocab.txt, batch_size: 2}
eval_input: {data_dir: squad.json}
runconfig: {max_steps: 4, checkpoint_steps: 2}
