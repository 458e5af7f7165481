"""Linear attention beyond the cpu backend: cuda's kernels on the emulator, and the simulators."""

import re

import pytest
from harness import GPT, trainhost
from pytest import approx
from test_cuda import STANDIN, on_standin, passes_kit, traced
from test_cuda_fusion import cost_table
from test_experts_on_devices import DIVIDED, SIMULATORS, computing_seconds, emulated

HYBRID = {"name": "llama", "layer_types": ["linear_attention"], "num_hidden_layers": 1}
HEADS = {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
HEADS |= {"linear_key_head_dim": 8, "linear_value_head_dim": 16}
SMALL = GPT | {
    "model": GPT["model"] | HYBRID | HEADS,
    "train_input": GPT["train_input"] | {"batch_size": 4, "micro_batch_size": 2},
    "runconfig": {"max_steps": 3, "log_steps": 1},
}


# ---- cuda


@emulated
@pytest.mark.parametrize("flags", [[], ["--mixed_precision"]], ids=["fp32", "bf16"])
@pytest.mark.parametrize("max_axis", [70, pytest.param(400, marks=pytest.mark.full)])
def test_the_kit_passes(flags, max_axis):
    passes_kit(["*/causal_conv*", "*/delta_rule*"], f"--max_axis={max_axis}", *flags)


@emulated
@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.full)])
def test_cuda_trains_as_cpu_does_and_resumes_to_the_same_bits(job, mixed):
    whole, halves = (job(SMALL, model__mixed_precision=mixed) for _ in range(2))
    on_standin(halves, "--max_steps=1", "--set=standin.graphs=false", STANDIN_SEED=1)
    assert on_standin(halves, STANDIN_SEED=2).bits() == on_standin(whole).bits()
    expected = job(SMALL).run()
    assert whole.column("loss") == approx(expected.column("loss"), abs=2e-2 if mixed else 1e-4)
    norms = approx(expected.column("grad_norm"), rel=0.05 if mixed else 1e-4)
    assert whole.column("grad_norm") == norms
    assert whole.json("compile_report.json")["fallbacks"] == {}


@emulated
@pytest.mark.parametrize("mixed", [False, True], ids=["fp32", "bf16"])
def test_the_cost_table_counts_the_launches_that_a_step_makes(job, mixed):
    done, flags = job(SMALL), ["--profile", f"--mixed_precision={mixed}"]
    first, both = traced(job(SMALL), "--max_steps=1", *flags), traced(done, "--max_steps=2", *flags)
    assert cost_table(done.last.stdout)["total"][0] == both["launch"] - first["launch"]


@emulated
@pytest.mark.parametrize(("size", "mixed"), [(12, True), (260, False)])
def test_a_head_that_misses_the_fast_kernels_is_a_counted_fallback(job, size, mixed):
    done = job(SMALL, model__linear_key_head_dim=size, model__mixed_precision=mixed)
    report = done.compiled("--backend", STANDIN, "--set=standin.check=never")
    assert set(report["fallbacks"]) == {"delta_rule", "delta_rule_gradient"}


@emulated
@pytest.mark.full
@pytest.mark.parametrize(
    ("kernel", "first"),
    [("chunked_dkey_kernel", "delta_rule"), ("conv_dx_kernel", "causal_conv")],
)
def test_the_self_test_finds_a_wrong_kernel_and_the_lowering_takes_over(job, kernel, first):
    done = on_standin(job(SMALL), check="always", STANDIN_WRONG=kernel)
    assert re.findall(r"WARNING:? +(\w+).* failed its check", done.last.stderr)[0] == first
    assert done.column("loss") == approx(job(SMALL).run().column("loss"), abs=1e-4)


@emulated
def test_cuda_decodes_the_same_tokens_as_cpu(job):
    start = job(SMALL).run().checkpoint()
    flags = ["generate", start, "--prompt", "3 a", "--max_tokens", 5, "--temperature", 0]
    said = trainhost(*flags, "--backend", STANDIN, "--set=standin.check=never", text=False)
    assert said.stdout == trainhost(*flags, text=False).stdout


# ---- The simulators


@DIVIDED
def test_a_simulator_that_divides_the_batch_trains_as_cpu_does(job, flags):
    done, expected = job(SMALL).run(*flags), job(SMALL).run()
    assert done.column("loss") == approx(expected.column("loss"), abs=1e-4)
    assert done.column("grad_norm") == approx(expected.column("grad_norm"), rel=1e-4)


@SIMULATORS
def test_a_token_costs_the_same_in_a_longer_row(job, flags):
    def modelled(length, layer):
        model = {"hidden_size": 2048, "num_heads": 16, "filter_size": 2048, "vocab_size": 1024}
        model |= {"max_position_embeddings": length, "layer_types": [layer]}
        rows = 65536 // length
        data = {"data_processor": "SyntheticDataProcessor"}
        data |= {"batch_size": rows, "micro_batch_size": rows}
        done = job(SMALL | {"model": HYBRID | model, "train_input": data})
        found = done.compiled(*flags, "--mixed_precision")["modelled"]
        assert ("linear attention" in str(found["unvalidated"])) == (layer == "linear_attention")
        return computing_seconds(found)

    linear, full = "linear_attention", "full_attention"
    assert modelled(16384, linear) == approx(modelled(1024, linear), rel=0.05)
    assert modelled(16384, full) > 1.5 * modelled(1024, full)
