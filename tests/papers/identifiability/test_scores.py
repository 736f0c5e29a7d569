import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif, mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import nn

import iclr26lib.papers.identifiability as ident
from iclr26lib import InputError
from iclr26lib.papers.identifiability.information import dominance

RNG = np.random.default_rng(0)
FACTORS = RNG.integers(0, [4, 5, 3], (1500, 3))
NOISY = FACTORS @ RNG.normal(size=(3, 4)) + RNG.normal(size=(1500, 4))


@given(st.integers(0, 10**6), st.integers(30, 300))
def test_mutual_information_is_scikit_learns(seed, n):
    rng = np.random.default_rng(seed)
    factor = np.r_[rng.integers(0, 3, n) * 2, 7, 8, 8, 9, 9, 9]  # with classes of one, and smaller than k
    z = factor[:, None] * [0, 0.3, 2] + rng.normal(size=(len(factor), 3))
    with warnings.catch_warnings(action="ignore"):
        expected = mutual_info_classif(z, factor, n_neighbors=10, random_state=0)
    # In a small class scikit-learn finds distances by brute force, whose rounding can count a point twice over.
    np.testing.assert_allclose(ident.mutual_information(factor[:, None], z)[0], expected, atol=4 / n)


def test_mutual_information_agrees_exactly_on_large_classes():
    expected = [mutual_info_classif(NOISY, f, n_neighbors=10, random_state=0) for f in FACTORS.T]
    np.testing.assert_allclose(ident.mutual_information(FACTORS, NOISY), expected, atol=1e-4)


@pytest.mark.parametrize("whiten", [False, True])
def test_explicitness_is_the_references(whiten):
    factors, x = np.minimum(FACTORS, 2), (NOISY - NOISY.mean(0)) / NOISY.std(0)  # unbalanced classes
    with warnings.catch_warnings(action="ignore"):
        models = [LogisticRegression(C=np.inf, class_weight="balanced").fit(x, f) for f in factors.T]
    losses = [log_loss(f, model.predict_proba(x)) for f, model in zip(factors.T, models, strict=True)]
    found = ident.infomec(factors, NOISY, whiten=whiten).explicitness
    assert found == pytest.approx(1 - np.mean(losses) / np.log(3), abs=1e-3)


def test_the_factors_themselves_score_one_and_a_rotation_keeps_only_explicitness():
    perfect = ident.infomec(FACTORS, FACTORS)
    assert min(perfect.modularity, perfect.explicitness, perfect.compactness) > 0.95
    z = FACTORS + 0.3 * np.random.default_rng(1).normal(size=FACTORS.shape)
    plain, mixed = ident.infomec(FACTORS, z), ident.infomec(FACTORS, z @ (np.ones((3, 3)) + 0.01 * np.eye(3)))
    assert mixed.explicitness == pytest.approx(plain.explicitness, abs=1e-3)
    assert max(mixed.modularity, mixed.compactness) < 0.4 < 0.9 < plain.modularity


def test_dominance():
    assert dominance(torch.eye(3)) == pytest.approx(1)
    assert dominance(torch.ones(3, 5)) == pytest.approx(0, abs=1e-6)
    assert dominance(torch.tensor([[0.6, 0], [0.2, 0]])) == pytest.approx(0.25)  # an empty column scores 0, not NaN


def test_dead_latents_are_ignored_and_one_live_one_is_enough():
    z = np.c_[FACTORS[:, 0], np.zeros(1500), 1e-4 * NOISY[:, 0]]
    found = ident.infomec(FACTORS, z)
    assert found.active.tolist() == [True, False, False]
    assert found.modularity > 0.9
    assert np.isfinite([found.compactness, found.explicitness]).all()


def test_strings_tables_and_tensors_score_alike():
    table = pd.DataFrame({"a": np.array(list("abcd"))[FACTORS[:, 0]], "b": FACTORS[:, 1] / 7, "c": FACTORS[:, 2]})
    expected = ident.infomec(torch.tensor(FACTORS), torch.tensor(NOISY, requires_grad=True))
    assert ident.infomec(table, pd.DataFrame(NOISY)).modularity == expected.modularity


