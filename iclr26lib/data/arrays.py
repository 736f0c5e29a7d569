"""A reader's own arrays, from NumPy's .npz format."""

from collections.abc import Collection
from pathlib import Path
from zipfile import BadZipFile, ZipFile
from zlib import error as BadCompression

import numpy as np

from iclr26lib.errors import InputError

LARGEST_MB = 4000  # unpacked


def read_arrays(
    path: str | Path, *names: str, optional: Collection[str] = (), text: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """The named arrays, all of one length, from a file written by `numpy.savez`.

    Those in `optional` are read if they are there. Each holds finite numbers, or strings if it is named in `text`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path} does not exist. Expected an .npz file with the arrays {', '.join(names)}.")
    try:
        with ZipFile(path) as archive, np.load(path, allow_pickle=False) as file:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_MB * 1e6:
                raise InputError(f"{path} is over the limit of {LARGEST_MB} MB. Use a sample of it.")
            stored = {key.lower(): key for key in file.files} | {key: key for key in file.files}  # X will do for x
            if missing := [name for name in names if name not in stored]:
                raise InputError(f"{path} has the arrays {file.files}, and lacks {missing}")
            arrays = {name: file[stored[name]] for name in (*names, *optional) if name in stored}
    except InputError:
        raise
    except (BadZipFile, BadCompression, ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not an .npz file of numbers. Write it with numpy.savez, and without arrays of objects."
        ) from error
    for name, array in arrays.items():
        if name in text and array.dtype.kind in "US" and array.ndim:
            continue
        if array.dtype.kind not in "biuf" or array.ndim == 0 or not np.isfinite(array).all():
            raise InputError(f"In {path}, {name} must be an array of numbers without NaN or infinity")
    if len(set(lengths := [len(array) for array in arrays.values()])) > 1:
        raise InputError(f"In {path}, {' and '.join(arrays)} must have one length; got {lengths}")
    return arrays


def read_examples(path: str | Path, fewest: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Inputs x (rows, columns) and values y (rows,). An x with more axes, such as images, is flattened."""
    x, y = read_arrays(path, "x", "y").values()
    if len(x) < fewest or x.size == 0 or y.size != len(y) or y.min() == y.max():
        raise InputError(
            f"{path} needs at least {fewest} rows, with one value of y for each and not all the same; "
            f"got x {x.shape} and y {y.shape}"
        )
    return x.reshape(len(x), -1), y.reshape(-1)
