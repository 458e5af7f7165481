"""`multiple_choice`, and the sharing of a prompt among its choices, against NumPy, which runs each
choice alone. tests/peer checks it against lm-evaluation-harness."""

import csv
import json
import re

import numpy as np
import pytest
from chats import conversations, save_rows
from dense_structures import LONGROPE, MODELS
from harness import PRIMITIVES, TEXT, fixture_plugin, previewed, trainhost, with_base
from pytest import approx
from questions import hellaswag, questions
from test_experts import MODEL as MIXTURE
from test_experts import with_moe
from test_linear_attention import HYBRID, Hybrid
from test_model_options import ALIBI, BERT, GPT, GROUPED, LLAMA, scaled
from transformers_in_numpy import ORIGINAL, Gpt, log_softmax

LONG = {"max_position_embeddings": 128}
MODEL = GPT | LLAMA | GROUPED | LONG | {"num_hidden_layers": 2}
STANDIN = fixture_plugin("backend-standin")
full = pytest.mark.full


@pytest.fixture
def file(tmp_path):
    return save_rows(tmp_path / "rows.jsonl", questions())


@pytest.fixture
def params(file):
    return {
        "model": MODEL,
        "objective": {"name": "multiple_choice"},
        "optimizer": {"learning_rate": 0.01},
        "train_input": {"data_dir": file, "batch_size": 5},
        "runconfig": {"max_steps": 4},
    }


@pytest.fixture
def model(job, params):
    return job(params).run("--max_steps=1")


def predicted(model, file, *flags):
    return [
        json.loads(line) for line in trainhost("predict", model, file, *flags).stdout.splitlines()
    ]


def log_likelihood(reference, prompt, choice, most=None):
    ids = list(f"{prompt} {choice}".encode())
    count = len(ids) - len(prompt.rstrip().encode())
    ids = np.array(ids[-most - 1 :] if most else ids)
    each = log_softmax(reference(ids[None, :-1])[0])[np.arange(len(ids) - 1), ids[1:]]
    return each[-count:].sum()


def scores_of(reference, rows, most=None):
    return [
        np.array([log_likelihood(reference, row["prompt"], text, most) for text in row["choices"]])
        for row in rows
    ]


def results_of(rows, scores):
    labels = [row["label"] for row in rows]
    lengths = [[len(text) for text in row["choices"]] for row in rows]
    return {
        "loss": -np.mean([log_softmax(s)[n] for s, n in zip(scores, labels, strict=True)]),
        "acc": np.mean(np.equal([s.argmax() for s in scores], labels)),
        "acc_norm": np.mean(
            np.equal([(s / n).argmax() for s, n in zip(scores, lengths, strict=True)], labels)
        ),
    }


def assert_results(found, rows, scores):
    expected = results_of(rows, scores)
    assert {name: found[name] for name in expected} == approx(expected, abs=1e-4)


def packed_tokens(done, *flags):
    log = done.run("--compile_only", "--logging=VERBOSE", *flags).log()
    return max(map(int, re.findall(r"Rows are packed into (\d+) tokens", log)))


# ---- The scores


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        (MODEL, Gpt),
        (HYBRID, Hybrid),
        (GPT | LLAMA | LONGROPE, Gpt),
        pytest.param(GPT, Gpt, marks=full),
        pytest.param(GPT | ALIBI | {"attention_sliding_window_length": 9}, Gpt, marks=full),
        pytest.param(MODELS["gemma2"], Gpt, marks=full),
    ],
    ids=["llama", "hybrid", "longrope", "gpt2", "alibi-window", "soft-caps"],
)
def test_each_choice_scores_as_it_would_alone(job, params, file, keys, kind):
    done = job(params | {"model": keys | LONG}, eval_input__data_dir=file).run("--max_steps=1")
    scores = scores_of(kind(keys | LONG, done.tensors()), questions())
    assert_results(done.metrics("eval")[-1], questions(), scores)
    for line, row, expected in zip(predicted(done.dir, file), questions(), scores, strict=True):
        assert line["log_likelihoods"] == approx(expected, abs=2e-4)
        assert (line["label"], line["choice"]) == (n := expected.argmax(), row["choices"][n])
        assert line["label_norm"] == (expected / [len(text) for text in row["choices"]]).argmax()


