"""Scenes of five coloured, handwritten digits on a 3 × 3 grid, and generated questions about them.

The handwriting is the set of Alpaydin and Kaynak that ships with scikit-learn.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import Tensor

from iclr26lib.conventions import check_counts, generator
from iclr26lib.data.chats import Chat
from iclr26lib.errors import unknown

COLOURS = ("red", "orange", "yellow", "green", "blue", "purple")
INKS = torch.tensor([[1, 0.1, 0.1], [1, 0.55, 0], [1, 1, 0.2], [0.1, 0.9, 0.3], [0.25, 0.55, 1], [0.85, 0.3, 1]])
ROWS = ("top", "middle", "bottom")
RECOGNITION = ("digit present", "colour present")  # what is there
COMPOSITION = ("colour of", "digit of", "row of", "above")  # what goes with what


class Item(NamedTuple):
    cell: int  # from 0 to 8, in reading order
    digit: int
    colour: int


@dataclass(frozen=True, eq=False)
class Scene:
    picture: Tensor  # (3, 24, 24)
    items: list[Item]


class Question(NamedTuple):
    """`foil` is a wrong answer that is true of another item in the scene, and `cell` is the one asked about."""

    text: str
    answer: str
    foil: str
    cell: int = -1


def draw_scenes(count: int, test: bool = False, seed: int = 0) -> list[Scene]:
    """No digit or colour appears twice in a scene. `test` scenes use handwriting that no other scene does."""
    check_counts(count=count)
    digits, stream, part = load_digits(), generator(seed), slice(1400, None) if test else slice(1400)
    glyphs, labels = torch.tensor(digits.images[part] / 16).float(), torch.tensor(digits.target[part])
    cell, digit, colour = (torch.rand(count, n, generator=stream).argsort(1)[:, :5] for n in (9, 10, len(COLOURS)))
    sizes = labels.bincount()
    within = (torch.rand(count, 5, generator=stream) * sizes[digit]).long()
    written = glyphs[labels.argsort(stable=True)[(sizes.cumsum(0) - sizes)[digit] + within]]
    cells = torch.zeros(count, 9, 3, 8, 8)
    cells[torch.arange(count)[:, None], cell] = written[:, :, None] * INKS[colour][..., None, None]
    pictures = cells.view(count, 3, 3, 3, 8, 8).permute(0, 3, 1, 4, 2, 5).reshape(count, 3, 24, 24)
    items = torch.stack([cell, digit, colour], 2).tolist()
    return [Scene(picture, [Item(*one) for one in five]) for picture, five in zip(pictures, items, strict=True)]


def _yes_no(text: str, truth: bool, cell: int = -1) -> Question:
    return Question(text, "yes" if truth else "no", "no" if truth else "yes", cell)


def question(scene: Scene, kind: str, rng: random.Random) -> Question:
    """One question of a kind in `RECOGNITION` or `COMPOSITION`. Knowing only what is there scores 50% on the latter."""
    a = rng.choice(scene.items)
    b = rng.choice([other for other in scene.items if other.cell // 3 != a.cell // 3])
    a, b = rng.sample([a, b], 2)  # or the fuller row would be a good guess
    if kind in RECOGNITION:
        names, field = (range(10), 1) if kind == "digit present" else (COLOURS, 2)
        absent = [name for i, name in enumerate(names) if all(item[field] != i for item in scene.items)]
        if rng.random() < 0.5:
            return _yes_no(f"is there {rng.choice(absent)}", False)
        return _yes_no(f"is there {names[a[field]]}", True, a.cell)
    if kind == "colour of":
        return Question(f"colour of {a.digit}", COLOURS[a.colour], COLOURS[b.colour], a.cell)
    if kind == "digit of":
        return Question(f"digit of {COLOURS[a.colour]}", str(a.digit), str(b.digit), a.cell)
    if kind == "row of":
        return Question(f"row of {a.digit}", ROWS[a.cell // 3], ROWS[b.cell // 3], a.cell)
    if kind == "above":
        return _yes_no(f"{b.digit} above {a.digit}", b.cell < a.cell, a.cell)
    raise unknown("kind of question", kind, RECOGNITION + COMPOSITION)


def conversations(
    scenes: Sequence[Scene], kinds: Sequence[str] = RECOGNITION + COMPOSITION, seed: int = 0
) -> list[Chat]:
    """A chat about each scene, with one question of each kind, in a random order."""
    rng = random.Random(seed)
    asked = [[question(scene, kind, rng)[:2] for kind in rng.sample(kinds, len(kinds))] for scene in scenes]
    return [Chat(scene.picture, turns) for scene, turns in zip(scenes, asked, strict=True)]


def captions(scenes: Sequence[Scene]) -> list[Chat]:
    """Each scene's digits and then its colours, both sorted, so that a caption does not say which goes with which."""
    words = [
        [*map(str, sorted(i.digit for i in scene.items)), *(COLOURS[c] for c in sorted(i.colour for i in scene.items))]
        for scene in scenes
    ]
    return [Chat(scene.picture, [("describe", " ".join(said))]) for scene, said in zip(scenes, words, strict=True)]


def in_words(scenes: Sequence[Scene], seed: int = 0) -> list[Chat]:
    """Text with no picture, to pretrain a language model: a scene's words shuffled, and then what they contain."""
    rng, chats = random.Random(seed), []
    for scene, caption in zip(scenes, captions(scenes), strict=True):
        turns = [question(scene, kind, rng)[:2] for kind in RECOGNITION * 2]
        turns.insert(rng.choice([0, 4]), caption.turns[0])
        words = " ".join(rng.sample(caption.turns[0][1].split(), 10))
        chats.append(Chat(None, [(f"{words} {turns[0][0]}", turns[0][1]), *turns[1:]]))
    return chats


# New instructions, for a model that has learned the questions above. They share words, as real instructions do.
INSTRUCTIONS: dict[str, Callable[[Item], tuple[object, object]]] = {  # from an item to the argument and the answer
    "even digit": lambda item: (COLOURS[item.colour], "no" if item.digit % 2 else "yes"),
    "next colour": lambda item: (item.digit, COLOURS[(item.colour + 1) % 6]),
    "next digit": lambda item: (COLOURS[item.colour], (item.digit + 1) % 10),
    "warm colour": lambda item: (item.digit, "yes" if item.colour < 3 else "no"),
    "halve digit": lambda item: (COLOURS[item.colour], item.digit // 2),
    "opposite colour": lambda item: (item.digit, COLOURS[(item.colour + 3) % 6]),
    "opposite digit": lambda item: (COLOURS[item.colour], 9 - item.digit),
    "number colour": lambda item: (item.digit, item.colour + 1),
}


def instructed(scenes: Sequence[Scene], instruction: str, turns: int = 1) -> list[Chat]:
    """A chat about each scene, in which one of `INSTRUCTIONS` is given for up to five of its items."""
    if instruction not in INSTRUCTIONS:
        raise unknown("instruction", instruction, INSTRUCTIONS)
    asked = [map(INSTRUCTIONS[instruction], scene.items[:turns]) for scene in scenes]
    return [
        Chat(scene.picture, [(f"{instruction} {argument}", str(answer)) for argument, answer in pairs])
        for scene, pairs in zip(scenes, asked, strict=True)
    ]


WORDS = (
    *dict.fromkeys(" ".join(["is there colour of digit row above describe yes no", *INSTRUCTIONS]).split()),
    *COLOURS,
    *ROWS,
    *"0123456789",
)
