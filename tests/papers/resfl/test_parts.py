import contextlib
import io
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from iclr26lib import InputError
from iclr26lib.data.people import generated_people
from iclr26lib.papers import resfl
from iclr26lib.papers.resfl import aggregation_weights, ufm
from iclr26lib.papers.resfl.evidence import disparity
from iclr26lib.papers.resfl.strategies import fairfed_update


def test_the_evidential_loss_is_an_expected_squared_error():
    torch.manual_seed(0)
    alpha, y = resfl.evidence(torch.tensor([[2.0, -1, 0.5], [-30, -30, 8]])), torch.tensor([0, 1])
    dirichlet, hot = torch.distributions.Dirichlet(alpha), torch.eye(3)[y]
    loss = resfl.evidential_loss(alpha, y)
    torch.testing.assert_close(loss, ((hot - dirichlet.mean) ** 2 + dirichlet.variance).sum(1))
    torch.testing.assert_close(loss, (hot - dirichlet.sample((50_000,))).square().sum(2).mean(0), atol=0.01, rtol=0)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_ufm_ignores_scale_and_names(seed, count):
    rng = np.random.default_rng(seed)
    alpha, groups = 1 + rng.exponential(5, (40, 3)), np.arange(40) % count
    u = np.array([1 / alpha[groups == g].sum(1).mean() for g in range(count)])
    assert ufm(alpha, groups) == pytest.approx(np.ptp(u) / u.mean(), rel=1e-5)
    assert ufm(7 * alpha, 2 * rng.permutation(count)[groups]) == pytest.approx(ufm(alpha, groups), rel=1e-4)


def test_the_ufm_of_scenes_averages_within_each_first():
    totals = torch.tensor([[4.0, 8, 30], [14, 99, 99]])  # group 0: the mean of 6 and 14
    assert ufm(totals[..., None], [[0, 0, 1], [0, -1, -1]]) == pytest.approx(1)
    assert math.isnan(ufm([[1, 2], [3, 4]], [1, 1]))
    disparity(totals.requires_grad_(), torch.zeros(2, 3, dtype=torch.long), 3).nan_to_num().backward()
    assert (totals.grad == 0).all()
    with pytest.raises(InputError, match="positive"):
        ufm([[-1.0, 2.0]], [0])


def test_the_servers_rule():
    np.testing.assert_allclose(aggregation_weights([0, math.log(3)], beta=1), [0.75, 0.25])
    assert aggregation_weights([0.1, 0.9, 0.0], [1, 1, 0], beta=0, gate=1).tolist() == [0.5, 0.5, 0]
    assert aggregation_weights([3, 4, 0], [1, 1, 0], beta=1e6, gate=1).tolist() == [1, 0, 0]
    assert (
        aggregation_weights([0.1, 0.9], [0, 0], gate=1).tolist() == aggregation_weights([5, 50]).tolist() == [0.5, 0.5]
    )
    assert aggregation_weights([0, math.nan, 1]).tolist() == aggregation_weights([0, 0.5, 1]).tolist()


def test_fairfeds_step_by_hand():
    hits, positives = torch.tensor([[2.0, 8], [5, 5], [0, 14]]), torch.tensor([[10.0, 10], [10, 10], [0, 20]])
    delta = torch.tensor([0.6 - 0.325, 0.325, 0.1])  # the global gap is 27/40 - 7/20; the last goes by its utility
    updated = fairfed_update(torch.full((3,), 1 / 3), hits, positives, torch.tensor([0, 0.2, -0.1]), beta=0.5)
    torch.testing.assert_close(updated, 1 / 3 - 0.5 * (delta - delta.mean()))


def random_boxes(*shape, rng):
    corner, size = torch.rand(2, *shape, 2, generator=rng).double()
    return torch.cat([0.5 * corner, 0.5 * corner + 0.2 + 0.3 * size], -1)


