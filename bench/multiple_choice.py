#!/usr/bin/env python3
"""HellaSwag's scoring beside lm-evaluation-harness: each whole process's time, memory and scores.

Run it from the repository's root, with a Python that has lm_eval.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from qlora import ROOT, SMALL, TRAINHOST, run

METRICS = ("acc", "acc_norm")
CONTEXT_WORDS, ENDING_WORDS = 40, 20
BATCH = 8


def made_up(count: int) -> list[dict[str, Any]]:
    """A stretch of the example's chats, then what follows it and three stretches from elsewhere."""
    chats = map(json.loads, (ROOT / "examples" / "calendar.jsonl").read_text().splitlines())
    words = " ".join(chat["messages"][0]["content"] for chat in chats).split()
    dice, rows = random.Random(0), []
    for _ in range(count):
        starts = dice.sample(range(CONTEXT_WORDS, len(words) - ENDING_WORDS), 4)
        label = dice.randrange(4)
        context = " ".join(words[starts[label] - CONTEXT_WORDS : starts[label]])
        endings = [" ".join(words[start : start + ENDING_WORDS]) for start in starts]
        rows.append(
            {"activity_label": "Plans", "ctx_a": context, "ctx_b": "", "ctx": context}
            | {"endings": endings, "label": label}
        )
    return rows


def ours(options: argparse.Namespace, file: Path) -> tuple[dict[str, float], float]:
    params = {
        "model": {"pretrained": f"hf://{options.model}"},
        "eval_input": {"data_dir": str(file), "batch_size": BATCH},
    }
    path, out = file.with_name("params.yaml"), file.with_name("ours")
    path.write_text(json.dumps(params))
    _, peak = run([options.trainhost, "eval", path, "-o", out])
    return json.loads((out / "metrics.jsonl").read_text().splitlines()[-1]), peak


def theirs(options: argparse.Namespace, file: Path) -> tuple[dict[str, float], float]:
    printed, peak = run([sys.executable, __file__, "--model", options.model, "--peer", file])
    return json.loads(printed.splitlines()[-1]), peak


def peer(model: str, file: Path) -> None:
    """Their own task, on a local file. Its batch has as many sequences as ours."""
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks.hellaswag.utils import process_docs

    config = {
        "task": "hellaswag",
        "output_type": "multiple_choice",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": str(file), "cache_dir": str(file.with_name("datasets"))},
        "test_split": "train",
        "process_docs": process_docs,
        "doc_to_text": "{{query}}",
        "doc_to_target": "{{label}}",
        "doc_to_choice": "choices",
        "metric_list": [{"metric": name} for name in METRICS],
    }
    results = lm_eval.simple_evaluate(
        HFLM(model, dtype="float32", device="cpu", batch_size=4 * BATCH),
        tasks=[ConfigurableTask(config=config)],
        bootstrap_iters=0,
    )["results"]["hellaswag"]
    print("\n" + json.dumps({name: results[f"{name},none"] for name in METRICS}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainhost", type=Path, default=TRAINHOST)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--data", type=Path, help="hellaswag_val.jsonl; made-up rows if unset")
    parser.add_argument("--rows", type=int, default=100, help="the first so many")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        peer(options.model, options.peer)
        return
    lines = options.data.read_text().splitlines() if options.data else None
    lines = lines or [json.dumps(row) for row in made_up(options.rows)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.jsonl")
        file.write_text("\n".join(lines[: options.rows]) + "\n")
        for name, side in (("trainhost", ours), ("lm-evaluation-harness", theirs)):
            started = time.monotonic()
            scores, peak = side(options, file)
            figures = " | ".join(f"{scores[metric]:.4f}" for metric in METRICS)
            print(f"| {name} | {time.monotonic() - started:.1f} | {peak:.2f} | {figures} |")


if __name__ == "__main__":
    main()
