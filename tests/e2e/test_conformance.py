"""The conformance kit passes sound backends, and names the fault in each unsound one."""

import os
import re
import subprocess

import pytest
from built import POCL, minimal_backend, opencl_backend
from expected_skips import check_kit
from harness import PRIMITIVES, ROOT, TRAINHOST, fixture_plugin, trainhost

KIT = TRAINHOST.with_name("trainhost-conformance")
FAULTY = fixture_plugin("backend-faulty")

# Each fault of tests/fixtures/faulty*.c: the case that must fail, and words of its report.
FAULTS = {
    "bf16_truncated": ("primitive/copy/bf16", "output 0 (y): bf16"),
    "int_rounded": ("primitive/copy/int32", "allowed 0;"),
    "int_through_float": ("primitive/copy/int32", "got 16777216, expected 16777217"),
    "add_wrong_stride": ("primitive/add", "input 1 (b): fp32 [7, 17], strides [1, 7]"),
    "add_float_index": ("program/many_elements", "16777217"),
    "mul_lost_tail": ("primitive/mul", "1 of 33 are wrong"),
    "div_five_axes": ("primitive/div", "[2, 3, 2, 3, 2, 5]"),
    "div_wrong_in_place": ("primitive/div", "in place over input 1 (b)"),
    "exp_clamped": ("primitive/exp", "expected inf"),
    "exp_sloppy": ("primitive/exp", "allowed"),
    "exp_overruns": ("primitive/exp", "neighbouring buffer"),
    "log_guarded": ("primitive/log", "expected -inf"),
    "log_crashes": ("primitive/log", "[3, 1, 2, 5, 3]"),
    "log_exits": ("primitive/log", "exited with status 0"),
    "sqrt_grid_too_small": ("primitive/sqrt", "at [300006]"),
    "erf_sloppy": ("primitive/erf", "allowed"),
    "erf_declined": ("primitive/erf", "declines this erf; --allow_host_ops"),
    "less_true_for_nan": ("primitive/less", "got 1, expected 0"),
    "select_above_zero": ("primitive/select", "allowed 0;"),
    "select_multiplies": ("primitive/select", "nan"),
    "sum_lost_tail": ("primitive/sum", "[300007]"),
    "sum_unrepeatable": ("primitive/sum", "does not repeat"),
    "max_loses_nan": ("primitive/max", "expected nan"),
    "max_starts_finite": ("primitive/max", "expected -inf"),
    "tf32_unstated": ("primitive/matmul", "allowed"),
    "bf16_stated_as_tf32": ("primitive/matmul", "allowed"),
    "matmul_one_batch_axis": ("primitive/matmul", "allowed"),
    "matmul_reads_output": ("primitive/matmul", "nan"),
    "gather_clamps": ("primitive/gather", "expected 0,"),
    "gather_16_bit_ids": ("primitive/gather", "[70001, 2]"),
    "scatter_overwrites": ("primitive/scatter_add", "5 of 5 are wrong"),
    "scatter_ids_dense": ("primitive/scatter_add", "int32 [29], strides [2]"),
    "random_rows_ignored": ("primitive/random", "allowed 0;"),
    "random_stream_ignored": ("primitive/random", "allowed 0;"),
    "linear_one_row_unbiased": ("composite/linear", "input 2"),
    "norm_usual_epsilon": ("composite/norm/layer", "numbers 0.01"),
    "rms_gradient_ignored": ("composite/norm_gradient/rms", "flags 0x1"),
    "gelu_by_tanh": ("composite/activation/gelu", "flags 0x2"),
    "dropout_at_the_rate_too": ("composite/dropout", "got 0,"),
    "rope_only_forwards": ("composite/rope", "numbers -1"),
    "window_ignored": ("composite/attention/window", "flags 0x5"),
    "offset_ignored": ("composite/attention/causal", "input 3"),
    "offset_captured": ("composite/attention/causal", "input 3"),
    "key_count_ignored_if_causal": ("composite/attention/causal", "input 4"),
    "gradient_window_off_by_one": ("composite/attention_gradient/window", "flags 0x5"),
    "gradient_usual_scale": ("composite/attention_gradient/plain", "numbers 9"),
    "attention_1024_keys": ("composite/attention/plain", "(key): fp32 [1, 4201, 1, 4]"),
    "attention_max_from_zero": ("composite/attention/plain", "numbers 64"),
    "gradient_cap_ignored": ("composite/attention_gradient/soft_cap", "flags 0x100"),
    "loss_cap_ignored": ("composite/capped_output_loss", "flags 0x1"),
    "loss_max_from_zero": ("composite/output_loss", "output 0 (loss) at"),
    "loss_16_bit_labels": ("composite/output_loss", "input 3 (labels): int32 [2]"),
    "loss_weights_as_mask": ("composite/output_loss", "allowed"),
    "loss_needs_dx": ("composite/output_loss", "output 3 (dweight) at"),
    "adam_own_complement": ("composite/adam", "allowed"),
    "adam_step_size_captured": ("composite/adam", "output 0 (new_weight) at"),
    "scratch_not_zeroed": ("state/zero_after_load", "scratch/"),
    "read_ignores_offset": ("state/in_pieces", "the piece"),
    "write_assumes_fp32": ("state/bf16_in_pieces", "expected"),
    "packed_weight_outlives_write": ("state/no_stale_frozen_weight", "a linear's weight"),
    "packed_weight_outlives_update": ("state/no_stale_weight", "another program has assigned"),
    "read_overtakes": ("state/after_queued_programs", "a read after"),
    "write_overtakes": ("state/after_queued_programs", "a write between"),
    "peak_accumulates": ("state/compiled_again", "a higher peak"),
    "global_state": ("state/two_devices", "a second device"),
    "three_staging_buffers": ("tickets/four_in_flight", "in flight"),
    "ready_forgets_ticket": ("tickets/ready", "the output"),
    "close_needs_idle": ("tickets/close_in_flight", "crashed"),
    "devices_past_capacity": ("device/list", "room for 1"),
    "empty_program_refused": ("device/empty_programs", "nothing to launch"),
    "close_needs_load": ("device/close_early", "close after open"),
    "peak_omits_arena": ("errors/large_temporaries", "a peak of"),
    "large_job_refused": ("errors/large_state", "too large"),
    "load_fails_silently": ("errors/large_state", "without a message"),
    "replicas_capped": ("replicas/plans", "1 processes of 4 copies"),
    "best_replicas_negative": ("replicas/plans", "for -1"),
    "copies_disagree": ("replicas/copies_agree", "with one copy"),
}


