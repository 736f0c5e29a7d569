"""The players' losses. Each takes logits (runs, nodes), and gives a value for each run."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from iclr26lib.fairness import UNKNOWN


def ldam_loss(z: Tensor, s: Tensor, margin: float | Tensor = 0.5) -> Tensor:
    """Cross-entropy on the nodes whose `s` is known, where group j must win by Δ_j = C / n_j^(1/4).

    `z` is the logit of group 1. C is set so that the rarer group's Δ is `margin`; 0 gives plain cross-entropy.
    """
    n_0, n_1 = (s == 0).sum(-1, keepdim=True), (s == 1).sum(-1, keepdim=True)
    delta = margin * (torch.minimum(n_0, n_1) / torch.where(s == 1, n_1, n_0)) ** 0.25
    lead = z * (2 * s - 1)  # z_j - z_(1-j), for the true group j
    return (softplus(delta - lead) * (s != UNKNOWN)).sum(-1) / (n_0 + n_1)[..., 0]


def bias_loss(a: Tensor, w: Tensor) -> Tensor:
    """L_bias = E[log f(h) | ŝ = 1] + E[log(1 - f(h)) | ŝ = 0], where f(h) = σ(a) is the adversary's guess.

    Each node is in group 1 with the weight `w`, and in group 0 with the rest, so that the imputer gets a gradient.
    This is a log-likelihood: -log 4 when h says nothing of the group, and 0 when it gives the group away.
    """
    ones, zeros = (part / part.sum(-1, keepdim=True).clamp(min=1e-6) for part in (w, 1 - w))
    return (logsigmoid(a) * (ones + zeros) - a * zeros).sum(-1)  # as log(1 - σ(a)) = log σ(a) - a


def covariance(w: Tensor, logit: Tensor) -> Tensor:
    """FairGNN's extra penalty: |cov(ŝ, ŷ)|."""
    return ((w - w.mean(-1, keepdim=True)) * logit.sigmoid()).mean(-1).abs()
