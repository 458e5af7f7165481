"""`rerank`: its loss, its metrics, its split by query, and when it is meant. tests/peer checks it
against sentence-transformers."""

import csv
import json
import random
import re
from collections import defaultdict

import numpy as np
import pytest
from chats import save_rows
from harness import GPT, PRIMITIVES, fixture_plugin, previewed, trainhost
from pytest import approx
from safetensors.numpy import load_file
from transformers_in_numpy import Bert

SHAPE = {"hidden_size": 16, "num_heads": 2, "num_hidden_layers": 1, "filter_size": 24}
SHAPE |= {"max_position_embeddings": 24, "dropout_rate": 0, "attention_dropout_rate": 0}
ENCODER = SHAPE | {"name": "bert", "pooler_nonlinearity": "tanh", "initializer_range": 0.3}
STANDIN = fixture_plugin("backend-standin")


def judged(labels=(0, 0, 1), queries=8):
    """A query's rows do not stand together."""
    dice = random.Random(0)
    rows = [
        {"query": f"q{q}", "passage": f"{'ab'[n % 2] * (n + 1)} {q}", "label": dice.choice(labels)}
        for q in range(queries)
        for n in range(12 if q == 0 else 3)
    ]
    dice.shuffle(rows)
    return rows


@pytest.fixture
def params(tmp_path):
    data = {"data_dir": save_rows(tmp_path / "rows.jsonl", judged()), "batch_size": 6}
    sections = {"objective": {"name": "rerank"}, "train_input": data}
    return GPT | {"model": ENCODER, "runconfig": {"max_steps": 4}} | sections


@pytest.fixture
def published(job, params, tmp_path):
    """Params that start from an exported cross-encoder, and name no objective."""
    source = job(params, model__score_activation="linear").run()
    trainhost("export", source.dir, "--to", tmp_path / "base")
    del params["objective"]
    return params | {"model": {"pretrained": str(tmp_path / "base")}}


def scores(model, file, *flags):
    lines = trainhost("predict", model, file, *flags).stdout.splitlines()
    return np.array([json.loads(line)["score"] for line in lines])


def test_the_loss_is_binary_cross_entropy_with_soft_labels(job, params, tmp_path):
    save_rows(tmp_path / "rows.jsonl", judged([0, 0.25, 0.9, True, False]))
    done = job(params).run("--save_initial_checkpoint", "--save_stream=1")
    model, batch = Bert(ENCODER, done.tensors(0)), done.batches()[0]
    chance = 1 / (1 + np.exp(-model.linear("classifier", model.pool(model(batch)))))
    labels = batch["labels"]
    assert ((labels > 0) & (labels < 1)).any()
    expected = -(labels * np.log(chance) + (1 - labels) * np.log(1 - chance)).mean()
    assert done.column("loss")[0] == approx(expected, abs=1e-5)


@pytest.mark.parametrize("labels", [(0, 0, 1), (0, 0.2, 0.7, 1)])
def test_metrics_are_means_over_the_queries_that_have_a_relevant_passage(
    job, params, tmp_path, labels
):
    rows = judged(labels) + [{"query": "none", "passage": p, "label": 0} for p in "xy"]
    file = save_rows(tmp_path / "dev.jsonl", rows)
    done = job(params, eval_input__data_dir=file, model__score_activation="linear").run()
    by_query, expected = defaultdict(list), defaultdict(list)
    for row, score in zip(rows, scores(done.dir, file), strict=True):
        by_query[row["query"]].append((score, row["label"]))
    for pairs in by_query.values():
        gains = np.array([label for _, label in sorted(pairs, reverse=True)])
        discounts, ranks = 1 / np.log2(np.arange(2, 12)), np.flatnonzero(gains >= 0.5) + 1
        found, ideal = (g[:10] @ discounts[: len(g)] for g in (gains, np.sort(gains)[::-1]))
        if ideal:
            expected["ndcg@10"].append(found / ideal)
        if len(ranks):
            expected["mrr@10"].append((ranks[0] <= 10) / ranks[0])
            expected["map"].append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    result = done.metrics("eval")[-1]
    assert len(expected) == 3
    for name, values in expected.items():
        assert 0 < result[name] < 1 and result[name] == approx(np.mean(values), abs=1e-6)


def test_a_split_keeps_a_querys_rows_together_across_files(job, params, tmp_path):
    rows = judged(queries=20)
    files = [save_rows(tmp_path / f"{n}.jsonl", rows[n * 35 : n * 35 + 35]) for n in range(2)]
    done = job(params, train_input__data_dir=files, train_input__validation_split=0.25)
    trained = [sample["row"] for sample in previewed(done)]
    queries = {rows[number]["query"] for number in trained}
    assert len(queries) == 15
    assert trained == [number for number, row in enumerate(rows) if row["query"] in queries]
    assert done.run().metrics("eval")[-1]["samples"] == len(rows) - len(trained)


