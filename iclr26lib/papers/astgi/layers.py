"""The two attention layers, rearranged so that no matrix product is done once for each edge.

A linear layer of a concatenation is a sum of linear layers, so W[(p_i - p_j) ⊕ h_i ⊕ h_j] + b = A_i + B_j, where A and
B are computed once for each point. And as attention weights sum to 1, an MLP's last layer can follow the weighted sum.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag, linear

from iclr26lib.kernels.edges import edge_means, edge_scores


class MLP(nn.Module):
    """Linear, ReLU, dropout, linear."""

    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.first, self.second, self.dropout = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs), dropout

    def forward(self, x: Tensor) -> Tensor:
        return self.second(dropout(self.first(x).relu_(), self.dropout, self.training))


def attend(score: MLP, of_i: Tensor, of_j: Tensor, near: Tensor, allowed: Tensor) -> Tensor:
    """The softmax of each centre's scores over its allowed edges, (centres, K). The last bias would cancel."""
    scores = edge_scores(of_i, of_j, near.where(allowed, -1), score.second.weight[0], score.dropout * score.training)
    return scores.masked_fill(~allowed, torch.finfo(scores.dtype).min).softmax(1) * allowed


class Propagation(nn.Module):
    """Each centre attends to its neighbours, and adds what they say to its own state."""

    def __init__(self, width: int, coordinates: int, ratio: float = 1, dropout: float = 0.0) -> None:
        super().__init__()
        hidden, self.sizes = round(ratio * width), (coordinates, width)
        self.score = MLP(coordinates + 2 * width, hidden, 1, dropout)  # of (p_i - p_j) ⊕ h_i ⊕ h_j
        self.message = MLP(width + coordinates, hidden, width, dropout)  # of h_j ⊕ (p_i - p_j)
        self.update, self.norm = MLP(width, hidden, width, dropout), nn.LayerNorm(width)

    def forward(self, h: Tensor, p: Tensor, centres: Tensor, near: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """The new states of `centres` (M,), and their weights. `near` (M, K) holds rows of `h` and `p`."""
        (size, width), h_i = self.sizes, h.index_select(0, centres)
        score_p, score_i, score_j = self.score.first.weight.split([size, width, width], dim=1)
        message_j, message_p = self.message.first.weight.split([width, size], dim=1)
        s_p, m_p = linear(p, score_p), linear(p, message_p)

        of_i = s_p.index_select(0, centres) + linear(h_i, score_i, self.score.first.bias)
        a = attend(self.score, of_i, linear(h, score_j) - s_p, near, allowed)
        of_i = m_p.index_select(0, centres) + self.message.first.bias
        of_j, rate = linear(h, message_j) - m_p, self.message.dropout * self.training
        m = self.message.second(edge_means(of_i, of_j, near.where(allowed, -1), a, rate))  # Σ_j a_ij MLP(...)
        return self.norm(h_i + self.update(m)), a


class Readout(nn.Module):
    """A query has coordinates and no value. A head turns the weighted mean of its neighbours into a forecast."""

    def __init__(self, width: int, coordinates: int, ratio: float = 1, dropout: float = 0.0) -> None:
        super().__init__()
        hidden, self.sizes = round(ratio * width), [coordinates, width]
        self.score = MLP(coordinates + width, hidden, 1, dropout)  # of (p_q - p_j) ⊕ h_j
        self.value, self.head = MLP(width, width, width, dropout), MLP(width, hidden, 1, dropout)

    def weights(self, h: Tensor, p: Tensor, p_q: Tensor, near: Tensor, allowed: Tensor) -> Tensor:
        """a_qj, (queries, K)."""
        score_p, score_j = self.score.first.weight.split(self.sizes, dim=1)
        of_q, of_j = linear(p_q, score_p, self.score.first.bias), linear(h, score_j) - linear(p, score_p)
        return attend(self.score, of_q, of_j, near, allowed)

    def forward(self, h: Tensor, near: Tensor, a: Tensor) -> Tensor:
        forecast: Tensor = self.head(embedding_bag(near, self.value(h), mode="sum", per_sample_weights=a))[:, 0]
        return forecast
