"""Hybrid models: linear attention and gated attention, against their recurrence in NumPy."""

import json

import numpy as np
import pytest
from harness import PRIMITIVES, trainhost
from pytest import approx
from test_model_options import (
    GPT,
    LLAMA,
    UNBIASED,
    chats,
    check_second_step,
    documents,
    text,
    two_steps,
)
from transformers_in_numpy import ACTIVATIONS, Gpt

silu, sigmoid = ACTIVATIONS["swish"], ACTIVATIONS["sigmoid"]
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_conv_kernel_dim": 3}
LINEAR |= {"linear_key_head_dim": 5, "linear_value_head_dim": 7}
HYBRID = GPT | LLAMA | UNBIASED | LINEAR | {"attn_output_gate": True, "num_hidden_layers": 3}
HYBRID |= {"layer_types": ["linear_attention", "full_attention"]}


def unit(x):
    return x / np.sqrt((x**2).sum(-1, keepdims=True) + 1e-6)


class Hybrid(Gpt):
    def linear(self, name, x):
        """Attention's gates follow each head of its queries."""
        if name.endswith("/attention/output"):
            x = x * sigmoid(self.gates)
        y = super().linear(name, x)
        if name.endswith("/attention/query"):
            halves = y.reshape(*x.shape[:2], self.get("num_heads"), 2, -1)
            y, self.gates = (halves[..., i, :].reshape(x.shape) for i in range(2))
        return y

    def attention(self, name, x, places, seen):
        if f"{name}/query/weight" in self.weights:
            return super().attention(name, x, places, seen)
        name = name.replace("attention", "linear_attention")
        y = self.norm(f"{name}/norm", self.delta_rule(name, x, places))
        gate = silu(self.linear(f"{name}/gate", x))
        return self.linear(f"{name}/output", y.reshape(gate.shape) * gate)

    def convolved(self, name, x, places):
        x, taps = self.linear(f"{name}/qkv", x), self.weights[f"{name}/conv/weight"][:, 0, ::-1].T
        earlier = (np.roll(x, back, 1) * (places >= back)[..., None] for back in range(len(taps)))
        return silu(sum(tap * term for tap, term in zip(taps, earlier, strict=True)))

    def delta_rule(self, name, x, places):
        beta = sigmoid(self.linear(f"{name}/beta", x))
        step = np.logaddexp(0, self.linear(f"{name}/step", x) + self.weights[f"{name}/step_bias"])
        decay = np.exp(-np.exp(self.weights[f"{name}/log_rate"]) * step) * (places > 0)[..., None]
        (rows, length, heads), groups = beta.shape, self.get("linear_num_key_heads")
        size = self.get("linear_key_head_dim")
        *keys, value = np.split(
            self.convolved(name, x, places), np.array([1, 2]) * groups * size, 2
        )
        query, key = (
            unit(part.reshape(rows, length, groups, size)).repeat(heads // groups, 2)[..., None]
            for part in keys
        )
        value, state, outputs = value.reshape(rows, length, heads, 1, -1), 0, []
        for t in range(length):
            state = state * decay[:, t, :, None, None]
            error = value[:, t] - (key[:, t] * state).sum(2, keepdims=True)
            state = state + beta[:, t, :, None, None] * key[:, t] * error
            outputs.append((query[:, t] * state).sum(2) / size**0.5)
        return np.stack(outputs, 1)


@pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
@pytest.mark.parametrize("rows", [chats, documents], ids=["packed", "documents"])
def test_each_sequence_starts_with_no_state_and_no_history(job, tmp_path, rows, backend):
    done = two_steps(job, HYBRID, rows(tmp_path), "--recompute=true", "--backend", backend)
    check_second_step(done, Hybrid)


@pytest.mark.parametrize("taps", [1, 3, 9])
def test_loss_gradients_and_generation_from_the_state_are_the_references(job, taps):
    """The prompt is fed in several chunks, the last of them padded."""
    keys = HYBRID | {"max_position_embeddings": 60, "linear_conv_kernel_dim": taps}
    done, prompt = two_steps(job, keys, text()), "a prompt long enough for each size of chunk: 3 an"
    model, ids = check_second_step(done, Hybrid), list(prompt.encode())
    while len(ids) < 60:
        ids.append(model(np.array([ids]))[0, -1].argmax())
    flags = ["--prompt", prompt, "--max_tokens", 60 - len(prompt), "--temperature", 0]
    said = trainhost("generate", done.checkpoint(1), *flags, text=False).stdout
    assert said.decode(errors="replace") == bytes(ids).decode(errors="replace") + "\n"


def test_a_chat_whose_template_rewrites_earlier_turns_starts_from_a_clear_state(job, tmp_path):
    """This one drops the answers, so the second prompt does not go on from what the state holds."""
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}"
        "{% elif loop.last %}{{ m.content }}|{% endif %}{% endfor %}"
    )
    done = two_steps(job, HYBRID | {"max_position_embeddings": 60}, text())
    flags = ["generate", done.dir, "--chat", "--chat_template", template, "--temperature", 0]
    flags += ["--max_tokens", 12]
    first, both = (trainhost(*flags, "--prompt", ask, text=False).stdout for ask in ("ab", "abcd"))
    assert trainhost(*flags, input=b"ab\ncd\n", text=False).stdout == first + both


def test_an_export_of_a_model_from_scratch_imports_with_the_same_loss(job, tmp_path):
    keys = HYBRID | {"attention_qk_norm_layer": "rmsnorm", "rotary_dim": 4}
    done = two_steps(job, keys, text())
    trainhost("export", done.checkpoint(1), "--to", tmp_path / "exported")
    config = json.loads((tmp_path / "exported" / "config.json").read_text())
    assert config["architectures"] == ["Qwen3_5ForCausalLM"]
    assert config["layer_types"] == ["linear_attention", "full_attention", "linear_attention"]
    run = {
        "eval_input": text(max_sequence_length=19),
        "runconfig": {"mode": "eval", "eval_steps": 1},
    }
    ours = job(run | {"model": keys}).run("--checkpoint_path", done.checkpoint(1))
    theirs = job(run | {"model": {"pretrained": str(tmp_path / "exported")}}).run()
    assert theirs.column("loss", "eval") == approx(ours.column("loss", "eval"), abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layer_types": ["full_attention"]}, "needs linear_attention in layer_types"),
        ({"linear_num_value_heads": 3}, "3 is no multiple of linear_num_key_heads (2)"),
    ],
)
def test_keys_that_do_not_fit_are_refused(job, keys, message):
    params = {"model": HYBRID | keys, "optimizer": {"learning_rate": 1}, "train_input": text()}
    assert message in job(params).refused("--max_steps=1")


def test_muon_orthogonalises_a_convolution_as_one_matrix(job):
    """It has three axes, as a stack of experts has."""
    optimizer = {"optimizer_type": "Muon", "learning_rate": 0.1, "weight_decay": 0}
    params = {"model": HYBRID, "optimizer": optimizer, "train_input": text()}
    done = job(params).run("--max_steps=1", "--save_initial_checkpoint")
    name = "model/block/0/linear_attention/conv/weight"
    change = (done.tensors(1)[name] - done.tensors(0)[name])[:, 0]
    lengths = np.linalg.norm(change, axis=1)
    assert lengths.max() > 3 * lengths.min()  # each channel on its own would move as far
    singular = np.linalg.svd(change / (0.1 * 0.2 * len(change) ** 0.5), compute_uv=False)
    assert singular == approx(1, abs=0.35)
