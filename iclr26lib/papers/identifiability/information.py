"""InfoMEC (Hsu et al., 2023): how well latents match known factors, by mutual information."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import digamma, entr
from threadpoolctl import threadpool_limits
from torch import Tensor

from iclr26lib.conventions import Array
from iclr26lib.errors import InputError
from iclr26lib.papers.identifiability.ica import principal_axes
from iclr26lib.papers.identifiability.inputs import as_codes, as_latents

NEIGHBOURS = 10
MOST_LEVELS = 1000
SPAN = 2**59  # latents become integers up to this size, so that a distance is compared without rounding


def _factor_codes(factors: Any, count: int) -> list[np.ndarray]:
    table = np.asarray(factors.detach().cpu() if isinstance(factors, Tensor) else factors)
    if table.ndim != 2 or len(table) != count or table.shape[1] == 0:
        raise InputError(
            f"factors must have the shape ({count}, factors), a row for each of latents; got {table.shape}"
        )
    codes = [as_codes(column, f"Factor {i}", count) for i, column in enumerate(table.T)]
    for i, column in enumerate(codes):
        if (levels := column.max() + 1) > min(MOST_LEVELS, count // 2):
            raise InputError(f"Factor {i} takes {levels} values in {count} examples. Factors must be discrete: bin it.")
    return codes


def _neighbour_distance(line: np.ndarray, k: int) -> np.ndarray:
    """The distance to the k-th nearest other point, along each sorted row."""
    m, distance = line.shape[1], np.full_like(line, 4 * SPAN)
    first, last = line[:, : m - k], line[:, k:]  # the ends of each run of k + 1 points
    for place in range(k + 1):  # a point and its k nearest are such a run, with the point somewhere in it
        at = slice(place, m - k + place)
        np.minimum(distance[:, at], np.maximum(line[:, at] - first, last - line[:, at]), out=distance[:, at])
    return distance


def _information(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Ross's (2014) estimate for each row of sorted `points` (d, n), whose `classes` (d, n) are in the same order."""
    counts = np.bincount(classes[0])
    if (counts == 1).any():  # a class of one has no neighbour, and is left out
        kept = counts[classes] > 1
        points, classes = (part[kept].reshape(len(part), -1) for part in (points, classes))
    counts = counts[counts > 1]
    k, n = np.minimum(NEIGHBOURS, counts - 1), counts.sum()
    grouped = np.take_along_axis(points, classes.argsort(axis=1, kind="stable"), axis=1)  # sorted within each class
    lines = np.split(grouped, counts.cumsum()[:-1], axis=1)
    radius = np.concatenate([_neighbour_distance(line, own) for line, own in zip(lines, k, strict=True)], axis=1)
    everyone, centre, reach = (
        torch.from_numpy(np.ascontiguousarray(a)) for a in (points, grouped, np.maximum(radius, 1))
    )
    # How many points of any class are nearer than the k-th of the point's own: few, if the latent tells the class.
    near = torch.searchsorted(everyone, centre + reach) - torch.searchsorted(everyone, centre - reach, right=True)
    crowding = digamma(np.arange(1, n + 1))[near.numpy() - 1].mean(1)
    return np.maximum(0, digamma(n) + counts @ (digamma(k) - digamma(counts)) / n - crowding)


def mutual_information(factors: Any, latents: Array, seed: int = 0) -> Tensor:
    """I(factor i; latent j) in nats, (factors, latents), as scikit-learn estimates it with ten neighbours.

    A latent is one number, so sorting it once replaces a search tree for each pair.
    """
    z = as_latents(latents, "latents", fewest=4).cpu().double().numpy().T
    codes, varies = _factor_codes(factors, z.shape[1]), np.ptp(z, axis=1) > 0
    z = z - z.mean(1, keepdims=True)
    z = z / np.where(varies, np.abs(z).max(1), 1)[:, None]
    z = z + 1e-10 * np.random.default_rng(seed).standard_normal(z.shape)  # breaks ties
    order = z.argsort(axis=1)
    points = (SPAN * np.take_along_axis(z, order, axis=1)).astype(np.int64)
    return torch.from_numpy(np.stack([_information(points, c.astype(np.int16)[order]) for c in codes]) * varies)


