"""Tagged sentences, for the tests of `tag`."""

import json
import random

from harness import trainhost

SENTENCES = [
    [("Ada", "B-PER"), ("Byron", "I-PER"), ("saw", "O"), ("Köln", "B-LOC"), (".", "O")],
    [("#", "O"), ("text", "O"), ('"', "O"), ("Ærø", "B-LOC")],
    [("[", "O"), ("Bob", "B-PER"), (",", "O"), ("Eve", "B-PER")],
]
NAMES = ["B-PER", "O", "I-PER", "B-LOC", "I-LOC"]


def words_of(sentence):
    return [word for word, _ in sentence]


def tags_of(sentence):
    return [tag for _, tag in sentence]


def as_rows(sentences, spell=str):
    return [{"tokens": words_of(s), "ner_tags": [*map(spell, tags_of(s))]} for s in sentences]


def random_sentences(count, names=NAMES, longest=12, seed=0):
    """The tags may break their scheme's rules, and most follow from a word's first letter."""
    dice = random.Random(seed)
    letters = "abcdefghijk"[: len(names)]

    def word():
        first = dice.choice(letters)
        tag = names[letters.index(first)] if dice.random() < 0.8 else dice.choice(names)
        return first + "".join(dice.choices("xé", k=dice.randrange(3))), tag

    return [[word() for _ in range(dice.randint(1, longest))] for _ in range(count)]


def predicted(model, path, *flags):
    return [*map(json.loads, trainhost("predict", model, path, *flags).stdout.splitlines())]
