"""GGUF files in llama.cpp: each family's tokens, adapters and embeddings; and the types' bytes
beside gguf-py's."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import test_embeddings
import test_encoders
import tiny
import torch
import transformers as hf
from chats import SPECIAL, save_tokenizer
from families import GGUF_ARCHITECTURES
from harness import GPT, trainhost
from pytest import approx
from runners import ollama_server, program
from safetensors.torch import load_file, save_file

PROMPT, STEPS = "Once upon a time there was a window", 24
# In the logits. llama.cpp looks GELU up in a table of float16, in its tanh form.
TOLERANCE, GELU_TOLERANCE = 1e-3, 3e-2

UNBIASED = {"attention_bias": False}
NO_WINDOW = {"use_sliding_window": False, "sliding_window": None}
YARN = {"rope_type": "yarn", "rope_theta": 30.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 40}
HYBRID = UNBIASED | {"linear_value_head_dim": 8}
WINDOW, BIAS = "attention_sliding_window_length", "use_ffn_bias_in_attention"
# Tiny models that llama.cpp cannot express: a key in the refusal, and the changes that help.
MENDED = {
    "gpt2-odd": ("nonlinearity", {"activation_function": "gelu"}),
    "mistral": (WINDOW, {"sliding_window": None}),
    "mixtral": (WINDOW, {"sliding_window": None}),
    "qwen2-window": (WINDOW, NO_WINDOW),
    "qwen3-moe": (
        "expert_weighting_normalization",
        UNBIASED
        | NO_WINDOW
        | {"decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True},
    ),
    "qwen3_5": ("linear_value_head_dim", HYBRID),
    "qwen3_5-moe": ("use_projection_bias_in_attention", HYBRID),
    "gemma2": (BIAS, UNBIASED),
    "gemma3": (BIAS, UNBIASED),
    "phi3": (
        "pos_scaling_extra_args",
        {"max_position_embeddings": 1024, "original_max_position_embeddings": 256}
        | {"sliding_window": 300},
    ),
    "smollm3": (
        "no_rope_layers",
        UNBIASED
        | NO_WINDOW
        | {"num_hidden_layers": 5, "no_rope_layers": [1, 1, 1, 0, 1], "mlp_bias": False}
        | {"rope_parameters": YARN | {"attention_factor": 1.4}},
    ),
    "olmo2": ("pos_scaling_type", UNBIASED | {"rope_parameters": YARN}),
}
AS_LLAMA = {"qwen2-window"}  # only llama has a tensor for its YaRN's betas

SMALL = GPT["model"] | {"hidden_size": 24, "num_heads": 3, "max_position_embeddings": 64}
SMALL |= {"initializer_range": 0.3}
FACTORS = {"embeddings_scale": 3, "attention_logits_alpha": 2.5, "output_logits_scale": 0.6}
RMS = {"norm_type": "rmsnorm", "position_embedding_type": "rotary", "nonlinearity": "swiglu"}
RMS |= {"use_ffn_bias": False, "use_ffn_bias_in_attention": False}
QK_NORM = RMS | {"attention_qk_norm_layer": "rmsnorm"}
GEMMA = RMS | {"nonlinearity": "geglu_tanh", "norm_first_sandwich": True}
GEMMA |= {"attention_inner_dim": 12}
CAPS = {"attention_logit_softcapping": 2, "final_logit_softcapping": 4}
FROM_SCRATCH = {
    "gpt2": FACTORS | {"attention_module": "multiquery_attention", "use_ffn_bias": False},
    "gptneox": FACTORS | {"position_embedding_type": "rotary", "rotary_dim": 4},
    "llama": RMS | FACTORS | {"zero_centered_gamma": True},
    "qwen3": QK_NORM | FACTORS,
    "gemma2-27b": GEMMA | CAPS | FACTORS | {"num_hidden_layers": 46},  # its scores have a rule
    "gemma2-sliding": GEMMA | CAPS | {WINDOW: 5},
    "gemma3-sliding": QK_NORM | GEMMA | {WINDOW: 5, "rope_local_base_freq": 7},
    "gemma3-full": QK_NORM | GEMMA | FACTORS | {"pos_scaling_factor": 2},
}
MORE_LORA = {"llama3": {"use_rslora": True}}
MORE_LORA["gemma3"] = {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Gives what llama_run.c writes, as a row for each step."""
    prefix = Path(program("llama-server")).resolve().parents[1]
    binary, source = (
        tmp_path_factory.mktemp("llama") / "run",
        Path(__file__).with_name("llama_run.c"),
    )
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
    subprocess.run(["cc", "-o", binary, source, *flags], check=True)

    def run(file, ids, steps=STEPS, adapter=""):
        command = [binary, file, adapter, steps, *ids]
        done = subprocess.run(list(map(str, command)), capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
        return np.frombuffer(done.stdout, np.float32).reshape(max(1, steps), -1)

    return run


@pytest.fixture
def save_mended(monkeypatch):
    def save(name, folder, **changes):
        kind, keys = tiny.CONFIGS[name]
        keys = json.loads(json.dumps(keys | MENDED.get(name, (0, {}))[1] | changes))
        monkeypatch.setitem(tiny.CONFIGS, name, (kind, keys))
        return tiny.save_model(name, folder)

    return save


def architecture_of(file):
    return gguf.GGUFReader(file).fields["general.architecture"].contents()


def require_same_answer(llama, source, folder, file, adapter=""):
    """The text is that of `generate` on the source, and the logits transformers' on the folder."""
    tokenizer, model = hf.AutoTokenizer.from_pretrained(folder), tiny.load(folder)
    prompt = tokenizer.encode(PROMPT)
    logits = llama(file, prompt, adapter=adapter)
    ids = prompt + logits.argmax(1).tolist()
    with torch.no_grad():
        expected = model(torch.tensor([ids[:-1]])).logits[0, -STEPS:].numpy()
    has_gelu = "gelu" in model.config.to_json_string(use_diff=False)
    assert np.abs(logits - expected).max() < (GELU_TOLERANCE if has_gelu else TOLERANCE)
    flags = ["--prompt", PROMPT, "--temperature=0", f"--max_tokens={STEPS}", "--ignore_eos"]
    printed = trainhost("generate", source, *flags, text=False).stdout.decode()
    assert printed == tokenizer.decode(ids) + "\n"


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_a_familys_greedy_tokens_are_those_of_generate(llama, save_mended, tmp_path, name):
    base, file = tmp_path / "base", tmp_path / "model.gguf"
    if name in MENDED:
        tiny.save_model(name, tmp_path / "odd")
        refusal = trainhost("export", tmp_path / "odd", "--to", file, status=2).stderr
        assert f"{MENDED[name][0]}: llama.cpp's" in refusal and not file.exists()
    family = save_mended(name, base).config.model_type
    tiny.export(base, file)
    assert architecture_of(file) == ("llama" if name in AS_LLAMA else GGUF_ARCHITECTURES[family])
    require_same_answer(llama, base, base, file)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_ollama_gives_a_familys_probabilities(ollama, save_mended, tmp_path, name):
    """It reports them only for a whole character, and its KV cache is float16."""
    base, usual = tmp_path / "base", [tiny.SLIDING] * 5 + [tiny.FULL]
    changes = {"num_hidden_layers": 6, "layer_types": usual} if name == "gemma3" else {}
    model, tokenizer = save_mended(name, base, **changes), hf.AutoTokenizer.from_pretrained(base)
    if name == "gemma3":  # Ollama's own code lets a window see one token more
        model = save_mended(name, tmp_path / "wider", **changes, sliding_window=6)
    for length in range(len(PROMPT), 10, -1):
        logits = model(torch.tensor([tokenizer.encode(PROMPT[:length])])).logits[0, -1]
        if logits.argmax() >= len(SPECIAL) and tokenizer.decode(logits.argmax()).isascii():
            break
    created = ollama.create(tiny.export(base, tmp_path / "model.gguf").with_suffix(".Modelfile"))
    request = {"model": created, "prompt": PROMPT[:length], "raw": True, "stream": False}
    request |= {"options": {"temperature": 0, "num_predict": 1, "num_thread": 1}}
    (first,) = ollama.ask("/api/generate", request | {"logprobs": True, "top_logprobs": 3})[
        "logprobs"
    ]
    expected = logits.log_softmax(0).topk(3).values.tolist()
    assert [top["logprob"] for top in first["top_logprobs"]] == approx(expected, abs=3e-2)


def test_ollama_gives_an_embedders_vectors(ollama, job, tmp_path):
    base, rows = tmp_path / "base", tmp_path / "rows.jsonl"
    test_embeddings.save_bert(base)
    text = test_embeddings.write_rows(rows, test_embeddings.PAIRS, 4)[0]["anchor"]
    keys = {"model": {"pretrained": str(base), "normalize": True}, "objective": {"name": "embed"}}
    keys |= {"train_input": {"data_dir": str(rows), "batch_size": 4}}
    done = job(keys, optimizer__learning_rate=0.01, runconfig__max_steps=1).run()
    rows.write_text(json.dumps({"text": text}) + "\n")
    expected = json.loads(trainhost("predict", done.dir, rows).stdout)["embedding"]
    created = ollama.create(tiny.export(done.dir, tmp_path / "m.gguf").with_suffix(".Modelfile"))
    (vector,) = ollama.ask("/api/embed", {"model": created, "input": text})["embeddings"]
    assert vector == approx(expected, abs=3e-3)


@pytest.mark.parametrize("name", FROM_SCRATCH)
def test_a_model_from_scratch_has_its_factors_folded(llama, job, tmp_path, name):
    save_tokenizer(tmp_path / "tokenizer")
    keys = GPT | {"model": SMALL | FROM_SCRATCH[name]}
    keys["train_input"] = GPT["train_input"] | {"batch_size": 2}
    done = job(keys, train_input__tokenizer=str(tmp_path / "tokenizer")).run("--max_steps=2")
    file = tiny.export(done.dir, tmp_path / "model.gguf")
    assert architecture_of(file) == name.partition("-")[0]
    require_same_answer(llama, done.dir, tiny.export(done.dir, tmp_path / "folder"), file)


@pytest.mark.parametrize(
    "name", ["gpt2", "llama3", "gemma3", "phi3", "gpt_neox", "granitemoe", "qwen3_5-moe"]
)
def test_an_adapter_answers_the_same_merged_or_on_its_base(llama, save_mended, job, tmp_path, name):
    base = tmp_path / "base"
    save_mended(name, base)
    keys = tiny.params(base, lora_params={"r": 3, "alpha": 7} | MORE_LORA.get(name, {}))
    done = job(keys, optimizer__learning_rate=0.03).run("--max_steps=3")
    folder = tiny.export(done.dir, tmp_path / "folder")
    require_same_answer(llama, done.dir, folder, tiny.export(done.dir, tmp_path / "merged.gguf"))
    adapter = tiny.export(done.dir, tmp_path / "adapter.gguf", "--adapter")
    require_same_answer(llama, done.dir, folder, tiny.export(base, tmp_path / "base.gguf"), adapter)


@pytest.mark.parametrize(
    ("name", "pooling"),
    [("bert", "mean"), ("distilbert", "cls"), ("roberta", "mean"), ("qwen3", "last")],
)
def test_an_embedders_vectors_are_those_of_predict(llama, job, tmp_path, name, pooling):
    base, rows = tmp_path / "base", tmp_path / "rows.jsonl"
    test_embeddings.save_bert(tmp_path / "words")
    if name in tiny.CONFIGS:
        tiny.save_model(name, base)
    else:
        test_encoders.save_model(name, "masked", base, pad_token_id=0)
        hf.AutoTokenizer.from_pretrained(tmp_path / "words").save_pretrained(base)
    texts = [row["anchor"] for row in test_embeddings.write_rows(rows, test_embeddings.PAIRS, 4)]
    keys = {"model": {"pretrained": str(base), "pooling": pooling}, "objective": {"name": "embed"}}
    keys |= {"train_input": {"data_dir": str(rows), "batch_size": 4}}
    done = job(keys, optimizer__learning_rate=0.01, runconfig__max_steps=2).run()
    rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    trainhost("predict", done.dir, rows, "--output", tmp_path / "vectors.npy")
    file = tiny.export(done.dir, tmp_path / "model.gguf")
    assert architecture_of(file) == GGUF_ARCHITECTURES[name]
    tokenizer = hf.AutoTokenizer.from_pretrained(base)
    vectors = np.concatenate([llama(file, tokenizer.encode(text), steps=0) for text in texts])
    assert np.abs(vectors - np.load(tmp_path / "vectors.npy")).max() < 3e-3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "q8_0", "q4_0"])
