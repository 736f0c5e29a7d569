"""From voxels to masses and springs. Every body is part of one lattice, so a slot always means the same place."""

from itertools import combinations, product

import numpy as np
import torch
from torch import Tensor

from iclr26lib.kernels.springs import Mesh
from iclr26lib.papers.morphology.bodies import Grid

VOXEL = 0.1  # metres


def _present_first(present: Tensor) -> Tensor:
    return present.byte().argsort(dim=1, descending=True, stable=True)[:, : int(present.sum(1).max())]


class Lattice:
    """A mass on each corner of each voxel, and a spring on each edge and face diagonal. What is shared exists once."""

    def __init__(self, grid: Grid) -> None:
        number = np.arange(np.prod(np.add(grid, 1))).reshape(np.add(grid, 1))
        offsets = np.array(list(product((0, 1), repeat=3)))
        pairs = [(i, j) for i, j in combinations(range(8), 2) if np.abs(offsets[i] - offsets[j]).sum() < 3]
        corners = number[tuple((np.argwhere(np.ones(grid))[:, None] + offsets).T)].T  # (voxels, 8)
        ends, springs = np.unique(corners[:, pairs].reshape(-1, 2), axis=0, return_inverse=True)
        self.points = VOXEL * torch.from_numpy(np.argwhere(number >= 0)).double()  # (masses, 3)
        self.ends = torch.from_numpy(ends)  # (springs, 2)
        self.rest = (self.points[self.ends[:, 0]] - self.points[self.ends[:, 1]]).norm(dim=1)
        self.corners, self.springs = torch.from_numpy(corners), torch.from_numpy(springs).view(-1, 24)

    def build(self, bodies: np.ndarray, like: Tensor) -> tuple[Mesh, Tensor, Tensor]:
        """The bodies' mesh, and the lattice's slot for each of its masses and springs."""
        body, voxel = torch.from_numpy(bodies).flatten(1).nonzero().unbind(1)
        has_mass, has_spring = (
            torch.zeros(len(bodies), len(all_), dtype=torch.bool) for all_ in (self.points, self.ends)
        )
        has_mass[body[:, None], self.corners[voxel]] = has_spring[body[:, None], self.springs[voxel]] = True
        masses, springs = _present_first(has_mass), _present_first(has_spring)
        ends = (has_mass.cumsum(1) - 1).clamp(min=0).gather(1, self.ends[springs].flatten(1)).unflatten(1, (-1, 2))
        counts, device = torch.stack([has_mass.sum(1), has_spring.sum(1)], 1), like.device
        return (
            Mesh(ends.to(device), self.rest[springs].to(like), counts.to(device)),
            masses.to(device),
            springs.to(device),
        )
