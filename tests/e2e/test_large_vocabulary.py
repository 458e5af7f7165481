"""No objective holds whole logits. Each takes 4,096 tokens in one micro-batch, with a vocabulary of
256,000, so their logits would be 4.2 GB."""

import pytest
from chats import save_rows
from harness import GPT, Job

VOCABULARY, SEQUENCES, LENGTH = 256_000, 32, 128
WHOLE_LOGITS = 4 * VOCABULARY * SEQUENCES * LENGTH
MODEL = GPT["model"] | {"hidden_size": 8, "num_hidden_layers": 1, "dropout_rate": 0}
MODEL |= {"vocab_size": VOCABULARY, "max_position_embeddings": LENGTH + 16}
OBJECTIVES = ["causal_lm", "masked_lm", "dpo", "grpo", "distill", "multiple_choice"]
every_objective = pytest.mark.parametrize("objective", OBJECTIVES)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    data = GPT["train_input"] | {"batch_size": 1, "max_sequence_length": 8}
    params = GPT | {"model": MODEL, "train_input": data}
    return Job(tmp_path_factory.mktemp("base") / "job", params).run("--max_steps=1").checkpoint()


@pytest.fixture
def large(job, base, tmp_path):
    """The tokens are bytes, and nearly all of them count in the loss."""
    text = tmp_path / "numbers.txt"
    text.write_text("".join(f"{n:04} " for n in range(2000)))
    yes, no = "y" * LENGTH, "n" * LENGTH
    rows = {
        "dpo": {"chosen": yes, "rejected": no},
        "multiple_choice": {"choices": [yes, no], "label": 0},
        "grpo": {},
    }
    keys = {
        "distill": {"teacher": str(base)},
        "grpo": {"reward": {"pattern": "^[0-9A-Za-z]"}, "generations": 16},
    }

    def make(objective, **changes):
        data = {"data_dir": str(text), "max_sequence_length": LENGTH}
        params = GPT | {"model": MODEL, "runconfig": {"max_steps": 1}}
        if objective in rows:
            own = [rows[objective] | {"prompt": f"{n}. Well?"} for n in range(SEQUENCES)]
            data = {"data_dir": save_rows(tmp_path / "rows.jsonl", own)}
            data |= {"max_tokens": LENGTH} if objective == "grpo" else {}
        if objective == "masked_lm":
            params["model"] = MODEL | {"name": "bert"}
        else:
            params["runconfig"] |= {"checkpoint_path": str(base), "load_checkpoint_states": "model"}
        samples = SEQUENCES // {"dpo": 2, "multiple_choice": 2, "grpo": 16}.get(objective, 1)
        at_once = SEQUENCES if objective == "grpo" else samples  # it counts completions
        params["train_input"] = data | {"batch_size": samples, "micro_batch_size": at_once}
        params["objective"] = {"name": objective} | keys.get(objective, {})
        return job(params, **changes)

    return make


@every_objective
def test_the_plan_has_no_room_for_whole_logits(large, objective):
    assert large(objective).compiled()["peak_bytes"] < WHOLE_LOGITS / 5


@pytest.mark.full
@every_objective
def test_a_step_takes_far_less_memory_than_whole_logits(large, objective):
    done = large(objective).run()
    assert done.column("grad_norm")[0] > 0
    assert done.json("performance/performance.json")["peak_bytes"] < WHOLE_LOGITS / 4
