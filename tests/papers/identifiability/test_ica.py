import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import FastICA

import iclr26lib.papers.identifiability as ident
from iclr26lib import InputError
from iclr26lib.papers.identifiability.ica import GAUSSIAN


def mixed(kind="uniform", n=4000, k=4, seed=0):
    rng = np.random.default_rng(seed)
    sources = getattr(rng, kind)(size=(n, k))
    return sources, sources @ rng.normal(size=(k, k)) + 3


@pytest.mark.parametrize("n", [4000, 20_000])  # the larger starts on a sample
@pytest.mark.parametrize("kind", ["uniform", "laplace"])
def test_recovers_the_sources(kind, n):
    sources, z = mixed(kind, n)
    ica = ident.LatentICA.fit(z, 4)
    s = ica.transform(z)
    assert ica.converged
    assert np.abs(np.corrcoef(sources.T, s.T)[:4, 4:]).max(1).min() > 0.99
    np.testing.assert_allclose(s.T @ s / len(s), np.eye(4), atol=1e-8)
    np.testing.assert_allclose(ica.inverse_transform(s), z, atol=1e-8)


def test_each_restart_matches_scikit_learn():
    _, z = mixed(k=6)
    Y, starts = ident.LatentICA.fit(z, 6, rotation="pca").transform(z), ident.random_rotations(3, 6)
    for W, start in zip(ident.fastica(Y, starts)[0], starts, strict=True):
        np.testing.assert_allclose(W, FastICA(whiten=False, w_init=start.numpy()).fit(Y.numpy()).components_, atol=1e-9)


def test_a_direction_that_one_row_holds_is_found():
    z = np.c_[mixed(n=50_000, k=2)[0], np.arange(50_000) == 7]
    assert ident.LatentICA.fit(z, 3).transform(z)[7].abs().max() > 0.99 * 50_000**0.5


def test_the_gaussian_constant():
    mean, _ = integrate.quad(lambda y: np.log(np.cosh(y)) * stats.norm.pdf(y), -20, 20)
    assert mean == pytest.approx(GAUSSIAN, abs=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dead_and_repeated_directions_are_not_whitened(dtype):
    sources, _ = mixed(k=2)
    z = np.c_[sources, sources.sum(1), np.full(len(sources), 7.0)].astype(dtype)
    assert len(ident.LatentICA.fit(z, 1.0).mixing) == 2
    with pytest.raises(InputError, match="only 2 directions"):
        ident.LatentICA.fit(z, 3)


def test_fewer_examples_than_dimensions():
    z = np.random.default_rng(0).laplace(size=(30, 5000))
    s = ident.LatentICA.fit(z, 5).transform(z)
    np.testing.assert_allclose(s.T @ s / 30, np.eye(5), atol=1e-8)


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_the_solvers_are_optimal_and_nested(seed, d):
    A, B = (z - z.mean(0) for z in torch.tensor(np.random.default_rng(seed).normal(size=(2, 30, d)) * range(1, d + 1)))
    cost = {
        kind: (A @ ident.align(A, B, kind) - B).square().sum().item() for kind in ("permutation", "rigid", "linear")
    }
    options = itertools.product(itertools.permutations(range(d)), itertools.product([-1, 1], repeat=d))
    brute = min((A[:, order] * torch.tensor(signs) - B).square().sum().item() for order, signs in options)
    assert cost["permutation"] == pytest.approx(brute)
    assert cost["linear"] <= cost["rigid"] + 1e-9 <= cost["permutation"] + 2e-9
    np.testing.assert_allclose(ident.align(A, B, "rigid"), orthogonal_procrustes(A, B)[0], atol=1e-8)


def test_each_class_of_map_is_undone_by_its_own_solver_and_by_no_smaller_one():
    z = torch.tensor(mixed()[0])
    flipped, turned = -z[:, [2, 0, 3, 1]], z @ ident.random_rotations(1, 4)[0]
    assert ident.alignment_report(z, 5 * flipped + 1).permutation < 1e-12
    rigid = ident.alignment_report(z, turned)
    assert rigid.rigid < 1e-12 < 0.05 < rigid.permutation < rigid.chance
    assert rigid.efficiency() > 0.8 > rigid.efficiency("random")
    linear = ident.alignment_report(z, turned * torch.arange(1, 5))
    assert linear.linear < 1e-10 < 0.02 < linear.rigid
    assert ident.alignment_report(z, 2 * z, rescale=False).rigid > 0.1


def test_ica_cannot_align_gaussians():
    a = torch.tensor(mixed("normal", k=6)[0])
    b = (a + 0.1 * torch.tensor(mixed("normal", k=6, seed=1)[0])) @ ident.random_rotations(1, 6)[0]
    assert ident.alignment_report(a, b).efficiency() < 0.5


def test_the_directions_that_whitening_drops_do_not_count_against_it():
    z = torch.tensor(mixed(n=40_000)[0]) * torch.tensor([1, 1, 0.2, 0.2])
    report = ident.alignment_report(z, z @ ident.random_rotations(1, 4)[0], components=2)
    assert report.efficiency() > 0.93


def test_models_of_different_widths():
    z = torch.tensor(mixed()[0])
    wide = z @ ident.random_rotations(1, 7)[0, :4]
    assert max(ident.alignment_report(z, wide).rigid, ident.alignment_report(wide, z).rigid) < 1e-10


@given(st.integers(0, 10**6), st.integers(2, 900), st.integers(1, 20))
def test_the_diameter_is_exact(seed, n, d):
    z = torch.tensor(np.random.default_rng(seed).exponential(size=(n, d)))
    assert ident.diameter(z) == pytest.approx(torch.pdist(z).max().item())


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (np.ones((50, 2)), np.eye(50)[:, :2], "constant"),
        (np.eye(50)[:, :2], np.eye(40)[:, :2], "same examples"),
        (np.eye(50), np.eye(50), "needs over"),
        (np.full((50, 2), np.nan), np.eye(50), "NaN"),
        (np.arange(50), np.eye(50), "shape"),
    ],
)
def test_bad_latents(first, second, message):
    with pytest.raises(InputError, match=message):
        ident.alignment_report(first, second)
