"""The cuda backend's fusions on the CUDA emulator, and its cost table."""

import json
import re

import numpy as np
import pytest
from harness import GPT, MLP, ROOT, trainhost, with_base
from pytest import approx
from test_cuda import STANDIN, on_standin, traced
from test_parity import CASES, job_for

pytestmark = pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")

HOPPER = {"STANDIN_CAPABILITY": 90}
OUTSIDE = "outside matmuls and attention"
SHORT = GPT | {
    "model": GPT["model"] | {"mixed_precision": True, "nonlinearity": "gelu_new"},
    "train_input": GPT["train_input"] | {"batch_size": 4, "micro_batch_size": 2},
    "runconfig": {"max_steps": 3},
}
GROUPED = {
    "attention_module": "multiquery_attention",
    "extra_attention_params": {"num_kv_groups": 2},
}
SWIGLU = {"name": "llama", "nonlinearity": "swiglu", "hidden_size": 96, "num_heads": 4}
LLAMA = SHORT | {"model": SHORT["model"] | SWIGLU | GROUPED}
LORA = LLAMA | {"model": LLAMA["model"] | {"lora_params": {"r": 8, "alpha": 32}}}


def cost_table(log):
    """For each line: its launches, GFLOP, MB and ms."""
    lines = re.findall(r"INFO: {5}(\S.*?) +(\d+) +([\d.]+) +([\d.]+) +([\d.]+)$", log, re.MULTILINE)
    return {name: tuple(map(float, figures)) for name, *figures in lines}


def modelled(name, folder, *more):
    flags = ["--backend=cuda", "--compile_only", "--profile", "-o", folder, *more]
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    log = trainhost("--params", f"bench/{name}.yaml", *flags, cwd=ROOT, env=hidden).stdout
    assert "Modelled cost of one step" in log
    return cost_table(log), float(re.search(r"([\d.]+) MB for activations", log)[1])


# ---- The figures of docs/internals/cuda-costs.md


def test_gpt2_moves_55_percent_less_outside_matmuls_and_attention(tmp_path):
    table, _ = modelled("cuda-gpt2-124m", tmp_path)
    assert table[OUTSIDE][2] < 0.45 * 673_700
    tokens, weights, classes = 524_288, 12 * 12 * 768 * 768, 50_304
    attention = 12 * 6 * 1025 * 768
    assert table["total"][1] * 1e9 == approx(tokens * (6 * (weights + classes * 768) + attention))
    assert table["output_loss: cross-entropy"][2] * 1e6 == approx(tokens * classes * 2 * 2)
    report = json.loads((tmp_path / "compile_report.json").read_text())
    launches, flops, moved, seconds = report["modelled_costs"]["linear"].values()
    assert (launches, flops / 1e9, moved / 1e6, seconds * 1e3) == approx(table["linear"], rel=1e-3)


def test_gpt2_without_epilogues_reads_only_attention_s_gradient_again_for_a_bias(tmp_path):
    table, _ = modelled("cuda-gpt2-124m", tmp_path, "--cuda.epilogues=false")
    assert table[OUTSIDE][2] < 0.71 * 673_700
    assert table["sum"][2] * 1e6 < 1.25 * 524_288 * 12 * 3 * 768 * 2


def test_lora_moves_under_a_third_of_the_bytes_and_plans_half_the_activations(tmp_path):
    table, activations = modelled("cuda-llama-1b-lora", tmp_path)
    assert table[OUTSIDE][2] < 31_200, "against 98,200 unfused"
    assert "rope" not in table, "attention does that"
    assert table["mul"][0] == 2 + 2 * 16, "each merged B has a mask, and the matmuls do the scales"
    assert activations < 0.5 * 21_279
    assert table["adam"][0] + table["sum_squares+add"][0] < 12, "for 224 tensors"
    assert table["copy"][2] < 0.1, "no weight is cast or copied"


@pytest.mark.parametrize(
    "params",
    [SHORT, SHORT | {"model": SHORT["model"] | {"use_bias_in_output": True}}, LORA],
    ids=["gpt2", "output-bias", "lora"],
)
def test_the_table_counts_the_launches_that_a_step_makes(job, params):
    params = with_base(job, params)
    counts = []
    for steps in (1, 2):
        done = job(params)
        counts.append(traced(done, f"--max_steps={steps}", "--profile", **HOPPER))
    launches = [count["launch"] for count in counts]
    assert cost_table(done.last.stdout)["total"][0] == launches[1] - launches[0]


