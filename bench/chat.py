#!/usr/bin/env python3
"""Time examples/chat.yaml from start to end, beside Hugging Face's Trainer with dynamic padding.

Both sides load the model, tokenize, train one epoch, evaluate twice and save, in fp32.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
TRAINHOST = ROOT / "build" / "release" / "install" / "bin" / "trainhost"
EXAMPLE = ROOT / "examples" / "chat.yaml"
IGNORED = -100


def encode(tokenizer: Any, messages: list[dict[str, str]]) -> dict[str, list[int]]:
    """The loss is on each answer and its closing, as in trainhost."""
    ids = tokenizer.apply_chat_template(messages, return_dict=False)
    labels = [IGNORED] * len(ids)
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            before = tokenizer.apply_chat_template(
                messages[:number], add_generation_prompt=True, return_dict=False
            )
            first, end = len(before), ids.index(tokenizer.eos_token_id, len(before)) + 1
            labels[first:end] = ids[first:end]
    return {"input_ids": ids, "labels": labels}


def run_trainer(folder: str, full: bool) -> None:
    import peft
    import torch
    import transformers as hf

    params = yaml.safe_load(EXAMPLE.read_text())
    name, lora = params["model"]["pretrained"].removeprefix("hf://"), params["model"]["lora_params"]
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model: Any = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if not full:
        config = peft.LoraConfig(r=lora["r"], lora_alpha=lora["alpha"], target_modules="all-linear")
        model = peft.get_peft_model(model, config)
    lines = (ROOT / params["train_input"]["data_dir"]).read_text().splitlines()
    rows = [encode(tokenizer, json.loads(line)["messages"]) for line in lines]
    held_out, batch = len(rows) // 10, params["train_input"]["batch_size"]
    arguments = hf.TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=batch,
        learning_rate=1e-4 if full else float(params["optimizer"]["learning_rate"]),
        warmup_steps=params["optimizer"]["warmup"],
        eval_strategy="steps",
        eval_steps=(len(rows) - held_out) // batch // 2,
        save_strategy="epoch",
        prediction_loss_only=True,
        use_cpu=True,
    )
    # dataloader_drop_last would drop evaluation rows too.
    trained = rows[held_out:][: (len(rows) - held_out) // batch * batch]
    collator = hf.DataCollatorForSeq2Seq(tokenizer)
    hf.Trainer(model, arguments, collator, trained, rows[:held_out]).train()


def measure(command: list[str]) -> str:
    started = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    return f"{time.monotonic() - started:7.1f} s {usage.ru_maxrss / 1024:7.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="train all the weights, not LoRA")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--trainer", metavar="DIR", help="run only the Trainer's side, into DIR")
    options = parser.parse_args()
    if options.trainer:
        run_trainer(options.trainer, options.full)
        return
    ours = [str(TRAINHOST), "--params", str(EXAMPLE)]
    if options.full:
        ours += ["--set", "model.lora_params=null", "--set", "optimizer.learning_rate=1e-4"]
    theirs = [sys.executable, __file__, *(["--full"] if options.full else [])]
    for _ in range(options.rounds):
        for name, command in (("trainhost", [*ours, "-o"]), ("Trainer", [*theirs, "--trainer"])):
            with tempfile.TemporaryDirectory() as folder:
                cache = ["--set", f"train_input.cache_dir={folder}"] if name == "trainhost" else []
                print(f"{name:10}", measure([*command, folder, *cache]), flush=True)


if __name__ == "__main__":
    main()
