"""The simulator in NVIDIA Warp, laid out as its examples are: arrays for each step, and a tape over the launches."""
# mypy: disable-error-code="no-untyped-def, valid-type, index, attr-defined"

from collections.abc import Callable

import torch
import warp as wp
from torch import Tensor

from iclr26lib.kernels.springs import Mesh, Physics

DT, DT_K, RHO, DT_G, ALPHA, MU, SIDE, EPS, DELTA, SLIP = map(wp.constant, Physics().constants())
Vectors, Numbers, Terrain = wp.array(dtype=wp.vec3), wp.array(dtype=float), wp.array3d(dtype=float)


@wp.func
def h(heights: Terrain, b: int, p: wp.vec3):
    top = float(heights.shape[1] - 1)
    x, y = wp.clamp(p[0] * top / SIDE, 0.0, top), wp.clamp(p[1] * top / SIDE, 0.0, top)
    i, j = wp.min(int(x), heights.shape[1] - 2), wp.min(int(y), heights.shape[1] - 2)
    low = wp.lerp(heights[b, j, i], heights[b, j, i + 1], x - float(i))
    return wp.lerp(low, wp.lerp(heights[b, j + 1, i], heights[b, j + 1, i + 1], x - float(i)), y - float(j))


@wp.func
def impact(heights: Terrain, b: int, x: wp.vec3, u: wp.vec3):
    tau, span = float(0.0), float(DT)  # noqa: UP018  (the call makes it a variable)
    for _ in range(8):
        span = span * 0.5
        probe = x + (tau + span) * u
        if probe[2] >= h(heights, b, probe):
            tau = tau + span
    return tau


@wp.func_grad(impact)
def no_gradient(heights: Terrain, b: int, x: wp.vec3, u: wp.vec3, adj_tau: float):
    return


@wp.kernel
def pull(x: Vectors, ends: wp.array2d(dtype=int), rest: Numbers, action: Numbers, impulse: Vectors):
    s = wp.tid()
    d = x[ends[s, 0]] - x[ends[s, 1]]
    length = wp.length(d)
    j = DT_K * (length - rest[s] * (1.0 + ALPHA * action[s])) / (length + EPS) * d
    wp.atomic_sub(impulse, ends[s, 0], j)
    wp.atomic_add(impulse, ends[s, 1], j)


@wp.kernel
def move(
    x: Vectors,
    v: Vectors,
    impulse: Vectors,
    owner: wp.array(dtype=int),
    heights: Terrain,
    x_next: Vectors,
    v_next: Vectors,
):
    i = wp.tid()
    b, u = owner[i], RHO * v[i] + impulse[i] - wp.vec3(0.0, 0.0, DT_G)
    after, w = x[i] + DT * u, u
    if after[2] < h(heights, b, after):
        tau = impact(heights, b, x[i], u)
        p, ex, ey = x[i] + tau * u, wp.vec3(DELTA, 0.0, 0.0), wp.vec3(0.0, DELTA, 0.0)
        by_x, by_y = h(heights, b, p - ex) - h(heights, b, p + ex), h(heights, b, p - ey) - h(heights, b, p + ey)
        normal = wp.normalize(wp.vec3(by_x, by_y, 2.0 * DELTA))
        along = u - wp.dot(u, normal) * normal
        w = along * wp.max(1.0 - MU * wp.abs(wp.dot(u, normal)) / (wp.length(along) + 1e-12), SLIP)
        slid = wp.vec3(p[0], p[1], h(heights, b, p)) + (DT - tau) * w
        after = wp.vec3(slid[0], slid[1], wp.max(slid[2], h(heights, b, slid)))
    x_next[i] = after
    v_next[i] = w


def in_warp(x0: Tensor, actions: Tensor, mesh: Mesh, terrain: Tensor, hold: int) -> Callable[[], list[Tensor]]:
    """A function that gives the last positions, and the gradient of the sum of their x for `actions`."""
    wp.init()
    first, steps, start = mesh.counts[:, 0].cumsum(0) - mesh.counts[:, 0], hold * len(actions), x0[mesh.has_mass]
    tensors = (mesh.ends + first[:, None, None])[mesh.has_spring].int(), mesh.has_mass.nonzero()[:, 0].int()
    ends, owner, rest, heights = map(wp.from_torch, (*tensors, mesh.rest[mesh.has_spring], terrain))
    state, bars = (start.new_zeros(3, steps + 1, *start.shape) for _ in range(2))  # each is cleared in one call
    state[0, 0], given = start, actions[:, mesh.has_spring].detach().contiguous()
    x, v, impulse = (
        [wp.from_torch(one, wp.vec3, grad=bar) for one, bar in zip(*pair, strict=True)]
        for pair in zip(state, bars, strict=True)
    )
    action_bar = torch.zeros_like(given)
    action = [wp.from_torch(one, grad=bar) for one, bar in zip(given, action_bar, strict=True)]

    def work() -> list[Tensor]:
        state[2], bars[:], action_bar[:], bars[0, -1, :, 0] = 0, 0, 0, 1
        with wp.Tape() as tape:
            for t in range(steps):
                wp.launch(pull, len(rest), [x[t], ends, rest, action[t // hold]], [impulse[t]], device=rest.device)
                wp.launch(
                    move, len(start), [x[t], v[t], impulse[t], owner, heights], [x[t + 1], v[t + 1]], device=rest.device
                )
        tape.backward()
        return [state[0, -1], action_bar]

    return work
