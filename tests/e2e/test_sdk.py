"""The installed SDK, and the examples that are built against it alone."""

import json
import math
import re
import shutil
import subprocess

import numpy as np
import pytest
import yaml
from built import (
    INSTALL,
    MINIMAL,
    PLUGINS,
    POCL,
    cc_line,
    example_plugins,
    minimal_backend,
    opencl_backend,
    shell,
)
from harness import EVALUATED, GPT, MLP, ROOT, TRAINHOST, trainhost, with_base
from pytest import approx

LIBRARY = INSTALL / "lib" / "libtrainhost.so"
HEADERS = sorted(path.name for path in (ROOT / "sdk" / "include" / "trainhost").glob("*.h"))
STRICT = "-Wall -Wextra -Wpedantic -Werror"
SUMS = yaml.safe_load((ROOT / "examples" / "plugins" / "sums.yaml").read_text())
MODELS = {
    "gpt2": {},
    "llama": {
        "preset": "llama-135m",
        "mixed_precision": True,  # its frozen weights are bf16, which minimal lacks
        "vocab_size": 256,
        "extra_attention_params": {"num_kv_groups": 1},
        "lora_params": {"r": 2, "dropout": 0.1},
    },
    "bert": {"max_position_embeddings": 24},
    "bert/classifier": {"max_position_embeddings": 24},
    "bert/qa": {"max_position_embeddings": 48},
    "fc_mnist": {"dropout": 0.2},
}


def symbols(path, which):
    lines = subprocess.check_output(["nm", "-D", which, path], text=True).splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


def generate(done, prompt, *flags):
    return trainhost("generate", done.dir, "--prompt", prompt, "--temperature=0", *flags).stdout


# The minimal backend


def test_the_examples_stay_short():
    assert len(MINIMAL.read_text().splitlines()) < 500
    assert [len(path.read_text().splitlines()) < 150 for path in PLUGINS] == [True] * 5


def test_minimal_calls_none_of_our_kernels():
    used = {name for name in symbols(minimal_backend(), "-u") if name.startswith("th_")}
    planner = {"th_plan_create", "th_plan_free", "th_locate", "th_job_state_bytes"}
    helpers = {"th_dim", "th_elements", "th_element_offset", "th_usable_memory", "th_bytes_text"}
    assert planner <= used <= planner | helpers | {"th_fail", "th_out_of_memory"}


def tiny(name, folder):
    """Params for a model, with dropout, and for BERT's two heads, rows that are packed."""
    base = MLP if name == "fc_mnist" else GPT
    params = base | {"model": base["model"] | {"name": name} | MODELS[name]}
    texts = [f"row {n} has {'x' * n} in it" for n in range(12)]
    if name == "bert/classifier":
        rows = [{"text": text, "label": "abc"[len(text) % 3]} for text in texts]
    elif name == "bert/qa":
        question = {"question": "what?", "answers": {"text": ["row"], "answer_start": [0]}}
        rows = [question | {"id": text, "context": text} for text in texts]
    else:
        return params
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"data_dir": str(folder / "rows.jsonl"), "tokenizer": "bytes", "batch_size": 5}
    return params | {"train_input": data}


@pytest.mark.parametrize("name", MODELS)
def test_minimal_trains_as_cpu_does_and_resumes_bit_for_bit(job, tmp_path, name):
    params, minimal = with_base(job, tiny(name, tmp_path)), ("--backend", minimal_backend())
    expected, whole = job(params, cpu__bf16="off").run(), job(params).run(*minimal)
    assert whole.json("compile_report.json")["backend"] == "minimal"
    for column in ("loss", "grad_norm"):
        assert whole.column(column) == approx(expected.column(column), abs=1e-4)
    assert job(params).run(*minimal, "--max_steps=3").run(*minimal).bits() == whole.bits()


