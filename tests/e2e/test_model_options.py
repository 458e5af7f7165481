"""Positions, activations, initialisers and muP, against the Model Zoo's formulas in NumPy."""

import json

import h5py
import numpy as np
import pytest
from harness import PRIMITIVES, TEXT, trainhost
from pytest import approx
from transformers_in_numpy import ORIGINAL, Bert, Gpt

LENGTH, RATE = 19, 0.25
SHAPE = {"hidden_size": 24, "num_heads": 3, "num_hidden_layers": 1, "filter_size": 20}
SHAPE |= {"max_position_embeddings": LENGTH, "initializer_range": 0.3}
SHAPE |= {"dropout_rate": 0, "attention_dropout_rate": 0}
GPT, BERT = SHAPE | {"name": "gpt2"}, SHAPE | {"name": "bert"}
FIXED, ROTARY, ALIBI = ({"position_embedding_type": kind} for kind in ("fixed", "rotary", "alibi"))
LLAMA = ROTARY | {"norm_type": "rmsnorm", "nonlinearity": "swiglu"}
MUP = {"mup_base_hidden_size": 8, "mup_base_filter_size": 10, "embeddings_scale": 1.5}
MUP |= {"attention_logits_alpha": 4, "output_logits_alpha": 2.2}
OLD_MUP = {"embeddings_scale": 3, "output_logits_scale": 0.4, "scale_qk_dot_by_d": True}
UNBIASED = dict.fromkeys(
    ("use_ffn_bias", "use_ffn_bias_in_attention", "use_projection_bias_in_attention"), False
)
GROUPED = {"attention_module": "multiquery_attention"}


def scaled(kind, **extra):
    keys = {"pos_scaling_type": kind, "pos_scaling_factor": 4, "pos_scaling_extra_args": extra}
    return ROTARY | {"rope_theta": 20} | keys


GPTS = {
    "fixed": FIXED | {"nonlinearity": "mish", "embedding_layer_norm": True, "embeddings_scale": 2},
    "none": {"position_embedding_type": None, "nonlinearity": "leaky_relu"},
    "alibi": ALIBI
    | {"nonlinearity": "quick_gelu", "loss_scaling": "batch_size", "loss_weight": 0.1},
    "alibi-window": ALIBI
    | GROUPED
    | {"attention_sliding_window_length": 5, "pos_scaling_factor": 0.1},
    "partial-rotary": scaled("linear") | {"rotary_dim": 4, "nonlinearity": "squared_relu"},
    "llama3": scaled("llama3", **{ORIGINAL: 20}) | {"nonlinearity": "liglu"} | UNBIASED,
    "yarn": scaled("yarn", beta_fast=4, **{ORIGINAL: 60})
    | {"rotary_dim": 6, "nonlinearity": "sigmoid"},
    "mup": MUP | LLAMA | {"use_bias_in_output": True, "share_embedding_weights": False},
    "mup-root": MUP
    | {
        "scale_output_logits_by_d": False,
        "scale_qk_dot_by_d": False,
        "nonlinearity": "squared_gelu",
    },
    "old-mup": OLD_MUP | {"nonlinearity": "relu6", "ffn_initializer": {"name": "normal", "std": 1}},
}
BERTS = {
    "roberta": {"mask_padding_in_positional_embed": True, "pad_token_id": 32, "disable_nsp": True},
    "smoothed": FIXED
    | {"label_smoothing": 0.2, "mlm_loss_weight": 0.3, "mlm_nonlinearity": "swish"},
    "rotary": scaled("linear")
    | UNBIASED
    | {"dynamic_mlm_scale": True, "pooler_nonlinearity": "tanh"},
    "alibi": ALIBI | {"attention_type": "dot_product", "encoder_nonlinearity": "gelu_new"},
    "mup": MUP | {"label_smoothing": 0.1, "share_embedding_weights": False},
}


def text(**keys):
    return {"data_dir": str(TEXT), "batch_size": 3} | keys


def uneven(tmp_path, processor, row):
    """Rows of uneven length, which are packed."""
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(row(n)) + "\n" for n in range(9)))
    return text(data_processor=processor, data_dir=str(path))


def chats(tmp_path):
    return uneven(
        tmp_path,
        "ChatDataProcessor",
        lambda n: {"prompt": "why"[n % 3 :], "completion": "because of it"[n:]},
    )


def two_steps(job, keys, data, *flags):
    optimizer = {"optimizer_type": "SGD", "learning_rate": RATE}
    run = {"max_steps": 2, "checkpoint_steps": 1, "save_stream": 2}
    return job({"model": keys, "optimizer": optimizer, "train_input": data, "runconfig": run}).run(
        *flags
    )


