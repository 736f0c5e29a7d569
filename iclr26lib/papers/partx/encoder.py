"""From a cloud to a few tokens: far-apart points ask, by attention, what the rest of the cloud is like."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.data.clouds import Cloud
from iclr26lib.errors import InputError, unknown
from iclr26lib.kernels.farthest import farthest_points

READS = {"structure": [3, 4, 5], "semantic": [6, 7, 8], "both": [3, 4, 5, 6, 7, 8]}  # channels, besides xyz


def sample(clouds: Sequence[Cloud], points: int, seed: int = 0) -> Tensor:
    """(clouds, points, 9): xyz in [-1, 1], normal and colour. In farthest-point order, so any start is even."""
    if isinstance(clouds, Cloud) or not len(clouds) or not all(isinstance(cloud, Cloud) for cloud in clouds):
        raise InputError("Expected a list of one or more Cloud")
    found = np.empty((len(clouds), points, 9), np.float32)
    for row, cloud in zip(found, clouds, strict=True):
        xyz, some = cloud.unit(), np.arange(len(cloud))
        if len(cloud) > 200 * points:  # a dense scan is thinned at random first
            some = np.random.default_rng(seed).choice(len(cloud), 200 * points, replace=False)
        some = some[np.lexsort(xyz[some].T)]  # so that ties fall the same way for any order of points
        chosen = farthest_points(torch.from_numpy(xyz[some])[None], min(points, len(some)))[0].numpy()
        normals = cloud.normals_at(rows := np.resize(some[chosen], points))  # a small cloud is repeated
        # Files seldom agree on which way a normal points, so each is turned to make its largest part positive.
        normals *= np.sign(np.take_along_axis(normals, np.abs(normals).argmax(1, keepdims=True), 1))
        row[:] = np.hstack([xyz[rows], normals, 4 * cloud.rgb[rows] - 2])
    return torch.from_numpy(found)


def fourier(x: Tensor, frequencies: int) -> Tensor:
    """x, with its sine and cosine at the frequencies 1, 2, 4, ...: (..., d) to (..., d + 2 d frequencies)."""
    angles = (x[..., None] * 2 ** torch.arange(frequencies, device=x.device)).flatten(-2)
    return torch.cat([x, angles.sin(), angles.cos()], -1)


class Block(nn.Module):
    """Attention from `x` to `source`, and then an MLP. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        for weight in (*self.out.parameters(), *self.down.parameters()):
            nn.init.zeros_(weight)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        asking, source = (F.layer_norm(one, one.shape[2:]) for one in (x, source))
        q, k, v = (
            one.unflatten(2, (4, -1)).transpose(1, 2) for one in (self.q(asking), self.k(source), self.v(source))
        )
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(F.layer_norm(x, x.shape[2:]))))


class PointEncoder(nn.Module):
    """Reads the first `points` of a `sample`, and gives `tokens` vectors. `reads` is one of `READS`."""

    def __init__(
        self, reads: str, points: int, tokens: int, width: int = 64, blocks: int = 2, frequencies: int = 5
    ) -> None:
        super().__init__()
        check_counts(points=points, tokens=tokens, width=width, blocks=blocks)
        if reads not in READS:
            raise unknown("kind of encoder", reads, READS)
        if tokens > points or width % 4:
            raise InputError("An encoder needs at least as many points as tokens, and a width that 4 heads can share")
        self.reads, self.points, self.tokens, self.width, self.frequencies = reads, points, tokens, width, frequencies
        self.embed = nn.Linear(3 + 6 * frequencies + len(READS[reads]), width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))

    def forward(self, sampled: Tensor) -> Tensor:
        cloud = sampled[:, : self.points].to(self.embed.weight)
        points = self.embed(torch.cat([fourier(cloud[..., :3], self.frequencies), cloud[..., READS[self.reads]]], 2))
        x = self.blocks[0](points[:, : self.tokens], points)  # the queries are the first, farthest-apart points
        for block in self.blocks[1:]:
            x = block(x, x)
        return F.layer_norm(x, x.shape[2:])


def _with_colour(structure: PointEncoder, reads: str, points: int, tokens: int, blocks: int) -> PointEncoder:
    """A new encoder that starts from `structure`'s weights.

    A semantic encoder hears colour as loudly as all the rest of a point. One that must carry the geometry too starts
    deaf to colour, so that it loses nothing of its pretraining.
    """
    encoder = PointEncoder(reads, points, tokens, structure.width, blocks, structure.frequencies)
    known = structure.state_dict()
    old = known["embed.weight"].cpu()
    colour = torch.randn(structure.width, 3) * old.norm(dim=1).mean() / 3 * (reads == "semantic")
    embed = torch.cat([old[:, : encoder.embed.in_features - 3], colour], 1)
    encoder.load_state_dict(known | {"embed.weight": embed}, strict=False)  # any further block is the identity
    return encoder.to(structure.embed.weight.device)


def semantic_encoder(structure: PointEncoder, seed: int = 0) -> PointEncoder:
    """The second encoder. It reads colours in place of normals, from half as many points."""
    with seeded(seed):
        points = max(structure.points // 2, structure.tokens)
        return _with_colour(structure, "semantic", points, structure.tokens, len(structure.blocks))


def single_encoder(structure: PointEncoder, seed: int = 0) -> PointEncoder:
    """The paper's ablation: one encoder for geometry and colour, with as many tokens and blocks as the two have."""
    with seeded(seed):
        return _with_colour(structure, "both", structure.points, 2 * structure.tokens, 2 * len(structure.blocks))