def test_minimal_multiplies_matrices_of_several_tiles_and_generates_as_cpu_does(job):
    sizes = {"model__hidden_size": 40, "model__filter_size": 70, "runconfig__max_steps": 12}
    expected, done = job(**sizes).run(), job(**sizes).run("--backend", minimal_backend())
    assert done.column("loss") == approx(expected.column("loss"), abs=1e-4)
    prompt = ("To be or", "--max_tokens=20")
    assert generate(done, *prompt, "--backend", minimal_backend()) == generate(done, *prompt)


@pytest.mark.slow  # the sanitizers need more address space than this
def test_minimal_reports_memory_that_it_cannot_get(job):
    large = job(MLP, model__hidden_size=6000)
    limit = ["prlimit", f"--as={300 << 20}"]
    assert "cannot get" in large.refused("--backend", minimal_backend(), status=1, prefix=limit)


# The three plugins


@pytest.fixture
def plugins(monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINHOST_PLUGIN_PATH", str(example_plugins()))
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_plugins_learn_to_add(job, plugins):
    done = job(SUMS).run()
    assert done.column("accuracy", "eval")[-1] > 0.98
    assert generate(done, "27+58=") == "27+58=85\n"


def test_the_plugins_keys_are_listed_and_can_be_set(job, plugins, tmp_path):
    for shown in (trainhost("--help", "all").stdout, trainhost("schema").stdout):
        assert all(key in shown for key in ("context_size", "digits", "backup_dir"))
    keys = ["--context_size=3", "--digits=1", "--backup_dir=other"]
    done = job(SUMS).run("--max_steps=1", *keys)
    assert done.tensors()["model/layer/0/weight"].shape == (128, 3 * 16)
    assert done.column("samples", "eval") == [10]
    assert (tmp_path / "other" / "checkpoint_1.mdl").exists()


def test_sums_are_right_held_out_and_fit_gpt2(job, plugins):
    def sums(subset, count):
        data = SUMS["train_input"] | {"digits": 1, "data_subset": subset, "batch_size": count}
        done = job(GPT | {"train_input": data}, model__max_position_embeddings=9)
        done.run("--max_steps=1", "--save_stream=1")
        fields = (done.stream(name)[0] for name in ("input_ids", "labels", "attention_mask"))
        rows = zip(*(field.astype(np.uint8) for field in fields), strict=True)
        return {bytes(ids[:4]) + bytes(labels[mask == 1]) for ids, labels, mask in rows}

    every = {b"%d+%d=%d\n" % (a, b, a + b) for a in range(10) for b in range(10)}
    assert sums("0.0-0.9", 90) | sums("0.9-1.0", 10) == every


def test_sums_refuses_too_many_digits_at_once_and_with_one_message(job, plugins):
    assert "999+999 needs 12 tokens" in job(SUMS, train_input__digits=3).refused("--validate_only")
    message = job(SUMS, train_input__digits=9).refused("--validate_only")
    assert "the most is 4" in message and "vocab_size" not in message


def test_ngram_decodes_text_as_numpy_does(job, plugins):
    model = {"name": "ngram", "context_size": 3, "hidden_size": 32, "num_hidden_layers": 1}
    done = job(EVALUATED | {"model": model | {"max_position_embeddings": 32}}).run("--max_steps=60")
    weights, text = done.tensors(), list(b"To be, or not")
    for _ in range(12):
        x = weights["model/tokens"][text[:-4:-1]].ravel()
        x = weights["model/layer/0/weight"] @ x + weights["model/layer/0/bias"]
        x = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
        text.append(int(np.argmax(weights["model/head/weight"] @ x)))
    assert generate(done, "To be, or not", "--max_tokens=12") == bytes(text).decode() + "\n"
    flags = ["--max_tokens=12", "--temperature=0"]
    printed = trainhost("predict", done.dir, *flags, input="To be, or not\nTo\nTo be, or not\n")
    first, _, last = map(json.loads, printed.stdout.splitlines())
    assert first == last == {"completion": bytes(text[-12:]).decode()}


def test_backup_keeps_every_checkpoint_usable_and_only_when_asked(job, plugins, tmp_path):
    assert "Backed up" not in job().run().last.stdout
    keys = {
        "model__lora_params": {"r": 2},
        "runconfig__synthetic": True,
        "runconfig__checkpoint_steps": 3,
    }
    done = job(**keys, runconfig__backup_dir="safe", runconfig__max_checkpoints=1).run()
    assert (tmp_path / "safe" / "checkpoint_6.mdl").read_bytes() == done.checkpoint().read_bytes()
    assert "is model_dir" in done.refused("--max_steps=7", f"--set=runconfig.backup_dir={done.dir}")
    shutil.rmtree(done.dir)
    trainhost("generate", "safe/checkpoint_3.mdl", env={"TRAINHOST_PLUGIN_PATH": ""})


# The install


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["cc -std=c11 -x c", "c++ -std=c++17 -x c++"])
def test_each_header_compiles_alone(tmp_path, compiler):
    for name in HEADERS:
        (tmp_path / f"{name}.test").write_text(f"#include <trainhost/{name}>\n" * 2)
    shell(f"{compiler} {STRICT} -fsyntax-only $(pkg-config --cflags trainhost) *.test", tmp_path)


