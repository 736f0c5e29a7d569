"""A sweep of the three-player game, against one run at a time on torch-geometric's layers."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import to_torch_csr_tensor

import iclr26lib.papers.bfts as bfts
from benchmarks.timing import Row, compare
from iclr26lib.conventions import seeded
from iclr26lib.data.graphs import generated_graph
from iclr26lib.papers.bfts.networks import GCNs, Neighbourhood

WIDTH = 16


def with_pyg(graph: Data, links: Tensor, method: bfts.BFtS, starts: list[GCNs], epochs: int) -> Tensor:
    """The same steps from the same weights, with the normalisation cached and one h shared by the players."""
    players = []
    for start in starts:
        network, head = GCN(graph.num_features, WIDTH, 2, cached=True), nn.Linear(WIDTH, 1)
        layers = [*((conv.lin.weight, conv.bias) for conv in network.convs), (head.weight, head.bias)]
        for (weight, bias), ours in zip(layers, (start.first, start.second, start.head), strict=True):
            weight.data, bias.data = ours.weight[0].detach().clone(), ours.bias[0, :, 0].detach().clone()
        players.append(nn.ModuleList([network, head]).to(graph.x))
    with seeded(2):
        f_bias = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)).to(graph.x)
    (f_class, f_imp), y = players, graph.y.where(graph.train_mask, -1)
    optimisers = [torch.optim.Adam(f.parameters(), 1e-2, weight_decay=1e-3, fused=True) for f in (*players, f_bias)]

    def step(player: int, loss: Tensor) -> None:
        optimisers[player].zero_grad()
        loss.backward(inputs=optimisers[player].param_groups[0]["params"])
        optimisers[player].step()

    for epoch in range(epochs):
        optimisers[0].param_groups[0]["lr"] = 5e-3 * (1 - epoch / epochs)
        h, z = f_class[0](graph.x, links), f_imp[1](f_imp[0](graph.x, links))[:, 0]
        w = z.sigmoid().where(graph.s < 0, graph.s)
        for _ in range(3):
            step(2, -bfts.bias_loss(f_bias(h.detach())[:, 0], w.detach()))
        a = f_bias(h)[:, 0]
        step(1, bfts.ldam_loss(z, graph.s) - method.beta * bfts.bias_loss(a.detach(), w))
        step(0, bfts.ldam_loss(f_class[1](h)[:, 0], y, 0) + method.alpha * bfts.bias_loss(a, w.detach()))
    probability: Tensor = f_class[1](f_class[0](graph.x, links))[:, 0].sigmoid().detach()
    return probability


def sweeps(nodes: int, degree: int, runs: int, epochs: int, device: torch.device) -> Iterator[Row]:
    graph = bfts.hide(bfts.split(generated_graph(nodes, degree=degree)), 0.1).to(device)
    methods = [bfts.BFtS(alpha=0.25 * (i + 1), beta=i % 2) for i in range(runs)]
    starts = [GCNs([role], Neighbourhood(graph), WIDTH) for role in (0, 1)]
    warnings.filterwarnings("ignore", "Sparse")
    sparse = to_torch_csr_tensor(graph.edge_index, size=nodes)

    def looped(links: Tensor) -> Tensor:
        return torch.stack([with_pyg(graph, links, method, starts, epochs) for method in methods])

    yield from compare(
        "A training sweep",
        f"{runs} runs of {epochs} epochs, {nodes:,} nodes of degree {degree}",
        lambda: bfts.sweep(graph, methods, epochs=epochs).probability[:, 0],
        {
            "torch-geometric GCNConv, cached": lambda: looped(graph.edge_index),
            "torch-geometric GCNConv, cached and sparse": lambda: looped(sparse),
        },
        tolerance=0.01,
    )


def rows(device: torch.device) -> Iterator[Row]:
    yield from sweeps(500, 8, 10, 25, device)
    yield from sweeps(20_000, 20, 3, 10, device)
