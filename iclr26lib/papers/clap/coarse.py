"""Round 2, for a CPU: from three views, find the objects, then the step to do now, and then its keypoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from iclr26lib.conventions import evaluating, seeded
from iclr26lib.data.demonstrations import Demo
from iclr26lib.errors import InputError
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.clap.planning import Plan
from iclr26lib.papers.clap.views import Cube, render
from iclr26lib.papers.clap.words import Lexicon, Reader, mlp

SPREAD, REACH = 0.03, 0.12  # in the cube's units: of a good vote, and of the votes that are averaged


class Decision(NamedTuple):
    """In the cube's units."""

    objects: Tensor  # (1 + things, 3): the gripper, and then what the planner looked for
    step: int
    keypoint: Tensor  # (3,)


def tokens(clouds: Sequence[Tensor], size: int) -> list[Tensor]:
    """A token for each pixel that shows something: its x, y and z, its view, and the 3 × 3 pixels about it."""
    views = render(clouds, size)
    n, view, i, j = views[..., 7].nonzero().T
    here, around = (
        views[n, view, i, j],
        F.pad(views, (0, 0, 1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)[n, view, i, j].flatten(2),
    )
    seen, z = around[:, 7:], here[:, 5:6] * torch.tensor([3.0, 6.0, 12.0])
    relief = (around[:, 3:6] - here[:, 3:6, None]).mul(size / 4).clamp(-1, 1) * seen
    patch = torch.cat([(around[:, :3] - 0.5) * seen, relief, seen - 0.5], 1).flatten(1)
    parts = [here[:, 3:6], 8 * here[:, :3] - 4, F.one_hot(view, 3), z.sin(), z.cos(), patch]
    return list(torch.cat(parts, 1).split(n.bincount(minlength=len(clouds)).tolist()))


def consensus(logp: Tensor, votes: Tensor) -> Tensor:
    """The mean of the votes near the likeliest one, for (n, queries, tokens) and (n, tokens, 3)."""
    best = votes.take_along_dim(logp.argmax(2)[..., None], 1)
    return logp.masked_fill(torch.cdist(best, votes) > REACH, -torch.inf).softmax(2) @ votes


def vote_loss(logp: Tensor, votes: Tensor, found: Tensor, target: Tensor) -> Tensor:
    """-log Σ p(token) exp(-‖its vote - target‖ / σ), and the error of what was `found`. NaN targets are skipped."""
    known, target = ~target[..., 0].isnan(), target.nan_to_num()
    each = (found - target).norm(dim=2) / SPREAD / 4 - (logp - torch.cdist(target, votes) / SPREAD).logsumexp(2)
    return (each * known).sum() / known.sum().clamp(min=1)


class Locator(nn.Module):
    """Each token votes for the middle of what it shows, and a sentence chooses whose votes count.

    Without `memory` it is not told the last step. `ordered` is for sentences that name more than one thing.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        size: int = 32,
        width: int = 64,
        memory: bool = True,
        ordered: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.size, self.memory = size, memory
        with seeded(seed):
            self.reader, self.hand = Reader(lexicon, width, ordered), nn.Parameter(0.1 * torch.randn(width))
            self.see, self.query = mlp(75, width, width + 3), nn.Linear(width, width)
            self.reach, self.state = mlp(width, width, 3), mlp(width + 5, width, 16)
            self.verb = Reader(lexicon, width, ordered)  # apart from `reader`, so that it can learn to ignore colours
            self.since, self.head = nn.Embedding(5, 16), mlp(48, width, 1)

    def forward(self, seen: Sequence[Tensor], plans: Sequence[Plan], last: Tensor) -> tuple[Tensor, ...]:
        """For the gripper and each step's object, the tokens' log-probabilities and the place. Also the votes, each
        step's logit, and the way from each step's object to its keypoint."""
        device, counts = self.hand.device, [len(one) for one in seen]
        flat, real = torch.cat(list(seen)).to(device), torch.arange(max(counts)) < torch.tensor(counts)[:, None]
        offsets, keys = self.see(flat[:, 3:]).tensor_split([3], 1)
        votes, keys = (
            x.new_zeros(*real.shape, x.shape[1]).index_put((real,), x) for x in (flat[:, :3] + 0.1 * offsets, keys)
        )
        floor = torch.stack([one[:, 2].min() for one in seen]).to(device)
        k, lengths = torch.arange(max(map(len, plans)), device=device), last.new_tensor([len(plan) for plan in plans])
        sentences = [plan[min(i, len(plan) - 1)] for plan in plans for i in range(len(k))]
        text, doing = (reader(sentences).unflatten(0, (len(plans), -1)) for reader in (self.reader, self.verb))

        # 1. Where are the gripper and the objects?
        queries = torch.cat([self.hand.expand(len(text), 1, -1), self.query(text)], 1)
        logp = (queries @ keys.mT / 2).masked_fill(~real[:, None].to(device), -1e4).log_softmax(2)
        places = consensus(logp, votes)
        hand, objects = places[:, :1].detach(), places[:, 1:].detach()

        # 2. Where does each step take the gripper, from its object?
        reach = 0.2 * self.reach(doing)

        # 3. Which step is due? Each sees how it and the one before it stand, and how far it is from the last one.
        # It is not shown the words, so what it learns of finishing one kind of step serves for the others.
        gaps = 10 * torch.stack([hand - objects, hand - objects - reach.detach()], 2).norm(dim=3)
        closeness, grip = (-gaps[..., None] * gaps.new_tensor([0.5, 2])).exp().flatten(2), logp[:, :1].exp() @ keys
        lifted = 5 * (objects[..., 2:] - floor[:, None, None]) * closeness[..., 1:2]  # of a thing in the hand
        state = self.state(torch.cat([0.2 * grip.expand_as(text), 4 * closeness - 2, lifted], 2))
        since = (k - last[:, None]).clamp(-1, 2) + 1 if self.memory else torch.full_like(k, 4).expand(len(text), -1)
        logits = self.head(torch.cat([state, F.pad(state, (0, 0, 1, 0))[:, :-1], self.since(since)], 2))[..., 0]
        return logp, places, votes, logits.masked_fill(k >= lengths[:, None], -1e4), reach

    def decide(self, clouds: Sequence[Tensor], plans: Sequence[Plan], last: Sequence[int]) -> list[Decision | None]:
        with evaluating(self):
            _, places, _, logits, reach = self(
                tokens(clouds, self.size), plans, torch.tensor(last, device=self.hand.device)
            )
        rows = zip(places.cpu(), logits.argmax(1).tolist(), reach.cpu(), plans, strict=True)
        return [Decision(at[: 1 + len(plan)], k, at[1 + k] + way[k]) for at, k, way, plan in rows]

    def fit(self, demos: Sequence[Demo], cube: Cube, phase: Phase, objects: bool = True) -> Tensor:
        """Learn the whole chain, or with `objects=False`, the steps and keypoints alone. Returns each update's loss."""
        pairs = [(demo.plan, frame) for demo in demos for frame in demo.frames]
        if not any(frame.step >= 0 for _, frame in pairs):
            raise InputError("Training needs one or more demonstrations with an action")
        seen = [
            one
            for i in range(0, len(pairs), 256)
            for one in tokens([cube.points(f.cloud) for _, f in pairs[i : i + 256]], self.size)
        ]
        device, frames = self.hand.device, [frame for _, frame in pairs]
        truth = pad_sequence([cube.target([f.gripper, *f.objects]) for f in frames], True, torch.nan).to(device)
        truth[:, 1:] += 0 if objects else torch.nan
        keypoints = cube.target([np.full(3, np.nan) if f.action is None else f.action[:3] for f in frames]).to(device)
        last, step = torch.tensor([(frame.last, frame.step) for frame in frames], device=device).T

        def loss(rows: Tensor) -> Tensor:
            chosen, due = rows.tolist(), step[rows]
            logp, places, votes, logits, reach = self(
                [seen[i] for i in chosen], [pairs[i][0] for i in chosen], last[rows]
            )
            at = torch.arange(len(rows), device=device)[:, None], due.clamp(min=0)[:, None]
            implied = keypoints[rows, None] - reach[at]  # where the object must be, for this keypoint to come out
            return (
                vote_loss(logp, votes, places, truth[rows, : places.shape[1]])
                + F.cross_entropy(logits, due, ignore_index=-1, reduction="sum") / len(rows)
                + vote_loss(logp[:, 1:][at], votes, places[:, 1:][at], implied)
            )

        return train(self, self.parameters(), loss, len(pairs), phase)
