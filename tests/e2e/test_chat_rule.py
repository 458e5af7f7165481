"""Each answer is learned after the text that it is generated from, and no part of a row is lost."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from chats import END, START, answer, marked, user
from harness import fixture_plugin, previewed, trainhost
from templates import case, reference
from test_answers import FORMATS, random_talks
from test_faults import places
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

TOKENS = {"eos_token": "<|endoftext|>"}
PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}@{% endif %}"
TOOLS = "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}"
CALLS = (
    "{% for c in m.tool_calls %}CALL {{ c.function.name }} {{ c.function.arguments | tojson }}"
    "{% endfor %}"
)
UNTHOUGHT = "m.content.split('</think>')[-1].lstrip()"
TOOL = {"type": "function", "function": {"name": "depth", "description": "How deep a lake is."}}
THOUGHT = "<think>\nsix sevens\n</think>\n\n42"


def chatml(content="m.content", calls="", before="", prompt="", among="messages"):
    return (
        before + "{% for m in " + among + " %}{{ '<|im_start|>' + m.role + '\n' + " + content
        + " }}" + calls + "{{ '<|im_end|>\n' }}{% endfor %}" + PROMPT.replace("@", prompt)
    )  # fmt: skip


REWRITING = chatml(f"(m.content if loop.last else {UNTHOUGHT})")


def short(texts):
    return [re.sub(r"<\|im_start\|>(.)\w+\n", r"\1:", t).replace("<|im_end|>", "|") for t in texts]


def call(arguments, **more):
    calls = [{"type": "function", "function": {"name": "depth", "arguments": arguments}}]
    return {
        "tools": [TOOL],
        "messages": [user("Q"), {"role": "assistant", "tool_calls": calls} | more],
    }


def check_rule(chats, template, talks):
    """Every answer is learned once, after Jinja2's prompt. Gives the learned texts of each row."""
    rows = [{"messages": messages} for messages in talks]
    samples = previewed(chats.job(rows, template, positions=16384))
    source = Path(template).read_text() if template.endswith(".jinja") else template
    learned = []
    for number, messages in enumerate(talks):
        answers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        prompts = [reference(case(source, messages[:i], True, tokens=TOKENS)) for i in answers]
        texts = [marked(sample, chats.tokenizer) for sample in samples if sample["row"] == number]
        found = [(text[: m.start()], m[1]) for text in texts for m in re.finditer("⟦([^⟧]*)", text)]
        assert sorted(re.sub("[⟦⟧]", "", before) for before, _ in found) == sorted(prompts)
        learned.append([text for _, text in found])
    return learned


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"never prompts"}))
def test_every_answer_follows_its_own_prompt(chats, name):
    talks = random_talks("uuaact", ["Hello", "Hello", " é 世\n.", "<b>"])
    talks = [[user("Hi"), *(m for m in talk if m["role"] != "system")][:24] for talk in talks][::3]
    for message in (m for talk in talks for m in talk):
        message["content"] = message["content"] or ""
        message |= (
            {"tool_calls": [{"name": "f", "arguments": {}}]} if "tool_calls" in message else {}
        )
    if name == "system message moves":  # with no prompt, two answers in a row are one stretch
        talks = [[user("a"), answer("b"), user("c"), answer("d")]]
        talks.append([{"role": "system", "content": "Be brief."}, *talks[0]])
    check_rule(chats, re.sub("[⟦⟧]", "", FORMATS[name][0]), talks)


