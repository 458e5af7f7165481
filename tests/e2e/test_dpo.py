"""The objective dpo: its losses against NumPy, and a reference that stays the starting model."""

import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from chats import save_rows, save_tokenizer
from harness import GPT, PRIMITIVES, Job, previewed, trainhost, wait_until
from preferences import pairs, sequences
from pytest import approx
from safetensors.numpy import load_file
from test_cuda import on_standin
from test_experts_on_devices import emulated
from transformers_in_numpy import Gpt, cross_entropy

MODEL = GPT["model"] | {"max_position_embeddings": 96}
# With the first, the reference is computed batch by batch; with the others, before the first step.
SMALL_LORA, LARGE_LORA = {"r": 1, "alpha": 4}, {"r": 8, "alpha": 16}
KINDS = {"full": None, "small lora": SMALL_LORA, "large lora": LARGE_LORA}
full = pytest.mark.full
every_kind = pytest.mark.parametrize(
    "lora", [None, SMALL_LORA, pytest.param(LARGE_LORA, marks=full)], ids=list(KINDS)
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dpo")
    save_tokenizer(folder / "tokenizer")
    data = {"data_dir": save_rows(folder / "train.jsonl", pairs(22)), "batch_size": 4}
    data |= {"tokenizer": str(folder / "tokenizer"), "shuffle": False}
    held_out = {"data_dir": save_rows(folder / "dev.jsonl", pairs(5, seed=1))}
    params = GPT | {"model": MODEL, "train_input": data, "eval_input": held_out}
    params["runconfig"] = {"max_steps": 4, "log_steps": 1}
    base = Job(folder / "base", params, objective__name="causal_lm")
    base.run("--mode=train", "--set=train_input.columns={completion: chosen}")
    return params, base


@pytest.fixture
def tune(job, shared):
    """Makes a job that starts from the weights of a short supervised training."""
    params, base = shared

    def make(lora=None, start=base, **changes):
        own = {"runconfig__checkpoint_path": str(start.checkpoint())}
        own |= {"runconfig__load_checkpoint_states": "model"}
        return job(params, **own | ({"model__lora_params": lora} if lora else {}) | changes)

    return make


def weights_of(done, shared, step=None):
    """With any adapters merged into the supervised weights."""
    weights = shared[1].tensors() | done.tensors(step)
    lora = done.params["model"].get("lora_params")
    for name in [name for name in weights if re.match("model/.*lora_b$", name)]:
        layer = name.removesuffix("lora_b")
        a = weights[re.sub("(key|value)/$", "query/", layer) + "lora_a"]
        change = lora["alpha"] / lora["r"] * weights[name] @ a
        weights[layer + "weight"] = weights[layer + "weight"] + change
    return weights


def log_probs(weights, samples):
    """Each answer's sum, and its length: both [samples, 2]."""
    model, sums, lengths = Gpt(MODEL, weights), [], []
    for ids, learned in (sequence for sample in samples for sequence in sequences(sample)):
        ids = np.array([ids])
        sums.append(-(cross_entropy(model(ids[:, :-1]), ids[:, 1:]) * learned[1:]).sum())
        lengths.append(sum(learned))
    return np.reshape(sums, (-1, 2)), np.reshape(lengths, (-1, 2))


def expected(policy, reference, samples, beta=0.1, loss="sigmoid", **keys):
    own, lengths = log_probs(policy, samples)
    ratios = own - (0 if keys.get("reference_free") else log_probs(reference, samples)[0])
    scores = ratios / lengths if keys.get("length_normalize", loss == "ipo") else ratios
    margin = scores[:, 0] - scores[:, 1]
    losses = {
        "sigmoid": np.logaddexp(0, -beta * margin),
        "ipo": (margin - 1 / (2 * beta)) ** 2,
        "hinge": np.maximum(0, 1 - beta * margin),
    }
    return {
        "loss": losses[loss].mean(),
        "reward_accuracy": (ratios[:, 0] > ratios[:, 1]).mean(),
        "reward_margin": beta * (ratios[:, 0] - ratios[:, 1]).mean(),
        "chosen_reward": beta * ratios[:, 0].mean(),
        "rejected_reward": beta * ratios[:, 1].mean(),
        "likelihood_accuracy": (own[:, 0] > own[:, 1]).mean(),
    }


def samples_in(done, section):
    return previewed(done, f"--set=train_input.data_dir={done.params[section]['data_dir']}")


def require(line, wanted):
    names = (
        wanted.keys() if line["mode"] == "eval" else ("loss", "reward_accuracy", "reward_margin")
    )
    assert abs(wanted["reward_margin"]) > 1e-3, "the weights must have moved"
    assert {name: line[name] for name in names} == approx(
        {name: wanted[name] for name in names}, abs=1e-4, rel=1e-5
    )


def computed(done):
    return sum(map(int, re.findall(r"Computed the reference for (\d+)", done.log())))


# ---- The losses


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"loss": "ipo", "beta": 0.5},
        pytest.param({"loss": "ipo", "length_normalize": False}, marks=full),
        pytest.param({"loss": "hinge", "beta": 0.3}, marks=full),
        pytest.param({"reference_free": True, "length_normalize": True, "beta": 2}, marks=full),
        pytest.param({"beta": 1000}, marks=full),
    ],
    ids=str,
)
def test_the_loss_and_the_metrics_are_numpys(tune, shared, keys):
    done = tune(**{f"objective__{key}": value for key, value in keys.items()})
    done.run("--checkpoint_steps=1", "--max_checkpoints=9")
    assert "objective.name is not set; it is dpo" in done.log()
    start, batch = shared[1].tensors(), samples_in(done, "train_input")[12:16]
    tolerant = keys.get("beta") == 1000  # it multiplies the rounding too, but must not overflow
    wanted = expected(done.tensors(), start, samples_in(done, "eval_input"), **keys)
    if tolerant:
        assert done.column("loss", "eval")[-1] == approx(wanted["loss"], abs=0.1)
        return
    require(done.metrics()[3], expected(done.tensors(3), start, batch, **keys))
    require(done.metrics("eval")[-1], wanted)


