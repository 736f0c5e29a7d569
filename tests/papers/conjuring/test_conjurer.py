from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from torch.distributions import MultivariateNormal, kl_divergence

import iclr26lib.papers.conjuring as conj
from iclr26lib import InputError
from iclr26lib.data import garments

MEANS = {"a": [1.0, 0], "b": [-0.5, 1], "c": [1.0, 0], "": [0.0, 0]}
WORLD = conj.GaussianTexts(MEANS, {"a": [[0.5, 0.2], [0.2, 1]], "b": [[1.5, -0.3], [-0.3, 0.6]]})


def test_the_closed_form_is_torchs():
    p, q = (MultivariateNormal(WORLD.means[i], WORLD.covariances[i]) for i in (0, 1))
    assert WORLD.jeffreys("a", "b") == pytest.approx((kl_divergence(p, q) + kl_divergence(q, p)).item())


def test_girsanov_weights_give_the_jeffreys_divergence():
    sim = WORLD.conjurer(1000, samples=4000, weighting="girsanov")
    exact = WORLD.jeffreys("a", "b") - WORLD.jeffreys("a", "b", conj.noise_levels(sim.scheduler)[0].item())
    assert sim.pairs([("a", "b")]).value.item() == pytest.approx(exact, rel=0.03)


def test_the_standard_error_is_the_spread_over_seeds():
    found = [WORLD.conjurer(5, samples=50).pairs([("a", "b")], seed=seed) for seed in range(60)]
    spread = torch.cat([one.value for one in found]).std().item()
    assert torch.cat([one.stderr for one in found]).mean().item() == pytest.approx(spread, rel=0.25)


@given(st.floats(0.2, 3), st.floats(0.5, 8), st.sampled_from(["eps", "score"]))
def test_equal_covariances_have_an_exact_gap(sigma, guidance, weighting):
    texts = conj.GaussianTexts(MEANS, dict.fromkeys(MEANS, sigma**2 * np.eye(2)))
    sim = texts.conjurer(5, guidance=guidance, weighting=weighting)
    a = conj.noise_levels(sim.scheduler)
    gaps = guidance**2 * a * (1 - a) * 3.25 / (a * sigma**2 + 1 - a) ** 2
    found = sim.distance("a", "b")
    assert found.value.item() == pytest.approx((gaps / (1 - a if weighting == "score" else 1)).mean().item(), rel=1e-5)
    assert found.stderr < 1e-9


@given(st.integers(1, 20), st.sampled_from([1.0, 3.0]))
def test_a_matrix_equals_its_pairs_for_any_batch_size(batch_size, guidance):
    sim, texts = WORLD.conjurer(4, samples=2, guidance=guidance), ["b", "a", "c", "a"]
    matrix = replace(sim, batch_size=batch_size).matrix(texts)
    assert torch.equal(matrix.value, matrix.value.T)
    assert matrix.value.diagonal().tolist() == [0] * 4
    assert matrix.value[1, 3] == 0
    for i, j in [(0, 1), (2, 0), (3, 2), (1, 3)]:
        one = replace(sim, batch_size=batch_size).distance(texts[i], texts[j])
        torch.testing.assert_close(one.gaps, matrix.gaps[i, j])
        torch.testing.assert_close(one.endings, matrix.endings[i, j])
        torch.testing.assert_close(one.maps.sum(1), one.per_step)
        torch.testing.assert_close(one.states, sim.sample([texts[i], texts[j]]))


def test_a_matrix_denoises_each_text_once():
    sim, states = WORLD.conjurer(5, samples=1, guidance=2), []
    counted = replace(sim, denoise=lambda x, *rest: (states.append(len(x)), sim.denoise(x, *rest))[1])
    counted.matrix(["a", "b", "c"])
    assert sum(states) == (3 + 1) + 4 * 3 * (3 + 1)


def test_a_module_in_training_mode_is_measured_at_rest_and_left_as_it_was():
    class Denoiser(torch.nn.Sequential):
        def forward(self, x, t, rows):
            return super().forward(x)

    model = Denoiser(torch.nn.BatchNorm1d(2), torch.nn.Dropout()).double()
    assert replace(WORLD.conjurer(2), denoise=model).distance("a", "b").value == 0
    assert model.training
    assert model[0].num_batches_tracked == 0


