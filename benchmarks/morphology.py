"""A rollout and its gradient for given actions, beside the same physics in Taichi, in Warp and under torch.compile."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import iclr26lib.papers.morphology as mp
from benchmarks.springs_taichi import in_taichi
from benchmarks.springs_warp import in_warp
from benchmarks.timing import Row, compare
from iclr26lib.kernels.springs import advance, plain_step

_compiled_step = torch.compile(plain_step)


def compiled(x: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    for _ in range(rest[-1]):
        x, v = _compiled_step(x, v, *rest[:-1])
    return x, v


def disagreement(has_spring: Tensor, *results: list[Any]) -> float:
    """The greater of the mean gap in metres, and 1 less the cosine of the gradients, each in its own layout."""
    alike = [(x, torch.stack(g)[:, has_spring] if isinstance(g, tuple) else g) for x, g in results]
    (x, g), (y, h) = ([one.cpu().flatten() for one in pair] for pair in alike)
    return max((x - y).abs().mean().item(), 1 - torch.cosine_similarity(g, h, dim=0).item())


def measure(device: torch.device, grid: tuple[int, int, int], count: int, steps: int, hold: int) -> list[Row]:
    rng, brain = np.random.default_rng(0), mp.Controller(grid, 64, 2).to(device)
    bodies, worlds = mp.Archive(grid).draw(20 * count, rng)[-count:], mp.random_worlds(count, rng)
    with torch.no_grad():
        done = mp.simulate(brain, bodies, worlds, mp.Trial(steps, hold))
    actions, terrain, mesh = torch.stack(done.actions), worlds.terrain.to(done.light), done.mesh

    leaves = [action.clone().requires_grad_() for action in done.actions]  # one for each call of a controller

    def in_torch(move: Any) -> list[Any]:
        x, v = done.x[0].clone().requires_grad_(), torch.zeros_like(done.x[0], requires_grad=True)
        for action in leaves:
            x, v = move(x, v, action, mesh, terrain, mp.Physics(), hold)
        gradients = torch.autograd.grad((x := x[mesh.has_mass])[:, 0].sum(), leaves)
        return [x.detach(), gradients]

    given = done.x[0], actions, mesh, terrain, hold
    peers: dict[str, Any] = {
        "Taichi": in_taichi(*given),
        "Warp": in_warp(*given),
        "baseline: torch.compile": partial(in_torch, compiled),
    }
    size = f"{count} bodies of {mesh.counts[:, 1].float().mean():.0f} springs, {steps} steps, {hold} to an action"
    return compare(
        "a rollout and its gradient",
        size,
        partial(in_torch, advance),
        peers,
        tolerance=0.02,
        error=partial(disagreement, mesh.has_spring),
    )


def rows(device: torch.device) -> list[Row]:
    return measure(device, (4, 4, 2), 16, 1000, 8) + measure(device, (6, 6, 4), 128, 250, 1)
