"""The objective distill, against TRL's trainer and its losses."""

import json
from functools import partial

import datasets
import peft
import pytest
import test_encoders as encoders
import torch
import torch.nn.functional as F
import transformers as hf
from chats import conversations, save_rows
from harness import PRIMITIVES
from tiny import RATE, batches, export, params, require_training, save_model, train
from trl.experimental.gkd import GKDConfig, GKDTrainer
from trl.trainer.distillation_trainer import _chunked_divergence_loss

IGNORED = -100


def distilling(tmp_path, model=None, **keys):
    """On conversations, so that prompts and padding are left out of the loss."""
    data = {"data_dir": save_rows(tmp_path / "chats.jsonl", conversations(30)), "batch_size": 3}
    objective = {"name": "distill", "teacher": str(tmp_path / "teacher")} | keys
    given = params(tmp_path / "student", **model or {})
    return given | {"objective": objective, "train_input": data, "eval_input": None}


def as_trl_has_it(batch):
    """There the labels are not shifted."""
    ids, labels, mask = batch
    ids = F.pad(ids, (0, 1))
    labels = F.pad(labels.masked_fill(mask == 0, IGNORED), (1, 0), value=IGNORED)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}


def train_with_trl(student, teacher, done, beta, tmp_path):
    """GKD on the data's own answers, with our batches in our order."""
    steps = [as_trl_has_it(batch) for batch in batches(done)]
    arguments = GKDConfig(
        tmp_path / "trl",
        lmbda=0,
        beta=beta,
        max_steps=len(steps),
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=1e9,
        logging_steps=1,
        save_strategy="no",
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        report_to="none",
    )
    trainer = GKDTrainer(
        student,
        teacher,
        arguments,
        data_collator=lambda rows: steps[rows[0]["step"]],
        train_dataset=datasets.Dataset.from_dict({"step": range(len(steps))}),
        processing_class=hf.AutoTokenizer.from_pretrained(tmp_path / "student"),
    )
    trainer.train()
    lines = trainer.state.log_history[:-1]
    return [line["loss"] for line in lines], [line["grad_norm"] for line in lines]


@pytest.mark.parametrize(
    ("student", "teacher", "beta", "backend"),
    [
        ("llama", "gpt2", 0, "cpu"),
        ("gpt2", "gemma2", 0.5, "cpu"),
        ("gemma2", "qwen3_5", 1, "cpu"),
        ("qwen3_5", "mixtral", 0, "cpu"),
        ("granite", "gpt_neox", 0.2, PRIMITIVES),
    ],
)
def test_ten_steps_are_those_of_trls_trainer(
    job, tmp_path, record_property, student, teacher, beta, backend
):
    models = save_model(student, tmp_path / "student"), save_model(teacher, tmp_path / "teacher")
    done = job(distilling(tmp_path, teacher_weight=1, beta=beta)).run("--backend", backend)
    losses, norms = train_with_trl(*models, done, beta, tmp_path)
    record_property("error", require_training(done, losses, norms))


def test_so_are_they_under_lora(job, tmp_path, record_property):
    student = save_model("llama3", tmp_path / "student")
    teacher = save_model("qwen3", tmp_path / "teacher")
    given = distilling(tmp_path, {"lora_params": {"r": 2, "alpha": 4}}, teacher_weight=1)
    done = job(given).run("--save_initial_checkpoint")
    adapter = export(done.checkpoint(0), tmp_path / "adapter", "--adapter")
    student = peft.PeftModel.from_pretrained(student, adapter, is_trainable=True)
    losses, norms = train_with_trl(student, teacher, done, 0, tmp_path)
    record_property("error", require_training(done, losses, norms))


@pytest.mark.parametrize(("share", "beta"), [(1, 0), (1, 1), (0.3, 0.5)])
def test_a_temperature_is_as_in_trls_chunked_loss(job, tmp_path, record_property, share, beta):
    """GKDTrainer only samples at a temperature, and DistillationTrainer takes no answers."""

    def loss(student, batch):
        ids, labels, mask = batch
        ours, theirs = student.model(ids)[0], teacher.model(ids)[0].detach()
        heads = student.lm_head.weight, teacher.lm_head.weight.detach()
        apart = _chunked_divergence_loss(ours, theirs, *heads, mask, beta, temperature=2.5)[0]
        entropy = F.cross_entropy(student.lm_head(ours)[mask > 0], labels[mask > 0])
        return (share * 2.5**2 * apart + (1 - share) * entropy) / (share * 2.5**2 + 1 - share)

    student = save_model("llama", tmp_path / "student")
    teacher = save_model("qwen3", tmp_path / "teacher")
    done = job(distilling(tmp_path, teacher_weight=share, beta=beta, temperature=2.5)).run()
    record_property("error", require_training(done, *train(student, batches(done), loss)))


@pytest.mark.parametrize("task", ["single", "multi"])
def test_bert_teaches_distilbert_though_its_labels_are_in_another_order(job, tmp_path, task):
    def loss(_, student, batch):
        own = student(**encoders.inputs_of(student, batch), labels=batch["labels"])
        theirs = teacher(**encoders.inputs_of(teacher, batch)).logits.detach()
        theirs = theirs[:, [names.index(name) for name in encoders.NAMES]]
        if task == "single":
            apart = GKDTrainer.generalized_jsd_loss(own.logits, theirs, beta=0, temperature=2)
        else:
            cross = partial(F.binary_cross_entropy_with_logits, target=(theirs / 2).sigmoid())
            apart = cross(own.logits / 2) - cross(theirs / 2)
        return (4 * apart + own.loss) / 5

    names = encoders.NAMES[1:] + encoders.NAMES[:1]
    student = encoders.save_model("distilbert", task, tmp_path / "base")
    teacher = encoders.save_model("bert", task, tmp_path / "bert", id2label=dict(enumerate(names)))
    objective = {"name": "distill", "teacher": str(tmp_path / "bert"), "temperature": 2}
    done = job(encoders.params(task, tmp_path) | {"objective": objective}).run()
    encoders.assert_same_training(task, student, done, loss)
    config = json.loads((export(done.dir, tmp_path / "tuned") / "config.json").read_text())
    assert list(config["id2label"].values()) == encoders.NAMES
