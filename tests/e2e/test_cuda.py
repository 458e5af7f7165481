"""The cuda backend without a GPU: its sources on the stand-in, and the real plugin as far as it
goes. See docs/internals/cuda-testing.md."""

import json
import os
import re
import shutil
import struct
import subprocess
from collections import Counter

import pytest
import xxhash
from built import INSTALL, shell
from harness import BUILD, EVALUATED, GPT, MLP, ROOT, fixture_plugin, trainhost
from pytest import approx
from test_conformance import kit, verdicts
from test_parity import CASES, job_for
from test_replicas import require_agreement, require_same_state

STANDIN = fixture_plugin("backend-standin")
REAL = INSTALL / "lib" / "trainhost" / "backend-cuda.so"
pytestmark = pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")
slow = pytest.mark.slow

# Each head of each row costs the stand-in a block of threads.
SMALL = EVALUATED | {
    "model": GPT["model"] | {"num_hidden_layers": 1, "attention_dropout_rate": 0.2},
    "train_input": EVALUATED["train_input"] | {"batch_size": 3, "micro_batch_size": 2},
    "runconfig": {"max_steps": 6, "eval_steps": 2},
}
TWO = {"STANDIN_DEVICES": 2}


def on_standin(job, *flags, status=0, check="never", **env):
    job.run("--backend", STANDIN, f"--set=standin.check={check}", *flags, status=status, env=env)
    assert "stand-in:" not in job.last.stderr
    assert status or check != "never" or "WARNING" not in job.last.stderr
    return job


def listed(name, **env):
    env["TRAINHOST_PLUGIN_PATH"] = STANDIN.parent
    backends = json.loads(trainhost("backends", "--json", env=env).stdout)
    return next(backend for backend in backends if backend["name"] == name)


def passes_kit(only, *flags, **env):
    done = kit(STANDIN, "--set=standin.check=never", *flags, only=only, **env)
    claimed = set(verdicts(done).values())
    assert claimed == {"ok"} and "stand-in:" not in done.stderr, done.stdout


# ---- Results


@pytest.mark.parametrize(
    ("only", "max_axis"),
    [
        ("primitive composite/[!a]* composite/a[!t]* program/lowerings", 1100),
        ("tickets state device errors replicas/plans training/perceptron training/bert", 1100),
        pytest.param("composite/attention*", 70, marks=slow),
        pytest.param("*/sum */sum_squares", 400_000, marks=slow),
        pytest.param("*/by_row_output_loss */teacher_output_loss", 70_000, marks=pytest.mark.full),
    ],
    ids=["ops", "slots", "attention", "long-sums", "chunks-of-logits"],
)
def test_the_kit_passes(only, max_axis):
    """Without its longest nodes, which would take the stand-in many minutes."""
    passes_kit(only.split(), f"--max_axis={max_axis}")


@slow
def test_the_kit_passes_with_bf16_products_and_with_our_own():
    only = ["*/matmul", "*/linear", "*output_loss"]
    passes_kit([*only, "state/no_stale*"], "--max_axis=300", "--mixed_precision")
    passes_kit(only[1:], "--max_axis=300", "--set=standin.tf32=true", STANDIN_NO_EPILOGUES="1")
    passes_kit(only[1:], "--max_axis=70", "--mixed_precision", STANDIN_NO_PRODUCTS="1")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "name", ["gpt-gelu_new", "gpt-variant", "llama-llama3", "mlp-adamw", "mlp-lamb"]
)
def test_ten_steps_match_pytorch(job, name, precision):
    case, mixed = CASES[name], precision == "bf16"
    done = on_standin(job_for(job, case), f"--mixed_precision={mixed}")
    assert done.column("loss") == approx(case["losses"], abs=2e-2 if mixed else 1e-4)
    assert done.column("grad_norm") == approx(case["grad_norms"], rel=0.1 if mixed else 1e-4)
    assert (done.column("loss") == approx(case["losses"], abs=1e-5)) != mixed
    if not mixed:
        assert done.column("accuracy", "eval")[-1] == approx(
            case["evaluation"]["accuracy"], abs=1e-6
        )


