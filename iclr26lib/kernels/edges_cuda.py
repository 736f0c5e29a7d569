"""`edge_loops` on a GPU: a warp of threads for each row."""

from typing import Any

from numba import cuda

from iclr26lib.kernels.edge_loops import Terms, fill

LANES, ROWS = 32, 4  # of a row, and in a block


@cuda.jit
def rows(which: int, t: Terms, answer: Any) -> None:
    row = cuda.blockIdx.x * ROWS + cuda.threadIdx.x // LANES
    if row < len(answer):
        fill(which, t, answer, row, cuda.threadIdx.x % LANES, LANES)
