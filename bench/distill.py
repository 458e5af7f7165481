#!/usr/bin/env python3
"""Distillation: its speed beside TRL's GKDTrainer, and its gain over training on the labels alone.

Both parts read Tiny Shakespeare's input.txt. `speed` needs a Python that has trl and peft.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from qlora import ALPHA, RANK, ROOT, TRAINHOST, run

Params = dict[str, Any]
STUDENT, TEACHER = "distilbert/distilgpt2", "openai-community/gpt2"
RATE = 5e-5
IGNORED = -100
TEST_SUBSET = "0.035-0.06"  # after the example's training and validation text


def read_metrics(model_dir: Path) -> list[Params]:
    return [json.loads(line) for line in (model_dir / "metrics.jsonl").read_text().splitlines()]


# ---- Speed


def timed_params(options: argparse.Namespace, lora: bool) -> Params:
    """What TRL does by default: fp32, no dropout, and the teacher alone."""
    model: Params = {"pretrained": f"hf://{STUDENT}"}
    model |= {f"{part}dropout_rate": 0 for part in ("", "attention_", "embedding_")}
    data = {"data_dir": str(options.text), "max_sequence_length": options.length, "shuffle": False}
    optimizer = {"learning_rate": RATE, "eps": 1e-8, "eps_after_correction": True}
    return {
        "model": model | ({"lora_params": {"r": RANK, "alpha": ALPHA}} if lora else {}),
        "objective": {"name": "distill", "teacher": f"hf://{TEACHER}", "teacher_weight": 1},
        "optimizer": optimizer | {"max_gradient_norm": 1},
        "train_input": data | {"batch_size": options.rows},
        "runconfig": {"max_steps": options.steps, "log_steps": 1},
    }


def run_trl(options: argparse.Namespace) -> None:
    """Trains on the same windows of the text, saves, and leaves a metrics.jsonl."""
    import datasets
    import peft
    import transformers as hf
    from trl.experimental.gkd import GKDConfig, GKDTrainer

    params = json.loads((options.folder / "params.json").read_text())
    data, output = params["train_input"], options.folder / "out"
    tokenizer, length = hf.AutoTokenizer.from_pretrained(STUDENT), data["max_sequence_length"]
    ids = tokenizer(Path(data["data_dir"]).read_text())["input_ids"]
    windows = [ids[start : start + length + 1] for start in range(0, len(ids) - length, length)]
    # Nothing predicts a window's first token, but TRL's mean would count it.
    rows = [
        {"input_ids": each, "attention_mask": [1] * len(each), "labels": [IGNORED, *each[1:]]}
        for each in windows
    ]
    arguments = GKDConfig(
        str(output),
        lmbda=0,
        beta=0,
        per_device_train_batch_size=data["batch_size"],
        train_sampling_strategy="sequential",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_steps=params["runconfig"]["max_steps"],
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
    )
    lora = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    trainer = GKDTrainer(
        hf.AutoModelForCausalLM.from_pretrained(STUDENT, dtype="float32"),
        hf.AutoModelForCausalLM.from_pretrained(TEACHER, dtype="float32"),
        arguments,
        data_collator=hf.default_data_collator,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=lora if "lora_params" in params["model"] else None,
    )
    trainer.train()
    lines = (json.dumps(line) + "\n" for line in trainer.state.log_history if "loss" in line)
    (output / "metrics.jsonl").write_text("".join(lines))


def speed(options: argparse.Namespace) -> None:
    """Under LoRA each side draws its own adapters, so only the first losses should agree."""
    print("| Trains | Side | Seconds | Peak GiB | First loss | Last loss |\n" + "|---" * 6 + "|")
    for kind, side in itertools.product(options.kinds, ("trainhost", "TRL")):
        with tempfile.TemporaryDirectory() as folder:
            file, output = Path(folder, "params.json"), Path(folder, "out")
            file.write_text(json.dumps(timed_params(options, kind == "LoRA")))
            ours = [options.trainhost, "train", file, "-o", output, f"--cache_dir={folder}"]
            started = time.monotonic()
            _, peak = run([sys.executable, __file__, "trl", folder] if side == "TRL" else ours)
            seconds, lines = time.monotonic() - started, read_metrics(output)
        losses = f"{lines[0]['loss']:.5f} | {lines[-1]['loss']:.5f}"
        print(f"| {kind} | {side} | {seconds:.1f} | {peak:.2f} | {losses} |", flush=True)


# ---- Gain

ALONE = "--set=objective={name: causal_lm}"
# The labels alone get a search, and longer runs, since their steps cost far less.
BASELINES = [
    [f"--learning_rate={rate}", f"--max_steps={steps}", f"--dropout_rate={dropout}"]
    for rate in (1e-3, 3e-3, 1e-2)
    for steps, dropout in ((200, 0), (400, 0.2))
]


def train(options: argparse.Namespace, seed: int, flags: list[str]) -> tuple[float, float, float]:
    """The best checkpoint's perplexity on the validation text and on the test text, and seconds."""
    example = ROOT / "examples" / "distill.yaml"
    command = [options.trainhost, "--params", example, f"--seed={seed}"]
    command += [f"--{section}_input.data_dir={options.text}" for section in ("train", "eval")]
    short = [f"--max_steps={options.steps}"] if options.steps else []
    with tempfile.TemporaryDirectory() as folder:
        trained, tested = Path(folder, "trained"), Path(folder, "tested")
        started = time.monotonic()
        run([*command, "-o", trained, *flags, *short])
        seconds = time.monotonic() - started
        test = ["--mode=eval", f"--eval_input.data_subset={TEST_SUBSET}", ALONE]
        run([*command, "-o", tested, *test, "--checkpoint_path", trained / "checkpoint_best.mdl"])
        best = min(line["perplexity"] for line in read_metrics(trained) if line["mode"] == "eval")
        return best, read_metrics(tested)[-1]["perplexity"], seconds


