"""The Model Zoo's decoders under their own names. tests/peer/zoo_models.py compares them with its
PyTorch models."""

import re

import pytest
from harness import GPT
from pytest import approx

SHAPE = {key: value for key, value in GPT["model"].items() if key != "name"} | {"vocab_size": 40}
DATA = {"data_processor": "GptHDF5DataProcessor", "data_dir": "none", "batch_size": 2}
DATA |= {"shuffle": False}
WINDOWS = {"attention_sliding_window_length": 3, "sliding_window_every_other_decoder_layer": True}
LIKE_GPT2 = ["bloom", "btlm", "gemma2", "jais", "mistral", "mixtral", "santacoder", "starcoder"]
MUP = {"mup_base_hidden_size": 4, "mup_base_filter_size": 6}
NORMAL = {"name": "normal", "std": 0.5}


def zoo(name, **keys):
    init = {"model": SHAPE | {"name": name} | keys, "optimizer": {"AdamW": {"lr": 0.01}}}
    return {
        "trainer": {"init": init | {"loop": {"max_steps": 2}}, "fit": {"train_dataloader": DATA}}
    }


def model_of(job, params, *flags):
    return job(params).resolved(*flags)["model"]


def test_the_names_for_gpt2_change_nothing(job):
    expected = model_of(job, zoo("gpt2"))
    for name in LIKE_GPT2:
        assert model_of(job, zoo(name)) == expected


def test_a_name_alone_does_not_pass_for_an_architecture(job):
    bare = job(model__name="mistral")
    assert re.search(r"model.name: mistral is .*a preset", bare.refused())


@pytest.mark.parametrize("name", ["gptj", "gpt-neox", "falcon"])
def test_gptj_has_defaults_of_its_own(job, name):
    found = model_of(job, zoo(name, residual_dropout_rate=0.3, output_layer_initializer=NORMAL))
    expected = {"use_parallel_residual": True, "use_untied_layer_norm": False}
    expected |= {"position_embedding_type": "rotary", "rotary_dim": 2, "use_ffn_bias": False}
    expected |= {"dropout_rate": 0.3, "embedding_dropout_rate": 0.1, "attention_dropout_rate": 0.1}
    assert {key: found[key] for key in expected} == expected
    assert found["ffn_initializer"]["std"] == found["ffn_output_layer_initializer"]["std"] == 0.5


def test_an_old_gptj_is_known_by_its_keys(job):
    old = GPT | {"model": SHAPE | {"residual_dropout_rate": 0.0}, "train_input": DATA}
    assert model_of(job, old)["use_parallel_residual"]


@pytest.mark.parametrize(("release", "given"), [("2.3", 0.25), ("2.10", 0.5)])
def test_gptjs_mup_stops_scaling_a_given_initializer_in_release_2_4(job, release, given):
    done = job(zoo("gptj", initializer=NORMAL, initializer_range=1, **MUP))
    done.run(
        "--backend=cpu", "--synthetic", "--save_initial_checkpoint", "--modelzoo_release", release
    )
    first = done.tensors(0)
    assert first["model/block/0/attention/query/weight"].std() == approx(given, rel=0.15)
    # A normal that is cut at two deviations keeps 0.88 of them.
    assert first["model/block/0/attention/output/weight"].std() == approx(0.88 / 4, rel=0.15)


def test_every_other_layer_slides_and_the_pattern_says_which(job):
    kinds = ["full_attention", "sliding_attention"]
    assert model_of(job, zoo("gemma2", **WINDOWS))["layer_types"] == kinds
    other = zoo(
        "gemma2", sliding_window_every_other_decoder_layer_pattern="sliding_window_first", **WINDOWS
    )
    assert model_of(job, other)["layer_types"] == kinds[::-1]


def test_experts_are_balanced_within_each_sequence_and_one_is_no_mixture(job):
    experts = {"num_experts": 4, "router_fp32": True, "routing_algorithm": "learned"}
    found = model_of(job, zoo("mixtral", moe=experts))["moe_params"]
    assert (found["num_experts"], found["load_balancing_scope"]) == (4, "sequence")
    assert found["expert_weighting_normalization"] is True
    assert "moe_params" not in model_of(job, zoo("mixtral", moe={"num_experts": 1}))


@pytest.mark.parametrize(
    "params",
    [
        zoo("falcon", **MUP),
        zoo("gemma2", norm_first_sandwich=True, **WINDOWS),
        zoo("mixtral", moe={"num_experts": 3, "load_balancing_loss_coef": 0.1}),
    ],
    ids=["falcon", "gemma2", "mixtral"],
)
def test_the_resolved_params_give_the_same_run(job, params):
    flags = ["--backend=cpu", "--synthetic"]
    assert job(job(params).resolved()).run(*flags).bits() == job(params).run(*flags).bits()


@pytest.mark.parametrize(
    ("name", "keys", "refused"),
    [
        ("gptj", {"attention_sink_tokens": 2}, "attention_sink_tokens"),
        ("gptj", {"position_embedding_type": "alibi"}, "position_embedding_type"),
        ("gptj", {"moe": {"num_experts": 2}}, "moe"),
        ("mixtral", {"moe": {"num_experts": 2}} | MUP, "mup_base_hidden_size"),
        (
            "mixtral",
            {"moe": {"num_experts": 2, "gate_initializer": NORMAL}, "initializer": NORMAL},
            "moe.gate_initializer",
        ),
        ("mistral", {"pos_scaling_type": "longrope"}, "pos_scaling_type"),
        ("gemma2", WINDOWS | {"attention_sliding_window_length": None}, "sliding_window_every"),
        *(
            ("mixtral", {"moe": {"num_experts": 2, key: value}}, f"moe.{key}")
            for key, value in [
                ("routing_algorithm", "hash"),
                ("router_selection_nonlinearity", "sinkhorn"),
                ("expert_weighting_nonlinearity", "sigmoid"),
                ("router_use_bias", True),
                ("probability_before_ffn", True),
                ("top_k", 3),
            ]
        ),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(job, name, keys, refused):
    message = job(zoo(name, **keys)).refused("--validate_only", "--synthetic")
    assert re.search(rf"params.yaml:\d+: trainer.init.model.{refused}", message), message
