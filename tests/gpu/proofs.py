"""What must hold on a GPU. Each proof returns a line for the report, or raises."""

import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from machine import Failed, Job, Machine, Skipped

BENCH = Path(__file__).resolve().parents[2] / "bench"
Proof = Callable[[], str]

STEPS = 10
H100_TOKENS_PER_SECOND = 470_000
LEAD_OVER_TORCH = 1.1
NO_DROPOUT = {"dropout_rate": 0, "attention_dropout_rate": 0}
GROUPS = {"num_heads": 4, "extra_attention_params": {"num_kv_groups": 2}}
MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"name": "gpt2"} | NO_DROPOUT,
    "gpt2-dropout": {"name": "gpt2", "dropout_rate": 0.1, "attention_dropout_rate": 0.1},
    "llama": {"preset": "llama-135m"} | GROUPS,
    "bert": {"name": "bert"} | NO_DROPOUT,
}


def params_of(machine: Machine, name: str, precision: str) -> dict[str, Any]:
    """Heads and rows large enough for cuDNN, and so few samples that the loss falls."""
    width, length = (16, 9) if machine.rehearsal else (256, 192)
    model = {"hidden_size": width, "filter_size": 3 * width, "num_heads": 2, "vocab_size": 301}
    model |= {"num_hidden_layers": 2, "max_position_embeddings": length}
    data = {"data_processor": "SyntheticDataProcessor", "num_samples": 8, "batch_size": 4}
    return {
        "model": model | MODELS[name] | {"mixed_precision": precision == "bf16"},
        "optimizer": {"learning_rate": 0.001, "weight_decay": 0.1, "max_gradient_norm": 1},
        "train_input": data | {"micro_batch_size": 2},
        "runconfig": {"max_steps": STEPS, "log_steps": 1},
    }


def agreement(job: Job, standard: Job, precision: str) -> str:
    allowed = 2e-2 if precision == "bf16" else 1e-4
    losses = zip(job.column("loss"), standard.column("loss"), strict=True)
    norms = zip(job.column("grad_norm"), standard.column("grad_norm"), strict=True)
    loss, norm = max(abs(a - b) for a, b in losses), max(abs(a / b - 1) for a, b in norms)
    found = f"losses within {loss:.1e}, gradient norms within {norm:.1e}"
    if not (loss <= allowed and norm <= 10 * allowed):
        raise Failed(f"{found}; allowed {allowed} and {10 * allowed}\n{job.output}")
    return found


def first_use(machine: Machine) -> str:
    for precision in ("fp32", "bf16"):
        job = Job(machine, params_of(machine, "gpt2", precision))
        if "WARNING" in job.run(*machine.flags(check="always")).output:
            raise Failed(f"it warns in {precision}\n{job.output}")
    return "nothing was lowered"


def kit(machine: Machine, groups: list[str], flags: list[str], **keys: Any) -> str:
    filters = [f"--filter={group}" for group in groups]
    command = [machine.program("trainhost-conformance"), machine.backend, *filters, *flags]
    command += ["--max_axis=70"] if machine.rehearsal else []
    output = machine.run(*command, *machine.settings(**keys))
    declined = re.findall(r"^skip +(composite/\S+)", output, re.MULTILINE)
    return output.splitlines()[-1] + (f" ({', '.join(declined)})" if declined else "")


def parity(machine: Machine, name: str, precision: str) -> str:
    standard = Job(machine, params_of(machine, name, "fp32")).run("--backend=cpu")
    job = Job(machine, params_of(machine, name, precision)).run(*machine.flags())
    return agreement(job, standard, precision)


def full_size_parity(machine: Machine) -> str:
    """The benchmark's own shapes choose other algorithms than small ones do."""
    if machine.rehearsal:
        raise Skipped("too large for a rehearsal")
    size = ["--batch_size=2", "--max_sequence_length=1024", "--max_steps=3", "--log_steps=1"]
    standard, exact, mixed = (Job(machine, BENCH / "gpt2-124m.yaml") for _ in range(3))
    standard.run(*size, "--backend=cpu")
    agreement(exact.run(*size, *machine.flags()), standard, "fp32")
    return agreement(mixed.run(*size, *machine.flags(), "--mixed_precision"), standard, "bf16")


def resume(machine: Machine, name: str, precision: str) -> str:
    whole, halves = (Job(machine, params_of(machine, name, precision)) for _ in range(2))
    whole.run(*machine.flags())
    halves.run(*machine.flags(graphs="false"), "--max_steps=3").run(*machine.flags())
    if whole.read(f"checkpoint_{STEPS}.mdl") != halves.read(f"checkpoint_{STEPS}.mdl"):
        raise Failed(f"the checkpoints differ\n{whole.column('loss')}\n{halves.column('loss')}")
    return "the same checkpoint, to the bit"


def resume_from_cpu(machine: Machine) -> str:
    standard, moved = (Job(machine, params_of(machine, "gpt2-dropout", "fp32")) for _ in range(2))
    moved.run("--backend=cpu", "--max_steps=4").run(*machine.flags())
    return agreement(moved, standard.run("--backend=cpu"), "fp32")


def replicas(machine: Machine, sharded: bool) -> str:
    if len(machine.devices()) < 2:
        raise Skipped("one device")
    one, two = (Job(machine, params_of(machine, "gpt2-dropout", "fp32")) for _ in range(2))
    two.run(*machine.flags(), "--num_replicas=2", f"--shard_optimizer={sharded}")
    return agreement(two, one.run("--backend=cpu"), "fp32")


