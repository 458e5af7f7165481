"""GRPO: its loss against NumPy, the same result however it is run, and its rewards."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PRIMITIVES, TEXT, Job, trainhost, wait_until
from pytest import approx
from test_cuda import STANDIN, on_standin
from test_linear_attention import HYBRID
from test_model_options import GPT, LLAMA
from transformers_in_numpy import Gpt, log_softmax

full = pytest.mark.full
RATE, GROUP, BATCH, MAX_TOKENS = 0.25, 4, 3, 6
MODEL = GPT | LLAMA | {"max_position_embeddings": 32}
LORA = {"r": 2, "alpha": 8}
# A model with random weights writes random bytes. These rewards leave some groups without a spread.
REWARDS = [{"pattern": "[A-Za-h]"}, {"pattern": "^[0-9]", "weight": 0.5}]
PROMPTS = [
    "a",
    "two",
    "the third",
    "4 + 4 =",
    "five?",
    "and a sixth one",
    "7th",
    "eight",
    "9, last",
]


class Runs:
    """Makes GRPO jobs that start from a model with random weights."""

    def __init__(self, job, folder, bases):
        self.job, self.folder, self.bases = job, folder, bases
        self.data = self.save([{"prompt": text, "answer": n} for n, text in enumerate(PROMPTS)])

    def save(self, rows):
        path = self.folder / f"prompts {len(list(self.folder.glob('prompts*')))}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    def __call__(self, model=MODEL, **changes):
        data = {"data_dir": self.data, "batch_size": BATCH, "max_tokens": MAX_TOKENS}
        objective = {"name": "grpo", "reward": REWARDS, "generations": GROUP}
        start = {"checkpoint_path": str(self.bases(model)), "load_checkpoint_states": "model"}
        params = {
            "model": model,
            "objective": objective | {"log_completions": True},
            "optimizer": {"optimizer_type": "SGD", "learning_rate": RATE},
            "train_input": data | {"stop": list("ijklmnopqrstuvwxyz")},
            "runconfig": start | {"max_steps": 4, "log_steps": 1},
        }
        return self.job(params, **changes)

    def commanded(self, script, *changes, **keys):
        """With a reward command in Python, which has json, os, sys and time."""
        command = [sys.executable, "-S", "-c", "import json, os, sys, time\n" + script]
        return self(objective__reward={"command": command} | keys, **dict(changes))


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    made = {}

    def base(model):
        if (key := json.dumps(model)) not in made:
            params = {"model": model, "optimizer": {"learning_rate": 0.01}}
            params |= {"train_input": {"data_dir": str(TEXT), "batch_size": 1}}
            done = Job(tmp_path_factory.mktemp("base") / "job", params)
            made[key] = done.run("--max_steps=1").checkpoint()
        return made[key]

    return base


@pytest.fixture
def grpo(job, tmp_path, bases):
    return Runs(job, tmp_path, bases)


def logged(done, step=None):
    lines = map(json.loads, (done.dir / "completions.jsonl").read_text().splitlines())
    return [line for line in lines if step in (line["step"], None)]


# ---- The loss


def log_probs(model, line, temperature):
    ids, count = line["prompt_ids"] + line["completion_ids"], len(line["completion_ids"])
    logs = log_softmax(model(np.array([ids[:-1]]))[0, -count:] / temperature)
    return logs[np.arange(count), line["completion_ids"]]


def advantages_of(lines, scale):
    rewards = np.array([line["reward"] for line in lines]).reshape(-1, GROUP)
    spread = {"group": rewards.std(1, ddof=1, keepdims=True), "batch": rewards.std(ddof=1)}
    centred = rewards - rewards.mean(1, keepdims=True)
    return (centred / (spread[scale] + 1e-4) if scale in spread else centred).flatten()


def loss_of(model, lines, old, reference, keys):
    """Written from the papers. Gives the loss, and the share of the tokens that are clipped."""
    get, losses, clipped = keys.get, [], []
    advantages = advantages_of(lines, get("scale_rewards", "group"))
    for line, advantage, before, base in zip(lines, advantages, old, reference, strict=True):
        if line["truncated"] and get("mask_truncated_completions"):
            continue
        now = log_probs(model, line, get("temperature", 1))
        ratio = np.exp(now - before)
        kl = (np.exp(base - now) - (base - now) - 1) * ratio
        if get("importance_sampling_level") == "sequence":
            ratio = np.full_like(now, np.exp((now - before).mean()))
        low = get("epsilon", 0.2)
        bounded = np.clip(ratio, 1 - low, 1 + get("epsilon_high", low)) * advantage
        losses.append(-np.minimum(ratio * advantage, bounded) + get("beta", 0) * kl)
        clipped.append(bounded < ratio * advantage)
    loss = {
        "dapo": np.concatenate(losses).mean(),
        "grpo": sum(each.mean() for each in losses) / len(lines),
        "dr_grpo": np.concatenate(losses).sum() / (len(lines) * MAX_TOKENS),
    }
    return loss[get("loss", "dapo")], np.concatenate(clipped).mean()


SETTINGS = {
    "clipped-with-kl": {"num_iterations": 2, "beta": 0.3, "temperature": 0.8, "epsilon_high": 0.3},
    "defaults": {},
    "per-completion": {"num_iterations": 2, "loss": "grpo", "scale_rewards": "batch"},
    "dr": {"beta": 0.2, "loss": "dr_grpo", "scale_rewards": "none"},
    "gspo": {"num_iterations": 2, "importance_sampling_level": "sequence", "epsilon": 0.1},
    "masked": {"num_iterations": 2, "mask_truncated_completions": True, "beta": 0.1},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[full] * (n > 1)) for n, name in enumerate(SETTINGS)]
)
def test_the_loss_and_its_gradient_are_the_papers(grpo, name):
    keys = SETTINGS[name]
    done = grpo(**{f"objective__{key}": value for key, value in keys.items()})
    done.run("--checkpoint_steps=1", "--save_initial_checkpoint")
    drawn = 5 - keys.get("num_iterations", 1)
    lines, model, last = logged(done, drawn), Gpt(MODEL, done.tensors(3)), done.metrics()[-1]
    old, reference = (
        [log_probs(Gpt(MODEL, done.tensors(n)), line, keys.get("temperature", 1)) for line in lines]
        for n in (drawn - 1, 0)
    )
    loss, clipped = loss_of(model, lines, old, reference, keys)
    assert last["loss"] == approx(loss, abs=1e-5)
    assert last.get("clip_ratio", 0) == approx(clipped) and (clipped > 0) == (drawn == 3)
    assert last["reward"] == approx(np.mean([line["reward"] for line in lines]))
    lengths = [len(line["completion_ids"]) for line in lines]
    assert last["completion_length"] == approx(np.mean(lengths)) and len(set(lengths)) > 1

    after, random = done.tensors(4), np.random.default_rng(0)
    for weight_name, weight in list(model.weights.items()):
        direction = random.normal(size=weight.shape)
        model.weights[weight_name] = weight + 1e-8 * direction
        slope = (loss_of(model, lines, old, reference, keys)[0] - loss) / 1e-8
        model.weights[weight_name] = weight
        gradient = (weight - after[f"model/{weight_name}"]) / RATE
        assert (gradient * direction).sum() == approx(slope, rel=1e-3, abs=3e-5), weight_name


def test_the_reward_rises_on_held_out_prompts(grpo):
    done = grpo(
        objective__reward={"pattern": "^[a-h]"},
        objective__generations=16,
        train_input__max_tokens=1,
        train_input__validation_split=0.3,
        optimizer__learning_rate=0.3,
    ).run("--max_steps=20", "--eval_frequency=10", "--best_metric=reward", "--eval_on_start")
    rewards = done.column("reward", "eval")
    assert rewards[0] == 0 and rewards[-1] == 1
    assert "The best reward is 1" in done.log() and ", reward=" in done.log()
    assert "Training reward" in (done.dir / "report.html").read_text()


def test_equal_rewards_give_no_nan_and_move_no_weight(grpo):
    done = grpo(objective__reward={"pattern": "", "weight": 0.1}, objective__generations=3)
    done.run("--max_steps=5", "--save_initial_checkpoint")
    assert done.column("loss") == done.column("grad_norm") == [0] * 5
    assert done.column("frac_reward_zero_std") == [1] * 5
    weights = [{k: v for k, v in done.bits(n).items() if k.startswith("model/")} for n in (0, 5)]
    assert weights[0] == weights[1]
    assert "so they taught nothing" in done.log()


def test_an_epoch_takes_each_batch_num_iterations_times(grpo):
    done = grpo(objective__num_iterations=2, runconfig__max_steps=None, runconfig__num_epochs=1)
    lines = logged(done.run())
    assert done.column("step") == [1, 2, 3, 4, 5, 6] and "Epoch=0.50" in done.log()
    assert sorted({line["step"] for line in lines}) == [1, 3, 5]
    assert sorted(line["prompt"] for line in lines) == sorted(PROMPTS * GROUP)


# ---- The same result everywhere

EVERYTHING = {"objective__num_iterations": 3, "objective__beta": 0.1, "runconfig__max_steps": 5}
EVERYTHING |= {"optimizer__learning_rate": 0.02}
MODELS = {
    "dense": (MODEL, {}),
    "lora": (MODEL, {"model__lora_params": LORA | {"dropout": 0.5}}),
    "qlora": (
        MODEL | {"hidden_size": 64, "num_heads": 4, "filter_size": 64, "initializer_range": 0.1},
        {"model__lora_params": LORA, "model__quantize": "nf4"},
    ),
    "saved-modules": (MODEL, {"model__lora_params": LORA | {"modules_to_save": ["norm"]}}),
    "dropout": (MODEL | {"dropout_rate": 0.3, "attention_dropout_rate": 0.3}, {}),
    "capped": (MODEL | {"final_logit_softcapping": 2}, {}),
    "experts": (MODEL | {"moe_params": {"num_experts": 4, "top_k": 2}}, {}),
    "hybrid": (HYBRID | {"max_position_embeddings": 32}, {}),
}


def assert_alike(done, expected, tolerance=1e-4):
    assert logged(done) == logged(expected)
    for name in "loss", "kl", "clip_ratio", "entropy", "grad_norm":
        assert done.column(name) == approx(expected.column(name), abs=tolerance, rel=1e-4), name


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[full] * (n > 0)) for n, name in enumerate(MODELS)]
)
def test_a_resume_between_two_iterations_gives_the_same_bits(grpo, name):
    model, changes = MODELS[name]
    whole, parts = (grpo(model, **EVERYTHING, **changes) for _ in range(2))
    whole.run(env={"OMP_NUM_THREADS": 2})
    for steps in 2, 3, 5:
        parts.run(f"--max_steps={steps}", env={"OMP_NUM_THREADS": 1})
    assert parts.bits() == whole.bits() and logged(parts) == logged(whole)
    assert parts.results() == whole.results()
    assert whole.column("kl")[0] == approx(0, abs=1e-6) and whole.column("kl")[1] > 1e-5
    assert whole.column("clip_ratio")[0] == whole.column("clip_ratio")[3] == 0


def test_a_first_run_has_the_end_token_that_its_resume_has(grpo):
    """This template adds the byte 0 to the tokenizer's."""
    keys = {"train_input__chat_template": "plain", "train_input__stop": None}
    lines = logged(grpo(objective__generations=128, **keys).run("--max_steps=1"))
    ended = [line for line in lines if 0 in line["completion_ids"]]
    assert ended and not any(line["truncated"] for line in ended)


