#!/usr/bin/env python3
"""Time greedy generation beside a peer, in turns.

By default that is one row in fp32, from first token to last, beside transformers. With --llama_cpp
it is one row and a batch, with their short prompts, beside llama-batched-bench. Build that for this
processor: conda-forge's build uses no AVX, and is several times as slow.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TRAINHOST_BUILD", ROOT / "build/release"))
TRAINHOST = BUILD / "install/bin/trainhost"
MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = "The history of the steam engine begins"
PROMPT_TOKENS = 10  # about, with a row's number before it
# For each --quantize, llama.cpp's type of the same kind and about the same size.
GGUF_TYPES = {"none": "F32", "int8": "Q8_0", "nf4": "IQ4_NL"}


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


def beside_transformers(args: argparse.Namespace) -> None:
    import torch
    import transformers as hf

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


def run(*command: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def time_batch(name: str, quantize: str, rows: int, tokens: int, work: Path) -> float:
    """The prompts share no prefix."""
    prompts = work / "prompts.txt"
    prompts.write_text("".join(f"{chr(ord('A') + i % 26)}{i}. {PROMPT}\n" for i in range(rows)))
    flags = [f"--quantize={quantize}", f"--batch_size={rows}", "--temperature=0", "--ignore_eos"]
    flags += [f"--max_tokens={tokens}", "--chat=false", "--logging=INFO"]
    log = run(TRAINHOST, "predict", f"hf://{name}", prompts, *flags).stderr
    return float(re.findall(r"([\d,.]+) tokens/sec", log)[-1].replace(",", ""))


def time_llama_cpp(folder: Path, file: Path, rows: int, tokens: int) -> float:
    """It chooses no tokens, so it has a little less to do."""
    sizes = ["-npp", PROMPT_TOKENS, "-ntg", tokens, "-npl", rows]
    sizes += ["-c", rows * (PROMPT_TOKENS + tokens), "-t", os.environ["OMP_NUM_THREADS"]]
    done = run(folder / "llama-batched-bench", "-m", file, *sizes, "--output-format", "jsonl")
    return rows * tokens / float(json.loads(done.stdout.strip().splitlines()[-1])["t"])


def make_gguf(folder: Path, name: str, kind: str, work: Path) -> Path:
    """As with --quantize, the embedding and the output layer stay in fp32."""
    whole, quantized = work / "whole.gguf", work / "quantized.gguf"
    run(TRAINHOST, "export", f"hf://{name}", "--to", whole, "--dtype=float32", "--overwrite")
    if kind == "F32":
        return whole
    kept = ["--token-embedding-type", "f32", "--output-tensor-type", "f32"]
    run(folder / "llama-quantize", "--pure", *kept, whole, quantized, kind)
    return quantized


def compare_batches(args: argparse.Namespace, name: str, quantize: str, work: Path) -> str:
    file = make_gguf(args.llama_cpp, name, GGUF_TYPES[quantize], work)
    rounds = [
        (
            time_batch(name, quantize, 1, args.tokens, work),
            time_llama_cpp(args.llama_cpp, file, 1, args.tokens),
            time_batch(name, quantize, args.rows, args.tokens, work),
            time_llama_cpp(args.llama_cpp, file, args.rows, args.tokens),
        )
        for _ in range(args.rounds)
    ]
    one, their_one, many, their_many = map(statistics.median, zip(*rounds, strict=True))
    return (
        f"| `{name}` | `{quantize}`, {GGUF_TYPES[quantize]} | {one:.0f} | {many:.0f} "
        f"| {many / one:.1f} | {their_one:.0f} | {their_many:.0f} | {many / their_many:.2f} |"
    )


def beside_llama_cpp(args: argparse.Namespace) -> None:
    many = f"{args.rows} rows"
    print(f"| Model | Weights | 1 row | {many} | Gain | llama.cpp, 1 row | {many} | Ratio |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as work:
        for name in args.models:
            for quantize in args.quantize:
                print(compare_batches(args, name, quantize, Path(work)), flush=True)


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # for both sides
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama_cpp", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--quantize", nargs="+", choices=GGUF_TYPES, default=list(GGUF_TYPES))
    args = parser.parse_args()
    (beside_llama_cpp if args.llama_cpp else beside_transformers)(args)


if __name__ == "__main__":
    main()
