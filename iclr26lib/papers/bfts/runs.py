"""What a reader calls: check a graph, play the games on it, and return what was learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from iclr26lib.conventions import as_tensor, check_counts, pick_device, progress_bar, seeded
from iclr26lib.errors import InputError
from iclr26lib.fairness import UNKNOWN, as_codes
from iclr26lib.papers.bfts.game import Game
from iclr26lib.papers.bfts.methods import BFtS, Debias, FairGNN, Method, Plain
from iclr26lib.papers.bfts.networks import Encoder

LR = 5e-3
STACK_SIZE = {"cpu": 2**20, "cuda": 2**26}  # runs × nodes × width played at once: on a CPU, what its cache holds


@dataclass(frozen=True, eq=False)
class Fit:
    """What was learnt about each node. After `sweep`, both are (methods, seeds, nodes)."""

    probability: Tensor  # that the label is 1
    imputed: Tensor  # that the group is 1. It is exact where the group was known.

    @property
    def prediction(self) -> Tensor:
        return (self.probability > 0.5).long()


def _visible(graph: Data, device: str | torch.device | None) -> Data:
    """What the learner may see of `graph`, checked: no label outside `train_mask` is kept."""
    if missing := [name for name in ("x", "edge_index", "y", "s") if name not in graph]:
        raise InputError(f"The graph needs x, edge_index, y and s, and lacks {missing}. Write -1 for what is unknown.")
    x, edges = as_tensor(graph.x, "x").detach(), graph.edge_index
    y, s = as_codes(graph.y, "y", 2, unknown=True), as_codes(graph.s, "s", 2, unknown=True)
    mask = as_codes(graph.train_mask, "train_mask", 2) if "train_mask" in graph else torch.ones_like(y)
    if x.ndim != 2 or any(one.shape != x.shape[:1] for one in (y, s, mask)):
        raise InputError(f"x must be (nodes, features), and y, s and train_mask (nodes,); x is {tuple(x.shape)}")
    if edges.ndim != 2 or len(edges) != 2 or edges.is_floating_point() or ((edges < 0) | (edges >= len(x))).any():
        raise InputError(f"edge_index must be (2, edges) of nodes from 0 to {len(x) - 1}, and has an unknown node")
    y = y.where(mask == 1, UNKNOWN)
    if len(y[y != UNKNOWN].unique()) < 2:
        raise InputError("The training nodes must include both labels")
    if len(s[s != UNKNOWN].unique()) == 1:
        raise InputError("Only one group is known. Give a member of each, or mark every group as unknown.")
    x = x if graph.x.dtype == torch.float64 else x.float()
    return Data(x, edges.long(), y=y, s=s).to(pick_device(device) if device else x.device)


def sweep(
    graph: Data,
    methods: Sequence[Method],
    seeds: Sequence[int] = (0,),
    *,
    encoder: Encoder | None = None,
    width: int = 16,
    epochs: int = 200,
    lr: float = LR,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Fit:
    """Train every method with every seed on the whole graph. With one seed, all methods start from the same weights.

    Args:
        graph: Has `x` (standardised, without the group), `edge_index`, labels `y` and groups `s`, each 0, 1 or -1
            for unknown. If it has a `train_mask`, no other label is read.
        methods: Any mix of `BFtS`, `Debias`, `FairGNN` and `Plain`.
        seeds: Each fixes the starting weights.
        encoder: Makes a fresh torch-geometric model from (x, edge_index) to (nodes, width), such as
            `lambda: GraphSAGE(-1, 32, 2)`. The default is a two-layer GCN of that `width`.
        width: Of the default encoder.
        epochs: Full-batch steps.
        lr: The classifier's first learning rate. The imputer and the adversary keep twice that.
        device: Where to train. The results are on the graph's own device.
        progress: Show a bar.
    """
    check_counts(width=width, epochs=epochs, methods=len(methods), seeds=len(seeds))
    if isinstance(encoder, nn.Module):
        raise InputError("encoder must make a fresh model at each call, as in: encoder=lambda: GraphSAGE(-1, 32, 2)")
    if not all(isinstance(method, Method) for method in methods):
        raise InputError("Each method must be a BFtS(), Debias(), FairGNN() or Plain()")
    seen = _visible(graph, device)
    if (seen.s == UNKNOWN).all() and any(isinstance(method, Debias | FairGNN) for method in methods):
        raise InputError("Debias and FairGNN need some known groups. Only BFtS works with none.")
    game, stacks = Game(seen, encoder, width, epochs, lr), []
    most = 1 if encoder else max(1, STACK_SIZE.get(seen.x.device.type, 2**20) // (len(seen.x) * width))
    for kind in dict.fromkeys(map(type, methods)):
        runs = [(i, j) for i, j in product(range(len(methods)), range(len(seeds))) if type(methods[i]) is kind]
        stacks += [part.T.tolist() for part in torch.tensor(runs).tensor_split(-(-len(runs) // most))]

    logits, imputed = (seen.x.new_empty(len(methods), len(seeds), len(seen.x)) for _ in range(2))
    with torch.enable_grad():
        if not all(isinstance(method, BFtS) for method in methods):  # the baselines share one imputer for each seed
            for start in range(0, len(seeds), most):
                with seeded(seeds[start]):
                    imputed[:, start : start + most] = game.impute(seeds[start : start + most])
        for i, j in progress_bar(stacks, "Playing", progress):
            some: list = [methods[k] for k in i]
            their_seeds = [seeds[k] for k in j]
            with seeded(their_seeds[0]):  # for an encoder's dropout. Such runs go one at a time.
                if isinstance(some[0], BFtS):
                    logits[i, j], imputed[i, j] = game.three_players(some, their_seeds)
                elif isinstance(some[0], Plain):
                    logits[i, j] = game.plain(their_seeds)
                else:
                    logits[i, j] = game.two_players(some, their_seeds, imputed[i, j])
    if not (logits.isfinite().all() and imputed.isfinite().all()):
        raise InputError("Training diverged. Standardise the features, or lower lr.")
    return Fit(logits.sigmoid().to(graph.edge_index.device), imputed.to(graph.edge_index.device))


def impute(
    graph: Data, *, seed: int = 0, width: int = 16, epochs: int = 200, device: str | torch.device | None = None
) -> Tensor:
    """An ordinary GCN's probability that each node is in group 1, as `Debias` and `FairGNN` are given it."""
    check_counts(width=width, epochs=epochs)
    if ((seen := _visible(graph, device)).s == UNKNOWN).all():
        raise InputError("No group is known, so there is nothing to impute from")
    with torch.enable_grad():
        return Game(seen, None, width, epochs, LR).impute([seed])[0].to(graph.edge_index.device)


def fit(graph: Data, method: Method = BFtS(), *, seed: int = 0, **options: Any) -> Fit:  # noqa: B008
    """One run of `sweep`, whose options it takes. The results are (nodes,)."""
    found = sweep(graph, [method], [seed], **options)
    return Fit(found.probability[0, 0], found.imputed[0, 0])
