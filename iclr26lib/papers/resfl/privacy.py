"""DP-SGD (Abadi et al., 2016): the one baseline that comes with a guarantee."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.func import grad, vmap

from iclr26lib.errors import InputError

NUMBERS_AT_ONCE = {False: 2**22, True: 2**27}  # of per-example gradients, on a CPU and on a GPU


@cache
def calibrate(epsilon: float, delta: float, rate: float, steps: int) -> tuple[float, float]:
    """The noise multiplier for `steps` Poisson samples at `rate`, and the ε that Opacus's Rényi accountant gives it."""
    from opacus.accountants import RDPAccountant
    from opacus.accountants.utils import get_noise_multiplier

    orders = [1.1, 1.25, 1.5, 2.5, *range(2, 32), *(round(32 * 1.25**i) for i in range(16))]  # any list gives a bound
    orders.sort()
    try:
        noise = get_noise_multiplier(
            target_epsilon=epsilon, target_delta=delta, sample_rate=rate, steps=steps, alphas=orders
        )
    except ValueError as error:
        raise InputError(f"No amount of noise reaches epsilon={epsilon} at delta={delta}. Raise one.") from error
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, steps)]
    return noise, float(accountant.get_epsilon(delta, orders))


def clipped_sum(
    loss: Callable[..., Tensor], weights: dict[str, Tensor], batch: tuple[Tensor, ...], real: Tensor, clip: float
) -> Tensor:
    """Each client's sum of its examples' gradients, each cut to the length `clip`: (clients, numbers).

    `loss(weights, *batch)` is one client's scalar. Here `weights` have a first axis of clients, and `batch` is
    (clients, examples, ...), in which `real` marks the examples that are not padding.
    """
    totals = [weight.new_zeros(len(weight), weight[0].numel()) for weight in weights.values()]
    size = max(8, NUMBERS_AT_ONCE[real.is_cuda] // sum(total.numel() for total in totals))
    of_each = vmap(vmap(grad(loss), in_dims=(None, *[0] * len(batch)), randomness="different"), randomness="different")
    for start in range(0, real.shape[1], size):
        some = slice(start, start + size)
        named = of_each(weights, *(column[:, some, None] for column in batch))
        gradients = [g.reshape(*g.shape[:2], -1) for g in named.values()]
        lengths = torch.stack([g.norm(dim=2) for g in gradients]).norm(dim=0)
        factors = real[:, some] * clip / lengths.clamp(min=clip)
        for total, g in zip(totals, gradients, strict=True):
            total += (factors[:, None] @ g)[:, 0]
    return torch.cat(totals, dim=1)
