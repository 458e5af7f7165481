#!/usr/bin/env python3
"""Score and time `trainhost predict` on a SQuAD 1.1 file, beside transformers on the same windows.

Both times include loading the model, in fp32. That of transformers leaves out Python's imports.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from huggingface_hub import snapshot_download
from transformers.data.metrics.squad_metrics import compute_exact, compute_f1

TRAINHOST = Path(__file__).resolve().parents[1] / "build/release/install/bin/trainhost"
LENGTH, STRIDE, LONGEST_ANSWER, BATCH = 384, 128, 30, 32

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    return [
        entry | {"context": paragraph["context"]}
        for article in json.loads(path.read_bytes())["data"]
        for paragraph in article["paragraphs"]
        for entry in paragraph["qas"]
    ]


def ask_trainhost(name: str, rows: list[Row]) -> list[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
        file.flush()
        command = [str(TRAINHOST), "predict", f"hf://{name}", file.name]
        for key, value in ("max_sequence_length", LENGTH), ("doc_stride", STRIDE):
            command += [f"--{key}", str(value)]
        output = subprocess.check_output(command)
    return [json.loads(line)["answer"] for line in output.splitlines()]


def best_span(window: Any, starts: torch.Tensor, ends: torch.Tensor) -> tuple[float, int, int]:
    """Its score, and its first and end characters in the context."""
    first, count = window.sequence_ids.index(1), window.sequence_ids.count(1)
    scores = starts[first : first + count, None] + ends[None, first : first + count]
    allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(LONGEST_ANSWER - 1)
    start, end = divmod(int(scores.masked_fill(~allowed, -torch.inf).argmax()), count)
    offsets = window.offsets[first:]
    return float(scores[start, end]), offsets[start][0], offsets[end][1]


def ask_transformers(name: str, rows: list[Row]) -> list[str]:
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForQuestionAnswering.from_pretrained(name, dtype=torch.float32)
    encoded = tokenizer(
        [row["question"].lstrip() for row in rows],
        [row["context"] for row in rows],
        truncation="only_second",
        max_length=LENGTH,
        stride=STRIDE,
        return_overflowing_tokens=True,
    )
    owners = encoded.pop("overflow_to_sample_mapping")
    # Windows of like length go together, so that little time goes on padding.
    order = sorted(range(len(owners)), key=lambda window: len(encoded["input_ids"][window]))
    spans: list[list[tuple[float, int, int]]] = [[] for _ in rows]
    for first in range(0, len(order), BATCH):
        batch = order[first : first + BATCH]
        fields = {key: [values[window] for window in batch] for key, values in encoded.items()}
        with torch.inference_mode():
            output = model(**tokenizer.pad(fields, return_tensors="pt"))
        for window, starts, ends in zip(batch, output.start_logits, output.end_logits, strict=True):
            spans[owners[window]].append(best_span(encoded[window], starts, ends))
    return [row["context"][slice(*max(found)[1:])] for row, found in zip(rows, spans, strict=True)]


def percentage(metric: Any, rows: list[Row], answers: list[str]) -> float:
    marks = [
        max(metric(gold["text"], answer) for gold in row["answers"])
        for row, answer in zip(rows, answers, strict=True)
    ]
    return 100 * sum(marks) / len(marks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("file", type=Path)
    parser.add_argument("--questions", type=int, metavar="N", help="only the first N")
    options = parser.parse_args()
    rows = read_rows(options.file)[: options.questions]
    snapshot_download(options.model, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    results = []
    for side, ask in ("trainhost", ask_trainhost), ("transformers", ask_transformers):
        started = time.monotonic()
        answers = ask(options.model, rows)
        seconds = time.monotonic() - started
        f1, exact = (percentage(metric, rows, answers) for metric in (compute_f1, compute_exact))
        print(f"{side:12}  F1 {f1:6.2f}  exact match {exact:6.2f}  {seconds:7.1f} s", flush=True)
        results.append(answers)
    same = sum(ours == theirs for ours, theirs in zip(*results, strict=True))
    print(f"{same} of {len(rows)} answers are the same")


if __name__ == "__main__":
    main()
