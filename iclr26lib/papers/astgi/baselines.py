"""Simpler forecasters. Like ASTGI, each takes a `Batch` and gives a standardised value for each query."""

import torch
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.papers.astgi.windows import Batch


def _means(x: Tensor, cell: Tensor, cells: int) -> Tensor:
    """The mean of `x` in each cell, and 0 in an empty one."""
    return x.new_zeros(cells).scatter_reduce(0, cell, x, "mean", include_self=False)


def summaries(batch: Batch, channels: int) -> Tensor:
    """Each channel's last value, its mean, and its mean over the last sixth of the history: (windows, 3, channels).

    A channel that was never read has 0, its mean over all windows. One not read lately has its last value.
    """
    cell, cells = batch.window * channels + batch.c, batch.size * channels
    latest = batch.t == batch.t.new_zeros(cells).scatter_reduce(0, cell, batch.t, "amax")[cell]
    masks = [latest, torch.ones_like(latest), latest | (batch.t > batch.now * 5 / 6 + 1e-6)]
    return torch.stack([_means(batch.x[mask], cell[mask], cells).view(-1, channels) for mask in masks], dim=1)


class LastValue(nn.Module):
    """The channel's latest reading."""

    summary = 0

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, batch: Batch) -> Tensor:
        return summaries(batch, self.channels)[batch.query_window, self.summary, batch.query_c]


class HistoryMean(LastValue):
    """The mean of the channel's readings."""

    summary = 1


class Ridge(nn.Module):
    """For each channel, a linear function of every channel's `summaries`. `fit_ridge` sets its weights."""

    weight: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.register_buffer("weight", torch.zeros(3 * channels + 1, channels))  # the last row is the intercept

    def forward(self, batch: Batch) -> Tensor:
        forecasts = summaries(batch, self.channels).flatten(1) @ self.weight[:-1] + self.weight[-1]
        return forecasts[batch.query_window, batch.query_c]


class GRUD(nn.Module):
    """Che et al.'s recurrent network, on a grid of `steps` bins, with a head that is told how far ahead to look.

    A channel that was not read in a bin is its last value, decayed towards the mean. The state decays too.
    """

    def __init__(self, channels: int, steps: int = 36, width: int = 64, seed: int = 0) -> None:
        super().__init__()
        check_counts(channels=channels, steps=steps, width=width)
        self.channels, self.steps = channels, steps
        with seeded(seed):
            self.input_decay = nn.Parameter(torch.tensor([[0.1], [0.0]]).repeat(1, channels))
            self.state_decay, self.cell = nn.Linear(channels, width), nn.GRUCell(2 * channels, width)
            self.head = nn.Sequential(
                nn.Linear(width + channels + 1, 2 * width), nn.ReLU(), nn.Linear(2 * width, channels)
            )

    def grid(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each (steps, windows, channels): whether a bin has a reading, the last value so far, and its age δ."""
        shape = (self.steps, batch.size, self.channels)
        step = ((batch.t / batch.now * self.steps - 1e-3).ceil().long() - 1).clamp(0, self.steps - 1)
        cell = (step * batch.size + batch.window) * self.channels + batch.c
        values, seen = (_means(x, cell, torch.Size(shape).numel()).view(shape) for x in (batch.x, batch.x * 0 + 1))
        clock = torch.arange(self.steps, device=seen.device)[:, None, None]
        last = (clock * seen.long()).cummax(0).values
        return seen, values.gather(0, last), (clock - torch.cat([last[:1], last[:-1]])) / self.steps

    def forward(self, batch: Batch) -> Tensor:
        seen, last, age = self.grid(batch)
        x = last * (seen + (1 - seen) * (-(self.input_decay[0] * age + self.input_decay[1]).relu()).exp())
        h = x.new_zeros(batch.size, self.cell.hidden_size)
        for inputs, decay in zip(torch.cat([x, seen], dim=2), (-self.state_decay(age).relu()).exp(), strict=True):
            h = self.cell(inputs, decay * h)
        lead = (batch.query_t[:, None] - batch.now) / (1 - batch.now)
        state = torch.cat([h, x[-1]], dim=1).index_select(0, batch.query_window)
        forecasts: Tensor = self.head(torch.cat([state, lead], dim=1))
        return forecasts.gather(1, batch.query_c[:, None])[:, 0]
