"""The loss against closed forms, the weights against scipy, and triplets, ranking and the two policies."""

import json
import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import ndcg_score

from iclr26lib import InputError
from iclr26lib.conventions import generator
from iclr26lib.models.text_models import Vectors, load
from iclr26lib.papers import capo
from iclr26lib.papers.capo import language

ZERO, ONES = torch.zeros(1, 3), torch.ones(1, 3)
PURCHASES = capo.load_purchases("builtin").take(range(900))


def triples(low, high):
    return st.lists(st.floats(low, high), min_size=3, max_size=3).map(lambda x: torch.tensor([x], dtype=torch.float64))


def test_known_values():
    g = [[1.0, 0, -1]]
    assert capo.loss(g, ZERO, ONES).item() == pytest.approx(0.720868, abs=1e-6)
    assert capo.loss(g, ZERO, [[0.2, 0.9, 0.8]]).item() == pytest.approx(1.056231, abs=1e-6)
    assert capo.loss([[2.0, 0, -2], [0, 0, 0]], torch.zeros(2, 3), torch.ones(2, 3), beta=0.5).item() == pytest.approx(
        (0.720868 + math.log(6)) / 2
    )
    assert capo.loss([[-1e4, 0, 1e4]], ZERO, ONES).item() == pytest.approx(3e4)


@given(triples(-5, 5), triples(0, 1))
def test_plackett_luce_its_limits_and_its_gradient(g, w):
    assert sum(math.exp(-capo.loss(g[:, list(o)], ZERO, ONES)) for o in permutations(range(3))) == pytest.approx(1)
    far, dpo = g - torch.tensor([0, 0, 99]), -F.logsigmoid(g[0, 0] - g[0, 1])
    torch.testing.assert_close((capo.loss(far, ZERO, ONES), capo.dpo_loss(g, ZERO, torch.tensor([1]))), (dpo, dpo))
    torch.testing.assert_close(capo.sdpo_loss(g, ZERO), F.cross_entropy(g, torch.tensor([0])))
    (c, h, e), (ch, ce, he) = g[0].tolist(), w[0].tolist()
    _, q_h, q_e = torch.tensor([0, ch * (h - c), ce * (e - c)]).softmax(0).tolist()
    t = 1 / (1 + math.exp(he * (h - e)))
    (gradient,) = torch.autograd.grad(capo.loss(g.requires_grad_() + 7, ZERO, w), g)
    assert gradient[0].tolist() == pytest.approx([-ch * q_h - ce * q_e, ch * q_h - he * t, ce * q_e + he * t], abs=1e-6)


@given(triples(1, 7), triples(0.1, 3))
def test_the_weights_are_normal_probabilities(mu, sigma):
    m, s = mu[0].numpy(), sigma[0].numpy()
    expected = [norm.cdf(m[i] - m[j], scale=math.hypot(s[i], s[j])) for i, j in ((0, 1), (0, 2), (1, 2))]
    assert capo.thurstone(mu, sigma)[0].tolist() == pytest.approx(expected)
    assert (capo.thurstone(mu, sigma) + capo.thurstone(-mu, sigma))[0].tolist() == pytest.approx([1] * 3)


def test_at_the_reference_the_loss_is_ln_6_and_the_heads_get_nothing():
    heads, z, s = capo.Calibrator(4), torch.randn(1, 3, 4, generator=generator(0)), torch.tensor([[3.0, 4, 1]])
    torch.testing.assert_close(heads.readings(z, s), (s, math.log(2) * ONES))
    (value := capo.loss(s, s, heads(z, s))).backward()
    assert value.item() == pytest.approx(math.log(6))
    assert all(weight.grad.abs().max() == 0 for weight in heads.parameters())


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.zeros(3), ZERO, ONES),
        (ZERO, torch.zeros(2, 3), ONES),
        (ZERO, ZERO, -ONES),
        (ZERO / 0, ZERO, ONES),
        (ZERO, ZERO, ONES, 0),
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(InputError):
        capo.loss(*arguments)


def test_ranking_against_sklearn_and_ties_lose():
    scores = torch.randn(50, 30, generator=generator(0))
    assert capo.hits(scores)["NDCG@5"].mean() == pytest.approx(ndcg_score(np.eye(30)[[0] * 50], scores, k=5))
    assert capo.hits([[1, 1, 0]]).iloc[0].tolist() == pytest.approx([0, 1, 1 / math.log2(3)])


@pytest.fixture(scope="module")
def vectors():
    words = sorted({word for title in PURCHASES.catalogue for word in title.split()})
    return Vectors(
        PURCHASES.catalogue,
        F.normalize(torch.tensor([[float(w in t.split()) for w in words] for t in PURCHASES.catalogue])),
    )


@pytest.fixture(scope="module")
def triplets(vectors):
    judge = capo.likeness_judge(capo.cosine(vectors), PURCHASES)
    return capo.summed(capo.build_triplets(PURCHASES, judge, repeats=2), vectors)


