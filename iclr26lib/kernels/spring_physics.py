"""`springs.plain_step` and its adjoint, one spring or mass at a time. numba compiles these for a CPU and for CUDA.

A vector is a tuple of three numbers, and `y_bar` is the gradient of the loss with respect to `y`. A phase takes every
`lanes`-th spring or mass of body `b`, from `lane` on: a CPU core takes them all, and a GPU's threads share them.
The CPU's loops are here too, since numba's cache notices a change to this file only.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from iclr26lib.kernels.launch import shared

Vector = tuple[Any, Any, Any]
Patch = tuple[Any, ...]
BISECTIONS = 8
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)  # a bare number would turn float32 into float64


class Constants(NamedTuple):
    dt: Any
    dt_k: Any
    rho: Any  # the share of a velocity that drag leaves
    dt_g: Any
    alpha: Any
    mu: Any
    side: Any
    eps: Any
    delta: Any  # the step of the normal's central differences
    slip: Any  # the least share of a sliding speed that friction leaves


class Arrays(NamedTuple):
    """The first axis of each is the body. Going back, `x` and `v` hold their gradients."""

    wires: Any  # (springs, 4): the two masses, and their two slots
    first: Any  # (masses + 1,): each mass's first slot
    counts: Any
    rest: Any
    terrain: Any
    slots: Any
    x: Any
    v: Any
    action: Any
    tape: Any  # (steps, masses, 7): x, u and τ, which is negative in flight
    action_bar: Any


@shared
def lesser(a: Any, b: Any) -> Any:
    return a if a < b else b  # numba 0.68 cannot compile the built-in min and max for CUDA


@shared
def greater(a: Any, b: Any) -> Any:
    return a if a > b else b


@shared
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@shared
def times(k: Any, a: Vector) -> Vector:
    return k * a[0], k * a[1], k * a[2]


@shared
def plus(a: Vector, k: Any, b: Vector) -> Vector:
    """a + k b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@shared
def get(rows: Any, i: Any) -> Vector:
    i = np.uint32(i)  # so that there is no test for a negative index
    return rows[i, 0], rows[i, 1], rows[i, 2]


@shared
def put(rows: Any, i: Any, a: Vector) -> None:
    i = np.uint32(i)
    rows[i, 0], rows[i, 1], rows[i, 2] = a


@shared
def _cell(at: Any, n: int) -> tuple[Any, Any, Any]:
    """The cell that a grid coordinate is in, how far across it, and 1 if it is on the grid. NaN goes to 0."""
    held = lesser(at, np.float32(n - 1)) if at > ZERO else ZERO
    cell = np.uint32(lesser(np.int32(held), np.int32(n - 2)))
    return cell, held - np.float32(cell), ONE if held == at else ZERO


@shared
def survey(c: Constants, terrain: Any, x: Any, y: Any) -> Patch:
    """The ground about a point: that point, how far its cell reaches, and h, h_x, h_y and h_xy there."""
    per_metre = np.float32(len(terrain) - 1) / c.side
    (i, fx, on_x), (j, fy, on_y) = _cell(x * per_metre, len(terrain)), _cell(y * per_metre, len(terrain))
    near, far = terrain[j, i + 1] - terrain[j, i], terrain[j + 1, i + 1] - terrain[j + 1, i]
    low, high = terrain[j, i] + fx * near, terrain[j + 1, i] + fx * far
    room = lesser(lesser(fx, ONE - fx), lesser(fy, ONE - fy)) / per_metre
    h_x, h_y = on_x * per_metre * (near + fy * (far - near)), on_y * per_metre * (high - low)
    return x, y, room, low + fy * (high - low), h_x, h_y, per_metre * per_metre * (far - near)


@shared
def ground(c: Constants, terrain: Any, patch: Patch, x: Any, y: Any) -> Vector:
    """The height h, and its slopes along x and y. Inside a cell h is bilinear, so one survey serves a whole step."""
    x0, y0, room, h, h_x, h_y, h_xy = patch
    dx, dy = x - x0, y - y0
    if greater(abs(dx), abs(dy)) < room:
        return h + h_x * dx + (h_y + h_xy * dx) * dy, h_x + h_xy * dy, h_y + h_xy * dx
    other = survey(c, terrain, x, y)
    return other[3], other[4], other[5]


@shared
def _below(c: Constants, terrain: Any, patch: Patch, p: Vector) -> Any:
    return p[2] < ground(c, terrain, patch, p[0], p[1])[0]


