"""Tasks on the table at GemBench's four levels (Garcia, Chen and Schmid, 2025), with a scripted expert.

The variations and their colours are GemBench's, except that our training stacks have two different colours.
`WORDINGS` and the steps' sentences are model-written.
"""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from iclr26lib.data.demonstrations import Demo, Frame
from iclr26lib.data.registry import fetch
from iclr26lib.data.tabletop import BLOCK, COLOURS, TOLERANCE, Table, Thing

DRAWERS = {"bottom": 0.035, "middle": 0.105, "top": 0.175}
HOVER, STOPS = 0.06, 0.2  # metres above an object, and the share of moves that stop short


class Variation(NamedTuple):
    skill: str
    words: tuple[str, ...]  # colours, or a drawer
    key: str = ""  # GemBench's name for it


def _parse(text: str) -> list[Variation]:
    rows = [row.split() for row in text.split(",")]
    return [
        Variation(skill, tuple(w for w in rest if "+" not in w), rest[-1] * ("+" in rest[-1])) for skill, *rest in rows
    ]


LEVELS = {
    "L1": _parse(
        "push maroon push_button+0, push navy push_button+3, push yellow push_button+4, lift red pick_and_lift+0,"
        "lift lime pick_and_lift+2, lift cyan pick_and_lift+7, stack gray olive, stack olive purple, stack purple gray,"
        "open bottom open_drawer+0, open top open_drawer+2"
    ),
    "L2": _parse(
        "push azure push_button+13, push rose push_button+15, push white push_button+17, lift teal pick_and_lift+14,"
        "lift violet pick_and_lift+16, lift black pick_and_lift+18, cylinder red pick_and_lift_cylinder+0,"
        "stack magenta silver, stack silver orange, stack orange magenta"
    ),
    "L3": _parse("open middle open_drawer+1, close bottom close_drawer+0"),
    "L4": _parse(
        "push navy teal push_buttons4+1, push green yellow rose push_buttons4+2, stack white teal blue tower4+3,"
        "push maroon blue orange magenta push_buttons4+3, stack orange gray lime rose tower4+1"
    ),
}
_LIFTS = [
    "raise the {} THING to the target",
    "take the {} THING and bring it up to the target",
    "get the {} THING to the target",
]
WORDINGS = {  # a sentence, and what each further colour adds. The last of each list is kept out of training.
    "push": [
        "tap the {} button|, then the {} button",
        "push on the {} button| and next press the {} one",
        "hit the button that is {}|, and after that the {} one",
        "press the {} button|, followed by the {} one",
    ],
    "lift": [text.replace("THING", "block") for text in _LIFTS],
    "cylinder": [text.replace("THING", "cylinder") for text in _LIFTS],
    "stack": [
        "put the {} block on the marker|, then stack the {} block",
        "make a tower of cubes with {} first|, {} next",
        "place the {} cube| and the {} cube on top of it",
        "pile up the {} block|, then the {} one",
    ],
    "open": ["pull out the {} drawer", "get the {} drawer open by its handle", "open the {} drawer"],
    "close": ["push in the {} drawer", "get the {} drawer shut by its handle", "close the {} drawer"],
}


def wordings(variation: Variation, unseen: bool = False) -> list[str]:
    templates = WORDINGS[variation.skill][slice(-1, None) if unseen else slice(-1)]
    parts = [text.partition("|") for text in templates]
    return [(first + more * (len(variation.words) - 1)).format(*variation.words) for first, _, more in parts]


def gembench_instructions() -> dict[str, list[str]]:
    """GemBench's own sentences, by the `key` of a variation."""
    return dict(json.loads(fetch("gembench_tasks")[0].read_bytes()))


class Step(NamedTuple):
    sentence: str
    thing: str
    offset: tuple[float, float, float]  # of the key pose from the thing
    opens: bool
    exact: bool = False  # whether it touches the thing. The other poses only need to be near.


