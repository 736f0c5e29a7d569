"""Three views of a cloud, along the axes of the cube [-1, 1]³, and the way back from views to a point."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from iclr26lib.conventions import check_counts
from iclr26lib.data.demonstrations import check_cloud
from iclr26lib.errors import InputError
from iclr26lib.kernels.depth import BITS, EMPTY, TOP, nearest_keys

VIEWS = {"top": (0, 1), "front": (0, 2), "right": (1, 2)}  # the two axes that each keeps
AXES = torch.tensor(list(VIEWS.values()))


class Cube:
    """The scene's box, as q = 2 (p - c) / s: c is its centre, and s its longest side."""

    def __init__(self, bounds: ArrayLike) -> None:
        box = np.asarray(bounds, np.float32)
        if box.shape != (2, 3) or not np.isfinite(box).all() or (box[1] <= box[0]).any():
            raise InputError("bounds must be the low corner of the scene and then its high corner, each x, y and z")
        self.centre, self.half = box.mean(0), float((box[1] - box[0]).max() / 2)

    def unit(self, metres: ArrayLike) -> Tensor:
        return torch.from_numpy((np.asarray(metres, np.float32) - self.centre) / self.half)

    def metres(self, q: Tensor) -> np.ndarray:
        return q.cpu().numpy() * self.half + self.centre

    def target(self, metres: ArrayLike) -> Tensor:
        """`unit`, for places that the policy must point at."""
        if ((q := self.unit(metres)).abs() > 1).any():
            raise InputError("A gripper, object or action lies outside the bounds. Widen them.")
        return q

    def points(self, cloud: np.ndarray) -> Tensor:
        """A scene's points that are in the cube, in its units: (points, 6)."""
        check_cloud(cloud := np.asarray(cloud, np.float32))
        q = self.unit(cloud[:, :3])
        if not (inside := q.abs().amax(1) <= 1).any():
            raise InputError("The scene is empty inside the bounds. Are they in the same units as its points?")
        points = torch.cat([q, torch.tensor(cloud[:, 3:])], 1)
        return points if inside.all() else points[inside]


def pixel(q: Tensor, size: int) -> Tensor:
    return ((q + 1) * (size / 2)).floor().clamp(0, size - 1).long()


def centre_of(pixels: Tensor, size: int) -> Tensor:
    return (2 * pixels + 1) / size - 1


def project(q: Tensor, size: int) -> Tensor:
    """A point's pixel in each view, (..., 3, 2)."""
    return pixel(q, size)[..., AXES]


def lift(pixels: Tensor, size: int) -> Tensor:
    """The way back. Two views see each coordinate, and their readings are averaged."""
    readings = centre_of(pixels, size).flatten(-2)
    return readings.new_zeros(*readings.shape[:-1], 3).index_add(-1, AXES.flatten().to(pixels.device), readings) / 2


def draw(points: Tensor, counts: Tensor, size: int, centres: Tensor | None = None, zoom: float = 1.0) -> Tensor:
    """`render`, for all the clouds' points together and the number in each."""
    centres = points.new_zeros(len(counts), 3) if centres is None else centres
    if centres.shape != (len(counts), 3) or points.shape[1:] != (6,):
        raise InputError("Each cloud needs rows of x, y, z, red, green and blue, and any centre needs x, y and z")
    keys = nearest_keys(points, counts, centres, zoom, size).flatten()
    (seen,) = (keys != EMPTY).nonzero(as_tuple=True)
    fields = keys[seen, None] >> keys.new_tensor([16, 8, 0, 24 + BITS, 24, 24 + 2 * BITS])
    uvd, view = centre_of(fields[:, 3:] & TOP, 2**BITS), seen // size**2 % 3
    xyz = (
        uvd.gather(1, keys.new_tensor([[0, 1, 2], [0, 2, 1], [2, 0, 1]])[view])
        * uvd.new_tensor([[1, 1, -1], [1, 1, 1], [-1, 1, 1]])[view]
    )
    found = torch.cat([(fields[:, :3] & 255) / 255, xyz, -uvd[:, 2:], torch.ones_like(uvd[:, 2:])], 1)
    return found.new_zeros(len(keys), 8).index_copy_(0, seen, found).view(-1, 3, size, size, 8)


def together(clouds: Sequence[Tensor], device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    points = torch.cat(list(clouds)).to(device)
    return points, torch.tensor([len(cloud) for cloud in clouds], device=points.device)


def render(clouds: Sequence[Tensor], size: int, centres: Tensor | None = None, zoom: float = 1.0) -> Tensor:
    """(clouds, 3 views, size, size, 8): the nearest point's colour, its x, y and z, its nearness, and 1. Or all 0.

    With `centres`, each cloud is first moved to q' = zoom (q - centre). What is then outside the cube is dropped.
    """
    check_counts(size=size, clouds=len(clouds))
    points, counts = together(clouds, None if centres is None else centres.device)
    return draw(points, counts, size, centres, 1 if centres is None else zoom)


def picture(views: Tensor) -> Tensor:
    """The colours of (..., size, size, 8), the right way up, on a pale ground: (..., rows, columns, 3)."""
    return (views[..., :3] + 0.9 * (1 - views[..., 7:])).transpose(-2, -3).flip(-3)


def heatmaps(q: Tensor, size: int, sigma: float = 1.5) -> Tensor:
    """RVT's target: a Gaussian about each projection, cut at 3σ and summing to 1. (points, 3, size, size)."""
    gaps = (torch.arange(size, device=q.device) + 0.5 - (q.clamp(-1, 1)[..., None] + 1) * size / 2).square()[:, AXES]
    squared = (gaps[:, :, 0, :, None] + gaps[:, :, 1, None]) / sigma**2
    return nn.functional.normalize((-squared / 2).exp() * (squared <= 9), 1, (2, 3))  # type: ignore[arg-type]


def best_point(maps: Tensor) -> Tensor:
    """The cell (x, y, z) with the largest top[x, y] + front[x, z] + right[y, z], for maps (n, 3, size, size).

    No column (x, y) can beat top + max front + max right. So only those whose bound reaches a known score are read.
    """
    (top, front, right), rows, size = maps.unbind(1), torch.arange(len(maps), device=maps.device), maps.shape[2]

    def columns(n: Tensor, cell: Tensor) -> Tensor:
        return top.flatten(1)[n, cell, None] + front[n, cell // size] + right[n, cell % size]

    bound = (top + front.amax(2)[:, :, None] + right.amax(2)[:, None]).flatten(1)
    known = columns(rows, bound.argmax(1)).amax(1, keepdim=True)
    scores = torch.full_like(bound, -torch.inf)
    for part in (bound >= known).nonzero().split(2**20 // size):
        scores[*part.T] = columns(*part.T).amax(1)
    cell = scores.argmax(1)
    return torch.stack([cell // size, cell % size, columns(rows, cell).argmax(1)], 1)


def peak(logp: Tensor, reach: int = 4) -> Tensor:
    """The best point of log-heatmaps, in the cube's units: the mean of what the maps put about its cell."""
    size, maps = logp.shape[2], logp.exp()
    cell, pixels = best_point(maps)[..., None], torch.arange(size, device=logp.device)
    room = torch.minimum(cell, size - 1 - cell).clamp(1, reach)  # a lopsided window would pull it from the edge
    near = ((pixels - cell).abs() <= room)[:, AXES]  # (n, view, its two axes, size)
    weights = maps * near[:, :, 0, :, None] * near[:, :, 1, None] + 1e-30
    along = torch.stack([weights.sum(3), weights.sum(2)], 2)
    return lift((along * pixels).sum(3) / along.sum(3), size)
