"""The one kind of network that MAC uses, and the scaling of its inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Features(nn.Module):
    """Scales each column of `data` to [-1, 1]. Sines and cosines may be added, for a space with few dimensions."""

    middle: Tensor
    reach: Tensor
    frequencies: Tensor

    def __init__(self, data: Tensor, frequencies: Sequence[float]) -> None:
        super().__init__()
        low, high = data.aminmax(dim=0)
        self.register_buffer("middle", (low + high) / 2)
        self.register_buffer("reach", (high - low) / 2 + 1e-3)
        self.register_buffer("frequencies", torch.tensor(frequencies, dtype=data.dtype))
        self.width = data.shape[1] * (1 + 2 * len(frequencies))

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.middle) / self.reach
        angles = (x[..., None] * self.frequencies).flatten(-2)
        return torch.cat([x, angles.sin(), angles.cos()], -1)


class MLP(nn.Module):
    """Linear, GELU and LayerNorm, `depth` times, on a context and an `extra` input side by side.

    The first layer is kept in two halves. So a context (states, 1, width) is read once for all the candidates in
    an `extra` of (states, candidates, width).
    """

    def __init__(self, context: int, extra: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        layers = [nn.Linear(n, width) for n in [context + extra] + [width] * (depth - 1)] + [nn.Linear(width, outputs)]
        for layer in layers:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.of_context, self.of_extra = (
            nn.Parameter(w.T.detach().contiguous()) for w in layers[0].weight.split([context, extra], 1)
        )
        self.bias = layers[0].bias
        self.rest = nn.Sequential(*(one for layer in layers[1:] for one in (nn.GELU(), nn.LayerNorm(width), layer)))

    def forward(self, context: Tensor, extra: Tensor | None = None) -> Tensor:
        h = context @ self.of_context + self.bias
        return self.rest(h if extra is None else (extra @ self.of_extra).add_(h))
