"""The objective `tag` and TagDataProcessor: files, schemes, windows, metrics and entities."""

import csv
import gzip
import itertools
import json
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chats import lines, save_tokenizer
from harness import PRIMITIVES, TEXT, fixture_plugin, previewed, trainhost, with_base
from pytest import approx
from tagged import NAMES, SENTENCES, as_rows, predicted, random_sentences, tags_of, words_of
from test_bert_files import MODEL, PIECES, write
from test_containers import needs_arrow
from test_labels import CONTAINERS, store
from transformers_in_numpy import Bert, cross_entropy, log_softmax

STANDIN = fixture_plugin("backend-standin")
SHAPE = {"hidden_size": 16, "num_heads": 2, "num_hidden_layers": 1, "filter_size": 24}
SHAPE |= {"max_position_embeddings": 48}
TAGGER = {
    "model": {"name": "bert"} | SHAPE,
    "optimizer": {"learning_rate": 0.02},
    "train_input": {"batch_size": 2},
    "runconfig": {"max_steps": 4},
}


def as_conll(sentences, line="{word}\t{tag}\n", before="", after="\n"):
    def sentence(s):
        return "".join(line.format(word=w, tag=t, n=n) for n, (w, t) in enumerate(s, 1))

    return "".join(before + sentence(s) + after for s in sentences)


def chunks(tags):
    """Each entity's type, first word and last, by a pattern for the tags' letters."""
    found = []
    for kind, run in itertools.groupby(enumerate(tags), lambda item: item[1].split("-")[-1]):
        places, names = zip(*run, strict=True)
        letters = "".join(name[0] if "-" in name else "I" for name in names)
        for match in re.finditer(r"[SU]|B?I*[EL]|BI*|I+", letters if kind != "O" else ""):
            found.append((kind, places[match.start()], places[match.end() - 1]))
    return found


def spans_of(words, tags):
    ends = [*itertools.accumulate(len(word) + 1 for word in words)]
    return [
        {"label": kind, "start": ends[first] - len(words[first]) - 1, "end": ends[last] - 1}
        for kind, first, last in chunks(tags)
    ]


def as_spans(sentences):
    return [
        {"text": " ".join(words_of(s)), "entities": spans_of(words_of(s), tags_of(s))}
        for s in sentences
    ]


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.jsonl"):
        content = lines(content) if isinstance(content, list) else content
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save


@pytest.fixture
def tagger(job):
    def make(path, evaluated=None, **changes):
        changes |= {"eval_input__data_dir": evaluated} if evaluated else {}
        return job(TAGGER, train_input__data_dir=path, **changes)

    return make


@pytest.fixture
def trained(tagger, save):
    path = save(as_rows(random_sentences(24)), "trained.jsonl")
    return lambda **changes: tagger(path, path, **changes)


def shown(job, *flags):
    """Each sample's text, and each tag with the byte that carries it."""
    samples = previewed(job, *flags)
    return [
        (
            bytes(s["ids"][1:-1]).decode(),
            [*zip(itertools.compress(s["ids"], s["learned"]), s["target"].split(), strict=True)],
        )
        for s in samples
    ]


def expected(sentences):
    return [(" ".join(words_of(s)), [(w.encode()[0], t) for w, t in s]) for s in sentences]


def exported_tags(done, folder):
    trainhost("export", done.dir, "--to", folder)
    return list(json.loads((folder / "config.json").read_text())["id2label"].values())


# Files