@pytest.mark.parametrize(
    "template",
    [
        chatml(),
        chatml("m.content | trim"),
        chatml("(m.content.strip() if loop.last else m.content)"),
        chatml("m.content ~ (loop.index if loop.revindex > 5 else '')"),
        chatml("('<think></think>' if loop.last and m.role == 'assistant' else '') + m.content"),
        chatml(before="{{ 'long' if messages | length > 9 }}"),
        REWRITING,
    ],
)
def test_long_conversations_keep_the_rule(chats, template):
    dice = random.Random(1)
    texts = ["a", "a", "b c", " d ", "e<|im_end|>e"]
    talks = [[say(dice.choice(texts)) for _ in range(12) for say in (user, answer)] for _ in "123"]
    for messages, learned in zip(talks, check_rule(chats, template, talks), strict=True):
        wanted = [m["content"] + "<|im_end|>" for m in messages[1::2]]
        bare = [sorted(re.sub(r"[ \d]|</?think>", "", t) for t in ts) for ts in (learned, wanted)]
        assert bare[0] == bare[1]


def test_a_question_that_changes_earlier_turns_keeps_the_rule(chats):
    result = "{% set result = messages | selectattr('role', 'eq', 'user') | list | last %}"
    template = chatml(before=result + "{{ 'Go on.' if result.content.startswith('<result>') }}")
    questions = ["a", "<result>4", "b"]
    check_rule(chats, template, [[m for text in questions for m in (user(text), answer("c"))]])


def real_templates():
    folders = filter(None, os.environ.get("CHAT_TEMPLATES", "").split(":"))
    return sorted(str(path) for folder in folders for path in Path(folder).glob("*.jinja"))


@pytest.mark.parametrize("path", real_templates(), ids=os.path.basename)
def test_a_real_template_keeps_the_rule(chats, path):
    messages = [say(f"Text {i}.") for i in range(5) for say in (user, answer)]
    source = Path(path).read_text()
    whole = reference(case(source, messages, tokens=TOKENS))
    if not whole or "Text 4." not in whole:
        assert path in chats.job([{"messages": messages}], path).refused()
    elif "strftime_now" not in source:  # the reference has another date
        [learned] = check_rule(chats, path, [messages])
        assert all(f"Text {i}." in text for i, text in enumerate(learned))


def test_each_answer_is_learned_with_its_own_reasoning(chats):
    second = "<think>\none more\n</think>\n\n43"
    row = {"messages": [user("6 x 7?"), answer(THOUGHT), user("Plus 1?"), answer(second)]}
    plain = {"messages": [user("a"), answer("b"), user("c"), answer("d"), user("e")]}
    assert short(chats.shown([row, plain], REWRITING)) == [
        f"u:6 x 7?|\na:⟦{THOUGHT}|⟧\n",
        f"u:6 x 7?|\na:42|\nu:Plus 1?|\na:⟦{second}|⟧\n",
        "u:a|\na:⟦b|⟧\nu:c|\na:⟦d|⟧\nu:e|\n",
    ]
    assert "2 rows, split into 3 samples" in chats.last.log()
    for sample in previewed(chats.job([{"messages": row["messages"] * 3}], REWRITING)):
        assert sample["ids"] == chats.tokenizer.encode(sample["text"]).ids


def test_the_parts_of_a_row_stay_on_one_side_of_a_split(chats):
    rows = [{"messages": [user(f"{n}?"), answer(THOUGHT)] * 3} for n in range(10)]
    trained = [s["row"] for s in previewed(chats.job(rows, REWRITING, validation_split=0.3))]
    assert len(trained) == 21 and len(set(trained)) == 7
    assert chats.last.run().column("samples", "eval") == [9]


def test_a_prompt_that_opens_the_reasoning_is_followed_by_it(chats):
    template = chatml(UNTHOUGHT, prompt="{{ '<think>\n' }}")
    rows = [{"messages": [user("Q"), a]} for a in (answer(THOUGHT), answer("A", thinking="R"))]
    assert short(chats.shown([*rows, {"prompt": "Q", "completion": "A"}], template)) == [
        "u:Q|\na:<think>\n⟦six sevens\n</think>\n\n42|⟧\n",
        "u:Q|\na:<think>\n⟦R\n</think>\n\nA|⟧\n",
        "u:Q|\na:<think>\n⟦\n</think>\n\nA|⟧\n",
    ]
    assert "3 row(s) differ from apply_chat_template's text" in chats.last.log()


