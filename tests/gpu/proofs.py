"""What must hold on a GPU. Each proof returns a line for the report, or raises."""

import re
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from machine import Failed, Job, Machine, Skipped, find_tool
from workloads import FINE_TUNES

BENCH = Path(__file__).resolve().parents[2] / "bench"
Proof = Callable[[], str]

STEPS = 10
PTX_WRAPPERS = ("cp.async", "ldmatrix", "ldmatrix.trans", "mma.sync", "ex2.approx")
NO_DROPOUT = {"dropout_rate": 0, "attention_dropout_rate": 0}
GROUPS = {"num_heads": 4, "extra_attention_params": {"num_kv_groups": 2}}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "attn_output_gate": True}
HYBRID |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"name": "gpt2"} | NO_DROPOUT,
    "gpt2-dropout": {"name": "gpt2", "dropout_rate": 0.1, "attention_dropout_rate": 0.1},
    "llama": {"preset": "llama-135m"} | GROUPS,
    "bert": {"name": "bert"} | NO_DROPOUT,
    "experts": {"preset": "llama-135m", "moe_params": {"num_experts": 6, "top_k": 2}} | GROUPS,
    "hybrid": {"preset": "llama-135m"} | GROUPS | HYBRID,
}


def params_of(machine: Machine, name: str, precision: str) -> dict[str, Any]:
    """Heads and rows large enough for cuDNN, and so few samples that the loss falls."""
    if name in FINE_TUNES:
        folder = Path(tempfile.mkdtemp(dir=machine.scratch))
        params = FINE_TUNES[name](folder, "tiny" if machine.rehearsal else "small")
        params["model"]["mixed_precision"] = precision == "bf16"
        return params | {"runconfig": {"max_steps": STEPS, "log_steps": 1}}
    width, length = (32, 9) if machine.rehearsal else (256, 192)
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


class SelfTest:
    """The backend's own, which starts with each PTX wrapper alone. It runs once, for two proofs."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @cached_property
    def output(self) -> str:
        job = Job(self.machine, params_of(self.machine, "gpt2", "bf16"))
        flags = [*self.machine.flags(check="always"), "--compile_only", "--logging=VERBOSE"]
        return job.run(*flags).output

    def ptx(self) -> str:
        wrong = [name for name in PTX_WRAPPERS if f" {name} passed its check" not in self.output]
        if wrong:
            raise Failed(f"{', '.join(wrong)} did not pass\n{self.output}")
        return f"{', '.join(PTX_WRAPPERS)} are right"

    def kernels(self) -> str:
        wrong = re.findall(r"(?:WARNING: +|could not run here: )(.*)", self.output)
        if wrong:
            raise Failed(f"{wrong[0]}\n{self.output}")
        return f"{self.output.count('passed its check')} cases pass, and nothing is turned off"


def kit(machine: Machine, groups: list[str], flags: list[str], **keys: Any) -> str:
    filters = [f"--filter={group}" for group in groups]
    command = [machine.program("trainhost-conformance"), machine.backend, *filters, *flags]
    command += ["--max_axis=70"] if machine.rehearsal else []
    output = machine.run(*command, *machine.settings(**keys))
    declined = re.findall(r"^skip +(composite/\S+)", output, re.MULTILINE)
    return output.splitlines()[-1] + (f" ({', '.join(declined)})" if declined else "")


def parity(machine: Machine, name: str, precision: str) -> str:
    standard = Job(machine, params_of(machine, name, "fp32")).run("--backend=cpu")
    job = Job(machine, params_of(machine, name, precision)).run_fast()
    return agreement(job, standard, precision)


def full_size_parity(machine: Machine) -> str:
    """The benchmark's own shapes choose other algorithms than small ones do."""
    if machine.rehearsal:
        raise Skipped("too large for a rehearsal")
    size = ["--batch_size=2", "--max_sequence_length=1024", "--max_steps=3", "--log_steps=1"]
    standard, exact, mixed = (Job(machine, BENCH / "gpt2-124m.yaml") for _ in range(3))
    standard.run(*size, "--backend=cpu")
    agreement(exact.run_fast(*size), standard, "fp32")
    return agreement(mixed.run_fast(*size, "--mixed_precision"), standard, "bf16")