def environment(fault="", **others):
    """errors/large_state asks for more than AddressSanitizer hands out, and expects a null."""
    options = os.environ.get("ASAN_OPTIONS", "") + ":allocator_may_return_null=1"
    return os.environ | {"TEST_FAULT": fault, "ASAN_OPTIONS": options} | others


def kit(*arguments, status=0, only=(), **variables):
    command = [KIT, *arguments, *(f"--filter={pattern}" for pattern in only)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(**variables))
    assert done.returncode == status, done.stdout + done.stderr
    check_kit(arguments, done.stdout)
    return done


def verdicts(done):
    return {name: word for word, name in re.findall(r"^(ok|FAIL|skip) +(\S+)", done.stdout, re.M)}


def test_cpu_passes_every_case_and_leaves_no_files(tmp_path):
    found = verdicts(kit("cpu", TMPDIR=str(tmp_path), OMP_NUM_THREADS="2"))
    assert list(found) == kit("--list").stdout.split()
    assert all(word == "ok" or name.startswith("replicas/") for name, word in found.items())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernels", [pytest.param("portable", marks=pytest.mark.full), "avx2", "16 lanes"]
)
def test_each_instruction_set_of_cpu_passes(kernels):
    """The best that the processor has is checked above. Without AVX-512, a fixture stands in."""
    best = re.search(r"(\w+) kernels", trainhost("backends").stdout)[1]
    if best == {"16 lanes": "avx512"}.get(kernels, kernels):
        pytest.skip("it is the default")
    if (kernels, best) == ("avx2", "portable"):
        pytest.skip("this processor lacks it")
    wide = [fixture_plugin("backend-wide")]
    backend = wide if kernels == "16 lanes" else ["cpu", f"--set=cpu.kernels={kernels}"]
    kit(*backend, only=["primitive", "composite"])


