"""Generating within a run: an objective that makes its own samples, and evaluations on prompts."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest
from built import build, strict_flags
from harness import GPT, PRIMITIVES, ROOT, TEXT, trainhost, wait_until, with_base
from pytest import approx
from test_cuda import on_standin
from test_experts_on_devices import SPARSE, emulated
from transformers_in_numpy import Gpt, cross_entropy

MODEL = GPT["model"] | {"max_position_embeddings": 48, "initializer_range": 0.3}
WORDS = ["to be", "or not to be, that", "is", "the question: whether", "tis nobler", "in", "mind"]
LLAMA = {"name": "llama", "hidden_size": 64, "filter_size": 64}
LORA = {"lora_params": {"r": 4}}
HYBRID = LLAMA | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def greedy(keys, weights, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(Gpt(keys, weights)(np.array([ids]))[0, -1].argmax()))
    return ids[len(prompt) :]


# An objective that rolls out


@pytest.fixture
def taught(job, tmp_path):
    """Makes jobs whose objective writes its completions beside their params."""
    cc = f"cc -shared -fPIC {strict_flags()} $(pkg-config --cflags trainhost) -o self_taught.so"
    source = ROOT / "tests" / "fixtures" / "self_taught.c"
    folder = build("self_taught", [source], [f"{cc} {source.name} $(pkg-config --libs trainhost)"])
    path = write_rows(tmp_path / "prompts.jsonl", [{"prompt": text} for text in WORDS])
    params = {
        "objective": {"name": str(folder / "self_taught.so")},
        "optimizer": {"optimizer_type": "SGD", "learning_rate": 0.1},
        "train_input": {"data_dir": path, "max_tokens": 6, "batch_size": 3, "drop_last": False},
        "runconfig": {"max_steps": 4, "log_steps": 1},
    }

    def make(model=None, **changes):
        own = with_base(job, params | {"model": MODEL | (model or {})})
        made = job(own, **changes)
        made.params["objective"]["file"] = str(made.file.with_name("completions.jsonl"))
        made.file.write_text(json.dumps(made.params))
        return made

    return make


def completions(done, step=None):
    lines = done.file.with_name("completions.jsonl").read_text().splitlines()
    return [line for line in map(json.loads, lines) if step in (None, line["step"])]


def mean_loss(keys, weights, kept):
    losses = []
    for line in kept:
        ids = np.array([line["prompt"] + line["ids"]])
        logits = Gpt(keys, weights)(ids[:, :-1])
        losses += list(cross_entropy(logits, ids[:, 1:])[0, -len(line["ids"]) :])
    return np.mean(losses)


EVERY_CHECKPOINT = ["--checkpoint_steps=1", "--max_checkpoints=9", "--save_initial_checkpoint"]


def test_each_step_generates_from_the_weights_of_the_step_before(taught):
    done = taught(objective__temperature=0, objective__keep="all", optimizer__learning_rate=3)
    keys = done.run(*EVERY_CHECKPOINT).resolved()["model"]
    moved = 0
    for line in completions(done)[::3]:
        assert line["ids"] == greedy(keys, done.tensors(line["step"] - 1), line["prompt"], 6)
        moved += line["ids"] != greedy(keys, done.tensors(0), line["prompt"], 6)
    assert moved


def test_the_loss_and_gradient_are_numpys_on_the_sequences_that_were_kept(taught):
    done = taught(train_input__micro_batch_size=2).run(*EVERY_CHECKPOINT)
    keys = done.resolved()["model"]
    name = next(key for key in done.tensors(0) if key.endswith("ffn/up/weight"))
    assert {line["kept"] for line in completions(done)} == {0, 1}
    for step, result in enumerate(done.metrics()):
        lines, before = completions(done, step + 1), done.tensors(step)
        kept = [line for line in lines if line["kept"]]
        assert len({tuple(line["ids"]) for line in lines}) == len(lines) == [9, 9, 3, 9][step]
        assert result["loss"] == approx(mean_loss(keys, before, kept), abs=1e-4)
        assert result["learned"] == sum(len(line["ids"]) for line in kept)
        assert result["generated"] == approx(np.mean([len(line["ids"]) for line in lines]))
        gradient = (before[name] - done.tensors(step + 1)[name]).astype(float) / 0.1
        size = np.linalg.norm(gradient)
        up, down = (
            mean_loss(keys, before | {name: before[name] + h * gradient / size}, kept)
            for h in (1e-4, -1e-4)
        )
        assert (up - down) / 2e-4 == approx(size, rel=1e-3)


def assert_alike(one, other):
    assert completions(other) == completions(one)
    assert other.column("loss") == approx(one.column("loss"), abs=1e-4)
    assert other.column("learned") == one.column("learned")


SPLITS = [], ["--micro_batch_size=1", "--generation_batch_size=2"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    "flags",
    [
        ["--micro_batch_size=1", "--generation_batch_size=2", "--num_replicas=2"],
        ["--backend", PRIMITIVES],
        slow(["--num_replicas=4", "--shard_optimizer"]),
        slow(["--recompute=true", "--generation_batch_size=1"]),
        slow(["--backend=hpu"]),
        slow(["--backend=wse"]),
        slow(["--backend=wse", "--num_replicas=2"]),
        slow(["--profile"]),
    ],
    ids=lambda flags: str(flags[0]),
)
def test_how_the_work_is_split_changes_neither_tokens_nor_losses(taught, flags):
    assert_alike(taught().run(), taught().run(*flags))


@emulated
@pytest.mark.full
def test_the_cuda_emulator_generates_what_the_cpu_does(taught):
    assert_alike(taught().run("--max_steps=2"), on_standin(taught(), "--max_steps=2"))


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "flags"),
    [(SPARSE, []), (HYBRID, []), (LORA, []), (LLAMA | LORA, ["--model.quantize=nf4"])],
    ids=["experts", "hybrid", "lora", "qlora"],
)
def test_other_models_do_not_depend_on_the_split_either(taught, model, flags):
    whole, split = (taught(model, optimizer__max_gradient_norm=1).run(*flags, *f) for f in SPLITS)
    assert_alike(whole, split)


@pytest.mark.parametrize("model", [{}, slow(HYBRID), slow(LORA | {"mixed_precision": True})])
def test_a_stopped_run_resumes_to_the_same_bits_with_or_without_evaluations(
    taught, model, tmp_path
):
    whole, halves = taught(model).run(env={"OMP_NUM_THREADS": 2}), taught(model)
    rows = write_rows(tmp_path / "held.jsonl", [{"prompt": "something much longer than the rest"}])
    halves.run("--max_steps=2", "--set", f"eval_input.data_dir={rows}", "--eval_frequency=1")
    assert halves.run().bits() == whole.bits()
    assert completions(halves) == completions(whole)


def test_a_step_with_nothing_to_learn_has_a_zero_gradient(taught):
    done = taught(objective__keep="none").run("--save_initial_checkpoint", "--max_steps=2")
    assert done.column("loss") == done.column("grad_norm") == [0, 0]
    assert all(np.array_equal(v, done.tensors(2)[k]) for k, v in done.tensors(0).items())


def test_an_objectives_own_metric_can_choose_the_best(taught):
    done = taught(train_input__validation_split=0.3, runconfig__best_metric="learned").run()
    assert done.column("generated", "eval") == [6]
    assert "The best learned is" in done.log() and re.search(r"Result: +(kept|left)", done.log())


def test_a_failure_that_is_shared_stops_every_process_after_a_save(taught):
    done = taught(objective__fault="step_3")
    assert "no luck" in done.refused("--num_replicas=2", status=1)
    assert done.saved_steps() == [2]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("id", "gives the id 100000 in input_ids"),
        slow("length", "gives a sequence of 28 tokens, where 27 fit"),
        slow("field", "gives nothing for the field labels"),
        slow("rows", "gives more rows than the batch has"),
        slow("each", "not 1 to `sequences` times"),
        slow("unreplaced", "is run before `replace`"),
    ],
)
def test_a_faulty_objective_is_named(taught, fault, said):
    message = taught(objective__fault=fault).refused(status=1)
    assert "self_taught is faulty" in message and said in message


def test_the_objective_sees_every_prompt_before_anything_runs(taught):
    assert "prompts.jsonl:5: is unlucky" in taught(objective__fault="prompt").refused()


def test_the_objective_and_the_data_must_agree_on_prompts(job, taught):
    text = taught()
    prompts = text.params["train_input"]
    named = prompts | {"data_processor": "PromptDataProcessor"}
    assert "gives only prompts" in job(GPT | {"train_input": named}).refused()
    assert "train_input.max_tokens" in job(GPT | {"train_input": prompts}).refused()
    assert "gives no prompts" in job(text.params | {"train_input": GPT["train_input"]}).refused()


def planned(done, *flags):
    report = done.compiled(*flags)
    slots = int(re.search(r"generates (\d+) sequence", done.log())[1])
    return slots, report["peak_bytes"]


@pytest.mark.full
def test_the_memory_plan_counts_the_kv_cache_and_shrinks_it(taught):
    model = {"hidden_size": 256, "max_position_embeddings": 2048, "num_hidden_layers": 8}
    done = taught(model, train_input__max_tokens=1979, objective__answers=16)
    each = 2000 * 256 * 2 * 8 * 4  # tokens, hidden, keys and values, layers, bytes
    (few, small), (many, large) = (planned(done, f"--generation_batch_size={n}") for n in (2, 10))
    assert (few, many) == (2, 10) and large - small == approx(8 * each, rel=0.02)
    slots, peak = planned(done, "--cpu.memory_gib=0.375")
    assert slots == 4 and peak < 0.375 * 2**30


# Evaluations that generate


@pytest.fixture
def quiz(tmp_path):
    """A model that soon learns the alphabet, and questions of which two have wrong answers."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    (tmp_path / "letters.txt").write_text(letters * 200)
    rows = [{"prompt": letters[i : i + 1 + i % 3]} for i in range(10)]
    for i, row in enumerate(rows):
        row["answer"] = "<b>\x1b[2J" if i in (1, 8) else letters[i + 1 + i % 3 :][:3]
    questions = {"data_dir": write_rows(tmp_path / "quiz.jsonl", rows), "max_tokens": 3}
    return GPT | {
        "model": GPT["model"] | {"dropout_rate": 0, "max_position_embeddings": 7},
        "optimizer": {"learning_rate": 0.02},
        "train_input": {"data_dir": str(tmp_path / "letters.txt"), "batch_size": 5},
        "eval_input": questions,
        "runconfig": {"max_steps": 150, "eval_frequency": 50, "eval_on_start": True},
    }


