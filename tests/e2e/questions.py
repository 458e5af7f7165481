"""Questions with choices, made up, in our columns and in HellaSwag's."""

import random

WORDS = ["the", "cat", "of", "and", "3", "ran", "été", "that", "中", "sum", "was", "a"]
# What HellaSwag's clean-up acts on, and what it must leave alone.
MARKS = [
    "[title]",
    " [title]",
    "[step]",
    "[",
    "]",
    "[]",
    "  ",
    "   ",
    "\n",
    "\u00a0",
    "É",
    "A",
    ".",
]


def words(dice, most, among=WORDS):
    return " ".join(dice.choices(among, k=dice.randint(1, most)))


def questions(count=11, seed=0):
    """Of two to five choices. Some prompts end in white space, and one is a single character."""
    dice, rows = random.Random(seed), []
    for number in range(count):
        prompt = "a" if number == 2 else words(dice, 7) + dice.choice(["", "", " ", ":\n"])
        choices = list({words(dice, 4): 0 for _ in range(1 + number % 4)} | {f"no {number}": 0})
        rows.append({"prompt": prompt, "choices": choices, "label": dice.randrange(len(choices))})
    return rows


def hellaswag(count=20, seed=0):
    dice, rows = random.Random(seed), []
    for number in range(count):
        first, last = words(dice, 8, WORDS + MARKS), dice.choice(["", "he", "éTÉ And", "the Cat"])
        rows.append(
            {"ind": number, "activity_label": "Home and Garden", "ctx_a": first, "ctx_b": last}
            | {"ctx": f"{first} {last}".strip(), "split": "val", "label": dice.randrange(4)}
            | {"endings": [words(dice, 5, WORDS + MARKS) + f"{n}" for n in range(4)]}
        )
    rows[1]["endings"][1] = " [header] "  # nothing is left of it
    return rows
