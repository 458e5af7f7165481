#!/usr/bin/env python3
"""Time a training step of each decoder family in trainhost and in PyTorch eager, in turns.

Every model has one width, depth, vocabulary and active feed-forward size, and its family's own
options. Both sides start from the same random weights. `experts` times ten times the experts, with
as many active, and `window` times attention as the length doubles; those two run trainhost alone.
"""

import argparse
import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from compare import BENCH, output_of, threads_of

Keys = dict[str, Any]

BATCH, LENGTH, WINDOW = 2, 512, 256
STEPS = 2  # timed in each round
SHAPE: Keys = {
    "vocab_size": 8192,
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "use_cache": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
GROUPED: Keys = {"num_key_value_heads": 4}
WIDE_HEADS: Keys = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 256}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
GRANITE: Keys = GROUPED | {
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 1 / 64,
    "logits_scaling": 8.0,
}
GEMMA: Keys = WIDE_HEADS | {"sliding_window": WINDOW}
FAMILIES: dict[str, Keys] = {
    "llama": GROUPED,
    "gemma2": GEMMA,
    "gemma3_text": GEMMA | {"layer_types": [SLIDING] * 3 + [FULL]},
    "phi3": GROUPED | {"partial_rotary_factor": 0.75},
    "smollm3": GROUPED,
    "granite": GRANITE,
    "olmo2": GROUPED,
    "gpt_neox": {"intermediate_size": 2048, "tie_word_embeddings": False},
    "mixtral": GROUPED
    | {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 768},
    "qwen3_moe": GROUPED
    | {"num_experts": 32, "num_experts_per_tok": 8, "moe_intermediate_size": 192, "head_dim": 64},
    "granitemoe": GRANITE
    | {"num_local_experts": 16, "num_experts_per_tok": 4, "intermediate_size": 384},
    "qwen3_5_text": WIDE_HEADS
    | {"layer_types": [LINEAR] * 3 + [FULL], "linear_num_key_heads": 4}
    | {"linear_num_value_heads": 8},
}


@contextmanager
def saved(family: str, keys: Keys) -> Iterator[tuple[Any, Path]]:
    """A model with random weights, and a folder that holds it."""
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **SHAPE | keys))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        yield model.train(), Path(folder)


# ---- trainhost


def train(args: argparse.Namespace, model: Path, rows: int, length: int, report: str) -> Any:
    """Returns that file of the performance folder. The first step is a warm-up."""
    optimizer = {"optimizer_type": "AdamW", "learning_rate": 1e-4, "weight_decay": 0.01}
    data = {"data_processor": "SyntheticDataProcessor", "max_sequence_length": length}
    params = {
        "model": {"pretrained": str(model), "mixed_precision": args.precision == "bf16"},
        "optimizer": optimizer | {"max_gradient_norm": 1},
        "train_input": data | {"batch_size": rows, "micro_batch_size": rows},
        "runconfig": {"checkpoint_steps": 0, "max_steps": 1 + STEPS},
    }
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "params.yaml"), Path(folder, "out")
        file.write_text(json.dumps(params))
        flags = ["--profile"] if report == "trace.json" or args.profile else []
        log = output_of([args.trainhost, "-p", str(file), "-o", str(out), *flags])
        if args.profile:
            print(log[log.find("Profile:") :])
        return json.loads((out / "performance" / report).read_text())


def op_seconds(trace: Any, wanted: Callable[[Keys], bool]) -> float:
    """What the wanted ops take in the median step after the first."""
    spans = [span for span in trace["traceEvents"] if "cat" in span and wanted(span)]
    each = len(spans) // (1 + STEPS)
    steps = [spans[step * each : (step + 1) * each] for step in range(1, 1 + STEPS)]
    return float(statistics.median(sum(span["dur"] for span in step) for step in steps)) / 1e6


# ---- PyTorch


