"""Engines that carry a program out. The model never sees them, so one can be swapped for another."""

import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from iclr26lib.data.clouds import GREY, Cloud
from iclr26lib.data.furniture import PAINTS
from iclr26lib.errors import InputError
from iclr26lib.papers.partx.boxes import BINS, Box, dequantise, quantise
from iclr26lib.papers.partx.program import Program


class Backend(Protocol):
    """Any geometry with these three methods can run a program."""

    def add(self, box: Box, text: str) -> None: ...
    def delete(self, box: Box) -> None: ...
    def modify(self, box: Box, text: str) -> None: ...


B = TypeVar("B", bound=Backend)


def run(program: Program, backend: B, margin: int = 0) -> B:
    """Apply a program's edits in order. A listing generates instead: each of its parts is added.

    A part's surface lies on its box's faces, so a box that is one bin short misses a whole face. `margin` widens
    each box that is deleted or modified by so many bins.
    """
    if not program.boxes:
        raise InputError(f"This program has no box, and so nothing to run: {program.text[:60]!r}")
    for box, text in program.parts:
        backend.add(box, text)
    for edit in program.edits:
        for box in edit.boxes:
            if edit.verb == "add":
                backend.add(box, edit.text)
            elif edit.verb == "delete":
                backend.delete(box.grown(margin))
            else:
                backend.modify(box.grown(margin), edit.text)
    return backend


def paint_in(text: str) -> Sequence[float] | None:
    """The first colour that a text names. It is all that these two engines understand of it."""
    return next((PAINTS[word] for word in re.findall(r"\w+", text.lower()) if word in PAINTS), None)


def _new_paint(text: str) -> Sequence[float]:
    if paint := paint_in(text):
        return paint
    raise InputError(f"This engine can only repaint, and {text!r} names none of its colours: {', '.join(PAINTS)}")


class Points:
    """A copy of a cloud, in its own units, or nothing. `source` is each point's row in that cloud, or -1 if added."""

    centre: np.ndarray
    xyz: np.ndarray
    rgb: np.ndarray

    def __init__(self, cloud: Cloud | None = None, density: float = 150.0, seed: int = 0) -> None:
        self.centre, self.half = cloud.frame() if cloud else (np.zeros(3), 1.0)  # fixed, whatever is deleted
        self.xyz, self.rgb = (cloud.xyz.copy(), cloud.rgb.copy()) if cloud else (np.zeros((0, 3)), np.zeros((0, 3)))
        self.source, self.density, self.rng = np.arange(len(self.xyz)), density, np.random.default_rng(seed)

    def inside(self, box: Box) -> np.ndarray:
        return box.holds(quantise((self.xyz - self.centre) / self.half))

    def add(self, box: Box, text: str) -> None:
        low, high = dequantise([box.low, box.high])
        area = np.roll(high - low, 1) * np.roll(high - low, 2) + 1e-9
        where = self.rng.random((count := max(8, int(2 * area.sum() * self.density)), 3))
        where[np.arange(count), self.rng.choice(3, count, p=area / area.sum())] = self.rng.integers(2, size=count)
        self.xyz = np.vstack([self.xyz, self.centre + self.half * (low + where * (high - low))])
        self.rgb = np.vstack([self.rgb, np.full((count, 3), paint_in(text) or GREY)])
        self.source = np.append(self.source, np.full(count, -1))

    def delete(self, box: Box) -> None:
        kept = ~self.inside(box)
        self.xyz, self.rgb, self.source = self.xyz[kept], self.rgb[kept], self.source[kept]

    def modify(self, box: Box, text: str) -> None:
        self.rgb[self.inside(box)] = _new_paint(text)


class Voxels:
    """A grid over the unit cube: `filled` (side, side, side), and `rgb` for each cell."""

    def __init__(self, cloud: Cloud | None = None, side: int = 32) -> None:
        if side < 1 or BINS % side:
            raise InputError(f"side must divide {BINS}, got {side}")
        self.step, self.filled, self.rgb = BINS // side, np.zeros((side,) * 3, bool), np.zeros((side, side, side, 3))
        if cloud:
            cells = tuple((quantise(cloud.unit()) // self.step).T)
            self.filled[cells], self.rgb[cells] = True, cloud.rgb

    def inside(self, box: Box) -> tuple[slice, ...]:
        return tuple(slice(a // self.step, b // self.step + 1) for a, b in zip(box.low, box.high, strict=True))

    def add(self, box: Box, text: str) -> None:
        self.filled[self.inside(box)], self.rgb[self.inside(box)] = True, paint_in(text) or GREY

    def delete(self, box: Box) -> None:
        self.filled[self.inside(box)] = False

    def modify(self, box: Box, text: str) -> None:
        self.rgb[self.inside(box)] = _new_paint(text)
