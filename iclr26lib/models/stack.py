"""Train many small models of one shape (seeds, a sweep) as if they were one.

A small model's step is mostly overhead: Python calls on a CPU, kernel launches on a GPU. `vmap` pays that overhead
once for the whole stack, and on a GPU the step is recorded as a CUDA graph and replayed.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from iclr26lib.conventions import progress_bar, seeded
from iclr26lib.errors import InputError

EAGER_STEPS = 3  # CUDA's libraries set themselves up on first use, which a graph must not record


def warmup_cosine(fraction: float) -> float:
    """A learning-rate factor: up in a line over the first tenth of training, then down along a cosine."""
    return min(1.0, 0.02 + 9.8 * fraction) * 0.5 * (1 + math.cos(math.pi * fraction))


class _Objective(nn.Module):
    """Makes `loss(model, ...)` a module, so that it can call any of the model's methods under `functional_call`."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(self.model, *batch)


def _settings(model: nn.Module) -> tuple[Any, ...]:
    """Each layer's type, and those of its attributes that are plain values, such as a rate of dropout."""
    return tuple(
        (type(layer), *(item for item in vars(layer).items() if isinstance(item[1], int | float | str)))
        for layer in model.modules()
    )


def _adamw(
    theta: Tensor, lr: float | Sequence[float], weight_decay: float | Sequence[float]
) -> tuple[Sequence[Tensor], torch.optim.AdamW]:
    """The rows of `theta`, and a fused optimiser of them with a group for each distinct pair of settings."""
    columns = []
    for name, setting in [("learning rates", lr), ("weight decays", weight_decay)]:
        values = torch.tensor(setting, dtype=torch.float64).reshape(-1)
        if len(values) not in (1, len(theta)):
            raise InputError(f"Got {len(values)} {name} for {len(theta)} models")
        columns.append(values.expand(len(theta)).tolist())
    rows, sharing = theta.unbind(), defaultdict(list)
    for row, *settings in zip(rows, *columns, strict=True):
        sharing[tuple(settings)].append(row)
    kind = torch.float32 if theta.is_cuda else theta.dtype  # the rate is a tensor, so that a graph can change it
    groups = [
        {"params": members, "lr": theta.new_tensor(peak, dtype=kind), "peak": peak, "weight_decay": decay}
        for (peak, decay), members in sharing.items()
    ]
    return rows, torch.optim.AdamW(groups, fused=True, capturable=theta.is_cuda)


