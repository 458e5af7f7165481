"""model.quantize, --quantize and bitsandbytes' folders, against models whose weights NumPy has
rounded. tests/peer compares them with bitsandbytes and peft."""

import json
import random
import shutil

import numpy as np
import pytest
from chats import save_tokenizer
from harness import EVALUATED, GPT, PRIMITIVES, Job, trainhost
from pytest import approx
from safetensors.numpy import load_file, save_file
from test_stored_types import nf4_values, quantized

LLAMA = {"name": "llama", "hidden_size": 64, "num_heads": 4, "num_hidden_layers": 2}
LLAMA |= {"filter_size": 128, "max_position_embeddings": 32}
MODELS = {
    "llama": LLAMA,
    "experts": LLAMA | {"moe_params": {"num_experts": 3, "top_k": 2}},
    "narrow": LLAMA | {"hidden_size": 24, "filter_size": 40},
}
LORA = {"r": 2}
CONFIG = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
UP = "model.layers.0.mlp.up_proj.weight"
DESCRIPTION = ".quant_state.bitsandbytes__nf4"
GREEDY = ["--prompt", "It was the best of", "--max_tokens=12", "--temperature=0", "--ignore_eos"]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    root = tmp_path_factory.mktemp("bases")
    save_tokenizer(root / "tokenizer")
    for name, model in MODELS.items():
        source = Job(root / f"{name}-run", GPT | {"model": model})
        source.run("--max_steps=1", "--set", f"train_input.tokenizer={root / 'tokenizer'}")
        trainhost("export", source.dir, "--to", root / name)
        random_normal = np.random.default_rng(0).standard_normal
        tensors = load_file(root / name / "model.safetensors")
        for value in tensors.values():
            value += 0.1 * random_normal(value.shape, np.float32)
        save_file(tensors, root / name / "model.safetensors")
    return root


def is_layer(name, skipped=()):
    is_matrix = name.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight"))
    return is_matrix and not any(part in name for part in skipped)


