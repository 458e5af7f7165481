"""The params file, flags, the schema and help."""

import json
import re

import jsonschema
import pytest
import yaml
from harness import EVALUATED, GPT, MLP, ROOT, trainhost

FAULTY = """\
model:
  name: gpt2
  hiden_size: 30
  num_heads: 4
optimizer:
  learning_rate: 1e-4x
  optimizer_type: Adom
train_input:
  data_dir: text.txt
  batch_size: 0
runconfg:
  max_steps: 2.5
"""


def test_all_faults_come_at_once_with_their_lines(tmp_path):
    (tmp_path / "p.yaml").write_text(FAULTY)
    lines = trainhost("-p", "p.yaml", cwd=tmp_path, status=2).stderr.splitlines()
    assert sorted(lines) == [
        'p.yaml:10: train_input.batch_size: expected an integer above 0, not "0"',
        "p.yaml:11: runconfg: unknown section; did you mean runconfig?",
        'p.yaml:12: runconfig.max_steps: expected an integer above 0, not "2.5"',
        "p.yaml:3: model.hiden_size: unknown key; did you mean hidden_size?",
        "p.yaml:4: model.num_heads: num_heads (4) does not divide hidden_size (30); "
        "change one of them",
        "p.yaml:6: optimizer.learning_rate: expected a number of 0 or more or a map of keys or a "
        'list of them, not "1e-4x"',
        "p.yaml:7: optimizer.optimizer_type: expected SGD|Adam|AdamW|Lamb|Lion|Adafactor|Adagrad|"
        'RMSprop|Muon, not "Adom"',
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["p.yaml"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "p.yaml: cannot open"),
        (b"", "p.yaml: the file is empty"),
        (b"# only a comment\n", "p.yaml: the file is empty"),
        (b"just words", "p.yaml: not a params file"),
        (b"model:\n\tname: gpt2\n", "p.yaml:2: not valid YAML"),
        (b"model:\n  name: [gpt2\nrunconfig: {}\n", "starts on line 2"),
        (b"model:\n  name: a\n  name: b\n", "p.yaml:3: name: already set on line 2"),
        (b"model: {}\n# caf\xe9\n", "p.yaml:2: "),
        (b"model: {}\n---\nmodel: {}\n", "p.yaml:2: a second YAML document"),
        (b"model: gpt2\n", "p.yaml:1: model: expected a section"),
        (b"trainer:\n  init: {}\n", "model: missing"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "p.yaml").write_bytes(content)
    assert message in trainhost("-p", "p.yaml", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}---\n".encode(),
        lambda text: json.dumps(yaml.safe_load(text)).encode(),
    ],
    ids=["windows", "utf-16", "markers", "json"],
)
def test_a_file_saved_another_way_gives_the_same_run(job, resave):
    other = job()
    other.file.write_bytes(resave(other.file.read_text()))
    assert other.run().bits() == job().run().bits()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max_stpes", "3"], "--max_stpes: unknown flag; the nearest is --max_steps"),
        (["--max_steps"], "--max_steps: needs a value"),
        (["--max_steps", "-1"], "--max_steps: runconfig.max_steps: expected an integer above 0"),
        (["--set", "model.num_heads"], "expected KEY=VALUE"),
        (
            ["--set", "model.layers=2"],
            "--set: model.layers: unknown key; the nearest is num_hidden_l",
        ),
        (["--set", "max_steps=2"], "belongs in a section: runconfig.max_steps"),
        (["--set", "model.name.x=2"], 'model.name has no part "x"'),
        (["--set", "cpu.composite=false"], "did you mean composites?"),
        (["--set", "sparsity.sparsity=0.5"], "not supported"),
        (["--set", "model.preset=gpt5"], "gpt-mini, gpt2-124m"),
        (["--set", "model.position_embedding_type=relative"], 'or null, not "relative"'),
        (["--set", "model.pos_scaling_factor=2"], "needs position_embedding_type: rotary"),
        (["--set", "model.extra_attention_params.num_kv_groups=1"], "needs attention_module"),
        (["--set", "model.preset=llama-135m"], "3 does not divide num_heads (2)"),
        (["--set", "model.preset=llama-7b", "--set", "model.rotary_dim=3"], "an even number"),
        (["--set", "model.initializer={name: zeros, std: 1}"], "zeros does not take it"),
        (["--set", "train_input.max_sequence_length=9"], "more than the 8 positions"),
        (["--set", "optimizer.betas=[0.9]"], "expected two numbers"),
        (["--set", "optimizer.learning_rate={scheduler: Linear}"], "total_iters: missing"),
        (["--load_checkpoint_states=modle"], 'unknown state "modle"'),
        (["--model", "t6"], "bert/token_classifier, fc_mnist, gpt2, gpt3"),
        (["-m", "eval"], "eval_input: missing; mode eval needs this section"),
        (["--set", "runconfg.seed=1"], "--set: runconfg: unknown section; did you mean runconfig?"),
        (["genrate", "run"], "genrate: not a command"),
        (["TPU"], "TPU: not a command or a target device"),
    ],
)
def test_a_bad_flag_is_refused(job, flags, message):
    bad = job()
    assert message in bad.refused(*flags)
    assert not bad.dir.exists()


def resolved(done):
    return yaml.safe_load((done.dir / "train" / "params_train.yaml").read_text())


