"""A network, with what it takes to use it on readings in their own units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from iclr26lib.conventions import evaluating
from iclr26lib.data.columns import read_table
from iclr26lib.data.series import IrregularSeries, as_numbers
from iclr26lib.errors import InputError
from iclr26lib.papers.astgi.model import ASTGI
from iclr26lib.papers.astgi.windows import Batch, Windows, unroll

POINTS_AT_ONCE = 30_000
Source: TypeAlias = IrregularSeries | pd.DataFrame | str | Path
CLOCKS = {"numbers": "numbers", "dates": "dates without a time zone", "UTC": "dates with a time zone"}


def as_series(data: Source) -> IrregularSeries:
    """`data`, read first if it is a table with the columns id, time, channel and value."""
    return data if isinstance(data, IrregularSeries) else IrregularSeries.from_frame(data)


@dataclass(frozen=True, eq=False)
class Errors:
    """Forecast less truth for each target, in standard deviations of its channel."""

    error: Tensor
    series: Tensor
    channel: Tensor

    @property
    def mse(self) -> float:
        """Pooled over targets, so a window counts by how many it has."""
        return float(self.error.square().mean())

    @property
    def mae(self) -> float:
        return float(self.error.abs().mean())


class Forecaster(nn.Module):
    """Wraps `network`, which maps a `Batch` to forecasts. Each channel's mean and spread come from `windows` alone."""

    like: Tensor

    def __init__(self, network: nn.Module, windows: Windows) -> None:
        super().__init__()
        self.network, self.history, self.horizon = network, windows.history, windows.horizon
        self.channels, self.clock = windows.data.channels, windows.data.clock
        if getattr(network, "channels", len(self.channels)) != len(self.channels):
            raise InputError(
                f"The network was made for {network.channels} channels, and there are {len(self.channels)}"
            )
        seen = windows.readings()
        count = seen.channel.bincount(minlength=len(self.channels))
        self.mean = seen.channel.bincount(seen.value, len(count)) / count.clamp(min=1)
        squares = (seen.value - self.mean[seen.channel]).square()
        std = (seen.channel.bincount(squares, len(count)) / count.clamp(min=1)).sqrt()
        # A channel that did not vary has no scale. It is left out of histories and scores, and forecast as its mean.
        self.trained, self.varies = count > 0, std > 1e-12 * self.mean.abs()
        self.std = std.where(self.varies, 1)
        if not self.varies.any():
            raise InputError("No channel's values vary, so there is nothing to forecast")
        self.register_buffer("like", torch.empty(0), persistent=False)  # follows the network's device and precision

    def batch(self, windows: Windows) -> tuple[Batch, Tensor]:
        """The network's input, and the standardised truth for each query."""
        columns = []
        past, future = unroll(windows.past), unroll(windows.future)
        kept = self.varies[windows.data.channel[past[1]]]
        past = past[0][kept], past[1][kept]
        for data, (owner, rows) in [(windows.data, past), (windows.targets, future)]:
            some = data[rows]
            t = (some.time - windows.cut[owner] + self.history) / (self.history + self.horizon)
            x = (some.value - self.mean[some.channel]) / self.std[some.channel] * self.varies[some.channel]
            columns += [owner.to(self.like.device), t.to(self.like), some.channel.to(self.like.device), x.to(self.like)]
        return Batch(*columns[:7], len(windows), self.history / (self.history + self.horizon)), columns[7]  # type: ignore[call-arg,arg-type]

    def batches(self, windows: Windows) -> Iterator[tuple[Batch, Tensor]]:
        """All of `windows` in order, a bounded number of readings at a time."""
        work = (windows.lengths + windows.future.diff()[:, 0] + len(self.channels)).cumsum(0) // POINTS_AT_ONCE
        for rows in torch.arange(len(windows)).split(work.unique_consecutive(return_counts=True)[1].tolist()):
            yield self.batch(windows[rows])

    def forward(self, windows: Windows) -> Tensor:
        """The standardised forecast of each target, on the CPU."""
        made_for = (self.channels, self.history, self.horizon)
        if (windows.data.channels, windows.history, windows.horizon) != made_for:
            raise InputError("These windows differ from the training windows in their channels, history or horizon")
        with evaluating(self):
            return torch.cat([self.network(batch).cpu() for batch, _ in self.batches(windows)])

    def errors(self, windows: Windows) -> Errors:
        """How far off each target's forecast is. A channel that did not vary in training is left out."""
        truth = windows.targets[unroll(windows.future)[1]]
        error = self(windows) - (truth.value - self.mean[truth.channel]) / self.std[truth.channel]
        kept = self.varies[truth.channel]
        return Errors(error[kept], truth.series[kept], truth.channel[kept])

    def predict(self, data: Source, queries: pd.DataFrame | str | Path) -> pd.DataFrame:
        """Answer `queries`, a table of id, time and channel, from `data`. Each uses only readings from before its time.

        The result is that table, with a `forecast` in the channel's own units and the number of `readings` in the
        history behind it. With none, ASTGI gives the channel's mean.
        """
        windows, order = self._ask(data, queries)
        asked = windows.targets
        forecast = self(windows) * (self.std * self.varies)[asked.channel] + self.mean[asked.channel]
        answers = replace(asked, value=forecast).to_frame().rename(columns={"value": "forecast"})
        answers["readings"] = windows.lengths[unroll(windows.future)[0]].numpy()
        answers = answers.iloc[np.argsort(order)]
        return answers.set_axis(queries.index if isinstance(queries, pd.DataFrame) else range(len(answers)))

    def explain(self, data: Source, id: Any, time: Any, channel: str) -> pd.DataFrame:
        """Every reading that one of ASTGI's forecasts used, with the most attended first.

        `weight` is the query's own attention. `relayed` is that attention followed back through every layer. Each sums
        to 1, and says where the network looked, which is not the same as what changed its answer.
        """
        if not isinstance(self.network, ASTGI):
            raise InputError(f"Only ASTGI has neighbours to show, and this is a {type(self.network).__name__}")
        windows, _ = self._ask(data, pd.DataFrame({"id": [id], "time": [time], "channel": [channel]}))
        batch, _ = self.batch(windows)
        with evaluating(self):
            *layers, query = self.network.trace(batch)[1]
        there = query.near >= 0
        weight = relayed = torch.zeros_like(batch.t).index_add(0, query.near[there], query.weights[there])
        used = torch.zeros_like(batch.t, dtype=torch.bool).index_fill(0, query.near[there], True)
        for centres, near, a in reversed(layers):
            relayed = torch.zeros_like(weight).index_add(0, near.flatten(), (relayed[centres, None] * a).flatten())
            used[near] = True
        readings = windows.data[unroll(windows.past)[1][used.cpu()]].to_frame().drop(columns="id")
        readings = readings.assign(weight=weight[used].tolist(), relayed=relayed[used].tolist())
        return readings.sort_values(["weight", "relayed"], ascending=False, ignore_index=True)

    def _ask(self, data: Source, queries: pd.DataFrame | str | Path) -> tuple[Windows, np.ndarray]:
        """Windows for the queries, and the row that each of their targets came from."""
        known, table = as_series(data).with_channels(self.channels), read_table(queries, ["id", "time", "channel"])
        time, clock = as_numbers(table.times("time"))
        for whose, other in [("readings", known.clock), ("queries", clock)]:
            if other != self.clock:
                raise InputError(f"The training times were {CLOCKS[self.clock]}, and the {whose} have {CLOCKS[other]}")
        series = pd.Index(known.ids).get_indexer(table.names("id"))
        channel = pd.Index(self.channels).get_indexer(table.names("channel"))
        table.refuse(series < 0, "id", "No series has that id.")
        table.refuse(channel < 0, "channel", f"The channels are {list(self.channels[:50])}.")
        table.refuse(~self.trained.numpy()[channel], "channel", "It was never read in training.")
        order = np.lexsort((time, series))
        columns = [torch.tensor(column[order]) for column in (series, time, channel, np.zeros(len(time)))]
        asked = IrregularSeries(*columns, known.ids, self.channels, clock)  # type: ignore[call-arg,arg-type]
        return Windows.for_queries(known[self.varies[known.channel]], asked, self.history, self.horizon), order
