"""Builds what lives outside the tree, as its author would: against the install alone."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache

from harness import BUILD, ROOT

OPENCL = ROOT / "examples" / "opencl-backend"
SDK = {"PKG_CONFIG_PATH": str(BUILD / "install" / "lib" / "pkgconfig")}
# Give this to each run on the OpenCL backend, so that it uses PoCL and one cache of kernels.
POCL = {"OCL_ICD_VENDORS": "pocl.icd", "POCL_CACHE_DIR": str(BUILD / "pocl-cache")}


def strict_warnings():
    """The project's own, with -Werror."""
    return re.findall(r"-W[\w=-]+", (ROOT / "m4" / "th_warnings.m4").read_text())


def digest(paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


@cache
def opencl_backend():
    """The path of backend-opencl.so. Processes share one build of each version of the sources."""
    sources = [path for path in OPENCL.iterdir() if path.suffix != ".so"]
    headers = (BUILD / "install" / "include" / "trainhost").iterdir()
    staged = BUILD / "outside" / digest([*sources, *headers, ROOT / "m4" / "th_warnings.m4"])
    staged.mkdir(parents=True, exist_ok=True)
    with open(staged / "lock", "w") as lock, tempfile.TemporaryDirectory() as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(staged.rglob("*.so")):
            for source in sources:
                shutil.copy(source, folder)
            flags = " ".join(["-O2", "-g", *strict_warnings()])
            make = ["make", "-sC", folder, "clean", "install", f"CFLAGS={flags}"]
            subprocess.run([*make, f"DESTDIR={staged}"], env=os.environ | SDK, check=True)
    return next(staged.rglob("backend-opencl.so"))
