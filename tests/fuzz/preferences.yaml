model: {name: gpt2, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 256}
objective: {name: dpo}
train_input: {data_dir: rows, batch_size: 1, cache_dir: out, chat_template: chatml, max_lost_share: 1}