def check_second_step(done, kind):
    """By then no bias is 0. Each weight's gradient is checked along a random direction."""
    model, batch = kind(done.params["model"], done.tensors(1)), done.batches()[-1]
    loss = model.loss(batch)
    assert done.column("loss")[1] == approx(loss, rel=1e-5)
    after, random = done.tensors(2), np.random.default_rng(0)
    for name, weight in list(model.weights.items()):
        direction = random.normal(size=weight.shape)
        if kind is Bert and name == "embedding/tokens":
            direction[model.get("pad_token_id", 0)] = 0  # looking it up gives no gradient
        model.weights[name] = weight + 1e-8 * direction
        slope = (model.loss(batch) - loss) / 1e-8
        model.weights[name] = weight
        gradient = (weight - after[f"model/{name}"]) / (RATE * model.rate(name))
        assert (gradient * direction).sum() == approx(slope, rel=1e-3, abs=3e-5), name
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", GPTS)
def test_a_gpts_loss_gradients_and_cached_generation_are_the_references(job, name):
    done = two_steps(job, GPT | GPTS[name], text(), "--backend", PRIMITIVES)
    model, ids = check_second_step(done, Gpt), list(b"3 an")
    while len(ids) < LENGTH:
        ids.append(model(np.array([ids]))[0, -1].argmax())
    flags = ["--prompt", "3 an", "--max_tokens", LENGTH - 4, "--temperature", 0]
    said = trainhost("generate", done.checkpoint(1), *flags, text=False).stdout
    assert said.decode(errors="replace") == bytes(ids).decode(errors="replace") + "\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fixed", "alibi-window", "yarn", "mup"])
def test_a_gpts_options_hold_with_packed_rows_and_recompute(job, tmp_path, name):
    check_second_step(two_steps(job, GPT | GPTS[name], chats(tmp_path), "--recompute=true"), Gpt)


def documents(tmp_path):
    """Each row has three documents and two tokens of padding."""
    random, rows = np.random.default_rng(0), []
    for first in range(1, 7):
        places = [np.arange(length) for length in (first, 4, LENGTH - 6 - first, 1, 1)]
        ids, labels = random.integers(256, size=(2, LENGTH))
        spans = np.concatenate([run[::-1] for run in places])
        rows.append([ids, np.arange(LENGTH) < LENGTH - 2, labels, spans, np.concatenate(places)])
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["data"], file.attrs["n_examples"] = np.array(rows, np.int32), len(rows)
    return text(
        data_processor="GptHDF5MapDataProcessor",
        data_dir=str(tmp_path),
        use_vsl=True,
        vocab_size=256,
    )


@pytest.mark.parametrize(
    "keys", [{}, FIXED, ROTARY, GPTS["alibi-window"]], ids=["learned", "fixed", "rotary", "alibi"]
)
def test_documents_in_one_row_do_not_see_each_other(job, tmp_path, keys):
    done = two_steps(job, GPT | keys, documents(tmp_path), "--recompute=true")
    assert (done.batches()[-1]["position_ids"] == 0).sum() == 3 * 5
    check_second_step(done, Gpt)


def test_dropout_in_documents_depends_on_neither_the_split_nor_the_backend(job, tmp_path):
    keys, data = GPT | {"dropout_rate": 0.3, "attention_dropout_rate": 0.3}, documents(tmp_path)
    split = two_steps(job, keys, data | {"micro_batch_size": 2}, "--backend", PRIMITIVES)
    assert split.column("loss") == approx(two_steps(job, keys, data).column("loss"), rel=1e-5)


@pytest.mark.parametrize("name", BERTS)
def test_berts_loss_and_gradients_are_the_references(job, name):
    check_second_step(two_steps(job, BERT | BERTS[name], text()), Bert)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [FIXED, ROTARY, ALIBI | MUP], ids=["fixed", "rotary", "alibi-mup"])
def test_a_classifiers_positions_start_again_in_each_packed_row(job, tmp_path, keys):
    data = uneven(
        tmp_path,
        "TableDataProcessor",
        lambda n: {"text": "because of it"[n:], "label": "ab"[n % 2]},
    )
    done = two_steps(job, BERT | keys | {"name": "bert/classifier"}, data, "--recompute=true")
    check_second_step(done, Bert)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "published"),
    [
        ((32000, 4096, 32, 14336, False), 7241732096),  # Mistral 7B
        ((128256, 4096, 32, 14336, False), 8030261248),  # Llama 3 8B
        ((128256, 2048, 16, 8192, True), 1235814400),  # Llama 3.2 1B
    ],
)
def test_grouped_models_have_the_published_sizes(job, sizes, published):
    names = (
        "vocab_size",
        "hidden_size",
        "num_hidden_layers",
        "filter_size",
        "share_embedding_weights",
    )
    keys = GPT | LLAMA | UNBIASED | GROUPED | dict(zip(names, sizes, strict=True))
    keys |= {"num_heads": 32, "extra_attention_params": {"num_kv_groups": 8}}
    done = job(
        {"model": keys, "optimizer": {"learning_rate": 1}, "train_input": text(batch_size=1)}
    )
    report = done.compiled("--max_steps=1")
    assert report["parameters"] == published


