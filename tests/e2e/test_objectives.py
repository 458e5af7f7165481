"""The choice of an objective, classifiers on decoders, and what a plugin's objective can do."""

import json

import h5py
import numpy as np
import pytest
from built import build, example_plugins, strict_flags
from chats import save_tokenizer
from harness import EVALUATED, GPT, MLP, PRIMITIVES, ROOT, trainhost
from pytest import approx
from safetensors.numpy import load_file
from transformers_in_numpy import Gpt, cross_entropy, log_softmax

EXAMPLES = ROOT / "examples" / "plugins"
SHAPE = GPT["model"] | {"max_position_embeddings": 24, "dropout_rate": 0}


class Trunk(Gpt):
    """Gives hidden states in place of logits."""

    def logits(self, x, head, bias):
        return x


def last_states(keys, weights, ids, mask):
    return Trunk(keys, weights)(ids)[np.arange(len(ids)), mask.sum(-1).astype(int) - 1]


@pytest.fixture
def plugins(monkeypatch):
    monkeypatch.setenv("TRAINHOST_PLUGIN_PATH", str(example_plugins()))


@pytest.fixture
def table(tmp_path):
    """Params for rows of uneven length whose first word gives the label."""
    rows = [{"text": f"{w} {'x' * (n % 7)}", "label": w} for n in range(12) for w in ("no", "yes")]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"data_dir": str(tmp_path / "rows.jsonl"), "batch_size": 6}
    return GPT | {"model": SHAPE, "objective": {"name": "classify"}, "train_input": data}


def predicted(done):
    lines = trainhost("predict", done.dir, done.params["train_input"]["data_dir"]).stdout
    return [json.loads(line)["label"] for line in lines.splitlines()]


# Which objective is meant


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "causal_lm, as that is the model's usual one"),
        ({"model__name": "bert/classifier"}, "classify, as model.name is bert/classifier"),
        ({"model__num_labels": 2}, "classify, as the model section has its keys"),
        ({"train_input__label_column": "label"}, "classify, as the data is of that kind"),
        ({"train_input__data_processor": "TableDataProcessor"}, "classify, as the data is of"),
    ],
)
def test_an_objective_that_is_unset_is_inferred_and_logged(job, table, changes, said):
    del table["objective"]
    done = job(table, **changes).run("--validate_only")
    assert f"objective.name is not set; it is {said}" in done.log()
    assert done.resolved()["objective"]["name"] == said.split(",")[0]


def test_rows_with_a_label_and_no_text_column_mean_a_classifier(job, table, tmp_path):
    del table["objective"]
    file = tmp_path / "rows.jsonl"
    file.write_text(file.read_text().replace('"text"', '"sentence"'))
    assert "it is classify, as the data is of that kind" in job(table).run().log()


def test_a_published_encoder_classifies_labelled_text_and_a_decoder_reads_it(job, table, tmp_path):
    del table["objective"]
    for name, objective in [("bert", "classify"), ("gpt2", "causal_lm")]:
        keys = {"pooler_nonlinearity": "tanh"} if name == "bert" else {}
        base = job(GPT | {"model": SHAPE | keys | {"name": name}}).run()
        trainhost("export", base.dir, "--to", tmp_path / name)
        done = job(table | {"model": {"pretrained": str(tmp_path / name)}}).run("--validate_only")
        assert done.resolved()["objective"]["name"] == objective


