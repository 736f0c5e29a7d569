from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge as SklearnRidge
from sklearn.neighbors import NearestNeighbors
from torch.utils._python_dispatch import TorchDispatchMode

from iclr26lib.data.series_sets import generated_series
from iclr26lib.papers import astgi
from iclr26lib.papers.astgi import ASTGI, Batch, Forecaster, IrregularSeries, Windows, neighbours, training
from iclr26lib.papers.astgi.baselines import summaries

VARIANTS = [{}, {"graph": "time"}, {"graph": "rule"}, {"pooling": "mean"}, {"relative": "nowhere"}, {"layers": 0}]


def one_window(points, seed=0, queries=5):
    rng = torch.Generator().manual_seed(seed)
    t, x = torch.rand(2, points, generator=rng).double()
    c, zeros = torch.randint(3, (points + queries,), generator=rng), torch.zeros(points + queries, dtype=torch.long)
    ahead = 0.9 + 0.1 * torch.rand(queries, generator=rng).double()
    return Batch(zeros[:points], 0.9 * t.sort().values, c[:points], x, zeros[points:], ahead, c[points:], 1, 0.9)


def literal(model, batch):
    """The paper's equations on every point and every edge, with nothing factorised or pruned."""
    p, p_q = model.position(batch.t, batch.c), model.position(batch.query_t, batch.query_c)
    scale = torch.tensor([model.channel_weight**0.5] * 16 + [1] * 16)
    near, heard = (torch.cdist(a * scale, p * scale).argsort(1)[:, : model.k] for a in (p, p_q))
    h = model.embed_value(batch.x[:, None])
    for layer in model.layers:
        offset = (p[:, None] - p[near]) * (model.relative == "everywhere")
        scores = layer.score(torch.cat([offset, h[:, None].expand_as(h[near]), h[near]], 2))[..., 0]
        a = scores.masked_fill(batch.t[near] > batch.t[:, None], -torch.inf).softmax(1)
        h = layer.norm(h + layer.update((a[..., None] * layer.message(torch.cat([h[near], offset], 2))).sum(1)))
    a = model.readout.score(torch.cat([p_q[:, None] - p[heard], h[heard]], 2)).softmax(1)
    return model.readout.head((a * model.readout.value(h[heard])).sum(1))[:, 0]


@pytest.mark.parametrize(("points", "k", "layers"), [(80, 6, 1), (80, 4, 3), (5, 16, 2), (30, 1, 2), (1, 3, 1)])
@pytest.mark.parametrize("options", [{}, {"channel_weight": 0.002, "ratio": 2}, {"relative": "queries"}])
def test_values_and_gradients_are_the_literal_models(points, k, layers, options):
    model, batch = ASTGI(3, width=8, k=k, layers=layers, **options).double(), one_window(points)
    ours, theirs = model(batch), literal(model, batch)
    torch.testing.assert_close(ours, theirs)
    gradients = (
        torch.autograd.grad(y.square().sum(), model.parameters(), materialize_grads=True) for y in (ours, theirs)
    )
    torch.testing.assert_close(*gradients)


def test_neighbours_are_sklearns_in_any_size_of_block(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 100)
    points, window = torch.randn(70, 4, generator=torch.Generator().manual_seed(0)).double(), torch.arange(70) // 33
    found = neighbours.nearest(points, window, points, window, 5).sort().values
    expected = NearestNeighbors(n_neighbors=5).fit(points[33:66]).kneighbors(points[33:66])[1] + 33
    assert found[33:66].tolist() == np.sort(expected).tolist()
    assert found[-1].tolist() == [-1, 66, 67, 68, 69]


def test_attention_is_causal_and_sums_to_one():
    model, batch = ASTGI(3, k=8, layers=2).double(), one_window(100)
    *layers, query = model.trace(batch)[1]
    for centres, near, weights in layers:
        assert (weights[batch.t[near] > batch.t[centres, None]] == 0).all()
        assert (weights.sum(1) - 1).abs().max() < 1e-12
    assert (query.weights.sum(1) - 1).abs().max() < 1e-12


