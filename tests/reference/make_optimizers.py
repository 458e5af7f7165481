#!/usr/bin/env python3
"""Write optimizers.json with Cerebras's own optimizers and schedulers.

Usage: make_optimizers.py FOLDER, where FOLDER holds the unpacked cerebras-pytorch 2.10.0 wheel.
Only its `optim` package is loaded, over a stand-in for the device backend. Each case holds the
`optimizer` section that makes trainhost do the same.
"""

import importlib
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock, patch

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

HERE = Path(__file__).resolve().parent
STEPS, BATCH, SAMPLES = 20, 4, 4

Params = dict[str, Any]


def load_optim(folder: Path) -> Any:
    def module(name: str, **members: Any) -> ModuleType:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(members)
        return sys.modules[name]

    tensors = {name: getattr(torch, name) for name in ("zeros", "zeros_like", "full_like")}
    package = module(
        "cerebras.pytorch",
        __path__=[str(folder / "cerebras" / "pytorch")],
        _generating_docs=False,
        step_closure=lambda function: function,
        amp=MagicMock(),
        **tensors,
    )
    module("cerebras", pytorch=package)
    module("cerebras.pytorch.backend", current_backend_impl=MagicMock, use_cs=lambda: False)
    module("cerebras.appliance.utils.classes", retrieve_all_subclasses=lambda *_, **__: [])
    return importlib.import_module("cerebras.pytorch.optim")


optim = load_optim(Path(sys.argv[1]))


class Muon(torch.optim.Optimizer):
    """Cerebras's step cannot run off the wafer, keeps no momentum and refuses vectors. This has its
    iteration, in fp32, and its scale; and its AdamW for the vectors."""

    def __init__(self, groups: list[Params], **options: Any) -> None:
        self.theirs = optim.Muon(groups, **options)
        super().__init__(groups, self.theirs.defaults)
        vectors = [
            {"params": group["params"], "weight_decay": group["weight_decay"]}
            for group in groups
            if group["params"][0].ndim == 1
        ]
        self.adamw = optim.AdamW(vectors, lr=options["lr"])

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self.adamw.step()
        for group in self.param_groups:
            (weight,), keep = group["params"], group["momentum"]
            if weight.ndim == 1:
                continue
            mean = self.theirs.state[weight]["momentum_buffer"].lerp_(weight.grad, 1 - keep)
            change = weight.grad + keep * mean if group["nesterov"] else mean
            with patch.object(torch.Tensor, "bfloat16", lambda x: x):
                change = optim.Muon._zeropower_via_newtonschulz5(change, group["ns_steps"])
            rate = self.theirs._adjust_lr_for_muon(group["lr"], weight.shape)
            weight -= rate * (change + group["weight_decay"] * weight)


def make_scheduler(optimizer: Any, phase: Params, tags: Any = None) -> Any:
    options = {key: value for key, value in phase.items() if key != "scheduler"}
    tags = options.setdefault("param_group_tags", tags)
    name = phase["scheduler"]
    kind = getattr(
        optim.weight_decay_scheduler if name.endswith("WD") else optim.lr_scheduler, name
    )
    if "schedulers" in options:
        options["schedulers"] = [make_scheduler(optimizer, p, tags) for p in options["schedulers"]]
    return kind(**options) if name.startswith("Chained") else kind(optimizer, **options)


def rates(phase: Params) -> list[float]:
    optimizer = optim.SGD([torch.zeros(1)], lr=9.0)
    scheduler = make_scheduler(optimizer, phase)
    values = []
    for _ in range(STEPS):
        values.append(float(optimizer.param_groups[0]["lr"]))
        scheduler.step()
    return values


def make_optimizer(weights: dict[str, torch.Tensor], section: Params, tags: Params) -> Any:
    """A group for each weight."""
    kind = section["optimizer_type"]
    outside = ("optimizer_type", "learning_rate", "max_gradient", "params", "schedulers", "grad_")
    options = {key: value for key, value in section.items() if not key.startswith(outside)}
    groups: list[Params] = [{"params": [weight]} for weight in weights.values()]
    for name, group in zip(weights, groups, strict=True):
        if name.endswith("bias"):
            group["weight_decay"] = group["l2_regularization_rate"] = 0.0
        if name in tags:
            group["tags"] = tags[name]
    make = Muon if kind == "Muon" else getattr(optim, kind)
    return make(groups, lr=section.get("learning_rate", 9.0), **options)