def test_an_alias_and_the_section_give_the_same_model_and_resume_each_other(job, table):
    new = job(table, model__name="bert", objective__task_dropout=0.3)
    old = job(table | {"objective": None}, model__name="bert/classifier", model__task_dropout=0.3)
    old.run("--max_steps=3")
    trainhost("--params", new.file, "-o", old.dir)
    assert old.bits() == new.run().bits()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (GPT | {"objective": {"name": "clasify"}}, 'no objective plugin for "clasify"'),
        (GPT | {"objective": "classify"}, "as in objective: {name: classify}"),
        (GPT | {"objective": {"name": "causal_lm", "zeta": 1}}, "objective.zeta: unknown key"),
        *(
            (GPT | keys, "label_smoothing: is a key of the objective masked_lm, and this run's is")
            for keys in (
                {"model": SHAPE | {"label_smoothing": 0.1}},
                {"objective": {"name": "classify", "label_smoothing": 0.1}},
            )
        ),
        (GPT | {"objective": {"name": "masked_lm"}}, "masked_lm needs an encoder"),
        (MLP | {"objective": {"name": "classify"}}, "fc_mnist has a loss of its own"),
        (
            GPT | {"model": SHAPE | {"name": "bert"}, "objective": {"name": "causal_lm"}},
            "causal_lm needs a decoder",
        ),
        (
            GPT | {"model": SHAPE | {"name": "bert/qa"}, "objective": {"name": "classify"}},
            "bert/qa is for qa, but the objective is for classify",
        ),
    ],
)
def test_an_objective_that_does_not_fit_is_refused(job, params, message):
    assert message in job(params).refused()


def test_the_name_llama_is_refused_for_a_published_gpt2(job, tmp_path):
    trainhost("export", job(GPT).run().dir, "--to", tmp_path / "base")
    params = GPT | {"model": {"name": "llama", "pretrained": str(tmp_path / "base")}}
    assert "is a gpt2 model; leave the name out" in job(params).refused()


# A decoder as a classifier


def test_a_decoder_classifies_by_its_last_token(job, table):
    done = job(table, runconfig__save_stream=1).run("--max_steps=40", "--save_initial_checkpoint")
    batch, weights = done.batches()[0], done.tensors(0)
    states = last_states(SHAPE, weights, batch["input_ids"], batch["attention_mask"])
    losses = cross_entropy(states @ weights["model/classifier/weight"].T, batch["labels"])
    assert done.column("loss")[0] == approx(losses.mean(), abs=1e-5)
    assert predicted(done) == ["no", "yes"] * 12
    assert "does not generate" in trainhost("generate", done.dir, "--prompt=a", status=2).stderr


def test_a_language_model_gets_a_new_head_and_its_folder_keeps_its_task(job, table):
    base = job(GPT | {"model": SHAPE}).run()
    tuned = job(table, model__lora_params={"r": 2})
    tuned.run("--checkpoint_path", base.dir, "--save_initial_checkpoint")
    name = "model/classifier/weight"
    assert not np.array_equal(tuned.tensors(0)[name], tuned.tensors()[name])
    refusal = trainhost("--params", job(table).file, "-o", base.dir, status=2).stderr
    assert "its objective is causal_lm there and classify here" in refusal


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_a_new_head_does_not_drop_the_adapters_of_the_trunk(job, table, name):
    model, lora = SHAPE | {"name": name}, {"r": 2}
    first = GPT | {"model": model | ({"disable_nsp": True} if name == "bert" else {})}
    adapted = job(first, model__lora_params=lora).run("--checkpoint_path", job(first).run().dir)
    flags, table["model"] = ["--checkpoint_path", adapted.dir], model
    for given in (None, lora | {"target_modules": "query"}):
        assert "would drop" in job(table, model__lora_params=given).refused(*flags)
    kept = job(table, model__lora_params=lora).run(*flags, "--save_initial_checkpoint")
    adapter = "model/block/0/ffn/up/lora_b"
    assert adapted.tensors()[adapter].any()
    assert np.array_equal(kept.tensors(0)[adapter], adapted.tensors()[adapter])


# The installed examples


def test_the_examples_are_short():
    assert len((EXAMPLES / "soft_targets.c").read_text().splitlines()) < 150
    assert len((EXAMPLES / "parallel_llama.c").read_text().splitlines()) < 100


def test_the_llama_variant_trains_generates_and_classifies(job, table, plugins, tmp_path):
    model = {"name": "parallel_llama", "num_hidden_layers": 1, "num_heads": 2}
    model |= {"max_position_embeddings": 24}
    (tmp_path / "text").write_text("one two three " * 200)
    done = job(GPT | {"model": model}, train_input__data_dir=str(tmp_path / "text"))
    done.run("--max_steps=80")
    flags = ["--prompt", "one two th", "--temperature=0", "--max_tokens=12"]
    assert trainhost("generate", done.dir, *flags).stdout == "one two three one two \n"
    tuned = job(table | {"model": model | {"lora_params": {"r": 4}}})
    assert (
        predicted(tuned.run("--checkpoint_path", done.dir, "--max_steps=60")) == ["no", "yes"] * 12
    )