def test_reasoning_goes_under_the_key_that_the_template_reads(chats):
    template = chatml("('[' + m.thinking + ']' if m.thinking else '') + m.content")
    rows = [{"messages": [user("Q"), answer("A", reasoning_content="R")]}]
    assert short(chats.shown(rows, template)) == ["u:Q|\na:⟦[R]A|⟧\n"]


def test_a_first_message_may_be_the_assistants(chats):
    rows = [{"messages": [answer("Hello"), answer("Anyone?"), user("Me"), answer("Good")]}]
    assert short(chats.shown(rows, chatml())) == ["a:⟦Hello|⟧\na:⟦Anyone?|⟧\nu:Me|\na:⟦Good|⟧\n"]


def test_a_template_may_have_macros(chats):
    template = (
        "{% macro turn(m) %}{{ '<|im_start|>' + m.role + '\n' }}{{ m.content | safe }}"
        "{% endmacro %}"
        "{% set close %}<|im_end|>{% endset %}{% for m in messages %}{{ turn(m) + close + '\n' }}"
        "{% endfor %}" + PROMPT.replace("@", "")
    )
    rows = [{"messages": [user("Hello"), answer("Hi")]}]
    assert short(chats.shown(rows, template)) == ["u:Hello|\na:⟦Hi|⟧\n"]


def test_arguments_in_a_string_and_a_missing_content_change_nothing(chats):
    rows = [
        call('{"lake": "Ohrid"}', content=""),
        call({"lake": "Ohrid"}),
        call("{'lake':'Ohrid'}"),
    ]
    wanted = json.dumps(TOOL) + 'u:Q|\na:⟦CALL depth {"lake": "Ohrid"}|⟧\n'
    assert short(chats.shown(rows, chatml(calls=CALLS, before=TOOLS))) == [wanted] * 3


def test_a_row_with_tools_takes_the_template_tool_use(chats):
    named = {"default": chatml(), "tool_use": chatml(calls=CALLS, before="T" + TOOLS)}
    chats.settle(chat_template=[{"name": k, "template": v} for k, v in named.items()])
    texts = short(chats.shown([call({"lake": "Ohrid"}), {"prompt": "Q", "completion": "A"}]))
    assert texts[0].startswith("T{") and "⟦CALL depth" in texts[0] and texts[1] == "u:Q|\na:⟦A|⟧\n"


SYSTEM = {"system": "a", "prompt": "a", "completion": "a"}
THINKING = {"prompt": "6 x 7?", "completion": THOUGHT}
RESULT = {"messages": [user("4"), {"role": "tool", "content": "4"}, answer("4")]}
WITH_TOOLS = chatml(calls=CALLS, before=TOOLS)


@pytest.mark.parametrize(
    ("row", "template", "part"),
    [
        (call({"lake": "Ohrid"}), chatml(), "the tool call in message 2"),
        (call({"lake": "Ohrid"}), chatml(calls=CALLS), "the tools"),
        (call({"lake": "Q"}), WITH_TOOLS.replace("c.function.arguments", "1"), "call's arguments"),
        (
            call({}, content="Wait"),
            chatml("('' if m.tool_calls else m.content)", CALLS, TOOLS),
            "the text beside the tool call in message 2",
        ),
        (RESULT, chatml(among="messages if m.role != 'tool'"), "the tool's result in message 2"),
        (SYSTEM, chatml(among="messages if m.role != 'system'"), "the system prompt in message 1"),
        (THINKING, chatml(UNTHOUGHT), "the reasoning in message 2"),
        (THINKING, chatml(prompt="<think></think>"), "enable_thinking: true"),
        (SYSTEM | {"prompt": "word " * 30}, chatml("m.content[:99]"), "the content in message 2"),
    ],
)
def test_a_part_that_the_template_drops_is_refused_by_name(chats, row, template, part):
    message = chats.job([{"prompt": "a", "completion": "b"}, row], template).refused()
    assert "rows.jsonl:2: " in message and part in message and "chat_template" in message