def sanitizer(machine: Machine, tool: str, name: str, precision: str) -> str:
    folders = [os.environ["PATH"], os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"]
    program = shutil.which("compute-sanitizer", path=":".join(folders))
    if not program or machine.rehearsal:
        raise Skipped("no compute-sanitizer")
    under = (program, f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no")
    keys = {"cudnn": "false"} if tool == "racecheck" else {}
    try:
        job = Job(machine, params_of(machine, name, precision))
        job.run(*machine.flags(**keys), "--max_steps=2", "--batch_size=2", under=under)
    except Failed as failure:
        if "Device not supported" in str(failure):
            raise Skipped("compute-sanitizer does not support this device") from None
        raise
    return job.output.splitlines()[-1].strip("= ")


def correctness(machine: Machine) -> dict[str, Proof]:
    """These may run side by side. The longest come first."""
    proofs: dict[str, Proof] = {"first-use": partial(first_use, machine)}
    proofs["parity/gpt2-124m"] = partial(full_size_parity, machine)
    for tool, name, precision in (
        ("memcheck", "gpt2-dropout", "fp32"),
        ("memcheck", "llama", "bf16"),
        ("racecheck", "gpt2-dropout", "bf16"),
    ):
        proofs[f"sanitizer/{tool}/{name}"] = partial(sanitizer, machine, tool, name, precision)
    slots = ["program", "state", "tickets", "device", "errors", "replicas/plans"]
    parts = {name: [name] for name in ("composite", "training", "primitive")} | {"slots": slots}
    for part, groups in parts.items():
        proofs[f"kit/{part}/fp32"] = partial(kit, machine, groups, [])
        proofs[f"kit/{part}/bf16"] = partial(kit, machine, groups, ["--mixed_precision"])
    proofs["kit/tf32"] = partial(kit, machine, ["*/matmul", "*/linear"], [], tf32="true")
    proofs["kit/no-cudnn"] = partial(
        kit, machine, ["composite/attention*"], ["--mixed_precision"], cudnn="false"
    )
    for precision in ("fp32", "bf16"):
        for name in MODELS:
            proofs[f"parity/{name}/{precision}"] = partial(parity, machine, name, precision)
        for name in ("gpt2-dropout", "llama"):
            proofs[f"resume/{name}/{precision}"] = partial(resume, machine, name, precision)
    proofs["resume/from-cpu"] = partial(resume_from_cpu, machine)
    proofs["replicas/plain"] = partial(replicas, machine, False)
    proofs["replicas/sharded"] = partial(replicas, machine, True)
    return proofs


class Benchmark:
    """GPT-2 124M in bf16, with 512 rows of 1,024 tokens a step. Each part needs the GPU alone."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.batch, self.length = (4, 8) if machine.rehearsal else (512, 1024)
        self.rate = 0.0

    def run(self, *flags: str) -> Job:
        size = [f"--batch_size={self.batch}", f"--max_sequence_length={self.length}"]
        small = params_of(self.machine, "gpt2", "bf16")
        job = Job(self.machine, small if self.machine.rehearsal else BENCH / "gpt2-124m.yaml")
        return job.run(*size, "--mixed_precision", *self.machine.flags(), *flags)

    def ours(self) -> str:
        job = self.run("--max_steps=12")
        seconds = json.loads(job.read("performance/performance.json"))["median_step_seconds"]
        report = json.loads(job.read("compile_report.json"))
        self.rate = self.batch * self.length / seconds
        found = f"{self.rate:,.0f} tokens a second, in micro-batches of "
        found += f"{report['micro_batch_size']}, on {report['device']}"
        if "H100" in report["device"] and self.rate < H100_TOKENS_PER_SECOND:
            raise Failed(f"{found}; an H100 should reach {H100_TOKENS_PER_SECOND:,}")
        return found

    def profile(self) -> str:
        self.batch //= 4
        output = self.run("--max_steps=3", "--profile").output
        self.batch *= 4
        return "each op's time follows\n" + "\n".join(output.splitlines()[-40:])

    def torch(self) -> str:
        if self.machine.rehearsal or not all(
            map(importlib.util.find_spec, ["torch", "transformers"])
        ):
            raise Skipped("this Python lacks torch or transformers")
        rows = 32 if self.machine.devices()[0]["memory_bytes"] > 60e9 else 8
        size = [f"--batch={rows}", f"--accumulate={self.batch // rows}", f"--length={self.length}"]
        command = [sys.executable, BENCH / "torch_speed.py", "gpt2-124m", *size, "--device=cuda"]
        output = self.machine.run(*command, "--precision=bf16", "--compile", ours=False)
        theirs = json.loads(re.findall(r'^\{"workload.*', output, re.MULTILINE)[-1])
        rate = theirs["tokens_per_sec"]
        found = f"torch.compile {theirs['torch']}: {rate:,.0f} tokens a second"
        found += f"; ours is {self.rate / rate:.2f} times that" if self.rate else ""
        if 0 < self.rate < LEAD_OVER_TORCH * rate:
            raise Failed(f"{found}, and should be {LEAD_OVER_TORCH}")
        return found


def speed(machine: Machine) -> dict[str, Proof]:
    bench = Benchmark(machine)
    return {"speed/ours": bench.ours, "speed/profile": bench.profile, "speed/torch": bench.torch}
