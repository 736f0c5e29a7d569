"""The paper's recipe: whiten the latents, then turn them until their axes are independent."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from iclr26lib.conventions import Array, check_counts, generator, in_float64
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.identifiability.inputs import as_latents

GAUSSIAN = 0.374567207491438  # E log cosh(y) for a standard normal y
BLOCK = {"cpu": 2**17, "cuda": 2**26}  # values held at once: on a CPU, few enough to stay in the cache
Rotation = Literal["ica", "pca", "random"]
ROTATIONS: tuple[Rotation, ...] = ("ica", "pca", "random")


def random_rotations(count: int, k: int, seed: int = 0) -> Tensor:
    """Orthogonal matrices (count, k, k), uniformly distributed."""
    return orthogonalised(torch.randn(count, k, k, generator=generator(seed), dtype=torch.float64))


def orthogonalised(W: Tensor) -> Tensor:
    """(W W')^(-1/2) W: the nearest orthogonal matrix, which favours no row over another."""
    exact = in_float64(W)
    values, vectors = torch.linalg.eigh(exact @ exact.mT)
    return ((vectors * values.clamp(min=1e-300).rsqrt()[..., None, :]) @ vectors.mT @ exact).to(W)


def non_gaussianity(S: Tensor) -> Tensor:
    """FastICA's contrast for white components S (..., n, k): 0 for Gaussians, and larger for anything else."""
    log_cosh = torch.logaddexp(S, -S) - 0.6931471805599453
    return (log_cosh.mean(-2) - GAUSSIAN).square().sum(-1)


def fastica(Y: Tensor, W: Tensor, iterations: int = 200, tolerance: float = 1e-4) -> tuple[Tensor, Tensor]:
    """Symmetric FastICA on white data Y (n, k), from each orthogonal start in W (restarts, k, k).

    Returns where each start ended, and whether it converged. All the restarts share each pass over the data.
    """
    W, (n, k) = W.to(Y).clone(), Y.shape
    going = torch.arange(len(W), device=Y.device)
    for _ in range(iterations):
        old = W[going].view(-1, k)  # a row for each component of each restart
        pull, bend = torch.zeros_like(old), old.new_zeros(len(old))
        for block in Y.split(max(512, BLOCK.get(Y.device.type, 2**24) // len(old))):
            g = (old @ (2 * block).T).sigmoid_().sub_(0.5)  # half of tanh(W y), at a third of its cost
            pull.addmm_(g, block, alpha=2 / n)  # E[tanh(W y) y']
            bend.add_(torch.linalg.vector_norm(g, dim=1).square_(), alpha=4 / n)  # E[tanh(W y)^2]
        new = orthogonalised((pull - (1 - bend)[:, None] * old).view(-1, k, k))
        W[going] = new
        turned = ((new * old.view_as(new)).sum(-1).abs() - 1).abs().amax(-1)
        if len(going := going[turned >= tolerance]) == 0:
            break
    return W, ~torch.isin(torch.arange(len(W), device=Y.device), going)


def best_rotation(Y: Tensor, starts: Tensor, seed: int) -> tuple[Tensor, bool]:
    """The least Gaussian end of FastICA from these starts, and whether it converged.

    With plenty of rows, a sample takes each start most of the way, and starts that have met there go on as one.
    """
    if len(Y) >= 3 * (enough := max(3000, 150 * Y.shape[1])):
        sample = Y[torch.randperm(len(Y), generator=generator(seed))[:enough]]
        sample = sample - sample.mean(0)
        variances, axes = torch.linalg.eigh(in_float64(sample.T @ sample / enough))
        if variances[0] > 0.1:  # or the sample has missed the rare rows that hold some direction
            starts, _ = fastica(sample @ ((axes * variances.rsqrt()) @ axes.T).to(Y), starts, 30, tolerance=1e-3)
            met = torch.stack([(starts @ W.T).abs().amax(-1).amin(-1) > 0.99 for W in starts])
            starts = starts[~met.triu(1).any(0)]
    ends, converged = fastica(Y, starts)
    best = int(torch.stack([non_gaussianity(Y @ W.T) for W in ends]).argmax()) if len(ends) > 1 else 0
    return ends[best], bool(converged[best])


def principal_axes(z: Tensor, components: int | float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean (d,), and the leading variances (k,) and axes (d, k), in float64.

    `components` is their number, or below 1 the share of the variance that they must hold. 1.0 keeps every
    direction that has more than rounding error in it.
    """
    blocks = z.split(max(512, BLOCK.get(z.device.type, 2**24) // z.shape[1]))  # so z is never copied whole
    mean = torch.stack([in_float64(block).sum(0) for block in blocks]).sum(0) / len(z)
    if len(z) >= z.shape[1]:
        covariance = mean.new_zeros(len(mean), len(mean))
        for centred in (in_float64(block) - mean for block in blocks):
            covariance.addmm_(centred.T, centred, alpha=1 / len(z))
        variances, axes = (part.flip(-1) for part in torch.linalg.eigh(covariance))
    else:  # wide embeddings of few examples: the covariance would be larger than the data
        _, lengths, rows = torch.linalg.svd(in_float64(z) - mean, full_matrices=False)
        variances, axes = lengths.square() / len(z), rows.T
    rounding = (4 * torch.finfo(z.dtype).eps) ** 2 * (mean.square().sum() + variances.sum())
    rank = int((variances > torch.maximum(rounding, 1e-13 * variances[0])).sum())
    if rank == 0:
        raise InputError("The latents are constant")
    if isinstance(components, float):
        if not 0 < components <= 1:
            raise InputError(
                f"components must be a whole number, or a share of the variance up to 1.0; got {components}"
            )
        k = min(rank, int((variances.cumsum(0) < components * variances.sum()).sum()) + 1) if components < 1 else rank
    else:
        check_counts(components=components)
        if (k := components) > rank:
            raise InputError(f"{k} components were asked for, but the latents vary in only {rank} directions")
    axes = axes[:, :k]
    return mean, variances[:k], axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()


@dataclass(frozen=True, eq=False)
class LatentICA:
    """A linear map from latents (n, d) to white components (n, k), and back. Make one with `LatentICA.fit`."""

    mean: Tensor  # (d,)
    unmixing: Tensor  # (d, k)
    mixing: Tensor  # (k, d)
    converged: bool  # False usually means that two or more directions are nearly Gaussian

    @classmethod
    def fit(
        cls,
        latents: Array,
        components: int | float = 0.99,
        *,
        rotation: Rotation = "ica",
        restarts: int = 5,
        seed: int = 0,
    ) -> "LatentICA":
        """Whiten the leading `components` (a number, or a share of the variance), and rotate them.

        Whitening would blow a nearly dead direction up to the size of the others, so those are dropped. The rotation
        is the least Gaussian of the `restarts`; "pca" (none) and "random" are the controls.
        """
        z = as_latents(latents, "latents")
        check_counts(restarts=restarts)
        if rotation not in ROTATIONS:
            raise unknown("rotation", rotation, ROTATIONS)
        mean, variances, axes = principal_axes(z, components)  # cov(z) = U diag(variances) U'
        whiten, colour = axes / variances.sqrt(), (axes * variances.sqrt()).T
        starts, converged = random_rotations(restarts, len(variances), seed).to(axes), True
        W = starts[0] if rotation == "random" else torch.eye(len(variances)).to(axes)
        if rotation == "ica" and len(variances) > 1:
            Y = torch.cat([(block - mean.to(z)) @ whiten.to(z) for block in z.split(2048)])
            W, converged = best_rotation(Y, starts, seed)
            W = W.to(axes)
            W = W[(W @ colour).norm(dim=1).argsort(descending=True)]  # the component with most variance first
        return cls(mean.to(z), (whiten @ W.T).to(z), (W @ colour).to(z), converged)

    def _checked(self, values: Array, name: str, width: int) -> Tensor:
        if (x := as_latents(values, name, fewest=1)).shape[1] != width:
            raise InputError(f"{name} must have {width} columns, got {x.shape[1]}")
        return x.to(self.mean)

    def transform(self, latents: Array) -> Tensor:
        """The components of `latents`."""
        return (self._checked(latents, "latents", len(self.mean)) - self.mean) @ self.unmixing

    def inverse_transform(self, components: Array) -> Tensor:
        """Latents again, so that the model's own decoder can draw an edited component."""
        return self._checked(components, "components", len(self.mixing)) @ self.mixing + self.mean