TEACHER = SHAPE | {"hidden_size": 24, "num_hidden_layers": 1, "dropout_rate": 0.2}


@pytest.fixture
def teacher(job):
    return job(GPT | {"model": TEACHER}).run("--save_initial_checkpoint")


def distilling(source, **objective):
    objective = {"name": "distill", "teacher": source and str(source)} | objective
    return EVALUATED | {"model": SHAPE, "objective": objective}


def test_soft_targets_has_numpys_loss_and_its_checkpoint_needs_no_teacher(
    job, teacher, plugins, monkeypatch
):
    params = distilling(teacher.dir, name="soft_targets", temperature=3, teacher_weight=0.75)
    done = job(params, runconfig__save_stream=2, runconfig__checkpoint_steps=1)
    done.run("--save_initial_checkpoint", "--set=train_input.micro_batch_size=2")
    for step, batch in enumerate(done.batches()):
        logits = Gpt(SHAPE, done.tensors(step))(batch["input_ids"])
        target = log_softmax(Gpt(TEACHER, teacher.tensors())(batch["input_ids"]) / 3)
        divergence = (np.exp(target) * (target - log_softmax(logits / 3))).sum(-1).mean()
        expected = 0.25 * cross_entropy(logits, batch["labels"]).mean() + 0.75 * 9 * divergence
        assert done.column("loss")[step] == approx(expected, abs=1e-5)
    assert step == 1 and not list(done.dir.glob("frozen*"))
    assert set(done.tensors()) - set(job(GPT | {"model": SHAPE}).run().tensors()) == {
        "asset/others"
    }
    monkeypatch.delenv("TRAINHOST_PLUGIN_PATH")
    trainhost("generate", done.dir, "--prompt=To", "--max_tokens=2")
    trainhost("export", done.dir, "--to", done.dir.parent / "student")


def test_a_teacher_may_be_published_and_shared_among_processes(job, teacher, tmp_path):
    trainhost("export", teacher.dir, "--to", tmp_path / "published")
    expected = job(distilling(teacher.dir)).run().column("loss")
    params = distilling(None, teacher={"pretrained": str(tmp_path / "published")})
    assert job(params).run("--num_replicas=2").column("loss") == approx(expected, abs=1e-4)


def test_a_rerun_needs_the_same_teacher_wherever_it_is(job, teacher):
    whole, done = job(distilling(teacher.dir)).run(), job(distilling(teacher.dir))
    done.run("--max_steps=3")
    other = done.refused("--objective.teacher", teacher.checkpoint(0))
    assert "objective.teacher" in other and "other weights" in other
    assert "its objective is distill there" in done.refused("--set=objective={name: causal_lm}")
    assert done.run("--objective.teacher", teacher.checkpoint()).bits() == whole.bits()


def test_an_objectives_keys_count_for_a_finished_run_and_for_its_best(job, teacher):
    done = job(distilling(teacher.dir), runconfig__best_metric="loss").run()
    assert "objective.temperature" in done.refused("--objective.temperature=5")
    moved = ["--objective.teacher", teacher.checkpoint()]
    assert "already complete" in done.run(*moved).log()
    assert not list(done.run(*moved, "--max_steps=7").dir.glob("replaced/*/*best.mdl"))
    done.run("--objective.temperature=5", "--max_steps=8")
    assert list(done.dir.glob("replaced/*/*best.mdl"))


def test_a_language_model_from_a_classifiers_folder_resumes_as_one(job, table, tmp_path):
    """Earlier releases needed no objective for that, so their params name none."""
    trainhost("export", job(table).run().dir, "--to", tmp_path / "classifier")
    params = GPT | {"model": {"pretrained": str(tmp_path / "classifier")}}
    params["train_input"] = {key: GPT["train_input"][key] for key in ("data_dir", "batch_size")}
    named = "--objective.name=causal_lm"
    assert job(params).run(named, "--max_steps=3").run().bits() == job(params).run(named).bits()