def test_under_lora_the_reference_is_the_base_model(grpo):
    keys = {"model__lora_params": LORA, "objective__beta": 0.1, "runconfig__max_steps": 2}
    done, copied = grpo(**keys).run(), grpo(**keys, objective__reference=str(grpo.bases(MODEL)))
    assert done.column("kl") == approx(copied.run().column("kl"), abs=1e-6)
    assert done.column("kl")[1] > 1e-4
    assert "objective.reference from" in copied.log() and "reference from" not in done.log()


WAYS = {
    "micro-batches": ["--set=train_input.micro_batch_size=1"],
    "replicas": ["--num_replicas=2"],
    "primitives": ["--backend", PRIMITIVES],
    "recompute": ["--recompute=true"],
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[full] * (n > 0)) for n, name in enumerate(MODELS)]
)
def test_no_way_of_running_changes_the_result(grpo, name):
    model, changes = MODELS[name]
    expected = grpo(model, **EVERYTHING, **changes).run()
    for flags in WAYS.values():
        assert_alike(grpo(model, **EVERYTHING, **changes).run(*flags), expected)


@full
def test_replicas_agree_when_groups_are_left_out(grpo):
    """Then some have nothing to train on."""
    changes = {"objective__reward": {"pattern": "^[a-h]"}, "runconfig__max_steps": 8}
    expected, done = grpo(**changes).run(), grpo(**changes).run("--num_replicas=3")
    assert {1, 2 / 3} <= set(expected.column("frac_reward_zero_std"))
    assert logged(done) == logged(expected)
    assert done.column("grad_norm") == approx(expected.column("grad_norm"), abs=1e-4)