def test_a_type_has_the_bytes_of_gguf_py_and_runs(llama, save_mended, tmp_path, dtype):
    """Among the blocks are zeros, ties for the largest, halves to round, and tiny values."""
    base = tmp_path / "base"
    save_mended("mixtral", base, hidden_size=64, intermediate_size=72)
    weights = load_file(base / "model.safetensors")
    rows = weights["model.layers.0.self_attn.o_proj.weight"]
    rows[0], rows[1], rows[2] = 0, torch.tensor([-0.5, 0.5] * 32), (torch.arange(64) - 32) / 64
    rows[3], rows[4] = torch.tensor([127, 0.5, -1.5, 2.5] * 16) / 128, rows[4] * 1e-6
    save_file(weights, base / "model.safetensors")
    exact = tiny.export(base, tmp_path / "exact.gguf")
    file = tiny.export(base, tmp_path / "model.gguf", "--dtype", dtype)
    ours, types = gguf.GGUFReader(file), set()
    for wide, narrow in zip(gguf.GGUFReader(exact).tensors, ours.tensors, strict=True):
        assert narrow.data.tobytes() == gguf.quantize(wide.data, narrow.tensor_type).tobytes()
        types.add(narrow.tensor_type.name)
    name = dtype.upper().replace("LOAT", "")
    assert name in types
    assert ours.fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{name}"]
    near = np.corrcoef(llama(file, [5, 6, 7], steps=1), llama(exact, [5, 6, 7], steps=1))[0, 1]
    assert near > (0.8 if dtype == "q4_0" else 0.99)
