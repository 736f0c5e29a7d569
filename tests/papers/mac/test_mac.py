import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import iclr26lib.papers.mac as mac
from iclr26lib import InputError
from iclr26lib.conventions import generator, seeded


def numbered(lengths, rewards=False):
    """Each state is its own row number, and each action a tiny share of it."""
    t = torch.arange(sum(lengths)).float()
    return mac.Episodes(t, t / 1e5, np.isin(t + 1, np.cumsum(lengths)), t if rewards else None)


def corridor(rewards=False):
    """A point on a line. The data goes left or right at full speed, and turns at random every four steps."""
    a = (2.0 * torch.randint(2, (60, 16), generator=generator(0)) - 1).repeat_interleave(4, 1)
    s = [2 * torch.rand(60, generator=generator(1)) - 1]
    for step in a.T[:-1]:
        s.append((s[-1] + 0.05 * step).clamp(-1, 1))
    s = torch.stack(s, 1).flatten()
    return mac.Episodes(s, a.flatten(), torch.arange(len(s)) % 64 == 63, s if rewards else None)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(1, 6))
def test_chunks_are_those_of_a_loop(lengths, n):
    lengths = [*lengths, 7]
    chunks = mac.Chunks(numbered(lengths, True), n, 0.9)
    starts = [
        end - length + i for length, end in zip(lengths, np.cumsum(lengths), strict=True) for i in range(length - n)
    ]
    batch = chunks[torch.arange(len(chunks))]
    assert batch.s.flatten().tolist() == starts and torch.equal(batch.after, batch.s + n)
    assert np.allclose(1e5 * batch.a, [range(t, t + n) for t in starts], atol=1e-3)
    assert np.allclose(batch.reward, [sum(0.9**i * (t + i) for i in range(n)) / n for t in starts], atol=1e-4)


def test_hindsight_goals_have_the_authors_shares():
    with seeded(0):
        batch = mac.Chunks(numbered([100] * 200), 5, 0.9)[torch.zeros(20_000).long()]
    goal, aim = batch.goal.flatten(), batch.policy_goal.flatten()
    assert torch.equal(batch.mask == 0, goal < 5) and torch.equal(batch.reward, -batch.mask)
    shares = [(goal == 0), (goal > 0) & (goal < 100), aim < 100]
    assert [one.float().mean().item() for one in shares] == pytest.approx([0.2, 0.5, 0.5], abs=0.015)
    assert aim[aim < 100].mean().item() == pytest.approx(10, abs=0.6)


def test_a_goal_that_is_near_counts_as_reached():
    with seeded(0):
        batch = mac.Chunks(numbered([30]), 5, 0.9, near=2)[torch.full((999,), 10)]
    assert set(batch.goal[batch.mask == 0].flatten().tolist()) == set(range(8, 17))


@given(st.integers(0, 999), st.integers(1, 6))
def test_returns_are_masked_sums(seed, horizon):
    r, coins, v = torch.rand(3, horizon, generator=generator(seed))
    m = (coins < 0.8).float()
    for k, found in enumerate(mac.returns(r, m, v[-1:], 0.9)):
        direct = sum(0.9 ** (i - k) * m[k:i].prod() * x for i, x in enumerate([*r, v[-1]]) if i >= k)
        assert torch.isclose(found, direct)
    assert torch.allclose(mac.returns(r, m, v, 0.9, lam=0), r + 0.9 * m * v)


def test_the_fixed_point_at_the_papers_settings():
    agent = mac.MAC(numbered([20]), width=4, depth=1)
    assert agent.span.item() == pytest.approx(100.45, abs=0.01)
    assert torch.allclose(mac.returns(-torch.ones(10), torch.ones(10), -agent.span[None], agent.discount), -agent.span)


def test_the_split_first_layer_is_one_linear_layer():
    net = mac.MAC(numbered([20]), 3, width=8, depth=2).flow
    context, extra = torch.randn(5, 1, 2), torch.randn(5, 4, 4)
    joined = torch.cat([context.expand(5, 4, 2), extra], 2) @ torch.cat([net.of_context, net.of_extra]) + net.bias
    assert torch.allclose(net(context, extra), net.rest(joined), atol=1e-5)


