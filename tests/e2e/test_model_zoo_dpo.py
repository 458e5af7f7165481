"""The Model Zoo's dpo: its params in both layouts, and its HDF5 pairs."""

import json

import h5py
import numpy as np
import pytest
from harness import GPT
from pytest import approx
from transformers_in_numpy import Gpt, cross_entropy

full = pytest.mark.full
LENGTH, PAD = 12, 39
SHAPE = {key: value for key, value in GPT["model"].items() if key != "name"}
SHAPE |= {"vocab_size": 40, "max_position_embeddings": 16, "initializer_range": 0.3}
FIELDS = ["input_ids", "attention_mask", "labels"]
FEATURES = [f"{answer}_{field}" for answer in ("chosen", "rejected") for field in FIELDS]


def make_pairs(count=6):
    """As its DPOTokenGenerator lays them out: even the last token is learned, with PAD as label."""
    dice = np.random.default_rng(0)
    pairs = np.full((count, 2, 3, LENGTH), PAD, np.int32)
    for pair in pairs:
        prompt = dice.integers(PAD, size=dice.integers(1, 6))
        for ids, mask, labels in pair:
            tokens = [*prompt, *dice.integers(PAD, size=dice.integers(1, 7))]
            ids[: len(tokens)] = tokens
            labels[len(prompt) - 1 : len(tokens) - 1] = tokens[len(prompt) :]
            mask[:] = [len(prompt) - 1 <= place < len(tokens) for place in range(LENGTH)]
    return pairs.reshape(count, 6, LENGTH)


def save(folder, pairs):
    """In three files, of which one is empty."""
    folder.mkdir(exist_ok=True)
    for number, part in enumerate((pairs[:2], pairs[:0], pairs[2:])):
        with h5py.File(folder / f"output_chunk_{number}.h5", "w") as file:
            file["data"], file.attrs["n_examples"] = part, len(part)
    return {"data_processor": "DpoHDF5DataProcessor", "data_dir": str(folder), "batch_size": 6}


def trainer(data, **dpo):
    model = {"name": "dpo", "dpo": dpo, "compute_eval_metrics": True}
    model["policy_model"] = SHAPE | {"name": "mistral", "loss_scaling": "batch_size"}
    init = {"model": model, "optimizer": {"AdamW": {"lr": 0.003}}, "loop": {"max_steps": 3}}
    init["checkpoint"] = {"steps": 1, "save_initial_checkpoint": True}
    return {"trainer": {"init": init, "fit": {"train_dataloader": data | {"shuffle": False}}}}


@pytest.fixture
def start(job):
    """Flags for weights to start from."""
    data = {"data_processor": "SyntheticDataProcessor", "batch_size": 2}
    base = job(GPT | {"model": SHAPE | {"name": "gpt2"}, "train_input": data})
    return ["--checkpoint_path", base.run("--max_steps=1").dir, "--load_checkpoint_states=model"]


def margins(weights, pairs, mean):
    ids, mask, labels = pairs.reshape(-1, 3, LENGTH).swapaxes(0, 1)
    sums = -(cross_entropy(Gpt(SHAPE, weights)(ids), labels) * mask).sum(1)
    chosen, rejected = (sums / (mask.sum(1) if mean else 1)).reshape(-1, 2).T
    return chosen - rejected


@pytest.mark.parametrize(
    "keys",
    [
        {"beta": 0.3},
        pytest.param({"loss_type": "ipo", "beta": 0.4, "disable_dropout": True}, marks=full),
        pytest.param({"loss_type": "hinge", "reference_free": True}, marks=full),
    ],
    ids=str,
)
def test_it_has_the_model_zoos_loss(job, tmp_path, start, keys):
    pairs, kind, beta = make_pairs(), keys.get("loss_type"), keys.get("beta", 0.1)
    done = job(trainer(save(tmp_path / "data", pairs), **keys)).run(*start)
    each = [margins(done.tensors(step), pairs, kind == "ipo") for step in range(3)]
    logits = np.array(each) - (0 if keys.get("reference_free") else each[0])
    losses = {
        None: np.logaddexp(0, -beta * logits),
        "ipo": (logits - 1 / (2 * beta)) ** 2,
        "hinge": np.maximum(0, 1 - beta * logits),
    }
    assert done.column("loss") == approx(losses[kind].mean(1), abs=1e-4)
    assert done.column("loss")[2] < done.column("loss")[0] - 0.01


def test_both_layouts_give_a_decoder_under_the_objective(job, tmp_path):
    data = save(tmp_path / "data", make_pairs())
    model = SHAPE | {"model_name": "mistral", "dpo": {"beta": 0.01, "reference_free": False}}
    for params in trainer(data, beta=0.01), GPT | {"model": model, "train_input": data}:
        resolved = job(params).resolved("--model.hidden_size=32")
        assert (resolved["model"]["name"], resolved["model"]["hidden_size"]) == ("gpt2", 32)
        assert (resolved["objective"]["name"], resolved["objective"]["beta"]) == ("dpo", 0.01)
        assert job(resolved).resolved() == resolved


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"loss_type": "dpop"}, "loss_type: dpop is not supported"),
        ({"disable_dropout": False}, "disable_dropout: dpo always turns dropout off"),
        ({"betta": 0.1}, "betta: unknown key"),
    ],
)
def test_what_would_change_the_result_is_refused(job, tmp_path, keys, message):
    assert message in job(trainer(save(tmp_path / "data", make_pairs()), **keys)).refused()


@full
def test_the_rows_may_be_listed_in_another_order(job, tmp_path, start):
    pairs, order = make_pairs(), [5, 3, 4, 1, 2, 0]
    expected = job(trainer(save(tmp_path / "usual", pairs))).run(*start).column("loss")
    data, names = save(tmp_path / "other", pairs[:, order]), [FEATURES[row] for row in order]
    assert job(trainer(data | {"features_list": names})).run(*start).column("loss") == expected
    assert "lacks rejected_labels" in job(trainer(data | {"features_list": names[1:]})).refused(
        *start
    )
    (tmp_path / "other" / "data_params.json").write_text(json.dumps({"features": names}))
    assert job(trainer(data)).run(*start).column("loss") == expected


@full
def test_faulty_pairs_are_named(job, tmp_path, start):
    def changed(place, value):
        pairs = make_pairs()
        pairs[place] = value
        return job(trainer(save(tmp_path / "data", pairs)))

    where = "output_chunk_2.h5, sample 1"
    assert f"{where}, position 0: rejected_input_ids has 40" in changed((3, 3, 0), 40).refused(
        *start
    )
    assert f"{where}: chosen_attention_mask is 0 throughout" in changed((3, 1), 0).refused(*start)
    same = changed((3, slice(3, 6)), make_pairs()[3, :3]).run(*start)
    assert f"{where}: the chosen and the rejected answer are identical" in same.log()
    for pairs, message in [
        (make_pairs()[:, :3], "must be [samples, 6, length]"),
        (np.tile(make_pairs(), 2), "have 24 tokens, and the model takes 1 to 16"),
        (np.tile(make_pairs()[:, :3], (1, 2, 1)), "has no pair whose two answers differ"),
    ]:
        assert message in job(trainer(save(tmp_path / "data", pairs))).refused(*start)
