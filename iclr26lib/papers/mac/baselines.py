"""MAC with one part replaced: no model, a Gaussian for the flow, or an actor that is free to maximise Q."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.data.episodes import Episodes
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.mac.agent import MAC
from iclr26lib.papers.mac.expansion import follow
from iclr26lib.papers.mac.networks import MLP


def fit_model_free(agent: MAC, episodes: Episodes, phase: Phase, candidates: int = 8, tau: float = 0.005) -> Tensor:
    """Q-learning on the data's own chunks, with the same sampler: Q ← r + Γ m V(s'), and V ← the best of N."""
    check_counts(candidates=candidates)
    chunks = agent.chunks_of(episodes)

    def loss(rows: Tensor) -> Tensor:
        context = agent.context((batch := chunks[rows]).s, batch.goal)
        with torch.no_grad():
            later = agent.target(agent.context(batch.after, batch.goal))[:, 0]
            backed_up = batch.reward / agent.span + agent.discount * batch.mask * later
            z = torch.randn(len(rows), candidates, agent.size, device=context.device)
            best = agent.propose(context, z)[1].amax(1)
        return F.mse_loss(agent.critic(context, batch.a)[:, 0], backed_up) + F.mse_loss(
            agent.value(context)[:, 0], best
        )

    weights = [*agent.value.parameters(), *agent.critic.parameters()]
    return train(agent, weights, loss, len(chunks), phase, partial(follow, agent, tau))


class Gaussian(nn.Module):
    """A policy with a mean and a spread for each number of a chunk. With a fixed `spread`, it is an actor."""

    def __init__(self, agent: MAC, spread: float | None = None, seed: int = 0) -> None:
        super().__init__()
        (context, width), self.spread = agent.value.of_context.shape, spread
        with seeded(seed):
            self.net = MLP(context, 0, 2 * agent.size, width, len(agent.value.rest) // 3).to(agent.stride)

    def moments(self, context: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_spread = self.net(context).chunk(2, -1)
        return mean.tanh(), log_spread.clamp(-5, 1).exp()

    def forward(self, context: Tensor, z: Tensor) -> Tensor:
        mean, spread = self.moments(context)
        return mean + z * (spread if self.spread is None else self.spread)


def fit_gaussian(agent: MAC, episodes: Episodes, phase: Phase) -> Tensor:
    """Replace the agent's policy by a Gaussian, fitted to the data's chunks by maximum likelihood."""
    chunks, policy = agent.chunks_of(episodes), Gaussian(agent, seed=phase.seed)
    agent.policy = policy

    def loss(rows: Tensor) -> Tensor:
        mean, spread = policy.moments(agent.context((batch := chunks[rows]).s, batch.policy_goal))
        return (0.5 * ((batch.a - mean) / spread).square() + spread.log()).mean()

    return train(agent, policy.parameters(), loss, len(chunks), phase)


def greed(agent: MAC, context: Tensor) -> Tensor:
    """-Q(s, π(s)): an `actor_loss` that moves the policy up Q's gradient, with nothing to keep it near the data."""
    frozen = {name: weight.detach() for name, weight in agent.critic.named_parameters()}
    chunks = agent.policy(context, context.new_zeros(len(context), agent.size))
    return -functional_call(agent.critic, frozen, (context, chunks)).mean()
