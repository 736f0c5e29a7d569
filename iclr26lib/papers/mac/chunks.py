"""Samples of n actions in a row from one episode, with their rewards and hindsight goals."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from iclr26lib.conventions import check_counts
from iclr26lib.data.episodes import Episodes


class Batch(NamedTuple):
    s: Tensor  # (rows, state)
    a: Tensor  # (rows, n × action), in time order
    after: Tensor  # s_{t+n}
    goal: Tensor  # for values and success. With one task, it has no columns.
    policy_goal: Tensor
    reward: Tensor  # (rows,)
    mask: Tensor  # 0 if the chunk reaches `goal`, and else 1


class Chunks:
    """Every chunk of `episodes`. Indexing draws goals from torch's global stream, which training seeds."""

    def __init__(
        self, episodes: Episodes, n: int, gamma: float, near: float = 0.0, device: torch.device | str = "cpu"
    ) -> None:
        check_counts(chunk=n)
        self.n, self.gamma, self.starts, self.last = n, gamma, episodes.starts(n).to(device), episodes.last.to(device)
        self.states, self.actions = episodes.observations.to(device), episodes.actions.to(device)
        self.rewards = None if episodes.rewards is None else episodes.rewards.to(device)
        self.goals, self.near = episodes.goals.to(device), near

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Tensor) -> Batch:
        t = self.starts[rows]
        ahead, last = torch.arange(self.n, device=t.device), self.last[t]
        seen = self.states[t], self.actions[t[:, None] + ahead].flatten(1), self.states[t + self.n]
        if self.rewards is not None:  # the authors' code takes the mean, and never ends an episode
            reward = (self.rewards[t[:, None] + ahead] * self.gamma**ahead).mean(1)
            return Batch(*seen, seen[0][:, :0], seen[0][:, :0], reward, torch.ones_like(reward))
        kind, u, v = torch.rand(3, len(t)).to(t.device)
        anywhere = torch.randint(len(self.goals), (len(t),)).to(t.device)
        later = t + 1 + (u * (last - t)).long()
        j = torch.where(kind < 0.2, t, later.minimum(last).where(kind < 0.7, anywhere))
        soon = (t + 1 + ((1 - u).log() / math.log(self.gamma)).long()).minimum(last)  # a geometric number of steps on
        missed = (j < t) | (j >= t + self.n)  # the paper decides success by the row, which needs no distance
        if self.near:
            missed &= (self.goals[t[:, None] + ahead] - self.goals[j, None]).norm(dim=2).amin(1) > self.near
        mask = missed.float()
        return Batch(*seen, self.goals[j], self.goals[soon.where(v < 0.5, anywhere)], -mask, mask)