def mlp_loss(weights: dict[str, torch.Tensor], batch: int) -> torch.Tensor:
    pixels = torch.tensor(list((HERE / "train-images-idx3-ubyte").read_bytes()[16:])).view(-1, 784)
    labels = torch.tensor(list((HERE / "train-labels-idx1-ubyte").read_bytes()[8:]))
    rows = torch.arange(BATCH) + batch * BATCH % len(labels)
    x = (pixels[rows] / 255 - 0.1307) / 0.3081
    for layer in ("layer/0", "layer/1"):
        x = F.linear(x, weights[f"{layer}/weight"], weights[f"{layer}/bias"]).relu()
    return F.cross_entropy(F.linear(x, weights["head/weight"], weights["head/bias"]), labels[rows])


def train(section: Params, tags: Params) -> Params:
    weights = {
        name.removeprefix("model/"): value.requires_grad_()
        for name, value in sorted(load_file(HERE / "mlp.safetensors").items())
    }
    optimizer = make_optimizer(weights, section, tags)
    schedulers = [make_scheduler(optimizer, phase) for phase in section.get("schedulers", [])]
    losses, parts = [], section.get("grad_accum_steps", 1)
    for step in range(STEPS):
        loss = torch.stack(
            [mlp_loss(weights, step * parts + i) / parts for i in range(parts)]
        ).sum()
        for weight, gradient in zip(
            weights.values(), torch.autograd.grad(loss, list(weights.values())), strict=True
        ):
            weight.grad = gradient
        if "max_gradient_norm" in section:
            torch.nn.utils.clip_grad_norm_(weights.values(), section["max_gradient_norm"])
        if "max_gradient_value" in section:
            torch.nn.utils.clip_grad_value_(weights.values(), section["max_gradient_value"])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
        losses.append(loss.item())
    ends = {name: weight.flatten()[-SAMPLES:].tolist() for name, weight in weights.items()}
    return {"losses": losses, "ends": ends}


def rule(kind: str, rate: float, **options: Any) -> Params:
    return {"optimizer_type": kind, "learning_rate": rate} | options


def phase(name: str, start: float | None = None, **options: Any) -> Params:
    first = "initial_val" if name.endswith("WD") else "initial_learning_rate"
    return {"scheduler": name} | ({} if start is None else {first: start}) | options


def span(name: str, start: float, end: float, steps: int, **options: Any) -> Params:
    last = "end_val" if name.endswith("WD") else "end_learning_rate"
    return phase(name, start, **{last: end}, total_iters=steps, **options)


BUSY: Params = {"weight_decay": 0.1, "max_gradient_norm": 1.0}
RULES = {
    "sgd": rule("SGD", 0.01, momentum=0.9, dampening=0.3, **BUSY),
    "sgd-maximize": rule("SGD", 1e-4, maximize=True, weight_decay=0.1),
    "sgd-accumulated": rule("SGD", 0.01, grad_accum_steps=2),
    "sgd-clipped": rule("SGD", 0.01, max_gradient_value=0.05),
    "adam": rule("Adam", 1e-3, amsgrad=True, **BUSY),
    "adamw": rule("AdamW", 1e-3, weight_decay=0.1, max_gradient_value=0.05),
    "lamb": rule("Lamb", 0.01),
    "lamb-options": rule("Lamb", 1e-3, adam=True, betas=[0.8, 0.9], eps=1e-3, **BUSY),
    "lion": rule("Lion", 1e-3),
    "lion-options": rule("Lion", 1e-3, betas=[0.5, 0.8], **BUSY),
    "adafactor": rule("Adafactor", 0.01),
    "adafactor-options": rule(
        "Adafactor", 1e-3, eps=[1e-6, 1e-3], decay_rate=-0.5, scale_parameter=False, **BUSY
    ),
    "adafactor-floor": rule("Adafactor", 1e-3, eps=[1e-30, 0.5], weight_decay=0.1),
    "adagrad": rule("Adagrad", 2e-3),
    "adagrad-options": rule(
        "Adagrad", 1e-3, lr_decay=0.1, initial_accumulator_value=0.01, maximize=True, **BUSY
    ),
    "rmsprop": rule("RMSprop", 2e-4),
    "rmsprop-options": rule("RMSprop", 2e-4, alpha=0.9, momentum=0.5, centered=True, **BUSY),
    "muon": rule("Muon", 2e-3),
    "muon-options": rule("Muon", 2e-3, momentum=0.5, nesterov=False, ns_steps=3, **BUSY),
}

