"""Hugging Face folders in and out: what loads, what is said, and what is refused. tests/peer checks
the numbers against transformers."""

import json
import shutil

import numpy as np
import pytest
from chats import TEMPLATE, VOCABULARY, conversations, save_rows, save_tokenizer
from harness import EVALUATED, GPT, MLP, trainhost
from mock_hub import MockHub
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

ROTARY = {"norm_type": "rmsnorm", "nonlinearity": "swiglu", "position_embedding_type": "rotary"}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Folder:
    """A small tied Llama."""

    def __init__(self, job, path):
        save_tokenizer(path.parent / "tokenizer")
        model = GPT["model"] | ROTARY | {"dropout_rate": 0}
        source = job(
            EVALUATED | {"model": model}, train_input__tokenizer=str(path.parent / "tokenizer")
        )
        trainhost("export", source.run().dir, "--to", path)
        self.path, self.make_job, self.loss = path, job, source.column("loss", "eval")
        self.tensors = load_file(path / "model.safetensors")

    def configure(self, **keys):
        config = json.loads((self.path / "config.json").read_text())
        (self.path / "config.json").write_text(json.dumps(config | keys, indent=1))

    def store(self, tensors):
        save_file(tensors, self.path / "model.safetensors")

    def job(self, **model):
        return self.make_job(EVALUATED | {"model": {"pretrained": str(self.path)} | model})

    def loads_whole(self, *flags, **model):
        done = self.job(**model).run("--mode=eval", *flags)
        return done.column("loss", "eval") == self.loss and done.last.stderr == ""


@pytest.fixture
def folder(job, tmp_path):
    return Folder(job, tmp_path / "base model")


def test_tied_weights_load_under_either_name_or_both_but_not_neither(folder):
    rest = dict(folder.tensors)
    table = rest.pop(EMBEDDING)
    for names in ([EMBEDDING], [HEAD], [EMBEDDING, HEAD]):
        folder.store(rest | dict.fromkeys(names, table))
        assert folder.loads_whole() and folder.loads_whole(share_embedding_weights=False)
    folder.store(rest)
    assert f"lacks {EMBEDDING}" in folder.job().refused()
    folder.store(rest | {EMBEDDING: table, HEAD: table + 1})
    assert "but they differ" in folder.job().refused()


def test_names_need_no_prefix(folder):
    folder.store({name.removeprefix("model."): value for name, value in folder.tensors.items()})
    assert folder.loads_whole()


def test_the_log_lists_what_is_new_and_what_is_unused(folder):
    lost = "model.norm.weight"
    tensors = dict(folder.tensors)
    del tensors[lost]
    folder.store(tensors | {"score.weight": tensors[EMBEDDING]})
    warnings = folder.job().run().last.stderr
    assert f"newly initialised: {lost}\n" in warnings and "unused: score.weight\n" in warnings
    assert lost in trainhost("generate", folder.path, status=2).stderr
    assert lost in folder.job().refused("--mode=eval")
    del tensors["model.layers.1.mlp.up_proj.weight"]
    folder.store(tensors)
    assert "lacks model.layers.1.mlp.up_proj.weight" in folder.job().refused()


def test_other_keys_override_the_config(folder):
    done = folder.job(num_hidden_layers=1, vocab_size=VOCABULARY + 2)
    warnings = done.run("--save_initial_checkpoint").last.stderr
    assert "model.layers.1.self_attn.q_proj.weight" in warnings and "302" in warnings
    table = done.tensors(0)["model/embedding/tokens"]
    assert (table[:-2] == folder.tensors[EMBEDDING]).all() and table[-2:].std() > 0.01
    assert "up_proj.weight is [24, 16], but" in folder.job(filter_size=8).refused()
    assert "cannot go with pretrained" in folder.job(preset="gpt-mini").refused()
    assert "leave the name out" in folder.job(name="fc_mnist").refused()


