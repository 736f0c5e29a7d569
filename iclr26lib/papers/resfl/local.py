"""The clients' side of a round: an epoch of training, and the two numbers that each reports."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from iclr26lib.conventions import evaluating, generator
from iclr26lib.data.people import Examples
from iclr26lib.fairness import group_means
from iclr26lib.papers.resfl.adversary import adversary_loss, new_adversary, reverse, shares, standardised
from iclr26lib.papers.resfl.clients import Client
from iclr26lib.papers.resfl.copies import Copies, MakeOptimiser, Weights
from iclr26lib.papers.resfl.evidence import disparity
from iclr26lib.papers.resfl.privacy import calibrate, clipped_sum
from iclr26lib.papers.resfl.strategies import DPSGD, RESFL, Strategy
from iclr26lib.papers.resfl.tasks import NUMBERS_AT_ONCE, Task

ADVERSARY_LR = 1e-2


class Reports(NamedTuple):
    """From each client's own examples."""

    ufm: Tensor  # (clients, runs)
    utility: Tensor  # (clients, runs)
    rates: Tensor  # (clients, runs, groups) true-positive rates
    positives: Tensor  # (clients, runs, groups) the counts behind them


def adversary_of(strategy: Strategy) -> tuple[int, bool] | None:
    """Its steps for each batch and whether its input is standardised, if the strategy has an adversary."""
    has_one = isinstance(strategy, RESFL) and strategy.lambda_priv > 0
    return (strategy.adversary_steps, strategy.standardise) if has_one else None  # type: ignore[union-attr]