def test_euler_lands_on_a_single_point_of_data():
    agent, a = mac.MAC(numbered([20]), 2, width=4, depth=1), torch.tensor([0.3, -0.7])
    agent.flow.forward = lambda context, xu: (a - xu[:, :2]) / (1 - xu[:, 2:])
    assert torch.allclose(agent.euler(None, torch.randn(9, 2)), a, atol=1e-5)


def test_best_of_n_has_its_closed_form():
    agent = mac.MAC(numbered([20], True), 1, width=4, depth=1)
    agent.policy.forward, agent.critic.forward = lambda _, z: (z > 1).float(), lambda _, a: a
    for n in (1, 4):
        share = agent.act(torch.zeros(20_000, 1), candidates=n, stream=generator(0)).mean().item()
        assert share == pytest.approx(1 - ((1 + math.erf(0.5**0.5)) / 2) ** n, abs=0.01)


def test_values_send_no_gradient_to_the_model_or_the_policy():
    agent, g = mac.MAC(corridor(), 4, width=8, depth=1), torch.zeros(3, 1)
    mac.value_loss(agent, agent.imagine(torch.rand(3, 1), g), g, lam=0.5).backward()
    assert {name.split(".")[0] for name, w in agent.named_parameters() if w.grad is not None} == {"value", "critic"}


def test_a_perfect_model_has_no_error_and_an_idle_one_has_the_distance_moved():
    episodes = numbered([30, 40])
    agent = mac.MAC(episodes, 5, width=4, depth=1)
    for speed in (1, 0):
        agent.dynamics.forward = lambda context, a, speed=speed: torch.full_like(context, speed)
        expected = (1 - speed) * (5 * torch.arange(5.0)) ** 2 / episodes.observations.var()
        assert torch.allclose(mac.model_error(agent, episodes, 22), expected, atol=1e-5)


@pytest.mark.parametrize("rewards", [False, True])
def test_it_finds_its_way_in_a_corridor_with_or_without_a_model(rewards):
    agent = mac.MAC(episodes := corridor(rewards), 4, 0.95, 32, 2, (3,), near=0.1, relative=not rewards)
    mac.fit_data(agent, episodes, mac.Phase(300, 1e-2, 128))
    mac.distil(agent, episodes, mac.Phase(150, 1e-2, 128))
    free, s = copy.deepcopy(agent), torch.linspace(-0.8, 0.2, 40)[:, None]
    mac.fit_values(agent, episodes, mac.Phase(200, 1e-2, 32), horizon=4, tau=0.1, every_step=True, together=4)
    mac.fit_model_free(free, episodes, mac.Phase(400, 1e-2, 128), tau=0.1)
    for one in (agent, free):
        goal = None if rewards else [0.8]
        assert one.act(s, goal, stream=generator(0)).mean() > 0.7
        assert one.values(s, goal)[-1] > one.values(s, goal)[0]


def test_the_actor_climbs_q_and_the_gaussian_has_the_datas_moments():
    agent = mac.MAC(episodes := corridor(True), 1, width=16, depth=1)
    mac.fit_gaussian(agent, episodes, mac.Phase(200, 1e-2, 256))
    chunks = agent.act(torch.zeros(999, 1), candidates=1, stream=generator(0))
    assert abs(chunks.mean()) < 0.15 and agent.policy.moments(torch.zeros(1, 1))[1].item() == pytest.approx(1, abs=0.1)
    torch.nn.init.normal_(agent.critic.rest[-1].weight)
    mac.greed(agent, torch.ones(4, 1)).backward()
    assert agent.policy.net.of_context.grad.any() and agent.critic.bias.grad is None


def test_mistakes_are_named():
    agent = mac.MAC(numbered([20]), width=4, depth=1)
    for call, message in [
        (lambda: mac.MAC(numbered([10, 5])), "long enough for 10 steps"),
        (lambda: agent.act([1.0]), "Give a goal"),
        (lambda: agent.act([1.0, 2.0], [1.0]), "states of 1 numbers"),
        (lambda: agent.act([math.nan], [1.0]), "NaN"),
        (lambda: mac.fit_data(agent, numbered([20], True), mac.Phase(1, 1e-3)), "differ from the agent's"),
        (lambda: mac.replay(agent, numbered([20, 20]), torch.tensor([15]), 10), "steps left in its episode"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
