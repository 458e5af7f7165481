"""Mixtures of experts beyond the cpu backend: cuda's kernels on the emulator, what the cost models
make of them, and how their size and load are reported."""

import re

import pytest
from harness import GPT, trainhost, with_base
from pytest import approx
from test_cuda import STANDIN, on_standin, passes_kit, traced
from test_cuda_fusion import cost_table

emulated = pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")

SPARSE = {"name": "llama", "nonlinearity": "swiglu", "moe_params": {"num_experts": 4, "top_k": 2}}
SMALL = GPT | {
    "model": GPT["model"] | SPARSE | {"num_hidden_layers": 1},
    "train_input": GPT["train_input"] | {"batch_size": 4, "micro_batch_size": 2},
    "runconfig": {"max_steps": 3, "log_steps": 1},
}
LORA = SMALL | {"model": SMALL["model"] | {"lora_params": {"r": 8, "alpha": 32}}}
HIDDEN, WIDTH, TOKENS = 2048, 8192, 16 * 2048
OPS = ["*/route", "*/gather_sum", "*/grouped_linear*"]

SIMULATORS = pytest.mark.parametrize(
    "flags",
    [["--backend=hpu"], ["--backend=wse", "--set=wse.execution_strategy=weight_streaming"]],
    ids=["hpu", "wse"],
)
DIVIDED = pytest.mark.parametrize(
    "flags",
    [
        ["--backend=hpu", "--set=hpu.sram_mib=0.01"],
        ["--backend=wse", "--set=wse.execution_strategy=weight_streaming", "--set=wse.num_csx=2"],
        ["--backend=wse", "--set=wse.execution_strategy=pipeline", "--set=wse.parcel_tokens=8"],
        ["--backend=wse", "--num_replicas=2"],
    ],
    ids=["hpu-slices", "wse-systems", "wse-parcels", "wse-replicas"],
)


def sized(job, experts):
    """Wide enough for a simulator, with so many tokens that every expert has whole tiles."""
    model = {"hidden_size": HIDDEN, "filter_size": WIDTH, "num_heads": 16, "num_hidden_layers": 1}
    model |= {"max_position_embeddings": 2048, "vocab_size": 1024, "mixed_precision": True}
    model |= {"moe_params": {"num_experts": experts, "top_k": 2}}
    data = {"data_processor": "SyntheticDataProcessor", "batch_size": 16, "micro_batch_size": 16}
    return job(SMALL | {"model": SPARSE | model, "train_input": data})


# ---- cuda


@emulated
@pytest.mark.parametrize("flags", [[], ["--mixed_precision"]], ids=["fp32", "bf16"])
def test_the_kit_passes(flags):
    passes_kit(OPS, "--max_axis=400", *flags)


@emulated
@pytest.mark.parametrize(
    ("params", "mixed"),
    [
        (SMALL, False),
        (SMALL, True),
        (LORA, False),
        pytest.param(LORA, True, marks=pytest.mark.full),
    ],
    ids=["fp32", "bf16", "lora-fp32", "lora-bf16"],
)
def test_cuda_trains_as_cpu_does(job, params, mixed):
    params = with_base(job, params)
    done = on_standin(job(params, model__mixed_precision=mixed))
    expected = job(params).run()
    assert done.column("loss") == approx(expected.column("loss"), abs=2e-2 if mixed else 1e-4)
    norms = approx(expected.column("grad_norm"), rel=0.05 if mixed else 1e-4)
    assert done.column("grad_norm") == norms
    assert done.json("compile_report.json")["fallbacks"] == {}


@emulated
def test_a_resume_gives_the_same_bits_in_any_order_of_work(job):
    whole, halves = (job(SMALL, model__mixed_precision=True) for _ in range(2))
    on_standin(halves, "--max_steps=1", "--set=standin.graphs=false", STANDIN_SEED=1)
    assert on_standin(halves, STANDIN_SEED=2).bits() == on_standin(whole).bits()


