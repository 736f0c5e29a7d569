"""Running and training any classifier of images in [0, 1]."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from iclr26lib.conventions import Array, check_counts, evaluating, generator, progress_bar, seeded
from iclr26lib.data.images import ImageSet, as_images
from iclr26lib.errors import InputError
from iclr26lib.models.augment import crop, random_boxes
from iclr26lib.models.stack import warmup_cosine

BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21}  # on a CPU, larger batches fall out of the cache and run slower


def batch_size_for(images: Tensor) -> int:
    """How many of these images to put through a network at once."""
    pixels = images.shape[-2] * images.shape[-1]
    few = min(12, 2**20 // pixels)  # each pass also reads all the weights, which so few images would not repay
    return max(1, few, BATCH_PIXELS.get(images.device.type, 2**20) // pixels)


def to_model(images: Tensor, model: nn.Module) -> Tensor:
    """`images` on the model's device, in float64 for a float64 model and otherwise in float32."""
    weight = next(model.parameters(), images)
    return images.to(weight.device, torch.promote_types(weight.dtype, torch.float32))


def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    """One forward pass, checked to give a row for each image."""
    output: Any = model(images)
    logits = getattr(output, "logits", output)  # a transformers model wraps them
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"The model must give logits (images, classes) for two or more classes, but gave {found}")
    return logits


def predict(model: nn.Module, images: Array) -> Tensor:
    """The logits (n, classes), in evaluation mode and without gradients."""
    x = to_model(as_images(images), model)
    with evaluating(model):
        logits = torch.cat([logits_of(model, batch) for batch in x.split(batch_size_for(x))])
    if not logits.isfinite().all():
        raise InputError("The model's logits contain NaN or infinity")
    return logits


def accuracy(model: nn.Module, data: ImageSet) -> float:
    """The share of images whose largest logit is their class."""
    return (predict(model, data.images).argmax(1).cpu() == data.labels.cpu()).float().mean().item()


def fit_classifier(
    model: nn.Module,
    data: ImageSet,
    *,
    steps: int,
    batch_size: int = 128,
    lr: float = 1e-2,
    perturb: Callable[[Tensor, Tensor, int], Tensor] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Train `model` in place with AdamW, on mild crops and flips. It ends in evaluation mode.

    `perturb(images, labels, step)` may change each batch first: an attack here makes it adversarial training.
    """
    check_counts(steps=steps, batch_size=batch_size)
    images, rng = to_model(data.images, model), generator(seed)
    labels = data.labels.to(images.device)
    optimiser = torch.optim.AdamW(model.parameters(), lr, weight_decay=0.05, fused=True)
    with seeded(seed), torch.enable_grad():
        for step in progress_bar(range(steps), "Training a classifier", progress):
            rows = torch.randint(len(data), (batch_size,), generator=rng).to(images.device)
            x, y = crop(images[rows], random_boxes(batch_size, 0.6, rng)).clamp_(0, 1), labels[rows]
            x = x if perturb is None else perturb(x, y, step)
            optimiser.param_groups[0]["lr"] = lr * warmup_cosine(step / steps)
            nn.functional.cross_entropy(logits_of(model.train(), x), y).backward()
            optimiser.step()
            optimiser.zero_grad()
    model.eval()
