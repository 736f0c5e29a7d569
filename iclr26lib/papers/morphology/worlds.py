"""A world is a terrain, and a light that lies on it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from iclr26lib.conventions import check_counts
from iclr26lib.errors import InputError

NEAR, FAR = 0.4, 2.0  # metres from the start to the light


@dataclass(frozen=True, eq=False)
class Worlds:
    terrain: Tensor  # (worlds, n, n): heights, indexed [y, x]
    light: Tensor  # (worlds, 2): metres from the middle of the terrain, where a body starts

    def __post_init__(self) -> None:
        count, n = len(self.light), max(2, self.terrain.shape[-1])
        if self.terrain.shape != (count, n, n) or self.light.shape != (count, 2) or not count:
            raise InputError("terrain must be (worlds, n, n), with n from 2, and light must be (worlds, 2)")
        if not (self.terrain.isfinite().all() and self.light.isfinite().all()):
            raise InputError("A world contains NaN or infinity")

    def __len__(self) -> int:
        return len(self.light)

    def __getitem__(self, rows: Tensor | np.ndarray | slice | list[int]) -> "Worlds":
        return Worlds(self.terrain[rows], self.light[rows])


def _worlds(sigma: np.ndarray, radius: np.ndarray, angle: np.ndarray, rng: np.random.Generator) -> Worlds:
    heights = sigma[:, None, None] * rng.normal(size=(len(sigma), 8, 8))
    light = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)
    return Worlds(torch.tensor(heights - heights.min((1, 2), keepdims=True) + 0.05), torch.tensor(light))


def random_worlds(count: int, rng: np.random.Generator) -> Worlds:
    """Heights with a standard deviation of up to 10 cm. The light is uniform by area, in a ring about the start."""
    check_counts(count=count)
    sigma, squared, angle = rng.uniform([0, NEAR**2, 0], [0.1, FAR**2, 2 * np.pi], (count, 3)).T
    return _worlds(sigma, squared**0.5, angle, rng)


def ring_worlds(each: int, rng: np.random.Generator) -> Worlds:
    """The worlds that fitness is measured in: `each` far lights, evenly spaced, and as many near ones between them."""
    check_counts(each=each)
    sigma = np.concatenate([rng.permutation(np.linspace(0.02, 0.1, each)) for _ in range(2)])
    angle = 2 * np.pi * np.arange(each) / each
    return _worlds(sigma, np.repeat([FAR, NEAR], each), np.concatenate([angle, angle + np.pi / each]), rng)