@full
@pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit")
@pytest.mark.parametrize("name", ["dense", "lora"])
def test_cuda_trains_as_cpu_does(grpo, name):
    model, changes = MODELS[name]
    done, expected = (grpo(model, **EVERYTHING, **changes) for _ in range(2))
    assert_alike(on_standin(done, "--max_steps=4"), expected.run("--max_steps=4"))


@full
@pytest.mark.parametrize("name", ["dense", "lora"])
def test_mixed_precision_starts_at_the_reference_and_unclipped(grpo, name):
    model, changes = MODELS[name]
    done = grpo(model, **EVERYTHING, **changes).run("--mixed_precision")
    assert done.column("kl")[0] == approx(0, abs=1e-3) and done.column("clip_ratio")[0] == 0
    assert done.column("loss")[2] < done.column("loss")[0]


def test_the_result_is_a_language_model(grpo):
    done = grpo.commanded("open('ran', 'w')\nfor line in sys.stdin: print(len(line) % 2)")
    done.run("--max_steps=1", cwd=grpo.folder)
    (grpo.folder / "ran").unlink()
    trainhost("generate", done.dir, "--prompt=a", "--max_tokens=2", cwd=grpo.folder, text=False)
    trainhost("predict", done.dir, grpo.data, "--max_tokens=2", cwd=grpo.folder)
    assert not (grpo.folder / "ran").exists(), "a checkpoint ran its reward command"


