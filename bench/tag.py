#!/usr/bin/env python3
"""Time examples/tagger.yaml from start to end, beside Hugging Face's Trainer with dynamic padding.

Both sides load the model, tokenize the same sentences, train one epoch in fp32, evaluate and save.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml
from finetune import IGNORED, ROOT, TRAINHOST, Params, measure, run_trainer

SECTIONS = ("train_input", "eval_input")


def sentences_of(path: Path) -> list[str]:
    return re.split(r"\n\s*\n", path.read_text().strip())


def encode(tokenizer: Any, lines: list[list[str]], names: list[str]) -> Params:
    """A word's tag is on its first token, as in transformers' run_ner.py."""
    encoded = tokenizer([line[0] for line in lines], is_split_into_words=True, truncation=True)
    words = encoded.word_ids()
    labels = [
        IGNORED if word is None or word == before else names.index(lines[word][-1])
        for before, word in zip([None, *words], words, strict=False)
    ]
    return dict(encoded, labels=labels)


def tagger_parts(name: str, _: Any, params: Params) -> Params:
    import transformers as hf
    from seqeval.metrics import f1_score

    train, held_out = (
        [[line.split() for line in text.splitlines()] for text in sentences_of(Path(path))]
        for path in (params[section]["data_dir"] for section in SECTIONS)
    )
    names = sorted({line[-1] for lines in train for line in lines})

    def score(p: Any) -> dict[str, float]:
        kept = p.label_ids != IGNORED
        actual, guessed = (
            [[names[tag] for tag in row[mask]] for row, mask in zip(tags, kept, strict=True)]
            for tags in (p.label_ids, p.predictions.argmax(-1))
        )
        return {"f1": f1_score(actual, guessed)}

    tokenizer = hf.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none
    return {
        "model": hf.AutoModelForTokenClassification.from_pretrained(
            name, dtype="float32", num_labels=len(names)
        ),
        "data_collator": hf.DataCollatorForTokenClassification(tokenizer),
        "train_dataset": [encode(tokenizer, lines, names) for lines in train],
        "eval_dataset": [encode(tokenizer, lines, names) for lines in held_out],
        "compute_metrics": score,
    }


def write_params(options: argparse.Namespace, folder: Path) -> Path:
    """The example's, on the first share of each file."""
    params = yaml.safe_load((ROOT / "examples" / "tagger.yaml").read_text())
    params["model"] = {"pretrained": options.pretrained or params["model"]["pretrained"]}
    params["runconfig"] = {"num_epochs": 1, "log_steps": 10, "eval_on_start": False}
    for section in SECTIONS:
        name = params[section]["data_dir"]
        sentences = sentences_of(options.data / name)
        (folder / name).write_text("\n\n".join(sentences[: int(options.share * len(sentences))]))
        params[section]["data_dir"] = str(folder / name)
    (folder / "params.yaml").write_text(yaml.safe_dump(params))
    return folder / "params.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a clone of github.com/leondz/emerging_entities_17")
    parser.add_argument("--share", type=float, default=0.15, help="of each file's sentences")
    parser.add_argument("--pretrained", metavar="MODEL", help="in place of the example's")
    parser.add_argument("--trainhost", default=str(TRAINHOST), metavar="PROGRAM")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--trainer", metavar="DIR", help="run only the Trainer's side, into DIR")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        file = write_params(options, Path(scratch))
        params = yaml.safe_load(file.read_text())
        if options.trainer:
            run_trainer(tagger_parts, params, options.trainer, "f1")
            return
        sides = {
            "trainhost": [options.trainhost, "--params", str(file), "-o"],
            "Trainer": [sys.executable, *sys.argv, "--trainer"],
        }
        for _ in range(options.rounds):
            for name, command in sides.items():
                with tempfile.TemporaryDirectory() as folder:
                    print(f"{name:10}", measure([*command, folder], "f1"), flush=True)


if __name__ == "__main__":
    main()