def test_exact_match_rises_and_chooses_the_best(job, quiz):
    done = job(quiz, runconfig__early_stopping_patience=5).run()
    results = done.metrics("eval")
    assert results[0]["exact_match"] == 0 and results[-1]["exact_match"] == approx(0.8)
    assert all(line["samples"] == 10 and "loss" not in line for line in results)
    assert "The best exact_match is 0.8" in done.log()
    assert re.search(r"Prompt: +bc\n.*Completion: +def\n.*Answer: +<b>\\x1B\[2J\n", done.log())
    page = (done.dir / "report.html").read_text()
    assert "Completions" in page and "&#60;b&#62;\\x1B[2J" in page and "\x1b" not in page
    assert "Evaluation exact_match" in page
    assert done.bits() == job(quiz).run("--mode=train").bits()

    for flags in (["--num_replicas=3", "--generation_batch_size=2"], ["--backend", PRIMITIVES]):
        assert done.run("--mode=eval", *flags).column("exact_match", "eval")[-1] == approx(0.8)
    last = done.run("--mode=eval", "--eval_steps=1").metrics("eval")[-1]
    assert (last["samples"], last["exact_match"]) == (5, approx(0.8))
    lines = trainhost("predict", done.dir, quiz["eval_input"]["data_dir"], "--max_tokens=3").stdout
    assert json.loads(lines.splitlines()[1])["completion"] == "def"