def test_predict_gives_the_sigmoid_unless_the_model_says_otherwise(job, params, tmp_path):
    file = params["train_input"]["data_dir"]
    usual, linear = job(params).run(), job(params, model__score_activation="linear").run()
    logits = scores(linear.dir, file)
    assert scores(usual.dir, file) == approx(1 / (1 + np.exp(-logits)), abs=1e-6)
    for name, done in {"usual": usual, "linear": linear}.items():
        trainhost("export", done.dir, "--to", tmp_path / name)
        assert scores(tmp_path / name, file) == approx(scores(done.dir, file), abs=1e-6)
    trainhost("predict", linear.dir, file, "--output", tmp_path / "scored.csv")
    table = list(csv.DictReader((tmp_path / "scored.csv").open(encoding="utf-8-sig")))
    assert list(table[0]) == ["query", "passage", "label", "score"]
    assert [float(row["score"]) for row in table] == approx(logits)


def test_an_export_cuts_pairs_where_the_training_did(job, params, tmp_path):
    file = params["train_input"]["data_dir"]
    done = job(params, train_input__max_sequence_length=9).run()
    trainhost("export", done.dir, "--to", tmp_path / "tuned")
    assert scores(tmp_path / "tuned", file) == approx(scores(done.dir, file), abs=1e-6)
    whole = scores(tmp_path / "tuned", file, "--max_sequence_length=24")
    assert whole != approx(scores(done.dir, file), abs=1e-6)


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize(
    "names", [("query", "passage"), ("sentence1", "sentence2"), ("question", "sentence"), "ab"]
)
def test_a_published_head_is_kept_for_labels_of_0_and_1(job, published, tmp_path, marked, names):
    base = tmp_path / "base"
    rows = [{names[0]: r["query"], names[1]: r["passage"], "label": r["label"]} for r in judged()]
    published["train_input"]["data_dir"] = file = save_rows(tmp_path / "named.jsonl", rows)
    if names == "ab":
        published["train_input"]["text_columns"] = list(names)
    if not marked:  # transformers alone wrote it
        config = json.loads((base / "config.json").read_text())
        del config["sentence_transformers"], config["sbert_ce_default_activation_function"]
        (base / "config.json").write_text(json.dumps(config))
        (base / "modules.json").unlink()
    done = job(published).run("--save_initial_checkpoint")
    assert "it is rerank" in done.log() and done.last.stderr == ""
    head = load_file(base / "model.safetensors")["classifier.weight"]
    assert (done.tensors(0)["model/classifier/weight"] == head).all()
    assert done.log().count("named.jsonl has") == 1
    assert "it is rerank" in done.run("--max_steps=5").log() and "classify" not in done.log()
    assert len(scores(done.dir, file)) == len(scores(base, tmp_path / "rows.jsonl")) == len(rows)
    moved = (tmp_path / "named.jsonl").rename(tmp_path / "dev.jsonl")
    evaluated = job(published, eval_input__data_dir=str(moved))
    evaluated.run("--mode=eval", "--checkpoint_path", done.dir)
    assert "map" in evaluated.metrics("eval")[-1]


def test_a_run_that_took_0_and_1_as_classes_goes_on_so(job, published, tmp_path):
    rows = [{"sentence1": f"a{n}", "sentence2": "b", "label": n % 2} for n in range(8)]
    save_rows(tmp_path / "rows.jsonl", rows)
    first = job(published, objective__name="classify").run("--max_steps=2")
    trainhost("train", job(published).file, "-o", first.dir)
    assert len(first.tensors(4)["model/classifier/weight"]) == 2


def test_queries_with_one_passage_each_have_no_rank_metrics(job, params, tmp_path):
    rows = [{"query": f"a{n}", "passage": "b", "label": n % 2} for n in range(8)]
    done = job(params, eval_input__data_dir=save_rows(tmp_path / "dev.jsonl", rows)).run()
    assert "loss" in done.metrics("eval")[-1] and "map" not in done.metrics("eval")[-1]


def test_rows_keep_their_tokens_and_order_on_any_threads(job, params, tmp_path):
    rows = [{"query": f"q{n // 2}", "passage": str(n), "label": n % 2} for n in range(9000)]
    save_rows(tmp_path / "rows.jsonl", rows)
    changes = {"train_input__shuffle": True, "train_input__batch_size": 50}
    done = job(params, **changes).run("--save_stream=4", env={"OMP_NUM_THREADS": "3"})
    seen = []
    for batch in done.batches():
        for ids, label in zip(batch["input_ids"], batch["labels"], strict=True):
            query, n = re.findall(r"\d+", bytes(int(i) if i < 128 else 0 for i in ids).decode())
            assert divmod(int(n), 2) == (int(query), label)
            seen.append(int(n))
    assert len(set(seen)) == 200 and max(seen) > 8192


def test_other_columns_still_make_a_classifier_of_a_cross_encoder(job, published, tmp_path):
    rows = [{"sentence1": "a", "sentence2": w, "label": w} for w in ("no", "yes")] * 4
    file = save_rows(tmp_path / "rows.jsonl", rows)
    done = job(published).run()
    assert "it is classify" in done.log() and len(done.tensors()["model/classifier/weight"]) == 2
    assert '"label"' in trainhost("predict", tmp_path / "base", file).stdout
    again = job(published, objective__name="rerank", runconfig__checkpoint_path=str(done.dir))
    save_rows(tmp_path / "rows.jsonl", judged())
    assert len(again.run().tensors()["model/classifier/weight"]) == 1


