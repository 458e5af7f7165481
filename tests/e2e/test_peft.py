"""DoRA, adapters on the tables, modules_to_save, and importing an adapter. tests/peer checks the
numbers against peft."""

import json

import numpy as np
import pytest
from harness import EVALUATED, PRIMITIVES, TEXT, trainhost
from mock_hub import MockHub, environment
from pytest import approx
from safetensors.numpy import load_file, save_file

TABLES = ["wte", "lm_head"]
KINDS = {
    "dora": {"use_dora": True, "use_rslora": True, "dropout": 0.1}
    | {"target_modules": ["all-linear", *TABLES]},
    "saved": {"modules_to_save": ["lm_head", "ln_f"], "target_modules": ["c_attn", "wte"]},
    "tokens": {"trainable_token_indices": [32, 101, 116]},
}


@pytest.fixture
def tune(job, tmp_path):
    trainhost("export", job(EVALUATED).run().dir, "--to", tmp_path / "base")

    def make(lora=None, source="base", **changes):
        model = {"pretrained": str(tmp_path / source)}
        model |= {} if lora is None else {"lora_params": lora}
        return job(EVALUATED | {"model": model}, **changes)

    return make


def eval_loss(done):
    return done.run("--mode=eval").column("loss", "eval")[-1]


def generated(source):
    return trainhost("generate", source, "--max_tokens=6", "--temperature=0").stdout


@pytest.mark.parametrize("kind", KINDS)
def test_it_starts_as_the_base_and_trains_alike_everywhere(tune, kind):
    assert eval_loss(tune(KINDS[kind])) == approx(eval_loss(tune()), abs=1e-5)
    whole = tune(KINDS[kind]).run()
    assert whole.bits() == tune(KINDS[kind]).run("--max_steps=3").run().bits()
    for flags in [
        ["--backend", PRIMITIVES, "--train_input.micro_batch_size=1"],
        ["--num_replicas=2", "--recompute=true"],
    ]:
        assert tune(KINDS[kind]).run(*flags).column("loss") == approx(
            whole.column("loss"), abs=1e-4
        )
    mixed = tune(KINDS[kind]).run("--mixed_precision=true")
    assert mixed.column("loss") == approx(whole.column("loss"), abs=2e-2)


