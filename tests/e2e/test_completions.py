"""predict on a language model: batched generation, and the prompts that it reads. tests/peer
compares the tokens with transformers'."""

import csv
import json
import re
import shutil
import subprocess

import pytest
from chats import answer, lines, save_rows, save_tokenizer, user
from dense_structures import BASE, LONGROPE, WINDOWS
from harness import GPT, PRIMITIVES, TEXT, TRAINHOST, Job, trainhost, wait_until, with_base
from test_cuda import STANDIN
from test_experts_on_devices import emulated
from test_hybrids_on_devices import HEADS

full = pytest.mark.full
LONG = {"max_position_embeddings": 100}
HYBRID = {"name": "llama", "layer_types": ["linear_attention", "full_attention"]} | HEADS
MODELS = {
    "gpt2": GPT["model"] | LONG | {"initializer_range": 0.3},
    "hybrid": GPT["model"] | LONG | HYBRID | {"initializer_range": 0.3},
    "windows": BASE | WINDOWS | LONG,
    "longrope": BASE | LONGROPE | LONG,
    "experts": BASE | LONG | {"moe_params": {"num_experts": 4, "top_k": 2}},
    "lora": BASE | LONG | {"lora_params": {"r": 2}},
}
PROSE = TEXT.read_text().replace("\n", " ")
# Some are prefixes of others, one fills the model's context, and one is longer.
TEXTS = [PROSE[:n] for n in (40, 1, 9, 70, 40, 17, 95, 130)]
TEXTS += [PROSE[:30] + "?", "", "zebra", PROSE[:9] + "x", PROSE[50:83]]
TOOLS = [{"type": "function", "function": {"name": "depth", "parameters": {"at": 0.1}}}]
# It shows what it was given, in its refusal.
TELLING = (
    "{% if messages[-1].content == 'tell' %}"
    "{{ raise_exception([messages | map(attribute='content') | list, tools, mood] | tojson) }}"
    "{% endif %}{% for m in messages %}{{ m.content }}|{% endfor %}"
)


def run(model, rows, *flags, **options):
    return trainhost("predict", model, *flags, input=lines(rows), **options)


def completions(model, rows, *flags):
    results = [json.loads(line) for line in run(model, rows, *flags).stdout.split("\n")[:-1]]
    assert len(results) == len(rows)
    return [result["completion"] for result in results]


def texts(prompts):
    return [{"text": prompt} for prompt in prompts]


def generated(model, prompt, *flags):
    said = trainhost("generate", model, f"--prompt={prompt}", *flags, text=False).stdout.decode()
    return said[0 if "--chat" in flags else len(prompt) : -1]


def is_generated(completion, *arguments):
    """generate prints nothing for a last character that is cut off."""
    return generated(*arguments) in (completion, completion.removesuffix("\ufffd"))


def trained(job, name):
    return job(with_base(job, GPT | {"model": MODELS[name]})).run("--max_steps=1").dir


