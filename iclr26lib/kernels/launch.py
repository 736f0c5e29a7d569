"""Running a numba kernel on torch's own memory, with torch's number of threads or on its stream."""

import warnings
from functools import cache
from typing import Any

import numba
import torch
from numba.extending import register_jitable
from torch import Tensor

shared = register_jitable(error_model="numpy")  # compiled for whichever device calls it, with no test for 1 / 0


@cache
def _numba_has_cuda() -> bool:
    from numba import cuda

    return bool(cuda.is_available())  # it needs NVIDIA's compiler, which torch does not bring


def has_kernels(tensor: Tensor) -> bool:
    """Whether numba can compile for this tensor's device. Any other takes the plain definition."""
    return tensor.is_cpu or (tensor.is_cuda and _numba_has_cuda())


def _views(value: Any, view: Any) -> Any:
    """`value` with each tensor, in named tuples too, as an array. One that is written to must be contiguous."""
    if isinstance(value, tuple):
        return type(value)(*(_views(part, view) for part in value))
    return view(value.detach().contiguous()) if isinstance(value, Tensor) else value


def on_cores(kernel: Any, *arguments: Any) -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # the two share OpenMP, which numba gives every core when it starts
        torch.set_num_threads(threads)
    kernel(*(_views(one, Tensor.numpy) for one in arguments))


def on_gpu(kernel: Any, device: torch.device, blocks: int, threads: int, *arguments: Any) -> None:
    """Nothing is copied or waited for. In numba's simulator of CUDA, the tensors are a CPU's."""
    from numba import cuda

    if not blocks:
        return
    if numba.config.ENABLE_CUDASIM:
        kernel[blocks, threads](*(_views(one, Tensor.numpy) for one in arguments))
        return
    with cuda.gpus[device.index], warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # numba's advice against a small batch
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        arrays = (_views(one, lambda tensor: cuda.as_cuda_array(tensor, sync=False)) for one in arguments)
        kernel[blocks, threads, stream](*arrays)


def uses_cuda(tensor: Tensor) -> bool:
    return tensor.is_cuda or bool(numba.config.ENABLE_CUDASIM)
