"""Similarities that need no diffusion model, and the correlation that all are judged by."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from iclr26lib.conventions import Array, as_tensor, evaluating, pick_device
from iclr26lib.errors import InputError


def spearman(similarity: Array, scores: Array) -> float:
    """The correlation of the ranks. 0 if either list is all ties."""
    a, b = (as_tensor(values, "A list to correlate").detach().cpu().numpy() for values in (similarity, scores))
    if a.ndim != 1 or a.shape != b.shape or len(a) < 2:
        raise InputError(f"A correlation needs two lists of one length, got the shapes {a.shape} and {b.shape}")
    return float(np.corrcoef(rankdata(a), rankdata(b))[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def word_overlap(pairs: Sequence[tuple[str, str]]) -> Tensor:
    """The words that two texts share, as a share of the words that either has."""
    sets = [[set(re.findall(r"\w+(?:-\w+)*", text.lower())) for text in pair] for pair in pairs]
    return torch.tensor([len(a & b) / max(1, len(a | b)) for a, b in sets])


def sentence_embeddings(texts: Sequence[str], model: str | Path, device: str | torch.device = "auto") -> Tensor:
    """Unit vectors (n, d): the mean of an encoder's last hidden states, as sentence-transformers pools them."""
    from transformers import AutoModel

    from iclr26lib.models.hub import load_whole
    from iclr26lib.models.language import load_tokenizer

    tokenizer, encoder = load_tokenizer(model), load_whole(AutoModel, model).to(pick_device(device))
    order, vectors = sorted(range(len(texts)), key=lambda i: len(texts[i])), []
    with evaluating(encoder):
        for start in range(0, len(order), 64):
            batch = [texts[i] for i in order[start : start + 64]]
            inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(encoder.device)
            vectors.append((encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1).cpu())
    return torch.nn.functional.normalize(torch.cat(vectors), dim=1)[torch.tensor(order).argsort()]