@emulated
def test_the_cost_table_counts_the_launches_that_a_step_makes(job):
    done = job(SMALL)
    first = traced(job(SMALL), "--max_steps=1", "--profile")
    both = traced(done, "--max_steps=2", "--profile")
    assert cost_table(done.last.stdout)["total"][0] == both["launch"] - first["launch"]


@emulated
def test_a_rank_that_tensor_cores_cannot_take_is_a_counted_fallback(job):
    done = job(with_base(job, LORA), model__lora_params={"r": 4}, model__mixed_precision=True)
    report = done.compiled("--backend", STANDIN, "--set=standin.check=never")
    assert set(report["fallbacks"]) == {"grouped_linear", "grouped_linear_gradient"}
    assert re.search("grouped_linear runs on a slow kernel.*multiples of 8", done.last.stderr)


@emulated
@pytest.mark.full
@pytest.mark.parametrize(
    ("kernel", "first"),
    [("grouped_mma_kernel", "experts"), ("grouped_rows_kernel", "experts in decoding")],
)
def test_the_self_test_finds_a_wrong_kernel_and_the_lowering_takes_over(job, kernel, first):
    done = on_standin(job(SMALL), check="always", STANDIN_WRONG=kernel)
    assert re.findall(r"WARNING:? +(.*) failed its check", done.last.stderr)[0] == first
    assert done.column("loss") == approx(job(SMALL).run().column("loss"), abs=1e-4)


@emulated
def test_cuda_decodes_the_same_tokens_as_cpu(job):
    start = job(SMALL).run().checkpoint()
    flags = ["generate", start, "--prompt", "3 a", "--max_tokens", 5, "--temperature", 0]
    said = trainhost(*flags, "--backend", STANDIN, "--set=standin.check=never", text=False)
    assert said.stdout == trainhost(*flags, text=False).stdout


# ---- Costs


@emulated
def test_cuda_counts_only_the_flops_of_the_active_experts(job):
    for experts in (4, 40):
        report = sized(job, experts).compiled("--backend=cuda", env={"CUDA_VISIBLE_DEVICES": ""})
        costs = report["modelled_costs"]
        flops = sum(line["flops"] for name, line in costs.items() if name.startswith("grouped"))
        assert flops == 6 * TOKENS * 2 * 3 * HIDDEN * WIDTH


def test_the_measured_flops_count_the_active_experts_and_the_router(job):
    def flops(experts, top_k):
        done = job(SMALL, model__moe_params={"num_experts": experts, "top_k": top_k}).run()
        return done.json("performance/performance.json")["model_flops_per_sample"]

    tokens, hidden, width = 8, 16, 24
    assert flops(40, 2) - flops(4, 2) == approx(6 * tokens * hidden * 36)
    assert flops(4, 3) - flops(4, 2) == approx(6 * tokens * 3 * hidden * width)


def computing_seconds(modelled):
    if "engine_utilisation" in modelled:
        return modelled["engine_utilisation"]["mme"] * modelled["batch_seconds"]
    return (
        modelled["batch_seconds"]
        * modelled["samples_per_sec"]
        / modelled["compute_samples_per_sec"]
    )


@SIMULATORS
def test_ten_times_the_experts_take_their_memory_but_no_more_compute(job, flags):
    few, many = (sized(job, experts).compiled(*flags) for experts in (4, 40))
    seconds = computing_seconds(few["modelled"])
    assert computing_seconds(many["modelled"]) == approx(seconds, rel=0.1)
    assert many["state_bytes"] - few["state_bytes"] >= 36 * 3 * HIDDEN * WIDTH * 12
    held = many["modelled"].get("server_bytes", many["peak_bytes"])
    assert held >= many["state_bytes"] and "experts" in many["modelled"]["unvalidated"]
    busier = sized(job, 4).compiled(*flags, "--set=model.moe_params.top_k=4")
    assert computing_seconds(busier["modelled"]) > 1.3 * seconds


