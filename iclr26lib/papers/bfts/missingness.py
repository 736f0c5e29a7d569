"""What a learner is allowed to see: whose group, and whose label."""

from copy import copy

import torch
from torch_geometric.data import Data
from torch_geometric.utils import degree

from iclr26lib.conventions import generator
from iclr26lib.errors import InputError, unknown
from iclr26lib.fairness import UNKNOWN, as_codes


def hide(graph: Data, keep: float, how: str = "degree", seed: int = 0) -> Data:
    """A copy of `graph` in which only the share `keep` of the known groups is still known.

    "degree" is the paper's adversary, which keeps the best-connected nodes. "random" keeps any. Each group keeps at
    least its first node in that order, since nothing can be imputed from one group.
    """
    if how not in ("degree", "random"):
        raise unknown("way to hide", how, ["degree", "random"])
    if not 0 <= keep <= 1:
        raise InputError(f"keep is a share from 0 to 1, got {keep}")
    s = as_codes(graph.s, "s", 2, unknown=True).cpu()
    order = torch.randperm(len(s), generator=generator(seed))  # which also breaks ties of degree
    if how == "degree":
        order = order[degree(graph.edge_index[0].cpu(), len(s))[order].argsort(descending=True, stable=True)]
    order = order[s[order] != UNKNOWN]
    firsts = [order[s[order] == group][: int(keep > 0)] for group in (0, 1)]
    kept = torch.cat([order[: round(keep * len(order))], *firsts])
    hidden = copy(graph)
    hidden.s = torch.full_like(s, UNKNOWN).index_copy(0, kept, s[kept]).to(graph.s.device)
    return hidden


def split(graph: Data, train: float = 0.5, seed: int = 0) -> Data:
    """A copy with a `train_mask` on that share of each label's nodes, and a `test_mask` on the other labelled ones."""
    if not 0 < train < 1:
        raise InputError(f"train is a share between 0 and 1, got {train}")
    y, parted = as_codes(graph.y, "y", 2, unknown=True).cpu(), copy(graph)
    order, mask = torch.randperm(len(y), generator=generator(seed)), torch.zeros(len(y), dtype=torch.bool)
    for label in (0, 1):
        nodes = order[y[order] == label]
        mask[nodes[: max(1, round(train * len(nodes)))]] = True
    parted.train_mask, parted.test_mask = mask.to(graph.y.device), (~mask & (y != UNKNOWN)).to(graph.y.device)
    return parted
