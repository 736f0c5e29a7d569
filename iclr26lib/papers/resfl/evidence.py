"""A Dirichlet distribution in place of a softmax, and the fairness metric that is read from it."""

from torch import Tensor
from torch.nn.functional import softplus

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError
from iclr26lib.fairness import as_codes, group_means, spread


def evidence(logits: Tensor) -> Tensor:
    """α_c = 1 + softplus(z_c). The class probabilities are α / α₀, where α₀ = Σ α is the total evidence."""
    return 1 + softplus(logits)


def evidential_loss(alpha: Tensor, y: Tensor) -> Tensor:
    """The squared error from the one-hot `y` that a draw from Dirichlet(α) is expected to have."""
    total = alpha.sum(-1, keepdim=True)
    p = alpha / total
    # Σ_c (y_c - p_c)² + Var[p_c], where Var[p_c] = p_c (1 - p_c) / (α₀ + 1)
    return (p.square() + p * (1 - p) / (total + 1)).sum(-1) - 2 * p.gather(-1, y[..., None])[..., 0] + 1


def disparity(total: Tensor, groups: Tensor, count: int) -> Tensor:
    """The UFM of total evidences (..., examples, objects). NaN if fewer than two of the `count` groups are there."""
    mean = group_means(total, groups, count).nanmean(-2)  # within each example, and then over examples
    u = 1 / mean  # each group's uncertainty: the reciprocal of a mean, and not a mean of reciprocals
    gap = spread(u)
    return (gap.nan_to_num() / (u.nanmean(-1) + 1e-8)).masked_fill(gap.isnan(), float("nan"))


def ufm(alpha: Array, groups: Array) -> float:
    """The uncertainty fairness metric, (max u - min u) / mean u. NaN for one group, which is not perfect fairness.

    `alpha` is (examples, classes) and `groups` (examples,). For detection they are (images, objects, classes) and
    (images, objects), with -1 for an empty slot.

    >>> round(ufm([[4, 6], [12, 18]], groups=[0, 1]), 3)  # total evidences of 10 and 30
    1.0
    """
    values = as_tensor(alpha, "alpha")
    codes = as_codes(groups, "groups", unknown=True).to(values.device)
    if values.ndim not in (2, 3) or values.shape[:-1] != codes.shape or not values.numel() or (values <= 0).any():
        raise InputError(
            "alpha must be positive, as evidence(logits) is, with a row of classes for each entry of groups; "
            f"got the shapes {tuple(values.shape)} and {tuple(codes.shape)}"
        )
    total = values.detach().sum(-1).view(len(values), -1)
    return float(disparity(total, codes.view(total.shape), max(2, int(codes.max()) + 1)))