def test_a_teacher_that_cannot_serve_is_refused(job, teacher, table, tmp_path):
    assert "objective.teacher" in job(distilling(tmp_path / "absent")).refused()
    classifier = job(distilling(job(table).run().dir))
    assert "is trained for classify" in classifier.refused("--objective.task=causal_lm")
    assert "TextDataProcessor does not give" in classifier.refused()
    assert "it is classify, as objective.teacher is trained for that" in classifier.log()
    longer = job(distilling(teacher.dir), model__max_position_embeddings=512)
    assert "objective.teacher takes rows of up to" in longer.refused(
        "--train_input.max_sequence_length=400"
    )
    assert "pretrained or checkpoint_path" in job(distilling(None, teacher=TEACHER)).refused()


def test_a_teacher_is_given_no_token_that_it_lacks(job, tmp_path):
    (tmp_path / "digits").write_text("0123456789" * 50)
    digits = {"train_input__data_dir": str(tmp_path / "digits")}
    small = job(GPT | {"model": SHAPE | {"vocab_size": 64}}, **digits).run()
    params = GPT | {"model": SHAPE, "objective": {"name": "distill", "teacher": str(small.dir)}}
    job(params, **digits).run()
    refusal = job(params).refused()
    assert "vocabulary of 64; that is the limit of the objective's other model" in refusal
    assert "vocab_size" not in refusal


def edited(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def swap_two_tokens(tokenizer):
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]


@pytest.mark.parametrize("published", [False, True])
def test_a_teacher_must_have_the_students_tokenizer(job, tmp_path, published):
    folders = {name: tmp_path / name for name in ("same", "swapped", "uncased")}
    for folder in folders.values():
        first = save_tokenizer(folder).token_to_id("a")
    edited(folders["swapped"] / "tokenizer.json", swap_two_tokens)
    edited(
        folders["uncased"] / "tokenizer.json", lambda t: t.update(normalizer={"type": "Lowercase"})
    )
    longer = save_tokenizer(tmp_path / "longer")
    longer.add_tokens(["<think>"])
    longer.save(str(tmp_path / "longer" / "tokenizer.json"))
    source = (
        job(GPT | {"model": TEACHER}, train_input__tokenizer=str(tmp_path / "longer")).run().dir
    )
    if published:
        trainhost("export", source, "--to", source := tmp_path / "published")

    def student(name):
        params = distilling(source) | {"eval_input": None, "runconfig": GPT["runconfig"]}
        return job(params, train_input__tokenizer=str(folders[name]))

    student("same").run()
    refusal = student("swapped").refused()
    assert f"objective.teacher: {source}" in refusal and "train_input.tokenizer" in refusal
    assert f'another tokenizer: id {first} is "a" there and "b" here' in refusal
    assert "splits text differently" in student("uncased").refused()


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [("distill", 272, 256), ("distill", 256, 272), ("soft_targets", 272, 256)],
)
def test_a_vocabulary_may_be_padded_differently(job, plugins, name, theirs, ours):
    keys, own = TEACHER | {"vocab_size": theirs}, SHAPE | {"vocab_size": ours}
    teacher = job(GPT | {"model": keys}).run()
    params = distilling(teacher.dir, name=name, temperature=1, teacher_weight=1) | {"model": own}
    done = job(params, runconfig__save_stream=1).run("--save_initial_checkpoint")
    ids = done.batches()[0]["input_ids"]
    target = log_softmax(Gpt(keys, teacher.tensors())(ids)[..., :256])
    terms = np.exp(target) * (target - log_softmax(Gpt(own, done.tensors(0))(ids)[..., :256]))
    assert done.column("loss")[0] == approx(terms.sum(-1).mean(), abs=1e-5)


def test_a_teacher_without_a_tokenizer_must_have_the_same_size(job, teacher, tmp_path):
    trainhost("export", teacher.dir, "--to", bare := tmp_path / "bare")
    for file in bare.glob("tokenizer*"):
        file.unlink()
    job(distilling(bare)).run()
    refusal = job(distilling(bare), model__vocab_size=300).refused()
    assert "has 256 tokens and the model 300, and it has no tokenizer" in refusal


