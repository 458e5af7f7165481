"""Tokenized text, the token cache, and files of ready tokens."""

import gzip
import os
import random
import struct
import subprocess

import numpy as np
import pytest
import zstandard
from chats import END, VOCABULARY, lines, save_tokenizer
from harness import GPT, TEXT, trainhost
from tokenizers import Tokenizer, models, normalizers, trainers

DOCUMENTS = [{"text": f"{n} and é{n * n}\nmake {n + n * n}.", "id": 2**70} for n in range(40)]
CLEAN = lines(DOCUMENTS)
DATA = {"shuffle": False, "drop_last": False, "batch_size": 64}


@pytest.fixture
def tokenizer(tmp_path):
    return save_tokenizer(tmp_path / "tokenizer")


@pytest.fixture
def over(job, tmp_path, tokenizer):
    """A job over one file."""

    def make(name, content, **keys):
        (tmp_path / name).write_bytes(content)
        data = {"data_dir": str(tmp_path / name), "tokenizer": str(tmp_path / "tokenizer")}
        return job(GPT | {"train_input": DATA | data | keys})

    return make


def stream_of(done, *flags, **options):
    done.run("--num_epochs=1", "--max_steps=9999", "--save_stream=9999", *flags, **options)
    return np.concatenate(done.stream("input_ids")).ravel().tolist()


