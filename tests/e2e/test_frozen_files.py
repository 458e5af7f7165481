"""The file of frozen weights: no wider than the base came, and shared between runs."""

import fcntl
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import trainhost, wait_until
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from test_checkpoints import restamped
from test_lora import frozen_file
from test_ownership import TRACED, content, tuning
from test_pretrained import Folder
from xxhash import xxh3_64_intdigest as xxh3


@pytest.fixture
def base(job, tmp_path):
    return Folder(job, tmp_path / "base").path


@pytest.fixture
def tune(job, base):
    return lambda **options: tuning(job, base).run("--max_steps=2", **options)


def types_in(path):
    with safe_open(path, "np") as file:
        return {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118


def first_block(path):
    """Where on the disk it lies, by FS_IOC_FIEMAP."""
    request = bytearray(struct.pack("=QQ4I56x", 0, 1, 1, 0, 1, 0))
    with path.open() as file:
        fcntl.ioctl(file, 0xC020660B, request)
    return struct.unpack_from("Q", request, 40)


def is_shared(a, b):
    """By a hard link or a reflink."""
    a, b = frozen_file(a), frozen_file(b)
    return a.samefile(b) or first_block(a) == first_block(b)


def index(tmp_path):
    return {link.resolve() for link in (tmp_path / "cache/trainhost/frozen").glob("[!.]*")}


@pytest.mark.parametrize(
    ("dtype", "stored", "version"), [("fp32", "F32", 1), ("bf16", "BF16", 1), ("fp16", "F16", 2)]
)
def test_a_base_keeps_its_width_and_every_bit(job, base, tmp_path, dtype, stored, version):
    trainhost("export", base, "--to", came := tmp_path / "came", "--dtype", dtype)
    whole, broken = tuning(job, came).run(), tuning(job, came).run("--max_steps=3")
    assert types_in(frozen_file(whole)) == {stored}
    assert f"format:       {version}," in trainhost("inspect", whole.dir).stdout
    first = tuning(job, came).run("--max_steps=1", "--save_initial_checkpoint").checkpoint(0)
    for source, to in ((came, "before"), (first, "after")):
        trainhost("export", source, "--to", tmp_path / to)
    before, after = (load_file(tmp_path / to / "model.safetensors") for to in ("before", "after"))
    assert all(np.array_equal(before[name], after[name]) for name in before)
    shutil.rmtree(came)
    assert broken.run().bits() == whole.bits() and frozen_file(broken)


def test_one_value_that_needs_fp32_keeps_its_tensor_wide(job, tmp_path):
    folder = Folder(job, tmp_path / "base")
    tensors = {name: x.astype(np.float16).astype(np.float32) for name, x in folder.tensors.items()}
    tensors["model.embed_tokens.weight"][-1, -1] = 1 + 2**-20
    folder.store(tensors)
    frozen = load_file(frozen_file(tuning(job, folder.path).run()))
    assert frozen.pop("model/embedding/tokens")[-1, -1] == np.float32(1 + 2**-20)
    assert {value.dtype for value in frozen.values()} == {np.dtype(np.float16)}


def widen_as_release_0_1(done):
    tensors = {name: x.astype(np.float32) for name, x in load_file(frozen_file(done)).items()}
    entries = {"trainhost_format": "1"}
    for name, x in tensors.items():
        checksum = xxh3(b"F32" + np.array(x.shape, "<i8").tobytes() + x.tobytes())
        entries[f"checksum/{name}"] = f"{checksum:016x}"
    total = sum(xxh3(value.encode(), xxh3(key.encode())) for key, value in entries.items())
    entries["metadata_checksum"] = checksum = f"{total % 2**64:016x}"
    frozen_file(done).unlink()
    save_file(tensors, path := done.dir / f"frozen_{checksum}.safetensors", entries)
    restamped(done, frozen=path.name, trainhost_format="1")


def test_a_run_with_an_fp32_copy_resumes_and_gets_no_second_file(job, base, tmp_path):
    trainhost("export", base, "--to", came := tmp_path / "came", "--dtype=fp16")
    widen_as_release_0_1(done := tuning(job, came).run("--max_steps=2"))
    assert done.run().bits() == tuning(job, came).run().bits()
    assert types_in(frozen_file(done)) == {"F32"}


def test_runs_share_the_bytes_and_each_outlives_the_rest(job, base, tune, tmp_path):
    unbroken, first, second = tuning(job, base).run(), tune(), tune()
    about = frozen_file(first).stat()
    assert is_shared(first, second) and (about.st_nlink == 1 or not about.st_mode & 0o222)
    expected = unbroken.bits()
    for folder in (unbroken.dir, first.dir, base, tmp_path / "cache"):
        shutil.rmtree(folder)
    second.dir = second.dir.rename(tmp_path / "moved")
    assert frozen_file(second).stat().st_nlink == 1  # so nothing hidden holds the bytes
    assert second.run().bits() == expected
    trainhost("generate", second.dir, "--prompt=a", "--max_tokens=2")
    trainhost("export", second.dir, "--to", tmp_path / "export")


def test_the_index_follows_the_runs(tune, tmp_path):
    gone, moved = tune(), tune()
    shutil.rmtree(gone.dir)
    moved.dir = moved.dir.rename(tmp_path / "moved")
    moved.run("--max_steps=3")
    last = tune()
    assert is_shared(moved, last) and index(tmp_path) == {frozen_file(moved), frozen_file(last)}


def test_runs_in_one_folder_share_without_a_cache(job, base, tmp_path):
    runs = [tuning(job, base), tuning(job, base)]
    for number, run in enumerate(runs):
        run.dir = tmp_path / "sweep" / str(number)
        run.run("--max_steps=1", env={"XDG_CACHE_HOME": os.devnull})
    assert is_shared(*runs)


def test_a_run_waits_for_one_that_is_writing_the_same_file(job, base):
    first, second = tuning(job, base), tuning(job, base)
    name = frozen_file(second.run("--max_steps=1")).name
    shutil.rmtree(second.dir)
    draft = first.dir / f"{name}.tmp"
    slowly = ["strace", "-fo", os.devnull, "-P", draft, "--inject=fsync:delay_enter=1000000"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(first.run, "--max_steps=1", prefix=slowly, env=TRACED)
        wait_until(lambda: draft.exists() or running.done())
        assert is_shared(second.run("--max_steps=1"), running.result())


def test_a_damaged_file_is_not_taken_nor_changed(tune):
    path = frozen_file(first := tune())
    good = path.read_bytes()
    path.write_bytes(bad := good[:-1] + bytes([good[-1] ^ 1]))
    assert frozen_file(tune()).read_bytes() == good and frozen_file(first).read_bytes() == bad


def test_starting_afresh_from_other_weights_leaves_the_other_run_alone(job, base, tune, tmp_path):
    first, second = tune(), tune()
    before = content(first.dir)
    trainhost("export", base, "--to", tmp_path / "other", "--dtype=bf16")
    second.run("--autoload_last_checkpoint=false", f"--set=model.pretrained={tmp_path}/other")
    assert content(first.dir) == before and len(list(second.dir.glob("frozen_*"))) == 2


def test_a_file_system_without_links_gets_a_copy(tune):
    first = tune()
    strace = ["strace", "-fo", os.devnull, "--inject=linkat,ioctl:error=EXDEV"]
    second = tune(prefix=strace, env=TRACED)
    assert frozen_file(second).stat().st_nlink == 1 and frozen_file(first).stat().st_mode & 0o200
    assert frozen_file(second).read_bytes() == frozen_file(first).read_bytes()


@pytest.mark.parametrize("masks", [("022", "077"), ("077", "022")])
def test_sharing_changes_no_ones_right_to_read(tune, masks):
    runs = [tune(prefix=["sh", "-c", f'umask {mask}; exec "$@"', "sh"]) for mask in masks]
    for run, mask in zip(runs, masks, strict=True):
        assert frozen_file(run).stat().st_mode & 0o444 == 0o444 & ~int(mask, 8)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")
def test_another_users_file_is_not_taken(tune):
    os.chown(frozen_file(tune()), 5001, -1)
    assert frozen_file(tune()).stat().st_uid == 0
