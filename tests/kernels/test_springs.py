import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

from iclr26lib import InputError
from iclr26lib.conventions import generator
from iclr26lib.kernels.springs import Mesh, Physics, advance, ground, plain_advance

ENDS = torch.combinations(torch.arange(4))


def tetrahedra(seed, count=3, rough=0.3, spread=6.0):
    """Landing at speed on steep ground, some of them off its edge. The last lacks a mass and three springs."""
    stream = generator(seed)

    def uniform(*shape):
        return torch.rand(*shape, generator=stream, dtype=torch.float64)

    terrain, x = rough * uniform(count, 8, 8), 0.1 * torch.eye(4, 3) + 0.01 * uniform(count, 4, 3)
    x[..., :2] += 2.5 + spread * (uniform(count, 1, 2) - 0.5)
    x[..., 2] += ground(terrain, x[..., :2], 5.0)
    ends, counts = ENDS[[0, 1, 3, 2, 4, 5]].repeat(count, 1, 1), torch.tensor([[4, 6]] * (count - 1) + [[3, 3]])
    mesh = Mesh(ends, 0.1 + 0.03 * uniform(count, 6), counts)
    v, action = 4 * uniform(count, 4, 3) - torch.tensor([2, 2, 4]), 2 * uniform(count, 6) - 1
    return [one.requires_grad_() for one in (x, v, action)], mesh, terrain


def with_gradients(move, inputs, mesh, terrain, steps=12):
    x, v = move(*inputs, mesh, terrain, Physics(), steps)
    return [x, v, *torch.autograd.grad(x.sin().sum() + v.cos().sum(), inputs)]


@given(st.integers(0, 9999))
def test_the_fast_path_is_the_definition(seed):
    case = tetrahedra(seed)
    for ours, plain in zip(with_gradients(advance, *case), with_gradients(plain_advance, *case), strict=True):
        assert torch.allclose(ours, plain, rtol=1e-7, atol=1e-8)


def test_it_is_so_across_the_edge_of_a_cell():
    (x, v, action), mesh, terrain = tetrahedra(0, 9, spread=0)
    with torch.no_grad():
        x[..., :2] += 20 / 7 - x[:, :1, :2] + torch.linspace(-0.004, 0.004, 9)[:, None, None] + 1e-5
        x[..., 2] = ground(terrain, x[..., :2], 5.0) + 0.002
    for pair in zip(*(with_gradients(f, [x, v, action], mesh, terrain) for f in (advance, plain_advance)), strict=True):
        assert torch.allclose(*pair, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_the_adjoint_agrees_with_finite_differences_through_contact(seed):
    inputs, mesh, terrain = tetrahedra(seed)
    assert not torch.allclose(*(advance(*inputs, mesh, one, Physics(), 6)[0] for one in (terrain, terrain - 9)))
    assert torch.autograd.gradcheck(lambda *xs: advance(*xs, mesh, terrain, Physics(), 6), inputs, eps=1e-7, atol=1e-4)


def test_ground_is_scipys_interpolation():
    terrain, xy = torch.rand(1, 8, 8, generator=generator(0)), 7 * torch.rand(1, 99, 2, generator=generator(1)) - 1
    oracle = RegularGridInterpolator([np.linspace(0, 5, 8)] * 2, terrain[0].numpy())
    assert np.allclose(ground(terrain, xy, 5.0)[0], oracle(xy[0].clamp(0, 5).flip(1).numpy()), atol=1e-5)


def test_in_the_air_springs_cannot_move_the_centre():
    (x, v, action), mesh, terrain = tetrahedra(0)
    after, velocity = advance(x, 0 * v, action, mesh, terrain - 9, Physics(), 50)
    rho = math.exp(-0.06)
    assert velocity[0, :, 2].mean().item() == pytest.approx(-9.8 * 0.004 * (1 - rho**50) / (1 - rho))
    assert torch.allclose(after[0, :, :2].mean(0), x[0, :, :2].mean(0))


@pytest.mark.parametrize(("speed", "left"), [(2.0, 1.1), (0.5, 0.025), (0.0, 0.0)])
def test_a_landing_by_hand(speed, left):
    mesh = Mesh(torch.zeros(1, 1, 2).long(), torch.ones(1, 1).double(), torch.tensor([[1, 0]]))
    x, v = torch.tensor([[[[1, 1, 0.0013]]], [[[speed, 0, -1]]]], dtype=torch.float64)
    after, w = advance(x, v, mesh.rest, mesh, torch.zeros(1, 2, 2).double(), Physics(drag=0, g=0), 1)
    tau = 0.004 * math.floor(256 * 0.0013 / 0.004) / 256
    assert w.flatten().tolist() == pytest.approx([left, 0, 0])
    assert after.flatten().tolist() == pytest.approx([1 + tau * speed + (0.004 - tau) * left, 1, 0])


def test_nan_stays_nan_and_wrong_shapes_are_refused():
    (x, v, action), mesh, terrain = tetrahedra(0)
    assert advance(x * torch.nan, v, action, mesh, terrain, Physics(), 3)[0].isnan().all()
    with pytest.raises(InputError, match="shapes"):
        advance(x[:, :3], v, action, mesh, terrain, Physics(), 1)


def test_a_terrain_that_wants_a_gradient_gets_one():
    inputs, mesh, terrain = tetrahedra(0)
    advance(*inputs, mesh, terrain.requires_grad_(), Physics(), 6)[0].sum().backward()
    assert terrain.grad.any()


SIMULATED = """
from iclr26lib.kernels import springs, springs_cuda
springs_cuda.THREADS = 3
found = [own["with_gradients"](f, *own["tetrahedra"](0), 4) for f in (springs.advance, springs.plain_advance)]
assert all(torch.allclose(*pair, atol=1e-8) for pair in zip(*found))
"""


def test_the_gpu_kernels_in_numbas_simulator(in_a_new_process):
    in_a_new_process(SIMULATED, NUMBA_ENABLE_CUDASIM="1")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_kernels_on_a_gpu():
    inputs, mesh, terrain = tetrahedra(0)
    there = [one.cuda() for one in inputs], Mesh(mesh.ends.cuda(), mesh.rest.cuda(), mesh.counts.cuda()), terrain.cuda()
    for ours, plain in zip(
        with_gradients(advance, *there), with_gradients(plain_advance, inputs, mesh, terrain), strict=True
    ):
        assert torch.allclose(ours.cpu(), plain, atol=1e-7)


def test_starting_numba_leaves_torch_its_own_number_of_threads(in_a_new_process):
    script = (
        "torch.set_num_threads(1);"
        "inputs, *fixed = own['tetrahedra'](0); own['advance'](*inputs, *fixed, own['Physics'](), 1);"
        "assert torch.get_num_threads() == 1"
    )
    in_a_new_process(script, NUMBA_NUM_THREADS="3")