# ---- Built-in rewards. tests/unit/test_answers.c has what counts as a number.


def test_built_in_rewards_judge_the_completions_as_python_does(grpo):
    rows = [{"prompt": text, "answer": "So #### 4", "word": list("abcdef")} for text in PROMPTS]
    rewards = [
        {"name": "number", "weight": 2},
        {"name": "exact_match", "column": "word", "pattern": "([a-z])"},
        {"name": "regex", "pattern": "^[A-Z]", "weight": -1},
        "json",
    ]
    done = grpo(objective__reward=rewards, objective__generations=64)
    lines = logged(done.run("--max_steps=1", "--data_dir", grpo.save(rows), "--batch_size=9"))
    for line in lines:
        text = line["completion"]
        numbers = re.findall(r"-?[0-9]*\.?[0-9]+", text)
        letters = re.findall("[a-z]", text)
        expected = [numbers[-1:] == ["4"], bool(letters) and letters[-1] in "abcdef"]
        expected += [bool(re.match("[A-Z]", text)), text.strip() in ("[]", "{}")]
        assert line["rewards"] == expected, text
        assert line["reward"] == np.dot(expected, [2, 1, -1, 1])
    for number, name in enumerate(["number", "exact_match", "regex"]):
        mean = np.mean([line["rewards"][number] for line in lines])
        assert done.column(f"reward_{name}") == [approx(mean)] and mean > 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reward": None}, "objective.reward: missing"),
        ({"reward": "numbers"}, "exact_match"),
        ({"reward": []}, "must list from 1 to 8 rewards"),
        ({"reward": "regex"}, "regex needs a pattern"),
        ({"reward": {"pattern": "(a"}}, "reward.pattern: is no regular expression"),
        ({"reward": {"weight": 2}}, "needs a name, a pattern or a command"),
        ({"reward": {"name": "json", "column": "a"}}, "reward.column: means nothing to json"),
        ({"reward": {"name": "json", "command": "a"}}, "make objective.reward a list of two"),
        ({"reward": {"command": "python3 reward.py"}}, "runs without a shell"),
        ({"reward": {"command": []}}, "reward.command: is empty"),
        ({"reward": {"command": "./absent"}}, "cannot run ./absent: there is no such file"),
        ({"reward": {"name": "number", "column": "sum"}}, ".jsonl:1: the column sum is missing"),
        ({"reward": {"name": "number", "column": "prompt"}}, "the column prompt holds no number"),
        ({"generations": 1}, "give at least 2"),
        ({"temperature": 0}, "objective.temperature: expected"),
    ],
)
def test_params_that_could_teach_nothing_are_refused(grpo, keys, message):
    done = grpo(**{f"objective__{key}": value for key, value in keys.items()})
    assert message in done.refused()
    assert not list(done.dir.glob("*.mdl"))