@pytest.mark.slow
def test_cpu_passes_in_mixed_precision():
    """On bf16 hardware, or else with its rounding emulated."""
    choice = "auto" if "bf16 products" in trainhost("backends").stdout else "emulated"
    only = ["*/matmul", "*/linear", "*/attention*", "*output_loss", "state", "training"]
    kit("cpu", "--mixed_precision", f"--set=cpu.bf16={choice}", only=only)


@pytest.mark.slow
def test_the_minimal_example_passes():
    found = verdicts(kit(minimal_backend()))
    assert found["primitive/random"] == found["training/checkpoint_exchange"] == "ok"


@pytest.mark.full
def test_the_opencl_example_passes():
    found = verdicts(kit(opencl_backend(), **POCL))
    assert found["composite/adam"] == found["tickets/ready"] == found["training/bert"] == "ok"


def test_a_setting_reaches_the_backend_and_what_it_declines_is_skipped():
    only = ["composite/rope", "program/lowerings", "training/bert"]
    found = verdicts(kit("cpu", "--set", "cpu.composites=false", only=only))
    assert list(found.values()) == ["skip", "ok", "ok"]


@pytest.mark.slow
def test_a_backend_of_primitives_alone_passes():
    found = verdicts(kit(PRIMITIVES, TEST_TABLE="replicas"))
    assert found["replicas/copies_agree"] == found["training/llama"] == "ok"
    assert found["primitive/copy/bf16"] == found["tickets/ready"] == "skip"


@pytest.mark.slow
def test_the_faulty_backend_passes_without_a_fault():
    """Of the ops, a few: the rest take long, and are the reference that they are compared with."""
    only = ["*/*/bf16", "*/rope", "state", "tickets", "device", "errors"]
    only += ["replicas/plans", "replicas/copies_agree"]  # it claims no collective
    assert set(verdicts(kit(FAULTY, only=only)).values()) == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_case(fault):
    case, words = FAULTS[fault]
    done = kit(FAULTY, only=[case], fault=fault, status=1)
    tried = {name: verdict for name, verdict in verdicts(done).items() if verdict != "skip"}
    assert tried == {case: "FAIL"} and words in done.stdout, done.stdout


def test_every_fault_of_the_fixture_is_tried():
    source = "".join(path.read_text() for path in ROOT.glob("tests/fixtures/faulty*.c"))
    named = set(re.findall(r'(?:fault\(|TH_OP_\w+,\s+)"(\w+)"', source))
    assert named == FAULTS.keys() | {"log_hangs", "honest_tf32"}


@pytest.mark.slow
def test_a_training_shows_a_fault_too():
    done = kit(FAULTY, only=["training/llama"], fault="rope_only_forwards", status=1)
    assert "with cpu; allowed" in done.stdout


@pytest.mark.slow
def test_products_of_11_bits_pass_if_they_are_stated():
    only = ["primitive/matmul", "program/lowerings", "state/no_stale_weight", "training/gpt2"]
    assert set(verdicts(kit(FAULTY, only=only, fault="honest_tf32")).values()) == {"ok"}


