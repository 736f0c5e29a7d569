"""Farthest-point sampling: each new point is the one that is furthest from all those chosen so far."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from iclr26lib.errors import InputError
from iclr26lib.kernels.launch import has_kernels, on_cores, on_gpu, shared, uses_cuda


def plain_farthest_points(xyz: Tensor, first: Tensor, count: int) -> Tensor:
    """The definition, for clouds (clouds, points, 3) and each one's `first` point. It gives (clouds, count) indices."""
    chosen, nearest = [first], torch.full_like(xyz[..., 0], torch.inf)
    for _ in range(count - 1):
        gap = (xyz - xyz.take_along_dim(chosen[-1][:, None, None], 1)).square()
        nearest = nearest.minimum(gap[..., 0] + gap[..., 1] + gap[..., 2])
        chosen.append(nearest.argmax(1))
    return torch.stack(chosen, 1)


@shared
def come_closer(axes: Any, nearest: Any, last: int, lane: int, lanes: int) -> None:
    """Every `lanes`-th point's squared distance to the nearest chosen one, now that `last` has been chosen."""
    x, y, z = axes[0], axes[1], axes[2]
    a, b, c = x[last], y[last], z[last]
    for n in range((len(x) - lane + lanes - 1) // lanes):
        i = np.uint64(lane + n * lanes)  # unsigned, which spares the test for a negative index
        dx, dy, dz = x[i] - a, y[i] - b, z[i] - c
        gap = dx * dx + dy * dy + dz * dz
        nearest[i] = gap if gap < nearest[i] else nearest[i]


@numba.njit(cache=True, _nrt=False, forceinline=True)
def _one_cloud(axes: Any, nearest: Any, bits: Any, chosen: Any) -> None:
    for step in range(1, len(chosen)):
        come_closer(axes, nearest, chosen[step - 1], 0, 1)
        best, i = np.int32(0), 0
        for n in range(len(bits)):  # floats from 0 sort as their bits do, and a maximum of integers is vectorised
            best = max(best, bits[n])
        while bits[i] != best:
            i += 1
        chosen[step] = i


@numba.njit(cache=True, parallel=True)
def _sample(axes: Any, nearest: Any, bits: Any, chosen: Any) -> None:
    for cloud in numba.prange(len(axes)):
        _one_cloud(axes[cloud], nearest[cloud], bits[cloud], chosen[cloud])


def farthest_points(xyz: Tensor, count: int) -> Tensor:
    """(clouds, count) indices into finite clouds. The first is the point that is furthest along (1, 1, 1)."""
    if xyz.ndim != 3 or xyz.shape[2] != 3 or not xyz.shape[1] or count < 1:
        raise InputError(
            f"Expected (clouds, points, 3) with a point or more, and a count from 1; got {tuple(xyz.shape)}"
        )
    xyz = xyz.detach().float()
    first = xyz.sum(2).argmax(1)
    if not has_kernels(xyz):
        return plain_farthest_points(xyz, first, count)
    chosen, nearest = first[:, None].repeat(1, count), xyz.new_full(xyz.shape[:2], torch.inf)
    if uses_cuda(xyz):
        from iclr26lib.kernels import farthest_cuda as gpu

        on_gpu(gpu.sample, xyz.device, len(xyz), gpu.THREADS, xyz.mT, nearest, chosen)
    else:
        on_cores(_sample, xyz.mT, nearest, nearest.view(torch.int32), chosen)
    return chosen
