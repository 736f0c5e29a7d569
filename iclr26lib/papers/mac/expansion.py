"""Model-based value expansion: V and Q learn from long imagined rollouts."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from iclr26lib.conventions import check_counts
from iclr26lib.data.episodes import Episodes
from iclr26lib.errors import InputError
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.mac.agent import MAC, Dream
from iclr26lib.papers.mac.chunks import Chunks


def returns(rewards: Tensor, masks: Tensor, values: Tensor, discount: float, lam: float = 1.0) -> Tensor:
    """R_k = r_k + Γ m_k [(1 - λ) V(s_{k+1}) + λ R_{k+1}], back from R_H = V(s_H). The first axis is k.

    `values` are those of s_1 to s_H. With λ = 1, the last one alone will do.
    """
    found, carried = [values[-1]], discount * masks
    for k in reversed(range(len(rewards))):
        found.append(rewards[k].addcmul(carried[k], found[-1] if lam == 1 else values[k].lerp(found[-1], lam)))
    return torch.stack(found[:0:-1])


def value_loss(agent: MAC, dream: Dream, g: Tensor, lam: float = 1.0, every_step: bool = False) -> Tensor:
    """V is fitted to the returns of all H states. Q is fitted to r + Γ m V(s'), at the first or at `every_step`."""
    context, rewards = agent.context(dream.states, g), dream.rewards / agent.span
    v, k = agent.value(context)[..., 0], len(rewards) if every_step else 1
    with torch.no_grad():
        later = agent.target(context[-1 if lam == 1 else 1 :])[..., 0]
        r = returns(rewards, dream.masks, later, agent.discount, lam)
        backed_up = rewards[:k] + agent.discount * dream.masks[:k] * v[1 : k + 1]
    return F.mse_loss(v[:-1], r) + F.mse_loss(agent.critic(context[:k], dream.chunks[:k])[..., 0], backed_up)


def follow(agent: MAC, tau: float, step: int = 0) -> None:
    """Move the target network a share τ of the way to V."""
    for slow, fast in zip(agent.target.parameters(), agent.value.parameters(), strict=True):
        slow.lerp_(fast.detach(), tau)


def _dreams(agent: MAC, chunks: Chunks, shape: tuple[int, int, int], together: int) -> Iterator[tuple[Dream, Tensor]]:
    (horizon, count, candidates), device = shape, agent.stride.device
    while True:
        batch = chunks[torch.randint(len(chunks), (count * together,))]
        g = batch.goal
        dream = agent.roll_out(batch.s, g, torch.randn(horizon, len(g), candidates, agent.size, device=device))
        for *parts, own in zip(*(one.split(count, 1) for one in vars(dream).values()), g.split(count), strict=True):
            yield Dream(*parts), own


def fit_values(
    agent: MAC,
    episodes: Episodes,
    phase: Phase,
    *,
    horizon: int = 10,
    candidates: int = 8,
    tau: float = 0.005,
    lam: float = 1.0,
    every_step: bool = False,
    together: int = 1,
    actor_loss: Callable[[MAC, Tensor], Tensor] | None = None,
) -> Tensor:
    """Each step imagines `phase.batch_size` rollouts from the data's states. The defaults are the paper's.

    `together` imagines for so many steps at once, which is faster for small networks, with a Q that is a few steps
    old. With an `actor_loss`, the policy is trained too.
    """
    check_counts(horizon=horizon, candidates=candidates, together=together)
    if not (0 < tau <= 1 and 0 <= lam <= 1):
        raise InputError(f"tau must be above 0 and lam from 0, and both at most 1; got {tau} and {lam}")
    chunks = agent.chunks_of(episodes)
    dreams = _dreams(agent, chunks, (horizon, phase.batch_size, candidates), together)

    def loss(_: Tensor) -> Tensor:
        dream, g = next(dreams)
        total = value_loss(agent, dream, g, lam, every_step)
        return total + actor_loss(agent, agent.context(dream.states[0], g)) if actor_loss else total

    nets = [agent.value, agent.critic] + [agent.policy] * bool(actor_loss)
    return train(agent, [w for net in nets for w in net.parameters()], loss, 1, phase, partial(follow, agent, tau))
