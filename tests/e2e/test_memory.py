"""Recomputation, the rule for `auto`, the count of FLOPs, and initial weights drawn on threads."""

import json
import re

import numpy as np
import pytest
from harness import EVALUATED, GPT, MLP, PRIMITIVES, with_base
from pytest import approx

DEEP = GPT["model"] | {"num_hidden_layers": 4, "dropout_rate": 0.1}
LORA = {"lora_params": {"r": 2, "dropout": 0.1}, "mixed_precision": True}
MODELS = {
    "gpt2": GPT | {"model": DEEP},
    "llama": GPT | {"model": DEEP | {"name": "llama"}},
    "bert": GPT | {"model": DEEP | {"name": "bert"}},
    "lora": GPT | {"model": DEEP | LORA, "cpu": {"bf16": "off"}},
    "split": GPT | {"model": DEEP, "train_input": GPT["train_input"] | {"micro_batch_size": 2}},
    "mlp": MLP | {"model": MLP["model"] | {"depth": 8}},
}
SYNTHETIC = {"data_processor": "SyntheticDataProcessor", "batch_size": 64}
# 16 rows are ample for cpu, and 4 hold 512 tokens.
LONG = GPT | {
    "model": DEEP | {"max_position_embeddings": 128, "vocab_size": 32},
    "train_input": SYNTHETIC,
}


def chat(folder, answers):
    """Rows of uneven length, which are packed."""
    path = folder / "chat.jsonl"
    turns = ([("user", "a"), ("assistant", "b" * length)] for length in answers)
    rows = ([{"role": role, "content": text} for role, text in row] for row in turns)
    path.write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
    return {
        "data_processor": "ChatDataProcessor",
        "chat_template": "plain",
        "data_dir": str(path),
        "batch_size": len(answers),
    }


def log(done):
    return done.last.stdout + done.last.stderr


def compiled(job, *flags):
    return job.compiled(*flags)


def choice(report):
    return report["micro_batch_size"], report["recompute"]


def limit(size):
    return "--set", f"cpu.memory_gib={(size + 0.5) / 2**30:.15f}"


def need(job, rows, recompute):
    fixed = job(LONG, train_input__micro_batch_size=rows, runconfig__recompute=recompute)
    return compiled(fixed)["peak_bytes"]


@pytest.mark.parametrize("name", [*MODELS, "packed"])
def test_recomputing_changes_no_bit_where_nothing_is_fused(job, tmp_path, name):
    params = MODELS.get(name) or LONG | {
        "model": DEEP | {"name": "llama", "max_position_embeddings": 128},
        "train_input": chat(tmp_path, [1, 9, 4]),
    }
    params = with_base(job, params)
    plain, redone = (
        job(params).run("--backend", PRIMITIVES, "--max_steps=2", "--recompute", flag)
        for flag in ("false", "true")
    )
    assert redone.bits() == plain.bits() and redone.results() == plain.results()
    assert "with recompute" in log(redone)
    assert "with recompute" not in log(plain)
    plain, redone = (job(params, runconfig__recompute=on).run() for on in (False, True))
    assert redone.column("loss") == approx(plain.column("loss"), abs=1e-5)
    peaks = [each.json("compile_report.json")["peak_bytes"] for each in (redone, plain)]
    assert peaks[0] < peaks[1] or name == "mlp"


@pytest.mark.slow
@pytest.mark.parametrize("lora", [{}, LORA])
@pytest.mark.parametrize("preset", ["gpt2-124m", "llama-135m", "bert-base"])
def test_recomputing_frees_most_of_a_presets_activations(job, preset, lora):
    rows = {"batch_size": 16, "micro_batch_size": 8, "max_sequence_length": 512}
    params = GPT | {"model": {"preset": preset} | lora, "train_input": SYNTHETIC | rows}
    plain, redone = (
        report["peak_bytes"] - report["state_bytes"]
        for report in (compiled(job(params, runconfig__recompute=on)) for on in (False, True))
    )
    assert redone < 0.35 * plain


@pytest.mark.parametrize("preset", ["gpt2-124m", "llama-135m", "bert-base"])
def test_nothing_is_redone_twice_nor_a_blocks_last_product_at_all(job, tmp_path, preset):
    dump = tmp_path / "graph.txt"
    params = GPT | {"model": {"preset": preset}, "train_input": SYNTHETIC}
    job(params).run("--validate_only", "--recompute=true", "--dump_graph", dump)
    program = dump.read_text().split("after lowering")[0]
    redone = re.findall(r"  backward (block\S+)\n.* = linear\(", program)
    assert "block/0/ffn/up" in redone and len(set(redone)) == len(redone)
    assert not any(name.endswith("down") for name in redone)


def test_the_bring_up_aids_work_with_recomputation(job):
    flags = "--backend", PRIMITIVES, "--max_steps=1"
    plain = job(MODELS["gpt2"]).run(*flags)
    aids = "--recompute=true", "--allow_host_ops", "--check_against=cpu"
    redone = job(MODELS["gpt2"]).run(*flags, *aids, env={"TEST_DECLINES": "erf random"})
    assert redone.bits() == plain.bits()
    assert "No node differs" in log(redone)


def test_auto_starts_from_the_fewest_equal_micro_batches_that_are_ample(job, tmp_path):
    assert choice(compiled(job(LONG, train_input__batch_size=33))) == (11, False)
    assert choice(compiled(job(LONG), "--backend", PRIMITIVES)) == (64, False)
    assert choice(compiled(job(MLP | {"train_input": SYNTHETIC | {"batch_size": 4096}})))[0] == 2048
    packed = GPT | {"train_input": chat(tmp_path, [1] * 15 + [300])}
    assert choice(compiled(job(packed, model__max_position_embeddings=512)))[0] == 16


