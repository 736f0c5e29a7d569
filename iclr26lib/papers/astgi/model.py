"""ASTGI's four modules, put together."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from iclr26lib.conventions import check_counts, in_float64, seeded
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.astgi.layers import MLP, Propagation, Readout
from iclr26lib.papers.astgi.neighbours import nearest
from iclr26lib.papers.astgi.windows import Batch

CHOICES = {
    "coordinates": ("learned", "fixed"),
    "graph": ("learned", "time", "rule"),
    "relative": ("everywhere", "queries", "nowhere"),
    "pooling": ("attention", "mean"),
}


class Attention(NamedTuple):
    """Who listened to whom in one layer. Indices are those of the batch's readings."""

    centres: Tensor  # (M,). In the last layer, of the queries.
    near: Tensor  # (M, K)
    weights: Tensor  # (M, K), and 0 for a slot that is empty or in the future


class ASTGI(nn.Module):
    """From a `Batch` to a forecast for each query. The default sizes are small; the last four options are ablations.

    Args:
        channels: How many variables there are.
        width: d, the size of a point's state.
        channel_dim: d_c, the coordinates that a point gets from its channel.
        time_dim: d_t, those that it gets from its time.
        k: The neighbours of each point and query.
        layers: L, the rounds of propagation.
        ratio: r, each MLP's hidden size over `width`.
        dropout: Inside every MLP but the time encoder, where it would make the graph random.
        channel_weight: w_c, the weight on the channel's part of a squared distance.
        coordinates: "fixed" leaves them as they were drawn.
        graph: "time" takes the nearest in time. "rule" takes the same channel first, and then the nearest in time.
        relative: Who is shown p_i - p_j: "everywhere", only the "queries", or "nowhere".
        pooling: "mean" gives a query's neighbours equal weights.
        seed: Fixes the starting weights.
    """

    def __init__(
        self,
        channels: int,
        *,
        width: int = 32,
        channel_dim: int = 16,
        time_dim: int = 16,
        k: int = 16,
        layers: int = 1,
        ratio: float = 1,
        dropout: float = 0.0,
        channel_weight: float = 1.0,
        coordinates: str = "learned",
        graph: str = "learned",
        relative: str = "everywhere",
        pooling: str = "attention",
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_counts(channels=channels, width=width, channel_dim=channel_dim, time_dim=time_dim, k=k)
        for (name, known), chosen in zip(CHOICES.items(), (coordinates, graph, relative, pooling), strict=True):
            if chosen not in known:
                raise unknown(name, chosen, known)
        if not (channel_weight >= 0 and layers >= 0):
            raise InputError(f"channel_weight and layers cannot be negative, got {channel_weight} and {layers}")
        self.channels, self.k, self.channel_weight = channels, k, channel_weight
        self.graph, self.relative, self.pooling = graph, relative, pooling
        with seeded(seed):
            self.embed_channel = nn.Embedding(channels, channel_dim).requires_grad_(coordinates == "learned")
            self.embed_time = MLP(1, 2 * time_dim, time_dim).requires_grad_(coordinates == "learned")
            self.embed_value = MLP(1, 2 * width, width, dropout)
            self.readout = Readout(width, channel_dim + time_dim, ratio, dropout)
            self.layers = nn.ModuleList(
                Propagation(width, channel_dim + time_dim, ratio, dropout) for _ in range(layers)
            )

    def position(self, t: Tensor, c: Tensor) -> Tensor:
        """p = E[c] ⊕ Φ_T(t), (n, d_c + d_t)."""
        return torch.cat([self.embed_channel(c), self.embed_time(t[:, None])], dim=1)

    @torch.no_grad()
    def search_space(self, t: Tensor, c: Tensor) -> Tensor:
        """The coordinates in which neighbours are near. In float64, so that rounding cannot choose between two."""
        t = in_float64(t)[:, None]
        if self.graph == "time":
            return t
        if self.graph == "rule":  # two channels are √2 apart, and two times at most 1
            return torch.cat([one_hot(c, self.channels).to(t), t], dim=1)
        w_1, b_1, w_2, b_2 = map(in_float64, self.embed_time.parameters())
        channel = self.channel_weight**0.5 * in_float64(self.embed_channel.weight)
        times, which = t[:, 0].unique(return_inverse=True)
        time = linear(linear(times[:, None], w_1, b_1).relu(), w_2, b_2)
        return torch.cat([channel.index_select(0, c.to(t.device)), time.index_select(0, which)], dim=1)

    def forward(self, batch: Batch) -> Tensor:
        return self.trace(batch)[0]

    def trace(self, batch: Batch) -> tuple[Tensor, list[Attention]]:
        """The forecasts, and each layer's attention with the queries' last.

        A forecast reads K points, each of which read K more, and so on. So we work backwards from the queries to find
        which points each layer has to update, and leave the rest alone.
        """
        t, c, space = batch.t, batch.c, self.search_space(batch.t, batch.c)
        window = batch.window.to(space.device)
        queries = self.search_space(batch.query_t, batch.query_c)
        heard = nearest(queries, batch.query_window.to(space.device), space, window, self.k).to(t.device)
        if not (there := heard >= 0).any():
            return torch.zeros_like(batch.query_t), [Attention(heard[:, 0], heard, torch.zeros_like(heard).to(t))]
        needed, query_near = heard.where(there, heard.max()).unique(return_inverse=True)

        plans = []
        for _ in self.layers:
            centres, rows = needed, needed.to(space.device)
            near = nearest(space[rows], window[rows], space, window, self.k).to(t.device)
            near[:, 0] = near[:, 0].where((near == centres[:, None]).any(1), centres)  # ties can crowd out i itself
            allowed = (near >= 0) & (t[near] <= t[centres, None])  # the causal mask comes after the search
            near = near.where(allowed, centres[:, None])
            needed, local = torch.cat([centres[:, None], near], dim=1).unique(return_inverse=True)
            plans.append((centres, near, local[:, 0], local[:, 1:], allowed))

        h, p = self.embed_value(batch.x[needed, None]), self.position(t[needed], c[needed])
        attention = []
        for layer, (centres, near, own, others, allowed) in zip(self.layers, reversed(plans), strict=True):
            h, a = layer(h, p if self.relative == "everywhere" else 0 * p, own, others, allowed)
            p = p.index_select(0, own)
            attention.append(Attention(centres, near, a))

        shown, p_q = float(self.relative != "nowhere"), self.position(batch.query_t, batch.query_c)
        if self.pooling == "mean":
            a = there.to(h) / there.sum(1, keepdim=True).clamp(min=1)
        else:
            a = self.readout.weights(h, shown * p, shown * p_q, query_near, there)
        attention.append(Attention(torch.arange(len(a), device=a.device), heard, a))
        return self.readout(h, query_near, a) * there.any(1), attention  # with no history, 0: the channel's mean
