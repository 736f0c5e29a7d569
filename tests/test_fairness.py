import numpy as np
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, demographic_parity_ratio, true_positive_rate_difference
from hypothesis import given
from hypothesis import strategies as st

from iclr26lib import InputError
from iclr26lib.fairness import group_means, impact_gap, opportunity_gap, parity_gap, positive_rates, spread


@given(st.integers(0, 10_000), st.integers(2, 4))
def test_gaps_are_fairlearns(seed, count):
    rng = np.random.default_rng(seed)
    (said, y), s = rng.integers(2, size=(2, 200)), rng.integers(count, size=200)
    theirs = [f(y, said, sensitive_features=s) for f in (demographic_parity_difference, true_positive_rate_difference)]
    assert [parity_gap(said, s), opportunity_gap(said, s, y)] == pytest.approx(theirs, abs=1e-6)
    ratio = demographic_parity_ratio(y, said, sensitive_features=s)
    assert impact_gap(positive_rates(said, s)) == pytest.approx(1 / ratio - 1, abs=1e-5)


def test_many_classifiers_at_once():
    assert parity_gap([[1, 1, 0, 0], [1, 0, 1, 0]], [False, False, True, True]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 0], [0, 0]), "group 1 has nobody"),
        (([1, 0], [0, 1], [1, 0]), "nobody with the label 1"),
        (([0.3, 0.8], [0, 1]), "0 or 1"),
        (([1, 0, 1], [0, 1]), "one entry for each"),
        (([1, 0], [0, -1]), "whole numbers"),
        (([], []), "one entry for each"),
    ],
)
def test_what_has_no_gap_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        positive_rates(*arguments)


def test_an_absent_group_is_passed_over_and_spoils_no_gradient():
    values = torch.tensor([1.0, 3.0, 7.0], requires_grad=True)
    spread(group_means(values, torch.tensor([0, 0, 2]), 4)).backward()
    assert values.grad.tolist() == [-0.5, -0.5, 1]
    assert spread(torch.tensor([0.3, torch.nan])).isnan()
    assert impact_gap(torch.tensor([[0.0, 0.5], [0.0, 0.0]])).tolist() == [torch.inf, 0]