def gain(options: argparse.Namespace) -> None:
    """The validation text chooses the baseline's settings, and each run's checkpoint."""

    def alone(seed: int, flags: list[str]) -> tuple[float, float, float]:
        return train(options, seed, [ALONE, "--eval_frequency=0.1", *flags])

    searched = []
    for flags in BASELINES:
        searched.append((alone(options.seeds[0], flags), flags))
        print(f"Labels alone, {' '.join(flags)}: {searched[-1][0][0]:.0f}", flush=True)
    first, best = min(searched)
    print("\n| Seed | Labels alone | Distilled | Seconds alone | Distilled |\n" + "|---" * 5 + "|")
    for seed in options.seeds:
        _, theirs, cheap = first if seed == options.seeds[0] else alone(seed, best)
        _, ours, costly = train(options, seed, [])
        print(f"| {seed} | {theirs:.0f} | {ours:.0f} | {cheap:.0f} | {costly:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainhost", type=Path, default=TRAINHOST)
    parts = parser.add_subparsers(required=True)
    part = parts.add_parser("speed", help="GPT-2 teaches DistilGPT2; whole processes")
    part.add_argument("text", type=Path)
    part.add_argument("--steps", type=int, default=10)
    part.add_argument("--rows", type=int, default=4)
    part.add_argument("--length", type=int, default=256)
    part.add_argument("--kinds", nargs="+", choices=["LoRA", "full"], default=["LoRA", "full"])
    part.set_defaults(run=speed)
    part = parts.add_parser("gain", help="examples/distill.yaml, with each seed")
    part.add_argument("text", type=Path)
    part.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    part.add_argument("--steps", type=int, help="for every run, as a quick check")
    part.set_defaults(run=gain)
    part = parts.add_parser("trl", help="only TRL's side, on FOLDER/params.json")
    part.add_argument("folder", type=Path)
    part.set_defaults(run=run_trl)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
