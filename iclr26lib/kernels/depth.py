"""The depth test of three views of a cloud, along the axes of the cube [-1, 1]³.

One integer holds a point's depth, then the rest of its position, then its colour. The least in a pixel is the nearest
point, so one minimum is both the test and the copy, and ties do not depend on the points' order.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from iclr26lib.kernels.launch import on_cores, shared

BITS, EMPTY = 13, 2**63 - 1  # a coordinate is kept to 1/8192 of the cube
TOP = 2**BITS - 1


@shared
def _entries(x: Any, y: Any, z: Any, r: Any, g: Any, b: Any, size: int) -> Any:
    """A point's pixel and its key in the top, front and right views, from whole numbers or tensors of them."""
    i, j, k = (2 * x + 1) * size >> BITS + 1, (2 * y + 1) * size >> BITS + 1, (2 * z + 1) * size >> BITS + 1
    colour = r << 16 | g << 8 | b
    return (
        (i * size + j, ((TOP - z << BITS | x) << BITS | y) << 24 | colour),
        (i * size + k, ((y << BITS | x) << BITS | z) << 24 | colour),
        (j * size + k, ((TOP - x << BITS | y) << BITS | z) << 24 | colour),
    )


def plain_nearest_keys(points: Tensor, counts: Tensor, centres: Tensor, zoom: float, size: int) -> Tensor:
    """The definition of `nearest_keys`."""
    owner = torch.repeat_interleave(counts, output_size=len(points))
    q = zoom * (points[:, :3] - centres[owner])
    bins, colours = ((q + 1) * 2 ** (BITS - 1)).floor().clamp(0, TOP), (255 * points[:, 3:]).round()
    keys, inside = counts.new_full((len(counts), 3, size**2), EMPTY), q.abs().amax(1) <= 1
    for view, (pixel, key) in enumerate(_entries(*torch.cat([bins, colours], 1).long().T, size)):
        keys.view(-1).scatter_reduce_(0, (3 * owner + view) * size**2 + pixel, key.where(inside, EMPTY), "amin")
    return keys


@shared
def _bin(q: Any) -> Any:
    return min(np.int64((q + np.float32(1)) * np.float32(2 ** (BITS - 1))), TOP)


@shared
def _level(colour: Any) -> Any:
    return np.int64(np.rint(np.float32(255) * colour))


@numba.njit(cache=True, parallel=True)
def _compiled(points: Any, first: Any, centres: Any, zoom: Any, size: int, keys: Any) -> None:
    for n in numba.prange(len(keys)):
        a, b, c = centres[n]
        for p in range(first[n], first[n + 1]):
            x, y, z = zoom * (points[p, 0] - a), zoom * (points[p, 1] - b), zoom * (points[p, 2] - c)
            if abs(x) <= 1 and abs(y) <= 1 and abs(z) <= 1:
                colour = _level(points[p, 3]), _level(points[p, 4]), _level(points[p, 5])
                for view, (pixel, key) in enumerate(_entries(_bin(x), _bin(y), _bin(z), *colour, size)):
                    keys[n, view, pixel] = min(keys[n, view, pixel], key)


def nearest_keys(points: Tensor, counts: Tensor, centres: Tensor, zoom: float, size: int) -> Tensor:
    """(clouds, 3, size²), for clouds of `counts` rows of x, y, z and colour, each moved to zoom (q - centre)."""
    points, centres = points.float(), centres.float()
    if not points.is_cpu:
        return plain_nearest_keys(points, counts, centres, zoom, size)
    keys, first = torch.full((len(counts), 3, size**2), EMPTY), torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    on_cores(_compiled, points, first, centres, np.float32(zoom), size, keys)
    return keys
