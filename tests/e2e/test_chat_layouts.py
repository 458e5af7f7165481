"""Chats in each layout and container become the same conversation."""

import csv
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from chats import answer, user
from harness import previewed
from test_containers import needs_arrow

# It shows all that it is given, in few characters.
PLAIN = (
    "{{ tools | tojson if tools is not none }}{% for m in messages %}"
    "{{ m.role[0] }}:{{ m.content }}"
    "{% for c in m.tool_calls %}<{{ c.function.name }} {{ c.function.arguments | tojson }}>"
    "{% endfor %}<|im_end|>{% endfor %}{{ 'a:' if add_generation_prompt }}"
)
FUNCTION = {"name": "depth", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
CALL = {"name": "depth", "arguments": {"lake": "Ohrid"}}
SPOKEN_CALL = CALL | {"arguments": '{"lake":"Ohrid"}'}
CALLING = json.dumps([TOOL]) + 'u:Q|a:⟦<depth {"lake": "Ohrid"}>|⟧t:288|a:⟦A|⟧'


def shown(chats, rows, **keys):
    return [text.replace("<|im_end|>", "|") for text in chats.shown(rows, PLAIN, **keys)]


def said(*turns):
    return [{"from": who, "value": text} for who, text in turns]


def calling(message, role="tool"):
    return [user("Q"), {"role": "assistant"} | message, {"role": role, "content": 288}, answer("A")]


def parts(**texts):
    return [{"type": kind, "value": text} for kind, text in texts.items()]


LAYOUTS = [
    ({"instruction": "Q", "input": "", "output": "A"}, "u:Q|a:⟦A|⟧"),
    ({"instruction": "Q", "input": "I", "output": "A", "text": "x"}, "u:Q\nI|a:⟦A|⟧"),
    (
        {"instruction": "Q", "output": "A", "system": "S", "history": [["q", "a"]]},
        "s:S|u:q|a:⟦a|⟧u:Q|a:⟦A|⟧",
    ),
    ({"instruction": "Q", "context": "C", "response": "A"}, "u:Q\nC|a:⟦A|⟧"),
    ({"instruction": "I", "question": "Q", "passage": "P", "answer": "A"}, "u:I\nQ\nP|a:⟦A|⟧"),
    ({"instruction": "So, Q", "question": "Q", "answer": "A"}, "u:So, Q|a:⟦A|⟧"),
    (
        {"prompt": "Q", "completion": "A", "functions": ["f"], "history": ["new"], "image": False},
        "u:Q|a:⟦A|⟧",
    ),
    ({"messages": [user("Q"), answer("A", tool_calls="None")], "tools": "null"}, "u:Q|a:⟦A|⟧"),
    ({"messages": [user("Q"), answer(None, refusal="No")]}, "u:Q|a:⟦No|⟧"),
    ({"messages": [user("Q"), answer([{"type": "refusal", "refusal": "No"}])]}, "u:Q|a:⟦No|⟧"),
    *(
        ({"messages": [user("q"), answer("a", **mask), user("Q"), answer("A", loss=0.3)]},
         "u:q|a:a|u:Q|a:⟦A|⟧")
        for mask in ({"loss": False}, {"train": False}, {"masked": True})
    ),
    ({"Question": "Q", "Answer": 42}, "u:Q|a:⟦42|⟧"),
    ({"system_prompt": "S", "question": "Q", "response": "A"}, "s:S|u:Q|a:⟦A|⟧"),
    ({"input": "Q", "output": "A"}, "u:Q|a:⟦A|⟧"),
    ({"query": "Q", "response": "A"}, "u:Q|a:⟦A|⟧"),
    ({"problem": "Q", "answer": "4", "solution": "So 4"}, "u:Q|a:⟦So 4|⟧"),
    ({"prompt": "Q", "input": "I", "context": "unused", "completion": "A"}, "u:Q\nI|a:⟦A|⟧"),
    ({"prompt": "Q: I", "input": "I", "completion": "A"}, "u:Q: I|a:⟦A|⟧"),
    ({"prompt": '[{"a": 1}]', "completion": '{"role": 1}'}, 'u:[{"a": 1}]|a:⟦{"role": 1}|⟧'),
    ({"prompt": json.dumps([user("Q")]), "completion": str([answer("A")])}, "u:Q|a:⟦A|⟧"),
    ({"messages": json.dumps([user('["x"]'), answer("{}")])}, 'u:["x"]|a:⟦{}|⟧'),
    ({"messages": [user(None), answer("A", tool_calls=None)], "tools": "[]"}, "u:|a:⟦A|⟧"),
    ({"conversations": said(("system", "S"), ("human", "Q"), ("gpt", "A"))}, "s:S|u:Q|a:⟦A|⟧"),
    ({"conversations": {"from": ["Human", "model"], "value": ["Q", "A"]}}, "u:Q|a:⟦A|⟧"),
    (
        {"messages": [user("q"), answer("a", loss_weight=0.0), user("Q"), answer("A", weight="1")]},
        "u:q|a:a|u:Q|a:⟦A|⟧",
    ),
    (
        {"messages": [user(parts(text="Q")), answer(parts(reasoning="R", text="A"))]},
        "u:Q|a:⟦<think>\nR\n</think>\n\nA|⟧",
    ),
    (
        {
            "conversations": said(
                ("human", "Q"), ("function_call", json.dumps(CALL)), ("observation", "288"),
                ("gpt", "A"),
            ),
            "tools": json.dumps([FUNCTION]),
        },
        CALLING,
    ),
    (
        {"conversations": said(("human", "Q"), ("function_call", json.dumps([CALL] * 2)))},
        "u:Q|a:⟦" + '<depth {"lake": "Ohrid"}>' * 2 + "|⟧",
    ),
    ({"messages": calling({"tool_calls": [{"function": SPOKEN_CALL}]}), "tools": [TOOL]}, CALLING),
    ({"messages": calling({"tool_calls": json.dumps([CALL])}), "tools": [TOOL]}, CALLING),
    ({"messages": calling({"content": parts(tool_call=json.dumps(CALL))}), "tools": TOOL}, CALLING),
    (
        {"messages": calling({"function_call": SPOKEN_CALL}, "function"), "functions": [FUNCTION]},
        CALLING,
    ),
    (
        {
            "messages": calling(
                {"tool_calls": [CALL | {"arguments": json.dumps(SPOKEN_CALL["arguments"])}]}
            ),
            "tools": [TOOL],
        },
        CALLING,
    ),
]  # fmt: skip


def test_each_layout_becomes_its_conversation(chats):
    assert shown(chats, [row for row, _ in LAYOUTS]) == [text for _, text in LAYOUTS]


@pytest.mark.parametrize(
    "row",
    [
        lambda ask, say: {"instruction": ask, "input": "", "output": say},
        lambda ask, say: {"conversations": said(("human", ask), ("gpt", say))},
    ],
    ids=["alpaca", "sharegpt"],
)
def test_a_json_array_trains_with_the_processor_unset(chats, tmp_path, row):
    rows = [row("Name a lake.", "Bled"), row("Name a river.", "Sava")]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    endings = [text.split("assistant\n")[-1] for text in chats.shown(tmp_path / "a.json")]
    assert endings == ["⟦Bled<|im_end|>⟧\n", "⟦Sava<|im_end|>⟧\n"]
    assert "ChatDataProcessor" in chats.last.run().log()


def test_columns_name_any_others_and_come_first(chats):
    row = {"messages": [user("x"), answer("y")], "de": "Q", "en": {"texts": ["A"]}, "good": True}
    columns = {"prompt": "de", "completion": "en.texts.0", "label": "good"}
    assert shown(chats, [row, row | {"good": False}], columns=columns) == ["u:Q|a:⟦A|⟧"]
    pair = {"prompt": "Q", "chosen": "A", "rejected": "B"}
    assert shown(chats, [pair], columns={"completion": "chosen"}) == ["u:Q|a:⟦A|⟧"]


def save_csv(path, rows, write):
    names = list(dict.fromkeys(name for row in rows for name in row))
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, names)
        table.writeheader()
        for row in rows:
            table.writerow(
                {k: write(v) if isinstance(v, list | dict) else v for k, v in row.items()}
            )


