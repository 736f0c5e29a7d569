"""OGBench's medium point maze (Park et al., 2025), a stand-in with no simulator, and scripted episodes in both."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from iclr26lib.conventions import check_counts
from iclr26lib.data.episodes import Episodes
from iclr26lib.data.simulated import make_environment

_PLAN = "######## #..##..# #..#...# ##...### #..#...# #.#..#.# #...#..# ########"
WALLS = np.array([[cell == "#" for cell in row] for row in _PLAN.split()])  # indexed [y, x]
UNIT, RADIUS, SPEED, NEAR = 4.0, 0.7, 0.2, 1.0  # of a cell, the point, a step, and a goal
CENTRES = UNIT * (np.argwhere(~WALLS)[:, ::-1] - 1)
_CELLS = [(1, 1), (6, 6)], [(6, 1), (1, 6)], [(5, 3), (4, 2)], [(6, 5), (6, 1)], [(2, 6), (1, 1)]
TASKS = UNIT * (np.array(_CELLS)[..., ::-1] - 1)  # OGBench's five: (task, start or goal, xy)
Step = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from positions and actions, each (points, 2), to positions


def in_wall(xy: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(np.rint(xy / UNIT + 1).clip(0, len(WALLS) - 1).astype(int), -1, 0)
    return WALLS[y, x]


def builtin_step(xy: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """A square that moves along each axis in turn, unless a corner would enter a wall."""
    corners = RADIUS * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    for axis in np.eye(2):
        moved = xy + SPEED * actions * axis
        xy = np.where(in_wall(moved[:, None] + corners).any(1, keepdims=True), xy, moved)
    return xy


class OGBenchStep:
    """The real environment, in MuJoCo. A point has no momentum, so one simulator serves any number of them."""

    def __init__(self) -> None:
        self.env: Any = make_environment("pointmaze-medium-v0").unwrapped

    def __reduce__(self) -> tuple[Any, ...]:
        return OGBenchStep, ()

    def __call__(self, xy: np.ndarray, actions: np.ndarray) -> np.ndarray:
        after = np.empty(xy.shape)
        for row, start, action in zip(after, xy, actions, strict=True):
            self.env.data.qpos[:], self.env.data.qacc_warmstart[:] = start, 0
            row[:] = self.env.step(action)[0]
        return after


def scripted_episodes(step: Step, count: int, length: int = 1000, exploring: float = 0.5, seed: int = 0) -> Episodes:
    """By OGBench's two rules, with its noise of 0.5: *navigate* to one random cell after another, or *explore*.

    The share `exploring` of the episodes take a new random direction every ten steps, and so run into walls.
    """
    check_counts(count=count, length=length)
    rng, explores = np.random.default_rng(seed), np.arange(count) >= count * (1 - exploring)
    adjacent = np.abs(CENTRES[:, None] - CENTRES).sum(2) == UNIT
    before = shortest_path(adjacent, return_predecessors=True)[1]
    towards = np.where(before < 0, np.arange(len(CENTRES)), before)  # [goal, cell]: the next cell on the way
    start, goal = rng.integers(len(CENTRES), size=(2, count))
    xy, rows = CENTRES[start] + rng.uniform(-1, 1, (count, 2)), []
    for t in range(length + 1):
        if t % 10 == 0:
            wander = rng.normal(size=(count, 2))
        distances = np.linalg.norm(xy[:, None] - CENTRES, axis=2)
        goal = np.where(distances[np.arange(count), goal] < NEAR, rng.integers(len(CENTRES), size=count), goal)
        way = np.where(explores[:, None], wander, CENTRES[towards[goal, distances.argmin(1)]] - xy)
        actions = (way / (np.linalg.norm(way, axis=1, keepdims=True) + 1e-6) + rng.normal(0, 0.5, xy.shape)).clip(-1, 1)
        rows.append(np.hstack([xy, actions]))
        xy = step(xy, actions)
    table = np.stack(rows, 1).reshape(-1, 4)
    return Episodes(table[:, :2], table[:, 2:], np.arange(len(table)) % (length + 1) == length)


def attempt(
    step: Step, policy: Callable[[np.ndarray, np.ndarray], Any], each: int, limit: int = 1000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Try every task `each` times. `policy(positions, goals)` gives actions (points, steps, 2), which are all taken.

    Returns the paths, (tasks, each, limit + 1, 2), and the steps that each took, or infinity if it failed.
    """
    check_counts(each=each, limit=limit)
    xy, goals = TASKS.repeat(each, 0).swapaxes(0, 1)
    xy = xy + np.random.default_rng(seed).uniform(-1, 1, xy.shape)
    paths, steps, plan = [xy.copy()], np.full(len(xy), np.inf), np.zeros((len(xy), 0, 2))
    while len(paths) <= limit and (going := np.isinf(steps)).any():
        if not plan.shape[1]:
            chosen = np.asarray(policy(xy[going], goals[going]))
            plan = np.zeros((len(xy), *chosen.shape[1:]))
            plan[going] = chosen.clip(-1, 1)
        xy[going], plan = step(xy[going], plan[going, 0]), plan[:, 1:]
        steps[going & (np.linalg.norm(xy - goals, axis=1) <= NEAR)] = len(paths)
        paths.append(xy.copy())
    paths += [xy] * (limit + 1 - len(paths))
    return np.stack(paths, 1).reshape(len(TASKS), each, -1, 2), steps.reshape(len(TASKS), each)
