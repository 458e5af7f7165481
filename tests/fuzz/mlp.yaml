model: {name: fc_mnist, depth: 1, hidden_size: 4}
optimizer: {learning_rate: 0.01}
train_input: {data_dir: ., batch_size: 2}
runconfig: {max_steps: 1}
