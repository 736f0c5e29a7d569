import torch
from hypothesis import given
from hypothesis import strategies as st

from iclr26lib.conventions import generator
from iclr26lib.kernels.depth import nearest_keys, plain_nearest_keys


@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=4), st.sampled_from([1, 2.7]), st.integers(1, 9), st.booleans()
)
def test_the_kernel_is_the_definition(counts, zoom, size, ties):
    points = torch.rand(6, sum(counts), generator=generator(size)).T
    points[:, :3] = 2.4 * points[:, :3] - 1.2
    centres = 0.3 * torch.randn(len(counts), 3, generator=generator(0)) * (not ties)
    given = (2 * points).round() / 2 if ties else points, torch.tensor(counts), centres, zoom, size
    assert torch.equal(nearest_keys(*given), plain_nearest_keys(*given))
