"""How nearly two representations of the same inputs agree, up to each class of maps."""

from dataclasses import dataclass
from typing import Literal

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from iclr26lib.conventions import Array, generator, in_float64
from iclr26lib.errors import InputError, unknown
from iclr26lib.papers.identifiability.ica import ROTATIONS, LatentICA, principal_axes
from iclr26lib.papers.identifiability.inputs import as_latents


def align(A: Tensor, B: Tensor, kind: Literal["permutation", "rigid", "linear"]) -> Tensor:
    """The map M of this kind with the least |A M - B|^2, for centred A (n, a) and B (n, b)."""
    C = A.T @ B  # (a, b)
    if kind == "permutation":  # pair the axes to get the most |covariance|, and flip signs to suit
        rows, columns = linear_sum_assignment(C.abs().cpu().numpy(), maximize=True)
        M = torch.zeros_like(C)
        M[rows, columns] = torch.ones_like(C).copysign(C)[rows, columns]
        return M
    if kind == "rigid":  # Procrustes: keep the rotations of C, and drop its stretching
        U, _, Vh = torch.linalg.svd(C, full_matrices=False)
        return U @ Vh
    if kind == "linear":  # least squares
        return torch.linalg.pinv(A.T @ A, hermitian=True, rtol=1e-12) @ C
    raise unknown("kind of map", kind, ["permutation", "rigid", "linear"])


def diameter(latents: Array) -> float:
    """The greatest distance between two points. Exact, but it skips points that are too central to matter."""
    z = in_float64(as_latents(latents, "latents"))
    radii, order = (z - z.mean(0)).norm(dim=1).sort(descending=True)
    z, best = z[order] - z.mean(0), 0.0
    for start in range(0, len(z), 256):
        partners = int((radii > best - radii[start]).sum())  # no pair is further apart than its two radii
        if partners <= start:
            break
        best = max(best, torch.cdist(z[start : start + 256], z[start:partners]).max().item())
    return best


@dataclass(frozen=True)
class Alignment:
    """Mean distances on held-out examples, as shares of the diameter, after mapping one model onto the other."""

    permutation: float
    rigid: float
    linear: float
    ica: float  # each model gets its own ICA, and only the order and signs of the components are matched
    pca: float  # the same with whitening alone
    random: float  # and with a random rotation in place of ICA's
    chance: float  # the error of a rigid map that was fitted to wrongly paired examples

    def efficiency(self, rotation: Literal["ica", "pca", "random"] = "ica") -> float:
        """How much of the way from the permutation's error to the rigid one is gained, unsupervised. NaN if no way."""
        gap = self.permutation - self.rigid
        return float((self.permutation - getattr(self, rotation)) / gap) if gap > 1e-9 else float("nan")


def alignment_report(
    first: Array, second: Array, *, components: int | float = 0.99, rescale: bool = True, seed: int = 0
) -> Alignment:
    """Map `first` (n, a) onto `second` (n, b), whose rows are the same examples. Half fit the maps, half score them.

    `rescale` first brings the two to one overall size. `components` is as for `LatentICA.fit`.
    """
    A, B = as_latents(first, "first", fewest=8), as_latents(second, "second", fewest=8)
    if len(A) != len(B):
        raise InputError(f"The two models must have encoded the same examples, but have {len(A)} and {len(B)} rows")
    if len(A) // 2 <= (width := max(A.shape[1], B.shape[1])):
        raise InputError(f"A linear map of {width} dimensions needs over {2 * width + 1} examples, got {len(A)}")
    order = torch.randperm(len(A), generator=generator(seed))
    A, B, half = A[order], B.to(A.device)[order], len(A) // 2
    # Each model's ICA gets examples of its own. On shared ones, the two would agree by fitting the same sampling noise.
    own = A[: half // 2], B[half // 2 : half]
    k = min(len(principal_axes(z, components)[1]) for z in own)  # or the two would solve different problems
    whitened = {
        rotation: [LatentICA.fit(z, k, rotation=rotation, restarts=10, seed=2 * seed + i) for i, z in enumerate(own)]
        for rotation in ROTATIONS
    }
    A, B = (in_float64(z) - in_float64(z[:half]).mean(0) for z in (A, B))
    scale, across = B[:half].norm() / A[:half].norm() if rescale else 1.0, diameter(B)

    rigid = scale * align(A[:half], B[:half], "rigid")

    def error(M: Tensor) -> float:
        return (A[half:] @ M - B[half:]).norm(dim=1).mean().item() / across

    def through(a: LatentICA, b: LatentICA) -> Tensor:
        """To A's components, into the order of B's, and back to B's own space, where every error is measured."""
        P = align(A[:half] @ a.unmixing.to(A), B[:half] @ b.unmixing.to(B), "permutation")
        dropped = rigid - rigid @ b.unmixing.to(B) @ b.mixing.to(B)  # what whitening cut is not held against it
        return a.unmixing.to(A) @ P @ b.mixing.to(B) + dropped

    return Alignment(
        permutation=error(scale * align(A[:half], B[:half], "permutation")),
        rigid=error(rigid),
        linear=error(align(A[:half], B[:half], "linear")),
        chance=error(scale * align(A[:half].roll(1, 0), B[:half], "rigid")),
        **{rotation: error(through(*maps)) for rotation, maps in whitened.items()},
    )
