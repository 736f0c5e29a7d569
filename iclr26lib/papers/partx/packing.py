"""Many tasks behind one cloud's tokens, in one row. Each restarts its positions, and cannot see the others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from iclr26lib.models.scoring import check_fits
from iclr26lib.papers.partx.model import PREFIX, UNUSED, PartModel


def pack(
    model: PartModel, prefix: Tensor, rows: Sequence[Sequence[Sequence[int]]]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each cloud's sequences of ids: the embeddings (clouds, tokens, width), and the ids, positions and owners."""
    start = prefix.shape[1]
    check_fits(model.lm, [start + len(ids) for row in rows for ids in row])
    table = np.zeros((3, len(rows), start + max(sum(map(len, row)) for row in rows)), np.int64)
    table[1, :, :start], table[2, :, :start], table[2, :, start:] = np.arange(start), PREFIX, UNUSED
    for i, row in enumerate(rows):
        flat = [(token, start + place, owner) for owner, ids in enumerate(row) for place, token in enumerate(ids)]
        table[:, i, start : start + len(flat)] = np.array(flat).T
    ids, positions, owners = torch.from_numpy(table).to(prefix.device)
    return torch.cat([prefix, model.embed(ids[:, start:])], 1), ids, positions, owners
