"""The three components as one policy, and its trial in closed loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from iclr26lib.data.demonstrations import Demo
from iclr26lib.data.table_tasks import Attempt
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.clap.coarse import Decision
from iclr26lib.papers.clap.fine import Refiner
from iclr26lib.papers.clap.planning import MOST_STEPS, Plan
from iclr26lib.papers.clap.views import Cube

PROGRESS = ("predicted", "counted", "told")


class Planner(Protocol):
    """Round 1. A plan that cannot be made is empty."""

    def plan(self, tasks: Sequence[str]) -> list[Plan]: ...


class Pointer(Protocol):
    """Round 2, for clouds in the cube's units. `last` is -1 at the start. An answer that cannot be read is None."""

    def decide(self, clouds: Sequence[Tensor], plans: Sequence[Plan], last: Sequence[int]) -> list[Decision | None]: ...


class Move(NamedTuple):
    """In metres."""

    step: int
    sentence: str
    objects: np.ndarray
    keypoint: np.ndarray
    action: np.ndarray  # x, y, z, yaw in degrees, and 1 for open


@dataclass(frozen=True)
class Policy:
    cube: Cube
    planner: Planner
    pointer: Pointer
    refiner: Refiner

    def moves(self, clouds: Sequence[np.ndarray], plans: Sequence[Plan], last: Sequence[int]) -> list[Move | None]:
        """The next move in each scene: (points, 6), in metres, with colours from 0 to 1."""
        if not 0 < len(clouds) == len(plans) == len(last) or any(isinstance(plan, str) for plan in plans):
            raise InputError("Each of one or more scenes needs a plan, as a tuple of sentences, and a last step")
        if not all(plan and -1 <= k < len(plan) for plan, k in zip(plans, last, strict=True)):
            raise InputError("A plan needs one step or more, and its last step must be one of them, or -1")
        points, found = [self.cube.points(cloud) for cloud in clouds], list[Move | None]([None] * len(clouds))
        if decided := {i: one for i, one in enumerate(self.pointer.decide(points, plans, last)) if one}:
            sentences, keypoints = (
                [plans[i][one.step] for i, one in decided.items()],
                [one.keypoint for one in decided.values()],
            )
            poses = self.refiner.act([points[i] for i in decided], torch.stack(keypoints), sentences)[0]
            for (i, one), sentence, pose in zip(decided.items(), sentences, poses, strict=True):
                action = np.r_[self.cube.metres(pose[:3]), pose[3:].numpy()]
                found[i] = Move(
                    one.step, sentence, self.cube.metres(one.objects), self.cube.metres(one.keypoint), action
                )
        return found


@dataclass(eq=False)
class Episode:
    """What happened in one attempt. If they were asked for, `clouds` are the scenes before each move and at the end."""

    task: str
    plan: Plan
    moves: list[Move] = field(default_factory=list)
    clouds: list[np.ndarray] = field(default_factory=list)
    succeeded: bool = False


def play(
    policy: Policy, attempts: Sequence[Attempt], progress: str = "predicted", record: bool = False
) -> list[Episode]:
    """Run the attempts side by side, each until it succeeds or has made 25 moves.

    Two controls take the choice of step away. "counted" goes to the next after every move, and "told" after every
    move that neither stopped short nor missed what it should grasp or press. Both repeat the last step.
    """
    if progress not in PROGRESS:
        raise unknown("kind of progress", progress, PROGRESS)
    tasks = [attempt.task for attempt in attempts]
    episodes = [Episode(*pair) for pair in zip(tasks, policy.planner.plan(tasks), strict=True)]
    going = [(attempt, episode) for attempt, episode in zip(attempts, episodes, strict=True) if episode.plan]
    while going:
        clouds, plans = [attempt.table.cloud() for attempt, _ in going], [episode.plan for _, episode in going]
        last, due = [episode.moves[-1].step if episode.moves else -1 for _, episode in going], [0] * len(going)
        if progress != "predicted":
            due = [min(a.finished if progress == "told" else len(e.moves), len(e.plan) - 1) for a, e in going]
            plans, last = [plan[k : k + 1] for plan, k in zip(plans, due, strict=True)], [-1] * len(going)
        still = []
        for (attempt, episode), cloud, k, move in zip(
            going, clouds, due, policy.moves(clouds, plans, last), strict=True
        ):
            episode.clouds += [cloud] * record
            if move:
                attempt.act(move.action)
                episode.moves.append(move._replace(step=k + move.step))
                episode.succeeded = attempt.succeeded
                if not episode.succeeded and len(episode.moves) < MOST_STEPS:
                    still.append((attempt, episode))
                elif record:
                    episode.clouds.append(attempt.table.cloud())
        going = still
    return episodes


class WholeSentence:
    """The baseline's planner. As in RVT-2, each move gets the whole task and the number of the key frame."""

    def plan(self, tasks: Sequence[str]) -> list[Plan]:
        return [tuple(f"{k + 1} {task}" for k in range(MOST_STEPS)) for task in tasks]

    def relabel(self, demos: Sequence[Demo]) -> list[Demo]:
        """The same demonstrations, without their steps' sentences."""
        return [replace(demo, plan=self.plan([demo.task])[0][: len(demo.plan)]) for demo in demos]
