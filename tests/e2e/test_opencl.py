"""The OpenCL backend in examples/, built outside the tree and run on PoCL."""

import json
import re
from itertools import pairwise

import pytest
from built import POCL, opencl_backend
from harness import EVALUATED, GPT, MLP, trainhost
from pytest import approx

pytestmark = pytest.mark.slow

# Wider than a tile, and no multiple of one.
WIDE = GPT["model"] | {"hidden_size": 72, "filter_size": 300, "max_position_embeddings": 19}
MODELS = {
    "gpt2": EVALUATED | {"model": WIDE | {"dropout_rate": 0.2}},
    "llama": GPT | {"model": WIDE | {"preset": "llama-135m", "vocab_size": 256, "num_heads": 6}},
    "bert": GPT | {"model": WIDE | {"name": "bert"}},
    "perceptron": MLP,
}
# A row's attention scores take 122 MiB.
LONG = GPT | {
    "model": GPT["model"] | {"max_position_embeddings": 4000, "vocab_size": 256},
    "train_input": {"data_processor": "SyntheticDataProcessor", "batch_size": 8},
    "opencl": {"memory_gib": 100},
}
ONE_GIB = {"POCL_MEMORY_LIMIT": 1}  # of which one allocation may be a quarter
TWO_DEVICES = {"POCL_DEVICES": "basic pthread"}


def on_opencl(job, *flags, status=0, prefix=(), **env):
    flags = ["--backend", opencl_backend(), *flags]
    return job.run(*flags, status=status, prefix=prefix, env=POCL | env)


def listed(**env):
    env = POCL | env | {"TRAINHOST_PLUGIN_PATH": opencl_backend().parent}
    backends = json.loads(trainhost("backends", "--json", env=env).stdout)
    return next(backend for backend in backends if backend["name"] == "opencl")


@pytest.mark.parametrize("name", MODELS)
def test_losses_agree_with_the_cpu(job, name):
    def losses(done):
        return done.column("loss", mode=None)

    changes = {"optimizer__learning_rate": 0.003, "train_input__micro_batch_size": 4}
    expected = losses(job(MODELS[name], **changes).run())
    assert losses(on_opencl(job(MODELS[name], **changes))) == approx(expected, abs=1e-4)


def test_a_resume_gives_the_same_bits_however_many_steps_are_in_flight(job):
    whole = on_opencl(job(MODELS["gpt2"]), "--log_steps=6")
    halves = on_opencl(on_opencl(job(MODELS["gpt2"]), "--max_steps=3"))
    assert "Resuming from" in halves.last.stdout
    assert halves.bits() == whole.bits()


def test_a_device_with_small_work_groups_agrees(job):
    done = on_opencl(job(MLP), POCL_MAX_WORK_GROUP_SIZE=20)
    assert done.column("loss") == approx(job(MLP).run().column("loss"), abs=1e-4)


def test_a_device_is_chosen_by_its_number_or_part_of_its_name(job):
    def chosen(**key):
        done = on_opencl(job(**key), "--compile_only", **TWO_DEVICES)
        return done.json("compile_report.json")["device"]

    first, second = (device["name"] for device in listed(**TWO_DEVICES)["devices"])
    assert chosen() == chosen(opencl__device=0) == first != second
    assert chosen(opencl__device=1) == chosen(opencl__device=second[1:7].upper()) == second


@pytest.mark.parametrize("wrong", [2, -1, "Radeon"])
def test_a_wrong_device_gets_the_list(job, wrong):
    message = on_opencl(job(opencl__device=wrong), status=2, **TWO_DEVICES).last.stderr
    assert re.search(rf"params.yaml:\d+: opencl.device: there is no device {wrong};", message)
    for number, device in enumerate(listed(**TWO_DEVICES)["devices"]):
        assert f"device {number}: {device['name']}" in message


@pytest.mark.parametrize("missing", ["platform", "device"])
def test_without_a_device_a_job_compiles_but_does_not_run(job, tmp_path, missing):
    (tmp_path / "empty").mkdir()
    env, cause, remedy = {
        "platform": ({"OCL_ICD_VENDORS": tmp_path / "empty"}, "no OpenCL platform;", "install"),
        "device": ({"POCL_DEVICES": "none"}, "has a usable device;", "check"),
    }[missing]
    assert f"{cause} {remedy}" in on_opencl(job(), status=3, **env).last.stderr
    assert cause in listed(**env)["reason"]
    done = on_opencl(job(opencl__memory_gib=0.5), "--compile_only", **env)
    assert done.json("compile_report.json")["limit_bytes"] == 2**29
    small = on_opencl(job(opencl__memory_gib=1e-5), "--compile_only", **env)
    assert not small.json("compile_report.json")["fits"]


@pytest.mark.full
def test_state_and_arena_may_each_be_larger_than_one_allocation(job):
    """The embeddings of unused positions make much state, and gradients, for little work."""
    model = GPT["model"] | {"num_hidden_layers": 1, "max_position_embeddings": 2_200_000}
    changes = {"train_input__max_sequence_length": 8, "runconfig__checkpoint_steps": 0}
    big = GPT | {"model": model, "runconfig": {"max_steps": 2}}
    done = on_opencl(job(big, **changes), **ONE_GIB)
    report = done.json("compile_report.json")
    assert report["limit_bytes"] == 2**30
    assert min(report["state_bytes"], report["peak_bytes"] - report["state_bytes"]) > 2**28
    assert done.column("loss") == approx(job(big, **changes).run().column("loss"), abs=1e-4)


def test_a_tensor_larger_than_one_allocation_makes_the_micro_batches_smaller(job):
    done = on_opencl(job(LONG), "--compile_only", **ONE_GIB)
    assert "too large for one allocation, of 256" in done.last.stdout
    assert done.json("compile_report.json")["micro_batch_size"] == 2


def test_too_little_memory_is_reported_with_sizes(job):
    done = on_opencl(job(LONG, model__vocab_size=16000), status=1, **ONE_GIB)
    assert re.search(r"needs [\d.]+ GiB of memory.* has 1.0 GiB", done.last.stderr)


def test_memory_that_the_driver_promises_but_lacks_fails_before_the_first_step(job):
    limited = ["prlimit", f"--as={2 * 2**30}"]
    done = on_opencl(job(LONG), status=1, prefix=limited, POCL_MAX_PTHREAD_COUNT=2)
    assert re.search(r"cannot take .* of the job's [\d.]+ GiB.*short of memory", done.last.stderr)


def test_kernels_that_do_not_build_show_the_compilers_log(job):
    done = on_opencl(job(), status=1, POCL_EXTRA_BUILD_FLAGS="-DTH_OP_ERF=misspelt")
    assert re.search(r"do not build.*compiler says:.*misspelt", done.last.stderr, re.DOTALL)


def test_the_profile_has_the_queues_span_for_every_node_in_order(job, tmp_path):
    done = on_opencl(job(), "--max_steps=2", "--profile", "--dump_graph", tmp_path / "graph")
    ops = re.findall(r"= (\w+)\(", (tmp_path / "graph").read_text().split("after lowering")[1])
    events = done.json("performance/trace.json")["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == ops * 2
    assert {"linear", "norm_gradient", "adam"} < set(ops)
    assert all(0 < a["dur"] <= b["ts"] - a["ts"] + 0.01 for a, b in pairwise(spans))
