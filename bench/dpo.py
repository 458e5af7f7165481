#!/usr/bin/env python3
"""DPO on SmolLM2 135M: its speed and memory beside TRL's DPOTrainer, and what it gains.

Run it from the repository's root, with a Python that has trl and peft.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import yaml
from finetune import ROOT, TRAINHOST, Params, measure
from qlora import run

EXAMPLE = ROOT / "examples" / "preferences.yaml"
FULL_RATE = 1e-5
LENGTH = 1024
METRIC = "reward_margin"


def example(weights: str) -> Params:
    params: Params = yaml.safe_load(EXAMPLE.read_text())
    if weights == "full":
        del params["model"]["lora_params"]
        params["optimizer"]["learning_rate"] = FULL_RATE
    return params


def as_messages(pair: Params, repeat: int) -> Params:
    """TRL applies the chat template only to messages."""
    answers = {
        side: [{"role": "assistant", "content": " ".join([pair[side]] * repeat)}]
        for side in ("chosen", "rejected")
    }
    return {"prompt": [{"role": "user", "content": pair["prompt"]}]} | answers


def write_job(options: argparse.Namespace, weights: str, folder: Path) -> Path:
    """Both sides read these params, and take the same rows in the same order."""
    params = example(weights)
    batch = params["train_input"]["batch_size"]
    pairs = [json.loads(line) for line in options.data.read_text().splitlines()]
    rows = [json.dumps(as_messages(pair, options.repeat)) + "\n" for pair in pairs]
    (folder / "dev.jsonl").write_text("".join(rows[:batch]))
    (folder / "train.jsonl").write_text("".join(rows[batch : batch * (1 + options.steps)]))
    shared = {"max_sequence_length": LENGTH, "batch_size": batch, "cache_dir": str(folder)}
    params["model"]["mixed_precision"] = options.precision == "bf16"
    params["optimizer"]["eps_after_correction"] = True
    params["train_input"] = shared | {"data_dir": str(folder / "train.jsonl"), "shuffle": False}
    params["eval_input"] = shared | {"data_dir": str(folder / "dev.jsonl")}
    params["runconfig"] = {"num_epochs": options.epochs, "eval_on_start": False}
    (folder / "params.json").write_text(json.dumps(params))
    return folder / "params.json"


def trl_side(options: argparse.Namespace) -> None:
    """TRL's side of `speed`."""
    import datasets
    import peft
    import trl

    params = json.loads(options.params.read_text())
    train, held_out = (
        datasets.Dataset.from_list(
            [json.loads(line) for line in Path(params[key]["data_dir"]).read_text().splitlines()]
        )
        for key in ("train_input", "eval_input")
    )
    lora, batch = params["model"].get("lora_params"), params["train_input"]["batch_size"]
    arguments = trl.DPOConfig(
        options.params.parent / "out",
        model_init_kwargs={"dtype": "float32"},
        beta=params["objective"]["beta"],
        max_length=LENGTH,
        num_train_epochs=params["runconfig"]["num_epochs"],
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=batch,
        train_sampling_strategy="sequential",
        learning_rate=float(params["optimizer"]["learning_rate"]),
        warmup_steps=params["optimizer"]["warmup"],
        bf16=params["model"]["mixed_precision"],
        gradient_checkpointing=options.checkpointing,
        use_cpu=True,
    )
    trainer = trl.DPOTrainer(
        params["model"]["pretrained"].removeprefix("hf://"),
        args=arguments,
        train_dataset=train,
        eval_dataset=held_out,
        peft_config=lora
        and peft.LoraConfig(r=lora["r"], lora_alpha=lora["alpha"], target_modules="all-linear"),
    )
    trainer.train()
    last = trainer.evaluate()
    margin = last["eval_rewards/margins"]
    print(f"\nEvaluation at the end: loss={last['eval_loss']:.5f}, {METRIC}={margin:.5f}")


def speed(options: argparse.Namespace) -> None:
    """Each side loads the model, tokenizes, trains, evaluates once and saves."""
    for weights in [options.only] if options.only else ["lora", "full"]:
        for side in "trainhost", "TRL":
            with tempfile.TemporaryDirectory() as folder:
                file = str(write_job(options, weights, Path(folder)))
                ours = [str(options.trainhost), "train", file, "-o", f"{folder}/out"]
                theirs = [sys.executable, __file__, *["--checkpointing"] * options.checkpointing]
                command = [*theirs, "trl-side", file] if side == "TRL" else ours
                print(f"{weights:5} {side:10}", measure(command, METRIC), flush=True)


def gain(options: argparse.Namespace) -> None:
    """The example's held-out metrics before and after its training, for each seed."""
    for seed in range(1, options.seeds + 1):
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--seed={seed}", "--set=runconfig.eval_frequency=null"]
            run([options.trainhost, "train", EXAMPLE, "-o", folder, *flags])
            lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        first, *_, last = (line for line in lines if line["mode"] == "eval")
        names = "loss", "reward_accuracy", "reward_margin", "likelihood_accuracy"
        figures = ", ".join(f"{name} {first[name]:.3f} -> {last[name]:.3f}" for name in names)
        print(f"seed {seed}: {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainhost", type=Path, default=TRAINHOST)
    parser.add_argument(
        "--checkpointing", action="store_true", help="TRL recomputes activations: slower, smaller"
    )
    commands = parser.add_subparsers(required=True)
    own = {}
    for command in speed, trl_side, gain:
        own[command] = commands.add_parser(command.__name__.replace("_", "-"), help=command.__doc__)
        own[command].set_defaults(command=command)
    own[speed].add_argument("--only", choices=["lora", "full"])
    own[speed].add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    own[speed].add_argument("--steps", type=int, default=4, help="in an epoch")
    own[speed].add_argument("--repeat", type=int, default=5, help="each answer, to lengthen it")
    own[speed].add_argument("--epochs", type=int, default=1)
    own[speed].add_argument(
        "--data",
        type=Path,
        default=ROOT / "examples" / "orders.jsonl",
        help="JSON Lines with the texts prompt, chosen and rejected",
    )
    own[trl_side].add_argument("params", type=Path)
    own[gain].add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
