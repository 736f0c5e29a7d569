"""Recorded episodes of control, end to end, as OGBench stores them."""

from pathlib import Path

import torch
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.data.arrays import read_arrays
from iclr26lib.errors import InputError


def _column(values: Array, name: str, count: int) -> Tensor:
    if (column := as_tensor(values, name)).shape not in ((count,), (count, 1)):
        raise InputError(f"{name} must have one number for each of the {count} rows; got {tuple(column.shape)}")
    return column.detach().flatten().float().cpu()


def _table(values: Array, name: str, count: int | None = None) -> Tensor:
    if (table := as_tensor(values, name)).ndim not in (1, 2) or not table.numel() or count not in (None, len(table)):
        raise InputError(f"{name} must be ({count or 'rows'}, numbers), and not empty; got {tuple(table.shape)}")
    return table.detach().reshape(len(table), -1).float().cpu()


class Episodes:
    """Row t holds a state, and the action that was taken from it. `terminals` marks each episode's last row.

    That row's action leads nowhere, and is not used. With `rewards` there is one task. Without, the task is to reach
    a goal, and `goals` describes each row as one: by default, by its whole observation.
    """

    def __init__(
        self,
        observations: Array,
        actions: Array,
        terminals: Array,
        rewards: Array | None = None,
        goals: Array | None = None,
    ) -> None:
        self.observations = _table(observations, "observations")
        self.actions, ends = _table(actions, "actions", len(self)), _column(terminals, "terminals", len(self))
        self.rewards = None if rewards is None else _column(rewards, "rewards", len(self))
        self.goals = self.observations if goals is None else _table(goals, "goals", len(self))
        if rewards is not None and goals is not None:
            raise InputError("Give rewards, for one task, or goals, but not both")
        if (largest := self.actions.abs().max()) > 1 + 1e-4:
            raise InputError(f"actions must be scaled to lie from -1 to 1, and these reach {largest:.3g}")
        if ((ends != 0) & (ends != 1)).any():
            raise InputError("terminals must be 0 or 1: 1 on the last row of each episode")
        self.terminals = ends.bool()
        self.terminals[-1] = True
        if (r := self.rewards) is not None and len(r[~self.terminals].unique()) == 1 < len(r.unique()):
            raise InputError(
                "Only the last rows of episodes have a reward of their own, and those rows start no step. "
                "End each episode with one more row, for the state that its last action led to."
            )
        number = self.terminals.cumsum(0) - self.terminals.long()
        self.last = self.terminals.nonzero()[:, 0][number]  # for each row, the last row of its episode

    def __len__(self) -> int:
        return len(self.observations)

    def starts(self, steps: int) -> Tensor:
        """The rows from which so many steps stay inside one episode."""
        left = self.last - torch.arange(len(self))
        if left.max() < steps:
            raise InputError(f"No episode is long enough for {steps} steps: the longest has {left.max()}")
        return (left >= steps).nonzero()[:, 0]

    def split(self, share: float = 0.1) -> tuple["Episodes", "Episodes"]:
        """All but the last episodes, and those: about `share` of them, and at least one."""
        if len(ends := self.last.unique()) < 2 or not 0 < share < 1:
            raise InputError("Holding out needs two episodes or more, marked by terminals, and a share from 0 to 1")
        cut = int(ends[-1 - min(len(ends) - 1, max(1, round(share * len(ends))))]) + 1
        return self._rows(slice(cut)), self._rows(slice(cut, None))

    def _rows(self, rows: slice) -> "Episodes":
        task = (None, self.goals[rows]) if self.rewards is None else (self.rewards[rows], None)
        return Episodes(self.observations[rows], self.actions[rows], self.terminals[rows], *task)


def read_episodes(path: str | Path) -> Episodes:
    """An .npz file with `observations`, `actions` and `terminals`, and perhaps `rewards` or `goals`.

    D4RL's `timeouts` end an episode too. OGBench's compact form marks two last rows, so its `valids` is used instead.
    """
    extra = "rewards", "goals", "oracle_reps", "timeouts", "valids"
    found = read_arrays(path, "observations", "actions", "terminals", optional=extra)
    ends = found["valids"] == 0 if "valids" in found else found["terminals"]
    try:
        if "timeouts" in found:
            ends = (
                _column(ends, "terminals", len(ends)).maximum(_column(found["timeouts"], "timeouts", len(ends))).numpy()
            )
        goals = found.get("goals", found.get("oracle_reps"))
        return Episodes(found["observations"], found["actions"], ends, found.get("rewards"), goals)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