def linear_readout_loss(x: Tensor, classes: np.ndarray) -> float:
    """The log loss of an unpenalised, class-balanced logistic regression, on the data that it was fitted to."""
    x, y, counts = torch.nn.functional.pad(x, (0, 1), value=1), torch.from_numpy(classes)[None], np.bincount(classes)
    weight = torch.from_numpy(1 / (len(counts) * counts))[y]  # (1, n): each class weighs the same in all
    columns, weighted = x.T.contiguous(), x * weight.T
    wanted = torch.zeros(len(counts), x.shape[1], dtype=x.dtype).index_add_(0, y[0], weighted)

    def log_p(flat: np.ndarray) -> Tensor:  # (classes, n), the layout in which a softmax over few classes is fast
        return (torch.from_numpy(flat).view(len(counts), -1) @ columns).log_softmax(0)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_p(flat)
        loss = -(logs.gather(0, y) * weight).sum().item()
        return loss, (logs.clamp_(min=-100).exp_() @ weighted - wanted).flatten().numpy()

    # The solver and limits of the reference, which calls scikit-learn's LogisticRegression.
    options = {"maxiter": 100, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
    with threadpool_limits(1, "blas"):  # or SciPy's idle threads spin against torch's
        fitted = minimize(objective, np.zeros(wanted.numel()), method="L-BFGS-B", jac=True, options=options)
    return -log_p(fitted.x).gather(0, y).mean().item()


def dominance(N: Tensor) -> float:
    """How much of each column is its largest entry: 1 if all of it, and 0 if the column is flat or empty."""
    if len(N) == 1:
        return float((N > 0).double().mean())
    share = (N.amax(0) / N.sum(0)).nan_to_num(1 / len(N)).mean().item()
    return (share - 1 / len(N)) / (1 - 1 / len(N))


@dataclass(frozen=True, eq=False)
class InfoMEC:
    """Three scores, where 1 is best and 0 is no better than chance."""

    modularity: float  # InfoM: each latent is about one factor
    explicitness: float  # InfoE: each factor can be read from the latents by a linear classifier
    compactness: float  # InfoC: each factor is in one latent
    nmi: Tensor  # (factors, latents): the share of each factor's entropy that each latent holds
    active: Tensor  # (latents,): only these count for InfoM and InfoC


def infomec(factors: Any, latents: Array, *, whiten: bool = True, seed: int = 0) -> InfoMEC:
    """Score `latents` (n, d) against two or more discrete `factors` (n, f), which may be numbers or strings.

    InfoE's classifier gets whitened latents, so no invertible linear map changes it. `whiten=False` only standardises
    them, as Hsu et al.'s code does: its 100 iterations then fall short on correlated latents, and score them lower.
    """
    z = as_latents(latents, "latents", fewest=4).cpu()
    codes = _factor_codes(factors, len(z))
    if len(codes) < 2:
        raise InputError("Modularity needs at least two factors, got one")
    ranges = z.amax(0) - z.amin(0)
    if not (active := ranges > ranges.max() / 20).any():
        raise InputError("The latents are constant")
    entropies = torch.tensor([entr(np.bincount(column) / len(z)).sum() for column in codes])
    nmi = mutual_information(factors, z, seed) / entropies[:, None]
    x = z[:, ranges > 0].double()
    x = (x - x.mean(0)) / x.std(0, correction=0)
    if whiten:
        _, variances, axes = principal_axes(x.to(z.dtype), 1.0)
        x = x @ axes / variances.sqrt()
    # With balanced classes and no inputs, the best loss is log(classes).
    explicitness = np.mean([1 - linear_readout_loss(x, column) / np.log(column.max() + 1) for column in codes])
    return InfoMEC(dominance(nmi[:, active]), float(explicitness), dominance(nmi[:, active].T), nmi, active)
