"""WordPiece's ids, and every pipeline's offsets, against those of Hugging Face's `tokenizers`."""

import functools
import itertools
import json
import random
import subprocess
import unicodedata

import pytest
import test_tokenizers as bpe
import tokenizers
from harness import TRAINHOST
from test_tokenizers import SHARED, ids_of, kind, random_text, refusal, token, write

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
NAMES = "José Zoë Dvořák Nguyễn Ångström İnönü Søren Ἀθηνᾶ Йошкар 한글"
MORE = [*SPECIAL, *NAMES.split(), "[mask]", "##", "\ufffd", "\x0b", "é\u302e", "\U0001d160\u0334"]


@functools.cache
def vocabulary():
    words = [word.strip() for word in bpe.WORDS]
    text = NAMES + "".join(bpe.PITFALLS + MORE + words)
    letters = sorted({c for c in text + unicodedata.normalize("NFD", text).lower() if c > " "})
    pieces = [*letters, *words[::3], *(word[-3:] for word in words), "jose", "José", "zoe"]
    pieces = [piece for piece in pieces if not any(c.isspace() for c in piece)]
    return list(dict.fromkeys([*SPECIAL, *pieces, *("##" + piece for piece in pieces)]))


def bert_normalizer(clean=True, chinese=True, strip=None, lower=True):
    options = {"clean_text": clean, "handle_chinese_chars": chinese, "strip_accents": strip}
    return kind("BertNormalizer", lowercase=lower, **options)


def bert(tokens=None, **options):
    ids = {text: i for i, text in enumerate(tokens or vocabulary())}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": ids}
    return {
        "added_tokens": [token(text, id=ids[text]) for text in SPECIAL],
        "normalizer": bert_normalizer(**options),
        "pre_tokenizer": kind("BertPreTokenizer"),
        "model": kind("WordPiece", max_input_chars_per_word=100, **model),
    }


def lines(tokens):
    return "".join(f"{text}\n" for text in tokens)


