"""Graph networks for many runs at once. Each gives representations (runs, width, nodes) and logits (runs, nodes)."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from iclr26lib.conventions import evaluating, seeded
from iclr26lib.errors import InputError

Encoder = Callable[[], nn.Module]  # makes a fresh module from (x, edge_index) to (nodes, width)


class _Smooth(torch.autograd.Function):
    """Â h. PyTorch's own backward would transpose Â at every step, so we keep its transpose at hand."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, adjacency: Tensor, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return adjacency @ h.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed @ gradient.contiguous(), None, None


class Neighbourhood:
    """What every GCN on one graph shares: Â = D^(-1/2) (A + I) D^(-1/2), and the first layer's ÂX."""

    def __init__(self, graph: Data) -> None:
        nodes = len(graph.x)
        edges, weights = gcn_norm(graph.edge_index, num_nodes=nodes, dtype=graph.x.dtype)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that sparse tensors are "in beta"
            self.matrices = [to_torch_csr_tensor(ends, weights, nodes) for ends in (edges.flip(0), edges)]
        self.features = self(graph.x)

    def __call__(self, h: Tensor) -> Tensor:
        smoothed: Tensor = _Smooth.apply(h, *self.matrices)
        return smoothed


class Linears(nn.Module):
    """A linear layer for each run: (runs, inputs, nodes) to (runs, outputs, nodes)."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.detach() for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias.detach()[:, None] for layer in layers]))

    def forward(self, h: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, h)


def _for_each(seeds: Sequence[int], make: Callable[[], Any]) -> list[Any]:
    made = {}
    for seed in set(seeds):
        with seeded(seed):
            made[seed] = make()
    return [made[seed] for seed in seeds]


def adversaries(seeds: Sequence[int], width: int, linear: bool) -> nn.Module:
    """From representations to one logit, (runs, 1, nodes)."""
    if linear:
        return Linears(_for_each(seeds, lambda: nn.Linear(width, 1)))
    first, second = zip(*_for_each(seeds, lambda: (nn.Linear(width, width), nn.Linear(width, 1))), strict=True)
    return nn.Sequential(Linears(first), nn.ReLU(inplace=True), Linears(second))


class GCNs(nn.Module):
    """torch-geometric's two-layer GCN and a linear head, with every run's columns in one sparse product."""

    def __init__(self, seeds: Sequence[int], smooth: Neighbourhood, width: int) -> None:
        super().__init__()

        def make() -> list[nn.Linear]:
            layers = [nn.Linear(smooth.features.shape[1], width), nn.Linear(width, width), nn.Linear(width, 1)]
            for layer in layers[:2]:  # as GCNConv starts
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
            return layers

        self.smooth, self.width = smooth, width
        self.first, self.second, self.head = map(Linears, zip(*_for_each(seeds, make), strict=True))

    def _hidden(self) -> Tensor:
        """ReLU(ÂX W₁), (nodes, runs · width)."""
        weight, bias = self.first.weight.flatten(0, 1), self.first.bias.flatten()
        return nn.functional.linear(self.smooth.features, weight, bias).relu_()

    def forward(self) -> tuple[Tensor, Tensor]:
        h = self.second(self.smooth(self._hidden()).unflatten(1, (-1, self.width)).permute(1, 2, 0))
        return h, self.head(h)[:, 0]

    def logits(self) -> Tensor:
        """The logits alone. The head can then go first, and Â meets one column for each run in place of `width`."""
        hidden = self._hidden().unflatten(1, (-1, self.width)).permute(1, 2, 0)
        scores = (self.head.weight @ self.second.weight @ hidden)[:, 0]
        logits: Tensor = self.smooth(scores.T).T + self.head(self.second.bias)[:, 0]
        return logits


class Encoders(nn.Module):
    """Any torch-geometric model and a linear head, a copy for each run."""

    def __init__(self, seeds: Sequence[int], graph: Data, encoder: Encoder) -> None:
        super().__init__()
        self.inputs = graph.x, graph.edge_index

        def make() -> tuple[nn.Module, nn.Linear]:
            network = encoder().to(graph.x)
            with evaluating(network):  # which also gives lazy layers their sizes
                h = network(*self.inputs)
            if h.ndim != 2 or len(h) != len(graph.x):
                raise InputError(f"The encoder must give (nodes, width), but gave {tuple(h.shape)}")
            return network, nn.Linear(h.shape[1], 1)

        networks, heads = zip(*_for_each(seeds, make), strict=True)
        self.networks, self.head = nn.ModuleList(map(deepcopy, networks)), Linears(heads)
        self.width = heads[0].in_features

    def forward(self) -> tuple[Tensor, Tensor]:
        h = torch.stack([network(*self.inputs).T for network in self.networks])
        return h, self.head(h)[:, 0]

    def logits(self) -> Tensor:
        return self.forward()[1]
