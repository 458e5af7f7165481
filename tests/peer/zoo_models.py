"""Compares trainhost with the Model Zoo's own PyTorch models, on the configs of a clone's HEAD.

usage: PYTHONPATH=tests/e2e python tests/peer/zoo_models.py CLONE [PATTERN]

It needs PyTorch and pydantic. Each config must be refused, or validate as it is with the parameter
count of the Model Zoo's model on the meta device. Each decoder is then shrunk, and must have that
model's dropout rates, initial deviations, loss, and update of every weight in a step of SGD.
"""

import copy
import importlib
import re
import subprocess
import sys
import tempfile
import typing
import warnings
from collections import Counter
from fnmatch import fnmatch
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
import yaml
from harness import Job, trainhost
from zoo_sweep import ON_PURPOSE, git

PACKAGE = "src/cerebras/modelzoo"
ABSENT = ("cerebras.pytorch", "cerebras.appliance", "torchvision")
ABSENT += ("cerebras.modelzoo.trainer", "cerebras.modelzoo.data_preparation")
NOT_FOR_THE_MODEL = {"label_vocab_file", "mixed_precision"}
# The Model Zoo zeroes every other bias, but leaves this one random.
NEVER_RESET = "*.experts.experts.*.linear_layer_for_glu.bias"
RATE = 0.1
SMALL = {"hidden_size": 64, "num_hidden_layers": 3, "num_heads": 4, "filter_size": 96}
SMALL |= {"vocab_size": 200, "max_position_embeddings": 16}
SMALL_IF_SET = {"rotary_dim": 8, "attention_inner_dim": 96, "attention_sliding_window_length": 5}
SMALL_IF_SET |= {"attention_logit_softcapping": 0.05, "final_logit_softcapping": 0.5}
SMALL_IF_SET |= {"mup_base_hidden_size": 16, "mup_base_filter_size": 48, "attention_sink_tokens": 2}
RATES = ["embedding_dropout_rate", "dropout_rate", "attention_dropout_rate"]
# Their modules, and ours. A weight's name ends in weight or bias on both sides.
NAMES = [
    (r"^model\.(transformer_decoder\.)?", ""),
    (r"embedding_layer.word_embeddings.weight", "embedding/tokens"),
    (r"embedding_layer.position_embeddings.embed.weight", "embedding/positions"),
    (r"embedding_ln_f", "embedding/norm"),
    (r"^(ln_f|norm)", "final_norm"),
    (r"lm_head", "head"),
    (r"layers", "block"),
    (r"norm1_post", "attention_post_norm"),
    (r"norm3_post", "ffn_post_norm"),
    (r"norm1", "attention_norm"),
    (r"norm3", "ffn_norm"),
    (r"self_attn.proj_q_dense_layer", "attention/query"),
    (r"self_attn.proj_k_dense_layer", "attention/key"),
    (r"self_attn.proj_v_dense_layer", "attention/value"),
    (r"self_attn.proj_output_dense_layer", "attention/output"),
    (r"ffn.gate", "moe/router"),
    (r"ffn.experts.experts.(\d+)", r"moe/<\1>"),
    (r"ffn.experts.shared_experts", "moe/shared"),
    (r"ffn\.ffn", "ffn"),
    (r"0.linear_layer_for_glu", "gate"),
    (r"0.linear_layer", "up"),
    (r"1.linear_layer", "down"),
    (r"\.", "/"),
]


class NoWafer(MetaPathFinder, Loader):
    """Stands in for the ABSENT packages, which give the models only annotations and settings."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith(ABSENT) else None

    def create_module(self, spec: ModuleSpec) -> Any:
        module = MagicMock(__path__=[], AnnotationMode=SimpleNamespace(Config=object))
        module.use_cs = module.amp.is_cbfloat16_tensor = lambda *_: False
        module.current_pol = lambda: 0
        module.make_constant = lambda tensor: tensor
        module.amp.get_half_dtype = lambda: torch.float32
        module.one_hot = torch.nn.functional.one_hot
        module.sparse_act_matmul = lambda x, mask, weight, _: x @ weight.T * mask[..., None]
        module.kernel_annotater = module.groups_annotater = lambda _: lambda function: function
        module.create_annotation = lambda *_, **__: lambda function: function
        return module

    def exec_module(self, module: Any) -> None:
        pass


def their_model(registry: dict[str, str], keys: dict[str, Any]) -> Any:
    module, name = registry[keys["name"]].rsplit(".", 1)
    kind = getattr(importlib.import_module(module), name)
    keys = {key: copy.deepcopy(keys[key]) for key in keys.keys() - NOT_FOR_THE_MODEL}
    return kind(typing.get_type_hints(kind.__init__)["config"](**keys))


def trained(model: Any) -> list[tuple[str, torch.Tensor]]:
    """All its parameters but ALiBi's fixed slopes."""
    return [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]