def test_the_first_step_follows_the_gradient_at_a_margin_of_zero(tune, shared):
    keys = {"optimizer_type": "SGD", "learning_rate": 1.0, "momentum": 0}
    done = tune()
    done.run("--max_steps=1", f"--set=optimizer={keys}")
    start, batch = shared[1].tensors(), samples_in(done, "train_input")[:4]
    step = {name: done.tensors()[name] - start[name] for name in start if name.startswith("model/")}

    def loss(share):
        moved = {name: start[name] + share * step[name].astype(float) for name in step}
        return expected(moved, start, batch)["loss"]

    assert done.column("loss") == approx([np.log(2)], abs=1e-6)
    squares = sum((part.astype(float) ** 2).sum() for part in step.values())
    assert (loss(-1e-4) - loss(1e-4)) / 2e-4 == approx(squares, rel=1e-3) and squares > 1e-3


def test_dropout_is_off(tune):
    noisy = tune(SMALL_LORA | {"dropout": 0.3}, model__dropout_rate=0.3).run()
    assert noisy.column("loss") == tune(SMALL_LORA).run().column("loss")


# ---- The reference


@every_kind
def test_an_extended_run_keeps_its_reference_when_its_source_is_gone(tune, shared, tmp_path, lora):
    source = shutil.copy(shared[1].checkpoint(), tmp_path / "source.mdl")
    whole, parts = (tune(lora, runconfig__checkpoint_path=str(source)) for _ in range(2))
    whole.run("--max_steps=7")
    parts.run("--max_steps=2")
    source.unlink()
    assert parts.run("--max_steps=7").bits() == whole.bits()
    assert parts.column("loss") == whole.column("loss")
    samples = samples_in(parts, "eval_input")
    wanted = expected(weights_of(parts, shared), shared[1].tensors(), samples)
    require(parts.metrics("eval")[-1], wanted)


@every_kind
def test_a_saved_run_is_evaluated_against_its_start_on_new_pairs(tune, shared, lora):
    done = tune(lora).run("--mode=train", "--checkpoint_steps=2")
    samples, start = samples_in(done, "eval_input"), shared[1].tensors()
    done.run("--mode=eval")
    require(done.metrics("eval")[-1], expected(weights_of(done, shared), start, samples))
    assert computed(done.run("--mode=eval_all")) == len(samples)
    require(done.metrics("eval")[-2], expected(weights_of(done, shared, 2), start, samples))


