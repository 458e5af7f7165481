"""The Cerebras Model Zoo's layouts, spellings, flags and checkpoints."""

import copy
import os
import random
import re
import socket
from pathlib import Path

import pytest
from harness import GPT, ROOT, TEXT, trainhost
from zoo_sweep import first_failure

PUBLISHED = Path(os.environ.get("MODELZOO_PARAMS", ROOT.parent / "shared" / "params"))

DATA = GPT["train_input"] | {"data_subset": "0.1-0.8"}
HELD_OUT = DATA | {"data_subset": "0.8-1.0"}
RISE = {"initial_learning_rate": 0.0, "end_learning_rate": 0.01}
FALL = {"initial_learning_rate": 0.01, "end_learning_rate": 0.001}

NATIVE = {
    "model": GPT["model"] | {"norm_type": "rmsnorm", "position_embedding_type": "none"},
    "optimizer": {
        "betas": [0.5, 0.8],
        "weight_decay": 0.3,
        "max_gradient_norm": 0.5,
        "learning_rate": [
            {"scheduler": "Linear", "total_iters": 2} | RISE,
            {"scheduler": "CosineDecay", "total_iters": 3} | FALL,
            {"scheduler": "Constant", "learning_rate": 0.002},
        ],
    },
    "train_input": DATA | {"micro_batch_size": 2},
    "eval_input": HELD_OUT,
    "runconfig": {"max_steps": 6, "seed": 3, "eval_frequency": 3, "eval_steps": 2},
}
OLD = NATIVE | {
    "model": GPT["model"]
    | {"use_rms_norm": True, "use_position_embedding": False, "boundary_casting": False},
    "optimizer": {
        "optimizer_type": "adamw",
        "beta1": 0.5,
        "beta2": 0.8,
        "epsilon": 0.1,
        "weight_decay_rate": 0.3,
        "max_gradient_norm": 0.5,
        "max_gradient_value": 0.0,
        "learning_rate": [
            {"scheduler": "Linear", "steps": 2, "learning_rate": 0.0, "end_learning_rate": 0.01},
            {"scheduler": "CosineDecay", "decay_steps": 3, "alpha": 0.1} | FALL,
            {"scheduler": "Constant", "initial_learning_rate": 0.002},
        ],
    },
    "runconfig": NATIVE["runconfig"] | {"use_cs_grad_accum": True, "num_wgt_servers": 24},
}
PHASES = [
    {"LinearLR": {"total_iters": 2} | RISE},
    {"CosineDecayLR": {"total_iters": 3} | FALL},
    {"ConstantLR": {"learning_rate": 0.002}},
]
TRAINER = {
    "init": {
        "device": "CPU",
        "seed": 3,
        "model": NATIVE["model"] | {"decay_norm_gains": True},
        "optimizer": {"AdamW": {"betas": [0.5, 0.8], "weight_decay": 0.3}},
        "schedulers": [
            {"ScalePerParamLR": {"scheduler": {"SequentialLR": {"schedulers": PHASES}}}}
        ],
        "precision": {"enabled": False, "max_gradient_norm": 0.5},
        "loop": {"max_steps": 6, "eval_frequency": 3, "eval_steps": 2},
        "callbacks": [
            {"ComputeNorm": {}},
            {"WeightCompression": None},
            {"ScopedTrainFlags": {"csx.performance.micro_batch_size": 2}},
        ],
        "loggers": [{"ProgressLogger": {}}, {"TensorBoardLogger": {}}],
    },
    "fit": {"train_dataloader": DATA, "val_dataloader": HELD_OUT},
}


def trainer(**changes):
    """TRAINER with changes, whose names are paths with __ between the parts."""
    changed = copy.deepcopy(TRAINER)
    for name, value in changes.items():
        *path, key = name.split("__")
        place = changed
        for part in path:
            place = place.setdefault(part, {})
        place[key] = value
    return {"trainer": changed}