def script(variation: Variation) -> list[Step]:
    """The expert's key frames."""
    skill, words, _ = variation
    if skill in ("open", "close"):
        handle, verb = f"{words[0]} handle", "pull the {} drawer open" if skill == "open" else "push the {} drawer shut"
        return [
            Step(f"move in front of the {handle}", handle, (0, -HOVER, 0), True),
            Step(f"grasp the {handle}", handle, (0, 0, 0), False, True),
            Step(verb.format(words[0]), handle, (0, -HOVER if skill == "open" else HOVER, 0), False),
        ]
    names = [f"{word} { {'push': 'button', 'cylinder': 'cylinder'}.get(skill, 'block') }" for word in words]
    steps = []
    for under, name in pairwise(["marker", *names]):
        steps += [Step(f"move above the {name}", name, (0, 0, HOVER), skill != "push")]
        steps += [Step(f"{'press' if skill == 'push' else 'grasp'} the {name}", name, (0, 0, 0), False, True)]
        if skill != "push":
            steps += [Step(f"lift the {name}", name, (0, 0, HOVER), False)]
        if skill == "stack":
            steps += [Step(f"put it on the {under}", under, (0, 0, BLOCK / (1 + (under == "marker"))), True, True)]
    return steps + [Step("carry it to the target", "target", (0, 0, 0), False, True)] * (skill in ("lift", "cylinder"))


