#!/usr/bin/env python3
"""Time `trainhost export --to NAME.gguf` beside llama.cpp's convert_hf_to_gguf.py.

Both convert the same Hugging Face folder, in turns, each as a process of its own. The table has the
medians of their wall times and peak resident memory, and how many of the converter's tensors have
the same bytes in our file. It needs the converter's own requirements.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TRAINHOST_BUILD", ROOT / "build/release"))
OUTTYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "q8_0": "q8_0"}
# In a process of its own, since a child's peak memory starts from its parent's.
COMPARE = """
import gguf, sys
ours, theirs = ({t.name: t.data for t in gguf.GGUFReader(path).tensors} for path in sys.argv[1:])
same = sum(name in ours and ours[name].tobytes() == data.tobytes() for name, data in theirs.items())
print(same, "of", len(theirs), end="")
"""


def measure(command: list[str | Path], file: Path) -> tuple[float, float]:
    """Seconds and MiB."""
    file.unlink(missing_ok=True)
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def medians(runs: list[tuple[float, float]]) -> str:
    seconds, memory = (statistics.median(column) for column in zip(*runs, strict=True))
    return f"{seconds:.2f} s, {memory:,.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("converter", type=Path, help="convert_hf_to_gguf.py")
    parser.add_argument("--dtypes", nargs="+", choices=OUTTYPES, default=["bfloat16", "q8_0"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Type | trainhost | The converter | Equal tensors |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        ours, theirs = Path(work, "ours.gguf"), Path(work, "theirs.gguf")
        export = [BUILD / "install/bin/trainhost", "export", options.folder, "--to", ours]
        convert = [sys.executable, options.converter, options.folder, "--outfile", theirs]
        for dtype in options.dtypes:
            our_runs, their_runs = [], []
            for _ in range(options.repeats):
                our_runs.append(measure([*export, "--dtype", dtype, "--overwrite"], ours))
                their_runs.append(measure([*convert, "--outtype", OUTTYPES[dtype]], theirs))
            same = subprocess.check_output([sys.executable, "-c", COMPARE, ours, theirs], text=True)
            print(
                f"| `{dtype}` | {medians(our_runs)} | {medians(their_runs)} | {same} |", flush=True
            )


if __name__ == "__main__":
    main()
