import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

import iclr26lib.papers.igsa as igsa
from iclr26lib import InputError
from iclr26lib.conventions import generator, seeded
from iclr26lib.papers.igsa.attack import Dice

X = torch.rand(3, 3, 8, 8, generator=generator(0), dtype=torch.float64)
GOAL = torch.tensor([0, 3, 1])
ATTACKS = [
    igsa.PGD(),
    igsa.MIFGSM(),
    igsa.DIM(),
    igsa.EOT(samples=3),
    igsa.IGSA(samples=3),
    igsa.IGSA(samples=2, zoom=1.2),
]
every_attack = pytest.mark.parametrize("attack", [replace(a, steps=4) for a in ATTACKS], ids=lambda a: type(a).__name__)


def network():
    with seeded(0):
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(144, 4)).double()


def slope(model, x, goal):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(cross_entropy(model(x), goal, reduction="sum"), x)[0]


@pytest.mark.parametrize(("mode", "s"), [("target", 1), ("label", -1)])
def test_igsa_equals_the_algorithm_written_out(mode, s, monkeypatch):
    draws, real = [], Dice.draw
    monkeypatch.setattr(Dice, "draw", lambda *args: (draws.append(real(*args)), draws[-1].clone())[1])
    model, eps = network().eval(), 16 / 255
    attack = igsa.IGSA(steps=5, samples=3, start="authors", clip_each_step=False, rounded=False)
    found = attack(model, X, **{mode: GOAL})
    delta = draws[0].clamp(max=eps)
    for z in draws[1:]:
        vote = 0
        for phi in 0.1 * z.transpose(0, 1):
            h = 0.05 * phi + s * 0.4 * slope(model, X + delta + phi, GOAL).sign()
            vote += cross_entropy(model(X + delta + h), GOAL, reduction="none").detach().view(-1, 1, 1, 1) * h
        delta = (delta - 1.6 / 255 * vote.sign()).clamp(-eps, eps)
    torch.testing.assert_close(found, (X + delta).clamp(0, 1))


@pytest.mark.parametrize("momentum", [0, 1])
def test_pgd_and_momentum_equal_their_definitions(momentum):
    model, x, g = network().eval(), X, 0
    for _ in range(14):
        gradient = slope(model, x, GOAL)
        g = momentum * g + gradient / gradient.abs().sum((1, 2, 3), keepdim=True)
        x = (x + 0.01 * g.sign()).clamp(X - 0.1, X + 0.1).clamp(0, 1)
    settings = {"eps": 0.1, "steps": 14, "rounded": False}
    same = [igsa.PGD(**settings), igsa.IGSA(sigma=0, samples=2, **settings), igsa.EOT(sigma=0, samples=2, **settings)]
    for attack in [igsa.MIFGSM(**settings), igsa.DIM(chance=0, **settings)] if momentum else same:
        torch.testing.assert_close(attack(model, X, label=GOAL), x)


@every_attack
def test_the_batch_size_and_the_other_images_change_nothing(attack):
    whole = attack(network(), X, target=GOAL)
    assert torch.equal(whole, attack(network(), X, target=GOAL, batch_size=2))
    assert torch.equal(whole[0], attack(network(), torch.stack([X[0], 1 - X[1]]), target=GOAL[:2])[0])


@pytest.mark.parametrize(
    "attack", [*ATTACKS, igsa.IGSA(samples=2, mu=0), igsa.IGSA(samples=2, weighted=False)], ids=repr
)
def test_the_passes_are_counted_truly(attack):
    model, counted = network(), []

    def count(_, inputs, output):
        counted.append(len(output))
        if output.requires_grad:
            output.register_hook(lambda g: counted.append(len(g)))

    model[0].register_forward_hook(count)
    attack = attack.within(40)
    attack(model, X, target=GOAL)
    assert sum(counted) == 3 * attack.passes
    assert 30 < attack.passes <= 40


