"""Evolving bodies, with a controller that is frozen, fine-tuned afresh each generation, or learned as they evolve."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from iclr26lib.conventions import check_counts, progress_bar
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.morphology.bodies import Archive
from iclr26lib.papers.morphology.controller import Controller
from iclr26lib.papers.morphology.learning import Learner, Recipe, cosine
from iclr26lib.papers.morphology.simulation import Trial, evaluate, placed
from iclr26lib.papers.morphology.worlds import Worlds

VARIATIONS = ("both", "mutation", "random")
GRADIENT_COST = 3  # a rollout with its gradient counts as so many without


@dataclass(frozen=True)
class Mode:
    """How many `updates` the controller gets in a generation, and whether it is then `reset`, with its optimiser.

    Two controls: `variation` "random" draws new bodies in place of children, and without `select`, survival is luck.
    """

    updates: int = 0
    reset: bool = False
    recipe: Recipe = field(default_factory=Recipe)
    variation: str = "both"
    select: bool = True


ZERO_SHOT = Mode()
FEW_SHOT = Mode(60, reset=True, recipe=Recipe(cosine(3.5e-4, 3.5e-5, 100)))
SIMULTANEOUS = Mode(2)  # give it an untrained controller


@dataclass(frozen=True, eq=False)
class Evolution:
    """Row 0 is the founders. Each generation's survivors are sorted, best first. Without selection, losses are 0."""

    bodies: np.ndarray  # (generations + 1, population, *grid)
    loss: np.ndarray  # (generations + 1, population), in the worlds that selection used
    cost: np.ndarray  # (generations + 1,): rollouts so far
    crosses: np.ndarray  # (children of crossover, 4): the generation, the child's loss, and its two parents'
    weights: dict[int, dict[str, Tensor]]  # the controller, at the last generation and any that were asked for


def breed(
    parents: np.ndarray, archive: Archive, rng: np.random.Generator, variation: str = "both"
) -> tuple[np.ndarray, np.ndarray]:
    """As many children as parents, and the rows of each one's two parents. A quarter are mutants, which have one."""
    order = rng.permutation(len(parents))
    if variation == "random":
        return archive.draw(len(parents), rng), np.stack([order, order], 1)
    alone, pool = np.split(order, [len(order) if variation == "mutation" else len(order) // 4])
    children, pairs, mates = [archive.mutate(parents[i], rng) for i in alone], [(i, i) for i in alone], parents[pool]
    for _ in pool:
        child, (i, j) = archive.cross(mates, rng)
        children.append(child)
        pairs.append((pool[i], pool[j]))
    return np.stack(children), np.array(pairs)


def evolve(
    brain: Controller,
    founders: Iterable[ArrayLike],
    worlds: Worlds,
    trial: Trial,
    generations: int,
    mode: Mode = ZERO_SHOT,
    *,
    archive: Archive | None = None,
    keep: Iterable[int] = (),
    seed: int = 0,
    progress: bool = False,
) -> Evolution:
    """Keep the better half of parents and children. No child is in `archive`. Neither it nor `brain` is changed."""
    check_counts(generations=generations)
    if mode.variation not in VARIATIONS:
        raise unknown("variation", mode.variation, VARIATIONS)
    if (count := len(parents := placed(founders, brain.grid))) < 2 or mode.updates < 0:
        raise InputError("Evolution needs two founders or more, and a number of updates from 0")
    # A stream of its own: one that had drawn the archive's bodies would propose the very same ones again.
    seen, rng, keep = Archive(brain.grid, parents), np.random.default_rng([seed, 144]), {*keep, generations}
    seen.known |= archive.known if archive else {}
    learner = Learner(copy.deepcopy(brain), trial, mode.recipe, rng)

    def fitness(bodies: np.ndarray) -> np.ndarray:
        return evaluate(learner.brain, bodies, worlds, trial).mean(1) if mode.select else np.zeros(len(bodies))

    loss, crosses, weights = fitness(parents), [], {0: copy.deepcopy(brain.state_dict())} if 0 in keep else {}
    history = [(parents[loss.argsort()], np.sort(loss))]
    for generation in progress_bar(range(1, generations + 1), "Evolving", progress):
        children, pairs = breed(parents, seen, rng, mode.variation)
        everyone = np.concatenate([parents, children])
        if mode.reset:
            learner = Learner(copy.deepcopy(brain), trial, mode.recipe, rng)
        for update in range(mode.updates):  # two updates make one pass over parents and children
            if update % 2 == 0:
                halves = rng.permutation(everyone).reshape(2, *parents.shape)
            learner.update(halves[update % 2])
        loss = fitness(everyone) if mode.updates else np.concatenate([loss, fitness(children)])
        crosses += [
            (generation, child, loss[i], loss[j]) for child, (i, j) in zip(loss[count:], pairs, strict=True) if i != j
        ]
        best = (loss.argsort(kind="stable") if mode.select else rng.permutation(2 * count))[:count]
        history.append((parents := everyone[best], loss := loss[best]))
        if generation in keep:
            weights[generation] = copy.deepcopy(learner.brain.state_dict())
    scored = count * len(worlds) * mode.select
    each = count * mode.updates * GRADIENT_COST + scored * (2 if mode.updates else 1)
    bodies, losses = map(np.stack, zip(*history, strict=True))
    return Evolution(bodies, losses, scored + each * np.arange(generations + 1), np.reshape(crosses, (-1, 4)), weights)
