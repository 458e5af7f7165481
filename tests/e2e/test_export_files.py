"""How an export reaches the disk: a tensor at a time, in shards, and whole or not at all."""

import itertools
import json
import os
import shutil
import sys

import numpy as np
import pytest
from harness import EVALUATED, trainhost
from safetensors.numpy import load_file
from test_ownership import LORA, TRACED, content, tuning
from test_pretrained import ROTARY, Folder
from test_stored_types import quantized

INDEX = "model.safetensors.index.json"
SMALL_SHARDS = "--max_shard_size=4KB"
# A child's peak starts from its parent's size, so a small process must be that parent.
MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024, file=sys.stderr)
sys.exit(status != 0)"""


@pytest.fixture
def folder(job, tmp_path):
    return Folder(job, tmp_path / "base model")


def shards(path):
    return {file.name: load_file(file) for file in sorted(path.glob("model-*.safetensors"))}


def test_shards_have_the_same_tensors_and_an_index(folder, tmp_path):
    trainhost("export", folder.path, "--to", to := tmp_path / "new" / "sharded", SMALL_SHARDS)
    found, index = shards(to), json.loads((to / INDEX).read_text())
    count = len(found)
    assert list(found) == [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    assert count > 3 and not (to / "model.safetensors").exists()
    assert index["weight_map"] == {name: file for file in found for name in found[file]}
    sizes = [sum(value.nbytes for value in each.values()) for each in found.values()]
    assert index["metadata"]["total_size"] == sum(sizes)
    assert all(
        size <= 4000 or len(each) == 1 for size, each in zip(sizes, found.values(), strict=True)
    )
    assert all(a + b > 4000 for a, b in itertools.pairwise(sizes))
    joined = {name: value.tobytes() for each in found.values() for name, value in each.items()}
    assert joined == {name: value.tobytes() for name, value in folder.tensors.items()}
    folder.path = to
    assert folder.loads_whole()


def test_the_experts_of_one_layer_may_lie_in_several_shards(job, tmp_path):
    model = EVALUATED["model"] | ROTARY | {"moe_params": {"num_experts": 4, "top_k": 2}}
    model |= {"use_ffn_bias": False, "use_projection_bias_in_attention": False}
    model |= {"use_ffn_bias_in_attention": False}
    done = job(EVALUATED | {"model": model}).run("--max_steps=1")
    trainhost("export", done.dir, "--to", tmp_path / "one")
    trainhost("export", done.dir, "--to", tmp_path / "many", SMALL_SHARDS)
    whole, found = load_file(tmp_path / "one" / "model.safetensors"), shards(tmp_path / "many")
    assert sum(map(len, found.values())) == len(whole) and any("experts.3" in n for n in whole)
    for each in found.values():
        assert all(np.array_equal(value, whole[name]) for name, value in each.items())
        assert len(each) == 1 or sum(value.nbytes for value in each.values()) <= 4000


def test_an_export_leaves_no_shard_of_the_last_and_takes_no_one_elses(folder, tmp_path):
    to, fresh = tmp_path / "again", tmp_path / "fresh"
    for flags in ([SMALL_SHARDS], ["--max_shard_size=20KB"], [], [SMALL_SHARDS]):
        shutil.rmtree(fresh, ignore_errors=True)
        for path in (to, fresh):
            trainhost("export", folder.path, "--to", path, *flags)
        assert content(to) == content(fresh)
    (theirs := to / "model-00001-of-00002.safetensors").write_bytes(b"someone's only copy")
    before = content(to)
    assert theirs.name in trainhost("export", folder.path, "--to", to, status=2).stderr
    assert content(to) == before
    trainhost("export", folder.path, "--to", to, "--overwrite", SMALL_SHARDS)
    assert content(to) == content(fresh)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--max_shard_size=5"], "such as 500MB"),
        (["--max_shard_size=0GB"], "such as 500MB"),
        (["--max_shard_size=1GB", "--adapter"], "from one file"),
        (["--dtype=q8_0"], "expected float32, float16 or bfloat16"),
    ],
)
def test_a_wrong_flag_is_refused_before_anything_is_written(job, folder, tmp_path, flags, said):
    done = tuning(job, folder.path).run("--max_steps=1")
    assert said in trainhost("export", done.dir, "--to", tmp_path / "x", *flags, status=2).stderr
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ("write", "error=ENOSPC"),
        ("write", "signal=KILL"),
        ("fsync", "error=EIO"),
        ("/^rename", "error=EIO"),
        ("/^rename", "signal=INT"),
        ("linkat", "error=ENOSPC"),
    ],
)
def test_a_failure_at_any_call_leaves_the_old_export_or_the_new(folder, tmp_path, call, fault):
    old, new, to, log = (tmp_path / name for name in ("old", "new", "to", "calls"))
    flags = ["--dtype=fp16", "--max_shard_size=10KB"]
    trainhost("export", folder.path, "--to", old)
    trainhost("export", folder.path, "--to", new, *flags)
    for nth in itertools.count(1):
        shutil.rmtree(to, ignore_errors=True)
        shutil.copytree(old, to)
        strace = ["strace", "-fo", log, f"--trace={call}", f"--inject={call}:{fault}:when={nth}"]
        options = {"prefix": strace, "env": TRACED, "status": None}
        done = trainhost("export", folder.path, "--to", to, *flags, **options)
        assert content(to) in (content(old), content(new)), nth
        if done.returncode == 0:
            break
    assert nth > 2 and content(to) == content(new)


def test_a_file_system_without_unnamed_files_gets_the_same_export(folder, tmp_path):
    def export(to, *faults):
        """Gives each opening of the folder, or of an unnamed file in it."""
        to.mkdir()
        strace = ["strace", "-fo", tmp_path / "calls", "-P", to, "--trace=openat", *faults]
        trainhost("export", folder.path, "--to", to, SMALL_SHARDS, prefix=strace, env=TRACED)
        return (tmp_path / "calls").read_text().splitlines()

    unnamed = [n for n, call in enumerate(export(tmp_path / "usual"), 1) if "O_TMPFILE" in call]
    fault = f"--inject=openat:error=EOPNOTSUPP:when={unnamed[0]}..{unnamed[-1]}"
    assert all("INJECTED" in call for call in export(tmp_path / "nfs", fault) if "TMPFILE" in call)
    assert content(tmp_path / "nfs") == content(tmp_path / "usual")


def widen(folder, layers):
    """Makes the model one of layers with 12 MiB each, whose largest tensor has 4 MiB."""
    sizes, random = {16: 256, 24: 4096}, np.random.default_rng(0)
    tensors = {}
    for name, value in folder.tensors.items():
        wide = random.random([sizes.get(dim, dim) for dim in value.shape], np.float32) / 100
        tensors |= {name.replace("layers.0.", f"layers.{i}."): wide for i in range(layers)}
    folder.store({name: value for name, value in tensors.items() if f"s.{layers}." not in name})
    folder.configure(
        hidden_size=256, intermediate_size=4096, head_dim=128, num_hidden_layers=layers
    )


def test_an_exports_memory_does_not_grow_with_the_model(job, folder, tmp_path):
    def peak(source):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        prefix = [sys.executable, "-S", "-c", MEASURE]
        asan = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"}
        done = trainhost("export", source, "--to", tmp_path / "out", prefix=prefix, env=asan)
        return int(done.stderr.split()[-1])

    tiny = peak(folder.path)
    widen(folder, layers=6)
    tuned = tuning(job, folder.path, train_input__batch_size=1).run("--max_steps=1")
    for source in (folder.path, tuned.dir):
        assert peak(source) < tiny + (12 << 20)
        assert (tmp_path / "out" / "model.safetensors").stat().st_size > 72 << 20


def test_a_merge_into_a_quantized_base_starts_from_its_blocks(job, folder, tmp_path):
    done = tuning(job, folder.path, model__quantize="nf4").run()
    trainhost("export", done.dir, "--to", tmp_path / "merged")
    theirs = "model.layers.0.mlp.up_proj.weight"
    a, b = (done.tensors()[f"model/block/0/ffn/up/lora_{x}"] for x in "ab")
    change = LORA["alpha"] / LORA["r"] * b @ a
    merged, wide = load_file(tmp_path / "merged/model.safetensors")[theirs], folder.tensors[theirs]
    np.testing.assert_allclose(merged, quantized(wide, "nf4")[1] + change, atol=1e-6)
    assert np.abs(change).max() > 1e-3 and np.abs(merged - wide - change).max() > 1e-3
