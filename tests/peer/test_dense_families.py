"""What test_families.py leaves out of the dense families: Gemma 3's multimodal folders, weight
decay on 1 + w, LongRoPE's short factors, and models from scratch."""

import json

import peft
import pytest
import torch
import transformers as hf
from chats import save_tokenizer
from dense_structures import MODELS
from harness import trainhost
from pytest import approx
from tiny import CONFIGS, ENDS, RATE, batches, evaluate, export, load, loss_of, params, save_model


def eval_loss(done):
    return approx(done.column("loss", "eval")[-1], abs=1e-4)


def save_multimodal(kind, folder, **keys):
    torch.manual_seed(0)
    language = CONFIGS["gemma3"][1] | ENDS | {"final_logit_softcapping": None}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    config = hf.Gemma3Config(
        text_config=language,
        vision_config=vision,
        mm_tokens_per_image=4,
        tie_word_embeddings=False,
        **keys,
    )
    model = kind(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def test_a_multimodal_gemma_classifies_with_its_own_labels(tmp_path):
    names = ["no", "maybe", "yes"]
    model = save_multimodal(
        hf.Gemma3ForSequenceClassification, tmp_path, id2label=dict(enumerate(names))
    )
    (tmp_path / "rows.csv").write_text("text\n3 and 4 make 7\n")
    ours = json.loads(trainhost("predict", tmp_path, tmp_path / "rows.csv").stdout)
    ids = hf.AutoTokenizer.from_pretrained(tmp_path)(
        "3 and 4 make 7", return_tensors="pt"
    ).input_ids
    theirs = model(input_ids=ids).logits[0].softmax(-1).tolist()
    assert ours["probabilities"] == approx(dict(zip(names, theirs, strict=True)), abs=1e-4)


def test_a_multimodal_gemma_trains_its_language_model_and_takes_the_adapter(job, tmp_path):
    model = save_multimodal(hf.Gemma3ForConditionalGeneration, tmp_path / "base")
    done = job(params(tmp_path / "base", lora_params={"r": 2})).run()
    assert done.last.stderr == ""
    assert done.column("loss")[0] == approx(loss_of(model, next(batches(done))).item(), abs=1e-4)
    merged = load(export(done.dir, tmp_path / "merged"))
    assert type(merged) is hf.Gemma3ForCausalLM and evaluate(merged, done) == eval_loss(done)
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
    assert not any("vision" in name for name in peft.get_peft_model_state_dict(adapted))
    assert evaluate(adapted, done) == eval_loss(done)


def test_weight_decay_acts_on_gemmas_stored_gains(job, tmp_path):
    model = save_model("gemma2", tmp_path / "base")
    done = job(params(tmp_path / "base"), optimizer__weight_decay=5).run()
    groups = [
        {"params": [value], "weight_decay": 0 if name.endswith("bias") else 5}
        for name, value in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, RATE)
    for batch, ours in zip(batches(done), done.column("loss"), strict=True):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        assert ours == approx(loss.item(), abs=1e-4)
        loss.backward()
        optimizer.step()


@pytest.mark.parametrize("length", [8, 9])
def test_longrope_switches_at_the_same_length(job, tmp_path, length):
    model = save_model("phi3", tmp_path / "base")
    done = job(params(tmp_path / "base"), eval_input__max_sequence_length=length)
    assert evaluate(model, done.run("--mode=eval")) == eval_loss(done)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_from_scratch_exports_as_its_family(job, tmp_path, name):
    done = job(params(tmp_path) | {"model": MODELS[name]}).run()
    trainhost("export", done.dir, "--to", tmp_path / "exported")
    model = load(tmp_path / "exported")
    assert model.config.model_type == name and evaluate(model, done) == eval_loss(done)
