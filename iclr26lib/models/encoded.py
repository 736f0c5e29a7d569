"""Chats about pictures as tensors: token ids, the role of each token, and what a frozen vision tower saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePath

import numpy as np
import torch
from torch import Tensor

from iclr26lib.data.chats import Chat, Picture
from iclr26lib.errors import InputError

PADDING, TEMPLATE, IMAGE, QUESTION, ANSWER = range(5)


@dataclass(frozen=True, eq=False)
class Encoded:
    """Chats, padded on the right. Each picture's features are kept once, however many chats are about it."""

    ids: Tensor  # (chats, tokens)
    roles: Tensor  # (chats, tokens)
    picture: Tensor  # (chats,): a row of `features`, or -1 for a chat with no picture
    features: Tensor  # (pictures, image tokens, width)
    tower: str = ""  # a fingerprint of the tower that made them, if it is known

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Tensor | slice | list[int] | int) -> "Encoded":
        """Some chats, with no more padding than they need."""
        rows = [rows] if isinstance(rows, int) else rows
        roles = self.roles[rows]
        longest = int((roles != PADDING).any(0).sum())
        return Encoded(self.ids[rows, :longest], roles[:, :longest], self.picture[rows], self.features, self.tower)

    def same_as(self, other: "Encoded") -> bool:
        """Whether they are the same words about the same pictures."""
        pairs = (self.ids, other.ids), (self.roles, other.roles), (self.picture, other.picture)
        return self is other or all(torch.equal(a, b) for a, b in (*pairs, (self.features, other.features)))

    def seen(self) -> Tensor:
        """Each chat's features, (chats, image tokens, width). They are zero where there is no picture."""
        return self.features[self.picture] * (self.picture >= 0)[:, None, None]

    def with_other_pictures(self) -> "Encoded":
        """The same words, each about the next picture in turn: a control."""
        return replace(self, picture=torch.where(self.picture >= 0, (self.picture + 1) % len(self.features), -1))

    def parts(self, tokens: int = 4096) -> list["Encoded"]:
        """The chats in order, in batches of about so many tokens."""
        size = max(1, tokens // self.ids.shape[1])
        return [self[start : start + size] for start in range(0, len(self), size)]


@dataclass(frozen=True)
class Layout:
    """A model's chat template, as the token ids around the texts."""

    opening: Sequence[int]  # of a chat with a picture. It holds `image_id` once for each image token.
    plain_opening: Sequence[int]
    image_id: int
    before_answer: Sequence[int] = ()
    end: Sequence[int] = ()  # part of an answer, so that the model learns to stop
    before_question: Sequence[int] = ()


@dataclass(frozen=True)
class Encoder:
    """All that is frozen in front of a model: its vision tower, its tokenizer and its template."""

    see: Callable[[list[Picture]], Tensor]  # (pictures, image tokens, width)
    spell: Callable[[str, str], list[int]]  # a text's ids, given its place: "opening", "plain", "question" or "answer"
    read: Callable[[list[int]], str]
    layout: Layout
    tower: str = ""

    def __call__(self, chats: Sequence[Chat]) -> Encoded:
        if isinstance(chats, Chat) or not len(chats) or not all(isinstance(chat, Chat) for chat in chats):
            raise InputError("Expected a list of one or more Chat")
        layout, spell, rows = self.layout, cache(self.spell), []
        for chat in chats:
            pieces: list[tuple[Sequence[int], int]] = []
            place, before = ("plain", layout.plain_opening) if chat.picture is None else ("opening", layout.opening)
            for question, answer in chat.turns:
                pieces += [(before, TEMPLATE), (spell(question, place), QUESTION), (layout.before_answer, TEMPLATE)]
                pieces += [([*spell(answer, "answer"), *layout.end] if answer else (), ANSWER)]
                place, before = "question", layout.before_question
            rows.append(([i for ids, _ in pieces for i in ids], [role for ids, role in pieces for _ in ids]))
        table = np.zeros((2, len(rows), max(len(ids) for ids, _ in rows)), np.int64)
        for row, pair in enumerate(rows):
            table[:, row, : len(pair[0])] = pair
        ids, roles = torch.from_numpy(table)
        roles[(ids == layout.image_id) & (roles == TEMPLATE)] = IMAGE
        keys = [chat.picture if isinstance(chat.picture, str | PurePath) else id(chat.picture) for chat in chats]
        pictures = {key: chat.picture for key, chat in zip(keys, chats, strict=True) if chat.picture is not None}
        row_of = {key: row for row, key in enumerate(pictures)}
        features = self.see(list(pictures.values())) if pictures else self.see([torch.zeros(3, 24, 24)])
        if (slots := list(layout.opening).count(layout.image_id)) != features.shape[1]:
            raise InputError(f"The model's processor leaves {slots} places for {features.shape[1]} image tokens")
        picture = torch.tensor([row_of.get(key, -1) for key in keys])
        return Encoded(ids.masked_fill(roles == IMAGE, 0), roles, picture, features, self.tower)
