"""Farthest-point sampling on a GPU: a block of threads for each cloud, and one launch for all of its points."""

from typing import Any

import numba
from numba import cuda

from iclr26lib.kernels.farthest import come_closer

THREADS = 256  # a power of 2


@cuda.jit
def sample(axes: Any, nearest: Any, chosen: Any) -> None:
    cloud, lane = cuda.blockIdx.x, cuda.threadIdx.x
    gaps, best = nearest[cloud], cuda.shared.array(THREADS, numba.int32)
    for step in range(1, chosen.shape[1]):
        come_closer(axes[cloud], gaps, chosen[cloud, step - 1], lane, THREADS)
        mine = lane if lane < len(gaps) else 0
        for i in range(lane, len(gaps), THREADS):
            mine = i if gaps[i] > gaps[mine] else mine
        best[lane], half = mine, THREADS // 2
        cuda.syncthreads()
        while half:  # a knock-out among the threads' own farthest points, with ties to the lower index
            if lane < half:
                i, j = best[lane], best[lane + half]
                best[lane] = j if gaps[j] > gaps[i] or (gaps[j] == gaps[i] and j < i) else i
            half //= 2
            cuda.syncthreads()
        if lane == 0:
            chosen[cloud, step] = best[0]
        cuda.syncthreads()