@pytest.mark.parametrize("model", [ENCODER, SHAPE | {"name": "gpt2"}], ids=["encoder", "decoder"])
def test_the_columns_imply_the_objective(job, params, tmp_path, model):
    del params["objective"]
    model = {key: value for key, value in model.items() if key != "pooler_nonlinearity"}
    first = job(params | {"model": model}).run()
    assert "it is rerank" in first.log()
    rows = [{"q": r["query"], "p": r["passage"], "y": r["label"]} for r in judged()]
    save_rows(tmp_path / "rows.jsonl", rows)
    names = {"query": "q", "passage": "p", "label": "y"}
    mapped = job(params | {"model": model}, train_input__columns=names).run()
    assert mapped.column("loss") == first.column("loss")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"label": 3}, 'rows.jsonl:5: the label "3" is not a number from 0 to 1'),
        ({"label": "yes"}, 'rows.jsonl:5: the label "yes" is not a number from 0 to 1'),
        ({"label": [0, 1]}, "rows.jsonl:5: 2 labels, but a reranker takes one"),
        ({"label": 1}, "rows.jsonl:1: all rows have the same label as this one; add irrelevant"),
    ],
)
def test_labels_that_cannot_be_learned_are_refused(job, params, tmp_path, change, said):
    rows = judged([1])
    rows[4] |= change
    save_rows(tmp_path / "rows.jsonl", rows)
    assert said in job(params).refused()


def test_a_row_that_lacks_its_passage_is_skipped(job, params, tmp_path):
    rows = judged()
    rows[2]["passage"] = None
    save_rows(tmp_path / "rows.jsonl", rows)
    done = job(params)
    assert 2 not in [sample["row"] for sample in previewed(done)]
    assert "1 with no text" in done.log() and "rows.jsonl:3" in done.log()


def test_one_text_or_one_query_to_split_is_refused(job, params, tmp_path):
    assert "is not a pair of texts" in job(params, train_input__text_columns="query").refused()
    save_rows(tmp_path / "rows.jsonl", judged(queries=1))
    assert "takes whole queries" in job(params, train_input__validation_split=0.2).refused()


@pytest.mark.parametrize(
    "flags",
    [
        ["--train_input.micro_batch_size=2"],
        ["--num_replicas=2"],
        ["--backend", PRIMITIVES],
        ["--backend=hpu"],
        ["--backend=wse"],
        pytest.param(
            ["--backend", STANDIN, "--set=standin.check=never"],
            marks=pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit"),
        ),
    ],
    ids=["micro-batches", "replicas", "primitives", "hpu", "wse", "cuda"],
)
def test_the_losses_are_the_same_everywhere(job, params, flags):
    expected = job(params).run().column("loss")
    assert job(params).run(*flags).column("loss") == approx(expected, abs=1e-4)


def test_a_resume_gives_the_same_bits(job, published):
    whole, parts = (job(published, model__dropout_rate=0.1) for _ in range(2))
    assert parts.run("--max_steps=2").run().bits() == whole.run().bits()


@pytest.mark.parametrize("best", [None, "ndcg@10", "map"])
def test_the_report_plots_the_best_metric_and_the_main_one(job, params, best):
    params["runconfig"] |= {"eval_frequency": 2} | ({"best_metric": best} if best else {})
    done = job(params, eval_input__data_dir=params["train_input"]["data_dir"]).run()
    charts = re.findall("<h2>Evaluation (.*?)</h2>", (done.dir / "report.html").read_text())
    assert charts == (["map", "ndcg@10"] if best == "map" else ["ndcg@10"])


def test_predict_scores_a_row_of_blank_cells_but_not_an_empty_line(job, params, tmp_path):
    model, file = job(params).run().dir, tmp_path / "blank.csv"
    pairs = [("a", ""), ("", ""), ("a", "b"), ("", "")]
    file.write_text("query,passage\na,\n,\n\na,b\n,\n")
    same = save_rows(tmp_path / "same.jsonl", [{"query": q, "passage": p} for q, p in pairs])
    assert list(scores(model, file)) == list(scores(model, same)) and len(scores(model, file)) == 4


def test_advice_on_columns_speaks_of_queries_and_passages(job, params, tmp_path):
    model, file = job(params).run().dir, tmp_path / "named.csv"
    said = trainhost("predict", model, input="hello\n", status=2).stderr
    assert "query,passage" in said and "delimiter" not in said
    file.write_text("Asked,Candidate,Relevant\na,b,1\na,c,0\n")
    said = job(params, train_input__data_dir=str(file)).refused()
    assert "columns: {query: NAME, passage: NAME, label: NAME}" in said
    assert "[query, passage, label]" in said and "label_column" not in said
    trainhost("init", "rerank", cwd=tmp_path)
    assert re.search(r"# columns: \{query: .*, label: ", (tmp_path / "params.yaml").read_text())
