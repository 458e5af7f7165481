"""The source tree keeps to its layers, and the runtime library to its promises."""

import re
import subprocess

import pytest
from harness import BUILD, ROOT

RUNTIME = ROOT / "core" / "runtime"
# From the lowest up. A folder may include only those before it.
LAYERS = [
    *("base", "loader", "params", "replicas", "checkpoints", "origin"),
    *("feed", "compile", "start", "loop", "session"),
]
RUNTIME_HEADERS = {path.name for path in (ROOT / "core" / "include" / "trainhost").iterdir()}


def sources(folder):
    found = [path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".cc", ".cu")]
    assert found
    return found


def included(path):
    """The files that it includes by a relative path."""
    names = re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
    return [(path.parent / name).resolve() for name in names]


def layer(path):
    return LAYERS.index(path.relative_to(RUNTIME).parts[0])


def test_no_include_of_the_runtime_runs_back_up():
    pairs = [(path, other) for path in sources(RUNTIME) for other in included(path)]
    assert [(a.name, b.name) for a, b in pairs if layer(b) > layer(a)] == []


@pytest.mark.parametrize("name", ["sdk", "core/runtime", "core/cli", "plugins", "backends"])
def test_a_part_reaches_the_others_only_through_their_headers(name):
    pairs = [(path, other) for path in sources(ROOT / name) for other in included(path)]
    assert [(a.name, b.name) for a, b in pairs if not b.is_relative_to(ROOT / name)] == []


@pytest.mark.parametrize("name", ["sdk", "plugins", "backends"])
def test_of_the_plugins_only_commands_use_the_runtime(name):
    for path in sources(ROOT / name):
        used = set(re.findall(r"^#include <trainhost/(.*)>", path.read_text(), re.MULTILINE))
        assert path.is_relative_to(ROOT / "plugins" / "commands") or not used & RUNTIME_HEADERS


@pytest.mark.parametrize("name", ["plugins", "backends", "examples"])
def test_a_plugin_needs_only_the_installed_headers(name):
    """But for our wrapper of hwloc, which a plugin outside the tree would link itself."""
    texts = "".join(path.read_text() for path in sources(ROOT / name))
    assert set(re.findall(r"#include <trainhost/private/(.*)>", texts)) <= {"topology.h"}


@pytest.mark.slow
def test_the_runtime_has_no_global_variable_and_never_exits():
    objects = [*(BUILD / "core" / "runtime").rglob(".libs/*.o")]
    stems = {path.stem for path in sources(RUNTIME)}
    objects = [path for path in objects if path.stem.split("-")[-1] in stems]
    table = subprocess.check_output(["objdump", "-t", *objects], text=True)
    variables = re.findall(r" \.(?:t?bss|t?data|data\.rel|data\.rel\.local)\t\w+ +(\w\S*)", table)
    assert variables == ["current"]  # each thread's context
    assert not re.findall(r"\*UND\*.* (_?exit|abort|fork|signal|sigaction)$", table, re.MULTILINE)


def test_the_libraries_leave_the_programs_umask_alone():
    """Two threads that each set it to read it can leave it changed."""
    libraries = (BUILD / "install" / "lib").glob("libtrainhost*.so")
    used = re.findall(r" U (\w+)", subprocess.check_output(["nm", "-D", *libraries], text=True))
    assert "fchmod" in used and "umask" not in used