OTHER_CALL = {"name": "width", "arguments": {"river": "Sava"}}
TABLES = {
    "pairs": [
        {"instruction": "Q", "output": "7", "label": True, "system": "S", "history": [["q", "a"]]},
        {"instruction": "bad", "output": "8", "label": False},
        {"instruction": "blank", "input": "I", "output": None},
        {"instruction": '{"a": [1]}', "input": 'two\n"lines"', "output": "[1, 2]", "label": True},
    ],
    "messages": [
        {"messages": [user("Q"), answer("a", weight=0), user("It's"), answer("A")]},
        {
            "messages": [user("Q"), {"role": "assistant", "tool_calls": [{"function": CALL}]}],
            "tools": [TOOL],
        },
        {"messages": [user("Q"), answer("A", tool_calls=[{"function": OTHER_CALL}])]},
    ],
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    "file", ["json.csv", "python.csv", pytest.param("a.parquet", marks=needs_arrow)]
)
def test_every_container_gives_the_same_samples(chats, tmp_path, name, file):
    rows = TABLES[name]
    save_csv(tmp_path / "json.csv", rows, json.dumps)
    save_csv(tmp_path / "python.csv", rows, str)
    pq.write_table(pa.Table.from_struct_array(pa.array(rows)), tmp_path / "a.parquet")
    wanted = previewed(chats.job(rows, PLAIN))
    assert [sample["row"] for sample in wanted] == ([0, 3] if name == "pairs" else [0, 1, 2])
    assert previewed(chats.job(tmp_path / file, PLAIN)) == wanted