@full
@every_kind
def test_a_resume_may_have_another_number_of_replicas(tune, lora):
    parts = tune(lora).run("--max_steps=2", "--num_replicas=3")
    parts.run("--max_steps=4", "--num_replicas=2", "--shard_optimizer").run("--max_steps=7")
    whole = tune(lora).run("--max_steps=7")
    assert parts.column("loss") == approx(whole.column("loss"), abs=1e-4)
    parts.run("--mode=eval", "--num_replicas=2")
    assert parts.column("loss", "eval")[-1] == approx(whole.column("loss", "eval")[-1], abs=1e-4)


@pytest.mark.parametrize("lora", [SMALL_LORA, pytest.param(LARGE_LORA, marks=full)], ids=str)
def test_adapters_that_the_start_has_are_part_of_the_reference(tune, shared, lora):
    first = tune(lora).run()
    second = tune(lora, start=first).run("--max_steps=2").run("--max_steps=4")
    assert second.column("loss")[0] == approx(np.log(2), abs=1e-6)
    samples = samples_in(second, "eval_input")
    wanted = expected(weights_of(second, shared), weights_of(first, shared), samples)
    require(second.metrics("eval")[-1], wanted)


@full
@every_kind
def test_a_training_that_goes_on_in_another_folder_takes_its_reference_along(tune, lora):
    first = tune(lora).run("--max_steps=2")
    second = tune(lora, start=first, runconfig__load_checkpoint_states="all").run("--max_steps=3")
    shutil.rmtree(first.dir)
    whole = tune(lora).run("--max_steps=7")
    assert second.run("--max_steps=7").column("loss") == whole.column("loss")[2:]


@full
def test_other_pairs_make_a_new_round_with_a_new_reference(tune, tmp_path):
    rows = save_rows(tmp_path / "more.jsonl", pairs(8, seed=2))
    first = tune().run("--max_steps=2")
    changes = {"runconfig__load_checkpoint_states": "all", "train_input__data_dir": rows}
    assert tune(start=first, **changes).run().column("loss")[0] == approx(np.log(2), abs=1e-6)


@full
def test_a_training_from_random_weights_has_those_as_its_reference(job, shared):
    done = job(shared[0]).run("--max_steps=2", "--save_initial_checkpoint", "--max_checkpoints=9")
    done.run("--max_steps=4", "--max_checkpoints=9")
    wanted = expected(done.tensors(), done.tensors(0), samples_in(done, "eval_input"))
    require(done.metrics("eval")[-1], wanted)


def test_only_the_samples_that_a_run_sees_are_computed_and_only_once(tune):
    done = tune()
    assert computed(done.run("--max_steps=2")) == 2 * 4 + 5
    assert computed(done.run("--max_steps=12")) == 3 * 4  # drop_last never takes the last two
    (starting_weights,) = done.dir.glob("frozen_*")
    starting_weights.unlink()
    assert computed(done.run("--max_steps=13")) == computed(done.run("--mode=eval")) == 0


def test_new_samples_are_refused_without_the_starting_weights(tune, shared):
    done = tune().run("--max_steps=1")
    (starting_weights,) = done.dir.glob("frozen_*")
    assert load_file(starting_weights).keys() == {n for n in done.tensors() if n[:6] == "model/"}
    starting_weights.unlink()
    before = done.files()
    message = done.refused("--max_steps=2")
    assert starting_weights.name in message and "put a good copy beside it" in message
    assert done.files() == before


@full
def test_runs_from_different_bases_are_each_evaluated_against_their_own(job, tune, shared):
    other_base = job(shared[0]).run("--max_steps=1", "--seed=5")
    runs = [tune(SMALL_LORA, start=start).run() for start in (shared[1], other_base)]
    assert len(set.intersection(*({f.name for f in r.dir.glob("frozen_*")} for r in runs))) == 1
    paths = [str(run.checkpoint()) for run in runs]
    both = job(shared[0], model__lora_params=SMALL_LORA, runconfig__checkpoint_paths=paths)
    alone = [run.column("chosen_reward", "eval")[-1] for run in runs]
    assert both.run("--mode=eval_all").column("chosen_reward", "eval") == approx(alone, abs=1e-6)


