"""Augmentation of a whole batch at once, on its own device. Drawing the randomness is kept apart from applying it."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

TRIES = 10  # as in torchvision's RandomResizedCrop


def random_boxes(
    count: int, smallest: float | Tensor, rng: torch.Generator, flip: bool = True, aspect: float = 4 / 3
) -> Tensor:
    """Boxes (count, 4) as left, top, width and height, in fractions of the image. A negative width mirrors.

    The area is uniform from `smallest` (one value, or one for each box) to 1, and the shape up to `aspect` either way.
    """
    u = torch.rand(count, TRIES, 5, generator=rng)
    least = torch.as_tensor(smallest).reshape(-1, 1)
    area, ratio = least + (1 - least) * u[..., 0], aspect ** (2 * u[..., 1] - 1)
    sides = torch.stack([area * ratio, area / ratio], dim=-1).sqrt()  # (count, tries, 2)
    fits = (sides <= 1).all(-1)
    sides = sides[torch.arange(count), fits.int().argmax(1)].where(fits.any(1, keepdim=True), 1.0)
    (left, top), (width, height) = (u[:, 0, 2:4] * (1 - sides)).T, sides.T
    mirrored = (u[:, 0, 4] < 0.5) & flip
    return torch.stack([left + width * mirrored, top, width.where(~mirrored, -width), height], dim=1)


def crop(images: Tensor, boxes: Tensor, side: int | None = None, outside: str = "border") -> Tensor:
    """Each image's box, stretched bilinearly to the image's size or to `side`. Differentiable in the pixels.

    A box may reach past the image, where it finds the nearest pixel ("border") or black ("zeros").

    >>> crop(torch.tensor([[[[0.0, 1.0]]]]), torch.tensor([[1.0, 0.0, -1.0, 1.0]]))
    tensor([[[[1., 0.]]]])
    """
    left, top, width, height = boxes.to(images).T[:, :, None]

    def centres(start: Tensor, length: Tensor, pixels: int) -> Tensor:  # from -1 to 1 across the image
        return 2 * (start + length * (torch.arange(pixels).to(images) + 0.5) / pixels) - 1

    x, y = centres(left, width, side or images.shape[3]), centres(top, height, side or images.shape[2])
    grid = images.new_empty(len(images), y.shape[1], x.shape[1], 2)
    grid[..., 0], grid[..., 1] = x[:, None, :], y[:, :, None]
    return grid_sample(images, grid, padding_mode=outside, align_corners=False)


def _reorder(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Image i, with its rows in the order rows[i] and its columns in the order columns[i]."""
    pixels = (rows[:, :, None] * images.shape[3] + columns[:, None, :]).flatten(1).to(images.device)
    return images.flatten(2).gather(2, pixels[:, None].expand(-1, images.shape[1], -1)).view(images.shape)


def roll(images: Tensor, shifts: Tensor) -> Tensor:
    """Shift each image circularly by its own (down, right) pair in `shifts` (n, 2)."""
    rows, columns = ((torch.arange(size) - shifts[:, [i]]) % size for i, size in enumerate(images.shape[2:]))
    return _reorder(images, rows, columns)


def shuffle_strips(images: Tensor, strips: int, rng: torch.Generator) -> Tensor:
    """Cut each image into `strips` rows and as many columns, and shuffle both: RDED's augmentation of a mosaic."""

    def order(size: int) -> Tensor:
        keys = torch.rand(len(images), strips, generator=rng)
        return keys[:, torch.arange(size) * strips // size].argsort(dim=1, stable=True)

    return _reorder(images, order(images.shape[2]), order(images.shape[3]))


def cutmix(images: Tensor, batches: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """CutMix on many batches at once. `batches` (n,) numbers each image's batch, in rising order from 0.

    Each batch gets one box, which is filled from its own images in a random order. Returns the mixed images, each
    one's partner (n,), and the share of its pixels that came from that partner (n,).
    """
    partners = (batches + torch.rand(len(batches), generator=rng, dtype=torch.float64)).argsort().to(images.device)
    u = torch.rand(int(batches[-1]) + 1, 3, generator=rng)[batches]
    half = u[:, :1].sqrt() / 2  # the box's area is uniform, which is Beta(1, 1), until the border clips it
    rows, columns = (
        (((torch.arange(size) + 0.5) / size - u[:, [i]]).abs() < half).to(images.device)
        for i, size in enumerate(images.shape[2:], 1)
    )
    box = rows[:, None, :, None] & columns[:, None, None, :]
    return images.index_select(0, partners).where(box, images), partners, rows.float().mean(1) * columns.float().mean(1)
