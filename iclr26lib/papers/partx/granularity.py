"""Coarser parts from a listing, with no retraining: parts whose texts mean nearly the same are merged."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError
from iclr26lib.papers.partx.boxes import Box


def clusters(vectors: Array, threshold: float) -> np.ndarray:
    """A group for each part's text vector. Groups join while their mean cosine distance is under `threshold`."""
    x = as_tensor(vectors, "vectors").detach().cpu().numpy()
    if x.ndim != 2 or not len(x) or not x.any(1).all() or not threshold >= 0:
        raise InputError("Expected a vector that is not zero for each of one or more parts, and a threshold from 0")
    grouping = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=threshold)
    return grouping.fit_predict(x) if len(x) > 1 and threshold else np.arange(len(x))


def merge(parts: Sequence[tuple[Box, str]], groups: Sequence[int] | np.ndarray) -> list[tuple[Box, str]]:
    """One box around each group, named by the words that its members share, or else by each one's last word."""
    merged = []
    for group in dict.fromkeys(groups):
        boxes, texts = zip(*(part for part, own in zip(parts, groups, strict=True) if own == group), strict=True)
        shared = [word for word in texts[0].split() if all(word in text.split() for text in texts)]
        name = " ".join(shared) or " + ".join(dict.fromkeys(text.split()[-1] for text in texts if text))
        merged.append((Box.around(np.array([corner for box in boxes for corner in (box.low, box.high)])), name))
    return merged