@pytest.mark.parametrize("options", VARIANTS)
@given(seed=st.integers(0, 1000))
def test_batch_mates_change_nothing_even_among_ties(options, seed):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(5), [0, 2, 9, 60, 150])
    columns = (rng.integers(n, size=len(ids)) for n in (12, 3, 9))  # on a grid, with repeated readings
    rows = [np.concatenate(pair) for pair in zip((ids, *columns), (range(5), [12] * 5, [0] * 5, range(5)), strict=True)]
    windows = Windows.of(IrregularSeries.from_arrays(*rows), 12, 2, at=11)
    model = Forecaster(ASTGI(3, width=8, k=5, seed=seed, **{"layers": 2} | options), windows)
    alone = torch.cat([model(windows[i : i + 1]) for i in range(5)])
    torch.testing.assert_close(model(windows), alone, atol=1e-6, rtol=0)
    assert alone[0] == 0  # no history: the channel's mean


class Largest(TorchDispatchMode):
    numbers = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.numbers = max(self.numbers, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_no_tensor_is_quadratic_in_fifty_thousand_points():
    batch = one_window(50_000, queries=200)
    batch = batch._replace(query_t=torch.linspace(0, 1, 200).double())  # all along it, so that little is pruned
    with Largest() as largest:
        ASTGI(3).double()(batch).sum().backward()
    assert largest.numbers < 64 * 50_000


def test_simple_baselines_by_hand():
    data = IrregularSeries.from_arrays(["a"] * 6, [0, 3, 6, 2, 7, 7], list("xxxyxz"), [1, 2, 6, 5, 7, 1])
    windows = Windows.of(data, 12, 1, at=6)
    model = Forecaster(astgi.LastValue(3), windows)
    batch, _ = model.batch(windows)
    in_units = summaries(batch, 3)[0] * model.std + model.mean
    torch.testing.assert_close(in_units, torch.tensor([[6, 5, 1], [3, 5, 1], [6, 5, 1]]).double(), atol=1e-6, rtol=0)
    assert torch.equal(astgi.HistoryMean(3)(batch), summaries(batch, 3)[0, 1, [0, 2]])
    seen, last, age = (part[:, 0, 0] for part in astgi.GRUD(3, steps=12).grid(batch))
    assert seen.nonzero()[:, 0].tolist() == [5, 8, 11]
    assert (12 * age[6:]).round().tolist() == [1, 2, 3, 1, 2, 3]
    assert (last[[4, 7, 11]] * model.std[0] + model.mean[0]).tolist() == pytest.approx([4, 1, 6])


def test_ridge_is_sklearns(monkeypatch):
    monkeypatch.setattr(training, "PENALTIES", (7.0,))
    train, validation = Windows.of(generated_series(60, 3, 80), 36, 6, at=36).split((0.8, 0.2))
    model = astgi.fit_ridge(train, validation)
    batch, truth = model.batch(train)
    x, own = summaries(batch, 3).flatten(1)[batch.query_window], batch.query_c == 1
    np.testing.assert_allclose(model(train)[own], SklearnRidge(7).fit(x[own], truth[own]).predict(x[own]), atol=1e-4)


@pytest.mark.parametrize("network", [ASTGI(3, k=6), astgi.GRUD(3, steps=12)])
def test_training_beats_the_mean(network):
    train, test = Windows.of(generated_series(200, 3, 80), 36, 2, at=36).split((0.7, 0.3))
    model = astgi.train(network, train, steps=80)
    assert model.errors(test).mse < 0.75 * Forecaster(astgi.HistoryMean(3), train).errors(test).mse


def test_statistics_come_from_training_windows_alone():
    data = generated_series(20, 2, 30)
    train, test = Windows.of(data, 36, 6, at=36).split((0.5, 0.5))
    spoilt = replace(data, value=data.value.where(~torch.isin(data.series, test.series), 1e9))
    model, other = (Forecaster(astgi.LastValue(2), replace(train, data=d, targets=d)) for d in (data, spoilt))
    assert torch.equal(model.mean, other.mean)