CONLLU = "{n}\t{word}\t_\t{tag}\t_\t_\t0\troot\t_\t_\n"
FILES = {
    "tabs.conll": as_conll(SENTENCES),
    "spaces.txt": as_conll(SENTENCES, "{word}  {tag} \n").rstrip(),
    "windows.txt": "\ufeff" + as_conll(SENTENCES).replace("\n", "\r\n"),
    "wnut.conll": as_conll(SENTENCES, after="\t\n\n"),
    "eng.train": "-DOCSTART- -X- -X- O\n\n" + as_conll(SENTENCES, "{word} NNP I-NP {tag}\n"),
    "tag first.bio": as_conll(SENTENCES, "{tag}\t{word}\n"),
    "header.tsv": "word\ttag\n" + as_conll(SENTENCES),
    "multiconer.txt": as_conll(SENTENCES, "{word} _ _ {tag}\n", "# id 1f domain=en\n"),
    "uner.iob2": as_conll(SENTENCES, "{n}\t{word}\t{tag}\t-\tann\n", "# text = a b\n"),
    "germeval.tsv": as_conll(SENTENCES, "{n}\t{word}\t{tag}\tO\n", "#\tsource\t[2009]\n"),
    "quoted.tsv": as_conll(SENTENCES, '"{word}"\t"{tag}"\n').replace('"""', '""""'),
    "padded.csv": "Sentence Id, Word, Tag\n"
    + "".join(f"{n}, {w}, {t}\n" for n, s in enumerate(SENTENCES) for w, t in s)
    .replace(', ",', ', """",')
    .replace(", ,,", ', ",",'),
    "packed.conll.gz": gzip.compress(as_conll(SENTENCES).encode()),
    "words.jsonl": as_rows(SENTENCES),
    "strings.jsonl": [
        {"text": " ".join(words_of(s)), "labels": " ".join(tags_of(s))} for s in SENTENCES
    ],
    "list.jsonl": [{"text": " ".join(words_of(s)), "label": tags_of(s)} for s in SENTENCES],
    "spans.jsonl": as_spans(SENTENCES),
    "doccano.jsonl": [
        {"text": r["text"], "label": [[e["start"], e["end"], e["label"]] for e in r["entities"]]}
        for r in as_spans(SENTENCES)
    ],
    "columns.jsonl": [
        r | {"entities": {key: [e[key] for e in r["entities"][::-1]] for key in r["entities"][0]}}
        for r in as_spans(SENTENCES)
    ],
}


@pytest.mark.parametrize("name", FILES)
def test_each_form_of_file_is_recognised_and_gives_the_same_samples(tagger, save, name):
    assert shown(tagger(save(FILES[name], name))) == expected(SENTENCES)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_samples(tagger, tmp_path, container):
    tables = [as_rows(SENTENCES), as_spans(SENTENCES)]
    by_word = [(n, word, tag) for n, s in enumerate(SENTENCES) for word, tag in s]
    tables += [[dict(zip(["sentence_id", "words", "labels"], r, strict=True)) for r in by_word]]
    for rows in tables:
        path = store(tmp_path / f"rows.{container}", [*rows[0]], [[*r.values()] for r in rows])
        assert shown(tagger(path)) == expected(SENTENCES)


def test_a_file_of_one_sentence_is_not_taken_for_a_table_of_columns(tagger, save):
    assert shown(tagger(save(as_rows(SENTENCES[:1])))) == expected(SENTENCES[:1])


def test_conllu_gives_parts_of_speech_and_skips_contractions(tagger, save):
    sentences = [[("de", "ADP"), ("el", "DET"), ("#", "SYM")], [("20 000", "NUM")]]
    contraction = "# sent_id = 1\n1-2\tdel" + "\t_" * 8 + "\n"
    done = tagger(save(as_conll(sentences, CONLLU, contraction), "ud.txt"))
    assert shown(done) == expected(sentences)
    assert "scheme plain" in done.run().log()


def test_the_key_columns_picks_other_columns(tagger, save):
    path = save(as_conll(SENTENCES, "{word} {tag} B-NP\n"), "chunks.txt")
    by_position = tagger(path, train_input__columns={"tokens": 0, "tags": 1})
    assert shown(by_position) == expected(SENTENCES)
    new = predicted(by_position.run().dir, save([{"text": "Ada saw"}]))
    assert [set(row) for row in new] == [{"entities"}]
    rows = [{"w": words_of(s), "pos": tags_of(s), "ner_tags": []} for s in SENTENCES]
    by_name = tagger(save(rows), train_input__columns={"tokens": "w", "tags": "pos"})
    assert shown(by_name) == expected(SENTENCES)