@pytest.mark.slow
def test_every_layout_and_its_resolved_form_give_the_same_run(job):
    expected = job(NATIVE).run()
    assert expected.column("lr") == pytest.approx([0, 0.005, 0.01, 0.00775, 0.00325, 0.002])
    for params in OLD, trainer():
        twin = job(params).run()
        assert (twin.results(), twin.bits()) == (expected.results(), expected.bits())
        assert twin.json("compile_report.json")["micro_batch_size"] == 2
        assert job(twin.resolved()).run().bits() == expected.bits()


def test_ignored_keys_are_listed_in_one_line_and_dead_ones_get_advice(job):
    old = job(OLD)
    assert old.resolved()["runconfig"]["modelzoo_release"] == "1.9"
    [line] = [line for line in old.last.stderr.splitlines() if "Ignored" in line]
    assert "model.boundary_casting" in line and "runconfig.num_wgt_servers" in line
    assert re.search(r"use_cs_grad_accum: .*micro_batch_size", old.last.stderr)
    assert re.search(r"optimizer.epsilon: .*write eps", old.last.stderr)
    old.resolved("--logging", "ERROR")
    assert old.last.stderr == ""


def test_an_old_files_last_value_of_a_key_counts_and_steps_wins_over_decay_steps(job):
    phase = {"scheduler": "Linear", "steps": 2, "decay_steps": 9} | RISE
    data = {"data_processor": "GptHDF5DataProcessor", "data_dir": "x", "batch_size": 2}
    old = job(GPT | {"optimizer": {"learning_rate": phase}, "train_input": data})
    old.file.write_text(old.file.read_text().replace("    steps: 2", "    steps: 1\n    steps: 2"))
    assert old.resolved()["optimizer"]["learning_rate"]["total_iters"] == 2
    assert re.search(r"steps: already set on line \d+; .*last counts", old.last.stderr)
    assert "decay_steps: has no effect" in old.last.stderr
    assert "already set" in old.refused("--modelzoo_release=2.10")


@pytest.mark.parametrize("params", [OLD, trainer()], ids=["old", "trainer"])
def test_flags_reach_either_layout_by_the_five_sections(job, params):
    flags = ["--set=optimizer.learning_rate.0.total_iters=7", "--set=optimizer.betas=[0.1, 0.2]"]
    flags += ["--weight_decay=0", "--max_steps=9", "--train_input.batch_size=4"]
    found = job(params).resolved(*flags)
    assert found["optimizer"]["learning_rate"][0]["total_iters"] == 7
    assert (found["optimizer"]["betas"], found["optimizer"]["weight_decay"]) == ([0.1, 0.2], 0)
    assert (found["runconfig"]["max_steps"], found["train_input"]["batch_size"]) == (9, 4)


def test_the_trainers_parts_become_their_keys(job):
    tagged = {"ConstantLR": {"learning_rate": 1, "param_group_tags": "norms"}}
    params = trainer(
        init__optimizer={"SGD": {"lr": 0.5, "params": [{"params": "*norm*", "tag": "norms"}]}},
        init__schedulers=[tagged],
        init__precision={"fp16_type": "cbfloat16"},
        init__checkpoint={"steps": 4},
        init__backend={"csx.debug.implicit_cast_cb16_to_fp32": True},
        init__loop={"num_steps": 2, "eval_frequency": None, "grad_accum_steps": 2},
        init__callbacks=[{"KeepNCheckpoints": {"n": 3}}],
    )
    found = job(params).resolved("--set", "trainer.init.seed=8")
    optimizer, run = found["optimizer"], found["runconfig"]
    assert (optimizer["optimizer_type"], optimizer["learning_rate"]) == ("SGD", 0.5)
    assert optimizer["schedulers"][0]["param_group_tags"] == "norms"
    assert optimizer["grad_accum_steps"] == 2 and found["model"]["mixed_precision"]
    assert (run["checkpoint_steps"], run["max_checkpoints"], run["seed"]) == (4, 3, 8)
    assert (run["mode"], run["modelzoo_release"]) == ("train", "2.10")


