"""predict's completions, several rows at once, against transformers' on one row at a time."""

import json

import pytest
import transformers as hf
from chats import answer, lines, user
from harness import TEXT, trainhost
from tiny import CONFIGS, save_model

TOKENS = 12
PROSE = TEXT.read_text()
SYSTEM = {"role": "system", "content": "Add the two numbers, and say what they make."}
ROWS = [{"text": PROSE[:n]} for n in (3, 150, 60, 60, 200, 9)] + [{"text": "Zebras"}]
ROWS += [{"messages": [SYSTEM, user(f"{n} and {n * n}?")]} for n in (2, 31, 2)]
ROWS += [{"messages": [user("1 and 1?"), answer("2"), user("And 5?")]}]


def greedy_completion(model, tokenizer, row):
    """Without a cache, as transformers' own keeps stale keys when LongRoPE changes its factors."""
    text = row.get("text") or tokenizer.apply_chat_template(
        row["messages"], add_generation_prompt=True, tokenize=False
    )
    inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=False)
    ids = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False, use_cache=False)
    said = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :])
    said = said.removesuffix(tokenizer.eos_token)
    return said.split("<|im_end|>")[0] if "messages" in row else said


@pytest.mark.parametrize("name", CONFIGS)
def test_each_row_has_the_greedy_tokens_of_transformers(tmp_path, name):
    """AutoTokenizer would replace the file's pre-tokenizer with Qwen2's own."""
    model = save_model(name, tmp_path)
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    expected = [greedy_completion(model, tokenizer, row) for row in ROWS]
    for rows in (3, 32):
        flags = [f"--max_tokens={TOKENS}", "--temperature=0", f"--batch_size={rows}"]
        printed = trainhost("predict", tmp_path, *flags, input=lines(ROWS)).stdout.split("\n")
        assert [json.loads(line)["completion"] for line in printed[:-1]] == expected
