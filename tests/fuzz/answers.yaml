model: {name: gpt2, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 16}
objective: {name: grpo, reward: [number, exact_match], generations: 2}
optimizer: {learning_rate: 0.1}
train_input: {data_dir: rows, batch_size: 1, max_tokens: 2}
runconfig: {max_steps: 1}
