model: {name: gpt2, hidden_size: 4, num_heads: 1, num_hidden_layers: 1, filter_size: 4, max_position_embeddings: 512}
eval_input: {data_processor: PromptDataProcessor, data_dir: rows, chat_template: chatml-tools, batch_size: 1}
runconfig: {mode: eval}