@slow
def test_greedy_generation_matches_pytorch(job):
    case = CASES["llama-default"]
    start = job_for(job, case).run("--save_initial_checkpoint").checkpoint(0)
    flags = ["--prompt", "3 an", "--max_tokens", 13, "--temperature", 0, "--backend", STANDIN]
    said = trainhost("generate", start, *flags, "--set=standin.check=never").stdout
    assert said == bytes(case["greedy"]).decode() + "\n"


def test_a_run_with_dropout_moves_from_cpu_and_drops_the_same(job):
    moved, expected = on_standin(job(SMALL).run("--max_steps=2")), job(SMALL).run("--max_steps=2")
    assert "Resuming from" in moved.last.stdout
    require_agreement(moved, expected.run())
    require_same_state(moved, expected)
    undropped = job(SMALL, model__attention_dropout_rate=0).run()
    assert moved.column("loss")[2:] != approx(undropped.column("loss")[2:], abs=1e-4)


@pytest.mark.parametrize("mixed", [pytest.param(False, marks=slow), True], ids=["fp32", "bf16"])
def test_a_resume_gives_the_same_bits_in_any_order_of_work_and_without_graphs(job, mixed):
    whole, halves = (job(SMALL, model__mixed_precision=mixed) for _ in range(2))
    on_standin(halves, "--max_steps=3", "--set=standin.graphs=false", STANDIN_SEED=1)
    assert on_standin(halves, STANDIN_SEED=2).bits() == on_standin(whole, "--log_steps=6").bits()


@pytest.mark.parametrize("vocabulary", [264, 259], ids=["aligned", "padded"])
def test_lora_reads_frozen_weights_as_stored_and_agrees_with_cpu(job, vocabulary):
    base = job(SMALL, model__vocab_size=vocabulary).run("--max_steps=1")
    changes = {"model__vocab_size": vocabulary, "model__lora_params": {"r": 2}}
    changes |= {"runconfig__checkpoint_path": str(base.dir), "model__mixed_precision": True}
    done = on_standin(job(SMALL, **changes), "--max_steps=3", "--mode=train", "--profile")
    expected = job(SMALL, cpu__bf16="off", **changes).run("--max_steps=3", "--mode=train")
    assert done.column("loss") == approx(expected.column("loss"), abs=5e-3)
    assert done.column("grad_norm") == approx(expected.column("grad_norm"), rel=0.05)
    copies = [e for e in done.json("performance/trace.json")["traceEvents"] if e["name"] == "copy"]
    assert max(copy["args"]["bytes"] for copy in copies) < 2 * 24 * (4 + 2), (
        "not even an adapter is cast"
    )


# ---- Speed


def traced(job, *flags, **env):
    on_standin(job, *flags, STANDIN_TRACE=job.file.with_name("trace"), **env)
    return Counter(job.file.with_name("trace").read_text().splitlines())


def test_a_step_that_logs_nothing_is_one_graph_and_never_idles_the_device(job):
    short, long = (traced(job(MLP), f"--max_steps={n}", f"--log_steps={n}") for n in (10, 40))
    assert long["replay"] - short["replay"] == 30
    assert abs(long["drain"] - short["drain"]) <= 1  # the last step may end before its wait
    for kind in ("launch", "allocate", "instantiate"):
        assert long[kind] == short[kind] > 0, kind


def test_a_matmul_s_algorithm_is_chosen_once_even_without_graphs(job):
    flags = ["--set=standin.graphs=false", "--mode=train"]
    short, long = (traced(job(MLP), *flags, f"--max_steps={n}") for n in (1, 5))
    assert long["launch"] > short["launch"] and long["heuristic"] == short["heuristic"] > 0


def test_our_kernels_are_loaded_before_the_first_step(job):
    counts = traced(job(SMALL), "--max_steps=1", "--mixed_precision")
    assert counts["load"] > 10 and not counts["late load"]


def test_a_fall_back_to_a_slow_kernel_is_logged_and_counted(job):
    def fallbacks(done):
        return done.json("compile_report.json")["fallbacks"]

    flags = ["--max_steps=1", "--mode=train"]
    assert fallbacks(on_standin(job(MLP), *flags)) == {}
    assert fallbacks(on_standin(job(MLP, standin__composites=False), *flags))["activation"] > 0
    flags += ["--backend", STANDIN, "--set=standin.check=never"]
    done = job(MLP).run(*flags, env={"STANDIN_NO_PRODUCTS": 1})
    said = re.findall(r"(\w+) runs on a slow kernel in (\d+) .*: cuBLASLt has", done.last.stderr)
    assert {op: int(count) for op, count in said} == fallbacks(done)
    assert set(fallbacks(done)) == {"linear", "matmul", "output_loss"}


