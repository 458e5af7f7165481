#!/usr/bin/env python3
"""Time greedy generation in fp32 beside transformers, in turns, from first token to last."""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

TRAINHOST = Path(__file__).resolve().parents[1] / "build/release/install/bin/trainhost"
MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = "The history of the steam engine begins"


def time_trainhost(name: str, tokens: int) -> float:
    """Tokens are printed as they are made."""
    command = [str(TRAINHOST), "generate", f"hf://{name}", f"--prompt={PROMPT}", "--temperature=0"]
    command += [f"--max_tokens={tokens}", "--ignore_eos", "--logging=error"]
    times, printed = [], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while piece := os.read(process.stdout.fileno(), 4096):
            printed += len(piece)
            times += [time.perf_counter()] if printed > len(PROMPT) else []
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return (tokens - 1) / (times[-1] - times[0])


class Clock:
    """A streamer for transformers, which gives it the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _ids: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def time_transformers(model: Any, inputs: Any, tokens: int) -> float:
    clock = Clock()
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    model.generate(**inputs, **lengths, do_sample=False, streamer=clock, pad_token_id=0)
    return (tokens - 1) / (clock.times[-1] - clock.times[1])


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # for both sides
    import torch
    import transformers as hf

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Model | Tokens a second | `transformers` | Ratio |\n|---|---|---|---|")
    for name in args.models:
        model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        inputs = hf.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
        rounds = [
            (time_trainhost(name, args.tokens), time_transformers(model, inputs, args.tokens))
            for _ in range(args.rounds)
        ]
        ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratio = statistics.median(us / them for us, them in rounds)
        print(f"| `{name}` | {ours:.1f} | {theirs:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
