"""Bodies as arrays of voxels, indexed [x, y, z] with z up: checking, placing, drawing and varying them."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from math import prod

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from iclr26lib.conventions import check_counts
from iclr26lib.errors import InputError

Grid = tuple[int, int, int]
TRIES = 1000  # at a body that is new


def _cropped(body: np.ndarray) -> np.ndarray:
    return body[ndimage.find_objects(body.view(np.uint8))[0]]


@cache
def _faces() -> np.ndarray:
    return np.asarray(ndimage.generate_binary_structure(3, 1))


def largest_part(voxels: np.ndarray) -> np.ndarray:
    """The largest set of voxels that are joined by their faces."""
    labels, count = ndimage.label(voxels, _faces())
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax() if count > 1 else voxels


def _placed(body: np.ndarray, grid: Grid) -> np.ndarray:
    body, placed = _cropped(body), np.zeros(grid, bool)
    gaps = (np.subtract(grid, 1) / 2 - np.argwhere(body).mean(0)).round(9)
    x, y, _ = np.ceil(gaps - 0.5).clip(0, np.subtract(grid, body.shape)).astype(int)  # the first of two tied shifts
    placed[x : x + body.shape[0], y : y + body.shape[1], : body.shape[2]] = body
    return placed


def place(body: ArrayLike, grid: Grid) -> np.ndarray:
    """One connected body, on the grid's floor and as near to its middle as it can be."""
    body = np.asarray(body)
    if body.ndim != 3 or body.dtype.kind not in "biuf" or ((body != 0) & (body != 1)).any():
        raise InputError(f"A body is an array of 0 and 1 with the axes x, y and z; got the shape {body.shape}")
    if (parts := ndimage.label(body, _faces())[1]) != 1:
        problem = f"in {parts} pieces. Voxels must share a face, and not only an edge" if parts else "empty"
        raise InputError(f"The body is {problem}.")
    if np.greater(extent := _cropped(body := body.astype(bool)).shape, grid).any():
        raise InputError(f"The body spans {extent} voxels, which does not fit in the grid {tuple(grid)}")
    return _placed(body, grid)


def sketch(*layers: str) -> np.ndarray:
    """A body from pictures of its layers, lowest first. Spaces part the rows, `#` is a voxel and `.` is none.

    >>> sketch("#.#", "###").shape
    (3, 1, 2)
    """
    rows = [layer.split() for layer in layers]
    even = len({len(layer) for layer in rows}) == len({len(row) for layer in rows for row in layer}) == 1
    if not even or set("".join(map("".join, rows))) - set("#."):
        raise InputError("Each layer needs equally many rows of one length, made of # and .")
    return np.array([[[cell == "#" for cell in row] for row in layer[::-1]] for layer in rows]).T


def identity(body: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    """The same for a body wherever it stands, and however it is turned or mirrored about the upright axis."""
    turned = [one := _cropped(body), one.swapaxes(0, 1)]
    return min((one.shape, one[::x, ::y].tobytes()) for one, x, y in product(turned, (1, -1), (1, -1)))


def diversity(bodies: np.ndarray) -> float:
    """The mean share of the grid's cells in which two bodies differ."""
    count, filled = len(bodies), bodies.sum(0)  # c(P - c) pairs disagree about a cell that c bodies fill
    return float((2 * filled * (count - filled)).mean() / max(1, count * (count - 1)))


class Archive:
    """Every body so far. All three ways to make one refuse a body that is in it, and add the one that they return."""

    def __init__(self, grid: Grid, bodies: Iterable[np.ndarray] = ()) -> None:
        self.grid, self.known = grid, dict.fromkeys(identity(place(body, grid)) for body in bodies)

    def copy(self) -> "Archive":
        twin = Archive(self.grid)
        twin.known = dict(self.known)
        return twin

    def _admit(self, voxels: np.ndarray) -> np.ndarray | None:
        if not voxels.any() or (key := identity(body := largest_part(voxels))) in self.known:
            return None
        self.known[key] = None
        return _placed(body, self.grid)

    def _first_new(self, propose: Callable[[int], np.ndarray]) -> np.ndarray:
        for attempt in range(TRIES):
            if (body := self._admit(propose(attempt))) is not None:
                return body
        raise InputError(f"The grid {self.grid} has run out of new bodies, after {len(self.known):,}. Enlarge it.")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random bodies: a box of a random volume, filled at random."""
        check_counts(count=count)
        boxes: dict[int, list[tuple[int, ...]]] = {}
        for box in product(*(range(1, side + 1) for side in self.grid)):
            boxes.setdefault(prod(box), []).append(box)
        by_volume = list(boxes.values())

        def propose(_: int) -> np.ndarray:
            alike = by_volume[rng.integers(len(by_volume))]
            return rng.random(alike[rng.integers(len(alike))]) < min(max(rng.normal(0.35, 0.125), 0.1), 0.6)

        return np.stack([self._first_new(propose) for _ in range(count)])

    def mutate(self, parent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Flip about one voxel. While the result is not new, flip again on top of it, a little more each time."""
        voxels = parent.copy()

        def propose(attempt: int) -> np.ndarray:
            voxels[:] = largest_part(voxels ^ (rng.random(voxels.shape) < min(0.5, 1.025**attempt / voxels.size)))
            return voxels

        return self._first_new(propose)

    def cross(self, pool: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, tuple[int, int]]:
        """The XOR of two of the pool, and their rows. After 100 failures it mutates one, whose row is given twice."""
        for _ in range(100):
            i, j = rng.choice(len(pool), 2, replace=False).tolist()
            if (child := self._admit(pool[i] ^ pool[j])) is not None:
                return child, (i, j)
        return self.mutate(pool[i], rng), (i, i)
