model: {name: gpt2, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 8}
optimizer: {learning_rate: 0.01}
train_input: {data_dir: text.txt, tokenizer: tokenizer.json, batch_size: 2}
eval_input: {data_dir: text.txt}
runconfig: {max_steps: 4, checkpoint_steps: 2}