@shared
def _contact(c: Constants, terrain: Any, patch: Patch, x: Vector, u: Vector, tau: Any) -> tuple[Any, ...]:
    """A landing at time τ, with the values on the way to it, which the adjoint needs again."""
    px, py, per_delta = x[0] + tau * u[0], x[1] + tau * u[1], HALF / c.delta
    here = ground(c, terrain, patch, px, py)
    # Central differences of (h, h_x, h_y): the first gives the normal, and the other two how it turns as p moves.
    by_x = times(
        per_delta, plus(ground(c, terrain, patch, px + c.delta, py), -ONE, ground(c, terrain, patch, px - c.delta, py))
    )
    by_y = times(
        per_delta, plus(ground(c, terrain, patch, px, py + c.delta), -ONE, ground(c, terrain, patch, px, py - c.delta))
    )
    n_z = ONE / math.sqrt(ONE + by_x[0] * by_x[0] + by_y[0] * by_y[0])
    n = (-by_x[0] * n_z, -by_y[0] * n_z, n_z)
    s = dot(u, n)
    t = plus(u, -s, n)
    speed = math.sqrt(dot(t, t))
    sliding = c.mu * abs(s) < (ONE - c.slip) * speed
    kappa = ONE - c.mu * abs(s) / speed if sliding else c.slip
    slid = plus((px, py, here[0]), (c.dt - tau) * kappa, t)
    return slid, ground(c, terrain, patch, slid[0], slid[1]), kappa, t, sliding, speed, s, n, here, by_x, by_y


@shared
def _contact_adjoint(
    c: Constants, terrain: Any, x: Vector, u: Vector, tau: Any, x_bar: Vector, v_bar: Vector
) -> tuple[Vector, Vector]:
    """From the gradients after a landing, those of x and u. τ is a staircase, so it has none."""
    patch = survey(c, terrain, x[0], x[1])
    slid, floor, kappa, t, sliding, speed, s, n, here, by_x, by_y = _contact(c, terrain, patch, x, u, tau)
    if slid[2] < floor[0]:  # z was set to the ground's height, which depends on x and y
        x_bar = (x_bar[0] + x_bar[2] * floor[1], x_bar[1] + x_bar[2] * floor[2], ZERO * tau)
    w_bar = plus(v_bar, c.dt - tau, x_bar)
    t_bar, s_bar = times(kappa, w_bar), ZERO * tau
    if sliding:  # w = t - μ |s| t / ‖t‖
        along = dot(t, w_bar) / speed
        t_bar = plus(t_bar, (ONE - kappa) * along / speed, t)
        s_bar = -c.mu * along if s > ZERO else c.mu * along
    s_bar -= dot(n, t_bar)  # t = u - s n, and s = u·n
    n_bar = plus(times(s_bar, u), -s, t_bar)
    m_bar = times(n[2], plus(n_bar, -dot(n_bar, n), n))  # n = m / ‖m‖, for m = (-h_x, -h_y, 1)
    moved = plus(plus(times(x_bar[2], here), -m_bar[0], by_x), -m_bar[1], by_y)
    p_bar = (x_bar[0] + moved[1], x_bar[1] + moved[2], ZERO * tau)
    return p_bar, plus(plus(t_bar, s_bar, n), tau, p_bar)


@shared
def _gathered(total: Vector, slots: Any, first: Any, i: int) -> Vector:
    for slot in range(first[i], first[i + 1]):
        total = plus(total, ONE, get(slots, slot))
    return total


@shared
def pull(c: Constants, a: Arrays, b: int, lane: int, lanes: int) -> None:
    """Each spring leaves -J in one end's slot, and J in the other's."""
    wires, rest, slots, x, action = a.wires[b], a.rest[b], a.slots[b], a.x[b], a.action[b]
    for s in range(lane, a.counts[b, 1], lanes):
        d = plus(get(x, wires[s, 0]), -ONE, get(x, wires[s, 1]))
        length = math.sqrt(dot(d, d))
        f = c.dt_k * (length - rest[s] * (ONE + c.alpha * action[s])) / (length + c.eps)
        put(slots, wires[s, 2], times(-f, d))
        put(slots, wires[s, 3], times(f, d))