@pytest.mark.parametrize("kind", KINDS)
def test_the_merged_model_and_the_adapter_are_the_trained_model(tune, tmp_path, kind):
    done = tune(KINDS[kind]).run()
    trained = done.column("loss", "eval")[-1]
    assert trained != approx(eval_loss(tune()), abs=1e-3)
    trainhost("export", done.dir, "--to", tmp_path / "merged")
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    trainhost("export", tmp_path / "adapter", "--to", tmp_path / "again")
    for source in "merged", "adapter", "again":
        assert eval_loss(tune(source=source)) == approx(trained, abs=1e-5)
        assert generated(tmp_path / source) == generated(done.dir)
    accuracy = tune(source="merged").run("--mode=eval").column("accuracy", "eval")
    assert accuracy == approx(done.column("accuracy", "eval")[-1:]) and accuracy[0] > 0
    config = json.loads((tmp_path / "merged" / "config.json").read_text())
    assert config["tie_word_embeddings"] == (kind == "tokens")

    further = tune(source="adapter").run("--max_steps=3").run()
    assert further.bits() == tune(source="adapter").run().bits()
    trainhost("export", further.dir, "--to", tmp_path / "further", "--adapter")
    config = json.loads((tmp_path / "further" / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(tmp_path / "base")


def test_merging_an_imported_adapter_does_not_replace_its_base(tune, tmp_path):
    adapter, weights = tmp_path / "adapter", tmp_path / "base" / "model.safetensors"
    trainhost("export", tune({}).run().dir, "--to", adapter, "--adapter")
    before = weights.read_bytes()
    assert "was tuned from" in trainhost("export", adapter, "--to", weights.parent, status=2).stderr
    assert weights.read_bytes() == before
    for _ in range(2):
        trainhost("export", adapter, "--to", tmp_path / "merged")


@pytest.mark.parametrize("kind", KINDS)
def test_it_goes_on_a_quantised_base(tune, tmp_path, kind):
    def quantised(*lora):
        return tune(*lora, model__quantize="nf4")

    assert eval_loss(quantised(KINDS[kind])) == approx(eval_loss(quantised()), abs=1e-5)
    done = quantised(KINDS[kind]).run()
    trained = approx(done.column("loss", "eval")[-1], abs=1e-5)
    trainhost("export", done.dir, "--to", tmp_path / "merged")
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    assert eval_loss(tune(source="merged")) == trained
    assert eval_loss(quantised(None, "adapter")) == trained
    assert generated(tmp_path / "merged") == generated(done.dir)


def test_an_adapted_output_layer_holds_neither_whole_logits_nor_a_second_table(job, tmp_path):
    vocabulary, width, tokens = 1 << 17, 1024, 2048
    model = {"hidden_size": width, "vocab_size": vocabulary, "num_hidden_layers": 1}
    model = EVALUATED["model"] | model | {"max_position_embeddings": tokens}
    data = EVALUATED["train_input"] | {"batch_size": 1, "max_sequence_length": tokens}
    data |= {"data_dir": str(tmp_path / "long.txt")}
    (tmp_path / "long.txt").write_text(TEXT.read_text() * 9)

    def peak(lora):
        params = EVALUATED | {"model": model | {"lora_params": lora}, "train_input": data}
        return job(params).compiled("--mode=train")["peak_bytes"]

    for lora in {"target_modules": ["all-linear", *TABLES]}, KINDS["tokens"]:
        assert peak(lora) - peak({}) < 4 * vocabulary * min(width, tokens)


@pytest.mark.parametrize(
    ("lora", "words"),
    [
        ({"modules_to_save": "score"}, "no module is called score; the choices are wte, lm_head"),
        ({"trainable_token_indices": [256]}, "has 256, but the model's ids end at 255"),
        ({"trainable_token_indices": [4, 4]}, "has 4 twice"),
        ({"trainable_token_indices": 4, "target_modules": "wte"}, "target_modules names that"),
        ({"trainable_token_indices": 4, "modules_to_save": "lm_head"}, "tied output layer too"),
    ],
)
def test_keys_that_cannot_be_followed_are_refused(tune, lora, words):
    assert words in tune(lora).refused()


def test_a_resume_keeps_the_scale_and_the_tokens(tune):
    done = tune(KINDS["tokens"]).run("--max_steps=2")
    assert "use_rslora is false there" in done.refused("--model.lora_params.use_rslora=true")
    flag = "model.lora_params.trainable_token_indices=[1, 2, 3]"
    assert "trainable_token_indices is [32" in done.refused("--set", flag)


def test_modules_that_an_adapter_trained_whole_cannot_be_dropped(tune, tmp_path):
    done = tune(KINDS["saved"]).run()
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    for kept, lost in [([], "lm_head"), (["ln_f"], "lm_head"), (["lm_head"], "ln_f")]:
        message = tune({"modules_to_save": kept}, "adapter").refused()
        assert "modules_to_save: leaves out" in message and lost in message
    more = tune({"modules_to_save": ["lm_head", "ln_f", "ln_1"]}, "adapter")
    assert eval_loss(more) == approx(done.column("loss", "eval")[-1], abs=1e-5)


def test_what_an_adapter_has_and_we_lack_is_refused_by_name(tune, tmp_path):
    folder, file = tmp_path / "adapter", "adapter_model.safetensors"
    trainhost("export", tune({}).run().dir, "--to", folder, "--adapter")
    config, tensors = (
        json.loads((folder / "adapter_config.json").read_text()),
        load_file(folder / file),
    )

    def merge(keys=(), weights=tensors, status=2):
        (folder / "adapter_config.json").write_text(json.dumps(config | dict(keys)))
        save_file(weights, folder / file)
        return trainhost("export", folder, "--to", tmp_path / "merged", status=status).stderr

    for key, value in {
        "peft_type": "IA3",
        "bias": "all",
        "lora_bias": True,
        "rank_pattern": {"c_fc": 2},
        "init_lora_weights": "pissa",
        "a_later_key": 3,
        "base_model_name_or_path": str(tmp_path / "gone"),
    }.items():
        assert f"adapter_config.json: {key}: " in merge({key: value})
    assert "lora_magnitude" in merge({"use_dora": True})
    assert "lora_A.weight is [8" in merge({"r": 4})
    assert "has extra," in merge(weights=tensors | {"extra": np.zeros(1, np.float32)})
    assert "has no LoRA tensor" in merge(weights={})
    assert not (tmp_path / "merged").exists()
    merge({"a_later_key": None, "rank_pattern": {}, "lora_bias": False}, status=0)
    (folder / file).rename(folder / "adapter_model.bin")
    assert "pickle" in trainhost("generate", folder, status=2).stderr


def test_an_adapter_on_the_hub_finds_its_base_and_tokenizer_there(tune, tmp_path):
    done, folder = tune({}).run(), tmp_path / "adapter"
    trainhost("export", done.dir, "--to", folder, "--adapter")
    config = json.loads((folder / "adapter_config.json").read_text())
    config |= {"base_model_name_or_path": "acme/base", "revision": "old"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with MockHub() as hub:
        hub.publish("acme/base", tmp_path / "base", "old")
        hub.publish("acme/adapter", folder)
        env = environment(tmp_path / "home", hub.url)
        further = tune(model__pretrained="hf://acme/adapter").run("--validate_only", env=env)
        tune(source="adapter").run("--validate_only", env=env)
        assert "model.safetensors" not in hub.downloads()
        flags = ["--max_tokens=6", "--temperature=0"]
        answered = trainhost("generate", "hf://acme/adapter", *flags, env=env)
        assert answered.stdout == generated(done.dir) and "no tokenizer" not in answered.stderr
        trainhost("export", further.run(env=env).dir, "--to", tmp_path / "next", "--adapter")
    assert json.loads((tmp_path / "next" / "adapter_config.json").read_text()) == config
