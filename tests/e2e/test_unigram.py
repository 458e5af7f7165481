"""Unigram's ids and offsets, and SentencePiece's stages, against Hugging Face's `tokenizers`."""

import base64
import collections
import functools
import itertools
import json
import math
import random
import struct
import subprocess
import unicodedata

import pytest
import test_tokenizers as bpe
from harness import GPT, TRAINHOST, previewed, trainhost
from test_tokenizers import (
    kind,
    metaspace,
    normalizers,
    pre_tokenizers,
    random_text,
    refusal,
    replace,
    token,
    write,
)
from test_wordpiece import assert_agrees, assert_locates

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
RULES = {
    c: unicodedata.normalize("NFKC", c) for c in "ª¨½ﬁ™…\u2003\u3000\u212b\u0958\uff0c\U0001d400"
}
RULES |= dict.fromkeys("\t\n\r\u200b\u200d\ufeff▁", " ") | dict.fromkeys("\x01\x1c\x7f", "")
RULES |= {"e\u0301": "é", "a\u0323": "ạ", "a\u0323\u0307": "?", "\u1100\u1161": "가"}
MORE = [*RULES, *SPECIAL, "<mask>", "\u0301", "\u0600", "©", "☃☃", "0000", "....", "\u1680"]


def blob(rules):
    """SentencePiece's charsmap: a double-array trie, here with 256 units for each node."""
    units, texts, blocks = [256 << 10, *[0] * 511], b"", {b"": 256}
    for key, text in sorted((key.encode(), text) for key, text in rules.items()):
        for start in (key[:end] for end in range(1, len(key) + 1)):
            place = blocks[start[:-1]] ^ start[-1]
            if start not in blocks:
                blocks[start] = len(units)
                units[place] = (place ^ len(units)) << 10 | start[-1]
                units += [0] * 256
        units[place] |= 0x100
        units[blocks[key]] = 1 << 31 | len(texts)
        texts += text.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


def precompiled(data=None):
    data = blob(RULES) if data is None else data
    return kind("Precompiled", precompiled_charsmap=base64.b64encode(data).decode())


@functools.cache
def pieces():
    """Scores are float32, as SentencePiece's are, and many are equal."""
    text = ("".join(bpe.WORDS[:1500]) + "".join(bpe.PITFALLS + MORE[:-4]) * 3).replace(" ", "▁")
    counts = collections.Counter(text[i : i + n] for n in range(1, 6) for i in range(len(text)))
    scores = {piece: math.log(count / len(text)) for piece, count in counts.most_common(2500)}
    scores |= {"0": -7.1, "00": -8.3, "000": -9.9, ".": -3.3, "..": -6.1, "...": -9.7}
    return [
        [piece, *struct.unpack("f", struct.pack("f", s))]
        for piece, s in scores.items()
        if piece not in SPECIAL
    ]


def unigram(pre_tokenizer=None, normalizer=None, extra=(), **model):
    vocab = [[text, 0.0] for text in [*SPECIAL, *extra]] + pieces()
    ids = {text: i for i, (text, _) in enumerate(vocab)}
    added = [token(text, id=ids[text]) for text in SPECIAL]
    return {
        "added_tokens": [*added, token("<mask>", id=len(vocab), lstrip=True)],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": kind("Unigram", unk_id=3, vocab=vocab) | model,
    }


def split_then(step):
    return pre_tokenizers(kind("WhitespaceSplit"), step)


