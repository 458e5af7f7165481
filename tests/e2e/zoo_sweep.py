"""Tries the params files of every release in a clone of Cerebras/modelzoo.

usage: python zoo_sweep.py CLONE [BACKEND...]

A file of a family that is built must pass --validate_only and --compile_only as it is, and then
train, shrunk and on synthetic data, on each backend (cpu if none is named). Any other file must be
refused on purpose, or else be a GPT under another name and do the same. Files that give the same
params are tried once.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from harness import TRAINHOST

RELEASE = re.compile(r"(?:R|Rel|Release)[_ ](\d+\.\d+)", re.IGNORECASE)
DECODERS = "gpt2|gpt3|gptj|llama|bloom|btlm|falcon|gemma2|jais|mistral|mixtral|santacoder|starcoder"
BUILT = re.compile(rf"/({DECODERS}|fc_mnist|bert|dpo|dpr|tutorials)/")
NOT_BUILT = re.compile(r"/tf/|/sparsity/|summarization|embedding_generation|eeh_config")
ON_PURPOSE = re.compile(r'status 2: .*(not supported|expected [\w|]+, not ")', re.DOTALL)


def git(clone: str, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", clone, *arguments], text=True)


def params_files(clone: str) -> Iterator[tuple[str, str, Any]]:
    """The name, text and content of each, at the last commit of each release."""
    commits: dict[str, str] = {}
    for line in git(clone, "log", "--format=%H %s").splitlines():
        if found := RELEASE.search(line):
            commits.setdefault(found[1], line.split()[0])
    for release, commit in reversed(commits.items()):
        for path in git(clone, "ls-tree", "-r", "--name-only", commit).splitlines():
            if not re.search(r"/(configs|tutorials)/.*\.yaml$", path) or "/data_" in path:
                continue
            text = git(clone, "show", f"{commit}:{path}")
            content = yaml.load(text, yaml.CSafeLoader)
            if "trainer" in content or {"model", "runconfig"} <= content.keys():
                yield f"{release}:{path}", text, content


def shrink(params: Any) -> list[str]:
    """Flags that make resolved params tiny, and keep their options."""
    model = params["model"]
    small = {"hidden_size": 32, "num_hidden_layers": 1, "num_heads": 2, "filter_size": 32}
    small |= {"vocab_size": 64, "max_position_embeddings": 16, "rotary_dim": 8}
    small |= {"attention_inner_dim": 32}
    changes = {f"model.{key}": value for key, value in small.items() if key in model}
    if "num_kv_groups" in model.get("extra_attention_params", {}):
        changes["model.extra_attention_params.num_kv_groups"] = 1
    for section in {"train_input", "eval_input"} & params.keys():
        changes[f"{section}.batch_size"] = 2
        if "max_sequence_length" in params[section]:
            changes[f"{section}.max_sequence_length"] = 8
    flags = [f"--set={key}={value}" for key, value in changes.items()]
    steps = ["--max_steps=2", "--eval_steps=1", "--checkpoint_steps=0", "--num_replicas=1"]
    return [*flags, *steps, "--synthetic"]


def first_failure(text: str, backends: list[str]) -> str:
    """The message of the first command that fails, or nothing."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "params.yaml").write_text(text)

        def run(*flags: str) -> str:
            command = [str(TRAINHOST), *flags, "--params", "params.yaml"]
            return subprocess.run(
                command, cwd=folder, capture_output=True, text=True, check=True, timeout=600
            ).stdout

        try:
            flags = shrink(yaml.safe_load(run("params", "--logging=ERROR")))
            for number, backend in enumerate(backends):
                run("--backend", backend, "--validate_only")
                run("--backend", backend, "--compile_only")
                run("--backend", backend, "-o", str(number), *flags)
        except subprocess.CalledProcessError as failure:
            return f"status {failure.returncode}: {failure.stderr.strip()}"
    return ""


def main(clone: str, *backends: str) -> int:
    counts: Counter[str] = Counter()
    known: dict[str, str] = {}
    for name, text, content in params_files(clone):
        key = yaml.dump(content, Dumper=yaml.CSafeDumper)
        if key not in known:
            known[key] = first_failure(text, [*backends] or ["cpu"])
        failure = known[key]
        built = BUILT.search(name) and not NOT_BUILT.search(name)
        refused = ON_PURPOSE.match(failure)
        wrong = bool(failure) and (built or not refused)
        outcome = "FAILED" if wrong else "refused" if failure else "ran"
        counts[f"{'built' if built else 'other'} families: {outcome}"] += 1
        if wrong:
            print(f"{name}: {failure}", flush=True)
    for outcome, count in sorted(counts.items()):
        print(f"{count:5} {outcome}")
    print(f"{len(known):5} distinct")
    return any("FAILED" in outcome for outcome in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) >= 2 else __doc__)
