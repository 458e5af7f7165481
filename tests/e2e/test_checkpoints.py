"""Saving, resuming, and the rules for reruns."""

import os
import random
import shutil
import signal
import subprocess

import numpy as np
import pytest
from harness import EVALUATED, GPT, MLP, PRIMITIVES, TEXT, trainhost
from safetensors import safe_open
from safetensors.numpy import save_file
from xxhash import xxh3_64_intdigest as xxh3


@pytest.mark.parametrize(
    "changes",
    [
        {"model__dropout_rate": 0.1},
        {"train_input__micro_batch_size": 2, "train_input__drop_last": False},
        {"optimizer__optimizer_type": "SGD", "optimizer__momentum": 0.9, "optimizer__warmup": 15},
    ],
)
def test_ten_steps_a_resume_and_ten_more_are_twenty(job, changes):
    whole = job(**changes).run("--max_steps=20")
    halves = job(**changes).run("--max_steps=10").run("--max_steps=20")
    assert "Resuming from" in halves.last.stdout
    assert "checkpoint's: runconfig.max_steps was 10, is 20\n" in halves.last.stdout
    assert halves.checkpoint().read_bytes() == whole.checkpoint().read_bytes()
    assert halves.results() == whole.results()


def test_a_resume_in_the_second_epoch_goes_on_with_its_order(job, tmp_path):
    ten_rows = tmp_path / "rows.txt"
    ten_rows.write_bytes(bytes(range(32, 113)))
    changes = {"train_input__data_dir": str(ten_rows), "train_input__batch_size": 2}
    flags = ["--max_steps=15", "--save_stream=15"]
    whole = np.concatenate(job(**changes).run(*flags).stream("input_ids"))[:, 0]
    epochs = whole.reshape(3, 10).tolist()
    assert all(sorted(epoch) == list(range(32, 112, 8)) for epoch in epochs)
    assert epochs[0] != epochs[1] != epochs[2] != sorted(epochs[2])
    resumed = job(**changes).run("--max_steps=7").run(*flags).stream("input_ids")
    assert np.concatenate(resumed)[:, 0].tolist() == whole[14:].tolist()


def test_which_checkpoints_are_written(job):
    assert job().run("--checkpoint_steps=4", "--save_initial_checkpoint").saved_steps() == [0, 4, 6]
    assert job().run("--checkpoint_steps=0").saved_steps() == []
    assert job().run("--checkpoint_steps=1", "--max_checkpoints=2").saved_steps() == [5, 6]


def test_the_newest_is_found_by_number(job):
    done = job().run("--max_steps=10", "--checkpoint_steps=9")
    os.utime(done.checkpoint(10), (0, 0))
    assert "checkpoint_10.mdl" in done.run("--max_steps=11", "--max_checkpoints=2").last.stdout
    assert done.saved_steps() == [10, 11]


def test_a_finished_run_changes_nothing(job):
    done = job(EVALUATED).run()
    before = done.files()
    assert "already complete" in done.run().last.stdout
    assert done.files() == before


def test_a_resume_replaces_the_lines_past_its_checkpoint(job):
    done = job(EVALUATED).run("--checkpoint_steps=2", "--eval_frequency=2")
    expected = done.results()
    done.checkpoint(6).unlink()
    with open(done.dir / "metrics.jsonl", "a") as metrics:
        metrics.write('{"mode": "train", "st')
    assert done.run("--checkpoint_steps=2", "--eval_frequency=2").results() == expected


def test_num_steps_counts_from_the_last_finished_run(job):
    done = job(runconfig__max_steps=None).run("--num_steps=4", "--checkpoint_steps=3")
    done.checkpoint(4).unlink()
    assert done.run("--num_steps=4").saved_steps() == [3, 4]
    assert done.run("--num_steps=4").saved_steps() == [3, 4, 8]


