"""BERT's masking, padding and start from another run. tests/peer checks the numbers."""

import numpy as np
import pytest
from harness import GPT, PRIMITIVES, TEXT, trainhost
from pytest import approx

OPEN, SEPARATOR, MASK = 2, 3, 26
MODEL = GPT["model"] | {"name": "bert", "max_position_embeddings": 43, "initializer_range": 0.3}
BERT = GPT | {"model": MODEL}
FIELDS = ("input_ids", "token_type_ids", "labels", "masked_lm_mask")


@pytest.fixture
def numbers(tmp_path):
    """A text in which any five bytes tell where they are."""
    path = tmp_path / "numbers.txt"
    path.write_text("".join(f"{n:04} " for n in range(1601)))
    return path


def samples(job, path, epochs=1, **changes):
    data = {"data_dir": str(path), "batch_size": 200, "drop_last": False, "shuffle": False}
    done = job(BERT | {"train_input": data}, **changes)
    done.run("--max_steps", epochs, "--save_stream", epochs)
    return done, *(np.concatenate(done.stream(field)) for field in FIELDS)


def test_a_sample_is_two_texts_and_the_second_follows_or_is_from_elsewhere(job, numbers):
    done, ids, types, labels, masked = samples(job, numbers)
    text, is_random = numbers.read_bytes(), done.stream("next_sentence_label")[0]
    for index, row in enumerate(np.where(masked == 1, labels, ids)):
        first, second, rest = bytes(row[1:].astype(np.uint8)).split(bytes([SEPARATOR]))
        assert row[0] == OPEN and rest == b"" and first and second in text
        assert types[index].tolist() == [0] * (len(first) + 2) + [1] * (len(second) + 1)
        assert text[40 * index :].startswith(first)
        follows = text[40 * index :].startswith(first + second)
        assert follows != is_random[index] or len(second) < 5
    assert 0.4 < is_random.mean() < 0.6


def test_words_are_masked_80_10_10_and_afresh_each_epoch(job, numbers):
    _, ids, _, labels, masked = samples(job, numbers, epochs=4)
    assert (masked.sum(1) == round(43 * 0.15)).all()
    assert not np.isin(labels[masked == 1], [OPEN, SEPARATOR]).any()
    shown, true = ids[masked == 1], labels[masked == 1]
    assert ((shown == MASK).mean(), (shown == true).mean()) == approx((0.8, 0.1), abs=0.02)
    assert (masked[:200] != masked[200:400]).any(1).all()
    assert masked[:, 1:-1].mean(0) == approx(6 / 41, abs=0.05)


def test_without_nsp_a_sample_is_one_text(job, numbers):
    keys = {"train_input__masked_lm_prob": 0.5, "train_input__max_predictions_per_seq": 9}
    done, ids, types, labels, masked = samples(job, numbers, model__disable_nsp=True, **keys)
    texts = np.where(masked == 1, labels, ids)[:, 1:-1].astype(np.uint8)
    assert numbers.read_bytes().startswith(texts.tobytes()) and not types.any()
    assert (masked.sum(1) == 9).all()
    assert not any("pooler" in name or "segments" in name for name in done.tensors())


def test_evaluation_masks_the_same_words_each_time_and_a_resume_gives_the_same_bits(job):
    evaluated = BERT | {"eval_input": {"data_dir": str(TEXT)}}
    whole, broken = job(evaluated).run(), job(evaluated).run("--max_steps=4").run()
    assert whole.bits() == broken.bits()
    first, second = whole.run("--mode=eval").results()[-2:]
    assert first == second and {"accuracy", "perplexity", "nsp_accuracy"} < first.keys()


@pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
def test_a_batch_with_no_masked_token_has_no_nan(job, tmp_path, backend):
    (tmp_path / "special").write_bytes(bytes([SEPARATOR]) * 999)
    keys = {"model__disable_nsp": True, "model__dynamic_mlm_scale": True}
    done = job(BERT, train_input__data_dir=str(tmp_path / "special"), **keys)
    assert done.run("--backend", backend, "--max_steps=2").column("loss") == [0, 0]


@pytest.mark.parametrize("name", ["bert", "bert/classifier", "bert/qa"])
def test_rows_of_padding_and_the_backend_change_nothing(job, name):
    """Five rows in twos leave a row that is masked throughout."""

    def losses(*flags, **changes):
        keys = {"model__name": name, "train_input__data_processor": "SyntheticDataProcessor"}
        keys["model__vocab_size"] = 100
        return job(BERT, **keys, **changes).run("--max_steps=3", *flags).column("loss")

    whole = losses()
    assert whole == approx(losses(train_input__micro_batch_size=2), rel=1e-5)
    assert whole == approx(
        losses("--backend", PRIMITIVES, train_input__micro_batch_size=2), rel=1e-4
    )