def test_the_compile_report_has_the_table_even_without_profile(job):
    logged = cost_table(on_standin(job(SHORT), "--compile_only", "--profile").last.stdout)
    del logged[OUTSIDE], logged["total"]
    costs = on_standin(job(SHORT), "--max_steps=1").json("compile_report.json")["modelled_costs"]
    assert set(costs) == set(logged)
    assert {name: line["launches"] for name, line in costs.items()} == {
        name: line[0] for name, line in logged.items()
    }
    assert "modelled_costs" not in job(SHORT).run("--compile_only").json("compile_report.json")


# ---- Results


@pytest.mark.parametrize(
    ("flags", "op", "teraflops"),
    [
        (["--mixed_precision=false"], "output_loss: matmuls", 67),
        (["--mixed_precision=false", "--cuda.tf32=true"], "output_loss: matmuls", 310),
        (["--model.num_heads=64"], "attention", 67),
    ],
)
def test_work_without_bf16_tensor_cores_takes_its_own_time(tmp_path, flags, op, teraflops):
    table, _ = modelled("cuda-gpt2-124m", tmp_path, "--num_hidden_layers=1", *flags)
    _, gigaflop, _, milliseconds = table[op]
    assert gigaflop / milliseconds == approx(teraflops, rel=0.01)


def require_like_cpu(done, expected):
    assert done.column("loss") == approx(expected.column("loss"), abs=5e-3)
    assert done.column("grad_norm") == approx(expected.column("grad_norm"), rel=0.02)


def require_weights_to_move_as_on_cpu(job, params, *flags, **env):
    """With SGD, since Adam would turn the rounding of a small gradient into a whole step."""
    params = params | {"optimizer": {"optimizer_type": "SGD", "learning_rate": 0.1}}
    done = on_standin(job(params), *flags, **env)
    expected = job(params, cpu__bf16="off").run("--save_initial_checkpoint")
    first, ours = expected.tensors(0), done.tensors()
    for name, wanted in expected.tensors().items():
        if name.startswith("model/") and "/key/bias" not in name:  # its gradient is rounding alone
            error, change = (np.linalg.norm(x - wanted) for x in (ours[name], first[name]))
            assert error <= 0.04 * change, name
    return done


def test_ten_steps_with_epilogues_match_pytorch(job):
    case = CASES["gpt-gelu_new"]
    done = on_standin(job_for(job, case), "--mixed_precision", "--profile", **HOPPER)
    assert {"linear+activation", "matmul+slope"} < set(cost_table(done.last.stdout))
    assert done.column("loss") == approx(case["losses"], abs=2e-2)
    assert done.column("grad_norm") == approx(case["grad_norms"], rel=0.1)


def test_epilogues_that_cublaslt_lacks_or_gets_wrong_run_on_our_kernels(job):
    expected = job(SHORT, cpu__bf16="off").run()
    lacking = on_standin(job(SHORT), check="auto", STANDIN_NO_EPILOGUES=1, **HOPPER)
    assert "cuBLASLt cannot fuse" in lacking.last.stderr
    require_like_cpu(lacking, expected)
    wrong = on_standin(job(SHORT), check="always", STANDIN_WRONG="epilogue", **HOPPER)
    assert re.findall(r"(\w+) failed its check", wrong.last.stderr) == ["epilogues"]
    require_like_cpu(wrong, expected)


def test_a_single_row_gets_its_bias_though_an_old_cublaslt_would_get_it_wrong(job):
    params = MLP | {"train_input": MLP["train_input"] | {"micro_batch_size": 1}}
    done = on_standin(job(params), STANDIN_CUBLAS=120803)
    assert done.column("loss") == approx(job(params).run().column("loss"), rel=1e-4)


@pytest.mark.parametrize("recompute", [False, True], ids=["kept", "recomputed"])
@pytest.mark.parametrize("params", [SHORT, LLAMA, LORA], ids=["gpt2", "llama", "lora"])
def test_each_weight_moves_as_on_cpu_in_fp32(job, params, recompute):
    params = with_base(job, params)
    require_weights_to_move_as_on_cpu(job, params, f"--recompute={recompute}", **HOPPER)


@pytest.mark.parametrize(
    ("size", "length", "merges", "rope_launches"),
    [
        (24, 150, True, 0),
        (96, 70, False, 0),
        pytest.param(8, 520, True, 1, marks=pytest.mark.slow),
        pytest.param(64, 200, False, 0, marks=pytest.mark.full),
        pytest.param(200, 70, True, 0, marks=pytest.mark.full),
    ],
)
def test_rope_runs_inside_attention_but_for_the_forward_pass_of_long_rows(
    job, size, length, merges, rope_launches
):
    shape = {"hidden_size": 2 * size, "num_heads": 2, "max_position_embeddings": length}
    shape |= {"num_hidden_layers": 1, "extra_attention_params": {"num_kv_groups": 1}}
    rows = 1 if length > 200 else 2
    params = LLAMA | {
        "model": LLAMA["model"] | shape,
        "train_input": GPT["train_input"] | {"batch_size": rows, "micro_batch_size": rows},
        "runconfig": {"max_steps": 1},
    }
    flags = ["--profile", f"--set=standin.merges={merges}", "--set=standin.cudnn=false"]
    table = cost_table(require_weights_to_move_as_on_cpu(job, params, *flags).last.stdout)
    assert table.get("rope", [0])[0] == rope_launches