def stop_with(number, done, after, *flags):
    with done.start(*flags, stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if after in line)
        process.send_signal(number)
        process.communicate()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_the_rerun_has_the_unbroken_bits(job, number):
    stopped = job()
    stop_with(number, stopped, "Step=3,", "--max_steps=1000000")
    (step,) = stopped.saved_steps()
    flags = [f"--max_steps={step + 3}"]
    whole = job().run(*flags)
    assert stopped.run(*flags).bits() == whole.bits()
    assert stopped.results() == whole.results()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_evaluation_that_was_cut_short_loses_nothing_and_is_made_up(job, number):
    endless = {"data_processor": "SyntheticDataProcessor", "num_samples": 10**9}
    stopped = job(GPT | {"eval_input": endless})
    stop_with(number, stopped, "| Eval")
    assert (stopped.saved_steps(), stopped.metrics("eval")) == ([6], [])
    assert stopped.run("--eval_steps=2").run("--eval_steps=2").column("step", "eval") == [6]


@pytest.mark.parametrize("section", ["train_input", "eval_input"])
def test_data_that_fails_in_mid_run_loses_no_step(job, tmp_path, section):
    text = shutil.copy(TEXT, tmp_path / "text.txt")
    failing = job(EVALUATED, **{f"{section}__data_dir": str(text)})
    flags = ["--max_steps=1000000", "--eval_frequency=5"]
    with failing.start(*flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        next(line for line in process.stdout if "Step=3," in line)
        text.write_bytes(b"")
        assert "became shorter" in process.communicate()[1]
    assert process.returncode == 1
    assert failing.saved_steps() == failing.column("step")[-1:]


def test_evaluations_may_run_side_by_side(job):
    done = job(EVALUATED).run()
    report = done.json("compile_report.json")
    processes = [done.start("-m", "eval", stdout=subprocess.DEVNULL) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(done.metrics("eval")) == 9 and done.json("compile_report.json") == report


def test_a_rerun_without_checkpoints_keeps_the_earlier_metrics(job):
    done = job().run("--checkpoint_steps=0")
    earlier = (done.dir / "metrics.jsonl").read_text()
    assert done.run("--checkpoint_steps=0").column("step") == [1, 2, 3, 4, 5, 6]
    assert next(done.dir.glob("replaced/*/metrics.jsonl")).read_text() == earlier


def test_moments_that_start_afresh_get_their_full_correction(job):
    done = job(MLP).run("--set", "optimizer.optimizer_type=SGD", "--max_steps=50")
    done.run("--max_steps=51", "--disable_strict_checkpoint_loading")
    change = done.tensors(51)["model/head/bias"] - done.tensors(50)["model/head/bias"]
    np.testing.assert_allclose(np.abs(change), 0.01, rtol=0.05)  # Adam's first step is the rate


def test_a_second_training_in_one_folder_is_refused(job):
    busy = job()
    with busy.start("--max_steps=1000000", stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if "Step=" in line)
        message = busy.run(status=None).last
        process.kill()
    assert message.returncode == 2 and "another trainhost is training here" in message.stderr
    assert f"process {process.pid} on " in message.stderr
    busy.run()


def test_model_dirs_own_checkpoint_wins_over_checkpoint_path(job):
    source = job().run()
    flags = ["--checkpoint_path", source.dir, "--load_checkpoint_states=model"]
    tuned = job().run(*flags, "--max_steps=2", "--save_initial_checkpoint")
    start = tuned.tensors(0)
    for name, value in source.tensors().items():
        assert (start[name] == (0 if name.startswith("optimizer/") else value)).all()
    tuned.run(*flags, "--max_steps=4")
    assert "applies only to a first start" in tuned.last.stdout
    assert tuned.bits() == job().run(*flags, "--max_steps=4").bits()


def test_checkpoint_path_goes_on_from_all_of_its_state(job):
    source = job().run()
    assert "already at step 6" in job().refused("--checkpoint_path", source.checkpoint())
    moved = job().run("--checkpoint_path", source.checkpoint(), "--max_steps=9")
    bits = moved.bits()
    del bits["asset/start"]
    assert bits == source.run("--max_steps=9").bits()


def test_each_state_loads_by_itself(job):
    changes = {"optimizer__warmup": 100, "runconfig__max_steps": None, "runconfig__num_steps": 6}
    source = job(**changes).run()

    def first_line(states):
        flags = ["--checkpoint_path", source.dir, "--load_checkpoint_states", states]
        return job(**changes).run(*flags).metrics()[0]

    alone, following = first_line("model"), first_line("all")
    assert (alone["step"], alone["lr"], following["step"]) == (1, 0, 7)
    assert first_line("model,lr_scheduler")["lr"] == following["lr"] > 0
    assert first_line("model,global_step")["loss"] != following["loss"]
    assert first_line("model,global_step,dataloader")["loss"] == following["loss"]


def test_a_fresh_start_keeps_what_it_replaces(job):
    done = job().run("--checkpoint_steps=2")
    old = done.checkpoint(6).read_bytes()
    fresh = ["--autoload_last_checkpoint=false", "--max_steps=3"]
    assert done.run(*fresh, "--checkpoint_path", done.checkpoint(2)).saved_steps() == [2, 3]
    assert next(done.dir.glob("replaced/*/checkpoint_6.mdl")).read_bytes() == old
    assert done.run(*fresh).saved_steps() == [3]
    assert done.column("step") == [1, 2, 3]


@pytest.mark.parametrize("autoload", ["true", "false"])
@pytest.mark.parametrize(
    "change", ["model.num_heads=4", "model.hidden_size=32", "train_input.data_subset=0-0.9"]
)
def test_another_job_in_the_same_folder_is_refused(job, change, autoload):
    done = job().run()
    before = done.files()
    message = done.refused("--set", change, "--autoload_last_checkpoint", autoload)
    assert "-o" in message and "--checkpoint_path" in message
    assert done.files() == before


def test_an_mlp_of_another_shape_is_refused(job):
    message = job(MLP).run().refused("--set", "model.hidden_size=5")
    assert "model/layer/0/weight is F32 [12, 784] there, and F32 [5, 784] here" in message


def test_data_is_known_by_content_and_not_by_path(job, tmp_path):
    copy = shutil.copy(TEXT, tmp_path / "moved.txt")
    done = job().run().run("--max_steps=7", "--set", f"train_input.data_dir={copy}")
    copy.write_bytes(TEXT.read_bytes().replace(b"make", b"Make", 1))
    assert "other data" in done.refused("--max_steps=8", "--set", f"train_input.data_dir={copy}")


def without(done, name):
    tensors = done.tensors()
    with safe_open(done.checkpoint(), "np") as file:
        metadata = file.metadata()
    del tensors[name]
    save_file(tensors, done.checkpoint(), metadata)


def test_a_checkpoint_that_lacks_an_entry_names_it(job):
    done, name = job().run(), "optimizer/block/1/ffn/up/bias/variance"
    without(done, name)
    assert f"lacks {name}" in trainhost("inspect", done.dir, status=2).stderr
    assert f"lacks {name}" in done.refused("--max_steps=7")
    assert name in done.run("--max_steps=7", "--disable_strict_checkpoint_loading").last.stderr


def restamped(done, **changes):
    """With the checksum that docs/internals/formats.md describes."""
    with safe_open(done.checkpoint(), "np") as file:
        entries = file.metadata() | changes
    del entries["metadata_checksum"]
    total = sum(xxh3(value.encode(), xxh3(key.encode())) for key, value in entries.items())
    entries["metadata_checksum"] = f"{total % 2**64:016x}"
    save_file(done.tensors(), done.checkpoint(), entries)
    return done


def test_another_release_loads_with_a_note_and_a_newer_format_is_refused(job):
    done = restamped(job().run(), trainhost_version="9.9\x1b[2J")
    assert "written by trainhost 9.9?[2J" in trainhost("inspect", done.dir).stdout
    assert "trainhost 9.9?[2J wrote it" in done.run("--max_steps=7").last.stdout
    before = restamped(done, trainhost_format="3").files()
    message = done.refused("--max_steps=8")
    assert "it has format 3" in message and "reads format 2" in message and done.files() == before


def test_a_best_of_a_newer_format_is_refused_too(job):
    done = job(EVALUATED, runconfig__best_metric="loss").run()
    newest = done.checkpoint().read_bytes()
    restamped(done, trainhost_format="3").checkpoint().rename(done.dir / "checkpoint_best.mdl")
    done.checkpoint(6).write_bytes(newest)
    before = done.files()
    assert "it has format 3" in done.refused("--max_steps=8") and done.files() == before


def test_no_flag_is_advised_for_a_weight_of_another_shape(job):
    message = job(model__filter_size=40).refused("--checkpoint_path", job().run().dir)
    assert "cannot change its shape" in message and "--disable_strict" not in message


def test_frozen_weights_are_never_sought_outside_the_folder(job):
    done = restamped(job().run(), frozen="../frozen_0123456789abcdef.safetensors")
    assert "its metadata is wrong for frozen" in trainhost("inspect", done.dir, status=2).stderr


def test_a_lenient_load_grows_a_model(job):
    source = job().run()
    deeper = job(model__num_hidden_layers=3, runconfig__checkpoint_path=str(source.dir))
    flags = ["--load_checkpoint_states=model", "--save_initial_checkpoint"]
    assert "lacks model/block/2/" in deeper.refused(*flags)
    start = deeper.run(*flags, "--disable_strict_checkpoint_loading").bits(0)
    assert start["model/embedding/tokens"] == source.bits()["model/embedding/tokens"]
    assert deeper.tensors(0)["model/block/2/ffn/up/weight"].std() > 0.01


def test_inspect_lists_a_checkpoint_and_finds_any_damage(job):
    path = job().run().checkpoint()
    listing = trainhost("inspect", path).stdout
    for fact in ("format:       1", "6 of 6", "fingerprint", "[256, 16]", "hidden_size: 16"):
        assert fact in listing
    sound, dice = path.read_bytes(), random.Random(0)
    header = 8 + int.from_bytes(sound[:8], "little")
    for attempt in range(60):
        place = dice.randrange(header if attempt % 3 else len(sound))
        flipped = bytes([sound[place] ^ 1 << dice.randrange(8)])
        path.write_bytes(sound[:place] + (flipped + sound[place + 1 :] if attempt % 10 else b""))
        assert "damaged" in trainhost("inspect", path, status=2).stderr


def test_a_resume_passes_over_a_damaged_checkpoint(job):
    done = job().run("--checkpoint_steps=3")
    expected = done.bits()
    done.checkpoint(6).write_bytes(b"junk")
    assert "trying the checkpoint before it" in done.run().last.stderr
    assert done.bits() == expected
    for step in (3, 6):
        done.checkpoint(step).write_bytes(b"junk")
    before = done.files()
    assert "no other checkpoint there is good" in done.refused()
    assert done.files() == before


@pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
def test_a_nan_on_an_unlogged_step_is_named_and_never_saved(job, backend):
    rates = [
        {"scheduler": "Constant", "learning_rate": rate, "total_iters": 4} for rate in (0, 1e30)
    ]
    bad = job(optimizer__learning_rate=rates)
    flags = ["--max_steps=50", "--log_steps=50", "--checkpoint_steps=4", "--backend", backend]
    assert "step 6: the loss is NaN" in bad.refused(*flags, status=1)
    assert bad.saved_steps() == [4]


def test_weights_that_overflow_in_the_last_update_are_not_saved(job):
    bad = job(optimizer__learning_rate=1e39)
    assert "step 1 left a NaN or infinity" in bad.refused("--max_steps=1", status=1)
    assert not list(bad.dir.glob("checkpoint*"))


def test_eval_takes_the_newest_unless_the_folder_is_named_for_its_best(job):
    keys = {"runconfig__best_metric": "loss", "runconfig__eval_frequency": 2}
    done = job(EVALUATED, optimizer__learning_rate=1e-30, **keys).run()
    newest = done.run("--mode=eval").metrics("eval")[-1]
    best = done.run("--mode=eval", "--checkpoint_path", done.dir).metrics("eval")[-1]
    assert best["weights"].endswith("checkpoint_best.mdl")
    assert best["step"] < newest["step"] == done.saved_steps()[-1]
