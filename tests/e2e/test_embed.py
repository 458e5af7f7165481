"""The objective embed and its data, against NumPy. tests/peer has sentence-transformers."""

import csv
import json
import random
from itertools import chain

import h5py
import numpy as np
import pytest
from harness import GPT, PRIMITIVES, fixture_plugin, previewed, trainhost, with_base
from pytest import approx
from transformers_in_numpy import Bert, Gpt, log_softmax

OPEN, SEPARATOR = 2, 3
LENGTH = 24
SHAPE = GPT["model"] | {"max_position_embeddings": LENGTH, "initializer_range": 0.3}
SHAPE |= {"num_hidden_layers": 1, "name": "bert"}
STILL = {"dropout_rate": 0, "attention_dropout_rate": 0}
STANDIN = fixture_plugin("backend-standin")


def texts(count, seed=0):
    dice = random.Random(seed)
    return [f"{n}" + "".join(dice.choices("abcdef ", k=dice.randint(1, 12))) for n in range(count)]


def pairs(count=12, negatives=0):
    """Row n has n % (negatives + 1) hard negatives."""
    spare = iter(texts(count * negatives, 3))
    return [
        {"anchor": a, "positive": b}
        | ({"negatives": [next(spare) for _ in range(n % (negatives + 1))]} if negatives else {})
        for n, (a, b) in enumerate(zip(texts(count, 1), texts(count, 2), strict=True))
    ]


def scored(count=12):
    return [
        {"sentence1": row["anchor"], "sentence2": row["positive"], "score": n * 7 % 5 / 4}
        for n, row in enumerate(pairs(count))
    ]


def repeats():
    """A shared positive, an anchor with two, and texts that come again in another role."""
    rows = pairs(12, 2)
    rows[1]["positive"] = rows[0]["positive"]
    rows[3]["anchor"] = rows[2]["anchor"]
    rows[4]["negatives"] = [rows[3]["positive"], rows[4]["positive"]]
    rows[5]["negatives"] = [rows[0]["anchor"]]
    rows[9]["positive"] = rows[0]["positive"]
    return rows


