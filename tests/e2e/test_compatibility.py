"""What each release froze with scripts/freeze still works."""

import gzip
import json
import re
import shutil
import subprocess
import tarfile
from xml.etree import ElementTree

import pytest
from built import INSTALL, POCL, cc_line, shell
from harness import ROOT, trainhost
from pytest import approx

FROZEN = ROOT / "tests" / "frozen"
MAY_CHANGE = ("TH_ABI_MINOR", "TH_CHAT_BUILT_INS")
FIRST = FROZEN / "0.1"  # the only release of ABI 1


@pytest.fixture(params=sorted(FROZEN.glob("[0-9]*")), ids=lambda path: path.name)
def release(request):
    return request.param


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder)
    return folder


@pytest.fixture
def old_sdk(release, tmp_path):
    return unpack(release / "sdk.tar.gz", tmp_path / "old")


def code_of(include):
    text = "".join(path.read_text() for path in sorted((include / "trainhost").iterdir()))
    return re.sub(r"/\*.*?\*/|\\\n", "", text, flags=re.S)


def macros_of(include):
    lines = re.findall(r"^#define (TH_.*)", code_of(include), re.M)
    return {" ".join(line.split()) for line in lines if not line.startswith(MAY_CHANGE)}


def probe_of(include):
    """C whose symbols have each function's and struct's type, and each constant's value."""
    headers, text = sorted((include / "trainhost").iterdir()), code_of(include)
    functions = re.findall(r"^TH_API [^(;]*?\b(th_\w+)[(\[]", text, re.M)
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
    def build(name, include, code):
        (folder / "probe.c").write_text(code)
        shell(f"cc -g -shared -fPIC -I'{include}' -o {name}.so probe.c", folder)

    # Leave to grow would also hide a struct's other changes, so each member is probed alone.
    code = probe_of(old)[0]
    build("old", old, code)
    for struct, member in sorted({found[:2] for found in members_of("old.so", folder)}):
        code += f"\n__typeof__(((struct {struct} *)0)->{member}) *member_{struct}__{member};"
    build("old", old, code)
    build("new", new, code)
    command = ["abidiff", "--suppressions", FROZEN / "growth.abignore", "old.so", "new.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    # Where a struct may grow, abidiff takes a member in the middle for one at the end.
    moved = members_of("old.so", folder) - members_of("new.so", folder)
    return (
        done.stdout + done.stderr if done.returncode else moved | (macros_of(old) - macros_of(new))
    )


def test_the_abi_has_only_grown(release, old_sdk, tmp_path):
    if release == FIRST:  # its binaries are refused instead
        assert "TH_ABI_MAJOR 1" in macros_of(old_sdk)
        assert "TH_ABI_MAJOR 2" in macros_of(INSTALL / "include")
        return
    changes = abi_changes(old_sdk, INSTALL / "include", tmp_path)
    assert not changes, changes


def test_no_struct_that_a_caller_allocates_may_grow_at_its_end():
    """A call writes its result through `th_x *`, so a larger th_x would overrun an old caller's."""
    grows = re.search(r"name_regexp = (.*)", (FROZEN / "growth.abignore").read_text())[1]
    calls = "".join(re.findall(r"^TH_API [^;]*;", code_of(INSTALL / "include"), re.M))
    written = set(re.findall(r"[(,]\s*(th_\w+) \*\w", calls)) - {"th_config"}  # the arena's
    assert {"th_progress", "th_error"} <= written
    assert not [name for name in written if re.match(grows, name)]


def test_each_public_function_has_a_public_version_and_the_first_gains_none(release, old_sdk):
    exported = shell(f"nm -D --defined-only '{INSTALL}'/lib/libtrainhost*.so", old_sdk)
    versions = dict(re.findall(r"(th_\w+)@+TRAINHOST_((?:RUNTIME_)?[\d.]+)$", exported, re.M))
    assert set(versions) == set(probe_of(INSTALL / "include")[1])
    if release != FIRST:
        first_version = {name for name in versions if versions[name] in ("2", "RUNTIME_1")}
        assert first_version <= set(probe_of(old_sdk)[1]) <= set(versions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "before", "after", "breaks"),
    [
        ("backend.h", "} th_backend;", "void (*more)(void); } th_backend;", False),
        ("backend.h", "    th_plugin plugin;", "th_plugin plugin; void (*more)(void);", True),
        ("backend.h", "int64_t peak_bytes;", "double peak_bytes;", True),
        ("backend.h", "int program, const void *inputs", "long program, const void *inputs", True),
        ("base.h", "TH_ABI_MAJOR 2", "TH_ABI_MAJOR 3", True),
        ("reporter.h", "double loss;", "int64_t loss;", True),
        ("text.h", "th_bytes_text(int64_t", "th_bytes_text(int", True),
        ("tokenizer.h", "TH_TEXT_CONTINUES = 1 << 0", "TH_TEXT_CONTINUES = 2", True),
        ("fields.h", 'TH_LOGITS_OUTPUT "logits"', 'TH_LOGITS_OUTPUT "scores"', True),
        ("config.h", "TH_RESERVED(4);", "int64_t more; TH_RESERVED(4);", True),
    ],
)
def test_the_comparison_tells_growth_from_a_break(tmp_path, header, before, after, breaks):
    """On today's headers, as a later release will be compared with them."""
    file = shutil.copytree(INSTALL / "include", tmp_path / "new") / "trainhost" / header
    assert before in file.read_text()
    file.write_text(file.read_text().replace(before, after))
    assert bool(abi_changes(INSTALL / "include", tmp_path / "new", tmp_path)) == breaks


