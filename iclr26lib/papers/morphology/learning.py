"""Training the controller by gradient descent through the simulator."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from iclr26lib.conventions import check_counts, progress_bar
from iclr26lib.errors import InputError
from iclr26lib.papers.morphology.controller import Controller
from iclr26lib.papers.morphology.simulation import Trial, placed, run
from iclr26lib.papers.morphology.worlds import random_worlds


def cosine(high: float, low: float, length: int) -> Callable[[int], float]:
    """A learning rate that falls from `high` to `low` over so many updates, and stays there."""
    return lambda update: low + (high - low) * (1 + math.cos(math.pi * min(1, update / length))) / 2


def restarts(update: int) -> float:
    """The authors' learning rate: cycle j lasts 10 × 2ʲ updates, and falls from 0.003 × 0.65ʲ."""
    j = (update // 10 + 1).bit_length() - 1
    return cosine(3e-3 * 0.65**j, 1e-5, 10 * 2**j)(update - 10 * (2**j - 1))


@dataclass(frozen=True)
class Recipe:
    """The learning rate at each update, and Adam's coupled weight decay. The defaults are the authors'."""

    rate: Callable[[int], float] = restarts
    weight_decay: float = 5e-3


class Learner:
    """Adam on one controller. Every rollout that it learns from is in a new world."""

    def __init__(self, brain: Controller, trial: Trial, recipe: Recipe, rng: np.random.Generator) -> None:
        self.brain, self.trial, self.recipe, self.rng, self.updates = brain, trial, recipe, rng, 0
        self.adam = torch.optim.Adam(brain.parameters(), weight_decay=recipe.weight_decay, fused=True)

    def update(self, bodies: np.ndarray) -> float:
        """One step on these placed bodies. Returns their mean loss."""
        self.adam.zero_grad()
        with torch.enable_grad():
            loss = run(self.brain, bodies, random_worlds(len(bodies), self.rng), self.trial).loss.mean()
            loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self.brain.parameters(), 1.0).isfinite():
            raise InputError(f"The simulation's gradient diverged at update {self.updates}. Lower dt, k or steps.")
        self.adam.param_groups[0]["lr"], self.updates = self.recipe.rate(self.updates), self.updates + 1
        self.adam.step()
        return loss.item()


def pretrain(
    brain: Controller,
    bodies: Iterable[ArrayLike],
    trial: Trial,
    *,
    batch_size: int = 32,
    recipe: Recipe | None = None,
    seed: int = 0,
    progress: bool = False,
) -> np.ndarray:
    """Train `brain` in place, in one pass over `bodies`, in order. Returns each update's loss."""
    check_counts(batch_size=batch_size)
    learner, found = Learner(brain, trial, recipe or Recipe(), np.random.default_rng(seed)), placed(bodies, brain.grid)
    starts = progress_bar(range(0, len(found), batch_size), "Pretraining", progress)
    return np.array([learner.update(found[start : start + batch_size]) for start in starts])