@pytest.mark.parametrize("seed", range(6))
def test_random_conll_files_give_their_words_back(tagger, save, seed):
    dice = random.Random(seed)
    awkward = ["#", "#tag", '"', "{", "text", "O", "B-PER", "1", "-", "\u00a0x", "😀", "a,b", "="]
    sentences = [
        [(dice.choice([word, *dice.sample(awkward, 1)]), tag) for word, tag in s]
        for s in random_sentences(40, longest=6, seed=seed)
    ]
    sentences = [s for s in sentences if s[0][0] != "#"]
    gap, end = dice.choice(["\t", " ", "   "]), dice.choice(["\n", "\r\n", " \n"])
    line = gap.join(["{word}", *["_"] * dice.randrange(3), "{tag}"]) + end
    path = save(as_conll(sentences, line, after=end * dice.randint(1, 3)), "data.txt")
    assert shown(tagger(path)) == expected(sentences)


# Numbers for tags

FEATURES = {"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "Sequence"}}
CARD = "---\ndataset_info:\n  features:\n  - name: ner_tags\n    sequence:\n      class_label:\n"
CARD += (
    "        names:\n" + "".join(f"          '{i}': {n}\n" for i, n in enumerate(NAMES)) + "---\n"
)
NUMBERED = as_rows(SENTENCES, NAMES.index)


@pytest.mark.parametrize(
    ("name", "content", "is_key"),
    [
        ("dataset_info.json", json.dumps({"features": FEATURES}), False),
        ("README.md", CARD, False),
        ("labels.txt", "\r\n".join(NAMES), True),
        ("label.json", json.dumps({n: NAMES.index(n) for n in sorted(NAMES)}), True),
    ],
)
def test_numbers_take_their_names_from_a_file(tagger, save, name, content, is_key):
    path = save(content, name)
    done = tagger(
        save(NUMBERED, "data/rows.jsonl"), train_input__tag_names=path if is_key else None
    )
    assert shown(done) == expected(SENTENCES)


@needs_arrow
def test_parquets_names_serve_later_files_and_the_export(tagger, save, tmp_path):
    metadata = {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    pq.write_table(pa.Table.from_pylist(NUMBERED, metadata=metadata), tmp_path / "rows.parquet")
    done = tagger(str(tmp_path / "rows.parquet"), save(NUMBERED)).run()
    assert done.column("support/PER", "eval")[-1] == 3
    assert exported_tags(done, tmp_path / "hf") == NAMES


def test_a_published_tagger_keeps_its_head_for_its_own_tags(job, tagger, save, tmp_path):
    first = tagger(save(NUMBERED), train_input__tag_names=NAMES).run()
    assert exported_tags(first, tmp_path / "base") == NAMES
    params = TAGGER | {"model": {"pretrained": str(tmp_path / "base")}}
    others = [[(w, t.replace("LOC", "ORG").replace("I-P", "I-G")) for w, t in s] for s in SENTENCES]
    head = "model/classifier/weight"
    for rows, keeps in [
        (as_spans(SENTENCES[1:]), True),
        (NUMBERED, True),
        (as_rows(others), False),
    ]:
        done = job(params, train_input__data_dir=save(rows)).run("--save_initial_checkpoint")
        assert np.array_equal(done.tensors(0)[head], first.tensors()[head]) == keeps
        assert (exported_tags(done, done.dir / "hf") == NAMES) == keeps


def test_a_tagger_and_a_classifier_can_start_each_other(job, trained, save, tmp_path):
    exported_tags(trained().run(), tmp_path / "tagger")
    table = save([{"text": f"t{n}", "label": n % 2} for n in range(4)])
    params = TAGGER | {"model": {"pretrained": str(tmp_path / "tagger")}}
    classifier = job(params, train_input__data_dir=table).run()
    assert exported_tags(classifier, tmp_path / "classifier") == ["0", "1"]
    params = TAGGER | {"model": {"pretrained": str(tmp_path / "classifier")}}
    again = job(params, train_input__data_dir=save(as_rows(SENTENCES))).run()
    assert exported_tags(again, tmp_path / "again") == ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]


@pytest.mark.parametrize(
    ("seen", "implied"),
    [
        ("B-X B-Y", "I-X I-Y"),
        ("X-B X-I Y-I", "Y-B"),
        ("U-X B-Y", "B-X I-X L-X I-Y L-Y U-Y"),
        ("B-X M-X E-X S-Y", "S-X B-Y M-Y E-Y"),
        ("I-X E-Y", "E-X I-Y"),
        ("X Y", ""),
    ],
)
def test_a_type_gets_all_the_tags_of_its_scheme(tagger, save, tmp_path, seen, implied):
    seen, every = ["O", *seen.split()], ["O", *seen.split(), *implied.split()]
    done = tagger(
        save(as_rows([[("a", tag) for tag in seen]] * 2)),
        save(as_rows([[("a", tag) for tag in every]] * 2), "dev.jsonl"),
    )
    assert sorted(exported_tags(done.run(), tmp_path / "hf")) == sorted(every)


# Faults


def span(start, end, **more):
    return {"start": start, "end": end, "label": "LOC"} | more


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"tokens": ["a", "b"], "ner_tags": ["O"]}, "2 word(s) in tokens, but 1 tag(s)"),
        ({"tokens": ["a"], "ner_tags": ["PER"]}, 'the tag "PER" has no prefix'),
        ({"tokens": ["a"], "ner_tags": [2]}, "the tag 2 is a number, and nothing gives its name"),
        ({"tokens": ["a"], "ner_tags": ["0"]}, "the tag 0 is a zero; if the letter O was meant"),
        ({"tokens": ["a"], "ner_tags": [["O"]]}, "tokens and ner_tags must be plain lists"),
        ({"text": "Köln", "entities": [span(0, 5)]}, "the span from 0 to 5 is outside its text"),
        ({"text": "Köln", "entities": [span(-1, 2)]}, "the span from -1 to 2 is outside its text"),
        ({"text": "Köln", "entities": [span(3, 1)]}, "the span from 3 to 1 holds no text"),
        ({"text": "a b c", "entities": [span(2, 5), span(0, 3)]}, "the spans from 0 to 3 and from"),
        ({"text": "é Rom ab", "entities": [span(3, 6, text="Rom")]}, 'the entity "Rom" is given'),
        ({"text": "Köln", "entities": ["Köln"]}, "entity 1 needs a start and an end"),
        ({"sentence1": "a"}, "needs tokens and tags, or text and entities"),
    ],
)
def test_a_faulty_row_is_named(tagger, save, row, message):
    path = save([*as_rows(SENTENCES), row])
    assert f"{path}:4: {message}" in tagger(path).refused()


