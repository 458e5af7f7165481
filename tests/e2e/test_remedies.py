"""A job that does not fit: the least that it needs, and remedies that work when followed."""

import json
import re
import shutil
import subprocess

import pytest
from harness import BUILD, GPT, TRAINHOST, trainhost
from test_memory import LONG, SYNTHETIC, chat, compiled, limit, need

NOTHING = "no setting that was tried makes it fit, so it takes a smaller model or more memory"
LLAMA_3_8B = {
    "name": "llama",
    "hidden_size": 4096,
    "num_heads": 32,
    "attention_module": "multiquery_attention",
    "extra_attention_params": {"num_kv_groups": 8},
    "num_hidden_layers": 32,
    "filter_size": 14336,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "share_embedding_weights": False,
}
LARGE = GPT | {"model": LLAMA_3_8B, "train_input": SYNTHETIC, "eval_input": SYNTHETIC}
WIDE = GPT | {
    "model": GPT["model"]
    | {"hidden_size": 256, "filter_size": 1024, "num_hidden_layers": 8, "vocab_size": 256},
    "train_input": SYNTHETIC,
}
HAS_CUDA = any(BUILD.glob("install/lib*/trainhost/backend-cuda.so"))
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="no CUDA toolkit")


def remedies(message):
    """Each as a map from key to value."""
    advice = message.strip().split("; ")[-1]
    if advice == NOTHING:
        return []
    ways = advice.removeprefix("it fits if you set ").split(", or ")
    return [dict(setting.split(" to ") for setting in way.split(" and ")) for way in ways]


def flags_of(way):
    return [f"--set={key}={value}" for key, value in way.items()]


def followed(job, *flags):
    """The remedies, each of which has been seen to fit."""
    ways = remedies(compiled(job, *flags)["misfit"])
    for way in ways:
        assert compiled(job, *flags, *flags_of(way))["fits"], way
    return ways


def test_settings_that_keep_the_result_come_first_and_go_no_further_than_they_must(job):
    fixed = job(LONG, train_input__micro_batch_size=8, runconfig__recompute=False)
    assert followed(fixed, *limit(need(job, 2, False))) == [{"train_input.micro_batch_size": "2"}]
    both = {"train_input.micro_batch_size": "1", "runconfig.recompute": "true"}
    assert remedies(fixed.refused(*limit(need(job, 1, True)))) == [both]
    assert remedies(fixed.refused(*limit(1000))) == []


def test_a_whole_batch_is_the_least_where_the_sums_of_gradients_outweigh_the_activations(job):
    heavy = job(WIDE, train_input__batch_size=2, train_input__max_sequence_length=4)
    whole = compiled(heavy, "--recompute=true", "--train_input.micro_batch_size=2")["peak_bytes"]
    assert (
        whole
        < compiled(heavy, "--recompute=true", "--train_input.micro_batch_size=1")["peak_bytes"]
    )
    assert compiled(heavy, *limit(1000))["peak_bytes"] == whole


def test_an_evaluation_that_is_too_large_is_named_alone(job):
    sets = [SYNTHETIC | {"micro_batch_size": rows} for rows in (2, 64)]
    done = job(LONG | {"eval_input": sets}, train_input__micro_batch_size=2)
    [way] = followed(done, *limit(1.5 * need(job, 2, False)))
    assert list(way) == ["eval_input.1.micro_batch_size"]


def test_mixed_precision_is_offered_where_it_is_enough(job):
    lora = job(WIDE, model__lora_params={"r": 2})
    full = compiled(lora, "--train_input.micro_batch_size=1")["peak_bytes"]
    assert followed(lora, *limit(0.8 * full)) == [{"model.mixed_precision": "true"}]


def test_more_replicas_and_lora_are_offered_only_when_nothing_cheaper_will_do(job):
    done = job(WIDE, runconfig__checkpoint_path=str(job(WIDE).run("--max_steps=1").dir))
    tight = limit(0.9 * compiled(done, "--train_input.micro_batch_size=1")["peak_bytes"])
    sharded = {"runconfig.shard_optimizer": "true"}
    assert followed(done, *tight, "--num_replicas=2") == [sharded]
    lora = {"model.lora_params.r": "8"}
    assert followed(done, *tight) == [{"runconfig.num_replicas": "2"} | sharded, lora]


def test_8_bit_moments_are_offered_but_never_chosen(job):
    done = job(WIDE, train_input__micro_batch_size=1, model__mixed_precision=True)
    tight = limit(0.8 * compiled(done)["peak_bytes"])
    assert {"optimizer.state_bits": "8"} in followed(done, *tight)
    assert "state_bits" not in str(followed(done, *tight, "--optimizer_type=Lamb"))