def losses(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").open())
    return [line["loss"] for line in lines if line["mode"] == "train"]


def train(name, folder, *flags, **options):
    return trainhost("-p", f"{name}.yaml", "-o", folder, *flags, cwd=FROZEN / "jobs", **options)


def jobs_of(release):
    return sorted(path.parent for path in release.glob("*/checkpoint_2.mdl"))


def check_losses(backend, jobs, folder, **options):
    for kept in jobs:
        flags = ["--backend", backend]
        if list(kept.glob("frozen_*")):  # LoRA, which is now given its initial weights
            base = folder / "base"
            train(kept.name, base, "--set=model.lora_params=null", "--save_initial_checkpoint")
            flags += ["--checkpoint_path", base / "checkpoint_0.mdl"]
        train(kept.name, folder / kept.name, *flags, **options)
        assert losses(folder / kept.name) == approx(losses(kept), abs=1e-4), kept.name


def test_the_old_minimal_backend_trains(release, old_sdk):
    """Built against its own release's headers, unless those are of ABI 1."""
    include = INSTALL / "include" if release == FIRST else old_sdk
    flags = f"-O1 -shared -fPIC -Werror -I'{include}' -L'{INSTALL}/lib'"
    shell(f"cc {flags} -o old.so minimal.c -ltrainhost -lm", old_sdk)
    check_losses(old_sdk / "old.so", jobs_of(release), old_sdk)


@pytest.mark.slow
def test_the_old_source_of_the_opencl_backend_builds_and_trains(release, tmp_path):
    source = unpack(release / "examples.tar.gz", tmp_path) / "opencl-backend"
    shell("make -s CFLAGS='-O1 -Werror'", source)
    check_losses(source / "backend-opencl.so", jobs_of(release), tmp_path, env=POCL)


def test_the_old_source_of_the_plugins_builds_and_trains(release, tmp_path):
    source = unpack(release / "examples.tar.gz", tmp_path) / "plugins"
    for file in source.glob("*.c"):
        shell(f"{cc_line(file)} -Werror", source)
    env = {"TRAINHOST_PLUGIN_PATH": source}
    trainhost(
        "-p", "sums.yaml", "-o", "run", "--max_steps=20", "--log_steps=1", cwd=source, env=env
    )
    assert losses(source / "run") == approx(losses(release / "sums"), abs=1e-4)
    assert (source / "sums-backup" / "checkpoint_20.mdl").exists()


@pytest.mark.parametrize("library", ["unlinked", "removed", "still installed"])
def test_a_binary_of_the_first_release_is_refused(tmp_path, library):
    """libtrainhost.so.0 is played by a library with its names and its symbol version."""
    old = unpack(FIRST / "sdk.tar.gz", tmp_path / "old")
    (old / "names.c").write_text("".join(f"void {name}(void) {{}}" for name in probe_of(old)[1]))
    (old / "map").write_text("TRAINHOST_1 { global: th_*; };")
    name = "libtrainhost.so.0"
    shell(f"cc -shared -fPIC -Wl,-soname,{name},--version-script=map -o {name} names.c", old)
    linked = "" if library == "unlinked" else f"./{name} -Wl,--disable-new-dtags,-rpath,'{old}'"
    shell(f"cc -shared -fPIC -I. -o backend-old.so minimal.c {linked} -lm", old)
    if library == "removed":
        (old / name).unlink()
    refusal = train("text", tmp_path / "run", "--backend", old / "backend-old.so", status=3).stderr
    assert re.search(r"; rebuild (it|the plugin) ", refusal), refusal
    assert (name if library == "removed" else "built for ABI 1.0") in refusal
    assert "rebuild" in trainhost("backends", env={"TRAINHOST_PLUGIN_PATH": old}).stdout


def test_the_old_checkpoints_resume_on_the_old_caches(release, tmp_path):
    def cached():
        return {path: path.stat().st_ino for path in tmp_path.glob("cache/trainhost/tokens/*")}

    for cache in release.glob("*/cache"):
        shutil.copytree(cache, tmp_path / "cache", dirs_exist_ok=True)
    before = cached()
    assert before and len(jobs_of(release)) >= 5
    for kept in jobs_of(release):
        run = shutil.copytree(kept, tmp_path / kept.name, ignore=shutil.ignore_patterns("*.json*"))
        assert ("best:" in trainhost("inspect", run).stdout) == (kept.name == "table")
        assert "at step 2" in train(kept.name, run).stdout
        assert losses(run) == approx(losses(kept)[2:], abs=1e-4), kept.name
    assert cached().items() > before.items()
    assert len(cached()) == len(before) + 1  # chats have had a correction, and so another name


def test_a_key_that_an_old_checkpoint_lacks_must_keep_its_default(tmp_path):
    run = shutil.copytree(FIRST / "text", tmp_path / "run")
    for key in ("zero_centered_gamma=true", "residual_multiplier=0.5"):
        done = train("text", run, f"--model.{key}", status=2)
        assert f"model.{key.split('=')[0]} is" in done.stderr
    flags = ["--model.zero_centered_gamma=False", "--model.residual_multiplier=1.0"]
    assert "at step 2" in train("text", run, *flags).stdout


def fields_of(value, path=()):
    if isinstance(value, list):
        return set().union(*(fields_of(item, path) for item in value))
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(fields_of(inner, (*path, name)) for name, inner in value.items()))