@pytest.fixture
def write(tmp_path):
    def write_rows(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    return write_rows


@pytest.fixture
def params(write):
    def make(rows, evaluated=None, **model):
        data = {"data_dir": write(rows), "batch_size": 7, "shuffle": False, "drop_last": False}
        return {
            "model": SHAPE | model,
            "objective": {"name": "embed"},
            "optimizer": GPT["optimizer"],
            "train_input": data,
            "eval_input": {"data_dir": write(evaluated or rows[::-1], "dev.jsonl")},
            "runconfig": {"max_steps": 3},
        }

    return make


class Hidden(Gpt):
    def logits(self, x, *names):
        return x


def embed(keys, weights, text, prompt=""):
    decodes = keys["name"] != "bert"
    text = (prompt + text).lower() if keys.get("lower_case") else prompt + text
    ids = list(text.encode())
    ids = np.array([ids[:LENGTH] if decodes else [OPEN, *ids[: LENGTH - 2], SEPARATOR]])
    batch = {"input_ids": ids, "token_type_ids": 0 * ids, "attention_mask": np.ones(ids.shape)}
    states = (Hidden(keys, weights)(ids) if decodes else Bert(keys, weights)(batch))[0]
    skipped = len(prompt) + (not decodes) if prompt and not keys.get("pool_prompt", True) else 0
    states, places = states[skipped:], np.arange(skipped, len(states)) + 1
    x = {
        "mean": states.mean(0),
        "cls": states[0],
        "last": states[-1],
        "max": states.max(0),
        "weighted_mean": places @ states / places.sum(),
        "mean_sqrt_length": states.sum(0) / np.sqrt(len(states)),
    }[keys.get("pooling", "last" if decodes else "mean")]
    for n in range(len(keys.get("dense_sizes", []))):
        x = np.tanh(weights[f"model/dense/{n}/weight"] @ x + weights[f"model/dense/{n}/bias"])
    return unit(x) if keys.get("normalize") else x


def unit(x):
    return x / np.linalg.norm(x)


def encoders(keys, weights, size=None):
    """For queries and for passages, as the loss compares them."""
    prompts = keys.get("prompts", {})
    own = {name.replace("/second/", "/"): v for name, v in weights.items() if "/second/" in name}
    finish = unit if keys.get("similarity") != "dot" else lambda x: x
    return (
        lambda text: finish(embed(keys, weights, text, prompts.get("query", ""))[:size]),
        lambda text: finish(embed(keys, own or weights, text, prompts.get("document", ""))[:size]),
    )


def picking_loss(links, candidates, encode_left, encode_right, scale):
    """Each link's left text picks its right one. Other right answers are not among its choices."""
    vectors = {text: encode_right(text) for text in candidates}
    losses = []
    for left, right in links:
        right_too = {left} | {b for a, b in links if a == left}
        choices = [right] + [text for text in candidates if text not in right_too]
        losses.append(
            -log_softmax(scale * np.stack([vectors[c] for c in choices]) @ encode_left(left))[0]
        )
    return np.mean(losses)


def loss_of(keys, weights, rows):
    total, scale = 0, keys.get("scale", 1 if keys.get("similarity") == "dot" else 20)
    for size in keys.get("dimensions", [None]):
        query, passage = encoders(keys, weights, size)
        if "score" in rows[0]:
            s = [(scale * query(r["sentence1"]) @ query(r["sentence2"]), r["score"]) for r in rows]
            total += np.log1p(sum(np.exp(a - b) for a, x in s for b, y in s if x < y))
            continue
        links = [(row["anchor"], row["positive"]) for row in rows]
        each = [[row["positive"], *row.get("negatives", [])] for row in rows]
        share = 1 / (1 + max(map(len, each))) if keys.get("symmetric") else 0
        total += (1 - share) * picking_loss(links, list(chain(*each)), query, passage, scale)
        if share:
            back = [link[::-1] for link in links]
            total += share * picking_loss(back, [a for a, _ in links], passage, query, scale)
    return total


def require_step(done, keys, step, rows, name="model/block/0/ffn/up/weight"):
    """The step was one of SGD at the rate 1, so it shows the gradient."""
    before = done.tensors(step)
    assert done.column("loss")[step] == approx(loss_of(keys, before, rows), abs=1e-4)
    gradient = (before[name] - done.tensors(step + 1)[name]).astype(float)
    size = np.linalg.norm(gradient)
    up, down = (
        loss_of(keys, before | {name: before[name] + h * gradient / size}, rows)
        for h in (1e-5, -1e-5)
    )
    assert (up - down) / 2e-5 == approx(size, rel=2e-3)


SGD = {"optimizer": {"optimizer_type": "SGD", "learning_rate": 1.0}}
EVERY_STEP = ["--save_initial_checkpoint", "--checkpoint_steps=1"]
PROMPTS = {"prompts": {"query": "Q: ", "document": "Doc: "}}
CASES = {
    "pairs": (pairs(), {}),
    "repeats": (repeats(), {"pooling": "cls", "dimensions": [16, 5], "scale": 7}),
    "scored": (scored(), {"pooling": "max", "dimensions": [4, 16]}),
    "prompts": (pairs(12, 1), PROMPTS | {"pool_prompt": False, "pooling": "weighted_mean"}),
    "dense": (pairs(), {"dense_sizes": [9, 6], "normalize": True, "lower_case": True} | PROMPTS),
    "decoder": (pairs(12, 1), {"name": "gpt2"}),
    "dot": (repeats(), {"similarity": "dot", "pooling": "mean_sqrt_length", "scale": 0.05}),
    "two-encoders": (repeats(), {"separate_encoders": True, "symmetric": True}),
}


# ---- The loss


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_its_gradient_are_numpys(job, params, case):
    rows, keys = CASES[case]
    given = params(rows, **STILL, **keys) | SGD
    done = job(given).run(*EVERY_STEP, "--max_steps=1", "--set=train_input.micro_batch_size=3")
    require_step(done, given["model"], 0, rows[:7])
    batches = rows[::-1][:7], rows[::-1][7:]
    expected = sum(len(b) * loss_of(given["model"], done.tensors(), b) for b in batches) / 12
    assert done.column("loss", "eval") == approx([expected], abs=1e-4)


SPLITS = {
    "micro-batches": [
        "--set=train_input.micro_batch_size=2",
        "--set=eval_input.micro_batch_size=3",
    ],
    "replicas": ["--num_replicas=3"],
    "primitives": ["--backend", PRIMITIVES],
    "hpu": ["--backend=hpu"],
    "wse": ["--backend=wse"],
    "cuda": ["--backend", STANDIN, "--set=standin.check=never"],
}


@pytest.mark.parametrize(
    ("case", "split"),
    [("repeats", split) for split in SPLITS]
    + [("scored", "replicas"), ("two-encoders", "micro-batches"), ("prompts", "primitives")],
)
def test_a_run_with_dropout_is_the_same_however_it_is_split(job, params, case, split):
    if split == "cuda" and not STANDIN.exists():
        pytest.skip("no CUDA toolkit")
    given = params(CASES[case][0], **CASES[case][1])
    whole, other = job(given).run(), job(given).run(*SPLITS[split])
    assert other.column("loss") == approx(whole.column("loss"), abs=1e-4)
    for name in ("loss", "spearman" if case == "scored" else "ndcg@10"):
        assert other.column(name, "eval") == approx(whole.column(name, "eval"), abs=1e-4)


def test_bf16_still_tells_the_texts_of_a_large_batch_apart(job, params):
    """Places and hashes are fp32 numbers that bf16 could not hold."""
    rows = [{"anchor": f"{n}?", "positive": f"{n // 150}!"} for n in range(300)]
    given = params(rows, **STILL, scale=0.01)
    done = job(
        given, train_input__batch_size=300, model__mixed_precision=True, cpu__bf16="emulated"
    )
    assert done.run("--max_steps=1").column("loss") == approx([np.log(151)], abs=1e-3)


def test_a_batch_of_thousands_takes_its_scores_in_blocks(job, params):
    rows = [{"anchor": f"{n}?", "positive": f"{n % 1500}!"} for n in range(1600)]
    given = params(rows, rows[:2], **STILL)
    done = job(given, train_input__batch_size=1600).run("--max_steps=1", *EVERY_STEP)
    query, passage = encoders(given["model"], done.tensors(0))
    a, b = (
        np.stack([f(r[c]) for r in rows]) for f, c in ((query, "anchor"), (passage, "positive"))
    )
    apart = np.subtract.outer(np.arange(1600), np.arange(1600))
    scores = np.where(abs(apart) == 1500, -np.inf, 20 * a @ b.T)
    assert done.column("loss") == approx([-np.diag(log_softmax(scores)).mean()], abs=1e-4)


def test_only_a_batch_that_is_split_runs_the_model_twice(job, params, tmp_path):
    def programs(*flags):
        job(params(pairs())).run("--compile_only", "--dump_graph", tmp_path / "graph.txt", *flags)
        return (tmp_path / "graph.txt").read_text()

    assert "contrast" not in programs()
    assert "contrast" in programs("--set=train_input.micro_batch_size=4")


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_a_resume_gives_the_same_bits(job, params, lora):
    given = params(repeats(), dense_sizes=[8], **({"lora_params": lora} if lora else {}))
    given = with_base(job, given)
    given["train_input"] |= {"micro_batch_size": 4, "shuffle": True}
    whole, broken = job(given).run(), job(given).run("--max_steps=1").run()
    assert whole.bits() == broken.bits()
    moments = [name for name in whole.tensors() if name.startswith("optimizer/")]
    assert any("dense/0/weight" in name for name in moments)
    assert any("embedding/tokens" in name for name in moments) == (lora is None)


# ---- Metrics


def search_metrics(keys, weights, rows, corpus=(), size=None):
    query, passage = encoders(keys, weights, size)
    passages = sorted({*corpus, *(t for r in rows for t in [r["positive"], *r["negatives"]])})
    vectors, results = np.stack([passage(text) for text in passages]), []
    for anchor in {row["anchor"] for row in rows}:
        relevant = {row["positive"] for row in rows if row["anchor"] == anchor}
        hits = np.array(
            [passages[i] in relevant for i in np.argsort(-vectors @ query(anchor))[:10]]
        )
        gains = 1 / np.log2(np.arange(10) + 2)
        ndcg, first = hits @ gains / gains[: len(relevant)].sum(), hits / np.arange(1, 11)
        results.append([ndcg, first.max(), hits[0] / len(relevant), hits.sum() / len(relevant)])
    return dict(
        zip(("ndcg@10", "mrr@10", "recall@1", "recall@10"), np.mean(results, 0), strict=True)
    )


def test_anchors_search_the_distinct_passages_and_a_corpus(job, params, tmp_path):
    corpus = [*texts(10, 9), repeats()[0]["positive"]]
    (tmp_path / "corpus.txt").write_text("\n".join(corpus))
    given = params(scored(), repeats(), dimensions=[16, 4], **PROMPTS)
    done = job(given, eval_input__corpus=str(tmp_path / "corpus.txt"))
    done.run("--best_metric=ndcg@10")
    keys, weights, result = given["model"], done.tensors(), done.metrics("eval")[-1]
    expected = search_metrics(keys, weights, repeats(), corpus)
    expected["ndcg@10/4"] = search_metrics(keys, weights, repeats(), corpus, 4)["ndcg@10"]
    expected["loss"] = (
        sum(len(b) * loss_of(keys, weights, b) for b in (repeats()[:7], repeats()[7:])) / 12
    )
    assert {name: result[name] for name in expected} == approx(expected, abs=1e-4)
    assert (done.dir / "checkpoint_best.mdl").exists()


def test_an_evaluation_that_ends_before_its_corpus_says_so(job, params, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(texts(10, 9)))
    given = params(pairs(), [{"anchor": f"{n}?", "positive": f"{n}!"} for n in range(9)])
    given["eval_input"]["corpus"] = str(tmp_path / "corpus.txt")
    assert "only 7 of the 19 passages" in job(given).run("--eval_steps=1").log()
    assert "ended early" not in job(given).run().log()
    (tmp_path / "empty.csv").write_text("id,text\n")
    assert "has no passages" in job(given, eval_input__corpus=str(tmp_path / "empty.csv")).refused()


def test_scored_pairs_get_spearmans_correlation_with_ties(job, params):
    given = params(pairs(12, 2), scored())
    done = job(given).run()
    encode, _ = encoders(given["model"], done.tensors())
    found = np.array([encode(r["sentence1"]) @ encode(r["sentence2"]) for r in scored()])
    sides = found, np.array([row["score"] for row in scored()])
    ranks = [(x[:, None] > x).sum(1) + (x[:, None] == x).sum(1) / 2 for x in sides]
    assert done.column("spearman", "eval") == approx([np.corrcoef(ranks)[0, 1]], abs=1e-6)


# ---- Predictions


def test_predict_embeds_each_line_or_row_in_every_format(job, params, write, tmp_path):
    given = params(pairs(), normalize=True, **PROMPTS)
    done, lines = job(given).run(), [*texts(40), "", "text, with a comma", "x" * 99]
    (tmp_path / "lines.txt").write_text("\r\n".join(lines))

    def expected(prompt="", size=None):
        vectors = [unit(embed(given["model"], done.tensors(), t, prompt)[:size]) for t in lines]
        return approx(np.stack(vectors), abs=1e-5)

    def predict(file, *flags, **options):
        said = trainhost("predict", done.dir, file, *flags, **options).stdout
        return np.float32([json.loads(line)["embedding"] for line in said.splitlines()])

    plain = predict(tmp_path / "lines.txt")
    assert plain == expected()
    assert predict("-", "--prompt=Say: ", input="\n".join(lines)) == expected("Say: ")
    rows = write([{"id": n, "text": text} for n, text in enumerate(lines)], "texts.jsonl")
    assert predict(rows, "--prompt_name=query", "--truncate_dim=5") == expected("Q: ", 5)
    predict(rows, "--output", tmp_path / "out.npy")
    assert (np.load(tmp_path / "out.npy") == plain).all()
    predict(rows, "--output", tmp_path / "out.csv")
    table = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["text"] for row in table] == lines
    assert (np.float32([json.loads(row["embedding"]) for row in table]) == plain).all()
    for flag, message in {
        "--prompt_name=title": 'no prompt "title"',
        "--prompt=query": "--prompt_name query",
        "--truncate_dim=17": "more than the 16",
    }.items():
        assert message in trainhost("predict", done.dir, rows, flag, status=2).stderr