def test_a_kl_term_needs_a_reference(grpo):
    keys = {"runconfig__checkpoint_path": None, "runconfig__load_checkpoint_states": None}
    assert "objective.reference: missing" in grpo(objective__beta=0.1, **keys).refused()
    tuned = grpo(model__lora_params=LORA).run("--max_steps=1")
    further = grpo(model__lora_params=LORA, objective__beta=0.1)
    assert "has LoRA adapters; merge them" in further.refused("--checkpoint_path", tuned.dir)
    unused = grpo(objective__reference=str(grpo.bases(MODEL)))
    assert "is only for the KL term" in unused.refused()


def test_another_file_with_the_name_of_the_log_is_left_alone(grpo):
    done = grpo()
    done.dir.mkdir()
    (done.dir / "completions.jsonl").write_text('{"prompt": "mine"}\n')
    assert "is not a log of completions" in done.refused()
    assert (done.dir / "completions.jsonl").read_text() == '{"prompt": "mine"}\n'


# ---- Reward commands

SEES_ALL = """
for line in sys.stdin:
    row = json.loads(line)
    assert line.isascii() and set(row) == {"prompt", "answer", "completion", "truncated"}
    reward = row["answer"] + sum(map(ord, row["completion"])) / 2**20 + row["truncated"]
    print(json.dumps({"reward": reward, "note": "ignored"}), flush=True)
open("ends", "a").write("x")
"""