STRIP = kind("Strip", strip_left=True, strip_right=True)
USUAL = metaspace("always", True)
FAMILIES = {
    "xlm-roberta": lambda: unigram(split_then(USUAL), precompiled()),
    "deberta-v3": lambda: unigram(
        USUAL, normalizers(STRIP, precompiled(), replace(" {2,}", " ", "Regex"))
    ),
    "byte fallback": lambda: unigram(USUAL, extra=BYTES, byte_fallback=True),
    "some bytes": lambda: unigram(USUAL, extra=BYTES[:0xE4], byte_fallback=True),
    "mapped ascii": lambda: unigram(USUAL, precompiled(blob(RULES | {"T": "t", "e": "ee"}))),
    "no stages": unigram,
}
STARTS = ["", " ", "a", "  a ", "▁a▁ ▁▁b", "<s>a</s> b", "\x01", "\x01\x01ab c", "ﬁ\x01x", "¨"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_on_awkward_pairs_and_random_unicode(tmp_path, family):
    pairs = "x".join(a + b for a, b in itertools.product(MORE, repeat=2))
    text = random_text(random.Random(family), 6000, MORE)
    assert_agrees(tmp_path, FAMILIES[family](), pairs, text, *STARTS[5:])


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("splits", [False, True])
@pytest.mark.parametrize("mark", "▁e")
def test_each_form_of_metaspace_agrees(tmp_path, scheme, splits, mark):
    step = metaspace(scheme, splits) | {"replacement": mark}
    text = random_text(random.Random(f"{scheme}{splits}"), 1000, MORE)
    assert_agrees(tmp_path, unigram(step, precompiled()), "\x01" + text)
    assert_agrees(tmp_path, unigram(split_then(step)), text, STARTS[4])


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_stages_agrees(tmp_path, seed):
    dice = random.Random(seed)
    steps = pre_tokenizers(*(bpe.random_pre_tokenizer(dice) for _ in range(dice.randrange(3))))
    rewriting = dice.sample([precompiled(), bpe.random_normalizer(dice)], 2)
    described = unigram(steps, normalizers(*rewriting), BYTES, byte_fallback=seed % 2 == 0)
    assert_agrees(tmp_path, described, random_text(dice, 600, MORE, bpe.old_character))


def test_every_character_joins_a_grapheme_or_is_space_as_in_the_reference(tmp_path):
    """The map drops the accent only where ª and the accent are a whole grapheme."""
    described = unigram(split_then(USUAL), precompiled())
    described["model"]["vocab"] += [["\u0301", -1.0]]
    characters = [c for c in bpe.IN_USE if not "\U00020000" <= c < "\U000e0000"]
    bpe.assert_agrees(tmp_path, described, "".join(f"ª\u0301{c}" for c in characters))


def test_the_last_bit_of_a_score_breaks_ties_as_in_the_reference(tmp_path):
    dice, letters = random.Random(0), [chr(0x4E00 + i) for i in range(400)]
    scores = [struct.unpack("f", struct.pack("f", dice.uniform(-15, -8)))[0] for _ in range(1200)]
    runs = [letter * count for letter in letters for count in (1, 2, 3)]
    described = unigram(USUAL)
    described["model"]["vocab"] += [list(pair) for pair in zip(runs, scores, strict=True)]
    bpe.assert_agrees(tmp_path, described, " ".join(c * n for c in letters for n in (4, 5, 7, 8)))


def test_odd_pieces_and_scores_mean_what_they_do_to_the_reference(tmp_path):
    described = unigram(USUAL)
    odd = [["the", 1], ["", 0], ['"],\\', -1e-7], ["of", -1e30], ["☃☃", -1e35], ["in", 10**25]]
    described["model"]["vocab"] += odd
    del described["model"]["type"], described["added_tokens"][3]
    assert_agrees(tmp_path, described, 'the "],\\ of in <mask> ☃☃ ☃☃☃ <unk> ☃<unk>☃')


def test_a_very_long_word_agrees(tmp_path):
    bpe.assert_agrees(tmp_path, FAMILIES["xlm-roberta"](), "the" * 30_000 + "ª\u0301" * 30_000)


@pytest.mark.parametrize("steps", [USUAL, split_then(USUAL)], ids=["alone", "after a split"])
def test_decoding_gives_spaces_for_marks_and_bytes_for_their_tokens(job, tmp_path, steps):
    described = unigram(steps, extra=BYTES, byte_fallback=True)
    write(tmp_path, {"tokenizer.json": described, "a.txt": "the ☃ licence</s>" * 9})
    data = {
        "train_input__tokenizer": str(tmp_path),
        "train_input__data_dir": str(tmp_path / "a.txt"),
    }
    sample = previewed(job(model__max_position_embeddings=30, **data))[0]
    assert sample["text"].startswith(" the ☃ licence</s> the")


def test_without_an_unk_id_only_a_text_that_needs_one_is_refused(tmp_path):
    assert_agrees(tmp_path, unigram(USUAL, unk_id=None), "the")
    assert "neither U+2603 nor an unk_id" in refusal(tmp_path, "☃")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"vocab": []}, "vocab: has no pieces"),
        ({"vocab": {"a": 0}}, "vocab: expected a list"),
        ({"vocab": [["a", 0], ["b"]]}, "entry 2: expected a piece and its score"),
        ({"vocab": [["a", "1"]]}, "entry 1: expected a piece and its score"),
        ({"vocab": [["a", -math.inf]]}, "entry 1: expected a piece and its score"),
        ({"unk_id": 10**6}, "unk_id: expected the id of a piece"),
        ({"normalizer": kind("Precompiled")}, "precompiled_charsmap: is missing"),
        ({"normalizer": kind("Precompiled", precompiled_charsmap="a b")}, "it is not base64"),
        ({"normalizer": precompiled(b"")}, "is damaged: it is cut short"),
        ({"normalizer": precompiled(blob(RULES)[:999])}, "is damaged: it is cut short"),
        ({"normalizer": precompiled(bytes(8))}, "impossible size"),
        ({"normalizer": precompiled(blob(RULES) + b"\xff")}, "are not UTF-8"),
        ({"normalizer": precompiled(blob({"a": "xyz", "b": ""})[:-3])}, "points outside it"),
    ],
)
def test_a_damaged_vocabulary_or_charsmap_is_refused_by_name(tmp_path, change, said):
    described = unigram()
    (described if "normalizer" in change else described["model"]).update(change)
    line = refusal(write(tmp_path, {"tokenizer.json": described}))
    assert "tokenizer.json: " in line and said in line


