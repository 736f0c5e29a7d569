"""The 11 task types, made from a shape's parts by model-written templates."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iclr26lib.data.clouds import Cloud, Shape
from iclr26lib.data.furniture import PAINTS
from iclr26lib.errors import InputError
from iclr26lib.papers.partx.boxes import Box, part_boxes, quantise
from iclr26lib.papers.partx.program import Edit, Program

# Each type's name, two wordings for training, and one that is kept for testing.
TYPES = (
    ("list", "list the parts", "show every part", "show the parts"),
    ("list and name", "name the parts", "list and name every part", "name every part"),
    ("list and describe", "describe the parts", "list and describe every part", "describe every part"),
    ("find by name", "find the {}", "where is the {}", "show the {}"),
    ("find by description", "find the {}", "where is the {}", "show the {}"),
    ("name a box", "name this", "what is this", "name this part"),
    ("describe a box", "describe this", "what is this like", "describe this part"),
    ("question", "what holds up the {}", "what is under the {}", "what part is under the {}"),
    ("delete", "remove the {}", "take away the {}", "take the {} away"),
    ("modify", "paint the {} {}", "make the {} {}", "paint this {} {}"),
    ("add", "add a {} {}", "give it a {} {}", "give this a {} {}"),
)


class Exchange(NamedTuple):
    type: int
    prompt: Program
    answer: Program


@dataclass(frozen=True, eq=False)
class Example:
    """A cloud, and tasks about it."""

    cloud: Cloud
    tasks: list[Exchange]


def _supports(upper: Box, lower: Box) -> bool:
    touching = abs(upper.low[1] - lower.high[1]) <= 1 and lower.low[1] < upper.low[1]
    return touching and all(
        lower.low[axis] < upper.high[axis] and upper.low[axis] < lower.high[axis] for axis in (0, 2)
    )


def _task(kind: int, parts: list[tuple[Box, str, str]], wording: str, rng: random.Random) -> Exchange:
    """`parts` are (box, name, description), in the order of a listing."""
    box, name, description = rng.choice(parts)
    called = rng.choice([name, name.split()[-1]])  # "rear left leg", or "leg" for all of them
    named = [b for b, n, _ in parts if called in (n, n.split()[-1])]
    paint, under = rng.choice(list(PAINTS)), [(n.split()[-1], b) for b, n, _ in parts if _supports(box, b)]
    prompt: list[str | Box] = [wording.format(description if kind == 4 else name if kind == 7 else called, paint)]
    answer: Sequence[str | Box | Edit]
    if kind <= 2:
        answer = [item for part in parts for item in (part[0], part[kind] if kind else "")]
    elif kind <= 4:
        answer = named if kind == 3 else [b for b, _, d in parts if d == description]
    elif kind <= 6:
        prompt, answer = [*prompt, box], [name if kind == 5 else description]
    elif kind == 7:
        answer = (
            ["it rests on", *(item for n, b in under for item in (f"a {n}", b))] if under else ["no part is under it"]
        )
    else:
        answer = [Edit("delete", tuple(named)) if kind == 8 else Edit("modify", tuple(named), f"{paint} {called}")]
    return Exchange(kind, Program(tuple(prompt)), Program(tuple(answer)))


def _removed(shape: Shape, wording: str, rng: random.Random) -> tuple[Shape, list[Exchange]]:
    """The shape without one part, and the task of adding it. What is left must have the same bounding box."""
    boxes, q = part_boxes(shape), quantise(shape.cloud.unit())
    for part in rng.sample(range(len(boxes)), len(boxes) * (len(boxes) > 1)):
        if Box.around(q[shape.part != part]) == Box.around(q):
            words = rng.choice(list(PAINTS)), shape.names[part]
            edit = Edit("add", (boxes[part],), " ".join(words))
            return shape.without(part), [Exchange(10, Program((wording.format(*words),)), Program((edit,)))]
    return shape, []


def make_examples(
    shapes: Sequence[Shape],
    types: Collection[int] = range(11),
    adding: float = 0.2,
    unseen: bool = False,
    seed: int = 0,
) -> list[Example]:
    """A task of each type for each shape. Type 10 needs a part to be missing, so only the share `adding` have it.

    With `unseen`, the prompts have a wording that is otherwise never used, and all else is the same.
    """
    if not len(shapes) or not set(types) or not set(types) <= set(range(len(TYPES))):
        raise InputError("Expected one shape or more, and one or more task types from 0 to 10")
    rng, examples = random.Random(seed), []
    for shape in shapes:
        wordings, tasks = (
            [TYPES[kind][max(rng.randint(1, 2), 3 * unseen)] for kind in range(len(TYPES))],
            list[Exchange](),
        )
        if 10 in types and rng.random() < adding:
            shape, tasks = _removed(shape, wordings[10], rng)
        parts = sorted(
            zip(part_boxes(shape), shape.names, shape.descriptions, strict=True), key=lambda p: (p[0].order(), p[1:])
        )
        examples.append(
            Example(shape.cloud, [_task(kind, parts, wordings[kind], rng) for kind in types if kind < 10] + tasks)
        )
    return [example for example in examples if example.tasks]