@pytest.mark.parametrize("keep_running", [False, True])
def test_a_command_gets_each_completion_with_its_row(grpo, keep_running):
    done = grpo.commanded(SEES_ALL, keep_running=keep_running)
    lines = logged(done.run("--max_steps=3", "--num_replicas=2", cwd=grpo.folder))
    for line in lines:
        answer, text = PROMPTS.index(line["prompt"]), line["completion"]
        assert line["reward"] == approx(answer + sum(map(ord, text)) / 2**20 + line["truncated"])
    assert any(re.search("[\0-\x1f]", line["completion"]) for line in lines)
    assert (grpo.folder / "ends").read_text() == ("x" if keep_running else "xxx")


def test_a_commands_words_reach_it_as_they_are(grpo):
    words = ["$(touch made)", "a b; *", "", "7"]
    check = f"import sys\nassert sys.argv[1:] == {words}\nfor line in sys.stdin: print(0)"
    done = grpo(objective__reward={"command": [sys.executable, "-S", "-c", check, *words]})
    done.run("--max_steps=1", cwd=grpo.folder)
    assert not (grpo.folder / "made").exists()


@pytest.mark.parametrize(
    "script",
    [
        "for line in sys.stdin: print(json.dumps({'reward': 1, 'row': line}))",
        "sys.stderr.write('x' * 2**21)\nfor line in sys.stdin: print(1)",
        f"os.close(0)\nprint('1\\r\\n\\n' * {BATCH * GROUP - 1}, end='1')",
    ],
    ids=["echoes", "floods-its-errors", "never-reads"],
)
def test_full_pipes_hold_up_neither_side(grpo, script):
    data = grpo.save([{"prompt": text, "essay": "long " * 20000} for text in PROMPTS[:BATCH]])
    done = grpo.commanded(script, timeout=30).run("--max_steps=1", "--data_dir", data)
    assert done.column("reward") == [1]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


FAILS_THIRD = """
open("calls", "a").write("x")
if os.path.getsize("calls") == 3:
    print("my own \\x1b[2J\\x9b error", file=sys.stderr, flush=True)
    FAULT
    sys.exit()
for line in sys.stdin:
    print(len(json.loads(line)["completion"]))
"""
HANGS = "child = os.fork() or time.sleep(99); open('child', 'w').write(str(child)); time.sleep(99)"
FAULTS = {
    "raises": ("1 / 0", "exited with status 1, after 0 of 12 rewards"),
    "hangs": (HANGS, "did not finish in 1.5 s, and gave 0 of 12 rewards"),
    "words": ("print('1\\ngood \\x1b]0;title\\a')", "no reward in line 2 of its output: good ?]0;"),
    "killed": ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
    "fails-at-its-end": ("print('1\\n' * 12); sys.exit(3)", "status 3, after 12 of 12"),
    "too-few": ("print(1)", "gave only 1 of 12 rewards"),
    "too-many": ("print('1\\n' * 13)", "wrote more lines than it was sent"),
    "nan": ("print(json.dumps({'reward': float('nan')}))", 'its output: {"reward": NaN}'),
    "huge": ("print(1e300)", "no reward in line 1"),
    "null": ("print('{\"reward\": null}')", "no reward in line 1"),
    "endless-line": ("while True: print('1' * 9999, end='')", "wrote a line of over 1"),
}


@pytest.mark.parametrize(
    ("name", "replicas"),
    [pytest.param(name, 1, marks=[full] * (n > 2)) for n, name in enumerate(FAULTS)]
    + [pytest.param("raises", 2, marks=full)],
)
def test_a_command_that_fails_stops_the_run_after_a_save(grpo, name, replicas):
    fault, message = FAULTS[name]
    script = FAILS_THIRD.replace("FAULT", fault)
    done = grpo.commanded(script, timeout=1.5 if name == "hangs" else 60)
    flags = [f"--num_replicas={replicas}"]
    said = done.refused(*flags, status=1, cwd=grpo.folder)
    assert message in said and "objective.reward.command" in said
    assert "  | my own ?[2J? error" in said and not re.search("[\x1b\a\x9b]", done.log())
    assert done.saved_steps() == [2]
    if name == "hangs":
        wait_until(lambda: not is_running((grpo.folder / "child").read_text()))
    if name == "raises":
        assert "ZeroDivisionError" in said
        done.run(*flags, cwd=grpo.folder)
        assert done.bits() == grpo.commanded(script).run(*flags, cwd=grpo.folder).bits()


