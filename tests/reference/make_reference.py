#!/usr/bin/env python3
"""Write this folder's reference files with PyTorch and transformers: weights, data and results.

Each case of reference.json holds the params that make trainhost do the same ten steps.
"""

import json
import math
import struct
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

HERE = Path(__file__).resolve().parent
STEPS, BATCH, LENGTH, VOCABULARY, WIDTH, HEADS, FILTER, LAYERS = 10, 3, 13, 128, 24, 3, 40, 2
IMAGES, IMAGE_BATCH, RATE, DECAY = 16, 4, 0.01, 0.1
TEXT = b"".join(b"%d and %d make %d. " % (n, n * n, n + n * n) for n in range(30))

Params = dict[str, Any]
Batch = tuple[torch.Tensor, torch.Tensor]


class HuggingFaceGpt(torch.nn.Module):
    def __init__(self, activation: str) -> None:
        super().__init__()
        shape = {"n_positions": 16, "n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS}
        still = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
        config = GPT2Config(
            vocab_size=VOCABULARY, n_inner=FILTER, activation_function=activation, **shape, **still
        )
        self.gpt = GPT2LMHeadModel(config)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.gpt(ids).logits

    def weights(self) -> dict[str, torch.Tensor]:
        body = self.gpt.transformer
        named = {"embedding/tokens": body.wte.weight, "embedding/positions": body.wpe.weight}
        layers = {"final_norm": (body.ln_f.weight, body.ln_f.bias)}
        for i, block in enumerate(body.h):
            joined = block.attn.c_attn
            parts = zip(joined.weight.T.chunk(3), joined.bias.chunk(3), strict=True)
            for name, part in zip(("query", "key", "value"), parts, strict=True):
                layers[f"block/{i}/attention/{name}"] = part
            layers[f"block/{i}/attention_norm"] = (block.ln_1.weight, block.ln_1.bias)
            layers[f"block/{i}/ffn_norm"] = (block.ln_2.weight, block.ln_2.bias)
            linears = {"attention/output": block.attn.c_proj, "ffn/up": block.mlp.c_fc}
            for name, layer in (linears | {"ffn/down": block.mlp.c_proj}).items():
                layers[f"block/{i}/{name}"] = (layer.weight.T, layer.bias)
        for name, (weight, bias) in layers.items():
            named |= {f"{name}/weight": weight, f"{name}/bias": bias}
        return named


class HuggingFaceLlama(torch.nn.Module):
    def __init__(self, rope: Params) -> None:
        super().__init__()
        config = LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=32,
            intermediate_size=FILTER,
            num_hidden_layers=LAYERS,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=16,
            rms_norm_eps=1e-5,
            tie_word_embeddings=True,
            rope_parameters=rope,
        )
        self.llama = LlamaForCausalLM(config)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.llama(ids).logits

    def weights(self) -> dict[str, torch.Tensor]:
        def paired(layer: Any) -> torch.Tensor:
            """Hugging Face turns the halves of a head against each other, and we neighbours."""
            return layer.weight.unflatten(0, (-1, 2, 4)).transpose(1, 2).flatten(0, 2)

        body = self.llama.model
        named = {
            "embedding/tokens": body.embed_tokens.weight,
            "final_norm/weight": body.norm.weight,
        }
        for i, block in enumerate(body.layers):
            attention = block.self_attn
            parts = {
                "attention_norm": block.input_layernorm.weight,
                "attention/query": paired(attention.q_proj),
                "attention/key": paired(attention.k_proj),
                "attention/value": attention.v_proj.weight,
                "attention/output": attention.o_proj.weight,
                "ffn_norm": block.post_attention_layernorm.weight,
            }
            for name in ("up", "gate", "down"):
                parts[f"ffn/{name}"] = getattr(block.mlp, f"{name}_proj").weight
            named |= {f"block/{i}/{name}/weight": weight for name, weight in parts.items()}
        return named


