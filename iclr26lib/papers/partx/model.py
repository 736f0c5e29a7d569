"""The model: point encoders in front of a causal language model that has 136 more tokens."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iclr26lib.errors import InputError
from iclr26lib.models.control_tokens import control_tokens, text_ids
from iclr26lib.models.llava import DECODERS
from iclr26lib.papers.partx.boxes import BINS
from iclr26lib.papers.partx.encoder import PointEncoder, fourier
from iclr26lib.papers.partx.grammar import KINDS, NEW_TOKENS, TAGS
from iclr26lib.papers.partx.program import SPACE, Program, Token, from_tokens

PREFIX, UNUSED = -1, -2  # the owner of a token that every task may see, and of padding


class PartModel(nn.Module):
    """Its ids are the tokenizer's, and then `NEW_TOKENS`. The tokenizer lacks those, so no text can spell one."""

    encoders: Any  # a ModuleList of PointEncoder
    loudness: Tensor

    def __init__(self, encoders: Sequence[PointEncoder], lm: Any, tokenizer: Any) -> None:
        super().__init__()
        config, self.words, self.end = lm.config, len(tokenizer), tokenizer.eos_token_id
        if (
            config.model_type not in DECODERS
            or config._attn_implementation != "sdpa"
            or getattr(config, "sliding_window", None)
        ):
            raise InputError(
                f"This {config.model_type!r} decoder is not supported. "
                f"Use one of {DECODERS}, with SDPA and no sliding window."
            )
        self.encoders, self.lm, self.tokenizer = nn.ModuleList(encoders), lm, tokenizer
        self.projections = nn.ModuleList(nn.Linear(encoder.width, config.hidden_size) for encoder in encoders)
        old = lm.get_input_embeddings().weight.detach()[: self.words].float()
        self.register_buffer("loudness", old.std(0).mean().cpu())  # whatever is new is scaled to the old words
        # The new rows are a parameter of their own, so the old ones can stay frozen. A bin's row begins as a
        # smooth function of its position, so that neighbouring bins start alike.
        waves = fourier(torch.linspace(-1, 1, BINS)[:, None] * 1.5, 6)
        rows = torch.cat(
            [waves @ torch.randn(13, config.hidden_size) / 6**0.5, torch.randn(len(TAGS), config.hidden_size)]
        )
        self.new_rows = nn.Parameter(rows + old.mean(0).cpu() / self.loudness)
        self.to(lm.device)

    @property
    def points(self) -> int:
        return max(encoder.points for encoder in self.encoders)

    def prefix(self, encoded: Sequence[Tensor]) -> Tensor:
        """The encoders' outputs as the decoder's first tokens, (clouds, tokens, width)."""
        return (
            2 * self.loudness * torch.cat([project(z) for project, z in zip(self.projections, encoded, strict=True)], 1)
        )

    def embed(self, ids: Tensor) -> Tensor:
        old = self.lm.get_input_embeddings()(ids.clamp(max=self.words - 1))
        new = F.embedding((ids - self.words).clamp(min=0), self.loudness * self.new_rows)
        return torch.where((ids >= self.words)[..., None], new, old)

    def logits(self, hidden: Tensor) -> Tensor:
        """The new rows serve as outputs too."""
        old = self.lm.get_output_embeddings()(hidden)[..., : self.words]
        return torch.cat([old.float(), F.linear(hidden.float(), self.loudness * self.new_rows)], -1)

    def read(self, x: Tensor, positions: Tensor, owners: Tensor, **cache: Any) -> Tensor:
        """The last layer for `x`, the last tokens of `owners`. Each sees the prefix, and its own task so far."""
        place = torch.arange(owners.shape[1], device=owners.device)
        own = (owners[:, -x.shape[1] :, None] == owners[:, None]) | (owners[:, None] == PREFIX)
        visible = own & (place <= place[-x.shape[1] :, None])
        inputs = {"inputs_embeds": x.to(self.lm.dtype), "position_ids": positions, "attention_mask": visible[:, None]}
        return self.lm.base_model(**inputs, **cache or {"use_cache": False}).last_hidden_state

    def spell(self, programs: Sequence[Program]) -> list[list[int]]:
        """Each program's ids, and then the end token, which closes a prompt as it does an answer."""
        words = cache(lambda text: text_ids(self.tokenizer, " " + text, opening=False))
        return [
            [
                i
                for token in program.tokens()
                for i in (words(token) if isinstance(token, str) else [self.words + token])
            ]
            + [self.end]
            for program in programs
        ]

    def unspell(self, ids: Sequence[int]) -> Program:
        tokens: list[Token] = []
        for is_text, group in groupby(ids, lambda i: i < self.words):
            run = list(group)
            tokens += [self.tokenizer.decode(run)] if is_text else [i - self.words for i in run]
        return from_tokens(tokens)

    @cached_property
    def kinds(self) -> Tensor:
        """Each id's place in the grammar's `KINDS`."""
        controls, texts = control_tokens(self.tokenizer), self.tokenizer.batch_decode([[i] for i in range(self.words)])
        kinds = [
            "nothing" if i in controls else "text" if text.strip(SPACE) else "a space" for i, text in enumerate(texts)
        ]
        kinds[self.end] = "the end"
        return torch.tensor([KINDS.index(kind) for kind in kinds + [t if t in TAGS else KINDS[0] for t in NEW_TOKENS]])