def _table(kinds: Sequence[tuple[str, str]], rng: np.random.Generator, tolerance: float) -> Table:
    """Things in random cells of a grid, moved off their centres. A cabinet has the far half to itself."""
    things, rows = {}, 2 if ("cabinet", "") in kinds else 4
    for (kind, colour), cell in zip(kinds, rng.permutation(4 * rows), strict=False):
        xy = 0.13 * np.array([cell % 4, cell // 4]) - 0.195 + rng.uniform(-0.025, 0.025, 2)
        z = {"button": 0.028, "marker": 0.0, "target": rng.uniform(0.15, 0.3), "cabinet": 0.105}.get(kind, BLOCK / 2)
        xy = rng.uniform([-0.2, 0.19], [0.2, 0.26]) if kind == "cabinet" else xy
        things[f"{colour} {kind}".strip()] = Thing(
            kind, colour, np.array([*xy, z]), rng.uniform(-45, 45) * (kind == "block")
        )
    if cabinet := things.get("cabinet"):
        for name, z in DRAWERS.items():
            things[f"{name} handle"] = Thing("handle", "", np.array([*cabinet.position[:2] - [0, 0.06], z]))
    return Table(
        things, Thing(rng.choice(["open", "closed"]), "", rng.uniform([-0.2, -0.2, 0.12], [0.2, 0.1, 0.4])), tolerance
    )


class Attempt:
    """One try at a variation, among distractors. A share `stops` of the moves end part of the way, unannounced."""

    def __init__(
        self, variation: Variation, rng: np.random.Generator, stops: float = STOPS, tolerance: float = TOLERANCE
    ) -> None:
        self.variation, self.rng, self.stops, self.steps = variation, rng, stops, script(variation)
        self.task, self.plan = str(rng.choice(wordings(variation))), tuple(step.sentence for step in self.steps)
        self.finished = 0  # steps of the script that are done: a move that stops short or misses does not count
        skill, words, _ = variation
        kind = {"push": "button", "cylinder": "cylinder"}.get(skill, "block")
        colours = [word for word in words if word in COLOURS]
        colours += rng.choice([c for c in COLOURS if c not in words], 2, replace=False).tolist()
        extra = {"push": [], "stack": ["marker"], "lift": ["target"], "cylinder": ["target"]}.get(skill, ["cabinet"])
        self.table = _table([(kind, colour) for colour in colours] + [(one, "") for one in extra], rng, tolerance)
        if skill == "close":
            self.table.things[self.steps[0].thing].position[1] -= HOVER

    def expert(self, step: int) -> np.ndarray:
        thing = self.table.things[(one := self.steps[step]).thing]
        return np.array([*thing.position + one.offset, thing.yaw, one.opens])

    def act(self, action: np.ndarray) -> None:
        hand, (luck, share) = self.table.gripper, self.rng.uniform([0, 0.2], [1, 0.5])
        if luck < self.stops and "handle" not in self.table.held:
            action = np.array([*hand.position + share * (action[:3] - hand.position), hand.yaw, hand.kind == "open"])
            return self.table.move(action)
        self.table.move(action)
        step = self.steps[min(self.finished, len(self.steps) - 1)]
        touches = step.sentence.startswith(("grasp", "press"))
        self.finished += not touches or step.thing in (self.table.held, *self.table.pressed[-1:])

    @property
    def succeeded(self) -> bool:
        table, skill = self.table, self.variation.skill
        names = [step.thing for step in self.steps if step.sentence.startswith("move")]
        if skill in ("open", "close"):
            return table.pulled(names[0]) > 2 * HOVER / 3 if skill == "open" else table.pulled(names[0]) < HOVER / 3
        if skill in ("lift", "cylinder"):
            return bool(np.linalg.norm(table.things[names[0]].position - table.things["target"].position) < BLOCK)
        stacked = all(table.resting.get(name) == under for under, name in pairwise(["marker", *names]))
        return table.pressed == names if skill == "push" else stacked


def demonstrate(variation: Variation, rng: np.random.Generator, window: int = 1, stops: float = STOPS) -> Demo:
    """The expert's run. After each key frame come `window` more frames, a little way along the next move."""
    attempt, frames, last = Attempt(variation, rng, stops), [], -1
    table, hand = attempt.table, attempt.table.gripper
    while (step := attempt.finished) < len(attempt.steps):
        for extra in range(window + 1):
            if extra and "handle" not in table.held:
                table.move(
                    np.array(
                        [
                            *hand.position + 0.05 * (attempt.expert(step)[:3] - hand.position),
                            hand.yaw,
                            hand.kind == "open",
                        ]
                    )
                )
            objects = np.array([table.things[one.thing].position for one in attempt.steps])
            frames.append(Frame(table.cloud(), hand.position, objects, last, step, attempt.expert(step)))
        # No arm is exact. Now and then this one misses what it should touch, and has to try again.
        one, slack = attempt.steps[step], rng.normal(0, 0.006, 3).clip(-0.012, 0.012)
        slips = not one.opens and not table.held and rng.random() < stops / 2
        slack *= 1 if not one.exact else 0.018 / np.linalg.norm(slack) if slips else 1 / 3
        attempt.act(attempt.expert(step) + np.r_[slack, 0, 0])
        last = step
    return Demo(attempt.task, attempt.plan, tuple(frames))


def sighting(rng: np.random.Generator) -> Demo:
    """A scene with no task, and where each thing in it is: the paper's object positions."""
    kinds = list(
        zip(
            rng.choice(["button", "block", "cylinder"], 5, p=[0.4, 0.5, 0.1]),
            rng.choice(list(COLOURS), 5, replace=False),
            strict=True,
        )
    )
    table = _table([*kinds, (rng.choice(["marker", "target", "cabinet"]), "")], rng, TOLERANCE)
    first, second, *_ = table.things.values()
    if first.kind == second.kind == "block":  # so that some are seen in a pile
        first.position = second.position + np.array([0, 0, BLOCK])
    if rng.random() < 0.75:  # and most with the gripper in the way
        table.gripper.position = first.position + np.array([0, 0, rng.choice([0, HOVER])]) + rng.normal(0, 0.004, 3)
        table.gripper.yaw = first.yaw
    named = {f"the {name}": thing.position for name, thing in table.things.items() if name != "cabinet"}
    frame = Frame(table.cloud(), table.gripper.position, np.array(list(named.values())))
    return Demo("find them", tuple(named), (frame,))


def language_plans(count: int, rng: np.random.Generator, longest: int = 4) -> list[tuple[str, tuple[str, ...]]]:
    """Tasks and their steps, as text alone. No long task of a level is among them, in any wording."""
    tested, found = {variation[:2] for variation in LEVELS["L4"]}, list[tuple[str, tuple[str, ...]]]()
    while len(found) < count:
        skill = str(rng.choice(["push", "stack"] * 3 + ["lift", "cylinder", "open", "close"]))
        least, most = {"push": (1, longest), "stack": (2, max(2, longest))}.get(skill, (1, 1))
        words = rng.choice(
            list(DRAWERS if skill in ("open", "close") else COLOURS), rng.integers(least, most + 1), replace=False
        )
        if (variation := Variation(skill, tuple(words.tolist())))[:2] not in tested:
            found.append((str(rng.choice(wordings(variation))), tuple(step.sentence for step in script(variation))))
    return found
