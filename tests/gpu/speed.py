"""The benchmarks: our rate, where its time goes, and PyTorch's rate. Each needs the GPU alone."""

import csv
import importlib.util
import json
import re
import sys
import tempfile
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from machine import Failed, Job, Machine, Skipped, find_tool
from proofs import BENCH, Proof, params_of
from workloads import FINE_TUNES

H100_TOKENS_PER_SECOND = 500_000
LEAD_OVER_COMPILE = 1.1
HOPPER_LEAD_OVER_TRANSFORMERS = 2  # in speed, and in memory
LOSS_ALLOWED = 2e-2
COST_OF_TENFOLD_EXPERTS = 1.5

DECODER = {"preset": "llama-135m", "hidden_size": 1024, "num_hidden_layers": 4, "num_heads": 16}
DECODER |= {"extra_attention_params": {"num_kv_groups": 8}, "vocab_size": 4096}
LAYERS: dict[str, dict[str, Any]] = {
    "experts": {"filter_size": 512, "moe_params": {"num_experts": 16, "top_k": 8}},
    "hybrid": {
        "filter_size": 3584,
        "layer_types": 3 * ["linear_attention"] + ["full_attention"],
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
    },
}


def require_modules(*names: str) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise Skipped(f"this Python lacks {name}")


def step_seconds(job: Job) -> float:
    return float(json.loads(job.read("performance/performance.json"))["median_step_seconds"])


def kernel_table(report: str) -> str:
    """From Nsight Compute's CSV, which has a row for each launch, in nanoseconds."""
    launches = defaultdict(list)
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        launches[row["Kernel Name"]].append(float(row["Metric Value"].replace(",", "")) / 1e6)
    total = sum(map(sum, launches.values()))
    lines = [f"{sum(map(len, launches.values()))} launches take {total:.1f} ms"]
    lines.append(f"{'calls':>6} {'ms':>9} {'share':>6}  kernel")
    for name, times in sorted(launches.items(), key=lambda item: -sum(item[1])):
        lines.append(f"{len(times):6} {sum(times):9.3f} {sum(times) / total:6.1%}  {name[:120]}")
    if not launches:
        raise Failed(f"no kernel was timed\n{report[-2000:]}")
    return "\n".join(lines)


class Benchmark:
    """One job in bf16."""

    one_micro_batch: tuple[str, ...] = ()

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.seconds = 0.0  # of our step, once it is known
        self.report: dict[str, Any] = {}

    def job(self) -> Job:
        raise NotImplementedError

    def tokens(self) -> int:
        """In a step, without padding."""
        raise NotImplementedError

    def run(self, *flags: str, under: tuple[str, ...] = ()) -> Job:
        return self.job().run_fast("--mixed_precision", *flags, under=under)

    def measure(self) -> Job:
        job = self.run(f"--max_steps={3 if self.machine.rehearsal else 12}")
        self.seconds = step_seconds(job)
        self.report = json.loads(job.read("compile_report.json"))
        return job

    def rate_line(self) -> str:
        return (
            f"{self.tokens() / self.seconds:,.0f} tokens a second, in micro-batches of "
            f"{self.report['micro_batch_size']} and {self.report['peak_bytes'] / 2**30:.1f} GiB, "
            f"on {self.report['device']}"
        )

    def ops(self) -> str:
        output = self.run(*self.one_micro_batch, "--max_steps=3", "--profile").output
        table = output[output.index("Profile: ") :]
        return "each op's time follows\n" + re.sub(r"(?m)^.*INFO: +", "", table).rstrip()

    def kernels(self) -> str:
        """One step, which is not yet a graph. The clocks and caches are left as they are."""
        ncu = find_tool("ncu")
        if not ncu or self.machine.rehearsal:
            raise Skipped("no ncu")
        output = ("--metrics=gpu__time_duration.sum", "--csv", "--print-units=base")
        under = (ncu, *output, "--clock-control=none", "--cache-control=none")
        try:
            job = self.run(*self.one_micro_batch, "--max_steps=1", under=under)
        except Failed as failure:
            refusal = re.search("ERR_NVGPUCTRPERM|Failed to initialize the profiler", str(failure))
            if refusal:
                raise Skipped(f"ncu cannot read this GPU's counters: {refusal[0]}") from None
            raise
        return kernel_table(job.output)

    def pytorch(self, *command: Any) -> dict[str, Any]:
        output = self.machine.run(sys.executable, *command, ours=False)
        return dict(json.loads(re.findall(r'^\{"workload.*', output, re.MULTILINE)[-1]))


