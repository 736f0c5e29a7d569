"""Attention maps, averaged over heads, of some layers only. Every other layer keeps its fused attention."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from iclr26lib.errors import InputError
from iclr26lib.models.encoded import Encoded
from iclr26lib.models.llava import Llava

Edit = Callable[[int, Tensor], Tensor]  # from a layer and its weights (chats, heads, tokens, tokens) to new ones
NAME = "compodistill"
_watched: ContextVar[tuple[Sequence[int], list[Tensor], Edit | None]] = ContextVar("watched")


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this with the queries and keys as they are after RoPE, (chats, heads, tokens, width)."""
    layers, maps, edit = _watched.get()
    if module.layer_idx not in layers:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    chats, heads, tokens, width = query.shape
    visible = query.new_ones(tokens, tokens, dtype=torch.bool).tril() if attention_mask is None else attention_mask
    grouped = (query * options["scaling"]).reshape(chats, key.shape[1], -1, width)  # heads that share their keys
    scores = (grouped @ key.mT).view(chats, heads, tokens, tokens) + torch.where(visible, 0, -torch.inf).to(query)
    weights = scores.softmax(3)
    weights = edit(module.layer_idx, weights).to(query) if edit else weights
    maps.append(weights.mean(1).float())
    output = weights.view(chats, key.shape[1], -1, tokens) @ value
    return output.view(chats, heads, tokens, -1).transpose(1, 2), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, sdpa_mask)


@contextmanager
def _watching(model: Llava, layers: Sequence[int], edit: Edit | None) -> Iterator[list[Tensor]]:
    config, maps = model.lm.config, list[Tensor]()
    before, token = config._attn_implementation, _watched.set((layers, maps, edit))
    try:
        config._attn_implementation = NAME
        yield maps
    finally:
        config._attn_implementation = before
        _watched.reset(token)


def look(model: Llava, chats: Encoded, layers: Sequence[int], edit: Edit | None = None) -> tuple[Tensor, Tensor]:
    """One pass: the logits that predict the answers, and the maps A of `layers`, (chats, layers, tokens, tokens)."""
    if not len(layers) or list(layers) != sorted(set(layers) & set(range(model.depth))):
        raise InputError(f"layers must be one or more of 0 to {model.depth - 1}, in rising order; got {list(layers)}")
    with _watching(model, layers, edit) as maps:
        return model(chats), torch.stack(maps, 1)