def test_faults_in_other_files_are_named(tagger, save):
    good = save(FILES["tabs.conll"], "good.conll")
    bare = save(FILES["tabs.conll"].replace("saw\tO", "saw"), "bare.conll")
    assert f"{bare}:3: 1 column, but most lines have 2" in tagger(bare).refused()
    other = save(FILES["tabs.conll"].replace("Eve\tB-PER", "Eve\tB-ORG"), "other.conll")
    assert f'{other}:15: the tag "B-ORG" is unknown' in tagger(good, other).refused()
    spans = save([{"text": "Rom", "entities": [span(0, 3, label="GPE")]}])
    assert f'{spans}:1: the entity type "GPE" is unknown' in tagger(good, spans).refused()
    words = save("word,tag\n" + "Ada,B-PER\nsaw,O\n" * 10, "words.csv")
    assert "nothing tells its sentence" in tagger(words, objective__name="tag").refused()


def test_a_label_for_each_word_is_not_taken_for_several_labels_of_a_row(tagger, save):
    rows = [{"text": "a cat sat", "label": ["D", "N", "V"]}, {"text": "I do", "label": ["P", "V"]}]
    path = save(rows)
    assert (
        f"{path}:1: the rows have as many labels as words"
        in tagger(path, objective__name="classify").refused()
    )
    assert len(previewed(tagger(path, model__problem_type="multi_label_classification"))) == 2
    assert shown(tagger(path, objective__name="tag"))[1] == ("I do", [(73, "P"), (100, "V")])


def test_other_data_is_not_taken_for_tags(tagger, save):
    tweets = save([{"text": "#Rom", "entities": {"hashtags": ["Rom"]}, "tags": ["travel"]}])
    for path in [str(TEXT), save("I am here\n\nE-mail me now\n" * 9, "prose.txt"), tweets]:
        assert tagger(path).resolved()["objective"]["name"] == "masked_lm"