@pytest.mark.parametrize(
    "keys",
    [
        {"nonlinearity": "geglu"},
        {"norm_type": "layernorm"},
        {"position_embedding_type": "alibi"},
        {"num_hidden_layers": 3},
        {"use_bias_in_output": True},
        {"rotary_dim": 4},
        {"attention_sliding_window_length": 2},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_key_that_makes_another_model_must_be_insisted_on(folder, keys):
    some = folder.job(**keys)
    assert f"model.{next(iter(keys))} is" in some.refused()
    assert f"model.{next(iter(keys))} is" in some.refused("--mode=eval")
    assert some.run("--disable_strict_checkpoint_loading").saved_steps() == [6]


def test_a_published_model_takes_another_length_scaling_and_dropout(folder):
    keys = {"max_position_embeddings": 16, "rope_theta": 500, "dropout_rate": 0.2, "num_heads": 2}
    assert folder.job(**keys).run().last.stderr == ""


def test_a_training_may_take_another_form_of_gelu(job, tmp_path):
    trainhost("export", job(model__nonlinearity="gelu_new").run().dir, "--to", tmp_path / "base")
    flags = ["--checkpoint_path", tmp_path / "base"]
    assert job().run(*flags).saved_steps() == [6]
    assert "nonlinearity" in job(model__nonlinearity="relu").refused(*flags)


@pytest.mark.parametrize("nsp", [False, True])
def test_params_need_not_spell_out_what_a_published_encoder_derives(job, tmp_path, nsp):
    params = GPT | {"model": GPT["model"] | {"name": "bert", "num_segments": 2}}
    base = job(params, model__pooler_nonlinearity="tanh", model__disable_nsp=not nsp).run()
    trainhost("export", base.dir, "--to", tmp_path / "base")
    job(params, model__num_segments=None).run("--checkpoint_path", tmp_path / "base")
    job(GPT | {"model": {"pretrained": str(tmp_path / "base"), "disable_nsp": False}}).run()


def test_tying_does_not_drop_a_published_output_layer(folder):
    folder.store(folder.tensors | {HEAD: folder.tensors[EMBEDDING] + 1})
    folder.configure(tie_word_embeddings=False)
    for mode in ("train", "eval"):
        said = folder.job(share_embedding_weights=True).refused("--mode", mode)
        assert "share_embedding_weights is false there" in said


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
        ({"architectures": ["LlamaMoeForCausalLM"]}, "LlamaMoeForCausalLM"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4, "truncate": False}}, "truncate"),
        ({"rope_parameters": {"type": "dynamic", "factor": 4}}, "dynamic"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 4}}, "low_freq_factor: missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "mish"}, "mish"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types.1"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        (
            {"model_type": "gemma2", "architectures": None, "use_bidirectional_attention": True},
            "use_bidi",
        ),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(folder, keys, cause):
    folder.configure(**keys)
    message = folder.job().refused()
    assert "config.json:" in message and cause in message


def test_files_that_are_not_whole_safetensors_are_refused(folder):
    weights = folder.path / "model.safetensors"
    folder.store(folder.tensors | {EMBEDDING: folder.tensors[EMBEDDING].astype(np.int8)})
    assert f"{EMBEDDING} is I8" in folder.job().refused()
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "cut short" in folder.job().refused()
    weights.rename(folder.path / "pytorch_model.bin")
    assert "pytorch_model.bin: is a Python pickle" in folder.job().refused()
    (folder.path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone"}}')
    assert "gone: cannot open" in folder.job().refused()
    (folder.path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "b/../../c"}}')
    assert "b/../../c is outside the folder" in folder.job().refused()


def test_a_resume_and_an_export_need_no_folder(folder, tmp_path):
    whole, broken = folder.job().run(), folder.job().run("--max_steps=3")
    shutil.rmtree(folder.path)
    assert broken.run().bits() == whole.bits()
    trainhost("export", broken.dir, "--to", tmp_path / "again")
    assert (tmp_path / "again" / "chat_template.jinja").exists()
    assert "no such folder" in folder.job().refused()
    assert "no such folder" in folder.job().run("--validate_only").last.stderr


