"""Builds plugins as an outsider would: outside the tree, against the install alone."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess

from harness import BUILD, ROOT

INSTALL = BUILD / "install"
MINIMAL = ROOT / "examples" / "minimal-backend" / "minimal.c"
PLUGINS = sorted((ROOT / "examples" / "plugins").glob("*.c"))


def shell(command, folder, install=INSTALL):
    """Runs a command line where pkg-config finds that install, and gives its output."""
    env = os.environ | {"PKG_CONFIG_PATH": str(install / "lib" / "pkgconfig")}
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def cc_line(source):
    """The command in a file's opening comment."""
    comment = source.read_text().split("*/")[0].replace("\\\n *", "")
    return re.search(r"^ \* +(cc .*)", comment, re.MULTILINE)[1]


def strict_flags():
    """The project's own warnings as errors, and the sanitizers if the program has them."""
    settings = dict(re.findall(r"^(\w+) = (.*)", (BUILD / "Makefile").read_text(), re.MULTILINE))
    sanitizers = [flag for flag in settings["CFLAGS"].split() if "sanitize" in flag]
    return " ".join(["-std=c11", settings["WARNING_CFLAGS"], "-Werror", *sanitizers])


def build(name, sources):
    """A folder of the sources' plugins. It is built once, by the first process that asks."""
    flags = strict_flags()
    inputs = [*sources, *sorted((INSTALL / "include" / "trainhost").iterdir())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + flags.encode())
    folder = BUILD / "examples-built" / f"{name}-{digest.hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            for source in sources:
                shutil.copy(source, folder)
                shell(f"{cc_line(source)} {flags}", folder)
            (folder / "done").touch()
    return folder


def minimal_backend():
    """The path of examples/minimal-backend, built."""
    return build("minimal", [MINIMAL]) / "backend-minimal.so"


def example_plugins():
    """A folder for TRAINHOST_PLUGIN_PATH, with examples/plugins built."""
    return build("plugins", PLUGINS)
