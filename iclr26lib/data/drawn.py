"""Generated pictures: a sprite with known factors, and stand-ins for the data sets that would be downloaded."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from iclr26lib.conventions import generator
from iclr26lib.data.images import ImageSet

SPRITE_FACTORS = ("across", "down", "colour", "background")
# Polygons on a grid of 14 x 14, as x y pairs, in the order of Fashion-MNIST's classes.
OUTLINES = {
    "T-shirt": "4 1 10 1 13 4 11 6 10 5 10 13 4 13 4 5 3 6 1 4",
    "trouser": "4 1 10 1 10 13 8 13 7 5 6 13 4 13",
    "pullover": "4 2 10 2 12 3 13 12 11 12 10 6 10 11 4 11 4 6 3 12 1 12 2 3",
    "dress": "6 1 8 1 9 3 8 6 11 13 3 13 6 6 5 3",
    "coat": "6 0 8 0 9 2 12 3 12 11 11 11 11 14 3 14 3 11 2 11 2 3 5 2",
    "sandal": "1 9 4 6 6 9 9 9 11 4 13 4 13 10 1 10",
    "shirt": "5 1 7 3 9 1 12 2 13 9 11 9 10 5 10 12 7 13 4 12 4 5 3 9 1 9 2 2",
    "sneaker": "1 8 6 7 8 5 10 6 13 5 13 10 1 10",
    "bag": "2 5 5 5 5 2 9 2 9 5 12 5 13 12 1 12",
    "ankle boot": "1 10 6 8 7 2 12 2 13 12 10 12 9 11 6 12 1 12",
}


def draw_sprites(factors: Tensor, travel: float = 0.55, side: int = 10) -> Tensor:
    """A soft spot for each row of `factors` (n, 4) in [0, 1]. Its centre crosses the share `travel` of the frame."""
    across, down, colour, background = factors.T[:, :, None]
    pixels = (torch.arange(side) + 0.5) / side

    def profile(position: Tensor) -> Tensor:
        return torch.sigmoid((0.15 - (pixels - 0.5 - travel * (position - 0.5)).abs()) / 0.05)

    spot = profile(down)[:, None, :, None] * profile(across)[:, None, None, :]
    paint = torch.cat([colour, torch.ones_like(colour), 1 - colour], dim=1)  # from cyan to yellow
    return spot * paint[:, :, None, None] + (1 - spot) * 0.25 * background[:, :, None, None]


def sprites(count: int, travel: float = 0.55, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Sprites (count, 3, 10, 10) and which tenth of its range each of their independent factors is in (count, 4).

    The factors themselves are continuous. On a grid, a latent's exact value would give away the whole scene.
    """
    factors = torch.rand(count, 4, generator=generator(seed))
    return draw_sprites(factors, travel), (10 * factors).long()


def drawn_garments(count: int, side: int = 28, seed: int = 0, wobble: float = 0.12) -> ImageSet:
    """Grey silhouettes of ten garments, each stretched, sheared and moved at random by about `wobble`."""
    stencils = []
    for outline in OUTLINES.values():
        canvas = Image.new("L", (56, 56))
        ImageDraw.Draw(canvas).polygon([4 * int(value) for value in outline.split()], fill=255)
        stencils.append(torch.from_numpy(np.array(canvas.reduce(2))) / 255)
    rng, labels = generator(seed), torch.arange(count) % 10
    warp = 1.1 * torch.eye(2, 3) + wobble * (2 * torch.rand(count, 2, 3, generator=rng) - 1)
    grid = affine_grid(warp, [count, 1, side, side], align_corners=False)
    shapes = grid_sample(torch.stack(stencils)[labels, None], grid, align_corners=False)
    shade = 0.6 + 0.4 * torch.rand(count, 1, 1, 1, generator=rng)
    return ImageSet((shade * shapes).clamp(0, 1), labels, tuple(OUTLINES))


def drawn_objects(count: int, side: int = 32, seed: int = 0) -> ImageSet:
    """Those silhouettes, warped further, in random colours on a mottled ground: a stand-in for CIFAR-10."""
    shapes, rng = drawn_garments(count, side, seed, wobble=0.35), generator(seed + 1_000_003)
    ground, paint = (
        interpolate(torch.rand(count, 3, cells, cells, generator=rng), side, mode="bilinear") for cells in (6, 1)
    )
    return ImageSet((255 * ground.lerp(paint, shapes.images)).round() / 255, shapes.labels, shapes.classes)
