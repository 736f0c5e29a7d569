"""Forecasting problems cut from series: the readings up to some moment, and the targets just after it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from iclr26lib.conventions import generator
from iclr26lib.data.series import IrregularSeries
from iclr26lib.errors import InputError

SLACK = 1e-9  # on a window's outer edges, since 0.7 + 0.1 < 0.8. The cut itself is exact.
FEWEST_SERIES = 10  # to split by series. Fewer are split by time.


class Batch(NamedTuple):
    """Several windows end to end, with no padding. Time runs from 0, where the history starts, to 1 at the horizon."""

    window: Tensor  # (points,) which window each reading is in, in rising order
    t: Tensor
    c: Tensor  # its channel
    x: Tensor  # its value, standardised
    query_window: Tensor  # (queries,)
    query_t: Tensor
    query_c: Tensor
    size: int  # the number of windows
    now: float  # the time at which every history ends


def count_before(data: IrregularSeries, series: Tensor, time: Tensor, inclusive: bool = True) -> Tensor:
    """For each series and time, the index of the first reading of `data` that comes after it."""
    # NumPy orders complex numbers by their real part and then their imaginary, which is how the readings are sorted.
    keys, wanted = (a.numpy() + 1j * b.numpy() for a, b in [(data.series, data.time), (series, time)])
    return torch.from_numpy(np.searchsorted(keys, wanted, "right" if inclusive else "left"))


def unroll(spans: Tensor) -> tuple[Tensor, Tensor]:
    """From (start, stop) pairs, which pair each index comes from, and the indices."""
    lengths = spans[:, 1] - spans[:, 0]
    owner = torch.repeat_interleave(lengths)
    return owner, torch.arange(len(owner)) + (spans[:, 1] - lengths.cumsum(0))[owner]


@dataclass(frozen=True, eq=False)
class Windows:
    """Each window knows the readings in (cut - history, cut], and is asked about those in (cut, cut + horizon].

    A window is two spans of indices, so windows that overlap cost no memory.
    """

    data: IrregularSeries
    targets: IrregularSeries  # `data` itself, or a reader's queries
    series: Tensor  # (windows,)
    cut: Tensor  # (windows,)
    past: Tensor  # (windows, 2) into `data`
    future: Tensor  # (windows, 2) into `targets`
    history: float
    horizon: float

    @classmethod
    def of(cls, data: IrregularSeries, history: Any = None, horizon: Any = None, at: float | None = None) -> "Windows":
        """Every window that has a target. `history` and `horizon` are in the data's units, or like "36h" for dates.

        With `at`, each series is cut once, at that time. Otherwise every reading is a target once, with the cuts where
        `for_queries` would put them. The default history holds about 300 readings, and the horizon is a twelfth of it.
        """
        if not len(data) or not (steps := data.time.diff()[data.series.diff() == 0]).any():
            raise InputError("No series has anything to forecast. That takes readings at two or more times.")
        usual = float(steps.mean()) * min(300, 0.75 * len(steps) / len(data.series.unique()))
        history = usual if history is None else data.duration(history, "history")
        shortest = float(steps[steps > 0].median())  # with less, most windows would end before their first target
        horizon = max(history / 12, shortest) if horizon is None else data.duration(horizon, "horizon")
        if at is not None:
            series, cut = torch.arange(len(data.ids)), torch.full((len(data.ids),), float(at), dtype=torch.float64)
        else:
            series, cut = _tiling(data, horizon)
        past = _history(data, series, cut, history)
        middle, stop = past[:, 1], count_before(data, series, cut + horizon * (1 + SLACK))
        future = torch.stack([middle, stop], 1)
        if not (stop > middle).any():
            raise InputError(f"No series has a reading in the horizon after the time {at}")
        return cls(data, data, series, cut, past, future, history, horizon)[stop > middle]

    @classmethod
    def for_queries(cls, data: IrregularSeries, queries: IrregularSeries, history: float, horizon: float) -> "Windows":
        """Windows whose targets are `queries`, in order. Each sees only readings from before its query's time."""
        cut = latest_cut(data, queries.series, queries.time, horizon)
        pairs, counts = torch.stack([queries.series.double(), cut], 1).unique_consecutive(dim=0, return_counts=True)
        series, cut, stops = pairs[:, 0].long(), pairs[:, 1], counts.cumsum(0)
        past = _history(data, series, cut, history)
        return cls(data, queries, series, cut, past, torch.stack([stops - counts, stops], 1), history, horizon)

    def __len__(self) -> int:
        return len(self.cut)

    def __getitem__(self, rows: Tensor | slice) -> "Windows":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("series", "cut", "past", "future")})

    @property
    def lengths(self) -> Tensor:
        """The number of readings in each history."""
        return self.past[:, 1] - self.past[:, 0]

    def readings(self) -> IrregularSeries:
        """Every reading that is in some window's history or targets, once."""
        steps = torch.zeros(len(self.data) + 1, dtype=torch.long)
        steps.index_add_(0, self.past[:, 0], torch.ones_like(self.series))
        steps.index_add_(0, self.future[:, 1], -torch.ones_like(self.series))
        return self.data[steps.cumsum(0)[:-1] > 0]

    def split(self, shares: tuple[float, ...] = (0.7, 0.1, 0.2), seed: int = 0) -> list["Windows"]:
        """Parts that share no series, or with under ten series, that follow one another in time in each.

        Either way, no part is trained on a reading that a later part is asked for.
        """
        names, owner, counts = self.series.unique(return_inverse=True, return_counts=True)
        if len(names) >= FEWEST_SERIES:
            place = (torch.randperm(len(names), generator=generator(seed))[owner] + 0.5) / len(names)
        else:
            place = (torch.arange(len(self)) - (counts.cumsum(0) - counts)[owner] + 0.5) / counts[owner]
        part = torch.bucketize(place, torch.tensor(shares).cumsum(0)[:-1] / sum(shares))
        parts = [self[part == i] for i in range(len(shares))]
        if not all(map(len, parts)):
            raise InputError(f"{len(self)} windows are too few to split. Give more readings, or a shorter horizon.")
        return parts


def latest_cut(data: IrregularSeries, series: Tensor, time: Tensor, horizon: float) -> Tensor:
    """Where to stand to forecast `time`: at the series' last reading before it, or a horizon back if that is later."""
    back = (time - horizon).nextafter(time).minimum(time.nextafter(time - math.inf))  # both ends in spite of rounding
    if not len(data):
        return back
    last = (count_before(data, series, time, inclusive=False) - 1).clamp(min=0)
    usable = (
        (data.series[last] == series) & (data.time[last] < time) & (data.time[last] + horizon * (1 + SLACK) >= time)
    )
    return data.time[last].where(usable, back)


def _history(data: IrregularSeries, series: Tensor, cut: Tensor, history: float) -> Tensor:
    return torch.stack([count_before(data, series, edge) for edge in (cut - history * (1 - SLACK), cut)], 1)


def _tiling(data: IrregularSeries, horizon: float) -> tuple[Tensor, Tensor]:
    """Series and cuts that make each reading a target once, but for those at a series' first moment."""
    cut = latest_cut(data, data.series, data.time, horizon)
    opening = data.time == data.time[torch.searchsorted(data.series, data.series)]
    reach = (cut + horizon * (1 + SLACK)).maximum(data.time).where(~opening, data.time)
    after, firsts, i = count_before(data, data.series, reach).tolist(), [], 0
    while i < len(after):  # each window opens at the first reading that the last one left
        firsts.append(i)
        i = after[i]
    rows = torch.tensor(firsts)[~opening[firsts]]
    return data.series[rows], cut[rows]
