"""Fitting a forecaster: by gradient descent, or for ridge regression in closed form."""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from iclr26lib.conventions import check_counts, generator, pick_device, progress_bar, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.stack import warmup_cosine
from iclr26lib.papers.astgi.baselines import Ridge, summaries
from iclr26lib.papers.astgi.forecaster import Forecaster, Source, as_series
from iclr26lib.papers.astgi.model import ASTGI
from iclr26lib.papers.astgi.windows import Windows

PENALTIES = (1, 10, 30, 100, 300, 1000, 10_000)


def train(
    network: nn.Module,
    windows: Windows,
    validation: Windows | None = None,
    *,
    steps: int = 400,
    batch_size: int = 32,
    lr: float = 1e-2,
    checks: int = 4,
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: bool = False,
) -> Forecaster:
    """Train `network` in place with Adam, on the squared error pooled over each batch's targets.

    With `validation`, it is scored `checks` times, evenly spaced, and the best of those weights are kept.
    """
    check_counts(steps=steps, batch_size=batch_size, checks=checks)
    forecaster = Forecaster(network, windows).to(pick_device(device)).train()
    windows = windows[windows.lengths > 0]  # there is nothing to learn from no history
    if not len(windows):
        raise InputError("No training window has any history. Make the history longer.")
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser, rng, size = torch.optim.Adam(weights, lr, fused=True), generator(seed), min(batch_size, len(windows))
    epochs = [torch.randperm(len(windows), generator=rng) for _ in range(math.ceil(steps * size / len(windows)))]
    order, best, kept = torch.cat(epochs).split(size), math.inf, None
    with seeded(seed), torch.enable_grad():
        for step in progress_bar(range(steps), f"Training {type(network).__name__}", progress):
            batch, truth = forecaster.batch(windows[order[step]])
            optimiser.param_groups[0]["lr"] = lr * warmup_cosine(step / steps)
            optimiser.zero_grad()
            if len(batch.t):
                (network(batch) - truth).square().mean().backward()
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimiser.step()
            due = (step + 1) * checks // steps > step * checks // steps
            if validation is not None and due and (error := forecaster.errors(validation).mse) < best:
                best, kept = error, deepcopy(network.state_dict())
    if kept is not None:
        network.load_state_dict(kept)
    if not all(weight.isfinite().all() for weight in weights):
        raise InputError("Training diverged. Lower lr.")
    return forecaster.eval()


def fit_ridge(windows: Windows, validation: Windows) -> Forecaster:
    """Ridge regression for each channel, with the one of `PENALTIES` that does best on `validation`."""
    channels = len(windows.data.channels)
    forecaster = Forecaster(ridge := Ridge(channels), windows)
    features, rows, targets, wanted, start = [], [], [], [], 0
    for batch, truth in forecaster.batches(windows):
        features.append(summaries(batch, channels).flatten(1))
        rows.append(start + batch.query_window)
        targets.append(truth)
        wanted.append(batch.query_c)
        start += batch.size
    table, row, target, channel = map(torch.cat, (features, rows, targets, wanted))
    solutions, penalties = torch.zeros(len(PENALTIES), *ridge.weight.shape), torch.tensor(PENALTIES)
    for c in channel.unique().tolist():
        x, y = table[row[channel == c]].double(), target[channel == c].double()
        u, s, v = torch.linalg.svd(x - x.mean(0), full_matrices=False)  # one decomposition serves every penalty
        slopes = (s / (s**2 + penalties[:, None]) * (u.T @ (y - y.mean()))) @ v
        solutions[:, :-1, c], solutions[:, -1, c] = slopes, y.mean() - slopes @ x.mean(0)

    def error(solution: torch.Tensor) -> float:
        ridge.weight.copy_(solution)
        return forecaster.errors(validation).mse

    ridge.weight.copy_(min(solutions, key=error))
    return forecaster.eval()


def fit_forecaster(
    data: Source,
    history: Any = None,
    horizon: Any = None,
    *,
    network: nn.Module | None = None,
    seed: int = 0,
    **options: Any,
) -> Forecaster:
    """Train ASTGI, or another `network`, to look `horizon` ahead from `history` back. `options` go to `train`.

    `data` is an `IrregularSeries`, or a DataFrame or CSV file with the columns id, time, channel and value.
    A tenth of it is held out to choose when to stop.
    """
    series = as_series(data)
    windows, validation = Windows.of(series, history, horizon).split((0.9, 0.1), seed)
    network = ASTGI(len(series.channels), seed=seed) if network is None else network
    return train(network, windows, validation[:: math.ceil(len(validation) / 2000)], seed=seed, **options)
