"""The keys that make a Gemma, a Phi-3, an OLMo 2 and the like, against NumPy, and through an export
and back. tests/peer compares the families with transformers."""

import json

import h5py
import numpy as np
import pytest
from dense_structures import BASE, FULL, LONGROPE, MODELS, PARALLEL, SANDWICH, SLIDING, WINDOWS
from harness import trainhost
from pytest import approx
from safetensors.numpy import load_file, save_file
from test_model_options import LENGTH, chats, check_second_step, checked, text, two_steps
from transformers_in_numpy import Gpt

ONE_NORM = PARALLEL | {"use_untied_layer_norm": False}


def check_generation(model, source):
    """It goes past the windows, and past LongRoPE's original length."""
    ids = list(b"3 an")
    while len(ids) < LENGTH:
        ids.append(model(np.array([ids]))[0, -1].argmax())
    flags = ["--prompt", "3 an", "--max_tokens", LENGTH - 4, "--temperature", 0]
    said = trainhost("generate", source, *flags, text=False).stdout
    assert said.decode(errors="replace") == bytes(ids).decode(errors="replace") + "\n"


def imported_loss(job, done, folder):
    """That of the second batch."""
    sections = {"model": {"pretrained": str(folder)}, "optimizer": {"learning_rate": 1e-30}}
    again = job(done.params | sections, train_input__tokenizer="bytes").run()
    assert again.last.stderr == ""
    return approx(again.column("loss")[1], rel=1e-5)


