"""optimizer.state_bits: 8, against NumPy and on every backend."""

import json

import numpy as np
import pytest
from harness import GPT, MLP, PRIMITIVES
from pytest import approx
from test_cuda import STANDIN

emulated = pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")
ON_STANDIN = ["--backend", STANDIN, "--set=standin.check=never"]

BETAS, EPS, RATE, DECAY = (0.9, 0.999), 1e-8, 1e-3, 0.1
ADAMW = {"learning_rate": RATE, "weight_decay": DECAY, "eps": EPS, "state_bits": 8}
# The first weight is [12, 784]: whole blocks, which run on from row to row.
SMALL = MLP | {
    "model": {"name": "fc_mnist", "hidden_sizes": [12]},
    "optimizer": ADAMW,
    "runconfig": {"max_steps": 6, "checkpoint_steps": 1, "max_checkpoints": 99},
}
FIRST, NAMES = "layer/0/weight", ("mean", "variance")
TRANSFORMER = GPT | {
    "model": GPT["model"]
    | {"hidden_size": 64, "filter_size": 72, "num_hidden_layers": 1, "vocab_size": 256},
    "optimizer": GPT["optimizer"] | ADAMW,
}


def stored(done, step=None):
    """A checkpoint's tensors as bytes."""
    data = done.checkpoint(step).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__")
    return {name: data[start:][slice(*entry["data_offsets"])] for name, entry in header.items()}


def blocks(data):
    return np.frombuffer(data, [("scale", "<f4"), ("codes", "i1", 64)])


def roots(data):
    return (blocks(data)["scale"][:, None] * blocks(data)["codes"].astype(float) / 127).ravel()


def moments(tensors):
    mean, variance = (roots(tensors[f"optimizer/{FIRST}/{name}_root"]) for name in NAMES)
    return mean * np.abs(mean), variance**4


def gradient_of_first(weights, batch):
    first, last = (weights[f"model/{name}"].astype(float) for name in (FIRST, "head/weight"))
    images, labels = batch["images"].reshape(-1, 784), batch["labels"]
    hidden = np.maximum(images @ first.T + weights["model/layer/0/bias"], 0)
    p = np.exp(hidden @ last.T + weights["model/head/bias"])
    dlogits = (p / p.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(labels)
    return ((dlogits @ last * (hidden > 0)).T @ images).ravel()


def coded(values, dither):
    values = values.reshape(-1, 64)
    scales = np.abs(values).max(axis=1, keepdims=True)
    return scales.ravel(), np.sign(values) * np.floor(
        127 * np.abs(values) / (scales + 1e-300) + dither
    )


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--set=cpu.kernels=portable"],
        ["--set=cpu.composites=false"],
        ["--backend", PRIMITIVES],
        pytest.param(ON_STANDIN, marks=emulated),
        pytest.param([*ON_STANDIN, "--set=standin.composites=false"], marks=emulated),
    ],
    ids=["cpu", "portable", "lowered", "primitives", "cuda", "cuda-lowered"],
)
def test_each_step_matches_numpy(job, flags):
    done = job(SMALL).run("--max_steps=3", "--save_initial_checkpoint", "--save_stream=3", *flags)
    for t, batch in enumerate(done.batches(), start=1):
        before, after = done.tensors(t - 1), stored(done, t)
        gradient, (mean, variance) = gradient_of_first(before, batch), moments(stored(done, t - 1))
        mean = BETAS[0] * mean + (1 - BETAS[0]) * gradient
        variance = BETAS[1] * variance + (1 - BETAS[1]) * gradient**2
        size = RATE * np.sqrt(1 - BETAS[1] ** t) / (1 - BETAS[0] ** t)
        weight = before[f"model/{FIRST}"].ravel() * (1 - RATE * DECAY)
        weight -= size * mean / (np.sqrt(variance) + EPS)
        np.testing.assert_allclose(np.frombuffer(after[f"model/{FIRST}"], "f4"), weight, atol=2e-7)
        dither = ((2048 + (t - 1) * 2531) % 4096 + 0.5) / 4096
        for name, root in zip(
            NAMES, (np.sign(mean) * np.abs(mean) ** 0.5, variance**0.25), strict=True
        ):
            got, (scales, codes) = (
                blocks(after[f"optimizer/{FIRST}/{name}_root"]),
                coded(root, dither),
            )
            if name == "variance":
                codes = np.maximum(codes, root.reshape(-1, 64) > 0)
            assert got["scale"] == approx(scales, rel=1e-4)
            assert np.abs(got["codes"] - codes).max() <= 1 and np.mean(got["codes"] != codes) < 2e-3
    assert t == 3 and np.abs(codes).max() == 127


