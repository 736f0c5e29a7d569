"""One phase of training: shuffled batches, a warm-up and a cosine, and only the weights that are named."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from iclr26lib.conventions import progress_bar, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.descent import Descent, shuffled_batches
from iclr26lib.models.muon import Muon
from iclr26lib.models.stack import warmup_cosine


@dataclass(frozen=True)
class Phase:
    """How long and how fast to train. `seed` fixes the batches and any other draws. `lr` is Adam's peak rate.

    With a `muon` rate, the inner linear layers use Muon instead. That suits small models that start from nothing.
    """

    steps: int
    lr: float
    batch_size: int = 32
    seed: int = 0
    progress: bool = False
    muon: float = 0.0


@contextmanager
def only(weights: Iterable[Tensor], model: nn.Module) -> Iterator[None]:
    """Inside the block, no other weight of `model` takes a gradient, and dropout is off."""
    chosen, before = set(weights), [(weight, weight.requires_grad) for weight in model.parameters()]
    modes = [(module, module.training) for module in model.modules()]
    try:
        for weight, _ in before:
            weight.requires_grad_(weight in chosen)
        model.eval()
        with torch.enable_grad():
            yield
    finally:
        for weight, flag in before:
            weight.requires_grad_(flag)
        for module, training in modes:
            module.training = training


def train(
    model: nn.Module,
    weights: Iterable[nn.Parameter],
    loss: Callable[[Tensor], Tensor],
    count: int,
    phase: Phase,
    after_step: Callable[[int], None] = lambda step: None,
) -> Tensor:
    """Lower `loss(rows)`, for rows below `count`, by changing `weights`. Returns each step's loss."""
    weights, losses = list(weights), []
    if any(weight.element_size() < 4 for weight in weights):
        raise InputError("Weights in 16 bits would round their updates away. Use float32, or freeze them under a LoRA.")
    batches = shuffled_batches(count, phase.steps, phase.batch_size, phase.seed)
    with only(weights, model), seeded(phase.seed):
        descent = Descent([nn.ParameterList(weights), model], phase.lr)
        inner = [
            layer.weight for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and "head" not in name
        ]
        muon = Muon(weight for weight in inner if weight.requires_grad and phase.muon)
        adam = descent.optimiser
        adam.register_step_pre_hook(lambda *_: muon.step(phase.muon * adam.param_groups[0]["lr"] / phase.lr))
        for step, rows in enumerate(progress_bar(batches, "Training", phase.progress)):
            adam.param_groups[0]["lr"] = phase.lr * warmup_cosine(step / phase.steps)
            if not (value := loss(rows)).isfinite():  # found before it can reach the weights
                raise InputError(f"The loss is {value.item()} at step {step}. Lower lr, or use float32.")
            descent.add(value)
            descent.step()
            losses.append(value.detach())
            after_step(step + 1)
    return torch.stack(losses).cpu()