@pytest.mark.parametrize("mixed", [False, True])
def test_an_fp32_job_says_what_it_gives_up(job, mixed):
    done = on_standin(job(MLP, model__mixed_precision=mixed), "--compile_only")
    assert ("no tensor cores; set model.mixed_precision" in done.last.stdout) != mixed


def test_the_profile_times_every_node_on_the_device(job):
    done = on_standin(job(SMALL), "--max_steps=2", "--mode=train", "--profile")
    spans = [
        each for each in done.json("performance/trace.json")["traceEvents"] if each["ph"] == "X"
    ]
    for op in ("attention", "attention_gradient", "norm_gradient", "output_loss", "adam"):
        assert any(span["name"] == op and span["dur"] > 0 for span in spans), op
        assert op in done.last.stdout
    assert sum(span["name"] == "attention" for span in spans) == 4


# ---- Errors


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"STANDIN_DRIVER": 0}, "no NVIDIA driver.*; install one"),
        ({"STANDIN_DRIVER": 11080}, "for CUDA 11.8.*; update the driver"),
        ({"STANDIN_DEVICES": 0}, "finds no GPU; check nvidia-smi"),
        ({"CUDA_VISIBLE_DEVICES": 3}, "CUDA_VISIBLE_DEVICES=3; change"),
        ({"STANDIN_CAPABILITY": 75}, "capability 7.5.*; choose another"),
        ({"STANDIN_MISSING": "libcublasLt"}, r"libcublasLt.so.\d+.*; install CUDA"),
    ],
    ids=["no-driver", "old-driver", "no-device", "hidden", "old-device", "no-library"],
)
def test_an_unusable_gpu_gives_its_cause_and_remedy_in_a_run_and_in_the_list(job, env, words):
    entry = listed("standin", **env)
    assert not entry["available"] and re.search(words, entry["reason"])
    assert entry["reason"] in on_standin(job(), status=3, **env).last.stderr


def test_the_real_plugin_says_why_it_cannot_run_and_never_falls_back(job):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    reason = listed("cuda", **hidden)["reason"]
    assert re.search("no NVIDIA driver|no GPU is visible|update the driver", reason)
    for flags in (["--backend=cuda"], ["GPU"]):
        assert reason in job().refused(*flags, status=3, env=hidden)
    job().refused("GPU", status=3, env=hidden | {"TRAINHOST_PLUGIN_PATH": STANDIN.parent})
    assert not list(INSTALL.rglob("*standin*"))


def test_too_little_memory_says_how_much_is_needed_and_what_to_change(job):
    message = on_standin(job(standin__memory="1GB"), status=1, STANDIN_MEMORY_MIB=16).last.stderr
    assert re.search(r"needs [\d.]+ MiB.*of 16.0 MiB.*lower micro_batch_size", message)


@pytest.mark.parametrize(("preset", "fits"), [("gpt2-1558m", True), ("llama-7b", False)])
def test_the_real_plugin_says_whether_a_job_fits_without_a_gpu(job, preset, fits):
    """Weights, gradients and Adam's two moments take 16 bytes for each parameter."""
    data = {"data_processor": "SyntheticDataProcessor", "batch_size": 8}
    done = job(GPT | {"model": {"preset": preset}, "train_input": data})
    done.run("--backend=cuda", "--compile_only", "--set=cuda.memory=80GB")
    report = done.json("compile_report.json")
    assert report["fits"] == fits and 72e9 < report["limit_bytes"] <= 80e9
    assert report["peak_bytes"] > 12 * report["parameters"]


# ---- The check on first use