def work(model, prompts, *flags):
    """The tokens drawn, the steps, and the prompts' tokens that were not computed again."""
    log = run(model, texts(prompts), "--logging=INFO", *flags).stderr
    found = re.search(r"Generated (\d+) tokens in (\d+) steps.*; (\d+) of the prompts", log)
    return tuple(map(int, found.groups()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has a chat template, and has learned enough to write words."""
    folder = tmp_path_factory.mktemp("completions")
    save_tokenizer(folder / "tokenizer")
    keys = {"train_input__tokenizer": str(folder / "tokenizer")}
    keys |= {"train_input__max_sequence_length": 8, "model__max_position_embeddings": 128}
    return Job(folder / "job", GPT, **keys).run("--max_steps=60").dir


# ---- The scheduler


@pytest.mark.parametrize(
    "name", ["gpt2", "hybrid", *(pytest.param(name, marks=full) for name in list(MODELS)[2:])]
)
def test_a_rows_tokens_depend_neither_on_its_neighbours_nor_on_the_slots(job, name):
    source, flags = trained(job, name), ["--temperature=0", "--max_tokens=14"]
    whole, flags = flags, [*flags, "--max_sequence_length=100"]
    alone = completions(source, texts(TEXTS), *flags, "--batch_size=1")
    assert len(set(alone)) > 6
    for number in (0, 2, 6, 7, 9):
        assert is_generated(alone[number], source, TEXTS[number], *whole)
    assert completions(source, texts(TEXTS), *flags, "--batch_size=3") == alone
    assert completions(source, texts(TEXTS[::-1] * 3), *flags) == alone[::-1] * 3


def test_sampling_follows_from_the_seed_and_the_rows_place(model):
    flags = ["--max_tokens=20", "--top_k=20", "--top_p=0.9", "--repetition_penalty=1.2", "--seed=3"]
    rows = texts(["1 and"] * 6)
    drawn = completions(model, rows, *flags)
    assert len(set(drawn)) == 6 and is_generated(drawn[0], model, "1 and", *flags)
    others = texts(["2", "33 and 4"]) + rows[2:]
    assert completions(model, others, *flags, "--batch_size=2")[2:] == drawn[2:]
    assert not set(completions(model, rows, *flags, "--seed=4")) & set(drawn)


def test_a_finished_rows_slot_goes_to_the_next_prompt(model):
    """In whole batches, the steps would be those of each batch's longest row."""
    flags = ["--stop=.", "--max_tokens=40", "--ignore_eos"]
    drawn, steps, _ = work(model, ["1 and"] * 60, *flags, "--batch_size=3")
    assert drawn == work(model, ["1 and"] * 60, *flags, "--batch_size=1")[1]
    assert 60 < drawn < 60 * 30 and drawn / 3 <= steps < drawn / 3 + 40


@pytest.mark.parametrize("name", ["gpt2", "hybrid"])
def test_a_shared_prefix_is_computed_once(job, name):
    """Three questions of 12 bytes follow one of 30, and each is asked five times."""
    prompts = [PROSE[:30] + letter * 12 for letter in "abc"] * 5
    reused = work(trained(job, name), prompts, "--max_tokens=3", "--batch_size=2")[2]
    assert reused == 2 * 30 + 3 * 4 * 41


def test_each_row_stops_at_its_own_stop_string(model):
    rows, flags = texts(["1 and"] * 8), ["--max_tokens=30", "--ignore_eos"]
    whole = completions(model, rows, *flags)
    stops = [whole[0][7:10], whole[5][15:19]]
    cut = completions(model, rows, *flags, *(f"--stop={stop}" for stop in stops), "--stop=[")
    assert cut == [re.split("|".join(map(re.escape, [*stops, "["])), text)[0] for text in whole]
    assert completions(model, rows, "--max_tokens=0") == [""] * 8


@full
@pytest.mark.parametrize("name", ["gpt2", "hybrid"])
@pytest.mark.parametrize(
    "backend",
    [
        ["--backend", PRIMITIVES],
        ["--backend=hpu"],
        pytest.param(["--backend", STANDIN, "--set=standin.check=never"], marks=emulated),
    ],
    ids=["primitives", "hpu", "cuda"],
)
def test_other_backends_complete_alike(job, name, backend):
    source, rows = trained(job, name), texts([PROSE[:12], "zebra", PROSE[:12], PROSE[:15]])
    flags = ["--temperature=0", "--max_tokens=4", "--batch_size=3"]
    assert completions(source, rows, *flags, *backend) == completions(source, rows, *flags)


@full
def test_fewer_rows_run_at_once_if_the_kv_cache_does_not_fit(job):
    source, rows, flags = trained(job, "gpt2"), texts(TEXTS * 8), ["--batch_size=100"]
    flags += ["--max_sequence_length=100"]
    done = run(source, rows, *flags, "--set=cpu.memory_gib=0.002", "--logging=INFO")
    assert "as the KV cache of 100 does not fit" in done.stderr
    assert done.stdout == run(source, rows, *flags).stdout


@full
def test_a_signal_ends_it_and_leaves_no_output(model, tmp_path):
    rows, log = save_rows(tmp_path / "rows.jsonl", texts(["1"] * 4)), tmp_path / "log"
    flags = ["--max_tokens=100000000", "--ignore_eos", "--logging=INFO", "--output=out.jsonl"]
    with log.open("w") as stream:
        command = [TRAINHOST, "predict", model, rows, *flags]
        process = subprocess.Popen(command, stderr=stream, cwd=tmp_path)
    try:
        wait_until(lambda: "4 prompts" in log.read_text())
        process.terminate()
        assert process.wait(30) != 0 and not list(tmp_path.glob("out*"))
    finally:
        process.kill()


# ---- The prompts


def test_every_layout_of_a_question_is_asked_as_generate_asks_it(model):
    flags, ask = ["--max_tokens=12", "--temperature=0"], "3 and 4?"
    rows = [{column: ask, "id": 7} for column in ("prompt", "question", "instruction", "input")]
    rows += [{"prompt": [user(ask)], "completion": [answer("7")]}, {"messages": [user(ask)]}]
    rows += [{"messages": [user(ask), answer("7")]}, {"prompt": ask, "chosen": 1, "rejected": 2}]
    rows += [{"conversations": [{"from": "human", "value": ask}]}]
    *chats, plain = completions(model, [*rows, {"text": ask}], *flags)
    assert set(chats) == {generated(model, ask, "--chat", *flags)} != {plain}
    assert is_generated(plain, model, ask, *flags)
    assert completions(model, rows[:2], *flags, "--chat=false") == [plain] * 2
    assert completions(model, texts([ask]), *flags, "--chat") == chats[:1]
    assert completions(model, [{"q": ask}], *flags, "--columns={prompt: q}") == chats[:1]


@pytest.mark.parametrize(
    ("objective", "columns"),
    [
        ("causal_lm", {"prompt": "title", "completion": "good"}),
        ("grpo", {"prompt": "title", "answer": "good"}),
        ("dpo", {"prompt": ["title", "body"], "chosen": "good", "rejected": "bad"}),
    ],
)
def test_the_trainings_columns_are_used_if_the_file_has_them(job, tmp_path, objective, columns):
    row = {"title": "3 and 4?", "body": "", "question": "Y", "good": "7", "bad": "8"}
    data = {"data_dir": str(save_rows(tmp_path / "rows.jsonl", [row] * 2)), "batch_size": 2}
    params = GPT | {"model": MODELS["gpt2"], "objective": {"name": objective}}
    save_tokenizer(tmp_path / "tokenizer")
    data["tokenizer"] = str(tmp_path / "tokenizer")
    if objective == "grpo":
        params["objective"]["reward"], data["max_tokens"] = "exact_match", 2
    params |= {"train_input": data | {"columns": columns}, "runconfig": {"max_steps": 1}}
    source = job(params).run().dir

    def asked(one):
        return run(source, [one], "--max_tokens=1", "--logging=INFO").stderr.split("prompts of")[1]

    titled, other, blank = (asked({"prompt": text})[:15] for text in ("3 and 4?", "Y", ""))
    assert len({titled, other, blank}) == 3
    assert asked(row).startswith(titled) and asked({"question": "Y"}).startswith(other)
    assert "log_likelihoods" in run(source, [{"prompt": "3", "choices": ["a", "b"]}]).stdout


def test_a_text_file_needs_none_of_the_trainings_columns(job, tmp_path):
    rows = save_rows(tmp_path / "rows.jsonl", [{"body": PROSE[:400]}])
    source = job(train_input__data_dir=str(rows), train_input__columns={"text": "body"}).run().dir
    (tmp_path / "prompts.txt").write_text("body,a\nb,c\n")
    printed = trainhost("predict", source, tmp_path / "prompts.txt", "--max_tokens=9").stdout
    expected = completions(source, [{"body": "body,a"}, {"body": "b,c"}], "--max_tokens=9")
    assert [json.loads(line)["completion"] for line in printed.split("\n")[:-1]] == expected


def test_a_prompt_that_ends_with_the_assistant_is_continued(model):
    flags = ["--max_tokens=12", "--chat_template=chatml"]
    whole = "<|im_start|>user\n3 and 4?<|im_end|>\n<|im_start|>assistant\nThey"
    begun = completions(model, [{"prompt": [user("3 and 4?"), answer("They")]}], *flags)
    assert begun == completions(model, texts([whole]), flags[0])


def test_a_rows_own_system_message_tools_and_switches_come_before_the_flags(model, tmp_path):
    def told(row):
        return run(model, [{"prompt": "tell"} | row], *flags, status=2).stderr

    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    flags = ["--chat_template", TELLING, "--system=Add.", "--tools", tmp_path / "tools.json"]
    flags += ["--chat_template_kwargs={mood: calm}"]
    assert json.dumps([["Add.", "tell"], TOOLS, "calm"]) in told({"tools": []})
    own = [{"type": "function", "function": {"name": "own"}}]
    row = {"system": "Sum.", "tools": own, "chat_template_kwargs": {"mood": "odd"}}
    assert json.dumps([["Sum.", "tell"], own, "odd"]) in told(row)
    assert "standard input:1: tools: the chat template leaves them out" in told({"prompt": "a"})


def test_a_table_keeps_its_columns_and_a_text_file_has_a_prompt_on_each_line(model, tmp_path):
    flags, output = ["--max_tokens=9", "--ignore_eos"], tmp_path / "out.csv"
    expected = completions(model, texts(["1, and", "", "2 and"]), *flags)
    (tmp_path / "in.csv").write_text('id;Text;completion\n1;1, and;a\n;;\n3;2 and;"b;c"\n')
    trainhost("predict", model, tmp_path / "in.csv", *flags, "--output", output)
    with output.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["completion"] for row in rows] == ["a", "", "b;c"]
    assert [row["predicted_completion"].lstrip("'") for row in rows] == expected
    printed = trainhost(
        "predict", model, *flags, "--chat=false", input="1, and\r\n\r\n2 and\r\n"
    ).stdout
    assert [json.loads(line)["completion"] for line in printed.splitlines()] == expected


@full
def test_a_published_models_own_settings_count(model, tmp_path):
    folder, rows = tmp_path / "published", texts(["1 and", "2"])
    trainhost("export", model, "--to", folder)
    own = {"do_sample": False, "repetition_penalty": 1.5, "stop_strings": ["e"]}
    (folder / "generation_config.json").write_text(json.dumps(own))
    flags = ["--temperature=0", "--repetition_penalty=1.5", "--stop=e"]
    assert completions(folder, rows) == completions(model, rows, *flags) != completions(model, rows)
    shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    assert "--tokenizer" in run(tmp_path / "bare", rows, status=2).stderr


def test_a_line_of_text_is_asked_as_the_column_prompt_is(model, tmp_path):
    asks, flags = ["3 and 4?", "", "1 and "], ["--max_tokens=2", "--top_k=1", "--logging=INFO"]
    (tmp_path / "prompts.txt").write_text("\n".join(asks) + "\n")
    done = trainhost("predict", model, tmp_path / "prompts.txt", *flags)
    assert done.stdout == run(model, [{"prompt": ask} for ask in asks], *flags).stdout
    assert "3 of them in the chat template" in done.stderr and "are cut short" in done.stderr


def test_an_evaluation_skips_a_long_prompt_only_if_it_is_given_a_length(job, tmp_path):
    rows = save_rows(tmp_path / "rows.jsonl", texts(["a" * 99] * 20 + ["a" * 100]))
    params = GPT | {"model": MODELS["gpt2"]}
    params["train_input"] = {"data_dir": str(TEXT), "batch_size": 2}
    params["eval_input"] = {"data_dir": rows, "max_tokens": 1}
    assert "rows.jsonl:21: the prompt has 100 tokens" in job(params).refused("--validate_only")
    done = job(params, eval_input__max_sequence_length=100).run("--validate_only")
    assert "1 row(s) are skipped" in done.log()


def test_a_long_prompt_is_cut_only_on_request_and_a_cut_answer_is_told(model):
    rows, flags = [{"text": "a"}, {"prompt": "7 " * 200}], ["--max_tokens=2", "--top_k=1"]
    refused = run(model, rows, *flags, status=2)
    assert "standard input:2: the prompt has" in refused.stderr and not refused.stdout
    log = run(model, rows, *flags, "--max_sequence_length=128").stderr
    assert "only the last 128 tokens of 1 prompt(s); the first is standard input:2" in log
    assert "1 of 2 completions outgrew the context of 128 tokens" in log
    assert "1 of 2 answers are cut short at --max_tokens 2" in log


@pytest.mark.parametrize(
    ("row", "flags", "words"),
    [
        ({"title": "a"}, [], "standard input:2: the row has no prompt; its columns are title"),
        ({"text": ["a"]}, [], 'standard input:2: "text" is not a string'),
        ({"messages": [{"role": "owl", "content": "a"}]}, [], ':2: message 1 has the role "owl"'),
        ({"prompt": "a", "system": "b"}, ["--chat=false"], ":2: the row has several messages"),
        ({"text": "a"}, ["--chat=false", "--system=b"], "is for chats, but chat is false"),
        ({"title": "a", "text": "b"}, ["--columns={prompt: titel}"], "has no column titel"),
        ({"text": "a"}, ["--stop="], "is empty"),
        ({"text": "a"}, ["--data_subset=0-0.5"], "would part the results from their rows"),
        ({"text": "a"}, ["--tools=absent.json"], "absent.json"),
    ],
)
def test_a_bad_row_or_flag_is_named_before_anything_is_written(model, row, flags, words):
    done = run(model, [{"text": "a"}, row], *flags, status=2)
    assert words in done.stderr and not done.stdout


def test_a_model_without_a_template_continues_a_prompt_and_refuses_a_chat(job):
    source = job().run().dir
    assert completions(source, [{"prompt": "ab"}]) == completions(source, texts(["ab"]))
    assert "has no chat template" in run(source, texts(["a"]), "--chat", status=2).stderr
    assert "need a chat format" in run(source, [{"messages": [user("a")]}], status=2).stderr