def our_tensor(tensors: dict[str, Any], name: str) -> torch.Tensor:
    for theirs, ours in NAMES:
        name = re.sub(theirs, ours, name)
    expert = re.search(r"<(\d+)>/", name)
    name = "model/" + re.sub(r"<\d+>/", "", name)
    tensor = torch.from_numpy(tensors[name])
    if expert and name.endswith("/bias"):
        tensor = tensor.reshape(len(tensors[name.removesuffix("bias") + "weight"]), -1)
    return tensor[int(expert[1])] if expert else tensor


def shrunk(trainer: dict[str, Any]) -> dict[str, Any]:
    model = trainer["init"]["model"]
    model = model | SMALL | {key: value for key, value in SMALL_IF_SET.items() if model.get(key)}
    if model.get("extra_attention_params", {}).get("num_kv_groups", 1) > 1:
        model["extra_attention_params"] = {"num_kv_groups": 2}
    (optimizer,) = trainer["init"]["optimizer"].values()
    sgd = {"lr": RATE, "adjust_learning_rate": optimizer.get("adjust_learning_rate")}
    data = {"data_processor": "GptHDF5DataProcessor", "data_dir": "none", "batch_size": 3}
    init = {"model": model, "optimizer": {"SGD": sgd}, "loop": {"max_steps": 1}}
    return {"init": init | {"precision": {"enabled": False}}, "fit": {"train_dataloader": data}}


def rate_factor(model: Any, adjustments: dict[str, float], name: str) -> float:
    factor = 1.0
    for title, group in model.lr_adjustment_groups.items():
        patterns = group.param_filter_patterns
        patterns = [patterns] if isinstance(patterns, str) else patterns
        if any(fnmatch(name, pattern) for pattern in patterns):
            factor *= adjustments.get(title, group.scale or 1)
    return factor


def check_dropout(model: Any, ours: dict[str, Any]) -> None:
    layer = model.model.transformer_decoder.layers[0]
    theirs = [model.model.drop_embd.p, layer.dropout1.p, layer.self_attn.dropout_layer.p]
    assert theirs == [ours.get(key, ours["dropout_rate"]) for key in RATES], "dropout rates"
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0


def check_step(registry: dict[str, str], trainer: dict[str, Any], folder: Path) -> None:
    torch.manual_seed(0)
    model, job = their_model(registry, trainer["init"]["model"]), Job(folder, {"trainer": trainer})
    check_dropout(model, job.resolved()["model"])
    flags = ["--backend=cpu", "--synthetic", "--save_stream=1", "--save_initial_checkpoint"]
    job.run(*flags, *(f"--set=model.{key}=0" for key in RATES))
    before, after = job.tensors(0), job.tensors(1)
    for name, weight in trained(model):
        ours, margin = our_tensor(before, name), 5 / weight.numel() ** 0.5
        alike = abs(ours.std() - weight.std()) <= margin * weight.std()
        assert alike or fnmatch(name, NEVER_RESET), f"{name} starts otherwise"
        weight.data.copy_(ours)
    loss = model({name: torch.from_numpy(field).int() for name, field in job.batches()[0].items()})
    assert abs(loss.item() - job.column("loss")[0]) < 1e-4, f"loss {job.column('loss')}, {loss}"
    loss.backward()
    adjustments = trainer["init"]["optimizer"]["SGD"]["adjust_learning_rate"] or {}
    for name, weight in trained(model):
        theirs = RATE * rate_factor(model, adjustments, name) * weight.grad
        error = (our_tensor(before, name) - our_tensor(after, name) - theirs).abs().max()
        assert error <= 1e-3 * theirs.abs().max() + 2e-7, f"{name} moves otherwise"


