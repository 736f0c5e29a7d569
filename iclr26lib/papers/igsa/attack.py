"""The loop that every attack shares: sign steps inside a box around the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn

from iclr26lib.conventions import Array, check_counts, evaluating, generator, progress_bar, seeded
from iclr26lib.data.images import as_images
from iclr26lib.errors import InputError, unknown
from iclr26lib.models.classifying import batch_size_for, to_model
from iclr26lib.papers.igsa.objective import Loss, Objective, cross_entropy, goal_of

STARTS = ("zero", "uniform", "authors")


@dataclass(frozen=True, eq=False)
class Dice:
    """A random stream for each image, so that its result does not depend on how the images are batched."""

    streams: Sequence[torch.Generator]
    like: Tensor  # the images

    def draw(self, kind: Callable[..., Tensor], *shape: int) -> Tensor:
        """`torch.rand` or `torch.randn`, (images, *shape)."""
        result = self.like.new_empty(len(self.streams), *shape)
        for row, stream in zip(result, self.streams, strict=True):
            kind(shape, generator=stream, out=row)
        return result

    def noise(self, copies: int) -> Tensor:
        """Standard normal noise, (images, copies, channels, height, width)."""
        return self.draw(torch.randn, copies, *self.like.shape[1:])

    def frames(self, copies: int, zoom: float, chance: float) -> Tensor:
        """Boxes around the image, (images, copies, 4). With this `chance`, one is up to `zoom` times its size."""
        u = self.draw(torch.rand, copies, 4)
        side = 1 + (zoom - 1) * u[..., :1] * (u[..., 1:2] < chance)
        return torch.cat([(1 - side) * u[..., 2:], side, side], dim=-1)


@dataclass(frozen=True, kw_only=True)
class Attack:
    """An attack's settings. Call it on a model and images. Subclasses say which way to step."""

    eps: float = 16 / 255  # the most that any pixel may change
    steps: int = 100
    step_size: float | None = None  # alpha; by default eps / 10, as in the paper
    start: Literal["zero", "uniform", "authors"] = "zero"  # the authors' start puts most pixels at +eps
    clip_each_step: bool = True  # to [0, 1]; the authors clip only at the end
    rounded: bool = True  # to 8 bits, as saving the image would

    def __post_init__(self) -> None:
        check_counts(steps=self.steps, samples=self.copies)
        if self.start not in STARTS:
            raise unknown("start", self.start, STARTS)
        if not (self.eps == 0 or self.rounded / 255 <= self.eps <= 1):
            raise InputError(f"eps is in units of [0, 1], from 1/255 for 8-bit images, such as 16/255; got {self.eps}")
        if self.step_size is not None and not 0 < self.step_size <= 1:
            raise InputError(f"step_size is in units of [0, 1], and positive; got {self.step_size}")

    @property
    def copies(self) -> int:
        """How many versions of an image one step puts through the model."""
        return 1

    @property
    def passes(self) -> int:
        """The forward and backward passes that one image costs, each counted as one."""
        return 2 * self.copies * self.steps

    def within(self, passes: int) -> Self:
        """The same attack, with as many steps as `passes` pays for."""
        return replace(self, steps=passes // (self.passes // self.steps))

    def direction(self, C: Objective, x: Tensor, delta: Tensor, last: Tensor, dice: Dice) -> Tensor:
        """The way in which the loss rises at x + delta. `last` is the previous step's answer."""
        raise NotImplementedError

    def __call__(
        self,
        model: nn.Module,
        images: Array,
        *,
        target: Array | None = None,
        label: Array | None = None,
        loss: Loss | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        progress: bool = False,
    ) -> Tensor:
        """Adversarial versions of `images` (n, channels, height, width), on the device that those are on.

        Args:
            model: Takes images in [0, 1] to logits. It comes back unchanged.
            images: Floats in [0, 1], or bytes.
            target: The class (n,) that each image should be taken for.
            label: In place of `target`, the class (n,) that each should no longer be taken for.
            loss: Replaces cross-entropy with values of 0 or more. The goals may then be anything, such as embeddings.
            seed: Fixes the noise, on one kind of device.
            batch_size: The most images in one pass of the model.
            progress: Show a bar.
        """
        original = as_images(images)
        x = to_model(original, model)
        if loss is None or (target is None) == (label is None):
            goals, sign = goal_of(target, label, len(x))
        else:
            goals, sign = torch.as_tensor(label if target is None else target).detach(), -1 if target is None else 1
            if goals.shape[:1] != x.shape[:1]:
                raise InputError(f"Got goals of shape {tuple(goals.shape)} for {len(x)} images")
            goals = goals.to(x.dtype) if goals.is_floating_point() else goals
        batch_size = batch_size_for(x) if batch_size is None else batch_size
        check_counts(batch_size=batch_size)
        seeds, results = torch.randint(2**31, (len(x),), generator=generator(seed)), []
        groups = torch.arange(len(x)).split(max(1, batch_size // self.copies))
        objective = Objective(model, goals, sign, batch_size, loss or cross_entropy, 0 if loss else int(goals.max()))
        with evaluating(model), seeded(seed):
            for rows in progress_bar(groups, "Attack", progress):
                C = replace(objective, goals=goals[rows].to(x.device))
                streams = [torch.Generator(x.device).manual_seed(s) for s in seeds[rows].tolist()]
                results.append(self.descend(C, x[rows], Dice(streams, x)))
        return torch.cat(results).to(original.device)

    def descend(self, C: Objective, x: Tensor, dice: Dice) -> Tensor:
        """delta <- clip(delta - alpha * sign(direction)), `steps` times."""
        low, high = (-x).clamp(min=-self.eps), (1 - x).clamp(max=self.eps)  # within eps, and within [0, 1]
        delta = last = torch.zeros_like(x)
        if self.start != "zero":
            u = dice.draw(torch.rand, *x.shape[1:])
            delta = u.clamp(max=self.eps) if self.start == "authors" else self.eps * (2 * u - 1)
        total = x.new_zeros(())
        for _ in range(self.steps):
            delta = delta.clamp(low, high) if self.clip_each_step else delta.clamp(-self.eps, self.eps)
            last = self.direction(C, x, delta, last, dice)
            delta = delta.sub(last.sign(), alpha=self.step_size or self.eps / 10)
            total += last.sum()
        if not total.isfinite():  # sign(NaN) is 0, so the attack would stand still and the model look robust
            raise InputError("The loss is negative, or it or its gradient is NaN. For a float16 model, use float32.")
        result = (x + delta.clamp(low, high)).clamp(0, 1)
        if self.rounded and self.eps:  # to the nearest level that is still within eps
            least, most = (255 * (x + low) - 1e-4).ceil(), (255 * (x + high) + 1e-4).floor()
            result = (255 * result).round().clamp(least, most) / 255
        return result
