"""Pairs of answers for tests."""

import random

from chats import answer, user


def pairs(count, seed=0):
    """In TRL's conversational layout, and of uneven lengths. The right sum is chosen."""
    dice, rows = random.Random(seed), []
    for _ in range(count):
        a, b = dice.randrange(30), dice.randrange(900)
        prompt = [user("Please. " * dice.randrange(3) + f"{a} and {b}?")]
        wrong = dice.choice(["No.", f"Perhaps {a + b + 1}, or more.", "Who knows"])
        rows.append(
            {
                "prompt": prompt,
                "chosen": [answer(f"They make {a + b}.")],
                "rejected": [answer(wrong)],
            }
        )
    return rows


def sequences(sample):
    """A previewed sample's two sequences, each as its ids and their marks."""
    ids, learned = sample["ids"], sample["learned"]
    second = learned.index(0, learned.index(1))
    return (ids[:second], learned[:second]), (ids[second:], learned[second:])
