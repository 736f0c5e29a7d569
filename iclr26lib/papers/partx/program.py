"""A program: words, boxes and edits. `str` prints it, and `parse` reads it back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.partx.boxes import BINS, Box
from iclr26lib.papers.partx.grammar import EDITS, MOVES, NEW_TOKENS, is_high

Token = int | str  # a place in NEW_TOKENS, or text
NUMBER = {token: i for i, token in enumerate(NEW_TOKENS)}
SPACE = " \t\r\n"


@dataclass(frozen=True)
class Edit:
    """ "delete" what is in the boxes, "modify" it to fit the text, or "add" what the text describes."""

    verb: str
    boxes: tuple[Box, ...]
    text: str = ""

    def __post_init__(self) -> None:
        if self.verb not in EDITS:
            raise unknown("verb", self.verb, EDITS)
        vars(self).update(boxes=tuple(self.boxes), text=self.text.strip(SPACE))
        if not self.boxes or bool(self.text) == (self.verb == "delete"):
            raise InputError("An edit needs one box or more, and a text unless it deletes")


@dataclass(frozen=True)
class Program:
    """Texts and boxes in any order, or else edits. Neighbouring texts are joined, since nothing could part them."""

    items: tuple[str | Box | Edit, ...]

    def __post_init__(self) -> None:
        items: list[str | Box | Edit] = []
        given = [self.items] if isinstance(self.items, str | Box | Edit) else self.items
        for is_text, group in groupby(given, lambda item: isinstance(item, str)):
            run = list(group)
            items += filter(None, [" ".join(map(str, run)).strip(SPACE)]) if is_text else run
        vars(self)["items"] = tuple(items)
        if not items or 0 < len(self.edits) < len(items):
            raise InputError("A program holds texts and boxes, or else edits, and is not empty")

    @property
    def edits(self) -> list[Edit]:
        return [item for item in self.items if isinstance(item, Edit)]

    @property
    def boxes(self) -> list[Box]:
        return [item for item in self.items if isinstance(item, Box)] + [b for edit in self.edits for b in edit.boxes]

    @property
    def text(self) -> str:
        """The words alone."""
        return " ".join([item for item in self.items if isinstance(item, str)] + [e.text for e in self.edits if e.text])

    @property
    def parts(self) -> list[tuple[Box, str]]:
        """Read as a listing: each box, with the text that follows it."""
        pairs = zip(self.items, (*self.items[1:], ""), strict=True)
        return [(box, text if isinstance(text, str) else "") for box, text in pairs if isinstance(box, Box)]

    def tokens(self) -> list[Token]:
        return _tokens(self.items)

    def __str__(self) -> str:
        """In a text, < and the backslash get a backslash in front, so that words can never pass for a tag."""
        return "".join(
            NEW_TOKENS[t] if isinstance(t, int) else " " + re.sub(r"[<\\]", r"\\\g<0>", t) + " " for t in self.tokens()
        ).strip(" ")


def _tokens(items: Iterable[str | Box | Edit]) -> list[Token]:
    tokens: list[Token] = []
    for item in items:
        if isinstance(item, Box):
            tokens += [NUMBER["<boxs>"], *item.low, *item.high, NUMBER["<boxe>"]]
        elif isinstance(item, Edit):
            opening, closing = EDITS[item.verb]
            tokens += [NUMBER[opening], *_tokens([*item.boxes, item.text]), NUMBER[closing]]
        elif item:
            tokens.append(item)
    return tokens


class ProgramError(InputError):
    """A malformed program. `position` counts its tokens from 0, with each run of text as one."""

    def __init__(self, tokens: Sequence[Token], position: int, problem: str) -> None:
        shown = [
            NEW_TOKENS[t] if isinstance(t, int) else ascii(t[:30]) for t in tokens[max(0, position - 4) : position + 3]
        ]
        before = "".join(shown[: min(position, 4)])
        super().__init__(f"Token {position} {problem}\n  {''.join(shown)}\n  {' ' * len(before)}^")
        self.position = position


def from_tokens(tokens: Sequence[Token]) -> Program:
    """Follow the grammar's automaton, and build the program on the way."""
    tokens = [token for token in tokens if isinstance(token, int) or token.strip(SPACE)]
    items: list[str | Box | Edit] = []
    state, numbers, begun = "start", list[int](), 0
    for position, token in enumerate([*tokens, None]):
        kind = (
            "the end"
            if token is None
            else "text"
            if isinstance(token, str)
            else "a coordinate"
            if token < BINS
            else NEW_TOKENS[token]
        )
        if kind not in MOVES[state]:
            expected = " or ".join(one for one in MOVES[state] if one != "a space")
            raise ProgramError(tokens, position, f"is {kind}, where the grammar needs {expected}")
        if isinstance(token, str):
            items.append(token)
        elif token is not None and token < BINS:
            if is_high(state) and token < numbers[-3]:
                raise ProgramError(tokens, position, f"ends the box at {token}, before its start at {numbers[-3]}")
            numbers.append(token)
        elif kind == "<boxe>":
            items.append(Box(tuple(numbers[-6:-3]), tuple(numbers[-3:])))
        elif MOVES[state][kind] == "edited":
            inside = Program(tuple(items[begun:]))
            items[begun:] = [Edit(state.split()[0], tuple(inside.boxes), inside.text)]
            begun += 1
        state = MOVES[state][kind]
    return Program(tuple(items))


def parse(text: str) -> Program:
    """The program that `text` spells.

    >>> parse("<dels><boxs><box-1><box-2><box-3><box-4><box-5><box-6><boxe><dele>").edits
    [Edit(verb='delete', boxes=(Box(low=(1, 2, 3), high=(4, 5, 6)),), text='')]
    """
    tokens: list[Token] = []
    for match in re.finditer(r"(?s)(<[^<>\s]*>?)|(?:[^<\\]++|\\.?)++", text):
        if match[1] and match[1] not in NUMBER:
            raise ProgramError([*tokens, match[1]], len(tokens), r"is not a tag. In a text, write < as \<")
        if match[0].strip(SPACE):
            tokens.append(NUMBER[match[1]] if match[1] else re.sub(r"\\([<\\])", r"\1", match[0]).strip(SPACE))
    return from_tokens(tokens)