def promised_by(file):
    """The fields of JSON, or the commands and flags of a --help."""
    text = file.read_text()
    if file.suffix == ".txt":
        words = re.findall(r"^ +(?:trainhost ([a-z_|]+)|(?:(-\w), )?(--\w+))", text, re.M)
        return set("|".join(map("|".join, words)).split("|")) - {""}
    return fields_of(
        list(map(json.loads, text.splitlines() if file.suffix == ".jsonl" else [text]))
    )


def test_no_command_flag_or_field_of_an_output_has_gone(release, tmp_path):
    unpack(release / "outputs.tar.gz", tmp_path)
    shell(f"PATH='{INSTALL}/bin':$PATH '{FROZEN}/outputs' '{tmp_path}/new'", tmp_path)
    files = sorted((tmp_path / "outputs").iterdir())
    assert len(files) > 20
    for file in files:
        old = promised_by(file)
        assert len(old) > 1 and not old - promised_by(tmp_path / "new" / file.name), file.name


def keys_of(schema, path=()):
    if isinstance(schema, list):
        return set().union(*(keys_of(part, path) for part in schema))
    if not isinstance(schema, dict):
        return set()
    found = {(*path, "=", str(choice)) for choice in schema.get("examples", [])}
    kinds = schema.get("type", [])
    found |= {(*path, ":", kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)}
    found |= {(*path, "default", json.dumps(schema["default"]))} if "default" in schema else set()
    for name, inner in schema.get("properties", {}).items():
        found |= {(*path, name)} | keys_of(inner, (*path, name))
    return found | keys_of([v for k, v in schema.items() if k != "properties"], path)


def test_no_key_choice_type_or_default_has_gone(release):
    old = keys_of(json.loads(gzip.decompress((release / "schema.json.gz").read_bytes())))
    new = keys_of(json.loads(trainhost("schema").stdout))
    left_out = set() if ("cuda",) in new else {"cuda"}  # of a build without the toolkit
    assert len(old) > 300 and ("runconfig", "mode", "=", "eval_all") in old
    assert not {path for path in old - new if path[0] not in left_out}