def test_the_variance_follows_fp32_s_over_a_long_run_and_never_collapses(job):
    """At this rate both runs get the same gradients. Rounding to the nearest would stall."""
    flags = [
        "--max_steps=1500",
        "--checkpoint_steps=1500",
        "--log_steps=500",
        "--learning_rate=1e-30",
    ]
    exact = job(SMALL, optimizer__state_bits=32).run(*flags).tensors()
    exact = exact[f"optimizer/{FIRST}/variance"].ravel()
    _, variance = moments(stored(job(SMALL).run(*flags)))
    assert np.array_equal(variance > 0, exact > 0)
    ratio = np.sqrt(variance[exact > 0] / exact[exact > 0])
    print(np.quantile(ratio, [0, 0.01, 0.1, 0.5, 0.9, 0.99, 1]))
    assert np.median(ratio) == approx(1, abs=0.03) and ratio.min() > 0.5


def test_embeddings_and_small_or_ragged_tensors_keep_fp32(job):
    def narrow(params, **changes):
        names = stored(job(params, **changes).run("--max_steps=1"))
        return {name.split("/")[-3] for name in names if name.endswith("/variance_root")}

    assert narrow(TRANSFORMER) == {"query", "key", "value", "output", "up", "down"}
    assert narrow(TRANSFORMER, model__filter_size=56) == {"query", "key", "value", "output"}
    assert narrow(SMALL, model__hidden_sizes=[13]) == set()


def test_the_moments_take_17_of_64_of_their_memory(job):
    wide, narrow = (job(SMALL, optimizer__state_bits=bits).compiled() for bits in (32, 8))
    assert wide["state_bytes"] - narrow["state_bytes"] == 2 * 12 * 784 * (4 - 68 / 64)
    assert wide["peak_bytes"] - narrow["peak_bytes"] > 0.9 * 2 * 12 * 784 * (4 - 68 / 64)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--backend", PRIMITIVES],
        ["--num_replicas=2", "--shard_optimizer"],
        pytest.param([*ON_STANDIN, "--mixed_precision"], marks=emulated),
    ],
    ids=["cpu", "primitives", "sharded", "cuda"],
)
def test_a_resume_gives_the_same_bits(job, flags):
    whole, halves = job(SMALL).run(*flags), job(SMALL).run("--max_steps=3", *flags)
    assert stored(halves.run(*flags)) == stored(whole)


def test_sharding_changes_no_bit(job):
    """Rows of 72 columns end inside blocks."""
    plain = TRANSFORMER | {"optimizer": ADAMW}
    sharded = job(plain).run("--num_replicas=2", "--shard_optimizer")
    assert stored(sharded) == stored(job(plain).run("--num_replicas=2"))


def test_a_run_moves_between_backends_and_shardings(job):
    done = job(TRANSFORMER)
    places = [
        ["--num_replicas=5", "--shard_optimizer"],
        ["--backend=hpu"],
        ["--backend=wse"],
        ["--backend", PRIMITIVES],
        ON_STANDIN if STANDIN.exists() else [],
        ["--num_replicas=2", "--shard_optimizer"],
        [],
    ]
    for step, flags in enumerate(places, start=1):
        done.run(f"--max_steps={step}", "--log_steps=1", *flags)
    expected = job(TRANSFORMER).run("--max_steps=7", "--log_steps=1")
    assert done.column("loss") == approx(expected.column("loss"), abs=1e-4)


@pytest.mark.parametrize("other", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
def test_check_against_passes(job, other):
    flags = ON_STANDIN if STANDIN.exists() else ["--backend=cpu"]
    assert (
        "No node differs" in job(SMALL).run("--max_steps=2", "--check_against", other, *flags).log()
    )


@pytest.mark.parametrize(("first", "then"), [(8, 32), (32, 8)])
def test_a_change_on_resume_is_refused_with_a_remedy_that_works(job, first, then):
    done = job(SMALL, optimizer__state_bits=first).run("--max_steps=2")
    before = done.files()
    message = done.refused(f"--state_bits={then}")
    assert f"optimizer.state_bits is {then}, but the moments" in message and done.files() == before
    fresh = job(SMALL, optimizer__state_bits=then)
    loose = ["--checkpoint_path", done.checkpoint(), "--disable_strict_checkpoint_loading"]
    assert "state_bits" in fresh.refused(*loose)
    assert fresh.run(*loose[:2], *message.split()[-2:]).saved_steps() == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"optimizer_type": "Lion"}, "Lion has no 8-bit state"),
        ({"optimizer_type": "Muon"}, "Muon has no 8-bit state"),
        ({"amsgrad": True}, "amsgrad has no 8-bit state"),
        ({"state_bits": 16}, "expected 32 or 8, not 16"),
    ],
)
def test_what_has_no_8_bit_state_is_refused(job, changes, words):
    assert f"optimizer.state_bits: {words}" in job(SMALL | {"optimizer": ADAMW | changes}).refused()
