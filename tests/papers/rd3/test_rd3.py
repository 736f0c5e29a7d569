import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

import iclr26lib.papers.rd3 as rd3
from iclr26lib import InputError
from iclr26lib.conventions import generator
from iclr26lib.data.drawn import drawn_garments
from iclr26lib.data.images import ImageSet
from iclr26lib.models.classifying import accuracy, fit_classifier, predict
from iclr26lib.models.convnets import small_convnet, small_resnet
from iclr26lib.papers.rd3 import selection, student
from iclr26lib.papers.rd3.statistics import channel_moments, patch_moments, real_moments, statistics_of
from iclr26lib.papers.rd3.synthesis import Matcher, perturbed, sameness

GREY = drawn_garments(400, side=16)
DATA = replace(GREY, images=GREY.images.repeat(1, 3, 1, 1))
SMALL = rd3.select_random(DATA, 3)


def new_student(seed):
    return small_convnet(10, width=8, side=16, seed=seed)


@pytest.fixture(scope="module")
def trained():
    model = new_student(99)
    fit_classifier(model, DATA, steps=150, batch_size=32)
    return model


@pytest.fixture
def teacher(trained):
    return copy.deepcopy(trained)


def test_the_schedule():
    optimiser = torch.optim.SGD([nn.Parameter(torch.ones(1))], 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 400)
    for epoch in range(400):
        assert rd3.Protocol().rate(epoch) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
    assert rd3.Protocol(zeta=2).rate(400) == pytest.approx(5e-4)


def test_the_losses():
    s, t = torch.randn(2, 6, 4, generator=generator(0), dtype=torch.float64)
    p, q, y = (t / 20).softmax(1), (s / 20).softmax(1), torch.arange(6) % 4
    torch.testing.assert_close(rd3.student_loss(s, t, y, rd3.Protocol()), (p * (p / q).log()).sum(1).mean())
    hot = 1e6 * rd3.student_loss(s, t, y, rd3.Protocol(temperature=1e3))
    assert hot.item() == pytest.approx((s - t).var(1, correction=0).mean().item() / 2, rel=1e-2)
    mixed = (s - t).square().mean() + 0.1 * cross_entropy(s, y)
    torch.testing.assert_close(rd3.student_loss(s, t, y, rd3.Protocol(loss="mse-gt")), mixed)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 70))