@pytest.mark.slow
def test_a_plugin_can_be_written_in_cpp(job, tmp_path):
    shutil.copy(ROOT / "tests" / "fixtures" / "linear.cpp", tmp_path)
    flags = f"-std=c++17 {STRICT} -Wno-missing-field-initializers -shared -fPIC -fvisibility=hidden"
    shell(f"c++ {flags} -o linear.so linear.cpp $(pkg-config --cflags --libs trainhost)", tmp_path)
    linear = job(MLP | {"model": {"name": str(tmp_path / "linear.so")}})
    assert "needs at least 2" in linear.refused("--set=model.classes=1")
    assert linear.run().column("loss")[0] == approx(math.log(10))


def test_lora_and_freezing_build_outside_the_tree(tmp_path):
    for path in [*(ROOT / "sdk" / "passes").glob("lora*"), ROOT / "sdk" / "passes" / "freeze.c"]:
        shutil.copy(path, tmp_path)
    flags = "-std=c11 -Werror=implicit-function-declaration -shared -fPIC -Wl,--no-undefined"
    shell(f"cc {flags} -o passes.so *.c $(pkg-config --cflags --libs trainhost) -lm", tmp_path)
    assert b"TRAINHOST_PRIVATE" not in (tmp_path / "passes.so").read_bytes()


def test_the_library_has_a_soname_and_exports_what_its_headers_declare():
    assert "[libtrainhost.so.2]" in subprocess.check_output(["readelf", "-d", LIBRARY], text=True)
    text = "".join(path.read_text() for path in (ROOT / "sdk" / "include").rglob("*.h"))
    declared = set(re.findall(r"^TH_API [^;(\[]*\b(th_\w+)[(\[]", text, re.MULTILINE))
    assert symbols(LIBRARY, "--defined-only") == declared | {
        "TRAINHOST_2",
        "TRAINHOST_PRIVATE",
    }


@pytest.mark.slow  # the sanitizers export names of their own
def test_built_in_plugins_reach_the_core_only_as_an_outsider_can():
    installed = sorted((INSTALL / "lib" / "trainhost").glob("*.so"))
    assert len(installed) > 10
    for path in installed:
        assert b"TRAINHOST_PRIVATE" not in path.read_bytes(), path
        linked = subprocess.run(["ldd", "-r", path], capture_output=True, text=True, check=True)
        assert not re.search("undefined symbol|not found", linked.stdout + linked.stderr), path
    # A program has copies of the libraries' variables that it uses, such as stdout.
    exported = subprocess.check_output(["nm", "-D", "--defined-only", TRAINHOST], text=True)
    assert [line for line in exported.splitlines() if "@" not in line] == []


