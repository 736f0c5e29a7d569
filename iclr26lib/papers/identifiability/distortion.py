"""How far a decoder is from preserving distances."""

import torch
from torch import Tensor, nn
from torch.func import jacfwd, vmap

from iclr26lib.conventions import Array, evaluating
from iclr26lib.errors import InputError
from iclr26lib.papers.identifiability.inputs import as_latents


def bilipschitz(decoder: nn.Module, latents: Array, batch_size: int = 64) -> Tensor:
    """L at each of `latents` (n, d): near it, the decoder stretches or shrinks no direction by more than 1 + L."""
    z = as_latents(latents, "latents", fewest=1)
    z = z.to(next(decoder.parameters(), z))
    jacobian = vmap(jacfwd(lambda point: decoder(point[None]).flatten()))  # (n, outputs, d)
    with evaluating(decoder):
        stretches = torch.cat([torch.linalg.svdvals(jacobian(part)) for part in z.split(batch_size)])
    if stretches.shape[1] < z.shape[1]:
        raise InputError("The decoder has fewer outputs than inputs, so it flattens some direction entirely")
    return torch.maximum(stretches[:, 0], 1 / stretches[:, -1]) - 1