class Pretraining(Benchmark):
    """GPT-2 124M, with 512 rows of 1,024 tokens a step."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.batch, self.length = (4, 8) if machine.rehearsal else (512, 1024)

    def job(self) -> Job:
        small = params_of(self.machine, "gpt2", "bf16")
        return Job(self.machine, small if self.machine.rehearsal else BENCH / "gpt2-124m.yaml")

    def run(self, *flags: str, under: tuple[str, ...] = ()) -> Job:
        size = [f"--batch_size={self.batch}", f"--max_sequence_length={self.length}"]
        return super().run(*size, *flags, under=under)

    def tokens(self) -> int:
        return self.batch * self.length

    def ours(self) -> str:
        self.measure()
        self.one_micro_batch = (f"--batch_size={self.report['micro_batch_size']}",)
        if (
            "H100" in self.report["device"]
            and self.tokens() < H100_TOKENS_PER_SECOND * self.seconds
        ):
            raise Failed(f"{self.rate_line()}; an H100 should reach {H100_TOKENS_PER_SECOND:,}")
        return self.rate_line()

    def without_epilogues(self) -> str:
        """Whether cuBLASLt's fused GELU and bias gradient pay on this GPU."""
        job = self.run("--max_steps=5", f"--set={self.machine.section}.epilogues=false")
        return f"{self.tokens() / step_seconds(job):,.0f} tokens a second"

    def compiled(self) -> str:
        if self.machine.rehearsal:
            raise Skipped("too large for a rehearsal")
        require_modules("torch", "transformers")
        rows = 32 if self.machine.devices()[0]["memory_bytes"] > 60e9 else 8
        size = [f"--batch={rows}", f"--accumulate={self.batch // rows}", f"--length={self.length}"]
        how = ["--device=cuda", "--precision=bf16", "--compile"]
        theirs = self.pytorch(BENCH / "torch_speed.py", "gpt2-124m", *size, *how)
        found = f"torch.compile {theirs['torch']}: {theirs['tokens_per_sec']:,.0f} tokens a second"
        if not self.seconds:
            return found
        lead = theirs["step_seconds"] / self.seconds
        found += f"; ours is {lead:.2f} times that"
        if lead < LEAD_OVER_COMPILE:
            raise Failed(f"{found}, and should be {LEAD_OVER_COMPILE}")
        return found


class Layers(Benchmark):
    """A few layers with experts or with linear attention, and a small vocabulary."""

    def __init__(self, machine: Machine, name: str) -> None:
        super().__init__(machine)
        self.params = params_of(machine, name, "bf16")
        if not machine.rehearsal:
            self.params["model"] = DECODER | LAYERS[name] | {"max_position_embeddings": 2048}
            self.params["train_input"] |= {"num_samples": 128, "batch_size": 128}
            self.params["train_input"]["micro_batch_size"] = 16
        self.one_micro_batch = (f"--batch_size={self.params['train_input']['micro_batch_size']}",)

    def job(self) -> Job:
        return Job(self.machine, self.params)

    def tokens(self) -> int:
        rows = self.params["train_input"]["batch_size"]
        return int(rows * self.params["model"]["max_position_embeddings"])

    def ours(self) -> str:
        self.measure()
        return self.rate_line()

    def tenfold_experts(self) -> str:
        """With as many active. The batch is large enough that the update counts for little."""
        if not self.seconds:
            self.measure()
        experts = 10 * self.params["model"]["moe_params"]["num_experts"]
        job = self.run("--max_steps=4", f"--set=model.moe_params.num_experts={experts}")
        cost = step_seconds(job) / self.seconds
        found = f"{experts} experts take {cost:.2f} times as long as a tenth of them"
        if cost > COST_OF_TENFOLD_EXPERTS and not self.machine.rehearsal:
            raise Failed(f"{found}; allowed {COST_OF_TENFOLD_EXPERTS}")
        return found


