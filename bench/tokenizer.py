#!/usr/bin/env python3
"""Time trainhost tokenize and Hugging Face's `tokenizers` on one thread, and compare their ids.

Times are CPU seconds, the least of several rounds, each with a freshly loaded tokenizer. Encoding
is trainhost's whole run less a run on no text, so it includes reading text and printing ids.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Result:
    load_seconds: float
    total_seconds: float
    ids: list[int]


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_trainhost(program: Path, tokenizer: Path, text: bytes) -> Result:
    command = [str(program), "tokenize", "--tokenizer", str(tokenizer)]
    seconds = []
    for given in (b"", text):
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as sink:
            source.write(given)
            source.seek(0)
            start = children_seconds()
            if subprocess.run(command, stdin=source, stdout=sink, check=False).returncode != 0:
                sys.exit(1)
            seconds.append(children_seconds() - start)
            sink.seek(0)
            ids = list(map(int, sink.read().split()))
    return Result(seconds[0], seconds[1], ids)


def time_tokenizers(path: Path, text: str) -> Result:
    library: Any = tokenizers  # its releases differ in their types
    start = time.process_time()
    tokenizer = library.Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # from 1.0 on
        library.set_max_threads(1)
        encode = tokenizer.compile().encode
        loaded = time.process_time()
        encoding = encode(text, add_special_tokens=False)
    else:  # this call is the quickest, since it tracks no offsets
        loaded = time.process_time()
        (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=False)
    return Result(loaded - start, time.process_time() - start, list(encoding.ids))


def report(name: str, results: list[Result], size: int) -> tuple[float, float]:
    """Returns the seconds of encoding, without the load and with it."""
    load = min(result.load_seconds for result in results)
    total = min(result.total_seconds for result in results)
    times = f"load {load * 1000:4.0f} ms   encode {(total - load) * 1000:5.0f} ms"
    print(f"  {name:<18} {times} {size / 1e6 / (total - load):7.1f} MB/s")
    return total - load, total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file of some megabytes")
    parser.add_argument("tokenizers", type=Path, nargs="+", help="tokenizer.json files")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--trainhost", type=Path, default=ROOT / "build/release/install/bin/trainhost"
    )
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    text = options.text.read_bytes()
    for path in options.tokenizers:
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append(time_trainhost(options.trainhost, path, text))
            theirs.append(time_tokenizers(path, text.decode()))
        if ours[0].ids != theirs[0].ids:
            sys.exit(f"{path}: the ids differ")
        print(f"{path}: {len(ours[0].ids):,} ids, all equal")
        encode, whole = report("trainhost", ours, len(text))
        their_encode, _ = report(f"tokenizers {tokenizers.__version__}", theirs, len(text))
        print(f"  ratio {their_encode / encode:.2f}, or {their_encode / whole:.2f} with our load")


if __name__ == "__main__":
    main()
