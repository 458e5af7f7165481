"""dpo against TRL's DPOTrainer, which tokenizes the same rows for itself."""

import datasets
import peft
import pytest
import tiny
import torch
import transformers as hf
import trl
from chats import save_rows
from preferences import pairs
from pytest import approx

STEPS, BATCH = 10, 4
METRICS = {"reward_margin": "rewards/margins", "reward_accuracy": "rewards/accuracies"}


def as_texts(row):
    prompt, chosen, rejected = (messages[0]["content"] for messages in row.values())
    return {"prompt": prompt + " So ", "chosen": chosen, "rejected": rejected}


def with_implicit_prompt(row):
    return {side: row["prompt"] + row[side] for side in ("chosen", "rejected")}


def run_trl(model, folder, rows, held_out, **keys):
    """The lines of its training, and its last evaluation."""
    arguments = trl.DPOConfig(
        folder / "trl",
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        train_sampling_strategy="sequential",
        learning_rate=tiny.RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        logging_steps=1,
        save_strategy="no",
        bf16=False,
        gradient_checkpointing=False,
        use_cpu=True,
        disable_tqdm=True,
        **keys,
    )
    trainer = trl.DPOTrainer(
        model,
        ref_model=None if isinstance(model, peft.PeftModel) else tiny.load(folder),
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        eval_dataset=datasets.Dataset.from_list(held_out),
        processing_class=hf.AutoTokenizer.from_pretrained(folder),
    )
    trainer.train()
    return [line for line in trainer.state.log_history if "loss" in line], trainer.evaluate()


def compare(job, folder, model, start=None, layout=dict, data=None, objective=None, **keys):
    """Two epochs, so that the second takes the reference from what was kept."""
    rows, held_out = ([layout(row) for row in pairs(*of)] for of in [(20, 0), (BATCH, 1)])
    params = tiny.params(start or folder)
    if weight := getattr(model.config, "router_aux_loss_coef", 0):  # TRL adds it unasked
        params["model"]["moe_params"] = {"load_balancing_loss_coef": weight}
    params["objective"] = objective or {}
    params["train_input"] = {"data_dir": save_rows(folder / "train.jsonl", rows)} | (data or {})
    params["train_input"] |= {"batch_size": BATCH, "shuffle": False}
    params["eval_input"] = {"data_dir": save_rows(folder / "dev.jsonl", held_out)} | (data or {})
    params["runconfig"] = {"max_steps": STEPS, "log_steps": 1}
    done = job(params).run()
    lines, last = run_trl(model, folder, rows, held_out, **keys)
    losses, norms = ([line[name] for line in lines] for name in ("loss", "grad_norm"))
    print(f"\nlargest difference in a loss: {tiny.require_training(done, losses, norms):.1e}")
    assert done.column("loss")[1] == approx(losses[1], abs=1e-4)  # the first that weights decide
    for ours, theirs in METRICS.items():
        assert done.column(ours)[1:] == approx([line[theirs] for line in lines[1:]], abs=1e-3)
    last["eval_loss"] -= weight * last.get("eval_aux_loss", 0)  # our evaluations leave it out
    wanted = {"loss": "loss", "chosen_reward": "rewards/chosen"} | METRICS
    for ours, theirs in wanted.items():
        assert done.column(ours, "eval")[-1] == approx(last[f"eval_{theirs}"], abs=1e-3)


@pytest.mark.parametrize("name", ["llama", "gpt2", "gemma2", "mixtral", "qwen3_5"])
def test_each_kind_of_model_trains_as_in_trl(job, tmp_path, name):
    compare(job, tmp_path, tiny.save_model(name, tmp_path))


@pytest.mark.parametrize(
    ("objective", "loss_type"),
    [
        ({"loss": "ipo"}, "ipo"),
        ({"loss": "hinge"}, "hinge"),
        ({"length_normalize": True}, "sigmoid_norm"),
    ],
)
def test_each_loss_is_trls(job, tmp_path, objective, loss_type):
    model, objective = tiny.save_model("llama", tmp_path), objective | {"beta": 0.2}
    compare(job, tmp_path, model, objective=objective, loss_type=[loss_type], beta=0.2)


@pytest.mark.parametrize(
    ("layout", "data"),
    [
        (as_texts, {"chat_template": "plain"}),
        (with_implicit_prompt, {}),
        (lambda row: with_implicit_prompt(as_texts(row)), {}),
    ],
    ids=["texts", "implicit messages", "implicit texts"],
)
def test_each_layout_is_tokenized_as_in_trl(job, tmp_path, layout, data):
    model = tiny.save_model("llama", tmp_path)
    compare(job, tmp_path, model, None, layout, data, {"loss": "ipo"}, loss_type=["ipo"])


def test_long_answers_are_cut_as_in_trl(job, tmp_path):
    model, data = tiny.save_model("llama", tmp_path), {"max_sequence_length": 44}
    compare(job, tmp_path, model, data=data, max_length=44)


@pytest.mark.parametrize("trained", [False, True], ids=["new", "trained"])
def test_an_adapter_trains_against_its_own_start_as_in_trl(job, tmp_path, trained):
    base = tiny.save_model("llama", tmp_path / "base")
    config = peft.LoraConfig(r=2, lora_alpha=4, lora_dropout=0.2, target_modules="all-linear")
    model = peft.get_peft_model(base, config)
    for name, parameter in model.named_parameters():
        if trained and "lora_B" in name:
            parameter.data = 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "adapter")
    compare(job, tmp_path / "base", model, start=tmp_path / "adapter")