def test_punctuation_and_chinese_characters_are_words(tagger, save):
    path = save([{"text": "在北京。(Rom)", "entities": [span(1, 3), span(5, 8)]}] * 2)
    tags = [tag for _, tag in shown(tagger(path))[0][1]]
    assert tags == ["O", "B-LOC", "I-LOC", "O", "O", "B-LOC", "O"]


def test_spans_inside_words_are_refused_or_tagged_by_token(tagger, save):
    path = save([{"text": "Kölner", "entities": [span(0, 4)]}] * 2)
    assert "a span starts or ends inside a word" in tagger(path).refused()
    by_token = shown(tagger(path, train_input__aggregation_strategy="simple"))[0][1]
    assert [tag for _, tag in by_token] == ["B-LOC", "I-LOC", "I-LOC", "I-LOC", "O", "O"]


@pytest.mark.parametrize(
    ("letters", "spelled"), [("BIES", "BIES"), ("BILU", "BILU"), ("IE", "IIEE"), ("I", "IIII")]
)
def test_spans_are_spelled_in_the_models_scheme(tagger, save, letters, spelled):
    path = save([{"text": "a b c d", "entities": [span(0, 5), span(6, 7)]}] * 2)
    names = ["O", *(f"{letter}-LOC" for letter in letters)]
    found = shown(tagger(path, train_input__tag_names=names))[0][1]
    assert "".join(tag[0] for _, tag in found) == spelled


# Windows, losses and metrics


@pytest.mark.parametrize(("model", "stride"), [("bert", None), ("bert", 0), ("gpt2", 9)])
def test_each_word_of_a_long_text_is_learned_once(tagger, save, model, stride):
    sentences = random_sentences(8, longest=60)
    sentences[0][0] = ("z" * 50, "O")
    keys = {"train_input__max_sequence_length": 16, "train_input__doc_stride": stride}
    samples = previewed(tagger(save(as_rows(sentences)), model__name=model, **keys))
    assert max(len(s["ids"]) for s in samples) == 16
    for row, sentence in enumerate(sentences):
        own = [s for s in samples if s["row"] == row]
        carriers = [id for s in own for id in itertools.compress(s["ids"], s["learned"])]
        assert bytes(carriers).decode() == "".join(word[0] for word in words_of(sentence))
        assert " ".join(s["target"] for s in own).split() == tags_of(sentence)
    if stride == 9:
        assert all(s["learned"].index(1) >= 9 for s in samples[2:] if s["row"] == 0)


def logits_of(done, batch, step=None):
    model = Bert(done.params["model"], done.tensors(step))
    return model.linear("classifier", model(batch))


def test_the_loss_and_the_scores_are_numpys(trained, save, tmp_path):
    done = trained(model__dropout_rate=0, model__attention_dropout_rate=0)
    done.run("--save_stream=1", "--save_initial_checkpoint")
    batch = done.batches()[0]
    losses = cross_entropy(logits_of(done, batch, 0), batch["labels"])
    assert done.column("loss")[0] == approx(
        np.average(losses, weights=batch["label_weights"]), abs=1e-4
    )
    names, text = exported_tags(done, tmp_path / "hf"), "ax éa, cé bx  d e a"
    ids = np.array([[2, *text.encode(), 3]])
    batch = {"input_ids": ids, "attention_mask": ids, "token_type_ids": 0 * ids}
    words = list(re.finditer(r"\w+|,", text))
    places = [1 + len(text[: word.start()].encode()) for word in words]
    chances = np.exp(log_softmax(logits_of(done, batch)[0, places]))
    entities = [
        {"label": kind, "start": words[first].start(), "end": words[last].end()}
        | {"text": text[words[first].start() : words[last].end()]}
        | {"score": approx(chances[first : last + 1].max(-1).mean(), abs=1e-4)}
        for kind, first, last in chunks([names[best] for best in chances.argmax(-1)])
    ]
    assert entities
    assert predicted(done.dir, save(f"\n{text}\r\n", "new.txt")) == [
        {"entities": []},
        {"entities": entities},
    ]


