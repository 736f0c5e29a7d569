"""The four sums over R = dropout(ReLU(A_i + B_j)) that `edges` needs. numba compiles them for a CPU and for CUDA.

All are derivatives of one number, Σ u_ik v_ih R_ikh, over centres i, their edges k and hidden units h. Each fills one
row of its answer, taking every `lanes`-th entry from `lane` on: a CPU core takes them all, and a GPU's threads share.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from iclr26lib.kernels.launch import shared

ZERO, WORD = np.float32(0), 0xFFFFFFFF
BY_U, BY_V, BY_A, BY_B = range(4)


class Terms(NamedTuple):
    a: Any  # (centres, hidden)
    b: Any  # (points, hidden)
    near: Any  # (centres, K): each edge's point j, or -1 where there is no edge
    u: Any  # (centres, K)
    v: Any  # (centres, hidden)
    order: Any  # the edges, sorted by j
    first: Any  # (points + 1,): where each point's begin in `order`
    seed: int
    cut: int  # a unit is dropped if its hash is below this


@shared
def turns(count: int, lane: int, lanes: int) -> int:
    """How many entries a lane has. A loop over these, with an unsigned index, is vectorised; a stepped range is not."""
    return (count - lane + lanes - 1) // lanes


@shared
def hidden(t: Terms, z: Any, edge: int, h: Any) -> Any:
    """R, from z = A_ih + B_jh. Dropout's mask is a hash of the place, so it need not be stored."""
    if t.cut:  # Chris Wellons's constants for mixing 32 bits
        x = (((edge * t.a.shape[1] + np.int64(h)) & WORD) * 0x21F0AAAD) & WORD ^ t.seed
        x = ((x ^ x >> 16) * 0x21F0AAAD) & WORD
        x = ((x ^ x >> 15) * 0x735A2D97) & WORD
        z = ZERO if x ^ x >> 15 < t.cut else z
    return ZERO if z <= ZERO else z  # and NaN stays NaN


@shared
def add_slopes(t: Terms, out: Any, i: int, k: int, lane: int, lanes: int) -> None:
    """One edge's gradient, which A_i and B_j both get."""
    a, b, u, v, edge = t.a[i], t.b[t.near[i, k]], t.u[i, k], t.v[i], i * t.near.shape[1] + k
    for n in range(turns(len(a), lane, lanes)):
        h = np.uint32(lane + n * lanes)
        out[h] += u * v[h] * (hidden(t, a[h] + b[h], edge, h) > ZERO)


@shared
def fill(which: int, t: Terms, answer: Any, row: int, lane: int, lanes: int) -> None:
    out, count = answer[row], t.near.shape[1]
    if which == BY_B:  # a point sums its own edges, so no two threads add to one place, and the order is fixed
        for at in range(t.first[row], t.first[row + 1]):
            add_slopes(t, out, t.order[at] // count, t.order[at] % count, lane, lanes)
        return
    a, near, v = t.a[row], t.near[row], t.v[row]
    if which == BY_U:
        for k in range(lane, count, lanes):
            if near[k] >= 0:
                b, total = t.b[near[k]], ZERO
                for n in range(len(a)):
                    total += v[n] * hidden(t, a[n] + b[n], row * count + k, n)
                out[k] = total
        return
    for k in range(count):
        if near[k] >= 0 and which == BY_A:
            add_slopes(t, out, row, k, lane, lanes)
        elif near[k] >= 0:
            b, u = t.b[near[k]], t.u[row, k]
            for n in range(turns(len(a), lane, lanes)):
                h = np.uint32(lane + n * lanes)
                out[h] += u * hidden(t, a[h] + b[h], row * count + k, h)


# Nothing is allocated, so `_nrt` turns reference counting off: the cores would fight over the counts.
@numba.njit(cache=True, _nrt=False, forceinline=True, fastmath={"reassoc", "contract", "nsz"})
def _one_row(which: int, t: Terms, answer: Any, row: int) -> None:
    fill(which, t, answer, row, 0, 1)


@numba.njit(cache=True, parallel=True)
def rows(which: int, t: Terms, answer: Any) -> None:
    for row in numba.prange(len(answer)):
        _one_row(which, t, answer, np.int64(row))