@given(
    st.floats(1 / 255, 0.3), st.sampled_from(ATTACKS), st.sampled_from(["zero", "uniform", "authors"]), st.booleans()
)
def test_the_result_is_an_8_bit_image_within_the_budget(eps, attack, start, on_grid):
    x = ((255 * X).round() / 255 if on_grid else X).float()
    found = replace(attack, eps=eps, steps=2, step_size=eps, start=start)(network().float(), x, label=GOAL)
    assert 0 < (found - x).abs().max() <= eps + 1e-6
    assert torch.equal(found, (255 * found).round().clamp(0, 255) / 255)


@every_attack
def test_the_model_and_the_random_stream_come_back_unchanged(attack):
    model = network()
    model[4].eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    state, stream = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        igsa.stress_test(model, X, {"noise": lambda x: x * torch.rand_like(x)}, target=GOAL, attacks={"a": attack})
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [layer.training for layer in model] == [True] * 4 + [False]
    assert [p.grad if p.grad is None else p.grad.mean() for p in model.parameters()] == [1] + [None] * 5
    assert all(p.requires_grad for p in model.parameters())
    assert torch.equal(stream, torch.get_rng_state())


@pytest.mark.parametrize("margin", [0, 40, 500])
@pytest.mark.parametrize(
    "attack", [igsa.PGD(steps=12), igsa.MIFGSM(steps=12), igsa.IGSA(steps=12, samples=2)], ids=repr
)
def test_a_linear_model_is_driven_to_its_corner_however_sure_it_is(attack, margin):
    with seeded(0):
        model = nn.Sequential(nn.Flatten(), nn.Linear(12, 2))
    model[1].bias.data = torch.tensor([0.0, margin])
    x = torch.full((1, 3, 2, 2), 128 / 255)
    corner = 16 / 255 * (model[1].weight[1] - model[1].weight[0]).sign()
    torch.testing.assert_close((attack(model, x, target=[1]) - x).flatten(), corner)
    torch.testing.assert_close((attack(model, x, label=[1]) - x).flatten(), -corner)


@pytest.mark.parametrize(("mode", "s"), [("target", 1), ("label", -1)])
def test_the_search_without_gradients_goes_the_right_way(mode, s):
    model, x = nn.Flatten(), torch.full((1, 1, 1, 2), 0.5)
    found = igsa.IGSA(mu=0, sigma=0.5, kappa=1, samples=2000, steps=5)(model, x, **{mode: [1]})
    assert (found - x).flatten().sign().tolist() == [-s, s]


def test_a_loss_of_ones_own_gets_classes_as_integers():
    attack, loss = igsa.IGSA(steps=2, samples=2), nn.CrossEntropyLoss(reduction="none")
    assert torch.equal(attack(network(), X, target=GOAL, loss=loss), attack(network(), X, target=GOAL))


def test_a_large_penalty_keeps_the_change_small():
    free, held = (igsa.IGSA(steps=10, samples=2, penalty=p, rounded=False)(network(), X, target=GOAL) for p in (0, 50))
    assert (held - X).abs().max() <= 1.6 / 255 + 1e-9 < (free - X).abs().mean()


def test_a_loss_on_embeddings():
    model, wanted = nn.Flatten(), (X + 0.03).flatten(1)
    found = igsa.EOT(steps=20, sigma=0.001, rounded=False)(
        model, X, target=wanted, loss=lambda z, g: (z - g).square().sum(1)
    )
    assert (found - (X + 0.03).clamp(max=1)).abs().max() < 0.008


def test_curvature_is_the_trace_of_a_quadratic():
    H = torch.linspace(0, 2, 192).double()
    found = igsa.curvature(nn.Flatten(), X, GOAL, loss=lambda u, _: (H * u**2).sum(1) / 2 + u.sum(1))
    torch.testing.assert_close(found, H.sum().expand(3))


