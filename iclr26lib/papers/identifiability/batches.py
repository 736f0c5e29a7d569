"""Batch effects: where in a representation a label's signal sits, and whether it carries over to a new batch."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor, in_float64
from iclr26lib.errors import InputError
from iclr26lib.papers.identifiability.inputs import as_codes, as_latents


def variance_explained(latents: Array, groups: Any) -> Tensor:
    """For each column of `latents` (n, d), the share of its variance that lies between the `groups` (n,)."""
    z = in_float64(as_latents(latents, "latents")).cpu()
    z, codes = z - z[0], torch.from_numpy(as_codes(groups, "groups", len(z)))  # a constant column is now exactly 0
    z = z - z.mean(0)
    sums = z.new_zeros(int(codes.max()) + 1, z.shape[1]).index_add_(0, codes, z)
    return ((sums.square() / codes.bincount()[:, None]).sum(0) / z.square().sum(0)).nan_to_num(0)


def _sizes(values: Array) -> Tensor:
    sizes = as_tensor(values, "values").abs()
    if sizes.ndim != 1 or len(sizes) < 2 or not sizes.any():
        raise InputError(f"Expected a list of two or more values, not all zero; got the shape {tuple(sizes.shape)}")
    return sizes


def concentration(values: Array, top: float = 0.25) -> float:
    """The share of the total that the largest `top` of the values hold."""
    sizes = _sizes(values)
    return (sizes.topk(math.ceil(top * len(sizes))).values.sum() / sizes.sum()).item()


def hoyer_sparsity(values: Array) -> float:
    """1 if a single value is not zero, and 0 if all are the same size."""
    sizes = _sizes(values)
    root = math.sqrt(len(sizes))
    return (root - (sizes.sum() / sizes.norm()).item()) / (root - 1)


def held_out_auroc(latents: Array, labels: Any, held_out: Any, trees: int = 40, seed: int = 0) -> tuple[float, Tensor]:
    """Fit boosted trees to binary `labels`, and score them on the rows `held_out` (a mask). Also their importances.

    Trees split on one axis at a time, so unlike a linear model they can tell one rotation from another.
    """
    z = as_latents(latents, "latents").cpu().numpy()
    y, test = as_codes(labels, "labels", len(z)), np.asarray(held_out)
    if test.dtype != bool or test.shape != y.shape:
        raise InputError(f"held_out must be {len(y)} values of True or False, such as batch == 3")
    if y.max() > 1 or len(np.unique(y[test])) < 2 or len(np.unique(y[~test])) < 2:
        raise InputError("labels must have two values, and both must occur among the held-out rows and the others")
    model = GradientBoostingClassifier(n_estimators=trees, learning_rate=0.2, max_features="sqrt", random_state=seed)
    model.fit(z[~test], y[~test])
    return float(roc_auc_score(y[test], model.decision_function(z[test]))), torch.tensor(model.feature_importances_)
