"""Quantised frozen weights beyond the cpu backend: cuda's kernels on the emulator, and the memory
that cuda and the simulators plan."""

import re

import pytest
import yaml
from harness import GPT, ROOT, trainhost, with_base
from pytest import approx
from test_cuda import STANDIN, on_standin, traced
from test_cuda_fusion import cost_table

emulated = pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

LLAMA = {"name": "llama", "nonlinearity": "swiglu", "num_hidden_layers": 1}
MODELS = {
    "llama": LLAMA | {"hidden_size": 128, "filter_size": 40},
    "gpt2": {"num_hidden_layers": 1, "nonlinearity": "gelu_new"},
    "ragged": LLAMA | {"hidden_size": 12, "filter_size": 21},
    "experts": LLAMA | {"moe_params": {"num_experts": 4, "top_k": 2}},
}
EIGHT_B = yaml.safe_load((ROOT / "bench" / "cuda-llama-8b-qlora.yaml").read_text())


def qlora(job, name, kind="nf4"):
    params = GPT | {
        "model": GPT["model"] | MODELS[name] | {"lora_params": {"r": 8, "alpha": 32}},
        "train_input": GPT["train_input"] | {"batch_size": 4, "micro_batch_size": 2},
        "runconfig": {"max_steps": 3, "log_steps": 1},
    }
    params = with_base(job, params)
    return params | {"model": params["model"] | {"quantize": kind}}


@emulated
@pytest.mark.parametrize(
    ("name", "kind", "mixed"),
    [
        ("llama", "nf4", True),
        ("gpt2", "int8", True),
        ("ragged", "nf4", False),
        ("experts", "nf4", True),
        pytest.param("llama", "int8", False, marks=pytest.mark.full),
        pytest.param("gpt2", "nf4", False, marks=pytest.mark.full),
        pytest.param("ragged", "int8", True, marks=pytest.mark.full),
        pytest.param("experts", "int8", False, marks=pytest.mark.full),
    ],
)
def test_cuda_trains_as_cpu_does(job, name, kind, mixed):
    params = qlora(job, name, kind)
    done = job(params, model__mixed_precision=mixed).run(
        "--backend", STANDIN, "--set=standin.check=never"
    )
    expected = job(params).run()
    assert "stand-in:" not in done.last.stderr
    assert done.column("loss") == approx(expected.column("loss"), abs=2e-2 if mixed else 1e-4)
    assert done.column("grad_norm") == approx(
        expected.column("grad_norm"), rel=0.05 if mixed else 1e-4
    )


@emulated
@pytest.mark.parametrize(
    ("name", "kind"), [("gpt2", "nf4"), ("experts", "int8"), ("ragged", "nf4")]
)
def test_cuda_decodes_the_same_tokens_as_cpu(job, name, kind):
    start = job(qlora(job, name, kind)).run().checkpoint()
    flags = ["generate", start, "--prompt", "3 a", "--max_tokens", 5, "--temperature", 0]
    flags += ["--quantize", kind]
    on_cuda = [*flags, "--backend", STANDIN, "--set=standin.check=never"]
    said = trainhost(*on_cuda, text=False).stdout
    assert said == trainhost(*flags, text=False).stdout


@emulated
def test_a_resume_gives_the_same_bits_in_any_order_of_work(job):
    params = qlora(job, "gpt2")
    whole, halves = (job(params, model__mixed_precision=True) for _ in range(2))
    on_standin(halves, "--max_steps=1", "--set=standin.graphs=false", STANDIN_SEED=1)
    assert on_standin(halves, STANDIN_SEED=2).bits() == on_standin(whole).bits()


@emulated
def test_the_cost_table_counts_the_launches_that_a_step_makes(job):
    params = qlora(job, "llama")
    first, done = (job(params, model__mixed_precision=True) for _ in range(2))
    launches = traced(done, "--max_steps=2", "--profile")["launch"]
    launches -= traced(first, "--max_steps=1", "--profile")["launch"]
    table = cost_table(done.last.stdout)
    assert table["total"][0] == launches and table["dequantize"][0] > 0


@emulated
@pytest.mark.full
@pytest.mark.parametrize(
    ("kernel", "failed"),
    [
        ("direct_kernel", ["quantised linear in decoding", "quantised experts in decoding"]),
        ("adam_kernel", ["adam", "adam in 8 bits"]),
    ],
)
def test_the_self_test_finds_a_wrong_kernel_and_the_lowering_takes_over(job, kernel, failed):
    params = qlora(job, "gpt2")
    done = on_standin(job(params), check="always", STANDIN_WRONG=kernel)
    assert re.findall(r"WARNING:? +(.*) failed its check", done.last.stderr) == failed
    assert done.column("loss") == approx(job(params).run().column("loss"), abs=1e-4)


@emulated
@pytest.mark.parametrize("kernel", ["expand_kernel", "quantize_kernel"])
def test_the_self_test_refuses_a_gpu_that_converts_wrongly(job, kernel):
    done = on_standin(job(), status=3, check="always", STANDIN_WRONG=kernel)
    assert "wrong results for copy of quantised blocks" in done.last.stderr


# ---- Plans


@emulated
def test_qlora_on_llama_3_8b_plans_at_most_9_gib_and_fits_a_12_gb_card(job):
    report = job(EIGHT_B).compiled("--backend=cuda", env=NO_GPU)
    assert report["fits"] and report["peak_bytes"] <= 9 * 2**30
    assert report["parameters"] > 8.03e9 and report["fallbacks"] == {}


@emulated
def test_quantising_adds_only_the_expansions_to_a_step_on_cuda(job):
    """Merged matmuls and fused epilogues all stay."""

    def costs(kind):
        done = job(EIGHT_B, model__quantize=kind, model__num_hidden_layers=2, cuda__memory="80GB")
        return done.compiled("--backend=cuda", env=NO_GPU)["modelled_costs"]

    narrow, wide = costs("nf4"), costs(None)
    assert narrow.pop("dequantize")["flops"] == 0
    assert narrow == wide


@pytest.mark.parametrize("backend", ["hpu", "wse"])
def test_a_simulator_trains_as_cpu_does(job, backend):
    params = qlora(job, "experts")
    done = job(params).run("--backend", backend)
    assert done.column("loss") == approx(job(params).run().column("loss"), abs=1e-4)


@pytest.mark.parametrize("backend", ["hpu", "wse"])
def test_a_simulator_counts_the_fp32_that_it_holds_and_says_so(job, backend):
    done = job(EIGHT_B, model__num_hidden_layers=1, model__vocab_size=256)
    flags = ["--set=wse.execution_strategy=weight_streaming", "--max_sequence_length=8"]
    report = done.compiled("--backend", backend, "--micro_batch_size=1", *flags)
    assert "holds quantised tensors in fp32" in done.log()
    held = report["modelled"].get("server_bytes", report["peak_bytes"])
    assert held > 4 * report["parameters"] > 5 * report["state_bytes"]
