model: {name: gpt2, lora_params: {r: 1}, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 48}
optimizer: {learning_rate: 0.01}
train_input: {data_processor: ChatDataProcessor, data_dir: chats.jsonl, chat_template: plain, batch_size: 2}
runconfig: {max_steps: 4, checkpoint_steps: 2}
