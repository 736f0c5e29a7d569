"""Gradient reversal, and small networks that guess the group from features: many at once, one to each row of φ."""

from typing import Any

import torch
from torch import Tensor

from iclr26lib.conventions import generator

HIDDEN = 32


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, strength: float | Tensor) -> Tensor:
        ctx.strength = strength
        return h.view_as(h)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * gradient, None


def reverse(h: Tensor, strength: float | Tensor = 1.0) -> Tensor:
    """R_λ: `h` itself going forward, and -λ times the gradient coming back."""
    reversed_h: Tensor = _Reverse.apply(h, strength)
    return reversed_h


def new_adversary(width: int, groups: int, seed: int) -> Tensor:
    """The weights φ of an MLP with one hidden layer, flat, drawn as `nn.Linear` draws its own."""
    bounds = torch.tensor([width] * (HIDDEN * (width + 1)) + [HIDDEN] * (groups * (HIDDEN + 1))) ** -0.5
    return bounds * (2 * torch.rand(len(bounds), generator=generator(seed)) - 1)


def guess(phi: Tensor, h: Tensor) -> Tensor:
    """Logits (copies, groups, n), from φ (copies, weights) and features (copies, width, n)."""
    width = h.shape[1]
    groups = (phi.shape[1] - HIDDEN * (width + 1)) // (HIDDEN + 1)
    w_1, b_1, w_2, b_2 = phi.split([HIDDEN * width, HIDDEN, groups * HIDDEN, groups], dim=1)
    hidden = torch.baddbmm(b_1[..., None], w_1.unflatten(1, (HIDDEN, width)), h).relu_()
    return torch.baddbmm(b_2[..., None], w_2.unflatten(1, (groups, HIDDEN)), hidden)


def shares(group: Tensor, count: int) -> Tensor:
    """From `group` (copies, n), each example's share of its batch, in its own group's row: (copies, count, n).

    An empty slot, marked -1, has none.
    """
    member = group[:, None] == torch.arange(count, device=group.device)[:, None]
    return member / member.sum((1, 2), keepdim=True).clamp(min=1)


def adversary_loss(phi: Tensor, h: Tensor, targets: Tensor) -> Tensor:
    """L_adv = CE(A_φ(h), s), summed over the copies, with s given as `shares`."""
    return -(guess(phi, h).log_softmax(1) * targets).sum()


def standardised(h: Tensor, targets: Tensor) -> Tensor:
    """Each feature at mean 0 and spread 1 over the batch, so that the backbone cannot hide by shifting or shrinking."""
    share = targets.sum(1)[..., None]
    centred = h - h @ share
    return centred * (centred.square() @ share + 1e-4).rsqrt()