def test_a_teacher_is_not_compared_with_a_stand_in_for_the_tokenizer(job, tmp_path):
    size = save_tokenizer(folder := tmp_path / "tokenizer").get_vocab_size()
    keys = TEACHER | {"vocab_size": size + 8}
    teacher = job(GPT | {"model": keys}, train_input__tokenizer=str(folder)).run()
    params = distilling(teacher.dir) | {"eval_input": None, "runconfig": GPT["runconfig"]}
    student = job(params, train_input__tokenizer=str(folder), model__vocab_size=size)
    student.run("--synthetic")
    absent = job(params, train_input__tokenizer=str(tmp_path / "absent"))
    assert "no such tokenizer" in absent.run("--compile_only").log()


def test_a_teacher_is_compared_with_a_published_model_that_is_only_evaluated(job, tmp_path):
    size = save_tokenizer(folder := tmp_path / "tokenizer").get_vocab_size()
    own = {"train_input__tokenizer": str(folder)}
    base = job(GPT | {"model": SHAPE}, **own).run()
    trainhost("export", base.dir, "--to", published := tmp_path / "published")

    def student(vocab_size, **changes):
        teacher = job(GPT | {"model": TEACHER}, model__vocab_size=vocab_size, **changes).run()
        inputs = {"train_input": None, "eval_input": GPT["train_input"]}
        return job(distilling(teacher.dir) | inputs | {"model": {"pretrained": str(published)}})

    student(size + 8, **own).run("--mode=eval")
    assert "has another tokenizer" in student(size).refused("--mode=eval")


def test_token_files_need_no_tokenizer_and_must_fit_the_teacher(job, teacher, tmp_path):
    with h5py.File(tmp_path / "ids.h5", "w") as file:
        file["data"] = np.full((10, 3, 8), 1, np.int32) * np.int32([[270], [1], [2]])
    data = {"data_processor": "GptHDF5MapDataProcessor", "data_dir": str(tmp_path / "ids.h5")}
    params = distilling(teacher.dir) | {"eval_input": None, "runconfig": GPT["runconfig"]}
    student = job(params | {"train_input": data | {"batch_size": 5}}, model__vocab_size=300)
    assert "the data has no tokenizer to compare" in student.refused()
    refusal = student.refused("--train_input.tokenizer=bytes")
    assert "0 to 255; that is the limit of the objective's other model" in refusal


def test_without_a_tokenizer_of_its_own_a_run_does_not_read_the_teachers(job, teacher, tmp_path):
    trainhost("export", teacher.dir, "--to", folder := tmp_path / "teacher")
    edited(folder / "tokenizer.json", lambda t: t["model"].update(type="WordLevel"))
    with h5py.File(tmp_path / "ids.h5", "w") as file:
        file["data"] = np.ones((10, 3, 8), np.int32)
    data = {"data_processor": "GptHDF5MapDataProcessor", "data_dir": str(tmp_path / "ids.h5")}
    params = distilling(folder) | {"eval_input": None, "runconfig": GPT["runconfig"]}
    job(params | {"train_input": data | {"batch_size": 5}}, model__vocab_size=256).run()


def test_with_its_adapters_off_a_model_is_its_own_base(job, plugins):
    base = job(GPT | {"model": SHAPE | {"initializer_range": 0.5}}).run()
    flags = ["--checkpoint_path", base.dir, "--set=model.lora_params={r: 2, alpha: 32}"]
    own, loaded = (
        job(distilling(each, name="soft_targets")).run(*flags) for each in (None, base.dir)
    )
    assert own.column("loss") == approx(loaded.column("loss"), abs=1e-6)
    before, after = own.column("divergence", "eval")
    assert before == approx(0, abs=1e-7) and after > 1e-3


# An objective that takes charge of the step, on samples of two sequences


@pytest.fixture
def pairs():
    sources = [ROOT / "tests" / "fixtures" / name for name in ("contrastive.c", "pairs.c")]
    cc = f"cc -shared -fPIC {strict_flags()} $(pkg-config --cflags trainhost) -o"
    outputs = ["contrastive.so contrastive.c", "packed.so pairs.c", "padded.so -DPADDED pairs.c"]
    outputs += ["prefixed.so -DPREFIXED pairs.c"]
    folder = build("pairs", sources, [f"{cc} {o} $(pkg-config --libs trainhost)" for o in outputs])
    data = {"data_processor": str(folder / "packed.so"), "num_samples": 7, "batch_size": 5}
    return GPT | {
        "model": GPT["model"] | {"vocab_size": 64, "initializer_range": 0.3},
        "objective": {"name": str(folder / "contrastive.so")},
        "train_input": data | {"drop_last": False},
        "eval_input": data,
    }


