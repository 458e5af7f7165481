model: {name: bert/classifier, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 8}
optimizer: {learning_rate: 0.01}
train_input: {data_dir: table.csv, tokenizer: vocab.txt, text_columns: text, label_column: label, batch_size: 2}
eval_input: {data_dir: table.csv}
runconfig: {max_steps: 4, checkpoint_steps: 2, eval_frequency: 2, best_metric: f1}