def resume(machine: Machine, name: str, precision: str) -> str:
    params = params_of(machine, name, precision)
    whole, halves = Job(machine, params), Job(machine, params)
    whole.run(*machine.flags())
    halves.run(*machine.flags(graphs="false"), "--max_steps=3").run(*machine.flags())
    if whole.read(f"checkpoint_{STEPS}.mdl") != halves.read(f"checkpoint_{STEPS}.mdl"):
        raise Failed(f"the checkpoints differ\n{whole.column('loss')}\n{halves.column('loss')}")
    return "the same checkpoint, to the bit"


def state_bits(machine: Machine) -> str:
    """Rounding tips a few codes, so two backends agree only as they do in bf16."""
    params = params_of(machine, "llama", "fp32")
    params["model"]["filter_size"] = 256  # large enough for 8 bits in a rehearsal too
    params["optimizer"]["state_bits"] = 8
    standard = Job(machine, params).run("--backend=cpu")
    return agreement(Job(machine, params).run_fast(), standard, "bf16")


def resume_from_cpu(machine: Machine) -> str:
    standard, moved = (Job(machine, params_of(machine, "gpt2-dropout", "fp32")) for _ in range(2))
    moved.run("--backend=cpu", "--max_steps=4").run(*machine.flags())
    return agreement(moved, standard.run("--backend=cpu"), "fp32")


def replicas(machine: Machine, sharded: bool) -> str:
    if len(machine.devices()) < 2:
        raise Skipped("one device")
    one, two = (Job(machine, params_of(machine, "gpt2-dropout", "fp32")) for _ in range(2))
    two.run_fast("--num_replicas=2", f"--shard_optimizer={sharded}")
    return agreement(two, one.run("--backend=cpu"), "fp32")


def sanitizer(machine: Machine, tool: str, name: str, precision: str) -> str:
    program = find_tool("compute-sanitizer")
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


def self_test(machine: Machine) -> dict[str, Proof]:
    test = SelfTest(machine)
    return {"self-test/ptx": test.ptx, "self-test/kernels": test.kernels}


def parities(machine: Machine, precision: str) -> dict[str, Proof]:
    return {
        f"parity/{name}/{precision}": partial(parity, machine, name, precision)
        for name in (*FINE_TUNES, *MODELS)
    }


def details(machine: Machine) -> dict[str, Proof]:
    """The longest come first, as they run side by side."""
    proofs: dict[str, Proof] = {}
    proofs["parity/gpt2-124m"] = partial(full_size_parity, machine)
    for tool, name, precision in (
        ("memcheck", "gpt2-dropout", "fp32"),
        ("memcheck", "llama", "bf16"),
        ("memcheck", "lora", "bf16"),
        ("memcheck", "qlora", "bf16"),
        ("memcheck", "experts", "bf16"),
        ("memcheck", "hybrid", "bf16"),
        ("racecheck", "gpt2-dropout", "bf16"),
        ("racecheck", "experts", "bf16"),
        ("racecheck", "hybrid", "bf16"),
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
    proofs |= parities(machine, "fp32")
    for precision in ("fp32", "bf16"):
        for name in ("gpt2-dropout", "llama", "lora", "qlora", "experts", "hybrid"):
            proofs[f"resume/{name}/{precision}"] = partial(resume, machine, name, precision)
    proofs["parity/8-bit-moments"] = partial(state_bits, machine)
    proofs["resume/from-cpu"] = partial(resume_from_cpu, machine)
    proofs["replicas/plain"] = partial(replicas, machine, False)
    proofs["replicas/sharded"] = partial(replicas, machine, True)
    return proofs
