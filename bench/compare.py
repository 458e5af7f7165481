#!/usr/bin/env python3
"""Time trainhost and PyTorch eager, in fp32 and in turns, and print the ratios."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
WARM_UP_STEPS = 2  # as torch_speed.py takes
TIMED_STEPS = {"mlp": 2000, "gpt-mini": 10, "gpt2-124m": 5}
ROUNDS = {"mlp": 5, "gpt-mini": 9, "gpt2-124m": 3}  # a shared machine's speed drifts


@dataclass
class Result:
    step_seconds: float
    peak_mib: float
    first_step_seconds: float


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def time_trainhost(trainhost: str, params: Path, steps: int) -> Result:
    with tempfile.TemporaryDirectory() as model_dir:
        output_of([trainhost, "-p", str(params), "-o", model_dir, f"--max_steps={steps}"])
        figures = json.loads(Path(model_dir, "performance", "performance.json").read_text())
    return Result(
        figures["median_step_seconds"], figures["peak_bytes"] / 2**20, figures["first_step_seconds"]
    )


def time_torch(workload: str, steps: int) -> tuple[Result, str]:
    script = str(BENCH / "torch_speed.py")
    line = output_of([sys.executable, script, workload, f"--steps={steps}"]).splitlines()[-1]
    figures = json.loads(line)
    result = Result(figures["step_seconds"], figures["peak_mib"], figures["first_step_seconds"])
    return result, f"PyTorch {figures['torch']} on {figures['threads']} threads"


def median_of(results: list[Result]) -> Result:
    return Result(
        statistics.median(r.step_seconds for r in results),
        statistics.median(r.peak_mib for r in results),
        statistics.median(r.first_step_seconds for r in results),
    )


def compare(trainhost: str, workload: str, rounds: int) -> str:
    """Print the workload's row, and return what the peer was."""
    ours, theirs, peer = [], [], ""
    steps = TIMED_STEPS[workload]
    for _ in range(rounds):
        ours.append(time_trainhost(trainhost, BENCH / f"{workload}.yaml", WARM_UP_STEPS + steps))
        result, peer = time_torch(workload, steps)
        theirs.append(result)
    us, them = median_of(ours), median_of(theirs)
    ratios = [t.step_seconds / o.step_seconds for o, t in zip(ours, theirs, strict=True)]
    print(
        f"| {workload} | {us.step_seconds * 1e3:.2f} | {them.step_seconds * 1e3:.2f} "
        f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"| {us.peak_mib:.0f} | {them.peak_mib:.0f} | {us.peak_mib / them.peak_mib:.2f} |",
        flush=True,
    )
    return peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(TIMED_STEPS)}; all if none")
    parser.add_argument("--rounds", type=int, help="for every workload")
    parser.add_argument("--trainhost", default=BENCH.parent / "build/release/install/bin/trainhost")
    args = parser.parse_args()
    if not set(args.workloads) <= set(TIMED_STEPS) or (args.rounds or 0) < 0:
        parser.error(f"the workloads are {', '.join(TIMED_STEPS)}, and rounds start at 1")
    trainhost = str(args.trainhost)

    print("| Workload | Step, ms | PyTorch, ms | Speed ratio | Peak, MiB | PyTorch, MiB | Ratio |")
    print("|---|---|---|---|---|---|---|")
    peers = {
        compare(trainhost, name, args.rounds or ROUNDS[name])
        for name in args.workloads or TIMED_STEPS
    }
    demo = BENCH.parent / "examples" / "demo.yaml"
    start = median_of([time_trainhost(trainhost, demo, 1) for _ in range(5)]).first_step_seconds
    backends = json.loads(output_of([trainhost, "backends", "--json"]))
    device = next(backend for backend in backends if backend["name"] == "cpu")["devices"][0]
    print(f"\nThe demo's first step ends {start:.3f} s after its start.")
    print(f"trainhost on {device['name']}; {', '.join(peers)}.")


if __name__ == "__main__":
    main()