def test_predict_embeds_the_side_of_a_pair_that_the_prompt_is_for(job, params, write):
    given = params(pairs(), similarity="dot", **PROMPTS)
    done, rows = job(given).run(), write([{"anchor": "abc", "positive": "fed"}], "one.jsonl")
    query, passage = encoders(given["model"], done.tensors())
    for name, expected in {"query": query("abc"), "document": passage("fed")}.items():
        said = trainhost("predict", done.dir, rows, "--prompt_name", name)
        assert json.loads(said.stdout)["embedding"] == approx(expected, abs=1e-5)
        assert f'"{"anchor" if name == "query" else "positive"}" is embedded' in said.stderr
    assert "both anchor and positive" in trainhost("predict", done.dir, rows, status=2).stderr


def test_a_line_of_text_is_not_taken_for_a_header(job, params):
    done = job(params(pairs())).run()

    def predict(text, *flags, **options):
        return trainhost("predict", done.dir, *flags, input=text, **options)

    prose = "query, what is it\nwell, a line\n"
    assert predict(prose).stdout.count("\n") == 2
    assert predict("id,text\n1,a b\n").stdout == predict("a b\n").stdout
    either = "text,if you can\na b,c\n"
    assert "header or a text" in predict(either, status=2).stderr
    assert predict(either, "--delimiter=,").stdout == predict("a b\n").stdout
    assert predict(either, "--delimiter=none").stdout.count("\n") == 2