def test_a_prefix_that_the_sequences_do_not_share_is_the_processors_fault(job, pairs):
    faulty = pairs["train_input"]["data_processor"].replace("packed.so", "prefixed.so")
    said = job(pairs, train_input__data_processor=faulty).refused(status=1)
    assert "PairsDataProcessor is faulty: in the prefix of sample" in said and "input_ids" in said


def contrastive_loss(keys, weights, batch):
    ids, mask = (batch[name].reshape(-1, 8) for name in ("input_ids", "attention_mask"))
    vectors = last_states(keys, weights, ids, mask) @ weights["model/projection/weight"].T
    return cross_entropy(vectors[::2] @ vectors[1::2].T, np.arange(len(ids) // 2)).mean()


def test_a_loss_over_the_whole_batch_has_numpys_value_and_gradient(job, pairs):
    pairs["optimizer"] = {"optimizer_type": "SGD", "learning_rate": 1.0}
    done = job(
        pairs, model__dropout_rate=0, runconfig__save_stream=2, runconfig__checkpoint_steps=1
    )
    done.run("--save_initial_checkpoint", "--set=train_input.micro_batch_size=2", "--max_steps=2")
    keys, name = pairs["model"], "model/block/0/ffn/up/weight"
    assert [len(batch["input_ids"]) for batch in done.batches()] == [5, 2]
    for step, batch in enumerate(done.batches()):
        before = done.tensors(step)
        assert done.column("loss")[step] == approx(contrastive_loss(keys, before, batch), abs=1e-4)
        gradient = (before[name] - done.tensors(step + 1)[name]).astype(float)
        size = np.linalg.norm(gradient)
        up, down = (
            contrastive_loss(keys, before | {name: before[name] + h * gradient / size}, batch)
            for h in (1e-4, -1e-4)
        )
        assert (up - down) / 2e-4 == approx(size, rel=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        ["--set=train_input.micro_batch_size=2", "--set=eval_input.micro_batch_size=1"],
        ["--num_replicas=3"],
        ["--backend", PRIMITIVES],
        ["--backend=hpu"],
    ],
    ids=["micro-batches", "replicas", "primitives", "simulator"],
)
def test_such_a_step_is_the_same_however_it_is_split_with_dropout(job, pairs, flags):
    whole, split = job(pairs).run(), job(pairs).run(*flags)
    for mode in ("train", "eval"):
        assert split.column("loss", mode) == approx(whole.column("loss", mode), abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"order": "12"}, "its pass 0 is never run"),
        ({"order": "1201"}, "its pass 1 is run after pass 0"),
        ({"order": "3"}, "its pass 3 is run, but is not declared"),
        ({"unbound": "rows"}, "its pass 2 gets nothing for the input rows"),
        ({"unbound": "gradient"}, "its pass 0 gets nothing for the input gradient"),
        ({"unbound": "gain"}, "its pass 0 gets nothing for the input gain"),
    ],
)
def test_a_faulty_step_is_named_and_trains_nothing(job, pairs, keys, fault):
    faulty = job(pairs | {"objective": pairs["objective"] | keys})
    assert fault in trainhost("--params", faulty.file, "-o", faulty.dir, status=1).stderr
    assert not faulty.saved_steps()


def test_several_sequences_give_the_same_padded_as_packed(job, pairs):
    packed = job(pairs, model__dropout_rate=0).run()
    for section in ("train_input", "eval_input"):
        pairs[section]["data_processor"] = pairs[section]["data_processor"].replace(
            "packed.", "padded."
        )
    padded = job(pairs, model__dropout_rate=0).run()
    assert padded.column("loss") == approx(packed.column("loss"), abs=1e-4)


