"""Forward and backward through ASTGI, against the same model on torch-geometric's `MessagePassing`."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

import iclr26lib.papers.astgi as astgi
from benchmarks.timing import Row, compare
from iclr26lib.data.series_sets import generated_series
from iclr26lib.papers.astgi.neighbours import nearest


class Messages(MessagePassing):
    """One layer as the equations have it. It is given only the edges that the causal mask lets through."""

    def __init__(self, layer: Any) -> None:
        super().__init__(aggr="sum")
        self.layer = layer

    def forward(self, h: Tensor, p: Tensor, edge_index: Tensor) -> Tensor:
        updated: Tensor = self.layer.norm(h + self.layer.update(self.propagate(edge_index, h=h, p=p)))
        return updated

    def message(self, h_i: Tensor, h_j: Tensor, p_i: Tensor, p_j: Tensor, index: Tensor, size_i: int) -> Tensor:
        offset = p_i - p_j
        a = softmax(self.layer.score(torch.cat([offset, h_i, h_j], 1)), index, num_nodes=size_i)
        message: Tensor = a * self.layer.message(torch.cat([h_j, offset], 1))
        return message


def with_gradient(model: nn.Module, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    def run() -> Tensor:
        model.zero_grad()
        (output := work())[..., ::2].square().mean().backward()
        return output

    return run


def passes(count: int, readings: int, device: torch.device, **sizes: Any) -> Iterator[Row]:
    windows = astgi.Windows.of(generated_series(count, 30, readings), 36, 3, at=36)
    model = astgi.ASTGI(30, **sizes)
    batch, _ = astgi.Forecaster(model, windows).to(device).batch(windows)
    layers, t, everyone = (
        [Messages(layer) for layer in model.layers],
        batch.t,
        torch.arange(len(batch.t), device=device),
    )
    size = f"{len(t):,} points, K = {model.k}, width {sizes['width']}"

    def search(times: Tensor, channels: Tensor, window: Tensor) -> Tensor:  # the peer gets our search
        space = model.search_space(t, batch.c)
        return nearest(model.search_space(times, channels), window, space, batch.window, model.k)

    def edges(near: Tensor) -> Tensor:
        centres, slots = (t[near] <= t[:, None]).nonzero().T
        return torch.stack([near[centres, slots], centres])

    near = search(t, batch.c, batch.window)
    allowed, edge_index = t[near] <= t[:, None], edges(near)
    h, p = (x.detach().requires_grad_() for x in (model.embed_value(batch.x[:, None]), model.position(t, batch.c)))
    yield from compare(
        "One layer, forward and backward",
        size,
        with_gradient(model, lambda: model.layers[0](h, p, everyone, near, allowed)[0]),
        {"torch-geometric MessagePassing": with_gradient(model, lambda: layers[0](h, p, edge_index))},
        tolerance=1e-4,
        repeats=9,
    )

    def whole() -> Tensor:
        h, p, links = (
            model.embed_value(batch.x[:, None]),
            model.position(t, batch.c),
            edges(search(t, batch.c, batch.window)),
        )
        for layer in layers:
            h = layer(h, p, links)
        heard, p_q = (
            search(batch.query_t, batch.query_c, batch.query_window),
            model.position(batch.query_t, batch.query_c),
        )
        a = model.readout.score(torch.cat([p_q[:, None] - p[heard], h[heard]], 2)).softmax(1)
        forecast: Tensor = model.readout.head((a * model.readout.value(h)[heard]).sum(1))[:, 0]
        return forecast

    yield from compare(
        "The whole model, forward and backward",
        f"{size}, L = {len(layers)}",
        with_gradient(model, lambda: model(batch)),
        {"torch-geometric MessagePassing": with_gradient(model, whole)},
        tolerance=1e-4,
        repeats=9,
    )


def rows(device: torch.device) -> Iterator[Row]:
    yield from passes(16, 300, device, width=32, k=16)
    yield from passes(8, 400, device, width=64, channel_dim=96, time_dim=128, k=80, layers=2, ratio=3)  # the paper's
