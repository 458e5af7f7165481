"""Mixtures of experts, against NumPy. tests/peer compares them with transformers and peft."""

import json

import numpy as np
import pytest
from harness import PRIMITIVES, fixture_plugin, trainhost
from pytest import approx
from safetensors.numpy import load_file, save_file
from test_model_options import (
    GPT,
    LENGTH,
    LLAMA,
    UNBIASED,
    chats,
    check_second_step,
    text,
    two_steps,
)
from transformers_in_numpy import Gpt, log_softmax

STANDIN = fixture_plugin("backend-standin")
MOE = {"num_experts": 5, "top_k": 2, "load_balancing_loss_coef": 0.5}
MODEL = GPT | LLAMA | UNBIASED | {"num_hidden_layers": 2, "moe_params": MOE}


def with_moe(model=MODEL, **keys):
    return model | {"moe_params": MOE | keys}


def unpadded(batch):
    return np.maximum.accumulate(batch["attention_mask"][:, ::-1], 1)[:, ::-1]


class Mixture(Gpt):
    """Every expert takes every token, and those that were not chosen weigh nothing."""

    def rate(self, name):
        return 1

    def linear(self, name, x):
        if "/moe/" not in name or "/shared/" in name or name.endswith("/router"):
            return super().linear(name, x)
        weight = self.weights[f"{name}/weight"]
        if f"{name}/lora_b" in self.weights:
            lora, owner = self.get("lora_params"), name.replace("/up", "/gate")
            change = self.weights[f"{name}/lora_b"] @ self.weights[f"{owner}/lora_a"]
            weight = weight + lora["alpha"] / lora["r"] * change
        bias = self.weights.get(f"{name}/bias", np.zeros(len(weight)))
        return (weight @ x[..., None])[..., 0] + bias.reshape(len(weight), -1)

    def feed_forward(self, name, x, activation):
        scope, moe = name.removesuffix("ffn") + "moe", self.get("moe_params")
        if f"{name}/up/weight" in self.weights:
            return super().feed_forward(name, x, activation)
        probabilities = np.exp(log_softmax(self.linear(f"{scope}/router", x)))
        chosen = probabilities >= np.sort(probabilities)[..., [-moe["top_k"]]]
        self.routed.append((probabilities, chosen))
        weights = probabilities * chosen
        if moe.get("expert_weighting_normalization", True):
            weights = weights / (weights.sum(-1, keepdims=True) + moe.get("null_expert_bias", 0))
        y = (super().feed_forward(scope, x[..., None, :], activation) * weights[..., None]).sum(-2)
        for number in range(moe.get("num_shared_experts", 0)):
            y = y + super().feed_forward(f"{scope}/shared/{number}/ffn", x, activation)
        return y

    def __call__(self, *inputs):
        self.routed = []
        return super().__call__(*inputs)

    def loss(self, batch):
        loss, moe, mask = super().loss(batch), self.get("moe_params"), batch["attention_mask"]
        counted, axes = unpadded(batch), (0, 1)
        if moe.get("load_balancing_scope") == "sequence":
            counted, axes = mask, 1
        counted = counted[..., None] / counted[..., None].sum(axes, keepdims=True)
        p, f = ((part * counted).sum(axes) for part in np.mean(self.routed, 0))
        return loss + moe["load_balancing_loss_coef"] * moe["num_experts"] * (f * p).sum(-1).mean()


ZOO = with_moe(top_k=1, null_expert_bias=1.1, num_shared_experts=2, load_balancing_scope="sequence")
VARIANTS = {
    "mixtral": with_moe(expert_filter_size=30),
    "qwen": with_moe(expert_weighting_normalization=False, mlp_only_layers=[0]),
    "zoo": ZOO | {"use_ffn_bias": True, "nonlinearity": "gelu"},
}
HALVES = "--set=train_input.micro_batch_size=2"


