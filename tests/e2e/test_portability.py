"""The same result on any backend, thread count and micro-batch; and loading plugins."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, GPT, PRIMITIVES, TRAINHOST, fixture_plugin, trainhost
from pytest import approx

UNEVEN = {"data_processor": str(fixture_plugin("data-uneven")), "batch_size": 2, "shuffle": False}


@pytest.mark.parametrize(
    "flags",
    [
        ["--backend", PRIMITIVES],
        ["--set", "cpu.composites=false"],
        ["--set", "cpu.kernels=portable"],
        ["--set", "train_input.micro_batch_size=2"],
        ["--set", "train_input.micro_batch_size=1", "--backend", PRIMITIVES],
    ],
    ids=["primitives", "lowered", "portable", "split", "split-deferred"],
)
def test_fifty_steps_with_dropout_agree(job, flags):
    expected = job().run("--max_steps=50").column("loss")
    done = job().run("--max_steps=50", "--log_steps=7", *flags)
    assert done.column("loss") == approx([expected[s - 1] for s in done.column("step")], abs=1e-4)
    assert expected[-1] < expected[0] - 2


def test_each_dropout_rate_and_the_seed_change_the_loss(job):
    keys = ("dropout_rate", "attention_dropout_rate", "embedding_dropout_rate")
    still = {f"model__{key}": 0 for key in keys}
    jobs = [job(**still), job(**still, runconfig__seed=1)]
    jobs += [job(**still | {key: 0.5}) for key in still]
    assert len({each.run().column("loss")[-1] for each in jobs}) == len(jobs)


def test_a_run_moves_between_backends_through_its_checkpoints(job):
    moved = job().run("--max_steps=4").run("--max_steps=8", "--backend", PRIMITIVES)
    moved.run("--max_steps=12")
    assert moved.column("loss") == approx(job().run("--max_steps=12").column("loss"), abs=1e-4)


def test_one_thread_and_two_give_the_same_bits(job):
    params = GPT | {"model": {"preset": "gpt-mini", "num_hidden_layers": 1}}
    params["train_input"] = {"data_processor": "SyntheticDataProcessor", "batch_size": 3}
    one, two = (job(params).run("--max_steps=2", env={"OMP_NUM_THREADS": n}) for n in (1, 2))
    assert two.json("compile_report.json")["device"].startswith("2 threads")
    assert one.checkpoint().read_bytes() == two.checkpoint().read_bytes()


def test_threads_follow_the_affinity_mask():
    core = min(os.sched_getaffinity(0))
    done = trainhost("backends", prefix=["taskset", "-c", core], env={"OMP_NUM_THREADS": ""})
    assert "1 thread," in done.stdout


@pytest.mark.parametrize("targets", [[10, 100], [0, 100], [100, 0]])
def test_uneven_rows_give_one_loss_however_they_are_split(job, targets):
    params = GPT | {"train_input": UNEVEN | {"targets": targets}}
    whole, split = (
        job(params, model__max_position_embeddings=100, train_input__micro_batch_size=size).run()
        for size in (None, 1)
    )
    assert split.json("compile_report.json")["micro_batch_size"] == 1
    for name in ("loss", "grad_norm"):
        assert split.column(name) == approx(whole.column(name), abs=1e-5)


def test_a_batch_of_padding_alone_gives_no_nan(job):
    done = job(GPT | {"train_input": UNEVEN | {"targets": [0, 0]}}).run()
    assert set(done.column("loss") + done.column("grad_norm")) == {0}


def test_an_id_past_the_vocabulary_is_caught_whatever_the_processor(job):
    bad = job(GPT | {"train_input": UNEVEN | {"targets": [8, 8]}}, model__vocab_size=20)
    assert "sample 0 has the id 25 in labels, and the model takes 0 to 19" in bad.refused()


def test_steps_that_log_nothing_are_not_waited_for(job, tmp_path):
    trace = tmp_path / "trace"
    job().run(
        "--backend", PRIMITIVES, "--max_steps=20", "--log_steps=10", env={"TEST_TRACE": trace}
    )
    started, waited, idle_after = 0, 0, []
    for event in trace.read_text().split():
        started, waited = started + (event == "start"), waited + (event == "wait")
        if started == waited:
            idle_after.append(started)
    assert idle_after == [10, 20]


@pytest.mark.parametrize("table", ["shorter", "longer", "no optional slots"])
def test_tables_of_other_lengths_train(job, table):
    done = job().run("--backend", PRIMITIVES, "--log_steps=3", env={"TEST_TABLE": table})
    assert done.saved_steps() == [6]


@pytest.mark.parametrize(
    ("table", "words"),
    [("major", ["ABI 7.0", "ABI 1.0"]), ("incomplete", ["required slot wait"])],
)
def test_a_table_that_cannot_work_is_refused(job, table, words):
    message = job().refused("--backend", PRIMITIVES, status=3, env={"TEST_TABLE": table})
    assert all(word in message for word in words)


def test_backends_lists_the_good_beside_the_broken(tmp_path):
    shutil.copy(fixture_plugin("backend-undefined"), tmp_path)
    shutil.copy(PRIMITIVES, tmp_path / "libanything.so")
    (tmp_path / "backend-junk.so").write_text("not a library" * 10)
    listing = trainhost("backends", "--json", env={"TRAINHOST_PLUGIN_PATH": tmp_path}).stdout
    found = {backend["name"]: backend for backend in json.loads(listing)}
    assert found["cpu"]["available"] and found["primitives"]["devices"][0]["name"] == "pretend"
    assert "vendor_driver_table" in found["undefined"]["reason"]
    assert not found["junk"]["available"] and "ELF" in found["junk"]["reason"]


def test_a_plugin_with_an_undefined_symbol_names_it(job):
    message = job().refused("--backend", fixture_plugin("backend-undefined"), status=3)
    assert "undefined symbol: vendor_driver_table" in message


def test_plugins_come_from_the_path_and_never_the_current_folder(job, tmp_path):
    shutil.copy(PRIMITIVES, tmp_path)
    empty_entries = {"TRAINHOST_PLUGIN_PATH": "::"}
    job().refused("--backend=primitives", status=3, cwd=tmp_path, env=empty_entries)
    done = job().run("--backend=primitives", env={"TRAINHOST_PLUGIN_PATH": tmp_path})
    assert done.json("compile_report.json")["backend"] == "primitives"


def test_the_flag_wins_over_the_target_and_the_target_over_the_file(job):
    def backend(*flags):
        done = job(runconfig__backend=str(PRIMITIVES)).run("--compile_only", *flags)
        return done.json("compile_report.json")["backend"]

    assert backend() == "primitives"
    assert backend("CPU") == "cpu"
    assert backend("--backend", PRIMITIVES, "GPU") == "primitives"


@pytest.mark.parametrize("flags", [["--backend", "abacus"], ["CSX"]])
def test_an_unknown_backend_never_falls_back(job, flags):
    assert "those installed are: cpu" in job().refused(*flags, status=3)


def test_a_backend_without_a_device_compiles_but_does_not_run(job):
    absent = job(primitives__present=False).run("--backend", PRIMITIVES, "--compile_only")
    assert "plug one in" in absent.refused("--backend", PRIMITIVES, status=3)


def test_the_backend_answers_for_replicas(job):
    assert "runs one replica" in job().refused("--num_replicas=2")
    flags = ["--backend", PRIMITIVES, "--compile_only", "--multireplica"]
    done = job().run(*flags, env={"TEST_TABLE": "replicas"})
    assert done.json("compile_report.json")["replicas"] == 3


def test_openblas_gets_fast_kernels_unless_the_user_chose(job):
    """A machine may need its OPENBLAS_CORETYPE, so this checks whichever case it is in."""
    chosen = os.environ.get("OPENBLAS_CORETYPE")
    if not chosen and " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX2")
    log = job().run("--logging=verbose").last.stdout.lower()
    cores = [chosen.lower()] if chosen else ["haswell", "zen", "skylakex"]
    assert any(f"its {core} kernels" in log for core in cores)


def test_idle_threads_spin_briefly_unless_the_user_chose(monkeypatch):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    shown = {"OMP_DISPLAY_ENV": "verbose"}
    assert "GOMP_SPINCOUNT = '3000'" in trainhost("backends", env=shown).stderr
    assert "SPINCOUNT = '7'" in trainhost("backends", env=shown | {"GOMP_SPINCOUNT": 7}).stderr


def test_the_core_links_no_plugin_or_its_libraries():
    libraries = subprocess.check_output(["ldd", TRAINHOST], text=True)
    assert "libltdl" in libraries
    assert not any(name in libraries for name in ("blas", "gomp", "libz.", "backend-", "model-"))


@pytest.mark.slow
def test_a_plugin_builds_against_the_install_alone(job, tmp_path):
    env = os.environ | {"PKG_CONFIG_PATH": str(BUILD / "install" / "lib" / "pkgconfig")}
    command = ["pkg-config", "--cflags", "--libs", "trainhost"]
    flags = subprocess.check_output(command, text=True, env=env).split()
    source = Path(__file__).parents[1] / "fixtures" / "primitives.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", tmp_path / "mine.so", source, *flags], check=True
    )
    assert job().run("--backend", tmp_path / "mine.so").saved_steps() == [6]
