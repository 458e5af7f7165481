"""What LoRA holds and saves. tests/peer checks the numbers against peft."""

import pytest
from harness import EVALUATED, GPT, MLP, PRIMITIVES, trainhost
from pytest import approx
from safetensors import safe_open
from safetensors.numpy import load_file

LORA = {"r": 2, "dropout": 0.1}


@pytest.fixture
def tune(job):
    def make(params=GPT, lora=LORA, **changes):
        base = job(params).run()
        start = {"runconfig__checkpoint_path": str(base.dir), "model__lora_params": lora}
        return base, job(params, **start, **changes)

    return make


def frozen_file(done):
    (path,) = done.dir.glob("frozen_*")
    return path


@pytest.mark.parametrize("params", [GPT, MLP], ids=["gpt", "mlp"])
def test_frozen_weights_are_saved_once_and_have_no_optimizer_state(tune, params):
    base, done = tune(params, runconfig__checkpoint_steps=2)
    written = frozen_file(done.run("--max_steps=2")).stat().st_ino
    assert frozen_file(done.run()).stat().st_ino == written and done.saved_steps() == [2, 4, 6]
    frozen = {name: value.tobytes() for name, value in load_file(frozen_file(done)).items()}
    assert frozen == {name: bits for name, bits in base.bits().items() if name.startswith("model/")}
    saved = {name: value for name, value in done.tensors().items() if "asset/" not in name}
    assert all("/lora_" in name and value.any() for name, value in saved.items())
    report = done.json("compile_report.json")
    assert report["state_bytes"] == 4 * report["parameters"] + 8 * report["trained_parameters"]


def test_new_adapters_change_nothing_and_a_resume_gives_the_same_bits(tune):
    (base, whole), (_, broken) = tune(EVALUATED), tune(EVALUATED)
    assert whole.run("--mode=eval").column("loss", "eval") == base.column("loss", "eval")
    assert whole.run().bits() == broken.run("--max_steps=3").run().bits()
    message = broken.refused("--max_steps=9", "--set", "model.lora_params.alpha=3")
    assert "alpha is 8" in message


def test_mixed_precision_holds_frozen_matrices_once_in_bf16(tune):
    wide = GPT | {"model": GPT["model"] | {"hidden_size": 128, "num_hidden_layers": 8}}
    (_, full), (_, mixed), (_, plain) = (
        tune(wide, model__mixed_precision=on, cpu__bf16="off", train_input__batch_size=1)
        for on in (False, True, True)
    )
    assert mixed.run().column("loss") == approx(full.run().column("loss"), abs=2e-2)
    assert mixed.column("loss") == approx(
        plain.run("--backend", PRIMITIVES).column("loss"), abs=1e-4
    )
    with safe_open(frozen_file(mixed), "np") as file:
        assert file.get_slice("model/block/0/ffn/up/weight").get_dtype() == "BF16"
    peaks = [each.json("compile_report.json")["peak_bytes"] for each in (full, mixed)]
    assert peaks[1] < peaks[0] - 0.4 * frozen_file(full).stat().st_size
    assert trainhost("generate", mixed.dir, "--max_tokens=3").stdout


def test_a_checkpoint_without_its_frozen_weights_is_refused_and_kept(tune):
    _, done = tune()
    path = frozen_file(done.run())
    good = path.read_bytes()
    path.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    assert path.name in trainhost("inspect", done.dir, status=2).stderr
    path.unlink()
    assert path.name in done.refused("--max_steps=9") and done.saved_steps() == [6]


def test_checkpoints_that_are_set_aside_keep_their_frozen_weights(tune):
    _, done = tune()
    done.run().run("--autoload_last_checkpoint=false")
    (replaced,) = done.dir.glob("replaced/*")
    assert " frozen\n" in trainhost("inspect", replaced).stdout


def test_an_unknown_target_lists_the_choices(tune):
    _, done = tune(lora={"target_modules": ["c_fc", "q_proj"]})
    message = done.refused()
    assert (
        "called q_proj" in message and "all-linear, wte, lm_head, c_attn, c_proj, c_fc\n" in message
    )


def test_a_checkpoints_tied_table_is_not_saved_apart(tune):
    _, done = tune(lora={"modules_to_save": "lm_head"})
    assert "has one table for both" in done.refused("--disable_strict_checkpoint_loading")


def test_freezing_random_weights_is_a_warning(job):
    assert "freezes random weights" in job(model__lora_params={}).refused()
