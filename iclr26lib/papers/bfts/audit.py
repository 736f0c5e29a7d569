"""What can be said of any classifier's fairness, when some people's group is unknown."""

from dataclasses import dataclass

import torch
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError
from iclr26lib.fairness import UNKNOWN, as_codes, parity_gap


@dataclass(frozen=True)
class Audit:
    """Gaps between two groups' rates of positive predictions."""

    observed_gap: float  # among those whose group is known
    apparent_gap: float | None  # among all, with imputed groups filled in
    worst_case_gap: float  # the largest over every way to fill them in. The true gap cannot be above it.
    known: int
    hidden: int


def gap_range(prediction: Tensor, s: Tensor) -> tuple[float, float]:
    """The least and greatest P(ŷ = 1 | s = 1) - P(ŷ = 1 | s = 0), over every way to fill in the unknown groups."""
    # Moving a "yes" into a group never lowers its rate, and never raises the rate of the group that it leaves.
    # So at either extreme, all the hidden yeses are in one group and all the hidden noes in the other.
    ends = []
    for filled in (1 - prediction, prediction):
        group = s.where(s != UNKNOWN, filled)
        ends.append(float(prediction[group == 1].float().mean() - prediction[group == 0].float().mean()))
    return ends[0], ends[1]


def fairness_audit(
    prediction: Array, sensitive: Array, imputed: Array | None = None, labels: Array | None = None
) -> Audit:
    """Audit yes-or-no predictions for demographic parity or, given `labels`, for equal opportunity.

    Args:
        prediction: 0 or 1 for each person, from any classifier.
        sensitive: Each person's group, 0 or 1, or -1 where it is unknown. Both groups need a known member.
        imputed: A guess at each person's group, or its probability. Known groups overrule it.
        labels: The true outcomes, with -1 for unknown. Only people whose outcome is 1 are then counted.

    >>> fairness_audit([1, 0, 1, 0, 1, 0], sensitive=[0, 0, 1, 1, -1, -1], imputed=[0, 0, 1, 1, 0, 0])
    Audit(observed_gap=0.0, apparent_gap=0.0, worst_case_gap=0.333..., known=4, hidden=2)
    """
    said = as_codes(prediction, "The predictions", 2).cpu()
    s = as_codes(sensitive, "The groups", 2, unknown=True).cpu()
    guess = torch.zeros_like(s) if imputed is None else as_tensor(imputed, "The imputed groups").cpu()
    y = torch.ones_like(s) if labels is None else as_codes(labels, "The labels", 2, unknown=True).cpu()
    if said.ndim != 1 or len({one.shape for one in (said, s, guess, y)}) > 1:
        raise InputError(f"An audit needs flat lists with one entry for each of the {said.numel()} predictions")
    if ((guess < 0) | (guess > 1)).any():
        raise InputError("The imputed groups must be 0 or 1, or probabilities")
    said, s, guess = said[y == 1], s[y == 1], guess[y == 1]
    known = s != UNKNOWN
    if len(s[known].unique()) < 2:
        among = "" if labels is None else " whose label is 1"
        raise InputError(f"An audit needs at least one known member of each group{among}")
    filled = s.where(known, (guess > 0.5).long())
    return Audit(
        observed_gap=float(parity_gap(said[known], s[known])),
        apparent_gap=None if imputed is None else float(parity_gap(said, filled)),
        worst_case_gap=max(map(abs, gap_range(said, s))),
        known=int(known.sum()),
        hidden=int((~known).sum()),
    )
