"""The paper's attack: inverse gradient sampling, then disturbance-guided refinement."""

from dataclasses import dataclass

import torch
from torch import Tensor

from iclr26lib.papers.igsa.attack import Attack, Dice
from iclr26lib.papers.igsa.objective import Objective


@dataclass(frozen=True, kw_only=True)
class IGSA(Attack):
    """The defaults are the authors' for ImageNet, but for `start`, `clip_each_step` and `rounded`."""

    steps: int = 200
    samples: int = 20  # N
    sigma: float = 0.1  # of the random draws
    mu: float = 0.4  # the step towards the worst disturbance; 0 leaves a search without gradients
    kappa: float = 0.05  # how much of the draw stays in the disturbance
    signed: bool = True  # as released. The paper's formula is signed=False, mu=1, kappa=1.
    weighted: bool = True  # False gives every disturbance the weight 1, and saves a forward pass
    penalty: float = 0.0  # lambda, on |delta|. It is in the paper, and not in the released code.
    zoom: float = 1.0  # above 1, the plug-in form: each gradient is taken through DIM's random shrinking

    @property
    def copies(self) -> int:
        return self.samples

    @property
    def passes(self) -> int:
        return (2 * bool(self.mu) + self.weighted or 1) * self.samples * self.steps

    def sample(self, C: Objective, x_adv: Tensor, dice: Dice) -> Tensor:
        """Inverse gradient sampling: N random draws, each pushed the way that hurts the attack."""
        phi = dice.noise(self.samples).mul_(self.sigma)  # (n, N, channels, height, width)
        if not self.mu:
            return self.kappa * phi
        g = C.gradient(x_adv[:, None] + phi, dice.frames(self.samples, self.zoom, 1) if self.zoom > 1 else None)
        g = g.sign() + 0 * g.sum() if self.signed else g  # the sum keeps a NaN, which sign() would hide
        return phi.mul_(self.kappa).add_(g, alpha=self.mu)  # h = kappa phi + mu sign(g)

    def direction(self, C: Objective, x: Tensor, delta: Tensor, last: Tensor, dice: Dice) -> Tensor:
        """Disturbance-guided refinement: the mean of the disturbances, each weighted by its loss."""
        h = self.sample(C, x + delta, dice)
        L = C((x + delta)[:, None] + h) if self.weighted else h.new_ones(h.shape[:2])  # (n, N)
        L = L.where(L >= 0, torch.nan)  # a negative weight would reverse its vote, so it is refused
        vote = (L[:, :, None, None, None] * h).mean(1) * (1 if self.mu else C.sign)  # or g has carried the sign
        return vote.add_(delta.sign(), alpha=self.penalty) if self.penalty else vote