def test_the_format_that_a_refusal_names_has_a_place_for_tools(chats):
    row = call('{"lake": "Ohrid"}', content="Wait")
    row["messages"][1]["tool_calls"] *= 2
    row["messages"] += [{"role": "tool", "content": "288"}, answer("Deep")]
    for template in (None, "chatml"):
        assert "chatml-tools" in chats.job([row], template).refused()
    plain = {"system": "S", "prompt": "Q", "completion": "A"}
    texts = short(chats.shown([row | {"system": "S"}, plain], "chatml-tools", positions=1024))
    called = '\n<tool_call>\n{"name": "depth", "arguments": {"lake": "Ohrid"}}\n</tool_call>'
    assert texts[0].startswith("s:S\n\n") and f"<tools>\n{json.dumps(TOOL)}\n</tools>" in texts[0]
    assert texts[0].endswith(
        f"|\nu:Q|\na:⟦Wait{called * 2}|⟧\nt:<tool_response>\n288\n</tool_response>|\na:⟦Deep|⟧\n"
    )
    assert texts[1] == "s:S|\nu:Q|\na:⟦A|⟧\n"


def test_trimming_and_escaping_lose_nothing(chats):
    rows = [{"prompt": ' a "long" question\n', "completion": "an\nanswer in lower case "}]
    [text] = short(chats.shown(rows, chatml("m.content | trim | upper | tojson")))
    assert text == 'u:"A \\"LONG\\" QUESTION"|\na:⟦"AN\\nANSWER IN LOWER CASE"|⟧\n'


def test_variables_come_from_the_row_the_params_and_the_tokenizer(chats):
    chats.settle(pad_token="<|endoftext|>")
    template = chatml(before="{{ pad_token }}{{ 'quick' if enable_thinking is false else 'slow' }}")
    row = {"prompt": "Q", "completion": "A"}
    rows = [row, *(row | {"chat_template_kwargs": {"enable_thinking": on}} for on in (False, True))]

    def modes(**keys):
        return [
            re.match(r"<\|endoftext\|>(\w+)", t)[1] for t in chats.shown(rows, template, **keys)
        ]

    assert modes() == ["slow", "quick", "slow"]
    assert modes(chat_template_kwargs={"enable_thinking": False}) == ["quick", "quick", "slow"]


def test_generate_has_the_variables_of_the_training_even_from_an_export(chats, tmp_path):
    template = chatml(
        before="{{ raise_exception(mood | string) if messages[-1].content == 'tell' }}"
    )
    rows = [{"prompt": "Q", "completion": "A"}]
    done = chats.job(rows, template, chat_template_kwargs={"mood": ["calm", 2, 2.5]}).run()
    trainhost("export", done.dir, "--to", tmp_path / "export")

    def told(model, *flags):
        return trainhost("generate", model, "--chat", "--prompt=tell", *flags, status=2).stderr

    assert all("['calm', 2, 2.5]" in told(model) for model in (done.dir, tmp_path / "export"))
    assert "cross" in told(done.dir, "--chat_template_kwargs", "{mood: cross}")


def test_start_and_end_tokens_stand_once(chats):
    chats.settle(bos_token="<|im_start|>")
    template = "{{ bos_token }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    endings = ["", "<|im_end|>", "<|endoftext|>", "<|im_end|>\n<|endoftext|>"]
    rows = [{"prompt": "<|im_start|>Q", "completion": "A" + ending} for ending in endings]
    assert set(chats.shown(rows, template)) == {"<|im_start|>Q<|im_end|>⟦A<|im_end|>⟧"}
    document = {"prompt": "", "completion": "<|im_start|>A"}
    assert chats.shown([document], "plain") == ["<|im_start|>⟦A<|endoftext|>⟧"]
    assert set(chats.shown(rows[::2], "plain")) == {"<|im_start|>Q⟦A<|endoftext|>⟧"}


