"""The installed runtime library: sessions inside someone else's program."""

import json
import re
import subprocess
from collections import defaultdict

import pytest
from built import build_by_their_cc_lines, shell, strict_flags
from harness import EVALUATED, GPT, MLP, ROOT, trainhost, with_base
from test_sentence_folders import Folder
from test_table import job_on

EXAMPLE = ROOT / "examples" / "library" / "train.c"
CLIENT = ROOT / "tests" / "fixtures" / "sessions.c"


def program(source):
    return build_by_their_cc_lines("library", [EXAMPLE, CLIENT]) / source.stem


class Results:
    """What tests/fixtures/sessions.c printed, by session and verb."""

    def __init__(self, *words):
        done = subprocess.run([program(CLIENT), *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.lines, self.log = defaultdict(list), done.stderr.splitlines()
        for line in done.stdout.splitlines():
            number, verb, text = line.split(" ", 2)
            self.lines[int(number), verb].append(text)

    def numbers(self, session, verb):
        assert not self.lines[session, "error"]
        return [[float(word) for word in text.split()] for text in self.lines[session, verb]]

    def losses(self, session):
        every = [loss for call in self.numbers(session, "steps") for loss in call]
        return pytest.approx(every, rel=1e-7)


def opening(number, job, *flags):
    return ",".join([f"{number} open", str(job.file), "-o", str(job.dir), *flags])


def generated(model):
    flags = ("--prompt", "The ", "--temperature=0", "--max_tokens=12")
    return trainhost("generate", model, *flags, text=False).stdout


def as_printed(tokens):
    return ("The " + bytes(map(int, tokens)).decode(errors="replace") + "\n").encode()


def test_the_example_is_short_and_writes_what_the_program_does(job):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    ours, theirs = job(EVALUATED), job(EVALUATED).run()
    printed = subprocess.check_output([program(EXAMPLE), ours.file, "-o", ours.dir], text=True)
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert losses == pytest.approx(theirs.column("loss"), abs=1e-6)
    assert ours.bits() == theirs.bits()
    assert ours.results() == theirs.results()
    assert {path.name for path in ours.dir.iterdir()} == {p.name for p in theirs.dir.iterdir()}


def test_the_example_reports_bad_params_and_does_not_exit_in_the_library(job):
    bad = job(model__hiden_size=3)
    done = subprocess.run([program(EXAMPLE), bad.file], capture_output=True, text=True)
    assert done.returncode == 1 and "did you mean hidden_size?" in done.stderr


def test_the_guides_program_generates_what_the_command_does(job, tmp_path):
    page = (ROOT / "docs" / "guides" / "library.md").read_text()
    code = re.findall(r"```c\n(/\* sample.c.*?)```", page, re.DOTALL)[0]
    (tmp_path / "sample.c").write_text(code)
    flags = f"{strict_flags()} -Wno-sign-conversion -Wno-cast-qual"  # casts would clutter the page
    shell(
        f"cc sample.c -o sample {flags} $(pkg-config --cflags --libs trainhost-runtime)", tmp_path
    )
    (tmp_path / "run").symlink_to(job().run().dir)
    text = subprocess.check_output(["./sample"], cwd=tmp_path).decode(errors="replace")
    prompt = "The secret of life is"
    sampling = ("--prompt", prompt, "--temperature=0.7", "--seed=1", "--max_tokens=40")
    printed = trainhost("generate", tmp_path / "run", *sampling, text=False).stdout
    assert text and printed.decode() == f"{prompt}{text}\n"


def test_two_sessions_at_once_each_get_their_own_results_and_log(job):
    long = {"runconfig__max_steps": 60, "runconfig__checkpoint_steps": 20}
    jobs = [job(EVALUATED, **long), job(MLP, **long)]
    scripts = [
        [f"{n} meet", opening(n, each), *[f"{n} meet", f"{n} steps,10"] * 6, f"{n} close"]
        for n, each in enumerate(jobs)
    ]
    results = Results(*scripts[0], "--", *scripts[1])
    for n, (params, name) in enumerate([(EVALUATED, "gpt2"), (MLP, "fc_mnist")]):
        alone = job(params, **long).run()
        assert alone.column("loss") == results.losses(n)
        assert jobs[n].bits() == alone.bits()
        assert [line[0] for line in results.log if f"Compiling {name}" in line] == [str(n)]
        assert (jobs[n].dir / "latest_run.log").read_text().count("Compiling") == 1


def test_two_sessions_take_turns_on_one_thread(job):
    jobs = [job(), job(runconfig__seed=7)]
    turns = ["0 steps,1", "1 steps,1"] * 6
    results = Results(opening(0, jobs[0]), opening(1, jobs[1]), *turns, "0 close", "1 close")
    assert job().run().column("loss") == results.losses(0)
    assert job(runconfig__seed=7).run().bits() == jobs[1].bits() != jobs[0].bits()


def test_a_second_session_cannot_train_in_the_first_ones_folder(job):
    both = job()
    results = Results(opening(0, both), opening(1, both), "1 close", "0 steps,6", "0 close")
    assert "another" in results.lines[1, "error"][0]
    assert both.bits() == job().run().bits()


@pytest.mark.parametrize("ending", [[], ["0 stop", "0 steps,9"]], ids=["closed", "stopped"])
def test_a_session_that_ends_early_saves_and_the_program_goes_on_from_there(job, ending):
    part = job()
    Results(opening(0, part), "0 step", "0 step", *ending, "0 close")
    assert part.saved_steps() == [2]
    assert part.run().bits() == job().run().bits()


def test_a_session_that_has_stopped_early_has_no_step_left(job):
    keys = {"runconfig__early_stopping_patience": 1, "runconfig__eval_frequency": 1}
    flat = job(EVALUATED, optimizer__learning_rate=1e-30, runconfig__best_metric="loss", **keys)
    results = Results(opening(0, flat), "0 steps,99", "0 step", "0 close")
    assert len(results.lines[0, "steps"][0].split()) < flat.params["runconfig"]["max_steps"]
    assert "no step left" in results.lines[0, "error"][0]


def test_an_extra_evaluation_and_save_change_neither_the_training_nor_its_best(job):
    keys = {"runconfig__best_metric": "loss", "runconfig__eval_frequency": 6}
    ours, theirs = job(EVALUATED, **keys), job(EVALUATED, **keys).run()
    calls = ["0 save", "0 steps,3", "0 evaluate", "0 save", "0 save", "0 close"]
    results = Results(opening(0, ours), *calls)
    assert ours.saved_steps() == [0, 3] and not (ours.dir / "checkpoint_best.mdl").exists()
    assert sum("Saved checkpoint" in line for line in results.log) == 2
    after = job(EVALUATED).run("--mode=eval", "--checkpoint_path", ours.checkpoint(3))
    assert results.numbers(0, "evaluate") == [pytest.approx(after.column("loss", "eval"))]
    assert ours.run().bits() == theirs.bits()


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_a_training_generates_and_exports_from_its_present_weights(job, tmp_path, lora):
    params = with_base(job, GPT | {"model": GPT["model"] | ({"lora_params": lora} if lora else {})})
    live = job(params, runconfig__max_steps=40, runconfig__checkpoint_steps=20)
    calls = ["0 steps,20", "0 generate,The ", "0 steps,20", "0 generate,The "]
    calls += [f"0 export,{tmp_path / 'live'}", "0 close"]
    saved = [f"1 model,{live.dir}", "1 generate,The ", "1 generate,The ", "1 close"]
    results = Results(opening(0, live), *calls, *saved)
    expected = [generated(live.checkpoint(step)) for step in (20, 40)]
    assert [as_printed(tokens) for tokens in results.numbers(0, "generate")] == expected
    assert [as_printed(tokens) for tokens in results.numbers(1, "generate")] == [expected[1]] * 2
    trainhost("export", live.dir, "--to", tmp_path / "saved")
    files = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("live", "saved")]
    assert files[0] == files[1]
    assert live.bits() == job(params, runconfig__max_steps=40).run().bits()


def test_a_training_completes_a_batch_and_a_file_from_its_present_weights(job, tmp_path):
    live, prompts = job(model__max_position_embeddings=32), ["The ", "1 and 1", "The "]
    rows, output = tmp_path / "prompts.txt", tmp_path / "completions.jsonl"
    rows.write_text("\n".join(prompts))
    calls = ["0 steps,6", *(f"0 generate,{prompt}" for prompt in prompts)]
    calls += [f"0 batch,{','.join(prompts)}", f"0 predict,{rows},{output}", "0 close"]
    results = Results(opening(0, live), *calls, f"1 model,{live.dir}", "1 batch", "1 close")
    assert results.numbers(0, "batch") == [
        [n for ids in results.numbers(0, "generate") for n in ids]
    ]
    assert output.read_text() == trainhost("predict", live.dir, rows).stdout
    assert "at least one request" in results.lines[1, "error"][0]


def test_a_training_and_a_saved_model_predict_as_the_program_does(tmp_path):
    live = job_on(tmp_path, "text,label\naaa,yes\nzzz,no\n", runconfig__max_steps=10)
    rows, outputs = tmp_path / "new.csv", [tmp_path / f"{n}.jsonl" for n in range(2)]
    rows.write_text("text\nzzz\naaz\n")
    calls = [opening(0, live), "0 steps,10", f"0 predict,{rows},{outputs[0]}", "0 close"]
    calls += [f"1 model,{live.dir}", f"1 predict,{rows},{outputs[1]}"]
    results = Results(*calls, f"1 predict,{rows},{rows}", "1 generate,a", "1 close")
    assert not results.lines[0, "error"]
    expected = trainhost("predict", live.dir, rows).stdout
    assert json.loads(expected.splitlines()[0])["label"] in ("yes", "no")
    assert [output.read_text() for output in outputs] == [expected] * 2
    input_kept, no_text = results.lines[1, "error"]
    assert "is the input" in input_kept and "does not generate text" in no_text


@pytest.mark.parametrize(
    ("flags", "call", "words"),
    [
        ([], "evaluate", "nothing to evaluate"),
        (["--compile_only"], "step", "no step left"),
        (["--compile_only"], "save", "nothing to save"),
        (["--validate_only"], "generate,a", "only checks its params"),
        (["--num_replicas=2"], "step", "trainhost launch --nproc_per_node 2"),
        (["--learning_rate=1e30"], "steps,6", "training stops"),
    ],
)
def test_a_call_that_cannot_work_says_why(job, flags, call, words):
    results = Results(opening(0, job(), *flags), f"0 {call}", "0 close")
    assert words in results.lines[0, "error"][0]
    assert results.lines[0, "close"]


def test_a_decoder_that_is_an_embedder_generates_if_it_is_opened_for_that(job, tmp_path):
    path = Folder(job, tmp_path, "gpt2").path
    decoder = [f"0 model,{path},--generate", "0 generate,The ", "0 close"]
    results = Results(*decoder, f"1 model,{path}", "1 generate,The ", "1 close")
    assert as_printed(results.numbers(0, "generate")[0]) == generated(path)
    assert results.lines[1, "error"]
