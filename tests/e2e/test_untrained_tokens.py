"""LoRA on a base whose chat markers were never trained, or are new."""

import json

import numpy as np
import pytest
from chats import CLOSE, END, START, TEMPLATE, VOCABULARY, save_rows, save_tokenizer
from harness import GPT, trainhost
from safetensors.numpy import load_file, save_file

ROWS = [
    {"messages": [{"role": "user", "content": f"n{n}"}, {"role": "assistant", "content": "yes"}]}
    for n in range(8)
]
LLAMA = {"norm_type": "rmsnorm", "nonlinearity": "swiglu", "position_embedding_type": "rotary"}
LLAMA |= {"max_position_embeddings": 96}


class Base:
    def __init__(self, job, folder, tied):
        save_tokenizer(folder / "tokenizer")
        self.job, self.path = job, folder / "base"
        self.data = {"data_processor": "ChatDataProcessor", "batch_size": 4}
        self.data["data_dir"] = save_rows(folder / "rows.jsonl", ROWS)
        model = GPT["model"] | LLAMA | {"share_embedding_weights": tied}
        source = job(GPT | {"model": model}, train_input__tokenizer=str(folder / "tokenizer"))
        trainhost(
            "export",
            source.run("--max_steps=1", "--train_input.batch_size=1").dir,
            "--to",
            self.path,
        )
        self.tensors = load_file(self.path / "model.safetensors")
        self.table = self.tensors["model.embed_tokens.weight" if tied else "lm_head.weight"]

    def tuning(self, lora=(), **changes):
        save_file(self.tensors, self.path / "model.safetensors")
        model = {"pretrained": str(self.path)} | (
            {} if lora is None else {"lora_params": dict(lora)}
        )
        return self.job(GPT | {"model": model, "train_input": self.data}, **changes)


@pytest.fixture(params=[True, False], ids=["tied", "untied"])
def base(job, tmp_path, request):
    return Base(job, tmp_path, request.param)


def trained_tokens(done):
    """Those whose rows differ from the base's, in the embedding and in the output layer."""
    merged = done.dir.with_name(done.dir.name + "-merged")
    trainhost("export", done.dir, "--to", merged)
    base = load_file(done.dir.parent.parent / "base" / "model.safetensors")
    tables = {
        name: np.flatnonzero((table[:VOCABULARY] != base[name]).any(1)).tolist()
        for name, table in load_file(merged / "model.safetensors").items()
        if name in ("model.embed_tokens.weight", "lm_head.weight")
    }
    return list(tables.values())


def answer(source):
    flags = ["--prompt", "n3", "--chat", "--temperature=0", "--max_tokens=9"]
    return trainhost("generate", source, *flags).stdout


LEARN = ["--max_steps=60", "--optimizer.learning_rate=0.02"]


def test_a_model_learns_to_stop_with_markers_that_its_base_never_trained(base, tmp_path):
    base.table[[START, CLOSE]] = base.table.mean(0)
    done = base.tuning().run(*LEARN)
    assert f'trained too: "<|im_start|>" (id {START}), "<|im_end|>" (id {CLOSE})' in done.log()
    assert all(rows == [START, CLOSE] for rows in trained_tokens(done))
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    assert answer(done.dir) == answer(tmp_path / "adapter") == "yes\n"


@pytest.mark.parametrize("like", ["the mean of all rows", "zero", f"that of id {START}"])
def test_an_end_token_that_is_kept_from_being_learned_is_refused(base, like):
    base.table += 0.02  # so that the mean is not zero
    row = {"the": base.table.mean(0), "zer": 0, "tha": base.table[START]}[like[:3]]
    base.table[CLOSE] = row + np.random.default_rng(0).normal(0, 1e-5, base.table.shape[1])
    done = base.tuning({"trainable_token_indices": []})
    message = done.refused()
    assert f'"<|im_end|>" (id {CLOSE})' in message and f"equal to {like}" in message
    assert "learn to stop" in message and not done.saved_steps()
    assert all(CLOSE in rows for rows in trained_tokens(base.tuning().run()))


def test_a_run_keeps_the_rows_that_it_began_with(base):
    without = base.tuning().run("--max_steps=2")
    base.table[[START, CLOSE]] = base.table.mean(0)
    whole, broken = base.tuning().run(), base.tuning().run("--max_steps=2")
    replicas = base.tuning().run("--num_replicas=2")
    assert replicas.column("loss") == pytest.approx(whole.column("loss"), abs=1e-4)
    (base.path / "model.safetensors").unlink()
    assert broken.run().bits() == whole.bits() and "complete" in whole.run().log()
    assert not any("lora_rows" in name for name in without.run().tensors())