class Clients:
    """Every client's model, optimiser and adversary, for several strategies that have the same kind of adversary."""

    def __init__(
        self,
        model: Task,
        clients: Sequence[Client],
        strategies: Sequence[Strategy],
        batch_size: int,
        optimiser: MakeOptimiser,
        lr: float,
        seed: int,
    ) -> None:
        self.model, self.clients, self.strategies, self.rng = model, clients, strategies, generator(seed)
        self.secret = np.random.default_rng(getattr(strategies[0], "noise_seed", None))  # for DP-SGD
        self.shape = len(clients), len(strategies)
        self.groups = max(2, *(len(part.groups) for client in clients for part in (client.train, client.validation)))
        self.batch_size = min(batch_size, max(len(client.train) for client in clients))
        self.steps = [math.ceil(len(client.train) / self.batch_size) for client in clients]
        self.copies = Copies(model, *self.shape)
        self.theta = Weights(like := self.copies.start, *self.shape, optimiser, lr)
        phi = new_adversary(model.width, self.groups, seed + 1).to(like)
        self.phi = Weights(phi, *self.shape, torch.optim.Adam, ADVERSARY_LR)  # never sent, and kept between rounds

        self.data = []
        for client in clients:
            group = client.train.group.view(len(client.train), -1)
            self.data.append(
                (client.train.x.to(like), client.train.y, group, model.reweigh(client.train.y, group).to(like))
            )
        self.lambda_priv, fair, self.reweigh = (
            like.new_tensor([getattr(s, name, 0) for s in strategies])
            for name in ("lambda_priv", "lambda_fair", "reweigh")
        )
        self.uses_gap = [getattr(s, "uncertainty", "") == "gap" for s in strategies]
        self.lambda_gap = fair * like.new_tensor(self.uses_gap)
        self.lambda_evidential = fair - self.lambda_gap

    def _turns(self, step: int) -> list[list[int]]:
        """The clients who have that many batches in an epoch: all together if the model stacks well, or one by one."""
        busy = [i for i, steps in enumerate(self.steps) if step < steps]
        return [busy] if self.copies.stacked else [[i] for i in busy]

    def train(self) -> None:
        """One epoch each. The last batch is filled up from the start of the epoch."""
        epochs = []
        for columns, steps in zip(self.data, self.steps, strict=True):
            order = torch.randperm(len(columns[0]), generator=self.rng).to(columns[0].device)
            epochs.append(order.repeat(math.ceil(steps * self.batch_size / len(order))).split(self.batch_size))
        for step in range(max(self.steps)):
            for active in self._turns(step):
                batches = ([column.index_select(0, epochs[i][step]) for column in self.data[i]] for i in active)
                theta = self.theta.of(active)
                loss = self.loss(theta, active, *map(torch.stack, zip(*batches, strict=True)))
                self.theta.step(active, *torch.autograd.grad(loss, theta))

    def loss(self, theta: Tensor, active: list[int], x: Tensor, y: Tensor, group: Tensor, weight: Tensor) -> Tensor:
        """L_task + λ_fair L_unc + L_adv(R_λ(h)), summed over the copies, which share nothing."""
        shape = (*theta.shape[:2], self.batch_size)  # (clients, runs, batch)
        y, group = (column[:, None].expand(*shape, *column.shape[2:]) for column in (y, group))
        weight = 1 + self.reweigh[:, None, None] * (weight[:, None] - 1)
        output = tuple(part.flatten(0, 2) for part in self.copies(theta, active, x))
        seen = self.model.observe(output, *(column.flatten(0, 2) for column in (y, group, weight)))
        loss = (seen.task.view(shape) + self.lambda_evidential[:, None] * seen.uncertainty.view(shape)).mean(2).sum()
        if any(self.uses_gap):
            gap = disparity(seen.alpha.sum(2).view(group.shape), group, self.groups)
            loss = loss + (self.lambda_gap * gap.nan_to_num()).sum()
        if not (adversary := adversary_of(self.strategies[0])):
            return loss
        (steps, standardise), s = adversary, shares(group.reshape(shape[0] * shape[1], -1), self.groups).to(x)
        h = reverse(seen.features.reshape(*shape[:2], -1, self.model.width), self.lambda_priv[:, None, None])
        h = h.flatten(0, 1).transpose(1, 2).contiguous()
        h = standardised(h, s) if standardise else h
        for _ in range(steps):
            phi = self.phi.of(active)
            self.phi.step(active, *torch.autograd.grad(adversary_loss(phi.flatten(0, 1), h.detach(), s), phi))
        return loss + adversary_loss(self.phi.values[active].flatten(0, 1), h, s)

    def noise(self, strategy: DPSGD, rounds: int) -> list[tuple[float, float, float]]:
        """Each client's sampling rate, noise multiplier and ε."""
        rates = [min(1.0, self.batch_size / len(client.train)) for client in self.clients]
        return [
            (rate, *calibrate(strategy.epsilon, strategy.delta, rate, rounds * steps))
            for rate, steps in zip(rates, self.steps, strict=True)
        ]

    def train_privately(self, strategy: DPSGD, rounds: int) -> None:
        """One epoch each of DP-SGD. Every example is in every batch by its own coin, as the accountant assumes."""

        def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor, group: Tensor) -> Tensor:
            return self.model.observe(self.copies.run(weights, x), y, group, torch.ones_like(group).to(x)).task.sum()

        rates, multipliers, _ = zip(*self.noise(strategy, rounds), strict=True)
        for step in range(max(self.steps)):
            for active in self._turns(step):
                theta, counts = self.theta.values[active, 0], [len(self.data[i][0]) for i in active]
                coins = [self.secret.random(count) < rates[i] for i, count in zip(active, counts, strict=True)]
                drawn = pad_sequence([torch.from_numpy(np.flatnonzero(own)) for own in coins], True, -1).to(
                    theta.device
                )
                batches = ([column[rows] for column in self.data[i][:3]] for i, rows in zip(active, drawn, strict=True))
                columns = map(torch.stack, zip(*batches, strict=True))
                total = clipped_sum(loss, self.copies.named(theta), tuple(columns), drawn >= 0, strategy.clip)
                for own, i, count in zip(total, active, counts, strict=True):
                    own += torch.from_numpy(self.secret.normal(0, multipliers[i] * strategy.clip, len(own))).to(own)
                    own /= rates[i] * count  # the expected size of a batch, since the real one is private
                self.theta.step(active, total[:, None])

    def report(self, parts: Sequence[Examples]) -> Reports:
        """What each client's present model does on that client's own one of `parts`."""
        rows = []
        with evaluating(self.model):
            for i, own in enumerate(parts):
                x, y = own.x.to(self.copies.start), own.y
                group, theta = own.group.view(len(y), -1), self.theta.values[i : i + 1]
                pieces = [
                    self.copies(theta, [i], some[None]) for some in x.split(max(1, NUMBERS_AT_ONCE // x[0].numel()))
                ]
                for output in zip(*(torch.cat(part, 2)[0] for part in zip(*pieces, strict=True)), strict=True):
                    alpha = self.model.observe(output, y, group, torch.ones_like(group)).alpha
                    _, utility, found, counted = self.model.score(output, y, group)
                    rates = group_means(found.flatten().float(), counted.flatten(), self.groups)
                    positives = (counted.flatten() + 1).bincount(minlength=self.groups + 1)[1:]
                    rows.append((disparity(alpha.sum(2), group, self.groups), utility, rates, positives))
        return Reports(
            *(torch.stack(column).cpu().float().unflatten(0, self.shape) for column in zip(*rows, strict=True))
        )