def test_auto_splits_to_512_tokens_then_recomputes_then_splits_on(job):
    ladder = [(16, False), (8, False), (4, False), (4, True), (2, True), (1, True)]
    for step in ladder:
        report = compiled(job(LONG), *limit(need(job, *step)))
        assert report["fits"] and choice(report) == step


def test_a_fixed_setting_leaves_the_other_to_auto(job):
    fixed_rows = job(LONG, train_input__micro_batch_size=8)
    assert choice(compiled(fixed_rows, *limit(need(job, 8, True)))) == (8, True)
    never = job(LONG, runconfig__recompute=False)
    assert choice(compiled(never, *limit(need(job, 2, False)))) == (2, False)


def test_training_and_evaluation_do_not_shrink_for_each_other(job):
    def evaluated_rows(done):
        text = (done.dir.parent / "graph.txt").read_text().split("program evaluate")[1]
        return int(re.search(r"input_ids\[(\d+)\]", text)[1]) // 128

    def fit(size, **changes):
        both = job(LONG | {"eval_input": SYNTHETIC}, **changes)
        report = compiled(both, *limit(size), "--dump_graph", both.dir.parent / "graph.txt")
        assert report["fits"]
        return *choice(report), evaluated_rows(both)

    assert fit(1.2 * need(job, 4, False)) == (4, False, 16)
    assert fit(need(job, 2, True))[:2] == (2, True)
    short = {"train_input__max_sequence_length": 8, "train_input__batch_size": 8}
    rows, recomputes, evaluated = fit(2 * compiled(job(LONG, **short))["peak_bytes"], **short)
    assert (rows, recomputes) == (8, False) and evaluated < 16


def test_a_resume_keeps_both_choices_and_so_the_bits(job):
    tight = limit(need(job, 2, True))
    whole = job(LONG, train_input__batch_size=8).run(*tight, "--max_steps=2")
    parts = job(LONG, train_input__batch_size=8, runconfig__max_steps=2)
    parts.run(*tight, "--checkpoint_steps=1").checkpoint(2).unlink()
    assert choice(parts.run().json("compile_report.json")) == (2, True)
    assert parts.bits() == whole.bits()
    assert choice(compiled(parts, "--set=train_input.micro_batch_size=4")) == (4, False)


def flops(done):
    figures = done.json("performance/performance.json")
    each = figures["model_flops_per_sample"]
    assert figures["tflops_per_sec"] == approx(each * figures["samples_per_sec"] * 1e-12)
    return each


@pytest.mark.parametrize(
    "flags", [(), ("--recompute=true", "--backend", PRIMITIVES, "--train_input.micro_batch_size=2")]
)
def test_a_gpts_flops_are_those_of_the_formula_however_it_is_run(job, flags):
    done = job(EVALUATED).run(*flags)
    length, hidden, inner, layers, vocabulary = 8, 16, 24, 2, 256
    weights = layers * (4 * hidden * hidden + 2 * hidden * inner) + vocabulary * hidden
    attention = layers * 2 * hidden * length * (length + 1) / 2  # scores and values, causal
    assert flops(done) == approx(6 * (weights * length + attention))
    line = r"Rate=([\d.]+) samples/sec, GlobalRate=[\d.]+ samples/sec, Compute=(\S+) TFLOP/s, "
    rates = np.array(re.findall(line, log(done)), float)
    assert len(rates) == 6 and rates[:, 1] == approx(rates[:, 0] * flops(done) * 1e-12, rel=0.01)


def test_gradients_that_nothing_needs_are_not_counted(job):
    first, rest = 784 * 12, 12 * 12 + 12 * 10
    assert flops(job(MLP).run()) == approx(4 * first + 6 * rest)  # none for the image
    lora = job(model__lora_params={"r": 2, "target_modules": "down"}, model__num_hidden_layers=1)
    before = 8 * (4 * 16 * 16 + 2 * 16 * 24) + 2 * 16 * 36  # the adapter's, with no backward pass
    a, b, head = 8 * 24 * 2, 8 * 2 * 16, 8 * 256 * 16
    assert flops(lora.run("--synthetic")) == approx(2 * before + 4 * a + 6 * b + 4 * head)


@pytest.mark.parametrize("lora", [{}, LORA])
def test_initial_weights_do_not_depend_on_the_threads(job, lora):
    """The table is of many pieces, more than the ring holds."""
    params = LONG | {"model": GPT["model"] | {"vocab_size": 60000} | lora}

    def drawn(threads):
        done = job(params, train_input__batch_size=1, runconfig__save_initial_checkpoint=True)
        done.run("--max_steps=1", env={"OMP_NUM_THREADS": threads})
        return done.bits(0), [path.read_bytes() for path in done.dir.glob("frozen_*")]

    one = drawn(1)
    assert drawn(3) == one
    if not lora:
        table = np.frombuffer(one[0]["model/embedding/tokens"], np.float32).reshape(-1, 16)
        assert len(np.unique(table, axis=0)) == 60000 and table.std(axis=1).min() > 0


def test_the_planned_memory_does_not_depend_on_the_threads(job):
    one, many = (job().run("--compile_only", env={"OMP_NUM_THREADS": n}) for n in (1, 64))
    assert len({each.json("compile_report.json")["peak_bytes"] for each in (one, many)}) == 1


def test_a_dry_run_without_data_says_which_length_it_assumed(job):
    absent = job(GPT, train_input__data_dir="absent.txt")
    assert "assumed to have 8 tokens, the model's longest" in absent.run("--compile_only").log()
    assert (
        "assumed to have 4 tokens" in absent.run("--compile_only", "--max_sequence_length=4").log()
    )
    assert "assumed" not in job(GPT).run("--compile_only").log()
