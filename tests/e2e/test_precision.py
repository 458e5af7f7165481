"""Mixed precision on cpu. tests/unit/test_products.c checks each multiplier's own numbers."""

import json
import platform
from pathlib import Path

import pytest
from harness import EVALUATED, GPT, PRIMITIVES, fixture_plugin
from pytest import approx

MIXED = GPT | {"model": GPT["model"] | {"mixed_precision": True}}
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
WIDE = ("--backend", fixture_plugin("backend-wide"))


def test_bf16_changes_fifty_losses_a_little_and_keeps_fp32_weights(job):
    """At the usual rate of 0.01 this model is unstable, and any difference grows fiftyfold."""
    flags = ["--max_steps=50", "--learning_rate=0.003"]
    exact = job().run(*flags).column("loss")
    mixed = job(MIXED, cpu__bf16="emulated").run(*flags)
    assert mixed.column("loss") == approx(exact, abs=2e-2)
    assert mixed.column("loss") != approx(exact, abs=1e-4)
    assert any(
        (tensor.view("u4") & 0xFFFF).any()
        for tensor in mixed.tensors().values()
        if tensor.dtype == "f4"
    )


def test_the_log_says_what_multiplies(job):
    done = job(MIXED).run()
    device = done.json("compile_report.json")["device"]
    assert device in done.last.stdout and "wrong" not in done.last.stderr
    assert ("bf16 products" in device) == ("avx512_bf16" in FLAGS)
    assert ("computes in fp32" in done.last.stderr) != ("avx512_bf16" in FLAGS)
    assert "computes in fp32" in job(MIXED).run("--backend", PRIMITIVES).last.stderr
    assert (
        "runs as bfloat16"
        in job(MIXED, cpu__bf16="emulated", model__fp16_type="float16").run().last.stderr
    )


def test_without_the_key_or_the_hardware_the_bits_are_fp32s(job):
    exact = job().run().bits()
    assert job(cpu__bf16="emulated").run().bits() == exact
    assert job(MIXED, cpu__bf16="off").run().bits() == exact


@pytest.mark.parametrize(("choice", "flag"), [("avx512", "avx512_bf16"), ("amx", "amx_bf16")])
def test_each_bf16_instruction_set_can_be_forced(job, choice, flag):
    """On its emulated instructions, and on the processor if that has them."""
    expected = job(MIXED, cpu__bf16="emulated").run().column("loss")
    if platform.machine() == "x86_64":
        done = job(MIXED, cpu__bf16=choice).run(*WIDE)
        assert done.column("loss") == approx(expected, abs=1e-3) and not done.last.stderr
    done = job(MIXED, cpu__bf16=choice).run(status=None if flag in FLAGS else 2)
    if done.last.returncode == 0:
        assert done.column("loss") == approx(expected, abs=1e-3) and not done.last.stderr
    else:  # a system may refuse AMX
        assert "cpu.bf16: this processor lacks" in done.last.stderr


def test_a_mixed_run_resumes_to_the_same_bits_on_other_threads(job):
    choice = "auto" if "avx512_bf16" in FLAGS else "emulated"
    whole, resumed = (job(MIXED, cpu__bf16=choice, model__hidden_size=96) for _ in range(2))
    resumed.run("--max_steps=3", env={"OMP_NUM_THREADS": 1}).run(env={"OMP_NUM_THREADS": 3})
    assert resumed.bits() == whole.run().bits()


def test_hardware_bf16_is_refused_with_narrower_kernels(job):
    message = job(MIXED, cpu__bf16="avx512", cpu__kernels="portable").refused()
    assert ("needs the avx512 kernels" if "avx512_bf16" in FLAGS else "processor lacks") in message


def test_the_check_allows_for_bf16(job):
    job(EVALUATED, cpu__bf16="emulated").run("--mixed_precision", "--check_against", PRIMITIVES)


def test_products_take_in_the_nodes_after_them(job):
    done = job(model__dropout_rate=0, train_input__micro_batch_size=3).run("--profile")
    events = json.loads((done.dir / "performance" / "trace.json").read_text())["traceEvents"]
    names = {event["name"] for event in events}
    assert {"linear+add", "linear+activation", "matmul+add", "matmul+slope"} <= names
    assert not {"activation", "activation_gradient"} & names
    lowered = job(model__dropout_rate=0, cpu__composites=False).run()
    assert done.column("loss") == approx(lowered.column("loss"), abs=1e-5)
