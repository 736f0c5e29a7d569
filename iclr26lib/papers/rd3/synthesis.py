"""Optimising pixels until a teacher finds them typical: the loop that SRe2L, CDA, DWA, G-VBSM and EDC share."""

import copy
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, cross_entropy, kl_div

from iclr26lib.conventions import check_counts, evaluating, generator, progress_bar
from iclr26lib.data.images import ImageSet
from iclr26lib.errors import InputError, unknown
from iclr26lib.models.augment import crop, random_boxes, roll
from iclr26lib.models.classifying import batch_size_for, logits_of, to_model
from iclr26lib.papers.rd3.statistics import Statistic, measuring, real_moments, statistics_of, stored_moments
from iclr26lib.papers.rd3.student import Teachers, teacher_list

STARTS, CROPS = ("noise", "random", "rded"), ("none", "random", "curriculum")
FIRST_LAYER = 10.0  # c_1: the first layer counts ten times as much as the others
ASCENT_STEPS = 12  # DWA's K


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """One method's choices. The defaults are SRe2L's for CIFAR."""

    start: Literal["noise", "random", "rded"] = "noise"
    steps: int = 1000
    lr: float = 0.25  # of Adam, on standardised pixels
    crop: Literal["none", "random", "curriculum"] = "none"  # CDA's curriculum goes from whole images to small crops
    shift: float = 1 / 8  # the largest circular shift, as a share of the side
    weight: float = 0.01  # r, of the statistics beside the cross-entropy
    variance_weight: float = 1.0  # lambda_v
    group: int = 100  # the most images whose statistics are pooled
    rho: float = 0.0  # DWA: how far the teacher's weights are moved for each slot
    all_teachers: bool = False  # G-VBSM and EDC: a different teacher at each step, and groups of whole classes
    convolutions: bool = False  # also match what enters each convolution
    skip: float = 0.0  # the chance of leaving a convolution out of a step
    smoothing: float = 0.0  # match a moving average of each statistic
    diversity: float = 0.0  # G-VBSM: the weight on keeping a class's images unlike each other
    class_share: float = 0.0  # EDC: the share of the matching that is against the classes' own statistics

    def __post_init__(self) -> None:
        check_counts(steps=self.steps, group=self.group)
        for name, value, known in [("start", self.start, STARTS), ("crop", self.crop, CROPS)]:
            if value not in known:
                raise unknown(name, value, known)
        if not (self.lr > 0 and all(0 <= v <= 1 for v in (self.shift, self.skip, self.smoothing, self.class_share))):
            raise InputError("In a recipe lr must be positive, and shift, skip, smoothing and class_share in [0, 1]")

    def smallest_crops(self) -> Tensor:
        """The least area of a crop at each step."""
        falling = (1 + torch.cos(math.pi * torch.arange(self.steps) / self.steps)) / 2
        return 0.08 + 0.92 * falling * (self.crop == "curriculum")


def perturbed(teacher: nn.Module, images: Tensor, labels: Tensor, rho: float) -> nn.Module:
    """DWA: a copy of the teacher, moved a distance of at most rho so that it does worse on these images."""
    moved = copy.deepcopy(teacher).eval().requires_grad_()
    weights = list(moved.parameters())
    for _ in range(ASCENT_STEPS):
        slopes = torch.autograd.grad(cross_entropy(logits_of(moved, images), labels), weights, materialize_grads=True)
        length = nn.utils.get_total_norm(slopes).clamp(min=1e-12)
        for weight, slope in zip(weights, slopes, strict=True):
            weight.detach().add_(slope * (rho / ASCENT_STEPS / length))
    return moved.requires_grad_(False)


def sameness(images: Tensor) -> Tensor:
    """G-VBSM's diversity loss on (classes, ipc, channels, height, width): 0 when a class's images are orthonormal."""
    pooled = adaptive_avg_pool2d(images.flatten(0, 1), 32) if images.shape[4] > 32 else images
    pooled = pooled.reshape(*images.shape[:2], -1)
    spectrum = torch.linalg.eigvalsh(pooled @ pooled.mT)
    return kl_div(spectrum.log_softmax(1), (spectrum.detach() / 4).softmax(1), reduction="sum")


class Matcher:
    """One teacher's loss on groups of images. Each group has statistics of its own, so groups do not interact."""

    def __init__(self, teacher: nn.Module, recipe: Recipe, data: ImageSet) -> None:
        self.teacher, self.recipe = teacher, recipe
        self.statistics = statistics_of(teacher, recipe.convolutions)
        self.goals: dict[Statistic, Tensor] = {}
        if recipe.convolutions or recipe.class_share:
            self.goals, self.class_goals = real_moments(teacher, self.statistics, data)
        self.goals |= {s: stored_moments(s.layer) for s in self.statistics if isinstance(s.layer, nn.BatchNorm2d)}
        self.averages: dict[Statistic, Tensor] = {}

    def distance(self, moments: Tensor, goal: Tensor) -> Tensor:
        """|mean - goal| + lambda_v |variance - goal|, summed over the groups."""
        of_means, of_variances = torch.linalg.vector_norm(moments - goal, dim=-1).sum(0)
        return of_means + self.recipe.variance_weight * of_variances

    def __call__(self, images: Tensor, labels: Tensor, skipped: Sequence[bool]) -> Tensor:
        """The loss of `images`, whose `labels` are (groups, members)."""
        recipe, share = self.recipe, self.recipe.class_share
        watched = [s for s in self.statistics if not (skipped[s.index] and isinstance(s.layer, nn.Conv2d))]
        with measuring(watched, groups=len(labels)) as seen:
            loss = len(labels) * cross_entropy(logits_of(self.teacher, images), labels.flatten())
        for statistic, moments in seen.items():  # each (groups, 2, features)
            if recipe.smoothing:  # the average's value, with this batch's gradient
                now = moments.detach()
                self.averages[statistic] = now.lerp(self.averages.get(statistic, now), recipe.smoothing)
                moments = self.averages[statistic] + moments - now
            mismatch = self.distance(moments, self.goals[statistic])
            if share:
                mismatch = mismatch.lerp(self.distance(moments, self.class_goals[statistic][labels].mean(1)), share)
            loss = loss + recipe.weight * (FIRST_LAYER if statistic.index == 0 else 1) * mismatch
        return loss


