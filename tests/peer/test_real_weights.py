"""The published models that docs/reference/families.md names, against transformers in fp32."""

import pytest
import test_encoders
import torch
import transformers as hf
from families import REAL_WEIGHTS
from harness import trainhost
from pytest import approx
from test_published import address
from test_sentence_transformers import assert_same_embeddings
from tiny import evaluate, greedy

pytestmark = pytest.mark.slow
PROMPT = "Tell me about the history of Rome, which"


def evaluated(job, tmp_path, name, **model):
    (tmp_path / "text.txt").write_text(f"{PROMPT} was founded in 753 BC on seven hills. " * 30)
    data = {"data_dir": str(tmp_path / "text.txt"), "max_sequence_length": 64, "batch_size": 2}
    done = job({"model": {"pretrained": address(name)} | model, "eval_input": data})
    return done.run("--mode=eval", "--eval_steps=1", "--save_stream=1")


def check_decoder(job, tmp_path, name):
    flags = ["--prompt", PROMPT, "--max_tokens", 32, "--temperature", 0]
    assert trainhost("generate", address(name), *flags).stdout == greedy(name, PROMPT, 32)
    done = evaluated(job, tmp_path, name)
    theirs = evaluate(hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), done)
    assert done.column("loss", "eval") == [approx(theirs, abs=1e-4)]


def check_encoder(job, tmp_path, name):
    done = evaluated(job, tmp_path, name, dynamic_mlm_scale=True)
    model = hf.AutoModelForMaskedLM.from_pretrained(name)
    test_encoders.assert_same_evaluation("masked", model, done)


@pytest.mark.parametrize(("model_type", "name"), REAL_WEIGHTS.items())
def test_real_weights_give_what_they_do_in_transformers(job, tmp_path, model_type, name):
    source, config = address(name), hf.AutoConfig.from_pretrained(name)
    assert config.model_type == model_type
    if config.architectures[0].endswith(("ForCausalLM", "LMHeadModel")):
        check_decoder(job, tmp_path, name)
    elif name.startswith("sentence-transformers/"):
        assert_same_embeddings(name, source, tmp_path)
    else:
        check_encoder(job, tmp_path, name)
