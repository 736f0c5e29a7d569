"""How differently a yes-or-no decision treats groups of people."""

import torch
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError

UNKNOWN = -1  # a group or a label that nobody recorded
MOST_GROUPS = 100


def as_codes(values: Array, name: str, kinds: int = MOST_GROUPS, unknown: bool = False) -> Tensor:
    """`values` as whole numbers below `kinds`. Booleans will do, and with `unknown` so will -1."""
    numbers = as_tensor(values, name)
    if ((numbers != numbers.round()) | (numbers < (UNKNOWN if unknown else 0)) | (numbers >= kinds)).any():
        allowed = "0 or 1" if kinds == 2 else f"whole numbers from 0 to {kinds - 1}"
        raise InputError(f"{name} must be {allowed}" + ", with -1 for unknown" * unknown)
    return numbers.long()


def group_means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The mean of `values` (..., n) in each of `count` groups, (..., count). NaN where a group has nobody.

    Entries of group -1 are left out. The leading axes of `values` and `groups` broadcast.

    >>> group_means(torch.tensor([1.0, 0.0, 1.0, 9.0]), torch.tensor([0, 0, 1, -1]), 3)
    tensor([0.5000, 1.0000,    nan])
    """
    values, bins = torch.broadcast_tensors(values, groups + 1)  # bin 0 takes those left out
    empty = values.new_zeros(*values.shape[:-1], count + 1)
    sums, sizes = (empty.scatter_add(-1, bins, terms)[..., 1:] for terms in (values, torch.ones_like(values)))
    return (sums / sizes.clamp(min=1)).masked_fill(sizes == 0, torch.nan)  # never 0 / 0, whose gradient is NaN too


def spread(rates: Tensor) -> Tensor:
    """The greatest less the least along the last axis, passing over NaN. NaN if fewer than two are left."""
    absent = rates.isnan()
    gap = rates.masked_fill(absent, -torch.inf).amax(-1) - rates.masked_fill(absent, torch.inf).amin(-1)
    return gap.masked_fill((~absent).sum(-1) < 2, torch.nan)


def positive_rates(prediction: Array, groups: Array, labels: Array | None = None) -> Tensor:
    """Each group's share of positive predictions, (..., groups). With `labels`, among those whose label is 1.

    `prediction` is (..., n), for any number of classifiers. An empty group is an error, and never a rate of 0.
    """
    said = as_codes(prediction, "The predictions", 2)
    group = as_codes(groups, "The groups").to(said.device)
    truth = torch.ones_like(group) if labels is None else as_codes(labels, "The labels", 2).to(said.device)
    if not said.shape[-1:] == group.shape[-1:] == truth.shape[-1:] or not group.ndim or not group.numel():
        shapes = [tuple(one.shape) for one in (said, group, truth)][: 2 if labels is None else 3]
        raise InputError(f"Predictions, groups and labels need one entry for each person, but have the shapes {shapes}")
    rates = group_means(said.float(), group.where(truth == 1, UNKNOWN), max(2, int(group.max()) + 1))
    if len(empty := rates.isnan().nonzero()):
        who = "nobody" if labels is None else "nobody with the label 1"
        raise InputError(f"A gap needs two or more groups, numbered from 0, and group {int(empty[0, -1])} has {who}")
    return rates


def parity_gap(prediction: Array, groups: Array) -> Tensor:
    """The demographic-parity gap: |P(ŷ = 1 | s = 0) - P(ŷ = 1 | s = 1)|, or the largest such among more groups.

    >>> parity_gap([1, 1, 1, 0], groups=[0, 0, 1, 1])
    tensor(0.5000)
    """
    return spread(positive_rates(prediction, groups))


def opportunity_gap(prediction: Array, groups: Array, labels: Array) -> Tensor:
    """The equal-opportunity gap: the same, among those whose true label is 1."""
    return spread(positive_rates(prediction, groups, labels))


def impact_gap(rates: Tensor) -> Tensor:
    """|1 - DI|, where the disparate impact DI is the greatest of `rates` over the least. Infinite if that is 0."""
    gap = spread(rates)
    return (gap / rates.nan_to_num(torch.inf).amin(-1)).masked_fill(gap == 0, 0)
