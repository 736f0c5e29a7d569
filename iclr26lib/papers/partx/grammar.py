"""The grammar of programs, as one finite automaton. The parser follows it, and so does the decoder's mask.

program := (text | box)+  |  edit+
box     := <boxs> C C C C C C <boxe>                     with low <= high on each axis
edit    := <dels> box+ <dele>  |  <mods> box+ text <mode>  |  <adds> box+ text <adde>
"""

import torch
from torch import Tensor

from iclr26lib.papers.partx.boxes import BINS

EDITS = {"delete": ("<dels>", "<dele>"), "modify": ("<mods>", "<mode>"), "add": ("<adds>", "<adde>")}
TAGS = ("<boxs>", "<boxe>", *(tag for pair in EDITS.values() for tag in pair))
NEW_TOKENS = (*(f"<box-{q}>" for q in range(BINS)), *TAGS)
KINDS = ("a coordinate", *TAGS, "text", "a space", "the end", "nothing")  # of token. "nothing" is never allowed.


def _moves() -> dict[str, dict[str, str]]:
    """For each state, the kinds of token that may come next, and where they lead."""
    prose = {"text": "answer", "<boxs>": "answer 0"}
    edits = {opening: f"{verb} begun" for verb, (opening, _) in EDITS.items()}
    moves = {
        "start": prose | edits | {"a space": "start"},
        "edited": edits | {"the end": "done"},
        "done": {"the end": "done"},
    }
    moves["answer"] = prose | {"a space": "answer", "the end": "done"}
    for verb, (_, closing) in EDITS.items():
        moves[f"{verb} begun"] = {"<boxs>": f"{verb} 0"}
        moves[verb] = {"<boxs>": f"{verb} 0"} | (
            {closing: "edited"} if verb == "delete" else {"text": f"{verb} text", "a space": verb}
        )
        if verb != "delete":
            moves[f"{verb} text"] = {"text": f"{verb} text", "a space": f"{verb} text", closing: "edited"}
    for after in ("answer", *EDITS):  # a box counts its coordinates, and remembers where to go back to
        moves |= {f"{after} {i}": {"a coordinate": f"{after} {i + 1}"} for i in range(6)}
        moves[f"{after} 6"] = {"<boxe>": after}
    return moves


MOVES = _moves()
STATES = list(MOVES)


def is_high(state: str) -> bool:
    """Whether the next coordinate is of a box's high corner, and so may not be under the one three tokens back."""
    return state[-1] in "345"


class Constraint:
    """Which tokens keep each of many growing programs valid, and able to end within `steps` tokens.

    `kinds` is each token's place in `KINDS`. The coordinates' tokens are consecutive.
    """

    def __init__(self, kinds: Tensor, count: int, steps: int) -> None:
        table = [[STATES.index(MOVES[s][k]) if k in MOVES[s] else -1 for k in KINDS] for s in STATES]
        self.kinds, self.next, self.left = kinds, kinds.new_tensor(table), steps
        self.coordinates = (kinds == 0).nonzero()[:, 0]
        self.high = kinds.new_tensor([is_high(state) for state in STATES]).bool()
        owed = kinds.new_tensor([0 if "the end" in MOVES[state] else len(STATES) for state in STATES] + [steps + 1])
        for _ in range(10):  # the fewest tokens that finish a program from each state. The last entry is for -1.
            owed[:-1] = owed[:-1].minimum(1 + owed[self.next].where(self.next >= 0, len(STATES)).amin(1))
        self.owed = owed[self.next]  # (states, kinds)
        self.state, self.recent = kinds.new_zeros(count), kinds.new_zeros(count, 3)

    def allowed(self) -> Tensor:
        """(programs, tokens)."""
        allowed = (self.owed[self.state] < self.left)[:, self.kinds]
        allowed[:, self.coordinates] &= self.coordinates >= (self.recent[:, 0] * self.high[self.state])[:, None]
        return allowed

    def advance(self, tokens: Tensor) -> None:
        self.state, self.left = self.next[self.state, self.kinds[tokens]], self.left - 1
        self.recent = torch.cat([self.recent[:, 1:], tokens[:, None]], 1)

    def keep(self, rows: Tensor) -> None:
        self.state, self.recent = self.state[rows], self.recent[rows]
