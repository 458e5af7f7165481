"""The installed families, and the published models that the peer tests check them with.

usage: python families.py > docs/reference/families.md
"""

import json
from typing import Any

from harness import trainhost

# tests/peer/test_real_weights.py runs each against transformers, and checks its model_type.
REAL_WEIGHTS = {
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "granitemoe": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "gpt_neox": "EleutherAI/pythia-70m",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
}

# llama.cpp's name for each. test_families_page.py and tests/peer/test_gguf_models.py check them.
GGUF_ARCHITECTURES = {
    "bert": "bert",
    "distilbert": "bert",
    "gemma2": "gemma2",
    "gemma3_text": "gemma3",
    "gpt2": "gpt2",
    "gpt_neox": "gptneox",
    "granite": "granite",
    "granitemoe": "granitemoe",
    "llama": "llama",
    "mistral": "llama",
    "mixtral": "llama",
    "olmo2": "olmo2",
    "phi3": "phi3",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_5_text": "qwen35",
    "qwen3_moe": "qwen3moe",
    "roberta": "bert",
    "smollm3": "smollm3",
    "xlm-roberta": "bert",
}

INTRODUCTION = """\
# Families

A family is one Hugging Face `model_type`. Each can be [imported and exported](huggingface.md), and
trained in full or with LoRA; decoders also generate. `trainhost families` prints the first four
columns from the families' own tables, and `tests/e2e/families.py` writes this page. The GGUF column
has llama.cpp's name for the architecture that a [GGUF export](gguf.md) gets.

`scripts/test-peer` compares every family with transformers in fp32, on tiny random models. Where
the last column names a published model, its real weights must also give transformers' loss or
embeddings, and for a decoder its first 32 greedy tokens. An objective for which no class is listed
trains, but transformers has no class to export it as.
"""


def installed_families() -> list[dict[str, Any]]:
    return json.loads(trainhost("families", "--json").stdout)


def page() -> str:
    header, rule, *rows = trainhost("families").stdout.splitlines()
    lines = [INTRODUCTION, f"{header} GGUF | Checked with |", f"{rule}---|---|"]
    for family, row in zip(installed_families(), rows, strict=True):
        name = REAL_WEIGHTS.get(family["model_type"])
        architecture = GGUF_ARCHITECTURES.get(family["model_type"])
        row += f" `{architecture}` |" if architecture else " no |"
        lines.append(f"{row} {f'`{name}`' if name else 'tiny random weights only'} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