def test_a_frozen_scope_stays_as_it_was_and_its_run_resumes(job, pairs):
    flags = ["--objective.frozen=block/0"]
    whole, done = job(pairs).run(*flags), job(pairs).run(*flags, "--max_steps=3")
    assert done.run(*flags).bits() == whole.bits()
    assert not any("block/0/" in name for name in whole.tensors())
    first = job(pairs).run("--max_steps=1", "--save_initial_checkpoint").tensors(0)
    frozen = load_file(next(whole.dir.glob("frozen_*")))
    assert set(frozen) == {name for name in first if name.startswith("model/block/0/")}
    assert all(np.array_equal(frozen[name], first[name]) for name in frozen)


def test_a_checkpoint_with_a_frozen_scope_is_not_taken_for_one_with_adapters(job, pairs):
    base = job(pairs).run("--objective.frozen=block/0")
    flags = ["--checkpoint_path", base.dir]
    assert "lora_params" not in job(pairs).refused(*flags, "--max_steps=99")
    tuned = job(pairs, model__lora_params={"r": 2}).run(*flags, "--save_initial_checkpoint")
    name = "model/projection/weight"
    assert np.array_equal(tuned.tensors(0)[name], base.tensors()[name])


def test_a_pass_that_runs_once_is_refused_a_port_for_each_sample(job, pairs):
    refusal = job(pairs, objective__misdeclared=True).refused()
    assert "the pass contrast runs once, so vectors cannot" in refusal


# An objective that trains another's task


@pytest.fixture
def own_head(table):
    cc = f"cc -shared -fPIC {strict_flags()} -o own_head.so own_head.c"
    source = ROOT / "tests" / "fixtures" / "own_head.c"
    folder = build("own-head", [source], [f"{cc} $(pkg-config --cflags --libs trainhost)"])
    return table | {"objective": {"name": str(folder / "own_head.so")}}


@pytest.mark.parametrize("extra", [False, True])
def test_its_checkpoint_predicts_and_exports_as_the_tasks_own(job, own_head, tmp_path, extra):
    done = job(own_head, objective__extra=extra).run()
    assert set(predicted(done)) <= {"yes", "no"}
    trainhost("export", done.dir, "--to", tmp_path / "exported")
    exported = load_file(tmp_path / "exported" / "model.safetensors")
    assert np.array_equal(exported["score.weight"], done.tensors()["model/classifier/weight"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective__head": "head"}, "builds no model/classifier/weight [2, "),
        ({"objective__weights": "sample_weight"}, "gives the field label_weights"),
        ({"objective__frozen": "model/block/0"}, 'no weight is in the scope "model/block/0"'),
        ({"objective__frozen": ""}, "every weight is frozen"),
        ({"objective__input": "beta"}, "nothing fills the input beta"),
    ],
)
def test_a_mistake_that_would_waste_the_training_is_refused(job, own_head, changes, message):
    assert message in job(own_head, **changes).refused()


@pytest.mark.parametrize(
    ("renamed", "refusal"),
    [(4, "has 2 labels and the model 3"), (12, 'has no label "off"')],
)
def test_a_teacher_must_have_the_students_labels(job, table, own_head, tmp_path, renamed, refusal):
    student = job(own_head, objective__teacher=str(job(table).run().dir))
    student.run("--validate_only")
    rows = tmp_path / "rows.jsonl"
    rows.write_text(rows.read_text().replace('"no"}', '"off"}', renamed))
    assert refusal in student.refused()


def test_a_table_must_fit_the_teachers_vocabulary(job, table, own_head, tmp_path):
    teacher = job(table, model__vocab_size=128).run()
    rows = tmp_path / "rows.jsonl"
    rows.write_text(rows.read_text().replace("xx", "é"))
    refusal = job(own_head, objective__teacher=str(teacher.dir)).refused()
    assert "vocabulary of 128; that is the limit of the objective's other model" in refusal


def test_the_keys_of_the_tasks_own_loss_are_not_ignored(job, teacher):
    params = distilling(teacher.dir, loss_scaling="batch_size")
    assert "applies to the loss of causal_lm" in job(params).refused()
    job(distilling(teacher.dir, loss_scaling="num_tokens")).run("--validate_only")
