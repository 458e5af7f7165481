"""Log-probabilities and distillation train alike on every backend, however the output layer is
trained. Its vocabulary is no round number, and it has a soft cap."""

import pytest
from chats import save_rows
from harness import GPT, PRIMITIVES, fixture_plugin
from pytest import approx
from test_experts_on_devices import emulated

MODEL = GPT["model"] | {"num_hidden_layers": 1, "max_position_embeddings": 32, "vocab_size": 259}
MODEL |= {"dropout_rate": 0, "initializer_range": 0.3, "final_logit_softcapping": 5}
CUDA = ["--backend", fixture_plugin("backend-standin"), "--set=standin.check=never"]
BF16 = "--mixed_precision=true"
IN_FP32 = [["--backend=wse"], ["--backend=hpu"], ["--backend", PRIMITIVES]]
IN_FP32 += [[*CUDA, "--check_against=cpu"]]
IN_BF16 = [[*CUDA, BF16], [BF16, "--set=cpu.bf16=emulated"]]
LAYERS = {
    "learned": None,
    "frozen": {"r": 2},
    "adapted": {"r": 2, "target_modules": ["all-linear", "lm_head"]},
    "some rows learned": {"r": 2, "trainable_token_indices": [ord("a"), ord("b")]},
}


@emulated
@pytest.mark.full
@pytest.mark.parametrize("lora", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("objective", ["dpo", "distill"])
def test_every_backend_trains_as_cpu_does(job, tmp_path, objective, lora):
    base = job(GPT | {"model": MODEL}).run("--max_steps=1")
    start = {"checkpoint_path": str(base.checkpoint()), "load_checkpoint_states": "model"}
    params = GPT | {
        "model": MODEL | ({"lora_params": lora} if lora else {}),
        "objective": {"name": objective},
        "train_input": GPT["train_input"] | {"batch_size": 2, "micro_batch_size": 1},
        "runconfig": start | {"max_steps": 3, "log_steps": 1},
    }
    if objective == "distill":
        wider = MODEL | {"hidden_size": 24, "vocab_size": 261}
        teacher = job(GPT | {"model": wider}).run("--max_steps=1")
        params["objective"] |= {"teacher": str(teacher.dir), "beta": 0.4, "temperature": 2}
    else:
        rows = [{"prompt": f"{n} is", "chosen": " ab" * n, "rejected": " no"} for n in range(1, 7)]
        params["train_input"]["data_dir"] = save_rows(tmp_path / "rows.jsonl", rows)
        del params["train_input"]["data_processor"]
    expected = job(params).run()
    for flags in IN_FP32 + IN_BF16:
        done, tolerance = job(params).run(*flags), 2e-2 if BF16 in flags else 1e-4
        assert "stand-in:" not in done.last.stderr
        assert done.column("loss") == approx(expected.column("loss"), abs=tolerance), flags
        norms = approx(expected.column("grad_norm"), rel=5 * tolerance)
        assert done.column("grad_norm") == norms, flags