@pytest.mark.parametrize("flags", [[], ["--backend", PRIMITIVES, HALVES]], ids=["cpu", "lowered"])
@pytest.mark.parametrize("name", VARIANTS)
def test_the_loss_and_gradients_are_the_references(job, tmp_path, name, flags):
    """The chats have prompts and padding. cpu packs them, and the other backend does not."""
    done = two_steps(job, VARIANTS[name], chats(tmp_path), *flags)
    model, batch = check_second_step(done, Mixture), done.batches()[-1]
    load = np.array(
        [(chosen * unpadded(batch)[..., None]).sum((0, 1)) for _, chosen in model.routed]
    )
    assert done.column("expert_load_max")[1] == approx(load.max() / load.mean())


def test_cached_generation_is_the_references(job):
    done = two_steps(job, MODEL, text())
    model, ids = Mixture(MODEL, done.tensors()), list(b"3 and 4 m")
    while len(ids) < LENGTH:
        ids.append(model(np.array([ids]))[0, -1].argmax())
    flags = ["--prompt", "3 and 4 m", "--max_tokens", LENGTH - 9, "--temperature", 0]
    said = trainhost("generate", done.dir, *flags, text=False).stdout
    assert said.decode(errors="replace") == bytes(ids).decode(errors="replace") + "\n"


SPLITS = {
    "micro-batches": [HALVES, "--recompute=true"],
    "replicas": ["--num_replicas=2"],
    "hpu": ["--backend=hpu"],
    "wse": ["--backend=wse"],
    "cuda": ["--backend", STANDIN, "--set=standin.check=never", HALVES],
}


@pytest.mark.parametrize("split", SPLITS)
def test_a_run_with_dropout_is_the_same_however_it_is_split(job, tmp_path, split):
    if split == "cuda" and not STANDIN.exists():
        pytest.skip("no CUDA toolkit")
    keys = MODEL | {"dropout_rate": 0.1}
    whole, other = (two_steps(job, keys, chats(tmp_path), *flags) for flags in ([], SPLITS[split]))
    for name in ("loss", "grad_norm", "expert_load_max", "expert_load_min"):
        assert other.column(name) == approx(whole.column(name), abs=1e-4)


def test_a_sharded_optimizer_gives_the_same_losses(job):
    params = {"model": MODEL, "optimizer": {"learning_rate": 0.01}, "train_input": text()}
    whole, sharded = (
        job(params).run("--max_steps=3", *flags).column("loss")
        for flags in ([], ["--num_replicas=2", "--shard_optimizer=true"])
    )
    assert sharded == approx(whole, abs=1e-4)