def copy_of(base, folder, tensors, **config):
    shutil.copytree(base, folder, dirs_exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    keys = json.loads((base / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(keys | config))
    return folder


def rounded(base, folder, kind="nf4", skipped=()):
    """The model in fp32, with the values that its quantised layers stand for."""
    tensors = load_file(base / "model.safetensors")
    for name in tensors:
        if is_layer(name, skipped):
            tensors[name] = quantized(tensors[name], kind)[1].astype(np.float32)
    return copy_of(base, folder, tensors)


def described(**keys):
    return np.frombuffer(json.dumps(keys).encode(), np.uint8)


def pack(name, weight, nested):
    """bitsandbytes' tensors for one weight, and the values that they stand for."""
    blocks = np.frombuffer(quantized(weight, "nf4")[0], np.uint8).reshape(-1, 36)
    scales = blocks[:, :4].copy().view(np.float32).ravel()
    codes = blocks[:, 4:].ravel()[: (weight.size + 1) // 2]
    keys = {"quant_type": "nf4", "blocksize": 64, "dtype": "float32", "shape": weight.shape}
    parts = {"": codes[:, None], ".absmax": scales, ".quant_map": nf4_values().astype(np.float32)}
    if nested:
        offset, table = scales.mean(), np.linspace(-1, 1, 256, dtype=np.float32) ** 3
        runs = np.split(scales - offset, range(48, len(scales), 48))
        outer = np.float32([np.abs(run).max() + 1e-9 for run in runs])
        each = np.repeat(outer, 48)[: len(scales)]
        inner = np.abs(((scales - offset) / each)[:, None] - table).argmin(1).astype(np.uint8)
        parts |= {".absmax": inner, ".nested_absmax": outer, ".nested_quant_map": table}
        keys |= {"nested_blocksize": 48, "nested_offset": float(offset)}
        scales = table[inner] * each + offset
    values = nf4_values()[np.stack([codes >> 4, codes & 15], 1).ravel()[: weight.size]]
    values = (values * np.repeat(scales, 64)[: weight.size]).reshape(weight.shape)
    parts[DESCRIPTION] = described(**keys)
    return {name + end: part.copy() for end, part in parts.items()}, values.astype(np.float32)


def in_4_bits(base, root, nested=False, skipped=(), **config):
    """A folder as transformers saves it with bitsandbytes, and its twin in fp32."""
    packed, wide = {}, load_file(base / "model.safetensors")
    for name, weight in wide.items():
        parts = {name: weight}
        if is_layer(name, skipped):
            parts, wide[name] = pack(name, weight, nested)
        packed |= parts
    config = {"quantization_config": CONFIG | {"llm_int8_skip_modules": list(skipped)}} | config
    return copy_of(base, root / "packed", packed, **config), copy_of(base, root / "twin", wide)


@pytest.fixture
def tune(job):
    def make(folder, lora=LORA, **model):
        model = {"pretrained": str(folder), "lora_params": lora} | model
        return job(EVALUATED | {"model": model}, runconfig__max_steps=3)

    return make


def losses(done):
    return done.column("loss") + done.column("loss", "eval")


def test_nf4_is_far_enough_from_the_wide_model_for_these_tests_to_tell(tune, bases):
    wide, narrow = (tune(bases / "llama", quantize=kind).run() for kind in ("none", "nf4"))
    assert np.abs(np.subtract(losses(wide), losses(narrow))).max() > 1e-2
    saved = wide.json("compile_report.json")["state_bytes"]
    saved -= narrow.json("compile_report.json")["state_bytes"]
    tensors = load_file(bases / "llama" / "model.safetensors")
    assert saved == sum(value.size for name, value in tensors.items() if is_layer(name)) * 220 / 64


@pytest.mark.parametrize("kind", ["nf4", "int8"])
@pytest.mark.parametrize("name", ["llama", "experts"])
def test_qlora_is_lora_on_the_rounded_weights(tune, bases, tmp_path, name, kind):
    expected = losses(tune(rounded(bases / name, tmp_path / "rounded", kind)).run())
    for flags in [], ["--backend", PRIMITIVES], ["--set=cpu.kernels=portable", "--recompute=true"]:
        assert losses(tune(bases / name, quantize=kind).run(*flags)) == approx(expected, abs=1e-4)
    mixed = tune(bases / name, quantize=kind, mixed_precision=True)
    assert losses(mixed.run("--set=cpu.bf16=emulated")) == approx(expected, abs=2e-2)


@pytest.mark.parametrize("backend", ["hpu", "wse"])
def test_the_simulators_agree_with_cpu(tune, bases, backend):
    ours, theirs = (tune(bases / "llama", quantize="nf4") for _ in range(2))
    assert losses(theirs.run("--backend", backend)) == approx(losses(ours.run()), abs=1e-4)


def test_a_width_that_the_block_does_not_divide_trains_and_generates(tune, bases):
    ours, lowered = (tune(bases / "narrow", quantize="nf4") for _ in range(2))
    assert losses(ours.run()) == approx(losses(lowered.run("--backend", PRIMITIVES)), abs=1e-4)
    texts = {
        trainhost("generate", ours.dir, *GREEDY, "--backend", backend).stdout
        for backend in ("cpu", PRIMITIVES)
    }
    assert len(texts) == 1


def test_threads_and_a_resume_change_no_bit_and_the_key_may_not_change(tune, bases):
    whole, broken = (tune(bases / "experts", quantize="nf4") for _ in range(2))
    broken.run("--max_steps=1", env={"OMP_NUM_THREADS": 1}).run(env={"OMP_NUM_THREADS": 3})
    assert whole.run().bits() == broken.bits()
    message = broken.refused("--max_steps=5", "--quantize=none")
    assert "model.quantize is nf4 there and none here" in message


def test_skipped_modules_stay_wide(tune, bases, tmp_path):
    skipped = ["layers.1.mlp", "k_proj"]
    expected = tune(rounded(bases / "llama", tmp_path / "rounded", skipped=skipped)).run()
    done = tune(bases / "llama", quantize="nf4", quantize_skip_modules=skipped).run()
    assert losses(done) == approx(losses(expected), abs=1e-4)
    everything = tune(bases / "llama", quantize="nf4", quantize_skip_modules="model.layers.*")
    assert "no linear layer is left" in everything.refused()


def test_quantize_without_anything_frozen_is_refused(tune, bases):
    done = tune(bases / "llama", lora=None, quantize="nf4")
    message = done.refused()
    assert "params.yaml:" in message and "model.quantize" in message and "lora_params" in message
    assert not done.saved_steps()


def test_transformers_name_for_the_key_leads_to_ours(tune, bases):
    assert "model.quantize" in tune(bases / "llama", load_in_4bit=True).refused()


def test_a_teacher_is_quantised_and_its_student_never(tune, bases, tmp_path):
    def distil(teacher, **model):
        objective = json.dumps({"name": "distill", "teacher": teacher})
        return tune(bases / "llama", lora=None, **model).run(f"--set=objective={objective}")

    expected = distil(str(rounded(bases / "llama", tmp_path / "rounded")))
    text = trainhost("generate", expected.dir, *GREEDY).stdout
    by_own_key = distil({"pretrained": str(bases / "llama"), "quantize": "nf4"})
    for done in by_own_key, distil(str(bases / "llama"), quantize="nf4"):
        assert losses(done) == approx(losses(expected), abs=1e-4)
        assert trainhost("generate", done.dir, *GREEDY).stdout == text


@pytest.mark.parametrize("name", ["llama", "experts"])
def test_generate_quantises_a_model_as_it_loads(bases, tmp_path, name):
    text = trainhost("generate", bases / name, *GREEDY, "--quantize=nf4").stdout
    assert text == trainhost("generate", rounded(bases / name, tmp_path / "nf4"), *GREEDY).stdout
    assert text != trainhost("generate", bases / name, *GREEDY).stdout


def test_a_qlora_checkpoint_generates_and_merges_with_the_weights_that_it_saw(
    tune, bases, tmp_path
):
    done = tune(bases / "llama", quantize="nf4").run()
    trainhost("export", done.dir, "--to", tmp_path / "merged")
    merged = tune(tmp_path / "merged", lora=None).run("--mode=eval")
    assert merged.column("loss", "eval") == approx(done.column("loss", "eval")[-1:], abs=1e-4)
    texts = {
        trainhost("generate", each, *GREEDY).stdout for each in (done.dir, tmp_path / "merged")
    }
    assert len(texts) == 1


@pytest.mark.parametrize("kind", ["nf4", "int8"])
def test_no_export_of_qlora_loses_its_tuning_when_it_is_imported(tune, bases, tmp_path, kind):
    done = tune(bases / "llama", quantize=kind, quantize_skip_modules=["k_proj"]).run()
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    trainhost("export", done.dir, "--to", tmp_path / "merged")
    again = tune(tmp_path / "adapter").run("--mode=eval")
    assert again.column("loss", "eval") == approx(done.column("loss", "eval")[-1:], abs=1e-5)
    assert "would round the tuning away" in tune(tmp_path / "merged", quantize=kind).refused()


def test_predict_quantises_the_layers_and_not_the_head(job, bases, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("text,label\n" + "".join(f"row {i} of it,{i % 2}\n" for i in range(8)))
    params = {"model": {"pretrained": str(bases / "llama")}, "objective": {"name": "classify"}}
    params |= {"train_input": {"data_dir": str(rows), "batch_size": 4}}
    done = job(GPT | params).run("--max_steps=1")
    trainhost("export", done.dir, "--to", tmp_path / "tuned")

    def scores(model, *flags):
        lines = trainhost("predict", model, rows, *flags).stdout.splitlines()
        return [json.loads(line)["probabilities"]["1"] for line in lines]

    expected = scores(rounded(tmp_path / "tuned", tmp_path / "rounded"))
    assert scores(done.dir) != approx(expected, abs=1e-4)
    for model in done.dir, tmp_path / "tuned":
        assert scores(model, "--quantize", "nf4") == approx(expected, abs=1e-4)


# ---- bitsandbytes' folders


@pytest.mark.parametrize(
    ("name", "nested", "skipped", "config"),
    [
        ("llama", False, [], {}),
        ("llama", True, ["lm_head", "model.layers.1.mlp"], {}),
        ("experts", True, [], {"transformers_version": "4.57.1"}),
    ],
)
def test_a_4_bit_folder_imports_as_it_is(tune, bases, tmp_path, name, nested, skipped, config):
    packed, twin = in_4_bits(bases / name, tmp_path, nested, skipped, **config)
    done = tune(packed).run()
    assert losses(done) == approx(losses(tune(twin).run()), abs=1e-4)
    assert "unused" not in done.log()
    asked = tune(twin, quantize="nf4", quantize_skip_modules=skipped).compiled()
    assert done.json("compile_report.json")["state_bytes"] == asked["state_bytes"]
    assert len({trainhost("generate", each, *GREEDY).stdout for each in (packed, twin)}) == 1


def test_experts_that_transformers_5_left_wide_stay_so(tune, bases, tmp_path):
    config = {"quantization_config": CONFIG, "transformers_version": "5.1.0"}
    packed, twin = in_4_bits(bases / "experts", tmp_path, skipped=["experts"], **config)
    assert losses(tune(packed).run()) == approx(losses(tune(twin).run()), abs=1e-4)


def test_a_wide_layer_that_the_config_does_not_list_is_not_quantised_unasked(tune, bases, tmp_path):
    packed, _ = in_4_bits(bases / "llama", tmp_path, skipped=[UP], quantization_config=CONFIG)
    assert f"{UP} is not in 4 bits" in tune(packed).refused()
    tune(packed, quantize="nf4").run()


def test_a_weights_parts_may_lie_in_other_shards(tune, bases, tmp_path):
    packed, twin = in_4_bits(bases / "llama", tmp_path, nested=True)
    tensors = load_file(packed / "model.safetensors")
    (packed / "model.safetensors").unlink()
    places = {name: f"{number % 4}.safetensors" for number, name in enumerate(sorted(tensors))}
    for shard in set(places.values()):
        save_file(
            {name: tensors[name] for name in tensors if places[name] == shard}, packed / shard
        )
    (packed / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert losses(tune(packed).run()) == approx(losses(tune(twin).run()), abs=1e-4)


@pytest.mark.parametrize("name", ["llama", "narrow"])
def test_a_4_bit_folder_trains_in_full_only_if_it_is_expanded(tune, bases, tmp_path, name):
    packed, twin = in_4_bits(bases / name, tmp_path)
    assert "set model.quantize: none" in tune(packed, lora=None).refused()
    if name == "narrow":
        assert "has a width of 24" in tune(packed).refused()
    expanded = tune(packed, lora=None, quantize="none").run()
    assert losses(expanded) == approx(losses(tune(twin, lora=None).run()), abs=1e-4)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "awq"}, "awq"),
        ({"quant_method": "fp8"}, "fp8"),
        (CONFIG | {"bnb_4bit_quant_type": "fp4"}, "fp4"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "fp4"),
        (CONFIG | {"load_in_4bit": False, "load_in_8bit": True}, "LLM.int8"),
        (CONFIG | {"llm_int8_skip_modules": [{}]}, "llm_int8_skip_modules"),
    ],
)
def test_other_quantisations_are_refused_by_name(tune, bases, tmp_path, config, cause):
    done = tune(in_4_bits(bases / "llama", tmp_path, quantization_config=config)[0])
    message = done.refused()
    assert "config.json" in message and cause in message and not done.dir.exists()


def test_a_damaged_weight_is_refused_by_its_name(bases, tmp_path):
    packed, _ = in_4_bits(bases / "llama", tmp_path, nested=True)
    good = load_file(packed / "model.safetensors")
    keys = json.loads(good[UP + DESCRIPTION].tobytes())
    values = [0, -1, 1, 128, 2**31, 2**62, "x", None, [], [64], [2**32, 2**32], [127, 64]]
    changes = [(key, value) for key in ("blocksize", "shape") for value in values]
    changes += [("nested_blocksize", value) for value in values] + [("nested_offset", "x")]
    damaged = [
        good | {UP + DESCRIPTION: described(**keys | {key: value})}
        for key, value in random.Random(0).sample(changes, 20)
    ]
    for end in "", ".absmax", ".nested_absmax", ".nested_quant_map", DESCRIPTION:
        damaged.append(good | {UP + end: good[UP + end][:-1]})
        damaged.append({name: value for name, value in good.items() if name != UP + end})
    for tensors in damaged:
        save_file(tensors, packed / "model.safetensors")
        assert UP in trainhost("export", packed, "--to", tmp_path / "out", status=2).stderr
        assert not (tmp_path / "out").exists()
