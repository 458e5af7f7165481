"""What only a mixture of experts has: the load-balancing loss, and two layouts of its tensors."""

import pytest
import torch
from chats import conversations, save_rows
from pytest import approx
from tiny import CONFIGS, batches, evaluate, loss_of, params, require_training, save_model, train
from transformers.models.granitemoe import modeling_granitemoe as granite

NAMES = [name for name, (_, keys) in CONFIGS.items() if "num_experts_per_tok" in keys]
SPLITS = {
    "whole": [],
    "micro-batches": ["--set=train_input.micro_batch_size=1"],
    "replicas": ["--num_replicas=2"],
}


def balanced_loss(model, batch):
    """transformers counts the prompts too, and no padding. In release 5.17, Granite MoE forgets to
    keep its routers' logits, so hooks do."""
    ids, _, mask = batch
    real, logits = mask.flip(1).cummax(1).values.flip(1), []
    hooks = [
        module.register_forward_hook(lambda _, __, outputs: logits.append(outputs[2]))
        for module in model.modules()
        if isinstance(module, granite.GraniteMoeTopKRouter)
    ]
    balance = model(input_ids=ids, attention_mask=real).aux_loss
    for hook in hooks:
        hook.remove()
    if logits:
        sizes = model.num_experts, model.num_experts_per_tok
        balance = granite.load_balancing_loss_func(tuple(logits), *sizes, real)
    return loss_of(model, batch) + model.config.router_aux_loss_coef * balance


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", NAMES)
def test_the_balancing_loss_is_transformers_over_the_whole_batch(job, tmp_path, name, split):
    model = save_model(name, tmp_path / "base")
    model.config.output_router_logits, model.config.router_aux_loss_coef = True, 0.7
    model.config.save_pretrained(tmp_path / "base")
    data = {"data_processor": "ChatDataProcessor", "batch_size": 3, "shuffle": False}
    data |= {"data_dir": save_rows(tmp_path / "chats.jsonl", conversations(30))}
    done = job(params(tmp_path / "base") | {"train_input": data, "eval_input": data})
    steps = batches(job(done.params).run())
    require_training(done.run(*SPLITS[split]), *train(model, steps, balanced_loss))


@pytest.mark.parametrize("name", NAMES)
def test_experts_import_as_transformers_5_stacks_them(job, tmp_path, name):
    options = {"save_original_format": False, "max_shard_size": "10KB"}
    model = save_model(name, tmp_path / "base", torch.bfloat16, **options)
    index = (tmp_path / "base" / "model.safetensors.index.json").read_text()
    assert "experts.gate_up_proj" in index
    done = job(params(tmp_path / "base")).run("--mode", "eval")
    assert done.last.stderr == ""
    assert done.column("loss", "eval") == approx([evaluate(model, done)], abs=1e-4)