def table(tmp_path, **keys):
    rows = "".join(f"{'ab'[n % 2] * (1 + n % 7)},{'ab'[n % 2]}\n" for n in range(20))
    (tmp_path / "rows.csv").write_text("text,label\n" + rows)
    data = {"data_processor": "TableDataProcessor", "data_dir": str(tmp_path / "rows.csv")}
    return BERT | {"model": MODEL | {"name": None}, "train_input": data | {"batch_size": 5} | keys}


def test_packed_rows_with_dropout_depend_on_neither_padding_nor_the_split(job, tmp_path):
    def losses(*flags, **keys):
        return job(table(tmp_path, **keys)).run(*flags).column("loss")

    whole = losses()
    assert whole == losses(max_sequence_length=9)
    assert whole == approx(losses("--backend", PRIMITIVES, micro_batch_size=2), abs=1e-4)


def test_a_classifiers_embeddings_take_their_own_dropout_or_else_the_models(job, tmp_path):
    def first_loss(**keys):
        return job(table(tmp_path), **keys).run("--max_steps=1").column("loss")

    usual = first_loss(model__dropout_rate=0.3)
    assert usual == first_loss(model__dropout_rate=0.3, model__embedding_dropout_rate=0.3)
    assert usual != first_loss(model__dropout_rate=0.3, model__embedding_dropout_rate=0)


def test_a_second_phase_takes_longer_samples_and_a_classifier_takes_the_encoder(job, tmp_path):
    first = job(BERT, train_input__max_sequence_length=16).run()
    start = ["--checkpoint_path", first.dir, "--save_initial_checkpoint"]
    second = job(BERT).run(*start, "--load_checkpoint_states=model")
    classifier = job(table(tmp_path)).run(*start)
    assert "lacks model/classifier/weight" in classifier.last.stderr
    for done in (second, classifier):
        for name in ("model/embedding/positions", "model/pooler/weight"):
            assert done.bits(0)[name] == first.bits()[name]
    assert "another model" not in classifier.last.stderr
    other = job(table(tmp_path), model__num_heads=1)
    assert "another model: model.num_heads is" in other.refused(*start)


def test_keys_at_odds_with_the_model_are_refused(job):
    assert "past the vocabulary" in job(BERT, model__pad_token_id=999).refused()
    both = job(BERT, model__dynamic_mlm_scale=False, train_input__dynamic_mlm_scale=True)
    assert "set it once, as model.dynamic_mlm_scale" in both.refused()


@pytest.mark.parametrize(
    ("keys", "recognised"),
    [
        ({"encoder_nonlinearity": "gelu"}, "bert"),
        ({"preset": "bert-mini"}, "bert"),
        ({"encoder_nonlinearity": "gelu", "num_labels": 3}, "bert/classifier"),
        ({}, "gpt2"),
    ],
)
def test_the_model_is_recognised_from_its_keys(job, keys, recognised):
    model = GPT["model"] | {"name": None} | keys
    done = job(GPT | {"model": model}, train_input__data_processor="SyntheticDataProcessor")
    assert f"recognised {recognised} from" in done.run("--validate_only").last.stdout


@pytest.mark.parametrize(
    ("preset", "published"), [("bert-base", 110106428), ("bert-large", 336226108)]
)
def test_presets_have_the_published_sizes(job, preset, published):
    done = job(GPT | {"model": {"preset": preset}}, train_input__max_sequence_length=8)
    assert done.compiled()["parameters"] == published


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({}, "pooler_nonlinearity"),
        ({"disable_nsp": True, "mlm_nonlinearity": "relu"}, "mlm_nonlinearity"),
        ({"disable_nsp": True, "share_embedding_weights": False}, "share_embedding_weights"),
    ],
)
def test_an_export_refuses_what_the_class_cannot_express(job, tmp_path, keys, named):
    done = job(BERT | {"model": MODEL | keys}).run("--max_steps=1")
    assert named in trainhost("export", done.dir, "--to", tmp_path / "x", status=2).stderr


def test_keys_and_commands_for_another_kind_of_model_are_refused(job):
    assert "masks no words" in job(train_input__masked_lm_prob=0.2).refused()
    encoder = job(BERT).run().dir
    assert "nothing to predict" in trainhost("predict", encoder, TEXT, status=2).stderr
    assert "does not generate" in trainhost("generate", encoder, status=2).stderr