def check_dpo(registry: dict[str, str], given: dict[str, Any], folder: Path) -> None:
    """Three steps with each loss, from our first weights."""
    policy = {"init": given["init"] | {"model": given["init"]["model"]["policy_model"]}}
    for kind in "sigmoid", "hinge", "ipo":
        trainer = shrunk(policy)
        keys = {"policy_model": trainer["init"]["model"], "dpo": {"loss_type": kind}}
        trainer["init"] |= {"model": keys | {"name": "dpo", "compute_eval_metrics": False}}
        trainer["init"] |= {"optimizer": {"SGD": {"lr": RATE}}, "loop": {"max_steps": 3}}
        trainer["fit"]["train_dataloader"] |= {"data_processor": "DpoHDF5DataProcessor"}
        job = Job(folder / kind, {"trainer": trainer})
        job.run("--backend=cpu", "--synthetic", "--save_stream=3", "--save_initial_checkpoint")
        model, first = their_model(registry, trainer["init"]["model"]), job.tensors(0)
        for name, weight in [*trained(model.policy_model), *trained(model.ref_model)]:
            weight.data.copy_(our_tensor(first, name))
        optimizer = torch.optim.SGD(model.policy_model.parameters(), RATE)
        for ours, fields in zip(job.column("loss"), job.batches(), strict=True):
            batch = {
                f"{answer}_{name}": torch.from_numpy(field[:, place]).int()
                for place, answer in enumerate(("chosen", "rejected"))
                for name, field in fields.items()
                if field.ndim == 3
            }
            optimizer.zero_grad()
            (loss := model(batch)).backward()
            optimizer.step()
            assert abs(loss.item() - ours) < 1e-4 * max(1, ours), f"{kind}: loss {ours}, {loss}"
        assert abs(ours - job.column("loss")[0]) > 3e-4, f"{kind}: the policy hardly moved"


def check(registry: dict[str, str], path: Path, folder: Path) -> str:
    """The outcome, if it is a proper one."""
    done = trainhost("--backend=cpu", "-p", path, "--validate_only", cwd=folder, status=None)
    if done.returncode:
        assert ON_PURPOSE.match(f"status {done.returncode}: {done.stderr}"), done.stderr
        return "refused: " + re.sub(r".*?:\d+: \S+ |;.*", "", done.stderr.strip().splitlines()[-1])
    content = yaml.safe_load(path.read_text())
    trainer = content.get("trainer", {"init": content})
    trainer = trainer[0] if isinstance(trainer, list) else trainer
    with torch.device("meta"):
        model = their_model(registry, trainer["init"]["model"])
    count = sum(weight.numel() for _, weight in trained(getattr(model, "policy_model", model)))
    assert f"with {count:,} parameters" in done.stdout, f"theirs has {count:,} parameters"
    if hasattr(model, "policy_model"):
        check_dpo(registry, trainer, folder)
        return "same count and steps"
    if not hasattr(getattr(model, "model", None), "transformer_decoder"):
        return "same count"
    check_step(registry, shrunk(trainer), folder / "step")
    return "same count and step"


def main(clone: str, pattern: str = "") -> int:
    warnings.simplefilter("ignore")
    files = git(clone, "ls-tree", "-r", "--name-only", "HEAD", PACKAGE).splitlines()
    files = [name for name in files if name.endswith((".py", ".yaml"))]
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as root:
        archive = subprocess.check_output(["git", "-C", clone, "archive", "HEAD", *files])
        subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
        sys.path.insert(0, f"{root}/src")
        sys.meta_path.insert(0, NoWafer())
        listed = yaml.safe_load(Path(root, PACKAGE, "registry", "registry.yaml").read_text())
        registry = {model["name"]: model["path"] for model in listed["models"]}
        for name in files:
            if not re.search(r"/models/.*/configs/.*\.yaml$", name) or not re.search(pattern, name):
                continue
            try:
                outcomes[check(registry, Path(root, name), Path(tempfile.mkdtemp(dir=root)))] += 1
            except AssertionError as failure:
                print(f"{name}: {failure}", flush=True)
                outcomes["FAILED"] += 1
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:5} {outcome}")
    return "FAILED" in outcomes


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
