"""The set-up call that opens a chapter, and the record that closes a run."""

import os
import platform
import random
import sys
from dataclasses import dataclass, field
from importlib import metadata
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import torch
from IPython.display import display

import iclr26lib
from iclr26lib.conventions import describe_device, pick_device
from iclr26lib.errors import InputError, unknown
from iclr26lib.notebook.figures import use_style
from iclr26lib.notebook.text import say
from iclr26lib.records import FORMAT, RUN_MIME, SCALES, imported_modules, library_hash


def is_static() -> bool:
    """Whether the outputs are for a page without a kernel. `iclr26 run` and `publish` set `ICLR26_STATIC=1`."""
    return os.environ.get("ICLR26_STATIC") == "1"


@dataclass
class Run:
    """The settings of this run of a chapter."""

    scale: str
    seed: int
    device: torch.device
    _others: dict[str, Any] = field(default_factory=dict, repr=False)  # the chapter's own parameters, for the record
    resumed: int = field(default=0, repr=False)  # stages read from disk
    claims: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """What a stage that mentions `run` depends on. The bookkeeping above must not change its key."""
        return Run, (self.scale, self.seed, self.device)

    @property
    def progress(self) -> bool:
        """Pass this as `progress=`: bars show when someone is watching."""
        return not is_static()

    def sizes(self, **triples: tuple[Any, Any, Any]) -> SimpleNamespace:
        """From each (smoke, book, full) triple, the value for this scale."""
        for name, triple in triples.items():
            if len(triple) != len(SCALES):
                raise InputError(f"{name} needs a value for each of {SCALES}, got {triple!r}")
        return SimpleNamespace(**{name: triple[SCALES.index(self.scale)] for name, triple in triples.items()})

    def seeds(self, count: int) -> list[int]:
        """Seeds for `count` repetitions. Runs with different `seed` parameters share none."""
        return [1000 * self.seed + i for i in range(count)]


_current: list[Run] = []


def current() -> Run:
    """The run that `setup` began."""
    if not _current:
        raise InputError("Run the cell that calls setup() first")
    return _current[0]


def setup(scale: str, seed: int, device: str, **parameters: Any) -> Run:
    """Check the chapter's parameters, seed everything, set the plot style, and print the settings in use."""
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if not isinstance(seed, int) or not 0 <= seed < 1_000_000:
        raise InputError(f"seed must be a whole number from 0 to 999999, got {seed!r}")
    run = Run(scale, seed, pick_device(device), parameters)
    _current[:] = [run]
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    use_style()
    library_hash(imported_modules())  # takes its copy of the code now, just after the imports
    shown = {"scale": scale, "seed": seed, "device": run.device} | {k: v for k, v in parameters.items() if v != ""}
    say(
        f"iclr26lib {iclr26lib.__version__}, with "
        + ", ".join(f"{key} = {value}" for key, value in shown.items())
        + "."
    )
    return run


def _peak_mb() -> float:
    if sys.platform == "win32":
        return float(psutil.Process().memory_info().peak_wset) / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def emit_record() -> None:
    """Display the run's record. The runner calls this after the last cell, and moves it into the metadata."""
    run, modules = current(), imported_modules()
    used = ("torch", "numpy", "scipy", "pandas", "matplotlib", "transformers", "peft", "diffusers", "ipywidgets")
    record = {
        "format": FORMAT,
        "scale": run.scale,
        "peak_mb": round(_peak_mb()),
        "peak_gpu_mb": round(torch.cuda.max_memory_allocated(run.device) / 1e6) if run.device.type == "cuda" else None,
        "device": str(run.device),
        "hardware": describe_device(run.device),
        "parameters": {"scale": run.scale, "seed": run.seed, "device": str(run.device), **run._others},
        "resumed_stages": run.resumed,
        "versions": {"python": platform.python_version(), "iclr26lib": iclr26lib.__version__}
        | {name: metadata.version(name) for name in used if name in sys.modules},
        "library": {"modules": modules, "hash": library_hash(modules)},
    }
    display({RUN_MIME: record}, raw=True)