def windowed(ids):
    return list(ids[: (len(ids) - 1) // 8 * 8])


def cached(tmp_path):
    return sorted((tmp_path / "cache").rglob("*.tokens*"))


def two_parts(pack):
    return pack(CLEAN.encode()[:99]) + pack(CLEAN.encode()[99:])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.jsonl", CLEAN.encode()),
        ("no-suffix", CLEAN.encode()),
        ("windows.jsonl", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("loose.jsonl", ("\n" + CLEAN.replace("\n", " \n\t\n")).rstrip().encode()),
        ("wide.jsonl", CLEAN.encode("utf-16")),
        ("wider.jsonl", CLEAN.encode("utf-32")),
        ("members.jsonl.gz", two_parts(gzip.compress)),
        ("frames.jsonl.zst", two_parts(zstandard.compress)),
        ("wide.json.gz", gzip.compress(("\ufeff" + CLEAN).encode("utf-16-be"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_document_is_followed_by_the_end_token(over, tokenizer, name, content):
    ids = [id for row in DOCUMENTS for id in [*tokenizer.encode(row["text"]).ids, END]]
    assert stream_of(over(name, content)) == windowed(ids)


def test_documents_of_bytes_end_with_nul(over):
    done = over("rows.jsonl", b'{"body": "0123456"}\n' * 4, tokenizer="bytes", text_key="body")
    assert bytes(stream_of(done)) == b"0123456\0" * 3


@pytest.mark.parametrize("tokenizer_key", ["bytes", None])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_not_text(over, tokenizer, tokenizer_key, encoding):
    text = "é" + TEXT.read_text()
    done = over("a.txt", text.encode(encoding), **({"tokenizer": "bytes"} if tokenizer_key else {}))
    assert stream_of(done) == windowed(
        text.encode() if tokenizer_key else tokenizer.encode(text).ids
    )


def test_crlf_in_plain_text_is_named_and_other_encodings_refused(over):
    assert "CRLF" in over("a.txt", b"one line\r\n" * 99, batch_size=2).run().last.stderr
    message = over("b.txt", ("a line\n" * 50000 + "café").encode("cp1252")).refused()
    assert "b.txt:50001: the byte 0xE9 is not UTF-8" in message


@pytest.mark.parametrize("shape", ["byte-level", "merges across spaces"])
def test_a_large_text_has_the_ids_of_the_whole_on_any_threads(over, tmp_path, tokenizer, shape):
    dice = random.Random(0)
    words = ["and", "make", "12", "é", "中文", " ", "\n", "\n\n", "'s", "<|im_end|>", " and "]
    text = "".join(dice.choice(words) + dice.choice(["", " "]) for _ in range(200000))
    if shape != "byte-level":
        tokenizer = Tokenizer(models.BPE())
        steps = [normalizers.Prepend("_"), normalizers.Replace(" ", "_")]
        tokenizer.normalizer = normalizers.Sequence(steps)
        trainer = trainers.BpeTrainer(vocab_size=99, show_progress=False)
        tokenizer.train_from_iterator([text[n : n + 99] for n in range(0, 9999, 99)], trainer)
        tokenizer.save(str(tmp_path / "tokenizer" / "tokenizer.json"))
    expected = tokenizer.encode(text).ids
    for threads in (1, 3):
        done = over("large.txt", text.encode(), cache_dir=str(tmp_path / str(threads)))
        done.run("--validate_only", env={"OMP_NUM_THREADS": threads})
        (cache,) = (tmp_path / str(threads)).iterdir()
        assert (
            np.fromfile(cache, "u2" if shape == "byte-level" else "u1", offset=40).tolist()
            == expected
        )


def test_the_cache_is_made_once_and_notices_any_change(over, tmp_path):
    def tokenizes(content, **keys):
        done = over("a.jsonl", content.encode(), **keys)
        os.utime(tmp_path / "a.jsonl", (1, 1))
        return "Tokenized" in done.run("--validate_only").last.stdout

    assert tokenizes(CLEAN) and not tokenizes(CLEAN, data_subset="0.1-1", max_sequence_length=4)
    assert tokenizes(CLEAN.replace("make", "take"))
    definition = tmp_path / "tokenizer" / "tokenizer.json"
    definition.write_text(definition.read_text().replace('space": false', 'space": true'))
    assert tokenizes(CLEAN)
    (tmp_path / "tokenizer" / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    assert tokenizes(CLEAN) and not tokenizes(CLEAN)


@pytest.mark.parametrize("spoil", [lambda data: data[:-2], lambda data: data[:-1] + b"\1"])
def test_a_damaged_cache_is_made_again(over, tmp_path, spoil):
    expected = stream_of(over("a.jsonl", CLEAN.encode()))
    (cache,) = cached(tmp_path)
    cache.write_bytes(spoil(cache.read_bytes()))
    again = over("a.jsonl", CLEAN.encode())
    assert stream_of(again) == expected and "damaged" in again.last.stderr


def test_runs_that_start_together_tokenize_once_and_leave_the_data_alone(over, tmp_path):
    (tmp_path / "data").mkdir()
    jobs = [over("data/a.jsonl", CLEAN.encode() * 500) for _ in range(3)]
    runs = [each.start("--validate_only", stdout=subprocess.PIPE) for each in jobs]
    assert sum("Tokenized" in run.communicate()[0] for run in runs) == 1
    assert [run.returncode for run in runs] == [0] * 3
    assert len(cached(tmp_path)) == 1 and os.listdir(tmp_path / "data") == ["a.jsonl"]


def test_without_a_home_the_cache_is_in_model_dir(over):
    done = over("a.jsonl", CLEAN.encode())
    stream_of(done, env={"XDG_CACHE_HOME": "/dev/null/cache"})
    assert len(list(done.dir.glob("tokens/*.tokens"))) == 1


def test_a_checkpoint_carries_its_tokenizer(over, tmp_path, tokenizer):
    done, whole = (over("a.txt", TEXT.read_bytes(), batch_size=2) for _ in range(2))
    whole.run()
    done.run("--max_steps=3")
    (tmp_path / "tokenizer").rename(tmp_path / "gone")
    assert done.run().bits() == whole.bits()
    assert done.tensors()["model/embedding/tokens"].shape[0] == VOCABULARY
    flags = ["--prompt", "3 and", "--max_tokens", 9, "--temperature", 0]
    own = trainhost("generate", done.dir, *flags).stdout
    assert own == trainhost("generate", done.dir, *flags, "--tokenizer", tmp_path / "gone").stdout
    assert own != trainhost("generate", done.dir, *flags, "--tokenizer", "bytes").stdout


IDS = np.random.default_rng(0).integers(0, VOCABULARY, 201)
READY = {"data_processor": "TokenDataProcessor"}


def llmc(magic, version, dtype):
    return struct.pack("<3i1012x", magic, version, len(IDS)) + IDS.astype(dtype).tobytes()


def npy(array, tmp_path):
    np.save(tmp_path / "array.npy", array)
    return (tmp_path / "array.npy").read_bytes()


@pytest.mark.parametrize("form", ["nanogpt", "wide", "gpt2", "llama3", "u2", "i2", "i4", "i8"])
def test_ready_tokens_are_read_as_they_are(over, tmp_path, form):
    content = {
        "nanogpt": IDS.astype("u2").tobytes(),
        "wide": IDS.astype("u4").tobytes(),
        "gpt2": llmc(20240520, 1, "u2"),
        "llama3": llmc(20240801, 7, "u4"),
    }.get(form) or npy(IDS.astype(form).reshape(3, -1), tmp_path)
    done = over("ids.bin", content, **READY, dtype="uint32" if form == "wide" else None)
    assert stream_of(done) == windowed(IDS.tolist())


def test_a_folder_gives_its_token_files_alone(over, tmp_path):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards" / "meta.pkl").write_bytes(b"not tokens")
    np.save(tmp_path / "shards" / "b.npy", IDS[99:])
    done = over("shards/a.bin", IDS[:99].astype("u2").tobytes(), **READY, tokenizer=None)
    assert stream_of(done, "--set", f"train_input.data_dir={tmp_path}/shards") == windowed(IDS)
    assert len(done.tensors()["model/embedding/tokens"]) == 50257


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.bin", lambda _: IDS.astype("u2").tobytes()[:-1], "cut short"),
        ("a.bin", lambda _: llmc(20240520, 1, "u2")[:-2], "cut short"),
        ("a.bin", lambda _: llmc(20240520, 2, "u2"), "version 2"),
        ("a.bin", lambda _: IDS.astype("u4").tobytes(), "set dtype to uint32"),
        ("a.txt", lambda _: TEXT.read_bytes(), "TextDataProcessor"),
        ("a.npy", lambda at: npy(IDS, at)[:-8], "cut short"),
        ("a.npy", lambda at: npy(IDS.astype("f4"), at), "<f4"),
        ("a.npy", lambda at: npy(IDS.astype(">i4"), at), ">i4"),
        ("a.npy", lambda at: npy(IDS.reshape(3, -1).T, at), "Fortran"),
        ("a.npy", lambda at: npy(np.append(IDS, 300), at), "index 201 of its tokens: token id 300"),
        ("a.npy", lambda at: npy(np.append(IDS, -100).astype("i2"), at), "negative"),
        ("a.npy", lambda at: npy(np.append(IDS, 2**32), at), "too large"),
    ],
)
def test_bad_token_files_are_named(over, tmp_path, name, make, cause):
    message = over(name, make(tmp_path), **READY).refused()
    assert name in message and cause in message


def test_mutated_token_files_never_crash(over, tmp_path):
    dice, good = random.Random(1), npy(IDS.reshape(3, -1), tmp_path)
    for _ in range(40):
        content = bytearray(good[: dice.choice([7, 12, 70, len(good)])])
        content[dice.randrange(min(128, len(content)))] = dice.choice(b"\0\xff(),'9 ")
        done = over("a.npy", content, **READY, batch_size=2).run("--validate_only", status=None)
        assert done.last.returncode in (0, 2)


def test_a_cache_inside_the_data_is_not_data(over, tmp_path):
    (tmp_path / "data").mkdir()
    keys = {"data_dir": str(tmp_path / "data"), "cache_dir": str(tmp_path / "data" / "cache")}
    done = over("data/a.jsonl", CLEAN.encode(), batch_size=2, **keys)
    assert done.run("--max_steps=3").run().saved_steps() == [3, 6]