@slow
def test_a_wrong_composite_is_lowered_and_remembered_until_a_library_changes(job):
    expected, wrong = job(MLP).run().column("loss"), {"STANDIN_WRONG": "activation_kernel"}
    assert on_standin(job(MLP), **wrong).column("loss") != approx(expected, abs=2e-3)
    for checks in (True, False):
        done = on_standin(job(MLP), check="auto", **wrong)
        assert ("Checking the kernels" in done.last.stdout) == checks
        assert re.findall(r"(\w+) failed its check.*lowered", done.last.stderr) == ["activation"]
        assert "activation" in done.json("compile_report.json")["fallbacks"]
        assert done.column("loss") == approx(expected, abs=2e-3)
    mended = on_standin(job(MLP), check="auto", STANDIN_CUBLAS=990000).last
    assert "Checking the kernels" in mended.stdout and not mended.stderr


@pytest.mark.full
@pytest.mark.parametrize("kernel", ["decode_kernel", "replace_rows_kernel"])
def test_the_self_test_finds_a_wrong_kernel_of_the_kv_cache(job, kernel):
    done = on_standin(job(MLP), check="always", STANDIN_WRONG=kernel)
    failed = re.findall(r"WARNING:? +(.*) failed its check", done.last.stderr)
    assert failed[0] == "attention in decoding"


@pytest.mark.full
def test_the_self_test_finds_a_wrong_divergence(job):
    done = on_standin(job(MLP), check="always", STANDIN_WRONG="divergence_kernel")
    failed = re.findall(r"WARNING:? +(.*) failed its check", done.last.stderr)
    assert failed == ["output_loss with a teacher", "output_loss with a mixed divergence"]


def test_a_wrong_primitive_stops_the_run_and_voids_an_earlier_pass(job):
    on_standin(job(MLP), "--compile_only", check="auto")
    for check in ("always", "auto"):
        done = on_standin(job(MLP), status=3, check=check, STANDIN_WRONG="cublasLtMatmul")
        assert "gives wrong results for matmul" in done.last.stderr and not done.saved_steps()


@slow
def test_a_pass_of_an_earlier_build_s_cases_does_not_count(job, tmp_path):
    on_standin(job(MLP), "--compile_only", check="auto")
    (verdict,) = (tmp_path / "cache" / "trainhost" / "cuda").iterdir()
    earlier = re.sub(rb", cases \w+", b"", verdict.read_bytes())
    verdict.unlink()
    verdict.with_name(f"{xxhash.xxh32_hexdigest(earlier)}.txt").write_bytes(earlier)
    on_standin(job(MLP), status=3, check="auto", STANDIN_WRONG="cublasLtMatmul")


# ---- Replicas


@pytest.mark.parametrize(
    ("count", "flags"),
    [
        (2, []),
        (2, ["--shard_optimizer"]),
        pytest.param(3, ["--shard_optimizer", "--log_steps=3"], marks=slow),
        pytest.param(2, ["--shard_optimizer", "--set=optimizer.optimizer_type=Lamb"], marks=slow),
    ],
    ids=["whole", "sharded", "uneven-shards", "owners"],
)
def test_replicas_on_nccl_agree_with_one_cpu(job, count, flags):
    many, one = job(SMALL), job(SMALL).run(*flags)
    assert traced(many, f"--num_replicas={count}", *flags, STANDIN_DEVICES=count)["collective"]
    require_agreement(many, one)
    require_same_state(many, one)


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        (TWO | {"STANDIN_NCCL_HANG": 9}, 1, "waited 3 s for a step's collectives"),
        (TWO | {"STANDIN_NCCL_FAIL": 9}, 1, "NCCL failed on rank 1: a system error"),
        (TWO | {"STANDIN_MISSING": "libnccl"}, 3, "libnccl.so.2.*; install NCCL"),
    ],
    ids=["hang", "error", "no-library"],
)
def test_replicas_that_cannot_go_on_end_with_the_cause(job, env, status, words):
    patience = 3 if "STANDIN_NCCL_HANG" in env else 60
    done = job(MLP, runconfig__collective_timeout=patience)
    assert re.search(words, on_standin(done, "--num_replicas=2", status=status, **env).last.stderr)


def test_a_library_that_loads_a_kernel_behind_a_hung_collective_does_not_outlast_the_timeout(job):
    """The backward pass goes on, with matmuls of new shapes, while its first bucket travels."""
    env = TWO | {"STANDIN_NCCL_HANG": 1, "STANDIN_LOADS_WAIT": 1}
    done = job(MLP, model__hidden_size=1100, runconfig__collective_timeout=2)
    on_standin(done, "--num_replicas=2", status=1, **env)
    assert "waited 2 s for a step's collectives" in done.last.stderr


