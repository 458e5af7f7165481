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

INTRODUCTION = """\
# Families

A family is one Hugging Face `model_type`. Each can be [imported and exported](huggingface.md), and
trained in full or with LoRA; decoders also generate. `trainhost families` prints the first four
columns from the families' own tables, and `tests/e2e/families.py` writes this page.

`scripts/test-peer` compares every family with transformers in fp32, on tiny random models. Where
the last column names a published model, its real weights must also give transformers' loss or
embeddings, and for a decoder its first 32 greedy tokens. An objective for which no class is listed
trains, but transformers has no class to export it as.
"""


def installed_families() -> list[dict[str, Any]]:
    return json.loads(trainhost("families", "--json").stdout)


def page() -> str:
    header, rule, *rows = trainhost("families").stdout.splitlines()
    lines = [INTRODUCTION, f"{header} Checked with |", f"{rule}---|"]
    for family, row in zip(installed_families(), rows, strict=True):
        name = REAL_WEIGHTS.get(family["model_type"])
        lines.append(f"{row} {f'`{name}`' if name else 'tiny random weights only'} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