def test_rope_that_attention_gets_wrong_has_its_own_kernel_again(job, tmp_path):
    on_standin(job(LLAMA), "--compile_only", check="auto")
    (verdict,) = (tmp_path / "cache" / "trainhost" / "cuda").iterdir()
    assert len(verdict.read_text().splitlines()) == 1, "every case has passed"
    verdict.write_text(verdict.read_text() + "RoPE in flash attention\n")
    done = on_standin(job(LLAMA), "--profile", check="auto")
    assert "so RoPE has a kernel of its own" in done.last.stderr
    assert "rope" in cost_table(done.last.stdout)
    assert done.json("compile_report.json")["fallbacks"] == {}
    require_like_cpu(done, job(LLAMA, cpu__bf16="off").run())
    assert done.column("loss")[0] == on_standin(job(LLAMA), "--max_steps=1").column("loss")[0]


@pytest.mark.parametrize("dropout", [0, 0.2])
def test_bias_gradients_from_our_own_kernels_move_the_weights_as_on_cpu(job, dropout):
    """Without epilogues, and with rows and columns for several blocks of partial sums."""
    shape = {"filter_size": 134, "max_position_embeddings": 37, "dropout_rate": dropout}
    require_weights_to_move_as_on_cpu(job, SHORT | {"model": SHORT["model"] | shape})


@pytest.mark.parametrize(
    ("base", "changes", "forward_matmuls"),  # in a block, which has four groups of layers
    [
        (LLAMA, {}, 4 * 3),
        (LLAMA, {"alpha": 8}, 4 * 3),
        (LLAMA, {"dropout": 0.25}, 4 * 2 + 7),  # each A has an input of its own
        (LLAMA, {"target_modules": ["q_proj", "v_proj"]}, 4 + 2),
        (LLAMA, {"target_modules": ["v_proj", "up_proj"]}, 4 + 2 * 2),
        (SHORT, {}, 4 * 3 + 2),  # biases, and q, k and v share one A
    ],
    ids=["all", "unscaled", "dropout", "q-v", "v-up", "gpt2"],
)
def test_each_merged_layer_gets_the_change_of_its_own_adapter(job, base, changes, forward_matmuls):
    """From trained adapters, since new ones change nothing."""
    lora = {"hidden_size": 96, "lora_params": LORA["model"]["lora_params"] | changes}
    params = with_base(job, base | {"model": base["model"] | lora})
    trained = job(params).run("--max_steps=1")
    start = {"checkpoint_path": str(trained.checkpoint(1)), "load_checkpoint_states": "model"}
    params["runconfig"] = {"max_steps": 1} | start
    done = require_weights_to_move_as_on_cpu(job, params, "--profile", **HOPPER)
    table = cost_table(done.last.stdout)
    assert table["linear"][0] + table["linear+add"][0] == 2 * 2 * forward_matmuls


@pytest.mark.parametrize(
    ("params", "saved"),
    [(SHORT, 2 * 2), (LLAMA, 2 * 3), (LORA, 3 * 3 + 2 * 3)],
    ids=["gpt2", "llama", "lora"],
)
def test_layers_that_share_an_input_are_one_matmul_and_no_weight_is_copied(job, params, saved):
    """The count is for one more block. Under LoRA the frozen layers and the As merge in both
    passes, and the Bs in the forward pass."""

    def matmuls(layers, merges):
        done = job(params, model__num_hidden_layers=layers, standin__merges=merges)
        done.run("--backend", STANDIN, "--set=standin.check=never", "--compile_only", "--profile")
        table = cost_table(done.last.stdout)
        assert params is LORA or "concatenate" not in table
        return sum(line[0] for name, line in table.items() if name.startswith(("linear", "matmul")))

    apart, merged = (matmuls(2, merges) - matmuls(1, merges) for merges in (False, True))
    assert apart - merged == 2 * saved, "in two micro-batches"


def test_weights_that_are_gathered_from_shards_get_their_bf16_copies(job):
    flags = ["--num_replicas=2", "--shard_optimizer"]
    done = on_standin(job(SHORT), *flags, STANDIN_DEVICES=2)
    require_like_cpu(done, job(SHORT, cpu__bf16="off").run())
