"""The limits of docs/reference/limits.md, and data that is larger than memory or than 32 bits."""

import json
import struct

import numpy as np
import pytest
import zstandard
from chats import save_tokenizer
from harness import GPT, trainhost
from test_squad import QA
from test_table import BERT, job_on, labels, log, texts

MIB = 1 << 20
DEEP = "[" * 2049 + "]" * 2049


def sparse(path, size, head=b""):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
    return path


def refusal(*arguments, status=2, **options):
    message = trainhost(*arguments, status=status, input="", **options).stderr
    assert message.count("\n") == 1, message
    return message


@pytest.mark.parametrize(
    "name", ["tokenizer.json", "vocab.txt", "tokenizer_config.json", "chat_template.jinja"]
)
def test_a_tokenizers_file_has_a_largest_size(tmp_path, name):
    (tmp_path / "vocab.txt").write_text("[UNK]\n")
    sparse(tmp_path / name, 256 * MIB + 1)
    assert f"{name}: is over 256 MiB" in refusal("tokenize", "--tokenizer", tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (('"version"', f'"deep": {DEEP}, "version"'), "maximum parsing depth"),
        (('"!": ', '"!": 16777216, "other": '), "a whole number under 16777216"),
        (
            ('"normalizer": null', '"normalizer": {"type": "Sequence", "normalizers": [%s]}'),
            "more than 32 steps",
        ),
    ],
    ids=["depth", "ids", "steps"],
)
def test_a_tokenizer_has_limits(tmp_path, change, cause):
    save_tokenizer(tmp_path)
    path, steps = tmp_path / "tokenizer.json", ",".join(['{"type": "NFC"}'] * 33)
    path.write_text(path.read_text().replace(change[0], change[1].replace("%s", steps), 1))
    assert cause in refusal("tokenize", "--tokenizer", path)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("x" * (MIB + 1), "is over 1 MiB"),
        ("{{" + "(" * 1001 + "1" + ")" * 1001 + "}}", "nested more than 1000 deep"),
        ("{{ 'x' * 999999999999 }}", "too much time or memory"),
    ],
    ids=["size", "depth", "work"],
)
def test_a_chat_template_has_limits(job, tmp_path, template, cause):
    (tmp_path / "template").write_text(template)
    (tmp_path / "chats.jsonl").write_text('{"prompt": "a", "completion": "b"}\n')
    data = {"data_processor": "ChatDataProcessor", "chat_template": "template", "batch_size": 1}
    assert cause in job(GPT | {"train_input": data | {"data_dir": "chats.jsonl"}}).refused(
        cwd=tmp_path
    )


def test_a_safetensors_header_has_limits(tmp_path):
    path = sparse(tmp_path / "a.mdl", 101_000_000, struct.pack("<Q", 100_000_001))
    assert "limit of 100 MB" in refusal("inspect", path, status=None)
    entry = {"dtype": "U8", "shape": [1] * 7, "data_offsets": [0, 1]}
    for header, cause in ((DEEP, "not JSON"), (json.dumps({"a": entry}), "more than 6 axes")):
        path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"x")
        assert cause in refusal("inspect", path, status=None)


def test_a_published_models_config_has_limits(tmp_path):
    sparse(tmp_path / "config.json", 256 * MIB + 1)
    assert "config.json: is over 256 MiB" in refusal("inspect", tmp_path)
    (tmp_path / "config.json").write_text(DEEP)
    assert "maximum parsing depth" in refusal("inspect", tmp_path)


@pytest.mark.parametrize("backend", ["hpu", "wse"])
def test_a_description_has_the_limits_of_params(job, tmp_path, backend):
    flags = ["--backend", backend, "--compile_only", f"--set={backend}.device={tmp_path / 'a'}"]
    sparse(tmp_path / "a", MIB + 1)
    assert "a: is over 1 MiB" in job().refused(*flags)
    (tmp_path / "a").write_text("[" * 40 + "]" * 40)
    assert "a:1: nested more than 32 deep" in job().refused(*flags)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n" * (MIB + 1), "hosts: is over 1 MiB"),
        ("".join(f"{n}.invalid\n" for n in range(16385)), "hosts:16385: more than 16384 hosts"),
    ],
    ids=["size", "hosts"],
)
def test_a_host_list_has_limits(tmp_path, content, cause):
    # The last line is refused in any case, so no host is ever looked up.
    (tmp_path / "hosts").write_text(content + "-\n")
    assert cause in refusal("launch", "--hostfile", "hosts", "true", cwd=tmp_path)


