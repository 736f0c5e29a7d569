"""OGBench's environments and published episodes, and a robot arm that plays with a cube."""

import warnings
from typing import Any

import numpy as np

from iclr26lib.conventions import check_counts
from iclr26lib.data.episodes import Episodes, read_episodes
from iclr26lib.data.registry import own_folder
from iclr26lib.errors import InputError
from iclr26lib.folders import cache_folder

HAND, CUBE = slice(12, 15), slice(19, 22)  # their positions in an observation of the arm, in tenths of a metre


def make_environment(name: str, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the lack of a display, which states do not need
        try:
            import gymnasium
            import ogbench  # noqa: F401  (it registers its environments)
        except ImportError as error:
            raise InputError("This needs the ogbench extra: pip install ogbench. Or use dataset=builtin.") from error
        return gymnasium.make(name, disable_env_checker=True, **options)


def published_episodes(name: str) -> Episodes:
    """One of OGBench's data sets, such as "cube-single-play-v0", by its own downloader. It publishes no checksum."""
    if (own := own_folder("ogbench_published")) and (own / f"{name}.npz").exists():
        return read_episodes(own / f"{name}.npz")
    make_environment("pointmaze-medium-v0")
    from ogbench.utils import DATASET_URL, download_datasets

    folder = cache_folder() / "data" / "ogbench_published"
    try:
        download_datasets([name], str(folder))
    except OSError as error:
        raise InputError(
            f"The download of {DATASET_URL}/{name}.npz failed. Put that file and {name}-val.npz in {folder}, "
            "or run with dataset=builtin."
        ) from error
    return read_episodes(folder / f"{name}.npz")


def _joined(rows: np.ndarray, actions: int) -> Episodes:
    """From (episodes, steps, observation and action)."""
    table, length = rows.reshape(-1, rows.shape[2]), rows.shape[1]
    return Episodes(table[:, :-actions], table[:, -actions:], np.arange(len(table)) % length == length - 1)


def cube_play(count: int, length: int = 1000, seed: int = 0) -> Episodes:
    """OGBench's UR5e arm moving one cube about, under its scripted policy, with the noise of its published data."""
    check_counts(count=count, length=length)
    env = make_environment(
        "cube-single-v0", mode="data_collection", terminate_at_goal=False, max_episode_steps=length + 1
    )
    from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

    oracle, rows, state = CubePlanOracle(env=env, noise=0.1, noise_smoothing=0.5), [], np.random.get_state()
    try:
        np.random.seed(seed)  # the script draws from NumPy's global stream
        for episode in range(count):
            oracle.reset(*(found := env.reset(seed=seed * count + episode)))
            observation, info = found
            for _ in range(length + 1):
                action = np.clip(oracle.select_action(observation, info), -1, 1)
                rows.append(np.concatenate([observation, action]))
                observation, *_, info = env.step(action)
                if oracle.done:
                    oracle.reset(*env.unwrapped.set_new_target(p_stack=0))
    finally:
        np.random.set_state(state)
    return _joined(np.reshape(rows, (count, length + 1, -1)), 5)


def builtin_play(count: int, length: int = 1000, seed: int = 0) -> Episodes:
    """A stand-in with no joints: a hand that lags behind its commands, and a cube that follows it once it is gripped.

    An observation is the hand's position, the cube's, the hand's velocity and its grip.
    """
    check_counts(count=count, length=length)
    rng, rows = np.random.default_rng(seed), []
    (hand, cube, target), velocity = rng.uniform([-1, -2, 0.2], [1, 2, 0.2], (3, count, 3)), np.zeros((count, 3))
    grip, held = np.zeros((count, 1)), np.zeros((count, 1), bool)
    for _ in range(length + 1):
        gap = np.where(held, target, cube) - hand
        there = np.linalg.norm(gap, axis=1, keepdims=True) < 0.2
        gap[:, 2] += np.linalg.norm(gap[:, :2], axis=1).clip(0, 1.2)  # it travels high
        actions = (np.hstack([1.5 * gap, 2.0 * (there ^ held) - 1]) + rng.normal(0, 0.15, (count, 4))).clip(-1, 1)
        rows.append(np.hstack([hand, cube, velocity, grip, actions]))
        velocity, grip = 0.6 * velocity + 0.06 * actions[:, :3], (grip + 0.15 * actions[:, 3:]).clip(0, 1)
        hand = np.maximum(hand + velocity, [-9, -9, 0.2])
        holds = (grip > 0.5) & (held | (np.linalg.norm(hand - cube, axis=1, keepdims=True) < 0.3))
        target = np.where(held & ~holds, rng.uniform([-1, -2, 0.2], [1, 2, 0.2], (count, 3)), target)
        cube, held = np.where(holds, hand, cube * [1, 1, 0] + [0, 0, 0.2]), holds
    return _joined(np.stack(rows, 1), 4)