def test_acc_norm_counts_characters_and_not_bytes_or_tokens(job, params, model, tmp_path):
    rows = [{"prompt": "a", "choices": ["中文", "abc"], "label": 1}]
    (scores,) = scores_of(Gpt(MODEL, model.tensors()), rows)
    assert (scores / [2, 3]).argmax() == 1
    rows += [{"prompt": p, "choices": ["中文字", "abc", "x"], "label": 0} for p in "bcdefghi"]
    lines = predicted(model.dir, save_rows(tmp_path / "wide.jsonl", rows))
    by_bytes = [np.argmax(np.divide(line["log_likelihoods"], [9, 3, 1])) for line in lines[1:]]
    by_characters = [np.argmax(np.divide(line["log_likelihoods"], [3, 3, 1])) for line in lines[1:]]
    assert [line["label_norm"] for line in lines[1:]] == by_characters != by_bytes


def test_a_prompt_that_does_not_fit_loses_its_start(model, file):
    done = trainhost("predict", model.dir, file, "--max_sequence_length=24")
    assert re.search(
        r"\d+ prompt\(s\) lose their start to fit in 24 tokens.*rows.jsonl:", done.stderr
    )
    scores = scores_of(Gpt(MODEL, model.tensors()), questions(), 24)
    for line, expected in zip(done.stdout.splitlines(), scores, strict=True):
        assert json.loads(line)["log_likelihoods"] == approx(expected, abs=2e-4)


def test_predict_cuts_no_prompt_unasked(model, tmp_path):
    file = save_rows(tmp_path / "long.jsonl", [{"prompt": "p" * 200, "choices": ["a", "b"]}])
    said = trainhost("predict", model.dir, file, status=2).stderr
    assert "long.jsonl:1: the prompt and a choice do not fit" in said


def cleaned(text):
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def test_hellaswags_rows_are_cleaned_as_lm_evaluation_harness_does(model, tmp_path):
    rows = hellaswag(150)
    plain = [
        {
            "prompt": cleaned(
                f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}"
            ),
            "choices": [cleaned(text) for text in row["endings"]],
        }
        for row in rows
    ]
    found = predicted(model.dir, save_rows(tmp_path / "hellaswag.jsonl", rows))
    expected = predicted(model.dir, save_rows(tmp_path / "plain.jsonl", plain))
    for line, other, row in zip(found, expected, rows, strict=True):
        assert line == other | {"choice": row["endings"][other["label"]]}
    assert plain[1]["choices"][1] == "" and found[1]["label_norm"] != 1


# ---- Sharing


