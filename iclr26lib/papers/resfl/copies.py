"""A copy of one model for each client of each run, as rows of one tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from iclr26lib.errors import InputError
from iclr26lib.papers.resfl.tasks import Output

MakeOptimiser = Callable[..., torch.optim.Optimizer]


class Weights:
    """(clients, runs, numbers), with an optimiser that moves only the clients who still have a batch to train on."""

    def __init__(self, start: Tensor, clients: int, runs: int, optimiser: MakeOptimiser, lr: float) -> None:
        self.values = start.detach().repeat(clients, runs, 1)
        self.rows = self.values.unbind()
        if optimiser not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
            raise InputError("optimiser must be torch.optim's Adam, AdamW or SGD")
        self.optimiser = optimiser(self.rows, lr=lr, fused=True)

    def of(self, clients: list[int]) -> Tensor:
        """Those clients' weights, to take a gradient by."""
        return (self.values.detach() if len(clients) == len(self.rows) else self.values[clients]).requires_grad_()

    def step(self, clients: list[int], gradient: Tensor) -> None:
        own = dict(zip(clients, gradient.contiguous(), strict=True))
        for client, row in enumerate(self.rows):
            row.grad = own.get(client)
        self.optimiser.step()


def stacks_well(model: nn.Module) -> bool:
    """Stacking saves Python's overhead, which is most of a small MLP's time. Convolutions on a CPU gain nothing."""
    kinds = (nn.RNNBase,) if next(model.parameters()).is_cuda else (nn.RNNBase, nn.modules.conv._ConvNd)
    return not any(isinstance(layer, kinds) for layer in model.modules())


class Copies:
    """Runs `model` with flat weights in place of its own. Each copy has its own buffers, such as BatchNorm's."""

    def __init__(self, model: nn.Module, clients: int, runs: int) -> None:
        self.model, self.stacked = model, stacks_well(model)
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.shapes = {name: weight.shape for name, weight in trained.items()}
        self.start = torch.cat([weight.detach().flatten() for weight in trained.values()])
        floats = ((name, buffer) for name, buffer in model.named_buffers() if buffer.is_floating_point())
        self.buffers = {name: buffer.expand(clients, runs, *buffer.shape).clone() for name, buffer in floats}

    def named(self, theta: Tensor) -> dict[str, Tensor]:
        """The flat last axis of `theta`, as the model's parameters."""
        parts = theta.split([shape.numel() for shape in self.shapes.values()], dim=-1)
        return {
            name: part.view(*theta.shape[:-1], *self.shapes[name])
            for name, part in zip(self.shapes, parts, strict=True)
        }

    def run(self, state: dict[str, Tensor], x: Tensor) -> Any:
        return functional_call(self.model, state, (x,))

    def __call__(self, theta: Tensor, clients: list[int], x: Tensor) -> Output:
        """With `theta` (clients, runs, numbers) and `x` (clients, batch, ...), outputs (clients, runs, batch, ...)."""
        buffers = {name: buffer[clients] for name, buffer in self.buffers.items()}
        if self.stacked:
            over_runs = vmap(self.run, in_dims=(0, None), randomness="different")
            output = vmap(over_runs, randomness="different")(self.named(theta) | buffers, x)
        else:
            each = [
                self.run(self.named(own) | {name: buffer[i, r] for name, buffer in buffers.items()}, x[i])
                for i, runs in enumerate(theta)
                for r, own in enumerate(runs)
            ]
            output = tuple(torch.stack(part).unflatten(0, theta.shape[:2]) for part in zip(*each, strict=True))
        for name, buffer in buffers.items():
            self.buffers[name][clients] = buffer
        return tuple(output)
