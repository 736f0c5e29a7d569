"""One network for every body. It reads the light at each mass, and sets the length of each spring."""

import math

import torch
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.errors import InputError
from iclr26lib.papers.morphology.bodies import Grid
from iclr26lib.papers.morphology.lattice import Lattice

CLOCKS, MOST_VOXELS = 5, 4096


def sense(x: Tensor, light: Tensor, present: Tensor) -> Tensor:
    """I = 1 / √distance at each mass, less its mean over the body. `present` is 1 for a real mass, and else 0."""
    brightness = ((x - light).norm(dim=2) + 1e-8).rsqrt() * present
    return (brightness - brightness.sum(1, keepdim=True) / present.sum(1, keepdim=True)) * present


def clocks(seconds: Tensor) -> Tensor:
    """Five sine waves, evenly out of phase: (times, 5)."""
    return torch.sin(10 * seconds[:, None] + 2 * math.pi * torch.arange(CLOCKS).to(seconds) / CLOCKS)


class Controller(nn.Module):
    """An MLP from every slot's sensor and the clocks, to every slot's spring. The defaults are the paper's."""

    def __init__(self, grid: Grid = (6, 6, 4), width: int = 256, depth: int = 3, seed: int = 0) -> None:
        super().__init__()
        check_counts(width=width, depth=depth, **dict(zip(("grid x", "grid y", "grid z"), grid, strict=False)))
        if len(grid) != 3 or math.prod(grid) > MOST_VOXELS:
            raise InputError(f"grid must be three sides, with at most {MOST_VOXELS} voxels in all; got {grid}")
        self.grid, self.lattice, self.layers = (grid[0], grid[1], grid[2]), Lattice(grid), nn.Sequential()
        with seeded(seed):
            for inputs in [len(self.lattice.points) + CLOCKS] + [width] * (depth - 1):
                self.layers.extend([nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()])
            self.layers.append(nn.Linear(width, len(self.lattice.ends)))
            for layer in self.layers:
                if isinstance(layer, nn.Linear):
                    nn.init.xavier_normal_(layer.weight)
                    nn.init.zeros_(layer.bias)

    def forward(self, sensed: Tensor, clock: Tensor, masses: Tensor, springs: Tensor) -> Tensor:
        """Actions for each body's own `springs`, from what its `masses` sense. Absent slots read 0."""
        slots = sensed.new_zeros(len(sensed), len(self.lattice.points)).scatter(1, masses, sensed)
        return self.layers(torch.cat([slots, clock.expand(len(sensed), -1)], 1)).gather(1, springs).tanh()
