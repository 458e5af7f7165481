"""Changes each key of each family's config.json in turn. trainhost must then agree with
transformers, or refuse the key by name."""

import dataclasses
import inspect
import json
import re
import shutil
import sys
from functools import partial

import pytest
import test_encoders
import test_mixtures
import test_modern_encoders
import test_relative_encoders
import tiny
import torch
import transformers as hf
from families import installed_families
from pytest import approx

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
ENCODERS = test_encoders.CONFIGS | test_modern_encoders.CONFIGS | test_relative_encoders.CONFIGS
ABSENT = object()
# These name the class, or choose what a call returns. test_encoders.py covers the labels.
UNSWEPT = {"architectures", "model_type", "transformers_version", "dtype", "return_dict"}
UNSWEPT |= {"id2label", "label2id", "num_labels", "problem_type", "use_return_dict"}
ACTIVATIONS = ["gelu", "gelu_pytorch_tanh", "relu", "silu", "gelu_10"]
ORIGINAL = {"original_max_position_embeddings": 8}
ROPES = [
    {"rope_type": "default", "rope_theta": 7.0},
    {"rope_type": "default", "partial_rotary_factor": 0.5},
    {"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.5},
    {"rope_type": "dynamic", "factor": 2.0},
    {"rope_type": "proportional", "partial_rotary_factor": 0.5},
    {"rope_type": "yarn", "factor": 4.0},
    {"rope_type": "yarn", "factor": 4.0, "attention_factor": 1.7} | ORIGINAL,
    {"rope_type": "yarn", "factor": 4.0, "mscale": 3.0, "mscale_all_dim": 0.5} | ORIGINAL,
    {"rope_type": "yarn", "factor": 4.0, "beta_fast": 1.1, "beta_slow": 0.1, "truncate": False}
    | ORIGINAL,
]
# Keys of transformers 4 that published folders still have, and values that no type suggests.
VALUES = {
    "rope_parameters": ROPES,
    "rope_scaling": [{"type": "linear", "factor": 2.0}],
    "rope_theta": [7.0],
    "partial_rotary_factor": [0.5],
    "head_dim": [4, 12, None],
    "pad_token_id": [0, None],
    "classifier_pooling": ["cls", "mean"],
    "pos_att_type": ["c2p", ["p2c", "c2p"]],
    "norm_rel_ebd": ["none"],
}


def keys_of(model):
    """The config's fields and their aliases, and whatever else the model's source reads."""
    source = inspect.getsource(sys.modules[type(model).__module__])
    read = re.findall(r'attr\(\s*(?:self\.)?config,\s*"([a-z]\w+)"', source)
    keys = {field.name for field in dataclasses.fields(model.config)}
    keys |= {*model.config.attribute_map, *read, "is_causal"}
    if "rope_parameters" in keys:
        keys |= {"rope_scaling", "rope_theta", "partial_rotary_factor"}
    return sorted(keys - UNSWEPT)


def values_for(key, config):
    """Some are of no use to the key. transformers then fails, and they are passed over."""
    now = getattr(config, key, None)
    if key == "rope_parameters" and "rope_type" not in now:  # one for each type of layer
        return [now | {kind: {"rope_theta": 30.0} | rope} for kind in now for rope in ROPES[:4]]
    if key == "vocab_size":  # the data needs the tokens that there are
        return [2 * now]
    if key in VALUES:
        return VALUES[key]
    if isinstance(now, bool):
        return [not now]
    if isinstance(now, int):
        return [2 * now or 1, now // 2, None]
    if isinstance(now, float):
        return [0.3 if now < 0.1 else now / 3, None]
    if isinstance(now, str):
        return ACTIVATIONS if "act" in key else ["other"]
    if isinstance(now, list):
        kinds = ["full_attention", "sliding_attention"] if key == "layer_types" else []
        return [now[1:] + now[:1], *([kind] * len(now) for kind in kinds)] if now else [[0]]
    return [True, False, 4, 0.3]


def save_variant(auto, folder, written):
    """The model that transformers makes of this config.json, or None if it makes none that runs."""
    (folder / "config.json").write_text(json.dumps(written))
    try:
        config = hf.AutoConfig.from_pretrained(folder)
        with torch.device("meta"):
            if auto.from_config(config).num_parameters() > 500_000:
                return None
        torch.manual_seed(0)
        model = auto.from_config(config, attn_implementation="eager")
        model(input_ids=torch.full((2, 40), 5))
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(folder)
    except Exception:
        return None
    (folder / "config.json").write_text(json.dumps(written))
    return model


def disagreement(model, done, batches, loss):
    """In evaluation and in a step of training. With dropout, both steps only have to be noisy."""
    with torch.no_grad():
        theirs = loss(model.eval(), next(batches(done, "eval"))).item()
    if done.column("loss", "eval")[0] != approx(theirs, abs=1e-4):
        return f"evaluates to {done.column('loss', 'eval')[0]}, not {theirs}"
    batch, ours = next(batches(done, "train")), done.metrics()[0]
    quiet, before = loss(model, batch).item(), torch.get_rng_state()
    (theirs,), (norm,) = tiny.train(model.train(), [batch], loss)
    if not before.equal(torch.get_rng_state()):
        return "trains with no noise" if ours["loss"] == approx(quiet, abs=1e-5) else None
    if (ours["loss"], ours["grad_norm"]) != (approx(theirs, abs=1e-4), approx(norm, rel=1e-3)):
        return f"trains with {ours['loss']} and {ours['grad_norm']}, not {theirs} and {norm}"
    return None


def sweep(job, folder, model, auto, params, batches, loss, record_property):
    base = json.loads((folder / "config.json").read_text())
    findings, counts = [], {"agreed": 0, "refused": 0}
    for key in keys_of(model):
        for value in [*values_for(key, model.config), *[ABSENT] * (key in base)]:
            written = {k: v for k, v in (base | {key: value}).items() if v is not ABSENT}
            if key in ("rope_theta", "rope_scaling"):
                written.pop("rope_parameters", None)
            if not (variant := save_variant(auto, folder, written)):
                continue
            done = job(params, optimizer__learning_rate=1e-12).run("--max_steps=1", status=None)
            if done.last.returncode == 0:
                problem = disagreement(variant, done, batches, loss)
            else:
                named = re.search(rf"\b{key}\b", done.last.stderr)
                problem = None if named and done.last.returncode == 2 else done.last.stderr.strip()
            counts["refused" if done.last.returncode else "agreed"] += 1
            if problem:
                findings.append(f"{key}: {'absent' if value is ABSENT else value}: {problem}")
            shutil.rmtree(done.file.parent)
    record_property("variants", counts)
    assert not findings, "\n".join(findings)
    assert counts["agreed"] >= 20


def decoder_loss(model, batch):
    balances = model.training and getattr(model.config, "output_router_logits", False)
    return (test_mixtures.balanced_loss if balances else tiny.loss_of)(model, batch)


def one_of_each_family(configs):
    return sorted({kind.model_type: name for name, (kind, _) in reversed(configs.items())}.values())


@pytest.mark.parametrize("name", one_of_each_family(tiny.CONFIGS))
def test_a_decoders_key_is_followed_or_refused(job, tmp_path, record_property, name):
    folder, auto = tmp_path / "base", hf.AutoModelForCausalLM
    model, params = tiny.save_model(name, folder), tiny.params(folder)
    sweep(job, folder, model, auto, params, tiny.batches, decoder_loss, record_property)


@pytest.mark.parametrize("task", ["masked", "single"])
@pytest.mark.parametrize("name", one_of_each_family(ENCODERS))
def test_an_encoders_key_is_followed_or_refused(job, tmp_path, record_property, name, task):
    folder, auto = tmp_path / "base", test_encoders.auto(task)
    model = test_encoders.save_model_of(ENCODERS, name, task, folder)
    params, loss = test_encoders.params(task, tmp_path), partial(test_encoders.loss_of, task)
    for data in params["train_input"], params["eval_input"]:
        data["max_sequence_length"] = 24
        data |= {"text_columns": ["a"]} if task == "single" else {}
    sweep(job, folder, model, auto, params, test_encoders.batches, loss, record_property)


def test_every_encoder_family_has_a_tiny_config():
    ours = {family["model_type"] for family in installed_families() if not family["decoder"]}
    assert ours == {kind.model_type for kind, _ in ENCODERS.values()}
