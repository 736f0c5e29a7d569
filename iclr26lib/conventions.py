"""How every function in the library treats its arguments.

- Data goes in as tensors, arrays or nested lists (`as_tensor`); results come out as tensors or dataclasses.
- `seed=` is an integer that fixes the result. No global random state is read or left changed (`generator`, `seeded`).
- `device=` is "auto", "cpu", "cuda", "cuda:1" or "mps" (`pick_device`). Without it, work runs where its input is.
- `progress=True` shows a bar (`progress_bar`). The default is silence.
- A caller's model comes back as it was (`evaluating`).
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from tqdm.auto import tqdm

from iclr26lib.errors import InputError, unknown

T = TypeVar("T")
Array = Tensor | ArrayLike


def as_tensor(values: Array, name: str) -> Tensor:
    """`values` as a finite floating-point tensor. Floats keep their precision; tensors keep device and gradient."""
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.array(values, order="C"))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers") from error
    if values.is_complex():
        raise InputError(f"{name} must be real, got {values.dtype}")
    if not values.is_floating_point():
        values = values.to(torch.float64 if values.device.type == "cpu" else torch.float32)
    # A sum is finite only if every term is, and costs a tenth of the elementwise test that confirms a failure.
    if not values.detach().sum().isfinite() and not values.isfinite().all():
        raise InputError(f"{name} contains NaN or infinity")
    return values


def as_labels(values: Array, name: str, count: int) -> Tensor:
    """`values` as `count` class indices: whole numbers from 0."""
    numbers = as_tensor(values, name)
    if numbers.shape != (count,) or (numbers < 0).any() or (numbers != numbers.round()).any():
        raise InputError(f"{name} must be {count} whole numbers from 0, one for each image; got {tuple(numbers.shape)}")
    return numbers.long()


def check_counts(**counts: int) -> None:
    """Refuse a setting, such as a number of steps, that is not a whole number from 1."""
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise InputError(f"{name} must be a whole number from 1, got {value!r}")


def in_float64(tensor: Tensor) -> Tensor:
    """`tensor` in double precision: on the CPU if it was on Apple's GPU, which has none."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def pick_device(device: str | torch.device = "auto") -> torch.device:
    """The device to work on. "auto" is a CUDA GPU if there is one, and otherwise the CPU."""
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if kind not in present or (index and not index.isdigit()):
        raise unknown("device", name, ["auto", *present])
    if int(index or 0) >= present[kind]:
        raise InputError(f"device={name} was asked for, but PyTorch sees no such device here. Use device=cpu.")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    """The hardware behind a timing, such as "Tesla T4"."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu = torch.cpu.get_capabilities()
    notes = cpu["cpu_name"] + (", with bfloat16" if cpu.get("avx512_bf16") else "")
    return f"{torch.get_num_threads()} CPU cores ({notes})" if device.type == "cpu" else f"{device} ({notes})"


def fastest_dtype(device: torch.device) -> torch.dtype:
    """16-bit floats where the hardware computes in them, which is about three times faster; otherwise float32."""
    if device.type == "cuda":  # a T4 (capability 7.5) only emulates bfloat16
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def half_precision(device: torch.device) -> torch.autocast:
    """Autocast to bfloat16 where that is the fastest type. float16 is left alone: its gradients would need scaling."""
    return torch.autocast(device.type, torch.bfloat16, enabled=fastest_dtype(device) == torch.bfloat16)


def generator(seed: int) -> torch.Generator:
    """A private random stream. It lives on the CPU, so that a seed means the same draws on every device."""
    return torch.Generator().manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global stream inside the block and restore it after: for layers, which take no generator."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Run `model` in evaluation mode without gradients, then give every submodule its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def progress_bar(items: Iterable[T], label: str, progress: bool) -> Iterable[T]:
    """`items`, with a bar that disappears when done if `progress` is true."""
    return tqdm(items, desc=label, leave=False) if progress else items