class Named(torch.nn.Module):
    """A model whose modules are named as trainhost's scopes are."""

    def weights(self) -> dict[str, torch.Tensor]:
        return {name.replace(".", "/"): value for name, value in self.named_parameters()}


class VariantGpt(Named):
    """The other side of each of the GPT's switches."""

    def __init__(self) -> None:
        super().__init__()
        nn = torch.nn
        linear, norm = partial(nn.Linear, bias=False), partial(nn.RMSNorm, WIDTH, eps=1e-3)
        self.embedding = nn.Module()
        self.embedding.tokens = nn.Parameter(torch.empty(VOCABULARY, WIDTH))
        self.embedding.positions = nn.Parameter(torch.empty(16, WIDTH))
        self.embedding.norm = norm()
        attention = {name: linear(WIDTH, WIDTH) for name in ("query", "key", "value", "output")}
        ffn = {"up": linear(WIDTH, FILTER), "gate": linear(WIDTH, FILTER)}
        block = {"attention_norm": norm(), "attention": nn.ModuleDict(attention)}
        block |= {"ffn_norm": norm(), "ffn": nn.ModuleDict(ffn | {"down": linear(FILTER, WIDTH)})}
        self.block = nn.ModuleList([nn.ModuleDict(block)])
        self.final_norm, self.head = norm(), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        table, block = self.embedding, self.block[0]
        x = table.norm(table.tokens[ids] + table.positions[: ids.shape[1]])
        query, key, value = (
            block.attention[name](block.attention_norm(x)).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=1)
        x = x + block.attention.output(mixed.transpose(1, 2).flatten(2))
        inner = block.ffn_norm(x)
        x = x + block.ffn.down(block.ffn.up(inner) * F.silu(block.ffn.gate(inner)))
        return self.head(self.final_norm(x))


class Mlp(Named):
    def __init__(self, activation: Callable[[torch.Tensor], torch.Tensor] = F.relu) -> None:
        super().__init__()
        self.layer = torch.nn.ModuleList([torch.nn.Linear(784, 9), torch.nn.Linear(9, 17)])
        self.head = torch.nn.Linear(17, 10)
        self.activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layer:
            x = self.activation(layer(x))
        return self.head(x)


class ModelZooAdamW(torch.optim.Optimizer):
    """Unlike torch.optim.AdamW, it adds eps before the bias correction, which is optional."""

    def __init__(self, groups: Iterable[Params], eps: float, correct: bool) -> None:
        super().__init__(groups, {})
        self.eps, self.correct, self.count = eps, correct, 0

    @torch.no_grad()
    def step(self) -> None:
        self.count += 1
        factor = math.sqrt(1 - 0.999**self.count) / (1 - 0.9**self.count) if self.correct else 1
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                state["m"] = 0.9 * state.get("m", 0) + 0.1 * weight.grad
                state["v"] = 0.999 * state.get("v", 0) + 0.001 * weight.grad**2
                change = factor * state["m"] / (state["v"].sqrt() + self.eps)
                weight -= RATE * (change + group["weight_decay"] * weight)


