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
