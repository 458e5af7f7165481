# Tokenizers that a tokenizer.json describes.
