"""What each release froze with scripts/freeze still works."""

import gzip
import json
import re
import shutil
import subprocess
import tarfile
from xml.etree import ElementTree

import pytest
from built import INSTALL, shell
from harness import REFERENCE, ROOT, trainhost
from pytest import approx

FROZEN = ROOT / "tests" / "frozen"
pytestmark = pytest.mark.parametrize(
    "release", sorted(FROZEN.glob("[0-9]*")), ids=lambda path: path.name
)


@pytest.fixture
def old_sdk(release, tmp_path):
    with tarfile.open(release / "sdk.tar.gz") as archive:
        archive.extractall(tmp_path / "old")
    return tmp_path / "old"


def probe_of(include):
    """C whose symbols have each function's and struct's type, and each constant's value."""
    headers = sorted((include / "trainhost").iterdir())
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in headers), flags=re.S)
    functions = re.findall(r"^TH_API [^(;]*?(th_\w+)\(", text, re.M)
    structs = re.findall(r"^typedef struct (th_\w+) \{", text, re.M)
    enums = " ".join(re.findall(r"enum[ \w]*\{(.*?)\}", text, re.S))
    constants = set(re.findall(r"\bTH_\w+", enums)) - {"TH_OP_END"}
    lines = [f"#include <trainhost/{path.name}>" for path in headers]
    lines += [f"__typeof__({name}) *probe_{name};" for name in functions]
    lines += [f"{name} *probe_{name};" for name in structs]
    lines += [f"char (*probe_{name})[{name} + 100LL];" for name in sorted(constants)]
    return "\n".join(lines), functions


def members_of(library, folder):
    structs = ElementTree.fromstring(shell(f"abidw {library}", folder)).iter("class-decl")
    return {
        (struct.get("name"), member[0].get("name"), member.get("layout-offset-in-bits"))
        for struct in structs
        for member in struct.findall("data-member")
        if struct.get("name").startswith("th_") and member[0].get("name") != "reserved"
    }


def abi_changes(old, new, folder):
    (folder / "probe.c").write_text(probe_of(old)[0])
    for name, include in (("old", old), ("new", new)):
        shell(f"cc -g -shared -fPIC -I'{include}' -o {name}.so probe.c", folder)
    command = ["abidiff", "--suppressions", FROZEN / "growth.abignore", "old.so", "new.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    # Where a struct may grow, abidiff takes a member in the middle for one at the end.
    moved = members_of("old.so", folder) - members_of("new.so", folder)
    return done.stdout + done.stderr if done.returncode else moved


def test_the_abi_has_only_grown(old_sdk, tmp_path):
    changes = abi_changes(old_sdk, INSTALL / "include", tmp_path)
    assert not changes, changes
    exported = shell(f"nm -D --defined-only '{INSTALL}/lib/libtrainhost.so'", tmp_path)
    assert set(probe_of(old_sdk)[1]) <= set(re.findall(r"(th_\w+)@+TRAINHOST_1\b", exported))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "before", "after", "breaks"),
    [
        ("backend.h", "} th_backend;", "void (*more)(void); } th_backend;", False),
        ("backend.h", "    th_plugin plugin;", "th_plugin plugin; void (*more)(void);", True),
        ("backend.h", "int64_t peak_bytes;", "double peak_bytes;", True),
        ("system.h", "th_bytes_text(int64_t", "th_bytes_text(int", True),
        ("tokenizer.h", "TH_TEXT_CONTINUES = 1 << 0", "TH_TEXT_CONTINUES = 2", True),
    ],
)
def test_the_comparison_tells_growth_from_a_break(old_sdk, tmp_path, header, before, after, breaks):
    file = shutil.copytree(old_sdk, tmp_path / "new") / "trainhost" / header
    assert before in file.read_text()
    file.write_text(file.read_text().replace(before, after))
    assert bool(abi_changes(old_sdk, tmp_path / "new", tmp_path)) == breaks


def losses(folder):
    return [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").open()]


def train(folder, *flags):
    return trainhost("-p", FROZEN / "params.yaml", "-o", folder, *flags, cwd=REFERENCE)


def test_a_backend_built_against_the_old_headers_trains(release, old_sdk):
    shell(
        f"cc -O1 -shared -fPIC -I. -o old.so minimal.c -L'{INSTALL}/lib' -ltrainhost -lm", old_sdk
    )
    train(old_sdk / "run", "--backend", old_sdk / "old.so")
    assert losses(old_sdk / "run") == approx(losses(release), abs=1e-4)


def test_the_old_checkpoint_resumes_on_the_old_token_cache(release, tmp_path):
    run, cache = tmp_path / "run", tmp_path / "cache" / "trainhost" / "tokens"
    shutil.copytree(release, run, ignore=shutil.ignore_patterns("metrics.jsonl"))
    shutil.copytree(release, cache)
    before = {path: path.stat().st_ino for path in cache.iterdir()}
    assert "at step 2" in train(run).stdout
    assert losses(run) == approx(losses(release)[2:], abs=1e-4)
    assert {path: path.stat().st_ino for path in cache.iterdir()} == before


def keys_of(schema, path=()):
    if isinstance(schema, list):
        return set().union(*(keys_of(part, path) for part in schema))
    if not isinstance(schema, dict):
        return set()
    found = {(*path, "=", str(choice)) for choice in schema.get("enum", [])}
    for name, inner in schema.get("properties", {}).items():
        found |= {(*path, name)} | keys_of(inner, (*path, name))
    return found | keys_of([v for k, v in schema.items() if k != "properties"], path)


def test_no_key_or_choice_has_gone(release):
    old = keys_of(json.loads(gzip.decompress((release / "schema.json.gz").read_bytes())))
    assert len(old) > 300 and not old - keys_of(json.loads(trainhost("schema").stdout))