def test_an_objective_with_passes_of_its_own_balances_over_the_whole_batch(job, tmp_path):
    rows = [{"anchor": f"{n}?" * (n % 3 + 1), "positive": f"is {n * n}"} for n in range(6)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    params = {"objective": {"name": "embed"}, "optimizer": {"learning_rate": 0.01}}
    params |= {"train_input": {"data_dir": str(tmp_path / "rows.jsonl"), "batch_size": 5}}
    whole, split, without = (
        job(params | {"model": model}).run("--max_steps=2", *flags).column("loss")
        for model, flags in [
            (MODEL, []),
            (MODEL, [HALVES]),
            (with_moe(load_balancing_loss_coef=0), []),
        ]
    )
    assert split == approx(whole, abs=1e-4)
    assert whole[0] - without[0] > 0.9 * MOE["top_k"] * MOE["load_balancing_loss_coef"]


def test_only_a_batch_that_is_split_is_counted_first(job, tmp_path):
    def counts(keys, *flags):
        params = {"model": keys, "optimizer": {"learning_rate": 1}, "train_input": text()}
        job(params).run("--max_steps=1", "--compile_only", "--dump_graph", tmp_path / "g", *flags)
        return "batch_sum" in (tmp_path / "g").read_text()

    assert counts(MODEL, HALVES)
    assert not counts(MODEL)
    assert not counts(with_moe(load_balancing_loss_coef=0), HALVES)


@pytest.mark.parametrize("bf16", [False, True])
def test_any_threads_and_a_resume_give_the_same_bits(job, bf16):
    keys = MODEL | {"hidden_size": 96, "filter_size": 130, "mixed_precision": bf16}
    keys |= {"initializer_range": 0.02}
    data = text(batch_size=16, micro_batch_size=8)
    params = {"model": keys, "optimizer": {"learning_rate": 0.01}, "train_input": data}
    params |= {"runconfig": {"max_steps": 2}, "cpu": {"bf16": "emulated"}}
    whole = job(params).run(env={"OMP_NUM_THREADS": "1"})
    broken = job(params).run("--max_steps=1", env={"OMP_NUM_THREADS": "3"})
    assert broken.run(env={"OMP_NUM_THREADS": "2"}).bits() == whole.bits()
    if bf16:
        exact = job(params, model__mixed_precision=False).run()
        assert whole.column("loss") == approx(exact.column("loss"), abs=2e-2)


def test_muon_orthogonalises_each_experts_matrix(job):
    optimizer = {"optimizer_type": "Muon", "learning_rate": 0.1, "weight_decay": 0}
    params = {"model": MODEL, "optimizer": optimizer, "train_input": text(batch_size=30)}
    done = job(params).run("--max_steps=1", "--save_initial_checkpoint")
    before, after = (done.tensors(step)["model/block/0/moe/up/weight"] for step in (0, 1))
    singular = np.linalg.svd((after - before) / (0.1 * 0.2 * 24**0.5), compute_uv=False)
    assert np.median(singular, 1) == approx(1, abs=0.35) and singular.max() < 1.25


def test_muon_gives_the_experts_biases_adamws_step(job):
    def biases(rule):
        optimizer = {"optimizer_type": rule, "learning_rate": 0.1}
        params = {"model": MODEL | {"use_ffn_bias": True}, "optimizer": optimizer}
        done = job(params | {"train_input": text()}).run("--max_steps=1")
        return done.tensors()["model/block/0/moe/up/bias"]

    assert biases("Muon") == approx(biases("AdamW"))


def test_the_router_learns_under_the_default_keys(job):
    done = two_steps(job, MODEL | {"moe_params": {"num_experts": 3}}, text())
    before, after = (done.tensors(step)["model/block/0/moe/router/weight"] for step in (1, 2))
    assert abs(after - before).max() > 1e-3


def test_experts_refuse_to_start_from_the_identity(job):
    params = {"model": MODEL | {"ffn_initializer": "eye"}, "optimizer": {"learning_rate": 1}}
    refusal = job(params | {"train_input": text()}).refused("--max_steps=1")
    assert "cannot start from the initializer eye" in refusal


def test_a_classifier_trains_the_same_in_micro_batches(job, tmp_path):
    rows = [{"text": "so " * (n % 4) + "good bad"[n % 2 * 5 :], "label": n % 2} for n in range(6)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    params = {"model": MODEL, "objective": {"name": "classify"}, "runconfig": {"max_steps": 2}}
    params |= {"train_input": {"data_dir": str(tmp_path / "rows.jsonl"), "batch_size": 5}}
    params |= {"optimizer": {"learning_rate": 0.01}}
    whole, split = (job(params).run(*flags).column("loss") for flags in ([], [HALVES]))
    assert split == approx(whole, abs=1e-4)


def test_the_work_follows_the_active_experts(job):
    def flops(**keys):
        params = {"model": with_moe(**keys), "optimizer": {"learning_rate": 1}}
        done = job(params | {"train_input": text()}).run("--max_steps=1")
        return done.json("performance/performance.json")["model_flops_per_sample"]

    assert flops(num_experts=20) < 1.1 * flops() < flops(top_k=4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"top_k": 6}, "moe_params.top_k: 6 is more than num_experts (5)"),
        ({"decoder_sparse_step": 3}, "none of the 2 layers has experts"),
        (
            {"null_expert_bias": 1, "expert_weighting_normalization": False},
            "null_expert_bias: need",
        ),
        ({"num_experts": None}, "moe_params.num_experts"),
        ({"num_experts_per_tok": 2}, "use model.moe_params.top_k"),
    ],
)
def test_bad_keys_are_refused(job, keys, message):
    params = {"model": with_moe(**keys), "optimizer": {"learning_rate": 1}, "train_input": text()}
    assert message in job(params).refused("--max_steps=1")


# ---- Hugging Face's folders


@pytest.fixture
def mixtral(job, tmp_path):
    done = two_steps(job, MODEL, text())
    trainhost("export", done.dir, "--to", tmp_path / "mixtral")
    return done, tmp_path / "mixtral"