# ---- First weights


def first_weights(job, keys):
    wide = {"hidden_size": 96, "filter_size": 384, "num_hidden_layers": 2, "initializer_range": 0.1}
    params = {
        "model": keys | wide,
        "optimizer": {"learning_rate": 0.01, "warmup": 1},
        "train_input": text(batch_size=1),
    }
    weights = job(params).run("--max_steps=1").tensors()
    return lambda name: weights[f"model/{name}"]


CUT = 0.8796  # the deviation of a unit normal cut at two deviations
MATRICES = [
    f"block/1/{name}/weight" for name in ("attention/key", "attention/output", "ffn/up", "ffn/down")
]
BASE = {"mup_base_hidden_size": 24, "mup_base_filter_size": 24}


def normal(deviation):
    return {"name": "normal", "std": deviation}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "deviations"),
    [
        (GPT | {"initializer": normal(1), "ffn_initializer": normal(2)}, [1, 1, 2, 2]),
        (GPT | {"output_layer_initializer": normal(3)}, [0.1 * CUT, 3, 0.1 * CUT, 3]),
        (GPT | {"initializer": normal(1), "ffn_output_layer_initializer": normal(4)}, [1, 1, 1, 4]),
        (
            GPT | BASE | {"initializer": normal(1), "output_layer_initializer": normal(3)},
            [1 / 2, 3 / 4, 1 / 2, 0.1 * CUT / 8],
        ),
        (BERT | BASE, 0.1 * CUT / np.array([2, 4, 2, 8])),
        (BERT | BASE | {"mup_scales_initializers": False}, [0.1 * CUT] * 4),
    ],
)
def test_each_matrix_starts_from_the_initializer_that_the_model_zoo_gives_it(job, keys, deviations):
    weight = first_weights(job, keys)
    assert [weight(name).std() for name in MATRICES] == approx(deviations, rel=0.03)
    assert weight("embedding/tokens").std() == approx(0.1 * CUT, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("up", "down", "variances"),
    [
        ({"name": "xavier_uniform", "gain": 3}, "glorot_normal", [9 * 2 / 480, 2 / 480]),
        (
            "kaiming_uniform",
            {"name": "kaiming_normal", "a": 2, "mode": "fan_out"},
            [2 / 96, 2 / 5 / 96],
        ),
        ("lecun_uniform", "lecun_normal", [1 / 96, 1 / 384 / CUT**2]),
        (
            {"name": "variance_scaling", "distribution": "uniform", "mode": "fan_out"},
            {"name": "variance_scaling", "distribution": "normal", "mode": "fan_avg", "scale": 5},
            [1 / 384, 5 / 240],
        ),
    ],
)
def test_initializers_follow_the_fans_as_pytorchs_do(job, up, down, variances):
    keys = {
        "ffn_initializer": up,
        "ffn_output_layer_initializer": down,
        "embedding_initializer": "eye",
    }
    weight = first_weights(job, GPT | keys)
    uniform, gaussian = (weight(name) for name in MATRICES[2:])
    assert [uniform.var(), gaussian.var()] == approx(variances, rel=0.03)
    assert abs(uniform).max() == approx((3 * variances[0]) ** 0.5, rel=0.01)
    assert abs(gaussian).max() > 3 * gaussian.std()
    assert (weight("embedding/tokens") == np.eye(256, 96)).all()


def test_rms_gains_decay_unless_told_not_to(job):
    def gain(**keys):
        optimizer = {"learning_rate": 1e-4, "weight_decay": 1000}
        done = job({"model": GPT | LLAMA | keys, "optimizer": optimizer, "train_input": text()})
        return done.run("--max_steps=1").tensors()["model/final_norm/weight"].mean()

    assert (gain(), gain(decay_norm_gains=False)) == approx((0.9, 1), abs=1e-3)


# ---- muP


def activation_sizes(job, keys, width):
    """After three steps of Adam."""
    keys = keys | {
        "hidden_size": width,
        "filter_size": width,
        "num_heads": width // 64,
        "initializer_range": 0.08,
    }
    params = {"model": keys, "optimizer": {"learning_rate": 0.01}, "train_input": text()}
    done = job(params).run("--max_steps=3", "--save_stream=3")
    model = (Gpt if keys["name"] == "gpt2" else Bert)(keys, done.tensors())
    done.checkpoint().unlink()
    model.loss(done.batches()[-1])
    names = ("block/0/attention/output", "block/0/ffn/up", "block/0/ffn/down", "logits")
    return np.array([model.sizes[name] for name in names])