def unshared(model):
    """The same model, but LongRoPE's past four tokens, so that it cannot share."""
    ones = [1] * (model["hidden_size"] // model["num_heads"] // 2)
    extra = {"short_factor": ones, "long_factor": ones, "attention_factor": 1, ORIGINAL: 4}
    return model | scaled("longrope", **extra) | {"rope_theta": 10000}


def test_a_prompt_is_packed_once(job, params, tmp_path):
    rows = [{"prompt": "p" * 101, "choices": ["ab", "cd", "ef", "gh"], "label": 0}] * 2
    save_rows(tmp_path / "rows.jsonl", rows)
    params["train_input"]["batch_size"] = 2
    assert packed_tokens(job(params)) == 2 * (100 + 4 * 3)
    assert packed_tokens(job(params | {"model": unshared(MODEL)})) == 2 * 4 * 103


@pytest.mark.parametrize(
    "keys",
    [MIXTURE | LONG, pytest.param(with_moe(load_balancing_scope="sequence") | LONG, marks=full)],
    ids=["over-the-batch", "by-sequence"],
)
def test_sharing_changes_neither_the_gradient_nor_the_experts_balance(job, params, keys):
    shared, apart = (job(params | {"model": each}).run() for each in (keys, unshared(keys)))
    assert shared.column("loss") == approx(apart.column("loss"), abs=1e-4)
    assert shared.column("grad_norm") == approx(apart.column("grad_norm"), rel=1e-4)
    assert packed_tokens(shared) < packed_tokens(apart)


@pytest.mark.parametrize(
    "flags",
    [
        ["--train_input.micro_batch_size=2", "--eval_input.micro_batch_size=3"],
        ["--backend", PRIMITIVES],
        pytest.param(["--num_replicas=3"], marks=full),
        pytest.param(["--recompute=true"], marks=full),
        pytest.param(["--backend=hpu"], marks=full),
        pytest.param(["--backend=wse"], marks=full),
        pytest.param(
            ["--backend", STANDIN, "--set=standin.check=never"],
            marks=[full, pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")],
        ),
    ],
    ids=["micro-batches", "primitives", "replicas", "recomputed", "hpu", "wse", "cuda"],
)
def test_the_results_are_the_same_everywhere(job, params, file, flags):
    usual, other = (job(params, eval_input__data_dir=file).run(*each) for each in ([], flags))
    assert other.column("loss") == approx(usual.column("loss"), abs=1e-4)
    for name in ("loss", "acc", "acc_norm", "samples"):
        assert other.column(name, "eval") == approx(usual.column(name, "eval"), abs=1e-4)


@full
def test_threads_that_share_a_head_and_a_resume_give_the_same_bits(job, params, tmp_path):
    rows = [
        row | {"prompt": f"{row['prompt']:->{60 + 30 * n}}"} for n, row in enumerate(questions(6))
    ]
    save_rows(tmp_path / "rows.jsonl", rows)
    params["model"] = MODEL | {"max_position_embeddings": 256}
    params["train_input"]["batch_size"] = 1
    whole = job(params).run(env={"OMP_NUM_THREADS": 1})
    many = {"OMP_NUM_THREADS": 12, "OMP_WAIT_POLICY": "passive"}
    assert job(params).run("--max_steps=2", env=many).run(env=many).bits() == whole.bits()


@full
@pytest.mark.parametrize(
    "keys",
    [
        {"mixed_precision": True},
        {"lora_params": {"r": 2}, "quantize": "int8", "hidden_size": 64, "num_heads": 4},
    ],
    ids=["bf16", "qlora"],
)
def test_sharing_holds_at_lower_precision(job, params, keys):
    keys = MODEL | {"initializer_range": 0.05} | keys
    runs = []
    for each in (keys, unshared(keys)):
        plain = {key: value for key, value in each.items() if key != "quantize"}
        start = with_base(job, params | {"model": plain})
        runs.append(job(start | {"model": each}).run("--set=cpu.bf16=emulated").column("loss"))
    assert runs[0] == approx(runs[1], abs=2e-2 if "mixed_precision" in keys else 1e-4)


# ---- Beside another training


def test_a_language_models_training_evaluates_on_choices(job, params, file, tmp_path):
    rows = [{"q": row["messages"][-2]["content"], "a": "b"} for row in conversations(10)]
    chats = {"data_dir": save_rows(tmp_path / "chats.jsonl", rows), "batch_size": 5}
    chats |= {"columns": {"prompt": "q", "completion": "a"}}
    del params["objective"]
    alone = job(params | {"train_input": chats}).run()
    sets = [{"data_dir": file}, {"data_dir": chats["data_dir"]}]
    done = job(params | {"train_input": chats, "eval_input": sets})
    done.run("--eval_frequency=2", "--best_metric=acc_norm")
    assert done.bits() == alone.bits() and "it is causal_lm" in done.log()
    of_choices, of_chats = done.metrics("eval")[-2:]
    assert_results(of_choices, questions(), scores_of(Gpt(MODEL, done.tensors()), questions()))
    assert "perplexity" in of_chats and "acc" not in of_chats and "perplexity" not in of_choices
    assert "Evaluation acc_norm" in (done.dir / "report.html").read_text()
    assert len(predicted(done.dir, file)[0]["log_likelihoods"]) == 2


@pytest.mark.parametrize(
    "name", ["dpo", pytest.param("distill", marks=full), pytest.param("grpo", marks=full)]
)
def test_other_objectives_evaluate_on_choices_too(job, params, file, model, tmp_path, name):
    keys, columns, data = {
        "dpo": ({}, {"chosen": " yes", "rejected": " no"}, {}),
        "distill": ({"teacher": str(model.dir)}, {"completion": "yes"}, {}),
        "grpo": ({"reward": {"pattern": "[a-z]"}, "generations": 4}, {}, {"max_tokens": 3}),
    }[name]
    rows = save_rows(tmp_path / "own.jsonl", [{"prompt": f"{n}?"} | columns for n in range(8)])
    params["objective"] = {"name": name} | keys
    params["train_input"] = {"data_dir": rows, "batch_size": 2, "validation_split": 0.25} | data
    done = job(params, eval_input__data_dir=file).run("--max_steps=2")
    own, of_choices = done.metrics("eval")[-2:]
    assert_results(of_choices, questions(), scores_of(Gpt(MODEL, done.tensors()), questions()))
    assert own["samples"] == 2 and "acc" not in own


@full
def test_an_evaluation_on_choices_counts_in_the_advice_for_a_job_that_does_not_fit(
    job, params, file
):
    del params["objective"]
    params["train_input"] = {"data_dir": str(TEXT), "batch_size": 1, "max_sequence_length": 2}
    params["eval_input"] = {"data_dir": file, "batch_size": 11, "micro_batch_size": 11}
    needed = job(params).compiled()["peak_bytes"]
    said = job(params, cpu__memory_gib=0.8 * needed / 2**30).refused()
    assert "eval_input.micro_batch_size" in said


def test_a_published_model_needs_only_a_file(job, params, file, model, tmp_path):
    trainhost("export", model.dir, "--to", tmp_path / "base")
    data = {"data_dir": file, "batch_size": 4}
    done = job({"model": {"pretrained": str(tmp_path / "base")}, "eval_input": data})
    scores = scores_of(Gpt(MODEL, model.tensors()), questions())
    assert_results(done.run("--mode=eval").metrics("eval")[0], questions(), scores)
    assert predicted(tmp_path / "base", file)[1]["log_likelihoods"] == approx(scores[1], abs=2e-4)


def test_the_columns_imply_the_objective(job, params, model):
    del params["objective"]
    done = job(params).run("--max_steps=1")
    assert "it is multiple_choice" in done.log() and done.bits() == model.bits()


def test_inits_file_evaluates(file, model, tmp_path):
    said = trainhost("init", "multiple_choice", cwd=tmp_path).stdout
    assert "trainhost eval params.yaml" in said
    trainhost("export", model.dir, "--to", tmp_path / "base")
    flags = ["--pretrained=base", f"--data_dir={file}", "-o", "run"]
    assert "acc_norm" in trainhost("eval", "params.yaml", *flags, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("model", "objective", "said"),
    [
        (BERT, "multiple_choice", "multiple_choice needs a decoder"),
        (BERT, "masked_lm", "evaluates a model for causal_lm, and this one is for masked_lm"),
    ],
)
def test_an_encoder_is_refused(job, params, file, model, objective, said):
    params |= {"model": model, "objective": {"name": objective}}
    params["eval_input"] = {"data_dir": file, "data_processor": "MultipleChoiceDataProcessor"}
    params["train_input"]["data_dir"] = str(TEXT)
    assert said in job(params).refused()


# ---- Files


def shown(job, params, file, **keys):
    data = {"data_dir": str(file), "batch_size": 1} | keys
    return [(s["ids"], s["learned"]) for s in previewed(job(params | {"train_input": data}))]


def save_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)
    return path


def test_preview_marks_the_right_choice(job, params, tmp_path):
    rows = [{"prompt": "Q: ", "choices": ["no", "yes"], "label": "B"}]
    file = save_rows(tmp_path / "one.jsonl", rows)
    assert shown(job, params, file) == [(list(b"Q:  yes"), [0, 0, 1, 1, 1, 1, 1])]
    assert shown(job, params, file, target_delimiter="")[0][0] == list(b"Q: yes")
    save_rows(tmp_path / "rows.jsonl", [rows[0] | {"prompt": ""}])
    assert previewed(done := job(params, train_input__batch_size=1))[0]["ids"] == list(b"\0 yes")
    assert "1 prompt(s) are empty" in done.log()


def test_other_layouts_give_the_same_samples(job, params, file, tmp_path):
    rows, expected = questions(), shown(job, params, file)
    cells = [[r["prompt"], str(r["choices"]), f"{r['label']}.0"] for r in rows]
    table = save_table(tmp_path / "pandas.csv", [["Prompt", "choices", "label"], *cells])
    assert shown(job, params, table) == expected

    cells = [[r["prompt"], *(r["choices"] + [""] * 5)[:5], "ABCDE"[r["label"]]] for r in rows]
    table = save_table(tmp_path / "wide.csv", [["question", *"ABCDE", "answer"], *cells])
    names = {"prompt": "question", "choices": list("ABCDE"), "label": "answer"}
    assert shown(job, params, table, columns=names) == expected
    places = {"prompt": 0, "choices": [1, 2, 3, 4, 5], "label": 6}
    assert shown(job, params, save_table(tmp_path / "bare.csv", cells), columns=places) == expected

    arc = [  # its names are letters in some rows, and count from 1 in others
        {"question": r["prompt"], "answerKey": names[r["label"]]}
        | {"choices": {"text": r["choices"], "label": list(names[: len(r["choices"])])}}
        for r, names in zip(rows, ["ABCDE", "12345"] * 6, strict=False)
    ]
    names = {"prompt": "question", "label": "answerKey"}
    assert shown(job, params, save_rows(tmp_path / "arc.jsonl", arc), columns=names) == expected

    by_text = [
        r | {"label": r["choices"][r["label"]]} for r in rows if r["choices"][r["label"]] != "3"
    ]
    found = shown(job, params, save_rows(tmp_path / "texts.jsonl", by_text))
    assert len(found) > 8 and all(sample in expected for sample in found)


def labelled(tmp_path, choices, labels):
    rows = [{"prompt": "p", "choices": list(choices), "label": label} for label in labels]
    return save_rows(tmp_path / "rows.jsonl", rows)


@pytest.mark.parametrize(
    ("choices", "labels", "keys", "right"),
    [
        ("1234", [3, 0], {}, "41"),
        ("1234", [3, 4], {}, "34"),
        ("wxyz", [1, 4], {}, "wz"),
        ("2739", [3, "7.0"], {}, "37"),
        ("BAC", ["C"], {}, "C"),
        ("1234", [3, 2], {"label_format": "text"}, "32"),
        ("1234", [3, 2], {"label_format": "from_0"}, "43"),
        ("4321", [3, 2], {"label_format": "from_1"}, "23"),
        ("BA", ["A"], {"label_format": "letter"}, "B"),
    ],
)
def test_all_the_rows_say_how_a_label_is_read(job, params, tmp_path, choices, labels, keys, right):
    samples = shown(job, params, labelled(tmp_path, choices, labels), **keys)
    assert "".join(chr(ids[-1]) for ids, _ in samples) == right


@pytest.mark.parametrize(
    ("choices", "labels", "keys", "said"),
    [
        ("1234", [3, 2], {}, r":1: the label could mean .*label_format to text .*from_0 .*from_1"),
        ("wxyz", [3, 2], {}, r"train_input.label_format to from_0 .* or from_1"),
        ("wxyz", [0, 4], {}, r':2: the label "4" can be a place from 1, but that of .*:1 cannot'),
        ("BAC", ["C", "A"], {}, r":2: the label could mean .* text .* or letter"),
        ("wxyz", [1, 0], {"train_input__label_format": "from_1"}, r":2: .* as a place from 1"),
    ],
)
def test_a_label_is_never_guessed(job, params, tmp_path, choices, labels, keys, said):
    labelled(tmp_path, choices, labels)
    assert re.search(said, job(params, **keys).refused("--validate_only"))


def test_hellaswags_labels_count_from_0_however_few(job, params, tmp_path):
    rows = [{"ctx": "p", "endings": list("1234"), "label": 2}]
    assert shown(job, params, save_rows(tmp_path / "one.jsonl", rows))[0][0] == list(b"p 3")


@pytest.mark.parametrize(
    "columns",
    [
        {"prompt": "q", "choices": ["A", "B"], "label": "right"},
        {"prompt": 0, "choices": [1, 2], "label": 3},
    ],
)
def test_a_model_trained_on_choices_completes_plain_prompts(job, params, tmp_path, columns):
    header = [["q", "A", "B", "right"]] if columns["prompt"] else []
    table = save_table(tmp_path / "wide.csv", [*header, ["p", "x", "y", "A"], ["r", "x", "y", "B"]])
    data = {"data_dir": str(table), "batch_size": 2, "columns": columns, "target_delimiter": "="}
    source = job(params | {"train_input": data}).run("--max_steps=1").dir
    usual = predicted(source, table)
    assert usual == predicted(source, table, "--target_delimiter==")
    assert usual != predicted(source, table, "--target_delimiter=+")
    (tmp_path / "lines.txt").write_text("p\nr\n")
    expected = predicted(source, tmp_path / "lines.txt", "--max_tokens=3")
    assert [list(line) for line in expected] == [["completion"]] * 2
    rows = save_rows(tmp_path / "plain.jsonl", [{"prompt": "p"}, {"prompt": "r"}])
    for file in rows, save_table(tmp_path / "plain.csv", [["prompt"], ["p"], ["r"]]):
        assert predicted(source, file, "--max_tokens=3") == expected


def test_a_split_holds_out_other_rows_than_it_trains_on(job, params, file):
    done = job(params, train_input__validation_split=0.3).run("--max_steps=1")
    trained = {sample["row"] for sample in previewed(done)}
    held = [row for number, row in enumerate(questions()) if number not in trained]
    assert len(held) == done.metrics("eval")[-1]["samples"] == 4
    assert_results(done.metrics("eval")[-1], held, scores_of(Gpt(MODEL, done.tensors()), held))


def test_predictions_go_beside_the_inputs_columns(model, file, tmp_path):
    trainhost("predict", model.dir, file, "--output", tmp_path / "out.csv")
    table = list(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig", newline="")))
    results = ["predicted_label", "choice", "label_norm", "log_likelihoods"]
    assert list(table[0]) == ["prompt", "choices", "label", *results]
    assert predicted(model.dir, tmp_path / "out.csv") == predicted(model.dir, file)
    for cells, line in zip(table, predicted(model.dir, file), strict=True):
        assert json.loads(cells["log_likelihoods"]) == approx(line["log_likelihoods"])
        assert (int(cells["predicted_label"]), cells["choice"]) == (line["label"], line["choice"])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"label": 3}, 'the label "3" names none of the 2 choices; give the right one\'s place'),
        ({"label": -1}, 'the label "-1" names none'),
        ({"label": "C"}, 'the label "C" names none'),
        ({"label": ""}, "the row has no label"),
        ({"choices": ["a"]}, "the row has 1 choice(s)"),
        ({"choices": "a or b"}, "the choices are not a list"),
        ({"choices": ["a", None, "b"]}, "choice 1, counted from 0, is missing"),
        ({"choices": ["a", "b" * 200]}, "choice 1, counted from 0, has 201 tokens"),
        ({"choices": {"text": ["a", "b"], "label": [1, 2]}}, 'the label "0" names none of the ch'),
        ({"prompt": [{"role": "user"}]}, "the prompt is a list or an object"),
        ({"prompt": None}, "the prompt is missing"),
    ],
)
def test_a_faulty_row_is_refused_and_not_left_out_of_the_score(job, params, tmp_path, change, said):
    rows = questions()
    rows[4] = {"prompt": "p", "choices": ["a", "b"], "label": 0} | change
    save_rows(tmp_path / "rows.jsonl", rows)
    assert f"rows.jsonl:5: {said}" in job(params).refused("--validate_only")