@pytest.mark.parametrize(
    ("params", "key", "message"),
    [
        (trainer(init__loop__max_steps=-1), "trainer.init.loop.max_steps", "expected an integer"),
        (trainer(init__checkpoint__step=1), "trainer.init.checkpoint.step", "did you mean steps?"),
        (trainer(init__model__hiden_size=1), "trainer.init.model.hiden_size", "hidden_size?"),
        (trainer(init__optimizer__AdamW__eps="x"), "trainer.init.optimizer.AdamW.eps", "expected"),
        (trainer(init__callbacks=[{"Mine": {}}]), "trainer.init.callbacks.0.Mine", "unknown key"),
        (trainer(init__sparsity={"level": 0.5}), "trainer.init.sparsity", "sparse training"),
        (trainer(init__model__name="t5"), "trainer.init.model.name", "T5 is not"),
        (GPT | {"optimizer": {"weight_decay_rate": -1}}, "optimizer.weight_decay_rate", "expected"),
        (
            GPT | {"optimizer": {"weight_decay": 0, "weight_decay_rate": 1}},
            "optimizer.weight_decay_rate",
            "contradicts optimizer.weight_decay",
        ),
        (GPT | {"model": {"d_model": 8}}, "model.d_model", "Transformer is not supported"),
        (GPT | {"model": {"use_cls_bias": True}}, "model.use_cls_bias", "summarization is not"),
        (GPT | {"model": {"use_sink_token": True}}, "model.use_sink_token", "not supp"),
        (GPT | {"runconfig": {"tf_random_seed": 1}}, "runconfig.tf_random_seed", "TensorFlow"),
        (GPT | {"runconfig": {"init_method": "file:///x"}}, "runconfig.init_method", "tcp://"),
    ],
)
def test_a_refusal_names_the_users_own_key_and_line(job, params, key, message):
    bad = job(params)
    found = re.search(rf"params.yaml:(\d+): {key}: (.*)", bad.refused())
    assert found and message in found[2], bad.last.stderr
    lines = bad.file.read_text().splitlines()[int(found[1]) - 1 :]
    assert key.rsplit(".")[-1] + ":" in lines[0]


def test_no_mangled_trainer_crashes(job):
    chance = random.Random(0)
    for _ in range(40):
        params = place = trainer()
        while True:
            key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not (isinstance(place[key], dict | list) and place[key]) or chance.random() < 0.2:
                break
            place = place[key]
        place[key] = chance.choice([None, 1, "x", [], {}, [1], [[]], [{}], {"x": None}])
        done = trainhost("params", job(params).file, status=None)
        assert done.returncode == 0 or (done.returncode == 2 and done.stderr), params


def test_defaults_follow_the_release_and_the_log_names_them(job):
    model = GPT["model"] | {"position_embedding_type": "rotary", "dropout_rate": 0.0}
    some = job(GPT | {"model": model | {"norm_type": "rmsnorm"}})
    old, new = (some.resolved("--modelzoo_release", release) for release in ("1.7", "2.10"))
    assert (old["optimizer"]["correct_bias"], new["optimizer"]["correct_bias"]) == (False, True)
    assert (old["model"]["loss_scaling"], new["model"]["loss_scaling"]) == (
        "batch_size",
        "num_tokens",
    )
    assert (old["model"].get("rotary_dim"), new["model"]["rotary_dim"]) == (None, 2)
    assert (old["model"]["decay_norm_gains"], new["model"]["decay_norm_gains"]) == (True, False)
    assert re.search(r"release 2.10, .*rotary_dim is 2, .*dropout_rate is 0.1", some.last.stderr)