def test_predict_asks_which_of_two_encoders(job, params, write):
    given = params(pairs(), separate_encoders=True, similarity="dot")
    done, rows = job(given).run(), write([{"text": "abc"}], "one.jsonl")
    assert "two encoders" in trainhost("predict", done.dir, rows, status=2).stderr
    for name, encode in zip(
        ("query", "document"), encoders(given["model"], done.tensors()), strict=True
    ):
        said = trainhost("predict", done.dir, rows, "--prompt_name", name).stdout
        assert json.loads(said)["embedding"] == approx(encode("abc"), abs=1e-5)


# ---- Data


def test_the_objective_follows_from_the_columns_which_can_be_mapped(job, params, tmp_path):
    given = params(pairs())
    del given["objective"]
    assert "it is embed" in job(given).run().log()
    (tmp_path / "qa.csv").write_text("q,a,wrong,worse\nab,cd,e,f\ngh,ij,,k\n")
    columns = {"anchor": "q", "positive": "a", "negative_1": "wrong", "negative_2": "worse"}
    given["train_input"] |= {"data_dir": str(tmp_path / "qa.csv"), "columns": columns}
    samples = previewed(job(given, model__max_text_length=3))
    assert [bytes(s["ids"]) for s in samples] == [b"\2a\3\2c\3\2e\3\2f\3", b"\2g\3\2i\3\2k\3"]


