"""Pictures with boxes, each box in a group: garments pasted on backgrounds, or the Penn-Fudan pedestrians."""

import re
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate
from torch.nn.utils.rnn import pad_sequence

from iclr26lib.conventions import generator
from iclr26lib.data.drawn import drawn_garments
from iclr26lib.data.image_sets import load_fashion, load_objects
from iclr26lib.data.people import Examples
from iclr26lib.data.registry import fetch
from iclr26lib.errors import unknown

TINTS = torch.tensor([[1.0, 0.92, 0.8], [0.35, 0.3, 0.3]])  # light, dark
MOST_OBJECTS = 3


def compose(items: Tensor, grounds: Tensor, count: int, side: int = 48, dark: float = 0.2, seed: int = 0) -> Examples:
    """Paste one to three grey `items` on each of `count` dimmed `grounds`, a corner each.

    The tint is the group. The share `dark` are dark, and so both rarer and harder to tell from the ground.
    """
    rng = generator(seed)
    picked = grounds[torch.randperm(max(count, len(grounds)), generator=rng)[:count] % len(grounds)]
    x = 0.7 * interpolate(picked, side, mode="bilinear")
    present = torch.arange(MOST_OBJECTS) <= torch.randint(MOST_OBJECTS, (count, 1), generator=rng)
    group = (torch.rand(count, MOST_OBJECTS, generator=rng) < dark).long()
    corners, boxes = torch.rand(count, 4, generator=rng).argsort(1)[:, :MOST_OBJECTS], []
    for corner, tint, there in zip(corners.T, group.T, present.T, strict=True):
        size = 0.3 + 0.18 * torch.rand(count, 1, generator=rng)
        inset = size / 2 + (0.58 - size) * torch.rand(count, 2, generator=rng)  # so neighbours may overlap a little
        centre = inset.where(torch.stack([corner % 2, corner // 2], 1) == 0, 1 - inset)
        warp = torch.cat([torch.eye(2).expand(count, 2, 2), 1 - 2 * centre[:, :, None]], 2) / size[:, :, None]
        item = items[torch.randint(len(items), (count,), generator=rng)]
        item = item / item.amax((1, 2, 3), keepdim=True)
        grey = grid_sample(item, affine_grid(warp, [count, 1, side, side], align_corners=False), align_corners=False)
        cover = (5 * grey).clamp(max=1) * there[:, None, None, None]
        x = x.lerp((0.4 + 0.6 * grey) * TINTS[tint, :, None, None], cover)
        across, down = ((cover[:, 0] > 0.3).any(axis).byte() for axis in (1, 2))
        edges = [across.argmax(1), down.argmax(1), side - across.flip(1).argmax(1), side - down.flip(1).argmax(1)]
        boxes.append(torch.stack(edges, 1) / side)
    return Examples(x.clamp(0, 1), torch.stack(boxes, 1), group.where(present, -1), ("light", "dark"))


def fog(images: Tensor, density: float, seed: int = 0) -> Tensor:
    """Patchy fog: I = J t + A (1 - t), with the transmission t = exp(-density × depth) for a smooth random depth."""
    coarse = 0.5 + torch.rand(len(images), 1, 4, 4, generator=generator(seed))
    through = (-density * interpolate(coarse, images.shape[2:], mode="bilinear")).exp().to(images)
    return images * through + 0.8 * (1 - through)


def _pedestrians(side: int) -> Examples:
    """Each photo is squeezed to a square. The group is the campus, and says nothing of anybody's person."""
    images, boxes, groups = [], [], []
    with ZipFile(fetch("penn_fudan")[0]) as archive:
        for name in sorted(name for name in archive.namelist() if re.search(r"Annotation/\w+\.txt$", name)):
            image = Image.open(archive.open(name.replace("Annotation", "PNGImages")[:-3] + "png")).convert("RGB")
            corners = re.findall(rb"Ymax\) : \((\d+), (\d+)\) - \((\d+), (\d+)\)", archive.read(name))
            pixels = torch.tensor([list(map(int, box)) for box in corners]) - torch.tensor([1, 1, 0, 0])  # from 1
            images.append(torch.from_numpy(np.array(image.resize((side, side)))).permute(2, 0, 1) / 255)
            boxes.append((pixels / torch.tensor(image.size * 2)).clamp(0, 1))
            groups.append(torch.full((len(corners),), int("/Fudan" in name)))
    return Examples(torch.stack(images), pad_sequence(boxes, True), pad_sequence(groups, True, -1), ("Penn", "Fudan"))


def load_scenes(name: str, count: int, side: int = 48, seed: int = 0) -> Examples:
    """`count` scenes of "composed" (Fashion-MNIST on CIFAR-10) or "builtin" (drawn), or up to that of "penn_fudan"."""
    if name == "builtin":
        grounds = interpolate(torch.rand(count, 3, 6, 6, generator=generator(seed + 1)), 32, mode="bilinear")
        return compose(drawn_garments(500, seed=seed + 2).images, grounds, count, side, seed=seed)
    if name == "composed":
        return compose(load_fashion().images, load_objects("cifar10_subset")[0].images, count, side, seed=seed)
    if name == "penn_fudan":
        photos = _pedestrians(side)
        return photos[torch.randperm(len(photos), generator=generator(seed))[:count]]
    raise unknown("scenes", name, ["composed", "builtin", "penn_fudan"])
