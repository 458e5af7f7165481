"""A GGUF file's tokenizer and chat template in llama.cpp, and its Modelfile in Ollama."""

import json
from datetime import datetime

import gguf_tokenizers as kinds
import pytest
import yaml
from chats import answer, user
from gguf_tokenizers import AWKWARD, TEMPLATES, byte_level, exported, saved, sentencepiece
from harness import ROOT, trainhost
from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from runners import llama_server, ollama_server
from templates import JINJA
from test_tokenizers import ids_of

SPECIALS = ["a<|im_end|>\n<|im_start|> b two words<tag><tag>", "<s>a</s> b\n<s>"]
# What the export's log says can differ.
MARKS, SPACED = {AWKWARD[5]}, {text for text in AWKWARD if text != text.strip()}
STARTS_WITH_SPACE = {AWKWARD[1], *SPECIALS}
TOKENIZERS = {
    "gpt-2": (byte_level, set()),
    "smollm": (lambda: byte_level(digits=True), set()),
    "llama3": (lambda: byte_level(kinds.LLAMA3, ignore_merges=True), set()),
    "olmo2": (lambda: byte_level(kinds.LLAMA3, inverted=True), set()),
    "qwen2": (lambda: byte_level(kinds.QWEN2), set()),
    "qwen3.5": (lambda: byte_level(kinds.QWEN35), set()),
    "tekken": (lambda: byte_level(kinds.TEKKEN, ignore_merges=True), MARKS),
    "gpt-4o": (lambda: byte_level(kinds.GPT4O, inverted=True), MARKS),
    "llama2": (lambda: sentencepiece("llama2"), set()),
    "gemma": (lambda: sentencepiece("gemma"), set()),
    "metaspace": (lambda: sentencepiece("first"), STARTS_WITH_SPACE),
    "phi3": (kinds.phi3, set()),
    "wordpiece": (kinds.wordpiece, set()),
}
SYSTEM = {"role": "system", "content": 'Be "brief" {{ .Prompt }}.'}
TALK = [user(' \nHi, "you"\n{{ x }} \n'), answer("\n<think>\nHm\n</think>\n\n Yes. \n")]
TALK += [user("Café?"), answer("\n é\t"), user("\tAnd?  ")]
CONVERSATIONS = [start + TALK[:count] for start in ([], [SYSTEM]) for count in (1, 3, 5)]


def assert_same_ids(file, tokenizer, texts):
    with llama_server(file) as server:
        theirs = [server.ask("/tokenize", {"content": text})["tokens"] for text in texts]
    assert theirs == [ids_of(tokenizer, text) for text in texts]


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_llama_cpp_gives_our_ids(job, tmp_path, kind):
    make, differing = TOKENIZERS[kind]
    folder = saved(tmp_path / "tokenizer", make())
    texts = [text for text in AWKWARD + SPECIALS if text not in differing]
    assert_same_ids(exported(job, folder, vocab_size=2048), folder, texts)