def train_stack(
    models: Sequence[nn.Module],
    loss: Callable[..., Tensor],
    batch: Callable[[int], Sequence[Tensor]],
    *,
    steps: int,
    lr: float | Sequence[float] = 1e-3,
    schedule: Callable[[float], float] | None = None,
    weight_decay: float | Sequence[float] = 0.0,
    clip: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Tensor:
    """Train `models` in place with AdamW, each as it would be trained alone. Returns the losses, (steps, models).

    Args:
        models: Modules that differ only in the values of their parameters and buffers, on one device.
        loss: `loss(model, *tensors)` gives one model's scalar loss. It must not branch on a tensor's value.
        batch: `batch(step)` gives tensors whose first axis runs over the models, of the same shapes at every step.
        steps: The number of updates.
        lr: One learning rate, or one for each model.
        schedule: Maps the fraction of training done to a factor on `lr`, as `warmup_cosine` does.
        weight_decay: AdamW's decoupled decay, or one for each model.
        clip: The greatest gradient norm, for each model separately.
        seed: Fixes randomness inside the models, such as dropout.
        progress: Show a bar.

    >>> x = torch.linspace(-1, 1, 8)[:, None].expand(2, 8, 1)
    >>> y = x * torch.tensor([2.0, -3.0])[:, None, None]  # each model gets its own target
    >>> lines = [nn.Linear(1, 1), nn.Linear(1, 1)]
    >>> _ = train_stack(lines, lambda f, x, y: (f(x) - y).square().mean(), lambda _: (x, y), steps=300, lr=0.1)
    >>> [round(line.weight.item(), 2) for line in lines]
    [2.0, -3.0]
    """
    objectives = [_Objective(model, loss) for model in models]
    states = [dict(o.named_parameters()) | dict(o.named_buffers()) for o in objectives]
    if len({tuple((k, v.shape, v.dtype, v.device, v.requires_grad) for k, v in s.items()) for s in states}) != 1:
        raise InputError("train_stack needs one or more models with the same parameters, shapes and device")
    if len({_settings(model) for model in models}) != 1:  # the first model's code runs for all of them
        raise InputError("The models differ in a layer or a plain attribute. Keep a setting that varies in a buffer.")
    shapes = {name: value.shape for name, value in states[0].items() if value.requires_grad}
    if not shapes:
        raise InputError("The models have no parameter that requires a gradient")

    # One row of `theta` is all of one model's trainable numbers, so clipping is a few whole-array operations.
    theta = torch.stack([torch.cat([s[name].detach().flatten() for name in shapes]) for s in states]).requires_grad_()
    fixed = {name: torch.stack([s[name] for s in states]) for name in states[0] if name not in shapes}
    rows, optimiser = _adamw(theta.detach(), lr, weight_decay)
    factors = theta.new_tensor([schedule(step / steps) if schedule else 1.0 for step in range(steps)])
    losses = theta.new_empty(steps, len(models))
    done = torch.zeros(1, dtype=torch.long, device=theta.device)  # a tensor, so that a replayed graph counts too
    stacked_loss = vmap(lambda state, *xs: functional_call(objectives[0], state, xs), randomness="different")

    def unflatten() -> dict[str, Tensor]:
        columns = theta.split([shape.numel() for shape in shapes.values()], dim=1)
        return {name: c.view(len(models), *shapes[name]) for name, c in zip(shapes, columns, strict=True)} | fixed

    def update(*tensors: Tensor) -> None:
        each = stacked_loss(unflatten(), *tensors)  # (models,)
        (gradient,) = torch.autograd.grad(each.sum(), theta)  # the models share nothing, so row m is model m's own
        with torch.no_grad():
            if clip is not None:
                gradient *= (clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
            for row, own in zip(rows, gradient, strict=True):
                row.grad = own
            for group in optimiser.param_groups:
                group["lr"].copy_(group["peak"] * factors[done][0])
            optimiser.step()
            losses.index_copy_(0, done, each[None].to(losses.dtype))
            done.add_(1)

    step_once = _Graphed(update, theta.device) if theta.is_cuda else update
    with seeded(seed), torch.enable_grad():
        for step in progress_bar(range(steps), f"Training {len(models)} models", progress):
            tensors = [tensor.to(theta.device) for tensor in batch(step)]
            if any(tensor.shape[:1] != (len(models),) for tensor in tensors):
                raise InputError(f"The first axis of every tensor in a batch must run over the {len(models)} models")
            step_once(*tensors)

    if diverged := (~(losses.isfinite().all(0) & theta.isfinite().all(1))).nonzero().flatten().tolist():
        raise InputError(f"Training diverged for models {diverged}. Check their data for NaN, or lower lr.")
    with torch.no_grad():
        for name, stacked in unflatten().items():
            for state, value in zip(states, stacked, strict=True):
                state[name].copy_(value)
    return losses


class _Graphed:
    """Runs `update` normally a few times, then records it as a CUDA graph and replays that."""

    def __init__(self, update: Callable[..., None], device: torch.device) -> None:
        self.update, self.calls = update, 0
        self.stream: Any = torch.cuda.Stream(device)  # warm-up and recording must be off the default stream
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, *tensors: Tensor) -> None:
        self.calls += 1
        with torch.cuda.device(self.stream.device):
            if self.calls <= EAGER_STEPS:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.update(*tensors)
                torch.cuda.current_stream().wait_stream(self.stream)
                return
            if self.calls == EAGER_STEPS + 1:
                self.inputs = [tensor.clone() for tensor in tensors]
                with torch.cuda.graph(self.graph, stream=self.stream):  # records the work without doing it
                    self.update(*self.inputs)
            for recorded, tensor in zip(self.inputs, tensors, strict=True):
                if recorded.shape != tensor.shape:  # copy_ would broadcast without a word
                    raise InputError(f"A batch changed shape from {tuple(recorded.shape)} to {tuple(tensor.shape)}")
                recorded.copy_(tensor)
            self.graph.replay()
