import math
from copy import copy
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid
from torch_geometric.nn import GAT, GCN, GraphSAGE

from iclr26lib import InputError
from iclr26lib.data.graphs import generated_graph
from iclr26lib.fairness import opportunity_gap, parity_gap
from iclr26lib.papers import bfts
from iclr26lib.papers.bfts import BFtS, Debias, FairGNN, Plain
from iclr26lib.papers.bfts.losses import covariance
from iclr26lib.papers.bfts.networks import GCNs, Neighbourhood, adversaries

ALL = [Plain(), Debias(2), FairGNN(3, 1), BFtS(2, 1), BFtS(0.5, 0, 0.2), Debias(0.5), FairGNN(1, 2)]


@pytest.fixture(scope="module")
def whole():
    graph = bfts.split(generated_graph(120))
    graph.x = graph.x.double()
    return graph


@pytest.fixture
def graph(whole):
    return bfts.hide(whole, 0.3)


def changed(graph, **values):
    return copy(graph).update(values)


def as_pyg(ours):
    network, head = GCN(ours.first.weight.shape[2], ours.width, 2).double(), nn.Linear(ours.width, 1).double()
    for conv, layer in zip(network.convs, (ours.first, ours.second), strict=True):
        conv.lin.weight.data, conv.bias.data = layer.weight[0].detach().clone(), layer.bias[0, :, 0].detach().clone()
    head.weight.data, head.bias.data = ours.head.weight[0].detach().clone(), ours.head.bias[0, 0].detach().clone()
    return nn.ModuleList([network, head])


def test_the_network_is_pygs_on_a_directed_graph_with_loops_and_repeats(whole):
    edges = torch.randint(120, (2, 900), generator=torch.Generator().manual_seed(0))
    ours = GCNs([0, 1], Neighbourhood(changed(whole, edge_index=edges)), 8).double()
    nn.init.normal_(ours.second.bias)
    network, head = as_pyg(ours)
    expected, (h, logit) = network(whole.x, edges), ours()
    torch.testing.assert_close(h[0].T, expected)
    torch.testing.assert_close(ours.logits(), logit)
    logit[0].square().sum().backward()
    head(expected).square().sum().backward()
    torch.testing.assert_close(ours.first.weight.grad[0], network.convs[0].lin.weight.grad)


def test_the_game_equals_the_objectives_written_out(graph):
    alpha, beta, epochs, smooth = 2.0, 0.7, 6, Neighbourhood(graph)
    f_class, f_imp = (as_pyg(GCNs([role], smooth, 16).double()) for role in (0, 1))
    f_bias = adversaries([2], 16, False).double()
    optimisers = [torch.optim.Adam(f.parameters(), 1e-2, weight_decay=1e-3) for f in (f_class, f_imp, f_bias)]
    known, train = graph.s >= 0, graph.train_mask
    margins = graph.s[known].bincount() ** -0.25
    margins = 0.5 * margins / margins.max()

    def l_bias(h, w):
        a = f_bias(h.T[None])[0, 0]
        return (w * logsigmoid(a)).sum() / w.sum() + ((1 - w) * logsigmoid(-a)).sum() / (1 - w).sum()

    def step(player, loss):
        optimisers[player].zero_grad()
        loss.backward()
        optimisers[player].step()

    for epoch in range(epochs):
        optimisers[0].param_groups[0]["lr"] = 5e-3 * (1 - epoch / epochs)
        h, z = f_class[0](graph.x, graph.edge_index), f_imp[1](f_imp[0](graph.x, graph.edge_index))[:, 0]
        w = torch.where(known, graph.s, z.sigmoid())
        for _ in range(3):
            step(2, -l_bias(h.detach(), w.detach()))
        logits = torch.stack([0 * z, z], 1)[known] - margins * torch.eye(2)[graph.s[known]]
        step(1, cross_entropy(logits, graph.s[known]) - beta * l_bias(h.detach(), w))
        l_class = binary_cross_entropy_with_logits(f_class[1](h)[train, 0], graph.y[train].double())
        step(0, l_class + alpha * l_bias(h, w.detach()))

    found = bfts.fit(graph, BFtS(alpha, beta), epochs=epochs)
    label, group = (f[1](f[0](graph.x, graph.edge_index))[:, 0].sigmoid() for f in (f_class, f_imp))
    torch.testing.assert_close(found.probability, label)
    torch.testing.assert_close(found.imputed, torch.where(known, graph.s, group))


def test_losses_in_closed_form():
    a, s = torch.tensor([0.5, -1.0, 2.0, 9.0]), torch.tensor([1, 0, 0, -1])
    assert bfts.ldam_loss(a, s, 0) == pytest.approx(binary_cross_entropy_with_logits(a[:3], s[:3].float()))
    assert bfts.bias_loss(0 * a, torch.rand(4)) == pytest.approx(-math.log(4))
    w = torch.tensor([1.0, 0, 0, 1])
    assert bfts.bias_loss(a, w) == pytest.approx(logsigmoid(a[w == 1]).mean() + logsigmoid(-a[w == 0]).mean())
    assert covariance(w, a) == pytest.approx(torch.stack([w, a.sigmoid()]).cov(correction=0)[0, 1].abs())