def test_a_declined_primitive_is_skipped_under_allow_host_ops():
    only = ["primitive/erf", "program/lowerings", "training/bert"]
    found = verdicts(kit(FAULTY, "--allow_host_ops", only=only, fault="erf_declined"))
    assert list(found.values()) == ["skip", "ok", "ok"]


def test_the_printed_command_repeats_the_failure(tmp_path):
    awkward = tmp_path / "it's here.so"
    awkward.symlink_to(FAULTY)
    fault = "rope_only_forwards"
    first = kit(awkward, "--timeout=99", only=["device", "*/rope"], fault=fault, status=1).stdout
    command = re.search(r"repeat: (.*)", first)[1]
    again = subprocess.run(
        ["sh", "-c", command], capture_output=True, text=True, env=environment(fault)
    )
    *failure, totals = again.stdout.splitlines()
    assert again.returncode == 1 and totals == "faulty: 0 passed, 1 failed, 0 skipped"
    assert "\n".join(failure) in first and "--timeout 99" in command


@pytest.mark.parametrize(
    ("fault", "timeout", "words"), [("log_crashes", 99, "crashed"), ("log_hangs", 2, "timed out")]
)
def test_a_crash_or_a_hang_does_not_stop_the_rest(fault, timeout, words):
    only = ["primitive/log", "device/list"]
    done = kit(FAULTY, f"--timeout={timeout}", only=only, fault=fault, status=1)
    assert list(verdicts(done).values()) == ["FAIL", "ok"]
    assert words in done.stdout and "input 0 (x): fp32" in done.stdout


def test_tap_has_a_plan_and_a_numbered_line_for_each_case():
    only = ["composite/rope", "device/list", "primitive/erf", "program/lowerings"]
    done = kit(FAULTY, "--tap", only=only, fault="erf_declined", status=1)
    assert [line for line in done.stdout.splitlines() if not line.startswith("# ")] == [
        "TAP version 13",
        "1..4",
        "not ok 1 - primitive/erf",
        "ok 2 - composite/rope # SKIP not claimed",
        "not ok 3 - program/lowerings",
        "ok 4 - device/list",
    ]
    assert "a driver's greeting" in done.stderr


def test_no_fork_runs_in_the_one_process():
    kit(FAULTY, "--no_fork", only=["primitive/log"], fault="log_crashes", status=-6)
    assert verdicts(kit("cpu", "--no-fork", only=["device/list"])) == {"device/list": "ok"}


def test_bench_puts_cpu_beside_the_backend():
    report = kit("cpu", "--bench", only=["composite/linear", "composite/rope"]).stdout
    assert re.search(r"linear .* ms .* GFLOP/s +cpu .* ms .* GFLOP/s", report)
    assert re.search(r"rope .* ms .* GB/s +cpu .* ms .* GB/s", report)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "BACKEND is missing"),
        (["cpu", "extra"], 2, "extra: unexpected argument"),
        (["cpu", "--fast"], 2, "--fast: unknown flag"),
        (["cpu", "--filt=device"], 2, "--filt=device: unknown flag"),
        (["cpu", "--tap=false"], 2, "--tap=false: takes no value"),
        (["cpu", "--max-axis", "0"], 2, "expected a number above 0"),
        (["cpu", "--filter"], 2, "--filter: needs a value"),
        (["cpu", "--filter=device", "--filter=primitive/ad"], 2, "primitive/ad: matches no case"),
        (["cpu", "--timeout=0"], 2, "expected seconds above 0"),
        (["cpu", "--set=model.name=gpt2"], 2, "expected cpu.KEY=VALUE"),
        (["cpu", "--set=cpu.kernel=auto"], 2, "kernels"),
        (["abacus"], 3, "those installed are: cpu"),
        ([PRIMITIVES, "--set=primitives.present=false"], 3, "plug one in"),
    ],
)
def test_what_cannot_start_says_why(arguments, status, words):
    done = kit(*arguments, status=status)
    assert words in done.stderr and not done.stdout
