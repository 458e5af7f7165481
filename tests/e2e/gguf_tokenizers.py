"""Small tokenizers of each kind that a GGUF file can carry, chat templates in the manner of the
well-known ones, and tiny models to export with them."""

import json

from chats import SPECIAL, TEMPLATE
from harness import GPT, TEXT, trainhost
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

AWKWARD = [
    "Hello, world! It's 1234567 o'CLOCK; THEY'RE camelCase.",
    "  two spaces  before  42,\tand a tab   ",
    "lines\n\n  \n indented\r\nend.\n\n/path/to\n",
    "Café naïve Straße ½ ² ٣٤ 你好\uff0c世界 😀👍🏽 Привет",
    'a\u00a0b\u3000c \u00ad "quoted" {{ x }} \\n <tag> $5+3=8',
    "नमस्ते ภาษาไทย",
    "x" * 70 + " " * 40 + "." * 30,
]
CONTRACTION, LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS, SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SIGNS}[\r\n]*|{SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SIGNS}[\r\n/]*|{SPACES}"
GPT4O = rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
GPT4O += rf"|\p{{N}}{{1,3}}|{SIGNS}[\r\n/]*|{SPACES}"


def byte_level(regex=None, digits=False, ignore_merges=False, inverted=False, prefix=False):
    """It learns its merges across words, so that any other splitting gives other ids."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=SPECIAL,
        initial_alphabet=alphabet,
        max_token_length=6,
        show_progress=False,
    )
    pairs = [text[at : at + 2] for text in AWKWARD for at in range(len(text))]
    tokenizer.train_from_iterator(AWKWARD + pairs * 3, trainer)
    steps = [pre_tokenizers.Digits(individual_digits=True)] if digits else []
    if regex:
        steps += [
            pre_tokenizers.Split(Regex(regex), "removed" if inverted else "isolated", inverted)
        ]
    steps += [pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=not regex)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.add_tokens(["<tag>", "two words"])
    return tokenizer


def sentencepiece(style, added=()):
    """BPE with byte fallback, as transformers converts Llama 2's, Mistral's and Gemma's."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    named = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=named + [f"<0x{byte:02X}>" for byte in range(256)],
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT.read_text(), *AWKWARD[:3]], trainer)
    definition = json.loads(tokenizer.to_str())
    definition["added_tokens"] = definition["added_tokens"][: len(named)]
    definition["model"]["byte_fallback"] = True
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    marks = normalizers.Replace(" ", "▁")
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), marks])
        tokenizer.pre_tokenizer = None
    elif style == "gemma":
        tokenizer.normalizer = marks
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=style, split=False)
    tokenizer.add_special_tokens(list(added))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def phi3():
    stripping = ["</s>", "<|user|>", "<|assistant|>", "<|system|>", "<|end|>"]
    added = [AddedToken(text, rstrip=True, normalized=False) for text in stripping]
    return sentencepiece("llama2", ["<|endoftext|>", *added])


def wordpiece(lowercase=True):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    named = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=named, show_progress=False)
    tokenizer.train_from_iterator([TEXT.read_text()], trainer)
    return tokenizer


def each_turn(text, first="", loop="messages"):
    return f"{first}{{% for m in {loop} %}}{{{{ {text} }}}}{{% endfor %}}"


def asking(text):
    return f"{{% if add_generation_prompt %}}{{{{ {text} }}}}{{% endif %}}"


CHATML = "'<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n'"
ASKS = asking("'<|im_start|>assistant\n'")
REST = "messages | rejectattr('role', 'eq', 'system') | list"
SYSTEM = "{% set system = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}"
TEMPLATES = {
    "default system message": TEMPLATE,
    "awkward text": each_turn(
        CHATML, '{{ \'Say """\n"hi" {{ .Prompt }} \\\\ \r\t\u00a0\u200b\x01é😀 """\' }}'
    )
    + ASKS,
    "trims and dates": each_turn(
        "'<' + m.role + '>\n\n' + m.content | trim + '<|im_end|>'",
        "Known to December 2023. {{ strftime_now('Today: %d %b %Y, %B, %m') }}",
    )
    + asking("'<assistant>\n\n'"),
    "system in the last question": each_turn(
        "'[INST] ' + (system if loop.last else '') + m.content + '[/INST]' if m.role == 'user' "
        "else ' ' + m.content | trim + eos_token",
        SYSTEM,
        REST,
    ),
    "no system message": each_turn(
        f"raise_exception('no system role') if m.role == 'system' else {CHATML}"
    )
    + ASKS,
    "drops reasoning": each_turn(
        "'<|im_start|>' + m.role + '\n' + (m.content.split('</think>')[-1].lstrip('\n') if "
        "m.role == 'assistant' and '</think>' in m.content else m.content) + '<|im_end|>\n'"
    )
    + ASKS
    + "{{ '<think></think>' if enable_thinking is false }}",
}
NUMBERED = each_turn("loop.index | string + '. ' + m.content + '<|im_end|>'")


def saved(folder, tokenizer, **settings):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def trained(job, tokenizer, **model):
    """A step of a tiny model with a tokenizer, given by its name or its folder."""
    model = GPT["model"] | {"hidden_size": 32, "max_position_embeddings": 512} | model
    data = GPT["train_input"] | {"tokenizer": tokenizer, "max_sequence_length": 8}
    return job(GPT | {"model": model, "train_input": data}).run("--max_steps=1").dir


def exported(job, tokenizer, **model):
    run = trained(job, tokenizer, **model)
    trainhost("export", run, "--to", run.parent / "a model.gguf")
    return run.parent / "a model.gguf"