def stepper(model: Any, precision: str) -> Callable[[], float]:
    """A function that takes a step as torch_speed.py does, and returns its seconds."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)

    def step() -> float:
        ids = torch.randint(model.config.vocab_size, (BATCH, LENGTH))
        began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - began

    return step


def choose_fastest(model: Any, step: Callable[[], float]) -> str:
    """Sets the fastest implementations of attention and of the experts, and names them."""
    # transformers' sdpa leaves out the soft cap, and so computes another model.
    capped = getattr(model.config, "attn_logit_softcapping", None)
    choices = [(model.set_attn_implementation, ["eager"] if capped else ["sdpa", "eager"])]
    if hasattr(model.config, "num_experts_per_tok"):
        choices.append((model.set_experts_implementation, ["grouped_mm", "eager"]))
    step()
    chosen = []
    for use, names in choices:
        seconds = {}
        for name in names:
            use(name)
            seconds[name] = min(step(), step()) if len(names) > 1 else 0
        chosen.append(min(names, key=seconds.__getitem__))
        use(chosen[-1])
    return ", ".join(chosen)


# ---- The tables


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def compare_families(args: argparse.Namespace, families: list[str]) -> None:
    """A lead is the median of the rounds' ratios. Llama comes first."""
    print_header("Family", "Step, ms", "PyTorch", "Its attention, experts", "Lead", "Over Llama's")
    median, leads = statistics.median, {}
    for family in families:
        with saved(family, FAMILIES[family]) as (model, folder):
            step = stepper(model, args.precision)
            settings = choose_fastest(model, step)
            ours, theirs = [], []
            for _ in range(args.rounds):
                figures = train(args, folder, BATCH, LENGTH, "performance.json")
                ours.append(figures["median_step_seconds"])
                theirs.append(median(step() for _ in range(STEPS)))
        ratios = [them / us for us, them in zip(ours, theirs, strict=True)]
        leads[family] = median(ratios)
        print_row(
            f"`{family}`",
            *(f"{median(side) * 1e3:,.0f}" for side in (ours, theirs)),
            settings,
            f"{leads[family]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            f"{leads[family] / leads['llama']:.2f}" if "llama" in leads else "-",
        )


def more_experts(args: argparse.Namespace) -> None:
    """With 80 experts, each gets about 100 of a step's 4,096 tokens. The update is left out."""
    print_header("Experts, 2 active", "Forward and backward, ms", "Ratio")
    seconds = []
    for experts in (8, 80):
        keys = {"num_local_experts": experts, "intermediate_size": 384, "num_hidden_layers": 2}
        with saved("mixtral", FAMILIES["mixtral"] | keys) as (_, folder):
            trace = train(args, folder, 8, LENGTH, "trace.json")
        seconds.append(op_seconds(trace, lambda span: span["cat"] != "update"))
        print_row(str(experts), f"{seconds[-1] * 1e3:,.0f}", f"{seconds[-1] / seconds[0]:.2f}")


def longer_rows(args: argparse.Namespace) -> None:
    """The first rows of a window see fewer keys, so a linear time grows a little over twice."""
    print_header("Window", "Length", "Attention, forward and backward, ms", "Ratio")
    small = {"num_hidden_layers": 1, "vocab_size": 256, "intermediate_size": 256}
    lengths = (2048, 4096, 8192)
    seconds: dict[int | None, list[float]] = {WINDOW: [], None: []}
    for window, length in itertools.product(seconds, lengths):
        with saved("mistral", GROUPED | small | {"sliding_window": window}) as (_, folder):
            trace = train(args, folder, 1, length, "trace.json")
        times = seconds[window]
        times.append(op_seconds(trace, lambda span: span["name"].startswith("attention")))
        cells = (f"{length:,}", f"{times[-1] * 1e3:,.1f}", f"{times[-1] / times[0]:.2f}")
        print_row(str(window or "none"), *cells)


TESTS = {"experts": more_experts, "window": longer_rows}


def read_arguments() -> argparse.Namespace:
    names = [*FAMILIES, *TESTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)}; all if none")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, help="for both sides; if unset, trainhost's default")
    parser.add_argument("--profile", action="store_true", help="print trainhost's time by op")
    parser.add_argument(
        "--trainhost", default=str(BENCH.parent / "build/release/install/bin/trainhost")
    )
    args = parser.parse_args()
    if not set(args.names) <= set(names) or args.rounds < 1:
        parser.error(f"the names are {', '.join(names)}, and rounds start at 1")
    args.names = args.names or names
    return args


def main() -> None:
    args = read_arguments()
    threads = args.threads or int(threads_of(args.trainhost))
    os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    peer = f"PyTorch {torch.__version__}, transformers {hf.__version__}"
    print(f"{args.precision} on {threads} thread(s); {peer}; a step of {BATCH} x {LENGTH} tokens.")
    if families := [family for family in FAMILIES if family in args.names]:
        compare_families(args, families)
    for name, test in TESTS.items():
        if name in args.names:
            test(args)


if __name__ == "__main__":
    main()
