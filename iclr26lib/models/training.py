"""One phase of training: shuffled batches, a warm-up and a cosine, and only the weights that are named."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from iclr26lib.conventions import evaluating, progress_bar, seeded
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
    try:
        for weight, _ in before:
            weight.requires_grad_(weight in chosen)
        with evaluating(model), torch.enable_grad():
            yield
    finally:
        for weight, flag in before:
            weight.requires_grad_(flag)


def _inner_matrices(model: nn.Module) -> list[Tensor]:
    """The weights of the linear layers, but for a language model's output layer."""
    heads = [one.get_output_embeddings() for one in model.modules() if hasattr(one, "get_output_embeddings")]  # type: ignore[operator]
    return [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in heads]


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
        muon = Muon(weight for weight in _inner_matrices(model) if weight.requires_grad and phase.muon)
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
