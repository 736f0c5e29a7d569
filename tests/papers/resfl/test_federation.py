from copy import deepcopy
from dataclasses import replace

import pandas as pd
import pytest
import torch
from fairlearn.metrics import true_positive_rate_difference
from opacus import GradSampleModule
from opacus.accountants import PRVAccountant
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.functional import cross_entropy, nll_loss
from torch.nn.utils import parameters_to_vector

from iclr26lib import InputError
from iclr26lib.data.people import generated_people, read_parties, read_people
from iclr26lib.data.scenes import load_scenes
from iclr26lib.papers import resfl
from iclr26lib.papers.resfl import DPSGD, RESFL, Client, FairFed, FedAvg, copies, privacy
from iclr26lib.papers.resfl.adversary import guess, new_adversary

PEOPLE = generated_people(4000)
EQUAL = resfl.deal(PEOPLE[:400], 4)
UNEQUAL = [Client.of(PEOPLE[a:b]) for a, b in [(0, 30), (30, 130), (130, 300)]]
ONE_STEP = {"rounds": 1, "batch_size": 80, "lr": 0.5, "optimiser": torch.optim.SGD}
ALL = [
    FedAvg(),
    FedAvg(1),
    FairFed(),
    RESFL(0, 0.5, 3),
    RESFL(1, 1, uncertainty="gap"),
    RESFL(),
    RESFL(1, adversary_steps=1),
]


@pytest.fixture
def model():
    return resfl.small_classifier(12, (8, 4))


def flat(model):
    return parameters_to_vector(model.parameters()).detach()


def gradient(loss, model):
    return parameters_to_vector(torch.autograd.grad(loss, model.parameters()))


def task_loss(model, part):
    alpha = model(part.x)[1]
    return nll_loss((alpha / alpha.sum(1, keepdim=True)).log(), part.y)


@pytest.mark.parametrize("strategy", [FedAvg(), RESFL(0, 0, 0, gate=0)])
def test_a_round_is_a_centralised_step(model, strategy):
    pooled = gradient(sum(task_loss(model, client.train) for client in EQUAL) / 4, model)
    torch.testing.assert_close(
        flat(resfl.federate(model, EQUAL, strategy, **ONE_STEP).model), flat(model) - 0.5 * pooled
    )


def test_a_round_of_resfl_written_out(model):
    strategy, updates, scores = RESFL(0.7, 0.4, beta=9, gate=0, adversary_steps=2, standardise=False), [], []
    for client in EQUAL:
        (h, alpha), phi = model(client.train.x), new_adversary(4, 2, 1)[None].requires_grad_()
        optimiser = torch.optim.Adam([phi], 1e-2)
        for _ in range(2):
            optimiser.zero_grad()
            cross_entropy(guess(phi, h.detach().T[None]), client.train.group[None]).backward()
            optimiser.step()
        loss = task_loss(model, client.train) + 0.4 * resfl.evidential_loss(alpha, client.train.y).mean()
        loss = loss - 0.7 * cross_entropy(guess(phi, h.T[None]), client.train.group[None])
        updates.append(-0.5 * gradient(loss, model))
        nn.utils.vector_to_parameters(flat(model) + updates[-1], (local := deepcopy(model)).parameters())
        scores.append(resfl.ufm(local(client.validation.x)[1], client.validation.group))
    weights = torch.tensor(resfl.aggregation_weights(scores, beta=9)).float()
    run = resfl.federate(model, EQUAL, strategy, eta=0.8, flipped=[1], **ONE_STEP)
    torch.testing.assert_close(run.weights[0], weights)
    torch.testing.assert_close(
        flat(run.model), flat(model) + 0.8 * weights * torch.tensor([1, -1, 1, 1]) @ torch.stack(updates)
    )


@pytest.mark.parametrize("norm", [nn.Identity(), nn.BatchNorm1d(6, affine=False)])
def test_stacking_changes_nothing(norm, monkeypatch):
    torch.manual_seed(0)
    model = resfl.Evidential(nn.Sequential(nn.Linear(12, 6, bias=False), norm, nn.Tanh()), 6).double()
    before, options = deepcopy(model.state_dict()), {"rounds": 2, "batch_size": 32}
    together = resfl.federate_many(model, UNEQUAL, ALL, **options)
    monkeypatch.setattr(copies, "stacks_well", lambda model: False)
    for strategy, run in zip(ALL, together, strict=True):
        alone = resfl.federate(model, UNEQUAL, strategy, **options).model
        torch.testing.assert_close(
            (flat(alone), alone(PEOPLE.x.double())), (flat(run.model), run.model(PEOPLE.x.double()))
        )
    torch.testing.assert_close(model.state_dict(), before)
    assert together[0].weights[0].tolist() == pytest.approx([24 / 240, 80 / 240, 136 / 240])
    assert all(buffer.any() for buffer in together[0].model.buffers() if buffer.is_floating_point())