def test_a_folder_is_a_checkpoint_too(folder, job):
    model = GPT["model"] | ROTARY
    done = job(EVALUATED | {"model": model}).run("--mode=eval", "--checkpoint_path", folder.path)
    assert done.column("loss", "eval") == folder.loss and done.last.stderr == ""
    other = job(EVALUATED | {"model": model | {"nonlinearity": "geglu"}})
    assert "nonlinearity" in other.refused("--checkpoint_path", folder.path)
    assert "LlamaForCausalLM" in trainhost("inspect", folder.path).stdout


def test_an_address_is_downloaded_only_as_far_as_it_is_needed(folder, tmp_path, monkeypatch):
    with MockHub() as hub:
        hub.publish("acme/tiny", folder.path, "main")
        for name, value in {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "no_proxy": "*"}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        done = folder.job(pretrained="hf://acme/tiny")
        for backend in ("absent", "cuda"):  # one that is not installed, and one with no device
            refusal = {"status": 3, "env": {"CUDA_VISIBLE_DEVICES": ""}}
            done.run("--backend", backend, **refusal)
            trainhost("generate", "hf://acme/tiny", "--backend", backend, **refusal)
            trainhost("predict", "hf://acme/tiny", done.file, "--backend", backend, **refusal)
        assert not hub.requests
        done.run("--compile_only")
        assert done.json("compile_report.json")["parameters"] > 0
        compared = trainhost("compare", "-p", done.file, "--on=cpu,wse", "--json")
        assert all(row["samples_per_sec"] > 0 for row in json.loads(compared.stdout))
        assert "absent.txt" in done.refused("--train_input.data_dir=absent.txt")
        assert not any(request.file == "model.safetensors" for request in hub.requests)
        assert done.run("--mode=eval").column("loss", "eval") == folder.loss
        done.run("--max_steps=2")
        hub.requests.clear()
        assert done.run().saved_steps() == [2, 6] and not hub.requests
        folder.configure(note="a newer commit")
        hub.publish("acme/tiny", folder.path, "main")
        folder.job(pretrained="hf://acme/tiny").run("--validate_only")
        trainhost("generate", "hf://acme/tiny", "--max_tokens=1", env={"HF_HUB_OFFLINE": 1})


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"use_bias_in_output": True}, "use_bias_in_output"),
        ({"embedding_layer_norm": True}, "embedding_layer_norm"),
        ({"norm_type": "rmsnorm"}, "norm_type"),
        ({"nonlinearity": "swiglu"}, "nonlinearity"),
        ({"attention_inner_dim": 8}, "attention_inner_dim"),
        ({"attention_sliding_window_length": 4}, "attention_sliding_window_length"),
        (ROTARY | {"norm_type": "layernorm"}, "norm_type"),
        (ROTARY | {"rotary_dim": 4}, "rotary_dim"),
        (ROTARY | {"attention_qk_norm_layer": "rmsnorm"}, "use_ffn_bias"),
        (ROTARY | {"attention_qk_norm_layer": "rmsnorm", "layer_norm_epsilon": 0.1}, "qk_norm_eps"),
    ],
)
def test_an_export_refuses_by_key_what_the_class_cannot_express(job, tmp_path, keys, named):
    done = job(GPT | {"model": GPT["model"] | keys}).run()
    assert named in trainhost("export", done.dir, "--to", tmp_path / "x", status=2).stderr
    assert not (tmp_path / "x").exists()


def test_an_export_replaces_only_an_export(folder, job, tmp_path):
    done = job().run()
    trainhost("export", done.dir, "--to", folder.path)
    assert not (folder.path / "chat_template.jinja").exists()
    folder.store(folder.tensors)
    before = (folder.path / "model.safetensors").read_bytes()
    assert "--overwrite" in trainhost("export", done.dir, "--to", folder.path, status=2).stderr
    assert (folder.path / "model.safetensors").read_bytes() == before
    trainhost("export", done.dir, "--to", folder.path, "--overwrite")
    to = ["--to", tmp_path / "x"]
    assert "lora_params" in trainhost("export", done.dir, *to, "--adapter", status=2).stderr
    assert "fc_mnist" in trainhost("export", job(MLP).run().dir, *to, status=2).stderr


