#!/usr/bin/env python3
"""Time a fine-tuning example from start to end, beside Hugging Face's Trainer with dynamic padding.

Both sides load the model, tokenize, train one epoch in fp32, evaluate and save.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
TRAINHOST = ROOT / "build" / "release" / "install" / "bin" / "trainhost"
IGNORED = -100

Params = dict[str, Any]


def encode_chat(tokenizer: Any, messages: list[dict[str, str]]) -> dict[str, list[int]]:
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


def chat_parts(name: str, tokenizer: Any, params: Params) -> Params:
    import peft
    import torch
    import transformers as hf

    lora = params["model"]["lora_params"]
    config = peft.LoraConfig(r=lora["r"], lora_alpha=lora["alpha"], target_modules="all-linear")
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    lines = Path(params["train_input"]["data_dir"]).read_text().splitlines()
    rows = [encode_chat(tokenizer, json.loads(line)["messages"]) for line in lines]
    return {
        "model": peft.get_peft_model(model, config),
        "data_collator": hf.DataCollatorForSeq2Seq(tokenizer),
        "train_dataset": rows[len(rows) // 10 :],
        "eval_dataset": rows[: len(rows) // 10],
    }


def classifier_parts(name: str, tokenizer: Any, params: Params) -> Params:
    import transformers as hf

    def read(section: Params) -> list[Params]:
        rows = [line.split("\t") for line in Path(section["data_dir"]).read_text().splitlines()[1:]]
        share = float(section.get("data_subset", "0-1").split("-")[1])
        rows = random.Random(0).sample(rows, int(share * len(rows)))
        return [dict(tokenizer(text), labels=int(label)) for text, label in rows]

    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none
    return {
        "model": hf.AutoModelForSequenceClassification.from_pretrained(
            name, dtype="float32", pad_token_id=tokenizer.pad_token_id
        ),
        "data_collator": hf.DataCollatorWithPadding(tokenizer),
        "train_dataset": read(params["train_input"]),
        "eval_dataset": read(params["eval_input"]),
        "compute_metrics": lambda p: {"accuracy": (p.predictions.argmax(-1) == p.label_ids).mean()},
    }


def run_trainer(
    make_parts: Callable[[str, Any, Params], Params],
    params: Params,
    folder: str,
    metric: str = "accuracy",
) -> None:
    import transformers as hf

    name = params["model"]["pretrained"].removeprefix("hf://")
    tokenizer, batch = hf.AutoTokenizer.from_pretrained(name), params["train_input"]["batch_size"]
    parts = make_parts(name, tokenizer, params)
    steps = len(parts["train_dataset"]) // batch
    del parts["train_dataset"][steps * batch :]  # dataloader_drop_last would cut evaluation too
    arguments = hf.TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=batch,
        learning_rate=float(params["optimizer"]["learning_rate"]),
        warmup_steps=params["optimizer"]["warmup"],
        eval_strategy="steps",
        eval_steps=int(steps * params["runconfig"].get("eval_frequency", 1)),
        save_strategy="epoch",
        use_cpu=True,
    )
    trainer = hf.Trainer(args=arguments, **parts)
    trainer.train()
    last = [line for line in trainer.state.log_history if "eval_loss" in line][-1]
    print(
        f"\nEvaluation at the end: loss={last['eval_loss']}, {metric}={last.get('eval_' + metric)}"
    )


def measure(command: list[str], metric: str = "accuracy") -> str:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        output.seek(0)
        if status:
            sys.exit(output.read())
        last = re.findall(r"Evaluation at [^:]*: (.*)", output.read())[-1]
    result = ", ".join(re.findall(rf"\b(?:loss|{metric})=[^\s,]+", last))
    return f"{seconds:7.1f} s {usage.ru_maxrss / 1024:7.0f} MiB  {result}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Run it where the example's data_dir is found."
    )
    parser.add_argument("example", choices=["chat", "classifier"])
    parser.add_argument("--pretrained", metavar="MODEL", help="in place of the example's")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--trainer", metavar="DIR", help="run only the Trainer's side, into DIR")
    options = parser.parse_args()
    file = ROOT / "examples" / f"{options.example}.yaml"
    params = yaml.safe_load(file.read_text())
    params["model"]["pretrained"] = options.pretrained or params["model"]["pretrained"]
    if options.trainer:
        make_parts = chat_parts if options.example == "chat" else classifier_parts
        run_trainer(make_parts, params, options.trainer)
        return
    model = f"--pretrained={params['model']['pretrained']}"
    like_the_trainer = ["--eval_on_start=false", "--mixed_precision=false"]
    sides = {
        "trainhost": [str(TRAINHOST), "--params", str(file), model, *like_the_trainer, "-o"],
        "Trainer": [sys.executable, __file__, options.example, model, "--trainer"],
    }
    for _ in range(options.rounds):
        for name, command in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                tokenizes_afresh = (name, options.example) == ("trainhost", "chat")
                cache = ["--set", f"train_input.cache_dir={folder}"] * tokenizes_afresh
                print(f"{name:10}", measure([*command, folder, *cache]), flush=True)


if __name__ == "__main__":
    main()
