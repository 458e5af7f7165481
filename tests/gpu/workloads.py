"""The jobs that users run, on made-up rows and random weights, so that nothing is downloaded."""

import array
import json
import math
import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Params = dict[str, Any]

BATCHES = 16  # in a file of rows; all have the same lengths
OPTIMIZER = {"optimizer_type": "AdamW", "learning_rate": 1e-4, "max_gradient_norm": 1}


@dataclass
class Size:
    layers: int
    width: int
    heads: int
    filter: int
    vocabulary: int
    rows: int
    shortest: int
    longest: int

    def lengths(self) -> list[int]:
        span = self.longest - self.shortest
        return [self.shortest + span * row // (self.rows - 1) for row in range(self.rows)]


# "tiny" is for the emulator, and "small" for comparing with cpu. "full" is Llama 3.2 1B or
# BERT-base.
LLAMA = {
    "tiny": Size(1, 32, 4, 48, 264, 4, 6, 12),
    "small": Size(2, 256, 4, 768, 264, 8, 20, 300),
    "full": Size(16, 2048, 32, 8192, 128256, 16, 200, 840),
}
BERT = {
    "tiny": Size(1, 16, 2, 48, 264, 4, 4, 10),
    "small": Size(2, 256, 4, 768, 264, 8, 20, 200),
    "full": Size(12, 768, 12, 3072, 30522, 256, 32, 224),
}


def write_rows(path: Path, rows: list[Params]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows) * BATCHES)
    return str(path)


def texts(size: Size) -> list[str]:
    letters = random.Random(1)
    return ["".join(letters.choices(string.ascii_lowercase, k=count)) for count in size.lengths()]


def llama_shapes(size: Size, groups: int) -> dict[str, list[int]]:
    width, shared = size.width, size.width // size.heads * groups
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    layer |= {f"self_attn.{name}_proj": [width, width] for name in "qo"}
    layer |= {f"self_attn.{name}_proj": [shared, width] for name in "kv"}
    layer |= {f"mlp.{name}_proj": [size.filter, width] for name in ("gate", "up")}
    layer |= {"mlp.down_proj": [width, size.filter]}
    shapes = {"embed_tokens": [size.vocabulary, width], "norm": [width]}
    shapes |= {f"layers.{n}.{name}": layer[name] for n in range(size.layers) for name in layer}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def write_safetensors(path: Path, shapes: dict[str, list[int]]) -> None:
    """In bf16. Gains are 1. A matrix goes round one pool of random numbers, whose size is prime so
    that its rows differ: drawing a billion would take Python many minutes."""
    draws, pool_size = random.Random(2), 262_147
    normal = array.array("f", (draws.gauss(0, 0.02) for _ in range(pool_size)))
    pool = array.array("H", normal.tobytes())[1::2].tobytes()
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header | {"__metadata__": {"format": "pt"}}).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            turn = 2 * draws.randrange(pool_size)
            source = pool[turn:] + pool[:turn] if len(shape) == 2 else b"\x80\x3f" * shape[0]
            whole, rest = divmod(2 * math.prod(shape), len(source))
            file.writelines([source] * whole + [source[:rest]])


def transformers_config(size: Size) -> Params:
    return {
        "num_hidden_layers": size.layers,
        "hidden_size": size.width,
        "num_attention_heads": size.heads,
        "intermediate_size": size.filter,
        "vocab_size": size.vocabulary,
    }


def params_for(model: Params, data: Params, size: Size) -> Params:
    return {
        "model": model,
        "optimizer": OPTIMIZER,
        "train_input": data | {"tokenizer": "bytes", "batch_size": size.rows, "shuffle": False},
        "runconfig": {"max_steps": 10, "log_steps": 1, "checkpoint_steps": 0},
    }


def lora(folder: Path, scale: str) -> Params:
    """A Llama with adapters of rank 16, on packed prompts and completions."""
    size, groups = LLAMA[scale], LLAMA[scale].heads // 4
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    config_numbers = {"num_key_value_heads": groups, "max_position_embeddings": 1024}
    settings = {"tie_word_embeddings": True, "rms_norm_eps": 1e-5, "use_cache": False}
    whole = config | config_numbers | settings | transformers_config(size)
    (folder / "config.json").write_text(json.dumps(whole))
    write_safetensors(folder / "model.safetensors", llama_shapes(size, groups))
    rows = [{"prompt": t[: len(t) // 4], "completion": t[len(t) // 4 :]} for t in texts(size)]
    data = {"data_dir": write_rows(folder / "rows.jsonl", rows), "chat_template": "plain"}
    model = {"pretrained": str(folder), "lora_params": {"r": 16, "alpha": 32}}
    return params_for(model, data, size)


def qlora(folder: Path, scale: str) -> Params:
    """The same on NF4 weights."""
    params = lora(folder, scale)
    return params | {"model": params["model"] | {"quantize": "nf4"}}


def classifier(folder: Path, scale: str) -> Params:
    """A BERT with its usual dropout of 0.1, on texts of uneven length."""
    size = BERT[scale]
    config = {"model_type": "bert"} | transformers_config(size)
    (folder / "config.json").write_text(json.dumps(config))
    rows = [{"text": text, "label": row % 2} for row, text in enumerate(texts(size))]
    data = {"data_dir": write_rows(folder / "rows.jsonl", rows), "max_sequence_length": 512}
    model = {"name": "bert/classifier", "num_hidden_layers": size.layers, "num_heads": size.heads}
    model |= {"hidden_size": size.width, "filter_size": size.filter, "vocab_size": size.vocabulary}
    return params_for(model, data | {"text_columns": "text", "label_column": "label"}, size)


FINE_TUNES = {"lora": lora, "qlora": qlora, "classifier": classifier}
