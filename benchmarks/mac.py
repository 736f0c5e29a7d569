"""Updates of V and Q on imagined rollouts, beside a plain PyTorch port of the authors' update."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import iclr26lib.papers.mac as mac
from benchmarks.timing import Row, compare
from iclr26lib.conventions import generator
from iclr26lib.data import mazes, simulated

H, N = 10, 8


class Port:
    """Each network reads its inputs joined, every candidate has its own copy of the state, and V̄ runs at every step."""

    def __init__(self, agent: Any) -> None:
        self.agent: Any = copy.deepcopy(agent)
        agent = self.agent
        self.first = {
            net: torch.cat([net.of_context, net.of_extra]).detach().requires_grad_(net in (agent.value, agent.critic))
            for net in (agent.policy, agent.critic, agent.value, agent.target, agent.judge, agent.dynamics)
        }
        own = [(self.first[net], net.bias, *net.rest.parameters()) for net in (agent.value, agent.critic)]
        self.weights, self.value = [*own[0], *own[1]], own[0]
        self.adam = torch.optim.Adam(self.weights, 1e-3, fused=True)

    def run(self, net: Any, *inputs: Tensor) -> Any:
        return net.rest(F.linear(torch.cat(inputs, -1), self.first[net].T, net.bias))

    def loss(self, s: Tensor, g: Tensor, z: Tensor) -> Tensor:
        agent, contexts, chunks, masks, later = self.agent, [self.agent.context(s, g)], [], [], []
        with torch.no_grad():
            for noise in z:
                many = contexts[-1][:, None].expand(-1, N, -1)
                a = self.run(agent.policy, many, noise).clamp(-1, 1)
                chunks.append(a[torch.arange(len(s)), self.run(agent.critic, many, a)[..., 0].argmax(1)])
                masks.append((self.run(agent.judge, contexts[-1], chunks[-1])[:, 0] <= 0).float())
                s = s + agent.stride * self.run(agent.dynamics, agent.see(s), chunks[-1])
                contexts.append(agent.context(s, g))
                later.append(self.run(agent.target, contexts[-1])[:, 0])
            m = torch.stack(masks)
            returns = mac.returns(-m / agent.span, m, torch.stack(later), agent.discount)
        v = self.run(agent.value, torch.stack(contexts[:-1]))[..., 0]
        backed_up = m[0] * (agent.discount * v[1].detach() - 1 / agent.span)
        return F.mse_loss(v, returns) + F.mse_loss(self.run(agent.critic, contexts[0], chunks[0])[:, 0], backed_up)

    def fit(self, chunks: mac.Chunks, steps: int, count: int) -> None:
        slow = [self.first[self.agent.target], self.agent.target.bias, *self.agent.target.rest.parameters()]
        for _ in range(steps):
            batch = chunks[torch.randint(len(chunks), (count,))]
            self.adam.zero_grad()
            self.loss(batch.s, batch.goal, torch.randn(H, count, N, self.agent.size, device=batch.s.device)).backward()
            self.adam.step()
            for target, weight in zip(slow, self.value, strict=True):
                target.lerp_(weight.detach(), 0.005)


def measure(episodes: mac.Episodes, agent: mac.MAC, label: str, steps: int, count: int, together: int) -> list[Row]:
    """The two draw different noise as they train, so what is compared is their loss on one fixed batch."""
    for fit in (mac.fit_data, mac.distil, mac.fit_values):
        fit(agent, episodes, mac.Phase(10, 1e-3, 32))
    port, chunks = Port(agent), agent.chunks_of(episodes)
    batch, z = (
        chunks[torch.arange(count)],
        torch.randn(H, count, N, agent.size, generator=generator(0)).to(agent.stride),
    )
    losses = (
        mac.value_loss(agent, agent.roll_out(batch.s, batch.goal, z), batch.goal),
        port.loss(batch.s, batch.goal, z),
    )
    return compare(
        "value updates",
        f"{label}, {steps} of {count} rollouts, imagined for {together} at once",
        lambda: mac.fit_values(agent, episodes, mac.Phase(steps, 1e-3, count), together=together),
        {"baseline: a plain port": lambda: port.fit(chunks, steps, count)},
        tolerance=0.01,
        error=lambda *_: abs(losses[0].item() / losses[1].item() - 1),
    )


def rows(device: torch.device) -> list[Row]:
    maze, arm = mazes.scripted_episodes(mazes.builtin_step, 20), simulated.builtin_play(20)
    small, large = mac.MAC(maze, 10, 0.995, 64, 2, (3, 6, 12)).to(device), mac.MAC(arm, width=512).to(device)
    found = [row for together in (1, 8) for row in measure(maze, small, "2 layers of 64", 96, 64, together)]
    return found + measure(arm, large, "4 layers of 512", 2, 256, 1)
