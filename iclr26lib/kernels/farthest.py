"""Farthest-point sampling: each new point is the one that is furthest from all those chosen so far."""

import numba
import numpy as np
import torch
from torch import Tensor


def plain_farthest_points(xyz: Tensor, first: Tensor, count: int) -> Tensor:
    """The definition, for clouds (clouds, points, 3) and each one's `first` point. It gives (clouds, count) indices."""
    chosen, nearest = [first], torch.full_like(xyz[..., 0], torch.inf)
    for _ in range(count - 1):
        gap = (xyz - xyz.take_along_dim(chosen[-1][:, None, None], 1)).square()
        nearest = nearest.minimum(gap[..., 0] + gap[..., 1] + gap[..., 2])
        chosen.append(nearest.argmax(1))
    return torch.stack(chosen, 1)


@numba.njit(nogil=True)
def _compiled(axes: np.ndarray, chosen: np.ndarray) -> None:
    nearest = np.empty(axes.shape[2], np.float32)
    bits = nearest.view(np.int32)  # floats from 0 sort as their bits do, and a maximum of integers is vectorised
    for cloud in range(len(axes)):
        x, y, z = axes[cloud, 0], axes[cloud, 1], axes[cloud, 2]
        nearest[:] = np.inf
        for step in range(1, chosen.shape[1]):
            last, best = chosen[cloud, step - 1], np.int32(0)
            a, b, c = x[last], y[last], z[last]
            for i in range(len(x)):
                dx, dy, dz = x[i] - a, y[i] - b, z[i] - c
                nearest[i] = min(nearest[i], dx * dx + dy * dy + dz * dz)
            for i in range(len(x)):
                best = max(best, bits[i])
            i = 0
            while bits[i] != best:
                i += 1
            chosen[cloud, step] = i


def farthest_points(xyz: Tensor, count: int) -> Tensor:
    """(clouds, count) indices into finite clouds. The first is the point that is furthest along (1, 1, 1)."""
    xyz = xyz.detach().float()
    first = xyz.sum(2).argmax(1)
    if not xyz.is_cpu:
        return plain_farthest_points(xyz, first, count)
    chosen = first[:, None].repeat(1, count)
    _compiled(xyz.mT.contiguous().numpy(), chosen.numpy())
    return chosen
