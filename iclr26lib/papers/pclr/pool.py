"""The LoRA rank pool: rank-one experts for the linear layers of any model, and the keys that choose among them."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from transformers.pytorch_utils import Conv1D

from iclr26lib.conventions import check_counts
from iclr26lib.errors import InputError

LEFT_ALONE = r"lm_head|embed_out|vision_model|vision_tower|visual"


def _adapted(a: Tensor, b: Tensor, scale: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
    """y + Σ_i scale_i (x·a_i) b_i, for all experts in one pair of products. `scale` is (examples or 1, experts)."""
    x = inputs[0]
    if len(scale) == 1:
        return y + F.linear(F.linear(x, a) * scale, b.T)
    if len(x) != len(scale):
        raise InputError(
            f"There are gates for {len(scale)} examples, but a linear layer's input has {len(x)} rows. "
            "A model that flattens its batch must take one example, or one task, at a time."
        )
    return y + F.linear(F.linear(x, a) * scale.view(len(x), *[1] * (x.ndim - 2), -1), b.T)


def _sizes(layer: Any) -> tuple[int, int]:
    """Inputs and outputs. GPT-2 calls its linear layers Conv1D."""
    return (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)


class RankPool(nn.Module):
    """Up to `capacity` experts, of which `rank` serve each example, and `shared` that serve all.

    The model itself is never changed: the pool acts on it inside `routed` or `acting`. Linear layers whose names
    match `skip` are left alone. A query or a key is a text half and an image half, side by side.
    """

    model: Any
    experts: Tensor  # (n, size): row i holds a_i and b_i of every layer, one after another
    keys: Tensor  # (n, query width)
    common: Tensor  # the shared LoRA, laid out like `experts`. It has no rows before the first integration.
    fakes: Tensor  # (tasks, query width): all that is kept of each task

    def __init__(
        self,
        model: nn.Module,
        rank: int = 64,
        capacity: int = 256,
        shared: int = 32,
        alpha: float | None = None,
        kappa: float = 0.25,
        skip: str = LEFT_ALONE,
    ) -> None:
        super().__init__()
        check_counts(rank=rank, capacity=capacity)
        if capacity % rank or shared < 0:
            raise InputError(
                f"capacity must be a multiple of rank, and shared 0 or more; got {capacity}, {rank}, {shared}"
            )
        self.rank, self.capacity, self.shared, self.kappa, self.skip = rank, capacity, shared, kappa, skip
        self.alpha = 2.0 * rank if alpha is None else alpha
        self.newest = 0  # how many experts, at the end, belong to a task that has not been compressed yet
        self.text_width = 0
        self.layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear | Conv1D) and not (skip and re.search(skip, name))
            if not isinstance(layer, NonDynamicallyQuantizableLinear)  # nn.MultiheadAttention never calls its own
        }
        if not self.layers:
            raise InputError(f"This {type(model).__name__} is not supported: it has no nn.Linear layer to adapt")
        vars(self)["model"] = model  # not a submodule, so that it is neither saved nor counted
        self.sizes = [size for layer in self.layers.values() for size in _sizes(layer)]
        device = next(iter(self.layers.values())).weight.device
        for name, width in {"experts": sum(self.sizes), "common": sum(self.sizes), "keys": 0, "fakes": 0}.items():
            self.register_buffer(name, torch.zeros(0, width, device=device))

    @property
    def free(self) -> int:
        return self.capacity - len(self.experts)

    @property
    def stored(self) -> int:
        """How many numbers the pool holds."""
        return sum(buffer.numel() for buffer in self.buffers())

    def copy(self, **changes: Any) -> "RankPool":
        """Another pool for the same model, with the same contents. `changes` are settings, such as `capacity`."""
        twin = RankPool(self.model, **self.settings() | changes)
        twin.become(self)
        return twin

    def become(self, other: "RankPool") -> None:
        """Take a copy of another pool's contents."""
        self.newest, self.text_width = other.newest, other.text_width
        for name, buffer in other.named_buffers():
            setattr(self, name, buffer.clone())

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rank", "capacity", "shared", "alpha", "kappa", "skip")}

    def blank(self, count: int, stream: torch.Generator) -> Tensor:
        """Experts that do nothing yet: a ~ N(0, 1 / d_in), and b = 0."""
        spread = torch.cat([torch.full((n,), (1 - i % 2) / math.sqrt(n)) for i, n in enumerate(self.sizes)])
        return (torch.randn(count, len(spread), generator=stream) * spread).to(self.experts)

    def unit(self, vectors: Tensor) -> Tensor:
        """Each half scaled to length 1. A half that is zero, as for text with no picture, stays zero."""
        return torch.cat([F.normalize(half, dim=-1) for half in vectors.tensor_split([self.text_width], -1)], -1)

    def scores(self, queries: Tensor, keys: Tensor, kappa: float) -> Tensor:
        """s = cos(q_t, k_t) + κ cos(q_v, k_v), (queries, keys)."""
        if queries.ndim != 2 or queries.shape[1] != keys.shape[1]:
            raise InputError(f"Queries must be (examples, {keys.shape[1]}), got {tuple(queries.shape)}")
        q = self.unit(queries.to(keys))
        q[:, self.text_width :] *= kappa
        distinct, which = keys.unique(dim=0, return_inverse=True)  # so that equal keys tie exactly, in any batch
        return (q @ distinct.T)[:, which]

    def gates(self, queries: Tensor, newest: bool | None = None) -> Tensor:
        """The `rank` experts that serve each query, (queries, n). Ties go to the older expert.

        The newest task's experts are all on or all off: on if its fake query is the nearest, or as `newest` says.
        """
        if not len(self.experts):
            raise InputError("The pool is empty. Let it learn a task first.")
        s = self.scores(queries, self.keys, self.kappa)
        if self.newest:
            nearest = self.scores(queries, self.fakes, 1.0).argmax(1, keepdim=True) == len(self.fakes) - 1
            on = nearest if newest is None else torch.full_like(nearest, newest)
            s[:, -self.newest :] = torch.where(on, torch.inf, -torch.inf)
        best = s.argsort(dim=1, descending=True, stable=True)[:, : self.rank]
        return torch.zeros_like(s, dtype=torch.bool).scatter(1, best, True)

    @contextmanager
    def acting(self, gates: Tensor, experts: Tensor | None = None, common: Tensor | None = None) -> Iterator[None]:
        """Inside the block, the model has these experts on: one row of `gates` for each example, or one for all.

        Training passes its own `experts` and `common`, which take gradients.
        """
        experts, common = self.experts if experts is None else experts, self.common if common is None else common
        gates = gates[:1] if (gates == gates[:1]).all() else gates
        used = gates.any(0)  # an expert that nobody in the batch wants costs nothing
        always = gates.new_ones(len(gates), len(common)) * self.alpha / max(1, len(common))
        scale = torch.cat([gates[:, used] * self.alpha / self.rank, always], 1)
        parts = torch.cat([experts[used], common]).split(self.sizes, 1)
        with ExitStack() as hooks:
            for layer, a, b in zip(self.layers.values(), parts[::2], parts[1::2], strict=True):
                a, b, own = (part.to(layer.weight).contiguous() for part in (a, b, scale))
                hooks.enter_context(layer.register_forward_hook(partial(_adapted, a, b, own)))
            yield

    def routed(self, queries: Tensor) -> Any:
        """`acting`, with each example's experts chosen by its query, once for all layers and all decoded tokens."""
        return self.acting(self.gates(queries))
