"""The folders of sentence-transformers, in and out. tests/peer checks them against the library."""

import json
import random

import numpy as np
import pytest
from chats import save_rows
from harness import GPT, TEXT, trainhost
from mock_hub import MockHub
from safetensors.numpy import load_file, save_file

SHAPE = {"hidden_size": 16, "num_heads": 2, "num_hidden_layers": 1, "filter_size": 24}
SHAPE |= {"max_position_embeddings": 40, "initializer_range": 0.3}
HEAD = {"pooling": "max", "pool_prompt": False, "normalize": True, "similarity": "dot"}
HEAD |= {"dense_sizes": [12, 6], "dense_activations": ["gelu", "linear"], "lower_case": True}
HEAD |= {"prompts": {"query": "Q: ", "document": "d\n"}, "default_prompt": "query"}
HEAD |= {"max_text_length": 20}
TEXTS = ["One", "Two words", "A text that is LONGER than the model reads, by far"]
SETTINGS = "config_sentence_transformers.json"


class Folder:
    """An export that has every kind of module."""

    def __init__(self, job, home, name="bert"):
        rows = [{"anchor": f"a{n}", "positive": "b" * n} for n in range(1, 9)]
        data = {"data_dir": save_rows(home / "pairs.jsonl", rows), "batch_size": 4}
        self.params = GPT | {"train_input": data, "runconfig": {"max_steps": 2}}
        self.run = job(self.params | {"model": SHAPE | HEAD | {"name": name}}).run()
        self.path, self.make_job = home / "base", job
        self.texts = save_rows(home / "texts.jsonl", [{"text": text} for text in TEXTS])
        trainhost("export", self.run.dir, "--to", self.path)

    def read(self, file):
        return json.loads((self.path / file).read_text())

    def write(self, file, content):
        (self.path / file).parent.mkdir(exist_ok=True)
        (self.path / file).write_text(json.dumps(content))

    def embed(self, model=None):
        done = trainhost("predict", model or self.path, self.texts)
        assert "unused" not in done.stderr
        return np.array([json.loads(line)["embedding"] for line in done.stdout.splitlines()])

    def refusal(self):
        return trainhost("predict", self.path, self.texts, status=2).stderr

    def job(self, model=(), **changes):
        model = {"pretrained": str(self.path)} | dict(model)
        return self.make_job(self.params | {"model": model}, **changes)


@pytest.fixture
def folder(job, tmp_path):
    return Folder(job, tmp_path)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_an_export_imports_as_the_same_embedder(job, tmp_path, name):
    folder = Folder(job, tmp_path, name)
    np.testing.assert_allclose(folder.embed(), folder.embed(folder.run.dir), atol=1e-6)
    trainhost("export", folder.path, "--to", tmp_path / "copy")
    assert (folder.embed(tmp_path / "copy") == folder.embed()).all()
    resolved = folder.job().resolved()
    assert resolved["objective"]["name"] == "embed"
    assert {key: resolved["model"][key] for key in HEAD} == HEAD
    assert folder.read("config.json")["architectures"][0] in ("BertModel", "GPT2Model")
    paths = [module["path"] for module in folder.read("modules.json")]
    assert paths == ["", "1_Pooling", "2_Dense", "3_Dense", "4_Normalize"]


def test_the_layout_of_release_6_means_the_same(folder):
    expected, modules = folder.embed(), folder.read("modules.json")
    for module in modules:
        module["type"] = module["type"].replace(".models.", ".base.modules.any.")
    folder.write("modules.json", modules)
    pooling = {"embedding_dimension": 16, "pooling_mode": "max", "include_prompt": False}
    folder.write("1_Pooling/config.json", pooling)
    text = {"method": "forward", "method_output_name": "last_hidden_state"}
    transformer = {"transformer_task": "feature-extraction", "modality_config": {"text": text}}
    folder.write("sentence_bert_config.json", transformer | {"do_lower_case": True})
    assert (folder.embed() == expected).all()
    settings = folder.read("tokenizer_config.json")
    folder.write("tokenizer_config.json", settings | {"model_max_length": 10**30})
    assert (folder.embed() == expected).all(1).tolist() == [True, True, False]