def test_prompts_may_follow_a_set_that_has_a_loss(job, quiz, tmp_path):
    bare = write_rows(tmp_path / "bare.jsonl", [{"prompt": "abc"}])
    quiz["eval_input"] = [{"data_dir": str(TEXT)}, quiz["eval_input"] | {"data_dir": bare}]
    done = job(quiz).run("--max_steps=1", "--eval_steps=1", "--eval_on_start=false")
    first, second = done.metrics("eval")
    assert "loss" in first and not {"loss", "exact_match"} & set(second)
    assert "Completions of set 1" in (done.dir / "report.html").read_text()
    quiz["eval_input"].reverse()
    refusal = job(quiz, runconfig__best_metric="exact_match").refused()
    assert "has no metric exact_match; set 0 has none" in refusal and "set 1 has loss" in refusal


def test_the_best_goes_by_the_first_set_that_has_the_metric(job, quiz):
    quiz["train_input"]["validation_split"] = 0.1
    done = job(quiz, runconfig__best_metric="exact_match").run("--max_steps=100")
    scores = [line["exact_match"] for line in done.metrics("eval") if line["set"] == 1]
    assert f"The best exact_match is {max(scores):.6g}," in done.log() and max(scores) > 0
    assert "other samples" not in done.run("--max_steps=101").log()
    other = "--set=eval_input.data_subset=0.0-0.5"
    assert "on other samples" in done.run("--max_steps=102", other).log()