def test_with_no_closing_an_answer_ends_at_a_stop_token(chats, tmp_path):
    (tmp_path / "tokenizer/generation_config.json").write_text(
        f'{{"eos_token_id": {[END, START]}}}'
    )
    template = chatml().replace("{{ '<|im_end|>\n' }}", "")
    [text] = chats.shown([{"messages": [user("a"), answer("b")] * 2}], template)
    assert re.findall("⟦(.*?)⟧", text) == ["b<|im_start|>", "b<|endoftext|>"]


def test_no_token_spans_a_prompt_and_its_answer(chats):
    encode = chats.tokenizer.encode
    assert len(encode("Q user").ids) < len(encode("Q us").ids) + len(encode("er").ids)
    [sample] = previewed(chats.job([{"prompt": "Q us", "completion": "er"}], "plain"))
    assert sample["ids"] == [*encode("Q us").ids, *encode("er").ids, END]
    assert sample["learned"].index(1) == len(encode("Q us").ids)


@pytest.mark.parametrize("scheme", ["first", "always", "normalizer"])
@pytest.mark.parametrize("strips", [False, True])
def test_the_ids_are_the_whole_texts_where_special_tokens_move_spaces(chats, scheme, strips):
    letters = "▁\nab"
    vocabulary = {text: i for i, text in enumerate([*letters, "▁a", "▁b"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")]))
    if scheme == "normalizer":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.decoder = decoders.Metaspace()
    names = ["<u>", "<a>", "<|endoftext|>"]
    tokenizer.add_special_tokens([AddedToken(n, rstrip=strips, normalized=False) for n in names])
    tokenizer.save(str(chats.folder / "tokenizer" / "tokenizer.json"))
    messages = [user("a b"), answer("b a"), user("b"), answer(" a"), user("a"), answer("a")]
    for gap in ("''", "'\n'"):
        template = (
            "{% for m in messages %}{{ '<' + m.role[0] + '>' + @ + m.content + eos_token + @ }}"
            "{% endfor %}{{ '<a>' + @ if add_generation_prompt }}"
        ).replace("@", gap)
        [sample] = previewed(chats.job([{"messages": messages}], template))
        text = reference(case(template, messages, tokens=TOKENS))
        assert sample["ids"] == tokenizer.encode(text).ids


def test_a_preview_shows_only_what_fits(chats):
    rows = [{"prompt": "Q", "completion": "7" * 99}]
    [sample] = previewed(chats.job(rows, "plain", max_sequence_length=9))
    assert sample["text"] == "Q" + "7" * 9


@pytest.mark.slow
def test_a_failed_allocation_changes_no_sample(chats):
    thinking = [user("a"), answer("b", thinking="c"), user("d"), answer([{"text": "e"}])]
    rows = [call('{"lake": 0.5}'), {"messages": json.dumps(thinking)}, SYSTEM]
    done = chats.job(
        rows,
        chatml(calls=CALLS, before=TOOLS),
        tokenizer="bytes",
        data_processor="ChatDataProcessor",
    )
    wanted = trainhost("preview", "-p", done.file, "--json").stdout
    for nth in places(41):
        starve = {"LD_PRELOAD": fixture_plugin("starve"), "TEST_STARVE": nth, "OMP_NUM_THREADS": 1}
        starve["XDG_CACHE_HOME"] = chats.folder / f"cache {nth}"
        broken = trainhost("preview", "-p", done.file, "--json", env=starve, status=None)
        if "starved" not in broken.stderr:
            break
        failed = broken.returncode in (1, 127) and "memory" in broken.stderr  # 127 is the linker's
        assert failed or (broken.returncode, broken.stdout) == (0, wanted), (nth, broken.stderr)
    assert nth > 1