def as_coco(boxes):
    return (100 * torch.cat([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)).tolist()


@given(st.integers(0, 1000))
def test_average_precision_is_cocos(seed):
    rng = torch.Generator().manual_seed(seed)
    truth, real = random_boxes(12, 3, rng=rng), torch.rand(12, 3, generator=rng) < 0.7
    raw = torch.cat([truth, truth, random_boxes(12, 2, rng=rng)], 1) + 0.02 * torch.randn(12, 8, 4, generator=rng)
    boxes, scores = resfl.suppress(raw, torch.rand(12, 8, generator=rng).double(), overlap=0.8)
    ours = resfl.average_precision(resfl.match(boxes, truth, real), scores, real)

    def rows(boxes, kept):
        return [{"image_id": i, "category_id": 1, "bbox": as_coco(boxes[i, j])} for i, j in kept.nonzero().tolist()]

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        notes = [row | {"id": k + 1, "area": 1, "iscrowd": 0} for k, row in enumerate(rows(truth, real))]
        coco.dataset = {
            "info": {},
            "images": [{"id": i} for i in range(12)],
            "categories": [{"id": 1}],
            "annotations": notes,
        }
        coco.createIndex()
        found = [
            row | {"score": s} for row, s in zip(rows(boxes, scores > 0), scores[scores > 0].tolist(), strict=True)
        ]
        judge = COCOeval(coco, coco.loadRes(found), "bbox")
        judge.evaluate()
        judge.accumulate()
    np.testing.assert_allclose(ours, judge.eval["precision"][:, :, 0, 0, -1].mean(1), atol=1e-9)


@given(st.integers(0, 1000))
def test_suppression_is_the_greedy_loop(seed):
    rng = torch.Generator().manual_seed(seed)
    boxes, scores, kept = random_boxes(9, rng=rng), torch.rand(9, generator=rng), []
    overlap = mask.iou(as_coco(boxes), as_coco(boxes), [0] * 9)
    for i in scores.argsort(descending=True).tolist():
        kept += [i] * all(overlap[i, j] <= 0.4 for j in kept)
    picked, confidence = resfl.suppress(boxes[None], scores[None])
    assert torch.equal(picked[confidence > 0], boxes[kept])


def test_a_crowd_is_not_cut_short():
    corners = torch.arange(30.0)[:, None].expand(30, 2) / 30
    crowd = torch.cat([corners, corners + 0.02], 1)[None]
    assert resfl.suppress(crowd, torch.ones(1, 30))[1].sum() == 30


def test_being_rare_does_not_lower_a_groups_precision():
    group = (torch.arange(400) % 10 == 0)[:, None]
    claims, scores = torch.tensor([0, -1]).repeat(1, 400, 1), torch.tensor([0.5, 0.9]).repeat(400, 1)
    for among in (group, ~group):
        assert resfl.average_precision(claims, scores, torch.ones_like(group), among) == pytest.approx(0.5)


def test_the_probe_finds_what_is_there_and_no_more():
    x = torch.randn(3000, 4, generator=torch.Generator().manual_seed(0))
    group = torch.arange(3000) % 5 == 0
    assert resfl.attribute_probe(x, group) == pytest.approx(0.5, abs=0.05)
    assert resfl.attribute_probe(x + 0.5 * group[:, None], group) == pytest.approx(0.76, abs=0.04)  # Φ(1 / √2)
    assert resfl.attribute_probe(1e-3 * x, x[:, 0] * x[:, 1] > 0) > 0.95  # which no linear probe can read


def test_dealing():
    people = generated_people(1200)
    for skew, first in [(0, 1 / 3), (1, 1)]:
        clients = resfl.deal(people, 4, skew)
        assert (clients[0].train.group == 0).float().mean() == pytest.approx(first, abs=0.08)
        dealt = torch.cat([part.x[:, 0] for client in clients for part in (client.train, client.validation)])
        assert torch.equal(dealt.sort().values, people.x[:, 0].sort().values)
