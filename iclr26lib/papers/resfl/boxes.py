"""Boxes as left, top, right and bottom: overlap, suppression, and COCO's average precision, for many images at once."""

import torch
from torch import Tensor

THRESHOLDS = tuple(0.5 + 0.05 * i for i in range(10))


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of each of `a` (..., n, 4) with each of `b` (..., m, 4), as (..., n, m)."""
    a, b = a[..., :, None, :], b[..., None, :, :]
    shared = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0).prod(-1)
    area_a, area_b = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return shared / (area_a + area_b - shared).clamp(min=1e-12)


def suppress(boxes: Tensor, scores: Tensor, overlap: float = 0.4, most: int = 100) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression: take each image's best box, drop all that overlap it, and repeat.

    Gives boxes (images, kept, 4) and their scores, best first. Once an image has no box left, its scores are 0.
    """
    images, picks = torch.arange(len(boxes), device=boxes.device), []
    for _ in range(most):
        score, best = scores.max(1)
        picks.append((box := boxes[images, best], score))
        scores = scores.masked_fill(iou(box[:, None], boxes)[:, 0] > overlap, 0).scatter(1, best[:, None], 0)
        if not scores.any():
            break
    kept, confidence = (torch.stack(column, 1) for column in zip(*picks, strict=True))
    return kept, confidence


def match(boxes: Tensor, truth: Tensor, real: Tensor, thresholds: tuple[float, ...] = THRESHOLDS) -> Tensor:
    """The true box that each detection claims at each IoU threshold, or -1: (thresholds, images, detections).

    Detections go in order, and each takes the free true box that it overlaps most. `real` marks the slots in use.
    """
    overlaps, least = iou(boxes, truth).masked_fill(~real[:, None], -1), boxes.new_tensor(thresholds)[:, None]
    slots, claims = torch.arange(real.shape[1], device=real.device), []
    taken = real.new_zeros(len(thresholds), *real.shape)
    for overlap in overlaps.unbind(1):
        best, which = overlap.expand_as(taken).masked_fill(taken, -1).max(2)
        claims.append(which.masked_fill(best < least, -1))
        taken |= claims[-1][..., None] == slots
    return torch.stack(claims, 2)


def average_precision(claims: Tensor, scores: Tensor, real: Tensor, among: Tensor | None = None) -> Tensor:
    """The mean over 101 recalls of the best precision at that recall or beyond, for each threshold of `match`.

    `among` marks one group's true boxes. Detections of the others are then ignored. A false alarm is nobody's, so it
    counts by the group's share of all boxes: in full, it would give a rare group a lower score just for being rare.
    """
    among = real if among is None else among
    ours = among.expand(len(claims), -1, -1).gather(2, claims.clamp(min=0)) & (claims >= 0)
    order = scores.flatten().argsort(descending=True, stable=True)[: int((scores > 0).sum())]
    hits, alarms = (marks.flatten(1)[:, order].cpu().cumsum(1).double() for marks in (ours, claims < 0))
    count = int(among.sum())
    precision = hits / (hits + alarms * count / int(real.sum())).clamp(min=1e-12)
    envelope = torch.nn.functional.pad(precision, (0, 1)).flip(1).cummax(1).values.flip(1)
    recalls = (torch.arange(101).double() * 0.01).repeat(len(claims), 1)
    means = envelope.gather(1, torch.searchsorted(hits / count, recalls)).mean(1)
    return (means if count else means * torch.nan).to(scores)
