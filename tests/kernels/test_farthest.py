import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from iclr26lib.kernels.farthest import farthest_points, plain_farthest_points


def test_a_line_is_halved():
    line = torch.arange(9.0)[None, :, None] * torch.ones(3)
    assert farthest_points(line, 5).tolist() == [[8, 0, 4, 2, 6]]


@given(st.integers(1, 70), st.integers(1, 80), st.booleans(), st.integers(0, 99))
def test_the_kernel_is_the_definition(points, count, ties, seed):
    xyz = torch.randn(3, points, 3, generator=torch.Generator().manual_seed(seed))
    found = farthest_points(xyz := xyz.round() if ties else xyz, count)
    assert torch.equal(found, plain_farthest_points(xyz, found[:, 0], count))


def test_the_gpu_kernel_in_numbas_simulator(in_a_new_process):
    script = """
from iclr26lib.kernels import farthest, farthest_cuda
farthest_cuda.THREADS = 4
for points in (3, 21):
    xyz = torch.randn(2, points, 3, generator=torch.Generator().manual_seed(0)).round()
    found = farthest.farthest_points(xyz, 12)
    assert torch.equal(found, farthest.plain_farthest_points(xyz, found[:, 0], 12))
"""
    in_a_new_process(script, NUMBA_ENABLE_CUDASIM="1")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(0, 5), (3, 7), (3, 1001)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_gpu_kernel_on_a_gpu(shape, dtype):
    xyz = (9 * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))).round().permute(1, 2, 0).to(dtype)
    assert torch.equal(farthest_points(xyz.cuda(), 33).cpu(), farthest_points(xyz, 33))
