import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from iclr26lib import InputError
from iclr26lib.conventions import generator, seeded
from iclr26lib.kernels import edges
from iclr26lib.kernels.edges import edge_means, edge_scores, plain_hidden


def graph(centres, points, k, width, seed=0, dtype=torch.float64, device="cpu"):
    """None of the matrices is contiguous, and some edges are missing."""
    stream = generator(seed)
    a, b, u = (
        torch.randn(size, generator=stream).to(device, dtype).T
        for size in [(width, centres), (width, points), (k, centres)]
    )
    near = torch.randint(-1, points, (k, centres), generator=stream).to(device).T
    return near, [one.requires_grad_() for one in (a, b, u, torch.randn(width, generator=stream).to(a))]


def fused(near, a, b, u, w, dropout=0.0):
    return edge_scores(a, b, near, w, dropout), edge_means(a, b, near, u, dropout)


def plain(near, a, b, u, w):
    hidden = plain_hidden(a, b, near)
    return hidden @ w, (u[..., None] * hidden).sum(1)


def assert_agree(near, inputs, tolerance=1e-10):
    found = []
    for path in (fused, plain):
        outputs = path(near, *inputs)
        found.append([*outputs, *torch.autograd.grad(sum(one.sin().sum() for one in outputs), inputs)])
    torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)


@settings(deadline=None)
@given(st.integers(0, 9), st.integers(1, 9), st.integers(1, 40), st.integers(1, 70), st.integers(0, 99))
def test_the_kernel_is_the_definition(centres, points, k, width, seed):
    assert_agree(*graph(centres, points, k, width, seed))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.1)])
@pytest.mark.parametrize("centres", [0, 13])
def test_lower_precisions_on_each_device(device, dtype, tolerance, centres):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    assert_agree(*graph(centres, 7, 5, 37, dtype=dtype, device=device), tolerance)


def test_a_device_without_kernels_gets_the_definition(monkeypatch):
    monkeypatch.setattr(edges, "has_kernels", lambda _: False)
    assert_agree(*graph(4, 5, 3, 6))


def test_dropout_has_the_same_mask_going_back():
    near, inputs = graph(4, 5, 3, 6)

    def same_mask(*inputs):
        with seeded(0):
            return fused(near, *inputs, 0.4)

    assert torch.autograd.gradcheck(same_mask, inputs)


def test_dropout_is_independent_at_its_rate_and_keeps_the_mean():
    ones, near = torch.ones(2000, 64), torch.zeros(2000, 1, dtype=torch.long)
    with seeded(0):
        first, second = (edge_means(ones, 0 * ones, near, ones[:, :1], 0.25) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.005) and first.mean() == pytest.approx(1, abs=0.01)
    for x, y in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert torch.corrcoef(torch.stack([x.flatten(), y.flatten()]))[0, 1].abs() < 0.01


def test_nan_spreads_and_mistakes_are_named():
    near, (a, b, u, w) = graph(4, 5, 3, 6)
    assert edge_scores(a * torch.nan, b, near, w)[near >= 0].isnan().all()
    for call, message in [
        (lambda: edge_means(a, b, near + 5, u), "rows of b"),
        (lambda: edge_means(a, b[:, :2], near, u), "fit together"),
        (lambda: edge_scores(a, b, near, w, 1.0), "below 1"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_gpu_kernel_in_numbas_simulator(in_a_new_process):
    script = (
        "from iclr26lib.kernels import edges_cuda; edges_cuda.LANES = 3;own['assert_agree'](*own['graph'](5, 6, 4, 7))"
    )
    in_a_new_process(script, NUMBA_ENABLE_CUDASIM="1")
