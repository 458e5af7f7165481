"""Help for a half-finished backend: host ops, --check_against, --dump_graph and --profile."""

import json
import re
import subprocess

import pytest
from harness import EVALUATED, GPT, MLP, PRIMITIVES, ROOT, fixture_plugin, trainhost
from pytest import approx

ON_PRIMITIVES = ("--backend", PRIMITIVES)
EVERY_OP = "copy gather scatter_add matmul sum max add mul div exp log sqrt erf less select random"
UNEVEN = {"data_processor": str(fixture_plugin("data-uneven")), "targets": [3, 8], "batch_size": 2}
MODELS = {
    "gpt2": EVALUATED,
    "llama": GPT | {"model": GPT["model"] | {"name": "llama"}},
    "bert": GPT | {"model": GPT["model"] | {"name": "bert"}},
    "mlp": MLP,
    "split": GPT
    | {
        "model": GPT["model"] | {"vocab_size": 256},
        "train_input": UNEVEN | {"micro_batch_size": 1},
    },
}


def test_a_declined_primitive_stops_the_run_and_names_the_flag(job):
    message = job().refused(*ON_PRIMITIVES, env={"TEST_DECLINES": "erf max"})
    assert "max, erf" in message and "--allow_host_ops" in message


@pytest.mark.parametrize("declined", ["erf", "copy", "scatter_add random matmul", EVERY_OP])
def test_declined_primitives_run_on_the_host_to_the_same_bits(job, declined):
    """The backend and the host both run the reference, so only a wrong hand-over can differ."""
    whole, parted = (job(EVALUATED, train_input__micro_batch_size=3) for _ in range(2))
    whole.run(*ON_PRIMITIVES, "--max_steps=2")
    parted.run(*ON_PRIMITIVES, "--max_steps=2", "--allow_host_ops", env={"TEST_DECLINES": declined})
    assert parted.bits() == whole.bits() and parted.results() == whole.results()
    listed = parted.json("compile_report.json")["host_ops"]
    assert set(listed) == {op for op in EVERY_OP.split() if op in declined}
    for op, count in listed.items():
        assert f"{op} ({count})" in parted.last.stderr + parted.last.stdout
        assert f"{op} ({count})" in (parted.dir / "report.html").read_text()
    assert whole.json("compile_report.json")["host_ops"] == {}


def test_generate_takes_host_ops_and_the_backends_keys(job):
    command = ["generate", job().run().dir, "--temperature=0", "--prompt=a", "--max_tokens=9"]
    parted = [*command, *ON_PRIMITIVES, "--allow_host_ops"]
    assert trainhost(*parted, env={"TEST_DECLINES": "exp"}).stdout == trainhost(*command).stdout
    assert "plug one in" in trainhost(*parted, "--set", "primitives.present=no", status=3).stderr
    assert "only keys of cpu" in trainhost(*command, "--set=model.hidden_size=4", status=2).stderr


def test_a_backend_without_bf16_trains_on_frozen_bf16_weights(job):
    start = {"runconfig__checkpoint_path": str(job().run().dir), "model__mixed_precision": True}
    cpu, wide = (job(model__lora_params={"r": 2}, cpu__bf16="off", **start) for _ in range(2))
    assert wide.run(*ON_PRIMITIVES).column("loss") == approx(cpu.run().column("loss"), abs=1e-5)
    frozen = [next(each.dir.glob("frozen_*")).read_bytes() for each in (cpu, wide)]
    assert frozen[0] == frozen[1] and b"BF16" in frozen[0]


@pytest.mark.parametrize("name", MODELS)
def test_right_backends_pass_the_check_both_ways_and_train_as_without_it(job, name):
    checked = job(MODELS[name]).run("--max_steps=3", "--check_against", PRIMITIVES)
    assert "No node differs from primitives" in checked.last.stdout
    assert checked.bits() == job(MODELS[name]).run("--max_steps=3").bits()
    job(MODELS[name]).run("--max_steps=1", *ON_PRIMITIVES, "--check_against=cpu")


@pytest.mark.parametrize(
    ("op", "scope", "phase"),
    [
        ("erf", "block/1/ffn", "forward"),
        ("matmul", "block/0/attention/key", "forward"),
        ("log", "head", "forward"),
        ("sqrt", "block/1/ffn/up/weight", "update"),
    ],
)
def test_the_check_names_the_wrong_node_and_element(job, op, scope, phase):
    wrong = job()
    message = wrong.refused(
        *ON_PRIMITIVES, "--check_against=cpu", status=1, env={"TEST_WRONG": f"{op} {scope}"}
    )
    assert f"the first node that differs is {op} in {scope} ({phase})" in message
    got, expected = re.search(r"\] is (\S+) on primitives and (\S+) on cpu", message).groups()
    assert float(got) == approx(1.25 * float(expected), rel=1e-4)
    assert not wrong.saved_steps()


