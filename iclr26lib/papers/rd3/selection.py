"""Methods that pick real images: at random, or by RDED's search for the crops that the teacher finds easiest."""

import torch
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, generator
from iclr26lib.data.images import ImageSet
from iclr26lib.errors import InputError
from iclr26lib.models.augment import crop, random_boxes
from iclr26lib.models.classifying import predict


def _pools(data: ImageSet, needed: int, seed: int) -> list[Tensor]:
    pools = data.by_class(seed)
    for name, rows in zip(data.classes, pools, strict=True):
        if len(rows) < needed:
            raise InputError(f"The class {name!r} has {len(rows)} images, and {needed} are needed")
    return pools


def select_random(data: ImageSet, ipc: int, seed: int = 0) -> ImageSet:
    """`ipc` images of each class, in order of class."""
    check_counts(ipc=ipc)
    return data[torch.cat([rows[:ipc] for rows in _pools(data, ipc, seed)])]


def select_rded(
    data: ImageSet, teacher: nn.Module, ipc: int, *, factor: int = 1, pool: int = 300, crops: int = 5, seed: int = 0
) -> ImageSet:
    """RDED (Sun et al., 2024). Each image is a mosaic of `factor` x `factor` crops: 1 for CIFAR, 2 for photographs."""
    check_counts(ipc=ipc, factor=factor, pool=pool, crops=crops)
    side, needed, rng, mosaics = data.images.shape[3], ipc * factor**2, generator(seed), []
    if data.images.shape[2] != side or side % factor:
        raise InputError(f"RDED needs square images whose side is a multiple of {factor}, got {data.images.shape[2:]}")
    tile, margin = side // factor, side - side // factor
    for label, rows in enumerate(_pools(data, needed, seed)):
        images = data.images[rows[: max(pool, needed)]].repeat_interleave(crops, dim=0)
        boxes = random_boxes(len(images), 0.08, rng, flip=False, aspect=1)
        tiles = crop(images, boxes, tile).clamp_(0, 1)
        framed = nn.functional.pad(tiles, [margin // 2, margin - margin // 2] * 2, value=0.5)
        loss = -predict(teacher, framed).double().log_softmax(1)[:, label].to(tiles.device)
        best, which = loss.view(-1, crops).min(1)  # each image's easiest crop
        chosen = best.argsort(stable=True)[:needed]  # and the easiest of those
        grid = tiles[chosen * crops + which[chosen]].view(factor, factor, ipc, -1, tile, tile)
        mosaics.append(grid.permute(2, 3, 0, 4, 1, 5).reshape(ipc, -1, side, side))
    return ImageSet(torch.cat(mosaics), torch.arange(len(mosaics)).repeat_interleave(ipc), data.classes)