def _groups(classes: int, ipc: int, recipe: Recipe, room: int) -> list[Tensor]:
    """The rows to optimise together, as matrices (groups, members). The images are in order of class."""
    rows = torch.arange(classes * ipc).view(classes, ipc)
    if recipe.all_teachers or recipe.diversity:  # a group is a few whole classes
        each = max(1, recipe.group // ipc)
        whole = classes // each * each
        blocks = [rows[:whole].view(-1, each * ipc), rows[whole:].view(1, (classes - whole) * ipc)]
    else:  # a group is a slot: one image of each class
        blocks = list(rows.T.split(recipe.group, dim=1))
    room = 1 if recipe.rho else room  # DWA has a teacher for each group; otherwise all that fit go at once
    return [part for block in blocks if block.numel() for part in block.split(max(1, room // block.shape[1]))]


def _augmentations(rows: Tensor, recipe: Recipe, side: int, seed: int) -> tuple[Tensor, Tensor]:
    """Each group's box (steps, groups, 4) and shift (steps, groups, 2), which depend on no other group."""
    boxes, shifts, reach = [], [], round(recipe.shift * side)
    for first in rows[:, 0].tolist():
        rng = generator(1_000_003 * seed + first + 1)
        boxes.append(random_boxes(recipe.steps, recipe.smallest_crops(), rng))
        shifts.append(torch.randint(-reach, reach + 1, (recipe.steps, 2), generator=rng))
    return torch.stack(boxes, 1), torch.stack(shifts, 1)


def synthesise(
    start: ImageSet,
    teachers: Teachers,
    data: ImageSet,
    recipe: Recipe,
    *,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool = False,
) -> ImageSet:
    """Optimise the images of `start`, equally many of each class and in order of class. `data` is the real set."""
    asked = teacher_list(teachers, data)[: None if recipe.all_teachers else 1]
    classes, ipc = len(data.classes), len(start) // len(data.classes)
    if start.labels.tolist() != [label for label in range(classes) for _ in range(ipc)]:
        raise InputError("The start must have equally many images of each class, in order of class")
    pixels = to_model(start.images, asked[0]).clone()
    std, mean = (v.to(pixels) for v in torch.std_mean(data.images[:: len(data) // 1000 + 1], (0, 2, 3), keepdim=True))
    std, rng = std.clamp(min=1 / 255), generator(seed)
    with ExitStack() as stack:
        for teacher in asked:
            stack.enter_context(evaluating(teacher))
        stack.enter_context(torch.enable_grad())
        matchers = [] if recipe.rho else [Matcher(teacher, recipe, data) for teacher in asked]
        for rows in _groups(classes, ipc, recipe, batch_size or batch_size_for(pixels)):
            x, labels = pixels[rows.flatten()], (rows // ipc).to(pixels.device)
            if recipe.rho:
                matchers = [Matcher(perturbed(t, x, labels.flatten(), recipe.rho), recipe, data) for t in asked]
            for matcher in matchers:
                matcher.averages.clear()
            z = ((x - mean) / std).contiguous().requires_grad_()  # the learning rates are for standardised pixels
            optimiser = torch.optim.Adam([z], recipe.lr, betas=(0.5, 0.9), fused=True)
            boxes, shifts = _augmentations(rows, recipe, x.shape[3], seed)
            for step in progress_bar(range(recipe.steps), "Synthesis", progress):
                view, matcher = torch.addcmul(mean, z, std), matchers[step % len(matchers)]
                if recipe.crop != "none":
                    view = crop(view, boxes[step].repeat_interleave(rows.shape[1], dim=0))
                view = roll(view.reshape(len(rows), -1, *x.shape[2:]), shifts[step]).view(x.shape)
                skipped = (torch.rand(len(matcher.statistics), generator=rng) < recipe.skip).tolist()
                loss = matcher(view, labels, skipped)
                if recipe.diversity:
                    loss = loss + recipe.diversity * sameness(z.unflatten(0, (-1, ipc)))
                optimiser.param_groups[0]["lr"] = recipe.lr * (1 + math.cos(math.pi * step / recipe.steps)) / 2
                z.grad = torch.autograd.grad(loss, z)[0].contiguous()  # the pixels' alone, and no weight's
                optimiser.step()
                z.detach().clamp_(-mean / std, (1 - mean) / std)  # every pixel stays a possible pixel
            pixels[rows.flatten()] = (mean + std * z.detach()).clamp(0, 1)
    return ImageSet(pixels.to(start.images.device), start.labels, data.classes)