class ModelZooLamb(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[Params]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                state["m"] = 0.9 * state.get("m", 0) + 0.1 * weight.grad
                state["v"] = 0.999 * state.get("v", 0) + 0.001 * weight.grad**2
                change = state["m"] / (state["v"].sqrt() + 1e-6) + group["weight_decay"] * weight
                weight -= RATE * change * weight.norm().clamp(max=10) / change.norm()


def text_batch(step: int) -> Batch:
    tokens = torch.tensor(list(TEXT[step * BATCH * LENGTH : (step + 1) * BATCH * LENGTH + 1]))
    return tokens[:-1].view(BATCH, LENGTH), tokens[1:].view(BATCH, LENGTH)


def write_images() -> Callable[[int], Batch]:
    pixels = torch.randint(256, (IMAGES, 784), dtype=torch.uint8)
    labels = torch.randint(10, (IMAGES,), dtype=torch.uint8)
    images = struct.pack(">4I", 0x803, IMAGES, 28, 28) + pixels.numpy().tobytes()
    (HERE / "train-images-idx3-ubyte").write_bytes(images)
    (HERE / "train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, IMAGES) + labels.numpy().tobytes()
    )

    def batch(step: int) -> Batch:
        rows = torch.arange(IMAGE_BATCH) + step * IMAGE_BATCH % IMAGES
        return (pixels[rows] / 255 - 0.1307) / 0.3081, labels[rows].long()

    return batch


def fresh(model: Any, file: str) -> Any:
    """Give the model its file's weights: large, and with no zeros or ones, so that all count."""
    torch.manual_seed(1)
    for name, value in model.named_parameters():
        gain = value.dim() == 1 and "bias" not in name
        value.data.normal_(float(gain), 0.03 if value.shape[-1] == 784 else 0.2)
    weights = {
        f"model/{name}": w.detach().clone().contiguous() for name, w in model.weights().items()
    }
    save_file(weights, HERE / file)
    return model


def train(
    model: Any,
    batches: Callable[[int], Batch],
    make_optimizer: Callable[[list[Params]], Any],
    loss_of: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = F.cross_entropy,
) -> Params:
    spared = [w for name, w in model.named_parameters() if "bias" in name or "ln_" in name]
    decayed = [w for w in model.parameters() if all(w is not other for other in spared)]
    optimizer = make_optimizer(
        [{"params": decayed, "weight_decay": DECAY}, {"params": spared, "weight_decay": 0}]
    )
    losses, norms = [], []
    for step in range(STEPS):
        inputs, labels = batches(step)
        loss = loss_of(model(inputs).flatten(0, -2), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        losses.append(loss.item())
    inputs, labels = (torch.cat(part) for part in zip(batches(0), batches(1), strict=True))
    logits, labels = model(inputs).flatten(0, -2), labels.flatten()
    evaluation = {
        "accuracy": (logits.argmax(-1) == labels).float().mean().item(),
        "cross_entropy": F.cross_entropy(logits, labels).item(),
    }
    return {"losses": losses, "grad_norms": norms, "evaluation": evaluation}


def greedy(model: Any, prompt: bytes, count: int) -> list[int]:
    """For use before training, which teaches so small a model little but to print spaces."""
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids]))[0, -1].argmax()))
    return ids


TORCH_ADAM = {"betas": [0.8, 0.95], "eps": 1e-4, "eps_after_correction": True}
ADAMW = partial(torch.optim.AdamW, lr=RATE, betas=(0.8, 0.95), eps=1e-4)


def case(file: str, model: Params, optimizer: Params, results: Params) -> Params:
    common = {"learning_rate": RATE, "weight_decay": DECAY, "max_gradient_norm": 1}
    return {"weights": file, "model": model, "optimizer": common | optimizer} | results


def gpt_cases() -> dict[str, Params]:
    shape = {"name": "gpt2", "vocab_size": VOCABULARY, "max_position_embeddings": 16}
    shape |= {"hidden_size": WIDTH, "num_heads": HEADS, "filter_size": FILTER, "dropout_rate": 0}
    cases = {}
    for activation in ("gelu", "gelu_new"):
        model = fresh(HuggingFaceGpt(activation), "gpt.safetensors")
        results = train(model, text_batch, ADAMW)
        keys = shape | {"num_hidden_layers": LAYERS, "nonlinearity": activation}
        cases[f"gpt-{activation}"] = case("gpt.safetensors", keys, TORCH_ADAM, results)

    keys = shape | {"num_hidden_layers": 1, "nonlinearity": "swiglu", "norm_type": "rmsnorm"}
    keys |= {"layer_norm_epsilon": 1e-3, "attention_type": "dot_product"}
    keys |= {"loss_scaling": "batch_size", "loss_weight": 0.05}
    keys |= dict.fromkeys(("embedding_layer_norm", "use_bias_in_output"), True)
    keys |= dict.fromkeys(("share_embedding_weights", "use_ffn_bias"), False)
    keys |= dict.fromkeys(("use_projection_bias_in_attention", "use_ffn_bias_in_attention"), False)
    model = fresh(VariantGpt(), "variant.safetensors")
    results = {"greedy": greedy(model, b"3 an", 13)} | train(
        model,
        text_batch,
        ADAMW,
        lambda logits, labels: F.cross_entropy(logits, labels, reduction="sum") / BATCH * 0.05,
    )
    return cases | {"gpt-variant": case("variant.safetensors", keys, TORCH_ADAM, results)}