@full
def test_ctrl_c_lets_the_command_finish_its_batch(grpo):
    script = "open('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
    done = grpo.commanded(script + "for line in sys.stdin: print(len(line))")
    options = {"cwd": grpo.folder, "start_new_session": True, "stderr": subprocess.DEVNULL}
    process = done.start(stdout=subprocess.DEVNULL, **options)
    wait_until((grpo.folder / "began").exists)
    os.killpg(process.pid, signal.SIGINT)
    (grpo.folder / "go").touch()
    assert process.wait(60) == 128 + signal.SIGINT and done.saved_steps() == [1]


def test_a_command_that_hangs_ends_with_a_run_that_is_killed(grpo):
    script = "child = os.fork() or time.sleep(99)\nopen('ids', 'w').write(f'{os.getpid()} {child}')"
    done = grpo.commanded(script + "\nos.rename('ids', 'began')\ntime.sleep(99)")
    process = done.start(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=grpo.folder)
    wait_until((grpo.folder / "began").exists)
    process.kill()
    process.wait()
    wait_until(lambda: not any(map(is_running, (grpo.folder / "began").read_text().split())))


def test_an_unfinished_line_does_not_join_the_next_batchs_first_reward(grpo):
    stray = f"b'5' * (n == {BATCH * GROUP - 1})"
    script = f"for n, line in enumerate(sys.stdin): os.write(1, b'1\\n' + {stray})"
    done = grpo.commanded(script, keep_running=True)
    assert "wrote more lines than it was sent: 5" in done.refused(status=1)


@full
def test_a_command_that_fails_in_an_evaluation_stops_the_run_after_a_save(grpo):
    script = (
        f"rows = list(sys.stdin)\nassert len(rows) == {BATCH * GROUP}\nprint('1\\n' * len(rows))"
    )
    done = grpo.commanded(script)
    flags = ["--set", f"eval_input.data_dir={grpo.data}", "--eval_on_start=false"]
    said = done.refused(*flags, "--eval_frequency=2", "--num_replicas=2", status=1)
    assert "AssertionError" in said and done.saved_steps() == [2]


@pytest.mark.parametrize(
    "word, start, mode, cause",
    [
        ("reward.py", "#!/bin/sh\n", 0o755, "on the PATH, not in the working directory"),
        ("no-such-reward", "", 0o755, "it is not on the PATH"),
        ("./reward.py", "#!/bin/sh\n", 0o644, "not an executable file"),
        ("./reward.py", "print(1)\n", 0o755, "no #! line"),
        ("./reward.py", "#! /absent -u\n", 0o755, "names /absent, which"),
        ("./reward.py", "#!/bin/sh\r\n", 0o755, "Windows line end"),
    ],
)
def test_a_command_that_cannot_run_fails_validation(
    grpo, tmp_path, monkeypatch, word, start, mode, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reward.py").write_bytes(start.encode())
    (tmp_path / "reward.py").chmod(mode)
    assert cause in grpo(objective__reward={"command": [word]}).refused("--validate_only")


def test_the_trained_model_does_not_need_its_reward_command(grpo, tmp_path):
    script = tmp_path / "reward"
    script.write_text("#!/bin/sh\nwhile read -r line; do echo 1; done\n")
    script.chmod(0o755)
    done = grpo(objective__reward={"command": [str(script)]}).run("--max_steps=1")
    script.unlink()
    trainhost("generate", done.dir, "--prompt=a", "--max_tokens=1")
    trainhost("predict", done.dir, grpo.data, "--max_tokens=1")
    trainhost("export", done.dir, "--to", tmp_path / "exported")
