"""The rows of each step of training, and one gradient step on a language model of any precision."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, generator
from iclr26lib.errors import InputError


def shuffled_batches(count: int, steps: int, batch_size: int, seed: int) -> Tensor:
    """(steps, batch_size) rows. Each is used once before any is used again."""
    check_counts(examples=count, steps=steps, batch_size=batch_size)
    stream, needed = generator(seed), steps * batch_size
    passes = [torch.randperm(count, generator=stream) for _ in range(-(-needed // count))]
    return torch.cat(passes)[:needed].view(steps, -1)


class Descent:
    """Adam with clipping, on the trainable weights. A float16 model's loss is scaled, or it would underflow."""

    def __init__(self, modules: Iterable[nn.Module], lr: float, clip: float = 1.0) -> None:
        weights = list(nn.ModuleList(modules).parameters())  # each once, even if two modules share it
        self.weights, self.clip = [weight for weight in weights if weight.requires_grad], clip
        if not self.weights or not lr > 0:
            raise InputError("Training needs a learning rate above 0, and a model with trainable weights")
        self.optimiser = torch.optim.Adam(self.weights, lr, fused=True)
        half = any(weight.dtype == torch.float16 for weight in weights)
        self.scaler = torch.amp.GradScaler(self.weights[0].device.type, init_scale=1024, enabled=half)

    def include(self, module: nn.Module, lr: float) -> None:
        """Train a small module too, at a rate of its own and without clipping."""
        self.optimiser.add_param_group({"params": list(module.to(self.weights[0].device).parameters()), "lr": lr})

    def add(self, loss: Tensor) -> None:
        """Add this loss's gradient to the step, and free its graph."""
        self.scaler.scale(loss).backward()

    def step(self) -> None:
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.weights, self.clip, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