def test_every_epoch_shows_each_image_once_and_mixes_only_within_a_batch(batch_size, epochs, room):
    flat = ImageSet((torch.arange(30.0) / 32).view(-1, 1, 1, 1).expand(-1, 1, 4, 4), torch.arange(30))
    protocol = rd3.Protocol(epochs=epochs, batch_size=batch_size, loss="hard")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(student, "batch_size_for", lambda _: room)
        batches = list(rd3.views(flat, [], protocol))
    assert len(batches) == protocol.updates(30)
    for epoch in range(epochs):
        assert torch.cat([b.labels for b in batches if b.epoch == epoch]).sort().values.tolist() == list(range(30))
    for batch in batches:
        assert torch.isin((32 * batch.images).round(), batch.labels).all()
        torch.testing.assert_close(
            batch.targets @ torch.arange(30.0), 32 * batch.images.mean((1, 2, 3)), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("hybrid", [False, True])
def test_the_teachers_label_the_view_that_the_student_sees(teacher, hybrid):
    teachers = [teacher, new_student(1).eval()]
    for batch in rd3.views(SMALL, teachers, rd3.Protocol(epochs=2, batch_size=8, hybrid=hybrid, strips=2)):
        expected = sum(t(batch.images) for t in teachers[: 1 + hybrid]) / (1 + hybrid)
        torch.testing.assert_close(batch.targets, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("ema", [0, 0.5])
def test_training_equals_a_plain_loop(teacher, ema):
    protocol = rd3.Protocol(epochs=3, batch_size=15, zeta=2, ema=ema)
    ours, plain, teacher = new_student(0).double(), new_student(0).double(), teacher.double()
    rd3.train_student(ours, SMALL, teacher, protocol)
    optimiser, history = torch.optim.AdamW(plain.parameters(), weight_decay=0.01), []
    for batch in rd3.views(SMALL, [teacher], protocol):
        optimiser.param_groups[0]["lr"] = protocol.rate(batch.epoch)
        optimiser.zero_grad()
        rd3.student_loss(plain(batch.images), batch.targets, batch.labels, protocol).backward()
        optimiser.step()
        history.append(plain.network[0].weight.detach().clone())
    weights = ema ** torch.arange(5, -1, -1).double()
    torch.testing.assert_close(
        ours.network[0].weight, sum(w * h for w, h in zip(weights, history, strict=True)) / weights.sum()
    )


def test_the_same_images_get_the_same_score_and_students_learn(teacher):
    protocol = rd3.Protocol(epochs=60, batch_size=15, lr=0.01)
    board = rd3.compare({"a": SMALL, "b": copy.deepcopy(SMALL)}, teacher, new_student, DATA, protocol, seeds=[0, 1])
    assert torch.equal(board.accuracy["a"], board.accuracy["b"])
    assert board.to_frame().Accuracy["a"].estimate > 0.6 * accuracy(teacher, DATA) > 0.4


def test_moments_and_their_gradients():
    h = torch.randn(6, 2, 8, 4, generator=generator(0), dtype=torch.float64, requires_grad=True)
    variance, mean = torch.var_mean(h.view(2, 3, 2, 8, 4), (1, 3, 4), correction=0)
    torch.testing.assert_close(channel_moments(h, 2), torch.stack([mean, variance], 1))
    variance, mean = torch.var_mean(h.view(2, 3, 2, 2, 4, 4), (1, 2, 4, 5), correction=0)
    torch.testing.assert_close(patch_moments(h, 2), torch.stack([mean, variance], 1))
    assert torch.autograd.gradcheck(lambda h: (channel_moments(h, 2), patch_moments(h[:, :, :3], 3)), h, fast_mode=True)


def test_the_real_moments(teacher):
    statistics = statistics_of(teacher, convolutions=True)
    overall, by_class = real_moments(teacher, statistics, DATA)
    x = (DATA.images - 0.5) / 0.25  # what enters the first convolution
    torch.testing.assert_close(overall[statistics[0]], channel_moments(x, 1)[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(by_class[statistics[0]][3], channel_moments(x[3::10], 40).mean(0), atol=1e-4, rtol=1e-4)


def test_the_batchnorm_loss_vanishes_on_the_stored_statistics_with_a_finite_gradient():
    slot = rd3.select_random(DATA, 1)
    model, x = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(768, 10)).eval(), slot.images.requires_grad_()
    model[0].running_mean, model[0].running_var = channel_moments(x.detach(), 1)[0]
    loss = Matcher(model, rd3.Recipe(), DATA)(x, slot.labels[None], [False])
    assert loss == cross_entropy(model(x), slot.labels)
    assert torch.autograd.grad(loss, x)[0].isfinite().all()


@pytest.mark.parametrize("method", ["SRe2L", "CDA", "G-VBSM", "EDC"])
def test_batched_slots_equal_a_loop_over_slots(teacher, method):
    recipe, teacher = replace(rd3.METHODS[method], steps=6, skip=0, group=9), teacher.double()
    together, in_turn = (rd3.synthesise(SMALL, teacher, DATA, recipe, batch_size=n).images for n in (1000, 1))
    assert (together - SMALL.images).abs().mean() > 0.01
    torch.testing.assert_close(together, in_turn)


def test_edc_matches_each_class_to_its_own_statistics(teacher):
    glow = DATA.labels.view(-1, 1, 1, 1) / 13  # later classes are brighter
    by_class = replace(DATA, images=DATA.images / 4 + glow)
    settings = {"start": "noise", "steps": 20, "weight": 10, "crop": "none"}
    made = [rd3.distill("EDC", teacher, by_class, 10, class_share=share, **settings) for share in (0, 1)]
    shared, own = (one.images[-20:].mean() - one.images[:20].mean() for one in made)
    assert abs(shared) < 0.03 < 0.08 < own


def test_the_curriculum_goes_from_whole_images_to_small_crops():
    crops = rd3.METHODS["CDA"].smallest_crops()
    assert [crops[0].item(), crops[500].item(), crops[-1].item()] == pytest.approx([1, 0.54, 0.08], abs=1e-4)


def test_dwa_moves_a_copy_by_at_most_rho_and_uphill(teacher):
    moved = perturbed(teacher, SMALL.images, SMALL.labels, 0.015)
    distance = nn.utils.get_total_norm([a - b for a, b in zip(moved.parameters(), teacher.parameters(), strict=True)])
    assert 0.014 < distance <= 0.01501
    assert cross_entropy(moved(SMALL.images), SMALL.labels) > cross_entropy(teacher(SMALL.images), SMALL.labels)
    plain = rd3.distill("DWA", teacher, DATA, 2, steps=3, rho=0, variance_weight=1)
    assert torch.equal(plain.images, rd3.distill("SRe2L", teacher, DATA, 2, steps=3, start="random").images)


def test_the_diversity_loss_punishes_copies():
    distinct = 3 * torch.eye(4).view(1, 4, 1, 2, 2)
    assert sameness(distinct).abs() < 1e-6 < 0.001 < sameness(distinct[:, [0, 0, 0, 0]])


@pytest.mark.parametrize("method", rd3.METHODS)
def test_each_method_convinces_the_teacher_and_leaves_it_unchanged(teacher, method):
    teachers = [teacher.train(), small_resnet(10, width=4)]
    before, stream = copy.deepcopy([t.state_dict() for t in teachers]), torch.get_rng_state()
    result = rd3.distill(method, teachers, DATA, 2, **({"steps": 40, "lr": 0.25} if rd3.METHODS[method] else {}))
    rd3.train_student(new_student(0), result, teachers, rd3.Protocol(epochs=1, hybrid=True))
    assert result.labels.tolist() == sorted(2 * list(range(10)))
    assert accuracy(teacher, result) > 0.6  # chance is 0.1, and the second teacher is untrained
    torch.testing.assert_close([t.state_dict() for t in teachers], before, rtol=0, atol=0)
    assert all(t.training and all(p.grad is None and p.requires_grad for p in t.parameters()) for t in teachers)
    assert torch.equal(stream, torch.get_rng_state())


@pytest.mark.parametrize("factor", [1, 2])
def test_rded_keeps_the_easiest_crop_of_the_easiest_images(teacher, factor, monkeypatch):
    seen = []
    monkeypatch.setattr(selection, "predict", lambda model, x: (seen.append(x), predict(model, x))[1])
    result, side = rd3.select_rded(DATA, teacher, 2, factor=factor, pool=12, crops=3), 16 // factor
    losses = cross_entropy(predict(teacher, seen[4]).double(), torch.full((36,), 4), reduction="none").tolist()
    best = sorted((min(range(i, i + 3), key=losses.__getitem__) for i in range(0, 36, 3)), key=losses.__getitem__)
    middle = slice(8 - side // 2, 8 + side // 2)
    tiles = result.images[8:10].unfold(2, side, side).unfold(3, side, side).permute(2, 3, 0, 1, 4, 5).flatten(0, 2)
    assert torch.equal(tiles, seen[4][best[: 2 * factor**2], :, middle, middle])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: rd3.distill("SRe2", t, DATA), "SRe2L"),
        (lambda t: rd3.distill("Random", t, DATA, 41), "40 images"),
        (lambda t: rd3.distill("RDED", t, DATA, steps=3), "no setting"),
        (lambda t: rd3.distill("SRe2L", t, DATA[::10]), "single class"),
        (lambda t: rd3.distill("SRe2L", small_convnet(3, side=16), DATA), "10 classes"),
        (lambda t: rd3.distill("SRe2L", nn.Sequential(nn.Flatten(), nn.Linear(768, 10)), DATA), "BatchNorm"),
        (lambda t: rd3.train_student(t, SMALL, t, rd3.Protocol()), "shares weights"),
        (lambda t: rd3.compare({"mine": GREY}, t, new_student, DATA), "shape"),
        (lambda t: rd3.compare({"mine": replace(SMALL, classes=SMALL.classes[::-1])}, t, new_student, DATA), "order"),
        (lambda t: rd3.Protocol(zeta=0.5), "zeta"),
        (lambda t: rd3.Protocol(epochs=0), "epochs"),
    ],
)
def test_bad_input(teacher, call, message):
    with pytest.raises(InputError, match=message):
        call(teacher)