def test_each_option_that_is_not_implemented_is_refused_by_name(folder):
    for file, key, value in [
        ("1_Pooling/config.json", "pooling_mode", ["mean", "max"]),
        ("1_Pooling/config.json", "pooling_mode_cls_token", True),
        ("1_Pooling/config.json", "pooling_mode_novel", True),
        ("2_Dense/config.json", "use_residual", True),
        ("2_Dense/config.json", "activation_function", "torch.nn.Softplus"),
        ("2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("3_Dense/config.json", "bias", False),
        ("sentence_bert_config.json", "query_length", 8),
        ("sentence_bert_config.json", "modality_config", {"message": {"method": "forward"}}),
        (SETTINGS, "similarity_fn_name", "euclidean"),
        (SETTINGS, "truncate_dim", 4),
        (SETTINGS, "model_type", "SparseEncoder"),
    ]:
        before = folder.read(file)
        folder.write(file, before | {key: value})
        said = folder.job(objective__name="embed").refused()
        assert f"{file}: {key.removesuffix('_cls_token')}: " in said and "not implemented" in said
        folder.write(file, before)


def test_modules_that_are_unknown_out_of_order_or_missing_are_refused(folder):
    modules = folder.read("modules.json")
    for kind, place in [("LayerNorm", 2), ("Normalize", 2), ("CNN", 1), ("StaticEmbedding", 0)]:
        module = {"path": "4_Normalize", "type": f"sentence_transformers.models.{kind}"}
        folder.write("modules.json", [*modules[:place], module, *modules[place:]])
        assert f"models.{kind.replace('Normalize', 'Dense')} is not implemented" in folder.refusal()
    folder.write("modules.json", [modules[0], modules[1] | {"path": "../base/1_Pooling"}])
    assert "within the model's" in folder.refusal()
    folder.write("modules.json", modules)
    save_file({"other": np.zeros(1, "f")}, folder.path / "3_Dense" / "model.safetensors")
    assert "3_Dense/model.safetensors: lacks linear.weight" in folder.refusal()
    (folder.path / "1_Pooling" / "config.json").unlink()
    assert "1_Pooling/config.json: is missing" in folder.refusal()


def test_any_value_in_any_place_is_taken_or_refused_with_a_message(folder):
    dice = random.Random(0)
    files = ["modules.json", SETTINGS, "sentence_bert_config.json"]
    files += ["1_Pooling/config.json", "2_Dense/config.json"]
    values = [None, True, -1, 0, 2.5, 2**62, "", "torch.", "..", [], [None], [[]], {}, {"": {}}]
    for _ in range(120):
        file = dice.choice(files)
        before, content = folder.read(file), folder.read(file)
        place = dice.choice(content) if isinstance(content, list) else content
        place[dice.choice(list(place))] = dice.choice(values)
        folder.write(file, dice.choice(values) if dice.random() < 0.1 else content)
        done = trainhost("predict", folder.path, folder.texts, status=None)
        said = done.returncode == 2 and done.stderr and "(null)" not in done.stderr
        assert done.returncode == 0 or said, (file, folder.read(file), done.stderr)
        folder.write(file, before)


def test_the_data_can_ask_for_another_task(folder, tmp_path):
    rows = [{"text": word, "label": word} for word in ("no", "yes")] * 4
    table = save_rows(tmp_path / "table.jsonl", rows)
    assert "it is masked_lm" in folder.job(train_input__data_dir=str(TEXT)).run().log()
    done = folder.job(train_input__data_dir=table).run("--save_initial_checkpoint")
    assert "it is classify" in done.log()
    assert (done.tensors(0)["model/pooler/weight"] == np.eye(16)).all()
    trainhost("export", done.dir, "--to", folder.path, "--overwrite")
    assert not (folder.path / "modules.json").exists()


def test_a_bare_trunk_without_modules_is_no_embedder(folder):
    (folder.path / "modules.json").unlink()
    done = folder.job(train_input__data_dir=str(TEXT)).run()
    assert "it is masked_lm" in done.log()


def test_lora_is_merged_into_the_transformer_and_the_dense_layers(folder, tmp_path):
    done = folder.job({"lora_params": {"r": 2}}).run()
    trainhost("export", done.dir, "--to", tmp_path / "tuned")
    np.testing.assert_allclose(folder.embed(tmp_path / "tuned"), folder.embed(done.dir), atol=1e-5)
    for file in ("model.safetensors", "2_Dense/model.safetensors"):
        before, after = (load_file(path / file) for path in (folder.path, tmp_path / "tuned"))
        assert before.keys() == after.keys()
        assert any((before[name] != after[name]).any() for name in before)


def test_only_the_files_that_are_needed_are_downloaded(folder, tmp_path, monkeypatch):
    for extra in ("README.md", "onnx/model.onnx", "2_Dense/pytorch_model.bin"):
        folder.write(extra, extra)
    with MockHub() as hub:
        hub.publish("acme/tiny", folder.path)
        for name, value in {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "no_proxy": "*"}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        folder.job({"pretrained": "hf://acme/tiny"}).run("--compile_only")
        assert not any(name.endswith(".safetensors") for name in hub.downloads())
        assert (folder.embed("hf://acme/tiny") == folder.embed()).all()
        assert all(name.endswith((".json", ".safetensors")) for name in hub.downloads())
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (folder.embed("hf://acme/tiny") == folder.embed()).all()


def test_a_cache_that_cannot_tell_the_pooling_is_refused_for_embed_alone(
    folder, tmp_path, monkeypatch
):
    cached = {"pretrained": "hf://acme/tiny"}
    with MockHub() as hub:
        hub.publish("acme/tiny", folder.path)
        (folder.path / "modules.json").rename(tmp_path / "modules.json")
        hub.publish("acme/bare", folder.path)
        for name, value in {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "no_proxy": "*"}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        folder.job(cached).run()
        folder.job({"pretrained": "hf://acme/bare"}).run()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    next(tmp_path.glob("hub/*tiny/snapshots/*/modules.json")).unlink()
    assert "cannot tell whether it has a modules.json" in folder.job(cached).refused()
    folder.job(cached | {"pooling": "max"}).run()
    folder.job(cached, train_input__data_dir=str(TEXT)).run()
    folder.job({"pretrained": "hf://acme/bare"}).run()


@pytest.mark.parametrize("implemented", [True, False])
def test_modules_do_not_keep_a_decoder_from_being_a_language_model(job, tmp_path, implemented):
    folder = Folder(job, tmp_path, "gpt2")
    if not implemented:
        folder.write(SETTINGS, {"truncate_dim": 4})
    chats = save_rows(tmp_path / "chats.jsonl", [{"prompt": "a", "completion": "b"}] * 8)
    for data in (str(TEXT), chats):
        assert "it is causal_lm" in folder.job(train_input__data_dir=data).run().log()
    command = ["generate", folder.path, "--prompt=a", "--max_tokens=8", "--temperature=0"]
    said = trainhost(*command).stdout
    (folder.path / "modules.json").unlink()
    assert said == trainhost(*command).stdout


def test_an_export_names_a_release_for_which_transformers_trusts_its_tokenizer(folder):
    assert folder.read("config.json")["transformers_version"] == "5.0.0"