def located(path, text):
    command = [TRAINHOST, "tokenize", "--tokenizer", path, "--offsets"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return [tuple(map(int, line.split())) for line in done.stdout.splitlines()]


def assert_locates(path, described, *texts):
    reference = tokenizers.Tokenizer.from_str(json.dumps(described))
    for text in texts:
        encoding = reference.encode(text, add_special_tokens=False)
        byte = [0, *itertools.accumulate(len(character.encode()) for character in text)]
        rows = zip(encoding.ids, encoding.offsets, strict=True)
        assert located(path, text) == [(i, byte[first], byte[end]) for i, (first, end) in rows]
        assert ids_of(path, text) == encoding.ids


def assert_agrees(folder, described, *texts):
    assert_locates(write(folder, {"tokenizer.json": described}), described, *texts)


def test_accented_names_lose_their_accents_whether_composed_or_decomposed(tmp_path):
    texts = [unicodedata.normalize(form, NAMES) for form in ("NFC", "NFD")]
    assert_agrees(tmp_path, bert(), *texts)
    assert ids_of(tmp_path, texts[0]) == ids_of(tmp_path, texts[1])
    assert located(tmp_path, texts[0])[0] == (vocabulary().index("jose"), 0, 5)


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("chinese", [False, True])
@pytest.mark.parametrize("strip", [None, False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_each_set_of_options_agrees_on_random_unicode(tmp_path, clean, chinese, strip, lower):
    text = random_text(random.Random(f"{clean}{chinese}{strip}{lower}"), 3000, MORE)
    assert_agrees(tmp_path, bert(clean=clean, chinese=chinese, strip=strip, lower=lower), text)


@pytest.mark.parametrize(
    "normalizer", [bert_normalizer(), kind("StripAccents")], ids=["bert", "marks"]
)
def test_every_character_is_dropped_or_set_apart_as_in_the_reference(tmp_path, normalizer):
    described = bert([*SPECIAL, "a", "aa"]) | {"normalizer": normalizer}
    bpe.assert_agrees(tmp_path, described, "".join(f"a{c}a " for c in bpe.IN_USE))


def test_a_word_is_unknown_as_a_whole_if_it_is_too_long_or_lacks_a_piece(tmp_path):
    text = f"{'é' * 100} {'é' * 101} the\u2603the {'a' * 100_000}"
    assert_agrees(tmp_path, bert(lower=False), text, "", " ", "\u0301\0")


@pytest.mark.parametrize("prefix", ["", "@@@"])
def test_the_whitespace_splitter_and_another_prefix_agree(tmp_path, prefix):
    described = bert([text.replace("##", prefix) or "?" for text in vocabulary()])
    described["model"]["continuing_subword_prefix"] = prefix
    described["pre_tokenizer"] = kind("Whitespace")
    assert_agrees(tmp_path, described, random_text(random.Random(0), 3000, MORE, bpe.old_character))


@pytest.mark.parametrize("family", bpe.FAMILIES)
def test_each_family_of_bpe_has_the_offsets_of_the_reference(tmp_path, family):
    assert_agrees(tmp_path, bpe.FAMILIES[family](), random_text(random.Random(family), 3000, MORE))


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_stages_has_the_offsets_of_the_reference(tmp_path, seed):
    dice = random.Random(seed)
    described = bpe.random_definition(dice)
    assert_agrees(tmp_path, described, random_text(dice, 600, bpe.CONTENTS, bpe.old_character))


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("prefix", [False, True])
def test_robertas_two_files_get_its_special_tokens_and_trimmed_offsets(tmp_path, trim, prefix):
    added = [*map(token, ["<s>", "</s>", "<unk>", "<pad>"]), token("<mask>", lstrip=True)]
    described = bpe.definition("bytes", bpe.byte_level(prefix), added=added)
    options = {"trim_offsets": trim, "add_prefix_space": prefix}
    frame = {"cls": ["<s>", 0], "sep": ["</s>", 1]}
    described["post_processor"] = kind("RobertaProcessing", **frame, **options)
    config = {"tokenizer_class": "RobertaTokenizer"} | options
    write(tmp_path, bpe.two_files() | {"tokenizer_config.json": config})
    text = random_text(random.Random(0), 2000, ["<mask>", " <mask>", "\u3000<mask>", "<pad>"])
    assert_locates(tmp_path, described, text, " the", "the  ", "  the", "é")


def test_a_vocab_txt_may_have_any_name_a_bom_crlf_repeats_and_no_last_newline(tmp_path):
    tokens = [*vocabulary(), "", "jose", "zoe"]
    write(tmp_path, {"words.txt": "\ufeff" + "\r\n".join(tokens) + " "})
    assert_locates(tmp_path / "words.txt", bert(tokens, lower=False), f"[PAD] jose zoe {NAMES}")


@pytest.mark.parametrize("taken", ["cased", "uncased"])
def test_without_a_config_the_vocabulary_tells_the_case(tmp_path, taken):
    tokens = [*SPECIAL, "jose", "Zoe" if taken == "cased" else "zoe"]
    write(tmp_path, {"vocab.txt": lines(tokens)})
    assert_locates(tmp_path, bert(tokens, lower=taken == "uncased"), "José Zoe [MASK]")
    assert f"taken as {taken}" in bpe.run(tmp_path).stderr.decode()


@pytest.mark.parametrize("name", ["vocab.txt", "tokenizer.json"])
def test_the_config_overrules_the_vocabulary_and_the_normalizer(tmp_path, name):
    config = {"do_lower_case": True, "strip_accents": False, "tokenize_chinese_chars": False}
    content = lines(vocabulary()) if name == "vocab.txt" else bert(lower=False)
    write(tmp_path, {name: content, "tokenizer_config.json": config})
    assert_locates(tmp_path, bert(strip=False, chinese=False), NAMES + " 中文")
    assert not bpe.run(tmp_path).stderr


def test_the_generic_class_keeps_its_normalizer(tmp_path):
    config = {"do_lower_case": True, "tokenizer_class": "PreTrainedTokenizerFast"}
    assert_agrees(write(tmp_path, {"tokenizer_config.json": config}), bert(lower=False), NAMES)


@pytest.mark.parametrize(
    ("tokens", "config", "said"),
    [
        ([], {}, "has no line [UNK]"),
        (SPECIAL, {"unk_token": "<unk>"}, "has no line <unk>"),
        (SPECIAL, {"do_lower_case": "yes"}, "do_lower_case: expected true or false"),
        (SPECIAL, {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer is not"),
        (SPECIAL, {"never_split": ["a-b"]}, "never_split"),
    ],
)
def test_a_vocab_txt_that_cannot_serve_gets_one_message(tmp_path, tokens, config, said):
    files = {"vocab.txt": lines(tokens), "tokenizer_config.json": config}
    assert said in refusal(write(tmp_path, files))


def test_a_damaged_definition_is_read_or_refused_but_never_crashes(tmp_path):
    dice = random.Random(0)
    whole = bert([*SPECIAL, "a", "##a"])
    reference = tokenizers.Tokenizer.from_str(json.dumps(whole))
    reference.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    for _ in range(100):
        described = parent = json.loads(reference.to_str())
        while True:
            key = dice.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not parent[key] or not isinstance(parent[key], dict | list) or dice.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = dice.choice([None, -1, 0, 999, "", "a", [], {}, True])
        done = bpe.run(write(tmp_path, {"tokenizer.json": described}), "aa b [SEP]")
        assert done.returncode in (0, 2), done.stderr


@pytest.mark.skipif(not (SHARED / "bert-uncased").exists(), reason="needs the shared data")
def test_the_real_vocabulary_agrees_on_the_shared_data():
    path = SHARED / "bert-uncased/vocab.txt"
    names = ["xquad/xquad.en.json", "SST-2/dev.tsv"]
    described = bert(path.read_text().split("\n")[:-1])
    assert_locates(path, described, *((SHARED / name).read_text() for name in names))