def test_the_flags_of_run_py_are_taken(job):
    flags = "--mount_dirs /a /b --python_paths /c --job_labels a=b c=d --job_priority p1 --ini "
    flags += "--mgmt_address host:1 -dist_addr localhost:8888 -init_method env:// --logging info "
    flags += "--disable_version_check --is_pretrained_checkpoint --num_workers_per_csx 2"
    done = job(runconfig__target_device="GPU").run("--cpu", *flags.split(), "--validate_only")
    assert re.search(r"Ignored.*mount_dirs.*num_workers_per_csx", done.last.stdout)
    assert "first start is from random weights" in done.log()
    part = job({"big": {"model": 1}, "small": GPT})
    assert part.resolved("--config", "small", "--cs_ip=x")["runconfig"]["target_device"] == "CSX"


@pytest.mark.slow
def test_init_method_says_where_processes_meet(job):
    with socket.create_server(("127.0.0.1", 0)) as free:
        method = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    shared = job(runconfig__init_method=method, runconfig__collective_timeout=60)
    ranks = [shared.start(env=os.environ | {"RANK": n, "WORLD_SIZE": "2"}) for n in "01"]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    assert shared.json("compile_report.json")["replicas"] == 2


def test_fit_and_validate_take_their_own_sets_and_checkpoints(job):
    other = DATA | {"data_subset": "0.0-0.1", "batch_size": 3}
    some = job(
        trainer(
            init__checkpoint={"steps": 2},
            init__loop={"max_steps": 6, "eval_steps": 2},
            fit__val_dataloader=[HELD_OUT, other],
            validate={"val_dataloader": other},
            validate_all={"val_dataloaders": [HELD_OUT], "ckpt_paths": "out/checkpoint_[26].mdl"},
        )
    )
    for command in "fit", "validate", "validate_all":
        trainhost(command, some.file, "--target_device", "CPU", "-o", "out", cwd=some.dir.parent)
    first, second, alone, early, late = some.metrics("eval")
    assert [(line["set"], line["samples"]) for line in (first, second)] == [(0, 10), (1, 6)]
    assert first["loss"] == late["loss"] != second["loss"] == alone["loss"]
    assert (early["step"], late["step"]) == (2, 6)


def test_a_list_of_trainers_runs_in_order_and_a_rerun_repeats_nothing(job):
    later = {"init__loop__max_steps": 9, "fit__train_dataloader": HELD_OUT}
    first = job(trainer()).run()
    second = job(trainer(**later)).run("--checkpoint_path", first.dir, "--eval_on_start=false")
    both = job({"trainer": [TRAINER, trainer(**later)["trainer"]]}).run()
    assert both.results() == first.results() + second.results()
    assert both.bits() == second.bits()
    before = both.files()
    assert both.run().files() == before
    again = job()
    again.file.write_text(trainhost("params", both.file).stdout)
    assert again.run("--stage=1").run("--stage=2").bits() == second.bits()


def test_flags_that_choose_the_start_do_not_undo_an_earlier_stage(job):
    both = job({"trainer": [TRAINER, trainer(init__loop__max_steps=9)["trainer"]]})
    expected = both.run().bits()
    assert both.run("--autoload_last_checkpoint=false").bits() == expected
    assert both.last.stdout.count("Training from step") == 2
    flags = ["--checkpoint_path=x", "--load_checkpoint_states=model"]

    def starts(*more):
        return [run["runconfig"].get("checkpoint_path") for run in both.resolved(*flags, *more)]

    assert starts() == ["x", None]
    assert starts("--set=trainer.1.init.model_dir=other") == starts("-m", "eval") == ["x", "x"]
    assert both.resolved(*flags, "--stage=2")["runconfig"]["checkpoint_path"] == "x"


def test_a_flag_for_one_beta_keeps_the_files_other(job):
    assert job(trainer()).resolved("--set=optimizer.beta2=0.7")["optimizer"]["betas"] == [0.5, 0.7]


def test_flags_that_cannot_count_are_not_dropped_in_silence(job):
    assert "the file has no trainer" in job().refused("--set=trainer.init.seed=1")
    some = job(trainer())
    some.resolved("--set=trainer.init.optimizer.AdamW.lr=0.5")
    assert "lr: has no effect beside a scheduler" in some.last.stderr


