"""MAC's seven networks, and the two things that it does with them: choose a chunk, and imagine."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from iclr26lib.conventions import Array, as_tensor, check_counts, generator, seeded
from iclr26lib.data.episodes import Episodes
from iclr26lib.errors import InputError
from iclr26lib.papers.mac.chunks import Chunks
from iclr26lib.papers.mac.networks import MLP, Features

FLOW_STEPS = 10


@dataclass(frozen=True, eq=False)
class Dream:
    """H imagined chunks from each start."""

    states: Tensor  # (H + 1, starts, state)
    chunks: Tensor  # (H, starts, n × action)
    rewards: Tensor  # (H, starts)
    masks: Tensor  # (H, starts): 0 for a chunk that is judged to reach the goal


class MAC(nn.Module):
    """An untrained agent, with the sizes and scales of `episodes`. The defaults are the paper's.

    `model_depth` is for the dynamics alone, which runs once for every N runs of the policy and the critic.
    A chunk reaches a goal if it holds the goal's own row, as in the paper, or passes within `near` of it.
    With `relative`, the direction to the goal is an input too.
    """

    stride: Tensor  # how far each coordinate typically moves in a chunk
    worth: Tensor  # the largest reward of a chunk. Networks work in these units, so that their outputs are near 1.

    def __init__(
        self,
        episodes: Episodes,
        chunk: int = 10,
        gamma: float = 0.999,
        width: int = 1024,
        depth: int = 4,
        frequencies: Sequence[float] = (),
        model_depth: int | None = None,
        near: float = 0.0,
        relative: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_counts(chunk=chunk, width=width, depth=depth, model_depth=model_depth or depth)
        if not (0 < gamma < 1 and near >= 0):
            raise InputError(f"gamma must be between 0 and 1, and near from 0; got {gamma} and {near}")
        states, t, self.has_goals = episodes.observations, episodes.starts(chunk), episodes.rewards is None
        self.chunk, self.gamma, self.discount = chunk, gamma, gamma**chunk  # n, γ and Γ
        self.near = near
        self.see, self.aim = Features(states, frequencies), Features(episodes.goals, frequencies)
        self.register_buffer("stride", (states[t + chunk] - states[t]).square().mean(0).sqrt() + 1e-6)
        self.register_buffer(
            "worth", torch.ones(()) if episodes.rewards is None else episodes.rewards.abs().max() + 1e-6
        )
        if relative and not (self.has_goals and torch.equal(episodes.goals, states)):
            raise InputError("relative needs goals that are whole observations")
        self.relative = relative
        context = self.see.width + self.aim.width * self.has_goals + states.shape[1] * self.relative
        self.size = chunk * episodes.actions.shape[1]
        with seeded(seed):
            self.dynamics = MLP(self.see.width, self.size, states.shape[1], width, model_depth or depth)
            self.judge = MLP(context, self.size, 1, width, depth)  # of success with goals, and else of reward
            self.flow = MLP(context, self.size + 1, self.size, width, depth)
            self.policy: nn.Module = MLP(context, self.size, self.size, width, depth)
            self.critic, self.value = MLP(context, self.size, 1, width, depth), MLP(context, 0, 1, width, depth)
        for net in (self.value, self.critic):  # they start flat, and with goals, at the worth of never arriving
            *_, weight, bias = net.rest.parameters()
            nn.init.zeros_(weight)
            nn.init.constant_(bias, -1.0 * self.has_goals)
        self.target = copy.deepcopy(self.value).requires_grad_(False)

    @property
    def span(self) -> Tensor:
        """The unit of the values: the return of the largest reward, for ever."""
        return self.worth / (1 - self.discount)

    def chunks_of(self, episodes: Episodes) -> Chunks:
        sizes = episodes.observations.shape[1], self.chunk * episodes.actions.shape[1], episodes.goals.shape[1]
        if sizes != (len(self.stride), self.size, len(self.aim.middle)) or self.has_goals != (episodes.rewards is None):
            raise InputError("These episodes differ from the agent's own in their columns, or in having rewards")
        return Chunks(episodes, self.chunk, self.gamma, self.near, self.stride.device)

    def context(self, s: Tensor, g: Tensor) -> Tensor:
        seen: Tensor = self.see(s)
        way = [2 * ((g - s) / (2 * (self.near or self.stride))).tanh()] if self.relative else []
        return torch.cat([seen, self.aim(g).expand(*s.shape[:-1], -1), *way], -1) if self.has_goals else seen

    def jump(self, s: Tensor, a: Tensor) -> Tensor:
        """f(s, a): the state n steps on."""
        return s + self.stride * self.dynamics(self.see(s), a)

    def euler(self, context: Tensor, z: Tensor) -> Tensor:
        """Carry noise along the flow, to a chunk like the data's."""
        for i in range(FLOW_STEPS):
            z = z + self.flow(context, torch.cat([z, torch.full_like(z[..., :1], i / FLOW_STEPS)], -1)) / FLOW_STEPS
        return z.clamp(-1, 1)

    def propose(self, context: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """A chunk for each noise (states, N, size), and its Q in units of `span`."""
        chunks = self.policy(context[:, None], z).clamp(-1, 1)
        return chunks, self.critic(context[:, None], chunks)[..., 0]

    def choose(self, context: Tensor, z: Tensor) -> Tensor:
        """Rejection sampling: of N chunks that the data's policy might have taken, the one with the highest Q."""
        chunks, q = self.propose(context, z)
        return chunks[torch.arange(len(q), device=q.device), q.argmax(1)]

    @torch.no_grad()
    def roll_out(self, s: Tensor, g: Tensor, z: Tensor) -> Dream:
        """Choose and jump, once for each of the noises (H, starts, N, size)."""
        states, chunks = [s], []
        for noise in z:
            chunks.append(self.choose(self.context(states[-1], g), noise))
            states.append(self.jump(states[-1], chunks[-1]))
        path, taken = torch.stack(states), torch.stack(chunks)
        judged = self.judge(self.context(path[:-1], g), taken)[..., 0]
        masks = (judged <= 0).to(s) if self.has_goals else torch.ones_like(judged)
        return Dream(path, taken, -masks if self.has_goals else self.worth * judged, masks)

    def inputs(self, observations: Array, goals: Array | None) -> tuple[Tensor, Tensor]:
        """A reader's states and goals, checked, as (rows, columns) on the agent's device."""
        if self.has_goals == (goals is None):
            raise InputError("Give a goal if, and only if, the agent was made from episodes without rewards")
        s = torch.atleast_2d(as_tensor(observations, "observations")).to(self.stride)
        g = s[:, :0] if goals is None else torch.atleast_2d(as_tensor(goals, "goals")).to(s)
        width = len(self.aim.middle) * self.has_goals
        if s.shape[1:] != self.stride.shape or g.shape not in ((1, width), (len(s), width)):
            raise InputError(
                f"Expected states of {len(self.stride)} numbers and goals of {width}; "
                f"got {tuple(s.shape)} and {tuple(g.shape)}"
            )
        return s, g.expand(len(s), -1)

    @torch.no_grad()
    def act(
        self,
        observations: Array,
        goals: Array | None = None,
        candidates: int = 32,
        stream: torch.Generator | None = None,
    ) -> Tensor:
        """A chunk for each state, (states, n, action), on the CPU. The paper takes its first action, and asks again."""
        check_counts(candidates=candidates)
        s, g = self.inputs(observations, goals)
        z = torch.randn(len(s), candidates, self.size, generator=stream).to(s)
        return self.choose(self.context(s, g), z).view(len(s), self.chunk, -1).cpu()

    def imagine(
        self, observations: Array, goals: Array | None = None, horizon: int = 10, candidates: int = 8, seed: int = 0
    ) -> Dream:
        """What the agent expects to happen in its next `horizon` chunks."""
        check_counts(horizon=horizon, candidates=candidates)
        s, g = self.inputs(observations, goals)
        return self.roll_out(s, g, torch.randn(horizon, len(s), candidates, self.size, generator=generator(seed)).to(s))

    @torch.no_grad()
    def values(self, observations: Array, goals: Array | None = None) -> Tensor:
        """V for each state, on the CPU."""
        return (self.span * self.value(self.context(*self.inputs(observations, goals)))[:, 0]).cpu()