def test_flags_reach_the_params_in_any_spelling(job):
    hold = [{"scheduler": "Constant", "learning_rate": 1}]
    done = job(optimizer__learning_rate=hold).run(
        *("cpu", "--max-steps=2", "--log_steps", "2", "--save-initial-checkpoint", "False"),
        *("--model", "gpt3", "--set=optimizer.learning_rate.0.learning_rate=1e-5"),
    )
    params = resolved(done)
    assert params["runconfig"]["max_steps"] == params["runconfig"]["log_steps"] == 2
    assert params["runconfig"]["save_initial_checkpoint"] is False
    assert (params["model"]["name"], params["model"]["vocab_size"]) == ("gpt3", 256)
    assert params["optimizer"]["learning_rate"][0]["learning_rate"] == 1e-5


@pytest.mark.parametrize("params", [GPT, MLP], ids=["gpt", "mlp"])
def test_the_model_is_recognised_and_the_resolved_params_run_the_same(job, params):
    done = job(params, model__name=None).run()
    assert f"recognised {params['model']['name']}" in done.last.stdout
    again = job(resolved(done)).run()
    assert again.bits() == done.bits() and again.last.stderr == ""


def test_sections_of_other_backends_are_left_alone(job):
    assert job(cuda__anything=1, hpu__device="gaudi2").run().bits() == job().run().bits()


def test_the_name_llama_gives_llamas_architecture_and_the_log_says_so(job):
    named = job(model__name="llama").run()
    assert "model.name: llama gives the defaults" in named.log()
    biases = ["use_projection_bias_in_attention", "use_ffn_bias_in_attention", "use_ffn_bias"]
    keys = {"norm_type": "rmsnorm", "nonlinearity": "swiglu", "position_embedding_type": "rotary"}
    spelt = job(
        GPT | {"model": {"dropout_rate": 0} | GPT["model"] | keys | dict.fromkeys(biases, False)}
    )
    assert named.column("loss") == spelt.run().column("loss") != job().run().column("loss")


def test_the_schema_takes_the_examples_and_refuses_faults(job):
    schema = json.loads(trainhost("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in [*ROOT.glob("examples/*.yaml"), *ROOT.glob("bench/*.yaml")]:
        validator.validate(yaml.safe_load(path.read_text()))
        trainhost("-p", path, "--validate_only", "-o", job().dir)
    faults = {"model__hiden_size": 1, "model__num_heads": "many", "cpu__kernels": "mmx"}
    for name, value in (faults | {"optimizer__betas": [1, 2]}).items():
        assert not validator.is_valid(job(**{name: value}).params)


def test_help_and_version():
    assert trainhost("--version").stdout.startswith("trainhost 0.")
    text = trainhost("--help", "all").stdout
    assert all(word in text for word in ("--max_steps", "filter_size", "composites", "--top_p"))
    assert "usage" in trainhost(status=2).stderr


def test_the_docs_list_of_keys_is_current():
    listed = (ROOT / "docs" / "reference" / "keys.md").read_text()
    made = trainhost("schema", "--markdown").stdout
    if "\n## cuda\n" not in made:
        listed = re.sub(r"\n## cuda\n.*?(?=\n## |\Z)", "", listed, flags=re.DOTALL)
    assert made == listed


def test_a_key_of_any_section_is_a_flag(job):
    flags = ["--compile_only", "--hidden-size", 8, "--batch_size=2", "--optimizer.warmup=1"]
    same = job(model__hidden_size=8, train_input__batch_size=2).run("--compile_only")
    assert job().run(*flags).json("compile_report.json") == same.json("compile_report.json")
    assert "as in --cpu.kernels" in job().refused("--kernels", "portable")
    assert "write --train_input.data_dir or" in job(EVALUATED).refused("--data_dir", "x")
    assert "the nearest is --hidden_size" in job().refused("--hiden_size=8")
    assert "lora_params is not a section" in job().refused("--lora_params.r=2")
    assert job(EVALUATED).run("--batch_size=2").column("samples", "eval")


def test_data_that_is_read_early_outlives_a_runconfig_that_is_no_map(job, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\na,b\nc,d\n")
    data = {"data_dir": str(tmp_path / "rows.csv"), "batch_size": 1}
    model = GPT["model"] | {"name": "bert/classifier"}
    file = job(GPT | {"model": model, "train_input": data, "runconfig": "word"}).file
    assert "runconfig" in trainhost("params", file, status=2).stderr


def test_a_dotted_flag_goes_by_the_key_of_its_own_section(job):
    """cuda.device is a number."""
    assert job().resolved("--wse.device", "cs2 #b.yaml")["wse"]["device"] == "cs2 #b.yaml"
    assert "\"'[draft] a.txt'\"" in job().refused("--train_input.data_dir", "[draft] a.txt")


def test_a_decimal_comma_in_braces_is_named(job):
    assert "with a point" in job().refused("--set", "optimizer={learning_rate: 0,01}")


@pytest.mark.parametrize("flag", ["--eval_steps=0", "--max_checkpoints=0", "--max_steps=-1"])
def test_a_limit_that_another_trainer_would_take_for_none_is_told_how_to_say_so(job, flag):
    assert "to leave it unset, write null" in job().refused(flag)
    job().run(flag.split("=")[0], "null", "--num_steps=1")