@pytest.mark.slow
def test_activations_keep_their_size_across_widths_only_under_mup(job):
    def growth(keys):
        return activation_sizes(job, keys, 1024) / activation_sizes(job, keys, 128)

    assert (growth(GPT | {"mup_base_hidden_size": 128, "mup_base_filter_size": 128}) < 1.5).all()
    assert (growth(GPT) > 2).all()


def checked(job, keys, status=0):
    params = {"model": keys, "optimizer": {"learning_rate": 1}, "train_input": text()}
    return job(params).run("--validate_only", "--max_steps=1", status=status).log()


def test_the_log_names_mup_in_either_form_and_a_key_that_does_nothing(job):
    assert "muP: hidden_size is 3 times its base and filter_size 2" in checked(job, BERT | MUP)
    assert "muP, in its old keys" in checked(job, GPT | OLD_MUP)
    assert "muP" not in checked(job, GPT)
    assert "output_logits_alpha has no effect" in checked(job, GPT | {"output_logits_alpha": 2})


@pytest.mark.parametrize(
    "keys",
    [
        {"rotary_dim": 4},
        {"rope_theta": 500},
        {"pos_scaling_type": "yarn"},
        {"pos_scaling_extra_args": {"beta_fast": 4}},
        {"attention_qk_norm_eps": 1e-6},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_key_of_a_part_that_the_model_lacks_gets_a_warning(job, keys):
    assert f"model.{next(iter(keys))} has no effect without" in checked(job, GPT | keys)


def test_resolved_params_get_no_warning_for_their_defaults(job):
    params = {"model": GPT, "optimizer": {"learning_rate": 1}, "train_input": text()}
    resolved = job(job(params).resolved("--max_steps=1"))
    assert resolved.run("--validate_only").last.stderr == ""


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (GPT | {"mup_base_filter_size": 8}, "mup_base_filter_size: muP needs both"),
        (GPT | MUP | OLD_MUP, "output_logits_scale: is one of muP's old keys"),
        (GPT | MUP | {"initializer": "xavier_normal"}, "initializer: muP can scale only"),
        (GPT | {"initializer": "xavier"}, 'not "xavier"'),
        (GPT | {"initializer": {"name": "lecun_normal", "std": 1}}, "std: lecun_normal does not"),
        (GPT | {"position_embedding_type": "relative"}, "position_embedding_type"),
        (GPT | FIXED | {"pos_scaling_factor": 2}, "pos_scaling_factor: needs"),
        (GPT | scaled("llama3") | ALIBI, "pos_scaling_type: alibi takes only linear"),
        (GPT | scaled("yarn"), f"yarn needs pos_scaling_extra_args.{ORIGINAL}"),
        (GPT | scaled("llama3", beta_fast=9), "beta_fast: needs pos_scaling_type: yarn"),
        (BERT | BERTS["roberta"] | ROTARY, "mask_padding_in_positional_embed: needs"),
    ],
)
def test_keys_at_odds_are_refused_by_name(job, keys, message):
    assert message in checked(job, keys, status=2)


# ---- Exports


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        GPT | OLD_MUP | {"nonlinearity": "squared_relu"},
        GPT | MUP | LLAMA | {"share_embedding_weights": False},
        BERT | MUP | {"pooler_nonlinearity": "tanh", "layer_norm_epsilon": 0.1},
        BERT | UNBIASED | {"pooler_nonlinearity": "tanh", "encoder_nonlinearity": "mish"},
    ],
)
def test_an_export_folds_the_factors_into_the_weights(job, tmp_path, keys):
    done = two_steps(job, keys, text())
    trainhost("export", done.checkpoint(1), "--to", tmp_path / "folder")
    plain = {"name": keys["name"], "pretrained": str(tmp_path / "folder")}
    again = job(
        done.params | {"model": plain, "optimizer": {"learning_rate": 1e-30}},
        train_input__tokenizer="bytes",
    ).run()
    assert again.column("loss")[1] == approx(done.column("loss")[1], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (GPT | ALIBI, "position_embedding_type"),
        (GPT | GPTS["none"], "position_embedding_type"),
        (
            GPT | LLAMA | scaled("yarn", extrapolation_factor=0.5, **{ORIGINAL: 8}),
            "extrapolation_factor",
        ),
        (GPT | {"nonlinearity": "squared_gelu"}, "nonlinearity"),
        (BERT | FIXED, "position_embedding_type"),
        (BERT | {"encoder_nonlinearity": "squared_relu"}, "encoder_nonlinearity"),
    ],
)
def test_an_export_refuses_what_cannot_be_folded(job, tmp_path, keys, named):
    done = two_steps(job, keys, text())
    assert f"{named}: " in trainhost("export", done.dir, "--to", tmp_path / "x", status=2).stderr
