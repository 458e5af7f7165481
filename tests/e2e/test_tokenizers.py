"""Token ids against those of Hugging Face's `tokenizers`."""

import functools
import itertools
import json
import os
import random
import re
import subprocess
import unicodedata
from pathlib import Path

import pytest
import tokenizers
from harness import ROOT, TRAINHOST

SHARED = Path(os.environ.get("TRAINHOST_SHARED", ROOT.parent / "shared")) / "data"
END = "<|endoftext|>"
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
PITFALLS = [
    *(" ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", " \n ", "\0", "\x01", "\x1c", "\x7f"),
    *("\x85", "\xa0", "\u180e", "\u2003", "\u2028", "\u200b", "\u3000", "\ufeff", "▁", "▁▁"),
    *("I'm", "don't", "WE'LL", "it'\u017f", "'s", "''ve", " 'd", "'", ". ", "?!", " - ", "a.b"),
    *("😀", "👩\u200d👩\u200d👧", "🇩🇪", "👍🏽", "❤\ufe0f", "\U0010ffff", "\U000e0000", "\u24b6"),
    *("1234567", " 42", "½", "٣٤", "Ⅷ", "e\u0301", "a\u0323\u0307", "ﬁ", "İ", "ΑΣ", "中文"),
    *("\u1100\u1161\u11a8", "가\u11a7", "\u212b", "\u0958", "\u0344"),
    *(END, END[:-1], f" {END} ", "<s>", "</s>", "<|reserved_7|>", "<|reserved_77|>", "<0x41>"),
]
WORDS = re.findall(r" ?\S+\n?", (ROOT / "LICENSE").read_text())


def kind(name, **members):
    return {"type": name, **members}


def byte_level(prefix=False, regex=True):
    return kind("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def split(regex, behavior="Isolated", invert=False, form="Regex"):
    return kind("Split", pattern={form: regex}, behavior=behavior, invert=invert)


def replace(old, new, form="String"):
    return kind("Replace", pattern={form: old}, content=new)


def metaspace(scheme, splits):
    return kind("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def pre_tokenizers(*items):
    return kind("Sequence", pretokenizers=list(items))


def normalizers(*items):
    return kind("Sequence", normalizers=list(items))


def token(content, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"content": content, "special": True} | plain | flags


@functools.cache
def trained(style):
    """Tokens and merges. With "bytes" and "lines" they cross words, so a wrong split shows."""
    text = "".join(WORDS) + "".join(PITFALLS[:-8]) * 9
    tokenizer, stages = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    if style == "bytes":
        tokenizer.pre_tokenizer = stages.ByteLevel(add_prefix_space=False, use_regex=False)
        start = {"initial_alphabet": stages.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = stages.Metaspace(split=style == "words")
        start = {"special_tokens": ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=900, show_progress=False, **start)
    tokenizer.train_from_iterator(re.findall(".{1,9}", text, re.S), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), model["merges"]


def definition(style, pre_tokenizer=None, normalizer=None, added=None, lacks=(), extra=(), **model):
    tokens, merges = trained(style)
    tokens = [t for t in dict.fromkeys([*tokens, *extra]) if not any(c in t for c in lacks)]
    merges = [pair for pair in merges if not any(c in "".join(pair) for c in lacks)]
    added = [token(END)] if added is None else added
    ids = {t: i for i, t in enumerate(dict.fromkeys(tokens + [t["content"] for t in added]))}
    if style != "bytes":
        model = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | model
    return {
        "version": "1.0",
        "added_tokens": [t | {"id": ids[t["content"]]} for t in added],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": kind("BPE", vocab={t: ids[t] for t in tokens}, merges=merges) | model,
    }


SENTENCE = [token("<unk>"), token("<s>"), token("</s>")]
LLAMA2 = normalizers(kind("Prepend", prepend="▁"), replace(" ", "▁"))
FAMILIES = {
    "gpt2": lambda: definition("bytes", byte_level()),
    "gpt2 with a prefix": lambda: definition("bytes", byte_level(prefix=True)),
    "smollm2": lambda: definition(
        "bytes",
        pre_tokenizers(kind("Digits", individual_digits=True), byte_level()),
        lacks="ĄĜñô",  # the bytes 0x04, 0x1C, 0xF1 and 0xF4
    ),
    "llama2": lambda: definition("words", normalizer=LLAMA2, added=SENTENCE),
    "llama3": lambda: definition(
        "bytes",
        pre_tokenizers(split(LLAMA3_WORDS), byte_level(regex=False)),
        added=[token(END), *(token(f"<|reserved_{i}|>") for i in range(300))],
        extra=["123", "Ġ42", "WE"],
        ignore_merges=True,
    ),
    "mistral": lambda: definition("words", metaspace("first", False), added=SENTENCE),
    "merges across spaces": lambda: definition("lines", metaspace("always", False)),
    "qwen": lambda: definition(
        "bytes", pre_tokenizers(split(QWEN2_WORDS), byte_level(regex=False)), kind("NFC")
    ),
}


CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
# The other planes have nothing but private use.
IN_USE = [c for c in CHARACTERS if c < "\U00034000" or "\U000e0000" <= c < "\U000e0200"]


def any_character(dice):
    return CHARACTERS[dice.randrange(dice.choice([0x80, 0x800, 0x3400, 0x20400, len(CHARACTERS)]))]


def old_character(dice):
    """One of Unicode 3.2, for what follows the system's version: PCRE2's classes, single_word."""
    while unicodedata.ucd_3_2_0.category(character := any_character(dice)) == "Cn":
        pass
    return character


def random_text(dice, parts, more=(), character=any_character):
    makers = [
        lambda: dice.choice(WORDS),
        lambda: dice.choice(PITFALLS),
        lambda: dice.choice(more or PITFALLS),
        lambda: character(dice),
    ]
    return "".join(dice.choice(makers)() for _ in range(parts))


def expected(described, text):
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(described))
    return tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids


def run(path, text=""):
    command = [TRAINHOST, "tokenize", "--tokenizer", path]
    return subprocess.run(command, input=text.encode(), capture_output=True, timeout=120)


def ids_of(path, text):
    done = run(path, text)
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))