def test_quantising_is_offered_no_further_than_it_must_go_and_never_chosen(job):
    short = {"train_input__max_sequence_length": 4, "model__mixed_precision": True}
    short |= {"train_input__batch_size": 1, "runconfig__recompute": True}
    lora = job(WIDE, model__lora_params={"r": 8}, **short)
    for kind in ("int8", "nf4"):
        tight = limit(compiled(lora, f"--model.quantize={kind}")["peak_bytes"])
        assert followed(lora, *tight) == [{"model.quantize": kind}]
    base = job(WIDE).run("--max_steps=1").dir
    full = job(WIDE, runconfig__checkpoint_path=str(base), **short)
    assert followed(full, *tight) == [{"model.lora_params.r": "8", "model.quantize": "nf4"}]


def test_a_backend_that_holds_blocks_in_fp32_is_offered_neither(job):
    done = job(WIDE, hpu__hbm_reserved_mib=1, train_input__micro_batch_size=1)
    for flags in ([], ["--set=model.lora_params.r=2", "--mixed_precision"]):
        flags = ["--backend=hpu", *flags]
        flags.append(f"--hpu.hbm_gib={0.8 * compiled(done, *flags)['peak_bytes'] / 2**30}")
        assert not re.search("quantize|state_bits", compiled(done, *flags)["misfit"])


def test_lora_is_not_offered_to_a_training_from_random_weights(job):
    done = job(WIDE | {"train_input": GPT["train_input"]})
    tight = limit(0.4 * compiled(done)["state_bytes"])
    assert "lora" not in done.refused(*tight) + done.refused(*tight, "--synthetic")
    assert "lora" not in compiled(done, *tight)["misfit"]


def test_a_shorter_length_is_offered_only_if_it_leaves_most_rows_whole(job, tmp_path):
    def shorter(answers):
        done = job(
            GPT | {"train_input": chat(tmp_path, answers)}, model__max_position_embeddings=512
        )
        least = compiled(done, "--train_input.micro_batch_size=1", "--recompute=true")
        ways = followed(done, *limit(0.7 * least["peak_bytes"]))
        return [way for way in ways if "train_input.max_sequence_length" in way]

    assert shorter([9] * 9 + [450]) and not shorter([9] * 5 + [450] * 5)


def test_the_evaluation_shrinks_though_the_training_cannot_fit(job):
    both, tight = job(LONG | {"eval_input": SYNTHETIC}), limit(1000)
    assert compiled(both, *tight)["peak_bytes"] < 1.1 * need(job, 1, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--cpu.memory_gib=80"],
        pytest.param(["--backend=cuda", "--cuda.memory=80GB"], marks=needs_cuda),
        pytest.param(["--backend=hpu"], marks=pytest.mark.full),
        ["--backend=wse", "--wse.execution_strategy=pipeline"],
    ],
    ids=["cpu", "cuda", "hpu", "wse"],
)
def test_every_remedy_for_llama_3_8b_works(job, flags):
    assert followed(job(LARGE), *flags)


def test_sharding_that_is_only_modelled_is_offered_only_for_sizing(job):
    done = job(WIDE, hpu__hbm_reserved_mib=1, runconfig__shard_optimizer=True)
    flags = ["--backend=hpu", "--num_replicas=2"]
    weights = compiled(done, *flags, "--hpu.shard=weights", "--train_input.micro_batch_size=1")
    flags.append(f"--hpu.hbm_gib={1.02 * weights['peak_bytes'] / 2**30}")
    assert followed(done, *flags) == [{"hpu.shard": "weights"}]
    assert "hpu.shard" not in done.refused(*flags)


def test_compare_gives_the_remedy_of_the_compile_report(job):
    done, tight = job(LONG, train_input__micro_batch_size=8), limit(need(job, 2, True))
    table = trainhost("compare", "-p", done.file, "--on=cpu", *tight).stdout
    assert f"cpu: {compiled(done, *tight)['misfit']}" in table and "it fits if you set" in table


@needs_cuda
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    ("command", "status", "most"),
    [("compare --on=cudax5 --json", 0, 3), ("--backend=cuda --num_replicas=5", 3, 1)],
)
def test_no_replica_is_started_where_there_is_no_gpu(job, tmp_path, command, status, most):
    calls, done = tmp_path / "calls", job()
    traced = ["env", "CUDA_VISIBLE_DEVICES=", "strace", "-fqe", "trace=execve", "-o", calls]
    arguments = [*traced, TRAINHOST, *command.split(), "-p", done.file]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == status and calls.read_text().count("execve(") <= most
    if status == 0:
        [row] = json.loads(result.stdout)
        assert (row["fits"], row["replicas"], row["available"]) == (True, 5, False)
