"""What a GGUF export makes of a tokenizer and a chat template, and what it refuses. tests/peer runs
the results in llama.cpp and Ollama."""

import json

import gguf_tokenizers as kinds
import pytest
from gguf_file import read_gguf
from gguf_tokenizers import TEMPLATES, byte_level, exported, saved, sentencepiece, trained
from harness import Job, trainhost
from tokenizers import AddedToken, Tokenizer, normalizers

NORMAL, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 3, 4, 5, 6


def tokenizer_keys(file):
    pairs = read_gguf(file)[0].items()
    return {key.split(".")[-1]: item for key, item in pairs if key.startswith("tokenizer.")}


class Model:
    """One tiny model, exported with any tokenizer."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "model.gguf"
        self.run = trained(lambda params: Job(folder / "job", params), "bytes", vocab_size=2048)

    def export(self, tokenizer, status=0, **settings):
        for stale in self.folder.glob("model.*"):
            stale.unlink()
        source = saved(self.folder / "tokenizer", tokenizer, **settings)
        flags = ["--to", self.file, "--tokenizer", source]
        done = trainhost("export", self.run, *flags, status=status)
        assert len(list(self.folder.glob("model.*"))) == (0 if status else 2)
        self.log = done.stdout + done.stderr
        return None if status else tokenizer_keys(self.file)

    def modelfile(self):
        return self.file.with_suffix(".Modelfile").read_text()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("gguf"))


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("gpt-2", {}),
        ("smollm", {"digits": True}),
        ("llama-bpe", {"regex": kinds.LLAMA3, "ignore_merges": True}),
        ("dbrx", {"regex": kinds.LLAMA3, "inverted": True}),
        ("qwen2", {"regex": kinds.QWEN2}),
        ("qwen35", {"regex": kinds.QWEN35}),
        ("tekken", {"regex": kinds.TEKKEN, "ignore_merges": True}),
        ("gpt-4o", {"regex": kinds.GPT4O}),
    ],
)
def test_the_pre_tokenizer_is_named_by_its_rules(model, name, rules):
    assert model.export(byte_level(**rules))["pre"] == name


def test_each_row_of_the_model_has_a_token_of_its_own(model):
    tokenizer = byte_level()
    tokenizer.add_tokens(["[PAD2047]"])
    keys, size = model.export(tokenizer), tokenizer.get_vocab_size()
    assert keys["tokens"][:size] == [tokenizer.id_to_token(i) for i in range(size)]
    assert len(set(keys["tokens"])) == 2048
    own = [CONTROL] * 3 + [NORMAL] * (size - 6) + [USER_DEFINED] * 3
    assert keys["token_type"] == own + [UNUSED] * (2048 - size)
    assert keys["merges"] == [
        " ".join(m) for m in json.loads(tokenizer.to_str())["model"]["merges"]
    ]


def test_bytes_are_a_bpe_without_merges_and_a_base_model_gets_the_bare_prompt(job):
    file = exported(job, "bytes")
    keys = tokenizer_keys(file)
    assert (keys["tokens"][32], keys["tokens"][65], keys["merges"]) == ("Ġ", "A", [])
    assert (keys["eos_token_id"], keys["add_bos_token"]) == (0xFF, False)  # it never stops
    assert file.with_suffix(".Modelfile").read_text().splitlines()[1:] == [
        'FROM "./a model.gguf"',
        "PARAMETER temperature 1.0",
        "PARAMETER top_k 0",
        "PARAMETER top_p 1.0",
        "PARAMETER min_p 0",
        "PARAMETER repeat_penalty 1.0",
        "PARAMETER repeat_last_n 512",
        "PARAMETER num_ctx 512",
        'TEMPLATE "{{ .Prompt }}"',
    ]


def test_sentencepiece_scores_follow_the_merges(model):
    tokenizer = sentencepiece("llama2")
    keys = model.export(tokenizer)
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    scores = [keys["scores"][tokenizer.token_to_id("".join(merge))] for merge in merges]
    assert scores == [-rank for rank in range(len(merges))]
    assert keys["token_type"][3:259] == [BYTE] * 256
    assert (keys["model"], keys["add_space_prefix"], keys["add_bos_token"]) == ("llama", True, True)


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_chat_has_the_bos_token_only_if_its_template_writes_it(model, start):
    keys = model.export(sentencepiece("gemma"), chat_template=start + kinds.TEMPLATE)
    assert keys["add_bos_token"] == bool(start)
    assert "<s>" not in model.modelfile()


def test_an_adapter_is_refused_if_its_base_might_add_a_bos_token(model, job, tmp_path):
    base = tmp_path / "base"
    trainhost("export", model.run, "--to", base)
    run = trained(job, "bytes", pretrained=str(base), lora_params={"r": 2})

    def export(name, start, status):
        template = start + kinds.TEMPLATE
        source = saved(tmp_path / name, sentencepiece("gemma"), chat_template=template)
        flags = ["--to", tmp_path / f"{name}.gguf", "--tokenizer", source, "--adapter"]
        return trainhost("export", run, *flags, status=status).stderr

    export("with", "{{ bos_token }}", 0)
    assert "the chat template has no BOS token" in export("without", "", 2)
    assert not list(tmp_path.glob("without.*"))


def test_the_template_keeps_the_variables_that_it_was_trained_with(model):
    template, variables = TEMPLATES["drops reasoning"], {"enable_thinking": False, "other": 1}
    keys = model.export(byte_level(), chat_template=template, chat_template_kwargs=variables)
    default = "{% if enable_thinking is not defined %}{% set enable_thinking = false %}{% endif %}"
    assert keys["chat_template"] == f"{default}\n{template}"
    assert r'"<|im_end|>\n<|im_start|>assistant\n<think></think>"' in model.modelfile()


@pytest.mark.parametrize("name", TEMPLATES)
def test_usual_templates_have_a_go_template(model, name):
    model.export(byte_level(), chat_template=TEMPLATES[name])
    assert "Ollama cannot" not in model.log
    assert model.modelfile().count('"""') == 2
    assert "range $i, $m := .Messages" in model.modelfile()