@pytest.mark.parametrize(
    ("call", "env", "status", "words"),
    [
        ("ncclCommInitRank", {}, 1, "waited 2 s for NCCL to start"),
        ("ncclGroupEnd", {}, 1, "waited 2 s for NCCL to take a step's collectives"),
        ("ncclCommAbort", {"STANDIN_NCCL_FAIL": 1}, 1, "NCCL failed on rank 1"),
        ("ncclCommDestroy", {}, 0, "NCCL does not return on rank 0"),
    ],
    ids=["start", "connect", "abort", "destroy"],
)
def test_no_nccl_call_outlasts_the_timeout(job, call, env, status, words):
    env = env | TWO | {"STANDIN_NCCL_STUCK": call, "LSAN_OPTIONS": "detect_leaks=0"}
    flags = ["--backend", STANDIN, "--set=standin.check=never", "--num_replicas=2", "--max_steps=1"]
    done = job(MLP, runconfig__collective_timeout=2).run(*flags, status=status, env=env)
    assert words in done.last.stderr and "stand-in:" not in done.last.stderr
    assert done.saved_steps() == ([] if status else [1])


@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])
def test_a_step_with_collectives_launches_only_graphs(job, sharded):
    flags = ["--num_replicas=2", f"--shard_optimizer={sharded}", "--mode=train"]
    short, long = (traced(job(MLP), *flags, f"--max_steps={n}", **TWO) for n in (2, 5))
    assert long["launch"] == short["launch"] and long["instantiate"] == short["instantiate"]
    assert long["replay"] == 4 * short["replay"] > 0 and long["collective"] > short["collective"]


def test_more_replicas_than_gpus_are_refused(job):
    done = on_standin(job(MLP, standin__memory="1GB"), "--num_replicas=3", status=2, **TWO)
    assert "this host has 2 for them; lower num_replicas" in done.last.stderr
    on_standin(done, "--num_replicas=3", "--compile_only", **TWO)


def test_replicas_keep_to_the_selected_gpus(job):
    flags = ["--multireplica", "--max_steps=1"]
    done = on_standin(job(MLP), *flags, STANDIN_DEVICES=4, FLAGS_selected_gpus="2,3")
    report = done.json("compile_report.json")
    assert report["replicas"] == 2 and "Stand-in 2" in report["device"]


@pytest.mark.parametrize(
    ("env", "keys", "chosen"),
    [
        ({"CUDA_VISIBLE_DEVICES": "2,1"}, {}, 2),
        ({"CUDA_VISIBLE_DEVICES": "2,1", "FLAGS_selected_gpus": 1}, {}, 1),
        ({"FLAGS_selected_gpus": 1}, {"standin__device": 2}, 2),
    ],
)
def test_the_device_comes_from_the_environment_or_the_params(job, env, keys, chosen):
    done = on_standin(job(MLP, **keys), "--max_steps=1", STANDIN_DEVICES=3, **env)
    assert f"Stand-in {chosen}" in done.json("compile_report.json")["device"]


# ---- The real plugin's build


def fat_binaries(path):
    """For each kernel file: its code, by kind and architecture."""
    data = path.read_bytes()
    for found in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", data, re.DOTALL):
        at, codes = found.end(), {}
        while at < found.end() + int.from_bytes(found[1], "little"):
            kind, header, size, architecture = struct.unpack_from("<HxxIQ12xI", data, at)
            codes["ptx" if kind == 1 else "sm", architecture] = data[at + header :][:size]
            at += header + size
        yield codes


def stack_frames(cubin):
    """The bytes of each function's frame, where spilt registers would go."""
    start, size, count = struct.unpack_from("<Q10xHH", cubin, 40)
    for at in range(start, start + size * count, size):
        kind, offset, length = struct.unpack_from("<4xI16xQQ", cubin, at)
        if kind == 0x70000000:  # .nv.info, of which 0x11 is the attribute for a frame's size
            for found in re.findall(
                rb"\x04\x11\x08\x00.{4}(.{4})", cubin[offset:][:length], re.DOTALL
            ):
                yield int.from_bytes(found, "little")


