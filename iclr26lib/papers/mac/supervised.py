"""What MAC learns straight from the data: the model, the flow policy, and that policy's one-step copy."""

import torch
import torch.nn.functional as F
from torch import Tensor

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.data.episodes import Episodes
from iclr26lib.errors import InputError
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.mac.agent import MAC
from iclr26lib.papers.mac.chunks import Batch

MOST_PAIRS = 200_000  # that distillation keeps


def dynamics_loss(agent: MAC, batch: Batch) -> Tensor:
    """(f(s, a) - s_{t+n})², with each coordinate in units of its usual movement."""
    return ((agent.jump(batch.s, batch.a) - batch.after) / agent.stride).square().mean()


def judge_loss(agent: MAC, batch: Batch) -> Tensor:
    judged = agent.judge(agent.context(batch.s, batch.goal), batch.a)[:, 0]
    if agent.has_goals:
        return F.binary_cross_entropy_with_logits(judged, 1 - batch.mask)
    return F.mse_loss(judged, batch.reward / agent.worth)


def flow_loss(agent: MAC, batch: Batch) -> Tensor:
    """At a random point on the line from noise z to a real chunk a, predict the line's direction."""
    z, u = torch.randn(batch.a.shape).to(batch.a), torch.rand(len(batch.a), 1).to(batch.a)
    velocity = agent.flow(agent.context(batch.s, batch.policy_goal), torch.cat([z.lerp(batch.a, u), u], 1))
    return F.mse_loss(velocity, batch.a - z)


def fit_dynamics(agent: MAC, episodes: Episodes, phase: Phase) -> Tensor:
    """The dynamics alone. Like every `fit`, it works in place and returns each step's loss."""
    chunks = agent.chunks_of(episodes)
    return train(
        agent, agent.dynamics.parameters(), lambda rows: dynamics_loss(agent, chunks[rows]), len(chunks), phase
    )


def fit_data(agent: MAC, episodes: Episodes, phase: Phase) -> Tensor:
    """The dynamics, the judge of success or reward, and the flow, on the sum of their losses."""
    chunks = agent.chunks_of(episodes)

    def loss(rows: Tensor) -> Tensor:
        return dynamics_loss(agent, batch := chunks[rows]) + judge_loss(agent, batch) + flow_loss(agent, batch)

    weights = [weight for net in (agent.dynamics, agent.judge, agent.flow) for weight in net.parameters()]
    return train(agent, weights, loss, len(chunks), phase)


def distil(agent: MAC, episodes: Episodes, phase: Phase) -> Tensor:
    """Teach the one-step policy to land where the flow's ten steps do, from the same noise."""
    chunks, count = agent.chunks_of(episodes), min(phase.steps * phase.batch_size // 4 + 1, MOST_PAIRS)
    with seeded(phase.seed), torch.no_grad():  # the flow no longer changes, so each of its answers can serve again
        batch = chunks[torch.randint(len(chunks), (count,))]
        context, z = agent.context(batch.s, batch.policy_goal), torch.randn(batch.a.shape).to(batch.a)
        landed = torch.cat([agent.euler(*part) for part in zip(context.split(4096), z.split(4096), strict=True)])

    def loss(rows: Tensor) -> Tensor:
        return F.mse_loss(agent.policy(context[rows], z[rows]), landed[rows])

    return train(agent, agent.policy.parameters(), loss, count, phase)


@torch.no_grad()
def replay(agent: MAC, episodes: Episodes, starts: Tensor, horizon: int) -> tuple[Tensor, Tensor]:
    """From these rows, feed the model the recorded actions and its own predictions, for up to `horizon` steps.

    Returns the imagined states and the real ones, each (jumps + 1, starts, state), on the CPU.
    """
    check_counts(horizon=horizon)
    agent.chunks_of(episodes)
    if horizon < agent.chunk or not torch.isin(starts, episodes.starts(horizon)).all():
        raise InputError(
            f"horizon must be a chunk or more, and each start must have {horizon} steps left in its episode"
        )
    rows = starts + agent.chunk * torch.arange(horizon // agent.chunk + 1)[:, None]
    states = [episodes.observations[starts].to(agent.stride)]
    for t in rows[:-1]:
        a = episodes.actions[t[:, None] + torch.arange(agent.chunk)].flatten(1)
        states.append(agent.jump(states[-1], a.to(agent.stride)))
    return torch.stack(states).cpu(), episodes.observations[rows]


def model_error(agent: MAC, episodes: Episodes, horizon: int = 100, count: int = 2000) -> Tensor:
    """The mean squared error after 0, 1, 2, ... jumps, from `count` starts, in units of each coordinate's variance."""
    check_counts(count=count)
    starts = episodes.starts(horizon)
    imagined, real = replay(agent, episodes, starts[:: -(-len(starts) // count)], horizon)
    if not (moves := (spread := episodes.observations.std(0)) > 1e-4 * agent.see.reach.cpu()).any():
        raise InputError("Nothing moves in these episodes")
    return ((imagined - real) / spread)[..., moves].square().mean((1, 2))