def test_a_split_keeps_the_rows_of_an_anchor_together(job, params, write):
    rows = [pairs(10)[n % 10] | {"negative": f"{n}"} for n in range(40)]
    given = params(rows)
    del given["eval_input"]
    given["train_input"]["data_dir"] = [write(rows[:15], "a.jsonl"), write(rows[15:], "b.jsonl")]

    def taken(**keys):
        return [sample["row"] for sample in previewed(job(given, **keys))]

    trained = taken(train_input__validation_split=0.2)
    assert len(trained) == 32 and len({row % 10 for row in trained}) == 8
    done = job(given, train_input__validation_split=0.2).run()
    assert "2 distinct anchors search 10 distinct passages" in done.log()
    first, rest = (taken(train_input__data_subset=part) for part in ("0.0-0.3", "0.3-1.0"))
    assert sorted(first + rest) == list(range(40))
    assert len({row % 10 for row in first}) == 3 and len(first) == 12
    one = params([row | {"anchor": "a"} for row in rows])
    assert "takes whole anchors" in job(one, train_input__validation_split=0.2).refused()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*pairs(3), {"anchor": "a", "text": "b"}], "rows.jsonl:4: the row has neither anchor"),
        ([*pairs(3), {"anchor": "a", "positive": ["b"]}], "rows.jsonl:4: positive is a list"),
        (pairs(3) + scored(1), "rows.jsonl:4: the rows before have no score"),
        ([*scored(2), scored()[2] | {"score": "high"}], 'rows.jsonl:3: the score "high" is not'),
        ([*pairs(2), {"anchor": " ", "positive": "b"}], "rows.jsonl:3; fill it in"),
        ([row | {"positive": "b"} for row in pairs()], "rows.jsonl have the same positive"),
        ([row | {"score": 1} for row in scored()], "rows.jsonl have the same score"),
    ],
)
def test_bad_rows_are_refused_by_file_and_row(job, params, rows, message):
    assert message in job(params(rows, pairs())).refused()


def test_a_label_beside_a_positive_is_not_ignored(job, params):
    rows = [row | {"label": int(n != 2)} for n, row in enumerate(pairs())]
    said = job(params(rows)).refused()
    assert 'rows.jsonl:3: the label "0" would be ignored' in said
    assert "columns: {sentence1: anchor, sentence2: positive, score: label}" in said
    columns = {"sentence1": "anchor", "sentence2": "positive", "score": "label"}
    assert job(params(rows), train_input__columns=columns).run().column("spearman", "eval")
    job(params(rows[3:])).run()


def test_a_missing_corpus_is_named_by_its_key(job, params):
    for corpus in ("absent.txt", ["absent.txt"]):
        assert (
            "eval_input.corpus: absent" in job(params(pairs()), eval_input__corpus=corpus).refused()
        )


