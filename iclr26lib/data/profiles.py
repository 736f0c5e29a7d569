"""Embeddings with what is known about each row: microscopy profiles, generated ones, or a reader's own."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from iclr26lib.data.arrays import read_arrays
from iclr26lib.data.registry import fetch
from iclr26lib.errors import InputError

OPTIONAL = ("z2", "factors", "batch", "label")


@dataclass(frozen=True, eq=False)
class Profiles:
    """A row for each well of cells."""

    features: np.ndarray  # (n, d)
    batch: np.ndarray  # (n,) when it was measured
    mechanism: np.ndarray  # (n,) how its drug acts, or "control"


def load_bbbc021() -> Profiles:
    """632 wells by 516 measurements of their cells, from ten weeks of experiments."""
    wells, images, drugs = (pd.read_csv(path) for path in fetch("bbbc021"))
    features = wells.filter(regex="^(Cells|Cytoplasm|Nuclei)_").to_numpy()
    place, dose = ["Image_Metadata_Plate", "Image_Metadata_Well"], ["compound", "concentration"]
    columns = [f"{name}_DAPI" for name in place] + ["Image_Metadata_Compound", "Image_Metadata_Concentration"]
    doses = images[columns].drop_duplicates().set_axis(place + dose, axis=1)
    about = wells[place].merge(doses, "left", place, validate="1:1").merge(drugs, "left", dose, validate="m:1")
    weeks = about["Image_Metadata_Plate"].str.extract(r"Week(\d+)")[0].astype(int)
    return Profiles(features, weeks.to_numpy(), about["moa"].replace("DMSO", "control").to_numpy(str))


def generated_profiles(wells: int = 600, features: int = 80, seed: int = 0) -> Profiles:
    """The same kind of table, generated: a shift for each batch, a direction for each mechanism, and noise."""
    rng = np.random.default_rng(seed)
    batch, kind = np.arange(wells) % 10, rng.integers(1, 9, wells) * (np.arange(wells) // 10 % 2)
    effect = rng.normal(size=(9, features))[kind] * (kind > 0)[:, None] * rng.uniform(0.1, 1.2, (wells, 1))
    values = effect + 0.5 * rng.normal(size=(10, features))[batch] + rng.normal(size=(wells, features))
    return Profiles(values, batch + 1, np.array([f"drug {k}" if k else "control" for k in kind]))


def read_embeddings(path: str | Path) -> dict[str, np.ndarray]:
    """An .npz file's `z` (n, d), and whichever it has of `z2` (n, d2), `factors` (n, f), `batch` and `label` (n,)."""
    arrays = read_arrays(path, "z", optional=OPTIONAL, text=OPTIONAL[1:])
    with np.load(Path(path).expanduser()) as file:
        for key in file.files:
            if key.lower() not in arrays and (near := get_close_matches(key.lower(), OPTIONAL, 1, 0.8)):
                raise InputError(f"{path} has an array {key!r}, which would be ignored. Name it {near[0]!r}.")
    for name, array in arrays.items():
        if name in ("batch", "label") and array.shape[1:] == (1,):
            array = arrays[name] = array[:, 0]
        if array.ndim != (axes := 1 if name in ("batch", "label") else 2):
            wanted = ("(examples,)", "(examples, columns)")[axes - 1]
            raise InputError(f"In {path}, {name} must have the shape {wanted}, got {array.shape}")
    return arrays