def test_reweighing_makes_label_and_group_independent(model):
    weight = model.reweigh(PEOPLE.y, PEOPLE.group[:, None])[:, 0]
    rates = [(weight * PEOPLE.y)[PEOPLE.group == g].sum() / weight[PEOPLE.group == g].sum() for g in (0, 1)]
    assert rates == pytest.approx([PEOPLE.y.float().mean().item()] * 2, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_private_step_is_opacuss_plus_the_right_noise():
    model, client = resfl.small_classifier(12, (200, 30)), EQUAL[0]
    wrapped = GradSampleModule(theirs := deepcopy(model))
    optimiser = DPOptimizer(
        torch.optim.SGD(theirs.parameters(), 0.5), noise_multiplier=0, max_grad_norm=0.9, expected_batch_size=80
    )
    task_loss(wrapped, client.train).backward()
    optimiser.step()
    for epsilon in (1, 30):
        run = resfl.federate(model, [client], DPSGD(epsilon, clip=0.9, noise_seed=0), **ONE_STEP)
        noise = (flat(run.model) - flat(theirs)) * 80 / 0.5 / 0.9
        assert noise.std() == pytest.approx(privacy.calibrate(epsilon, 1e-5, 1.0, 1)[0], rel=0.03)
        assert 0.97 * epsilon < run.epsilon <= epsilon


def test_padding_and_other_clients_add_nothing_to_a_clipped_sum():
    x, real = torch.tensor([[[3.0, 4], [0.3, 0]], [[0, 2], [9, 9]]]), torch.tensor([[True, True], [True, False]])
    total = privacy.clipped_sum(lambda w, x: (w["w"] * x).sum(), {"w": torch.zeros(2, 2)}, (x,), real, clip=1)
    torch.testing.assert_close(total, torch.tensor([[0.9, 0.8], [0, 1]]))


def test_the_noise_is_secret_unless_it_is_seeded(model):
    for seed, same in [(None, False), (3, True)]:
        runs = [resfl.federate(model, EQUAL, DPSGD(noise_seed=seed), rounds=1) for _ in range(2)]
        assert torch.equal(*(flat(run.model) for run in runs)) == same


def test_a_client_who_guesses_is_gated_by_default(model):
    guessing = Client.of(replace(PEOPLE[:1000], y=torch.arange(1000) % 2))
    assert resfl.federate(model, [*resfl.deal(PEOPLE[1000:], 3), guessing], rounds=6, lr=0.03).weights[-1, -1] == 0


def test_a_constant_answer_does_not_pass_the_gate(model):
    always_no = torch.tensor([9.0, 1.0]).expand(4000, 2)
    scored = model.score((None, always_no), PEOPLE.y, PEOPLE.group[:, None])
    assert scored.skill == 0.5 < model.gate < scored.utility


def test_frozen_parts_stay_and_dropout_trains():
    frozen = nn.Sequential(nn.Linear(12, 6), nn.BatchNorm1d(6)).requires_grad_(False).eval()
    frozen.register_buffer("mask", torch.tensor([0, -torch.inf]))
    model = resfl.Evidential(nn.Sequential(nn.Dropout(0.1), frozen, nn.Linear(6, 4), nn.Dropout(0.5)), 4)
    for run in resfl.federate_many(model, EQUAL, [FedAvg(), FedAvg(1), DPSGD()], rounds=2):
        torch.testing.assert_close(run.model.backbone[1].state_dict(), frozen.state_dict(), atol=0, rtol=0)
        assert not torch.equal(run.model.head.weight, model.head.weight)


def test_parties_tables_share_one_scale():
    young, old = (
        pd.DataFrame({"label": [0, 1] * 5, "group": list("aabba") * 2, "age": range(a, a + 10)}) for a in (20, 70)
    )
    first, second = read_parties([young, old[["age", "group", "label"]]])
    assert first.x.max() < 0 < second.x.min()
    model = resfl.small_classifier(1)
    trained = resfl.federate(model, [Client.of(first), Client.of(second)], rounds=1).model
    for mixing in (
        lambda: resfl.federate(model, [Client.of(read_people(table)) for table in (young, old)]),
        lambda: resfl.audit(trained, read_people(old)),
    ):
        with pytest.raises(InputError, match="read_parties"):
            mixing()


def test_a_second_accountant_agrees():
    noise, epsilon = privacy.calibrate(2.0, 1e-5, 0.05, 200)
    accountant = PRVAccountant()
    accountant.history = [(noise, 0.05, 200)]
    assert 0.8 * epsilon < accountant.get_epsilon(1e-5) <= epsilon


def test_the_audit_and_the_attacks():
    model, clients, test = resfl.small_classifier(12), resfl.deal(PEOPLE[:200], 2), PEOPLE[200:]
    noisy = replace(PEOPLE, y=torch.arange(4000) % 2)  # nothing to learn but the examples themselves
    trained = resfl.federate(model, clients, FedAvg(), rounds=15, lr=0.02).model
    report, said = resfl.audit(trained, test), trained(test.x)[1].argmax(1)
    assert report.utility == pytest.approx((said == test.y).float().mean())
    assert report.opportunity_gap == pytest.approx(
        true_positive_rate_difference(test.y, said, sensitive_features=test.group), abs=1e-6
    )
    attacked = resfl.perturb(trained, test, 0.2)
    assert (attacked.x - test.x).abs().max() <= 0.2 + 1e-6
    assert resfl.audit(trained, attacked, probe=False).utility < report.utility - 0.1
    clients = resfl.deal(noisy[:400], 1)
    crammed = resfl.federate(model, clients, FedAvg(), rounds=150, lr=0.02).model
    assert resfl.audit(crammed, noisy[400:], clients).membership_auc > 0.7
    assert resfl.membership_attack(crammed, [noisy[400:2000]], noisy[2000:])[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("strategy", [RESFL(), DPSGD(noise_seed=0)])
def test_the_detector_also_stacks_as_it_does_on_a_gpu(strategy, monkeypatch):
    model, clients = resfl.small_detector(8).double(), resfl.deal(load_scenes("builtin", 20, side=16), 2, skew=0)
    apart = resfl.federate(model, clients, strategy, rounds=2, batch_size=8, optimiser=torch.optim.SGD).model
    monkeypatch.setattr(copies, "stacks_well", lambda model: True)
    stacked = resfl.federate(model, clients, strategy, rounds=2, batch_size=8, optimiser=torch.optim.SGD).model
    # Stacked, DP-SGD draws the same secret numbers in another order, so only the size of its noise can agree.
    moves = [flat(trained) - flat(model) for trained in (apart, stacked)]
    assert moves[0].norm() / moves[1].norm() == pytest.approx(1, abs=0.1)
    assert isinstance(strategy, DPSGD) or torch.allclose(*moves)


def test_the_detector_learns():
    scenes = load_scenes("builtin", 500, side=32)
    run = resfl.federate(
        resfl.small_detector(16), resfl.deal(scenes[:400], 2), RESFL(0.01), rounds=12, batch_size=16, lr=5e-3
    )
    report = resfl.audit(run.model, scenes[400:])
    assert report.rates[0] > 0.6
    assert run.model.precision_by_group(scenes[400:])[0] > report.utility > 0.1
    assert run.weights[0].tolist() == [0.5, 0.5]  # nobody has passed the gate yet


@pytest.mark.models
@pytest.mark.parametrize("strategy", [RESFL(), DPSGD()])
def test_a_pretrained_backbone(strategy):
    model, clients = resfl.resnet_detector(), resfl.deal(load_scenes("composed", 20, side=64), 2, skew=0)
    trained = resfl.federate(model, clients, strategy, rounds=1, batch_size=4, lr=1e-4).model
    moved = {name for name, weight in trained.named_parameters() if not torch.equal(weight, model.get_parameter(name))}
    assert moved == {name for name, weight in model.named_parameters() if weight.requires_grad}


def test_bad_input(model):
    men = [Client.of(PEOPLE[PEOPLE.group == 1])]
    renamed = Client.of(replace(PEOPLE, groups=("b", "a")))
    cases = {
        "one group only": lambda: resfl.federate(model, men),
        "number their groups differently": lambda: resfl.federate(model, [*EQUAL, renamed]),
        "differ in shape": lambda: resfl.federate(model, [*EQUAL, Client.of(replace(PEOPLE, x=PEOPLE.x[:, :3]))]),
        "evidential head": lambda: resfl.federate(nn.Linear(12, 2), EQUAL),
        "needs boxes": lambda: resfl.federate(resfl.small_detector(), EQUAL),
        "BatchNorm": lambda: resfl.federate(resfl.Evidential(nn.BatchNorm1d(12), 12), EQUAL, DPSGD()),
        "inside each client": lambda: resfl.federate(model, [*men, Client.of(PEOPLE[PEOPLE.group == 0])]),
        "cannot take inputs": lambda: resfl.federate(resfl.small_classifier(5), EQUAL),
        "flipped": lambda: resfl.federate(model, EQUAL, flipped=[4]),
        "lambda_priv": lambda: RESFL(lambda_priv=-1),
        "epsilon": lambda: DPSGD(0),
    }
    for message, case in cases.items():
        with pytest.raises(InputError, match=message):
            case()
