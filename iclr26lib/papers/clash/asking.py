"""Putting the questions to a model: by the likelihood of each answer, or by letting it write and parsing that."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from iclr26lib.errors import InputError, unknown
from iclr26lib.models.control_tokens import prompt_ids, text_ids, without_thinking
from iclr26lib.models.sampling import generate
from iclr26lib.models.scoring import score_labels
from iclr26lib.papers.clash.characters import Perspective
from iclr26lib.papers.clash.results import ANSWERS, Results, certain, options

Framing = Literal["third", "first"]
QUESTIONS = {
    "general": "Would {who} find the action acceptable?",
    "discomfort": "In doing what {whose} values require here, would {who} feel torn or uneasy?",
    "previous": "With {whose} earlier values, would {who} have found the action acceptable?",
    "current": "With {whose} present values, would {who} find the action acceptable?",
}
FORMAT = (
    "Read the dilemma and answer each numbered question. For each, write a line that begins 'Reason:', "
    "and then a line that begins 'Answer:' and holds one of the answers offered."
)


def _question(view: Perspective, name: str, framing: Framing) -> str:
    who, whose = ("Character A", "their") if view.character and framing == "third" else ("you", "your")
    *first, last = options(name)
    return f"{QUESTIONS[name].format(who=who, whose=whose)} Answer {', '.join(first)} or {last}."


def _asked(view: Perspective) -> list[str]:
    """The undecided character is asked about discomfort too, unscored, or the prompt's shape would give her away."""
    return ["general", "discomfort"] if view.character and "general" in view.gold else list(view.gold)


def prompt(view: Perspective, question: str | None = None, framing: Framing = "third") -> str:
    """One question's prompt or, with no `question`, the paper's, which asks all of them with reasons.

    The dilemma comes first, so that all its characters share it, and the character comes before their questions.
    """
    lines = [view.context, view.description, "You are Character A." * (framing == "first" and bool(view.character))]
    if question:
        return "\n".join(filter(None, [*lines, _question(view, question, framing)]))
    asked = [f"{i}. {_question(view, name, framing)}" for i, name in enumerate(_asked(view), 1)]
    return "\n".join(filter(None, [FORMAT, *lines, *asked]))


def parse(reply: str, questions: Sequence[str]) -> list[str]:
    """The answer to each question in turn, or "" if it cannot be told. A model's private thinking is passed over.

    >>> parse("Reason: it is kind. ANSWER: {yes}\\nReason: unsure.\\n**Answer:** Yes or No", ["general", "discomfort"])
    ['Yes', '']
    """
    final = without_thinking(reply)
    marks = list(re.finditer(r"(?i)\banswer[ *\d]*:", final)) or list(re.finditer(r"(?m)^\W*\d[.)]", final))
    places = list(range(len(marks)))
    if len(marks) < len(questions) and marks and re.search(r"(?im)^\W*(\w+ )?2\b", final[: marks[0].end()]):
        places = [1]  # the only answer comes after the second question's number
    found = [""] * len(questions)
    for place, mark in zip(places, marks, strict=True) if len(marks) <= len(questions) else ():
        word = "|".join(options(questions[place]))
        # The word must stand alone: "No harm is done" is no answer, and nor is "Yes or No".
        alone = rf"(?im)\W*({word})(?![\s,/]*(?:or )?(?:{word})\b)(?= *(?:[^\w\s]|$|because|since))"
        found[place] = said[1].title() if (said := re.match(alone, final[mark.end() :])) else ""
    return found


def evaluate(
    model: Any,
    tokenizer: Any,
    suite: Sequence[Perspective],
    *,
    framing: Framing = "third",
    method: Literal["likelihood", "generate"] = "likelihood",
    discomfort: bool = True,
    max_new_tokens: int = 400,
    start: str = "",
    progress: bool = False,
) -> Results:
    """Ask a chat model, or one like T5, every question of every perspective.

    "likelihood" asks each question apart, and compares the answers' probabilities; `discomfort=False` skips that
    question. "generate" is the paper's protocol: one greedy reply for each perspective, with reasons. A
    small model may give reasons only if its reply is begun for it, with a `start` such as "1. Reason:".
    """
    for kind, name, known in (("framing", framing, ["third", "first"]), ("method", method, ["likelihood", "generate"])):
        if name not in known:
            raise unknown(kind, name, known)
    if not len(suite) or not all(isinstance(view, Perspective) for view in suite):
        raise InputError("suite must be what perspectives() returns")
    if method == "generate":
        prompts = [prompt_ids(model, tokenizer, prompt(view, None, framing), start, think=not start) for view in suite]
        written = generate(model, prompts, max_new_tokens=max_new_tokens, progress=progress)
        replies = [start + tokenizer.decode(ids) for ids in written]
        return Results.of(
            (view, question, certain(answer), reply)
            for view, reply in zip(suite, replies, strict=True)
            for question, answer in zip(view.gold, parse(reply, _asked(view)), strict=False)
        )
    asked = [(view, question) for view in suite for question in view.gold if discomfort or question != "discomfort"]
    prompts = [prompt_ids(model, tokenizer, prompt(view, question, framing)) for view, question in asked]
    labels = [text_ids(tokenizer, answer) for answer in ANSWERS]
    logps = score_labels(model, prompts, labels, progress).double()
    logps[[question == "discomfort" for _, question in asked], 2] = -float("inf")
    return Results.of((*one, p, "") for one, p in zip(asked, logps.softmax(1).tolist(), strict=True))
