"""What an attack lowers, and its gradient in the pixels, for several noisy copies of each image at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from iclr26lib.conventions import Array, as_labels
from iclr26lib.errors import InputError
from iclr26lib.models.augment import crop
from iclr26lib.models.classifying import logits_of

Loss = Callable[[Tensor, Tensor], Tensor]  # the model's outputs (m, k) and each row's goal, to m losses of 0 or more


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """-log p(class), as softplus(log-odds against it). The usual form rounds to 0 once the model is sure."""
    own = logits.gather(1, classes[:, None])[:, 0]
    odds = logits.scatter(1, classes[:, None], -torch.inf).logsumexp(1) - own
    return nn.functional.softplus(odds + (-60 - odds).relu().detach())  # a floor that keeps a slope, and a weight


def goal_of(target: Array | None, label: Array | None, count: int) -> tuple[Tensor, int]:
    """The classes that an attack concerns, and the sign s: +1 to reach a `target`, and -1 to leave a `label`."""
    if target is not None and label is None:
        return as_labels(target, "target", count), 1
    if label is not None and target is None:
        return as_labels(label, "label", count), -1
    raise InputError("Give exactly one of target= (the classes to reach) and label= (the classes to leave)")


def check_classes(highest: int, logits: Tensor) -> None:
    """Refuse a class that the model does not have."""
    if highest >= logits.shape[1]:
        raise InputError(f"The class {highest} was asked for, but the model has only {logits.shape[1]}")


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss C of n images. Its methods take copies of them, (n, copies, channels, height, width)."""

    model: nn.Module
    goals: Tensor  # (n, ...)
    sign: int  # s: the attack lowers s * C
    batch_size: int = 64
    loss: Loss = cross_entropy
    highest: int = 0  # of the classes among the goals, which the model must have

    def _logits(self, x: Tensor) -> Tensor:
        check_classes(self.highest, logits := logits_of(self.model, x))
        return logits.to(x.dtype)

    def _batches(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """The goals and `tensors` (n, copies, ...), a row for each copy, in runs of `batch_size`."""
        rows = [self.goals.repeat_interleave(tensors[0].shape[1], dim=0), *(t.flatten(0, 1) for t in tensors)]
        return zip(*(part.split(self.batch_size) for part in rows), strict=True)

    @torch.no_grad()
    def __call__(self, copies: Tensor) -> Tensor:
        """C, (n, copies): one forward pass for each."""
        losses = [self.loss(self._logits(x), goals) for goals, x in self._batches(copies)]
        if any(loss.ndim != 1 for loss in losses):
            raise InputError("The loss must give one value for each row, and not their mean")
        return torch.cat(losses).view(copies.shape[:2])

    @torch.enable_grad()
    def gradient(self, copies: Tensor, boxes: Tensor | None = None) -> Tensor:
        """The gradient of s * C: a forward and a backward pass, with no weight's gradient.

        With `boxes` (n, copies, 4), the model sees each copy through its box, as `crop` cuts it.
        """
        parts = []
        for goals, x, *box in self._batches(copies, *([] if boxes is None else [boxes])):
            x = x.detach().requires_grad_()
            logits = self._logits(crop(x, box[0], outside="zeros") if box else x)
            if not logits.requires_grad:
                raise InputError("The model's output has no gradient. Attack the part of it that is differentiable.")
            (slope,) = torch.autograd.grad(self.loss(logits, goals).sum(), logits)
            # A sure model has a slope near 0, which would underflow on its way back in 16 bits. So each row goes
            # back at a length of 1, and gets its own length again at the end.
            length = slope.abs().amax(1, keepdim=True).clamp(min=torch.finfo(slope.dtype).tiny)
            (gradient,) = torch.autograd.grad(logits, x, slope / length, allow_unused=True)
            if gradient is None:
                raise InputError("The model's output has no gradient in the pixels. Attack its differentiable part.")
            parts.append(gradient * (self.sign * length[:, :, None, None]))
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).unflatten(0, copies.shape[:2])
