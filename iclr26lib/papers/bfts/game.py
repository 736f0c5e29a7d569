"""The three-player game, and the baselines that leave a player out. Many runs are played at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data

from iclr26lib.conventions import evaluating
from iclr26lib.fairness import UNKNOWN
from iclr26lib.papers.bfts.losses import bias_loss, covariance, ldam_loss
from iclr26lib.papers.bfts.methods import BFtS, Debias, FairGNN, Method
from iclr26lib.papers.bfts.networks import Encoder, Encoders, GCNs, Neighbourhood, adversaries

ADVERSARY_STEPS = 3  # for each step of the others. With one, the final gap is mostly luck.


class Player:
    """A network and its optimiser. A step changes this player's weights, and nobody else's."""

    def __init__(self, network: nn.Module, lr: float) -> None:
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.Adam(self.weights, lr, weight_decay=1e-3, fused=True)

    def minimise(self, losses: Tensor, lr: float | None = None) -> None:
        """The runs share no weights, so the gradient of their sum is each run's own."""
        if lr is not None:
            self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.zero_grad()
        losses.sum().backward(inputs=self.weights)
        self.optimiser.step()


@dataclass(eq=False)
class Game:
    """One graph, and how its networks are made and trained."""

    graph: Data  # x, edge_index, and y and s with -1 wherever the learner may not look
    encoder: Encoder | None
    width: int
    epochs: int
    lr: float

    def three_players(self, methods: Sequence[BFtS], seeds: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The classifier's logits and the merged groups, each (runs, nodes)."""
        y, s = self.graph.y, self.graph.s
        alpha, beta, margin = (self._setting(methods, name) for name in ("alpha", "beta", "margin"))
        taught = s if (s != UNKNOWN).any() else y  # with no group known, the labels stand in
        f_class, f_imp = self._networks(seeds, 0), self._networks(seeds, 1)
        f_bias = self._adversaries(seeds, f_class.width)
        classifier, imputer, adversary = (Player(f, 2 * self.lr) for f in (f_class, f_imp, f_bias))
        for lr in self._rates():
            (h, logit), z = f_class(), f_imp.logits()
            w = self._merged(z)  # ŝ: s where it is known, and σ(z) elsewhere
            for _ in range(ADVERSARY_STEPS):
                adversary.minimise(-bias_loss(f_bias(h.detach())[:, 0], w.detach()))
            a = f_bias(h)[:, 0]
            imputer.minimise(ldam_loss(z, taught, margin[:, None]) - beta * bias_loss(a.detach(), w))
            classifier.minimise(ldam_loss(logit, y, 0) + alpha * bias_loss(a, w.detach()), lr)
        return _final(f_class), self._merged(_final(f_imp))

    def two_players(self, methods: Sequence[Debias | FairGNN], seeds: Sequence[int], w: Tensor) -> Tensor:
        """The classifier's logits, after a game against groups `w` that were imputed beforehand."""
        fairgnn, alpha = isinstance(methods[0], FairGNN), self._setting(methods, "alpha")
        weight, w = (self._setting(methods, "beta"), w) if fairgnn else (alpha, (w > 0.5).to(w))
        f_class = self._networks(seeds, 0)
        f_bias = self._adversaries(seeds, f_class.width, linear=fairgnn)
        classifier, adversary = Player(f_class, self.lr), Player(f_bias, 2 * self.lr)

        def likelihood(h: Tensor) -> Tensor:
            a = f_bias(h)[:, 0]
            return -binary_cross_entropy_with_logits(a, w, reduction="none").mean(-1) if fairgnn else bias_loss(a, w)

        for lr in self._rates():
            h, logit = f_class()
            for _ in range(ADVERSARY_STEPS):
                adversary.minimise(-likelihood(h.detach()))
            loss = ldam_loss(logit, self.graph.y, 0) + weight * likelihood(h)
            classifier.minimise(loss + alpha * covariance(w, logit) if fairgnn else loss, lr)
        return _final(f_class)

    def plain(self, seeds: Sequence[int]) -> Tensor:
        """The logits of a classifier that plays alone."""
        f_class = self._networks(seeds, 0)
        classifier = Player(f_class, self.lr)
        for lr in self._rates():
            classifier.minimise(ldam_loss(f_class.logits(), self.graph.y, 0), lr)
        return _final(f_class)

    def impute(self, seeds: Sequence[int]) -> Tensor:
        """The merged groups of an imputer that plays alone, with plain cross-entropy. 1/2 if no group is known."""
        s = self.graph.s
        if (s == UNKNOWN).all() or (s != UNKNOWN).all():
            return self._merged(self.graph.x.new_zeros(len(seeds), len(s)))
        f_imp = self._networks(seeds, 1)
        imputer = Player(f_imp, 2 * self.lr)
        for _ in range(self.epochs):
            imputer.minimise(ldam_loss(f_imp.logits(), s, 0))
        return self._merged(_final(f_imp))

    def _merged(self, z: Tensor) -> Tensor:
        return z.sigmoid().where(self.graph.s == UNKNOWN, self.graph.s)

    def _rates(self) -> list[float]:
        """The classifier's rate falls to 0, so that the game settles and does not end at a random point of a cycle."""
        return [self.lr * (1 - epoch / self.epochs) for epoch in range(self.epochs)]

    def _setting(self, methods: Sequence[Method], name: str) -> Tensor:
        return self.graph.x.new_tensor([getattr(method, name) for method in methods])

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.graph)

    def _networks(self, seeds: Sequence[int], role: int) -> GCNs | Encoders:
        own = [3 * seed + role for seed in seeds]  # so that no two players start alike
        if self.encoder is None:
            return GCNs(own, self._neighbourhood, self.width).to(self.graph.x)
        return Encoders(own, self.graph, self.encoder).to(self.graph.x)

    def _adversaries(self, seeds: Sequence[int], width: int, linear: bool = False) -> nn.Module:
        return adversaries([3 * seed + 2 for seed in seeds], width, linear).to(self.graph.x)


def _final(network: GCNs | Encoders) -> Tensor:
    with evaluating(network):
        return network.logits()