@full
def test_other_model_keys_do_not_take_the_kept_reference(tune):
    done = tune(SMALL_LORA, optimizer__learning_rate=1e-9).run("--max_steps=1")
    done.run("--max_steps=2", "--model.layer_norm_epsilon=0.5")
    assert done.column("chosen_reward", "eval") == approx([0] * 3, abs=1e-4)


@full
def test_a_run_with_a_split_scores_other_pairs_against_its_start(job, tune, shared):
    params = tune(SMALL_LORA, train_input__validation_split=0.2).params
    done = job({section: keys for section, keys in params.items() if section != "eval_input"}).run()
    done.run("--mode=eval", f"--set=eval_input.data_dir={shared[0]['eval_input']['data_dir']}")
    samples = samples_in(tune(), "eval_input")
    wanted = expected(weights_of(done, shared), shared[1].tensors(), samples)
    require(done.metrics("eval")[-1], wanted)


@full
@every_kind
def test_a_published_start_may_move_and_nothing_is_computed_again(job, shared, tmp_path, lora):
    trainhost("export", shared[1].dir, "--to", folder := tmp_path / "published")
    model = {"pretrained": str(folder)} | ({"lora_params": lora} if lora else {})
    done = job(shared[0] | {"model": model}).run("--max_steps=6")
    moved = f"--model.pretrained={folder.rename(tmp_path / 'moved')}"
    assert computed(done.run("--max_steps=7", moved)) == 0
    assert computed(done.run("--mode=eval", moved)) == 0


@full
def test_a_resume_cannot_gain_a_reference(tune):
    done = tune().run("--max_steps=1", "--objective.reference_free=true")
    before = done.files()
    assert "has kept no reference" in done.refused("--max_steps=2")
    assert done.files() == before


@full
def test_a_run_that_saves_nothing_stores_no_starting_weights(tune):
    assert not list(tune().run("--checkpoint_steps=0").dir.glob("frozen_*"))


@full
def test_a_model_with_no_preference_training_is_its_own_reference(tune):
    done = tune().run("--mode=eval")
    assert "its own reference" in done.last.stderr
    assert done.column("loss", "eval") == approx([np.log(2)], abs=1e-6)


@full
@every_kind
def test_an_endless_run_starts_and_resumes_after_a_signal_to_the_same_bits(tune, lora):
    parts, whole = (tune(lora, train_input__shuffle=True) for _ in range(2))
    process = parts.start("--max_steps=1000000000", stdout=subprocess.DEVNULL)
    wait_until(lambda: (parts.dir / "metrics.jsonl").exists() and len(parts.metrics()) > 1)
    process.send_signal(signal.SIGTERM)
    process.wait()
    length = f"--max_steps={parts.saved_steps()[-1] + 8}"
    ours, theirs = parts.run(length).bits(), whole.run(length).bits()
    assert all(ours[name] == theirs[name] for name in ours if not name.startswith("asset/"))


# ---- The same result everywhere


@every_kind
@pytest.mark.parametrize(
    "flags",
    [
        ["--eval_input.micro_batch_size=1", "--train_input.micro_batch_size=3"],
        pytest.param(["--num_replicas=3"], marks=full),
        pytest.param(["--recompute=true"], marks=full),
        pytest.param(["--backend", PRIMITIVES], marks=full),
        pytest.param(["--backend=hpu"], marks=full),
        pytest.param(["--backend=wse"], marks=full),
    ],
    ids=lambda flags: str(flags[-1]).split("/")[-1],
)
def test_the_losses_do_not_depend_on_how_they_are_computed(tune, lora, flags):
    usual, other = tune(lora).run(), tune(lora).run(*flags)
    for mode in "train", "eval":
        assert other.column("loss", mode) == approx(usual.column("loss", mode), abs=1e-4)
    assert other.column("grad_norm") == approx(usual.column("grad_norm"), rel=1e-3)


@full
def test_threads_do_not_change_a_bit(tune):
    one, two = (tune().run(env={"OMP_NUM_THREADS": count}) for count in (1, 2))
    assert one.bits() == two.bits()