def test_random_damage_is_read_or_refused_but_never_crashes(tmp_path):
    dice, whole = random.Random(1), blob(RULES)
    used = [at for at, byte in enumerate(whole) if byte]
    vocab = json.dumps([["<unk>", 0.0], ["a", -1.5], ["\u00e9", -2e-3], ["▁", -3]])
    for round in range(120):
        data, listed, at = bytearray(whole), vocab, dice.randrange(len(vocab))
        if round % 2:
            data[dice.choice(used)] ^= 1 << dice.randrange(8)
        else:
            listed = vocab[:at] + dice.choice(["", *'"\\,[]{}0.-e ']) + vocab[at + 1 :]
        described = {"normalizer": precompiled(data), "model": {"unk_id": 0, "vocab": "VOCAB"}}
        write(tmp_path, {"tokenizer.json": json.dumps(described).replace('"VOCAB"', listed)})
        command = [TRAINHOST, "tokenize", "--tokenizer", tmp_path, "--offsets"]
        done = subprocess.run(command, input="".join(MORE).encode(), capture_output=True)
        assert (done.returncode, len(done.stderr.splitlines())) in [(0, 0), (2, 1)], done.stderr


@pytest.mark.parametrize("name", ["sentencepiece.bpe.model", "spiece.model", "spm.model"])
def test_a_folder_with_only_a_sentencepiece_model_gets_the_remedy(tmp_path, name):
    line = refusal(write(tmp_path, {name: "\n"}))
    assert f"{name} is a SentencePiece model" in line and "save_pretrained" in line


def test_xlm_roberta_trains_on_unigram_tokens_and_keeps_its_type(job, tmp_path):
    frame = kind("RobertaProcessing", cls=["<s>", 0], sep=["</s>", 2], trim_offsets=False)
    described = FAMILIES["xlm-roberta"]() | {"post_processor": frame}
    write(tmp_path, {"tokenizer.json": described})
    shape = GPT["model"] | {"name": None, "preset": "xlm-roberta-base", "vocab_size": 2600}
    first = job(GPT | {"model": shape}, train_input__tokenizer=str(tmp_path)).run()
    base, tuned = tmp_path / "base", tmp_path / "tuned"
    trainhost("export", first.dir, "--to", base)
    names = {"model_type": "xlm-roberta", "architectures": ["XLMRobertaForMaskedLM"]}
    write(base, {"config.json": json.loads((base / "config.json").read_text()) | names})
    second = job(GPT | {"model": {"pretrained": str(base)}}).run("--save_initial_checkpoint")
    assert second.bits(0)["model/embedding/positions"] == first.bits()["model/embedding/positions"]
    trainhost("export", second.dir, "--to", tuned)
    assert json.loads((tuned / "config.json").read_text()).items() >= names.items()
    assert_locates(tuned, described, "the ﬁrst <mask> ☃")


def test_xlm_robertas_preset_has_the_published_size(job):
    done = job(GPT | {"model": {"preset": "xlm-roberta-base"}}, train_input__max_sequence_length=8)
    assert done.compiled()["parameters"] == 278295186
