"""Rendering three views, and the 3D argmax, beside dense PyTorch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import iclr26lib.papers.clap as clap
from benchmarks.timing import Row, compare
from iclr26lib.conventions import generator
from iclr26lib.data import table_tasks, tabletop
from iclr26lib.papers.clap.views import pixel


def depth_buffer(clouds: list[Tensor], size: int, centres: Tensor, zoom: float) -> Tensor:
    """The usual way: for each view, find each pixel's least depth, and then copy the points that have it."""
    points = pad_sequence(clouds, True, 9.0)
    xyz = zoom * (points[..., :3] - centres[:, None])
    n, row = (xyz.abs().amax(2) <= 1).nonzero().T
    xyz, rgb, views = xyz[n, row], points[n, row, 3:], []
    at = pixel(xyz, size)
    for (u, v), depth in zip(clap.VIEWS.values(), (-xyz[:, 2], xyz[:, 1], -xyz[:, 0]), strict=True):
        where = (n * size + at[:, u]) * size + at[:, v]
        least = depth.new_full((len(clouds) * size**2,), torch.inf).scatter_reduce(0, where, depth, "amin")
        wins, view = depth == least[where], depth.new_zeros(len(least), 8)
        view[where[wins]] = torch.cat([rgb, xyz, -depth[:, None], torch.ones_like(depth[:, None])], 1)[wins]
        views.append(view.view(-1, size, size, 8))
    return torch.stack(views, 1)


def rendering(device: torch.device, count: int, copies: int, size: int, zoom: float) -> list[Row]:
    rng, cube, stream = np.random.default_rng(0), clap.Cube(tabletop.BOUNDS), generator(0)
    frames = [table_tasks.sighting(rng).frames[0] for _ in range(count)]
    clouds = [cube.points(frame.cloud).repeat(copies, 1) for frame in frames]
    for cloud in clouds:  # as from a real camera, no two points are at one depth
        cloud[:, :3] += 0.004 * torch.randn(len(cloud), 3, generator=stream)
    clouds, centres = (
        [cloud.to(device) for cloud in clouds],
        cube.unit([f.objects[0] for f in frames]).to(device) * (zoom > 1),
    )
    about = f"{count} clouds of {sum(map(len, clouds)) // count:,} points, {size} pixels, zoom {zoom}"

    def differing(a: Tensor, b: Tensor) -> float:
        return ((a - b)[..., [0, 1, 2, 6, 7]].abs().amax(-1) > 0.01).sum().item() / a[..., 7].sum().item()

    peers = {"baseline: a depth buffer for each view": lambda: depth_buffer(clouds, size, centres, zoom)}
    return compare(
        "rendering",
        about,
        lambda: clap.render(clouds, size, centres, zoom),
        peers,
        tolerance=0.02,
        error=differing,
        repeats=15,
    )


def argmax(device: torch.device, count: int, size: int) -> list[Row]:
    """Each view's map has a peak that is a little off, a lower one elsewhere, and noise."""
    stream = generator(0)
    true, false = 1.6 * torch.rand(2, count, 3, generator=stream) - 0.8
    maps = clap.heatmaps(true + torch.randn(count, 3, generator=stream) / size, size) + 0.5 * clap.heatmaps(false, size)
    maps = (maps * (0.5 + torch.rand(maps.shape, generator=stream))).to(device)

    def dense() -> Tensor:
        total = maps[:, 0, :, :, None] + maps[:, 1, :, None] + maps[:, 2, None]
        return torch.stack(torch.unravel_index(total.flatten(1).argmax(1), (size,) * 3), 1)

    peers = {"baseline: the whole grid at once": dense}
    return compare(
        "3D argmax", f"{count} grids of {size}³", lambda: clap.best_point(maps), peers, tolerance=0, repeats=15
    )


def rows(device: torch.device) -> list[Row]:
    return (
        rendering(device, 32, 1, 32, 4)
        + rendering(device, 8, 30, 224, 1)
        + argmax(device, 64, 32)
        + argmax(device, 4, 224)
    )
