"""`multiple_choice` against lm-evaluation-harness, with its own definition of HellaSwag."""

import json

import lm_eval
import numpy as np
import pytest
import torch
import transformers as hf
from chats import save_rows
from harness import trainhost
from huggingface_hub import hf_hub_download
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks.hellaswag.utils import process_docs
from pytest import approx
from questions import hellaswag, questions
from test_published import address
from tiny import RATE, load, require_training, save_model, train
from tokenizers import Tokenizer, processors

METRICS = ("acc", "acc_norm")
HELLASWAG = {"process_docs": process_docs, "doc_to_text": "{{query}}", "doc_to_target": "{{label}}"}
PLAIN = {"doc_to_text": "prompt", "doc_to_target": "label"}


def theirs(model, tokenizer, file, task, folder, **options):
    """The metrics, and each row's log-likelihoods."""
    config = {"task": "ours", "output_type": "multiple_choice", "doc_to_choice": "choices"}
    config |= {"dataset_path": "json", "test_split": "train"}
    config |= {"dataset_kwargs": {"data_files": file, "cache_dir": str(folder / "datasets")}}
    config |= {"metric_list": [{"metric": name} for name in METRICS]}
    done = lm_eval.simple_evaluate(
        HFLM(model, tokenizer=tokenizer, backend="causal", **options),
        tasks=[ConfigurableTask(config=config | task)],
        bootstrap_iters=0,
    )
    samples = sorted(done["samples"]["ours"], key=lambda sample: sample["doc_id"])
    scores = [[score for score, _ in sample["filtered_resps"]] for sample in samples]
    return {name: done["results"]["ours"][f"{name},none"] for name in METRICS}, scores


def compare(job, source, file, expected, tolerance=1e-4, **keys):
    metrics, scores = expected
    data = {"data_dir": file, "batch_size": 4} | keys
    done = job({"model": {"pretrained": str(source)}, "eval_input": data})
    result = done.run("--mode=eval").metrics("eval")[0]
    assert {name: result[name] for name in METRICS} == approx(metrics, abs=1e-9)
    flags = [f"--{key}={value}" for key, value in keys.items()]
    lines = trainhost("predict", source, file, *flags).stdout.splitlines()
    ours = np.concatenate([json.loads(line)["log_likelihoods"] for line in lines])
    print(metrics, np.abs(ours - np.concatenate(scores)).max())
    assert ours == approx(np.concatenate(scores), abs=tolerance, rel=1e-5)


def slow_case(value):
    return pytest.param(value, marks=pytest.mark.slow)


def tiny(name, folder):
    return save_model(name, folder).eval(), hf.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    "name", ["llama", *map(slow_case, ["gpt2", "gemma2", "mixtral", "qwen3_5"])]
)
def test_hellaswag_scores_as_in_lm_eval(job, tmp_path, name):
    file, base = save_rows(tmp_path / "rows.jsonl", hellaswag(40)), tmp_path / "base"
    compare(job, base, file, theirs(*tiny(name, base), file, HELLASWAG, tmp_path))


@pytest.mark.parametrize("bos", [slow_case(False), True])
@pytest.mark.parametrize("length", [slow_case(160), 24])
def test_prompts_meet_their_choices_as_in_lm_eval(job, tmp_path, bos, length):
    """With no delimiter, a token may span the boundary."""
    base = tmp_path / "base"
    model = save_model("llama", base).eval()
    if bos:
        tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))
        start = "<|im_start|>"
        tokenizer.post_processor = processors.TemplateProcessing(f"{start} $A", None, [(start, 1)])
        tokenizer.save(str(base / "tokenizer.json"))
        settings = json.loads((base / "tokenizer_config.json").read_text())
        (base / "tokenizer_config.json").write_text(json.dumps(settings | {"bos_token": start}))
    prompts = ["", "<|im_start|>the", "of t", "the\u00a0 \n"]
    rows = questions(20) + [
        {"prompt": p, "choices": ["he sum", "a 3"], "label": 0} for p in prompts
    ]
    file, tokenizer = (
        save_rows(tmp_path / "rows.jsonl", rows),
        hf.AutoTokenizer.from_pretrained(base),
    )
    for delimiter in (" ", ""):
        task = PLAIN | {"target_delimiter": delimiter}
        expected = theirs(model, tokenizer, file, task, tmp_path, max_length=length)
        keys = {"max_sequence_length": length} | ({} if delimiter else {"target_delimiter": ""})
        compare(job, base, file, expected, **keys)


def loss_over_choices(model, batch):
    """Each choice has its own copy of the prompt."""
    ids, labels, mask = (
        torch.from_numpy(batch[name]).flatten(0, 1)
        for name in ("input_ids", "labels", "attention_mask")
    )
    each = model(input_ids=ids.long()).logits.log_softmax(-1).gather(-1, labels.long()[..., None])
    scores = (each[..., 0] * mask).sum(-1).masked_fill(mask.sum(-1) == 0, -torch.inf)
    right = torch.from_numpy(batch["right_choice"]).long().flatten()
    return torch.nn.functional.cross_entropy(scores.view(len(right), -1), right)


@pytest.mark.parametrize("name", ["llama", "gemma2", "qwen3_5"])
def test_a_training_through_shared_prompts_follows_pytorch(job, tmp_path, name):
    save_model(name, tmp_path / "base")
    params = {
        "model": {"pretrained": str(tmp_path / "base")},
        "objective": {"name": "multiple_choice"},
        "optimizer": {"learning_rate": RATE, "eps": 1e-8, "eps_after_correction": True},
        "train_input": {
            "data_dir": save_rows(tmp_path / "q.jsonl", questions(40)),
            "batch_size": 4,
        },
        "runconfig": {"max_steps": 10, "save_stream": 10},
    }
    done = job(params).run()
    require_training(done, *train(load(tmp_path / "base"), done.batches(), loss_over_choices))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_models_score_as_in_lm_eval(job, tmp_path, name):
    """AutoTokenizer would drop SmolLM2's splitting of digits."""
    source, file = address(name), save_rows(tmp_path / "rows.jsonl", hellaswag(12))
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    definition = hf_hub_download(name, "tokenizer.json")
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=definition, eos_token="<|endoftext|>")
    expected = theirs(model, tokenizer, file, HELLASWAG, tmp_path)
    compare(job, source, file, expected, 1e-3)
