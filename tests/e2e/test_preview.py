"""trainhost preview, and the sample that a run logs."""

import bisect

import numpy as np
import pytest
from harness import GPT, MLP, TEXT, fixture_plugin, previewed, trainhost
from test_table import BERT, job_on


def shown(done, *flags, **options):
    return trainhost("preview", "--params", done.file, *flags, **options)


def test_it_shows_the_samples_that_a_run_is_given(job):
    done = job(train_input__shuffle=False).run("--save_stream=1")
    samples = previewed(done, "--rows=5")
    assert [sample["row"] for sample in samples] == list(range(5))
    assert [sample["ids"][:-1] for sample in samples] == done.stream("input_ids")[0].tolist()
    assert [sample["ids"][1:] for sample in samples] == done.stream("labels")[0].tolist()
    assert samples[1]["text"] == TEXT.read_text()[8:17] and samples[1]["learned"] == [0] + [1] * 8


def test_berts_masked_words_are_marked(job):
    params = BERT | {"model": BERT["model"] | {"name": "bert"}}
    done = job(params, train_input__data_dir=str(TEXT), train_input__max_sequence_length=16).run()
    samples = previewed(done, "--rows=3")
    assert np.array_equal([s["ids"] for s in samples], done.stream("input_ids")[0][:3])
    assert np.array_equal([s["learned"] for s in samples], done.stream("masked_lm_mask")[0][:3])


def test_it_needs_no_optimizer_length_or_whole_batch_and_writes_no_run(job, tmp_path):
    done = job({"model": GPT["model"], "train_input": GPT["train_input"] | {"batch_size": 9999}})
    assert shown(done, cwd=tmp_path).stdout.count("── Row ") == 5
    assert not (tmp_path / "model_dir").exists()


def test_users_text_cannot_steer_the_terminal_and_a_run_logs_it_alike(job, tmp_path):
    (tmp_path / "a.txt").write_bytes("a\x1b[2J\x9b\té".encode() * 20)
    done = job(train_input__data_dir=str(tmp_path / "a.txt"))
    first = "9 tokens, of which the 8 in ⟦ ⟧ are learned\na⟦\\x1B[2J\\x9B\\t\ufffd⟧\n"
    assert shown(done, "--rows", 1).stdout == f"── Row 0: {first}\n"
    assert f"train_input: the first sample has {first}" in done.run().last.stdout


def test_the_log_has_both_ends_of_a_long_sample(job, tmp_path):
    (tmp_path / "a.txt").write_text("<start" + "é" * 1494 + "finish>")
    done = job(train_input__data_dir=str(tmp_path / "a.txt"), model__max_position_embeddings=3000)
    log = done.run("--batch_size=1", "--max_steps=1").last.stdout
    assert "<⟦starté" in log and "éfinish>⟧" in log and "\ufffd" not in log and log.count("é") < 900


def test_what_it_cannot_show_is_refused(job):
    assert "cannot show its samples" in shown(job(MLP), status=2).stderr
    assert "No such file" in shown(job(train_input__data_dir="absent"), status=2).stderr
    assert "--rows" in shown(job(), "--rows=-1", status=2).stderr


@pytest.mark.slow  # the sanitizers have an allocator of their own
def test_a_sample_is_shown_whole_or_not_at_all_when_an_allocation_fails(tmp_path):
    done = job_on(tmp_path, "text,label\na,good\nb,bad\n")
    whole = shown(done, "--json", "--rows=1").stdout

    def starved(nth):
        env = {"LD_PRELOAD": fixture_plugin("starve"), "TEST_STARVE": nth}
        return shown(done, "--json", "--rows=1", env=env, status=None)

    count = bisect.bisect(
        range(1, 1 << 16), False, key=lambda n: "starved" not in starved(n).stderr
    )
    assert count > 60 and '"target"' in whole
    for nth in range(count - 60, count + 1):
        broken = starved(nth)
        assert broken.returncode == 1 or broken.stdout == whole, nth


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"text": "a"}\n' * 2), ("a.json", '{"text": "a"}'), ("a.csv", "a,b\n1,2\n")],
)
def test_a_data_file_is_told_from_params(tmp_path, name, content):
    for file, is_data in (tmp_path / name, True), (tmp_path / "params.yaml", False):
        file.write_text(content)
        assert ("takes a params file" in trainhost("preview", file, status=2).stderr) == is_data