@DIVIDED
def test_a_simulator_that_divides_the_batch_trains_as_cpu_does(job, flags):
    done, expected = job(SMALL).run(*flags), job(SMALL).run()
    assert done.column("loss") == approx(expected.column("loss"), abs=1e-4)
    assert done.column("grad_norm") == approx(expected.column("grad_norm"), rel=1e-4)


@pytest.mark.full
def test_mixtral_s_plans_hold_all_its_experts_and_run_at_a_likely_rate(job):
    """Between a tenth of the devices' peak and all of it, counting the active experts alone."""
    data = {"data_processor": "SyntheticDataProcessor", "max_sequence_length": 4096}
    model = {"name": "llama", "preset": "llama3-8b", "vocab_size": 32000, "mixed_precision": True}
    model |= {"moe_params": {"num_experts": 8, "top_k": 2}}
    params = SMALL | {"model": model, "train_input": data | {"batch_size": 256}}
    cards = ["--backend=hpu", "--num_replicas=32", "--shard_optimizer", "--set=hpu.shard=weights"]
    wafer = ["--backend=wse", "--set=wse.execution_strategy=weight_streaming"]
    for flags, peak in ((cards, 32 * 432e12), (wafer, 7.5e15)):
        report = job(params).compiled(*flags)
        counts = report["parameters"], report["active_parameters"]
        assert report["fits"] and counts == (46_702_792_704, 12_879_925_248)
        assert 0.1 < 6 * counts[1] * 4096 * report["modelled"]["samples_per_sec"] / peak < 1
    assert not job(params).compiled("--backend=hpu", "--num_replicas=8")["fits"]


# ---- Reports


def test_the_parameter_count_gives_the_active_ones_too(job):
    done = job(SMALL).run()
    report = done.json("compile_report.json")
    assert report["parameters"] - report["active_parameters"] == (4 - 2) * 3 * 16 * 24
    text = f"{report['parameters']:,} parameters ({report['active_parameters']:,} active)"
    assert text in done.last.stdout and text in (done.dir / "report.html").read_text()
    assert text in job(SMALL).run("--validate_only").last.stdout


def heat_map(page):
    cells = re.findall(r"<title>layer (\d+), expert (\d+): ([\d.]+)</title>", page)
    return {(int(layer), int(expert)): float(share) for layer, expert, share in cells}


def test_the_report_draws_each_expert_s_load_and_skips_dense_layers(job):
    moe = {"num_experts": 4, "top_k": 2, "mlp_only_layers": [1]}
    done = job(SMALL, model__moe_params=moe, model__num_hidden_layers=3).run("--max_steps=1")
    shares = heat_map((done.dir / "report.html").read_text())
    assert set(shares) == {(layer, expert) for layer in (0, 2) for expert in range(4)}
    assert sum(shares[2, expert] for expert in range(4)) == approx(4, abs=0.02)
    assert done.column("expert_load_max") == approx([max(shares.values())], abs=0.006)
    assert done.column("expert_load_min") == approx([min(shares.values())], abs=0.006)
    page = (done.run("--max_steps=41").dir / "report.html").read_text()
    assert "steps 34 to 41" in page and "busiest expert" in page


def test_experts_that_get_no_tokens_show_as_idle(job):
    """A router of zeros ties, and so chooses the first two."""
    moe = {"num_experts": 4, "top_k": 2, "gate_initializer": "zeros"}
    done = job(SMALL, model__moe_params=moe).run("--max_steps=1")
    assert list(heat_map((done.dir / "report.html").read_text()).values()) == [2, 2, 0, 0]
    assert (done.column("expert_load_max"), done.column("expert_load_min")) == ([2], [0])


def test_a_dense_model_reports_no_load_and_no_active_count(job):
    done = job().run()
    assert "expert_load_max" not in done.metrics()[0] and "active" not in done.last.stdout
    assert "even share" not in (done.dir / "report.html").read_text()
