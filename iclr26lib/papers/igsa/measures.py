"""The paper's explanation, as things to measure: the width of a basin, its curvature, and an image's likelihood."""

from collections.abc import Sequence

import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from iclr26lib.conventions import Array, as_labels, check_counts, evaluating, generator
from iclr26lib.data.images import as_images
from iclr26lib.errors import InputError
from iclr26lib.models.classifying import batch_size_for, predict, to_model
from iclr26lib.papers.igsa.disturbances import noise
from iclr26lib.papers.igsa.objective import Loss, Objective, cross_entropy

OTHER_STREAM = 2**31  # above every seed that an attack draws, so that no measurement replays an attack's noise


def survival(
    model: nn.Module, images: Array, classes: Array, sigmas: Sequence[float], *, draws: int = 4, seed: int = 0
) -> Tensor:
    """How often each image is still given its class under Gaussian noise of each size, (sigmas, n)."""
    check_counts(draws=draws)
    x = as_images(images)
    goals, seeds = as_labels(classes, "classes", len(x)).cpu(), [OTHER_STREAM + draws * seed + i for i in range(draws)]
    kept = [[predict(model, noise(sigma, s)(x)).argmax(1).cpu() == goals for s in seeds] for sigma in sigmas]
    return torch.stack([torch.stack(row).float().mean(0) for row in kept])


def curvature(
    model: nn.Module,
    images: Array,
    classes: Array,
    sigma: float = 0.05,
    *,
    draws: int = 4,
    loss: Loss = cross_entropy,
    seed: int = 0,
) -> Tensor:
    """Hutchinson's estimate of the trace of the loss's Hessian, (n,), by second differences over a distance `sigma`.

    A ReLU network bends only at its kinks, which autograd's Hessian leaves out and a finite difference crosses.
    """
    check_counts(draws=draws)
    if not sigma > 0:
        raise InputError(f"sigma must be positive, got {sigma}")
    x = to_model(as_images(images), model)[:, None]
    goals, rng = as_labels(classes, "classes", len(x)).to(x.device), generator(OTHER_STREAM + seed)
    C = Objective(model, goals, 1, batch_size_for(x), loss, int(goals.max()))
    with evaluating(model):
        steps = (sigma * (2 * torch.randint(2, x.shape, generator=rng).to(x) - 1) for _ in range(draws))
        around = torch.stack([C(x + z) + C(x - z) for z in steps]).mean(0)
        return ((around - 2 * C(x)) / sigma**2)[:, 0].cpu()


class PatchDensity:
    """A model of natural images: a mixture of Gaussians over small patches, after Zoran and Weiss (2011)."""

    def __init__(self, images: Array, patch: int = 4, components: int = 12, most: int = 20_000, seed: int = 0) -> None:
        """Fit to at most `most` patches of clean `images`, which should not be the ones to be scored."""
        self.patch = patch
        patches = self._patches(images).flatten(0, 1)
        sample = patches[torch.randperm(len(patches), generator=generator(seed))[:most]]
        rounding = 1 / (12 * 255**2)  # the variance of rounding to 8 bits: no detail is finer
        self.mixture = GaussianMixture(components, reg_covar=rounding, tol=0.05, random_state=seed).fit(sample.numpy())

    def _patches(self, images: Array) -> Tensor:
        x = as_images(images).cpu().double()
        return nn.functional.unfold(x, self.patch, stride=self.patch).mT  # (n, patches, channels * patch**2)

    def __call__(self, images: Array) -> Tensor:
        """Each image's log-likelihood, in nats for a pixel value, (n,)."""
        return torch.tensor([self.mixture.score(own.numpy()) / own.shape[1] for own in self._patches(images)])
