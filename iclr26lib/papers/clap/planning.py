"""Round 1, for a CPU: a small decoder that turns a task into steps, one whole sentence at a time."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from iclr26lib.conventions import evaluating, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.clap.words import Lexicon, mlp, scan, words_of

Plan = tuple[str, ...]
MOST_STEPS = 25  # as in GemBench
RECENT = 6  # steps whose words it can repeat


class Decomposer(nn.Module):
    """It chooses among the steps that occur in `plans`. A step scores by its words: those that the network
    asks for, those that it copies from the task, and those that it repeats from a recent step."""

    bags: Tensor  # (steps + 1, words): the words of each step. Row 0 starts a plan and ends it.

    def __init__(self, lexicon: Lexicon, plans: Sequence[tuple[str, Plan]], width: int = 64, seed: int = 0) -> None:
        super().__init__()
        if not plans or not all(0 < len(plan) <= MOST_STEPS for _, plan in plans):
            raise InputError(f"Expected one or more tasks, each with from 1 to {MOST_STEPS} steps")
        self.lexicon, self.steps = lexicon, ["", *sorted({step for _, plan in plans for step in plan})]
        words = [[""], *map(words_of, self.steps[1:])]
        self.words = {word: i for i, word in enumerate(sorted({word for step in words for word in step}))}
        self.register_buffer("bags", torch.tensor([[float(word in step) for word in self.words] for step in words]))
        with seeded(seed):
            self.onward, self.back = (nn.GRUCell(lexicon.width, width // 2) for _ in range(2))
            self.said, self.write = nn.Linear(len(self.words), width), nn.GRUCell(2 * width, width)
            self.look, self.head = nn.Linear(width, width), mlp(2 * width, width, 1 + RECENT + len(self.words))

    def forward(self, tasks: Sequence[str], before: Tensor, blank: float = 0.0) -> Tensor:
        """The logits of the step after each of `before`, (tasks, steps so far, choices)."""
        vectors, real = (one.to(self.bags.device) for one in self.lexicon(tasks))
        if blank:  # swap some words for noise, so that a word that is new does not throw it
            vectors = vectors.where(torch.rand_like(vectors[..., :1]) > blank, 0.5 * torch.randn_like(vectors))
        memory = torch.cat([scan(self.onward, vectors), scan(self.back, vectors.flip(1), real.flip(1)).flip(1)], 2)
        gist = memory.masked_fill(~real[..., None], -1).amax(1, keepdim=True).expand(-1, before.shape[1], -1)
        ids = pad_sequence([torch.tensor([self.words.get(w, 0) for w in words_of(task)]) for task in tasks], True).to(
            before
        )
        h = scan(self.write, torch.cat([self.said(self.bags[before]), gist], 2))
        attention = (self.look(h) @ memory.mT).masked_fill(~real[:, None], -torch.inf).softmax(2)
        gain, again, scores = self.head(torch.cat([h, attention @ memory], 2)).tensor_split([1, 1 + RECENT], 2)
        recent = F.pad(self.bags[before], (0, 0, RECENT - 1, 0)).unfold(1, RECENT, 1)  # (tasks, steps, words, RECENT)
        scores = scores + (recent * again[:, :, None]).sum(3)
        copied = (10 + gain) * attention * (ids > 0)[:, None]
        return scores.scatter_add(2, ids[:, None].expand_as(copied), copied) @ self.bags.T

    def fit(self, plans: Sequence[tuple[str, Plan]], phase: Phase, blank: float = 0.1) -> Tensor:
        """Next-step cross-entropy. Returns each update's loss."""
        number = {step: i for i, step in enumerate(self.steps)}
        if strange := {step for _, plan in plans for step in plan} - number.keys():
            raise InputError(f"The step {min(strange)!r} was not in the plans that this decomposer was made with")
        targets = [torch.tensor([0, *(number[step] for step in plan), 0]) for _, plan in plans]

        def loss(rows: Tensor) -> Tensor:
            ids = pad_sequence([targets[row] for row in rows.tolist()], True, -100).to(self.bags.device)
            logits = self([plans[row][0] for row in rows.tolist()], ids[:, :-1].clamp(min=0), blank)
            return F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

        return train(self, self.parameters(), loss, len(plans), phase)

    def plan(self, tasks: Sequence[str]) -> list[Plan]:
        ids = torch.zeros(len(tasks), 1, dtype=torch.long, device=self.bags.device)
        with evaluating(self):
            while ids.shape[1] <= MOST_STEPS and not (ids[:, 1:] == 0).any(1).all():
                ids = torch.cat([ids, self(tasks, ids)[:, -1:].argmax(2)], 1)
        return [tuple(self.steps[i] for i in row[: [*row, 0].index(0)]) for row in ids[:, 1:].tolist()]