def test_handing_over():
    sim = WORLD.conjurer(5)
    a, b = sim.sample(["a", "b"])
    assert torch.equal(sim.sample(["a"], then=["b"], switch=0)[0], b)
    late = sim.sample(["a"], then=["b"], switch=3)[0]
    assert torch.equal(late[:, :4], a[:, :4])
    assert not torch.allclose(late[:, 4], a[:, 4])


@pytest.mark.parametrize("prediction", ["v_prediction", "sample"])
def test_other_predictions_are_converted_to_noise(prediction):
    sim = WORLD.conjurer(10)

    def denoise(x, t, rows):
        a, eps = sim.scheduler.alphas_cumprod[t].item(), sim.denoise(x, t, rows)
        x0 = (x - (1 - a) ** 0.5 * eps) / a**0.5
        return x0 if prediction == "sample" else a**0.5 * eps - (1 - a) ** 0.5 * x0

    other = replace(sim, denoise=denoise, scheduler=conj.ddim(10, prediction))
    torch.testing.assert_close(other.distance("a", "b").gaps, sim.distance("a", "b").gaps, rtol=1e-4, atol=1e-7)


def test_flow_matching_gives_the_same_divergence():
    from diffusers import FlowMatchEulerDiscreteScheduler

    scheduler = FlowMatchEulerDiscreteScheduler()
    scheduler.set_timesteps(300)

    def velocity(x, t, rows):  # E[noise - x_0 | x], for unit Gaussians
        s, mean = t.item() / 1000, WORLD.means[rows]
        return (2 * s - 1) * (x - (1 - s) * mean) / ((1 - s) ** 2 + s**2) - mean

    sim = conj.Conjurer(velocity, WORLD.encode, (2,), scheduler, weighting="girsanov", dtype=torch.float32)
    assert sim.distance("a", "b").value.item() == pytest.approx(3.25, rel=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sim: sim.matrix("ab"), "list"),
        (lambda sim: sim.pairs(["ab"]), "pairs"),
        (lambda sim: sim.distance("a", " "), "not empty"),
        (lambda sim: replace(sim, samples=0), "samples"),
        (lambda sim: replace(sim, weighting="kl"), "girsanov"),
        (lambda sim: replace(sim, denoise=lambda x, *_: x * torch.nan).distance("a", "b"), "NaN"),
        (lambda sim: replace(sim, denoise=lambda x, *_: x[:, :1]).distance("a", "b"), "shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(WORLD.conjurer(2))


def test_the_baselines():
    a, b = np.random.default_rng(0).integers(5, size=(2, 40))
    assert conj.spearman(a, b) == pytest.approx(spearmanr(a, b).statistic)
    assert conj.word_overlap([("A red t-shirt.", "a blue T-shirt"), ("!", "?")]).tolist() == [0.5, 0]


def test_the_painter_learns_synonyms_from_pictures_alone():
    words = ["red", "scarlet", "blue"]

    def batch(rng):
        kinds = torch.randint(3, (16,), generator=rng)
        return torch.eye(3)[2 * (kinds // 2), :, None, None].expand(-1, -1, 4, 4), [words[k] for k in kinds]

    painter = conj.Painter(words, side=4, width=8)
    conj.train_painter(painter, batch, steps=200, lr=0.01)
    D = painter.conjurer(5).matrix(words).value
    assert 20 * D[0, 1] < D[0, 2]
    red, _, blue = painter.conjurer(5).sample(["scarlet"])[0, :, -1].mean((0, 2, 3))
    assert red > 0.5 > -0.5 > blue


def test_patterns_share_their_mean_picture():
    rng = torch.Generator().manual_seed(0)
    plain, striped, checked = (
        garments.dye(torch.ones(4000, 1, 8, 8), torch.tensor([[pattern, 2, 0]] * 4000), rng) for pattern in range(3)
    )
    for printed in (striped, checked):
        assert (printed - plain).abs().amax(1).min() > 0.25
        assert (printed.mean(0) - plain.mean(0)).abs().max() < 0.02


@pytest.mark.models
def test_minilm_matches_its_published_score():
    from iclr26lib.data.sentence_pairs import load_pairs

    data = load_pairs("sts")
    assert [len(one.pairs) for one in data.values()] == [1379, 4927]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    a, b = (conj.sentence_embeddings(texts, name, "cpu") for texts in zip(*data["STS-B"].pairs, strict=True))
    assert conj.spearman((a * b).sum(1), data["STS-B"].scores) == pytest.approx(0.8203, abs=0.002)  # MTEB's figure
