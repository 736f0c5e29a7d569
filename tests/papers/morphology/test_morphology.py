import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist

import iclr26lib.papers.morphology as mp
from iclr26lib import InputError
from iclr26lib.kernels.springs import plain_advance
from iclr26lib.papers.morphology import simulation

GRID, SHORT = (3, 3, 2), mp.Trial(40, 8)
seeds = st.integers(0, 9999)


def some(count, seed=0, grid=GRID):
    rng = np.random.default_rng(seed)
    return mp.Archive(grid).draw(count, rng), mp.random_worlds(count, rng)


def brain():
    return mp.Controller(GRID, 16, 2).double()


@pytest.mark.parametrize(
    ("grid", "counts"), [((1, 1, 1), (8, 24)), ((2, 1, 1), (12, 42)), ((4, 4, 2), (75, 426)), ((6, 6, 4), (245, 1648))]
)
def test_the_lattices_counts(grid, counts):
    lattice = mp.Lattice(grid)
    assert (len(lattice.points), len(lattice.ends)) == counts
    assert set(lattice.rest.round(decimals=4).tolist()) == {0.1, 0.1414}


def test_the_papers_controller_has_its_size():
    assert sum(weight.numel() for weight in mp.Controller().parameters()) == 620_912


@given(seeds)
def test_each_mesh_has_its_own_voxels_springs_once(seed):
    bodies, lattice = some(5, seed)[0], mp.Lattice(GRID)
    mesh, masses, _ = lattice.build(bodies, torch.zeros(1))
    corners = [np.array(c) for c in product((0, 1), repeat=3)]
    for body, ends, real, slots in zip(bodies, mesh.ends, mesh.has_spring, masses, strict=True):
        expected = {
            (*v + a, *v + b)
            for v in np.argwhere(body)
            for a, b in product(corners, corners)
            if tuple(a) < tuple(b) and abs(a - b).sum() < 3
        }
        found = (10 * lattice.points[slots][ends[real]]).round().flatten(1).tolist()
        assert sorted(map(tuple, found)) == sorted(expected)


@given(seeds)
def test_identity_ignores_turns_mirrors_and_shifts(seed):
    body = some(9, seed, (4, 3, 2))[0][-1]
    images = [np.rot90(one, k) for one in (body, body[::-1], np.pad(body, ((2, 0), (0, 1), (1, 0)))) for k in range(4)]
    assert len({*map(mp.identity, images)}) == 1


def test_bars_are_told_apart_by_shape_and_placed_by_the_rule():
    flat, turned, upright = (mp.identity(np.ones(shape, bool)) for shape in [(2, 1, 1), (1, 2, 1), (1, 1, 2)])
    assert flat == turned != upright
    assert np.argwhere(mp.place([[[0, 1]]], (4, 5, 2))).tolist() == [[1, 2, 0]]  # of two tied shifts, the first
    assert np.argwhere(mp.sketch("#. ##", ".. #.")).tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]]


@given(seeds, st.sampled_from(["both", "mutation", "random"]))
def test_children_are_connected_placed_and_new(seed, variation):
    parents = some(8, seed)[0]
    children, pairs = mp.breed(parents, mp.Archive(GRID, parents), np.random.default_rng(seed), variation)
    assert len({*map(mp.identity, [*parents, *children])}) == 16
    assert np.array_equal(children, mp.placed(children, GRID))
    for child, (i, j) in zip(children, pairs, strict=True):
        if i != j:
            labels, count = ndimage.label(parents[i] ^ parents[j])
            assert any(np.array_equal(child, mp.place(labels == k + 1, GRID)) for k in range(count))
    assert (pairs[:, 0] != pairs[:, 1]).sum() <= 6 * (variation == "both")


@given(seeds)
def test_diversity_is_the_mean_hamming_distance(seed):
    bodies = some(7, seed)[0]
    assert mp.diversity(bodies) == pytest.approx(pdist(bodies.reshape(7, -1), "hamming").mean())


def test_the_schedule_is_torchs_warm_restarts_with_a_falling_peak():
    assert [mp.restarts(update) for update in (0, 10, 30, 70)] == pytest.approx([3e-3 * 0.65**j for j in range(4)])
    assert mp.restarts(20) == pytest.approx((3e-3 * 0.65 + 1e-5) / 2)


def test_worlds_follow_the_papers_ranges():
    worlds = mp.random_worlds(4000, rng := np.random.default_rng(0))
    radius = worlds.light.norm(dim=1)
    assert radius.min() >= 0.4 and radius.max() <= 2 and radius.median() == pytest.approx(2.08**0.5, abs=0.03)
    assert torch.allclose(worlds.terrain.amin((1, 2)), torch.tensor(0.05).double())
    assert mp.ring_worlds(5, rng).light.norm(dim=1).tolist() == pytest.approx([2] * 5 + [0.4] * 5)


