"""Steps 2 and 3, for any recommender: supervised fine-tuning, and then alignment."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from iclr26lib.conventions import generator, progress_bar
from iclr26lib.errors import InputError, unknown
from iclr26lib.models.descent import Descent, shuffled_batches
from iclr26lib.papers.capo.losses import dpo_loss, implicit_rewards, loss, sdpo_loss
from iclr26lib.papers.capo.triplets import Triplets
from iclr26lib.papers.capo.weights import Calibrator, thurstone

METHODS = ("DPO", "S-DPO", "Plackett-Luce", "raw weights", "shuffled weights", "C-APO")


class Recommender(nn.Module):
    """What training needs of a policy."""

    rows_at_once: int = 4096  # whose graph is kept in memory together

    def reader(self, triplets: Triplets, chosen_only: bool = False) -> Callable[[Tensor], Tensor]:
        """A function from rows to log π(y | x): of the chosen (rows, 1), or of all three (rows, 3).

        The losses see only differences within a row, so the three may be off by one constant.
        """
        raise NotImplementedError

    def logps(self, triplets: Triplets, rows: Tensor | None = None) -> Tensor:
        """All three log-probabilities, without gradients."""
        read, rows = self.reader(triplets), torch.arange(len(triplets)) if rows is None else rows
        with torch.no_grad():
            return torch.cat([read(part) for part in rows.split(4 * self.rows_at_once)]).cpu()


def fine_tune(
    policy: Recommender,
    triplets: Triplets,
    *,
    steps: int = 100,
    batch_size: int = 8,
    lr: float = 5e-4,
    seed: int = 0,
    progress: bool = False,
) -> list[float]:
    """Teach `policy`, in place, to give the chosen response. Returns each step's loss."""
    read, descent, losses = policy.reader(triplets, chosen_only=True), Descent([policy], lr), []
    for batch in progress_bar(shuffled_batches(len(triplets), steps, batch_size, seed), "Fine-tuning", progress):
        total = torch.zeros(())
        for rows in batch.split(policy.rows_at_once):
            descent.add(part := -read(rows).sum() / batch_size)
            total = total + part.detach()
        descent.step()
        losses.append(total)
    return torch.stack(losses).tolist()


@dataclass(frozen=True, eq=False)
class Aligned:
    """For each step, the `rows` that it used and their rewards `g` just before it, (steps, batch, 3); and the heads."""

    rows: Tensor
    g: Tensor
    calibrator: Calibrator | None


def align(
    policy: Recommender,
    triplets: Triplets,
    method: str = "C-APO",
    *,
    steps: int = 100,
    batch_size: int = 8,
    lr: float = 5e-5,
    head_lr: float = 1e-3,
    beta: float = 1.0,
    reference: Tensor | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Aligned:
    """Align `policy` in place by one of `METHODS`. The reference is the policy as it is now.

    C-APO's heads learn through the same loss. "raw weights" has μ = s and σ = 1, and "shuffled weights" deals those
    out to the wrong triplets. To save a pass, `reference` may be `policy.logps(triplets)`.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "C-APO" and triplets.embeddings is None:
        raise InputError("C-APO's heads need vectors. Pass triplets.embedded(encode), or use method='raw weights'.")
    batches, stream = shuffled_batches(len(triplets), steps, batch_size, seed), generator(seed + 1)
    if reference is None:  # it never changes, so it is worked out once, and no second model is kept
        reference = torch.zeros(len(triplets), 3)
        reference[batches.unique()] = policy.logps(triplets, batches.unique()).float()
    fixed = thurstone(triplets.scores) if method.endswith("weights") else torch.ones(len(triplets), 3)
    fixed = fixed[torch.randperm(len(fixed), generator=stream)] if method == "shuffled weights" else fixed
    rejected, z = torch.randint(1, 3, (len(triplets),), generator=stream), triplets.embeddings
    heads = Calibrator(z.shape[2]) if method == "C-APO" and z is not None else None
    descent, read, g = Descent([policy], lr), policy.reader(triplets), []
    if heads:
        descent.include(heads, head_lr)
    for batch in progress_bar(batches, method, progress):
        for rows in batch.split(policy.rows_at_once):
            logps, ref_logps = read(rows), reference[rows]
            if method == "DPO":
                part = dpo_loss(logps, ref_logps, rejected[rows], beta)
            elif method == "S-DPO":
                part = sdpo_loss(logps, ref_logps, beta)
            else:
                w = heads(z[rows], triplets.scores[rows]) if heads and z is not None else fixed[rows]
                part = loss(logps, ref_logps, w, beta)
            descent.add(part * len(rows) / batch_size)
            g.append(implicit_rewards(logps.detach(), ref_logps, beta))
        descent.step()
    return Aligned(batches, torch.cat(g).view(steps, batch_size, 3).cpu(), heads)
