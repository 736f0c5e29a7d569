"""Unit masses and driven springs on rough ground: the plain definition, and the fast path with its own gradient."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iclr26lib.errors import InputError
from iclr26lib.kernels import spring_physics as scalar
from iclr26lib.kernels.launch import has_kernels, on_cores, on_gpu, uses_cuda


@dataclass(frozen=True)
class Physics:
    """Strgar and Kriegman's constants, in metres and seconds."""

    dt: float = 0.004
    k: float = 15_000.0  # stiffness
    alpha: float = 0.2  # an action of 1 lengthens a spring by this share
    drag: float = 15.0
    mu: float = 0.9  # friction
    g: float = 9.8
    side: float = 5.0  # of the square that the terrain covers

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in vars(self).values()) or not self.dt * self.side:
            raise InputError(f"Each constant must be finite and not negative, and dt and side above 0; got {self}")

    def constants(self, kind: Any = float) -> scalar.Constants:
        products = self.dt * self.k, math.exp(-self.drag * self.dt), self.g * self.dt
        return scalar.Constants(*map(kind, (self.dt, *products, self.alpha, self.mu, self.side, 1e-8, 1e-3, 0.05)))


class Mesh:
    """A batch of bodies, padded to one size. `counts` is each one's number of masses and of springs, (bodies, 2)."""

    def __init__(self, ends: Tensor, rest: Tensor, counts: Tensor) -> None:
        self.ends, self.rest, self.counts = ends, rest, counts  # (bodies, springs, 2) and (bodies, springs)
        masses = torch.arange(int(counts[:, 0].max()) + 1, device=ends.device)
        self.has_mass = masses[:-1] < counts[:, :1]
        self.has_spring = torch.arange(ends.shape[1], device=ends.device) < counts[:, 1:]
        # Each end of a spring has a slot for its impulse, and a mass's slots are adjacent. So no two threads ever
        # add to one place, and sums are in a fixed order.
        owners, order = ends.masked_fill(~self.has_spring[..., None], len(masses)).flatten(1).sort(stable=True)
        first = torch.searchsorted(owners, masses.repeat(len(ends), 1))
        self.wiring = torch.cat([ends, order.argsort(1).view_as(ends)], 2).int(), first.int(), counts.int()


def ground(terrain: Tensor, xy: Tensor, side: float) -> Tensor:
    """The bilinear height h at (bodies, points, 2), on each body's own square grid, which is indexed [y, x]."""
    n = terrain.shape[1]
    at = (xy * ((n - 1) / side)).clamp(0, n - 1)
    cell = at.detach().nan_to_num().floor().clamp(max=n - 2)
    (fx, fy), corner = (at - cell).unbind(2), (cell[..., 1] * n + cell[..., 0]).long()
    a, b, c, d = (terrain.flatten(1).gather(1, corner + offset) for offset in (0, 1, n, n + 1))
    return a.lerp(b, fx).lerp(c.lerp(d, fx), fy)


def plain_step(
    x: Tensor, v: Tensor, action: Tensor, mesh: Mesh, terrain: Tensor, physics: Physics
) -> tuple[Tensor, Tensor]:
    """One step, for positions and velocities (bodies, masses, 3) and actions (bodies, springs) in [-1, 1]."""
    c = physics.constants()
    i, j = (end[..., None].expand(-1, -1, 3) for end in mesh.ends.unbind(2))

    def h(points: Tensor) -> Tensor:
        return ground(terrain, points[..., :2], c.side)[..., None]

    # Springs: J = Δt k (ℓ - L(1 + αa)) d / ℓ. Then drag, on the old velocity only, and gravity.
    d = x.gather(1, i) - x.gather(1, j)
    length, wanted = d.norm(dim=2), mesh.rest * (1 + c.alpha * action)
    impulse = (mesh.has_spring * c.dt_k * (length - wanted) / (length + c.eps))[..., None] * d
    u = (c.rho * v - x.new_tensor([0, 0, c.dt_g])).scatter_add(1, i, -impulse).scatter_add(1, j, impulse)
    free = x + c.dt * u

    # Contact: bisect for the time of impact τ, and find the ground's normal n there.
    tau = torch.zeros_like(x[..., :1])
    for halving in range(1, scalar.BISECTIONS + 1):
        later = tau + c.dt / 2**halving
        tau = torch.where((x + later * u)[..., 2:] < h(x + later * u), tau, later)
    p = torch.cat([(x + tau * u)[..., :2], h(x + tau * u)], 2)
    slopes = [(h(p - nudge) - h(p + nudge)) / (2 * c.delta) for nudge in c.delta * torch.eye(3).to(x)[:2]]
    n = torch.nn.functional.normalize(torch.cat([*slopes, torch.ones_like(tau)], 2), dim=2)

    # There is no bounce. Friction takes μ|s| off the sliding speed, but never more than 95% of it.
    s = (u * n).sum(2, keepdim=True)
    t = u - s * n
    w = t * (1 - c.mu * s.abs() / t.norm(dim=2, keepdim=True).clamp(min=1e-12)).clamp(min=c.slip)
    slid = p + (c.dt - tau) * w
    slid = torch.cat([slid[..., :2], slid[..., 2:].maximum(h(slid))], 2)
    hit, real = free[..., 2:] < h(free), mesh.has_mass[..., None]
    return slid.where(hit, free).where(real, x), w.where(hit, u).where(real, v)


