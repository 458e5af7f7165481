"""The cuda backend's flash attention: its results on the emulator, the emulator against CuTe, and
the machine code that a GPU would get."""

import os
import re
import subprocess
from importlib import metadata

import pytest
from built import shell
from harness import BUILD, ROOT
from pytest import approx
from test_conformance import kit
from test_cuda import REAL, SMALL, STANDIN, on_standin, passes_kit

pytestmark = pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")
slow = pytest.mark.slow

KERNELS = ("flash_forward_kernel", "flash_dquery_kernel", "flash_dkey_kernel")
HEAD_SIZES = [(32, 64, 96, 128, 256), (64, 128), (64, 128, 256)]  # plain, biased and capped
OTHER_KERNELS = [  # of experts and of the delta rule, which use the same instructions
    "_Z18grouped_mma_kernelIL6summed0ELS0_1EEv14grouped_matmul",
    "_Z20chunked_delta_kernelILb0EEv10delta_rule",
    "_Z21chunked_dvalue_kernel10delta_rule",
    "_Z19chunked_dkey_kernel10delta_rule",
]


def wheel_file(wheel, ending):
    return next(file.locate() for file in metadata.files(wheel) if str(file).endswith(ending))


def toolkit(arguments):
    nvcc = re.search(r"^NVCC = (.*)", (BUILD / "Makefile").read_text(), re.MULTILINE)[1]
    return shell(arguments.format(nvcc=nvcc), ROOT)


# ---- Results


@pytest.mark.parametrize(
    "only",
    [
        pytest.param(
            "*/attention*/shared_prefix */attention*/causal */attention*/bias", marks=slow
        ),
        pytest.param("composite/attention*", marks=pytest.mark.full),
    ],
    ids=["some", "all"],
)
def test_the_kit_passes_on_tensor_cores(only):
    passes_kit(only.split(), "--mixed_precision", "--max_axis=300")


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_kit_reaches_each_kernel(kernel):
    op = "attention" if "forward" in kernel else "attention_gradient"
    flags = ["--set=standin.check=never", "--mixed_precision", "--max_axis=40"]
    kit(STANDIN, *flags, only=[f"composite/{op}/causal"], status=1, STANDIN_WRONG=kernel)


@slow
@pytest.mark.parametrize(
    ("wrong", "case"),
    [("mma_probe", "mma.sync"), ("flash_dkey_kernel", "flash attention for heads of 32")],
)
def test_a_failed_self_test_takes_attention_off_the_tensor_cores(job, wrong, case):
    flags = ["--max_steps=2", "--mode=train", "--mixed_precision"]
    done = on_standin(job(SMALL), *flags, check="always", STANDIN_WRONG=wrong)
    assert re.findall(r"WARNING:? +(.*) failed its check.*tensor cores", done.last.stderr) == [case]
    assert set(done.json("compile_report.json")["fallbacks"]) == {"attention", "attention_gradient"}
    expected = job(SMALL).run(*flags)
    assert done.column("grad_norm") == approx(expected.column("grad_norm"), rel=0.02)


def test_a_head_that_tensor_cores_cannot_take_is_a_counted_fallback(job):
    done = job(SMALL, model__num_heads=4, model__mixed_precision=True)
    done.run("--backend", STANDIN, "--set=standin.check=never", "--compile_only")
    assert re.search("attention runs on a slow kernel.*multiple of 8", done.last.stderr)
    assert set(done.json("compile_report.json")["fallbacks"]) == {"attention", "attention_gradient"}


# ---- Against NVIDIA's own sources and tools


@slow
def test_the_emulators_fragments_are_laid_out_as_in_cute(tmp_path):
    include = wheel_file("nvidia-cutlass", "include/cute/layout.hpp").parents[1]
    cuda = toolkit("backends/cuda/toolkit {nvcc} preprocessor").strip()
    cuda += "".join(f" -isystem {folder}/cccl" for folder in cuda.split()[1::2])  # in CUDA 13
    source = ROOT / "tests" / "standin"
    shell(f"cc -c {source}/fragments.c", tmp_path)
    shell(f"c++ -std=c++17 -w -I{include} {cuda} {source}/cute_layouts.cc fragments.o", tmp_path)
    right = shell("./a.out", tmp_path).splitlines()
    assert right == [f"ldmatrix {4 * 8 * 8}", f"ldmatrix.trans {4 * 8 * 8}", f"mma {16 * 8}"]


def test_our_instructions_are_those_that_the_layouts_belong_to():
    ours = (ROOT / "backends" / "cuda" / "kernels" / "ptx.cuh").read_text()
    for function, header, name in (
        ("load_matrices", "copy_sm75", "SM75_U32x4_LDSM_N"),
        ("load_transposed", "copy_sm75", "SM75_U16x8_LDSM_T"),
        ("mma", "mma_sm80", "SM80_16x8x16_F32BF16BF16F32_TN"),
    ):
        theirs = wheel_file("nvidia-cutlass", f"include/cute/arch/{header}.hpp").read_text()
        instruction = r'\b.*?asm volatile\s*\(\s*"(\S+)'
        assert (
            re.search(f"void {function}{instruction}", ours, re.DOTALL)[1]
            == re.search(f"struct {name}{instruction}", theirs, re.DOTALL)[1]
        )


@slow
@pytest.mark.parametrize(
    "architecture",
    ["sm_90", *(pytest.param(f"sm_{n}", marks=pytest.mark.full) for n in (80, 89, 100))],
)
def test_the_machine_code_uses_tensor_cores_and_has_no_spills_or_atomics(architecture):
    if architecture not in toolkit("{nvcc} --list-gpu-code").split():
        pytest.skip("this nvcc lacks the architecture")
    names = [
        f"_Z{len(k)}{k}ILi{size}EL7variant{variant}EEv9attention4plan"
        for k in KERNELS
        for variant, sizes in enumerate(HEAD_SIZES)
        for size in sizes
    ] + OTHER_KERNELS
    cuobjdump = wheel_file("nvidia-cuda-cuobjdump", "bin/cuobjdump")
    nvdisasm = wheel_file("nvidia-cuda-nvdisasm", "bin/nvdisasm")
    command = [cuobjdump, "-sass", "-arch", architecture, "-fun", ",".join(names), REAL]
    env = os.environ | {"NVDISASM_PATH": str(nvdisasm.parent)}
    listing = subprocess.run(command, capture_output=True, text=True, env=env, check=True).stdout
    code = "".join(part for part in listing.split("code for ") if part.startswith(architecture))
    functions = dict(text.split(maxsplit=1) for text in code.split("Function : ")[1:])
    assert sorted(functions) == sorted(names)
    for name, text in functions.items():
        for wanted in ("HMMA.16816.F32.BF16", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS"):
            assert wanted in text, (name, wanted)
        assert not re.search(r"\b(STL|LDL|ATOMG?|ATOMS|REDG?)\b", text), name