def test_sensors_are_centred_inverse_square_roots():
    x, present = torch.tensor([[[4.0, 0, 0], [0, 0, 1], [7, 7, 7]]]), torch.tensor([[1.0, 1, 0]])
    assert mp.sense(x, torch.zeros(3), present)[0].tolist() == pytest.approx([-0.25, 0.25, 0])


def test_a_rollouts_gradient_is_that_of_plain_pytorch(monkeypatch):
    found, (bodies, worlds) = [], some(3)
    for move in (simulation.advance, plain_advance):
        monkeypatch.setattr(simulation, "advance", move)
        loss = mp.simulate(one := brain(), bodies, worlds, mp.Trial(30, 4)).loss.sum()
        found.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(one.parameters()))]))
    assert found[0].any() and torch.allclose(*found, atol=1e-8)


def test_a_body_does_not_feel_its_batch_and_absent_springs_get_no_gradient():
    (bodies, worlds), one = some(4), brain()
    alone = [[mp.evaluate(one, [body], worlds[[w]], SHORT).item() for w in range(4)] for body in bodies]
    assert np.allclose(mp.evaluate(one, bodies, worlds, SHORT), alone, atol=1e-10)
    mp.simulate(one, [np.ones((1, 1, 1))], worlds[:1], SHORT).loss.backward()
    assert one.layers[-1].bias.grad.count_nonzero() == 24


def test_pretraining_moves_a_body_towards_lights_that_it_has_not_seen():
    one, trial, (_, worlds), body = brain(), mp.Trial(300, 10), some(20, 1), np.ones((2, 2, 1))
    before = mp.evaluate(one, [body], worlds, trial).mean()
    mp.pretrain(one, [body] * 320, trial, batch_size=8, recipe=mp.Recipe(mp.cosine(1e-2, 1e-4, 40), 0))
    assert mp.evaluate(one, [body], worlds, trial).mean() < before - 0.02


@pytest.mark.parametrize("mode", [mp.ZERO_SHOT, replace(mp.FEW_SHOT, updates=3), mp.SIMULTANEOUS])
def test_evolution_reports_true_losses_and_changes_no_argument(mode):
    (bodies, worlds), one = some(4), brain()
    archive, before = mp.Archive(GRID, some(30, 5)[0]), copy.deepcopy(one)
    done = mp.evolve(one, bodies, worlds[:2], SHORT, 3, mode, archive=archive)
    assert len(archive.known) == 30 and all(map(torch.equal, one.parameters(), before.parameters()))
    assert not ({*map(mp.identity, done.bodies[-1])} - {*map(mp.identity, bodies)}) & archive.known.keys()
    one.load_state_dict(done.weights[3])
    assert np.allclose(mp.evaluate(one, done.bodies[-1], worlds[:2], SHORT).mean(1), done.loss[-1])
    assert mode.updates or (np.diff(done.loss, axis=0) <= 0).all()


def test_few_shot_starts_each_generation_from_the_pretrained_weights():
    (bodies, worlds), one = some(4), brain()
    for reset in (True, False):  # Adam's first step moves no weight by more than the rate
        done = mp.evolve(one, bodies, worlds[:1], SHORT, 3, mp.Mode(1, reset, mp.Recipe(lambda _: 1e-3)))
        assert (max((done.weights[3][k] - w).abs().max() for k, w in one.state_dict().items()) < 1.001e-3) == reset


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (np.zeros((2, 2, 2)), "empty"),
        (np.eye(2)[..., None], "2 pieces"),
        (np.ones((4, 1, 1)), "does not fit"),
        (np.ones((2, 2)), "axes"),
        (np.full((1, 1, 1), np.nan), "0 and 1"),
    ],
)
def test_a_bad_body_is_named(body, message):
    with pytest.raises(InputError, match=f"Body 1: .*{message}"):
        mp.evaluate(brain(), [np.ones((1, 1, 1)), body], some(1)[1], SHORT)


def test_random_search_does_not_replay_the_archives_own_stream():
    archive = mp.Archive(GRID)
    founders = archive.draw(1500, np.random.default_rng(0))[:2]
    done = mp.evolve(brain(), founders, some(1)[1], SHORT, 1, mp.Mode(variation="random"), archive=archive, seed=0)
    assert len(done.bodies) == 2


@pytest.mark.parametrize("light", [[0.0, 0.0], [3.0, 0.0]])
def test_a_light_at_the_start_or_off_the_ground(light):
    with pytest.raises(InputError, match="A light must"):
        mp.evaluate(brain(), [np.ones(GRID)], mp.Worlds(torch.zeros(1, 2, 2), torch.tensor([light])), SHORT)


def test_divergence_and_an_exhausted_grid_are_errors():
    for steps in (10, 1000):
        with pytest.raises(InputError, match="diverged"):
            mp.evaluate(brain(), *some(2), mp.Trial(steps, 8, mp.Physics(dt=0.05)))
    with pytest.raises(InputError, match="run out of new bodies, after 2"):
        some(3, grid=(2, 1, 1))