def test_survival_of_a_linear_model_is_the_normal_distribution():
    model = nn.Sequential(nn.Flatten(), nn.Linear(1, 2))
    model[1].weight.data, model[1].bias.data = torch.tensor([[0.0], [1]]), torch.tensor([0, -0.4])
    found = igsa.survival(model, torch.full((2000, 1, 1, 1), 0.5), [1] * 2000, [0, 0.1]).mean(1)
    torch.testing.assert_close(found, torch.tensor([1, 0.8413]), atol=0.015, rtol=0)


def test_the_density_of_white_noise_is_its_entropy():
    fit, scored = (0.5 + 0.1 * torch.randn(2, 20, 1, 32, 32, generator=generator(0))).clamp(0, 1)
    expected = -torch.distributions.Normal(0, 0.1).entropy().item()
    assert igsa.PatchDensity(fit, components=1)(scored).mean().item() == pytest.approx(expected, abs=0.03)


def test_a_report_scores_both_goals_and_guards_the_images():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())  # the class is the brightest channel
    clean = torch.tensor([0.5, 0.48, 0.1]).view(1, 3, 1, 1).repeat(2, 1, 4, 4)
    defences = {"none": lambda x: x, "no green": lambda x: x.mul_(torch.tensor([1, 0, 1]).view(3, 1, 1))[:, :, :2]}
    for goal in ({"target": [1, 1]}, {"label": [0, 0]}):
        frame = igsa.stress_test(model, clean, defences, attacks={"PGD": igsa.PGD(steps=5)}, **goal).to_frame()
        assert frame.to_dict("list") == {"No attack": [0, 0], "PGD": [1, 0], "Clean answer kept": [1, 1]}
    assert clean[:, 1].min() > 0


class Detached(nn.Flatten):
    def forward(self, x):
        return super().forward(x.detach())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, m: a(m, 255 * X, target=GOAL), "range"),
        (lambda a, m: a(m, X.permute(0, 2, 3, 1), target=GOAL), "channels"),
        (lambda a, m: a(m, X * torch.nan, target=GOAL), "NaN"),
        (lambda a, m: a(m, X), "exactly one"),
        (lambda a, m: a(m, X, target=[0, 1]), "3 whole numbers"),
        (lambda a, m: a(m, X, target=[0, 1, 4]), "only 4"),
        (lambda a, m: a(nn.Identity(), X, target=GOAL), "logits"),
        (lambda a, m: a(Detached(), X, target=GOAL), "no gradient"),
        (lambda a, m: a(m, X, target=GOAL, loss=lambda z, _: z.sum(1) * torch.nan), "NaN"),
        (lambda a, m: a(m, X, target=GOAL, loss=lambda z, _: z[:, 0] - 99), "negative"),
        (lambda a, m: a(m, X, target=GOAL, loss=cross_entropy), "each row"),
        (lambda a, m: replace(a, eps=16), "16/255"),
        (lambda a, m: replace(a, samples=0), "samples"),
        (lambda a, m: igsa.stress_test(m, X, {"mine": lambda x: x - 1}, target=GOAL), "mine"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(igsa.IGSA(steps=2, samples=2), network())


@pytest.mark.models
def test_on_a_real_resnet_noise_in_rehearsal_buys_robustness_to_noise():
    from iclr26lib.data.image_sets import load_photos
    from iclr26lib.models.pretrained_images import load_classifier

    model, photos = load_classifier("timm/resnet18.a1_in1k", device="cpu"), load_photos("imagenet_photos", 96, most=3)
    attacks = {"PGD": igsa.PGD(steps=30), "IGSA": igsa.IGSA(steps=60, samples=2, sigma=0.05)}
    checks = {"none": igsa.disturbances.unchanged, "noise": igsa.disturbances.noise(0.07)}
    rates = igsa.stress_test(model, photos.images, checks, target=photos.targets, attacks=attacks).to_frame()
    assert rates.PGD["none"] == 1
    assert rates.IGSA["noise"] > rates.PGD["noise"]