def test_a_flag_turns_on_an_evaluation_that_the_trainer_turned_off(job):
    found = job(trainer(init__loop__eval_frequency=None)).resolved("--eval_frequency=2")
    assert found["runconfig"]["mode"] == "train_and_eval"


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        (trainer(init__loop__eval_frequency=None), r"trainer.init.loop.eval_frequency: is null"),
        (trainer(fit={"train_dataloader": DATA}), r"trainer.fit: has no val_dataloader"),
    ],
)
def test_a_fit_with_no_evaluation_only_trains_and_says_why(job, params, reason):
    some = job(params)
    found = some.resolved("-m", "train_and_eval")
    assert found["runconfig"]["mode"] == "train" and "eval_input" not in found
    assert re.search(rf"params.yaml:\d+: {reason}, so this run only trains", some.last.stderr)
    trainhost("fit", some.file, "-o", some.dir, "--max_steps=1")
    assert [line["mode"] for line in some.metrics(None)] == ["train"]
    assert some.resolved() and "only trains" not in some.last.stderr


def test_a_mode_beside_the_trainer_chooses_its_part(job):
    params = trainer(validate={"val_dataloader": DATA | {"batch_size": 3}})
    found = job(params | {"runconfig": {"mode": "eval"}}).resolved()
    assert found["eval_input"]["batch_size"] == 3


def test_each_validation_set_takes_a_search_for_its_micro_batch(job):
    search = {"csx.performance.micro_batch_size": {"explore": {"min": 1, "max": 4}}}
    params = trainer(
        init__callbacks=[{"ScopedValidateFlags": search}], fit__val_dataloader=[DATA, HELD_OUT]
    )
    sets = job(params).resolved()["eval_input"]
    assert [one["micro_batch_size"] for one in sets] == ["explore", "explore"]


def test_fake_data_for_one_input_does_not_quietly_replace_the_other(job):
    fake = {"data_processor": "GptHDF5DataProcessor", "data_dir": "x", "batch_size": 2}
    fake["use_fake_data"] = True
    assert "training's samples random" in job(NATIVE | {"eval_input": fake}).refused()
    some = job(NATIVE | {"train_input": fake})
    assert some.resolved()["runconfig"]["synthetic"]
    assert "evaluation's samples random" in some.last.stderr


def test_pythons_other_names_for_log_levels_are_taken(job):
    for name, level in ("warn", "WARNING"), ("FATAL", "CRITICAL"), ("NOTSET", 0):
        assert job().resolved("--logging", name)["runconfig"]["logging"] == level


def test_a_fault_in_a_later_trainer_is_found_before_any_training(job):
    bad = job({"trainer": [TRAINER, trainer(init__model__hiden_size=1)["trainer"]]})
    assert "trainer.1.init.model.hiden_size: unknown key" in bad.refused()
    assert not bad.dir.exists()


def test_synthetic_data_stands_in_and_the_two_surprises_are_told(job):
    model = {key: value for key, value in GPT["model"].items() if key != "name"}
    data = {"data_processor": "BertQADataProcessor", "data_dir": "missing", "batch_size": 2}
    data |= {"vocab_file": "$MODELZOO_ROOT/missing.txt", "max_sequence_length": 8}
    params = GPT | {"model": model | {"vocab_size": 30}, "train_input": data}
    tuning = job(params, optimizer__learning_rate=5e-5)
    tuning.run("--synthetic", "--enable_distributed", "--num_replicas=1")
    said = tuning.log()
    assert "recognised bert/qa" in said and "starts from random weights" in said
    assert re.search(r"batch_size: .*each GPU.*multiply", said)
    tuning.run("--synthetic", "--max_steps=7")
    assert "random weights" not in tuning.log()
    assert "did you mean data_dir?" in job(train_input__data_dri="x").refused("--synthetic")
    text = job(train_input__data_dir=str(TEXT) + ".missing")
    assert text.resolved("--synthetic")["model"]["vocab_size"] == 256


