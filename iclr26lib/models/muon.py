"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

A small transformer learns in about half of Adam's steps. `torch.optim.Muon` takes the matrices one at a time, which
at this size costs a third of a training step. Here those of one shape go together.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalised(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values of each of (n, rows, columns) near to 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalised(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon:
    """`step` uses the matrices' gradients up, so that an Adam which also holds them passes them over."""

    def __init__(self, matrices: Iterable[Tensor], momentum: float = 0.9) -> None:
        self.alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            self.alike[matrix.shape].append(matrix)
        self.momentum, self.mean = momentum, {shape: torch.stack(ws).detach() * 0 for shape, ws in self.alike.items()}

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for (rows, columns), matrices in self.alike.items():
            gradient = torch.stack([torch.zeros_like(w) if w.grad is None else w.grad for w in matrices])
            mean = self.mean[matrices[0].shape].lerp_(gradient, 1 - self.momentum)
            for matrix, update in zip(matrices, orthogonalised(gradient.lerp(mean, self.momentum)), strict=True):
                matrix.sub_(update, alpha=lr * max(1, rows / columns) ** 0.5)
                matrix.grad = None
