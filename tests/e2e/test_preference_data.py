"""The layouts in which files hold preferences, as `trainhost preview` shows them."""

import csv
import json
import random

import pytest
from chats import answer, user
from harness import previewed
from preferences import pairs, sequences

full = pytest.mark.full
BRIEF = (
    "{% for m in messages %}{{ m.role[0] + ':' + m.content + '<|im_end|>' }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
PAIR = {"prompt": "Q", "chosen": "A", "rejected": "B"}
BOTH = "u:Q|a:⟦A|⟧u:Q|a:⟦B|⟧"
HH = "\n\nHuman: Q\n\nAssistant:"


def shown(chats, rows, template=BRIEF, **keys):
    texts = chats.shown(rows, template, **keys)
    return [text.replace("<|im_end|>", "|").replace("<|endoftext|>", "$") for text in texts]


def sharegpt(role, text):
    return {"from": role, "value": text}


def whole(*messages):
    return {side: [*messages, answer(PAIR[side])] for side in ("chosen", "rejected")}


def test_every_layout_gives_the_same_pair(chats):
    rows = [
        PAIR,
        {"prompt": [user("Q")], "chosen": [answer("A")], "rejected": [answer("B")]},
        {"prompt": [user("Q")], "chosen": "A", "rejected": answer("B")},
        whole(user("Q")),
        whole(user("Q")) | {"prompt": "Q", "messages": [user("Q"), answer("A")], "label": 0},
        whole(user("Q")) | {"prompt": [user("Q")]},
        {f"{side}_messages": value for side, value in whole(user("Q")).items()},
        {"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"},
        {"system": "", "question": "Q", "chosen_response": "A", "rejected_response": "B"},
        {"conversations": [sharegpt("human", "Q")]}
        | {"chosen": sharegpt("gpt", "A"), "rejected": sharegpt("gpt", "B")},
        {"chosen": HH + " A", "rejected": HH + " B"},
        {"prompt": HH, "chosen": " A", "rejected": " B"},
        {"prompt": "u:Q<|im_end|>a:", "chosen": "A<|im_end|>", "rejected": "B"},
    ]
    assert shown(chats, rows) == [BOTH] * len(rows)
    assert "objective.name is not set; it is dpo" in chats.last.log()


@full
def test_rows_for_supervised_tuning_need_the_objectives_name(chats):
    row = whole(user("Q")) | {"prompt": "Q", "messages": [user("Q"), answer("A")]}
    for supervised in row, PAIR | {"completion": "A"}:
        assert shown(chats, [supervised]) == ["u:Q|a:⟦A|⟧"]
    assert shown(chats, [{"messages": [user("Q")], "chosen": "A", "rejected": "B"}]) == [BOTH]
    (sample,) = previewed(chats.job([row], BRIEF), "--objective.name=dpo")
    assert len(sequences(sample)[1][0]) > 0


def test_earlier_answers_are_only_context(chats):
    rows = [
        whole({"role": "system", "content": "S"}, user("P"), answer("R"), user("Q")),
        {
            "system": "S",
            "history": [["P", "R"]],
            "instruction": "Q",
            "chosen": "A",
            "rejected": "B",
        },
        {"system": "S"}
        | {side: f"Human: P\n\nAssistant: R{HH} {PAIR[side]}" for side in ("chosen", "rejected")},
    ]
    assert shown(chats, rows) == [BOTH.replace("u:Q", "s:S|u:P|a:R|u:Q")] * 3


def test_with_no_chat_format_texts_are_joined_as_trl_joins_them(chats):
    rows = [
        {"prompt": "Sky is", "chosen": " blue", "rejected": " red<|endoftext|>"},
        {"chosen": "Sky is blue", "rejected": "Sky is red"},
    ]
    assert shown(chats, rows, "plain") == ["Sky is⟦ blue$⟧Sky is⟦ red$⟧"] * 2
    assert shown(chats, [{"chosen": "x é", "rejected": "x è"}]) == ["x⟦ é$⟧x⟦ è$⟧"]


@full
def test_columns_may_have_other_names_and_come_from_csv(chats, tmp_path):
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        lists = [json.dumps([user("Q"), answer(text)]) for text in "AB"]
        csv.writer(file).writerows([["ask", "good", "bad"], ["Q", "A", "B"], ["Q", *lists]])
    columns = {"prompt": "ask", "chosen": "good", "rejected": "bad"}
    assert shown(chats, tmp_path / "rows.csv", columns=columns) == [BOTH] * 2
    (tmp_path / "bare.csv").write_text("chosen,rejected\nx a,x b\n")
    assert shown(chats, tmp_path / "bare.csv") == ["x⟦ a$⟧x⟦ b$⟧"]


def test_rows_that_teach_nothing_are_skipped_and_named(chats):
    other = {"chosen": [user("Q"), answer("A")], "rejected": [user("P"), answer("B")]}
    odd = [PAIR | {"rejected": "A"}, PAIR | {"chosen": " "}, other, PAIR | {"prompt": "Q" * 30}]
    rows = [PAIR, *odd, PAIR | {"chosen": "A" * 30}, *[PAIR] * 8]
    texts = shown(chats, rows, max_sequence_length=10)
    assert texts[:2] == [BOTH, "u:Q|a:⟦AAAA⟧u:Q|a:⟦B|⟧"] and len(texts) == 10
    causes = ["are identical", "is blank", "an assistant's answer"]
    causes += ["the prompt alone fills max_sequence_length", "10"]
    for line, cause in enumerate(causes, 2):
        assert f"{cause}; the first is {chats.folder}/rows.jsonl:{line}\n" in chats.last.log()


@full
@pytest.mark.parametrize(
    ("rows", "keys", "cause"),
    [
        ([PAIR | {"rejected": "A"}], {}, "every row is skipped: the chosen and the rejected"),
        ([PAIR, PAIR | {"prompt": "Q" * 99}], {"max_sequence_length": 20}, "prompt alone fills"),
        (
            [PAIR | {"chosen": "A" * 30, "rejected": "A" * 30 + "B"}],
            {"max_sequence_length": 20},
            "the answers do not differ within",
        ),
        ([PAIR, {"prompt": "Q", "good": "A"}], {}, "rows.jsonl:2: the row has no chosen and"),
        ([PAIR | {"chosen": {"text": "A"}}], {}, '"chosen" is neither a string nor messages'),
        ([{"chosen": "A", "rejected": [answer("B")]}], {}, "one answer is a text"),
        ([{"chosen": [answer("A")], "rejected": [answer("B")]}], {}, "the prompt is missing"),
        ([{"ask": "Q", "chosen": "A", "rejected": "B"}], {}, "as in columns: {prompt: NAME}"),
        ([PAIR | {"prompt": " "}], {}, "the prompt is missing"),
        ([PAIR | {"prompt": None}], {}, "the prompt is missing"),
        ([{"system": "S", "question": "", "chosen": "A", "rejected": "B"}], {}, "is missing"),
        ([PAIR | {"images": ["a.png"]}], {}, 'has "images"'),
    ],
)
def test_bad_rows_are_refused_with_their_cause(chats, rows, keys, cause):
    assert cause in chats.job(rows, BRIEF, **keys).refused()


@full
def test_pairs_are_refused_for_another_objective(chats):
    done = chats.job([PAIR], BRIEF, data_processor="PreferenceDataProcessor")
    assert "set objective.name to dpo" in done.refused("--objective.name=causal_lm")
    assert "set objective.name to dpo" in chats.job([PAIR]).refused("--objective.name=causal_lm")


@full
def test_a_split_holds_out_whole_pairs(chats):
    done = chats.job(pairs(20), validation_split=0.25).run("--max_steps=1")
    assert done.column("samples", "eval") == [5] and len(previewed(done)) == 15


@full
def test_any_transcript_gives_what_its_messages_give(chats):
    dice, transcripts, conversations = random.Random(0), [], []
    pieces = ["a", "é", "Human:", "Assistant:", "\nHuman:", " ", "😀", ":"]

    def text():
        return "".join(["x", *dice.choices(pieces, k=dice.randrange(5)), "y"])

    for _ in range(200):
        turns = [
            [text() for _ in range(dice.choice([1, 1, 2]))] for _ in range(dice.choice([1, 3, 5]))
        ]
        sides = {"chosen": [*turns, ["1" + text()]], "rejected": [*turns, ["2" + text(), text()]]}
        tail = dice.choice(["", "\n", "\n\nHuman: Thanks"])
        transcripts.append({}), conversations.append({})
        for side, parts in sides.items():
            names = (("Human", "Assistant")[n % 2] for n in range(len(parts)))
            said = (
                f"\n\n{name}: {t}" for name, part in zip(names, parts, strict=True) for t in part
            )
            transcripts[-1][side] = "".join(said) + tail
            conversations[-1][side] = [
                (user, answer)[n % 2]("\n\n".join(part)) for n, part in enumerate(parts)
            ]
    samples = previewed(chats.job(transcripts, BRIEF))
    assert len(samples) == 200 and samples == previewed(chats.job(conversations, BRIEF))
    for (a, marks), (b, _) in map(sequences, samples):
        assert a[: marks.index(1)] == b[: marks.index(1)]
