"""The phases of `spring_physics` on a GPU: a block of threads for each body, and a barrier after each phase."""

from numba import cuda

from iclr26lib.kernels.spring_physics import Arrays, Constants, collect_adjoint, move, move_adjoint, pull, pull_adjoint

THREADS = 128


@cuda.jit
def forward(c: Constants, steps: int, a: Arrays) -> None:
    b, lane, lanes = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    for step in range(steps):
        pull(c, a, b, lane, lanes)
        cuda.syncthreads()
        move(c, a, b, step, lane, lanes)
        cuda.syncthreads()


@cuda.jit
def backward(c: Constants, steps: int, a: Arrays) -> None:
    b, lane, lanes = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    for step in range(steps - 1, -1, -1):
        move_adjoint(c, a, b, step, lane, lanes)
        cuda.syncthreads()
        pull_adjoint(c, a, b, step, lane, lanes)
        cuda.syncthreads()
        collect_adjoint(c, a, b, lane, lanes)  # the next phase gives each thread the same masses, so no barrier