def test_texts_with_the_same_tokens_are_not_each_others_negatives(job, params):
    positives = ["same", "SAME", "x" * LENGTH + "1", "x" * LENGTH + "2"]
    rows = [{"anchor": f"{n}?", "positive": text} for n, text in enumerate(positives)]
    done = job(params(rows, **STILL, **PROMPTS, lower_case=True, scale=1e-4))
    assert done.run("--max_steps=1").column("loss") == approx([np.log(3)], abs=1e-3)


def test_a_batch_needs_negatives(job, params):
    triplets = [row | {"negative": "x"} for row in pairs()]
    said = job(params([*triplets[:2], *pairs(3)]), train_input__batch_size=1).refused()
    assert "batch_size: a batch of one leaves" in said and "rows.jsonl:3 with no negatives" in said
    assert (
        "rows.jsonl:1 with no other" in job(params(scored()), train_input__batch_size=1).refused()
    )
    job(params(pairs()), train_input__batch_size=1, optimizer__grad_accum_steps=2).run()
    job(params(triplets), train_input__batch_size=1).run()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dimensions": [17]}, "objective.dimensions: 17 is more than the 16"),
        ({"dense_sizes": [3], "dense_activations": ["tanh", "relu"]}, "one for each"),
        ({"default_prompt": "query"}, 'there is no prompt "query"'),
    ],
)
def test_keys_that_do_not_fit_are_refused(job, params, keys, message):
    assert message in job(params(pairs()) | {"objective": {"name": "embed"} | keys}).refused()


# ---- The Model Zoo's DPR


def write_dpr(folder, rows):
    def features(text):
        ids = np.array([OPEN, *text.encode(), SEPARATOR])
        return np.pad([ids, np.ones_like(ids), 0 * ids], ((0, 0), (0, LENGTH - len(ids))))

    folder.mkdir()
    for number, part in enumerate((rows[:3], rows[3:])):
        with h5py.File(folder / f"dataset-partition-{number}.h5", "w") as file:
            file["data_0"] = [features(row["anchor"]) for row in part]
            passages = [[features(t) for t in [r["positive"], *r["negatives"]]] for r in part]
            file["data_1"] = np.swapaxes(passages, 1, 2)
    return {"data_processor": "DPRHDF5DataProcessor", "data_dir": str(folder), "batch_size": 5}


ENCODER = {key: value for key, value in SHAPE.items() if key != "name"} | STILL
ENCODER |= {"vocab_size": 256, "pooler_nonlinearity": "tanh"}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"q_encoder": ENCODER, "ctx_encoder": ENCODER}, {"pooling": "cls"}),
        (
            {"name": "dpr", "encoder": ENCODER, "use_biencoder": False, "pooler_type": "ffn_pooler"}
            | {"softmax_temperature": 0.5, "mutual_information": True},
            {"pooling": "cls", "dense_sizes": [16], "scale": 2, "symmetric": True},
        ),
    ],
    ids=["two-encoders", "one"],
)
def test_the_model_zoos_dpr_has_its_loss(job, tmp_path, theirs, ours):
    rows = [row | {"negatives": [text]} for row, text in zip(pairs(5), texts(5, 7), strict=True)]
    given = {"model": theirs, "train_input": write_dpr(tmp_path / "data", rows)} | SGD
    done = job(given).run(*EVERY_STEP, "--max_steps=1")
    separate = "q_encoder" in theirs
    assert any("/second/" in name for name in done.tensors()) == separate
    name = f"model/{'second/' * separate}block/0/ffn/up/weight"
    require_step(done, SHAPE | ours | {"similarity": "dot"}, 0, rows, name)


def test_dpr_refuses_encoders_of_two_shapes_and_files_of_another_model(job, tmp_path):
    data = write_dpr(tmp_path / "data", [row | {"negatives": []} for row in pairs(5)])
    given = {"model": {"q_encoder": ENCODER, "ctx_encoder": ENCODER}, "train_input": data} | SGD
    other = ENCODER | {"filter_size": 8}
    assert "two shapes" in job(given, model__ctx_encoder=other).refused("--max_steps=1")
    generates = job(given, train_input__data_processor="DPREmbedGenHDF5DataProcessor")
    assert "generation of embeddings is not supported" in generates.refused("--max_steps=1")
    with h5py.File(tmp_path / "data" / "gpt.h5", "w") as file:
        file["data"] = np.zeros((2, 3, LENGTH), int)
    assert 'gpt.h5: has no dataset "data_0"' in job(given).refused("--max_steps=1")
