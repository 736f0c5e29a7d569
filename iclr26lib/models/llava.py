"""A model shaped like LLaVA: an adapter turns a frozen tower's features into tokens for a causal language model."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import DynamicCache

from iclr26lib.conventions import check_counts, evaluating
from iclr26lib.errors import InputError
from iclr26lib.models.encoded import ANSWER, IMAGE, PADDING, Encoded
from iclr26lib.models.language import caching
from iclr26lib.models.scoring import check_fits, checked
from iclr26lib.models.training import Phase, train

# Their logits are a plain linear map of the last layer, and their attention is a plain softmax. Each is tested.
DECODERS = ("llama", "mistral", "qwen2", "qwen3", "phi", "gpt_neox")


class Llava(nn.Module):
    """`lm` is a transformers causal model.

    If they are known, `tokens` spells out its vocabulary, `end` is the ids that close an answer, and `tower` is a
    fingerprint of the vision tower whose features the adapter expects.
    """

    def __init__(
        self, adapter: nn.Module, lm: Any, tokens: tuple[str, ...] = (), end: Sequence[int] = (), tower: str = ""
    ) -> None:
        super().__init__()
        if lm.config.model_type not in DECODERS:
            raise InputError(f"A {lm.config.model_type!r} language model is not supported. These are: {DECODERS}")
        self.adapter, self.lm, self.tokens, self.tower = adapter, lm, tokens, tower
        own = lm.generation_config.eos_token_id
        self.end = list(end) or np.atleast_1d([] if own is None else own).tolist()

    @property
    def depth(self) -> int:
        return int(self.lm.config.num_hidden_layers)

    def embed(self, chats: Encoded) -> Tensor:
        """The language model's input, (chats, tokens, width), with the adapter's output at the image positions."""
        device, words = self.lm.device, self.lm.get_input_embeddings()
        first = next(layer for layer in self.adapter.modules() if isinstance(layer, nn.Linear))
        if chats.features.shape[2] != first.in_features or chats.ids.max() >= words.num_embeddings:
            raise InputError("These chats were encoded for another model: its features or its tokens do not fit")
        if self.tower and chats.tower and self.tower != chats.tower:
            raise InputError(
                "These chats were encoded by another vision tower. Two models must share one, or an adapter."
            )
        check_fits(self.lm, [chats.ids.shape[1]])
        x = words(chats.ids.to(device))
        image = self.adapter(chats.seen().to(first.weight)).to(x.dtype)
        return x.masked_scatter((chats.roles == IMAGE).to(device)[..., None], image[chats.picture >= 0])

    def forward(self, chats: Encoded, at: Tensor | None = None) -> Tensor:
        """Logits, (positions, vocabulary), where `at` is true: by default, just before each token of an answer."""
        at = (chats.roles == ANSWER).roll(-1, 1) if at is None else at
        # No mask is needed: the padding is on the right, where a causal model's real tokens cannot see it.
        hidden = self.lm.base_model(inputs_embeds=self.embed(chats), use_cache=False).last_hidden_state
        return self.lm.get_output_embeddings()(hidden[at.to(hidden.device)]).float()


def check_chats(model: Llava, chats: Encoded) -> None:
    """Find a chat that is too long, or has no answer, before any work is done."""
    check_fits(model.lm, [chats.ids.shape[1]])
    if not (answered := (chats.roles == ANSWER).any(1)).all():
        raise InputError(f"Chat {answered.byte().argmin()} has no answer to learn from, or to be scored on")


def answer_loss(logits: Tensor, chats: Encoded, reduction: str = "mean") -> Tensor:
    """The cross-entropy of the answers' tokens, given the logits that predict them."""
    return F.cross_entropy(logits, chats.ids[chats.roles == ANSWER].to(logits.device), reduction=reduction)


def loss_of(model: Llava, chats: Encoded) -> Tensor:
    """L_LM, the mean cross-entropy of these chats' answers."""
    return answer_loss(model(chats), chats)


def fit(model: Llava, chats: Encoded, phase: Phase, after_step: Callable[[int], None] = lambda step: None) -> Tensor:
    """Train every weight that is not frozen to give the answers. Returns each step's loss."""
    check_chats(model, chats)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return train(model, weights, lambda rows: loss_of(model, chats[rows]), len(chats), phase, after_step)


def grade(logits: Tensor, chats: Encoded) -> Tensor:
    """For each chat, the log-probability of its answers, and 1 if greedy decoding would give them: (chats, 2)."""
    rows, _ = (chats.roles == ANSWER).nonzero(as_tuple=True)
    wrong = logits.argmax(1).cpu() != chats.ids[chats.roles == ANSWER]
    logp = torch.zeros(len(chats)).index_add(0, rows, -answer_loss(logits, chats, "none").cpu())
    return torch.stack([logp, rows[wrong].bincount(minlength=len(chats)) == 0], 1)


def graded(model: Llava, chats: Encoded) -> Tensor:
    """`grade` for any number of chats, without gradients."""
    check_chats(model, chats)
    with evaluating(model):
        return torch.cat([grade(checked(model.lm, model(part)), part) for part in chats.parts()])


def reply(model: Llava, chats: Encoded, max_new_tokens: int) -> list[list[int]]:
    """One batch's greedy answers to each chat's last question, up to the end token. Given answers are not read."""
    check_counts(max_new_tokens=max_new_tokens)
    place = torch.arange(chats.ids.shape[1])
    lengths = (place * ((chats.roles != ANSWER) & (chats.roles != PADDING))).amax(1) + 1
    check_fits(model.lm, [int(lengths.max()) + max_new_tokens])
    source = (place[: lengths.max()] - lengths.max() + lengths[:, None]).to(model.lm.device)  # padded on the left
    mask, cache, written = source >= 0, caching(model.lm, DynamicCache()), source[:, :0]
    with evaluating(model):  # not `generate`, which would apply a checkpoint's penalties and bans
        x = model.embed(chats).take_along_dim(source.clamp(min=0)[..., None], 1)
        for step in range(max_new_tokens):
            positions = source[:, -1:] + step if step else source.clamp(min=0)
            inputs = {"inputs_embeds": x, "attention_mask": mask, "position_ids": positions}
            hidden = model.lm.base_model(**inputs, **cache).last_hidden_state[:, -1]
            ids = checked(model.lm, model.lm.get_output_embeddings()(hidden)).argmax(1, True)
            written = torch.cat([written, ids], 1)
            if torch.isin(written, written.new_tensor(model.end)).any(1).all():
                break
            x, mask = model.lm.get_input_embeddings()(ids), F.pad(mask, (0, 1), value=True)
    return [list(takewhile(lambda token: token not in model.end, row)) for row in written.tolist()]
