"""ICA with restarts, and InfoMEC."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from picard import picard
from scipy.stats import entropy
from sklearn.decomposition import PCA, FastICA
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import iclr26lib.papers.identifiability as ident
from benchmarks.timing import Row, compare
from iclr26lib.papers.identifiability.ica import GAUSSIAN
from iclr26lib.papers.identifiability.information import dominance


def ica(n: int, d: int, k: int, restarts: int, device: torch.device) -> list[Row]:
    rng = np.random.default_rng(0)
    sources = np.c_[rng.laplace(size=(n, k // 2)), rng.uniform(-2, 2, (n, k - k // 2))]
    z = (sources @ rng.normal(size=(k, d)) + 0.1 * rng.normal(size=(n, d))).astype(np.float32)

    def best_of(solve: Callable[[Any, int], Any]) -> Any:
        Y = PCA(k, whiten=True, svd_solver="covariance_eigh").fit_transform(z)  # once, for all the restarts
        found = (solve(Y, seed) for seed in range(restarts))
        return max(found, key=lambda S: np.square(np.log(np.cosh(S)).mean(0) - GAUSSIAN).sum())

    def ours() -> Any:
        on_device = torch.from_numpy(z).to(device)
        return ident.LatentICA.fit(on_device, k, restarts=restarts).transform(on_device).cpu().numpy()

    peers = {
        "scikit-learn FastICA": lambda: best_of(lambda Y, s: FastICA(whiten=False, random_state=s).fit_transform(Y)),
        "python-picard": lambda: best_of(lambda Y, s: picard(Y.T, whiten=False, tol=1e-3, random_state=s)[2].T),
    }
    return compare(
        "ICA with restarts",
        f"{n:,} x {d}, {k} components, {restarts} restarts",
        ours,
        peers,
        error=lambda a, b: float(1 - np.abs(np.corrcoef(a.T, b.T)[:k, k:]).max(1).min()),  # the worst-matched source
        tolerance=1e-3,
        settle=True,
    )


def infomec(n: int, count: int, d: int) -> list[Row]:
    rng = np.random.default_rng(0)
    factors = rng.integers(0, rng.integers(4, 13, count), (n, count))
    z = np.tanh(factors / 5 - 1) @ (np.eye(count, d) + 0.2 * rng.normal(size=(count, d))) + rng.normal(0, 0.1, (n, d))

    def reference() -> list[float]:
        x = (z - z.mean(0)) / z.std(0)
        N = torch.tensor(
            np.array([mutual_info_classif(x, f, n_neighbors=10) / entropy(np.bincount(f)) for f in factors.T])
        )
        with warnings.catch_warnings(action="ignore"):
            fits = [LogisticRegression(C=np.inf, class_weight="balanced").fit(x, f) for f in factors.T]
        losses = [
            log_loss(f, fit.predict_proba(x)) / np.log(f.max() + 1) for f, fit in zip(factors.T, fits, strict=True)
        ]
        return [dominance(N), 1 - float(np.mean(losses)), dominance(N.T)]

    def ours() -> list[float]:
        found = ident.infomec(factors, z)
        return [found.modularity, found.explicitness, found.compactness]

    size = f"{n:,} examples, {count} factors, {d} latents"
    return compare("InfoMEC", size, ours, {"scikit-learn": reference}, tolerance=0.01, settle=n < 5000)


def rows(device: torch.device) -> Iterator[Row]:
    yield from ica(3000, 12, 6, 5, device)
    yield from ica(40_000, 200, 40, 8, device)
    yield from infomec(1200, 3, 5)
    yield from infomec(12_000, 6, 12)