def test_float16_refuses_what_it_cannot_hold(folder, tmp_path):
    folder.store(folder.tensors | {EMBEDDING: folder.tensors[EMBEDDING] * 1e8})
    flags = ["export", folder.path, "--to", tmp_path / "x", "--dtype"]
    assert "too large for float16" in trainhost(*flags, "fp16", status=2).stderr
    assert not (tmp_path / "x").exists()


def test_other_weights_in_the_same_model_dir_are_refused_but_moved_ones_are_not(folder, tmp_path):
    done = folder.job().run()
    shutil.copytree(folder.path, tmp_path / "moved")
    done.run("--max_steps=7", "--set", f"model.pretrained={tmp_path}/moved")
    folder.store(folder.tensors | {EMBEDDING: folder.tensors[EMBEDDING] + 1})
    assert "other weights" in done.refused("--max_steps=9")


def test_a_base_that_is_changed_in_place_is_refused_and_one_that_is_gone_is_not(folder):
    done = folder.job().run()
    table = folder.tensors[EMBEDDING].copy()
    table[-1, -1] += 1
    folder.store(folder.tensors | {EMBEDDING: table})
    assert "other weights" in done.refused() and "other weights" in done.refused("--max_steps=7")
    folder.store(folder.tensors)
    config = (folder.path / "config.json").read_text()
    folder.configure(hidden_act="gelu")
    assert "model.nonlinearity" in done.refused("--max_steps=7")
    (folder.path / "config.json").write_text(config)
    (folder.path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "another tokenizer or chat template" in done.refused("--max_steps=7")
    (folder.path / "model.safetensors").unlink()
    done.run("--max_steps=7")
    shutil.rmtree(folder.path)
    assert done.run("--max_steps=8").saved_steps() == [6, 7, 8]


def test_a_published_model_is_evaluated_only_as_it_is(folder):
    assert "model.num_heads is 2" in folder.job(num_heads=4).refused("--mode=eval")
    assert folder.loads_whole(dropout_rate=0.5)
    longer = folder.job(max_position_embeddings=16, pos_scaling_factor=2).run("--mode=eval")
    assert longer.column("loss", "eval") != folder.loss


def test_an_adapter_names_only_the_base_that_it_fits(folder, tmp_path):
    def export(done, status=0):
        return trainhost("export", done.dir, "--to", tmp_path / "a", "--adapter", status=status)

    def base(done):
        export(done)
        config = json.loads((tmp_path / "a" / "adapter_config.json").read_text())
        return config.get("base_model_name_or_path")

    first, full = folder.job(lora_params={}).run(), folder.job().run()
    second = folder.job(lora_params={}).run("--checkpoint_path", first.dir, "--max_steps=7")
    assert base(first) == base(second) == str(folder.path)
    assert base(folder.job(lora_params={}).run("--checkpoint_path", full.dir)) is None
    assert "rope_theta" in export(folder.job(lora_params={}, rope_theta=50).run(), 2).stderr
    assert "tuned from" in trainhost("export", first.dir, "--to", folder.path, status=2).stderr
    assert "merge them" in folder.job().refused("--checkpoint_path", first.dir)


@pytest.mark.parametrize("section", ["train_input", "eval_input"])
def test_another_tokenizer_than_the_models_is_refused(folder, section):
    said = folder.job().refused("--set", f"{section}.tokenizer=bytes")
    assert f"{section}.tokenizer: gives other ids" in said
    folder.job().run("--set=train_input.tokenizer=bytes", "--disable_strict_checkpoint_loading")
    assert folder.loads_whole("--set", f"{section}.tokenizer={folder.path}/tokenizer.json")


SAMPLING = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": 20}
SAMPLING |= {"repetition_penalty": 2.0}
NAMED = {"default": TEMPLATE, "tool_use": "tools " + TEMPLATE, "rag": "documents " + TEMPLATE}


def exported(source, *flags):
    folder = source.parent / "exported"
    trainhost("export", source, "--to", folder, "--overwrite", *flags)
    return folder


def templates_in(folder):
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*")}
    files["default"] = folder / "chat_template.jinja"
    return {name: path.read_text() for name, path in files.items()}


def test_the_bases_sampling_outlives_the_base_and_a_second_round(folder, job):
    def sampling(done, *flags):
        return json.loads((exported(done.dir, *flags) / "generation_config.json").read_text())

    given = SAMPLING | {"bos_token_id": 7, "eos_token_id": [0, 5]}
    file = folder.path / "generation_config.json"
    file.write_text(json.dumps(given | {"_from_model_config": True}))
    first = folder.job(lora_params={}).run()
    unnamed = job(GPT | {"model": GPT["model"] | ROTARY}).run("--checkpoint_path", folder.path)
    file.unlink()
    folder.configure(temperature=0.5)
    assert sampling(folder.job().run())["temperature"] == 0.5
    shutil.rmtree(folder.path)
    second = folder.job(lora_params={}).run("--checkpoint_path", first.dir, "--max_steps=7")
    assert sampling(first, "--adapter") == sampling(second) == sampling(unnamed) == given
    assert isinstance(sampling(second)["repetition_penalty"], float)


@pytest.mark.parametrize("form", ["list", "map", "files", "chat_template.json"])
def test_named_templates_are_exported_unless_the_user_gave_another(folder, tmp_path, form):
    (folder.path / "chat_template.jinja").unlink()
    file = folder.path / "tokenizer_config.json"
    settings = json.loads(file.read_text()) | {"chat_template": NAMED}
    if form == "list":
        settings["chat_template"] = [{"name": n, "template": t} for n, t in NAMED.items()]
    elif form == "files":
        settings["chat_template"] = "overruled"
        (folder.path / "additional_chat_templates").mkdir()
        for name, text in NAMED.items():
            place = "chat_template" if name == "default" else f"additional_chat_templates/{name}"
            (folder.path / f"{place}.jinja").write_text(text)
    elif form != "map":
        (folder.path / form).write_text(
            json.dumps({"chat_template": settings.pop("chat_template")})
        )
    file.write_text(json.dumps(settings))
    data = {"data_processor": "ChatDataProcessor", "batch_size": 2}
    data["data_dir"] = save_rows(tmp_path / "chats.jsonl", conversations(4))
    model = {"pretrained": str(folder.path), "max_position_embeddings": 160}
    done = folder.make_job(GPT | {"model": model, "train_input": data}).run()
    assert templates_in(exported(done.dir)) == NAMED
    shutil.rmtree(done.dir)
    done.run("--train_input.chat_template=chatml")
    assert list(templates_in(exported(done.dir))) == ["default"]


def test_a_templates_name_never_leads_out_of_the_export(folder, tmp_path):
    (folder.path / "chat_template.jinja").unlink()
    settings = {"chat_template": [{"name": "../../out", "template": "x"}]}
    (folder.path / "tokenizer_config.json").write_text(json.dumps(settings))
    message = trainhost("export", folder.path, "--to", tmp_path / "x", status=2).stderr
    assert "cannot be a file's" in message and not (tmp_path / "out.jinja").exists()


def test_a_prompt_has_the_start_token_once_even_if_it_spells_it(folder):
    def length(prompt):
        warning = trainhost("generate", folder.path, "--prompt", prompt, "--max_tokens=0").stderr
        return int(warning.partition("The prompt has ")[2].split()[0])

    file, start = str(folder.path / "tokenizer.json"), "<|im_start|>"
    tokenizer = Tokenizer.from_file(file)
    tokenizer.post_processor = TemplateProcessing(f"{start} $A", special_tokens=[(start, 1)])
    tokenizer.save(file)
    prompt = "1 2 3 4 5 6 7 8 9"
    assert length(prompt) == length(start + prompt) == len(tokenizer.encode(prompt).ids)
