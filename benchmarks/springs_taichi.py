"""The simulator in Taichi, laid out as DiffTaichi advises: a field for all times, and two kernels for each step."""
# mypy: disable-error-code="no-untyped-def, valid-type"

from collections.abc import Callable

import taichi as ti
import torch
from torch import Tensor

from iclr26lib.kernels.springs import Mesh, Physics


def in_taichi(x0: Tensor, actions: Tensor, mesh: Mesh, terrain: Tensor, hold: int) -> Callable[[], list[Tensor]]:
    """A function that gives the last positions, and the gradient of the sum of their x for `actions`."""
    ti.init(ti.cuda if x0.is_cuda else ti.cpu, cpu_max_num_threads=torch.get_num_threads(), offline_cache=False)
    c, steps, n = Physics().constants(), hold * len(actions), terrain.shape[1]
    body, first = mesh.has_mass.nonzero()[:, 0], mesh.counts[:, 0].cumsum(0) - mesh.counts[:, 0]

    def field(values: Tensor, kind):
        (made := ti.field(kind, values.shape)).from_torch(values.contiguous())
        return made

    # Only the masses and springs that exist, end to end.
    ends, owner = field((mesh.ends + first[:, None, None])[mesh.has_spring].int(), ti.i32), field(body.int(), ti.i32)
    rest, heights = field(mesh.rest[mesh.has_spring], ti.f32), field(terrain, ti.f32)
    start, masses, springs = field(x0[mesh.has_mass], ti.f32), len(body), int(mesh.has_spring.sum())
    x, v, impulse = (ti.Vector.field(3, ti.f32, (steps + 1, masses), needs_grad=True) for _ in range(3))
    action, last = ti.field(ti.f32, (len(actions), springs), needs_grad=True), ti.field(ti.f32, (masses, 3))
    action.from_torch(actions[:, mesh.has_spring].detach().contiguous())

    @ti.func
    def h(b, p):
        at = ti.math.clamp(p.xy * ((n - 1) / c.side), 0.0, n - 1.0)
        cell = ti.min(ti.floor(at, ti.i32), n - 2)
        f = at - cell
        low = ti.math.mix(heights[b, cell.y, cell.x], heights[b, cell.y, cell.x + 1], f.x)
        return ti.math.mix(
            low, ti.math.mix(heights[b, cell.y + 1, cell.x], heights[b, cell.y + 1, cell.x + 1], f.x), f.y
        )

    @ti.kernel
    def pull(t: ti.i32):
        for s in range(springs):
            d = x[t, ends[s, 0]] - x[t, ends[s, 1]]
            length = d.norm()
            j = c.dt_k * (length - rest[s] * (1 + c.alpha * action[t // hold, s])) / (length + c.eps) * d
            impulse[t, ends[s, 0]] -= j
            impulse[t, ends[s, 1]] += j

    @ti.kernel
    def move(t: ti.i32):
        for i in range(masses):
            b, u = owner[i], c.rho * v[t, i] + impulse[t, i] - ti.Vector([0, 0, c.dt_g])
            after, w = x[t, i] + c.dt * u, u
            if after.z < h(b, after):
                tau = 0.0
                for k in ti.static(range(1, 9)):
                    probe = x[t, i] + (tau + c.dt / 2**k) * u
                    tau += ti.select(probe.z < h(b, probe), 0.0, c.dt / 2**k)
                p, ex, ey = x[t, i] + tau * u, ti.Vector([c.delta, 0, 0]), ti.Vector([0, c.delta, 0])
                normal = ti.Vector([h(b, p - ex) - h(b, p + ex), h(b, p - ey) - h(b, p + ey), 2 * c.delta]).normalized()
                along = u - u.dot(normal) * normal
                w = along * ti.max(1 - c.mu * abs(u.dot(normal)) / along.norm(1e-20), c.slip)
                slid = ti.Vector([p.x, p.y, h(b, p)]) + (c.dt - tau) * w
                after = ti.Vector([slid.x, slid.y, ti.max(slid.z, h(b, slid))])
            x[t + 1, i], v[t + 1, i] = after, w

    @ti.kernel
    def ends_of_time():
        for i in range(masses):
            x[0, i], x.grad[steps, i] = [start[i, 0], start[i, 1], start[i, 2]], [1, 0, 0]

    @ti.kernel
    def read():
        for i in range(masses):
            last[i, 0], last[i, 1], last[i, 2] = x[steps, i]

    def work() -> list[Tensor]:
        for one in (impulse, x.grad, v.grad, impulse.grad, action.grad):
            one.fill(0)
        ends_of_time()
        for t in range(steps):
            pull(t)
            move(t)
        for t in reversed(range(steps)):
            move.grad(t)
            pull.grad(t)
        read()
        return [last.to_torch(), action.grad.to_torch()]

    return work