def test_a_row_of_json_has_a_greatest_depth(job, tmp_path):
    (tmp_path / "a.jsonl").write_text(f'{{"text": {DEEP}}}\n')
    for params in (GPT, BERT, QA):
        message = job(params, train_input__data_dir=str(tmp_path / "a.jsonl")).refused()
        assert "maximum parsing depth" in message


def test_a_file_of_questions_has_a_largest_size(job, tmp_path):
    path = sparse(tmp_path / "a.json", 1024 * MIB + 1)
    assert "a.json: is over 1 GiB" in job(QA, train_input__data_dir=str(path)).refused()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.jsonl.zst", "the row is over"), ("a.txt.zst", "no word ends in the next")],
)
def test_a_line_of_text_has_a_largest_size(job, tmp_path, name, cause):
    save_tokenizer(tmp_path / "tokenizer")
    (tmp_path / name).write_bytes(zstandard.compress(b"x" * MIB) * 9999)
    done = job(train_input__data_dir=name, train_input__tokenizer="tokenizer")
    assert f"{name}:1: {cause} 256 MiB" in done.refused(cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{}", ":3: the row is over 16 MiB"),
        ('"{}', "does not end with the matching one within 16 MiB"),
    ],
)
def test_a_row_of_a_table_has_a_largest_size(tmp_path, row, cause):
    long = ("x" * 1023 + ("\n" if '"' in row else "x")) * (21 << 10)
    assert cause in job_on(tmp_path, f"text,label\na,no\n{row.format(long)},yes\n").refused()


@pytest.mark.slow
def test_a_row_of_the_zoos_csv_has_a_largest_size(job, tmp_path):
    sparse(tmp_path / "a.csv", 17 * MIB)
    (tmp_path / "meta.dat").write_text("a.csv 1\n")
    done = job(QA, train_input__data_processor="BertQADataProcessor", model__vocab_size=9)
    assert "a.csv:1: the row is over 16 MiB" in done.refused("--train_input.data_dir", tmp_path)


@pytest.mark.full
def test_tokens_past_32_bits_are_the_right_ones(job, tmp_path):
    count, last = 5_000_000_000, np.arange(500, dtype="<u2")
    path = sparse(tmp_path / "a.bin", 2 * (count - len(last)))
    with path.open("ab") as file:
        file.write(last.tobytes())
    data = {"data_processor": "TokenDataProcessor", "data_dir": str(path), "shuffle": False}
    data |= {"data_subset": "0.9999999-1.0", "batch_size": 62}
    done = job(GPT | {"train_input": data}, model__vocab_size=500).run("--save_stream=1")
    assert done.stream("labels")[0].ravel().tolist() == last[1:497].tolist()


def peak_mib(done):
    return done.json("performance/performance.json")["peak_bytes"] / MIB


@pytest.mark.slow
def test_a_large_table_is_read_rightly_in_the_memory_of_a_smaller_one(tmp_path):
    """Only its last row shows that it has quotes, and that it is not UTF-8."""

    def run(count):
        rows = "".join(f"{n} {'x' * 60}\t{n % 3}\r\n" for n in range(count - 1))
        content = f'text\tlabel\r\n{rows}"{count - 1} é\r\n""x"""\t0\r\n'.encode("cp1252")
        done = job_on(tmp_path, content, name=f"rows{count}", shuffle=True, encoding="cp1252").run()
        assert f"has {count:,} rows" in log(done)
        assert [int(text.split()[0]) % 3 for text in texts(done)] == np.ravel(labels(done)).tolist()
        return peak_mib(done)

    assert run(800_000) < run(320_000) + 4


@pytest.mark.slow
def test_many_chats_are_read_rightly_in_the_memory_of_fewer(job, tmp_path):
    def run(count):
        rows = (f'{{"prompt": "{n}=", "completion": "{n % 7}"}}\n' for n in range(count))
        (tmp_path / "a.jsonl").write_text("".join(rows))
        data = {"data_processor": "ChatDataProcessor", "data_dir": "a.jsonl", "batch_size": 64}
        done = job(GPT | {"train_input": data}, model__max_position_embeddings=16)
        done.run("--save_stream=1", cwd=tmp_path, env={"OMP_NUM_THREADS": 1})
        for ids in done.stream("input_ids")[0]:
            number, answer = bytes(ids.tolist()).rstrip(b"\0").split(b"=")
            assert int(number) % 7 == int(answer)
        return peak_mib(done)

    assert run(210_000) < run(70_000) + 3


@pytest.mark.slow
def test_no_room_for_the_rows_is_named(tmp_path):
    done = job_on(tmp_path, "text,label\n" + f"{'x' * 999},no\nb,yes\n" * 2000)
    assert "set TMPDIR" in done.refused(status=1, env={"TMPDIR": tmp_path / "absent"})
