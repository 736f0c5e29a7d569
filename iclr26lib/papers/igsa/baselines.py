"""The attacks that IGSA is measured against."""

from dataclasses import dataclass

import torch
from torch import Tensor

from iclr26lib.papers.igsa.attack import Attack, Dice
from iclr26lib.papers.igsa.objective import Objective


@dataclass(frozen=True, kw_only=True)
class PGD(Attack):
    """Projected gradient descent (Madry et al., 2018): follow the sign of the gradient."""

    def direction(self, C: Objective, x: Tensor, delta: Tensor, last: Tensor, dice: Dice) -> Tensor:
        return C.gradient((x + delta)[:, None])[:, 0]


@dataclass(frozen=True, kw_only=True)
class MIFGSM(PGD):
    """PGD with momentum on the normalised gradient (Dong et al., 2018)."""

    momentum: float = 1.0

    def accumulate(self, gradient: Tensor, last: Tensor) -> Tensor:
        size = gradient.abs().mean((1, 2, 3), keepdim=True)
        return self.momentum * last + gradient / size.clamp(min=torch.finfo(size.dtype).tiny)

    def direction(self, C: Objective, x: Tensor, delta: Tensor, last: Tensor, dice: Dice) -> Tensor:
        return self.accumulate(super().direction(C, x, delta, last, dice), last)


@dataclass(frozen=True, kw_only=True)
class DIM(MIFGSM):
    """MI-FGSM through a random shrinking and padding (Xie et al., 2019), done here as one resampling."""

    zoom: float = 1.1  # the image is shrunk by up to this factor
    chance: float = 0.5  # that a step does so

    def direction(self, C: Objective, x: Tensor, delta: Tensor, last: Tensor, dice: Dice) -> Tensor:
        gradient = C.gradient((x + delta)[:, None], dice.frames(1, self.zoom, self.chance))
        return self.accumulate(gradient[:, 0], last)


@dataclass(frozen=True, kw_only=True)
class EOT(Attack):
    """Expectation over transformation (Athalye et al., 2018), here over Gaussian noise."""

    samples: int = 20
    sigma: float = 0.1

    @property
    def copies(self) -> int:
        return self.samples

    def direction(self, C: Objective, x: Tensor, delta: Tensor, last: Tensor, dice: Dice) -> Tensor:
        phi = dice.noise(self.samples).mul_(self.sigma)  # (n, N, channels, height, width)
        return C.gradient(phi.add_((x + delta)[:, None])).sum(1)
