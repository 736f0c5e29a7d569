"""The two matrices of each block that write to the residual stream, read one at a time from a model or from disk."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from iclr26lib.errors import InputError
from iclr26lib.models.hub import model_folder, reading

Source = nn.Module | str | Path  # a loaded model, a folder, or a Hugging Face id
Key = tuple[int, str]  # (block, "D" for the MLP's output matrix or "O" for attention's)

# Module name -> (kind, stored transposed). GPT-2's Conv1D stores (in, out), and its attention matrix is square,
# so no shape check would notice a forgotten transpose.
_WRITERS = {
    "mlp.down_proj": ("D", False),
    "self_attn.o_proj": ("O", False),
    "mlp.c_proj": ("D", True),
    "attn.c_proj": ("O", True),
}
_UNSUPPORTED = (
    "is not a complete Llama-style or GPT-2-style decoder: each block needs one "
    "mlp.down_proj and self_attn.o_proj, or one mlp.c_proj and attn.c_proj"
)
_NAME = re.compile(r"(?:^|\.)(?:layers|h)\.(\d+)\.(\w+\.\w+)$")


def _find(names: Iterable[str], label: str) -> dict[Key, tuple[str, bool]]:
    """For each writer among the module `names`: its name, and whether it is stored transposed."""
    found: list[tuple[Key, tuple[str, bool]]] = []
    for name in names:
        if (match := _NAME.search(name)) and match[2] in _WRITERS:
            kind, transposed = _WRITERS[match[2]]
            found.append(((int(match[1]), kind), (name, transposed)))
    blocks = 1 + max((block for (block, _), _ in found), default=0)
    if sorted(key for key, _ in found) != [(block, kind) for block in range(blocks) for kind in "DO"]:
        raise InputError(f"{label} {_UNSUPPORTED}")
    return dict(sorted(found))


def writer_modules(model: nn.Module) -> dict[Key, tuple[Any, bool]]:
    """Each writer's module, and whether it stores its weight transposed."""
    modules = dict(model.named_modules())
    return {key: (modules[name], flip) for key, (name, flip) in _find(modules, type(model).__name__).items()}


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """The transformer blocks, in order. The output of each is the residual stream after it."""
    for name, module in model.named_modules():  # lazily: the list comes early, and this runs for every request
        if isinstance(module, nn.ModuleList) and any(
            _NAME.search(f"{name}.0.{part}") and part in _WRITERS for part, _ in module[0].named_modules()
        ):
            return list(module)
    raise InputError(f"{type(model).__name__} {_UNSUPPORTED}")


def lora_factors(module: Any) -> tuple[Tensor, Tensor] | None:
    """(B, A) of shapes (d, rank) and (rank, d_in) whose product is what a module's active LoRAs add, or None."""
    if not hasattr(module, "base_layer"):
        return None
    if not hasattr(module, "lora_A") or module.lora_variant:
        raise InputError("Only plain LoRA adapters are read directly. Call merge_and_unload() and pass the base model.")
    active = [name for name in module.active_adapters if name in module.lora_A]
    if not active:
        return None
    b = torch.cat([module.lora_B[name].weight.detach().float() * module.scaling[name] for name in active], dim=1)
    return b, torch.cat([module.lora_A[name].weight.detach().float() for name in active])


def _from_module(module: Any, transposed: bool) -> Tensor:
    if module.weight.element_size() < 2:
        raise InputError("Quantised weights are too coarse for a weight difference. Use 16-bit or 32-bit weights.")
    weight: Tensor = module.weight.detach().T if transposed else module.weight.detach()
    factors = lora_factors(module)
    return weight if factors is None or module.merged else weight + factors[0] @ factors[1]


def _from_file(file: Path, name: str, transposed: bool) -> Tensor:
    with safe_open(file, framework="pt") as tensors:
        weight: Tensor = tensors.get_tensor(name)
    return weight.T if transposed else weight


def _weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load. A folder may also hold other variants, or the shards of an older save."""
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        return [whole]
    shards = json.loads(index.read_bytes()).get("weight_map", {}) if index.exists() else {}
    return [folder / name for name in sorted(set(shards.values()))]


class Writers:
    """A model's writers. Their shapes are known at once; `read` loads one, so a whole model is never in memory."""

    def __init__(self, source: Source) -> None:
        self.shapes: dict[Key, tuple[int, ...]] = {}  # each (d, d_in)
        self._readers: dict[Key, Callable[[], Tensor]] = {}
        self.label = type(source).__name__ if isinstance(source, nn.Module) else repr(str(source))
        if isinstance(source, nn.Module):
            for key, (module, flip) in writer_modules(source).items():
                self._add(key, module.weight.shape, flip, partial(_from_module, module, flip))
            return
        stored = {}
        with reading(source):
            for file in _weight_files(model_folder(source)):
                with safe_open(file, framework="pt") as tensors:
                    for name in filter(lambda name: name.endswith(".weight"), tensors.keys()):
                        header = tensors.get_slice(name)
                        stored[name.removesuffix(".weight")] = (file, header.get_shape(), header.get_dtype())
        if not stored:
            raise InputError(f"{self.label} has no model.safetensors; pickled weights are not read")
        for key, (name, flip) in _find(stored, self.label).items():
            file, shape, dtype = stored[name]
            if dtype not in ("F16", "BF16", "F32", "F64"):
                raise InputError(f"{self.label} is quantised to {dtype}. Use 16-bit or 32-bit weights.")
            self._add(key, shape, flip, partial(_from_file, file, f"{name}.weight", flip))

    def _add(self, key: Key, shape: Iterable[int], transposed: bool, reader: Callable[[], Tensor]) -> None:
        self.shapes[key], self._readers[key] = tuple(shape)[:: -1 if transposed else 1], reader

    @property
    def blocks(self) -> int:
        return len(self.shapes) // 2

    def read(self, key: Key) -> Tensor:
        """One matrix, (d, d_in), in its stored precision."""
        return self._readers[key]()

    def check_matches(self, other: "Writers") -> None:
        """Refuse two models of which one cannot be a fine-tune of the other."""
        if self.shapes != other.shapes:
            first, second = (
                "{} has {} blocks of width {} with MLPs of {}".format(w.label, w.blocks, *w.shapes[0, "D"])
                for w in (self, other)
            )
            raise InputError(f"The two models do not match: {first}, and {second}")
