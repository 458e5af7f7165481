#!/usr/bin/env python3
"""Time a training step in trainhost, PyTorch eager and torch.compile, in turns; print one table."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parent
WARM_UP_STEPS = 2  # as torch_speed.py takes
HEADER = (
    "| Workload | Precision | Step, ms | Eager | Compiled | Speed ratio | Share of peak "
    "| Memory, MiB | Ratio | First step, s | Ratio |"
)


@dataclass
class Workload:
    name: str
    steps: int
    rounds: int  # a shared machine's speed drifts
    length: int = 0  # in place of the workload's own

    @property
    def title(self) -> str:
        return f"{self.name}-{self.length}" if self.length else self.name


WORKLOADS = [
    Workload("mlp", 2000, 5),
    Workload("gpt-mini", 10, 5),
    Workload("gpt2-124m", 3, 3),
    Workload("llama-135m", 3, 3),
    Workload("bert-base", 3, 3),
    Workload("gpt2-124m", 1, 1, length=1024),
]
TRANSFORMERS = [workload.title for workload in WORKLOADS[1:5]]


@dataclass
class Side:
    """What one program did in each round."""

    steps: list[float] = field(default_factory=list)
    peaks: list[float] = field(default_factory=list)
    first_steps: list[float] = field(default_factory=list)
    about: str = ""
    step_flops: float = 0

    def add(self, step: float, peak_mib: float, first_step: float) -> None:
        self.steps.append(step)
        self.peaks.append(peak_mib)
        self.first_steps.append(first_step)

    def milliseconds(self) -> str:
        if not self.steps:
            return "-"
        value = statistics.median(self.steps) * 1e3
        return f"{value:.2f}" if value < 100 else f"{value:,.0f}"


def output_of(command: list[str], seconds: float | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=seconds)
    if done.returncode != 0 or "come out wrong" in done.stderr:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def time_trainhost(side: Side, trainhost: str, workload: Workload, flags: list[str]) -> None:
    command = [trainhost, "-p", str(BENCH / f"{workload.name}.yaml"), *flags]
    command += [f"--max_sequence_length={workload.length}"] if workload.length else []
    steps = WARM_UP_STEPS + workload.steps
    with tempfile.TemporaryDirectory() as model_dir:
        output_of([*command, "-o", model_dir, f"--max_steps={steps}"])
        figures = json.loads(Path(model_dir, "performance", "performance.json").read_text())
        side.about = json.loads(Path(model_dir, "compile_report.json").read_text())["device"]
    side.step_flops = figures["model_flops_per_sample"] * figures["total_samples"] / steps
    side.add(
        figures["median_step_seconds"], figures["peak_bytes"] / 2**20, figures["first_step_seconds"]
    )


def time_torch(side: Side, workload: Workload, flags: list[str], seconds: float) -> None:
    command = [sys.executable, str(BENCH / "torch_speed.py"), workload.name, *flags]
    command += [f"--length={workload.length}"] if workload.length else []
    try:
        line = output_of([*command, f"--steps={workload.steps}"], seconds).splitlines()[-1]
    except subprocess.TimeoutExpired:
        print(f"{workload.title} {' '.join(flags)}: over {seconds:.0f} s", file=sys.stderr)
        return
    figures = json.loads(line)
    side.about = f"PyTorch {figures['torch']} on {figures['threads']} threads"
    side.add(figures["step_seconds"], figures["peak_mib"], figures["first_step_seconds"])


def matrix_peaks() -> dict[str, float]:
    """GFLOP/s in each precision, or 0."""
    with tempfile.TemporaryDirectory() as folder:
        output_of(["cc", "-O2", "-fopenmp", "-o", f"{folder}/peak", str(BENCH / "peak.c")])
        peaks: dict[str, float] = json.loads(output_of([f"{folder}/peak"]))
    return peaks


def threads_of(trainhost: str) -> str:
    backends = json.loads(output_of([trainhost, "backends", "--json"]))
    cpu = next(backend for backend in backends if backend["name"] == "cpu")
    return str(cpu["devices"][0]["name"].split()[0])


def take_turns(args: argparse.Namespace, workload: Workload, precision: str) -> list[Side]:
    ours, eager, compiled = sides = [Side(), Side(), Side()]
    mixed = f"--mixed_precision={precision == 'bf16'}"
    for done in range(args.rounds or workload.rounds):
        time_trainhost(ours, args.trainhost, workload, [mixed])
        if len(eager.steps) == done:
            time_torch(eager, workload, [f"--precision={precision}"], args.limit)
        if len(compiled.steps) == done and not args.no_compile:
            time_torch(compiled, workload, [f"--precision={precision}", "--compile"], args.limit)
    return sides


def print_row(title: str, precision: str, sides: list[Side], peak_gflops: float) -> float | None:
    """Returns the speed ratio, against whichever peer is faster."""
    median = statistics.median
    ours, eager, compiled = sides
    cells = [f"`{title}`", precision, *(side.milliseconds() for side in sides), "-"]
    peers = [side for side in (eager, compiled) if side.steps]
    ratios = []
    if peers:
        faster = min(peers, key=lambda side: median(side.steps))
        ratios = [theirs / us for us, theirs in zip(ours.steps, faster.steps, strict=False)]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        cells[-1] = f"{median(ratios):.2f}{spread}"
    cells.append(f"{ours.step_flops / median(ours.steps) / 1e9 / peak_gflops:.0%}")
    memory, first = median(ours.peaks), median(ours.first_steps)
    least = min((median(side.peaks) for side in peers), default=None)
    cells += [f"{memory:,.0f}", f"{memory / least:.2f}" if least else "-", f"{first:.2f}"]
    cells.append(f"{first / median(eager.first_steps):.2f}" if eager.steps else "-")
    print(f"| {' | '.join(cells)} |", flush=True)
    return median(ratios) if ratios else None


def dropout_cost(args: argparse.Namespace, workload: Workload) -> str:
    """Of the fastest rounds, since the drift is larger than the cost."""
    plain, dropping = Side(), Side()
    for _ in range(args.rounds or workload.rounds):
        time_trainhost(plain, args.trainhost, workload, [])
        time_trainhost(dropping, args.trainhost, workload, ["--model.dropout_rate=0.1"])
    return f"{min(dropping.steps) / min(plain.steps) - 1:.1%} on {workload.title}"


def read_arguments() -> argparse.Namespace:
    titles = [workload.title for workload in WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(titles)}; all if none")
    parser.add_argument("--rounds", type=int, default=0, help="for every workload")
    parser.add_argument(
        "--precision",
        choices=["fp32", "bf16"],
        action="append",
        help="if not given: fp32, and bf16 too if the processor has it",
    )
    parser.add_argument("--no_compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--limit", type=float, default=900, help="seconds for each PyTorch run")
    parser.add_argument(
        "--trainhost", default=str(BENCH.parent / "build/release/install/bin/trainhost")
    )
    args = parser.parse_args()
    if not set(args.workloads) <= set(titles) or args.rounds < 0:
        parser.error(f"the workloads are {', '.join(titles)}, and rounds start at 1")
    return args


def main() -> None:
    args = read_arguments()
    chosen = [each for each in WORKLOADS if each.title in args.workloads or not args.workloads]
    os.environ["OMP_NUM_THREADS"] = threads_of(args.trainhost)  # the same for every side
    peaks = matrix_peaks()
    ratios, programs = [], set()
    print(HEADER, "|" + "---|" * (HEADER.count("|") - 1), sep="\n")
    for precision in args.precision or [name for name, peak in peaks.items() if peak]:
        for workload in chosen:
            sides = take_turns(args, workload, precision)
            # Other tenants can halve one measurement of the peak, and none can raise it.
            peaks = {name: max(peak, peaks[name]) for name, peak in matrix_peaks().items()}
            ratio = print_row(workload.title, precision, sides, peaks[precision] or peaks["fp32"])
            ratios += [ratio] if ratio and workload.title in TRANSFORMERS else []
            programs |= {f"trainhost on {sides[0].about}", sides[1].about} - {""}
    print()
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"Geometric mean of the transformers' {len(ratios)} ratios: {mean:.2f}.")
    costs = [dropout_cost(args, each) for each in chosen if each.title in TRANSFORMERS[:2]]
    if costs:
        print(f"Dropout 0.1 costs {' and '.join(costs)}.")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    found = ", ".join(f"{peak:.0f} GFLOP/s in {name}" for name, peak in peaks.items() if peak)
    print(f"{model[1] if model else 'This processor'}: a peak of {found}.")
    print(f"{'; '.join(sorted(programs))}.")


if __name__ == "__main__":
    main()
