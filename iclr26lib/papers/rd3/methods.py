"""The methods that RD3 compares, by name."""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch

from iclr26lib.conventions import check_counts, generator
from iclr26lib.data.images import ImageSet
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.rd3.selection import select_random, select_rded
from iclr26lib.papers.rd3.student import Teachers, teacher_list
from iclr26lib.papers.rd3.synthesis import Recipe, synthesise

_MANY_STATISTICS = Recipe(lr=0.05, crop="random", all_teachers=True, convolutions=True, smoothing=0.8)
# From each method's code, for CIFAR where it has a script for that. The two that select have no recipe.
METHODS: dict[str, Recipe | None] = {
    "SRe2L": Recipe(),
    "CDA": Recipe(crop="curriculum"),
    "DWA": Recipe(start="random", variance_weight=11, rho=0.015),
    "G-VBSM": replace(_MANY_STATISTICS, steps=4000, skip=0.4, diversity=1),
    "EDC": replace(_MANY_STATISTICS, start="random", steps=75, group=10, class_share=0.5),
    "RDED": None,
    "Random": None,
}


@dataclass(frozen=True, eq=False)
class Distilled(ImageSet):
    """A small set of images, and how long it took to make, not counting the teachers' training."""

    seconds: float = float("nan")


def distill(
    method: str,
    teachers: Teachers,
    data: ImageSet,
    ipc: int = 10,
    *,
    factor: int = 1,
    seed: int = 0,
    progress: bool = False,
    **changes: Any,
) -> Distilled:
    """`ipc` images for each class of `data`, rounded to 8 bits, by one of `METHODS`.

    G-VBSM and EDC use all the teachers, and the others the first. `factor` is RDED's, and `changes` replace fields
    of the method's `Recipe`, as in `steps=200` or `start="rded"`.
    """
    check_counts(ipc=ipc)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    asked, recipe = teacher_list(teachers, data), METHODS[method]
    if strangers := [name for name in changes if recipe is None or not hasattr(recipe, name)]:
        raise InputError(f"{method} has no setting {strangers[0]!r}")
    recipe = recipe and replace(recipe, **changes)
    began, start = time.perf_counter(), recipe.start if recipe else method.lower()
    if start == "rded":
        result = select_rded(data, asked[0], ipc, factor=factor, seed=seed)
    elif start == "random":
        result = select_random(data, ipc, seed)
    else:
        labels = torch.arange(len(data.classes)).repeat_interleave(ipc)
        noise = torch.randn(len(labels), *data.images.shape[1:], generator=generator(seed)).to(data.images.device)
        result = ImageSet((0.5 + 0.25 * noise).clamp(0, 1), labels, data.classes)
    if recipe:
        result = synthesise(result, asked, data, recipe, seed=seed, progress=progress)
    return Distilled((255 * result.images).round() / 255, result.labels, data.classes, time.perf_counter() - began)