def test_a_sweep_equals_its_runs_alone(graph):
    together = bfts.sweep(graph, ALL, [3, 4], epochs=8)
    for (i, method), (j, seed) in product(enumerate(ALL), enumerate([3, 4])):
        alone = bfts.fit(graph, method, seed=seed, epochs=8)
        torch.testing.assert_close(together.probability[i, j], alone.probability)
        torch.testing.assert_close(together.imputed[i, j], alone.imputed)


def test_weights_of_zero_remove_players(graph):
    found = bfts.sweep(graph, [Plain(), BFtS(0, 1), Debias(0), FairGNN(0, 0), BFtS(5, 0, 0)], epochs=8)
    for i in (1, 2, 3):
        torch.testing.assert_close(found.probability[i], found.probability[0])
    torch.testing.assert_close(found.imputed[4], found.imputed[0])  # with β = 0, it ignores the classifier
    torch.testing.assert_close(bfts.impute(graph, epochs=8), found.imputed[0, 0])
    assert not torch.allclose(found.imputed[1], found.imputed[0], atol=1e-3)
    assert (found.imputed[:, 0, graph.s >= 0] == graph.s[graph.s >= 0]).all()


def test_hidden_groups_and_test_labels_are_never_read(whole, graph):
    other = changed(graph, y=graph.y.where(graph.train_mask, 1 - graph.y))
    assert torch.equal(*(bfts.sweep(g, ALL, epochs=3).probability for g in (graph, other)))
    scrambled = changed(whole, s=whole.s.where(graph.s >= 0, 1 - whole.s))
    assert torch.equal(bfts.hide(scrambled, 0.3).s, graph.s)


def test_hiding_by_degree(whole):
    degree, kept = whole.edge_index[0].bincount(minlength=120), bfts.hide(whole, 0.25).s >= 0
    assert kept.sum() == 30
    assert degree[kept].min() >= degree[~kept].max()
    assert degree[bfts.hide(whole, 0.25, "random").s >= 0].min() < degree[kept].min()
    assert bfts.hide(whole, 0.001).s.unique().tolist() == [-1, 0, 1]
    assert (whole.s >= 0).all()
    assert torch.equal(bfts.hide(changed(whole, s=whole.s.bool()), 0.25).s, bfts.hide(whole, 0.25).s)


def test_it_narrows_the_true_gap_with_few_groups_or_none():
    graph = bfts.split(generated_graph(600))
    plain = parity_gap(bfts.fit(graph, Plain()).prediction, graph.s)
    for keep in (0.05, 0):
        assert parity_gap(bfts.fit(bfts.hide(graph, keep), BFtS(3, 1)).prediction, graph.s) < 0.6 * plain


@pytest.mark.parametrize("make", [lambda: GraphSAGE(-1, 8, 2, dropout=0.2, norm="batch"), lambda: GAT(16, 8, 2)])
def test_any_encoder(graph, make):
    state = torch.get_rng_state()
    first, again = (bfts.sweep(graph, ALL[:4], encoder=make, epochs=40, lr=0.03) for _ in range(2))
    assert torch.equal(first.probability, again.probability)
    assert (first.prediction[0, 0] == graph.y)[graph.train_mask].float().mean() > 0.8
    assert torch.equal(state, torch.get_rng_state())


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-1, 1), st.integers(0, 1)), max_size=8), st.booleans())
def test_the_worst_case_is_brute_forces(people, by_label):
    said, s, y = torch.tensor([(1, 0, 1), (len(people) % 2, 1, 1), *people]).T
    ways = [s.masked_scatter(s < 0, torch.tensor(way).long()) for way in product((0, 1), repeat=int((s < 0).sum()))]
    gaps = [float(opportunity_gap(said, way, y) if by_label else parity_gap(said, way)) for way in ways]
    audit = bfts.fairness_audit(said, s, ways[-1], y if by_label else None)
    assert (audit.worst_case_gap, audit.apparent_gap) == pytest.approx((max(gaps), gaps[-1]), abs=1e-6)


def test_bad_input(graph):
    cases = {
        "unknown node": lambda: bfts.fit(changed(graph, edge_index=graph.edge_index + 1)),
        "Only one group": lambda: bfts.fit(changed(graph, s=graph.s.clamp(max=0))),
        "both labels": lambda: bfts.fit(changed(graph, train_mask=graph.y == 1)),
        "NaN": lambda: bfts.fit(changed(graph, x=graph.x / 0)),
        "0 or 1": lambda: bfts.fit(changed(graph, s=graph.s + 1)),
        "Only BFtS": lambda: bfts.fit(bfts.hide(graph, 0), Debias()),
        "fresh model": lambda: bfts.fit(graph, encoder=GCN(16, 4, 2)),
        "alpha": lambda: BFtS(alpha=-1),
        "known member of each": lambda: bfts.fairness_audit([1, 0], [0, -1]),
    }
    for message, case in cases.items():
        with pytest.raises(InputError, match=message):
            case()