@pytest.mark.parametrize("letters", ["BI", "BIES", "BILU", "IE", ""])
def test_the_metrics_count_whole_entities_across_windows(tagger, save, letters):
    names = (
        ["O", *(f"{x}-{kind}" for x in letters for kind in "XY")] if letters else ["O", "X", "Y"]
    )
    sentences = random_sentences(30, names, longest=30)
    path = save(as_rows(sentences))
    done = tagger(path, path, train_input__batch_size=8, runconfig__max_steps=30)
    result = done.run("--best_metric=f1").metrics("eval")[-1]
    rows = predicted(done.checkpoint(), path)
    actual = {(n, *e) for n, s in enumerate(sentences) for e in chunks(tags_of(s))}
    guessed = {(n, *e) for n, row in enumerate(rows) for e in chunks(row["tags"])}
    for kind in ["", "X", "Y"]:
        ours, theirs = ({e for e in each if kind in e[1]} for each in (guessed, actual))
        right, tail = len(ours & theirs), f"/{kind}" * bool(kind)
        assert 0 < right < len(theirs) == result.get(f"support{tail}", len(actual))
        assert result[f"precision{tail}"] == approx(right / len(ours))
        assert result[f"recall{tail}"] == approx(right / len(theirs))
        assert result[f"f1{tail}"] == approx(2 * right / (len(ours) + len(theirs)))
    guesses = [tag for row in rows for tag in row["tags"]]
    right = np.equal(guesses, [tag for s in sentences for tag in tags_of(s)])
    assert result["accuracy"] == approx(right.mean())
    for row, s in zip(rows, sentences, strict=True):
        found = [{key: e[key] for key in ("label", "start", "end")} for e in row["entities"]]
        assert found == spans_of(words_of(s), row["tags"])
    assert (done.dir / "checkpoint_best.mdl").exists()


