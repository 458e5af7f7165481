"""The examples learn."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import ROOT, TEXT

pytestmark = pytest.mark.slow


def example(name):
    return yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text())


def test_the_mlp_reaches_87_percent_on_fashion_mnist(job):
    result = job(example("fashion-mnist")).run().metrics("eval")[-1]
    assert result["samples"] == 10000 and result["accuracy"] >= 0.87


def test_the_gpt_reaches_nanogpts_loss_on_shakespeare(job):
    text = os.environ.get("TINY_SHAKESPEARE", ROOT.parent / "shared/data/tinyshakespeare/input.txt")
    if not Path(text).exists():
        pytest.skip("set TINY_SHAKESPEARE to Tiny Shakespeare's input.txt")
    done = job(
        example("shakespeare"), train_input__data_dir=str(text), eval_input__data_dir=str(text)
    )
    assert done.run().column("loss", "eval")[-1] <= 1.92


def test_the_demo_passes_on_its_flags_and_prints_a_sample(tmp_path):
    command = [ROOT / "scripts" / "demo", "--max_steps", "20", "-o", "my run"]
    output = subprocess.check_output(command, text=True, cwd=tmp_path)
    assert (tmp_path / "my run" / "checkpoint_20.mdl").exists()
    assert len(output.split("The secret of life is")[1]) > 300


def test_bert_pretrains_in_two_phases(job, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "a.txt").write_bytes(TEXT.read_bytes() * 200)
    small = {"model__hidden_size": 24, "model__num_hidden_layers": 1, "model__vocab_size": 256}
    small |= {"train_input__tokenizer": "bytes", "train_input__batch_size": 2}
    first, second = (job(example(f"bert-phase{number}"), **small) for number in (1, 2))
    first.dir = tmp_path / "phase1"
    first.run("--max_steps=2", cwd=tmp_path)
    second.run("--max_steps=1", "--save_initial_checkpoint", cwd=tmp_path)
    assert second.bits(0)["model/embedding/tokens"] == first.bits()["model/embedding/tokens"]