GROUPED = {
    "optimizer_type": "AdamW",
    "weight_decay": 0.1,
    "params": [
        {"params": ["fc_layers.0.*", "*last_layer.bias"], "tag": "slow"},
        {"params": "*.fc_layers.[!0].weight", "tag": "shrinking"},
    ],
    "schedulers": [
        span("LinearLR", 0.0, 3e-3, 10),
        span("CosineDecayLR", 1e-3, 0.0, 15, param_group_tags="slow"),
        span("LinearWD", 2.0, 0.5, 12, param_group_tags=["shrinking"]),
        phase("ConstantWD", val=0.3, param_group_tags=[None]),
    ],
}
TAGS = dict.fromkeys(("layer/0/weight", "layer/0/bias", "head/bias"), "slow") | {
    "layer/1/weight": "shrinking"
}

WARM_UP, FALL = span("LinearLR", 0.0, 0.1, 4), span("CosineDecayLR", 0.1, 0.01, 9)
HALVING = phase("StepLR", 0.2, step_size=3, gamma=0.5)
SLOWING: Params = {"total_iters": 6, "decay_rate": 0.5}
WAVE: Params = {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 3}
SCHEDULES = {
    "constant": phase("ConstantLR", learning_rate=0.1),
    "linear": span("LinearLR", 0.1, 0.02, 12),
    "polynomial": span("PolynomialLR", 0.1, 0.02, 12, power=2.5),
    "cosine": FALL,
    "exponential": phase("ExponentialLR", 0.1, **SLOWING),
    "staircase": phase("ExponentialLR", 0.1, staircase=True, **SLOWING),
    "inverse-time": phase("InverseExponentialTimeDecayLR", 0.1, step_exponent=2, **SLOWING),
    "inverse-stairs": phase(
        "InverseExponentialTimeDecayLR", 0.1, step_exponent=1, staircase=True, **SLOWING
    ),
    "inverse-root": phase("InverseSquareRootDecayLR", scale=0.1),
    "inverse-root-warm": phase("InverseSquareRootDecayLR", 0.1, warmup_steps=5),
    "step": HALVING,
    "multi-step": phase("MultiStepLR", 0.1, gamma=0.3, milestones=[3, 4, 11]),
    "piecewise": phase("PiecewiseConstantLR", learning_rates=[0.1, 0.03, 0.2], milestones=[2, 9]),
    "multiplicative": phase("MultiplicativeLR", 0.1, coefficient=0.9),
    "annealing": phase("CosineAnnealingLR", 0.1, T_max=8, eta_min=0.01),
    "restarts": phase("CosineAnnealingWarmRestarts", 0.1, T_0=STEPS, eta_min=0.01),
    "cyclic": phase("CyclicLR", **WAVE),
    "cyclic-halving": phase("CyclicLR", mode="triangular2", step_size_down=5, **WAVE),
    "cyclic-fading": phase("CyclicLR", mode="exp_range", gamma=0.9, **WAVE),
    "one-cycle": phase("OneCycleLR", 0.01, max_lr=0.1, total_steps=STEPS),
    "one-cycle-three": phase(
        "OneCycleLR",
        0.01,
        max_lr=0.1,
        total_steps=STEPS,
        pct_start=0.22,
        final_div_factor=5,
        three_phase=True,
        anneal_strategy="linear",
    ),
    "sequential": phase("SequentialLR", schedulers=[WARM_UP, HALVING, FALL], milestones=[4, 11]),
    "chained": phase("ChainedScheduler", schedulers=[WARM_UP, FALL, HALVING]),
}


def main() -> None:
    cases: Params = {name: {"optimizer": keys} | train(keys, {}) for name, keys in RULES.items()}
    cases["grouped"] = {"optimizer": GROUPED} | train(GROUPED, TAGS)
    cases |= {name: {"phase": keys, "rates": rates(keys)} for name, keys in SCHEDULES.items()}
    short = json.loads(json.dumps(cases), parse_float=lambda text: float(f"{float(text):.8g}"))
    lines = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in short.items())
    (HERE / "optimizers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