def test_built_in_plugins_include_no_private_header():
    for top in (ROOT / "plugins", ROOT / "backends"):
        for path in top.rglob("*.[ch]"):
            for mark, name in re.findall(r'#\s*include\s*([<"])(.*?)[>"]', path.read_text()):
                # The build searches the tree's root too, so <core/log.h> would compile.
                header = ((path.parent if mark == '"' else ROOT) / name).resolve()
                own = header.is_relative_to(top) and header.exists()
                assert own or (mark == "<" and not header.exists() and ".." not in name), path


@pytest.mark.slow
def test_an_install_that_was_moved_builds_and_loads_plugins(job, tmp_path):
    moved = shutil.copytree(INSTALL, tmp_path / "moved", symlinks=True)
    shutil.copytree(ROOT / "examples" / "plugins", tmp_path / "source")
    shell(f"cmake -S source -B build -DCMAKE_PREFIX_PATH={moved}", tmp_path)
    log = shell("cmake --build build --verbose && cmake --install build", tmp_path)
    log += shell("pkg-config --cflags --libs trainhost", tmp_path, moved)
    assert str(INSTALL) not in log
    shutil.copy(MINIMAL, tmp_path)
    shell(cc_line(MINIMAL), tmp_path, moved)
    shell("cp backend-minimal.so $(pkg-config --variable=plugindir trainhost)", tmp_path, moved)

    done = job(SUMS, train_input__digits=1)
    command = [moved / "bin" / "trainhost", "--params", done.file, "--backend=minimal"]
    subprocess.run([*command, "--max_steps=1", "-o", done.dir], check=True, cwd=tmp_path)
    assert (tmp_path / "sums-backup" / "checkpoint_1.mdl").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("version", "found"), [("0.1", "1"), ("0.99", "0"), ("9", "0")])
def test_cmake_refuses_an_install_that_is_too_old(tmp_path, version, found):
    lines = ["cmake_minimum_required(VERSION 3.16)", "project(p NONE)"]
    lines += [f"find_package(trainhost {version} QUIET)", 'message(STATUS "=${trainhost_FOUND}=")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    assert f"={found}=" in shell(f"cmake -B build -DCMAKE_PREFIX_PATH='{INSTALL}'", tmp_path)


@pytest.mark.slow
def test_a_run_moves_from_cpu_to_minimal_to_opencl_and_back(job):
    moved = job(EVALUATED)
    for number, backend in enumerate(["cpu", minimal_backend(), opencl_backend(), "cpu"], 1):
        moved.run("--backend", backend, "--max_steps", 12 * number, env=POCL)
    unbroken = job(EVALUATED).run("--max_steps=48")
    assert moved.column("loss") == approx(unbroken.column("loss"), abs=1e-4)
    assert moved.column("loss", "eval")[-1] == approx(unbroken.column("loss", "eval")[0], abs=1e-4)


@pytest.mark.slow
def test_the_guides_first_steps_work_as_written(tmp_path):
    """From the installed page."""
    page = (INSTALL / "share" / "doc" / "trainhost" / "sdk" / "backend.md").read_text()
    code, params, commands = (
        re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) for language in ("c", "yaml", "sh")
    )
    (tmp_path / "tiny.yaml").write_text(params[0])
    (tmp_path / "mine.c").write_text(code[0])
    path = f"set -e; PATH='{INSTALL}/bin':$PATH\n"
    assert "Training completed" in shell(path + commands[0], tmp_path)
    table = "static kernel *const kernels[TH_OP_END] = {NULL};"
    (tmp_path / "mine.c").write_text(code[0].replace(table, code[1]))
    report = shell(f"{path}{commands[0].splitlines()[0]}\n{commands[1]}", tmp_path)
    assert "2 passed, 0 failed" in report
