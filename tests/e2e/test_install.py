"""What an install has beside the program: `init`, the manual, man pages and completion."""

import json
import re
import subprocess

import pytest
import yaml
from harness import ROOT, TEXT, TRAINHOST, trainhost

SHARE = TRAINHOST.parents[1] / "share"


def test_init_writes_a_file_that_trains_and_never_replaces_one(tmp_path):
    (tmp_path / "corpus").write_bytes(TEXT.read_bytes() * 8)
    assert "Wrote params.yaml" in trainhost("init", "pretrain", cwd=tmp_path).stdout
    before = (tmp_path / "params.yaml").read_text()
    briefly = ["--max_steps=1", "--train_input.batch_size=1", "--model.num_hidden_layers=1"]
    trainhost("train", "params.yaml", "-o", "run", "--mode=train", *briefly, cwd=tmp_path)
    assert "is there already" in trainhost("init", "chat", cwd=tmp_path, status=2).stderr
    assert "pretrain|chat|classify" in trainhost("init", "paint", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "params.yaml").read_text() == before


@pytest.mark.parametrize(
    ("task", "model"),
    [(task, "gpt2-124m") for task in ("chat", "text", "dpo", "grpo")]
    + [(task, "bert-mini") for task in ("classify", "embed", "rerank", "tag")],
)
def test_inits_fine_tuning_files_have_valid_keys(tmp_path, task, model):
    file = tmp_path / "my job.yaml"
    trainhost("init", task, file)
    assert yaml.safe_load(file.read_text())["model"]["pretrained"].startswith("hf://")
    assert yaml.safe_load(file.read_text())["model"]["mixed_precision"] is True
    offline = ["--set=model.pretrained=null", f"--set=model.preset={model}"]
    assert "params are valid" in trainhost("-p", file, "--validate_only", *offline).stdout


@pytest.mark.parametrize("task", ["text", "chat"])
def test_init_keeps_the_samples_of_a_long_context_model_short(tmp_path, task):
    (tmp_path / "book.txt").write_bytes((TEXT.read_bytes() * 200)[:200_000])
    assert "trainhost train params.yaml" in trainhost("init", task, cwd=tmp_path).stdout
    model = ["--set=model.pretrained=null", "--preset=gpt-mini", "--max_position_embeddings=131072"]
    flags = [*model, "--data_dir=book.txt", "--json", "--rows=1"]
    sample = json.loads(trainhost("preview", "params.yaml", *flags, cwd=tmp_path).stdout)
    assert 256 <= len(sample["ids"]) <= 1025


def test_configure_refuses_a_prefix_that_libtool_cannot_take(tmp_path):
    command = [ROOT / "configure", f"--prefix={tmp_path}/my tools"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and "then move the install" in done.stderr


def test_every_page_and_example_is_installed():
    sections = ("", "guides", "reference", "hardware", "internals", "sdk")
    for source, installed in [(f"docs/{name}", name) for name in sections] + [("examples",) * 2]:
        names = {path.name for path in (ROOT / source).glob("*.*") if path.suffix != ".mk"}
        assert names <= {path.name for path in (SHARE / "doc/trainhost" / installed).iterdir()}


def test_the_installed_readme_leads_to_the_pages():
    links = re.findall(r"\]\(([^)#]+)", (SHARE / "doc/trainhost/README.md").read_text())
    assert len(links) > 20 and all((SHARE / "doc/trainhost" / link).exists() for link in links)


def commands():
    lines = re.findall(r"^ +trainhost ([a-z_|]+)", trainhost("--help").stdout, re.M)
    return set("|".join(lines).split("|"))


def test_the_man_pages_have_every_command_and_the_kits_flags():
    page = (SHARE / "man/man1/trainhost.1").read_text()
    headings = " ".join(re.findall(r"^\.TP\n(.*)", page, re.M))
    assert commands() <= set(re.findall(r"\w+", headings))
    kit = subprocess.check_output([f"{TRAINHOST}-conformance", "--help"], text=True)
    page = (SHARE / "man/man1/trainhost-conformance.1").read_text().replace("\\", "")
    assert set(re.findall(r"--\w+", kit)) == set(re.findall(r"--\w+", page))


def completions(*words):
    script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _trainhost "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    file = SHARE / "bash-completion/completions/trainhost"
    return set(subprocess.check_output(["bash", "-c", script, file, TRAINHOST, *words]).split())


def test_bash_completes_commands_flags_and_backends():
    assert completions("") == {name.encode() for name in (*commands(), "CPU", "GPU", "CSX")}
    assert completions("--max_st") == {b"--max_steps"} and not completions("--max_r")
    assert completions("generate", "run", "--top_") == {b"--top_k", b"--top_p"}
    assert completions("launch", "--max_r") == {b"--max_restarts"}
    assert {b"cpu", b"hpu", b"wse"} <= completions("-p", "x", "--backend", "")
    assert completions("init", "c") == {b"chat", b"classify"}
    assert not completions("generate", "init", "")
    assert b"--hidden_size" in completions("--hid") and b"--version" in completions("--ver")
    assert completions("CPU", "--eval_input.batch_si") == {b"--eval_input.batch_size"}
    assert completions("--cpu.kern") == {b"--cpu.kernels"} and not completions("--kernels")
    assert {b"--params", b"--on"} <= completions("compare", "--")
    assert completions("train", "p.yaml", "--max_st") == {b"--max_steps"}
    assert {b"all", b"model", b"train_input", b"eval_input", b"cpu"} <= completions("--help", "")
    assert completions("backends", "--") == {b"--help", b"--json"}