@full
@emulated
@every_kind
def test_cuda_trains_as_cpu_does_and_resumes_to_the_same_bits(tune, lora):
    whole, parts = on_standin(tune(lora)), on_standin(tune(lora), "--max_steps=2")
    assert on_standin(parts).bits() == whole.bits()
    assert whole.column("loss") == approx(tune(lora).run().column("loss"), abs=1e-4)


LLAMA = {"name": "llama", "hidden_size": 64, "filter_size": 64}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1}
HYBRID |= {"linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
MODELS = {
    "experts": {"moe_params": {"num_experts": 4, "top_k": 2, "load_balancing_loss_coef": 0.1}},
    "soft caps": {"final_logit_softcapping": 2, "attention_logit_softcapping": 1},
    "hybrid": HYBRID,
    "bf16": {"mixed_precision": True},
    "qlora": {"lora_params": {"r": 2}, "quantize": "nf4"},
    "dora": {"lora_params": {"r": 2, "use_dora": True}},
    "whole modules": {"lora_params": {"r": 1, "modules_to_save": ["norm"]}},
}


@full
@pytest.mark.parametrize("keys", MODELS.values(), ids=list(MODELS))
def test_other_models_learn_split_and_resume(job, shared, keys):
    plain = {key: value for key, value in keys.items() if key not in ("lora_params", "quantize")}
    params = shared[0] | {"model": MODEL | LLAMA | plain}
    base = job(params).run("--max_steps=1")
    start = {"checkpoint_path": str(base.checkpoint()), "load_checkpoint_states": "model"}
    params |= {"model": params["model"] | keys, "runconfig": params["runconfig"] | start}
    whole, split = job(params).run(), job(params).run("--train_input.micro_batch_size=1")
    assert job(params).run("--max_steps=2").run().bits() == whole.bits()
    tolerance = 2e-2 if "mixed_precision" in keys else 1e-4
    assert split.column("loss") == approx(whole.column("loss"), abs=tolerance)
    assert whole.column("reward_margin")[0] == approx(0, abs=1e-6)
    assert whole.column("reward_margin", "eval")[-1] > 0


@full
def test_an_evaluation_with_an_objective_of_its_own_needs_no_reference(tune, shared, tmp_path):
    rows = [{"prompt": "1 and 2?", "choices": ["3", "No."], "label": 0}]
    choices = {"data_dir": save_rows(tmp_path / "choices.jsonl", rows)}
    choices |= {"data_processor": "MultipleChoiceDataProcessor"}
    alone, beside = tune(SMALL_LORA).run(), tune(SMALL_LORA)
    beside.run(f"--set=eval_input={[choices, shared[0]['eval_input']]}")
    assert beside.column("loss") == alone.column("loss")
    assert beside.column("loss", "eval")[-1] == alone.column("loss", "eval")[-1]
    assert "reference" not in beside.run("--mode=eval", f"--set=eval_input={[choices]}").last.stderr


# ---- The result


@full
def test_the_result_is_a_language_model_that_forgets_its_reference_when_trained_on(tune):
    done = tune().run()
    assert trainhost("generate", done.dir, "--prompt=Hi", "--max_tokens=3", "--ignore_eos").stdout
    later = tune(start=done, objective__name="causal_lm")
    later.run("--mode=train", "--set=train_input.columns={completion: chosen}")
    assert "asset/reference" in done.tensors() and "asset/reference" not in later.tensors()


def test_the_best_rejected_reward_is_the_lowest(tune):
    done = tune().run("--eval_frequency=1", "--best_metric=rejected_reward")
    values = done.column("rejected_reward", "eval")[-4:]
    best = float(re.search(r"The best rejected_reward is (\S+),", done.log())[1])
    assert best == approx(min(values), rel=1e-4) and best != approx(max(values), rel=1e-4)


def test_causal_lms_loss_keys_are_refused_unless_they_are_the_starting_checkpoints(
    job, shared, tune
):
    keys = {"model__loss_scaling": "batch_size", "model__loss_weight": 2}
    said = tune(**keys).refused("--validate_only")
    assert said.count("applies to the loss of causal_lm, and the objective is dpo") == 2
    start = job(shared[0], objective__name="causal_lm", **keys)
    start.run("--mode=train", "--set=train_input.columns={completion: chosen}")
    tune(start=start).run("--max_steps=1")