def test_csx_takes_a_strategy_as_a_word_and_warns_of_accumulation(job):
    some = job(optimizer__grad_accum_steps=2)
    done = trainhost("CSX", "weight_streaming", "-p", some.file, "-o", some.dir, "--max_steps=1")
    assert (
        'execution_strategy: "weight_streaming"'
        in (some.dir / "train/params_train.yaml").read_text()
    )
    assert re.search("grad_accum_steps: .*ignores this on CSX", done.stderr)
    assert "CSX" not in job(optimizer__grad_accum_steps=2).run("--validate_only").last.stderr


def test_a_files_missing_checkpoint_is_forgiven_only_in_synthetic_training(job):
    some = job(runconfig__checkpoint_path="CKPT_PATH")
    missing = r"params.yaml:\d+: runconfig.checkpoint_path: CKPT_PATH is not there; "
    assert re.search(missing + "correct", some.refused())
    assert "typed: cannot open" in some.refused("--synthetic", "--checkpoint_path=typed")
    assert re.search(missing + ".*random weights", some.run("--synthetic").last.stderr)


@pytest.mark.parametrize("start", [b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"], ids=["hdf5", "torch"])
def test_a_cerebras_checkpoint_is_recognised_and_left_alone(job, start):
    some = job(runconfig__checkpoint_steps=1, runconfig__max_checkpoints=1)
    some.dir.mkdir()
    theirs = some.checkpoint(50)
    theirs.write_bytes(start + bytes(99))
    fresh = "--autoload_last_checkpoint=false"
    for flags in [], ["-m=eval_all", "--eval_input.data_dir", TEXT], [fresh, "--max_steps=50"]:
        assert re.search(r"cszoo checkpoint convert .*--tgt-fmt hf", some.refused(*flags))
    assert "cszoo" in job().refused("--checkpoint_path", theirs)
    assert some.run(fresh).run(fresh).saved_steps() == [6, 50]
    assert theirs.read_bytes() == start + bytes(99)


def test_the_table_of_keys_in_the_docs_is_current():
    table = trainhost("params", "--keys").stdout
    assert (ROOT / "docs" / "reference" / "model-zoo.md").read_text().endswith(table)


needs_published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason="set MODELZOO_PARAMS")
REASONS = {"_tf_": "TensorFlow", "sparse": "sparse", "t5": "T5", "dit": "DiT", "unet": "U-Net"}


@needs_published
@pytest.mark.slow
def test_published_files_run_unedited_or_get_their_reason():
    refused = 0
    for path in sorted(PUBLISHED.glob("*.yaml")):
        failure = first_failure(path.read_text(), ["cpu", "wse"])
        reason = next((why for mark, why in REASONS.items() if mark in path.name), None)
        assert re.match(f"status 2: .*{reason}", failure) if reason else not failure, path.name
        refused += bool(reason)
    assert refused == 8


# Hugging Face's counts for gpt2, gpt2-medium, Cerebras-GPT-111M and -1.3B, Llama-2-7b,
# Meta-Llama-3-8B, Llama-3.2-1B, and bert-base-uncased with its pre-training heads.
COUNTS = {
    "mz1.6_gpt2_small": 124_439_808,
    "mz2.2_gpt2_medium": 354_823_168,
    "mz2.10_gpt3_111m": 111_050_496,
    "mz2.1_gpt3_xl": 1_315_723_264,
    "mz2.5_llama2_7b": 6_738_415_616,
    "mz2.2_llama3_8b": 8_030_261_248,
    "mz2.10_llama3p2_1b": 1_235_814_400,
    "mz2.10_bert_base_msl128": 110_106_428,
}


@needs_published
@pytest.mark.slow
def test_published_files_have_the_published_parameter_counts(tmp_path):
    for name, count in COUNTS.items():
        done = trainhost("CPU", "-p", PUBLISHED / f"{name}.yaml", "--validate_only", cwd=tmp_path)
        assert f"with {count:,} parameters" in done.stdout, name
