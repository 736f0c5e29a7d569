"""Texts whose images are Gaussian, for which the denoiser and the divergence are both known exactly."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.conjuring.conjurer import Conjurer
from iclr26lib.papers.conjuring.schedule import ddim


class GaussianTexts:
    """Each text draws from N(mean, covariance). Texts with no covariance given have the identity."""

    def __init__(self, means: Mapping[str, Array], covariances: Mapping[str, Array] | None = None) -> None:
        self.rows = {text: row for row, text in enumerate(means)}
        self.means = torch.stack([as_tensor(mean, "A mean").cpu().double() for mean in means.values()])  # (texts, d)
        self.covariances = None
        if covariances:
            identity = torch.eye(self.means.shape[1])
            self.covariances = torch.stack([as_tensor(covariances.get(t, identity), t).double() for t in means])
            if torch.linalg.cholesky_ex(self.covariances).info.any():
                raise InputError("Every covariance must be positive definite")

    def encode(self, texts: list[str]) -> Tensor:
        if strangers := [text for text in texts if text not in self.rows]:
            raise unknown("text", strangers[0], self.rows)
        return torch.tensor([self.rows[text] for text in texts])

    def noised(self, rows: Tensor, alpha_bar: float) -> tuple[Tensor, Tensor]:
        """The mean and covariance of x = sqrt(alpha_bar) x_0 + sqrt(1 - alpha_bar) noise."""
        identity = torch.eye(self.means.shape[1], dtype=torch.float64)
        clean = identity.expand(len(rows), -1, -1) if self.covariances is None else self.covariances[rows]
        return alpha_bar**0.5 * self.means[rows], alpha_bar * clean + (1 - alpha_bar) * identity

    def epsilon(self, x: Tensor, alpha_bar: float, rows: Tensor) -> Tensor:
        """The best prediction of the noise in each x (m, d): -sqrt(1 - alpha_bar) times the score."""
        if self.covariances is None:
            return (1 - alpha_bar) ** 0.5 * (x - alpha_bar**0.5 * self.means[rows])
        mean, covariance = self.noised(rows, alpha_bar)
        epsilon: Tensor = (1 - alpha_bar) ** 0.5 * torch.linalg.solve(covariance, (x - mean)[..., None])[..., 0]
        return epsilon

    def jeffreys(self, first: str, second: str, alpha_bar: float = 1.0) -> float:
        """KL(first || second) + KL(second || first), between the two texts' images at this noise level."""
        (a, b), (A, B) = self.noised(self.encode([first, second]), alpha_bar)
        P, Q = A.inverse(), B.inverse()
        return float(((P @ B + Q @ A).trace() + (a - b) @ (P + Q) @ (a - b)) / 2 - len(a))

    def conjurer(self, steps: int = 10, **settings: Any) -> Conjurer:
        """The estimator on these texts, with `Conjurer`'s settings."""
        scheduler = ddim(steps)

        def denoise(x: Tensor, t: Tensor, rows: Tensor) -> Tensor:
            return self.epsilon(x, scheduler.alphas_cumprod[t].item(), rows)

        settings = {"batch_size": 4096, "dtype": torch.float64, **settings}
        return Conjurer(denoise, self.encode, tuple(self.means.shape[1:]), scheduler, **settings)
