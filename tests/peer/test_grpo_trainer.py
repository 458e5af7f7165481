"""GRPO against TRL's GRPOTrainer, which is given the completions that trainhost drew."""

import json

import datasets
import peft
import pytest
import transformers as hf
import trl
from chats import VOCABULARY, save_rows
from pytest import approx
from safetensors.torch import load_file
from tiny import RATE, export, require_training, save_model

GROUP, BATCH, MAX_TOKENS = 4, 3, 20
LORA = {"r": 3, "alpha": 5}
PROMPTS = [f"{n} and {n * n * 37}?" + " Quickly." * (n % 3) for n in range(12)]
REWARDS = [{"pattern": "[a-d]"}, {"pattern": "[0-9]", "weight": 0.3}]
CLIPPED = {"num_iterations": 3, "epsilon": 0.1, "epsilon_high": 0.15}
CASES = {
    "defaults": ("llama", None, {}),
    "clipped": ("llama3", None, CLIPPED),
    "kl": ("gpt2", None, {"beta": 0.2, "temperature": 0.7}),
    "lora": ("qwen3", LORA, CLIPPED | {"beta": 0.2}),
    "lora-one-iteration": ("llama", LORA, {"beta": 0.2}),
    "soft-cap": ("gemma2", None, CLIPPED | {"temperature": 1.3, "loss": "grpo", "beta": 0.1}),
    "dr": ("mistral", None, {"loss": "dr_grpo", "scale_rewards": "none"}),
    "masked": ("llama", None, {"mask_truncated_completions": True, "scale_rewards": "batch"}),
    "gspo": ("llama", None, CLIPPED | {"importance_sampling_level": "sequence", "loss": "grpo"}),
    "hybrid": ("qwen3_5", None, CLIPPED),
    "experts": ("mixtral", None, CLIPPED | {"beta": 0.1}),
}


def save_base(family, folder):
    """Several tokens end a completion, so that their lengths vary. The chat format's is among them:
    trainhost stops at it in any case, and TRL would count that completion as truncated."""
    model = save_model(family, folder)
    closing = hf.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("<|im_end|>")
    hf.GenerationConfig(eos_token_id=[*range(0, VOCABULARY, 43), closing]).save_pretrained(folder)
    model.generation_config = hf.GenerationConfig.from_pretrained(folder)
    return model


def replay(model, folder, lines, keys, rate, output):
    """Gives TRL's log of each step."""
    size = BATCH * GROUP
    batches = (lines[first : first + size] for first in range(0, len(lines), size))

    def rollout(prompts, trainer):
        batch = next(batches)
        fields = {key: [line[key] for line in batch] for key in batch[0]}
        ids = {key: fields[key] for key in ("prompt_ids", "completion_ids")}
        return ids | {"logprobs": None, "given": fields["reward"]}

    def reward(given, **columns):
        return given

    arguments = trl.GRPOConfig(
        str(output),
        **{{"loss": "loss_type"}.get(key, key): value for key, value in keys.items()},
        num_generations=GROUP,
        per_device_train_batch_size=size,
        max_completion_length=MAX_TOKENS,
        max_steps=10,
        learning_rate=rate,
        lr_scheduler_type="constant",
        optim="adamw_torch",
        max_grad_norm=1e9,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
        model_init_kwargs={"dtype": "float32", "attn_implementation": "eager"},
        **({"router_aux_loss_coef": 0.0} if hasattr(model.config, "num_local_experts") else {}),
    )
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    rows = datasets.Dataset.from_dict({"prompt": PROMPTS})
    trainer = trl.GRPOTrainer(
        model, reward, arguments, rows, processing_class=tokenizer, rollout_func=rollout
    )
    trainer.train()
    assert next(batches, None) is None
    return trainer.state.log_history[:10]


@pytest.mark.parametrize("name", CASES)
def test_ten_steps_are_trls(job, tmp_path, monkeypatch, name):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    family, lora, keys = CASES[name]
    folder = tmp_path / "base"
    model = save_base(family, folder)
    # TRL pads prompts on the left, which would shift GPT-2's learned positions.
    prompts = [f"{letter}?!" for letter in "ABCDEFGHIJKL"] if family == "gpt2" else PROMPTS
    data = save_rows(tmp_path / "prompts.jsonl", [{"prompt": text} for text in prompts])
    rate = 2 * RATE if lora else RATE / 3
    objective = {"name": "grpo", "reward": REWARDS, "generations": GROUP, "log_completions": True}
    params = {
        "model": {"pretrained": str(folder), "lora_params": lora},
        "objective": objective | keys,
        "optimizer": {"learning_rate": rate, "eps": 1e-8, "eps_after_correction": True},
        "train_input": {"data_dir": data, "batch_size": BATCH, "max_tokens": MAX_TOKENS},
        "runconfig": {"max_steps": 10, "log_steps": 1},
    }
    params["train_input"]["chat"] = family != "gpt2"
    done = job(params).run("--save_initial_checkpoint")
    if lora:
        config = peft.LoraConfig(r=lora["r"], lora_alpha=lora["alpha"], target_modules="all-linear")
        model = peft.get_peft_model(model, config)
        first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
        peft.set_peft_model_state_dict(model, load_file(first / "adapter_model.safetensors"))
    lines = list(map(json.loads, (done.dir / "completions.jsonl").read_text().splitlines()))
    assert {line["truncated"] for line in lines} == {True, False}
    log = replay(model, folder, lines, keys, rate, tmp_path / "trl")

    def theirs(metric):
        return [step[metric] for step in log if metric in step]

    gap = require_training(done, theirs("loss"), theirs("grad_norm"))
    print(f"\n{name}: the losses differ by {gap:.1e} at most")
    drawn = slice(None, None, keys.get("num_iterations", 1))
    for metric in "reward", "reward_std":
        assert done.column(metric)[drawn] == approx(theirs(metric), abs=1e-5)
    if "beta" in keys:
        assert done.column("kl") == approx(theirs("kl"), abs=1e-4)
        assert done.column("entropy") == approx(theirs("entropy"), abs=1e-4)
    if "num_iterations" in keys:
        assert max(done.column("clip_ratio")) > 0.05
    if "num_iterations" in keys and name != "gspo":  # for which TRL counts completions
        assert done.column("clip_ratio") == approx(theirs("clip_ratio/region_mean"), abs=1e-6)