@pytest.mark.parametrize("key", ["modules_to_save", "target_modules"])
@pytest.mark.parametrize("layer", ["embed_tokens", "lm_head"])
def test_a_table_that_learns_anyway_gets_no_rows(base, key, layer):
    base.table[[START, CLOSE]] = base.table.mean(0)
    tensors = base.tuning({key: layer}).run("--max_steps=1").tensors()
    assert ("model/head/lora_rows" in tensors) == (layer == "embed_tokens")


def test_an_end_token_may_be_a_copy_of_another(base):
    base.table[CLOSE] = base.table[END]
    assert not any(trained_tokens(base.tuning().run()))


def test_an_end_token_that_barely_stands_out_is_trained(base):
    base.table[CLOSE] = 0.97 * base.table[START]
    assert all(CLOSE in rows for rows in trained_tokens(base.tuning().run()))


def test_a_token_that_the_data_lacks_stays_as_it_is(base):
    base.table[[START, CLOSE]] = 0
    done = base.tuning(train_input__chat_template="plain").run()
    assert not any(trained_tokens(done))


@pytest.mark.parametrize("lora", [{}, None], ids=["lora", "whole"])
def test_new_markers_are_added_learned_and_exported(base, tmp_path, lora):
    def tuning():
        template = TEMPLATE.replace("<|im_start|>", "<turn>").replace("<|im_end|>", "<end>")
        markers = ["<turn>", "<end>"]
        return base.tuning(lora, model__new_tokens=markers, train_input__chat_template=template)

    first = tuning().run("--max_steps=1", "--optimizer.learning_rate=1e-30")
    trainhost("export", first.dir, "--to", tmp_path / "first")
    table = load_file(tmp_path / "first" / "model.safetensors")["model.embed_tokens.weight"]
    assert table[VOCABULARY:] == pytest.approx(np.stack([table[:VOCABULARY].mean(0)] * 2), abs=1e-7)

    done = tuning().run(*LEARN, "--max_steps=30").run(*LEARN)
    trainhost("export", done.dir, "--to", tmp_path / "merged")
    assert answer(done.dir) == answer(tmp_path / "merged") == "yes\n"
    added = json.loads((tmp_path / "merged" / "tokenizer.json").read_text())["added_tokens"]
    assert (added[-1]["content"], added[-1]["id"]) == ("<end>", VOCABULARY + 1)


def test_a_classifier_with_lora_tells_new_tokens_apart(base, tmp_path):
    rows = [{"text": f"x <e{n % 2}> y", "label": n % 2} for n in range(16)]
    base.data = {"data_dir": save_rows(tmp_path / "labelled.jsonl", rows), "batch_size": 8}
    done = base.tuning(model__new_tokens=["<e0>", "<e1>"], objective__name="classify")
    assert done.run("--max_steps=9").run("--max_steps=40").column("loss")[-1] < 0.1
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    lines = trainhost("predict", tmp_path / "adapter", base.data["data_dir"]).stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["LABEL_0", "LABEL_1"] * 8


def test_an_older_peft_saved_every_module_whose_name_merely_ends_so(base, tmp_path):
    norms = ["norm", "input_layernorm", "post_attention_layernorm"]
    old, again = tmp_path / "old", tmp_path / "again"
    trainhost("export", base.tuning({"modules_to_save": norms}).run().dir, "--to", old, "--adapter")
    config = json.loads((old / "adapter_config.json").read_text()) | {"modules_to_save": ["norm"]}
    (old / "adapter_config.json").write_text(json.dumps(config))
    further = base.tuning(model__pretrained=str(old)).run("--max_steps=1")
    trainhost("export", further.dir, "--to", again, "--adapter")
    names = [set(load_file(folder / "adapter_model.safetensors")) for folder in (old, again)]
    assert names[0] == names[1]


def test_an_adapter_may_have_dropped_its_base_s_spare_rows(base, tmp_path):
    done = base.tuning({"modules_to_save": ["embed_tokens", "lm_head"]}).run()
    trainhost("export", done.dir, "--to", tmp_path / "adapter", "--adapter")
    spare = {
        n: np.pad(t, [(0, 4), (0, 0)]) for n, t in base.tensors.items() if len(t) == VOCABULARY
    }
    save_file(base.tensors | spare, base.path / "model.safetensors")
    config = json.loads((base.path / "config.json").read_text()) | {"vocab_size": VOCABULARY + 4}
    (base.path / "config.json").write_text(json.dumps(config))
    assert answer(tmp_path / "adapter") == answer(done.dir)


def test_raw_bytes_take_no_new_tokens(job):
    assert "new_tokens: the tokenizer bytes takes none" in job(model__new_tokens="<a>").refused()
