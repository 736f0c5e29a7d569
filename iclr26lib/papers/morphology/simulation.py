"""A rollout: sense, act and step, a thousand times, with gradients through all of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from iclr26lib.conventions import check_counts, evaluating
from iclr26lib.errors import InputError
from iclr26lib.kernels.springs import Mesh, Physics, advance, ground
from iclr26lib.papers.morphology.bodies import Grid, place
from iclr26lib.papers.morphology.controller import Controller, clocks, sense
from iclr26lib.papers.morphology.worlds import Worlds


def phototaxis(start: Tensor, end: Tensor, light: Tensor) -> Tensor:
    """d₁ / d₀, the final over the first distance to the light, seen from above. 1 means no progress."""
    return (end - light)[:, :2].norm(dim=1) / ((start - light)[:, :2].norm(dim=1) + 1e-8)


@dataclass(frozen=True)
class Trial:
    """How a body is tried. Each action is held for `hold` steps: the paper's 1 is the slowest.

    `loss` takes the mean position of the masses at the start and at the end, and the light: each is (bodies, 3).
    """

    steps: int = 1000
    hold: int = 1
    physics: Physics = field(default_factory=Physics)
    loss: Callable[[Tensor, Tensor, Tensor], Tensor] = phototaxis

    def __post_init__(self) -> None:
        check_counts(steps=self.steps, hold=self.hold)


@dataclass(frozen=True, eq=False)
class Rollout:
    loss: Tensor  # (bodies,)
    mesh: Mesh
    light: Tensor  # (bodies, 3)
    x: list[Tensor]  # (bodies, masses, 3): if recorded, before each action and at the end
    actions: list[Tensor]  # (bodies, springs)


def placed(bodies: Iterable[ArrayLike], grid: Grid) -> np.ndarray:
    """Several bodies, each checked and placed: (bodies, *grid)."""
    found = []
    for number, body in enumerate(bodies):
        try:
            found.append(place(body, grid))
        except InputError as error:
            raise InputError(f"Body {number}: {error}") from error
    if not found:
        raise InputError("Expected a list of one or more bodies")
    return np.stack(found)


def run(brain: Controller, bodies: np.ndarray, worlds: Worlds, trial: Trial, record: bool = False) -> Rollout:
    """`simulate`, for bodies that are already placed."""
    like, physics = next(brain.parameters()), trial.physics
    mesh, masses, springs = brain.lattice.build(bodies, like)
    terrain, present, points = worlds.terrain.to(like), mesh.has_mass.to(like), brain.lattice.points.to(like)
    xy = worlds.light.to(like) + physics.side / 2
    light = torch.cat([xy, ground(terrain, xy[:, None], physics.side)], 1)

    def centre(x: Tensor) -> Tensor:
        return (x * present[..., None]).sum(1) / present.sum(1, keepdim=True)

    # The lattice is centred on the terrain, and lifted until the body's lowest layer is clear of the ground.
    x = points[masses]
    x[..., :2] += physics.side / 2 - points[:, :2].mean(0)
    under = ground(terrain, x[..., :2], physics.side).where(mesh.has_mass & (x[..., 2] == 0), -torch.inf)
    x[..., 2] += under.amax(1, keepdim=True)
    v, start, times = torch.zeros_like(x), centre(x), range(0, trial.steps, trial.hold)
    if (worlds.light.abs() > physics.side / 2).any() or ((start - light)[:, :2].norm(dim=1) < 1e-3).any():
        raise InputError(f"A light must be within {physics.side / 2} m of the middle, and not just where a body starts")
    frames, actions = [x] * record, []
    for t, clock in zip(times, clocks(physics.dt * like.new_tensor(times)), strict=True):
        action = brain(sense(x, light[:, None], present), clock, masses, springs)
        x, v = advance(x, v, action, mesh, terrain, physics, min(trial.hold, trial.steps - t))
        frames += [x] * record
        actions += [action] * record
    if (loss := trial.loss(start, centre(x), light)).shape != (len(x),):
        raise InputError(f"A trial's loss must give one number for each body; got the shape {tuple(loss.shape)}")
    if not ((x - centre(x)[:, None]) * present[..., None]).abs().max() < 10 * points.max() or not loss.isfinite().all():
        raise InputError(
            "The simulation diverged: a body flew apart, or its loss is not finite. Lower dt or k, "
            "and check the controller's weights for NaN."
        )
    return Rollout(loss, mesh, light, frames, actions)


def simulate(brain: Controller, bodies: Iterable[ArrayLike], worlds: Worlds, trial: Trial) -> Rollout:
    """Each body in its own world, with every position recorded. The loss is differentiable in the controller."""
    if len(found := placed(bodies, brain.grid)) != len(worlds):
        raise InputError(f"Each body needs one world; got {len(found)} bodies and {len(worlds)} worlds")
    return run(brain, found, worlds, trial, record=True)


def evaluate(brain: Controller, bodies: Iterable[ArrayLike], worlds: Worlds, trial: Trial) -> np.ndarray:
    """The loss of every body in every world, (bodies, worlds), with no training."""
    found, at_once = placed(bodies, brain.grid), 512 if next(brain.parameters()).is_cpu else 4096
    world, body = np.divmod(np.arange(len(found) * len(worlds)), len(found))  # so that each core gets every size
    parts = [slice(start, start + at_once) for start in range(0, len(body), at_once)]
    with evaluating(brain):
        losses = [run(brain, found[body[part]], worlds[world[part]], trial).loss for part in parts]
    return torch.cat(losses).view(len(worlds), -1).T.cpu().numpy()
