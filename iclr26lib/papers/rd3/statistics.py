"""What synthesis matches: the means and variances of what flows into a teacher's layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from iclr26lib.data.images import ImageSet
from iclr26lib.errors import InputError
from iclr26lib.models.classifying import batch_size_for, to_model

PATCH = 4  # pixels


class _Moments(torch.autograd.Function):
    """The mean and biased variance over the middle axis of (n, values, features), as (n, 2, features).

    Its gradient is a line in x, which takes one pass over the activations where autograd's takes five.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        mean = x.mean(1, keepdim=True)
        centred = x - mean
        ctx.save_for_backward(centred)
        return torch.stack([mean[:, 0], torch.linalg.vecdot(centred, centred, dim=1) / x.shape[1]], dim=1)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:
        (centred,) = ctx.saved_tensors
        slope = slope / centred.shape[1]
        return torch.addcmul(slope[:, :1], centred, 2 * slope[:, 1:])


def channel_moments(h: Tensor, groups: int) -> Tensor:
    """Each channel's mean and variance over each of `groups` equal runs of images: (groups, 2, channels)."""
    moments: Tensor = _Moments.apply(h.permute(0, 2, 3, 1).reshape(groups, -1, h.shape[1]))
    return moments


def patch_moments(h: Tensor, groups: int) -> Tensor:
    """The same for each 4x4 patch of the picture, over all channels: (groups, 2, patches)."""
    size = [-(-side // PATCH) * PATCH for side in h.shape[2:]]
    h = h if size == list(h.shape[2:]) else nn.functional.interpolate(h, size, mode="bilinear")
    pixels = _Moments.apply(h.flatten(2).reshape(groups, -1, size[0] * size[1])).view(groups, 2, *size)
    mean = nn.functional.avg_pool2d(pixels[:, :1], PATCH)
    square = nn.functional.avg_pool2d(pixels[:, 1:] + pixels[:, :1].square(), PATCH)
    return torch.cat([mean, square - mean.square()], dim=1).flatten(2)


@dataclass(frozen=True, eq=False)
class Statistic:
    """One thing to match, at the input of one layer."""

    layer: nn.Module
    index: int  # of the layer among those watched
    by_patch: bool = False


def statistics_of(teacher: nn.Module, convolutions: bool) -> list[Statistic]:
    """A statistic for each BatchNorm layer and, if asked, two for each convolution."""
    kinds = (nn.BatchNorm2d, nn.Conv2d) if convolutions else (nn.BatchNorm2d,)
    layers = [layer for layer in teacher.modules() if isinstance(layer, kinds)]
    norms = [layer for layer in layers if isinstance(layer, nn.BatchNorm2d)]
    if not norms or any(norm.running_mean is None for norm in norms):
        raise InputError("This method needs a teacher with BatchNorm2d layers that keep running statistics")
    return [
        Statistic(layer, index, by_patch)
        for index, layer in enumerate(layers)
        for by_patch in ((False, True) if isinstance(layer, nn.Conv2d) else (False,))
    ]


@contextmanager
def measuring(statistics: list[Statistic], groups: int) -> Iterator[dict[Statistic, Tensor]]:
    """During a forward pass, fills a dictionary with the moments (groups, 2, features) of each statistic."""
    seen: dict[Statistic, Tensor] = {}

    def hook(statistic: Statistic) -> Any:
        moments = patch_moments if statistic.by_patch else channel_moments
        return lambda _, inputs: seen.update({statistic: moments(inputs[0], groups)})

    handles = [statistic.layer.register_forward_pre_hook(hook(statistic)) for statistic in statistics]
    try:
        yield seen
    finally:
        for handle in handles:
            handle.remove()


def stored_moments(norm: Any) -> Tensor:
    """What a BatchNorm layer remembers of the training data, (2, channels)."""
    return torch.stack([norm.running_mean, norm.running_var])


@torch.no_grad()
def real_moments(
    teacher: nn.Module, statistics: list[Statistic], data: ImageSet
) -> tuple[dict[Statistic, Tensor], dict[Statistic, Tensor]]:
    """The moments of all the real images (2, features), and each class's mean of its own (classes, 2, features)."""
    x = to_model(data.images, teacher)
    labels, size = data.labels.to(x.device), batch_size_for(x)
    sums: dict[Statistic, Tensor] = {}  # of each image's mean, variance and squared mean
    for images, classes in zip(x.split(size), labels.split(size), strict=True):
        with measuring(statistics, len(images)) as seen:
            teacher(images)
        for statistic, own in seen.items():
            own = torch.cat([own, own[:, :1].square()], dim=1)
            sums.setdefault(statistic, own.new_zeros(len(data.classes), *own.shape[1:])).index_add_(0, classes, own)
    overall, counts = {}, labels.bincount(minlength=len(data.classes))[:, None, None]
    for statistic, total in sums.items():
        mean, within, square = total.sum(0) / len(x)
        overall[statistic] = torch.stack([mean, within + square - mean.square()])  # within images, plus between
    return overall, {statistic: total[:, :2] / counts for statistic, total in sums.items()}