def llama_cases() -> dict[str, Params]:
    shape: Params = {"name": "llama", "preset": "llama-135m", "vocab_size": VOCABULARY}
    shape |= {"hidden_size": 32, "filter_size": FILTER, "num_hidden_layers": LAYERS, "num_heads": 4}
    shape |= {"extra_attention_params": {"num_kv_groups": 2}, "max_position_embeddings": 16}
    # One wave is kept, one blended and two stretched.
    bands = {
        "low_freq_factor": 0.5,
        "high_freq_factor": 1.5,
        "original_max_position_embeddings": 12,
    }
    scalings: dict[str, tuple[Params, Params]] = {
        "default": ({}, {}),
        "linear": ({"factor": 2.0}, {"pos_scaling_factor": 2}),
        "llama3": (
            {"factor": 4.0} | bands,
            {
                "pos_scaling_type": "llama3",
                "pos_scaling_factor": 4,
                "pos_scaling_extra_args": bands,
            },
        ),
    }
    cases = {}
    for kind, (rope, keys) in scalings.items():
        model = fresh(
            HuggingFaceLlama({"rope_type": kind, "rope_theta": 50.0} | rope), "llama.safetensors"
        )
        results = {"greedy": greedy(model, b"3 an", 13)} | train(model, text_batch, ADAMW)
        params = shape | {"rope_theta": 50} | keys
        cases[f"llama-{kind}"] = case("llama.safetensors", params, TORCH_ADAM, results)
    return cases


def mlp_cases() -> dict[str, Params]:
    torch.manual_seed(0)
    batches = write_images()
    sgd = partial(torch.optim.SGD, lr=RATE)
    optimizers: dict[str, tuple[Params, Callable[[list[Params]], Any]]] = {
        "adamw": (TORCH_ADAM, ADAMW),
        "amsgrad": (TORCH_ADAM | {"amsgrad": True}, partial(ADAMW, amsgrad=True)),
        "adam": (
            TORCH_ADAM | {"optimizer_type": "Adam"},
            partial(torch.optim.Adam, **ADAMW.keywords),
        ),
        "model-zoo-adamw": ({"eps": 1e-3}, partial(ModelZooAdamW, eps=1e-3, correct=True)),
        "uncorrected": (
            {"eps": 1e-3, "correct_bias": False},
            partial(ModelZooAdamW, eps=1e-3, correct=False),
        ),
        "sgd": ({"optimizer_type": "SGD"}, sgd),
        "lamb": ({"optimizer_type": "Lamb"}, ModelZooLamb),
    }
    momentum: Params = {"momentum": 0.9, "nesterov": True}
    optimizers["nesterov"] = ({"optimizer_type": "SGD"} | momentum, partial(sgd, **momentum))

    keys, file = {"name": "fc_mnist", "hidden_sizes": [9, 17]}, "mlp.safetensors"
    cases = {
        f"mlp-{name}": case(file, keys, params, train(fresh(Mlp(), file), batches, make))
        for name, (params, make) in optimizers.items()
    }
    results = train(fresh(Mlp(lambda x: x), file), batches, sgd, F.nll_loss)
    raw = {**keys, "activation_fn": None, "disable_softmax": True}
    return cases | {"mlp-raw": case(file, raw, {"optimizer_type": "SGD"}, results)}


def main() -> None:
    (HERE / "text.txt").write_bytes(TEXT)
    lines = (
        f"{json.dumps(name)}: {json.dumps(c)}"
        for name, c in (gpt_cases() | llama_cases() | mlp_cases()).items()
    )
    (HERE / "reference.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
