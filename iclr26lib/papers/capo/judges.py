"""Judges of coherence: how well an item follows from a history, from 1 to 7, and why."""

import re
from collections.abc import Callable, Sequence
from typing import Any
from unicodedata import category

import numpy as np
import torch
from torch import Tensor

from iclr26lib.conventions import Array
from iclr26lib.data.purchases import History, Purchases
from iclr26lib.models.control_tokens import prompt_ids, text_ids
from iclr26lib.models.sampling import generate
from iclr26lib.models.scoring import score_labels
from iclr26lib.models.text_models import Vectors

Titles = Sequence[str]
Judge = Callable[[Sequence[History], Titles], tuple[Array, Sequence[str]]]  # a score and a rationale for each item
Likeness = Callable[[Titles, Titles], Tensor]  # of each first title to each second
STRENGTH = ("Unrelated even to", "Loosely related to", "Closely related to")


def cosine(vectors: Vectors) -> Likeness:
    """Likeness of meaning, by unit sentence vectors."""

    def alike(firsts: Titles, seconds: Titles) -> Tensor:
        a, b = (torch.tensor(vectors.rows(titles)).split(2048) for titles in (firsts, seconds))
        return torch.cat([(vectors.table[i] * vectors.table[j]).sum(1) for i, j in zip(a, b, strict=True)])

    return alike


def _words(title: str) -> set[str]:
    """Thai, Chinese, Japanese and their neighbours have no spaces, so there each pair of characters is a word."""
    found = set()
    for word in "".join(" " if category(c)[0] in "PS" else c for c in title.casefold()).split():
        unspaced = re.search("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]", word)
        found |= {word[i : i + 2] for i in range(max(1, len(word) - 1))} if unspaced else {word}
    return found or {title}


def word_overlap(firsts: Titles, seconds: Titles) -> Tensor:
    """The share of two titles' words that are in both. It uses no model, so it makes an independent second judge."""
    words = {title: _words(title) for title in {*firsts, *seconds}}
    return torch.tensor(
        [len(words[a] & words[b]) / len(words[a] | words[b]) for a, b in zip(firsts, seconds, strict=True)]
    )


def coherence(alike: Likeness, histories: Sequence[History], items: Titles) -> tuple[Tensor, list[str]]:
    """Each item's likeness to the nearest item in its history, and that item."""
    lengths = np.array([len(history) for history in histories])
    past = [title for history in histories for title in history]
    likeness = alike(past, [item for item, n in zip(items, lengths, strict=True) for _ in range(n)])
    nearest = np.lexsort((likeness.numpy(), np.arange(len(items)).repeat(lengths)))[lengths.cumsum() - 1]
    return likeness[nearest], [past[i] for i in nearest]


def likeness_judge(alike: Likeness, purchases: Purchases, seed: int = 0) -> Judge:
    """`coherence`, cut into seven equally common grades on these purchases' triplets. The rationale is a template."""
    triples = [(chosen, *others) for chosen, others in zip(purchases.chosen, purchases.untouched(2, seed), strict=True)]
    usual = coherence(alike, [h for h in purchases.histories for _ in range(3)], [i for t in triples for i in t])[0]
    cuts = torch.from_numpy(np.quantile(usual, np.arange(1, 7) / 7)).to(usual)

    def judge(histories: Sequence[History], items: Titles) -> tuple[Tensor, list[str]]:
        likeness, nearest = coherence(alike, histories, items)
        grades = 1 + torch.bucketize(likeness, cuts)
        return grades, [f"{STRENGTH[(s > 2) + (s > 5)]} {t}." for s, t in zip(grades.tolist(), nearest, strict=True)]

    return judge


def listed(titles: Titles) -> str:
    return "".join(f"- {title}\n" for title in titles)


def language_judge(model: Any, tokenizer: Any, max_new_tokens: int = 48) -> Judge:
    """A chat model writes a rationale, and then rates. The score is its mean rating, so ties are rare.

    A rationale that reaches `max_new_tokens` ends in an ellipsis.
    """

    def judge(histories: Sequence[History], items: Titles) -> tuple[Tensor, list[str]]:
        ask = "Say in one short sentence whether it follows from their history."
        texts = [
            f"A customer bought:\n{listed(h)}Next item: {item}\n{ask}" for h, item in zip(histories, items, strict=True)
        ]
        prompts = [prompt_ids(model, tokenizer, text) for text in texts]
        reasons = generate(model, prompts, max_new_tokens=max_new_tokens)
        marker, grades = (
            text_ids(tokenizer, "\nHow well it follows, from 1 (not at all) to 7:", False),
            [text_ids(tokenizer, f" {s}", False) for s in range(1, 8)],
        )
        logps = score_labels(model, [x + r + marker for x, r in zip(prompts, reasons, strict=True)], grades)
        written = [tokenizer.decode(r).strip() + "…" * (len(r) == max_new_tokens) for r in reasons]
        return (logps.softmax(1) @ torch.arange(1.0, 8)).clamp(1, 7), written

    return judge