def exported(done, folder):
    trainhost("export", done.checkpoint(1), "--to", folder)
    return json.loads((folder / "config.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_structure_is_the_references_and_exports_as_its_family(job, tmp_path, name):
    done = two_steps(job, MODELS[name], text())
    check_generation(check_second_step(done, Gpt), done.checkpoint(1))
    assert exported(done, tmp_path / "folder")["model_type"] == name
    assert done.column("loss")[1] == imported_loss(job, done, tmp_path / "folder")


def test_parallel_branches_may_share_one_norm(job, tmp_path):
    done = two_steps(job, ONE_NORM, chats(tmp_path), "--recompute=true")
    assert "block/0/ffn_norm/weight" not in check_second_step(done, Gpt).weights
    said = trainhost("export", done.dir, "--to", tmp_path / "folder", status=2).stderr
    assert "use_untied_layer_norm: " in said


def padded(tmp_path):
    ids, labels = np.random.default_rng(0).integers(256, size=(2, 9, LENGTH))
    masks = (np.arange(LENGTH) >= 2) & (np.arange(LENGTH) < np.arange(8, 17)[:, None])
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["data"], file.attrs["n_examples"] = np.stack([ids, masks, labels], 1, dtype="i4"), 9
    return text(data_processor="GptHDF5MapDataProcessor", data_dir=str(tmp_path), vocab_size=256)


@pytest.mark.parametrize("micro_batch", [1, 9])
@pytest.mark.parametrize("rows", [padded, chats])
def test_longrope_chooses_by_each_sequences_own_length(job, tmp_path, rows, micro_batch):
    """Beside the Model Zoo's data, the key would mean the Zoo's longrope, so it is imported."""
    exported(two_steps(job, MODELS["phi3"], text()), tmp_path / "base")
    data = rows(tmp_path) | {"batch_size": 9, "micro_batch_size": micro_batch}
    done = two_steps(job, {"pretrained": str(tmp_path / "base")}, data)
    lengths = check_second_step(done, lambda _, weights: Gpt(MODELS["phi3"], weights)).lengths
    assert {12, 13} <= set(lengths)


def test_weight_decay_pulls_a_zero_centered_gain_to_one(job):
    optimizer = {"optimizer_type": "AdamW", "learning_rate": 1e-6, "weight_decay": 1e5}
    params = {"model": MODELS["llama"], "optimizer": optimizer, "train_input": text()}
    gain = job(params).run("--max_steps=1").tensors(1)["model/final_norm/weight"]
    assert 0 < abs(gain).max() < 2e-6


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_a_multimodal_folder_gives_its_language_model(job, tmp_path, prefix):
    done, folder = two_steps(job, MODELS["gemma3_text"], text()), tmp_path / "folder"
    config = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"]}
    config |= {"text_config": exported(done, folder)}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(folder / "model.safetensors")
    tensors = {prefix + name.removeprefix("model."): value for name, value in tensors.items()}
    save_file(tensors | {"vision_tower.x": np.ones(2, "f")}, folder / "model.safetensors")
    assert done.column("loss")[1] == imported_loss(job, done, folder)


def test_a_classifier_that_transformers_has_no_class_for_trains_but_does_not_export(job, tmp_path):
    exported(two_steps(job, MODELS["granite"], text()), tmp_path / "base")
    rows = tmp_path / "rows.csv"
    rows.write_text("text,label\n" + "good,a\nbad,b\n" * 3)
    model, data = {"pretrained": str(tmp_path / "base")}, {"data_dir": str(rows), "batch_size": 2}
    params = {"model": model, "train_input": data, "objective": {"name": "classify"}}
    done = job(params | {"optimizer": {"learning_rate": 0.01}}).run("--max_steps=1")
    said = trainhost("export", done.dir, "--to", tmp_path / "tuned", status=2).stderr
    assert "transformers has no GraniteForSequenceClassification" in said


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layer_types": [SLIDING]}, "layer_types: sliding_attention needs"),
        (WINDOWS | {"layer_types": [FULL]}, "layer_types: has no sliding_attention"),
        ({"no_rope_layers": []}, "no_rope_layers: is empty"),
        ({"no_rope_layers": [1, 2]}, "no_rope_layers"),
        ({"no_rope_layers": [0], "position_embedding_type": "alibi"}, "no_rope_layers: needs"),
        ({"rope_local_base_freq": 5}, "rope_local_base_freq: needs"),
        (SANDWICH | {"norm_after": True}, "norm_after: drops"),
        ({"use_untied_layer_norm": False}, "use_untied_layer_norm: false needs"),
        ({"attention_qk_norm_across_heads": True}, "across_heads: needs"),
        (LONGROPE | {"rotary_dim": 4}, "short_factor: expected 2 numbers"),
        (LONGROPE | {"pos_scaling_type": "yarn"}, "long_factor: needs pos_scaling_type: longrope"),
    ],
)
def test_keys_at_odds_are_refused_by_name(job, keys, message):
    assert message in checked(job, BASE | keys, status=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3_text", "phi3"])
def test_a_resumed_run_on_other_threads_has_the_same_bits(job, tmp_path, name):
    params = {"model": MODELS[name] | {"dropout_rate": 0.1}, "train_input": chats(tmp_path)}
    params |= {"optimizer": {"learning_rate": 0.01}, "runconfig": {"max_steps": 4}}
    stopped = job(params).run("--max_steps=2", env={"OMP_NUM_THREADS": 1})
    assert stopped.run(env={"OMP_NUM_THREADS": 3}).bits() == job(params).run().bits()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3_text", "granite", "gpt_neox"])
def test_an_embedder_exports_as_the_bare_trunk_and_comes_back(job, tmp_path, name):
    exported(two_steps(job, MODELS[name], text()), tmp_path / "base")
    rows = tmp_path / "rows.csv"
    rows.write_text("query,positive\n" + "".join(f"is {n},it is {n * n}\n" for n in range(4)))
    data = {"data_dir": str(rows), "batch_size": 4}
    params = {"train_input": data, "eval_input": data, "objective": {"name": "embed"}}
    params |= {"optimizer": {"learning_rate": 0.01}, "runconfig": {"max_steps": 1}}
    done = job(params | {"model": {"pretrained": str(tmp_path / "base")}}).run()
    assert exported(done, tmp_path / "tuned")["architectures"][0].endswith("Model")
    again = job(params | {"model": {"pretrained": str(tmp_path / "tuned")}}).run("--mode=eval")
    assert again.column("loss", "eval") == approx(done.column("loss", "eval")[-1:], rel=1e-5)
