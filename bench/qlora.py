#!/usr/bin/env python3
"""QLoRA on the processor: its memory, its speed beside LoRA and peft, and what it costs in loss.

Run it from the repository's root, with a Python that has peft and bitsandbytes.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TRAINHOST = ROOT / "build" / "release" / "install" / "bin" / "trainhost"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, ALPHA, RATE = 16, 32, 1e-4
WARM_UP_STEPS = 1

Params = dict[str, Any]


def run(command: list[Any]) -> tuple[str, float]:
    """What it printed, and its peak resident memory in GiB."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(text)
    return text, usage.ru_maxrss / 2**20


def train(program: Path, model: Params, rows: int, length: int, steps: int) -> Params:
    """Takes LoRA steps on random tokens. Gives performance.json, with the peak and the loss."""
    data = {"data_processor": "SyntheticDataProcessor", "max_sequence_length": length}
    params = {
        "model": model | {"lora_params": {"r": RANK, "alpha": ALPHA}},
        "optimizer": {"optimizer_type": "AdamW", "learning_rate": RATE},
        "train_input": data | {"batch_size": rows},
        "runconfig": {"max_steps": steps, "checkpoint_steps": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        file, model_dir = Path(folder, "params.yaml"), Path(folder, "out")
        file.write_text(json.dumps(params))
        _, peak = run([program, "train", file, "-o", model_dir])
        figures: Params = json.loads((model_dir / "performance" / "performance.json").read_text())
        last = json.loads((model_dir / "metrics.jsonl").read_text().splitlines()[-1])
    return figures | {"resident_gib": peak, "loss": last["loss"]}


def memory(options: argparse.Namespace) -> None:
    """One step of Llama 3 8B's shape, with random weights, on 512 tokens."""
    model = {"name": "llama", "preset": "llama3-8b", "quantize": "nf4", "mixed_precision": True}
    if options.layers:
        model["num_hidden_layers"] = options.layers
    started = time.monotonic()
    figures = train(options.trainhost, model, 1, 512, 1)
    print(
        f"{figures['resident_gib']:.2f} GiB resident at the peak; loss {figures['loss']:.3f}; "
        f"{time.monotonic() - started:.0f} s with the drawing of the weights"
    )


def peft_step(options: argparse.Namespace) -> None:
    """peft's side of `speed`: prints the seconds of a step."""
    import peft
    import torch
    import transformers as hf

    mixed = options.precision == "bf16"
    dtype = torch.bfloat16 if mixed else torch.float32
    nf4 = hf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    base = hf.AutoModelForCausalLM.from_pretrained(SMALL, dtype=dtype, quantization_config=nf4)
    lora = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    model = peft.get_peft_model(base, lora).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, seconds = torch.optim.AdamW(trained, RATE, fused=True), []
    for _ in range(WARM_UP_STEPS + options.steps):
        ids = torch.randint(base.config.vocab_size, (options.rows, options.length))
        started = time.monotonic()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.monotonic() - started)
    print(f"\n{statistics.median(seconds[WARM_UP_STEPS:])}")


def speed(options: argparse.Namespace) -> None:
    """A step of SmolLM2 135M with LoRA, with QLoRA, and in peft with bitsandbytes, in turns."""
    model = {"pretrained": f"hf://{SMALL}", "mixed_precision": options.precision == "bf16"}
    sizes = options.rows, options.length, WARM_UP_STEPS + 1 + options.steps
    flags = [f"--{key}={getattr(options, key)}" for key in ("precision", "rows", "length", "steps")]
    seconds: dict[str, list[float]] = {"none": [], "nf4": [], "peft": []}
    for _ in range(options.rounds):
        for kind in "none", "nf4":
            figures = train(options.trainhost, model | {"quantize": kind}, *sizes)
            seconds[kind].append(figures["median_step_seconds"])
        text, _ = run([sys.executable, __file__, "peft-step", *flags])
        seconds["peft"].append(float(re.findall(r"^[\d.]+$", text, re.MULTILINE)[-1]))
    lora, qlora, theirs = map(statistics.median, seconds.values())
    print(f"{options.precision}, {options.rows} x {options.length} tokens")
    print(f"LoRA   {lora:7.3f} s")
    print(f"QLoRA  {qlora:7.3f} s, {qlora / lora:.2f} times LoRA's")
    print(f"peft   {theirs:7.3f} s, {theirs / qlora:.2f} times ours")


def decoding(options: argparse.Namespace) -> None:
    """Tokens a second that SmolLM2 135M generates, from the gap between two lengths."""

    def seconds(kind: str, tokens: int) -> float:
        started = time.monotonic()
        flags = [f"--quantize={kind}", f"--max_tokens={tokens}", "--ignore_eos", "--temperature=0"]
        run([options.trainhost, "generate", f"hf://{SMALL}", *flags])
        return time.monotonic() - started

    seconds("none", 1)  # the files come into the page cache
    for kind in "none", "int8", "nf4":
        print(f"{kind:5} {400 / (seconds(kind, 410) - seconds(kind, 10)):6.1f} tokens/s")


VARIANTS = {"lora": [], "nf4": ["--quantize=nf4"], "8-bit": ["--optimizer.state_bits=8"]}


def quality(options: argparse.Namespace) -> None:
    """The chat example's last evaluation loss with LoRA, NF4 and 8-bit moments."""
    for name in [options.only] if options.only else VARIANTS:
        with tempfile.TemporaryDirectory() as folder:
            command = [options.trainhost, "train", ROOT / "examples" / "chat.yaml", "-o", folder]
            run([*command, "--eval_on_start=false", *VARIANTS[name]])
            lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        losses = [line["loss"] for line in lines if line["mode"] == "eval"]
        print(f"{name:6} {losses[-1]:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainhost", type=Path, default=TRAINHOST)
    commands = parser.add_subparsers(required=True)
    own = {}
    for command in memory, speed, peft_step, decoding, quality:
        own[command] = commands.add_parser(command.__name__.replace("_", "-"), help=command.__doc__)
        own[command].set_defaults(command=command)
    own[memory].add_argument("--layers", type=int, help="in place of 32")
    for each in own[speed], own[peft_step]:
        each.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
        each.add_argument("--rows", type=int, default=2)
        each.add_argument("--length", type=int, default=256)
        each.add_argument("--steps", type=int, default=4)
    own[speed].add_argument("--rounds", type=int, default=2)
    own[quality].add_argument("--only", choices=list(VARIANTS))
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
