"""The two kinds of input here: a matrix of latents, and a column of discrete labels."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError


def as_latents(values: Array, name: str, fewest: int = 2) -> Tensor:
    """`values` as a matrix (n, d) of at least 32-bit floats, without its gradient."""
    z = as_tensor(values, name).detach()
    if z.ndim != 2 or len(z) < fewest or z.shape[1] == 0:
        raise InputError(
            f"{name} must have the shape (examples, dimensions), with {fewest} or more examples; got {tuple(z.shape)}"
        )
    return z.to(torch.promote_types(z.dtype, torch.float32))


def as_codes(values: Any, name: str, count: int) -> np.ndarray:
    """`count` labels, numbers or strings with at least two values among them, numbered from 0 in sorted order."""
    labels = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    if labels.shape != (count,):
        raise InputError(f"{name} must have one value for each of the {count} examples, got the shape {labels.shape}")
    if pd.isna(labels).any() or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise InputError(f"{name} contains NaN or infinity")
    codes, kinds = pd.factorize(labels, sort=True)
    if len(kinds) < 2:
        raise InputError(f"{name} is constant: it has a single class, and needs at least two")
    return np.asarray(codes)
