"""The real cuDNN compiles the cuda backend's attention, for GPUs that are described to it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT

PROGRAM = BUILD / "tests" / "cudnn_plans"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PROGRAM.exists(), reason="no CUDA toolkit")]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """A folder with a libcuda. The stub has that name too, so it is linked under another."""
    folder = tmp_path_factory.mktemp("driver")
    toolkit = re.search(r"^CUDA_LIBS = -L(\S+)", (BUILD / "Makefile").read_text(), re.MULTILINE)
    source = ROOT / "tests" / "fixtures" / "mock_driver.c"
    for words in (
        ["-xc", "/dev/null", "-o", "libstub.so"],
        [source, "-Wl,-soname,libcuda.so.1,--no-as-needed", "-L.", "-lstub", "-o", "libcuda.so.1"],
    ):
        subprocess.run(["cc", "-shared", "-fPIC", *words], cwd=folder, check=True)
    (folder / "libstub.so").unlink()
    (folder / "libstub.so").symlink_to(Path(toolkit[1]) / "stubs" / "libcuda.so")
    return folder


@pytest.mark.parametrize(
    "architecture, kernels, batch, length, heads, groups, size, causal, merged",
    [
        (80, "sm80", 4, 256, 8, 2, 64, 1, 1),
        (89, "sm80", 2, 192, 4, 4, 128, 1, 0),
        (90, "sm90", 64, 1024, 12, 12, 64, 1, 1),
        (90, "sm90", 3, 384, 8, 2, 128, 1, 1),
        (90, "sm90", 2, 128, 4, 4, 32, 0, 0),
        (100, "sm100", 4, 256, 8, 2, 64, 1, 1),
        pytest.param(100, "sm100", 4, 256, 8, 2, 64, 1, 0, marks=pytest.mark.full),
    ],
)
def test_cudnn_compiles_the_gpu_s_own_repeatable_kernels_within_the_planned_memory(
    driver, architecture, kernels, batch, length, heads, groups, size, causal, merged
):
    path = f"{driver}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    done = subprocess.run(
        [PROGRAM, *map(str, [architecture, batch, length, heads, groups, size, causal, merged])],
        env=os.environ | {"LD_LIBRARY_PATH": path, "CUDA_CACHE_DISABLE": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode == 77:
        pytest.skip("no cuDNN 9.18.1 or later")
    assert (done.returncode, done.stderr) == (0, "")
    for direction, line in zip(("fprop", "bprop"), done.stdout.splitlines(), strict=True):
        taken, planned, needed, plan = line.split(maxsplit=3)
        assert int(taken) and int(needed) <= int(planned)
        assert set(re.findall(rf"sdpa_(sm\d+)_flash_{direction}", plan)) == {kernels}