@pytest.mark.parametrize(
    "mark", [{"label": False}, {"label": "False"}, {"label": 0}, {"kto_tag": "0"}, {"label": -1}]
)
def test_bad_answers_are_skipped_and_are_not_lost_rows(chats, mark):
    rows = [{"prompt": "Q", "completion": "bad"} | mark] * 3 + [{"prompt": "Q", "completion": "A"}]
    assert shown(chats, rows) == ["u:Q|a:⟦A|⟧"]
    assert "3 row(s) are skipped, as their label marks a bad answer" in chats.last.log()
    assert "bad answers; add some good ones" in chats.job(rows[:3]).refused()


@pytest.mark.parametrize(
    ("bad", "good"), [("No", "Yes"), ("bad", "good"), ("rejected", "chosen"), ("-1.0", "#N/A")]
)
def test_a_verdict_may_be_a_word(chats, bad, good):
    rows = [{"prompt": "Q", "completion": f"So {text}", "label": text} for text in (bad, good)]
    assert shown(chats, rows) == [f"u:Q|a:⟦So {good}|⟧"]


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1)])
def test_a_label_that_is_the_answer_is_no_verdict(chats, labels):
    rows = [{"prompt": "Q", "completion": str(label), "label": label} for label in labels]
    assert shown(chats, rows) == [f"u:Q|a:⟦{label}|⟧" for label in labels]


def test_broken_definitions_of_functions_are_refused(chats):
    rows = [{"prompt": "Q", "completion": "A", "functions": json.dumps([FUNCTION])[:-2]}]
    assert '"functions" is not a list of tools' in chats.job(rows).refused()


def test_the_choices_of_a_question_are_not_lost(chats):
    rows = [{"question": "Q", "choices": "A or B", "answer": "B"}]
    assert "columns: {prompt: [question, choices]}" in chats.job(rows).refused()
    assert shown(chats, rows, columns={"prompt": ["question", "choices"]}) == [
        "u:Q\n\nA or B|a:⟦B|⟧"
    ]
    assert shown(chats, rows, columns={"prompt": "question"}) == ["u:Q|a:⟦B|⟧"]


def test_a_label_of_0_is_no_verdict_among_other_classes(chats):
    rows = [{"prompt": "Q", "completion": f"So {n}", "label": n} for n in range(3)]
    assert shown(chats, rows) == [f"u:Q|a:⟦So {n}|⟧" for n in range(3)]


@pytest.mark.parametrize(
    ("call", "given", "written"),
    [
        ("{{ 'f ' + c.function.arguments }}", SPOKEN_CALL, 'f {"lake":"Ohrid"}'),
        ("{{ c.function.arguments }}", CALL | {"arguments": {"é": 0.1}}, '{"é": 0.1}'),
        ("{{ c.id + c.arguments.values() | join }}", CALL, "call00001Ohrid"),
    ],
    ids=["adds text", "would print Python", "needs an id"],
)
def test_a_call_takes_the_form_that_its_template_reads(chats, call, given, written):
    template = PLAIN.replace("{{ c.function.arguments | tojson }}", call)
    template = template.replace("c.function.name", "(c.function or c).name")
    [text] = chats.shown([{"messages": [user("Q"), answer("", tool_calls=[given])]}], template)
    assert f"⟦<depth {written}><|im_end|>⟧" in text


def test_a_question_in_an_unknown_column_is_not_learned_as_blank(chats):
    rows = [{"Task": "T", "input": "I" * (n % 2), "Answer": "A"} for n in range(10)]
    message = chats.job(rows, PLAIN).refused()
    assert "5 of 10 (50%) rows are lost: their questions are blank" in message
    assert 'not read: "Task"' in chats.last.log()
    assert shown(chats, rows[:2], columns={"instruction": "Task"}) == [
        "u:T|a:⟦A|⟧",
        "u:T\nI|a:⟦A|⟧",
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "chosen": "A", "rejected": "B"},
        {"conversations": [user("Q")], "chosen": answer("A"), "rejected": answer("B")},
        {"prompt": "Q", "chosen": [user("Q"), answer("A")], "rejected": [user("Q"), answer("B")]},
        {"chosen_messages": [user("Q"), answer("A")], "rejected_messages": [user("Q")]},
    ],
)
def test_the_remedy_for_a_preference_pair_works(chats, row):
    message = chats.job([row], PLAIN).refused("--objective.name=causal_lm")
    remedy = yaml.safe_load(message.split("alone, set ")[1])
    assert shown(chats, [row], **remedy) == ["u:Q|a:⟦A|⟧"]


def test_a_warning_names_the_first_row_of_the_file_whatever_the_subset(chats):
    rows = [{"prompt": "Q", "completion": "A", "label": n % 2 == 0} for n in range(99)]
    shown(chats, rows, data_subset="0-0.99")
    assert re.search(r"the first is .*rows.jsonl:[24]\n", chats.last.log())
