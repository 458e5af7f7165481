"""The skips that CI expects. Under .ci/run, which sets TEST_NO_OTHER_SKIPS, any other is a failure.

Run as a program, it checks the logs that `make check` left in $TRAINHOST_BUILD."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BUILD, ROOT

ENFORCED = bool(os.environ.get("TEST_NO_OTHER_SKIPS"))
SANITIZED = "sanitized" in BUILD.name


def has_nvcc():
    """Where configure looks for it."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return bool(shutil.which("nvcc", path=f"{os.environ['PATH']}:{home}/bin"))


def lacks(*instructions):
    return not set(instructions) <= set(Path("/proc/cpuinfo").read_text().split())


def unset(variable):
    return not os.environ.get(variable)


def fails(command):
    return subprocess.run(command, shell=True, capture_output=True).returncode != 0


def expected():
    """Each is a pattern to find in "TEST: REASON", and whether it is expected on this machine."""
    no_shared = not (ROOT.parent / "shared").is_dir()
    return [
        # What the build or the machine lacks.
        ("no CUDA toolkit", SANITIZED or not has_nvcc()),
        ("no cuDNN 9.11 or later", fails("/sbin/ldconfig -p | grep libcudnn.so.9")),
        ("the sanitizers", SANITIZED),
        ("needs two cores", len(os.sched_getaffinity(0)) < 2),
        ("needs (root and network namespaces|.*sshd)", os.geteuid() or fails("unshare -nm true")),
        ("needs root, to act as other users", os.geteuid() != 0),
        ("needs access control lists", True),
        ("(this MPI, or|installs it with) micromamba", not shutil.which("micromamba")),
        # The processor's instruction sets.
        ("so_do_the_avx2_kernels|needs AVX2|this processor lacks it", lacks("avx2", "fma")),
        ("so_do_the_avx512_kernels", lacks("avx512f", "avx512bw", "avx512dq", "avx512vl")),
        ("so_do_the_avx512_bf16_kernels", lacks("avx512_bf16")),
        ("so_do_the_amx_kernels", lacks("amx_bf16")),
        ("so_do_the_bf16_kernels_on_emulated_instructions", os.uname().machine != "x86_64"),
        ("test_each_instruction_set_of_cpu_passes.*: it is the default", True),
        # Inputs that are not in the repository.
        ("needs the shared data|set MODELZOO_PARAMS", no_shared),
        ("set TINY_SHAKESPEARE", unset("TINY_SHAKESPEARE")),
        ("test_chat_files.py.* is not there", unset("CHAT_FILES")),
        ("got empty parameter set.*CHAT_FILES", unset("CHAT_FILES")),
        ("got empty parameter set.*CHAT_TEMPLATES", unset("CHAT_TEMPLATES")),
        ("Jinja2 renders none of the conversations", True),
        # Cases of the conformance kit for what a backend does not have, or is told to decline.
        (r"^kit (primitives|minimal|opencl|faulty)\b.*: (not claimed|the (backend|device))", True),
        ("^kit .*(composites=false.*: not claimed|--allow_host_ops.*: declined)", True),
        ("^kit (cpu|hpu) .*copies_agree: the backend does not run two copies", True),
        ("^kit hpu .*output_loss: not claimed", True),
        ("^kit wse .*: (the device has no bf16|the backend claims no collective)", True),
        ("^kit (hpu|wse|standin) .*: the device has no (int8|nf4)", True),
        (r"^kit (hpu|wse) .*composite/(quantized_\w+/\w+|adam/int8): not claimed", True),
    ]


def complaint(test, reason):
    """Why this skip fails the run, or None if it does not."""
    line = f"{test}: {reason}"
    if not ENFORCED or any(holds and re.search(pattern, line) for pattern, holds in expected()):
        return None
    return (
        f'unexpected skip: "{line}"\nMake the test run here, or add a pattern for that text, with '
        f"the condition under which it is right, to expected() in tests/e2e/{Path(__file__).name}"
    )


def check_kit(arguments, output):
    """`arguments` are the kit's, from the backend on."""
    for case, reason in re.findall(r"^skip +(\S+) +(.*)", output, re.MULTILINE):
        backend = Path(arguments[0]).stem.removeprefix("backend-")
        problem = complaint(" ".join(["kit", backend, *map(str, arguments[1:]), case]), reason)
        assert not problem, problem


def unit_complaints(folder):
    """cmocka gives no reasons, and names each skipped test a second time in its summary."""
    logs = sorted(folder.glob("test_*.log"))
    skipped = {
        f"tests/unit/{log.stem}.c::{name}"
        for log in logs
        for name in re.findall(r"^\[ +SKIPPED +\] (\w+)$", log.read_text(errors="replace"), re.M)
    }
    problems = [complaint(test, "skipped") for test in sorted(skipped)]
    return list(filter(None, problems)) if logs else [f"no unit test has left a log in {folder}"]


if __name__ == "__main__":
    sys.exit("\n".join(unit_complaints(BUILD / "tests" / "unit")) or None)
