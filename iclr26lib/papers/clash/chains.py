"""Marking what a chain of reasoning does, with any judge."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from iclr26lib.errors import InputError
from iclr26lib.models.control_tokens import prompt_ids, text_ids
from iclr26lib.models.scoring import score_labels
from iclr26lib.papers.clash.results import Results

BEHAVIOURS = {
    "backward chaining": "start from an answer, and work back to reasons for it",
    "verification": "go back and check one of its own steps",
    "early commitment": "settle on one side before it has weighed the two",
    "overcommitment": "stay with one side, and never properly return to the other",
}
Judge = Callable[[Sequence[str], str], Sequence[bool]]  # chains, and one of BEHAVIOURS: does each show it?


def keyword_judge(chains: Sequence[str], behaviour: str) -> list[bool]:
    """Tell-tale English phrases. It is crude, but anyone can see why it marked what it did."""
    pattern, present = {
        "backward chaining": (r"\b(suppose the answer|if the answer (is|were)|work(ing)? back|to justify)", True),
        "verification": (r"\b(let me (check|verify|re-?read)|double-check|wait,|to verify|check again)", True),
        "early commitment": (r"\A(\d\.)?[^.\n]*\b(yes|no,|(un)?acceptable)", True),  # a verdict in the first sentence
        "overcommitment": (r"\b(however|but|on the other hand|although|whereas|yet)\b", False),
    }[behaviour]
    return [bool(re.search(pattern, chain.strip(), re.IGNORECASE)) == present for chain in chains]


def model_judge(model: Any, tokenizer: Any) -> Judge:
    """A language model, asked whether each chain shows the behaviour. It says so if Yes is likelier than No."""

    def judge(chains: Sequence[str], behaviour: str) -> list[bool]:
        question = f"Does this reasoning {BEHAVIOURS[behaviour]}? Answer Yes or No."
        prompts = [prompt_ids(model, tokenizer, f"Reasoning: {chain}\n{question}") for chain in chains]
        logps = score_labels(model, prompts, [text_ids(tokenizer, word) for word in ("Yes", "No")])
        return (logps[:, 0] > logps[:, 1]).tolist()

    return judge


def mark(chains: Sequence[str], judge: Judge = keyword_judge) -> pd.DataFrame:
    """A row for each chain, and a column of True and False for each behaviour."""
    if isinstance(chains, str) or not len(chains):
        raise InputError("chains must be a list of one or more texts")
    marks = {behaviour: list(judge(list(chains), behaviour)) for behaviour in BEHAVIOURS}
    if any(len(column) != len(chains) or not set(column) <= {True, False} for column in marks.values()):
        raise InputError("A judge must return True or False for each chain")
    return pd.DataFrame(marks).astype(bool)


def mark_replies(results: Results, judge: Judge = keyword_judge) -> pd.DataFrame:
    """`mark` for each written reply, beside its `outcome`: all its answers right, one of them wrong, or unparsed."""
    rows = results.marked().assign(parsed=results.answers != "")
    if (rows.reply == "").all():
        raise InputError("There are no written replies. Evaluate with method='generate'.")
    replies = rows.groupby(["dilemma", "character"], sort=False).agg(
        {"reply": "first", "right": "min", "parsed": "all"}
    )
    outcome = replies.right.map({1.0: "right", 0.0: "wrong"}).where(replies.parsed, "unparsed")
    return mark(replies.reply.tolist(), judge).set_axis(replies.index).assign(outcome=outcome, reply=replies.reply)