def test_a_template_that_ollama_cannot_run_is_named_and_refuses_chats(model):
    assert model.export(byte_level(), chat_template=kinds.NUMBERED)["chat_template"]
    assert "depends on the messages' text or number" in model.log
    assert "send raw prompts" in model.modelfile()


def test_a_published_models_sampling_and_stops_reach_the_modelfile(job, tmp_path):
    folder, file = tmp_path / "published", tmp_path / "model.gguf"
    tokenizer = saved(tmp_path / "tokenizer", byte_level(), eos_token="<|im_end|>")
    trainhost("export", trained(job, tokenizer), "--to", folder)
    settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.05}
    settings |= {"eos_token_id": [2, 0, 1], "stop_strings": ['say "hi"', "\n\n"]}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    trainhost("export", folder, "--to", file)
    text, keys = file.with_suffix(".Modelfile").read_text(), tokenizer_keys(file)
    for line in ["temperature 0.6", "top_k 20", "top_p 0.95", "repeat_penalty 1.05"]:
        assert f"PARAMETER {line}\n" in text
    for stop in ['"<|im_end|>"', '"<|endoftext|>"', '"""say "hi""""', '"\n\n"']:
        assert f"PARAMETER stop {stop}\n" in text
    assert [keys[f"{name}_token_id"] for name in ("eos", "eot", "eom")] == [2, 0, 1]


def normalizing():
    tokenizer = byte_level()
    tokenizer.normalizer = normalizers.NFKC()
    return tokenizer


def adding(tokenizer, text, **flags):
    tokenizer.add_tokens([AddedToken(text, **flags)])
    return tokenizer


def without_last_merge():
    definition = json.loads(sentencepiece("llama2").to_str())
    definition["model"]["merges"].pop()
    return Tokenizer.from_str(json.dumps(definition))


CHAT = {"chat_template": kinds.TEMPLATE}
REFUSED = {
    "no such NFKC step": (normalizing, {}),
    "add_prefix_space": (lambda: byte_level(prefix=True), {}),
    r"the regex \p{L}+ and without": (lambda: byte_level(r"\p{L}+"), {}),
    "and ignore_merges": (lambda: byte_level(ignore_merges=True), {}),
    "uncased": (lambda: kinds.wordpiece(lowercase=False), {}),
    "which stay apart here": (without_last_merge, {}),
    "single_word": (lambda: adding(byte_level(), "cat", single_word=True), {}),
    "normalize added tokens": (lambda: adding(sentencepiece("llama2"), "cat!"), {}),
    "lacks rstrip": (lambda: adding(byte_level(), "<|im_end|>", rstrip=True), CHAT),
    "split_special_tokens": (byte_level, {"split_special_tokens": True}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_tokenizer_that_llama_cpp_lacks_is_refused_before_anything_is_written(model, cause):
    make, settings = REFUSED[cause]
    model.export(make(), status=2, **settings)
    assert "llama.cpp would give other token ids" in model.log
    assert cause in model.log