@shared
def move(c: Constants, a: Arrays, b: int, step: int, lane: int, lanes: int) -> None:
    """Each mass sums its slots, and flies or lands."""
    first, terrain, slots, xs, vs = a.first[b], a.terrain[b], a.slots[b], a.x[b], a.v[b]
    tape = a.tape[b, step % a.tape.shape[1]]
    for i in range(lane, a.counts[b, 0], lanes):
        x, v = get(xs, i), times(c.rho, get(vs, i))
        u, tau = _gathered((v[0], v[1], v[2] - c.dt_g), slots, first, i), -ONE * c.dt
        after, v, patch = plus(x, c.dt, u), u, survey(c, terrain, x[0], x[1])
        if _below(c, terrain, patch, after):
            tau, span = ZERO * c.dt, c.dt
            for _ in range(BISECTIONS):
                span *= HALF
                tau = tau if _below(c, terrain, patch, plus(x, tau + span, u)) else tau + span
            slid, floor, kappa, t = _contact(c, terrain, patch, x, u, tau)[:4]
            after, v = (slid[0], slid[1], greater(slid[2], floor[0])), times(kappa, t)
        put(xs, i, after)
        put(vs, i, v)
        put(tape, i, x)
        tape[i, 3], tape[i, 4], tape[i, 5], tape[i, 6] = u[0], u[1], u[2], tau


@shared
def move_adjoint(c: Constants, a: Arrays, b: int, step: int, lane: int, lanes: int) -> None:
    """This leaves the gradient of u in the place of v's."""
    terrain, x_bars, v_bars, tape = a.terrain[b], a.x[b], a.v[b], a.tape[b, step]
    for i in range(lane, a.counts[b, 0], lanes):
        x_bar, v_bar, u, tau = get(x_bars, i), get(v_bars, i), (tape[i, 3], tape[i, 4], tape[i, 5]), tape[i, 6]
        u_bar = plus(v_bar, c.dt, x_bar)
        if tau >= ZERO:
            x_bar, u_bar = _contact_adjoint(c, terrain, get(tape, i), u, tau, x_bar, v_bar)
        put(x_bars, i, x_bar)
        put(v_bars, i, u_bar)


@shared
def pull_adjoint(c: Constants, a: Arrays, b: int, step: int, lane: int, lanes: int) -> None:
    """For J = f(ℓ) d, the gradient of d is f J̄ + f'(ℓ) (J̄·d) d / ℓ."""
    wires, rest, slots, u_bars, action = a.wires[b], a.rest[b], a.slots[b], a.v[b], a.action[b]
    x, action_bar = a.tape[b, step], a.action_bar[b]
    for s in range(lane, a.counts[b, 1], lanes):
        d = plus(get(x, wires[s, 0]), -ONE, get(x, wires[s, 1]))
        q = times(c.dt_k, plus(get(u_bars, wires[s, 1]), -ONE, get(u_bars, wires[s, 0])))
        length, wanted = math.sqrt(dot(d, d)), rest[s] * (ONE + c.alpha * action[s])
        per_length = ONE / (length + c.eps)
        along = dot(q, d) * per_length
        action_bar[s] -= c.alpha * rest[s] * along
        stretch = along * (wanted + c.eps) * per_length / greater(length, c.eps)
        d_bar = plus(times((length - wanted) * per_length, q), stretch, d)
        put(slots, wires[s, 2], d_bar)
        put(slots, wires[s, 3], times(-ONE, d_bar))


@shared
def collect_adjoint(c: Constants, a: Arrays, b: int, lane: int, lanes: int) -> None:
    first, slots, x_bars, u_bars = a.first[b], a.slots[b], a.x[b], a.v[b]
    for i in range(lane, a.counts[b, 0], lanes):
        put(x_bars, i, _gathered(get(x_bars, i), slots, first, i))
        put(u_bars, i, times(c.rho, get(u_bars, i)))


# Nothing is allocated, so `_nrt` turns reference counting off: the cores would fight over the counts.
_compiled = numba.njit(cache=True, _nrt=False, forceinline=True, fastmath={"contract", "arcp", "nsz"})


@_compiled
def _one_body(c: Constants, steps: int, a: Arrays, b: int) -> None:
    for step in range(steps):
        pull(c, a, b, 0, 1)
        move(c, a, b, step, 0, 1)


@_compiled
def _one_body_back(c: Constants, steps: int, a: Arrays, b: int) -> None:
    for step in range(steps - 1, -1, -1):
        move_adjoint(c, a, b, step, 0, 1)
        pull_adjoint(c, a, b, step, 0, 1)
        collect_adjoint(c, a, b, 0, 1)


@numba.njit(cache=True, parallel=True)
def forward(c: Constants, steps: int, a: Arrays) -> None:
    for b in numba.prange(len(a.wires)):
        _one_body(c, steps, a, b)


@numba.njit(cache=True, parallel=True)
def backward(c: Constants, steps: int, a: Arrays) -> None:
    for b in numba.prange(len(a.wires)):
        _one_body_back(c, steps, a, b)
