"""MPNet's bias and DeBERTa's disentangled attention, against NumPy and on every backend. tests/peer
has transformers."""

import json
import random

import pytest
from chats import save_rows
from harness import GPT, PRIMITIVES, TEXT, trainhost
from pytest import approx
from safetensors.numpy import load_file, save_file
from test_cuda import STANDIN
from transformers_in_numpy import Bert

BERT = GPT["model"] | {"name": "bert", "num_hidden_layers": 2, "initializer_range": 0.3}
BERT |= {"max_position_embeddings": 40, "num_segments": 0}
BERT |= {"dropout_rate": 0, "attention_dropout_rate": 0}
MPNET = {"relative_attention": "bias", "mask_padding_in_positional_embed": True, "pad_token_id": 1}
DEBERTA = {"relative_attention": "disentangled", "position_embedding_type": "none"}
DEBERTA |= {"relative_buckets": 16, "relative_max_distance": 20}
FAMILIES = pytest.mark.parametrize("family", [MPNET, DEBERTA], ids=["mpnet", "deberta"])
DROPOUT = {"dropout_rate": 0.2, "attention_dropout_rate": 0.2}
TASKS = ["masked_lm", "classify", "qa", "tag", "embed", "rerank"]


def params(task, tmp_path, **keys):
    dice, rows = random.Random(0), []
    for number in range(20):
        words = dice.sample(["one", "two", "three", "four", "five"], dice.randint(1, 5))
        text, label = " ".join(words), number % 2
        answers = {"text": words[:1], "answer_start": [0]}
        kinds = {
            "classify": {"text": text, "label": label},
            "qa": {"id": str(number), "question": "why", "context": text, "answers": answers},
            "tag": {"tokens": words, "tags": ["B-N" if "o" in word else "O" for word in words]},
            "embed": {"anchor": f"{number} {text}", "positive": f"{text} {number}"},
            "rerank": {"query": "why", "passage": text, "label": label},
        }
        rows.append(kinds.get(task))
    data = TEXT if task == "masked_lm" else save_rows(tmp_path / "rows.jsonl", rows)
    return GPT | {
        "model": BERT | keys | ({"disable_nsp": True} if task == "masked_lm" else {}),
        "objective": {"name": task},
        "train_input": {"data_dir": str(data), "batch_size": 5},
        "runconfig": {"max_steps": 3},
    }


@pytest.mark.parametrize("task", ["masked_lm", "classify"], ids=["padded", "packed"])
@pytest.mark.parametrize(
    "keys",
    [
        MPNET,
        MPNET | {"relative_buckets": 10, "relative_max_distance": 13},
        DEBERTA,
        {"relative_attention": "disentangled", "relative_max_distance": 6},
    ],
)
def test_the_loss_is_numpys(job, tmp_path, task, keys):
    keys = params(task, tmp_path, **keys)
    done = job(keys).run("--save_stream=3", "--checkpoint_steps=2")
    expected = Bert(keys["model"], done.tensors(2)).loss(done.batches()[2])
    assert done.column("loss")[2] == approx(expected, abs=1e-4)


@FAMILIES
@pytest.mark.parametrize("task", TASKS)
def test_the_split_and_a_resume_change_nothing(job, tmp_path, task, family):
    keys = params(task, tmp_path, **family, **DROPOUT)
    whole = job(keys).run()
    assert job(keys).run("--max_steps=1").run().bits() == whole.bits()
    for flags in (["--num_replicas=2"], ["--backend", PRIMITIVES, "--micro_batch_size=2"]):
        assert job(keys).run(*flags).column("loss") == approx(whole.column("loss"), abs=1e-4)


def test_an_adapters_dropout_on_the_relative_embeddings_ignores_the_split(job, tmp_path):
    exported(job, tmp_path, DEBERTA)
    model = {"pretrained": str(tmp_path / "base"), "lora_params": {"r": 2, "dropout": 0.5}}
    keys = params("classify", tmp_path) | {"model": model}
    whole, split = job(keys).run(), job(keys).run("--micro_batch_size=2")
    assert split.column("grad_norm") == approx(whole.column("grad_norm"), rel=1e-5)


@FAMILIES
def test_threads_that_share_a_head_change_no_bit(job, tmp_path, family):
    keys = params("masked_lm", tmp_path, **family, **DROPOUT, num_heads=1)
    sizes = {"model__max_position_embeddings": 200, "train_input__batch_size": 1}
    one, three = (job(keys, **sizes).run(env={"OMP_NUM_THREADS": count}) for count in "13")
    assert one.bits() == three.bits()


