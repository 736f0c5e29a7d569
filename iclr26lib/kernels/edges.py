"""Sums over the hidden layer of an MLP on a graph's edges, R_ik = dropout(ReLU(A_i + B_j)), which is never stored.

`a` is (centres, hidden) and `b` is (points, hidden). `near` (centres, K) holds each edge's j, or -1 for no edge.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from iclr26lib.errors import InputError
from iclr26lib.kernels import edge_loops as loops
from iclr26lib.kernels.launch import has_kernels, on_cores, on_gpu, uses_cuda


def plain_hidden(a: Tensor, b: Tensor, near: Tensor, dropout: float = 0.0) -> Tensor:
    """The definition of R, (centres, K, hidden)."""
    return F.dropout((a[:, None] + F.embedding(near.clamp(min=0), b)).relu(), dropout) * (near >= 0)[..., None]


def _derivative(which: int, t: loops.Terms) -> Tensor:
    if which == loops.BY_B:
        sources, order = t.near.flatten().sort(stable=True)
        points = torch.arange(len(t.b) + 1, dtype=sources.dtype, device=sources.device)
        t = t._replace(order=order, first=torch.searchsorted(sources, points))
    answer = t.a.new_zeros((t.near, t.a, t.a, t.b)[which].shape)
    if uses_cuda(answer):
        from iclr26lib.kernels import edges_cuda as gpu

        on_gpu(gpu.rows, answer.device, -(-len(answer) // gpu.ROWS), gpu.ROWS * gpu.LANES, which, t, answer)
    else:
        on_cores(loops.rows, which, t, answer)
    return answer


def _terms(a: Tensor, b: Tensor, near: Tensor, u: Tensor, v: Tensor, mask: tuple[int, int]) -> loops.Terms:
    unused = near.new_empty(0, dtype=torch.long)
    return loops.Terms(a, b, near, u.contiguous(), v.contiguous(), unused, unused, *mask)


class _Sum(torch.autograd.Function):
    """The derivative of Σ u v R by u or by v, given the other. The gradient that comes back takes the missing place."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, other: Tensor, near: Tensor, which: int, mask: tuple[int, int]) -> Any:
        ctx.save_for_backward(a, b, other, near)
        ctx.which, ctx.mask = which, mask
        return _derivative(which, _terms(a, b, near, other, other, mask))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        a, b, other, near = ctx.saved_tensors
        u, v = (gradient, other) if ctx.which == loops.BY_U else (other, gradient)
        t, by_other = _terms(a, b, near, u, v, ctx.mask), loops.BY_U + loops.BY_V - ctx.which
        return *(_derivative(which, t) for which in (loops.BY_A, loops.BY_B, by_other)), None, None, None


def _sum(which: int, a: Tensor, b: Tensor, near: Tensor, other: Tensor, dropout: float) -> Tensor:
    expected = (a if which == loops.BY_U else near).shape
    if a.shape[1:] != b.shape[1:] or len(near) != len(a) or other.shape != expected or not 0 <= dropout < 1:
        shapes = [tuple(one.shape) for one in (a, b, near, other)]
        raise InputError(f"The shapes must fit together, with dropout from 0 and below 1; got {shapes} and {dropout}")
    if near.is_cuda:
        torch._assert_async((near < len(b)).all())  # as torch's own indexing does, so as not to wait for the device
    elif (near >= len(b)).any():
        raise InputError(f"near must hold rows of b, which has {len(b)}")
    kind = a.dtype
    a, b, other = (one.to(torch.promote_types(kind, torch.float32)) for one in (a, b, other))
    if not has_kernels(a):
        formula = "ikh,ih->ik" if which == loops.BY_U else "ikh,ik->ih"
        return torch.einsum(formula, plain_hidden(a, b, near, dropout), other).to(kind)
    mask = (int(torch.randint(2**32, ())), int(dropout * 2**32)) if dropout else (0, 0)
    found: Tensor = _Sum.apply(a, b, other, near.int(), which, mask)
    return (found / (1 - dropout) if dropout else found).to(kind)


def edge_scores(a: Tensor, b: Tensor, near: Tensor, w: Tensor, dropout: float = 0.0) -> Tensor:
    """w · R_ik for a vector w (hidden,), as (centres, K)."""
    return _sum(loops.BY_U, a, b, near, w.expand(len(a), -1), dropout)


def edge_means(a: Tensor, b: Tensor, near: Tensor, weights: Tensor, dropout: float = 0.0) -> Tensor:
    """Σ_k weights_ik R_ik, as (centres, hidden)."""
    return _sum(loops.BY_V, a, b, near, weights, dropout)