def test_triplets_are_ordered_untouched_and_counted(triplets):
    assert len(triplets) + triplets.ties == 2 * len(PURCHASES)
    assert (triplets.scores[:, 1] > triplets.scores[:, 2]).all()
    bought = set(zip(PURCHASES.histories, PURCHASES.chosen, strict=True))
    for history, items in zip(triplets.histories, triplets.items, strict=True):
        assert (history, items[0]) in bought
        assert not {*history, items[0]} & set(items[1:])
    likeness, nearest = capo.coherence(capo.word_overlap, [("a b", "c d e"), ("x",)], ["c d", "y"])
    assert (likeness.tolist(), nearest) == (pytest.approx([2 / 3, 0]), ["c d e", "x"])
    assert capo.word_overlap(["绿茶叶", "हिंदी किताब"], ["绿茶", "हिंदी"]).tolist() == [0.5, 0.5]
    assert capo.Purchases([["a"], ["a"]], ["a", "b"]).novel().chosen == ["b"]
    with pytest.raises(InputError, match="from 1 to 7"):
        capo.build_triplets(PURCHASES, lambda histories, items: (np.linspace(0, 1, len(items)), items))
    train, test = PURCHASES.split()
    assert not set(train.users) & set(test.users)
    assert len(train) + len(test) == len(PURCHASES)


def test_under_conflict_dpo_follows_the_click_and_capo_the_judge(vectors, triplets):
    start, margin = capo.CataloguePolicy(vectors), {}
    for method in ("S-DPO", "C-APO"):
        run = capo.align(policy := start.copy(), triplets, method, steps=60, batch_size=64, lr=3e-3)
        g = policy.logps(triplets) - start.logps(triplets)
        margin[method] = (g[:, 0] - g[:, 1])[triplets.conflict].mean()
        assert run.g[0].abs().max() < 1e-5
    assert margin["C-APO"] < 0 < margin["S-DPO"]
    assert run.calibrator.fc2.bias.abs() > 0


def test_the_baselines_beat_chance():
    train, test = capo.load_purchases("builtin").split()
    shown = capo.candidates(test)
    for scores in (
        capo.popularity(train, shown),
        capo.fit_sasrec(train, steps=40, device="cpu")(test.histories, shown),
    ):
        assert capo.hits(scores)["HR@1"].mean() > 0.1


def test_a_language_models_log_probabilities_training_and_replies(triplets, monkeypatch):
    model, tokenizer = load(None, device="cpu")
    policy, rows = capo.LanguageRecommender(capo.with_lora(model), tokenizer), torch.tensor([0, 5])
    plain = [
        -policy.model(torch.tensor([x + y]), labels=torch.tensor([[-100] * len(x) + y])).loss.item() * len(y)
        for row in (0, 5)
        for x, y in policy.pairs(triplets, row)
    ]
    assert policy.logps(triplets, rows).flatten().tolist() == pytest.approx(plain, rel=1e-5)
    assert policy.prompt(("h",), ["a", "b", "c"]) == policy.prompt(("h",), ["c", "a", "b"])
    losses = capo.fine_tune(policy, triplets, steps=6, lr=1e-2)
    assert losses[-1] < losses[0]
    replies = ["<think>Like red ink.</think>\nblue  ink", "<think>Like tea.</think>\nblue", "blue ink"]
    monkeypatch.setattr(language, "generate", lambda *a, **k: list(map(tokenizer.encode, replies)))
    found = capo.score_rationales(
        policy.recommend([("red ink",)], [["blue ink", "pen"]], samples=3), [("red ink",)], capo.word_overlap
    )
    assert found["item"].tolist() == ["blue ink", "", ""]
    assert (found.grounded.tolist(), found.support.tolist()) == ([True, False, False], pytest.approx([1 / 3, 0, 0]))


def test_a_title_is_one_item_however_its_spaces_and_accents_are_encoded():
    log = pd.DataFrame({"user": 1, "item": ["café noir", "cafe\u0301\xa0noir"]})
    assert capo.read_purchases(log).catalogue == ["café noir"]


def test_a_readers_log_and_amazon_2023(tmp_path):
    log = pd.DataFrame(
        {
            "User": ["u", "v", "u", "u"],
            "Item": ["차", "Ω", "NA", "茶"],
            "created_at": [f"2024-01-0{d}" for d in (3, 1, 1, 2)],
        }
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    ratings = {
        "user_id": log.User,
        "parent_asin": list("abcd"),
        "rating": 5.0,
        "timestamp": np.array([3, 1, 1, 2]) + 1588615855070,
    }
    pd.DataFrame(ratings).to_csv(tmp_path / "Tea.csv", index=False)
    lines = [json.dumps({"parent_asin": code, "title": title}) for code, title in zip("abcd", log.Item, strict=True)]
    (tmp_path / "meta_Tea.jsonl").write_text("\n".join(lines))
    for found in map(capo.load_purchases, (tmp_path / "log.csv", tmp_path)):
        assert (found.histories, found.chosen) == ([("NA",), ("NA", "茶")], ["茶", "차"])
        assert set(found.catalogue) == set(log.Item)
    with pytest.raises(InputError, match="never touched, and one has only 1"):
        capo.candidates(found)


@pytest.mark.models
def test_amazon():
    found = capo.load_purchases("amazon_scientific")
    assert (found.users[0], found.chosen[0]) == ("A4042", "Super Glue 15187 Super Glue, 12-Pack")
    assert 4400 < len(found) <= 4532 - 35
    assert not any(title.startswith("Industrial & Scientific") for title in found.catalogue)