@slow
def test_the_real_plugin_holds_every_architecture_with_no_spills():
    files = [codes for codes in fat_binaries(REAL) if any(kind == "ptx" for kind, _ in codes)]
    assert len(files) == len(list(ROOT.glob("backends/cuda/kernels/*.cu")))
    offered = shell('"$(sed -n "s/^NVCC = //p" Makefile)" --list-gpu-code', BUILD).split()
    for codes in files:
        for architecture in (80, 89, 90, *[100] * ("sm_100" in offered)):
            assert set(stack_frames(codes["sm", architecture])) == {0}


@slow
def test_the_backend_builds_alone_against_an_install(job, tmp_path):
    """All kernel files but one are taken from the tree's build, as nvcc is slow."""
    source = shutil.copytree(ROOT / "backends" / "cuda", tmp_path / "cuda")
    for kernel in set(source.glob("kernels/*.cu")) - {source / "kernels" / "index.cu"}:
        built = BUILD / "backends" / "cuda" / "kernels" / ".libs" / f"{kernel.stem}.o"
        shutil.copy(built, tmp_path / f"{kernel.name}.o")
    nvcc = re.search(r"^NVCC = (.*)", (BUILD / "Makefile").read_text(), re.MULTILINE)[1]
    shell(f"make -f cuda/Makefile install DESTDIR=staged CFLAGS=-O0 NVCC={nvcc}", tmp_path)
    plugin = next((tmp_path / "staged").rglob("backend-cuda.so"))
    assert job().run("--backend", plugin, "--compile_only").json("compile_report.json")["fits"]


# ---- gpu-check


def gpu_check(root, *arguments, status=0, **env):
    env = os.environ | {"TRAINHOST_BUILD": str(BUILD)} | env
    command = [root / "scripts" / "gpu-check", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == status, done.stdout + done.stderr


@slow
def test_gpu_check_packs_and_its_report_tells_a_pass_from_a_failure(tmp_path):
    gpu_check(ROOT, "pack", tmp_path / "packed")
    moved, report = (tmp_path / "packed").rename(tmp_path / "moved"), tmp_path / "report"
    gpu_check(moved, "--report", report, status=3, CUDA_VISIBLE_DEVICES="")
    assert report.read_text().startswith("NOT RUN: ")
    flags = ["--report", report, "--rehearse", STANDIN, "--only"]
    fine_tunes = ["parity/lora/bf16", "parity/classifier/bf16", "speed/lora/ours", "profile/lora"]
    gpu_check(moved, *flags, *fine_tunes, "speed/gpt2/ours")
    assert re.match(r"PASSED in part as a rehearsal.*: 5 ok, 0 FAIL, 1 skip", report.read_text())
    assert re.search(r"^attention_gradient +1 ", report.read_text(), re.MULTILINE)
    gpu_check(moved, *flags, "parity/gpt2/fp32", status=1, STANDIN_WRONG="norm_kernel")
    assert re.match(r"FAILED.*FAIL parity/gpt2/fp32.*losses within", report.read_text(), re.DOTALL)
    gpu_check(moved, *flags, "self-test/ptx", status=1, STANDIN_WRONG="mma_probe")
    assert re.search(r"FAIL self-test/ptx +\d+ s  mma.sync did not pass", report.read_text())
    gpu_check(moved, *flags, "speed/classifier/ours", status=1, STANDIN_NO_PRODUCTS="1")
    assert re.search(r"FAIL speed/classifier/ours.*a slow fallback", report.read_text())


def test_gpu_check_adds_up_nsight_computes_launches_by_kernel(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "gpu")
    from speed import kernel_table

    table = kernel_table(
        "==PROF== Connected to process 7\n"
        '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
        '"0","small(int, float)","gpu__time_duration.sum","ns","1,000,000"\n'
        '"1","large","gpu__time_duration.sum","ns","2,500,000"\n'
        '"2","small(int, float)","gpu__time_duration.sum","ns","500,000"\n'
    )
    rows = [line.split(maxsplit=3) for line in table.splitlines()[2:]]
    assert rows == [["1", "2.500", "62.5%", "large"], ["2", "1.500", "37.5%", "small(int, float)"]]
