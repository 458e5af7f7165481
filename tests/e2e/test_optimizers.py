"""Update rules, schedules and groups of weights, against Cerebras's own code."""

import json

import pytest
from harness import MLP, PRIMITIVES, REFERENCE
from pytest import approx

CASES = json.loads((REFERENCE / "optimizers.json").read_text())
RULES = [name for name, case in CASES.items() if "optimizer" in case]
SCHEDULES = [name for name, case in CASES.items() if "phase" in case]
NEW = ["lion-options", "adafactor", "adagrad-options", "rmsprop-options", "muon", "grouped"]
slow = pytest.mark.slow


def mlp(job, optimizer):
    return job(
        {
            "model": {"name": "fc_mnist", "hidden_sizes": [9, 17]},
            "optimizer": optimizer,
            "train_input": MLP["train_input"] | {"shuffle": False},
            "runconfig": {"max_steps": 20, "checkpoint_path": str(REFERENCE / "mlp.safetensors")},
        }
    )


def require_match(done, case):
    assert done.column("loss") == approx(case["losses"], abs=1e-5, rel=0)
    weights = done.tensors()
    for name, ends in case["ends"].items():
        assert weights[f"model/{name}"].ravel()[-len(ends) :] == approx(ends, abs=1e-5, rel=0)


@pytest.mark.parametrize("name", RULES)
def test_twenty_updates_match_cerebras(job, name):
    require_match(mlp(job, CASES[name]["optimizer"]).run(), CASES[name])


@slow
@pytest.mark.parametrize("name", NEW)
def test_a_backend_of_primitives_alone_runs_each_rule(job, name):
    require_match(mlp(job, CASES[name]["optimizer"]).run("--backend", PRIMITIVES), CASES[name])


@slow
@pytest.mark.parametrize("name", [*NEW, "sgd-accumulated"])
def test_sharded_state_resumes_on_another_number_of_replicas(job, name):
    done = mlp(job, CASES[name]["optimizer"])
    done.run("--shard_optimizer", "--num_replicas=2", "--max_steps=7")
    require_match(done.run("--shard_optimizer", "--num_replicas=3"), CASES[name])


@pytest.mark.parametrize("name", SCHEDULES)
def test_twenty_rates_match_cerebras(job, name):
    done = mlp(job, {"learning_rate": CASES[name]["phase"]}).run("--checkpoint_steps=0")
    assert done.column("lr") == approx(CASES[name]["rates"], rel=1e-5, abs=1e-8)