class FineTune(Benchmark):
    """PyTorch gets the very tokens of our first batch, and for LoRA the same weights."""

    def __init__(self, machine: Machine, name: str) -> None:
        super().__init__(machine)
        self.name = name
        self.folder = Path(tempfile.mkdtemp(dir=machine.scratch))
        self.first_loss = 0.0

    @cached_property
    def params(self) -> dict[str, Any]:
        return FINE_TUNES[self.name](self.folder, "tiny" if self.machine.rehearsal else "full")

    @cached_property
    def samples(self) -> list[dict[str, Any]]:
        flags = ["--json", f"--rows={self.params['train_input']['batch_size']}"]
        output = self.machine.run(self.machine.program(), "preview", self.job().file, *flags)
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    def job(self) -> Job:
        return Job(self.machine, self.params)

    def tokens(self) -> int:
        return sum(len(sample["ids"]) for sample in self.samples)

    def ours(self) -> str:
        self.first_loss = self.measure().column("loss")[0]
        return self.rate_line()

    def transformers(self, attention: str, *modules: str) -> str:
        require_modules("torch", "transformers", *modules)
        if self.machine.rehearsal and attention != "sdpa":
            raise Skipped("it trains only on a GPU")
        (self.folder / "batch.json").write_text(json.dumps(self.samples))
        how = [
            f"--attention={attention}",
            f"--device={'cpu' if self.machine.rehearsal else 'cuda'}",
        ]
        theirs = self.pytorch(Path(__file__).with_name("pytorch.py"), self.name, self.folder, *how)
        found = f"torch {theirs['torch']}: {self.tokens() / theirs['step_seconds']:,.0f} tokens a "
        found += f"second in {theirs['peak_bytes'] / 2**30:.1f} GiB"
        return self.compare(theirs, found) if self.seconds else found

    def compare(self, theirs: dict[str, Any], found: str) -> str:
        speed = theirs["step_seconds"] / self.seconds
        memory = theirs["peak_bytes"] / self.report["peak_bytes"]
        found += f"; ours is {speed:.2f} times as fast, and theirs {memory:.2f} times as large"
        if self.name == "lora":
            gap = abs(theirs["first_loss"] - self.first_loss)
            found += f"; the first loss is within {gap:.1e}"
            if not gap <= LOSS_ALLOWED:
                raise Failed(f"{found}; allowed {LOSS_ALLOWED}")
        hopper = re.search("H[12]00", self.report["device"])
        if hopper and min(speed, memory) < HOPPER_LEAD_OVER_TRANSFORMERS:
            raise Failed(f"{found}; both factors should be {HOPPER_LEAD_OVER_TRANSFORMERS}")
        return found


def benchmarks(machine: Machine) -> tuple[dict[str, Proof], dict[str, Proof]]:
    """Our rates and profiles; and then what is slow to start, and says less."""
    gpt2, lora, bert = (
        Pretraining(machine),
        FineTune(machine, "lora"),
        FineTune(machine, "classifier"),
    )
    experts = Layers(machine, "experts")
    jobs: dict[str, Pretraining | FineTune | Layers] = {
        "gpt2": gpt2,
        "lora": lora,
        "classifier": bert,
    }
    jobs |= {"experts": experts, "hybrid": Layers(machine, "hybrid")}
    first: dict[str, Proof] = {f"speed/{name}/ours": job.ours for name, job in jobs.items()}
    first |= {f"profile/{name}/ops": job.ops for name, job in jobs.items()}
    last: dict[str, Proof] = {
        "speed/experts/tenfold": experts.tenfold_experts,
        "speed/qlora/ours": FineTune(machine, "qlora").ours,
        "speed/lora/sdpa": partial(lora.transformers, "sdpa", "peft"),
        "speed/classifier/sdpa": partial(bert.transformers, "sdpa"),
        "speed/lora/flash": partial(lora.transformers, "flash_attention_2", "peft", "flash_attn"),
        "speed/classifier/flash": partial(bert.transformers, "flash_attention_2", "flash_attn"),
    }
    last |= {f"profile/{name}/kernels": job.kernels for name, job in jobs.items()}
    last["speed/gpt2/no-epilogues"] = gpt2.without_epilogues
    last["speed/lora/flex"] = partial(lora.transformers, "flex_attention", "peft")
    last["speed/gpt2/compile"] = gpt2.compiled
    return first, last