def test_llama_cpp_gives_the_ids_of_bytes(job):
    assert_same_ids(exported(job, "bytes"), "bytes", [*AWKWARD, "▁\x01\x7f"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "differing"),
    [
        ("openai-community/gpt2", set()),
        ("EleutherAI/pythia-70m", set()),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", set()),
        ("HuggingFaceTB/SmolLM3-3B", set()),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", set()),
        ("sentence-transformers/all-MiniLM-L6-v2", MARKS),
        ("FacebookAI/xlm-roberta-base", set()),
        ("google/flan-t5-small", SPACED),
    ],
)
def test_llama_cpp_gives_the_ids_of_published_tokenizers(job, name, differing):
    try:
        hf_hub_download(name, "tokenizer.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    texts = [text for text in AWKWARD + SPECIALS if text not in differing]
    texts += [(ROOT / "README.md").read_text().strip()]
    assert_same_ids(exported(job, f"hf://{name}"), f"hf://{name}", texts)


@pytest.mark.slow
def test_an_encoders_text_has_its_special_tokens(tmp_path):
    source, file = "hf://sentence-transformers/all-MiniLM-L6-v2", tmp_path / "model.gguf"
    trainhost("export", source, "--to", file)
    with llama_server(file, "--embeddings") as server:
        theirs = server.ask("/tokenize", {"content": AWKWARD[0], "add_special": True})["tokens"]
    assert theirs == ids_of(source, f"[CLS]{AWKWARD[0]}[SEP]")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as server:
        yield server


def rendered(template, messages, **variables):
    variables |= {"add_generation_prompt": True, "strftime_now": datetime.now().strftime}
    try:
        return JINJA.from_string(template).render(messages=messages, **variables)
    except TemplateError:
        return None


def prompt_of(ollama, model, messages):
    reply = ollama.chat(model, messages, _debug_render_only=True)
    return None if "error" in reply else reply["_debug_info"]["rendered_template"]


def chat_model(job, tmp_path, template, **variables):
    settings = {"eos_token": "<|im_end|>", "chat_template_kwargs": variables}
    return exported(job, saved(tmp_path / "t", byte_level(), chat_template=template, **settings))


@pytest.mark.parametrize("name", TEMPLATES)
def test_ollama_renders_the_chat_template(job, tmp_path, ollama, name):
    file = chat_model(job, tmp_path, TEMPLATES[name], enable_thinking=False)
    model = ollama.create(file.with_suffix(".Modelfile"))
    variables = {"eos_token": "<|im_end|>", "enable_thinking": False}
    for messages in CONVERSATIONS:
        assert prompt_of(ollama, model, messages) == rendered(
            TEMPLATES[name], messages, **variables
        )


def test_llama_cpp_renders_the_template_with_the_variables_of_training(job, tmp_path):
    template = "{{ persona.name }} {{ formal }}\n" + kinds.TEMPLATE
    variables = {"persona": {"name": 'Zoë "Z"'}, "formal": True}
    with llama_server(chat_model(job, tmp_path, template, **variables)) as server:
        theirs = server.ask("/apply-template", {"messages": TALK[:1]})["prompt"]
    assert theirs == rendered(template, TALK[:1], **variables)


def test_ollama_refuses_a_chat_that_it_would_prompt_wrongly(job, tmp_path, ollama):
    model = ollama.create(chat_model(job, tmp_path, kinds.NUMBERED).with_suffix(".Modelfile"))
    assert "send raw prompts" in ollama.chat(model, TALK[:1])["error"]


def greedy(run, *flags, **options):
    return trainhost("generate", run, "--temperature=0", *flags, **options).stdout


def test_a_base_model_continues_the_prompt_in_ollama(job, ollama):
    file, prompt = exported(job, "bytes"), 'It "was" {{'
    request = {"model": ollama.create(file.with_suffix(".Modelfile")), "prompt": prompt}
    request |= {"stream": False, "options": {"temperature": 0, "num_predict": 12}}
    reply = ollama.ask("/api/generate", request)
    assert reply["prompt_eval_count"] == len(prompt)
    ours = greedy(file.parent / "out", "--max_tokens=12", "--prompt", prompt)
    assert prompt + reply["response"] + "\n" == ours


INSTRUCT = TEMPLATES["system in the last question"]
PHI3 = kinds.each_turn("'<|' + m.role + '|>\n' + m.content + '<|end|>\n'")
SENTENCEPIECE_CHATS = {
    "llama2": (lambda: sentencepiece("llama2"), "{{ bos_token }}" + INSTRUCT),
    "mistral": (lambda: sentencepiece("first", ["[INST]", "[/INST]"]), "<s>" + INSTRUCT),
    "phi3": (kinds.phi3, PHI3 + kinds.asking("'<|assistant|>\n'")),
}


@pytest.mark.parametrize("name", SENTENCEPIECE_CHATS)
def test_a_chat_has_our_ids_with_the_bos_token_as_the_template_has_it(job, tmp_path, ollama, name):
    make, template = SENTENCEPIECE_CHATS[name]
    tokens, messages = {"bos_token": "<s>", "eos_token": "</s>"}, CONVERSATIONS[-1]
    folder = saved(tmp_path / "t", make(), chat_template=template, **tokens)
    file, ours = exported(job, folder), ids_of(folder, rendered(template, messages, **tokens))
    with llama_server(file) as server:
        own = server.ask("/apply-template", {"messages": messages[:2]})["prompt"]
        assert server.ask("/tokenize", {"content": own, "add_special": True})["tokens"] == ids_of(
            folder, rendered(template, messages[:2], **tokens)
        )
        model = ollama.create(file.with_suffix(".Modelfile"))
        request = {"content": prompt_of(ollama, model, messages), "add_special": True}
        assert server.ask("/tokenize", request)["tokens"] == ours
    reply = ollama.chat(model, messages, options={"num_predict": 1})
    assert reply["prompt_eval_count"] == len(ours)


@pytest.mark.slow
def test_the_tuned_chat_example_answers_the_same_in_ollama(job, tmp_path, ollama):
    params = yaml.safe_load((ROOT / "examples" / "chat.yaml").read_text())
    params["train_input"] = {"data_dir": str(ROOT / "examples" / "calendar.jsonl"), "batch_size": 2}
    params["runconfig"] = {"max_steps": 24}
    run = job(params, model__mixed_precision=False).run().dir
    questions = [
        "Put the school play down for Friday at 18:30.",
        'And "gym" {legs} on Monday, 7am.',
    ]
    ours = greedy(run, "--chat", "--max_tokens=60", input="\n".join(questions))
    assert '"title"' in ours
    base = params["model"]["pretrained"]
    trainhost("export", run, "--to", tmp_path / "merged.gguf")
    trainhost("export", run, "--to", tmp_path / "lora.gguf", "--adapter")
    trainhost("export", base, "--to", tmp_path / "lora.base.gguf")
    for name in ("merged", "lora"):
        model, messages = ollama.create(tmp_path / f"{name}.Modelfile"), []
        for question in questions:
            messages.append(user(question))
            reply = ollama.chat(
                model, messages, options={"temperature": 0, "num_predict": 60, "num_thread": 1}
            )
            assert reply["done_reason"] == "stop", json.dumps(reply)
            messages.append(reply["message"])
        assert "".join(message["content"] + "\n" for message in messages[1::2]) == ours