def test_spans_score_as_their_words_do_and_a_csv_keeps_its_columns(tagger, save, tmp_path):
    sentences = random_sentences(24)
    words, spans = save(as_rows(sentences)), save(as_spans(sentences), "spans.jsonl")
    done = tagger(words, words, runconfig__max_steps=20).run()
    done.run("--mode=eval", f"--eval_input.data_dir={spans}")
    by_words, by_spans = done.column("f1", "eval")[-2:]
    assert by_words == by_spans > 0
    table = store(tmp_path / "new.csv", ["id", "text"], [[7, "ax b, c"], [8, ""]])
    trainhost("predict", done.dir, table, "--output", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == ["7", "8"]
    assert [{"entities": json.loads(row["entities"])} for row in rows] == predicted(done.dir, table)


def test_a_line_of_text_is_not_taken_for_a_header(trained, save):
    done = trained().run()
    for text in ("text, if you can\nor call, then\n", "text\nme\n", "a\ntext,tokens\nb,c\n"):
        assert len(predicted(done.dir, save(text, "new.txt"))) == text.count("\n")
        said = trainhost("predict", done.dir, input=text).stdout
        assert said.count("\n") == text.count("\n")
    assert len(predicted(done.dir, save("id,text\n1,a b\n", "new.txt"))) == 1
    either = save("text, me\ncall, me\n", "new.txt")
    assert "header or a text" in trainhost("predict", done.dir, either, status=2).stderr
    assert len(predicted(done.dir, either, "--delimiter=none")) == 2


@pytest.mark.parametrize(
    "flags",
    [
        ["--set=train_input.micro_batch_size=1", "--set=eval_input.micro_batch_size=1"],
        ["--num_replicas=2"],
        ["--backend", PRIMITIVES],
        ["--backend=hpu"],
        ["--backend=wse"],
        pytest.param(
            ["--backend", STANDIN, "--set=standin.check=never"],
            marks=pytest.mark.skipif(not STANDIN.exists(), reason="no CUDA toolkit"),
        ),
    ],
    ids=["micro-batches", "replicas", "primitives", "hpu", "wse", "cuda"],
)
def test_the_results_are_the_same_everywhere(trained, flags):
    whole, other = trained().run("--eval_steps=3"), trained().run("--eval_steps=3", *flags)
    for name, mode in [("loss", "train"), ("loss", "eval"), ("f1", "eval")]:
        assert other.column(name, mode) == approx(whole.column(name, mode), abs=1e-4)


def test_a_resume_gives_the_same_bits(trained):
    assert trained().run("--max_steps=2").run().bits() == trained().run().bits()


def test_a_decoder_with_lora_gives_the_first_word_a_space_everywhere(job, save, tmp_path):
    tokenizer = save_tokenizer(tmp_path / "bpe")
    data = {"data_dir": save(as_rows(SENTENCES)), "tokenizer": str(tmp_path / "bpe")}
    params = TAGGER | {"train_input": data | {"batch_size": 2}}
    params["model"] = SHAPE | {"name": "gpt2", "lora_params": {"r": 2}}
    done = job(with_base(job, params))
    for sample, sentence in zip(previewed(done), SENTENCES, strict=True):
        words = [tokenizer.encode(f" {word}").ids for word in words_of(sentence)]
        assert sample["ids"] == [id for word in words for id in word]
        assert sample["learned"] == [int(n == 0) for word in words for n in range(len(word))]
    assert "model/classifier/bias" in done.run("--max_steps=40").tensors()
    exported_tags(done, tmp_path / "hf")
    text = save("Ada Byron saw Köln .\n", "new.txt")
    wanted = predicted(done.dir, data["data_dir"])[0]["entities"]
    assert wanted
    for model in (done.dir, tmp_path / "hf"):
        assert predicted(model, text)[0]["entities"] == [approx(e, abs=1e-4) for e in wanted]


# The Model Zoo's token classifier

ZOO_LABELS = ["[PAD]", "B", "I", "O", "X", "[CLS]", "[SEP]"]


@pytest.mark.parametrize(("release", "padding"), [("2.3", False), ("2.3", True), ("2.10", True)])
def test_the_model_zoos_files_give_its_loss_and_its_f1(job, save, tmp_path, release, padding):
    sentences = random_sentences(8, ZOO_LABELS[1:5])
    pieces = [[f"w{ord(word[0]) % 40}" for word in words_of(s)] for s in sentences]
    rows = [
        {"tokens": f"[CLS] {' '.join(p)} [SEP]", "labels": f"[CLS] {' '.join(tags_of(s))} [SEP]"}
        for p, s in zip(pieces, sentences, strict=True)
    ]
    data = {"data_processor": "BertTokenClassifierDataProcessor", "batch_size": 8, "shuffle": False}
    data |= {"data_dir": str(write(tmp_path / "csv", rows)), "max_sequence_length": 20}
    data |= {"vocab_file": save("\n".join(PIECES) + "\n", "vocab.txt")}
    labels = save(json.dumps({name: n for n, name in enumerate(ZOO_LABELS)}), "label2id.json")
    model = MODEL | {"num_classes": 7, "encoder_output_dropout_rate": 0, "loss_weight": 0.5}
    model |= {"include_padding_in_loss": padding, "pooler_nonlinearity": "tanh"}
    (data if release == "2.3" else model)["label_vocab_file"] = labels
    done = job(TAGGER | {"model": model, "train_input": data, "eval_input": data})
    done.run(f"--modelzoo_release={release}", "--save_stream=1", "--save_initial_checkpoint")
    batch = done.batches()[0]
    real = len(pieces[0]) + 2
    assert [PIECES[id] for id in batch["input_ids"][0, :real]] == rows[0]["tokens"].split()
    assert [ZOO_LABELS[n] for n in batch["labels"][0, :real]] == rows[0]["labels"].split()
    losses = cross_entropy(logits_of(done, batch, 0), batch["labels"])
    total = (losses * (1 if padding else batch["attention_mask"])).sum() * 0.5 / 8
    assert done.column("loss")[0] == approx(total / (20 if release == "2.10" else 1), abs=1e-4)
    best, actual = logits_of(done, batch).argmax(-1), batch["labels"]
    scores = [
        2 * ((best == n) & (actual == n)).sum() / ((best == n).sum() + (actual == n).sum())
        for n in (1, 2)
    ]
    assert done.column("f1_score", "eval")[-1] == approx(np.mean(scores))
    assert exported_tags(done, tmp_path / "hf") == ZOO_LABELS
