"""A part's box as six whole numbers, and how well two lists of boxes agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from iclr26lib.data.clouds import Shape
from iclr26lib.errors import InputError

BINS = 128


def quantise(x: ArrayLike, bins: int = BINS) -> np.ndarray:
    """q = round((x + 1) / 2 × (K - 1)). The centre lies between two bins, and always goes to the upper."""
    return np.floor((np.asarray(x, np.float64) + 1) / 2 * (bins - 1) + 0.5 + 1e-6).astype(np.int64)


def dequantise(q: ArrayLike, bins: int = BINS) -> np.ndarray:
    """The middle of a bin: x = 2q / (K - 1) - 1."""
    return 2 * np.asarray(q, np.float64) / (bins - 1) - 1


@dataclass(frozen=True)
class Box:
    """The bins of two opposite corners, each (x, y, z). Both are inside the box."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    def __post_init__(self) -> None:
        whole = len(self.low) == len(self.high) == 3 and all(q in range(BINS) for q in (*self.low, *self.high))
        if not whole or any(a > b for a, b in zip(self.low, self.high, strict=True)):
            raise InputError(f"A box needs two corners with 0 <= low <= high < {BINS}; got {self.low} and {self.high}")
        vars(self).update(low=tuple(map(int, self.low)), high=tuple(map(int, self.high)))

    @classmethod
    def around(cls, q: np.ndarray) -> "Box":
        """The smallest box that holds these quantised points, (n, 3)."""
        return cls(q.min(0).tolist(), q.max(0).tolist())

    def holds(self, q: np.ndarray) -> np.ndarray:
        return np.asarray(((q >= self.low) & (q <= self.high)).all(-1))

    def grown(self, margin: int) -> "Box":
        return Box.around(np.clip([np.subtract(self.low, margin), np.add(self.high, margin)], 0, BINS - 1))

    def order(self) -> tuple[int, ...]:
        """A listing goes upwards, then backwards, then to the right."""
        return tuple(corner[axis] for corner in (self.low, self.high) for axis in (1, 2, 0))


def part_boxes(shape: Shape) -> list[Box]:
    q = quantise(shape.cloud.unit())
    return [Box.around(q[shape.part == part]) for part in range(len(shape.names))]


def iou(first: Sequence[Box], second: Sequence[Box]) -> np.ndarray:
    """The bins in both over the bins in either, (first, second)."""
    a, b = (np.array([(box.low, box.high) for box in boxes]).reshape(-1, 2, 3) for boxes in (first, second))
    both = (np.minimum(a[:, None, 1], b[:, 1]) - np.maximum(a[:, None, 0], b[:, 0]) + 1).clip(0).prod(-1)
    volume_a, volume_b = ((x[:, 1] - x[:, 0] + 1).prod(-1) for x in (a, b))
    return both / (volume_a[:, None] + volume_b - both)


def matched_iou(predicted: Sequence[Box], true: Sequence[Box]) -> float:
    """The IoU of the best one-to-one matching, over the longer list: a surplus box costs as a missing one does."""
    overlap = iou(predicted, true)
    return float(overlap[linear_sum_assignment(overlap, maximize=True)].sum() / max(*overlap.shape, 1))


def listing_scores(predicted: Sequence[Box], shape: Shape, voxel: int = 4) -> dict[str, float]:
    """The paper's three measures, which give each true part its best box, and `matched_iou`. `voxel` is in bins."""
    true, q = part_boxes(shape), quantise(shape.cloud.unit())
    overlap, cell, rows = iou(predicted, true), np.ravel_multi_index((q // voxel).T, (BINS,) * 3), []
    for part in range(len(true) if predicted else 0):
        inside, own = set(cell[predicted[int(overlap[:, part].argmax())].holds(q)]), set(cell[shape.part == part])
        rows.append([overlap[:, part].max(), len(inside & own) / len(own), len(inside & own) / len(inside | own)])
    means = np.mean(rows or [[0, 0, 0]], 0).tolist()
    return dict(zip(("box IoU", "voxel recall", "voxel IoU"), means, strict=True)) | {
        "matched IoU": matched_iou(predicted, true)
    }