@FAMILIES
@pytest.mark.parametrize("backend", ["hpu", "wse", STANDIN], ids=["hpu", "wse", "cuda"])
@pytest.mark.parametrize("task", ["masked_lm", "classify"], ids=["padded", "packed"])
def test_each_backend_gives_the_same_losses(job, tmp_path, task, backend, family):
    if backend == STANDIN and not STANDIN.exists():
        pytest.skip("no CUDA toolkit")
    keys = params(task, tmp_path, **family, **DROPOUT, num_hidden_layers=1)
    flags = ["--backend", backend, *["--set=standin.check=never"] * (backend == STANDIN)]
    expected = job(keys).run().column("loss")
    assert job(keys).run(*flags).column("loss") == approx(expected, abs=1e-4)


@FAMILIES
@pytest.mark.parametrize("backend", ["cpu", STANDIN], ids=["cpu", "cuda"])
def test_mixed_precision_and_recompute_stay_near(job, tmp_path, backend, family):
    """On cuda this is flash attention, between merged matmuls."""
    if backend == STANDIN and not STANDIN.exists():
        pytest.skip("no CUDA toolkit")
    keys = params("classify", tmp_path, **family, hidden_size=16, num_heads=2)
    flags = ["--backend", backend, *["--set=standin.check=never"] * (backend == STANDIN)]
    done = job(keys).run(*flags, "--mixed_precision", "--set=runconfig.recompute=true")
    assert "slow kernel" not in done.last.stderr
    assert done.column("grad_norm") == approx(job(keys).run().column("grad_norm"), rel=0.05)


def exported(job, tmp_path, family, task="classify", **changes):
    """A run of pre-training, and a job that starts from its export, with changes to config.json."""
    folder, done = tmp_path / "base", job(params("masked_lm", tmp_path, **family)).run()
    trainhost("export", done.dir, "--to", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return done, job(params(task, tmp_path) | {"model": {"pretrained": str(folder)}})


def weights(done, *step):
    return {name: bits for name, bits in done.bits(*step).items() if name.startswith("model/")}


@FAMILIES
def test_an_export_comes_back_whole(job, tmp_path, family):
    base, again = exported(job, tmp_path, family, "masked_lm")
    assert weights(again.run("--save_initial_checkpoint"), 0) == weights(base)
    assert again.resolved()["model"].items() >= family.items()


def test_debertas_masked_word_head_is_found_under_microsofts_names(job, tmp_path):
    base, again = exported(job, tmp_path, DEBERTA, "masked_lm", pos_att_type=["c2p", "p2c"])
    file, tensors = tmp_path / "base" / "model.safetensors", {}
    for name, tensor in load_file(file).items():
        theirs = name.replace("cls.predictions", "lm_predictions.lm_head")
        tensors[theirs.replace(".transform", "")] = tensor
    model = {"pretrained": str(file.parent), "lora_params": {"r": 2}}
    adapted = params("masked_lm", tmp_path) | {"model": model}
    trainhost("export", job(adapted).run().dir, "--to", tmp_path / "usual", "--adapter")
    save_file(tensors, file)
    assert weights(again.run("--save_initial_checkpoint"), 0) == weights(base)
    command = ["export", job(adapted).run().dir, "--to", tmp_path / "tuned"]
    assert "does not load its lm_predictions" in trainhost(*command, "--adapter", status=2).stderr
    trainhost(*command)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        (MPNET, "relative_attention_num_buckets", 64),
        (MPNET, "pad_token_id", 0),
        (DEBERTA, "conv_kernel_size", 3),
        (DEBERTA, "relative_attention", False),
        (DEBERTA, "share_att_key", False),
        (DEBERTA, "norm_rel_ebd", "none"),
        (DEBERTA, "pos_att_type", "c2p"),
        (DEBERTA, "pos_att_type", None),
        (DEBERTA, "embedding_size", 4),
        (DEBERTA, "attention_head_size", 3),
    ],
)
def test_a_config_that_is_not_implemented_is_refused_by_key(job, tmp_path, family, key, value):
    said = exported(job, tmp_path, family, **{key: value})[1].refused()
    assert "config.json" in said and key in said and "implemented" in said


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"relative_buckets": 8}, "relative_buckets"),
        (MPNET | {"relative_buckets": 7}, "relative_buckets"),
        (DEBERTA | {"relative_max_distance": 5}, "relative_max_distance"),
    ],
)
def test_buckets_that_cannot_be_are_refused(job, tmp_path, keys, named):
    assert f"model.{named}" in job(params("classify", tmp_path, **keys)).refused()


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [(MPNET, "relative_buckets", 8), (DEBERTA, "position_embedding_type", "alibi")],
)
def test_an_export_refuses_what_their_class_lacks(job, tmp_path, family, key, value):
    done = job(params("masked_lm", tmp_path, **family | {key: value})).run()
    assert key in trainhost("export", done.dir, "--to", tmp_path / "out", status=2).stderr