@pytest.mark.parametrize(
    ("factors", "z", "message"),
    [
        (NOISY, NOISY, "discrete"),
        (FACTORS[:, :1], NOISY, "two factors"),
        (FACTORS * [1, 0, 1], NOISY, "Factor 1 is constant"),
        (FACTORS[:9], NOISY, "shape"),
        (FACTORS * [1, np.nan, 1], NOISY, "NaN"),
        (FACTORS, 0 * NOISY, "constant"),
    ],
)
def test_bad_input(factors, z, message):
    with pytest.raises(InputError, match=message):
        ident.infomec(factors, z)


def test_variance_explained_is_anovas():
    F, (between, within) = f_classif(NOISY, FACTORS[:, 0])[0], (3, 1496)
    np.testing.assert_allclose(ident.variance_explained(NOISY, FACTORS[:, 0]), F * between / (F * between + within))


def test_a_constant_column_explains_nothing():
    assert ident.variance_explained(np.full((1500, 1), 0.1), FACTORS[:, 0]).item() == 0


def test_sparsity_and_concentration():
    assert ident.hoyer_sparsity([0, -3, 0, 0]) == pytest.approx(1)
    assert ident.hoyer_sparsity([2, 2, 2, 2]) == pytest.approx(0)
    assert ident.concentration([1, 5, 1, 1]) == pytest.approx(5 / 8)


def test_the_trees_never_see_the_held_out_rows():
    z, held_out = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) < 100
    auroc, importance = ident.held_out_auroc(z, (z[:, 1] > 0) != held_out, held_out)  # there, the rule is reversed
    assert auroc < 0.05
    assert importance.argmax() == 1
    with pytest.raises(InputError, match="True or False"):
        ident.held_out_auroc(z, held_out, np.arange(400) % 4)


def test_bilipschitz_of_a_linear_map_and_the_model_is_unchanged():
    decoder = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3, eps=1e-12), nn.Dropout())
    decoder[0].weight.data = torch.tensor([[0.25, 0], [0, 2], [0, 0]])
    np.testing.assert_allclose(ident.bilipschitz(decoder, NOISY[:5, :2]), 3, rtol=1e-5)
    assert decoder.training
    assert decoder[1].num_batches_tracked == 0


@pytest.mark.parametrize("leak", [1.0, 0.7])
def test_the_leak_bounds_the_distortion_after_training(leak):
    model = ident.Autoencoder(4, 2, (8,), decoder=ident.IsometricDecoder(4, leak))
    losses = ident.fit([model], NOISY, steps=60, lr=0.03)
    L = ident.bilipschitz(model.decoder, model.encode(torch.tensor(NOISY).float()))
    assert losses[-5:].mean() < losses[0] / 2
    assert (leak < 1) * 0.1 - 1e-5 <= L.max() <= leak**-3 - 1 + 1e-4


def test_a_masked_autoencoder_cannot_see_what_it_is_scored_on():
    x = torch.randn(4000, 2, generator=torch.Generator().manual_seed(0)).repeat_interleave(2, dim=1)
    models = [ident.Autoencoder(4, 2, (16,), masked=0.5, patches=torch.tensor(p)) for p in ([0, 0, 1, 1], [0, 1, 2, 3])]
    whole_patches, single_pixels = ident.fit(models, x, steps=400, lr=0.01)[-100:].mean(0)
    assert whole_patches.item() == pytest.approx(2, abs=0.15)  # nothing visible tells a hidden patch
    assert single_pixels.item() == pytest.approx(1, abs=0.2)  # its twin is visible half of the time


def test_a_vae_reaches_the_gaussian_rate_distortion_bound():
    x, beta = torch.randn(4000, 1, generator=torch.Generator().manual_seed(0)), 0.5
    losses = ident.fit([ident.Autoencoder(1, 1, (), beta=beta)], x, steps=500, lr=0.05, weight_decay=0)
    assert losses[-150:].mean().item() == pytest.approx(beta / 2 * (1 + np.log(2 / beta)), abs=0.03)
