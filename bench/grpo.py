#!/usr/bin/env python3
"""GRPO on examples/grpo.yaml: its speed beside TRL's GRPOTrainer, and its gain on held-out prompts.

Run it from the repository's root. `speed` needs a Python that has trl and peft.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml
from qlora import ROOT, TRAINHOST, run

Params = dict[str, Any]
FULL_RATE = 1e-5


def example() -> Params:
    params: Params = yaml.safe_load((ROOT / "examples" / "grpo.yaml").read_text())
    return params


def timed_params(options: argparse.Namespace, lora: bool) -> Params:
    """fp32 and no evaluation. Both sides take the file's first prompts, in order."""
    params = example()
    params["model"]["mixed_precision"] = False
    params["objective"]["beta"] = options.beta
    params["optimizer"] = {
        "learning_rate": float(params["optimizer"]["learning_rate"]) if lora else FULL_RATE,
        "max_gradient_norm": 1,
    }
    params["train_input"] |= {"validation_split": None, "shuffle": False}
    params["train_input"]["max_tokens"] = options.max_tokens
    params["runconfig"] = {"max_steps": options.steps, "log_steps": 1}
    if not lora:
        del params["model"]["lora_params"]
    return params


def last_number_is_right(completions: list[Any], answer: list[int], **_: Any) -> list[float]:
    numbers = [re.findall(r"\d+(?:\.\d+)?", turns[0]["content"]) for turns in completions]
    return [float(bool(n) and float(n[-1]) == a) for n, a in zip(numbers, answer, strict=True)]


def run_trl(options: argparse.Namespace) -> None:
    """Trains and saves as trainhost does, and leaves a metrics.jsonl like its own."""
    import datasets
    import peft
    import trl

    params = json.loads((options.folder / "params.json").read_text())
    data, objective, output = params["train_input"], params["objective"], options.folder / "out"
    rows = [json.loads(line) for line in Path(data["data_dir"]).read_text().splitlines()]
    chats = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in rows]
    arguments = trl.GRPOConfig(
        str(output),
        model_init_kwargs={"dtype": "float32"},
        num_generations=objective["generations"],
        per_device_train_batch_size=objective["generations"],  # its default, 8
        gradient_accumulation_steps=data["batch_size"],
        max_completion_length=data["max_tokens"],
        beta=objective["beta"],
        learning_rate=params["optimizer"]["learning_rate"],
        lr_scheduler_type="constant",
        max_steps=params["runconfig"]["max_steps"],
        shuffle_dataset=False,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=options.checkpointing,
    )
    config = None
    if lora := params["model"].get("lora_params"):
        config = peft.LoraConfig(r=lora["r"], lora_alpha=lora["alpha"], target_modules="all-linear")
    trainer = trl.GRPOTrainer(
        params["model"]["pretrained"].removeprefix("hf://"),
        last_number_is_right,
        arguments,
        datasets.Dataset.from_list(chats),
        peft_config=config,
    )
    trainer.train()
    steps = [line for line in trainer.state.log_history if "reward" in line]
    lines = [line | {"completion_length": line["completions/mean_length"]} for line in steps]
    (output / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def measure(command: list[Any], params: Params) -> tuple[float, float, list[Params]]:
    """The seconds, the peak in GiB, and the lines of metrics.jsonl."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "params.json").write_text(json.dumps(params))
        started = time.monotonic()
        _, peak = run([str(word).replace("FOLDER", folder) for word in command])
        seconds = time.monotonic() - started
        lines = Path(folder, "out", "metrics.jsonl").read_text().splitlines()
    return seconds, peak, [json.loads(line) for line in lines]


def training(options: argparse.Namespace) -> list[Any]:
    return [options.trainhost, "train", "FOLDER/params.json", "-o", "FOLDER/out"]


def speed(options: argparse.Namespace) -> None:
    """Each side draws its own completions, so the table says how alike their work was."""
    theirs = [sys.executable, __file__, *["--checkpointing"] * options.checkpointing]
    sides = {"trainhost": training(options), "TRL": [*theirs, "trl", "FOLDER"]}
    print(
        "| Trains | Side | Seconds | Peak GiB | Tokens a completion | Groups with equal rewards |"
    )
    print("|---|---|---|---|---|---|")
    for kind in options.kinds:
        for side, command in sides.items():
            seconds, peak, lines = measure(command, timed_params(options, kind == "LoRA"))
            length, equal = (
                statistics.mean(line[name] for line in lines)
                for name in ("completion_length", "frac_reward_zero_std")
            )
            figures = f"{seconds:.1f} | {peak:.2f} | {length:.1f} | {equal:.0%}"
            print(f"| {kind} | {side} | {figures} |", flush=True)


def gain(options: argparse.Namespace) -> None:
    print("| Seed | Held-out reward before | After | Seconds |\n|---|---|---|---|")
    for seed in options.seeds:
        params = example()
        params["runconfig"] |= {"seed": seed, "eval_frequency": 1.0, "best_metric": None}
        params["runconfig"]["max_steps"] = options.steps or params["runconfig"]["max_steps"]
        seconds, _, lines = measure(training(options), params)
        before, *_, after = (line["reward"] for line in lines if line["mode"] == "eval")
        print(f"| {seed} | {before:.3f} | {after:.3f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainhost", type=Path, default=TRAINHOST)
    parser.add_argument(
        "--checkpointing", action="store_true", help="TRL recomputes activations: slower, smaller"
    )
    parts = parser.add_subparsers(required=True)
    part = parts.add_parser("speed", help="whole processes, from loading to the last save")
    part.add_argument("--steps", type=int, default=3)
    part.add_argument("--max_tokens", type=int, default=32)
    part.add_argument("--beta", type=float, default=0, help="above 0, no group is left out")
    part.add_argument("--kinds", nargs="+", choices=["LoRA", "full"], default=["LoRA", "full"])
    part.set_defaults(run=speed)
    part = parts.add_parser("gain", help="the example, with each seed")
    part.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    part.add_argument("--steps", type=int, help="in place of the example's")
    part.set_defaults(run=gain)
    part = parts.add_parser("trl", help="only TRL's side, on FOLDER/params.json")
    part.add_argument("folder", type=Path)
    part.set_defaults(run=run_trl)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