def plain_advance(
    x: Tensor, v: Tensor, action: Tensor, mesh: Mesh, terrain: Tensor, physics: Physics, steps: int
) -> tuple[Tensor, Tensor]:
    """The definition of `advance`."""
    for _ in range(steps):
        x, v = plain_step(x, v, action, mesh, terrain, physics)
    return x, v


def _launch(name: str, mesh: Mesh, terrain: Tensor, physics: Physics, steps: int, *tensors: Tensor) -> None:
    slots = terrain.new_empty(len(terrain), 2 * mesh.ends.shape[1], 3)
    arrays = scalar.Arrays(*mesh.wiring, mesh.rest, terrain, slots, *tensors)
    constants = physics.constants(np.float32 if terrain.dtype == torch.float32 else np.float64)
    if uses_cuda(terrain):
        from iclr26lib.kernels import springs_cuda as gpu

        on_gpu(getattr(gpu, name), terrain.device, len(terrain), gpu.THREADS, constants, steps, arrays)
    else:
        on_cores(getattr(scalar, name), constants, steps, arrays)


class _Advance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, v: Tensor, action: Tensor, fixed: tuple[Any, ...], taped: bool) -> Any:
        x, v = (one.clone(memory_format=torch.contiguous_format) for one in (x, v))
        tape = x.new_empty(len(x), fixed[-1] if taped else 1, x.shape[1], 7)
        _launch("forward", *fixed, x, v, action, tape, action[:0])
        ctx.save_for_backward(action, tape)
        ctx.fixed = fixed
        return x, v

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, x_bar: Tensor, v_bar: Tensor) -> Any:
        (action, tape), bars = ctx.saved_tensors, (x_bar, v_bar)
        x_bar, v_bar = (one.clone(memory_format=torch.contiguous_format) for one in bars)
        _launch("backward", *ctx.fixed, x_bar, v_bar, action, tape, action_bar := action.new_zeros(action.shape))
        return x_bar, v_bar, action_bar, None, None


def advance(
    x: Tensor, v: Tensor, action: Tensor, mesh: Mesh, terrain: Tensor, physics: Physics, steps: int
) -> tuple[Tensor, Tensor]:
    """Positions and velocities after holding `action` for some steps. Gradients reach `x`, `v` and `action`."""
    shapes = [x.shape, v.shape, action.shape, terrain.shape]
    expected = [(*mesh.has_mass.shape, 3)] * 2 + [mesh.rest.shape, (len(mesh.rest), *[max(2, terrain.shape[-1])] * 2)]
    if shapes != expected or {one.dtype for one in (v, action, terrain, mesh.rest)} != {x.dtype}:
        raise InputError(f"x, v, action and terrain must have the mesh's type, and the shapes {expected}; got {shapes}")
    compiled = has_kernels(x) and x.dtype in (torch.float32, torch.float64)
    if not compiled or terrain.requires_grad or mesh.rest.requires_grad:
        return plain_advance(x, v, action, mesh, terrain, physics, steps)
    taped = torch.is_grad_enabled() and (x.requires_grad or v.requires_grad or action.requires_grad)
    return _Advance.apply(x, v, action, (mesh, terrain, physics, steps), taped)
