"""Listing parts with no language model."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.cluster import KMeans

from iclr26lib.data.clouds import Cloud, Shape
from iclr26lib.papers.partx.boxes import Box, part_boxes, quantise
from iclr26lib.papers.partx.encoder import sample


def _distance_fields(clouds: Sequence[Cloud]) -> torch.Tensor:
    """The distance to each cloud from every node of a 9 × 9 × 9 grid."""
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 9)] * 3)
    return torch.stack([torch.cdist(grid, xyz).amin(1) for xyz in sample(clouds, 256)[..., :3]])


def nearest_shape(clouds: Sequence[Cloud], known: Sequence[Shape]) -> list[list[Box]]:
    """For each cloud, the true boxes of the known shape that is most like it."""
    nearest = torch.cdist(_distance_fields(clouds), _distance_fields([shape.cloud for shape in known])).argmin(1)
    return [part_boxes(known[i]) for i in nearest.tolist()]


def clustered(cloud: Cloud, parts: int, seed: int = 0) -> list[Box]:
    """Boxes around k-means clusters of position and normal. It is told how many parts there are."""
    xyz = cloud.unit()
    features = np.hstack([xyz, 0.2 * np.abs(cloud.normals_at(np.arange(len(cloud))))])
    labels = KMeans(min(parts, len(cloud)), n_init=1, random_state=seed).fit_predict(features)
    return [Box.around(quantise(xyz[labels == label])) for label in np.unique(labels)]