def test_worked_solutions_are_scored_and_shown_by_their_last_number(job, quiz, tmp_path):
    (tmp_path / "letters.txt").write_text("a12b34c56" * 500)
    rows = [
        {"prompt": "a", "answer": "First 99. " + "é" * 3000 + "\n#### 12"},
        {"prompt": "b", "answer": ["7", "34"]},
        {"prompt": "c", "answer": "56, less 1, is 55"},
        {"prompt": "a", "answer": "twelve"},
    ]
    quiz["eval_input"] = {"data_dir": write_rows(tmp_path / "sums.jsonl", rows), "max_tokens": 2}
    done = job(quiz, runconfig__best_metric="number_match").run("--max_steps=100")
    last = done.metrics("eval")[-1]
    assert (last["exact_match"], last["number_match"]) == approx((1 / 4, 2 / 3))
    assert "number_match leaves them out" in done.log()
    for text in done.log(), (done.dir / "report.html").read_text():
        assert re.search(
            r"First 99\. é+ \.\.\. é+\\n#### 12\s?.*exact_match 0, number_match 1", text
        )
        assert re.search(r"7 \| 34\s?.*exact_match 1, number_match 1", text)
        assert re.search(r"is 55\s?.*exact_match 0, number_match 0", text)


def test_a_key_for_generating_is_what_makes_an_evaluation_generate(job, quiz, tmp_path):
    rows = write_rows(tmp_path / "chats.jsonl", [{"prompt": "a", "completion": "b"}] * 2)
    quiz["model"] = quiz["model"] | {"max_position_embeddings": 96}
    quiz["train_input"] = {"data_dir": rows, "batch_size": 2, "data_processor": "ChatDataProcessor"}
    quiz["eval_input"] = [{"data_dir": rows}, {"data_dir": rows, "max_tokens": 2}]
    scored, generated = job(quiz).run("--max_steps=1", "--eval_on_start=false").metrics("eval")
    assert "loss" in scored and "exact_match" not in scored
    assert "exact_match" in generated and "loss" not in generated


def test_a_completion_ends_at_the_end_token_that_the_training_teaches(job, quiz, tmp_path):
    """The tokenizer has none until then."""
    rows = write_rows(tmp_path / "chats.jsonl", [{"prompt": "a", "completion": "b"}] * 2)
    quiz["train_input"] = {"data_dir": rows, "batch_size": 2}
    quiz["eval_input"] = {"data_dir": rows, "max_tokens": 4}
    assert job(quiz).run("--max_steps=50").column("exact_match", "eval")[-1] == 1


def test_an_encoder_is_refused_prompts(job, quiz):
    quiz["model"] = GPT["model"] | {"name": "bert"}
    del quiz["train_input"]
    quiz["eval_input"] |= {"data_processor": "PromptDataProcessor", "batch_size": 2}
    assert "needs a model that generates text" in job(quiz).refused("--mode=eval")


@pytest.mark.full
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_signal_cuts_generation_short_and_a_rerun_evaluates(job, quiz, tmp_path, replicas):
    rows = write_rows(
        tmp_path / "many.jsonl", [{"prompt": f"{n}", "answer": ""} for n in range(4000)]
    )
    quiz["model"] = quiz["model"] | {"max_position_embeddings": 512}
    quiz["train_input"]["batch_size"] = 2
    quiz["eval_input"] |= {"data_dir": rows, "max_tokens": 500}
    done = job(quiz, runconfig__max_steps=1, runconfig__eval_on_start=False)
    process = done.start(f"--num_replicas={replicas}", stdout=subprocess.DEVNULL)
    wait_until(done.saved_steps)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130 and done.metrics("eval") == []
    assert done.run("--eval_steps=1").column("samples", "eval") == [2]
