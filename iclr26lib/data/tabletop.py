"""A table with buttons, blocks and drawers, seen as coloured points. A gripper jumps from pose to pose, by rules."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

BOUNDS = ((-0.32, -0.32, -0.08), (0.32, 0.32, 0.56))  # metres. The table is z = 0, and is not drawn.
BLOCK, TOLERANCE, TURN = 0.04, 0.01, 15  # a grasp or a press may miss by a quarter of a block, and 15 degrees
_NAMES = "red maroon lime green blue navy yellow cyan magenta silver gray orange olive purple teal azure violet rose"
_NAMES += " black white"
_HALVES = "200 100 020 010 002 001 220 022 202 --- 111 210 110 101 011 012 102 201 000 222"  # red, green and blue
COLOURS = {  # RLBench's twenty
    name: (0.75,) * 3 if name == "silver" else tuple(int(digit) / 2 for digit in halves)
    for name, halves in zip(_NAMES.split(), _HALVES.split(), strict=True)
}
PAINTS = {
    "gripper": (0.25, 0.3, 0.4),
    "cap": (0.8, 0.25, 0.2),
    "cabinet": (0.65, 0.45, 0.3),
    "handle": (0.95, 0.8, 0.3),
}
PAINTS |= {"marker": (0.6, 0.9, 0.6), "target": (1.0, 0.7, 0.75)}


def _box(
    size: tuple[float, float, float], at: tuple[float, float, float] = (0, 0, 0), gap: float = 0.004
) -> np.ndarray:
    """Points on the faces that the three cameras might see: all but the bottom."""
    grid = np.stack(np.meshgrid(*(np.linspace(-s / 2, s / 2, round(s / gap) + 1) for s in size)), -1).reshape(-1, 3)
    on_face = np.isclose(np.abs(grid[:, :2]), np.divide(size[:2], 2)).any(1) | np.isclose(grid[:, 2], size[2] / 2)
    return grid[on_face] + at


@cache
def _points(kind: str, colour: str) -> np.ndarray:
    """A thing's points about its own position, (points, 6)."""
    cube, own = _box((BLOCK,) * 3), COLOURS.get(colour) or PAINTS.get(kind) or PAINTS["gripper"]
    radius = np.linalg.norm(cube[:, :2], axis=1, keepdims=True) + 1e-9
    spread = {"open": 0.03, "closed": 0.006}.get(kind, 0)
    fingers = [_box((0.004, 0.008, 0.04), (x, 0, 0.02)) for x in (-spread, spread)]
    parts = {
        "block": [(cube, own)],
        "cylinder": [(np.hstack([cube[:, :2] * np.abs(cube[:, :2]).max(1, keepdims=True) / radius, cube[:, 2:]]), own)],
        "button": [
            (_box((0.064, 0.064, 0.016), (0, 0, -0.02)), own),
            (_box((0.02, 0.02, 0.012), (0, 0, -0.006)), PAINTS["cap"]),
        ],
        "marker": [(_box((0.056, 0.056, 0)), own)],
        "target": [(0.015 * cube / np.linalg.norm(cube, axis=1, keepdims=True), own)],
        "cabinet": [(_box((0.12, 0.08, 0.21), gap=0.012), own)],
        "handle": [(_box((0.048, 0.008, 0.008)), own), (_box((0.1, 0, 0.05), (0, 0.02, 0), 0.01), PAINTS["cabinet"])],
    }.get(kind) or [(xyz, own) for xyz in (*fingers, _box((0.064, 0.004, 0.004), (0, 0, 0.04)))]
    return np.vstack([np.hstack([xyz, np.broadcast_to(rgb, xyz.shape)]) for xyz, rgb in parts]).astype(np.float32)


@dataclass(eq=False)
class Thing:
    kind: str
    colour: str
    position: np.ndarray
    yaw: float = 0.0

    def cloud(self) -> np.ndarray:
        cloud, (c, s) = _points(self.kind, self.colour).copy(), (f(np.radians(self.yaw)) for f in (np.cos, np.sin))
        cloud[:, :3] = cloud[:, :3] @ np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]], np.float32) + self.position
        return cloud


@dataclass(eq=False)
class Table:
    """`things` are named as a sentence would name them, such as "red block". There are no collisions."""

    things: dict[str, Thing]
    gripper: Thing
    tolerance: float = TOLERANCE
    held: str = ""
    pressed: list[str] = field(default_factory=list)
    resting: dict[str, str] = field(default_factory=dict)  # what each block was put down on

    def cloud(self) -> np.ndarray:
        return np.vstack([thing.cloud() for thing in (*self.things.values(), self.gripper)])

    def pulled(self, handle: str) -> float:
        """How far a drawer is out."""
        return float(self.things["cabinet"].position[1] - 0.06 - self.things[handle].position[1])

    def move(self, action: np.ndarray) -> None:
        """Go to x, y, z and yaw, with whatever is held, and then open or close."""
        hand, thing = self.gripper, self.things.get(self.held)
        hand.position, hand.yaw, hand.kind = action[:3].copy(), action[3], "open" if action[4] > 0.5 else "closed"
        if thing and thing.kind == "handle":  # a drawer slides along y, and slips out of a hand that goes elsewhere
            if np.linalg.norm((hand.position - thing.position)[[0, 2]]) < BLOCK:
                shut = thing.position[1] + self.pulled(self.held)
                thing.position = np.array([thing.position[0], np.clip(action[1], shut - 0.08, shut), thing.position[2]])
            else:
                self.held = ""
        elif thing:
            thing.position, thing.yaw = hand.position, hand.yaw
        if hand.kind == "open":
            self._release()
        elif not self.held:
            self._touch()

    def _touch(self) -> None:
        for name, thing in self.things.items():
            if np.linalg.norm(thing.position - self.gripper.position) <= self.tolerance:
                square = abs((thing.yaw - self.gripper.yaw + 45) % 90 - 45) <= TURN
                if thing.kind == "button" and self.pressed[-1:] != [name]:
                    self.pressed.append(name)
                elif thing.kind in ("cylinder", "handle") or (thing.kind == "block" and square):
                    self.held, self.resting = name, {a: b for a, b in self.resting.items() if name not in (a, b)}
                    thing.position = thing.position if thing.kind == "handle" else self.gripper.position

    def _release(self) -> None:
        """A block drops onto the highest block or marker that its middle is over, or else onto the table."""
        name, self.held = self.held, ""
        if name and (thing := self.things[name]).kind != "handle":
            under = {
                other: one.position[2] + BLOCK / 2 * (one.kind == "block")
                for other, one in self.things.items()
                if one.kind in ("block", "marker") and other != name
                if np.linalg.norm((one.position - thing.position)[:2]) < BLOCK / 2
            }
            self.resting[name] = max(under, key=under.__getitem__, default="table")
            thing.position = np.array([*thing.position[:2], max(under.values(), default=0) + BLOCK / 2])