def tuned(job, folder, **model):
    params = {"model": {"pretrained": str(folder)} | model, "optimizer": {"learning_rate": 0.1}}
    run = {"max_steps": 2, "save_initial_checkpoint": True, "checkpoint_steps": 1, "save_stream": 2}
    return job(params | {"train_input": text(), "runconfig": run})


def weights_of(tensors):
    return {name: value.tobytes() for name, value in tensors.items() if name.startswith("model/")}


def test_experts_export_one_by_one_and_import_either_way(job, mixtral):
    done, folder = mixtral
    ours, file = done.tensors(), folder / "model.safetensors"
    theirs = load_file(file)
    name = "model.layers.1.block_sparse_moe.experts.3.w3.weight"
    assert (theirs[name] == ours["model/block/1/moe/up/weight"][3]).all()
    assert weights_of(tuned(job, folder).run().tensors(0)) == weights_of(ours)

    save_file({key: value for key, value in theirs.items() if key != name}, file)
    assert f"lacks {name}" in tuned(job, folder).refused()

    stacked = {
        k.replace("block_sparse_moe", "mlp"): v for k, v in theirs.items() if ".w" not in k[:-7]
    }
    for layer in range(2):
        gate, up, down = (
            ours[f"model/block/{layer}/moe/{n}/weight"] for n in ("gate", "up", "down")
        )
        stacked[f"model.layers.{layer}.mlp.experts.gate_up_proj"] = np.concatenate([gate, up], 1)
        stacked[f"model.layers.{layer}.mlp.experts.down_proj"] = down
    save_file(stacked, file)
    again = tuned(job, folder).run()
    assert weights_of(again.tensors(0)) == weights_of(ours) and again.last.stderr == ""


def test_mixtral_normalises_the_weight_of_a_lone_expert(job, tmp_path):
    keys = with_moe(top_k=1, expert_weighting_normalization=True, load_balancing_loss_coef=0)
    trainhost("export", two_steps(job, keys, text()).dir, "--to", tmp_path / "mixtral")
    done = tuned(job, tmp_path / "mixtral").run()
    loss = Mixture(keys, done.tensors(1)).loss(done.batches()[-1])
    assert done.column("loss")[1] == approx(loss, rel=1e-5)


def test_a_fine_tune_may_change_the_balancing_but_not_the_routing(job, mixtral):
    _, folder = mixtral
    plain, balanced = (
        tuned(job, folder, **keys).run().column("loss")[0]
        for keys in ({}, {"moe_params": {"load_balancing_loss_coef": 1}})
    )
    assert balanced - plain > 0.9 * MOE["top_k"]
    refusal = tuned(job, folder, moe_params={"top_k": 3}).refused()
    assert "model.moe_params.top_k is 2 there and 3 here;" in refusal


def test_lora_reaches_the_experts_and_merges(job, mixtral, tmp_path):
    _, folder = mixtral
    lora = {"r": 3, "alpha": 5, "target_modules": ["gate_up_proj", "w2"]}
    done = tuned(job, folder, lora_params=lora).run()
    frozen = load_file(next(done.dir.glob("frozen_*")))
    keys = with_moe(load_balancing_loss_coef=0) | {"lora_params": lora}
    model, batch = Mixture(keys, frozen | done.tensors(1)), done.batches()[-1]
    assert abs(model.weights["block/1/moe/up/lora_b"]).max() > 0
    assert done.column("loss")[1] == approx(model.loss(batch), rel=1e-5)

    trainhost("export", done.checkpoint(1), "--to", tmp_path / "merged")
    merged = Mixture(keys, tuned(job, tmp_path / "merged").run().tensors(0))
    assert merged.loss(batch) == approx(model.loss(batch), rel=1e-5)
    narrow = tuned(job, folder, lora_params=lora, mixed_precision=True).run(
        "--set=cpu.bf16=emulated"
    )
    assert narrow.column("loss") == approx(done.column("loss"), abs=2e-2)


def test_an_export_refuses_what_the_family_lacks(job, tmp_path):
    done = two_steps(job, with_moe(num_shared_experts=1), text())
    refusal = trainhost("export", done.dir, "--to", tmp_path / "out", status=2).stderr
    assert "moe_params.num_shared_experts: MixtralForCausalLM cannot express" in refusal