def refusal(path, text=""):
    done = run(path, text)
    assert done.returncode == 2, done.stderr
    (line,) = done.stderr.decode().splitlines()
    return line


def write(folder, files):
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
    return folder


def assert_agrees(folder, described, *texts):
    path = write(folder, {"any name.json": described}) / "any name.json"
    for text in texts:
        assert ids_of(path, text) == expected(described, text), ascii(text[:200])


def two_files(names=("vocab.json", "merges.txt")):
    model = definition("bytes")["model"]
    merges = "".join(f"{left} {right}\n" for left, right in model["merges"])
    return {names[0]: model["vocab"], names[1]: "#version: 0.2\n" + merges}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_on_spaces_contractions_emoji_and_end_markers(tmp_path, family):
    pairs = "x".join(a + b for a, b in itertools.product(PITFALLS, repeat=2))
    starts = ["", " ", "a", " a", "  a ", "▁a", f"{END}a", "<s>a</s> b", "\na"]
    assert_agrees(tmp_path, FAMILIES[family](), pairs, *starts)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_on_random_unicode(tmp_path, family):
    assert_agrees(tmp_path, FAMILIES[family](), random_text(random.Random(family), 20000))


def showing_words(pre_tokenizer, normalizer=None):
    """Its ids show each byte of the normalized text, and each cut that is next to an a or a 1."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = sorted({pair for a in "a1" for b in alphabet for pair in [(a, b), (b, a)]})
    tokens = alphabet + [a + b for a, b in merges]
    model = kind("BPE", vocab={t: i for i, t in enumerate(tokens)}, merges=merges)
    steps = pre_tokenizers(*filter(None, [pre_tokenizer]), byte_level(regex=False))
    return {"normalizer": normalizer, "pre_tokenizer": steps, "model": model}


SPLITTERS = {
    "gpt2": split(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"),
    "llama3": split(LLAMA3_WORDS),
    "qwen": split(QWEN2_WORDS),
    "each digit": kind("Digits", individual_digits=True),
    "digits": kind("Digits", individual_digits=False),
}


@pytest.mark.parametrize("splitter", ["gpt2", "digits"])
def test_every_character_is_a_letter_or_a_number_as_in_the_reference(tmp_path, splitter):
    text = "".join(f"a{character}1\n" for character in IN_USE)
    assert_agrees(tmp_path, showing_words(SPLITTERS[splitter]), text)


@pytest.mark.parametrize("name", ["NFC", "NFKD", "Lowercase"])
def test_every_character_is_normalized_as_in_the_reference(tmp_path, name):
    """The marks come first and last in canonical order, so any mark between them moves."""
    text = "".join(f"{c}\u0345{c}\u0334" for c in IN_USE)
    pairs = "\U00011935\U00011930 \U000105d2\u0307 \U00016d67\U00016d67"  # newer ones compose
    assert_agrees(tmp_path, showing_words(None, kind(name)), text + pairs)


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_the_usual_patterns_cut_any_text_where_the_reference_does(tmp_path, splitter):
    """Each word is a token, so a wrong cut always shows. END makes many short texts of one."""
    dice = random.Random(splitter)
    parts = [*"'''   \r\n\t\x85\u3000sStTmdD\u017f@[`{/:.\x13é中٣019", "re", "VE", "lL", "abcdefg"]
    texts = ["".join(dice.choices(parts, k=dice.randrange(1, 12))) for _ in range(15_000)]
    described = showing_words(SPLITTERS[splitter])
    cut = tokenizers.Tokenizer.from_str(json.dumps(described)).pre_tokenizer.pre_tokenize_str
    words = sorted({word for text in texts for word, _ in cut(text)})
    vocabulary = {word: i for i, word in enumerate(words)}
    described["model"] = kind("BPE", vocab=vocabulary, merges=[], ignore_merges=True)
    described["added_tokens"] = [token(END, id=len(words))]
    assert_agrees(tmp_path, described, END.join(texts))


@pytest.mark.parametrize("family", ["gpt2", "llama3", "merges across spaces"])
def test_very_long_words_and_runs_of_space_agree(tmp_path, family):
    text = "the" * 100_000 + " " * 200_000 + "é" * 50_000 + "\n " * 50_000
    assert_agrees(tmp_path, FAMILIES[family](), text)


def test_more_distinct_words_than_are_remembered_agree(tmp_path):
    dice = random.Random(4)
    words = ["".join(dice.choices("etaoinsh", k=dice.randrange(1, 20))) for _ in range(250_000)]
    assert_agrees(tmp_path, FAMILIES["gpt2"](), " ".join(words + words[:1000]))


def test_a_repeated_group_outgrows_the_first_stack(tmp_path):
    described = definition("words", split("(?:th|e|t)+"))
    assert_agrees(tmp_path, described, "the" * 50_000 + " end")


REGEXES = [r"\s+", r"\S\S", r"[^\S\n]", r"\p{Lu}|\d", "e*", "^.|.$", "(?i:t|'s)", r"[]\x41-\x{5A}]"]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
CONTENTS = ["the", "The", " the", "he ", "th", "<s>", "<s>>", "é", "ﬁ", "a b", "\0\x01", "_"]


def random_normalizer(dice):
    flip = functools.partial(dice.choice, [False, True])
    return dice.choice(
        [
            kind(dice.choice(["NFC", "NFD", "NFKC", "NFKD", "Lowercase"])),
            kind("Strip", strip_left=flip(), strip_right=flip()),
            kind("Prepend", prepend=dice.choice(["▁", "a "])),
            replace(*dice.choice([(" ", "▁"), ("  ", " "), ("T", ""), (".", "\0")])),
            replace(dice.choice([r"\s{2,}", r"\p{Lu}"]), "- ", "Regex"),
        ]
    )


def random_pre_tokenizer(dice):
    flip = functools.partial(dice.choice, [False, True])
    return dice.choice(
        [
            split(dice.choice(REGEXES), dice.choice(BEHAVIORS), flip()),
            split(dice.choice([" ", "e", "th", "."]), dice.choice(BEHAVIORS), flip(), "String"),
            kind("Digits", individual_digits=flip()),
            metaspace(dice.choice(["always", "first", "never"]), flip()),
            byte_level(flip(), flip()),
        ]
    )


def random_definition(dice):
    def flags(*names):
        return {name: dice.random() < 0.4 for name in names}

    # `tokenizers` refuses two tokens that normalize to one text.
    contents = [dice.choice(CONTENTS[:4]), *dice.sample(CONTENTS[4:], 3)]
    return definition(
        dice.choice(["words", "lines"]),
        pre_tokenizers(*(random_pre_tokenizer(dice) for _ in range(dice.randrange(4)))),
        normalizers(*(random_normalizer(dice) for _ in range(dice.randrange(3)))),
        [token(c, **flags("single_word", "lstrip", "rstrip", "normalized")) for c in contents],
        lacks=dice.choice([(), ["<0xE4>", "<0xC3>", "e"]]),
        unk_token=dice.choice(["<unk>", None]),
        **flags("fuse_unk", "byte_fallback", "ignore_merges"),
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_stages_agrees(tmp_path, seed):
    dice = random.Random(seed)
    described = random_definition(dice)
    texts = [random_text(dice, parts, CONTENTS, old_character) for parts in (2, 4, 600)]
    assert_agrees(tmp_path, described, *texts)


def test_older_spellings_of_a_definition_mean_the_same(tmp_path):
    text = random_text(random.Random(0), 300)
    for prefixed, scheme in [(True, "always"), (False, "never")]:
        old = definition("words", kind("Metaspace", replacement="▁", add_prefix_space=prefixed))
        old["model"]["merges"] = [" ".join(pair) for pair in old["model"]["merges"]]
        del old["model"]["type"]
        new = definition("words", metaspace(scheme, True))
        assert ids_of(write(tmp_path, {"tokenizer.json": old}), text) == expected(new, text)


@pytest.mark.parametrize(
    "layout", [{"ensure_ascii": False, "indent": "\t"}, {"sort_keys": True, "separators": ",:"}]
)
def test_the_layout_of_the_json_changes_nothing(tmp_path, layout):
    odd = ['"', "\\", '\\"}', "]", "\b\f/", "😀", "\0\x01", "model", "vocab"]
    described = definition("words", split("x"), extra=odd, ignore_merges=True)
    decoy = {"decoder": {"vocab": {"a": 1}, "merges": [], "model": {"vocab": {}}}}
    text = "x".join(odd) + "x" + random_text(random.Random(5), 500)
    write(tmp_path, {"tokenizer.json": json.dumps(described | decoy, **layout).replace("/", r"\/")})
    assert ids_of(tmp_path, text) == expected(described, text)


def test_a_damaged_vocab_or_merge_is_refused_if_the_reference_refuses_it(tmp_path):
    dice = random.Random(6)
    start = '{"model": {"type": "BPE", '
    whole = (
        r'"vocab": {"a": 0, "\u00e9": 1, "aé": 2, "\ud83d\ude00\n": 30}, "merges": [["a", "é"]]}}'
    )
    for _ in range(300):
        at = dice.randrange(len(whole))
        junk = dice.choice(["", *'"\\,:[]{}0.- u\n'])
        damaged = start + whole[:at] + junk + whole[at + dice.randrange(2) :]
        done = run(write(tmp_path, {"tokenizer.json": damaged}), "aéa")
        try:
            ids = tokenizers.Tokenizer.from_str(damaged).encode("aéa").ids
        except Exception:
            assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), damaged
        else:
            assert list(map(int, done.stdout.split())) == ids or b"both" in done.stderr, damaged


def test_truncation_and_padding_are_not_applied(tmp_path):
    plain, text = FAMILIES["gpt2"](), "".join(WORDS[:20])
    limits = {"truncation": {"max_length": 3}, "padding": {"strategy": {"Fixed": 999}}}
    write(tmp_path, {"tokenizer.json": plain | limits})
    assert ids_of(tmp_path, text) == expected(plain, text)


@pytest.mark.parametrize("names", [("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")])
def test_two_files_are_found_from_their_folder_or_from_either(tmp_path, names):
    text = random_text(random.Random(1), 1000)
    write(tmp_path, two_files(names))
    for path in (tmp_path, tmp_path / names[0], tmp_path / names[1]):
        assert ids_of(path, text) == expected(FAMILIES["gpt2"](), text)


def test_a_byte_order_mark_crlf_and_no_last_newline_change_nothing(tmp_path):
    files = two_files()
    text = "".join(WORDS[:400]) + "".join(PITFALLS)
    files["vocab.json"] = "\ufeff" + json.dumps(files["vocab.json"])
    files["merges.txt"] = "\ufeff" + files["merges.txt"].rstrip("\n").replace("\n", "\r\n")
    assert ids_of(write(tmp_path, files), text) == expected(FAMILIES["gpt2"](), text)


@pytest.mark.parametrize("older", [False, True])
def test_two_files_follow_the_class_and_the_added_tokens_of_their_config(tmp_path, older):
    added = [token(END), token("</s>"), token("<s>")]
    described = definition("bytes", FAMILIES["qwen"]()["pre_tokenizer"], kind("NFC"), added)
    backwards = described["added_tokens"][::-1]
    files = {"tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer"}}
    if older:
        files["added_tokens.json"] = {t["content"]: t["id"] for t in backwards}
    else:
        files["tokenizer_config.json"]["added_tokens_decoder"] = {t["id"]: t for t in backwards}
    text = random_text(random.Random(2), 3000)
    assert ids_of(write(tmp_path, two_files() | files), text) == expected(described, text)


def test_special_tokens_that_only_the_config_has_are_added_in_order(tmp_path):
    config = {
        "additional_special_tokens": ["<c>"],
        "eos_token": token("<b>", lstrip=True),
        "added_tokens_decoder": {"9999": token("<a>")},
    }
    write(tmp_path, {"tokenizer.json": FAMILIES["gpt2"](), "tokenizer_config.json": config})
    added = [token(END), token("<a>"), token("<b>", lstrip=True), token("<c>")]
    text = f"x <a> <b> <c> {END}"
    for path in (tmp_path, tmp_path / "tokenizer.json"):
        assert ids_of(path, text) == expected(definition("bytes", byte_level(), added=added), text)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"type": "WordLevel"}, "model WordLevel is not supported"),
        ({"dropout": 0.1}, "dropout is not supported"),
        ({"continuing_subword_prefix": "##"}, "continuing_subword_prefix is not supported"),
        ({"end_of_word_suffix": "</w>"}, "end_of_word_suffix is not supported"),
        ({"normalizer": normalizers(kind("Nmt"))}, "normalizer Nmt is not supported"),
        ({"pre_tokenizer": kind("FixedLength")}, "pre-tokenizer FixedLength is not supported"),
        ({"pre_tokenizer": split("a", "Twice")}, "behavior Twice is not supported"),
        ({"pre_tokenizer": split(r"\w+")}, r"\w in the pattern \w+ is not supported"),
        ({"pre_tokenizer": split(r"\p{Han}")}, r"\p{Han} in the pattern"),
        ({"pre_tokenizer": split("a{1,3}+")}, "{1,3}+ in the pattern"),
        ({"pre_tokenizer": split("[a-z&&b]")}, "&& in the pattern"),
        ({"pre_tokenizer": split("(?i:ss)")}, "(?i:ss in the pattern"),
        ({"pre_tokenizer": split("(a")}, "the pattern (a is not valid"),
        ({"merges": [["a", "nowhere"]]}, 'merge 1 needs the token "nowhere"'),
        ({"vocab": {"a": 0, "b": 0}}, "both have the id 0"),
        ({"fuse_unk": "yes"}, "fuse_unk: expected true or false"),
    ],
)
def test_what_is_lacking_or_wrong_is_refused_by_name(tmp_path, change, named):
    described = FAMILIES["gpt2"]()
    (described if change.keys() <= described.keys() else described["model"]).update(change)
    line = refusal(write(tmp_path, {"tokenizer.json": described}))
    assert "tokenizer.json: " in line and named in line


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "holds no tokenizer"),
        ({"tokenizer.model": "\n"}, "SentencePiece"),
        ({"vocab.txt": "[PAD]\n"}, "WordPiece"),
        ({"vocab.json": {}}, "vocab.json has no merges.txt beside it"),
        ({"vocab.json": {}, "merges.txt": "a b\na b c\n"}, "merges.txt:2: expected two tokens"),
        ({"vocab.json": {}, "merges.txt": "a b\n\udcff"}, "merges.txt:2: the byte 0xFF"),
        ({"tokenizer.json": '{\n"model": '}, "tokenizer.json:2: is not a JSON object"),
        ({"tokenizer.json": {}, "config.json": "[]"}, "config.json:1: is not a JSON object"),
        ({"tokenizer.json": '{"model": {"vocab": {\n}},\n?}'}, "tokenizer.json:3: is not a JSON"),
        ({"vocab.json": {"a": 0, "b": 1.5}, "merges.txt": ""}, "vocab: entry 2: expected"),
        ({"vocab.json": "{} {}", "merges.txt": ""}, "vocab: there is more after its end"),
        ({"tokenizer.json": {}}, "has no model"),
    ],
)
def test_a_folder_that_cannot_serve_gets_one_message(tmp_path, files, said):
    assert said in refusal(write(tmp_path, files))


def test_a_missing_unknown_token_is_refused_when_a_text_needs_it(tmp_path):
    described = definition("words", unk_token="<none>", byte_fallback=False)
    assert_agrees(tmp_path, described, "the")
    assert "neither U+2603 nor its unk_token" in refusal(tmp_path / "any name.json", "☃")


def places_in(tree):
    for key in list(tree if isinstance(tree, dict) else range(len(tree)))[:8]:
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


def test_a_damaged_definition_or_config_is_read_or_refused_but_never_crashes(tmp_path):
    dice = random.Random(3)
    junk = [None, True, -1, 2**40, 0.5, "", "\0", "[", "\\", "(?", [], [[]], {}, {"type": 1}]
    config = {"eos_token": token("<b>"), "added_tokens_decoder": {"9": token("<a>")}}
    config |= {"chat_template": [{"name": "default", "template": ""}], "stop_token_ids": [1]}
    for _ in range(150):
        files = {"tokenizer.json": random_definition(dice), "tokenizer_config.json": config}
        files = json.loads(json.dumps(files))
        parent, key = dice.choice(list(places_in(files)))
        parent[key] = dice.choice(junk)
        done = run(write(tmp_path, files), random_text(dice, 20))
        assert (done.returncode, len(done.stderr.splitlines())) in [(0, 0), (2, 1)], done.stderr


@pytest.mark.skipif(not (SHARED / "gpt2").exists(), reason="needs the shared data")
def test_the_real_gpt2_files_agree_on_the_shared_data():
    vocabulary = json.loads((SHARED / "gpt2" / "encoder.json").read_text())
    merges = (SHARED / "gpt2" / "vocab.bpe").read_text().splitlines()[1:]
    described = FAMILIES["gpt2"]() | {"added_tokens": [token(END, id=vocabulary[END])]}
    described["model"] = kind("BPE", vocab=vocabulary, merges=[m.split(" ") for m in merges])
    files = sorted(path for path in SHARED.rglob("*") if path.is_file())
    text = END.join(path.read_bytes().decode() for path in files)
    assert ids_of(SHARED / "gpt2", text) == expected(described, text)