def test_the_check_finds_state_that_only_the_real_program_loses(job):
    lost = job(optimizer__optimizer_type="SGD", model__num_hidden_layers=1)
    message = lost.refused(
        *ON_PRIMITIVES, "--check_against=cpu", status=1, env={"TEST_WRONG": "state"}
    )
    assert "as a whole, in run 1" in message and "away from what its node gave" in message


def test_the_check_takes_bf16_weights_and_sharp_attention(job):
    start = {"runconfig__checkpoint_path": str(job().run().dir), "model__mixed_precision": True}
    lora = job(model__lora_params={"r": 2}, runconfig__max_steps=1, **start)
    assert "No node differs" in lora.run("--check_against", PRIMITIVES).last.stdout
    sharp = job(model__initializer_range=3, model__dropout_rate=0)
    sharp.run("--check_against", PRIMITIVES, "--max_steps=2")


def test_a_dump_can_be_narrowed_and_goes_through_a_link(job, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "graph")
    job().run("--validate_only", "--dump_graph", tmp_path / "link", "--dump_scope=block/1/")
    scopes = re.findall(r"^  [a-z]+ (\S+)$", (tmp_path / "graph").read_text(), re.MULTILINE)
    assert "block/1" in scopes and all(scope.startswith("block/1") for scope in scopes)


def test_a_large_program_is_checked_in_windows_that_change_nothing(job):
    plain, checked = (job(MLP, model__hidden_size=1500, runconfig__max_steps=2) for _ in range(2))
    assert checked.run("--check_against=cpu").bits() == plain.run().bits()


def test_the_check_works_beside_host_ops_and_refuses_what_it_cannot_do(job):
    flags = [*ON_PRIMITIVES, "--max_steps=1", "--allow_host_ops", "--check_against=cpu"]
    job().run(*flags, env={"TEST_DECLINES": "copy"})
    assert "cannot go with check_against" in job().refused(*flags, "--profile")
    assert "abacus" in job().refused("--check_against=abacus", status=3)


def test_the_graph_is_dumped_before_and_after_lowering(job, tmp_path):
    job(EVALUATED).run(*ON_PRIMITIVES, "--validate_only", "--dump_graph", tmp_path / "graph.txt")
    programs = (tmp_path / "graph.txt").read_text().strip().split("\n\n")
    assert [text.split(":")[0] for text in programs] == [
        f"program {name}, {stage}"
        for name in ("update", "evaluate")
        for stage in ("before lowering", "after lowering for primitives")
    ]
    before, after = (set(re.findall(r"= (\w+)\(", text)) for text in programs[:2])
    assert {"attention", "attention_gradient", "adam"} <= before and after == set(EVERY_OP.split())
    assert re.search(r"block/1/ffn/up\n.* = linear\(.*ffn/up/weight\[24, 16\]", programs[0])


def test_graphviz_reads_the_dump_and_finds_every_node(job, tmp_path):
    for name in ("graph.txt", "graph.dot"):
        job(MLP).run("--compile_only", "--dump_graph", tmp_path / name)
    drawn = subprocess.check_output(["dot", "-Tplain", tmp_path / "graph.dot"], text=True)
    nodes = re.findall(r'^node n\d+ [^"]*"\d+ (\w+)', drawn, re.MULTILINE)
    assert nodes == re.findall(r"= (\w+)\(", (tmp_path / "graph.txt").read_text())
    assert "cannot" in job().refused("--dump_graph", tmp_path / "no" / "g.txt", status=1)


@pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["own spans", "timed by the core"])
def test_the_profile_has_a_span_for_every_node_and_changes_nothing(job, tmp_path, backend):
    flags = ["--backend", backend, "--max_steps=3"]
    done = job(MLP).run(*flags, "--profile", "--dump_graph", tmp_path / "graph")
    assert done.bits() == job(MLP).run(*flags).bits()
    ops = re.findall(r"= (\w+)\(", (tmp_path / "graph").read_text().split("after lowering")[1])
    events = json.loads((done.dir / "performance" / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    fused = {"slope": "activation_gradient"}
    timed = [fused.get(op, op) for span in spans for op in span["name"].split("+")]
    assert sorted(timed) == sorted(ops * 3)
    assert spans[0]["args"]["flops"] == 2 * 4 * 784 * 12
    assert re.search(rf"all +{len(spans) // 3} .* GFLOP/s", done.last.stdout)


def test_the_op_reference_is_current_and_whole():
    reference = trainhost("ops").stdout
    assert (ROOT / "docs" / "sdk" / "ops.md").read_text() == reference
    header = (ROOT / "sdk" / "include" / "trainhost" / "ops.h").read_text()
    ops = set(re.findall(r"TH_OP_\w+", header)) - {"TH_OP_END"}
    flags = set(re.findall(r"(TH_\w+) = 1 <<", header))
    assert all(f"`{name}`" in reference for name in ops | flags)
