"""Irregular multivariate time series, kept as the readings themselves: no grid, and nothing filled in."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iclr26lib.data.columns import read_table
from iclr26lib.errors import InputError, unknown

MOST_CHANNELS = 1000


def as_numbers(times: np.ndarray | pd.DatetimeIndex) -> tuple[np.ndarray, str]:
    """Times as numbers, and their clock: "numbers", "dates" or "UTC". A date becomes the seconds since 1970."""
    if not isinstance(times, pd.DatetimeIndex):
        return times, "numbers"
    naive = times if times.tz is None else times.tz_convert(None)
    return naive.as_unit("us").asi8 / 1e6, "dates" if times.tz is None else "UTC"


@dataclass(frozen=True, eq=False)
class IrregularSeries:
    """The readings of many series, end to end, and in order of time within each."""

    series: Tensor  # (n,) an index into `ids`
    time: Tensor  # (n,) float64
    channel: Tensor  # (n,) an index into `channels`
    value: Tensor  # (n,) float64
    ids: tuple[str, ...]
    channels: tuple[str, ...]
    clock: str = "numbers"

    @classmethod
    def from_arrays(cls, ids: Any, time: Any, channel: Any, value: Any, clock: str = "numbers") -> "IrregularSeries":
        """From a list of each. A value of NaN is no reading. The order of the rows makes no difference."""
        (series, names), (code, channels) = (pd.factorize(np.asarray(one), sort=True) for one in (ids, channel))
        if len(channels) > MOST_CHANNELS:
            raise InputError(f"There are {len(channels):,} channels, over the limit of {MOST_CHANNELS:,}")
        time, value = np.asarray(time, float), np.asarray(value, float)
        if len({one.shape for one in (series, time, code, value)}) > 1:
            raise InputError("ids, time, channel and value must be flat lists of one length")
        if ((series < 0) | (code < 0) | ~np.isfinite(time) | np.isinf(value)).any():
            raise InputError("Every reading needs an id, a channel and a time, and no value may be infinite")
        order = np.lexsort((value, code, time, series))
        order = order[~np.isnan(value[order])]
        series, time, code, value = (torch.from_numpy(column[order]) for column in (series, time, code, value))
        return cls(series, time, code, value, tuple(map(str, names)), tuple(map(str, channels)), clock)

    @classmethod
    def from_frame(
        cls,
        source: pd.DataFrame | str | Path,
        id: str = "id",
        time: str = "time",
        channel: str = "channel",
        value: str = "value",
    ) -> "IrregularSeries":
        """From a DataFrame or a CSV file with a row for each reading. Times are numbers or dates."""
        id, time, channel, value = columns = [name.strip().lower() for name in (id, time, channel, value)]
        table = read_table(source, columns)
        times, clock = as_numbers(table.times(time))
        return cls.from_arrays(table.names(id), times, table.names(channel), table.numbers(value, blanks=True), clock)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, readings: Tensor | slice) -> "IrregularSeries":
        return replace(self, **{name: getattr(self, name)[readings] for name in ("series", "time", "channel", "value")})

    def in_own_units(self, time: Tensor) -> Any:
        """Numbers as they are, and seconds as the dates that they stand for."""
        if self.clock == "numbers":
            return time.numpy()
        return pd.to_datetime((1e6 * time).round().long().numpy(), unit="us", utc=self.clock == "UTC")

    def duration(self, span: Any, name: str) -> float:
        """A length of time in the units of `time`: a number for numbers, and for dates the likes of "36h"."""
        try:
            if self.clock == "numbers":
                length = float(span)
            else:  # pandas would take a bare number for nanoseconds
                length = np.nan if str(span).replace(".", "").isdigit() else pd.Timedelta(span).total_seconds()
        except (TypeError, ValueError):
            length = np.nan
        if not 0 < length < np.inf:
            wanted = "numbers, so {} is a number above 0" if self.clock == "numbers" else "dates, so {} is like '36h'"
            raise InputError(f"The times are {wanted.format(name)}; got {span!r}")
        return length

    def with_channels(self, channels: tuple[str, ...]) -> "IrregularSeries":
        """The same readings, with their channels numbered as in `channels`."""
        if channels == self.channels:
            return self
        if strangers := [name for name in self.channels if name not in channels]:
            raise unknown("channel", strangers[0], channels)
        code = torch.tensor([channels.index(name) for name in self.channels])[self.channel]
        order = torch.from_numpy(np.lexsort((code, self.time, self.series)))
        return replace(self, channel=code, channels=channels)[order]

    def to_frame(self) -> pd.DataFrame:
        """The columns id, time, channel and value."""
        ids, channels = np.array(self.ids)[self.series.numpy()], np.array(self.channels)[self.channel.numpy()]
        times = self.in_own_units(self.time)
        return pd.DataFrame({"id": ids, "time": times, "channel": channels, "value": self.value.numpy()})
